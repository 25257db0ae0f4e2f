//! One packet, from its network header on.

use std::net::{IpAddr, SocketAddr};

use crate::Side;

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

const FRAGMENT_HEADER: u8 = 44;
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
const MIN_FRAME_BYTES: usize = 60;

const IPV4_HEADER_BYTES: usize = 20;
const IPV6_HEADER_BYTES: usize = 40;

// Field offsets.
const IPV4_TOTAL_LENGTH: usize = 2;
const IPV4_IDENTIFICATION: usize = 4;
const IPV4_FRAGMENT: usize = 6;
const IPV4_CHECKSUM: usize = 10;
const IPV4_ADDRESSES: usize = 12;
const IPV6_PAYLOAD_LENGTH: usize = 4;
const IPV6_NEXT_HEADER: usize = 6;
const IPV6_ADDRESSES: usize = 8;
pub(crate) const SOURCE_PORT: usize = 0;
pub(crate) const DESTINATION_PORT: usize = 2;
const UDP_LENGTH: usize = 4;
const UDP_CHECKSUM: usize = 6;

/// The payload of an Ethernet frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub ether_type: u16,
    pub bytes: Vec<u8>,
    /// The sender, which determines the direction of encapsulating headers.
    pub from: Side,
    /// The IP identification. Tunnel packets reuse it, so that their fragments are distinct.
    pub id: u16,
}

