//! From a link-layer header to the IP header that it carries.

use std::num::NonZeroU32;

use etherparse::{Ethernet2Header, Ethernet2HeaderSlice, Ipv6Header, SingleVlanHeader, SingleVlanHeaderSlice};
use tapline_net::{LINKTYPE_ETHERNET, digest_pppoe_session};
use tapline_subscriber::find_dhcpv6_message;

use super::ip::IpPacket;
use super::numbers::{ether_type, link_type, ppp_protocol, read_u16};

/// The type of the next header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layer {
    Ethernet,
    /// The header that this EtherType identifies.
    Typed(u16),
    Ppp,
}

/// IPv4 or IPv6; the header's version field distinguishes them.
pub(super) const IP: Layer = Layer::Typed(ether_type::IPV4);
pub(super) const MPLS: Layer = Layer::Typed(ether_type::MPLS);
pub(super) const NSH: Layer = Layer::Typed(ether_type::NSH);

/// An LLC header with SNAP and the zero OUI, which an EtherType follows (RFC 1042).
const SNAP_PREFIX: [u8; 6] = [0xaa, 0xaa, 3, 0, 0, 0];
const PPP_ADDRESS_AND_CONTROL: [u8; 2] = [0xff, 0x03];
const PPPOE_SESSION_ID_OFFSET: usize = 2;
const PPPOE_HEADER_LEN: usize = 6;
const ETHER_TYPE_OFFSET: usize = 12;

/// What [`find_ip`] saw in the headers that it skipped.
#[derive(Clone, Copy, Default)]
pub(super) struct LinkInfo {
    pub is_pppoe: bool,
    /// Whether it passed PPPoE discovery, a PPP control protocol, or a DHCPv6 server's message inside PPP.
    pub has_ppp_signalling: bool,
    /// The digest of the outermost PPPoE session, if its Ethernet header was captured.
    pub pppoe_session: Option<NonZeroU32>,
    /// The EtherType at which decoding stopped, if it is not known.
    pub unknown_ether_type: Option<u16>,
}

/// Skips the header of a pcap link type. Returns `None` if `link` is unknown, and no bytes if the frame is too short.
#[inline(always)]
pub(super) fn find_first_layer(link: u16, frame: &[u8]) -> Option<(Layer, &[u8])> {
    if link == LINKTYPE_ETHERNET { Some((Layer::Ethernet, frame)) } else { skip_link_header(link, frame) }
}

fn skip_link_header(link: u16, frame: &[u8]) -> Option<(Layer, &[u8])> {
    use link_type::*;
    const CISCO_HDLC_ADDRESSES: [u8; 2] = [0x0f, 0x8f];
    let type_at = |offset| Layer::Typed(read_u16(frame, offset).unwrap_or(0));
    let (layer, header_len) = match link {
        // The address family's value differs between systems, and the IP version is sufficient.
        NULL | LOOP => (IP, 4),
        RAW | RAW_LEGACY | RAW_OPENBSD | IPV4 | IPV6 => (IP, 0),
        PPP | PPP_HDLC if frame.first().is_some_and(|first| CISCO_HDLC_ADDRESSES.contains(first)) => (type_at(2), 4),
        PPP | PPP_HDLC => (Layer::Ppp, 0),
        PPP_ETHER => (Layer::Typed(ether_type::PPPOE_SESSION), 0),
        PPP_WITH_DIR => (Layer::Ppp, 1),
        C_HDLC => (type_at(2), 4),
        LINUX_SLL => (type_at(14), 16),
        LINUX_SLL2 => (type_at(0), 20),
        NFLOG => return Some(find_nflog_payload(frame).map_or((Layer::Typed(0), &[][..]), |payload| (IP, payload))),
        _ => return None,
    };
    Some((layer, frame.get(header_len..).unwrap_or_default()))
}

