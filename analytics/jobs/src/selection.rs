//! Choosing the windows of a job's next run.

use std::collections::BTreeMap;

use anyhow::Result;
use tapline_analytics_store::time::{Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{DataFile, REPAIR_LOSS_SOURCE};

use crate::definition::Incremental;
use crate::input::{intersect, is_static};
use crate::job::{Job, View};
use crate::progress::Progress;
use crate::restoration::RestorationPlan;

/// A month of five-minute windows fits.
const MAX_WINDOWS_PER_RUN: usize = 10_000;
/// How many queries' worth of rows a run of an appending job takes. A window that closes meanwhile waits for the run.
const APPENDING_QUERIES_PER_RUN: u64 = 4;

pub enum Action {
    /// With `new_files`, the stored rows reflect all other files of the input.
    Compute {
        new_files: Option<Vec<DataFile>>,
    },
    Restore(RestorationPlan),
    /// The input cannot be restored. With `is_outdated`, it has rows or loss that the stored rows do not reflect.
    Skip {
        is_outdated: bool,
    },
}

pub struct Selection {
    /// In the order of selection. Only a batched job computes several.
    pub windows: Vec<TimeRange>,
    pub action: Action,
}

/// What decides whether two windows can share a run.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Has the version of the input that the stored rows reflect, if only new files need to be read.
    Compute(Option<u64>),
    Skip {
        is_outdated: bool,
        is_open: bool,
    },
}

impl Job {
    /// The stale windows that may run: those that have closed or started, and whose input is not being backfilled.
    pub(super) async fn list_runnable_windows(&self, view: &View, progress: &Progress) -> Result<TimeRangeSet> {
        let started = TimeRangeSet::from_iter([TimeRange::new(Micros::MIN, self.get_runnable_until(view))]);
        let mut runnable = intersect(&progress.stale, &started);
        runnable.extend(intersect(&progress.stale, &progress.backfill).iter());
        let blocked = self.list_upstream_backfill().await?;
        if self.reads_itself()
            && runnable.first_after(Micros::MIN).is_some_and(|first| blocked.first_after(first) == Some(first))
        {
            return Ok(TimeRangeSet::default());
        }
        Ok(runnable.difference(&blocked))
    }

    /// The end of the last window that has closed or, for a provisional job, has rows.
    pub(super) fn get_runnable_until(&self, view: &View) -> Micros {
        let tables = view.inputs.iter().filter(|input| !is_static(input)).chain([&view.output]);
        let max_time = tables.filter_map(|table| table.max_time()).max().filter(|_| self.definition.provisional);
        let started_until = max_time.map(|time| self.calendar.window(time).end);
        started_until.max(self.get_closed_until(view)).unwrap_or(Micros::MIN)
    }

    /// Takes the first of `due_windows`, and the following ones that can share its run.
    pub(super) async fn select_windows(
        &self,
        view: &View,
        progress: &Progress,
        due_windows: impl Iterator<Item = TimeRange>,
        max_query_rows: u64,
    ) -> Result<Option<Selection>> {
        let is_appending = self.definition.incremental == Some(Incremental::Append);
        let max_row_count = max_query_rows * if is_appending { APPENDING_QUERIES_PER_RUN } else { 1 };
        let (mut windows, mut kind, mut row_count) = (Vec::new(), None, 0);
        let (mut new_files, mut lossy_windows) = (BTreeMap::new(), None);
        let damaged = view.output.get_loss(REPAIR_LOSS_SOURCE)?;
        for window in due_windows.take(MAX_WINDOWS_PER_RUN) {
            let mut appended_files = None;
            let window_kind = match self.plan_restoration(view, window).await? {
                Some(plan) if plan.is_empty() => {
                    let has_stored_rows = !view.output.expired.overlaps(window) && !damaged.overlaps(window);
                    let base = progress.find_base_version(window).filter(|_| has_stored_rows);
                    appended_files = base.and_then(|version| view.inputs[0].list_appended_files(version, window));
                    Kind::Compute(base.filter(|_| appended_files.is_some()))
                }
                Some(plan) if windows.is_empty() => {
                    return Ok(Some(Selection { windows: vec![window], action: Action::Restore(plan) }));
                }
                Some(_) => break,
                None => {
                    if lossy_windows.is_none() {
                        lossy_windows = Some(self.list_lossy_windows(view).await?);
                    }
                    // An upstream job's backfill modifies windows without adding to what the stored rows reflect.
                    let is_late = !progress.backfill.overlaps(window)
                        || self.producers.is_empty()
                        || lossy_windows.as_ref().is_some_and(|lossy| lossy.overlaps(window));
                    let is_outdated = is_late && progress.outdated.overlaps(window);
                    Kind::Skip { is_outdated, is_open: progress.open.overlaps(window) }
                }
            };
            row_count += match &appended_files {
                Some(files) => estimate_row_count(files.iter().copied(), window) + self.count_merged_rows(view, window),
                None => view.inputs.iter().map(|input| estimate_row_count(input.files_in(window), window)).sum(),
            };
            let can_share =
                (self.definition.is_batched || matches!(window_kind, Kind::Skip { .. })) && !self.reads_itself();
            if !windows.is_empty() && !(can_share && kind == Some(window_kind) && row_count <= max_row_count) {
                break;
            }
            new_files.extend(appended_files.into_iter().flatten().map(|file| (&file.path, file)));
            kind = Some(window_kind);
            windows.push(window);
        }
        let action = kind.map(|kind| match kind {
            Kind::Compute(base) => {
                Action::Compute { new_files: base.map(|_| new_files.into_values().cloned().collect()) }
            }
            Kind::Skip { is_outdated, .. } => Action::Skip { is_outdated },
        });
        Ok(action.map(|action| Selection { windows, action }))
    }

    fn count_merged_rows(&self, view: &View, window: TimeRange) -> u64 {
        let is_merging = self.definition.incremental == Some(Incremental::Merge);
        estimate_row_count(view.output.files_in(window).filter(|_| is_merging), window)
    }
}

/// Assumes that the rows of each file are spread evenly over its time range.
fn estimate_row_count<'a>(files: impl Iterator<Item = &'a DataFile>, window: TimeRange) -> u64 {
    let get_duration = |time_range: TimeRange| (time_range.end - time_range.start) as f64;
    let get_share =
        |file: &DataFile| file.time_range.intersect(window).map_or(0.0, get_duration) / get_duration(file.time_range);
    files.map(|file| (file.rows as f64 * get_share(file)) as u64).sum()
}
