//! Numbers and addresses as text. Through `fmt`, they would cost as much as the rest of a session update.

// `str::from_utf8` takes several times as long as writing a short value.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv6Addr};

use compact_str::CompactString;

const CAPACITY: usize = 64;
/// A method may write this far beyond the end of its text.
const PADDING: usize = 16;

/// The digits of each byte in decimal, and their number.
static DECIMAL_BYTES: [([u8; 3], u8); 256] = {
    let (mut table, mut value) = ([([0; 3], 0); 256], 0);
    while value < table.len() {
        let (hundreds, tens, ones) =
            (b'0' + (value / 100) as u8, b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8);
        table[value] = match value {
            0..10 => ([ones, 0, 0], 1),
            10..100 => ([tens, ones, 0], 2),
            _ => ([hundreds, tens, ones], 3),
        };
        value += 1;
    }
    table
};

/// Returns `bytes` as text if they are ASCII.
#[inline]
pub(crate) fn decode_ascii(bytes: &[u8]) -> Option<&str> {
    let bits = match bytes.last_chunk() {
        Some(&last) => bytes.as_chunks().0.iter().fold(u64::from_ne_bytes(last), |bits, &word| {
            // It keeps the compiler from unrolling a loop of two or three steps.
            std::hint::black_box(bits | u64::from_ne_bytes(word))
        }),
        None => bytes.iter().fold(0, |bits, &byte| bits | u64::from(byte)),
    };
    // SAFETY: ASCII is valid UTF-8.
    (bits & 0x8080_8080_8080_8080 == 0).then(|| unsafe { str::from_utf8_unchecked(bytes) })
}

/// Returns eight digits, computed in parallel in the bytes of one word.
#[inline]
fn encode_hex(value: u32) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 255;
    let halves = (u64::from(value) << 16 | u64::from(value)) & 0x0000_ffff_0000_ffff;
    let bytes = (halves << 8 | halves) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (bytes << 4 | bytes) & (15 * ONES);
    let is_letter = (nibbles + 6 * ONES) >> 4 & ONES;
    (nibbles + u64::from(b'0') * ONES + u64::from(b'a' - b'0' - 10) * is_letter).to_be_bytes()
}

/// Up to [`CAPACITY`] bytes of ASCII, on the stack.
pub(crate) struct AsciiBuffer {
    bytes: [u8; CAPACITY + PADDING],
    length: usize,
}

impl AsciiBuffer {
    #[inline]
    pub fn new() -> Self {
        Self { bytes: [0; _], length: 0 }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        // SAFETY: every method writes only ASCII.
        unsafe { str::from_utf8_unchecked(&self.bytes[..self.length]) }
    }

    #[inline]
    pub fn to_compact_string(&self) -> CompactString {
        self.as_str().into()
    }

    #[inline]
    pub fn push(&mut self, character: u8) -> &mut Self {
        self.bytes[self.length] = character & 0x7f;
        self.length += 1;
        self
    }

    #[inline]
    pub fn push_all(&mut self, characters: &[u8]) -> &mut Self {
        characters.iter().for_each(|&character| _ = self.push(character));
        self
    }

    #[inline(always)]
    pub fn push_decimal(&mut self, value: u64) -> &mut Self {
        match DECIMAL_BYTES.get(value as usize) {
            Some((digits, digit_count)) => {
                self.bytes[self.length..][..3].copy_from_slice(digits);
                self.length += usize::from(*digit_count);
            }
            None => self.push_long_decimal(value),
        }
        self
    }

    #[inline(never)]
    fn push_long_decimal(&mut self, value: u64) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(value).as_bytes();
        self.bytes[self.length..][..digits.len()].copy_from_slice(digits);
        self.length += digits.len();
    }

    /// Appends `value` in lower case, padded with zeros to `min_digit_count`.
    #[inline]
    pub fn push_hex(&mut self, value: u64, min_digit_count: usize) -> &mut Self {
        let digit_count = min_digit_count.max((value | 1).ilog2() as usize / 4 + 1);
        let value = value << (64 - 4 * digit_count);
        let space = &mut self.bytes[self.length..][..16];
        space[..8].copy_from_slice(&encode_hex((value >> 32) as u32));
        if digit_count > 8 {
            space[8..].copy_from_slice(&encode_hex(value as u32));
        }
        self.length += digit_count;
        self
    }

    /// Appends the same text as `Display`.
    #[inline]
    pub fn push_address(&mut self, address: IpAddr) -> &mut Self {
        match address {
            IpAddr::V4(address) => {
                let [first, others @ ..] = address.octets();
                others
                    .into_iter()
                    .fold(self.push_decimal(first.into()), |text, octet| text.push(b'.').push_decimal(octet.into()))
            }
            IpAddr::V6(address) => self.push_ipv6(address),
        }
    }

    /// RFC 5952 section 4.
    fn push_ipv6(&mut self, address: Ipv6Addr) -> &mut Self {
        let (groups, mut longest_zeros, mut run_start) = (address.segments(), 0..0, 0);
        if groups[0] == 0 {
            return self.push_all(address.to_string().as_bytes());
        }
        for (index, &group) in groups.iter().enumerate() {
            if group != 0 {
                run_start = index + 1;
            } else if index + 1 - run_start > longest_zeros.len().max(1) {
                longest_zeros = run_start..index + 1;
            }
        }
        for (index, &group) in groups.iter().enumerate() {
            if !longest_zeros.contains(&index) {
                self.push_all(if index == 0 { b"" } else { b":" }).push_hex(group.into(), 1);
            } else if index == longest_zeros.start {
                self.push_all(if longest_zeros.end == groups.len() { b"::" } else { b":" });
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_formatted_as_by_display() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let groups: [u16; 8] = std::array::from_fn(|_| if rng.bool() { 0 } else { rng.u16(..) >> rng.u8(..16) });
            for address in [IpAddr::from(groups), rng.u32(..).to_be_bytes().into()] {
                assert_eq!(AsciiBuffer::new().push_address(address).as_str(), address.to_string());
            }
        }
    }

    #[test]
    fn numbers_are_formatted_as_by_display() {
        let mut rng = fastrand::Rng::with_seed(1);
        for value in (0..5000).map(|_| rng.u64(..) >> rng.u8(..64)) {
            let mut text = AsciiBuffer::new();
            text.push_hex(value, 1).push(b' ').push_hex(value, 8).push(b' ').push_decimal(value);
            assert_eq!(text.as_str(), format!("{value:x} {value:08x} {value}"));
        }
    }

    #[test]
    fn non_ascii_byte_is_found_at_every_offset() {
        for length in 1..40 {
            assert!(decode_ascii(&vec![0x7f; length]).is_some());
            for offset in 0..length {
                let bytes = Vec::from_iter((0..length).map(|index| if index == offset { 0x80 } else { b'a' }));
                assert_eq!(decode_ascii(&bytes), None);
            }
        }
    }
}
