//! The tables that hold the state of the built-in jobs.

use std::sync::Arc;

use anyhow::Result;
use tapline_analytics_store::Store;
use tapline_analytics_store::time::{Micros, TimeRange};

use crate::{Job, ids};

pub fn is_working_table(name: &str) -> bool {
    matches!(name, "summary_parts" | "summary_1h" | "summary_1d" | "subscriber_parts" | ids::TABLE)
}

/// Removes the local days before `cutoff` from the working tables, once `records` has lost them and the jobs have read
/// them. Bitmaps are meaningless without their day's ids, so these tables expire together, and the ids last.
pub async fn expire_working_tables(store: &Store, jobs: &[Arc<Job>], mut cutoff: Micros) -> Result<()> {
    let Some(ids) = jobs.iter().find_map(|job| job.ids.as_ref()) else { return Ok(()) };
    let tables: Vec<_> = jobs.iter().filter(|job| job.is_working()).map(|job| &job.output).collect();
    // Taken first, so that rows which are committed during the checks below stay.
    let (ids_snapshot, mut snapshots) = (ids.table.get_cached_snapshot().await?, Vec::new());
    for table in &tables {
        snapshots.push(table.get_cached_snapshot().await?);
    }
    let records = crate::open_records(store).await?.get_cached_snapshot().await?;
    cutoff = records.files_in(TimeRange::ALL).map(|file| file.time_range.start).fold(cutoff, Micros::min);
    for job in jobs {
        for table in &job.inputs {
            if job.is_working() || is_working_table(table.name()) {
                cutoff = cutoff.min(job.get_earliest_required_time(table.name(), false).await?.unwrap_or(cutoff));
            }
        }
    }
    let cutoff = ids.days.window(cutoff).start;
    for (table, snapshot) in tables.iter().zip(&snapshots) {
        table.expire(snapshot, cutoff).await?;
    }
    ids.expire(&ids_snapshot, cutoff).await
}
