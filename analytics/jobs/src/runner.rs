//! Running a job's windows when they are due.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter::successors;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::{self, Micros, TimeRange, TimeRangeSet, rfc3339};
use tapline_analytics_store::{Conflict, Snapshot, Transaction};

use crate::engine::Engine;
use crate::input::{get_hull, intersect};
use crate::job::{Job, View};
use crate::progress::{MARKER, Progress};
use crate::run_queue::{Rank, RunQueue};
use crate::selection::{Action, Selection};
use crate::window::StagedWindows;

/// The source of a working table's loss in windows that omit late rows.
const SKIPPED_LOSS_SOURCE: &str = "skipped";
/// A window waits one second before its next run for each this many rows that it read, up to the job's `refresh`.
const ROWS_PER_DELAY_SECOND: u32 = 1000;
const MIN_BUSY_DELAY: Duration = Duration::from_secs(2);
/// While the sources are idle, a window waits this many times the duration of its last run.
const IDLE_DELAY_FACTOR: u32 = 4;

/// How soon a window that has already run runs again. A window that closes never waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefreshPolicy {
    /// Rows are arriving, so each run would soon be out of date.
    Busy,
    /// No rows have arrived recently.
    Idle,
    Immediate,
}

/// The earliest next run of a window under each [`RefreshPolicy`].
#[derive(Clone, Copy)]
struct Backoff {
    busy_until: Instant,
    idle_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    NewestFirst,
    /// One window at a time.
    OldestFirst,
}

pub struct Runner {
    job: Arc<Job>,
    engine: Engine,
    queue: RunQueue,
    /// By the start of the window.
    backoffs: HashMap<Micros, Backoff>,
}

impl Runner {
    pub fn new(job: Arc<Job>, engine: Engine, queue: RunQueue) -> Self {
        Self { job, engine, queue, backoffs: HashMap::new() }
    }

    /// Runs the next windows that are due. Returns false if there are none. An error is also stored for `jobs` to show.
    pub async fn run_next_windows(&mut self, policy: RefreshPolicy) -> Result<bool> {
        let order = if self.job.reads_itself() { Order::OldestFirst } else { Order::NewestFirst };
        let mut result = self.try_run_next_windows(policy, order).await;
        if order == Order::NewestFirst && result.as_ref().is_err_and(|error| !error.is::<Conflict>()) {
            // A window that fails must not block the older ones.
            result = self.try_run_next_windows(policy, Order::OldestFirst).await;
        }
        match result {
            Err(error) if error.is::<Conflict>() => self.job.output.load_snapshot().await.map(|_| true),
            Err(error) => {
                let message = format_error(&error);
                // If this commit fails too, the first error is the one to report.
                let _ = self.job.output.commit(|output| self.record_failure(output, &message)).await;
                Err(error)
            }
            result => result,
        }
    }

    /// The total duration of the windows that have yet to run.
    pub async fn get_backlog(&self) -> Result<Micros> {
        let view = self.job.load_view().await?;
        let windows = self.job.list_runnable_windows(&view, &self.job.compute_progress(&view)?).await?;
        Ok(windows.iter().map(|time_range| time_range.end - time_range.start).sum())
    }

    fn record_failure(&self, output: &Snapshot, message: &str) -> Result<Transaction> {
        let mut transaction = Transaction::default();
        if let Some(mut progress) = Progress::read(output)?
            && progress.fingerprint == self.job.fingerprint
            && !(progress.failing && progress.last_error.as_ref().is_some_and(|error| error.ends_with(message)))
        {
            progress.failing = true;
            progress.last_error = Some(format!("{}: {message}", rfc3339(time::floor(time::now(), time::SECOND))));
            transaction.set_marker(MARKER, progress);
        }
        Ok(transaction)
    }

