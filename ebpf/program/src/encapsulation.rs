//! One function for each link or tunnel header. Given the header's offset and its first word, each returns the type of
//! the next header and its own length.

use aya_ebpf::Global;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;

use crate::maps::mirror_format;
use crate::packet::Packet;
use crate::wire::header::*;
use crate::wire::{ethernet, port};

/// Set by the loader: non-zero if `MIRROR_PORTS` has entries.
#[unsafe(no_mangle)]
static HAS_MIRROR_PORTS: Global<u32> = Global::new(0);

/// The [`mirror_format`] of each port that the user named. Sized and filled by the loader.
#[map]
static MIRROR_PORTS: HashMap<u32, u32> = HashMap::with_max_entries(1, 0);

pub type Step = (u32, u32);

/// Converts the value of an Ethernet type field, which may be an 802.3 length, to a header type.
#[inline(always)]
pub fn classify_ether_type(value: u32) -> u32 {
    if value >= MIN_ETHER_TYPE { value } else { SNAP }
}

/// Parses a header that ends with an EtherType at `type_offset`.
#[inline(always)]
pub fn parse_tag(packet: &impl Packet, offset: u32, type_offset: u32) -> Option<Step> {
    Some((classify_ether_type(packet.load_u16(offset + type_offset)?), type_offset + 2))
}

/// Parses the less common headers that can follow an EtherType or a GRE header.
#[inline(always)]
pub fn parse_shim(packet: &impl Packet, header_type: u32, offset: u32, first_word: u32) -> Option<Step> {
    const SNAP_LLC: u32 = 0xaaaa_0300;
    const ARISTA_48_BIT_TIMESTAMP: u32 = 0x20;
    let type_offset = match header_type {
        VN_TAG => 4,
        E_TAG | CISCO_TIMESTAMP => 6,
        // A version, a count of words, and those words.
        CISCO_METADATA => 2 + 4 * (first_word >> 16 & 0xff),
        SNAP if first_word == SNAP_LLC => 6,
        ARISTA if first_word & 0xf0 == ARISTA_48_BIT_TIMESTAMP => 10,
        ARISTA => 12,
        PROVIDER_BACKBONE => return Some((ETHERNET, 4)),
        FABRIC_PATH => return Some((ETHERNET, 2)),
        METADATA_IN_GRE => return Some((classify_ether_type(first_word >> 16), 4 + 4 * (first_word & 0xff))),
        // Version 2 inserts a redirect header before the IPv4 header.
        WCCP => return Some((IPV4, if matches!(first_word >> 24, 0x45..=0x4f) { 0 } else { 4 })),
        // RFC 8300 section 2.2.
        NSH | NSH_IN_IP => return Some((convert_next_protocol(first_word & 0xff), 4 * (first_word >> 16 & 0x3f))),
        _ => return None,
    };
    parse_tag(packet, offset, type_offset)
}

/// Converts the Next Protocol field that NSH and VXLAN-GPE share.
#[inline(always)]
fn convert_next_protocol(value: u32) -> u32 {
    match value {
        1 | 2 => IPV4,
        3 => ETHERNET,
        4 => NSH,
        5 => MPLS,
        _ => NONE,
    }
}

/// Parses the tunnel header, if any, at `offset`, which is the payload of a UDP datagram with `ports`.
/// Also returns whether the tunnel is a subscriber's access link.
#[inline(always)]
pub fn parse_udp_tunnel(packet: &impl Packet, offset: u32, ports: u32) -> Option<(Step, bool)> {
    const VXLAN_VALID_VNI: u32 = 0x0800_0000;
    // The I and P flags, and no group policy. NSH's own header has a non-zero length in the second byte.
    const VXLAN_GPE_MASK: u32 = 0x8cff_0000;
    const VXLAN_GPE_FLAGS: u32 = 0x0c00_0000;
    let (source, destination) = (ports >> 16, ports & 0xffff);
    let first_word = packet.load_word(offset)?;
    if HAS_MIRROR_PORTS.load() != 0
        && let Some(format) = MIRROR_PORTS.get_ptr(&destination)
    {
        // SAFETY: the pointer is to the map's value, which does not change after loading.
        return Some((parse_mirror_header(packet, unsafe { *format }, offset, first_word)?, false));
    }
    let step = match destination {
        // RFC 7348, and its generic protocol extension.
        port::VXLAN_GPE | port::NSH if first_word & VXLAN_GPE_MASK == VXLAN_GPE_FLAGS => {
            (convert_next_protocol(first_word & 0xff), 8)
        }
        port::VXLAN | port::VXLAN_GPE | port::LINUX_VXLAN if first_word & VXLAN_VALID_VNI != 0 => (ETHERNET, 8),
        // RFC 8926 section 3.4.
        port::GENEVE if first_word >> 30 == 0 => {
            (classify_ether_type(first_word & 0xffff), 8 + 4 * (first_word >> 24 & 0x3f))
        }
        // RFC 8086 and RFC 7510.
        port::GRE => (GRE, 0),
        port::MPLS => (MPLS, 0),
        port::NSH => (NSH, 0),
        _ if (destination == port::GTP_U || source == port::GTP_U) && is_g_pdu(first_word) => {
            return Some((parse_gtp_u(packet, offset, first_word)?, true));
        }
        _ if (destination == port::L2TP || source == port::L2TP) && is_l2tp_data(first_word) => {
            return Some((parse_l2tp(packet, offset, first_word)?, true));
        }
        port::TZSP => parse_mirror_header(packet, mirror_format::TZSP, offset, first_word)?,
        port::HP_ERM => parse_mirror_header(packet, mirror_format::HP_ERM, offset, first_word)?,
        _ => return None,
    };
    Some((step, false))
}

