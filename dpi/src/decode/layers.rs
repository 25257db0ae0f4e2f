//! From a frame through its tunnels to the innermost IP packet.

use etherparse::Ipv6Header;
use tapline_net::{Frame, TunnelHeader, TunnelKind};
use tapline_net::{MirrorPort, cache::prefetch_lines};

use super::PacketSink;
use super::ip::{self, IpPacket};
use super::link::{self, LinkInfo};
use super::mirror::DEFAULT_MIRROR_PORTS;
use super::numbers::{ether_type, udp_port};
use super::ppp::PppExtractor;
use super::tunnel::Tunnel;
use crate::counters::DropCause;
use crate::diagnosis::{UnreadCounts, UnreadKind};
use crate::hash::Seed;
use crate::limits::MAX_NESTING;
use crate::packet::{Packet, UDP, is_plain_traffic};

/// One UDP packet in this many is searched for an unknown encapsulation. It is prime, so that no flow is always missed.
const UNREAD_SAMPLE_INTERVAL: u8 = 31;
/// The maximum offset in a UDP payload at which that search finds an IP header.
const MAX_UNKNOWN_HEADER_LEN: usize = 64;
/// The IPv4 identification field. In IPv6 these bytes are the payload length, which is also constant in transit.
const IP_ID_OFFSET: usize = 4;
/// No router changes an IPv4 or IPv6 header from this offset on.
const IP_IMMUTABLE_OFFSET: usize = 12;

pub(super) struct LayerDecoder {
    seed: Seed,
    mirror_ports: Vec<MirrorPort>,
    /// The destination port of the last unknown encapsulation found. All its packets are searched.
    suspect_port: u16,
    packets_until_sample: u8,
    ppp: PppExtractor,
}

impl LayerDecoder {
    pub fn new(seed: Seed, mirror_ports: &[MirrorPort]) -> Self {
        let mirror_ports = [mirror_ports, &DEFAULT_MIRROR_PORTS].concat();
        Self { seed, mirror_ports, suspect_port: 0, packets_until_sample: 0, ppp: PppExtractor::default() }
    }

