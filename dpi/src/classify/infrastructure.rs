//! Name resolution, configuration, management, discovery and file sharing.

use super::Evidence;
use super::payload::{ByteReader, Payload, is_tiled};
use crate::application::Application::{Dhcp, Dns, Mdns, Ntp, Smb, Snmp, Ssdp};

const DNS_PORT: u16 = 53;
const MDNS_PORT: u16 = 5353;
const LLMNR_PORT: u16 = 5355;
const NTP_PORT: u16 = 123;
const DHCPV6_SERVER_PORT: u16 = 547;
const DNS_HEADER_LEN: usize = 12;

/// Returns the offset after the name at `offset`.
fn skip_dns_name(bytes: &[u8], mut offset: usize) -> Option<usize> {
    loop {
        match *bytes.get(offset)? {
            0 => return Some(offset + 1),
            len @ 1..=63 => offset += 1 + usize::from(len),
            0xc0.. => return Some(offset + 2),
            _ => return None,
        }
    }
}

/// RFC 1035 section 4.1. On an assigned port the header and the first entry suffice, since the message may be
/// truncated. Elsewhere its entries must fill it exactly.
fn is_dns_message(payload: &Payload<'_>) -> Option<bool> {
    const TYPE_OPT: usize = 41;
    let bytes = payload.bytes;
    let &[_, _, flags, _, 0, question_count, 0..=1, _, 0, _, 0, _, ..] = bytes else { return None };
    let record_count = bytes.read_be::<2>(6)? + usize::from(bytes[9]) + usize::from(bytes[11]);
    let name_end = skip_dns_name(bytes, DNS_HEADER_LEN)?;
    // Multicast DNS uses the top bit of the class as a flag.
    let (first_type, class) = (bytes.read_be::<2>(name_end)?, bytes.read_be::<2>(name_end + 2)? & 0x7fff);
    // NetBIOS has the same format, with its own types and names of 32 letters.
    let is_netbios = bytes[DNS_HEADER_LEN] == 32 && matches!(first_type, 32 | 33);
    if !matches!(flags >> 3 & 15, 0..=2 | 4 | 5)
        || !(matches!(class, 1 | 3 | 4 | 254 | 255) || first_type == TYPE_OPT)
        || is_netbios
    {
        return None;
    }
    if payload.has_port(DNS_PORT) || payload.has_port(MDNS_PORT) {
        return Some(usize::from(question_count) + record_count > 0);
    }
    let end = (0..record_count).try_fold(name_end + 4, |offset, _| {
        let data_len_offset = skip_dns_name(bytes, offset)? + 8;
        Some(data_len_offset + 2 + bytes.read_be::<2>(data_len_offset)?)
    })?;
    Some(question_count == 1 && end == payload.len && !payload.has_port(LLMNR_PORT))
}

/// Multicast DNS has the format of DNS, so the port distinguishes them (RFC 6762 section 5).
pub(super) fn detect_dns_datagram(payload: &Payload<'_>) -> Option<Evidence> {
    let is_multicast = payload.has_port(MDNS_PORT) && !payload.has_port(DNS_PORT);
    (if is_multicast { Mdns } else { Dns }).conclude_if(is_dns_message(payload)?)
}

/// Each message follows its 16-bit length, which some clients send in a segment of its own.
pub(super) fn detect_dns_segment(payload: &Payload<'_>) -> Option<Evidence> {
    let message = match payload.previous.len {
        2 => *payload,
        _ => Payload { bytes: payload.bytes.get(2..)?, len: payload.bytes.read_be::<2>(0)?, ..*payload },
    };
    Dns.conclude_if(is_dns_message(&message)?)
}

/// RFC 2131 section 3: the options begin with a magic cookie.
pub(super) fn detect_dhcp(payload: &Payload<'_>) -> Option<Evidence> {
    Dhcp.conclude_if(matches!(payload.bytes, [1 | 2, ..]) && payload.bytes.has_at(236, &[99, 130, 83, 99]))
}

/// RFC 8415 sections 8 and 9.
pub(super) fn detect_dhcpv6(payload: &Payload<'_>) -> Option<Evidence> {
    let options_offset = match payload.bytes.first().filter(|_| payload.has_port(DHCPV6_SERVER_PORT))? {
        1..=11 => 4,
        12 | 13 => 34,
        _ => return None,
    };
    let measure_option = |offset: usize| {
        payload.bytes.read_be::<2>(offset).filter(|code| (1..256).contains(code))?;
        Some(4 + payload.bytes.read_be::<2>(offset + 2)?)
    };
    Dhcp.conclude_if(payload.len > options_offset && is_tiled(options_offset, payload.len, measure_option))
}

