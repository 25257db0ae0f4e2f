//! Encodes each `flow` record as an entry: a header, and the data record of each direction that had packets.
//!
//! Writers make entries in parallel. The sink's thread packs them into messages, because only it can number those.

use std::net::{IpAddr, Ipv4Addr};

use tapline_record::{Encoder, Record, RecordType, Value};

use super::template::{Element, ElementValue, Family, list_elements};

/// The longest text whose length takes one byte (RFC 7011 section 7).
const MAX_TEXT_BYTES: usize = 254;
/// The template id, the number of data records and their total length, each in two bytes.
const ENTRY_HEADER_LEN: usize = 6;

/// The data records of one `flow` record.
pub(super) struct Entry<'a> {
    pub template_id: u16,
    pub data_record_count: u16,
    pub bytes: &'a [u8],
}

/// Iterates over the concatenated output of an [`IpfixEncoder`].
pub(super) fn parse_entries(mut batch: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let header = batch.split_off(..ENTRY_HEADER_LEN)?.as_chunks().0;
        let [template_id, data_record_count, len] = std::array::from_fn(|index| u16::from_be_bytes(header[index]));
        Some(Entry { template_id, data_record_count, bytes: batch.split_off(..len.into())? })
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Up = 0,
    Down = 1,
}

pub(super) struct IpfixEncoder {
    ipv4_elements: Vec<Element>,
    ipv6_elements: Vec<Element>,
}

impl IpfixEncoder {
    pub fn new(enterprise: Option<u32>) -> Self {
        Self {
            ipv4_elements: list_elements(Family::Ipv4, enterprise),
            ipv6_elements: list_elements(Family::Ipv6, enterprise),
        }
    }
}

impl Encoder for IpfixEncoder {
    fn encode(&mut self, record: &Record<'_>, output: &mut Vec<u8>) {
        if record.record_type != RecordType::Flow {
            return;
        }
        // A pseudonym is an IPv6 address, so the families of the two ends can differ.
        let is_ipv6 = [record.client_ip, record.server_ip].iter().flatten().any(IpAddr::is_ipv6);
        let (family, elements) =
            if is_ipv6 { (Family::Ipv6, &self.ipv6_elements) } else { (Family::Ipv4, &self.ipv4_elements) };
        let directions = match [record.packets_up.or(record.bytes_up), record.packets_down.or(record.bytes_down)] {
            [_, Some(0)] => &[Direction::Up][..],
            [Some(0), _] => &[Direction::Down],
            _ => &[Direction::Up, Direction::Down],
        };
        let start = output.len();
        output.extend([0; ENTRY_HEADER_LEN]);
        for &direction in directions {
            elements.iter().for_each(|element| encode_element(element, record, direction, output));
        }
        let header = [family as u16, directions.len() as u16, (output.len() - start - ENTRY_HEADER_LEN) as u16];
        output[start..][..ENTRY_HEADER_LEN].copy_from_slice(header.map(u16::to_be_bytes).as_flattened());
    }
}

/// A field that has no value, or that the rules omit, is encoded as zero or as an empty text.
#[inline]
fn encode_element(element: &Element, record: &Record<'_>, direction: Direction, output: &mut Vec<u8>) {
    let (client, server) = ((record.client_ip, record.client_port), (record.server_ip, record.server_port));
    let is_from_client = (direction == Direction::Up) != (record.inbound == Some(true));
    let (source, destination) = if is_from_client { (client, server) } else { (server, client) };
    let len = usize::from(element.len);
    let number = match element.source {
        ElementValue::SourceAddress => return encode_address(source.0, len, output),
        ElementValue::DestinationAddress => return encode_address(destination.0, len, output),
        ElementValue::Text(field) => {
            let text = if let Some(Value::Text(text)) = record.get(field) { text } else { "" };
            let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
            output.push(text.len() as u8);
            return output.extend_from_slice(text.as_bytes());
        }
        ElementValue::StartMillis => record.time.micros() / 1000,
        ElementValue::EndMillis => record.time.micros().saturating_add(record.duration_us.unwrap_or(0)) / 1000,
        ElementValue::SourcePort => source.1.map_or(0, u64::from),
        ElementValue::DestinationPort => destination.1.map_or(0, u64::from),
        ElementValue::Protocol => get_protocol_number(record).into(),
        ElementValue::Direction => direction as u64,
        ElementValue::Number(fields) => match fields[direction as usize].and_then(|field| record.get(field)) {
            Some(Value::U64(number)) => number,
            Some(Value::U16(number)) => number.into(),
            _ => 0,
        },
    };
    // Writing all eight bytes and truncating avoids a copy of variable length.
    let (unused_bits, end) = (64 - 8 * len, output.len() + len);
    output.extend((number.min(u64::MAX >> unused_bits) << unused_bits).to_be_bytes());
    output.truncate(end);
}

/// An IPv4 address in an element of 16 bytes is IPv4-mapped.
fn encode_address(address: Option<IpAddr>, len: usize, output: &mut Vec<u8>) {
    let octets = match address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()) {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    output.extend_from_slice(&octets[octets.len() - len..]);
}

fn get_protocol_number(record: &Record<'_>) -> u8 {
    let is_ipv4 = [record.client_ip, record.server_ip].iter().flatten().any(IpAddr::is_ipv4);
    match record.protocol.unwrap_or_default() {
        "tcp" => 6,
        "udp" => 17,
        "icmp" if is_ipv4 => 1,
        "icmp" => 58,
        number => number.parse().unwrap_or(0),
    }
}
