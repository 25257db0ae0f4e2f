//! The data that the writer and the workers share: bindings by prefix, and the summaries that keep a look-up short.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use crossbeam_queue::SegQueue;
use tapline_record::Timestamp;

use super::pool::AtomicTimestamp;
use super::rcu_multi_map::{RcuMultiMap, Reader};
use super::snapshot::SessionSnapshot;
use crate::Trust;
use crate::assignment::{AddressAssignment, PortRange};

/// A level is a prefix length. Port blocks have this one, so they rank above a whole IPv4 address.
pub(super) const PORT_BLOCK_LEVEL: u8 = 33;
/// A block of one port has a key of its own, so that a look-up does not slow down with a NAT's connections.
const SINGLE_PORT_LEVEL: u8 = 34;
/// A port block has one key for each bucket of 1,024 ports that it overlaps.
const PORT_BUCKET_BITS: u32 = 10;
/// The tag of a tunnel's key. No prefix has this length, so no packet's address matches it.
const TUNNEL_TAG: u8 = 0;
/// Added to the level in the tag of an IPv4 key.
const IPV4_TAG: u8 = 128;
const REGION_HASH_BITS: u32 = 11;
const VERSION_HASH_BITS: u32 = 13;
/// The version counter of every change, for a connection that has too many addresses to list their counters.
pub(super) const ANY_CHANGE_SLOT: u16 = 1 << VERSION_HASH_BITS;

/// An address of either family, with its first bit as the most significant.
#[derive(Clone, Copy)]
pub(super) struct AddressBits {
    bits: u128,
    pub is_ipv6: bool,
}

impl From<IpAddr> for AddressBits {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self { bits: u128::from(address.to_bits()) << 96, is_ipv6: false },
            IpAddr::V6(address) => Self { bits: address.to_bits(), is_ipv6: true },
        }
    }
}

impl AddressBits {
    /// The length of the prefixes that share a [`LevelSet`]: about the size of a pool.
    #[inline]
    fn region_length(self) -> u8 {
        if self.is_ipv6 { 32 } else { 16 }
    }

    /// The length of the prefixes that share a version counter.
    #[inline]
    fn version_length(self) -> u8 {
        if self.is_ipv6 { 48 } else { 24 }
    }

    #[inline]
    fn hash_prefix(self, prefix_length: u8, hash_bits: u32) -> usize {
        let prefix = (self.bits >> 64) as u64 >> (64 - prefix_length);
        (prefix.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - hash_bits)) as usize
    }

    #[inline]
    pub fn to_key(self, level: u8, port_bucket: u16) -> Key {
        let bits = self.bits & u128::MAX << (128 - level);
        let tag = if self.is_ipv6 { level } else { IPV4_TAG + level };
        Key { high: (bits >> 64) as u64 | u64::from(port_bucket), low: bits as u64, tag }
    }
}

/// Returns the index of the version counter that covers `address`.
#[inline]
pub(super) fn locate_version(address: AddressBits) -> u16 {
    address.hash_prefix(address.version_length(), VERSION_HASH_BITS) as u16
}

/// A network, or a bucket of ports on an address.
#[derive(Clone, Copy)]
pub(super) struct Key {
    high: u64,
    low: u64,
    /// The level, plus [`IPV4_TAG`] for IPv4.
    tag: u8,
}

#[inline]
fn get_level(assignment: AddressAssignment) -> u8 {
    match assignment.is_port_block() {
        true if assignment.ports.first == assignment.ports.last => SINGLE_PORT_LEVEL,
        true => PORT_BLOCK_LEVEL,
        false => assignment.prefix_length,
    }
}

#[inline]
pub(super) fn get_port_bucket(level: u8, port: u16) -> u16 {
    if level == SINGLE_PORT_LEVEL { port } else { port >> PORT_BUCKET_BITS }
}

/// Returns the first key of an assignment, and how many more it has. Only a port block has more.
#[inline]
pub(super) fn get_first_key(assignment: AddressAssignment) -> (Key, u16) {
    let (address, level) = (AddressBits::from(assignment.address), get_level(assignment));
    if assignment.is_port_block() {
        let [first, last] = [assignment.ports.first, assignment.ports.last].map(|port| get_port_bucket(level, port));
        return (address.to_key(level, first), last.saturating_sub(first));
    }
    let key = address.to_key(level, 0);
    (if assignment.is_tunnel() { Key { tag: TUNNEL_TAG, ..key } } else { key }, 0)
}

