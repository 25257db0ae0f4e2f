//! One IP header, its extension headers, and the TCP, UDP or SCTP header after them.

use std::net::Ipv4Addr;

use etherparse::{
    IpAuthHeaderSlice, IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeader, Ipv6FragmentHeaderSlice, Ipv6Header,
    Ipv6HeaderSlice, Ipv6RawExtHeaderSlice, TcpHeader, TcpHeaderSlice, UdpHeader, UdpHeaderSlice,
};

use crate::packet::{FragmentInfo, Packet, PacketMetadata, TCP, TcpFlags, UDP};

/// Offsets in the TCP header (RFC 9293 section 3.1).
const TCP_DATA_OFFSET: usize = 12;
const TCP_FLAGS: usize = 13;
/// The length of both ports, which begin a TCP or UDP header.
const PORTS_LEN: usize = 4;
/// The common header of RFC 9260 section 3.1.
const SCTP_HEADER_LEN: usize = 12;
/// The routing type of the segment routing header (RFC 8754).
const ROUTING_TYPE_SEGMENT: u8 = 4;

enum IpHeader<'a> {
    V4(Ipv4HeaderSlice<'a>),
    V6(Ipv6HeaderSlice<'a>),
}

/// An IP packet with a valid header.
pub(super) struct IpPacket<'a> {
    header: IpHeader<'a>,
    /// The captured bytes, without link-layer padding.
    bytes: &'a [u8],
    pub total_len: usize,
}

impl<'a> IpPacket<'a> {
    /// `wire_len` is the length of `bytes` on the wire. It replaces the zero length that segmentation offload leaves.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], wire_len: usize) -> Option<Self> {
        let (header_len, stated_len, header) = if bytes.first()? >> 4 == 4 {
            let header = Ipv4HeaderSlice::from_slice(bytes).ok()?;
            (header.slice().len(), usize::from(header.total_len()), IpHeader::V4(header))
        } else {
            let header = Ipv6HeaderSlice::from_slice(bytes).ok()?;
            let is_offloaded = header.payload_length() == 0 && header.next_header() != IpNumber::IPV6_NO_NEXT_HEADER;
            let stated_len = if is_offloaded { 0 } else { Ipv6Header::LEN + usize::from(header.payload_length()) };
            (Ipv6Header::LEN, stated_len, IpHeader::V6(header))
        };
        let total_len = if stated_len == 0 { wire_len } else { stated_len };
        (total_len >= header_len).then(|| Self { header, bytes: &bytes[..total_len.min(bytes.len())], total_len })
    }

    /// Overwrites `packet` with this one, keeping its time and encapsulation.
    #[inline(always)]
    pub fn store(self, packet: &mut Packet<'a>) {
        packet.bytes = self.bytes;
        let metadata = &mut packet.metadata;
        (metadata.count, metadata.length) = (1, self.total_len as u32);
        metadata.missing_len = (self.total_len - self.bytes.len()) as u32;
        (metadata.tuple.ports, metadata.flags) = ([0, 0], TcpFlags::default());
        metadata.has_segment_routing = false;
        match self.header {
            IpHeader::V6(header) => {
                metadata.payload_offset = Ipv6Header::LEN as u32;
                metadata.tuple.addresses = [header.source(), header.destination()];
                (metadata.tuple.protocol, metadata.tuple.ipv6) = (header.next_header().0, true);
                metadata.ttl = header.hop_limit();
            }
            IpHeader::V4(header) => {
                metadata.payload_offset = header.slice().len() as u32;
                metadata.tuple.addresses = [map_to_ipv6(header.source()), map_to_ipv6(header.destination())];
                (metadata.tuple.protocol, metadata.tuple.ipv6) = (header.protocol().0, false);
                metadata.ttl = header.ttl();
                if header.is_fragmenting_payload() {
                    let offset = header.fragments_offset().byte_offset();
                    metadata.seq = header.identification().into();
                    metadata.fragment = Some(FragmentInfo { offset, has_more: header.more_fragments() });
                    return;
                }
            }
        }
        parse_transport(packet);
    }
}

#[inline(always)]
fn map_to_ipv6(octets: [u8; 4]) -> [u8; 16] {
    // Built as one integer, so that it is written with wide stores, which later loads can be forwarded from.
    const PREFIX: u128 = u128::from_le_bytes(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().octets());
    (u128::from(u32::from_le_bytes(octets)) << 96 | PREFIX).to_le_bytes()
}

/// Continues at `payload_offset`, where a header of type `tuple.protocol` begins.
#[inline(always)]
pub(super) fn parse_transport(packet: &mut Packet<'_>) {
    if !matches!(packet.metadata.tuple.protocol, TCP | UDP) {
        skip_extension_headers(packet);
        if packet.is_fragment() || !matches!(packet.metadata.tuple.protocol, TCP | UDP) {
            return parse_sctp_header(packet);
        }
    }
    let (bytes, metadata) = (packet.payload(), &mut packet.metadata);
    match parse_transport_header(bytes, metadata) {
        Some(header_len) => metadata.payload_offset += header_len as u32,
        None => parse_truncated_header(bytes, metadata),
    }
}

