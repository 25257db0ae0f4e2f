//! Which windows a job has yet to run. This is a marker of the output table, so it commits with the rows.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{REPAIR_LOSS_SOURCE, Snapshot, Store, Table, Transaction};

use super::definition::StoredDefinition;
use super::fingerprint::compute_format_1_fingerprint;
use super::input::{intersect, is_static};
use super::job::{Job, View, align_to_windows};

pub const MARKER: &str = "job";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub fingerprint: String,
    pub period: Micros,
    /// For each input, the version up to which its modifications are in `stale` or processed.
    pub inputs: BTreeMap<String, u64>,
    /// Windows that have to run.
    pub stale: TimeRangeSet,
    /// The stale windows whose rows lack a modification of the input, as opposed to one of the job's definition.
    #[serde(default)]
    pub outdated: TimeRangeSet,
    /// The stale windows that have not run since the job was added or changed. Downstream jobs wait for them, so that
    /// they do not replace their rows with partial ones, and they do not hold back the watermark.
    #[serde(default, skip_serializing_if = "TimeRangeSet::is_empty")]
    pub backfill: TimeRangeSet,
    /// For an incremental job, stale windows by the version of the input that their rows reflect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub base_versions: Vec<(u64, TimeRangeSet)>,
    /// Windows whose rows are provisional.
    pub open: TimeRangeSet,
    /// How many runs were skipped because retention had removed some of their input.
    pub skipped: u64,
    pub failing: bool,
    pub last_error: Option<String>,
}

impl Progress {
    pub fn read(snapshot: &Snapshot) -> Result<Option<Self>> {
        snapshot.get_marker(MARKER)
    }

    pub fn find_base_version(&self, window: TimeRange) -> Option<u64> {
        self.base_versions.iter().find(|(_, windows)| windows.overlaps(window)).map(|&(version, _)| version)
    }

    /// Makes `windows` stale. Those that were not stale reflect `base_version`.
    fn add_stale_windows(&mut self, windows: &TimeRangeSet, base_version: Option<u64>) {
        let newly_stale = windows.difference(&self.stale);
        self.stale.extend(newly_stale.iter());
        self.base_versions
            .extend(base_version.filter(|_| !newly_stale.is_empty()).map(|version| (version, newly_stale)));
    }

    fn remove_base_versions(&mut self, windows: &TimeRangeSet) {
        self.base_versions.iter_mut().for_each(|(_, stale)| *stale = stale.difference(windows));
        self.base_versions.retain(|(_, stale)| !stale.is_empty());
    }

    /// Makes `windows` run again on all of their input.
    pub fn invalidate(&mut self, windows: &TimeRangeSet) {
        self.stale.extend(windows.iter());
        self.base_versions.retain(|(_, stale)| intersect(stale, windows).is_empty());
    }

    /// Records that `windows` have run, or were skipped.
    pub fn complete(&mut self, windows: &TimeRangeSet) {
        for set in [&mut self.stale, &mut self.outdated, &mut self.backfill, &mut self.open] {
            *set = set.difference(windows);
        }
        self.remove_base_versions(windows);
    }
}

/// Makes the windows of `time_ranges` run again, if `table` is a job's output.
pub async fn invalidate_windows(table: &Table, time_ranges: &TimeRangeSet) -> Result<()> {
    let build = |output: &Snapshot| {
        let mut transaction = Transaction::default();
        if let Some(mut progress) = Progress::read(output)?.filter(|_| !time_ranges.is_empty()) {
            progress.invalidate(time_ranges);
            transaction.set_marker(MARKER, progress);
        }
        Ok(transaction)
    };
    table.commit(build).await
}

