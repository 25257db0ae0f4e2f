//! Timestamps, time ranges, and sets of time ranges.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

pub fn now() -> Micros {
    Utc::now().timestamp_micros()
}

pub fn date_time(time: Micros) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time).unwrap_or_default()
}

pub fn rfc3339(time: Micros) -> String {
    date_time(time).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// `time` rounded down to a multiple of `unit`.
pub const fn floor(time: Micros, unit: Micros) -> Micros {
    time - time.rem_euclid(unit)
}

/// From `start` inclusive to `end` exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimeRange {
    pub start: Micros,
    pub end: Micros,
}

impl TimeRange {
    pub const ALL: Self = Self::new(Micros::MIN, Micros::MAX);

    pub const fn new(start: Micros, end: Micros) -> Self {
        Self { start, end }
    }

    /// The aligned range of length `unit` that contains `time`.
    pub const fn containing(time: Micros, unit: Micros) -> Self {
        Self::new(floor(time, unit), floor(time, unit) + unit)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }

    pub const fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn intersect(self, other: Self) -> Option<Self> {
        self.overlaps(other).then(|| Self::new(self.start.max(other.start), self.end.min(other.end)))
    }

    /// The smallest range that covers this one and whose bounds are multiples of `unit`.
    pub fn align_to(self, unit: Micros) -> Self {
        Self::containing(self.start, unit).hull(Self::containing(self.end - 1, unit))
    }

    /// The smallest range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}

/// Sorted time ranges, of which no two overlap or are adjacent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRangeSet(Vec<TimeRange>);

impl TimeRangeSet {
    pub fn insert(&mut self, time_range: TimeRange) {
        let first = self.0.partition_point(|other| other.end < time_range.start);
        let last = self.0.partition_point(|other| other.start <= time_range.end);
        let merged = self.0[first..last].iter().copied().fold(time_range, TimeRange::hull);
        self.0.splice(first..last, [merged]);
    }

    pub fn remove(&mut self, time_range: TimeRange) {
        let first = self.0.partition_point(|other| other.end <= time_range.start);
        let last = self.0.partition_point(|other| other.start < time_range.end);
        if first < last {
            let ends = [
                TimeRange::new(self.0[first].start, time_range.start),
                TimeRange::new(time_range.end, self.0[last - 1].end),
            ];
            self.0.splice(first..last, ends.into_iter().filter(|end| end.start < end.end));
        }
    }

    pub fn difference(&self, other: &Self) -> Self {
        let mut difference = self.clone();
        other.iter().for_each(|time_range| difference.remove(time_range));
        difference
    }

    pub fn overlaps(&self, time_range: TimeRange) -> bool {
        self.first_after(time_range.start).is_some_and(|start| start < time_range.end)
    }

    pub fn covers(&self, time_range: TimeRange) -> bool {
        let index = self.0.partition_point(|other| other.end < time_range.end);
        self.0.get(index).is_some_and(|other| other.covers(time_range))
    }

    /// The earliest time in the set that is not before `time`.
    pub fn first_after(&self, time: Micros) -> Option<Micros> {
        self.0
            .get(self.0.partition_point(|time_range| time_range.end <= time))
            .map(|time_range| time_range.start.max(time))
    }

    pub fn iter(&self) -> impl Iterator<Item = TimeRange> {
        self.0.iter().copied()
    }

    pub fn last(&self) -> Option<TimeRange> {
        self.0.last().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<TimeRange> for TimeRangeSet {
    fn extend<I: IntoIterator<Item = TimeRange>>(&mut self, time_ranges: I) {
        time_ranges.into_iter().for_each(|time_range| self.insert(time_range));
    }
}

impl FromIterator<TimeRange> for TimeRangeSet {
    fn from_iter<I: IntoIterator<Item = TimeRange>>(time_ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(time_ranges);
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_agrees_with_a_bitmap() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut bitmap) = (TimeRangeSet::default(), [false; 80]);
        for _ in 0..2000 {
            let start = random.usize(..70);
            let (end, insert) = (start + random.usize(1..10), random.bool());
            let time_range = TimeRange::new(start as i64, end as i64);
            assert_eq!(set.overlaps(time_range), bitmap[start..end].contains(&true));
            assert_eq!(set.covers(time_range), !bitmap[start..end].contains(&false));
            bitmap[start..end].fill(insert);
            if insert {
                set.insert(time_range)
            } else {
                set.remove(time_range)
            }
            assert_eq!(
                set,
                (0..80).filter(|&time| bitmap[time as usize]).map(|time| TimeRange::new(time, time + 1)).collect()
            );
        }
    }
}
