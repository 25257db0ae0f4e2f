//! The time ranges in which records are known to be missing. They make `loss` true in the usage tables.

use std::collections::BTreeMap;

use anyhow::Result;
use tapline_analytics_store::time::{DAY, MINUTE, TimeRange, TimeRangeSet, date_time};
use tapline_analytics_store::{Snapshot, Transaction};

/// Messages further apart than this are from unrelated captures, so the time between them is not marked.
const MAX_GAP_DURATION: i64 = 31 * DAY;
/// A message also holds records of long connections that began much earlier, which do not date it.
const MAX_MESSAGE_DURATION: i64 = 2 * MINUTE;

/// Returns the minutes that missing messages may cover, from the record times of the messages before and after them.
pub fn estimate_gap(before: Option<TimeRange>, after: Option<TimeRange>) -> TimeRangeSet {
    let neighbours = before.into_iter().chain(after).map(|range| {
        let start = range.start.max(range.end - MAX_MESSAGE_DURATION);
        TimeRange::containing(start, MINUTE).hull(TimeRange::containing(range.end - 1, MINUTE))
    });
    let hull = neighbours.clone().reduce(TimeRange::hull);
    neighbours.chain(hull.filter(|hull| hull.end - hull.start <= MAX_GAP_DURATION)).collect()
}

/// Adds `ranges` to the permanent loss. Each day has its own marker, so that a commit rewrites little.
pub fn add_permanent_loss(snapshot: &Snapshot, transaction: &mut Transaction, ranges: &TimeRangeSet) -> Result<()> {
    let mut by_source = BTreeMap::<String, Vec<TimeRange>>::new();
    for range in ranges.iter() {
        by_source.entry(format!("ingest/{}", date_time(range.start).format("%F"))).or_default().push(range);
    }
    for (source, ranges) in by_source {
        let merged = snapshot.get_loss(&source)?.iter().chain(ranges).collect();
        replace_loss(snapshot, transaction, &source, &merged)?;
    }
    Ok(())
}

/// Replaces the loss of `source`, unless it is unchanged.
pub fn replace_loss(
    snapshot: &Snapshot,
    transaction: &mut Transaction,
    source: &str,
    ranges: &TimeRangeSet,
) -> Result<()> {
    if snapshot.get_loss(source)? != *ranges {
        transaction.set_loss(source, ranges);
    }
    Ok(())
}