/// RFC 5905 section 7.3, the control messages of RFC 9327, and ntpd's private mode 7.
pub(super) fn detect_ntp(payload: &Payload<'_>) -> Option<Evidence> {
    const HEADER_LEN: usize = 48;
    let (bytes, has_port) = (payload.bytes, payload.has_port(NTP_PORT));
    let (version, mode) = (bytes.first()? >> 3 & 7, bytes[0] & 7);
    if !(1..=4).contains(&version) || !has_port && payload.len != HEADER_LEN {
        return None;
    }
    Ntp.conclude_if(match (mode, bytes) {
        // Stratum, poll interval, precision, and the seconds of the root delay and dispersion.
        (1..=5, [_, 0..=16, 0..=17 | 0xfa.., precision, 0 | 0xff, _, _, _, 0, ..]) => {
            let has_recent_time = matches!(bytes.get(40), Some(0xd0..));
            payload.len >= HEADER_LEN && (has_port || version >= 3 && *precision >= 0xe0 && has_recent_time)
        }
        // The data, padding and an optional authenticator follow 12 bytes of header.
        (6, [_, operation, _, _, _, _, _, _, 0..=0x1f, ..]) if has_port && operation & 0x1f <= 12 => {
            matches!(payload.len.checked_sub(12 + bytes.read_be::<2>(10)?), Some(0..=3 | 20..=31))
        }
        // The implementation, the request code, and the count and size of the items.
        (7, [_, _, 0 | 2 | 3, 0..=45, _, _, 0..=1, ..]) if has_port => {
            8 + (bytes.read_be::<2>(4)? & 0xfff) * bytes.read_be::<2>(6)? <= payload.len
        }
        _ => false,
    })
}

/// Returns the offset and length of the contents of the BER element at `offset`, if it has the tag `tag`.
fn read_ber_element(bytes: &[u8], offset: usize, tag: u8) -> Option<(usize, usize)> {
    match *bytes.get(offset..)?.strip_prefix(&[tag])? {
        [len @ 0..=0x7f, ..] => Some((offset + 2, len.into())),
        [0x81, len, ..] => Some((offset + 3, len.into())),
        [0x82, ..] => Some((offset + 4, bytes.read_be::<2>(offset + 2)?)),
        [0x84, ..] => Some((offset + 6, bytes.read_be::<4>(offset + 2)?)),
        _ => None,
    }
}

/// A sequence that begins with the version, then a community and a PDU (RFC 1157), or a header (RFC 3412).
pub(super) fn detect_snmp(payload: &Payload<'_>) -> Option<Evidence> {
    const OCTET_STRING: u8 = 0x04;
    const SEQUENCE: u8 = 0x30;
    let bytes = payload.bytes;
    let (start, _) = read_ber_element(bytes, 0, SEQUENCE).filter(|(start, len)| start + len <= payload.len)?;
    Snmp.conclude_if(match bytes.get(start..)? {
        [2, 1, 0 | 1, ..] => {
            let (community, len) = read_ber_element(bytes, start + 3, OCTET_STRING)?;
            matches!(bytes.get(community + len), Some(0xa0..=0xa8))
        }
        [2, 1, 3, SEQUENCE, _, 2, ..] => true,
        _ => false,
    })
}

/// UPnP Device Architecture, section 1.
pub(super) fn detect_ssdp(payload: &Payload<'_>) -> Option<Evidence> {
    let bytes = payload.bytes;
    let is_response = bytes.starts_with(b"HTTP/1.1 200")
        && bytes.split(|&byte| byte == b'\n').any(|line| line.starts_with_any(&["USN:", "ST:"]));
    Ssdp.conclude_if(is_response || bytes.starts_with_any(&["M-SEARCH * HTTP/1.", "NOTIFY * HTTP/1."]))
}

/// A session message with the protocol id of SMB 1, SMB 2, or SMB 3's encryption or compression (MS-SMB2 section 2.2).
pub(super) fn detect_smb(payload: &Payload<'_>) -> Option<Evidence> {
    Smb.conclude_if(matches!(payload.bytes, [0, _, _, _, 0xfc..=0xff, b'S', b'M', b'B', ..]))
}
