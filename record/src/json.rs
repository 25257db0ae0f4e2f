//! Records as JSON objects.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::schema::Visitor;
use crate::{Encoder, Record, Timestamp, Value};

const HEX: &[u8; 16] = b"0123456789abcdef";

// Offsets in a quoted RFC 3339 timestamp.
const YEAR: usize = 1;
const MONTH: usize = 6;
const DAY: usize = 9;
const HOUR: usize = 12;
const MINUTE: usize = 15;
const SECOND: usize = 18;
const FRACTION: usize = 21;

/// Encodes records as JSON. It caches the last date that it formatted.
#[derive(Debug)]
pub struct JsonEncoder {
    day: u64,
    time: [u8; 29],
}

impl Default for JsonEncoder {
    fn default() -> Self {
        Self { day: 0, time: *b"\"1970-01-01T00:00:00.000000Z\"" }
    }
}

impl JsonEncoder {
    /// Appends one object, with no newline after it.
    pub fn encode(&mut self, record: &Record<'_>, out: &mut Vec<u8>) {
        record.visit(&mut ObjectWriter { encoder: self, out });
        out.push(b'}');
    }

    fn write_time(&mut self, time: Timestamp, out: &mut Vec<u8>) {
        let (seconds, micros) = (time.micros() / 1_000_000, time.micros() % 1_000_000);
        let (day, second) = (seconds / 86_400, seconds % 86_400);
        if day != self.day {
            let date = jiff::Timestamp::from_second(seconds as i64).expect("Timestamp::MAX is within range");
            let date = jiff::tz::Offset::UTC.to_datetime(date);
            let year = date.year() as u64;
            self.set_digit_pairs([
                (YEAR, year / 100),
                (YEAR + 2, year % 100),
                (MONTH, date.month() as u64),
                (DAY, date.day() as u64),
            ]);
            self.day = day;
        }
        self.set_digit_pairs([(HOUR, second / 3600), (MINUTE, second / 60 % 60), (SECOND, second % 60)]);
        self.set_digit_pairs([
            (FRACTION, micros / 10_000),
            (FRACTION + 2, micros / 100 % 100),
            (FRACTION + 4, micros % 100),
        ]);
        out.extend_from_slice(&self.time);
    }

    /// Writes two decimal digits at each offset of the cached timestamp.
    #[inline(always)]
    fn set_digit_pairs<const N: usize>(&mut self, pairs: [(usize, u64); N]) {
        for (offset, pair) in pairs {
            self.time[offset] = b'0' + pair as u8 / 10;
            self.time[offset + 1] = b'0' + pair as u8 % 10;
        }
    }
}

/// Encodes one JSON object per line.
#[derive(Default)]
pub(crate) struct JsonLinesEncoder(JsonEncoder);

impl Encoder for JsonLinesEncoder {
    fn encode(&mut self, record: &Record<'_>, output: &mut Vec<u8>) {
        self.0.encode(record, output);
        output.push(b'\n');
    }
}

struct ObjectWriter<'a> {
    encoder: &'a mut JsonEncoder,
    out: &'a mut Vec<u8>,
}

impl Visitor for ObjectWriter<'_> {
    #[inline(always)]
    fn visit_field(&mut self, _: u8, key: &'static str, value: Value<'_>) {
        let out = &mut *self.out;
        out.extend_from_slice(key.as_bytes());
        match value {
            Value::RecordType(record_type) => write_text(record_type.name(), out),
            Value::Time(time) => self.encoder.write_time(time, out),
            Value::Address(IpAddr::V4(address)) => write_ipv4(address, out),
            Value::Address(IpAddr::V6(address)) => write_ipv6(address, out),
            Value::U16(value) => write_number(value.into(), out),
            Value::U64(value) => write_number(value, out),
            Value::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Value::Text(value) => write_text(value, out),
            Value::List(list) => {
                out.push(b'[');
                for (index, item) in list.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    write_text(item, out);
                }
                out.push(b']');
            }
        }
    }
}