/// Attributes are in the writer's byte order, which is inferred from their small type numbers.
fn find_nflog_payload(frame: &[u8]) -> Option<&[u8]> {
    const HEADER_LEN: usize = 4;
    const NFULA_PAYLOAD: u8 = 9;
    let mut rest = frame.get(HEADER_LEN..)?;
    loop {
        let (length, attribute_type) = match *rest.first_chunk()? {
            [high, low, 0 | 0x80, attribute_type] => (u16::from_be_bytes([high, low]), attribute_type),
            [low, high, attribute_type, _] => (u16::from_le_bytes([low, high]), attribute_type),
        };
        if attribute_type == NFULA_PAYLOAD {
            return rest.get(HEADER_LEN..);
        }
        rest = rest.get(usize::from(length).max(HEADER_LEN).next_multiple_of(4)..)?;
    }
}

/// Returns the bytes from the next IP header on. The snap length truncated `missing_len` bytes after `bytes`.
#[inline(always)]
pub(super) fn find_ip<'a>(layer: Layer, bytes: &'a [u8], missing_len: usize, info: &mut LinkInfo) -> Option<&'a [u8]> {
    match layer {
        IP => Some(bytes),
        Layer::Ethernet
            if matches!(
                Ethernet2HeaderSlice::from_slice(bytes).ok()?.ether_type().0,
                ether_type::IPV4 | ether_type::IPV6
            ) =>
        {
            Some(&bytes[Ethernet2Header::LEN..])
        }
        _ => skip_layers(layer, bytes, missing_len, info, |_, _| {}),
    }
}

/// The source and the destination.
type MacAddresses = [[u8; 6]; 2];

/// Returns the outermost PPPoE packet, if its Ethernet header was captured.
pub(super) fn find_pppoe(layer: Layer, bytes: &[u8]) -> Option<(MacAddresses, &[u8])> {
    let mut outermost = None;
    skip_layers(layer, bytes, 0, &mut LinkInfo::default(), |addresses, packet| {
        outermost.get_or_insert(addresses.map(|addresses| (addresses, packet)));
    });
    outermost?
}

fn skip_layers<'a>(
    mut layer: Layer,
    mut bytes: &'a [u8],
    missing_len: usize,
    info: &mut LinkInfo,
    mut on_pppoe: impl FnMut(Option<MacAddresses>, &'a [u8]),
) -> Option<&'a [u8]> {
    use ether_type::*;
    let mut mac_addresses = None;
    loop {
        // For a header that ends with the next EtherType.
        let type_after = |length: usize| Some((Layer::Typed(read_u16(bytes, length)?), length + 2));
        let (next, header_len) = match layer {
            Layer::Typed(IPV4 | IPV6) => return Some(bytes),
            Layer::Ethernet => {
                let header = Ethernet2HeaderSlice::from_slice(bytes).ok()?;
                mac_addresses = Some([header.source(), header.destination()]);
                (Layer::Typed(header.ether_type().0), Ethernet2Header::LEN)
            }
            Layer::Typed(VLAN | PROVIDER_VLAN | QINQ | QINQ_ALTERNATE) => {
                (Layer::Typed(SingleVlanHeaderSlice::from_slice(bytes).ok()?.ether_type().0), SingleVlanHeader::LEN)
            }
            Layer::Typed(PPPOE_DISCOVERY) => {
                on_pppoe(mac_addresses, bytes);
                info.has_ppp_signalling = true;
                return None;
            }
            Layer::Typed(PPPOE_SESSION) => {
                on_pppoe(mac_addresses, bytes);
                let session_id = read_u16(bytes, PPPOE_SESSION_ID_OFFSET)?;
                if !std::mem::replace(&mut info.is_pppoe, true) {
                    info.pppoe_session = mac_addresses.map(|addresses| digest_pppoe_session(session_id, addresses));
                }
                (Layer::Ppp, PPPOE_HEADER_LEN)
            }
            Layer::Ppp => parse_ppp(bytes, info)?,
            Layer::Typed(ether_type::MPLS | MPLS_MULTICAST) => parse_mpls(bytes, missing_len)?,
            Layer::Typed(VN_TAG) => type_after(4)?,
            Layer::Typed(E_TAG | CISCO_TIMESTAMP) => type_after(6)?,
            Layer::Typed(CISCO_METADATA) => type_after(measure_cisco_metadata(bytes)?)?,
            Layer::Typed(ARISTA) if let Some(length) = measure_arista_timestamp(bytes) => type_after(length)?,
            Layer::Typed(BACKBONE_SERVICE) => (Layer::Ethernet, 4),
            Layer::Typed(FABRICPATH) => (Layer::Ethernet, 2),
            Layer::Typed(TRANSPARENT_ETHERNET) => (Layer::Ethernet, 0),
            Layer::Typed(PPP) => (Layer::Ppp, 0),
            Layer::Typed(ether_type::NSH) => parse_nsh(bytes)?,
            Layer::Typed(..=MAX_IEEE_802_3_LENGTH) if bytes.starts_with(&SNAP_PREFIX) => type_after(SNAP_PREFIX.len())?,
            Layer::Typed(..=MAX_IEEE_802_3_LENGTH) => return None,
            Layer::Typed(unknown) => {
                info.unknown_ether_type = Some(unknown);
                return None;
            }
        };
        (layer, bytes) = (next, bytes.get(header_len..)?);
    }
}

