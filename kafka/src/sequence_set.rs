//! Detection of duplicate messages.

use std::collections::BTreeMap;
use std::ops::Range;

use super::MessageId;

/// A set of message IDs, stored as ranges of sequence numbers: one range per stream, once a spool has drained.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SequenceSet {
    /// Maps the first ID of each range to its exclusive end.
    ranges: BTreeMap<MessageId, u64>,
}

impl SequenceSet {
    /// Returns false if `id` was already in the set.
    pub fn insert(&mut self, id: MessageId) -> bool {
        let new = !self.contains(id);
        if new {
            self.insert_range(id.stream, id.sequence..id.sequence.saturating_add(1));
        }
        new
    }

    pub fn contains(&self, id: MessageId) -> bool {
        self.find_preceding_range(id).is_some_and(|range| range.contains(&id.sequence))
    }

    /// Yields each stream's ranges, for storage. Collecting them rebuilds the set.
    pub fn ranges(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.ranges.iter().map(|(first, &end)| (first.stream, first.sequence..end))
    }

    fn find_preceding_range(&self, id: MessageId) -> Option<Range<u64>> {
        let (first, &end) = self.ranges.range(..=id).next_back()?;
        (first.stream == id.stream).then_some(first.sequence..end)
    }

    fn insert_range(&mut self, stream: u64, mut range: Range<u64>) {
        while let Some(other) = self.find_preceding_range(MessageId { stream, sequence: range.end })
            && other.end >= range.start
        {
            self.ranges.remove(&MessageId { stream, sequence: other.start });
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        self.ranges.insert(MessageId { stream, sequence: range.start }, range.end);
    }
}

impl Extend<(u64, Range<u64>)> for SequenceSet {
    fn extend<I: IntoIterator<Item = (u64, Range<u64>)>>(&mut self, ranges: I) {
        ranges
            .into_iter()
            .filter(|(_, range)| !range.is_empty())
            .for_each(|(stream, range)| self.insert_range(stream, range));
    }
}

impl FromIterator<(u64, Range<u64>)> for SequenceSet {
    fn from_iter<I: IntoIterator<Item = (u64, Range<u64>)>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn matches_a_hash_set_and_ends_with_one_range_per_stream() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut plain) = (SequenceSet::default(), HashSet::new());
        while plain.len() < 3 * 200 {
            let id = MessageId { stream: random.u64(..3), sequence: random.u64(..200) };
            assert_eq!(set.insert(id), plain.insert(id));
            if plain.len() == 300 {
                assert_eq!(set.ranges().chain(set.ranges()).collect::<SequenceSet>(), set);
            }
        }
        assert_eq!(set.ranges().collect::<Vec<_>>(), [(0, 0..200), (1, 0..200), (2, 0..200)]);
    }
}