    async fn try_run_next_windows(&mut self, policy: RefreshPolicy, order: Order) -> Result<bool> {
        let job = self.job.clone();
        let (view, mut progress, selection) = self.select_due_windows(policy, order).await?;
        let (mut staged, mut windows, mut skipped) = (StagedWindows::default(), TimeRangeSet::default(), None);
        if let Some(Selection { windows: selected, action }) = selection {
            windows = selected.iter().copied().collect();
            let (hull, closed_until) = (get_hull(&windows), job.get_closed_until(&view));
            let is_history = Some(job.calendar.window(hull.end).end) <= closed_until;
            let rank = Rank { is_history, priority: Reverse(job.definition.priority) };
            let _permit = self.queue.acquire_permit(rank).await;
            let describe_window = || format!("in the window from {}", rfc3339(hull.start));
            match action {
                Action::Restore(plan) => {
                    return job.restore_inputs(&self.engine, plan).await.with_context(describe_window).map(|()| true);
                }
                Action::Compute { new_files } => {
                    let start = Instant::now();
                    let result = job.compute_windows(&self.engine, &view, &windows, new_files.as_deref()).await;
                    staged = result.with_context(describe_window)?;
                    self.set_backoff(&selected, start, staged.input_row_count);
                    progress
                        .stale
                        .extend((staged.has_rows && job.reads_itself()).then(|| job.calendar.window(hull.end)));
                }
                Action::Skip { is_outdated } => {
                    let (name, start, end) = (job.name(), rfc3339(hull.start), rfc3339(hull.end));
                    tracing::warn!("{name} does not recompute {start} to {end}: retention has removed its input");
                    progress.skipped += selected.len() as u64;
                    skipped = Some((is_outdated, intersect(&windows, &progress.backfill)));
                    if !job.is_working() && (is_outdated || progress.open.overlaps(selected[0])) {
                        let result = job.flag_windows(&self.engine, &view, &windows, is_outdated).await;
                        staged = result.with_context(describe_window)?;
                    }
                }
            }
            progress.complete(&windows);
            let open = TimeRange::new(closed_until.unwrap_or(Micros::MIN), Micros::MAX);
            progress
                .open
                .extend(windows.iter().filter_map(|window| window.intersect(open)).filter(|_| !job.is_working()));
            progress.failing = false;
        }

        let watermark = job.compute_watermark(&view, &progress);
        if windows.is_empty() && watermark.is_none() {
            return Ok(false);
        }
        let stored = Progress::read(&view.output)?;
        let build = |output: &Snapshot| {
            ensure!(Progress::read(output)? == stored, Conflict);
            ensure!(output.last_modified_version() == view.output.last_modified_version(), Conflict);
            let mut transaction = Transaction { watermark, ..staged.build_transaction(&view, output)? };
            // Jobs that read a working table take their loss from its input, so they run although no row has changed.
            let is_modified = match &skipped {
                Some((is_outdated, backfill)) if job.is_working() => {
                    // These rows are missing, or belong to another definition.
                    transaction.expired = backfill.clone();
                    if *is_outdated {
                        let loss = output.get_loss(SKIPPED_LOSS_SOURCE)?.iter().chain(windows.iter()).collect();
                        transaction.set_loss(SKIPPED_LOSS_SOURCE, &loss);
                    }
                    *is_outdated
                }
                _ => staged.has_rows || job.is_working(),
            };
            transaction.modified.extend(windows.iter().filter(|_| is_modified));
            transaction.set_marker(MARKER, &progress);
            Ok(transaction)
        };
        job.output.commit_files(staged.files.clone(), build).await?;
        Ok(!windows.is_empty())
    }

    async fn select_due_windows(
        &self,
        policy: RefreshPolicy,
        order: Order,
    ) -> Result<(View, Progress, Option<Selection>)> {
        // Read before the view, which then has all rows of the windows that are no longer being backfilled.
        let (job, blocked) = (&self.job, self.job.list_upstream_backfill().await?);
        let view = job.load_view().await?;
        let progress = job.compute_progress(&view)?;
        let runnable = job.list_runnable_windows(&view, &progress).await?.difference(&blocked);
        let (closed_until, now) = (job.get_closed_until(&view), Instant::now());
        let is_due = |window: &TimeRange| {
            let was_open = progress.open.overlaps(*window) || Some(window.end) > view.output.watermark;
            let is_elapsed = |backoff: &Backoff| match policy {
                RefreshPolicy::Busy => backoff.busy_until <= now,
                RefreshPolicy::Idle => backoff.busy_until.min(backoff.idle_until) <= now,
                RefreshPolicy::Immediate => true,
            };
            (was_open && Some(window.end) <= closed_until) || self.backoffs.get(&window.start).is_none_or(is_elapsed)
        };
        let (ranges, calendar) = (Vec::from_iter(runnable.iter()), &job.calendar);
        let due_windows: Box<dyn Iterator<Item = TimeRange> + Send> = match order {
            Order::NewestFirst => Box::new(
                (ranges.iter().rev())
                    .flat_map(|&range| {
                        let find_previous =
                            move |next: &TimeRange| (next.start > range.start).then(|| calendar.step(*next, -1));
                        successors(Some(calendar.window(range.end - 1)), find_previous)
                    })
                    .filter(is_due),
            ),
            Order::OldestFirst => {
                let find_window = |time| runnable.first_after(time).map(|start| calendar.window(start));
                let first = find_window(Micros::MIN);
                let due = successors(first, |window| find_window(window.end)).find(is_due);
                // Each window reads its predecessor, so one that is due makes the earlier ones run.
                Box::new(if job.reads_itself() { due.and(first) } else { due }.into_iter())
            }
        };
        let selection = job.select_windows(&view, &progress, due_windows, self.engine.get_max_query_rows()).await?;
        Ok((view, progress, selection))
    }

    fn set_backoff(&mut self, windows: &[TimeRange], start: Instant, input_row_count: u64) {
        let (now, refresh) = (Instant::now(), Duration::from_micros(self.job.definition.refresh as u64));
        let busy_delay = Duration::from_secs(input_row_count) / ROWS_PER_DELAY_SECOND;
        let busy_until = now + busy_delay.max(MIN_BUSY_DELAY).min(refresh);
        let backoff = Backoff { busy_until, idle_until: now + IDLE_DELAY_FACTOR * (now - start) };
        self.backoffs.retain(|_, backoff| backoff.busy_until > now);
        self.backoffs.extend(windows.iter().map(|window| (window.start, backoff)));
    }
}
