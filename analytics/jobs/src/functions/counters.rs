//! A sparse map from keys to counts for each group, without an allocation for each group.

use datafusion::logical_expr::EmitTo;

const MIN_COMPACTION_LENGTH: usize = 1 << 18;

#[derive(Clone, Copy, Default)]
pub struct Counter {
    group: u32,
    pub key: u32,
    pub count: i64,
}

#[derive(Default)]
pub struct GroupCounters {
    /// A group can have several counters for a key until the next compaction.
    counters: Vec<Counter>,
    compacted_length: usize,
    pub group_count: usize,
}

impl GroupCounters {
    #[inline]
    pub fn add(&mut self, group: usize, key: u32, count: i64) {
        if self.counters.len() >= MIN_COMPACTION_LENGTH.max(3 * self.compacted_length) {
            self.compact();
        }
        self.counters.push(Counter { group: group as u32, key, count });
    }

    /// Leaves one counter for each group and key, in that order.
    fn compact(&mut self) {
        // A counting sort by group.
        let mut offsets = vec![0; self.group_count + 1];
        self.counters.iter().for_each(|counter| offsets[counter.group as usize + 1] += 1);
        (1..offsets.len()).for_each(|group| offsets[group] += offsets[group - 1]);
        let mut sorted = vec![Counter::default(); self.counters.len()];
        for counter in self.counters.drain(..) {
            sorted[offsets[counter.group as usize]] = counter;
            offsets[counter.group as usize] += 1;
        }
        for group in sorted.chunk_by_mut(|left, right| left.group == right.group) {
            group.sort_unstable_by_key(|counter| counter.key);
            for duplicates in group.chunk_by(|left, right| left.key == right.key) {
                let count = duplicates.iter().map(|counter| counter.count).fold(0, i64::saturating_add);
                self.counters.push(Counter { count, ..duplicates[0] });
            }
        }
        self.compacted_length = self.counters.len();
    }

    /// Removes groups, and calls `visit` with the counters of each, sorted by key.
    pub fn emit(&mut self, emit_to: EmitTo, mut visit: impl FnMut(&mut [Counter])) {
        self.compact();
        let emitted_count = if let EmitTo::First(count) = emit_to { count } else { self.group_count };
        let mut start = 0;
        for group in 0..emitted_count as u32 {
            let length = self.counters[start..].iter().take_while(|counter| counter.group == group).count();
            visit(&mut self.counters[start..start + length]);
            start += length;
        }
        let renumber = |counter: &Counter| Counter { group: counter.group - emitted_count as u32, ..*counter };
        self.counters = self.counters[start..].iter().map(renumber).collect();
        (self.compacted_length, self.group_count) = (self.counters.len(), self.group_count - emitted_count);
    }

    pub fn get_memory_size(&self) -> usize {
        self.counters.capacity() * size_of::<Counter>()
    }
}
