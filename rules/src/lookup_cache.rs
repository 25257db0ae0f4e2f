//! A cache of computed values, keyed by texts.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

/// Direct-mapped, so that a look-up touches one cache line. A slot holds a randomly seeded 64-bit hash in place of its
/// key, which is independent of the hash that selects the slot: a false hit is expected once in 10^19 misses.
pub(super) struct LookupCache<const SLOT_COUNT: usize> {
    /// The key's hash and the value. Allocated as zeros, so that a page costs nothing until it is used.
    slots: Vec<[u64; 2]>,
    index_hasher: RandomState,
    key_hasher: RandomState,
}

#[inline]
fn compute_hash(hasher: &RandomState, key: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish()
}

impl<const SLOT_COUNT: usize> LookupCache<SLOT_COUNT> {
    pub fn new() -> Self {
        Self {
            slots: vec![[0; 2]; SLOT_COUNT],
            index_hasher: RandomState::default(),
            key_hasher: RandomState::default(),
        }
    }

    #[inline]
    pub fn prefetch(&self, key: &[u8]) {
        tapline_net::cache::prefetch(&self.slots[compute_hash(&self.index_hasher, key) as usize % SLOT_COUNT]);
    }

    #[inline]
    pub fn get_or_compute(&mut self, key: &str, compute: impl FnOnce() -> u64) -> u64 {
        self.get_or_compute_in(0, key, compute)
    }

    /// Equal keys with different values of `namespace` have separate entries.
    #[inline]
    pub fn get_or_compute_in(&mut self, namespace: u64, key: &str, compute: impl FnOnce() -> u64) -> u64 {
        let [index, hash] =
            [&self.index_hasher, &self.key_hasher].map(|hasher| compute_hash(hasher, key.as_bytes()) ^ namespace);
        let slot = &mut self.slots[index as usize % SLOT_COUNT];
        if slot[0] != hash {
            *slot = [hash, compute()];
        }
        slot[1]
    }
}
