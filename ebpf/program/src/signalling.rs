//! Classifies a parsed packet as signalling or bulk traffic.
//!
//! Only the first fragment of a datagram has ports, so its class is cached for the later fragments. Trusting every
//! fragment from a trusted network would not do: gateways send fragmented GTP-U from the same addresses as GTP-C.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{Array, LpmTrie};

use crate::access::{is_ppp_signalling, load_link_local_source, take_from_quota};
use crate::maps::{PORT_BITMAP_WORDS, locate_port_bit};
use crate::packet::Packet;
use crate::parser::{FragmentKey, HeaderParser};
use crate::wire::header::{NONE, UDP};
use crate::wire::{port, udp};

const CACHE_INDEX_BITS: u32 = 14;

/// Filled by the loader.
#[map]
static SIGNALLING_PORTS: Array<u64> = Array::with_max_entries(PORT_BITMAP_WORDS, 0);

/// IPv6 and IPv4-mapped prefixes in network byte order. Sized and filled by the loader.
#[map]
static TRUSTED_NETWORKS: LpmTrie<[u32; 4], u8> = LpmTrie::with_max_entries(1, BPF_F_NO_PREALLOC);

/// A direct-mapped cache of the `datagram_hash` of fragmented signalling datagrams.
#[map]
static SIGNALLING_DATAGRAMS: Array<u32> = Array::with_max_entries(1 << CACHE_INDEX_BITS, 0);

/// A direct-mapped cache of the `address_hash` of address pairs that have sent fragmented bulk datagrams.
#[map]
static BULK_ADDRESS_PAIRS: Array<u32> = Array::with_max_entries(1 << CACHE_INDEX_BITS, 0);

#[inline(always)]
pub fn classify_as_signalling(packet: &impl Packet, parser: &HeaderParser) -> bool {
    let is_signalling = if parser.later_fragment.datagram_hash.get() != 0 {
        is_signalling_fragment(packet, parser)
    } else if is_ppp_signalling(parser) {
        parser.is_in_access_link.get() == 0 && load_link_local_source(packet, parser).is_some_and(is_trusted)
            || take_from_quota(parser)
    } else {
        is_signalling_datagram(packet, parser) == Some(true)
    };
    if parser.first_fragment.datagram_hash.get() != 0 {
        cache_class(&parser.first_fragment, is_signalling);
    }
    is_signalling
}

/// A fragment that arrives before the first one is signalling if its source is trusted, unless its addresses are known
/// to exchange fragmented bulk traffic.
#[inline(always)]
fn is_signalling_fragment(packet: &impl Packet, parser: &HeaderParser) -> bool {
    let key = &parser.later_fragment;
    is_cached(&SIGNALLING_DATAGRAMS, key.datagram_hash.get())
        || parser.protocol.get() != NONE
            && !is_cached(&BULK_ADDRESS_PAIRS, key.address_hash.get())
            && has_trusted_source(packet, parser)
}

#[inline(always)]
fn is_signalling_datagram(packet: &impl Packet, parser: &HeaderParser) -> Option<bool> {
    let is_listed = |port: u32| {
        let (index, mask) = locate_port_bit(parser.protocol.get(), port as u16)?;
        Some(SIGNALLING_PORTS.get(index)? & mask != 0)
    };
    let ports = packet.load_word(parser.transport_offset.get())?;
    let is_udp = parser.protocol.get() == UDP;
    let is_l2tp_control = || {
        const IS_CONTROL: u32 = 1 << 31;
        is_udp
            && (ports & 0xffff == port::L2TP || ports >> 16 == port::L2TP)
            && packet.load_word(parser.transport_offset.get() + udp::LENGTH).is_some_and(|word| word & IS_CONTROL != 0)
    };
    if !(is_listed(ports)? || is_listed(ports >> 16)? || is_l2tp_control()) {
        return Some(false);
    }
    let is_to_dhcp_server = is_udp && matches!(ports & 0xffff, port::DHCP | port::DHCPV6);
    Some(
        has_trusted_source(packet, parser)
            || is_to_dhcp_server && parser.is_in_access_link.get() == 0 && take_from_quota(parser),
    )
}

/// Inside an access link, the source address is whatever the subscriber chose.
#[inline(always)]
fn has_trusted_source(packet: &impl Packet, parser: &HeaderParser) -> bool {
    parser.is_in_access_link.get() == 0 && parser.load_address(packet, true).is_some_and(is_trusted)
}

#[inline(always)]
fn is_trusted(address: [u32; 4]) -> bool {
    TRUSTED_NETWORKS.get(&Key::new(u128::BITS, address.map(u32::to_be))).is_some()
}

#[inline(always)]
fn cache_class(key: &FragmentKey, is_signalling: bool) {
    let (datagram_hash, address_hash) = (key.datagram_hash.get(), key.address_hash.get());
    if is_signalling {
        return store_entry(&SIGNALLING_DATAGRAMS, datagram_hash, datagram_hash);
    }
    // The identification has wrapped around.
    if is_cached(&SIGNALLING_DATAGRAMS, datagram_hash) {
        store_entry(&SIGNALLING_DATAGRAMS, datagram_hash, 0);
    }
    // A store for each packet would make the cache line bounce between CPUs.
    if !is_cached(&BULK_ADDRESS_PAIRS, address_hash) {
        store_entry(&BULK_ADDRESS_PAIRS, address_hash, address_hash);
    }
}

#[inline(always)]
fn find_entry(cache: &Array<u32>, hash: u32) -> Option<*mut u32> {
    cache.get_ptr_mut(hash >> (u32::BITS - CACHE_INDEX_BITS))
}

#[inline(always)]
fn is_cached(cache: &Array<u32>, hash: u32) -> bool {
    // SAFETY: the pointer is to an aligned word of the map, which other CPUs only overwrite as a unit.
    find_entry(cache, hash).is_some_and(|entry| unsafe { entry.read_volatile() } == hash)
}

#[inline(always)]
fn store_entry(cache: &Array<u32>, hash: u32, value: u32) {
    if let Some(entry) = find_entry(cache, hash) {
        // SAFETY: as in `is_cached`.
        unsafe { entry.write_volatile(value) };
    }
}
