//! The work that follows from rows in the store: jobs, sinks, retention and maintenance.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tapline_analytics_ingest::{TableWriter, receipts};
use tapline_analytics_jobs::engine::Engine;
use tapline_analytics_jobs::{self as jobs, HealthGapDetector, Job, RefreshPolicy, RunQueue, Runner};
use tapline_analytics_sinks::{Sink, Target};
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::{self, Micros};
use tapline_analytics_store::{Conflict, Table};
use tapline_analytics_subscribers::{Reconciler, reconcile_records};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use crate::cpu_times::CpuTimes;
use crate::progress_bar::ProgressBar;
use crate::retention::Retention;

/// Sources that have received no rows for this long are idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// After this long without rows, retention no longer waits for open windows to close.
const OPEN_WINDOW_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// How often the store is polled for other instances' commits.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(15);
const ORPHAN_SCAN_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const RECONCILIATION_TASK: &str = "reconciliation";
const HEALTH_TASK: &str = "checking for missing health records";

#[derive(Debug, Default)]
pub struct Settings {
    pub jobs: jobs::Settings,
    pub retention: Retention,
    /// How long a file outlives its removal from a table, for the queries that are reading it.
    pub keep_replaced: Micros,
    pub sinks: Vec<Target>,
}

pub struct Pipeline {
    pub records: TableWriter,
    engine: Engine,
    jobs: Vec<Arc<Job>>,
    /// The tables that jobs read and do not write.
    sources: Vec<Arc<Table>>,
    health_gap_detector: Mutex<HealthGapDetector>,
    settings: Settings,
}

#[derive(Clone, Copy)]
struct MaintenanceOptions {
    /// Whether retention keeps the input of open windows, which may receive more rows.
    keep_open_windows: bool,
    delete_orphan_files: bool,
}

impl Pipeline {
    /// Validates the settings and the jobs. Other tables that jobs read must have been declared.
    pub async fn prepare(engine: Engine, records: TableWriter, settings: Settings) -> Result<Self> {
        let store = &engine.store;
        let sink_tables = settings.sinks.iter().map(|sink| sink.table.as_str());
        let required_tables: Vec<_> = sink_tables.chain(settings.retention.0.keys().map(String::as_str)).collect();
        let jobs = jobs::prepare(store, &settings.jobs, &required_tables).await?;
        for name in settings.sinks.iter().map(|sink| &sink.table) {
            store.get_table(name).await?.with_context(|| format!("there is no table {name} to mirror"))?;
        }
        settings.retention.prepare(store, &jobs).await?;
        let mut seen: BTreeSet<_> = jobs.iter().map(|job| job.name()).collect();
        let sources =
            jobs.iter().flat_map(|job| &job.inputs).filter(|input| seen.insert(input.name())).cloned().collect();
        let health_gap_detector = Mutex::new(HealthGapDetector::new(records.table.clone()));
        Ok(Self { records, engine, jobs, sources, health_gap_detector, settings })
    }

    pub fn get_sink_targets(&self) -> &[Target] {
        &self.settings.sinks
    }

    async fn create_sinks(&self) -> Result<Vec<Sink>> {
        let mut sinks = Vec::new();
        for target in &self.settings.sinks {
            let table = self.engine.store.get_table(&target.table).await?.context("a sink's table was deleted")?;
            let store_id = self.records.table.get_cached_snapshot().await?.id.clone();
            sinks.push(Sink::new(target.clone(), table, store_id));
        }
        Ok(sinks)
    }