#[inline(always)]
fn parse_mirror_header(packet: &impl Packet, format: u32, offset: u32, first_word: u32) -> Option<Step> {
    // Version 1, and the type of a received or a transmitted packet.
    const TZSP_RECEIVED: u32 = 0x0100;
    const TZSP_TRANSMITTED: u32 = 0x0101;
    const SAMPLED_SHIM_VERSION: u32 = 1;
    Some(match format {
        mirror_format::HP_ERM => (ETHERNET, 12),
        mirror_format::TZSP if matches!(first_word >> 16, TZSP_RECEIVED | TZSP_TRANSMITTED) => (TZSP_TAG, 4),
        _ if format != mirror_format::SHIM => return None,
        // Nokia's sampled shim has 4 bytes. The others have 8, and may start with the same nibble.
        _ if first_word >> 28 == SAMPLED_SHIM_VERSION && is_ethernet(packet, offset + 4) => (ETHERNET, 4),
        _ if first_word >> 28 == SAMPLED_SHIM_VERSION && matches!(packet.load_u8(offset + 4)?, 0x45 | 0x60..=0x6f) => {
            (IPV4, 4)
        }
        _ => (ETHERNET_OR_IP, 8),
    })
}

/// Returns whether the bytes at `offset` have an EtherType, and after it a header that is consistent with that type.
#[inline(always)]
fn is_ethernet(packet: &impl Packet, offset: u32) -> bool {
    packet.load_word(offset + ethernet::TYPE).is_some_and(|word| match word >> 16 {
        IPV4 => word >> 8 & 0xff == 0x45,
        IPV6 => word >> 12 & 0xf == 6,
        VLAN | SERVICE_VLAN => {
            matches!(packet.load_u16(offset + ethernet::LENGTH + 2), Some(IPV4 | IPV6 | VLAN | MPLS))
        }
        _ => false,
    })
}

/// Infers the type of a payload that its header does not state.
#[inline(always)]
pub fn infer_payload(packet: &impl Packet, offset: u32, first_word: u32) -> Step {
    (if matches!(first_word >> 28, 4 | 6) && !is_ethernet(packet, offset) { IPV4 } else { ETHERNET }, 0)
}

/// Parses one of TZSP's tagged fields.
#[inline(always)]
pub fn parse_tzsp_tag(first_word: u32) -> Step {
    const PADDING: u32 = 0;
    const END: u32 = 1;
    match first_word >> 24 {
        PADDING => (TZSP_TAG, 1),
        END => (ETHERNET_OR_IP, 1),
        _ => (TZSP_TAG, 2 + (first_word >> 16 & 0xff)),
    }
}

/// 3GPP TS 29.281 section 5.1: version 1, protocol type GTP, message type 255.
#[inline(always)]
fn is_g_pdu(first_word: u32) -> bool {
    first_word & 0xf0ff_0000 == 0x30ff_0000
}

#[inline(always)]
fn parse_gtp_u(packet: &impl Packet, offset: u32, first_word: u32) -> Option<Step> {
    const NEXT_EXTENSION_TYPE: u32 = 11;
    // The E, S and PN flags. Any of them adds four bytes, and E adds extension headers.
    Some(match first_word >> 24 & 7 {
        0 => (IPV4, 8),
        1..=3 => (IPV4, 12),
        _ => (convert_extension_type(packet.load_u8(offset + NEXT_EXTENSION_TYPE)?), 12),
    })
}

