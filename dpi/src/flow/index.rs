//! A multimap from hash to flow: open addressing with linear probing, in buckets that can be prefetched.

use tapline_net::cache::prefetch_lines;

use super::entry::FlowId;

/// Probing starts at a multiple of this, so that nearly every flow is in its first bucket, which is one cache line.
const BUCKET_LEN: usize = 8;

/// Each slot is zero if empty, else a hash in its upper half and a flow's index plus one in its lower half.
pub(super) struct FlowIndex {
    slots: Vec<u64>,
    used_count: usize,
}

impl FlowIndex {
    /// The worst case: a quarter-full table, plus the previous table during a resize.
    pub const BYTES_PER_FLOW: usize = 6 * size_of::<u64>();

    pub fn new(flow_count: usize) -> Self {
        Self { slots: vec![0; (2 * flow_count).next_power_of_two().max(1024)], used_count: 0 }
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        index & (self.slots.len() - 1)
    }

    #[inline]
    fn home_index(&self, hash: u32) -> usize {
        self.wrap(hash as usize & !(BUCKET_LEN - 1))
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        prefetch_lines(self.slots.as_ptr().wrapping_add(self.home_index(hash)), 1);
    }

    /// Returns a flow with `hash` from its first bucket, else an invalid id. Branchless.
    #[inline(always)]
    pub fn predict(&self, hash: u32) -> FlowId {
        let bucket = &self.slots[self.home_index(hash)..][..BUCKET_LEN];
        // The XOR clears the upper half only if the hashes are equal.
        let min_slot = bucket.iter().map(|slot| slot ^ u64::from(hash) << 32).fold(1 << 32, u64::min);
        FlowId((min_slot as u32).wrapping_sub(1))
    }

    /// Oldest first.
    #[inline]
    pub fn find_all(&self, hash: u32) -> impl Iterator<Item = FlowId> {
        (self.home_index(hash)..)
            .map(|index| self.slots[self.wrap(index)])
            .take_while(|&slot| slot != 0)
            .filter(move |slot| (slot >> 32) as u32 == hash)
            .map(|slot| FlowId(slot as u32 - 1))
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, flow: FlowId) {
        self.used_count += 1;
        if 2 * self.used_count > self.slots.len() {
            let larger = vec![0; 2 * self.slots.len()];
            std::mem::replace(&mut self.slots, larger)
                .into_iter()
                .filter(|&slot| slot != 0)
                .for_each(|slot| self.insert_slot(slot));
        }
        self.insert_slot(u64::from(hash) << 32 | u64::from(flow.0 + 1));
    }

    #[inline]
    fn insert_slot(&mut self, slot: u64) {
        let mut index = self.home_index((slot >> 32) as u32);
        while self.slots[index] != 0 {
            index = self.wrap(index + 1);
        }
        self.slots[index] = slot;
    }

    /// Uses backward-shift deletion, so that there are no tombstones.
    pub fn remove(&mut self, hash: u32, flow: FlowId) {
        let mut hole = self.home_index(hash);
        while self.slots[hole] as u32 != flow.0 + 1 {
            assert!(self.slots[hole] != 0, "a flow in the table is in the index");
            hole = self.wrap(hole + 1);
        }
        let mut index = self.wrap(hole + 1);
        while self.slots[index] != 0 {
            let home_index = self.home_index((self.slots[index] >> 32) as u32);
            if self.wrap(index.wrapping_sub(home_index)) >= self.wrap(index.wrapping_sub(hole)) {
                self.slots[hole] = self.slots[index];
                hole = index;
            }
            index = self.wrap(index + 1);
        }
        self.slots[hole] = 0;
        self.used_count -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_list_model_under_collisions_growth_and_removal() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut index, mut model) = (FlowIndex::new(0), Vec::new());
        for step in 0..6000 {
            let hash = random.u32(..40).wrapping_mul(0x400).wrapping_sub(random.u32(..9));
            if random.u8(..3) == 0 && !model.is_empty() {
                let (hash, flow) = model.swap_remove(random.usize(..model.len()));
                index.remove(hash, flow);
            } else {
                index.insert(hash, FlowId(step));
                model.push((hash, FlowId(step)));
            }
            let mut found: Vec<_> = index.find_all(hash).collect();
            let mut expected: Vec<_> = model.iter().filter(|entry| entry.0 == hash).map(|entry| entry.1).collect();
            found.sort();
            expected.sort();
            assert_eq!(found, expected);
        }
    }
}
