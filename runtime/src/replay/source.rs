//! Replays a packet source into an exporter.

use tapline_capture::{Burst, Source};
use tapline_exporter::Exporter;
use tapline_subscriber::Sessions;

use super::driver::Replay;
use super::pipeline::Pipeline;
use super::pool::WorkerPool;
use super::signalling::SignallingStage;
use crate::config::WorkerConfig;
use crate::stats::Report;
use crate::thread::pin_current_thread;

pub struct ReplayOutcome<E> {
    /// Lacks the exporter's totals and the elapsed time, which are final only once the exporter has finished.
    pub report: Report,
    pub sessions: Sessions,
    pub unknown_link_type: Option<u16>,
    /// After an error, the packets that preceded it still have their records.
    pub read_result: Result<(), E>,
}

/// Reads `source` until it ends or `should_continue` returns false, and writes every record.
pub fn replay_source<S: Source>(
    source: &mut S,
    config: &WorkerConfig,
    sessions: Sessions,
    exporter: &Exporter,
    should_continue: impl FnMut() -> bool,
) -> ReplayOutcome<S::Error> {
    let session_output = exporter.create_writer();
    if config.worker_count == 1 {
        config.cpus.first().copied().into_iter().for_each(pin_current_thread);
        let replay = Replay::new(config, sessions, exporter.create_writer(), session_output);
        return read_source(replay, source, should_continue);
    }
    std::thread::scope(|scope| {
        let pool = WorkerPool::start(scope, config, SignallingStage::new(config, sessions, session_output), exporter);
        read_source(Replay::with_pipeline(config, pool), source, should_continue)
    })
}

fn read_source<S: Source>(
    mut replay: Replay<impl Pipeline>,
    source: &mut S,
    mut should_continue: impl FnMut() -> bool,
) -> ReplayOutcome<S::Error> {
    let read_result = loop {
        match source.read_burst(|frames| replay.process_frames(frames)) {
            Ok(Burst::Frames(_)) => {}
            // A pause must not end an epoch: signalling that follows it can still change the waiting records.
            Ok(Burst::Idle) => replay.pipeline.flush_output(),
            Ok(Burst::End) => break Ok(()),
            Err(error) => break Err(error),
        }
        if !should_continue() {
            break Ok(());
        }
    };
    let counts = replay.finish();
    let unknown_link_type = replay.pipeline.get_unknown_link_type();
    let sessions = replay.pipeline.into_sessions();
    let report =
        Report { packets: counts.packets, records: counts.records, sessions: sessions.counts(), ..Report::default() };
    ReplayOutcome { report, sessions, unknown_link_type, read_result }
}