/// RFC 1661 sections 6.5 and 6.6: the address and control fields, and the protocol's first byte, may be omitted.
#[inline(always)]
fn parse_ppp(bytes: &[u8], info: &mut LinkInfo) -> Option<(Layer, usize)> {
    let offset = if bytes.starts_with(&PPP_ADDRESS_AND_CONTROL) { PPP_ADDRESS_AND_CONTROL.len() } else { 0 };
    let first = *bytes.get(offset)?;
    let (protocol, header_len) =
        if first & 1 == 1 { (first.into(), offset + 1) } else { (read_u16(bytes, offset)?, offset + 2) };
    match protocol {
        ppp_protocol::IPV4 => Some((IP, header_len)),
        ppp_protocol::IPV6 => {
            info.has_ppp_signalling = find_dhcpv6_message(&bytes[header_len..]).is_some();
            Some((IP, header_len))
        }
        ppp_protocol::MPLS | ppp_protocol::MPLS_MULTICAST => Some((MPLS, header_len)),
        _ => {
            info.has_ppp_signalling = true;
            None
        }
    }
}

/// Returns the total length that `bytes` state, if they begin like an IP header.
#[inline]
pub(super) fn peek_ip_len(bytes: &[u8]) -> Option<usize> {
    match bytes.first()? {
        0x45..=0x4f => read_u16(bytes, 2).map(usize::from),
        0x60..=0x6f => read_u16(bytes, 4).map(|payload_len| usize::from(payload_len) + Ipv6Header::LEN),
        _ => None,
    }
}

/// MPLS does not identify its payload (RFC 4928), and a pseudowire's MAC address may begin like an IP header.
fn parse_mpls(bytes: &[u8], missing_len: usize) -> Option<(Layer, usize)> {
    use ether_type::{IPV4, IPV6, PPPOE_DISCOVERY, PPPOE_SESSION, PROVIDER_VLAN, QINQ, VLAN};
    /// RFC 4448 section 4.6.
    const CONTROL_WORD_LEN: usize = 4;
    let is_bottom_of_stack = |label: &[u8; 4]| label[2] & 1 == 1;
    let stack_len = 4 * (1 + bytes.as_chunks().0.iter().position(is_bottom_of_stack)?);
    let payload = &bytes[stack_len..];
    let is_ethernet_at = |offset| {
        let next = read_u16(payload, offset + ETHER_TYPE_OFFSET);
        matches!(
            next,
            Some(IPV4 | IPV6 | PPPOE_DISCOVERY | PPPOE_SESSION | VLAN | PROVIDER_VLAN | QINQ | ether_type::MPLS)
        )
    };
    Some(match peek_ip_len(payload) {
        Some(length) if length == payload.len() + missing_len || !is_ethernet_at(0) => (IP, stack_len),
        _ if payload.first()? >> 4 == 0 && is_ethernet_at(CONTROL_WORD_LEN) => {
            (Layer::Ethernet, stack_len + CONTROL_WORD_LEN)
        }
        _ => (Layer::Ethernet, stack_len),
    })
}

