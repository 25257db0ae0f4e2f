//! Mobile identities as 3GPP encodes them, in every protocol.

use std::net::IpAddr;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::text::{AsciiBuffer, decode_ascii};
use crate::{AddressAssignment, AddressClass, Attribute, Identity};

const MAX_DIGIT_COUNT: usize = 20;

/// A handset gets one IPv4 address, or a whole /64 (TS 23.401 section 5.3.1.2.2).
pub(super) fn assign_address(address: IpAddr) -> Option<AddressAssignment> {
    if let IpAddr::V4(address) = address { AddressAssignment::from_ipv4(address) } else { assign_prefix(address, 64) }
}

/// An IPv6 prefix, in the class that its length implies.
pub(super) fn assign_prefix(address: IpAddr, prefix_length: u8) -> Option<AddressAssignment> {
    let class = match prefix_length {
        ..64 => AddressClass::DelegatedPrefix,
        128 => AddressClass::Ipv6Address,
        _ => AddressClass::Ipv6Prefix,
    };
    AddressAssignment::from_prefix(class, address, prefix_length).filter(|_| address.is_ipv6())
}

/// Digits packed two to a byte, low nibble first, up to the filler (TS 29.002, TBCD-STRING).
pub(super) fn decode_tbcd(bytes: &[u8]) -> Option<CompactString> {
    let mut digits = [[0; 2]; MAX_DIGIT_COUNT / 2 + 1];
    let mut digit_count = 0;
    for (pair, &byte) in digits.iter_mut().zip(bytes) {
        let (low, high) = (byte & 15, byte >> 4);
        *pair = [b'0' + low, b'0' + high];
        if low > 9 || high > 9 {
            digit_count += usize::from(low <= 9);
            (if low > 9 { low } else { high } == 15).then_some(())?;
            break;
        }
        digit_count += 2;
    }
    decode_ascii(&digits.as_flattened()[..digit_count])
        .filter(|text| (1..=MAX_DIGIT_COUNT).contains(&text.len()))
        .map(Into::into)
}

/// A number sent as text. A phone number loses its plus sign.
pub(super) fn parse_digits(bytes: &[u8]) -> Option<CompactString> {
    let text = decode_ascii(bytes)?.trim_end_matches('\0').trim_start_matches('+');
    ((1..=MAX_DIGIT_COUNT).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.into())
}

/// Adds a SUPI, GPSI or PEI in the text form of TS 29.571 section 5.3.2, such as `imsi-001010000000001`.
pub(super) fn add_typed_identity(identity: &mut Identity, text: &str) {
    let Some((prefix, value)) = text.split_once('-') else { return };
    let (attribute, value) = match prefix {
        "imsi" => (Attribute::Imsi, parse_digits(value.as_bytes())),
        "msisdn" => (Attribute::Msisdn, parse_digits(value.as_bytes())),
        "imei" | "imeisv" => (Attribute::Imei, parse_digits(value.as_bytes())),
        "nai" | "gli" | "gci" => (Attribute::UserName, (!value.is_empty()).then(|| value.into())),
        _ => return,
    };
    identity[attribute] = identity[attribute].take().or(value);
}

/// An APN in lower case and without its operator identifier (TS 23.003 section 9.1.2), which only some interfaces send.
pub(super) fn normalize_apn(name: &str) -> CompactString {
    let is_plain = name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    let mut name = if is_plain { name.into() } else { CompactString::from_str_to_lowercase(name) };
    if let Some(operator) = name.strip_suffix(".gprs").and_then(|rest| rest.rfind(".mnc")) {
        name.truncate(operator);
    }
    name
}

/// An APN sent as labels with their lengths.
pub(super) fn decode_apn(mut bytes: &[u8]) -> CompactString {
    if let [length, label @ ..] = bytes
        && usize::from(*length) == label.len()
        && let Some(label) = decode_ascii(label)
    {
        return normalize_apn(label.trim_end_matches('.'));
    }
    let mut name = SmallVec::<u8, 64>::new();
    while let Some((label, rest)) = bytes.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))
    {
        name.extend_from_slice_copy(label);
        name.push(b'.');
        bytes = rest;
    }
    name.extend_from_slice_copy(bytes);
    normalize_apn(String::from_utf8_lossy(&name).trim_end_matches('.'))
}