    /// Brings everything up to date once. A task that fails is logged and does not stop the others. Returns whether all
    /// succeeded.
    pub async fn run_once(&self) -> Result<bool> {
        let mut is_success = true;
        let mut check_result = |task: &str, result: Result<()>| {
            if let Err(error) = result {
                tracing::error!("{task}: {}", format_error(&error));
                is_success = false;
            }
        };
        let mut cpu_times = CpuTimes::start();
        check_result(HEALTH_TASK, self.detect_health_gaps().await);
        cpu_times.charge("health");
        check_result(RECONCILIATION_TASK, reconcile_records(&self.engine.store).await.map(drop));
        cpu_times.charge(RECONCILIATION_TASK);
        let (mut progress_bar, queue) = (ProgressBar::default(), RunQueue::default());
        for (index, job) in self.jobs.iter().enumerate() {
            let mut runner = Runner::new(job.clone(), self.engine.clone(), queue.clone());
            let run_all_windows = async {
                let initial_backlog = runner.get_backlog().await?.max(1) as f64;
                loop {
                    let job_fraction = (1.0 - runner.get_backlog().await? as f64 / initial_backlog).max(0.0);
                    progress_bar.show_progress(job.name(), (index as f64 + job_fraction) / self.jobs.len() as f64);
                    if !runner.run_next_windows(RefreshPolicy::Immediate).await? {
                        return Ok(());
                    }
                }
            };
            let result = run_all_windows.await;
            progress_bar.erase();
            cpu_times.charge(job.name());
            check_result(&job.definition.file, result);
        }
        for mut sink in self.create_sinks().await? {
            check_result(&format!("the sink {}", sink.target), sink.catch_up().await);
        }
        let options = MaintenanceOptions { keep_open_windows: false, delete_orphan_files: true };
        cpu_times.charge("sinks");
        check_result("maintenance", self.maintain_tables(options, &mut cpu_times).await);
        tracing::debug!("CPU seconds of each table's job and maintenance: {cpu_times}");
        Ok(is_success)
    }

