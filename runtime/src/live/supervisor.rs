//! The main thread of a live capture: it polls links and drops, publishes statistics, and orders a takeover
//! or the shutdown.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tapline_capture::live::{self, Capture, DETACH_DELAY, DropCause, RxRingSet};
use tapline_exporter::Exporter;

use super::gaps::GapReporter;
use super::health_records::HealthRecordWriter;
use super::probe::LiveProbe;
use super::takeover::{
    ExitingPredecessor, Offerings, Predecessor, Successor, TakeoverEndpoint, TakeoverError, TakeoverEvent,
    take_restart_loss,
};
use super::worker::{LiveWorker, StopMode};
use crate::metrics::MetricsPublisher;
use crate::output::ControlRecordWriter;
use crate::stats::{CaptureStats, Report, SharedStats};
use crate::sync::lock;

/// The exporter's share of the ten seconds that a shutdown may take.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// Well within the workers' grace period, so that a gap is reported before the records that follow it are emitted.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Forwarding packets to a successor is costly, so its end is polled more often.
const EXPORT_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long after the attribution delay a predecessor's workers have emitted their last epoch.
const EMISSION_LAG: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Warnings that depend on a ratio cover at most this long, so that a healthy past cannot hide a new fault.
const WARNING_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
struct WarningTimer {
    baseline: Report,
    /// The elapsed time before which no warning is logged.
    quiet_until: Duration,
}

impl WarningTimer {
    fn log_if_due(&mut self, report: Report) {
        if report.elapsed < self.quiet_until {
            return;
        }
        if report.log_warnings(&self.baseline) {
            (self.baseline, self.quiet_until) = (report, report.elapsed + WARNING_INTERVAL);
        } else if report.elapsed >= self.baseline.elapsed + WARNING_WINDOW {
            self.baseline = report;
        }
    }
}

pub struct Supervisor<'a> {
    pub capture_config: &'a live::Config,
    /// The name in `health` records.
    pub probe_name: String,
    pub metrics: MetricsPublisher,
    pub takeover: TakeoverEndpoint,
    /// Set it and unpark the supervisor's thread to shut down.
    pub stop: &'a AtomicBool,
}

pub struct CaptureOutcome {
    pub report: Report,
    /// The counts up to which warnings have been logged.
    pub warning_baseline: Report,
    pub capture_result: Result<(), TakeoverError>,
    pub store_result: Result<(), tapline_aaa::Error>,
}

/// A supervisor with open interfaces.
struct RunningCapture<'a> {
    supervisor: Supervisor<'a>,
    capture: Capture,
    stats: Arc<SharedStats>,
    gaps: GapReporter,
    health_records: HealthRecordWriter,
    warnings: WarningTimer,
    predecessor: Option<ExitingPredecessor>,
    /// The packets that were forwarded to successors that then failed.
    abandoned_packet_count: u64,
    /// The packets that arrived between the previous probe's stop and this start.
    restart_loss_count: u64,
}

