//! The stored read positions of a topic, and the watermark that follows from them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{MINUTE, Micros, SECOND, TimeRange};
use tapline_analytics_store::{Conflict, Snapshot, Transaction};

/// A probe writes a minute's `flow` records up to ten seconds after the minute.
const MAX_OUT_OF_ORDERNESS: Micros = 12 * SECOND;
/// A partition without a backlog that is further than this behind another has a slow clock, or carries a replay.
/// Its records are treated as late instead of holding the watermark back.
const MAX_PARTITION_SKEW: Micros = 5 * MINUTE;

/// The marker of one partition. The serde names are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    #[serde(rename = "offset")]
    pub next_offset: Option<i64>,
    /// The Kafka timestamp and payload size of the message before `next_offset`, to detect a rewritten log.
    #[serde(rename = "last")]
    pub last_message: (Option<i64>, usize),
    /// The highest Kafka timestamp of any stored message, in milliseconds.
    pub max_message_timestamp: Option<i64>,
    /// Incremented when offsets are reused, after a log truncation or in a recreated topic.
    pub epoch: u32,
    #[serde(rename = "newest")]
    pub max_row_time: Option<Micros>,
    /// The row times of the last message that had rows.
    pub last_row_times: Option<TimeRange>,
    /// The partition is read to its end, and has had no message for `IDLE_TIMEOUT`.
    #[serde(rename = "idle")]
    pub is_idle: bool,
    /// The consumer has recently reached the end of the partition.
    pub is_caught_up: bool,
}

/// The markers of one topic of one cluster.
#[derive(Clone, Debug)]
pub struct Topic {
    pub marker_prefix: String,
    pub partition_count: i32,
}

impl Topic {
    pub fn format_marker_key(&self, partition: i32) -> String {
        format!("{}/{partition}", self.marker_prefix)
    }

    pub fn get_position(&self, snapshot: &Snapshot, partition: i32) -> Result<Position> {
        Ok(snapshot.get_marker(&self.format_marker_key(partition))?.unwrap_or_default())
    }

    /// Returns a transaction that moves each partition in `updates` from its first position to its second.
    pub fn build_transaction(
        &self,
        snapshot: &Snapshot,
        updates: &BTreeMap<i32, (Position, Position)>,
    ) -> Result<Transaction> {
        let (mut transaction, mut positions) = (Transaction::default(), Vec::new());
        for partition in 0..updates.keys().fold(self.partition_count, |count, partition| count.max(partition + 1)) {
            let stored = self.get_position(snapshot, partition)?;
            let (from, to) = updates.get(&partition).copied().unwrap_or((stored, stored));
            ensure!((stored.next_offset, stored.epoch) == (from.next_offset, from.epoch), Conflict);
            if to != stored {
                transaction.set_marker(self.format_marker_key(partition), to);
            }
            positions.push(to);
        }
        transaction.watermark = compute_watermark(&positions).filter(|&watermark| Some(watermark) > snapshot.watermark);
        Ok(transaction)
    }
}

/// Returns the time that every active partition has passed.
fn compute_watermark(positions: &[Position]) -> Option<Micros> {
    let max_time = positions.iter().filter_map(|position| position.max_row_time).max()?;
    let is_skewed =
        |position: &Position| position.is_caught_up && position.max_row_time < Some(max_time - MAX_PARTITION_SKEW);
    let active = positions.iter().filter(|position| !position.is_idle && !is_skewed(position));
    match active.map(|position| position.max_row_time).min() {
        Some(min_time) => min_time.map(|time| time - MAX_OUT_OF_ORDERNESS),
        None => Some(max_time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_position(seconds: Option<i64>, is_idle: bool, is_caught_up: bool) -> Position {
        Position { max_row_time: seconds.map(|seconds| seconds * SECOND), is_idle, is_caught_up, ..Position::default() }
    }

    #[test]
    fn slowest_active_partition_sets_the_watermark() {
        let (active, idle) = (|time| create_position(time, false, false), |time| create_position(time, true, true));
        assert_eq!(compute_watermark(&[active(Some(100)), active(Some(50)), idle(Some(1))]), Some(38 * SECOND));
        assert_eq!(compute_watermark(&[active(Some(100)), active(None)]), None);
        assert_eq!(compute_watermark(&[idle(Some(100)), idle(None)]), Some(100 * SECOND));
    }

    #[test]
    fn partition_hours_behind_holds_the_watermark_only_while_it_has_a_backlog() {
        let compute = |seconds, is_caught_up| {
            compute_watermark(&[
                create_position(Some(20_000), false, true),
                create_position(seconds, false, is_caught_up),
            ])
        };
        assert_eq!(compute(Some(100), false), Some(88 * SECOND));
        assert_eq!(compute(Some(100), true), Some(19_988 * SECOND));
        assert_eq!(compute(None, true), Some(19_988 * SECOND));
        assert_eq!(compute(Some(19_900), true), Some(19_888 * SECOND));
    }
}