impl Packet {
    /// An IP packet of any protocol. Both addresses are of one family.
    pub fn ip(from: Side, id: u16, [source, target]: [IpAddr; 2], protocol: u8, payload: &[&[u8]]) -> Self {
        let length: usize = payload.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(IPV6_HEADER_BYTES + length);
        let ether_type = match (source, target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                bytes.extend_from_slice(&[0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0]);
                bytes.extend_from_slice(&source.octets());
                bytes.extend_from_slice(&target.octets());
                write_u16(&mut bytes, IPV4_IDENTIFICATION, id);
                write_u16(&mut bytes, IPV4_FRAGMENT, DONT_FRAGMENT);
                IPV4
            }
            (IpAddr::V6(source), IpAddr::V6(target)) => {
                bytes.extend_from_slice(&[0x60, 0, 0, 0, 0, 0, protocol, 64]);
                bytes.extend_from_slice(&source.octets());
                bytes.extend_from_slice(&target.octets());
                IPV6
            }
            _ => panic!("{source} and {target} are of different families"),
        };
        payload.iter().for_each(|part| bytes.extend_from_slice(part));
        Self { ether_type, bytes, from, id }.with_length_and_checksum()
    }

    /// A UDP datagram.
    pub fn udp(from: Side, id: u16, [source, target]: [SocketAddr; 2], payload: &[u8]) -> Self {
        let mut header = [0; 8];
        write_u16(&mut header, SOURCE_PORT, source.port());
        write_u16(&mut header, DESTINATION_PORT, target.port());
        write_u16(&mut header, UDP_LENGTH, to_u16(8 + payload.len()));
        Self::ip(from, id, [source.ip(), target.ip()], UDP, &[&header, payload])
            .with_transport_checksum(UDP, UDP_CHECKSUM)
    }

    /// Splits an IP packet into fragments of `size` payload bytes, a multiple of 8.
    pub fn fragments(&self, size: usize) -> Vec<Self> {
        assert!(size.is_multiple_of(8), "a fragment carries a multiple of 8 bytes");
        let (header, payload) = self.bytes.split_at(self.header_length());
        let fragment = |(index, chunk): (usize, &[u8])| {
            let (offset, more) = (to_u16(index * size), (index + 1) * size < payload.len());
            let mut bytes = header.to_vec();
            if self.ether_type == IPV4 {
                write_u16(&mut bytes, IPV4_FRAGMENT, (offset / 8) | if more { MORE_FRAGMENTS } else { 0 });
            } else {
                bytes[IPV6_NEXT_HEADER] = FRAGMENT_HEADER;
                bytes.extend([header[IPV6_NEXT_HEADER], 0]);
                bytes.extend((offset | u16::from(more)).to_be_bytes());
                bytes.extend(u32::from(self.id).to_be_bytes());
            }
            bytes.extend(chunk);
            Self { bytes, ..*self }.with_length_and_checksum()
        };
        payload.chunks(size).enumerate().map(fragment).collect()
    }

    /// Adds hop-by-hop options, a routing header and destination options to an IPv6 packet.
    #[must_use]
    pub fn with_extension_headers(mut self) -> Self {
        assert_eq!(self.ether_type, IPV6, "only IPv6 has extension headers");
        let last = std::mem::replace(&mut self.bytes[IPV6_NEXT_HEADER], 0);
        let headers = [[43, 0, 1, 4, 0, 0, 0, 0], [60, 0, 253, 0, 0, 0, 0, 0], [last, 1, 1, 12, 0, 0, 0, 0], [0; 8]];
        self.bytes.splice(IPV6_HEADER_BYTES..IPV6_HEADER_BYTES, headers.concat());
        self.with_length_and_checksum()
    }

    /// The Ethernet frame, padded to 60 bytes.
    pub fn frame(&self) -> Vec<u8> {
        let [source, target] = self.from.orient([1, 2]);
        let mut frame = Vec::with_capacity(MIN_FRAME_BYTES.max(14 + self.bytes.len()));
        frame.extend_from_slice(&[2, 0, 0, 0, 0, target, 2, 0, 0, 0, 0, source]);
        frame.extend_from_slice(&self.ether_type.to_be_bytes());
        frame.extend_from_slice(&self.bytes);
        frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
        frame
    }

    /// Sets the checksum at `offset` in the TCP or UDP header.
    pub(crate) fn with_transport_checksum(mut self, protocol: u8, offset: usize) -> Self {
        let header = self.header_length();
        let addresses = if self.ether_type == IPV4 { IPV4_ADDRESSES } else { IPV6_ADDRESSES };
        let pseudo_header = u64::from(protocol) + (self.bytes.len() - header) as u64;
        let sum = compute_checksum(pseudo_header, &self.bytes[addresses..]);
        write_u16(&mut self.bytes, header + offset, if sum == 0 && protocol == UDP { 0xffff } else { sum });
        self
    }

    fn header_length(&self) -> usize {
        match self.ether_type {
            IPV4 => IPV4_HEADER_BYTES,
            IPV6 => IPV6_HEADER_BYTES,
            other => panic!("EtherType {other:#06x} is not IP"),
        }
    }

    /// Fills in the IP header's length and checksum.
    fn with_length_and_checksum(mut self) -> Self {
        let length = self.bytes.len();
        if self.ether_type == IPV4 {
            write_u16(&mut self.bytes, IPV4_TOTAL_LENGTH, to_u16(length));
            write_u16(&mut self.bytes, IPV4_CHECKSUM, 0);
            let sum = compute_checksum(0, &self.bytes[..IPV4_HEADER_BYTES]);
            write_u16(&mut self.bytes, IPV4_CHECKSUM, sum);
        } else {
            write_u16(&mut self.bytes, IPV6_PAYLOAD_LENGTH, to_u16(length - IPV6_HEADER_BYTES));
        }
        self
    }
}

/// So that one packet can be added where several can.
impl IntoIterator for Packet {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

pub(crate) fn write_u16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

pub(crate) fn to_u16(length: usize) -> u16 {
    length.try_into().expect("the length fits its 16-bit field")
}

/// RFC 1071.
fn compute_checksum(start: u64, bytes: &[u8]) -> u16 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    let add = |sum, word: &[u8; 4]| sum + u64::from(u32::from_be_bytes(*word));
    let mut sum = add(words.iter().fold(start, add), &last);
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}
