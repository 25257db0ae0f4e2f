//! Tunnel headers. A port only suggests a tunnel: its header and the IP packet inside must also be valid.

use tapline_net::{MirrorPort, TunnelKind};

use super::link::{self, IP, Layer, MPLS, NSH};
use super::mirror::skip_mirror_header;
use super::numbers::{ether_type, ip_protocol, read_u16, read_u32, udp_port};
use crate::packet::{PacketMetadata, UDP};

/// The first bytes of `5f00::/16`, the block for SRv6 segment identifiers (RFC 9602).
const SRV6_SID_PREFIX: [u8; 2] = [0x5f, 0x00];

/// A parsed tunnel header.
pub(super) struct Tunnel<'a> {
    pub kind: TunnelKind,
    /// Distinguishes tunnels between the same addresses: a key, network identifier, session id or TEID.
    pub id: u32,
    pub layer: Layer,
    pub payload: &'a [u8],
    /// Whether the sender may have omitted the end of the inner packet.
    pub may_be_truncated: bool,
}

impl<'a> Tunnel<'a> {
    #[inline(always)]
    fn new(kind: TunnelKind, id: u32, layer: Layer, payload: &'a [u8]) -> Self {
        Self { kind, id, layer, payload, may_be_truncated: kind == TunnelKind::Mirror }
    }

    /// Parses the header at the start of `bytes`, the payload of the IP or UDP header that `outer` describes.
    #[inline(always)]
    pub fn parse(outer: &PacketMetadata, bytes: &'a [u8], mirror_ports: &[MirrorPort]) -> Option<Self> {
        use udp_port::{CAPWAP_DATA, GENEVE, GTP_U, VXLAN, VXLAN_GPE, VXLAN_LINUX};
        let (tuple, missing_len) = (&outer.tuple, outer.missing_len as usize);
        if tuple.protocol == UDP
            && let Some(mirror) = mirror_ports.iter().find(|mirror| mirror.port == tuple.ports[1])
        {
            let (layer, payload) = skip_mirror_header(mirror.format, bytes, missing_len)?;
            return Some(Self::new(TunnelKind::Mirror, 0, layer, payload));
        }
        let is_srv6 = || outer.has_segment_routing || tuple.ipv6 && tuple.addresses[1].starts_with(&SRV6_SID_PREFIX);
        let without_header = |kind, layer| Some(Self::new(kind, 0, layer, bytes));
        match (tuple.protocol, tuple.ports) {
            (UDP, [_, GTP_U]) => parse_gtp_u(bytes, missing_len),
            (UDP, [_, VXLAN | VXLAN_GPE | VXLAN_LINUX]) => parse_vxlan(bytes),
            (UDP, [_, GENEVE]) => parse_geneve(bytes),
            (UDP, [_, udp_port::GRE]) | (ip_protocol::GRE, _) => parse_gre(bytes, missing_len),
            (UDP, [_, udp_port::MPLS]) | (ip_protocol::MPLS, _) => without_header(TunnelKind::Overlay, MPLS),
            (UDP, [_, udp_port::NSH]) => parse_vxlan(bytes).or_else(|| without_header(TunnelKind::Overlay, NSH)),
            (UDP, [udp_port::L2TP, _] | [_, udp_port::L2TP]) => parse_l2tp(bytes, missing_len),
            (UDP, [CAPWAP_DATA, _] | [_, CAPWAP_DATA]) => parse_capwap(bytes),
            (UDP, [GTP_U, _]) => parse_gtp_u(bytes, missing_len),
            (ip_protocol::IPV4 | ip_protocol::IPV6, _) if is_srv6() => without_header(TunnelKind::Srv6, IP),
            (ip_protocol::IPV4 | ip_protocol::IPV6, _) => without_header(TunnelKind::IpInIp, IP),
            (ip_protocol::ETHERNET, _) if tuple.ipv6 => without_header(TunnelKind::Srv6, Layer::Ethernet),
            (ip_protocol::NSH, _) => without_header(TunnelKind::Overlay, NSH),
            (ip_protocol::L2TP, _) => parse_l2tp_v3_session(bytes, missing_len),
            _ => None,
        }
    }
}

