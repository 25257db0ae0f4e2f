//! Finds addresses and identifiers inside a host name, a URL or a User-Agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

/// `ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff`
const MAX_IPV6_TEXT: usize = 39;

/// Calls `on_match` for each address in `text` that satisfies `is_target`: in standard notation, with dashes as in
/// `dsl-192-0-2-1.example.net`, or reversed as in reverse DNS and block lists.
pub(super) fn find_addresses(
    text: &str,
    is_target: &dyn Fn(IpAddr) -> bool,
    mut on_match: impl FnMut(Range<usize>, IpAddr),
) {
    let bytes = text.as_bytes();
    let mut report_if_target = |start: usize, (length, address): (usize, IpAddr)| {
        is_target(address).then(|| on_match(start..start + length, address)).is_some()
    };
    // Every notation has a digit before a dot or dash, or has a colon. Most texts have neither.
    for offset in memchr::memchr3_iter(b'.', b'-', b':', bytes) {
        if bytes[offset] == b':' {
            let start = offset - count_while(bytes[..offset].iter().rev(), 4, u8::is_ascii_hexdigit);
            let starts_a_word = start == 0 || !matches!(bytes[start - 1], b':' | b'0'..=b'9');
            if starts_a_word && let Some(address) = parse_ipv6(&text[start..]) {
                report_if_target(start, address);
            }
        } else if offset > 0 && bytes[offset - 1].is_ascii_hexdigit() {
            let start = offset - count_while(bytes[..offset].iter().rev(), 4, u8::is_ascii_digit);
            if let Some((length, mut octets)) = parse_ipv4(&bytes[start..], bytes[offset])
                && !report_if_target(start, (length, Ipv4Addr::from(octets).into()))
            {
                octets.reverse();
                report_if_target(start, (length, Ipv4Addr::from(octets).into()));
            }
            if let Some(address) = parse_reversed_nibbles(&bytes[offset - 1..]) {
                report_if_target(offset - 1, address);
            }
        }
    }
}

fn count_while<'a>(bytes: impl Iterator<Item = &'a u8>, limit: usize, predicate: impl Fn(&u8) -> bool) -> usize {
    bytes.take(limit).take_while(|byte| predicate(byte)).count()
}

fn parse_ipv4(text: &[u8], separator: u8) -> Option<(usize, [u8; 4])> {
    let (mut octets, mut rest) = ([0; 4], text);
    for (index, octet) in octets.iter_mut().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(&[separator])?;
        }
        let digits;
        (digits, rest) = rest.split_at(count_while(rest.iter(), 4, u8::is_ascii_digit));
        let number = digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
        *octet = u8::try_from(number).ok().filter(|_| (1..=3).contains(&digits.len()))?;
    }
    Some((text.len() - rest.len(), octets))
}

fn parse_ipv6(text: &str) -> Option<(usize, IpAddr)> {
    let length = count_while(text.as_bytes().iter(), MAX_IPV6_TEXT, |&byte| byte == b':' || byte.is_ascii_hexdigit());
    Some((length, IpAddr::V6(text.get(..length).filter(|_| length > 2)?.parse().ok()?)))
}

/// RFC 3596, 2.5.
fn parse_reversed_nibbles(text: &[u8]) -> Option<(usize, IpAddr)> {
    let labels = text.first_chunk::<64>()?.as_chunks::<2>().0;
    let bits = labels.iter().rev().try_fold(0, |bits: u128, &[nibble, dot]| {
        char::from(nibble).to_digit(16).filter(|_| dot == b'.').map(|nibble| bits << 4 | u128::from(nibble))
    })?;
    Some((63, Ipv6Addr::from_bits(bits).into()))
}

