//! Recomputing input that retention or `repair` has removed from an upstream job's output.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use tapline_analytics_store::time::{TimeRange, TimeRangeSet};
use tapline_analytics_store::{Conflict, REPAIR_LOSS_SOURCE, Snapshot};

use crate::engine::Engine;
use crate::input::InputRange;
use crate::job::{Job, View};
use crate::progress::Progress;

impl InputRange<'_> {
    /// The parts that cannot be read: expired ones, and those of a job's output that `repair` removed.
    /// A source's damaged rows never return, so its windows run without them and get `loss`.
    pub fn get_unavailable_ranges(&self) -> Result<TimeRangeSet> {
        let mut damaged = self.snapshot.get_loss(REPAIR_LOSS_SOURCE)?;
        if !damaged.is_empty() && Progress::read(self.snapshot)?.is_none() {
            damaged = TimeRangeSet::default();
        }
        let unavailable = self.snapshot.expired.iter().chain(damaged.iter());
        Ok(unavailable.filter_map(|time_range| time_range.intersect(self.time_range)).collect())
    }
}

/// Windows of upstream jobs, each after those that it reads.
pub type RestorationPlan = Vec<(Arc<Job>, TimeRange)>;

impl Job {
    /// The upstream windows to recompute so that all input of `window` is available. `None` if that is impossible.
    pub(super) fn plan_restoration<'a>(
        &'a self,
        view: &'a View,
        window: TimeRange,
    ) -> BoxFuture<'a, Result<Option<RestorationPlan>>> {
        let plan = async move {
            let mut plan = Vec::new();
            for input in self.list_input_ranges(view, window) {
                let unavailable = input.get_unavailable_ranges()?;
                if unavailable.is_empty() {
                    continue;
                }
                let Some(producer) = self.producers.iter().find(|job| job.name() == input.table.name()) else {
                    return Ok(None);
                };
                let (producer_view, mut time) = (producer.load_view().await?, input.time_range.start);
                while let Some(start) = unavailable.first_after(time) {
                    let producer_window = producer.calendar.window(start);
                    let Some(upstream) = producer.plan_restoration(&producer_view, producer_window).await? else {
                        return Ok(None);
                    };
                    plan.extend(upstream.into_iter().chain([(producer.clone(), producer_window)]));
                    time = producer_window.end;
                }
            }
            Ok(Some(plan))
        };
        plan.boxed()
    }

    pub(super) async fn restore_inputs(&self, engine: &Engine, plan: RestorationPlan) -> Result<()> {
        // Suspends the retention of all upstream tables, which would remove the restored rows before they are read.
        self.is_restoring.store(true, Ordering::Relaxed);
        let restore = async {
            for (producer, window) in plan {
                producer.restore_window(engine, window).await?;
            }
            Ok(())
        };
        let result = restore.await;
        self.is_restoring.store(false, Ordering::Relaxed);
        result
    }

    /// Recomputes an unavailable window. It gets the rows that it had, so downstream jobs and sinks see no modification.
    async fn restore_window(&self, engine: &Engine, window: TimeRange) -> Result<()> {
        let (view, windows) = (self.load_view().await?, TimeRangeSet::from_iter([window]));
        for input in self.list_input_ranges(&view, window) {
            ensure!(input.get_unavailable_ranges()?.is_empty(), Conflict);
        }
        let staged = self.compute_windows(engine, &view, &windows, None).await?;
        let build = |output: &Snapshot| {
            ensure!(output.files_in(window).eq(view.output.files_in(window)), Conflict);
            let mut transaction = staged.build_transaction(&view, output)?;
            // The rows may reflect input that the job's progress does not, so its next run must not add to them.
            if self.definition.incremental.is_some() {
                let mut progress = Progress::read(output)?.unwrap_or_default();
                progress.invalidate(&windows);
                transaction.set_marker(crate::progress::MARKER, progress);
            }
            Ok(transaction)
        };
        self.output.commit_files(staged.files.clone(), build).await
    }
}
