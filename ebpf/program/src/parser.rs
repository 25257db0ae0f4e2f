//! Finds a packet's innermost IP and transport headers, within the limits of the verifier.
//!
//! The result only selects a socket. Workers decode every packet again and hand off those that they do not own, so
//! this parser trusts port numbers and version fields where the decoder validates more.

use crate::encapsulation::*;
use crate::owner::compute_owner_from_words;
use crate::packet::{MAX_HEADER_OFFSET, Packet};
use crate::wire::header::*;
use crate::wire::{ethernet, ipv4, ipv6, udp};

/// A number that is always loaded from memory and stored back.
#[repr(transparent)]
pub struct Volatile(u32);

impl Volatile {
    #[inline(always)]
    pub fn get(&self) -> u32 {
        // SAFETY: the pointer comes from a reference.
        unsafe { (&raw const self.0).read_volatile() }
    }

    #[inline(always)]
    fn set(&mut self, value: u32) {
        // SAFETY: the pointer comes from a mutable reference.
        unsafe { (&raw mut self.0).write_volatile(value) }
    }
}

/// The parser's state and its result.
///
/// It is stored in a map, whose contents the verifier does not track, so that the verifier can prune equivalent
/// paths. With the state in registers, or with a loop, some kernels explore every combination of headers and exceed
/// their instruction limit.
#[repr(C)]
pub struct HeaderParser {
    /// The type of the header at `offset`.
    pub next_header: Volatile,
    offset: Volatile,
    /// The exclusive or of the words of the addresses that select the owner.
    address_words: Volatile,
    /// The offset of the innermost Ethernet header.
    pub ethernet_offset: Volatile,
    /// The offset of the innermost IP header.
    pub ip_offset: Volatile,
    /// [`TCP`], [`UDP`] or [`SCTP`] if that IP header carries one of them, otherwise [`NONE`].
    pub protocol: Volatile,
    /// The offset of the transport header. Not valid for a later fragment.
    pub transport_offset: Volatile,
    /// 1 if the innermost IP header is inside PPP or GTP-U, otherwise 0. PPPoE alone does not count for its own
    /// control packets.
    pub is_in_access_link: Volatile,
    /// Identifies the outermost datagram of which this packet is the fragment at offset zero, if any.
    pub first_fragment: FragmentKey,
    /// Identifies the innermost datagram if this packet is one of its other fragments.
    pub later_fragment: FragmentKey,
}

#[repr(C)]
pub struct FragmentKey {
    /// A hash of the addresses and the identification. Zero if there is no such fragment.
    pub datagram_hash: Volatile,
    /// A hash of the addresses alone.
    pub address_hash: Volatile,
}

/// Advances past the next header if its type matches `$types`. `$parse` maps its offset and first word to a [`Step`].
macro_rules! advance {
    ($parser:ident, $packet:ident, $types:pat, |$offset:pat_param, $first_word:pat_param| $parse:expr) => {
        if matches!($parser.next_header.get(), $types) {
            let offset = $parser.offset.get();
            let ($offset, $first_word) = (offset, $packet.load_word(offset)?);
            let (next_header, length) = $parse;
            $parser.next_header.set(next_header);
            $parser.offset.set(offset + length);
        }
    };
}

impl HeaderParser {
    /// Parses an Ethernet frame. The result stays valid if the frame ends early, so the return value has no meaning.
    #[inline(always)]
    pub fn parse(&mut self, packet: &impl Packet) -> Option<()> {
        self.address_words.set(0);
        self.ethernet_offset.set(0);
        self.protocol.set(NONE);
        self.is_in_access_link.set(0);
        self.first_fragment.datagram_hash.set(0);
        self.later_fragment.datagram_hash.set(0);
        self.next_header.set(classify_ether_type(packet.load_u16(ethernet::TYPE)?));
        self.offset.set(ethernet::LENGTH);
        self.parse_layer(packet)?;
        self.parse_layer(packet)?;
        self.parse_layer(packet)?;
        self.parse_layer(packet)
    }

