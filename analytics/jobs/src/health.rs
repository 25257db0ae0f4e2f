//! Recording loss for the minutes that are missing between a probe's `health` records, for its restarts, and for
//! the packets and records that it reports as lost.
//!
//! A job's SQL sees one window, and a gap can span many, so the gaps are computed here and stored as the table's loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::prelude::{ident, lit};
use futures::TryStreamExt;
use tapline_analytics_store::time::{self, DAY, MINUTE, Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{DataFile, MAX_CLOCK_SKEW, Snapshot, Table, Transaction};

/// Followed by a probe's name: the marker of the minutes that have its `health` records, and the source of its loss.
const PROBE_PREFIX: &str = "health/";
/// Followed by a probe's name: the marker of the minutes in which it started.
const START_PREFIX: &str = "health_start/";
/// Followed by a UTC day: the source of the loss that any probe reports. A marker for each day keeps commits small.
const REPORTED_LOSS_PREFIX: &str = "health_reported/";
/// The version of the table up to which the markers are complete.
const VERSION_MARKER: &str = "health_version";
/// Without new `health` records, [`VERSION_MARKER`] is updated after this many versions, to keep a restart short.
const MAX_UNSAVED_VERSIONS: u64 = 100;

/// The minutes that have a probe's `health` records, and those in which it started.
#[derive(Default)]
pub struct ProbeMinutes {
    pub reported: TimeRangeSet,
    started: TimeRangeSet,
}

#[derive(Default)]
struct HealthReports {
    probes: BTreeMap<String, ProbeMinutes>,
    /// The minutes with lost packets or records, by their day.
    lossy_minutes: BTreeMap<Micros, TimeRangeSet>,
}

impl ProbeMinutes {
    /// Returns the minutes of each probe, by its name.
    pub fn load_all(records: &Snapshot) -> Result<BTreeMap<String, Self>> {
        let load_probe = |(probe, reported): (&str, TimeRangeSet)| {
            let started = records.get_marker(&format!("{START_PREFIX}{probe}"))?.unwrap_or_default();
            Ok((probe.to_owned(), Self { reported, started }))
        };
        records.list_markers_under(PROBE_PREFIX).map(load_probe).collect()
    }

    /// Returns the gaps between its reports, and the minutes of those restarts that left no gap, in time order.
    pub fn list_outages(&self) -> Vec<TimeRange> {
        let first_minutes = self.reported.iter().map(|minutes| TimeRange::containing(minutes.start, MINUTE)).collect();
        let mut outages = Vec::from_iter(self.list_gaps().chain(self.started.difference(&first_minutes).iter()));
        outages.sort();
        outages
    }

    fn list_gaps(&self) -> impl Iterator<Item = TimeRange> {
        self.reported
            .iter()
            .zip(self.reported.iter().skip(1))
            .map(|(left, right)| TimeRange::new(left.end, right.start))
    }

    fn compute_loss(&self) -> TimeRangeSet {
        // Nothing was lost before a probe's first minute. At a later start, it may have stopped in the previous minute.
        let first_end = self.reported.iter().next().map_or(Micros::MAX, |first| first.start + MINUTE);
        let restarts = self.started.iter().filter(|minutes| minutes.end > first_end);
        let restarts = restarts.map(|minutes| TimeRange::new(minutes.start.max(first_end) - MINUTE, minutes.end));
        self.list_gaps().chain(restarts).collect()
    }
}

pub struct HealthGapDetector {
    records: Arc<Table>,
    scanned_version: u64,
}

impl HealthGapDetector {
    pub fn new(records: Arc<Table>) -> Self {
        Self { records, scanned_version: 0 }
    }

    /// Reads the `health` records that were added since the last call, and updates each probe's loss.
    pub async fn update_loss(&mut self) -> Result<()> {
        let snapshot = self.records.get_cached_snapshot().await?;
        let saved_version = snapshot.get_marker(VERSION_MARKER)?.unwrap_or(0);
        let scanned_version = self.scanned_version.max(saved_version);
        let modified = snapshot.get_modified_since(scanned_version);
        if modified.is_empty() {
            return Ok(());
        }
        let is_new = |file: &&DataFile| modified.overlaps(file.time_range) && file.has_rows_after(scanned_version);
        let files: Vec<_> = snapshot.files.values().filter(is_new).collect();
        let reports = self.read_reports(&snapshot, &files).await?;
        // A new process has scanned nothing, so it saves the version at once.
        let must_save = self.scanned_version == 0 || snapshot.version >= saved_version + MAX_UNSAVED_VERSIONS;
        let build = |newest: &Snapshot| {
            let mut transaction = Transaction::default();
            for (probe, minutes) in &reports.probes {
                let key = format!("{PROBE_PREFIX}{probe}");
                let marker_count = transaction.markers.len();
                let mut merge_marker = |key: String, new: &TimeRangeSet| -> Result<TimeRangeSet> {
                    let stored: TimeRangeSet = newest.get_marker(&key)?.unwrap_or_default();
                    let merged: TimeRangeSet = stored.iter().chain(new.iter()).collect();
                    if merged != stored {
                        transaction.set_marker(key, &merged);
                    }
                    Ok(merged)
                };
                let merged = ProbeMinutes {
                    reported: merge_marker(key.clone(), &minutes.reported)?,
                    started: merge_marker(format!("{START_PREFIX}{probe}"), &minutes.started)?,
                };
                if transaction.markers.len() > marker_count {
                    transaction.set_loss(&key, &merged.compute_loss());
                }
            }
            for (day, minutes) in &reports.lossy_minutes {
                let source = format!("{REPORTED_LOSS_PREFIX}{}", time::date_time(*day).date_naive());
                let stored = newest.get_loss(&source)?;
                if !minutes.difference(&stored).is_empty() {
                    transaction.set_loss(&source, &stored.iter().chain(minutes.iter()).collect());
                }
            }
            if must_save || !transaction.markers.is_empty() {
                transaction.set_marker(VERSION_MARKER, snapshot.version);
            }
            Ok(transaction)
        };
        self.records.commit(build).await?;
        self.scanned_version = snapshot.version;
        Ok(())
    }

    /// Reads the `health` records in `files`. Records dated in the future are ignored.
    async fn read_reports(&self, snapshot: &Snapshot, files: &[&DataFile]) -> Result<HealthReports> {
        let past = TimeRange::new(Micros::MIN, time::now() + MAX_CLOCK_SKEW);
        let rows = self.records.read_files(&snapshot.layout, files.iter().copied(), past)?;
        let rows = rows.filter(ident("type").eq(lit("health")))?.select([
            ident("probe"),
            ident("time"),
            ident("capture_started"),
            ident("packets_lost").gt(lit(0)).or(ident("records_lost").gt(lit(0))),
        ])?;
        let (mut batches, mut reports) = (rows.execute_stream().await?, HealthReports::default());
        while let Some(batch) = batches.try_next().await? {
            let probes = cast(batch.column(0), &DataType::Utf8)?;
            let times = batch.column(1).as_primitive::<TimestampMicrosecondType>().values();
            let starts = batch.column(2).as_boolean();
            for (&time, _) in times.iter().zip(batch.column(3).as_boolean()).filter(|(_, loss)| *loss == Some(true)) {
                let minutes = reports.lossy_minutes.entry(time::floor(time, DAY)).or_default();
                minutes.insert(TimeRange::containing(time, MINUTE));
            }
            for ((probe, &time), is_start) in probes.as_string::<i32>().iter().zip(times).zip(starts) {
                let minutes = reports.probes.entry(probe.unwrap_or_default().into()).or_default();
                minutes.reported.insert(TimeRange::containing(time, MINUTE));
                if is_start == Some(true) {
                    minutes.started.insert(TimeRange::containing(time, MINUTE));
                }
            }
        }
        Ok(reports)
    }
}