    /// Keeps everything up to date while `is_leader` is set, until the tasks are dropped.
    pub async fn spawn(self: &Arc<Self>, is_leader: &Arc<AtomicBool>, tasks: &mut JoinSet<()>) -> Result<()> {
        let create_task = |name: String| LeaderTask {
            name,
            is_leader: is_leader.clone(),
            is_failing: false,
            commits: self.engine.store.subscribe_to_commits(),
        };
        let queue = RunQueue::default();
        for job in &self.jobs {
            let (pipeline, mut task) = (self.clone(), create_task(job.definition.file.clone()));
            let (mut runner, mut timer) =
                (Runner::new(job.clone(), self.engine.clone(), queue.clone()), IdleTimer::default());
            tasks.spawn(async move {
                loop {
                    task.wait_for_leadership().await;
                    let run = async {
                        let is_idle = timer.get_idle_time(&pipeline.sources).await? >= IDLE_TIMEOUT;
                        runner.run_next_windows(if is_idle { RefreshPolicy::Idle } else { RefreshPolicy::Busy }).await
                    };
                    task.wait_for_next_run(run.await).await;
                }
            });
        }
        for mut sink in self.create_sinks().await? {
            let mut task = create_task(format!("the sink {}", sink.target));
            tasks.spawn(async move {
                loop {
                    task.wait_for_leadership().await;
                    task.wait_for_next_run(sink.catch_up().await.map(|()| false)).await;
                }
            });
        }
        let (mut reconciler, mut task) =
            (Reconciler::new(self.engine.store.clone()), create_task(RECONCILIATION_TASK.into()));
        tasks.spawn(async move {
            loop {
                task.wait_for_leadership().await;
                task.wait_for_next_run(reconciler.run_next_pass().await.map(|()| false)).await;
            }
        });
        let (pipeline, mut task) = (self.clone(), create_task(HEALTH_TASK.into()));
        tasks.spawn(async move {
            loop {
                task.wait_for_leadership().await;
                task.wait_for_next_run(pipeline.detect_health_gaps().await.map(|()| false)).await;
            }
        });
        let (pipeline, mut task, mut timer) = (self.clone(), create_task("maintenance".into()), IdleTimer::default());
        tasks.spawn(async move {
            let mut next_orphan_scan = Instant::now();
            loop {
                task.wait_for_leadership().await;
                let delete_orphan_files = Instant::now() >= next_orphan_scan;
                if delete_orphan_files {
                    next_orphan_scan = Instant::now() + ORPHAN_SCAN_INTERVAL;
                }
                let run = async {
                    let keep_open_windows = timer.get_idle_time(&pipeline.sources).await? < OPEN_WINDOW_TIMEOUT;
                    let options = MaintenanceOptions { keep_open_windows, delete_orphan_files };
                    pipeline.maintain_tables(options, &mut CpuTimes::start()).await
                };
                task.wait_for_next_run(run.await.map(|()| true)).await;
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        });
        Ok(())
    }

    async fn detect_health_gaps(&self) -> Result<()> {
        self.health_gap_detector.lock().await.update_loss().await
    }

    /// A table that fails does not stop the others. Returns the first error.
    async fn maintain_tables(&self, options: MaintenanceOptions, cpu_times: &mut CpuTimes) -> Result<()> {
        let mut result = Ok(());
        for name in self.engine.store.list_tables().await? {
            result =
                result.and(self.maintain_table(&name, options).await.with_context(|| format!("in the table {name}")));
            cpu_times.charge(&name);
        }
        result
    }

    async fn maintain_table(&self, name: &str, options: MaintenanceOptions) -> Result<()> {
        let Some(table) = self.engine.store.get_table(name).await? else { return Ok(()) };
        let results = [
            self.apply_retention(&table, options.keep_open_windows).await,
            table.upgrade_format().await,
            self.compact_table(&table).await,
            table.vacuum(self.settings.keep_replaced).await,
            table.checkpoint().await,
            if options.delete_orphan_files { table.delete_orphan_files().await } else { Ok(()) },
        ];
        // A step that met a conflict runs again in the next round.
        results.into_iter().filter_map(Result::err).find(|error| !error.is::<Conflict>()).map_or(Ok(()), Err)
    }

    /// Leaves the files that an incremental job has yet to read, which it could not tell from older rows once merged.
    async fn compact_table(&self, table: &Table) -> Result<()> {
        let mut version = u64::MAX;
        for job in &self.jobs {
            version = version.min(job.get_consumed_version(table.name()).await?.unwrap_or(version));
        }
        table.compact_up_to(version).await
    }

    async fn apply_retention(&self, table: &Table, keep_open_windows: bool) -> Result<()> {
        let Settings { retention, sinks, .. } = &self.settings;
        let snapshot = table.get_cached_snapshot().await?;
        if table.name() == self.records.table.name() {
            // A `health` record that expired unread would look like a gap.
            self.detect_health_gaps().await?;
        }
        if table.name() == receipts::TABLE {
            receipts::expire_receipts(&self.engine.store, table, time::now()).await?;
        }
        let row_count = retention.apply(table, &snapshot, &self.jobs, sinks, keep_open_windows).await?;
        if row_count > 0 {
            tracing::info!("retention removed {row_count} rows from {}", table.name());
        }
        if let Some(cutoff) = retention.get_cutoff(table.name()).filter(|_| table.name() == self.records.table.name()) {
            jobs::expire_working_tables(&self.engine.store, &self.jobs, cutoff).await?;
        }
        Ok(())
    }
}

/// Scheduling and error logging for a task that only the leader runs.
struct LeaderTask {
    name: String,
    is_leader: Arc<AtomicBool>,
    is_failing: bool,
    commits: watch::Receiver<()>,
}

impl LeaderTask {
    async fn wait_for_leadership(&mut self) {
        while !self.is_leader.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.commits.mark_unchanged();
    }

    /// `result` is that of the last run: true if more work may be pending.
    async fn wait_for_next_run(&mut self, result: Result<bool>) {
        if std::mem::replace(&mut self.is_failing, result.is_err()) && result.is_ok() {
            tracing::info!("{}: recovered", self.name);
        }
        match result {
            Ok(true) => {}
            Ok(false) => _ = tokio::time::timeout(POLL_INTERVAL, self.commits.changed()).await,
            Err(error) => {
                tracing::warn!("{}: {}; retrying", self.name, format_error(&error));
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// The sum of the sources' last modified versions, and when it last changed.
#[derive(Default)]
struct IdleTimer(Option<(u64, Instant)>);

impl IdleTimer {
    async fn get_idle_time(&mut self, sources: &[Arc<Table>]) -> Result<Duration> {
        let mut version_sum = 0;
        for source in sources {
            version_sum += source.get_cached_snapshot().await?.last_modified_version();
        }
        self.0 = self.0.filter(|&(seen, _)| seen == version_sum);
        Ok(self.0.get_or_insert((version_sum, Instant::now())).1.elapsed())
    }
}
