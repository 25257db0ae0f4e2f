//! The identities of an access line, in the one form by which sources are joined.

use compact_str::CompactString;

use super::access_line::format_hex;
use crate::text::{AsciiBuffer, decode_ascii};

/// Returns an opaque identifier, such as a circuit id, as text if it is printable ASCII, and else in lower-case hex.
pub(super) fn format_opaque_id(bytes: &[u8]) -> Option<CompactString> {
    let text = decode_ascii(bytes).filter(|_| bytes.iter().all(|byte| matches!(byte, b' '..=b'~')));
    (!bytes.is_empty()).then(|| text.map_or_else(|| format_hex(bytes), Into::into))
}

pub(super) fn format_mac([first, others @ ..]: [u8; 6]) -> CompactString {
    let mut text = AsciiBuffer::new();
    text.push_hex(first.into(), 2);
    others.into_iter().for_each(|byte| _ = text.push(b':').push_hex(byte.into(), 2));
    text.to_compact_string()
}

/// Parses a MAC address in any vendor's spelling. Twelve decimal digits without a separator are a phone number instead.
pub fn parse_mac_address(text: &[u8]) -> Option<[u8; 6]> {
    const DIGIT_COUNT: usize = 12;
    let is_plausible =
        matches!(text.len(), 14 | 17) || (text.len() == DIGIT_COUNT && !text.iter().all(u8::is_ascii_digit));
    let mut digits = text.iter().filter(|byte| !b":-.".contains(byte)).take(if is_plausible { usize::MAX } else { 0 });
    let (value, count) = digits.try_fold((0_u64, 0), |(value, count), &digit| {
        Some((value << 4 | u64::from(char::from(digit).to_digit(16)?), count + 1))
    })?;
    let [_, _, mac @ ..] = value.to_be_bytes();
    (count == DIGIT_COUNT).then_some(mac)
}

pub(super) fn parse_mac(text: &[u8]) -> Option<CompactString> {
    parse_mac_address(text).map(format_mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mac_is_equal_in_every_spelling() {
        for text in ["00:1A:2B:3C:4D:5E", "00-1a-2b-3c-4d-5e", "001a.2b3c.4d5e", "001A-2B3C-4D5E", "001a2b3c4d5e"] {
            assert_eq!(parse_mac(text.as_bytes()).unwrap(), "00:1a:2b:3c:4d:5e");
        }
        for text in ["491701234567", "49170123456789", "ge-0/0/1.100:200x", ""] {
            assert_eq!(parse_mac(text.as_bytes()), None);
        }
    }

    #[test]
    fn opaque_id_is_text_only_if_printable() {
        assert_eq!(
            [&b"eth 0/1"[..], &[0, 4, 0xff], b""].map(format_opaque_id),
            [Some("eth 0/1".into()), Some("0004ff".into()), None]
        );
    }
}