/// Returns the layer for a Next Protocol value of NSH (RFC 8300 section 9.1.6), which VXLAN-GPE shares.
pub(super) fn get_next_protocol_layer(next_protocol: u8) -> Option<Layer> {
    [IP, IP, Layer::Ethernet, NSH, MPLS].get(usize::from(next_protocol.checked_sub(1)?)).copied()
}

/// RFC 8300 section 2.2.
fn parse_nsh(bytes: &[u8]) -> Option<(Layer, usize)> {
    const MIN_WORDS: u8 = 2;
    let &[version_and_flags, ttl_and_length, _metadata_type, next_protocol] = bytes.first_chunk()?;
    let word_count = Some(ttl_and_length & 0x3f).filter(|&count| count >= MIN_WORDS && version_and_flags >> 6 == 0)?;
    Some((get_next_protocol_layer(next_protocol)?, 4 * usize::from(word_count)))
}

/// Returns the length of Cisco MetaData without its EtherType: a version, a count of words, and those words.
pub(super) fn measure_cisco_metadata(bytes: &[u8]) -> Option<usize> {
    let &[_version, word_count] = bytes.first_chunk()?;
    Some(2 + 4 * usize::from(word_count))
}

/// Returns the length of Arista's timestamp header: a subtype, a version, and a timestamp of 64 or 48 bits.
fn measure_arista_timestamp(bytes: &[u8]) -> Option<usize> {
    const SUBTYPE_TIMESTAMP: [u8; 2] = [0, 1];
    const FORMAT_64_BITS: u8 = 1;
    const FORMAT_48_BITS: u8 = 2;
    let &[_timescale, format_and_hardware] = bytes.strip_prefix(&SUBTYPE_TIMESTAMP)?.first_chunk()?;
    match format_and_hardware >> 4 {
        FORMAT_64_BITS => Some(4 + 8),
        FORMAT_48_BITS => Some(4 + 6),
        _ => None,
    }
}

/// Skips the header of an unencrypted IEEE 802.11 data frame.
///
/// The SNAP header is searched for, because some access points swap the bytes of the frame control field.
pub(super) fn skip_ieee_802_11(frame: &[u8]) -> Option<(Layer, &[u8])> {
    // Three addresses; then optionally a fourth, QoS control, HT control, and padding.
    let payload = (24..=36).step_by(2).find_map(|offset| frame.get(offset..)?.strip_prefix(&SNAP_PREFIX))?;
    Some((Layer::Typed(read_u16(payload, 0)?), &payload[2..]))
}

/// Infers the type of a payload that its header does not state, from the length of the IP packet inside.
///
/// The packet must fill the payload, apart from Ethernet padding, or may exceed it if `may_be_truncated`.
pub(super) fn infer_layer(bytes: &[u8], missing_len: usize, may_be_truncated: bool) -> Option<Layer> {
    const MIN_ETHERNET_PAYLOAD_LEN: usize = 46;
    const FCS_LEN: usize = 4;
    [Layer::Ethernet, IP, Layer::Ppp].into_iter().find(|&layer| {
        let Some(inner) = find_ip(layer, bytes, missing_len, &mut LinkInfo::default()) else { return false };
        let wire_len = inner.len() + missing_len;
        let Some(ip_len) = peek_ip_len(inner).filter(|_| IpPacket::parse(inner, wire_len).is_some()) else {
            return false;
        };
        let max_len = if layer == Layer::Ethernet { ip_len.max(MIN_ETHERNET_PAYLOAD_LEN) + FCS_LEN } else { ip_len };
        wire_len <= max_len && (ip_len <= wire_len || may_be_truncated)
    })
}
