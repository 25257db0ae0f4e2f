//! A decoded packet, and a batch of them for the hand-off to another worker.

use std::num::NonZeroU32;

use etherparse::IpNumber;
use serde::{Deserialize, Serialize};
use tapline_net::{Datagram, FiveTuple, PortSet, Transport, TunnelHeader};
use tapline_record::Timestamp;

pub(crate) const TCP: u8 = IpNumber::TCP.0;
pub(crate) const UDP: u8 = IpNumber::UDP.0;

/// A fast test that excludes most traffic from the checks for tunnels: all TCP, and QUIC on port 443.
#[inline(always)]
pub(crate) fn is_plain_traffic(tuple: &FiveTuple) -> bool {
    const HIGHEST_TUNNEL_PORT: u16 = 8472;
    let [from, to] = tuple.ports;
    tuple.protocol == TCP || (from.min(to) == 443) & (from.max(to) > HIGHEST_TUNNEL_PORT)
}

/// The flags of a TCP header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TcpFlags(pub u8);

impl TcpFlags {
    const FIN: u8 = 0x01;
    const SYN: u8 = 0x02;
    const RST: u8 = 0x04;
    const ACK: u8 = 0x10;

    pub fn fin(self) -> bool {
        self.0 & Self::FIN != 0
    }

    pub fn syn(self) -> bool {
        self.0 & Self::SYN != 0
    }

    pub fn rst(self) -> bool {
        self.0 & Self::RST != 0
    }

    /// The FIN and RST bits.
    pub fn closing_bits(self) -> u8 {
        self.0 & (Self::FIN | Self::RST)
    }

    pub fn ack(self) -> bool {
        self.0 & Self::ACK != 0
    }
}

/// A summary of the tunnels around a packet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Encapsulation {
    /// A digest of the tunnels' addresses and identifiers; zero if there is no tunnel.
    pub signature: u32,
    /// Like `signature`, without mirror encapsulations. Only packets with equal scopes can be duplicates.
    pub duplicate_scope: u32,
    /// A digest of the outer headers that distinguishes the packets of one tunnel, without mirror encapsulations.
    pub outer_digest: u32,
    /// The digest of the outermost PPPoE session.
    pub pppoe_session: Option<NonZeroU32>,
    /// The index of the packet's outermost tunnel in the list that its burst shares.
    pub first_tunnel: u32,
    pub tunnel_count: u8,
    /// Whether a connection may move to another such tunnel and remain the same flow.
    pub allows_handover: bool,
    /// Inside PPPoE, L2TP, GTP-U or CAPWAP, where only subscribers send.
    pub is_access_link: bool,
    /// The innermost packet is itself a tunnel, past the nesting limit.
    pub exceeds_nesting_limit: bool,
}

/// A fragment's position in its datagram.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct FragmentInfo {
    pub offset: u16,
    pub has_more: bool,
}

/// The result of decoding a packet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PacketMetadata {
    pub time: Timestamp,
    /// With the sender first.
    pub tuple: FiveTuple,
    pub flags: TcpFlags,
    /// The TTL or hop limit.
    pub ttl: u8,
    /// Whether the IPv6 header is followed by a segment routing header.
    pub has_segment_routing: bool,
    /// The number of packets on the wire, which exceeds one after reassembly.
    pub count: u8,
    /// The TCP sequence number, or a fragment's identification. Otherwise this and `ack` are undefined.
    pub seq: u32,
    pub ack: u32,
    /// The innermost IP length, summed over fragments.
    pub length: u32,
    pub payload_offset: u32,
    /// Payload bytes that were on the wire and are not in the capture.
    pub missing_len: u32,
    pub fragment: Option<FragmentInfo>,
    pub encapsulation: Encapsulation,
}

/// An innermost IP packet. Its tunnel headers are in a list that the packets of a burst share.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub(crate) metadata: PacketMetadata,
    /// From the IP header to the end of the payload, without padding.
    pub(crate) bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The innermost addresses, ports and protocol, with the sender first.
    #[inline]
    pub fn tuple(&self) -> &FiveTuple {
        &self.metadata.tuple
    }

    #[inline]
    pub fn is_fragment(&self) -> bool {
        self.metadata.fragment.is_some()
    }

    /// Whether [`Self::to_signalling`] returns a datagram.
    #[inline(always)]
    pub fn is_signalling(&self, ports: &PortSet) -> bool {
        ports.matches(self.tuple()) && !self.payload().is_empty()
    }

    /// The packet as a datagram, if it has a payload and one of the signalling `ports`.
    #[inline(always)]
    pub fn to_signalling<'h>(&self, ports: &PortSet, tunnels: &'h [TunnelHeader]) -> Option<Datagram<'h>>
    where
        'a: 'h,
    {
        if ports.matches(self.tuple()) { self.to_datagram(tunnels) } else { None }
    }

    /// The same, whatever its ports.
    #[inline]
    pub fn to_datagram<'h>(&self, tunnels: &'h [TunnelHeader]) -> Option<Datagram<'h>>
    where
        'a: 'h,
    {
        let PacketMetadata { time, tuple, encapsulation, seq, flags, .. } = &self.metadata;
        if self.payload().is_empty() {
            return None;
        }
        Some(Datagram {
            time: *time,
            from: tuple.endpoint(0),
            to: tuple.endpoint(1),
            transport: Transport::from_protocol(tuple.protocol)?,
            sequence: seq.wrapping_add(flags.syn().into()),
            tunnels: self.tunnels(tunnels),
            is_in_access_link: encapsulation.is_access_link,
            payload: self.payload(),
        })
    }

    #[inline]
    pub(crate) fn payload(&self) -> &'a [u8] {
        self.bytes.get(self.metadata.payload_offset as usize..).unwrap_or_default()
    }

    pub fn is_in_pppoe(&self) -> bool {
        self.metadata.encapsulation.pppoe_session.is_some()
    }

    /// The packet's own part of its burst's `tunnels`.
    #[inline]
    pub fn tunnels<'h>(&self, tunnels: &'h [TunnelHeader]) -> &'h [TunnelHeader] {
        &tunnels[self.metadata.encapsulation.first_tunnel as usize..][..self.metadata.encapsulation.tunnel_count.into()]
    }
}

/// Owned copies of decoded packets, which outlive their burst.
#[derive(Debug, Default)]
pub struct PacketBatch {
    metadata: Vec<(PacketMetadata, u32)>,
    bytes: Vec<u8>,
    tunnels: Vec<TunnelHeader>,
}

impl PacketBatch {
    pub fn push(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) {
        let mut metadata = packet.metadata;
        metadata.encapsulation.first_tunnel = self.tunnels.len() as u32;
        self.tunnels.extend_from_slice(packet.tunnels(tunnels));
        self.bytes.extend_from_slice(packet.bytes);
        self.metadata.push((metadata, packet.bytes.len() as u32));
    }

    pub fn packets(&self) -> impl Iterator<Item = Packet<'_>> {
        self.metadata.iter().scan(&self.bytes[..], |rest, &(metadata, length)| {
            Some(Packet { metadata, bytes: rest.split_off(..length as usize)? })
        })
    }

    pub fn tunnels(&self) -> &[TunnelHeader] {
        &self.tunnels
    }

    pub fn len(&self) -> usize {
        self.metadata.len()
    }

    pub fn is_empty(&self) -> bool {
        self.metadata.is_empty()
    }

    /// The size of the contents in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.metadata[..]) + size_of_val(&self.tunnels[..])
    }

    pub fn clear(&mut self) {
        self.metadata.clear();
        self.bytes.clear();
        self.tunnels.clear();
    }
}