#[inline]
pub(super) fn get_keys(assignment: AddressAssignment) -> impl Iterator<Item = Key> {
    let (first, further_count) = get_first_key(assignment);
    (0..u64::from(further_count) + 1).map(move |offset| Key { high: first.high + offset, ..first })
}

/// Packed, since there are millions.
pub(crate) struct Binding {
    key_high: u64,
    /// The rest of an IPv6 key, or the port range of an IPv4 key.
    key_low: u64,
    /// The start in microseconds, above the key's tag.
    start_and_tag: u64,
    pub(super) end: AtomicTimestamp,
    pub snapshot: SessionSnapshot,
}

impl Binding {
    pub(super) fn new(key: Key, ports: PortRange, start: Timestamp, end: Timestamp, snapshot: SessionSnapshot) -> Self {
        let ports = u64::from(ports.protocol) << 32 | u64::from(ports.last) << 16 | u64::from(ports.first);
        Self {
            key_high: key.high,
            key_low: if key.tag > IPV4_TAG { ports } else { key.low },
            start_and_tag: start.micros().min(u64::MAX >> 8) << 8 | u64::from(key.tag),
            end: AtomicTimestamp::new(end),
            snapshot,
        }
    }

    #[inline]
    pub(super) fn has_key(&self, key: Key) -> bool {
        self.key_high == key.high
            && self.start_and_tag as u8 == key.tag
            && (key.tag > IPV4_TAG || self.key_low == key.low)
    }

    #[inline]
    pub fn ports(&self) -> PortRange {
        match self.key_low {
            _ if self.start_and_tag as u8 <= IPV4_TAG => PortRange::ALL,
            bits => PortRange { first: bits as u16, last: (bits >> 16) as u16, protocol: (bits >> 32) as u8 },
        }
    }

    #[inline]
    pub fn start(&self) -> Timestamp {
        Timestamp::from_micros(self.start_and_tag >> 8)
    }

    /// The end that was stored or, if earlier, a restart of the NAS that the writer has yet to apply to this session.
    #[inline]
    pub fn end(&self) -> Timestamp {
        let restart = self.snapshot.pool().find_restart(self.snapshot.serial());
        restart.filter(|&restart| restart >= self.start()).unwrap_or(Timestamp::MAX).min(self.end.load())
    }

    /// Whether it applies at `time` without the evidence of a tunnel.
    pub fn is_active(&self, time: Timestamp) -> bool {
        (self.start()..self.end().min(self.snapshot.expiry())).contains(&time)
    }
}

/// The levels that were ever bound in a region, one bit each, so that a look-up tries only those.
#[derive(Default)]
struct LevelSet([AtomicU64; 2]);

impl LevelSet {
    #[inline]
    fn load(&self) -> u128 {
        u128::from(self.0[0].load(Relaxed)) | u128::from(self.0[1].load(Relaxed)) << 64
    }

    fn insert(&self, level: u8) {
        set_bit(&self.0[usize::from(level - 1) / 64], 1 << ((level - 1) % 64));
    }
}

/// Writes only if the bit is clear, which keeps the line in the workers' caches.
fn set_bit(word: &AtomicU64, bit: u64) {
    if word.load(Relaxed) & bit == 0 {
        word.fetch_or(bit, Relaxed);
    }
}

/// Returns the page, word and bit of an address's /24 in `pool_networks`.
fn locate_network_bit(address: Ipv4Addr) -> (usize, usize, u64) {
    let network = address.to_bits() as usize >> 8;
    (network >> 16, network >> 6 & 1023, 1 << (network & 63))
}

fn allocate_array<T: Default, const N: usize>() -> Box<[T; N]> {
    let items: Box<[T]> = std::iter::repeat_with(T::default).take(N).collect();
    items.try_into().ok().expect("the iterator yields N items")
}

