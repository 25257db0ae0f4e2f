//! Each job's progress, from the store alone.

use std::cmp;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use tapline_analytics_store::time::{MINUTE, Micros, SECOND};
use tapline_analytics_store::{Snapshot, Store, timestamp_type};

use super::input::is_static;
use super::progress::Progress;

/// A source normally has its watermark within seconds of its newest row.
const MAX_WATERMARK_LAG: Micros = 5 * MINUTE;
/// In ascending order of precedence.
const STATES: [&str; 5] = ["current", "waiting", "behind", "blocked", "failing"];

#[derive(Debug)]
pub struct Status {
    pub job: String,
    pub period: Micros,
    /// `current`, `waiting` for a source's watermark, `behind`, `blocked` by a failing upstream job, or `failing`.
    pub state: &'static str,
    /// The end of the last closed window.
    pub complete_until: Option<Micros>,
    /// The duration of input that should be final in the output and is not.
    pub lag: Micros,
    pub rows: u64,
    pub skipped: u64,
    pub last_error: Option<String>,
    inputs: Vec<String>,
}

pub async fn get_status(store: &Store) -> Result<Vec<Status>> {
    let mut snapshots = BTreeMap::new();
    for name in store.list_tables().await? {
        if let Some(table) = store.get_table(&name).await? {
            snapshots.insert(name, table.get_cached_snapshot().await?);
        }
    }
    let mut jobs = Vec::new();
    for (name, output) in &snapshots {
        let Some(progress) = Progress::read(output)? else { continue };
        let inputs = || progress.inputs.iter().filter_map(|(name, &seen)| Some((snapshots.get(name)?, seen)));
        let inputs = || inputs().filter(|(input, _)| !is_static(input));
        let watermark = inputs().map(|(input, _)| input.watermark).min().flatten();
        let unseen = inputs().flat_map(|(input, seen)| input.get_modified_since(seen).first_after(Micros::MIN));
        let first_stale = unseen.chain(progress.stale.first_after(Micros::MIN)).min();
        let backlog = watermark.zip(first_stale).map_or(0, |(watermark, first_stale)| watermark - first_stale);
        let watermark_lag = inputs().filter_map(|(input, _)| get_watermark_lag(input)).max().unwrap_or(0);
        let (state, lag) = match (backlog >= progress.period, watermark_lag >= MAX_WATERMARK_LAG) {
            (true, _) => ("behind", backlog),
            (false, true) => ("waiting", watermark_lag),
            (false, false) => ("current", 0),
        };
        jobs.push(Status {
            job: name.clone(),
            period: progress.period,
            state: if progress.failing { "failing" } else { state },
            complete_until: output.watermark,
            lag,
            rows: output.row_count(),
            skipped: progress.skipped,
            last_error: progress.last_error,
            inputs: progress.inputs.into_keys().collect(),
        });
    }
    // A job inherits the lag and the state of its upstream jobs.
    for _ in 0..jobs.len() {
        for index in 0..jobs.len() {
            let (mut state, mut lag) = (jobs[index].state, jobs[index].lag);
            for upstream in jobs.iter().filter(|other| jobs[index].inputs.contains(&other.job)) {
                let inherited = if upstream.state == "failing" { "blocked" } else { upstream.state };
                state = cmp::max_by_key(state, inherited, |state| STATES.iter().position(|other| other == state));
                lag = lag.max(upstream.lag);
            }
            (jobs[index].state, jobs[index].lag) = (state, lag);
        }
    }
    Ok(jobs)
}

/// How far a source's newest row is past its watermark, which keeps the windows in between open.
fn get_watermark_lag(input: &Snapshot) -> Option<Micros> {
    let is_source = matches!(Progress::read(input), Ok(None));
    let watermark = input.watermark.or_else(|| input.files.values().map(|file| file.time_range.start).min())?;
    Some(input.max_plausible_time().filter(|_| is_source)? - watermark)
}

impl Status {
    pub fn to_record_batch(jobs: &[Self]) -> Result<RecordBatch> {
        let text =
            |cell: fn(&Self) -> Option<String>| Arc::new(jobs.iter().map(cell).collect::<StringArray>()) as ArrayRef;
        let number = |cell: fn(&Self) -> i64| Arc::new(Int64Array::from_iter_values(jobs.iter().map(cell))) as ArrayRef;
        let complete: TimestampMicrosecondArray = jobs.iter().map(|job| job.complete_until).collect();
        Ok(RecordBatch::try_from_iter([
            ("job", text(|job| Some(job.job.clone()))),
            (
                "every",
                text(|job| Some(humantime::format_duration(Duration::from_micros(job.period as u64)).to_string())),
            ),
            ("state", text(|job| Some(job.state.into()))),
            ("complete_until", Arc::new(complete.with_data_type(timestamp_type()))),
            ("lag_seconds", number(|job| job.lag / SECOND)),
            ("rows", number(|job| job.rows as i64)),
            ("skipped", number(|job| job.skipped as i64)),
            ("last_error", text(|job| job.last_error.clone())),
        ])?)
    }
}