/// 3GPP TS 29.281 section 5.2.1: the first byte is the length in words, and the last is the next type.
#[inline(always)]
pub fn parse_gtp_extension(packet: &impl Packet, offset: u32, first_word: u32) -> Option<Step> {
    let length = 4 * (first_word >> 24);
    Some((convert_extension_type(packet.load_u8(offset + length - 1)?), length))
}

#[inline(always)]
fn convert_extension_type(next_type: u32) -> u32 {
    if next_type == 0 { IPV4 } else { GTP_EXTENSION }
}

/// RFC 2661 section 3.1: the T flag is clear and the version is 2.
#[inline(always)]
fn is_l2tp_data(first_word: u32) -> bool {
    first_word & 0x800f_0000 == 0x0002_0000
}

#[inline(always)]
fn parse_l2tp(packet: &impl Packet, offset: u32, first_word: u32) -> Option<Step> {
    let (has_length, has_sequence, has_padding) = (first_word >> 30 & 1, first_word >> 27 & 1, first_word >> 25 & 1);
    let length = 6 + 2 * has_length + 4 * has_sequence;
    let padding = if has_padding == 1 { 2 + packet.load_u16(offset + length)? } else { 0 };
    Some((PPP, length + padding))
}

/// RFC 1661 sections 6.5 and 6.6: the address, the control and the protocol's first byte may be omitted.
#[inline(always)]
pub fn parse_ppp(packet: &impl Packet, offset: u32, first_word: u32) -> Option<Step> {
    const ADDRESS_AND_CONTROL: u32 = 0xff03;
    const PPP_IPV4: u32 = 0x21;
    const PPP_IPV6: u32 = 0x57;
    const PPP_MPLS: u32 = 0x281;
    const IPCP: u32 = 0x8021;
    const LCP: u32 = 0xc021;
    const PAP: u32 = 0xc023;
    const CHAP: u32 = 0xc223;
    const LCP_TERMINATE_ACK: u32 = 6;
    let (word, framing_length) =
        if first_word >> 16 == ADDRESS_AND_CONTROL { (packet.load_word(offset + 2)?, 2) } else { (first_word, 0) };
    Some(match (word >> 16, word >> 24) {
        (PPP_IPV4 | PPP_IPV6, _) => (IPV4, framing_length + 2),
        (_, PPP_IPV4 | PPP_IPV6) => (IPV4, framing_length + 1),
        (PPP_MPLS, _) => (MPLS, framing_length + 2),
        (LCP, _) if word >> 8 & 0xff > LCP_TERMINATE_ACK => (NONE, 0),
        (IPCP | LCP | PAP | CHAP, _) => (PPP_CONTROL, 0),
        _ => (NONE, 0),
    })
}

/// A label stack does not identify its payload, so the payload's first nibble decides (RFC 4385 section 2), unless
/// it is the MAC address of a pseudowire that has no control word.
#[inline(always)]
pub fn parse_mpls(packet: &impl Packet, offset: u32, label: u32) -> Option<Step> {
    const BOTTOM_OF_STACK: u32 = 0x100;
    Some(match packet.load_word(offset + 4)? >> 28 {
        _ if label & BOTTOM_OF_STACK == 0 => (MPLS, 4),
        _ if is_ethernet(packet, offset + 4) => (ETHERNET, 4),
        4 | 6 => (IPV4, 4),
        0 => (ETHERNET, 8),
        _ => (ETHERNET, 4),
    })
}

/// RFC 2784, RFC 2890 and RFC 2637 section 4.1. ERSPAN I has ERSPAN II's type and no sequence number.
#[inline(always)]
pub fn parse_gre(first_word: u32) -> Step {
    let (has_checksum, has_key, has_sequence) = (first_word >> 31, first_word >> 29 & 1, first_word >> 28 & 1);
    let has_acknowledgement = first_word >> 23 & first_word >> 16 & 1;
    let next_header = match first_word & 0xffff {
        ERSPAN_2 if has_sequence == 0 => ETHERNET,
        CISCO_METADATA => METADATA_IN_GRE,
        protocol => classify_ether_type(protocol),
    };
    (next_header, 4 + 4 * (has_checksum + has_key + has_sequence + has_acknowledgement))
}

/// The header's last two bytes hold the frame type, and a flag for the platform-specific subheader.
#[inline(always)]
pub fn parse_erspan_3(packet: &impl Packet, offset: u32) -> Option<Step> {
    const FRAME_TYPE_IP: u32 = 2;
    let flags = packet.load_u16(offset + 10)?;
    Some((if flags >> 10 & 0x1f == FRAME_TYPE_IP { IPV4 } else { ETHERNET }, 12 + 8 * (flags & 1)))
}