/// Stores the ports of an SCTP packet. Any other packet is left unchanged.
#[inline(never)]
fn parse_sctp_header(packet: &mut Packet<'_>) {
    if packet.metadata.tuple.protocol == IpNumber::SCTP.0
        && !packet.is_fragment()
        && let Some(&[a, b, c, d, ..]) = packet.payload().first_chunk::<SCTP_HEADER_LEN>()
    {
        packet.metadata.tuple.ports = [u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])];
        packet.metadata.payload_offset += SCTP_HEADER_LEN as u32;
    }
}

/// Stores the fields of a complete TCP or UDP header, and returns its length.
#[inline(always)]
fn parse_transport_header(bytes: &[u8], metadata: &mut PacketMetadata) -> Option<usize> {
    if metadata.tuple.protocol == TCP {
        let header = TcpHeaderSlice::from_slice(bytes).ok()?;
        metadata.tuple.ports = read_ports(header.slice());
        (metadata.seq, metadata.ack) = (header.sequence_number(), header.acknowledgment_number());
        metadata.flags = TcpFlags(header.slice()[TCP_FLAGS]);
        Some(header.slice().len())
    } else {
        metadata.tuple.ports = read_ports(UdpHeaderSlice::from_slice(bytes).ok()?.slice());
        Some(UdpHeader::LEN)
    }
}

/// Both are read as one integer, so that they are written with one store, which a later load can be forwarded from.
#[inline(always)]
fn read_ports(header: &[u8]) -> [u16; 2] {
    let ports = header.first_chunk().map_or(0, |&ports| u32::from_be_bytes(ports).rotate_left(16));
    [ports as u16, (ports >> 16) as u16]
}

/// Parses a header that the snap length truncated, or whose data offset is too small, from a padded copy.
#[cold]
fn parse_truncated_header(bytes: &[u8], metadata: &mut PacketMetadata) {
    let wire_len = bytes.len() + metadata.missing_len as usize;
    let mut padded = [0; TcpHeader::MAX_LEN];
    if bytes.len() >= PORTS_LEN {
        padded.iter_mut().zip(bytes).for_each(|(copy, byte)| *copy = *byte);
    }
    padded[TCP_DATA_OFFSET] = padded[TCP_DATA_OFFSET].max((TcpHeader::MIN_LEN as u8 / 4) << 4);
    let header_len = parse_transport_header(&padded, metadata).filter(|_| bytes.len() > TCP_FLAGS).unwrap_or(wire_len);
    metadata.payload_offset += header_len.min(bytes.len()) as u32;
    metadata.missing_len = wire_len.saturating_sub(header_len.max(bytes.len())) as u32;
}

/// Skips the extension headers of RFC 8200 section 4, and the Authentication Header, which IPv4 also has.
fn skip_extension_headers(packet: &mut Packet<'_>) -> Option<()> {
    while !packet.is_fragment() {
        let (bytes, metadata) = (packet.payload(), &mut packet.metadata);
        let (next_header, header_len) = match (IpNumber(metadata.tuple.protocol), metadata.tuple.ipv6) {
            (IpNumber::AUTHENTICATION_HEADER, _) => {
                let header = IpAuthHeaderSlice::from_slice(bytes).ok()?;
                (header.next_header(), header.slice().len())
            }
            (
                IpNumber::IPV6_HEADER_HOP_BY_HOP | IpNumber::IPV6_ROUTE_HEADER | IpNumber::IPV6_DESTINATION_OPTIONS,
                true,
            ) => {
                let header = Ipv6RawExtHeaderSlice::from_slice(bytes).ok()?;
                metadata.has_segment_routing |= metadata.tuple.protocol == IpNumber::IPV6_ROUTE_HEADER.0
                    && header.payload().first() == Some(&ROUTING_TYPE_SEGMENT);
                (header.next_header(), header.slice().len())
            }
            (IpNumber::IPV6_FRAGMENTATION_HEADER, true) => {
                let header = Ipv6FragmentHeaderSlice::from_slice(bytes).ok()?;
                if header.is_fragmenting_payload() {
                    let offset = header.fragment_offset().byte_offset();
                    metadata.seq = header.identification();
                    metadata.fragment = Some(FragmentInfo { offset, has_more: header.more_fragments() });
                }
                (header.next_header(), Ipv6FragmentHeader::LEN)
            }
            _ => break,
        };
        metadata.tuple.protocol = next_header.0;
        metadata.payload_offset += header_len as u32;
    }
    Some(())
}