pub(super) struct BindingIndex {
    pub bindings: Arc<RcuMultiMap<Binding>>,
    hasher: foldhash::quality::RandomState,
    /// By family, for networks wider than a region.
    wide_levels: [LevelSet; 2],
    region_levels: Box<[LevelSet; 2 << REGION_HASH_BITS]>,
    /// Counts the changes that are not confined to one small network.
    global_version: AtomicU32,
    versions: Box<[AtomicU32; ANY_CHANGE_SLOT as usize + 1]>,
    /// By first byte, one bit for each IPv4 /24 in which a subscriber has had an address.
    pool_networks: Box<[OnceLock<Box<[AtomicU64; 1024]>>; 256]>,
    /// Whether a session was ever bound by a tunnel.
    has_tunnel_keys: AtomicBool,
    /// The senders whose service requests workers may read.
    pub trust: Trust,
    /// The latest packet time that a dropped view attributed.
    pub latest_lookup: AtomicTimestamp,
    /// Snapshots whose traffic the writer must act on.
    pub traffic_events: SegQueue<SessionSnapshot>,
}

impl BindingIndex {
    pub fn new(bindings: Arc<RcuMultiMap<Binding>>, trust: Trust) -> Self {
        Self {
            bindings,
            hasher: Default::default(),
            wide_levels: Default::default(),
            region_levels: allocate_array(),
            global_version: AtomicU32::new(0),
            versions: allocate_array(),
            pool_networks: allocate_array(),
            has_tunnel_keys: AtomicBool::new(false),
            trust,
            latest_lookup: AtomicTimestamp::default(),
            traffic_events: SegQueue::new(),
        }
    }

    #[inline]
    pub fn hash_key(&self, Key { high, low, tag }: Key) -> u64 {
        self.hasher.hash_one((high, low ^ u64::from(tag)))
    }

    /// Yields the past and present bindings with this key, newest first.
    #[inline]
    pub fn find_bindings<'a>(&'a self, key: Key, reader: Reader<'a, Binding>) -> impl Iterator<Item = &'a Binding> {
        reader.get(self.hash_key(key)).filter(move |binding| binding.has_key(key))
    }

    #[inline]
    fn get_region(&self, address: AddressBits) -> &LevelSet {
        &self.region_levels
            [address.hash_prefix(address.region_length(), REGION_HASH_BITS) * 2 + usize::from(address.is_ipv6)]
    }

    /// Returns one bit for each level at which `address` may be bound.
    #[inline]
    pub fn get_levels(&self, address: AddressBits) -> u128 {
        self.get_region(address).load() | self.wide_levels[usize::from(address.is_ipv6)].load()
    }

    pub fn is_in_pool_network(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else { return false };
        let (page, word, bit) = locate_network_bit(address);
        self.pool_networks[page].get().is_some_and(|page| page[word].load(Relaxed) & bit != 0)
    }

    #[inline]
    pub fn has_tunnel_keys(&self) -> bool {
        self.has_tunnel_keys.load(Relaxed)
    }

    /// Adds an assignment to the summaries. Call it before inserting its binding.
    pub fn register(&self, assignment: AddressAssignment) {
        if assignment.is_tunnel() {
            if !self.has_tunnel_keys() {
                self.has_tunnel_keys.store(true, Relaxed);
                self.invalidate_all();
            }
            return;
        }
        let address = AddressBits::from(assignment.address);
        let is_wide = assignment.prefix_length < address.region_length();
        let levels = if is_wide { &self.wide_levels[usize::from(address.is_ipv6)] } else { self.get_region(address) };
        levels.insert(get_level(assignment));
        if let (IpAddr::V4(address), 24..) = (assignment.address, assignment.prefix_length) {
            let (page, word, bit) = locate_network_bit(address);
            set_bit(&self.pool_networks[page].get_or_init(allocate_array)[word], bit);
        }
    }

    #[inline]
    pub fn get_version(&self, slot: u16) -> u32 {
        self.versions[usize::from(slot)].load(Acquire)
    }

    #[inline]
    pub fn get_global_version(&self) -> u32 {
        self.global_version.load(Acquire)
    }

    /// Makes workers repeat their look-ups for the flows that `assignment` may cover.
    pub fn invalidate(&self, assignment: AddressAssignment) {
        let address = AddressBits::from(assignment.address);
        if assignment.prefix_length < address.version_length() {
            self.invalidate_all();
        } else {
            // There is one writer, so it needs no locked instruction.
            for counter in [locate_version(address), ANY_CHANGE_SLOT].map(|slot| &self.versions[usize::from(slot)]) {
                counter.store(counter.load(Relaxed).wrapping_add(1), Release);
            }
        }
    }

    pub fn invalidate_all(&self) {
        self.global_version.fetch_add(1, Release);
    }
}