/// A G-PDU (3GPP TS 29.281 section 5).
#[inline(always)]
fn parse_gtp_u(bytes: &[u8], missing_len: usize) -> Option<Tunnel<'_>> {
    const VERSION_1_GTP: u8 = 0x30;
    const HAS_EXTENSION: u8 = 0x04;
    const HAS_OPTIONAL_FIELDS: u8 = 0x07;
    const G_PDU: u8 = 255;
    const MIN_HEADER_LEN: usize = 8;
    const OPTIONAL_FIELDS_LEN: usize = 4;
    let &[flags, message_type, length_high, length_low, teid @ ..] = bytes.first_chunk::<MIN_HEADER_LEN>()?;
    let total_len = MIN_HEADER_LEN + usize::from(u16::from_be_bytes([length_high, length_low]));
    if flags & 0xf0 != VERSION_1_GTP || message_type != G_PDU || total_len > bytes.len() + missing_len {
        return None;
    }
    let mut header_len = MIN_HEADER_LEN + if flags & HAS_OPTIONAL_FIELDS == 0 { 0 } else { OPTIONAL_FIELDS_LEN };
    // Each extension header starts with its length in words, and ends with the type of the next.
    while flags & HAS_EXTENSION != 0 && *bytes.get(header_len - 1)? != 0 {
        header_len += 4 * usize::from(*bytes.get(header_len).filter(|&&word_count| word_count != 0)?);
    }
    Some(Tunnel::new(TunnelKind::GtpU, u32::from_be_bytes(teid), IP, bytes.get(header_len..)?))
}

/// RFC 7348, and its generic protocol extension.
fn parse_vxlan(bytes: &[u8]) -> Option<Tunnel<'_>> {
    const HAS_VNI: u8 = 0x08;
    const HAS_NEXT_PROTOCOL: u8 = 0x04;
    const HAS_GROUP_POLICY: u8 = 0x80;
    let (&[flags, _, _, next_protocol, vni @ ..], payload) = bytes.split_first_chunk::<8>()?;
    let is_gpe = flags & (HAS_GROUP_POLICY | HAS_NEXT_PROTOCOL) == HAS_NEXT_PROTOCOL;
    let layer = link::get_next_protocol_layer(next_protocol).filter(|_| is_gpe).unwrap_or(Layer::Ethernet);
    (flags & HAS_VNI != 0).then(|| Tunnel::new(TunnelKind::Overlay, u32::from_be_bytes(vni) >> 8, layer, payload))
}

/// RFC 8926 section 3.4.
fn parse_geneve(bytes: &[u8]) -> Option<Tunnel<'_>> {
    let (&[version_and_option_words, _flags, type_high, type_low, vni @ ..], rest) = bytes.split_first_chunk::<8>()?;
    let payload =
        rest.get(4 * usize::from(version_and_option_words)..).filter(|_| version_and_option_words >> 6 == 0)?;
    let layer = Layer::Typed(u16::from_be_bytes([type_high, type_low]));
    Some(Tunnel::new(TunnelKind::Overlay, u32::from_be_bytes(vni) >> 8, layer, payload))
}

/// A data message over UDP: version 2 (RFC 2661 section 3.1) or version 3 (RFC 3931 section 4.1.2.1).
fn parse_l2tp(bytes: &[u8], missing_len: usize) -> Option<Tunnel<'_>> {
    const IS_CONTROL: u16 = 0x8000;
    const HAS_LENGTH: u16 = 0x4000;
    const HAS_SEQUENCE: u16 = 0x0800;
    const HAS_OFFSET: u16 = 0x0200;
    const VERSION_MASK: u16 = 0x000f;
    let flags = read_u16(bytes, 0)?;
    let has = |flag: u16| flags & flag != 0;
    match flags & (IS_CONTROL | VERSION_MASK) {
        3 => parse_l2tp_v3_session(bytes.get(4..)?, missing_len),
        2 if !has(HAS_LENGTH) || usize::from(read_u16(bytes, 2)?) <= bytes.len() + missing_len => {
            let ids_offset = if has(HAS_LENGTH) { 4 } else { 2 };
            let mut header_len = ids_offset + if has(HAS_SEQUENCE) { 8 } else { 4 };
            if has(HAS_OFFSET) {
                header_len += 2 + usize::from(read_u16(bytes, header_len)?);
            }
            Some(Tunnel::new(TunnelKind::L2tp, read_u32(bytes, ids_offset)?, Layer::Ppp, bytes.get(header_len..)?))
        }
        _ => None,
    }
}

/// An L2TPv3 data message from its session id on (RFC 3931 section 4.1).
///
/// The cookie of 0, 4 or 8 bytes, the optional 4-byte sublayer and the payload type are negotiated, so are inferred.
fn parse_l2tp_v3_session(bytes: &[u8], missing_len: usize) -> Option<Tunnel<'_>> {
    const CONTROL_SESSION_ID: u32 = 0;
    let session_id = read_u32(bytes, 0).filter(|&id| id != CONTROL_SESSION_ID)?;
    [4, 8, 12, 16].into_iter().find_map(|header_len| {
        let payload = bytes.get(header_len..)?;
        Some(Tunnel::new(TunnelKind::L2tp, session_id, link::infer_layer(payload, missing_len, false)?, payload))
    })
}