impl Job {
    /// Stores the definition, and makes every window of a new or changed job stale. Old rows stay until they are replaced.
    pub(super) async fn register(&self, store: &Store) -> Result<()> {
        let (view, upstream_backfill) = (self.load_view().await?, self.list_upstream_backfill().await?);
        let mut has_complete_inputs = view.inputs.iter().all(|input| input.expired.is_empty());
        if self.producers.iter().any(|job| job.is_working()) {
            has_complete_inputs &= crate::open_records(store).await?.get_cached_snapshot().await?.expired.is_empty();
        }
        let format_1_fingerprint = compute_format_1_fingerprint(store, &self.definition, &self.zone).await?;
        // Bitmaps cannot be merged with those that are made after their day's ids were damaged.
        let mut damaged_days = TimeRangeSet::default();
        if let Some(ids) = &self.ids {
            damaged_days =
                align_to_windows(&ids.days, &ids.table.get_cached_snapshot().await?.get_loss(REPAIR_LOSS_SOURCE)?);
        }
        let build = |output: &Snapshot| {
            ensure!(super::is_job_output(output)?, "the table {} is not a job's output", self.name());
            let (mut transaction, definition) = (Transaction::default(), StoredDefinition::new(&self.definition));
            if output.get_marker(StoredDefinition::MARKER)?.as_ref() != Some(&definition) {
                transaction.set_marker(StoredDefinition::MARKER, definition);
            }
            let (stored, merged_layout) = (Progress::read(output)?, self.layout.merge_stored_columns(&output.layout)?);
            let is_unchanged = |stored: &Progress| {
                (stored.fingerprint == self.fingerprint || Some(&stored.fingerprint) == format_1_fingerprint.as_ref())
                    && output.layout == merged_layout
                    && !self.is_ahead(&view, stored)
            };
            let written = output.get_modified_since(0);
            if let Some(stored) = stored.as_ref().filter(|stored| is_unchanged(stored)) {
                let mut progress = Progress { fingerprint: self.fingerprint.clone(), ..stored.clone() };
                let damaged_windows = align_to_windows(&self.calendar, &intersect(&written, &damaged_days));
                progress.invalidate(&damaged_windows);
                progress.backfill.extend(damaged_windows.iter());
                if progress != *stored {
                    transaction.set_marker(MARKER, progress);
                }
                return Ok(transaction);
            }
            if let Some(column) = output.layout.find_retyped_column(&self.layout) {
                ensure!(
                    has_complete_inputs,
                    "the column {column} has changed its type, and retention has removed input that old rows would be \
                     recomputed from; give the column or the output a new name"
                );
                (transaction.remove, transaction.modified) = (output.files.keys().cloned().collect(), written.clone());
            }
            // Windows that cannot be recomputed keep their rows, and so the columns that the new SQL lacks.
            let layout = if has_complete_inputs { self.layout.clone() } else { merged_layout };
            transaction.layout = (output.layout != layout).then_some(layout);

            let stale = written.iter().map(|time_range| self.get_dependent_windows(time_range, 1)).collect();
            let mut progress = Progress { stale, ..Progress::default() };
            self.add_input_modifications(&view, &mut progress);
            let runnable = TimeRangeSet::from_iter([TimeRange::new(Micros::MIN, self.get_runnable_until(&view))]);
            progress.backfill = intersect(&progress.stale, &runnable);
            progress.stale.extend(upstream_backfill.iter());
            progress.backfill.extend(upstream_backfill.iter().filter(|_| self.definition.provisional));
            progress.base_versions.clear();
            progress.open = stored.as_ref().map(|stored| stored.open.clone()).unwrap_or_default();
            progress.outdated = stored.map_or_else(TimeRangeSet::default, |mut stored| {
                stored.inputs = progress.inputs.clone().into_iter().chain(stored.inputs).collect();
                self.add_input_modifications(&view, &mut stored);
                stored.outdated
            });
            let (fingerprint, period) = (self.fingerprint.clone(), self.calendar.period());
            transaction.set_marker(MARKER, Progress { fingerprint, period, ..progress });
            Ok(transaction)
        };
        self.output.commit(build).await?;
        let Some(ids) = self.ids.as_ref().filter(|_| !damaged_days.is_empty()) else { return Ok(()) };
        let clear_loss = |_: &Snapshot| {
            let mut transaction = Transaction::default();
            transaction.set_loss(REPAIR_LOSS_SOURCE, &TimeRangeSet::default());
            Ok(transaction)
        };
        ids.table.commit(clear_loss).await
    }

    /// The windows that read input which an upstream job has yet to backfill.
    pub(super) async fn list_upstream_backfill(&self) -> Result<TimeRangeSet> {
        let mut windows = TimeRangeSet::default();
        for (input, table) in self.definition.inputs.iter().zip(&self.inputs) {
            if self.producers.iter().any(|job| job.name() == input.table) {
                let backfill = Progress::read(&*table.get_cached_snapshot().await?)?.unwrap_or_default().backfill;
                windows.extend(backfill.iter().map(|time_range| self.get_dependent_windows(time_range, input.periods)));
            }
        }
        Ok(windows)
    }

    /// Whether `progress` names a version that an input no longer has, as after its restoration from a backup.
    fn is_ahead(&self, view: &View, progress: &Progress) -> bool {
        let mut inputs = self.inputs.iter().zip(&view.inputs);
        inputs.any(|(table, snapshot)| progress.inputs.get(table.name()).is_some_and(|&seen| seen > snapshot.version))
    }

    /// The windows whose last `period_count` periods overlap `time_range`.
    pub(super) fn get_dependent_windows(&self, time_range: TimeRange, period_count: i64) -> TimeRange {
        let last = self.calendar.step(self.calendar.window(time_range.end - 1), period_count - 1);
        self.calendar.window(time_range.start).hull(last)
    }

