//! The minutes in which each origin has stored records. Only records in another origin's minutes can be duplicates.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{TimeRange, TimeRangeSet};
use tapline_analytics_store::{Snapshot, Transaction};

const MARKER: &str = "origins";
/// The marker stays small by merging origins and ranges, which adds comparisons and never skips one.
const MAX_ORIGINS: usize = 8;
const MAX_RANGES: usize = 32;

/// Input that never delivers one record twice: a file, one replay, or all live captures together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin(pub u64);

impl Origin {
    pub const LIVE_CAPTURE: Self = Self(0);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OriginRanges {
    /// The least recently extended is first.
    recent: Vec<(Origin, TimeRangeSet)>,
    /// The ranges of evicted and unknown origins.
    other: TimeRangeSet,
}

impl OriginRanges {
    /// In a table without the marker, every stored row has an unknown origin.
    pub fn load(snapshot: &Snapshot) -> Result<Self> {
        Ok(snapshot.get_marker(MARKER)?.unwrap_or_else(|| {
            let other = limit_ranges(snapshot.files.values().map(|file| file.time_range).collect());
            Self { recent: Vec::new(), other }
        }))
    }

    /// Like [`Self::load`], with the changes that `transaction` already has.
    pub fn load_pending(snapshot: &Snapshot, transaction: &Transaction) -> Result<Self> {
        transaction.markers.get(MARKER).map_or_else(|| Self::load(snapshot), |value| Ok(Self::deserialize(value)?))
    }

    /// Returns whether `range` may have stored records that are not from `origin`.
    pub fn has_other_origin(&self, origin: Option<Origin>, range: TimeRange) -> bool {
        let mut others = self.recent.iter().filter(|(other, _)| Some(*other) != origin);
        origin.is_none() || self.other.overlaps(range) || others.any(|(_, ranges)| ranges.overlaps(range))
    }

    pub fn insert(&mut self, origin: Option<Origin>, range: TimeRange) {
        let extend_ranges = |ranges: &mut TimeRangeSet, added: &mut dyn Iterator<Item = TimeRange>| {
            ranges.extend(added);
            *ranges = limit_ranges(std::mem::take(ranges));
        };
        let Some(origin) = origin else { return extend_ranges(&mut self.other, &mut [range].into_iter()) };
        let index = self.recent.iter().position(|(other, _)| *other == origin);
        if index.is_some_and(|index| self.recent[index].1.covers(range)) {
            return;
        }
        let mut ranges = index.map(|index| self.recent.remove(index).1).unwrap_or_default();
        extend_ranges(&mut ranges, &mut [range].into_iter());
        self.recent.push((origin, ranges));
        if self.recent.len() > MAX_ORIGINS {
            let (_, evicted) = self.recent.remove(usize::from(self.recent[0].0 == Origin::LIVE_CAPTURE));
            extend_ranges(&mut self.other, &mut evicted.iter());
        }
    }

    /// Writes the marker, unless `snapshot` has the same value.
    pub fn save(&self, snapshot: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        if snapshot.get_marker::<Self>(MARKER)?.as_ref() != Some(self) {
            transaction.set_marker(MARKER, self);
        }
        Ok(())
    }
}

/// Closes the shortest gaps until at most [`MAX_RANGES`] ranges remain.
fn limit_ranges(mut ranges: TimeRangeSet) -> TimeRangeSet {
    if ranges.iter().nth(MAX_RANGES).is_none() {
        return ranges;
    }
    let gaps = ranges.iter().zip(ranges.iter().skip(1)).map(|(before, after)| TimeRange::new(before.end, after.start));
    let mut gaps: Vec<_> = gaps.collect();
    gaps.sort_by_key(|gap| gap.start - gap.end);
    ranges.extend(gaps.into_iter().skip(MAX_RANGES - 1));
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marker_stays_bounded_and_never_hides_another_origin() {
        let (mut random, mut origins, mut inserted) =
            (fastrand::Rng::with_seed(1), OriginRanges::default(), Vec::new());
        for _ in 0..2000 {
            let (origin, range) = (Some(Origin(random.u64(..20))), TimeRange::containing(random.i64(..1_000_000), 10));
            origins.insert(origin, range);
            inserted.push((origin, range));
            let ((owner, range), other) = (inserted[random.usize(..inserted.len())], Some(Origin(random.u64(..20))));
            assert!(owner == other || origins.has_other_origin(other, range));
        }
        assert!(origins.recent.len() <= MAX_ORIGINS && origins.other.iter().count() <= MAX_RANGES);
    }

    #[test]
    fn origin_is_not_compared_with_itself() {
        let (mut origins, range) = (OriginRanges::default(), TimeRange::new(0, 10));
        origins.insert(Some(Origin::LIVE_CAPTURE), range);
        (1..50).for_each(|id| origins.insert(Some(Origin(id)), TimeRange::new(20, 30)));
        assert!(!origins.has_other_origin(Some(Origin::LIVE_CAPTURE), range));
    }
}