impl Supervisor<'_> {
    /// Opens the interfaces, or takes them over from `predecessor`, and captures until `stop` is set, something fails
    /// or a successor takes over. An error means that capture did not start.
    pub fn run(
        mut self,
        mut probe: LiveProbe,
        exporter: Exporter,
        predecessor: Option<Predecessor>,
    ) -> Result<CaptureOutcome, TakeoverError> {
        let (stats, writer) = (probe.stats.clone(), ControlRecordWriter::new(&probe.config, exporter.create_writer()));
        let health_records = HealthRecordWriter::new(self.probe_name.clone(), writer, predecessor.is_some());
        let (capture, mut rings, predecessor) = match predecessor {
            Some(predecessor) => {
                predecessor.take_over(&mut probe).map(|(capture, rings, it)| (capture, rings, Some(it)))?
            }
            None => live::open(self.capture_config).map(|(capture, rings)| (capture, rings, None))?,
        };
        let restart_loss_count =
            take_restart_loss(&self.takeover.directory, &self.capture_config.interfaces).unwrap_or(0);
        self.takeover.listen();
        let gaps = GapReporter::new(self.is_signalling_captured().then(|| stats.signalling.clone()));
        let mut running = RunningCapture {
            supervisor: self,
            capture,
            stats: stats.clone(),
            gaps,
            health_records,
            warnings: WarningTimer::default(),
            predecessor,
            abandoned_packet_count: 0,
            restart_loss_count,
        };
        if running.predecessor.is_none() {
            running.begin_service();
        }
        let (description, cpus) = (running.capture.description().join(", "), &probe.config.cpus);
        tracing::info!("capturing on {description}, with workers on CPUs {cpus:?}");

        let (capture_result, successor) = match running.capture_until_replaced(&mut probe, &mut rings) {
            Ok(successor) => (Ok(()), successor),
            Err(error) => (Err(error), None),
        };
        stats.export.set_deadline(Instant::now() + SHUTDOWN_TIMEOUT);
        running.predecessor.iter().for_each(ExitingPredecessor::request_exit);
        running.poll_losses();
        let (workers, store_result) = probe.finish();
        // Their writers are flushed, and freeing millions of sessions one by one would take seconds.
        std::mem::forget(workers);
        successor.into_iter().for_each(Successor::close_streams);
        running.health_records.write_record(&stats);
        let warning_baseline = running.warnings.baseline;
        drop((running, rings));
        let mut report = stats.build_report();
        report.finish_export(exporter);
        Ok(CaptureOutcome { report, warning_baseline, capture_result, store_result })
    }

    fn is_signalling_captured(&self) -> bool {
        !self.capture_config.signalling.trusted_networks.is_empty()
    }
}

