//! Correcting stored records by the history of bindings. Jobs and sinks follow, as they do after late records.

mod classify;
mod correction;
mod slice;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{self, MINUTE, TimeRange, TimeRangeSet};
use tapline_analytics_store::{SLOT, Snapshot, Store, Transaction};

use self::slice::Slice;
use crate::columns::TableVersion;
use crate::history::{HistorySource, MAX_SILENCE};

const MARKER: &str = "reconciliation";
/// All `session` records of a slice are in memory, at about 400 bytes each. A slice is split if they would take more
/// than half of the queries' memory.
const QUERY_BYTES_PER_HISTORY_ROW: usize = 800;
/// Under `run`, a pass is followed by a pause of this many times its duration, within these bounds. A pause gathers
/// the corrections of one file and one window, which are then rewritten once.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// Bounds the marker. Further ranges are merged with their neighbours.
const MAX_AWAITING_RANGES: usize = 256;

/// The marker of `records` that says what has been checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Progress {
    records_version: u64,
    history_version: u64,
    /// Records here are to be checked again when later `session` records arrive.
    awaiting: TimeRangeSet,
    /// The part of `awaiting` for which such records have arrived.
    due: TimeRangeSet,
}

/// Assumes that each file's rows are spread evenly over its time range.
fn estimate_row_count(snapshot: &Snapshot, time_range: TimeRange) -> u64 {
    let get_duration = |range: TimeRange| (range.end - range.start) as f64;
    let counts = snapshot.files_in(time_range).filter_map(|file| {
        Some(file.rows as f64 * get_duration(file.time_range.intersect(time_range)?) / get_duration(file.time_range))
    });
    counts.sum::<f64>() as u64
}

fn intersect_sets(first: &TimeRangeSet, second: &TimeRangeSet) -> TimeRangeSet {
    first.difference(&first.difference(second))
}

/// Checks the records of `pending`. Returns the number corrected, and the minutes that await evidence.
async fn reconcile_ranges(
    records: &TableVersion,
    source: &HistorySource,
    pending: &TimeRangeSet,
) -> Result<(u64, TimeRangeSet)> {
    let (mut corrected_count, mut awaiting, mut stack) = (0, TimeRangeSet::default(), vec![pending.clone()]);
    let resources = records.table.get_resources();
    let max_history_rows = (resources.query_bytes / QUERY_BYTES_PER_HISTORY_ROW) as u64;
    while let Some(pending) = stack.pop() {
        let Some(time_range) = pending.iter().reduce(TimeRange::hull) else { continue };
        let middle = time::floor(time_range.start.midpoint(time_range.end), MINUTE);
        if time_range.end - time_range.start > SLOT
            && estimate_row_count(&source.0.snapshot, time_range) > max_history_rows
        {
            let halves = [TimeRange::new(middle, time_range.end), TimeRange::new(time_range.start, middle)];
            stack.extend(halves.map(|half| intersect_sets(&pending, &TimeRangeSet::from_iter([half]))));
            continue;
        }
        // The files of an earlier version may be deleted before a long pass ends.
        let records = &TableVersion { table: records.table.clone(), snapshot: records.table.load_snapshot().await? };
        let source = &HistorySource(TableVersion {
            table: source.0.table.clone(),
            snapshot: source.0.table.load_snapshot().await?,
        });
        let reservation = resources.create_reservation(MARKER);
        let outcome = Slice { records, source, pending, time_range, reservation }.reconcile().await?;
        corrected_count += outcome.corrected_count;
        awaiting.extend(outcome.awaiting.iter());
    }
    Ok((corrected_count, awaiting))
}

fn limit_ranges(mut ranges: TimeRangeSet) -> TimeRangeSet {
    let mut unit = MINUTE;
    while ranges.iter().count() > MAX_AWAITING_RANGES {
        unit *= 2;
        ranges = ranges.iter().map(|time_range| time_range.align_to(unit)).collect();
    }
    ranges
}

/// Checks the records that are new, and those that new `session` records can concern. With `include_awaiting`, it
/// also checks those that awaited such records. Returns the number of records corrected.
async fn run_pass(store: &Store, include_awaiting: bool) -> Result<u64> {
    let (records, source) = (TableVersion::open_records(store).await?, HistorySource::open(store).await?);
    let (stored, history) = (records.snapshot.get_marker::<Progress>(MARKER)?.unwrap_or_default(), &source.0.snapshot);
    if history.files.is_empty() || !classify::TRAFFIC_COLUMNS.iter().all(|name| records.has_column(name)) {
        return Ok(0);
    }
    // The history's version goes back if its table is deleted and made again.
    let history_version = if stored.history_version > history.version { 0 } else { stored.history_version };
    let new_history = history.get_modified_since(history_version);
    let populated: TimeRangeSet =
        records.snapshot.files.values().map(|file| file.time_range.align_to(MINUTE)).collect();
    let after_history = new_history.iter().map(|range| TimeRange::new(range.start, range.end + MAX_SILENCE));
    let before_history = new_history.iter().map(|range| TimeRange::new(range.start - MAX_SILENCE, range.end));

    let mut pending = records.snapshot.get_modified_since(stored.records_version);
    pending.extend(after_history);
    let mut due = intersect_sets(&stored.awaiting, &before_history.collect());
    due.extend(stored.due.iter());
    if include_awaiting {
        pending.extend(due.iter());
    }
    let (corrected_count, mut awaiting) =
        reconcile_ranges(&records, &source, &intersect_sets(&pending, &populated)).await?;
    awaiting.extend(intersect_sets(&stored.awaiting.difference(&pending), &populated).iter());

    let progress = Progress {
        records_version: records.snapshot.last_modified_version(),
        history_version: history.last_modified_version(),
        awaiting: limit_ranges(awaiting),
        due: limit_ranges(due.difference(&pending)),
    };
    let build = |latest: &Snapshot| {
        let mut transaction = Transaction::default();
        // If another instance has finished a pass meanwhile, its progress stands, and the next pass follows that.
        if progress != stored && latest.get_marker::<Progress>(MARKER)?.unwrap_or_default() == stored {
            transaction.set_marker(MARKER, &progress);
        }
        Ok(transaction)
    };
    records.table.commit(build).await?;
    if corrected_count > 0 {
        tracing::info!("corrected the subscriber of {corrected_count} records from the session history");
    }
    Ok(corrected_count)
}

/// Corrects every record that the stored history shows to be wrong, and returns their number.
pub async fn reconcile_records(store: &Store) -> Result<u64> {
    run_pass(store, true).await
}

/// Reconciles continuously, with pauses that keep its share of the CPU small.
pub struct Reconciler {
    store: Arc<Store>,
    next_pass: Instant,
    /// Records can await evidence for a day, so the pause before they are checked again has no upper bound.
    next_full_pass: Instant,
}

impl Reconciler {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, next_pass: Instant::now(), next_full_pass: Instant::now() }
    }

    /// Waits until a pass is due, and runs it.
    pub async fn run_next_pass(&mut self) -> Result<()> {
        tokio::time::sleep_until(self.next_pass.into()).await;
        let start = Instant::now();
        let is_full = start >= self.next_full_pass;
        run_pass(&self.store, is_full).await?;
        let pause = PAUSE_FACTOR * start.elapsed();
        self.next_pass = Instant::now() + pause.clamp(MIN_PAUSE, MAX_PAUSE);
        if is_full {
            self.next_full_pass = Instant::now() + pause;
        }
        Ok(())
    }
}