    #[inline(always)]
    pub fn compute_owner(&self, worker_count: u32) -> u32 {
        compute_owner_from_words(self.address_words.get().to_be().into(), worker_count)
    }

    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.first_fragment.datagram_hash.get() | self.later_fragment.datagram_hash.get() != 0
    }

    /// Returns the source or destination address of the innermost IP header as host-order words, IPv4-mapped.
    #[inline(always)]
    pub fn load_address(&self, packet: &impl Packet, is_source: bool) -> Option<[u32; 4]> {
        let load = |offset| packet.load_word(self.ip_offset.get() + offset);
        if load(0)? >> 28 == 4 {
            return Some([0, 0, 0xffff, load(if is_source { ipv4::SOURCE } else { ipv4::DESTINATION })?]);
        }
        let offset = if is_source { ipv6::SOURCE } else { ipv6::DESTINATION };
        Some([load(offset)?, load(offset + 4)?, load(offset + 8)?, load(offset + 12)?])
    }

    /// Parses the headers of one link, IP packet and tunnel, in their usual order. Headers in excess or in another
    /// order are left for the next call. Returns `None` when parsing has ended.
    #[inline(always)]
    fn parse_layer(&mut self, packet: &impl Packet) -> Option<()> {
        if !matches!(self.next_header.get(), IPV4 | IPV6) {
            self.parse_link_headers(packet)?;
        }
        advance!(self, packet, IPV4 | IPV6 | IPV4_IN_IP | IPV6_IN_IP, |offset, word| {
            self.parse_ip(packet, offset, word)?
        });
        if !matches!(self.next_header.get(), TCP | UDP) {
            self.parse_extension_headers(packet)?;
        }
        if matches!(self.next_header.get(), TCP | UDP | SCTP) && self.offset.get() < MAX_HEADER_OFFSET {
            self.protocol.set(self.next_header.get());
            self.transport_offset.set(self.offset.get());
        }
        if matches!(self.next_header.get(), TCP | SCTP | NONE | PPP_CONTROL)
            || self.later_fragment.datagram_hash.get() != 0
        {
            return None;
        }
        self.parse_tunnel_headers(packet)?;
        (self.offset.get() < MAX_HEADER_OFFSET).then_some(())
    }

    #[inline(always)]
    fn parse_link_headers(&mut self, packet: &impl Packet) -> Option<()> {
        advance!(self, packet, VLAN | SERVICE_VLAN | LEGACY_VLAN_1 | LEGACY_VLAN_2, |_, word| {
            (classify_ether_type(word & 0xffff), 4)
        });
        advance!(self, packet, VLAN | SERVICE_VLAN | LEGACY_VLAN_1 | LEGACY_VLAN_2, |_, word| {
            (classify_ether_type(word & 0xffff), 4)
        });
        advance!(self, packet, PPPOE, |_, _| (PPP, 6));
        advance!(self, packet, PPP, |offset, word| {
            let step = parse_ppp(packet, offset, word)?;
            if step.0 != PPP_CONTROL {
                self.is_in_access_link.set(1);
            }
            step
        });
        advance!(self, packet, MPLS | MPLS_MULTICAST | MPLS_IN_IP, |offset, word| parse_mpls(packet, offset, word)?);
        advance!(self, packet, MPLS, |offset, word| parse_mpls(packet, offset, word)?);
        advance!(
            self,
            packet,
            NSH_IN_IP | SNAP | METADATA_IN_GRE | WCCP | PROVIDER_BACKBONE | FABRIC_PATH..=NSH | ARISTA,
            |offset, word| parse_shim(packet, self.next_header.get(), offset, word)?
        );
        Some(())
    }

    /// A fragment belongs to the owner of its own addresses, so headers inside a first fragment do not change the owner.
    #[inline(always)]
    fn parse_ip(&mut self, packet: &impl Packet, offset: u32, first_word: u32) -> Option<Step> {
        let version = first_word >> 28;
        let address_words = match version {
            4 => packet.load_word(offset + ipv4::SOURCE)? ^ packet.load_word(offset + ipv4::DESTINATION)?,
            6 => (0..8).try_fold(0, |sum, index| Some(sum ^ packet.load_word(offset + ipv6::SOURCE + 4 * index)?))?,
            _ => return None,
        };
        self.ip_offset.set(offset);
        self.protocol.set(NONE);
        if self.first_fragment.datagram_hash.get() == 0 {
            self.address_words.set(address_words);
        }
        if version == 6 {
            return Some((packet.load_u8(offset + ipv6::NEXT_HEADER)?, ipv6::LENGTH));
        }
        let fragmentation = packet.load_word(offset + ipv4::FRAGMENTATION)?;
        if fragmentation & (ipv4::MORE_FRAGMENTS | ipv4::FRAGMENT_OFFSET_MASK) != 0 {
            let is_first = fragmentation & ipv4::FRAGMENT_OFFSET_MASK == 0;
            let (source, destination) = (offset + ipv4::SOURCE, offset + ipv4::DESTINATION);
            self.record_fragment(packet, [source, destination], fragmentation >> 16, is_first)?;
        }
        Some((packet.load_u8(offset + ipv4::PROTOCOL)?, 4 * (first_word >> 24 & 0xf)))
    }

    /// RFC 8200 section 4 and RFC 4302 section 2.
    #[inline(always)]
    fn parse_extension_headers(&mut self, packet: &impl Packet) -> Option<()> {
        if self.later_fragment.datagram_hash.get() != 0 {
            return Some(());
        }
        advance!(self, packet, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS, |_, word| {
            (word >> 24, 8 + 8 * (word >> 16 & 0xff))
        });
        advance!(self, packet, AUTHENTICATION, |_, word| (word >> 24, 8 + 4 * (word >> 16 & 0xff)));
        advance!(self, packet, FRAGMENT, |offset, word| {
            if word & (ipv6::MORE_FRAGMENTS | ipv6::FRAGMENT_OFFSET_MASK) != 0 {
                // The last word of each address.
                let addresses = [ipv6::SOURCE, ipv6::DESTINATION].map(|field| self.ip_offset.get() + field + 12);
                let id = packet.load_word(offset + ipv6::FRAGMENT_ID)?;
                self.record_fragment(packet, addresses, id, word & ipv6::FRAGMENT_OFFSET_MASK == 0)?;
            }
            (word >> 24, ipv6::FRAGMENT_HEADER_LENGTH)
        });
        Some(())
    }

    /// Sets a [`FragmentKey`] from the words at `address_offsets` and the identification `id`.
    #[inline(always)]
    fn record_fragment(
        &mut self,
        packet: &impl Packet,
        address_offsets: [u32; 2],
        id: u32,
        is_first: bool,
    ) -> Option<()> {
        // Fibonacci hashing, whose upper bits depend on all input bits.
        let mix = |hash: u32, word: u32| (hash.rotate_left(16) ^ word).wrapping_mul(0x9e37_79b9);
        let address_hash = mix(mix(0, packet.load_word(address_offsets[0])?), packet.load_word(address_offsets[1])?);
        if is_first && self.first_fragment.datagram_hash.get() != 0 {
            return Some(());
        }
        let key = if is_first { &mut self.first_fragment } else { &mut self.later_fragment };
        key.address_hash.set(address_hash | 1);
        key.datagram_hash.set(mix(address_hash, id).rotate_left(1) | 1);
        Some(())
    }

    #[inline(always)]
    fn parse_tunnel_headers(&mut self, packet: &impl Packet) -> Option<()> {
        advance!(self, packet, UDP, |offset, ports| {
            let ((next_header, length), is_access_link) = parse_udp_tunnel(packet, offset + udp::LENGTH, ports)?;
            if is_access_link {
                self.is_in_access_link.set(1);
            }
            (next_header, udp::LENGTH + length)
        });
        advance!(self, packet, GTP_EXTENSION, |offset, word| parse_gtp_extension(packet, offset, word)?);
        advance!(self, packet, TZSP_TAG, |_, word| parse_tzsp_tag(word));
        advance!(self, packet, ETHERNET_OR_IP, |offset, word| infer_payload(packet, offset, word));
        advance!(self, packet, GRE, |_, word| parse_gre(word));
        advance!(self, packet, ERSPAN_2, |_, _| (ETHERNET, 8));
        advance!(self, packet, ERSPAN_3, |offset, _| parse_erspan_3(packet, offset)?);
        advance!(self, packet, ETHERNET | ETHERNET_IN_IP, |offset, _| {
            self.ethernet_offset.set(offset);
            parse_tag(packet, offset, ethernet::TYPE)?
        });
        Some(())
    }
}