/// A cleartext data message (RFC 5415 section 4.3). Its first fragment is decoded as a truncated packet.
fn parse_capwap(bytes: &[u8]) -> Option<Tunnel<'_>> {
    const CLEARTEXT_PREAMBLE: u32 = 0;
    const IS_NATIVE_FRAME: u32 = 0x100;
    const IS_FRAGMENT: u32 = 0x80;
    const IS_KEEP_ALIVE: u32 = 0x08;
    const MIN_HEADER_LEN: usize = 8;
    let (fields, fragment_offset) = (read_u32(bytes, 0)?, read_u16(bytes, 6)? >> 3);
    let (header_len, is_fragment) = (4 * (fields >> 19 & 0x1f) as usize, fields & IS_FRAGMENT != 0);
    if fields >> 24 != CLEARTEXT_PREAMBLE
        || fields & IS_KEEP_ALIVE != 0
        || header_len < MIN_HEADER_LEN
        || is_fragment && fragment_offset != 0
    {
        return None;
    }
    let frame = bytes.get(header_len..)?;
    let (layer, payload) =
        if fields & IS_NATIVE_FRAME == 0 { (Layer::Ethernet, frame) } else { link::skip_ieee_802_11(frame)? };
    Some(Tunnel { may_be_truncated: is_fragment, ..Tunnel::new(TunnelKind::Capwap, 0, layer, payload) })
}

/// RFC 2784 and RFC 2890, version 1 from RFC 2637, and the protocols that have a header of their own in GRE.
fn parse_gre(bytes: &[u8], missing_len: usize) -> Option<Tunnel<'_>> {
    const HAS_CHECKSUM: u16 = 0x8000;
    const HAS_ROUTING: u16 = 0x4000;
    const HAS_KEY: u16 = 0x2000;
    const HAS_SEQUENCE: u16 = 0x1000;
    const HAS_ACKNOWLEDGEMENT: u16 = 0x0080;
    const VERSION_MASK: u16 = 0x0007;
    const ERSPAN_2_LEN: usize = 8;
    const WCCP_REDIRECT_LEN: usize = 4;
    let (flags, protocol) = (read_u16(bytes, 0)?, read_u16(bytes, 2)?);
    let field_len = |flag: u16| if flags & flag != 0 { 4 } else { 0 };
    let key_offset = 4 + field_len(HAS_CHECKSUM);
    let mut header_len = key_offset + field_len(HAS_KEY) + field_len(HAS_SEQUENCE);
    let key = if flags & HAS_KEY == 0 { 0 } else { read_u32(bytes, key_offset)? };
    let key = match flags & (HAS_ROUTING | VERSION_MASK) {
        // NVGRE (RFC 7637) uses the key's last byte for entropy.
        0 if protocol == ether_type::TRANSPARENT_ETHERNET => key >> 8,
        0 => key,
        // In version 1, the key's first half is the payload length.
        1 => {
            header_len += field_len(HAS_ACKNOWLEDGEMENT);
            key & 0xffff
        }
        _ => return None,
    };
    let rest = bytes.get(header_len..)?;
    let (layer, inner_offset) = match protocol {
        ether_type::ERSPAN_3 => return parse_erspan_3(rest),
        ether_type::ERSPAN_1_AND_2 => {
            // Type I has no sequence number and no header of its own.
            let payload = if flags & HAS_SEQUENCE == 0 { rest } else { rest.get(ERSPAN_2_LEN..)? };
            return Some(Tunnel::new(TunnelKind::Mirror, 0, Layer::Ethernet, payload));
        }
        // Only version 2 has a redirect header, whose flags can look like an IP version.
        ether_type::WCCP if link::infer_layer(rest, missing_len, false) == Some(IP) => (IP, 0),
        ether_type::WCCP => (IP, WCCP_REDIRECT_LEN),
        // In GRE, unlike in Ethernet, the next protocol precedes the metadata.
        ether_type::CISCO_METADATA => {
            (Layer::Typed(read_u16(rest, 0)?), 2 + link::measure_cisco_metadata(rest.get(2..)?)?)
        }
        _ => (Layer::Typed(protocol), 0),
    };
    Some(Tunnel::new(TunnelKind::Gre, key, layer, rest.get(inner_offset..)?))
}

fn parse_erspan_3(bytes: &[u8]) -> Option<Tunnel<'_>> {
    const HEADER_LEN: usize = 12;
    const SUBHEADER_LEN: usize = 8;
    const HAS_SUBHEADER: u16 = 0x0001;
    const FRAME_TYPE_IP: u16 = 2;
    let flags = read_u16(bytes, HEADER_LEN - 2)?;
    let layer = if flags >> 10 & 0x1f == FRAME_TYPE_IP { IP } else { Layer::Ethernet };
    let header_len = HEADER_LEN + if flags & HAS_SUBHEADER == 0 { 0 } else { SUBHEADER_LEN };
    Some(Tunnel::new(TunnelKind::Mirror, 0, layer, bytes.get(header_len..)?))
}
