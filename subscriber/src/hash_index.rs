//! A multimap from 32-bit hashes to 32-bit values, for tables that keep their keys elsewhere.
//!
//! Unlike in a `hashbrown` table, a look-up reads one cache line, whose address is known in time to prefetch it.

use tapline_net::cache::prefetch;

/// Growing one shard pauses the writer only briefly.
const SHARD_COUNT: usize = 256;
const MIN_SHARD_SIZE: usize = 16;
const VACANT: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Entry {
    hash: u32,
    value: u32,
}

/// Linear probing, never more than three quarters full.
#[derive(Default)]
struct Shard {
    entries: Box<[Entry]>,
    occupied_count: usize,
}

impl Shard {
    /// Yields the position and value of each entry with `hash`.
    #[inline]
    fn probe(&self, hash: u32) -> impl Iterator<Item = (usize, u32)> {
        let (mask, mut next) = (self.entries.len().wrapping_sub(1), hash as usize);
        std::iter::from_fn(move || {
            loop {
                let position = next & mask;
                let entry = self.entries.get(position).filter(|entry| entry.hash != VACANT)?;
                next += 1;
                if entry.hash == hash {
                    return Some((position, entry.value));
                }
            }
        })
    }

    #[inline]
    fn insert(&mut self, entry: Entry) {
        let mask = self.entries.len() - 1;
        let mut position = entry.hash as usize & mask;
        while self.entries[position].hash != VACANT {
            position = (position + 1) & mask;
        }
        self.entries[position] = entry;
    }

    #[cold]
    fn grow(&mut self) {
        let entries = vec![Entry::default(); (self.entries.len() * 2).max(MIN_SHARD_SIZE)];
        let old = std::mem::replace(&mut self.entries, entries.into());
        old.iter().filter(|entry| entry.hash != VACANT).for_each(|&entry| self.insert(entry));
    }

    /// Moves later entries back into the gap, so that there are no tombstones.
    fn remove(&mut self, mut gap: usize) {
        let mask = self.entries.len() - 1;
        let mut position = (gap + 1) & mask;
        while self.entries[position].hash != VACANT {
            let probe_distance = position.wrapping_sub(self.entries[position].hash as usize) & mask;
            if probe_distance >= position.wrapping_sub(gap) & mask {
                self.entries[gap] = self.entries[position];
                gap = position;
            }
            position = (position + 1) & mask;
        }
        self.entries[gap] = Entry::default();
        self.occupied_count -= 1;
    }
}

pub(crate) struct HashIndex(Box<[Shard; SHARD_COUNT]>);

impl Default for HashIndex {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Shard::default())))
    }
}

/// Returns the shard's index, and a hash that is not [`VACANT`].
#[inline]
fn split_hash(hash: u32) -> (usize, u32) {
    ((hash >> (u32::BITS - SHARD_COUNT.ilog2())) as usize, hash | 1 << 31)
}

impl HashIndex {
    #[inline]
    pub fn get(&self, hash: u32) -> impl Iterator<Item = u32> {
        let (shard, hash) = split_hash(hash);
        self.0[shard].probe(hash).map(|(_, value)| value)
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        let entries = &self.0[split_hash(hash).0].entries;
        entries.get(hash as usize & entries.len().wrapping_sub(1)).into_iter().for_each(prefetch);
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, value: u32) {
        let (shard, hash) = split_hash(hash);
        let shard = &mut self.0[shard];
        if shard.occupied_count >= shard.entries.len() / 4 * 3 {
            shard.grow();
        }
        shard.insert(Entry { hash, value });
        shard.occupied_count += 1;
    }

    pub fn remove(&mut self, hash: u32, value: u32) {
        let (shard, hash) = split_hash(hash);
        let shard = &mut self.0[shard];
        let found = shard.probe(hash).find(|&(_, other)| other == value);
        found.into_iter().for_each(|(position, _)| shard.remove(position));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_matches_a_list_through_colliding_inserts_and_removals() {
        let (mut rng, mut index, mut expected) = (fastrand::Rng::with_seed(1), HashIndex::default(), Vec::new());
        for value in 0..5000 {
            // These are in one shard, and their clusters wrap around its end.
            let hash = rng.u32(..64).wrapping_sub(32) & 0xffff;
            if rng.u8(..100) < 55 || expected.is_empty() {
                index.insert(hash, value);
                expected.push((hash, value));
            } else {
                let (hash, value) = expected.remove(rng.usize(..expected.len()));
                index.remove(hash, value);
            }
            let mut found = Vec::from_iter(index.get(hash));
            found.sort_unstable();
            assert_eq!(found, Vec::from_iter(expected.iter().filter(|entry| entry.0 == hash).map(|entry| entry.1)));
        }
    }
}