#[derive(Clone, Copy)]
pub(super) enum CellType {
    Cgi,
    Sai,
    Ecgi,
    Ncgi,
}

impl CellType {
    /// Such as `ecgi-262-01-27447297`: type, MCC, MNC, then the area and cell in decimal (TS 29.274 section 8.21).
    pub fn format_cell(self, bytes: &[u8]) -> Option<CompactString> {
        let (&[a, b, c], rest) = bytes.split_first_chunk()?;
        let (mcc, mnc) = ([a & 15, a >> 4, b & 15], [c & 15, c >> 4, b >> 4]);
        let mnc = mnc.strip_suffix(&[15]).unwrap_or(&mnc);
        let read_number = |length| Some(rest.get(..length)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));
        let (prefix, area, cell) = match self {
            Self::Cgi => ("cgi", read_number(2), read_number(4)? & 0xffff),
            Self::Sai => ("sai", read_number(2), read_number(4)? & 0xffff),
            Self::Ecgi => ("ecgi", None, read_number(4)? & 0xfff_ffff),
            // 36 bits in 5 bytes. As a bit string of TS 38.413 section 9.3.1.7 its padding comes last, and Wireshark
            // reads it so. A gateway that pads in front shows it by using the last bits.
            Self::Ncgi => match read_number(5)? {
                bits if bits & 15 == 0 => ("ncgi", None, bits >> 4),
                bits => ("ncgi", None, bits & 0xf_ffff_ffff),
            },
        };
        let mut text = AsciiBuffer::new();
        text.push_all(prefix.as_bytes());
        for code in [&mcc[..], mnc] {
            text.push(b'-');
            code.iter().try_for_each(|&digit| (digit <= 9).then(|| _ = text.push(b'0' + digit)))?;
        }
        area.into_iter().for_each(|area| _ = text.push(b'-').push_decimal(area));
        Some(text.push(b'-').push_decimal(cell).to_compact_string())
    }
}

/// The cell in a location that begins with its type (TS 29.061 section 16.4.7.2, TS 29.060 section 7.7.51).
/// Empty if it names none: the subscriber is then not known to be in the old one.
pub(super) fn decode_location(bytes: &[u8]) -> CompactString {
    let decode_cell = |cell_type: CellType, offset: usize| cell_type.format_cell(bytes.get(offset..)?);
    let text = match bytes.first() {
        Some(0) => decode_cell(CellType::Cgi, 1),
        Some(1) => decode_cell(CellType::Sai, 1),
        Some(129) => decode_cell(CellType::Ecgi, 1),
        // After a tracking area of 5 bytes, or of 6 in 5G.
        Some(130) => decode_cell(CellType::Ecgi, 6),
        Some(135) => decode_cell(CellType::Ncgi, 1),
        Some(137) => decode_cell(CellType::Ncgi, 7),
        _ => None,
    };
    text.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_type_is_formatted() {
        assert_eq!(decode_location(&[0, 0x62, 0xf2, 0x10, 0x04, 0xd2, 0x16, 0x2e]), "cgi-262-01-1234-5678");
        assert_eq!(decode_location(&[1, 0x13, 0x00, 0x14, 0, 1, 0, 2]), "sai-310-410-1-2");
        assert_eq!(
            decode_location(&[130, 0x62, 0xf2, 0x10, 0, 9, 0x62, 0xf2, 0x10, 0xf1, 0, 0, 1]),
            "ecgi-262-01-16777217"
        );
        assert_eq!(decode_location(&[135, 0x62, 0xf2, 0x10, 0x01, 0, 0, 0, 2]), "ncgi-262-01-4294967298");
        assert_eq!(decode_location(&[135, 0x62, 0xf2, 0x10, 0x10, 0, 0, 0, 0x20]), "ncgi-262-01-4294967298");
        assert_eq!(decode_location(&[128, 0x62, 0xf2, 0x10, 0, 9]), "");
        assert_eq!(decode_location(&[129, 0x62, 0xf2, 0x10, 0]), "");
    }

    #[test]
    fn apn_is_equal_in_every_encoding() {
        assert_eq!(decode_apn(b"\x04Corp\x07example\x06mnc001\x06mcc262\x04gprs"), "corp.example");
        assert_eq!(decode_apn(b"internet"), "internet");
        assert_eq!(normalize_apn("CORP.example"), "corp.example");
    }
}