    fn add_input_modifications(&self, view: &View, progress: &mut Progress) {
        let seen_versions = progress.inputs.clone();
        for (input, snapshot) in self.definition.inputs.iter().zip(&view.inputs) {
            let seen = seen_versions.get(&input.table).copied().unwrap_or(0);
            let modified = snapshot.get_modified_since(seen);
            if !is_static(snapshot) {
                let windows = modified.iter().map(|time_range| self.get_dependent_windows(time_range, input.periods));
                let windows: TimeRangeSet = windows.collect();
                progress.add_stale_windows(&windows, self.get_seen_version(progress));
                progress.outdated.extend(windows.iter());
            } else if !modified.is_empty() {
                // A window without rows can gain some, so this goes by the other inputs too.
                let tables = view.inputs.iter().filter(|other| !is_static(other)).chain([&view.output]);
                let written = tables.flat_map(|table| Vec::from_iter(table.get_modified_since(0).iter())).collect();
                progress.invalidate(&align_to_windows(&self.calendar, &written));
            }
            progress.inputs.insert(input.table.clone(), snapshot.last_modified_version().max(seen));
        }
    }

    /// The end of the last window that every input's watermark has passed.
    pub(super) fn get_closed_until(&self, view: &View) -> Option<Micros> {
        let watermark =
            view.inputs.iter().filter(|input| !is_static(input)).map(|input| input.watermark).min().flatten();
        watermark.map(|watermark| self.calendar.window(watermark).start)
    }

    /// The stored progress, with the inputs' later modifications and the windows that have closed since.
    pub(super) fn compute_progress(&self, view: &View) -> Result<Progress> {
        let mut progress = Progress::read(&view.output)?.unwrap_or_default();
        ensure!(
            progress.fingerprint == self.fingerprint,
            "another instance has started with other SQL or another time zone"
        );
        self.add_input_modifications(view, &mut progress);
        if let Some(closed_until) = self.get_closed_until(view) {
            let closed = TimeRange::new(Micros::MIN, closed_until);
            let closing = progress.open.iter().filter_map(|open| open.intersect(closed)).collect();
            progress.add_stale_windows(&closing, self.get_seen_version(&progress));
        }
        Ok(progress)
    }

    /// The output's watermark once `progress` is committed, if that advances it.
    pub(super) fn compute_watermark(&self, view: &View, progress: &Progress) -> Option<Micros> {
        let closed_until = self.get_closed_until(view)?;
        let first_stale =
            progress.stale.difference(&progress.backfill).first_after(view.output.watermark.unwrap_or(Micros::MIN));
        let watermark = closed_until.min(first_stale.unwrap_or(closed_until));
        Some(watermark).filter(|&watermark| Some(watermark) > view.output.watermark)
    }

    /// The earliest time of `table` that this job has yet to read, which retention must keep.
    pub async fn get_earliest_required_time(&self, table: &str, include_open_windows: bool) -> Result<Option<Micros>> {
        let view = self.load_view().await?;
        let progress = self.compute_progress(&view)?;
        let first_open = progress.open.first_after(Micros::MIN).filter(|_| include_open_windows);
        let Some(first) = progress.stale.first_after(Micros::MIN).into_iter().chain(first_open).min() else {
            return Ok(None);
        };
        let is_restoring = self.is_restoring.load(Ordering::Relaxed);
        if is_restoring && self.depends_on(table) {
            return Ok(Some(Micros::MIN));
        }
        let inputs = self.list_input_ranges(&view, self.calendar.window(first));
        Ok(inputs.iter().filter(|input| input.table.name() == table).map(|input| input.time_range.start).min())
    }

    /// The newest version of `table` whose files may be merged without hiding new rows from this job among old ones.
    pub async fn get_consumed_version(&self, table: &str) -> Result<Option<u64>> {
        if self.definition.incremental.is_none() || self.inputs[0].name() != table {
            return Ok(None);
        }
        let view = self.load_view().await?;
        let progress = self.compute_progress(&view)?;
        let oldest = progress.base_versions.iter().map(|&(version, _)| version).min();
        // A job that keeps failing must not stop compaction.
        Ok(oldest.or(Some(view.inputs[0].version)).filter(|_| !progress.failing))
    }

    /// For an incremental job, the version of its input that its up-to-date windows reflect.
    fn get_seen_version(&self, progress: &Progress) -> Option<u64> {
        self.definition.incremental.map(|_| progress.inputs.get(self.inputs[0].name()).copied().unwrap_or(0))
    }

    /// Whether the job reads `table`, directly or through other jobs.
    fn depends_on(&self, table: &str) -> bool {
        self.inputs.iter().any(|input| input.name() == table) || self.producers.iter().any(|job| job.depends_on(table))
    }

    /// The longest duration of `table` that one window reads.
    pub fn get_input_duration(&self, table: &str) -> Micros {
        let inputs = self.definition.inputs.iter().filter(|input| input.table == table).map(|input| input.periods);
        let own_periods = (self.reads_itself() && self.name() == table).then_some(2);
        inputs.chain(own_periods).max().unwrap_or(0) * self.calendar.period()
    }
}