/// Returns `text` percent-decoded, and the source offset of each decoded byte and of the end. `None` if it has no `%`.
pub(super) fn percent_decode(text: &str) -> Option<(String, Vec<usize>)> {
    memchr::memchr(b'%', text.as_bytes())?;
    let (mut bytes, mut origins, mut offset) = (Vec::with_capacity(text.len()), Vec::with_capacity(text.len() + 1), 0);
    let digit = |offset: usize| char::from(*text.as_bytes().get(offset)?).to_digit(16);
    while let Some(&byte) = text.as_bytes().get(offset) {
        let escaped = (byte == b'%').then(|| digit(offset + 1).zip(digit(offset + 2))).flatten();
        bytes.push(escaped.map_or(byte, |(high, low)| (high << 4 | low) as u8));
        origins.push(offset);
        offset += if escaped.is_some() { 3 } else { 1 };
    }
    origins.push(offset);
    let mut decoded = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        decoded.push_str(chunk.valid());
        decoded.extend(chunk.invalid().iter().map(|_| '?'));
    }
    Some((decoded, origins))
}

/// Finds `word` in `text`, ignoring ASCII case, where no letter or digit is adjacent.
pub(super) fn find_words<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let is_inside = |offset: usize| text.as_bytes().get(offset).is_some_and(u8::is_ascii_alphanumeric);
    let (bytes, first) = (text.as_bytes(), word.bytes().next().unwrap_or(0));
    let candidates = &bytes[..(bytes.len() + 1).saturating_sub(word.len().max(1))];
    let starts = memchr::memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), candidates);
    let ranges = starts.map(|start| start..start + word.len());
    let ranges = ranges.filter(|range| bytes[range.clone()].eq_ignore_ascii_case(word.as_bytes()));
    ranges.filter(move |range| !is_inside(range.start.wrapping_sub(1)) && !is_inside(range.end))
}

/// Finds each run of digits in `text` that contains `number`, which may lack a country code or a check digit.
pub(super) fn find_numbers<'a>(text: &'a str, number: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    const MAX_EXTRA_DIGITS: usize = 8;
    text.match_indices(number).map(|(start, _)| {
        let (bytes, end) = (text.as_bytes(), start + number.len());
        start - count_while(bytes[..start].iter().rev(), MAX_EXTRA_DIGITS, u8::is_ascii_digit)
            ..end + count_while(bytes[end..].iter(), MAX_EXTRA_DIGITS, u8::is_ascii_digit)
    })
}

/// Finds the values of the identifiers in a 5G core's URLs, such as the digits of `imsi-001010123456789`. The labels are
/// those of Supi, Gpsi and Pei in 3GPP TS 29.571, and of a SUCI, which the null scheme leaves readable.
pub(super) fn find_labelled_identifiers(text: &str) -> impl Iterator<Item = Range<usize>> {
    const MAX_LABEL_LENGTH: usize = "imeisv".len();
    const MIN_DIGITS: usize = 5;
    const MAX_VALUE_LENGTH: usize = 256;
    let bytes = text.as_bytes();
    memchr::memchr_iter(b'-', bytes).filter_map(move |dash| {
        let label_length = count_while(bytes[..dash].iter().rev(), MAX_LABEL_LENGTH + 1, u8::is_ascii_lowercase);
        let rest = &bytes[dash + 1..];
        let take_segment = || {
            let is_inside = |byte: &u8| byte.is_ascii_graphic() && !b"/?&,;#\"".contains(byte);
            &rest[..count_while(rest.iter(), MAX_VALUE_LENGTH, is_inside)]
        };
        let length = match &bytes[dash - label_length..dash] {
            b"imsi" | b"msisdn" | b"imei" | b"imeisv" => {
                Some(count_while(rest.iter(), MAX_VALUE_LENGTH, u8::is_ascii_digit))
                    .filter(|&count| count >= MIN_DIGITS)
            }
            b"nai" | b"extid" | b"gci" | b"gli" => {
                Some(take_segment()).filter(|it| it.contains(&b'@')).map(<[u8]>::len)
            }
            b"suci" if matches!(rest, [b'0'..=b'7', b'-', ..]) => Some(take_segment().len()),
            _ => None,
        };
        length.map(|length| dash + 1..dash + 1 + length)
    })
}
