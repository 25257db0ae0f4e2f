//! Starts, runs and finishes the workers together with the session table's thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use tapline_aaa::Service;
use tapline_dpi::RecordCounts;
use tapline_exporter::{Exporter, Writer};
use tapline_record::{Record, Timestamp};

use super::handoff::Handoff;
use super::source::LiveSource;
use super::worker::{LiveRouter, LiveWorker, StopMode};
use crate::config::WorkerConfig;
use crate::output::ControlRecordWriter;
use crate::stats::SharedStats;
use crate::sync::lock;
use crate::thread::{join_worker, spawn_worker};
use crate::worker::Worker;

pub(super) fn read_wall_clock() -> Timestamp {
    Timestamp::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Writes `session` records on the session table's thread.
pub struct SessionRecordWriter {
    writer: ControlRecordWriter<Writer>,
    counts: Arc<Mutex<RecordCounts>>,
}

impl tapline_aaa::Output for SessionRecordWriter {
    fn record(&mut self, record: &Record) {
        self.writer.write(record);
    }

    fn tick(&mut self, _: Timestamp) {
        self.writer.sink.tick();
        *lock(&self.counts) = self.writer.counts();
    }
}

pub struct LiveProbe {
    pub stats: Arc<SharedStats>,
    pub(super) config: WorkerConfig,
    pub(super) workers: Vec<LiveWorker>,
    pub(super) sessions: Service<SessionRecordWriter>,
}

impl LiveProbe {
    pub fn start<E>(
        config: &WorkerConfig,
        exporter: &Exporter,
        start_sessions: impl FnOnce(SessionRecordWriter) -> Result<Service<SessionRecordWriter>, E>,
    ) -> Result<Self, E> {
        let session_records = Arc::<Mutex<RecordCounts>>::default();
        let writer = ControlRecordWriter::new(config, exporter.create_writer());
        let sessions = start_sessions(SessionRecordWriter { writer, counts: session_records.clone() })?;
        let dns_answers = config.create_dns_answers();
        let create_worker = |handoff| {
            let mut worker = Worker::new(config, sessions.subscribers(), exporter.create_writer());
            worker.engine.share_dns_answers(dns_answers.clone());
            let signalling_ports = config.signalling_ports.clone();
            LiveWorker::new(config, worker, LiveRouter { signalling_ports, signalling: sessions.queue(), handoff })
        };
        let workers: Vec<_> =
            Handoff::connect_workers(config.worker_count, config.engine.budget).map(create_worker).collect();
        let stats = Arc::new(SharedStats {
            started_at: Instant::now(),
            workers: workers.iter().map(|worker| worker.stats.clone()).collect(),
            capture: Mutex::default(),
            session_records,
            health_records: Mutex::default(),
            signalling: sessions.queue(),
            export: exporter.monitor(),
        });
        Ok(Self { stats, config: config.clone(), workers, sessions })
    }

    /// Runs each worker on its source, and `supervise` on the calling thread. Once that has returned, a worker stops
    /// when its source is empty. The argument of `supervise` is set if a worker fails.
    pub fn run_workers<S: LiveSource>(
        &mut self,
        sources: &mut [S],
        supervise: impl FnOnce(&AtomicBool) -> Result<(), S::Error>,
    ) -> Result<(), S::Error> {
        self.run_phase(sources, LiveWorker::run, |has_failed| (StopMode::WhenEmpty, supervise(has_failed)))
    }

    /// Runs `work` for each worker and its source, and `supervise`, which returns how they stop. Afterwards no worker
    /// has a packet for another.
    pub(super) fn run_phase<S: Send, E: Send>(
        &mut self,
        sources: &mut [S],
        work: impl Fn(&mut LiveWorker, &mut S, &OnceLock<StopMode>) -> Result<(), E> + Sync,
        supervise: impl FnOnce(&AtomicBool) -> (StopMode, Result<(), E>),
    ) -> Result<(), E> {
        let (stop, has_failed, work) = (&OnceLock::new(), &AtomicBool::new(false), &work);
        self.workers.iter().for_each(LiveWorker::mark_source_started);
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (index, (worker, source)) in self.workers.iter_mut().zip(sources).enumerate() {
                threads.push(spawn_worker(scope, index, &self.config.cpus, move || {
                    let result = work(worker, source, stop).inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
                    worker.drain_handoff();
                    result
                }));
            }
            let (mode, result) = supervise(has_failed);
            stop.get_or_init(|| mode);
            threads.into_iter().map(join_worker).fold(result, Result::and)
        })
    }

    /// Applies and stores the remaining signalling, then writes every record. Returns the workers, since freeing their
    /// tables can take seconds, and the result of storing the sessions.
    pub fn finish(mut self) -> (Vec<LiveWorker>, Result<(), tapline_aaa::Error>) {
        let (SessionRecordWriter { mut writer, counts }, store_result) = self.sessions.stop();
        writer.sink.flush();
        *lock(&counts) = writer.counts();
        std::thread::scope(|scope| {
            for (index, worker) in self.workers.iter_mut().enumerate() {
                spawn_worker(scope, index, &self.config.cpus, || worker.finish());
            }
        });
        (self.workers, store_result)
    }
}
