//! Detects the second copy of a packet that is mirrored twice, possibly before and after a router.

use std::hint::select_unpredictable;

use tapline_net::cache::prefetch;

use crate::hash::Seed;
use crate::packet::{Packet, TCP, UDP};

pub(crate) const WINDOW_MICROS: u32 = 1000;
const SET_COUNT: usize = 2048;
const WAY_COUNT: usize = 4;
/// The length of payload that is hashed if a transport checksum covers the rest.
const HASHED_PAYLOAD_LEN: usize = 32;
const BLOCK_LEN: usize = 16;
const HASHED_BLOCK_COUNT: usize = HASHED_PAYLOAD_LEN / BLOCK_LEN + 1;

/// Clears the fields that a router changes in the first 16 bytes of IPv4: DSCP, ECN, TTL and the checksum.
const IPV4_MASK: u128 = 0xff00_ffff_ffff_ffff_00ff_0000_ffff_ffff_u128.swap_bytes();
/// The same for IPv6: the traffic class and the hop limit.
const IPV6_MASK: u128 = 0xf00f_ffff_ffff_ff00_ffff_ffff_ffff_ffff_u128.swap_bytes();
const IPV4_IDENTIFICATION: std::ops::Range<usize> = 4..6;
/// The masks clear nothing from this offset on.
const IMMUTABLE_OFFSET: usize = 12;

/// One set of an associative cache of recent packets, newest first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct CacheSet {
    fingerprints: [u64; WAY_COUNT],
    /// The low bits of the time in microseconds.
    times: [u32; WAY_COUNT],
    /// The TTL in the low byte, and `Encapsulation::outer_digest` above it.
    tags: [u32; WAY_COUNT],
}

pub(crate) struct DuplicateFilter {
    sets: Box<[CacheSet; SET_COUNT]>,
    seed: Seed,
}

impl DuplicateFilter {
    pub fn new(seed: Seed) -> Self {
        let sets = vec![CacheSet::default(); SET_COUNT].try_into();
        Self { sets: sets.unwrap_or_else(|_| unreachable!("the length is SET_COUNT")), seed }
    }

    /// Returns a digest of the parts of `packet` that a router does not change, and prefetches its set. `tuple_hash` is
    /// `Seed::hash_tuple` of its tuple.
    #[inline(always)]
    pub fn compute_fingerprint(&self, packet: &Packet<'_>, tuple_hash: u32) -> u64 {
        let (metadata, bytes) = (&packet.metadata, packet.bytes);
        let mask = select_unpredictable(metadata.tuple.ipv6, IPV6_MASK, IPV4_MASK);
        let masked = bytes.first_chunk().map_or(0, |&start| u128::from_le_bytes(start) & mask);
        let scope = u64::from(tuple_hash) << 32 | u64::from(metadata.encapsulation.duplicate_scope);
        let is_tcp = metadata.tuple.protocol == TCP;
        let numbers = select_unpredictable(is_tcp, u64::from(metadata.seq) << 32 | u64::from(metadata.ack), 0);
        let state = self.seed.hash_word(self.seed.hash_block(scope, &masked.to_le_bytes()), numbers);
        let payload_offset = metadata.payload_offset as usize;
        let has_udp_checksum = bytes.get(payload_offset.wrapping_sub(2)..payload_offset) != Some(&[0, 0]);
        let has_checksum = (is_tcp | (metadata.tuple.protocol == UDP) & has_udp_checksum) & metadata.fragment.is_none();
        let immutable = &bytes[IMMUTABLE_OFFSET..];
        let fingerprint = if metadata.flags.syn() {
            // A router may clamp the MSS option, which also changes the TCP checksum.
            state
        } else if has_checksum && immutable.len() >= BLOCK_LEN {
            // The start of the payload and the end of the header. A fixed number of blocks avoids a branch on the length.
            let end = bytes.len().min(payload_offset + HASHED_PAYLOAD_LEN) - IMMUTABLE_OFFSET;
            (1..=HASHED_BLOCK_COUNT).fold(state, |state, number| {
                let block = immutable.get(end.saturating_sub(number * BLOCK_LEN)..).and_then(<[u8]>::first_chunk);
                self.seed.hash_block(state, block.unwrap_or(&[0; BLOCK_LEN]))
            })
        } else {
            self.seed.hash_bytes(state, immutable)
        };
        prefetch(&self.sets[fingerprint as usize % SET_COUNT]);
        fingerprint
    }

    /// Whether `packet` is a copy of a recent one. If it is not, it is added to the cache.
    ///
    /// Equal packets in distinct outer packets were sent twice, unless their TTLs show that a router is between them.
    #[inline]
    pub fn is_duplicate(&mut self, fingerprint: u64, packet: &Packet<'_>) -> bool {
        let metadata = &packet.metadata;
        let ttl = metadata.ttl;
        let (tag, time) = (metadata.encapsulation.outer_digest << 8 | u32::from(ttl), metadata.time.micros() as u32);
        let set = &mut self.sets[fingerprint as usize % SET_COUNT];
        let is_copy = |way: usize| {
            set.fingerprints[way] == fingerprint
                && time.wrapping_sub(set.times[way]).cast_signed().unsigned_abs() <= WINDOW_MICROS
                && (set.tags[way] == tag || set.tags[way] as u8 != ttl)
        };
        if (0..WAY_COUNT).any(is_copy) {
            return true;
        }
        push_front(&mut set.fingerprints, fingerprint);
        push_front(&mut set.times, time);
        push_front(&mut set.tags, tag);
        false
    }
}

/// Whether `packet` has a nonzero IPv4 identification, which tells two equal packets of one sender apart.
pub(crate) fn has_identification(packet: &Packet<'_>) -> bool {
    !packet.metadata.tuple.ipv6 && packet.bytes.get(IPV4_IDENTIFICATION) != Some(&[0, 0])
}

#[inline(always)]
fn push_front<T: Copy>(ways: &mut [T; WAY_COUNT], newest: T) {
    *ways = [newest, ways[0], ways[1], ways[2]];
}
