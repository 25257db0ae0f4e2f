//! Rows and rejects that are buffered for one commit.

use anyhow::Result;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use tapline_analytics_store::time::{self, MINUTE, Micros, TimeRange, TimeRangeSet};

use super::dedup::Segment;
use super::row_key::{RowKey, get_times};
use super::set_aside::Reject;

/// A row dated further than this ahead of the system clock is stored, but does not advance the watermark.
pub const MAX_CLOCK_SKEW: Micros = 10 * MINUTE;

#[derive(Debug, Default)]
pub struct WriteBatch {
    /// Each has some or all of the table's columns.
    pub batches: Vec<RecordBatch>,
    pub rejects: Vec<Reject>,
    pub row_count: usize,
    /// An estimate of the memory that the rows and rejects use.
    pub memory_bytes: usize,
    /// The times of the rows, capped at the system clock, excluding rows beyond [`MAX_CLOCK_SKEW`].
    pub time_range: Option<TimeRange>,
    /// The minutes in which rows are known to be missing.
    pub loss: TimeRangeSet,
    /// The sources of the rows of `batches`, in order. Empty unless the rows are a probe's records.
    pub(super) segments: Vec<Segment>,
    /// The indices of the rows at which a file starts to repeat its earlier records.
    pub(super) copy_starts: Vec<usize>,
    /// The last rows may turn out to start such a copy, so the batch should not end with them.
    pub(super) may_start_copy: bool,
    /// Stored rows that the commit deletes.
    pub(super) retractions: Vec<RowKey>,
    previous_row_time: Option<Micros>,
    /// A reject without a readable time follows the previous row.
    has_undated_reject: bool,
    /// The last reading of the system clock.
    clock: Micros,
}

impl WriteBatch {
    /// Accounts for a row dated `row_time`, which the caller adds to `batches`.
    #[inline]
    pub fn count_row(&mut self, row_time: Micros) {
        self.row_count += 1;
        let Some(row_time) = self.cap_time(row_time) else { return };
        let instant = TimeRange::new(row_time, row_time + 1);
        self.time_range = Some(self.time_range.map_or(instant, |range| range.hull(instant)));
        self.previous_row_time = Some(row_time);
        if std::mem::take(&mut self.has_undated_reject) {
            self.loss.insert(TimeRange::containing(row_time, MINUTE));
        }
    }

    /// Marks loss in the minute of `row_time` or, if that is unknown, in the minutes of the adjacent rows.
    pub fn add_reject(&mut self, reject: Reject, row_time: Option<Micros>) {
        let row_time = row_time.and_then(|row_time| self.cap_time(row_time));
        self.has_undated_reject |= row_time.is_none();
        self.loss.extend(row_time.or(self.previous_row_time).map(|time| TimeRange::containing(time, MINUTE)));
        self.rejects.push(reject);
    }

    #[inline]
    fn cap_time(&mut self, row_time: Micros) -> Option<Micros> {
        if row_time > self.clock {
            self.clock = time::now();
        }
        (row_time <= self.clock + MAX_CLOCK_SKEW).then(|| row_time.min(self.clock))
    }

    /// Returns the latest time that may advance the table's watermark.
    pub fn get_watermark(&self) -> Option<Micros> {
        self.time_range.map(|range| range.end - 1)
    }

    /// Removes and returns the contents, keeping the state that dates later rejects.
    pub fn take(&mut self) -> Self {
        let Self { previous_row_time, has_undated_reject, clock, .. } = *self;
        std::mem::replace(self, Self { previous_row_time, has_undated_reject, clock, ..Self::default() })
    }

    /// Removes the rows that are dated in `time_ranges`. The batch must have no segments.
    pub(super) fn remove_rows_in(&mut self, time_ranges: &TimeRangeSet, time_column: &str) -> Result<()> {
        for rows in &mut self.batches {
            let is_kept = |&time: &Micros| Some(!time_ranges.overlaps(TimeRange::containing(time, 1)));
            let is_kept: BooleanArray = get_times(rows, time_column)?.iter().map(is_kept).collect();
            self.row_count -= is_kept.false_count();
            *rows = filter_record_batch(rows, &is_kept)?;
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.batches.extend(other.batches);
        self.rejects.extend(other.rejects);
        self.row_count += other.row_count;
        self.memory_bytes += other.memory_bytes;
        self.time_range = self.time_range.into_iter().chain(other.time_range).reduce(TimeRange::hull);
        self.loss.extend(other.loss.iter());
        self.segments.extend(other.segments);
        self.retractions.extend(other.retractions);
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
            && self.rejects.is_empty()
            && self.loss.is_empty()
            && self.retractions.is_empty()
            && self.batches.iter().all(|batch| batch.num_rows() == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tapline_analytics_store::time::HOUR;

    #[test]
    fn row_far_ahead_of_the_clock_does_not_advance_the_watermark() {
        let (mut batch, now) = (WriteBatch::default(), time::now());
        batch.count_row(now - HOUR);
        batch.count_row(now + 20 * HOUR);
        assert_eq!((batch.row_count, batch.get_watermark()), (2, Some(now - HOUR)));
        batch.count_row(now + MAX_CLOCK_SKEW);
        assert!(batch.get_watermark().is_some_and(|watermark| (now..=time::now()).contains(&watermark)));
    }
}
