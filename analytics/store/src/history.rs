//! Which time ranges each version of a table has changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::{DAY, Micros, TimeRange, TimeRangeSet, floor};

/// Past this many entries, the older part of the history is kept only by the day.
const MAX_ENTRIES: usize = 2048;

/// The last entry has the highest version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History(Vec<(u64, TimeRange)>);

impl History {
    pub fn insert(&mut self, version: u64, time_ranges: &TimeRangeSet) {
        self.0.retain(|&(_, old)| !time_ranges.covers(old));
        self.0.extend(time_ranges.iter().map(|time_range| (version, time_range)));
        if self.0.len() > MAX_ENTRIES {
            self.coarsen();
        }
    }

    /// A reader that is this far behind then recomputes more than necessary, and never less.
    fn coarsen(&mut self) {
        let mut days = BTreeMap::<Micros, (u64, TimeRange)>::new();
        for (version, time_range) in self.0.drain(..self.0.len() - MAX_ENTRIES / 4) {
            let day = days.entry(floor(time_range.start, DAY)).or_insert((version, time_range));
            *day = (version.max(day.0), time_range.hull(day.1));
        }
        self.0.splice(..0, days.into_values());
    }

    /// The time ranges of the versions after `version`, in no particular order.
    pub fn list_since(&self, version: u64) -> impl Iterator<Item = TimeRange> {
        self.0.iter().filter(move |&&(modified, _)| modified > version).map(|&(_, time_range)| time_range)
    }

    pub fn last_version(&self) -> u64 {
        self.0.last().map_or(0, |&(version, _)| version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

    #[test]
    fn a_long_history_stays_bounded_and_omits_no_modification() {
        let mut history = History::default();
        let minute = |index: i64| TimeRange::containing(index * 2 * MINUTE, MINUTE);
        (0..5000).for_each(|index| history.insert(index as u64 + 1, &TimeRangeSet::from_iter([minute(index)])));
        assert!(history.0.len() <= MAX_ENTRIES);
        let since_100: TimeRangeSet = history.list_since(100).collect();
        assert!((100..5000).all(|index| since_100.overlaps(minute(index))));
        assert!(history.list_since(4998).eq([minute(4998), minute(4999)]));
    }
}