impl RunningCapture<'_> {
    /// Returns the successor that has taken over, or `None` after a stop.
    fn capture_until_replaced(
        &mut self,
        probe: &mut LiveProbe,
        rings: &mut [RxRingSet],
    ) -> Result<Option<Successor>, TakeoverError> {
        while let Some(mut successor) = self.capture_until_successor_is_ready(probe, rings)? {
            if let Err(error) = self.export_flows(&mut successor, probe, rings) {
                tracing::warn!(
                    "the takeover failed, and this probe continues without the flows that it had passed on: {error}"
                );
                self.abandoned_packet_count = probe.workers.iter_mut().map(LiveWorker::cancel_export).sum();
                continue;
            }
            probe.workers.iter_mut().for_each(LiveWorker::end_exported_packets);
            let result = successor.commit(self.capture.hand_over(rings), &mut self.supervisor.takeover);
            let process_id = result.inspect_err(|_| {
                self.abandoned_packet_count = probe.workers.iter_mut().map(LiveWorker::cancel_export).sum();
            })?;
            self.poll_losses();
            probe.sessions.hand_over();
            tracing::info!("process {process_id} has taken over; exiting once the delayed records are written");
            self.emit_delayed_records(&successor, probe, rings)?;
            return Ok(Some(successor));
        }
        Ok(None)
    }

    /// Returns `None` after a stop, when the rings have been drained.
    fn capture_until_successor_is_ready(
        &mut self,
        probe: &mut LiveProbe,
        rings: &mut [RxRingSet],
    ) -> Result<Option<Successor>, live::Error> {
        let (sessions, seed, mut successor) = (probe.sessions.handle(), probe.config.engine.seed, None::<Successor>);
        probe.run_phase(rings, LiveWorker::run, |has_worker_failed| {
            let mut result = Ok(());
            while result.is_ok() && !self.should_stop() && !has_worker_failed.load(Ordering::Relaxed) {
                result = self.poll(POLL_INTERVAL);
                let Some(candidate) = &mut successor else {
                    successor = Successor::accept(&self.supervisor.takeover);
                    continue;
                };
                Successor::refuse_further_process(&self.supervisor.takeover);
                let offerings = Offerings {
                    capture: &self.capture,
                    capture_config: self.supervisor.capture_config,
                    sessions: &sessions,
                    metrics_listener: self.supervisor.metrics.get_listener(),
                    seed,
                    refusal: self.predecessor.as_ref().map(|_| "its own predecessor has not exited yet; try again"),
                };
                match candidate.poll_preparation(&offerings) {
                    Ok(true) => return (StopMode::Pause, result),
                    Ok(false) => {}
                    Err(error) if successor.take().is_some_and(|failed| failed.is_accepted()) => {
                        tracing::warn!("the takeover was abandoned, and this probe is unaffected: {error}");
                    }
                    Err(_) => {}
                }
            }
            successor = None;
            self.stats.export.set_deadline(Instant::now() + SHUTDOWN_TIMEOUT);
            self.capture.detach();
            (StopMode::WhenEmpty, result)
        })?;
        Ok(successor)
    }

    /// Returns once `successor` has every flow, and the workers have stopped reading. A stop waits for that.
    fn export_flows(
        &mut self,
        successor: &mut Successor,
        probe: &mut LiveProbe,
        rings: &mut [RxRingSet],
    ) -> io::Result<()> {
        successor.begin_export(&mut probe.workers)?;
        let work = |worker: &mut LiveWorker, rings: &mut RxRingSet, stop: &_| {
            worker.run(rings, stop).map_err(io::Error::other)
        };
        probe.run_phase(rings, work, |_| {
            let mut last_poll = Instant::now();
            loop {
                match successor.poll_export() {
                    Err(error) => return (StopMode::Pause, Err(error)),
                    Ok(Some(false)) => return (StopMode::HandOver, Ok(())),
                    Ok(Some(true)) => {
                        std::thread::sleep(DETACH_DELAY);
                        return (StopMode::WhenEmpty, Ok(()));
                    }
                    Ok(None) if last_poll.elapsed() >= POLL_INTERVAL => {
                        // The next phase, or the successor, reports a removed interface.
                        _ = self.poll(Duration::ZERO);
                        last_poll = Instant::now();
                    }
                    Ok(None) => std::thread::park_timeout(EXPORT_POLL_INTERVAL),
                }
            }
        })
    }

    /// Runs the workers without rings for the attribution delay, while the successor sends the signalling.
    fn emit_delayed_records(
        &mut self,
        successor: &Successor,
        probe: &mut LiveProbe,
        rings: &mut [RxRingSet],
    ) -> Result<(), live::Error> {
        let deadline = Instant::now() + probe.config.get_attribution_delay() + EMISSION_LAG;
        probe.run_workers(rings, |_| {
            while Instant::now() < deadline && !self.should_stop() && !successor.has_disconnected() {
                self.poll(POLL_INTERVAL)?;
            }
            Ok(())
        })
    }

    /// Does what only one process of a takeover may do at a time.
    fn begin_service(&mut self) {
        if let Err(error) = self.supervisor.metrics.start_server() {
            tracing::warn!("cannot serve metrics: {error}");
        }
        if self.capture.export(self.supervisor.capture_config).is_some() {
            self.supervisor.takeover.report_event(TakeoverEvent::Available);
        }
    }

    fn should_stop(&self) -> bool {
        self.supervisor.stop.load(Ordering::Relaxed) || self.stats.export.failure().is_some()
    }

    /// Waits for up to `timeout`, and then does the periodic work.
    fn poll(&mut self, timeout: Duration) -> Result<(), live::Error> {
        std::thread::park_timeout(timeout);
        let result = self.capture.poll_links();
        self.poll_losses();
        self.health_records.write_if_due(&self.stats);
        self.supervisor.metrics.publish(&self.stats);
        self.warnings.log_if_due(self.stats.build_report());
        if self.predecessor.take_if(|predecessor| !predecessor.is_running()).is_some() {
            self.begin_service();
            tracing::info!("the previous probe has exited, and the takeover is complete");
        }
        result
    }

    fn poll_losses(&mut self) {
        self.gaps.poll_capture(&mut self.capture);
        let mut drops = self.capture.read_drops();
        drops[DropCause::Takeover] += self.abandoned_packet_count + self.restart_loss_count;
        *lock(&self.stats.capture) = CaptureStats {
            drops,
            signalling_loss_micros: self.gaps.loss_micros,
            is_shunting: self.supervisor.capture_config.shunt,
            is_signalling_captured: self.supervisor.is_signalling_captured(),
        };
    }
}