#[inline]
fn write_number(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Inlined, so that each field has its own branch history.
#[inline(always)]
fn write_text(value: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(value.as_bytes()) {
        out.extend_from_slice(value.as_bytes());
    } else {
        write_escaped(value, out);
    }
    out.push(b'"');
}

/// Whether all bytes are printable ASCII that needs no escape. The folds have no branch, so they become vector code.
#[inline(always)]
fn is_plain(bytes: &[u8]) -> bool {
    #[inline(always)]
    fn is_plain_block(bytes: &[u8]) -> bool {
        !bytes.iter().fold(false, |has_special, &byte| {
            has_special | (byte.wrapping_sub(0x20) > 0x5e) | (byte == b'"') | (byte == b'\\')
        })
    }
    #[inline(always)]
    fn check_blocks<const N: usize>(bytes: &[u8]) -> Option<bool> {
        let last = bytes.last_chunk::<N>()?;
        Some(is_plain_block(last) && bytes.as_chunks::<N>().0.iter().all(|block| is_plain_block(block)))
    }
    check_blocks::<16>(bytes).or_else(|| check_blocks::<8>(bytes)).unwrap_or_else(|| is_plain_block(bytes))
}

/// Escapes what JSON requires, and also C1 controls, line separators and bidirectional formatting characters.
#[cold]
fn write_escaped(value: &str, out: &mut Vec<u8>) {
    for character in value.chars() {
        match character {
            '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                out.extend_from_slice(b"\\u");
                out.extend([12, 8, 4, 0].map(|shift| HEX[character as usize >> shift & 15]));
            }
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

/// For each octet, its decimal digits followed by a dot, and their length.
const OCTETS: [([u8; 4], u8); 256] = {
    let mut table = [([0; 4], 0); 256];
    let mut octet = 0;
    while octet < 256 {
        let [a, b, c] = [b'0' + (octet / 100) as u8, b'0' + (octet / 10 % 10) as u8, b'0' + (octet % 10) as u8];
        table[octet] = match octet {
            0..10 => ([c, b'.', 0, 0], 2),
            10..100 => ([b, c, b'.', 0], 3),
            _ => ([a, b, c, b'.'], 4),
        };
        octet += 1;
    }
    table
};

fn write_ipv4(address: Ipv4Addr, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[b'"'; 17]);
    let mut end = start + 1;
    for octet in address.octets() {
        let (digits, length) = OCTETS[usize::from(octet)];
        out[end..end + 4].copy_from_slice(&digits);
        end += usize::from(length);
    }
    out[end - 1] = b'"';
    out.truncate(end);
}

/// RFC 5952 section 4, without the cost of `std::fmt`.
fn write_ipv6(address: Ipv6Addr, out: &mut Vec<u8>) {
    if address.to_ipv4_mapped().is_some() {
        write!(out, "\"{address}\"").expect("writing to a Vec cannot fail");
        return;
    }
    let groups = address.segments();
    let (mut zeros, mut run) = (8..8, 0);
    for (index, &group) in groups.iter().enumerate() {
        run = if group == 0 { run + 1 } else { 0 };
        if run > zeros.len().max(1) {
            zeros = index + 1 - run..index + 1;
        }
    }
    out.push(b'"');
    for (index, &group) in groups.iter().enumerate() {
        if index == zeros.start {
            out.extend_from_slice(b"::");
        }
        if !zeros.contains(&index) {
            if index > 0 && index != zeros.end {
                out.push(b':');
            }
            let unused = (group | 1).leading_zeros() as usize / 4;
            let group = usize::from(group) << (4 * unused);
            out.extend_from_slice(&[12, 8, 4, 0].map(|shift| HEX[group >> shift & 15]));
            out.truncate(out.len() - unused);
        }
    }
    out.push(b'"');
}