    /// Fills the default `packet` in place, and appends its tunnel headers to `tunnels`. Decoding stops at a fragment.
    #[inline(always)]
    pub fn decode_frame<'a>(
        &mut self,
        frame: &Frame<'a>,
        packet: &mut Packet<'a>,
        tunnels: &mut Vec<TunnelHeader>,
        unread: &mut UnreadCounts,
        sink: &mut impl PacketSink,
    ) -> Result<(), DropCause> {
        // The headers of a tunnelled packet extend into the next cache line.
        prefetch_lines(frame.bytes.as_ptr().wrapping_add(80), 1);
        let (layer, bytes) = link::find_first_layer(frame.link, frame.bytes).ok_or(DropCause::UnknownLink)?;
        let missing_len = (frame.wire_len as usize).saturating_sub(frame.bytes.len());
        let mut link_info = LinkInfo::default();
        let ip_bytes = link::find_ip(layer, bytes, missing_len, &mut link_info);
        packet.metadata.time = frame.timestamp();
        if link_info.has_ppp_signalling {
            self.ppp.extract_pppoe((layer, bytes), packet, tunnels, None, sink);
        }
        let Some(bytes) = ip_bytes else {
            count_unknown_ether_type(&link_info, unread);
            return Err(DropCause::NotIp);
        };
        let encapsulation = &mut packet.metadata.encapsulation;
        encapsulation.first_tunnel = tunnels.len() as u32;
        (encapsulation.is_access_link, encapsulation.pppoe_session) = (link_info.is_pppoe, link_info.pppoe_session);
        IpPacket::parse(bytes, bytes.len() + missing_len).ok_or(DropCause::Malformed)?.store(packet);
        self.decapsulate(packet, tunnels, unread, sink);
        Ok(())
    }

    /// Continues with a reassembled datagram, whose tunnel headers are the last in `tunnels`.
    pub fn decode_reassembled(
        &mut self,
        packet: &mut Packet<'_>,
        tunnels: &mut Vec<TunnelHeader>,
        unread: &mut UnreadCounts,
        sink: &mut impl PacketSink,
    ) {
        ip::parse_transport(packet);
        self.decapsulate(packet, tunnels, unread, sink);
    }

    /// Replaces `packet` with the packet inside it, repeatedly.
    #[inline(always)]
    fn decapsulate(
        &mut self,
        packet: &mut Packet<'_>,
        tunnels: &mut Vec<TunnelHeader>,
        unread: &mut UnreadCounts,
        sink: &mut impl PacketSink,
    ) {
        while !is_plain_traffic(&packet.metadata.tuple) && !packet.is_fragment() {
            let Some(inner) = self.enter_tunnel(packet, tunnels, unread, sink) else { return };
            inner.store(packet);
        }
    }

    /// If `packet` is a tunnel's, adds that tunnel to its encapsulation and to `tunnels`, and returns the inner packet.
    #[inline(always)]
    fn enter_tunnel<'a>(
        &mut self,
        packet: &mut Packet<'a>,
        tunnels: &mut Vec<TunnelHeader>,
        unread: &mut UnreadCounts,
        sink: &mut impl PacketSink,
    ) -> Option<IpPacket<'a>> {
        let Some(tunnel) = Tunnel::parse(&packet.metadata, packet.payload(), &self.mirror_ports) else {
            if packet.metadata.tuple.ports.contains(&udp_port::L2TP) && packet.metadata.tuple.protocol == UDP {
                self.ppp.extract_l2tp(packet, tunnels, sink);
            }
            self.sample_unknown_encapsulation(packet, unread);
            return None;
        };
        let (missing_len, mut link_info) = (packet.metadata.missing_len as usize, LinkInfo::default());
        let ip_bytes = link::find_ip(tunnel.layer, tunnel.payload, missing_len, &mut link_info);
        if link_info.has_ppp_signalling && tunnel.kind == TunnelKind::L2tp {
            self.ppp.extract_l2tp(packet, tunnels, sink);
        } else if link_info.has_ppp_signalling {
            let outer = &packet.metadata.tuple;
            let header = TunnelHeader { from: outer.endpoint(0), to: outer.endpoint(1), teid: None, kind: tunnel.kind };
            self.ppp.extract_pppoe((tunnel.layer, tunnel.payload), packet, tunnels, Some(header), sink);
        }
        let Some(bytes) = ip_bytes else {
            count_unknown_ether_type(&link_info, unread);
            return None;
        };
        let wire_len = bytes.len() + missing_len;
        let inner =
            IpPacket::parse(bytes, wire_len).filter(|ip| ip.total_len <= wire_len || tunnel.may_be_truncated)?;
        let (outer, encapsulation) = (&packet.metadata.tuple, &mut packet.metadata.encapsulation);
        if encapsulation.tunnel_count + 1 == MAX_NESTING {
            encapsulation.exceeds_nesting_limit = true;
            return None;
        }
        // Only a subscriber sends inside an access link, so nothing there is the operator's mirror or transport.
        let kind = match tunnel.kind {
            TunnelKind::Mirror if encapsulation.is_access_link => TunnelKind::Overlay,
            TunnelKind::Srv6 if encapsulation.is_access_link => TunnelKind::IpInIp,
            kind => kind,
        };
        // A GTP-U tunnel is identified by its receiver alone, so the uplink's signature survives a handover.
        let source = if kind == TunnelKind::GtpU { 0 } else { self.seed.hash_block(1, &outer.addresses[0]) };
        let digest = self.seed.hash_word(self.seed.hash_block(source, &outer.addresses[1]), tunnel.id.into()) as u32;
        encapsulation.signature = (encapsulation.signature.rotate_left(5) ^ digest).max(1);
        if kind != TunnelKind::Mirror {
            let headers = &packet.bytes[..packet.bytes.len() - bytes.len()];
            let ip_id = u16::from_ne_bytes([headers[IP_ID_OFFSET], headers[IP_ID_OFFSET + 1]]);
            let state = u64::from(encapsulation.outer_digest) << 16 | u64::from(ip_id);
            encapsulation.outer_digest = self.seed.hash_bytes(state, &headers[IP_IMMUTABLE_OFFSET..]) as u32;
            encapsulation.duplicate_scope = encapsulation.duplicate_scope.rotate_left(5) ^ digest;
        }
        encapsulation.allows_handover = matches!(kind, TunnelKind::GtpU | TunnelKind::Mirror | TunnelKind::Capwap)
            && (encapsulation.allows_handover || encapsulation.tunnel_count == 0);
        if link_info.is_pppoe && !encapsulation.is_access_link && kind != TunnelKind::Capwap {
            encapsulation.pppoe_session = link_info.pppoe_session;
        }
        encapsulation.is_access_link |= link_info.is_pppoe || kind.is_access_link();
        encapsulation.tunnel_count += 1;
        let teid = (kind == TunnelKind::GtpU).then_some(tunnel.id);
        tunnels.push(TunnelHeader { from: outer.endpoint(0), to: outer.endpoint(1), teid, kind });
        Some(inner)
    }

    /// Counts UDP packets that end with an IP packet behind an unknown header.
    #[inline(always)]
    fn sample_unknown_encapsulation(&mut self, packet: &Packet<'_>, unread: &mut UnreadCounts) {
        let (metadata, port) = (&packet.metadata, packet.metadata.tuple.ports[1]);
        if metadata.tuple.protocol != UDP || metadata.encapsulation.is_access_link {
            return;
        }
        if port != self.suspect_port {
            if self.packets_until_sample > 0 {
                self.packets_until_sample -= 1;
                return;
            }
            self.packets_until_sample = UNREAD_SAMPLE_INTERVAL - 1;
        }
        if contains_ip_packet(packet.payload(), metadata.missing_len as usize) {
            self.suspect_port = port;
            unread.add(UnreadKind::UdpPort(port), 1);
        } else if port == self.suspect_port && packet.payload().len() > MAX_UNKNOWN_HEADER_LEN * 2 {
            self.suspect_port = 0;
        }
    }
}

#[inline(never)]
fn contains_ip_packet(payload: &[u8], missing_len: usize) -> bool {
    (0..MAX_UNKNOWN_HEADER_LEN).zip(payload.array_windows()).any(|(offset, &[_, _, _, ipv4_len, _, ipv6_len])| {
        let (rest, wire_len) = (&payload[offset..], payload.len() - offset + missing_len);
        // The low byte of either version's length field comes first, since a branch on the version is unpredictable.
        (ipv4_len == wire_len as u8) | (ipv6_len.wrapping_add(Ipv6Header::LEN as u8) == wire_len as u8)
            && link::peek_ip_len(rest) == Some(wire_len)
            && IpPacket::parse(rest, wire_len).is_some()
    })
}

#[cold]
fn count_unknown_ether_type(link_info: &LinkInfo, unread: &mut UnreadCounts) {
    if let Some(unknown) = link_info.unknown_ether_type.filter(|unknown| !ether_type::LINK_CONTROL.contains(unknown)) {
        unread.add(UnreadKind::EtherType(unknown), 1);
    }
}
