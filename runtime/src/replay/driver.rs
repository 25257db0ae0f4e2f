//! Advances the clock by packet time, and divides the input into epochs.

use tapline_dpi::Clock;
use tapline_net::Frame;
use tapline_record::Timestamp;
use tapline_subscriber::{Progress, Sessions};

use super::pipeline::{InlinePipeline, Pipeline};
use super::scheduler::EpochScheduler;
use super::signalling::{SignallingBuffer, SignallingStage};
use crate::config::WorkerConfig;
use crate::output::RecordSink;
use crate::worker::{Worker, WorkerCounts};

/// A replay in progress.
pub struct Replay<P> {
    pub pipeline: P,
    signalling: SignallingBuffer,
    clock: Clock,
    scheduler: EpochScheduler,
}

impl<O: RecordSink, C: RecordSink> Replay<InlinePipeline<O, C>> {
    /// Returns a replay with one worker, which runs on the calling thread.
    pub fn new(config: &WorkerConfig, sessions: Sessions, output: O, session_output: C) -> Self {
        Self::with_worker(config, Worker::new(config, sessions.subscribers(), output), sessions, session_output)
    }

    /// `worker` reads the table that it was created with, and `sessions` receives the signalling in the input.
    pub fn with_worker(config: &WorkerConfig, worker: Worker<O>, sessions: Sessions, session_output: C) -> Self {
        Self::with_pipeline(
            config,
            InlinePipeline { worker, stage: SignallingStage::new(config, sessions, session_output) },
        )
    }
}

#[expect(private_bounds, reason = "callers outside this crate use only `InlinePipeline`")]
impl<P: Pipeline> Replay<P> {
    pub(super) fn with_pipeline(config: &WorkerConfig, pipeline: P) -> Self {
        let signalling = SignallingBuffer { ports: config.signalling_ports.clone(), batch: Default::default() };
        Self { pipeline, signalling, clock: Clock::default(), scheduler: EpochScheduler::new(config) }
    }

    /// Ticks and epoch transitions fall between the same two packets however the input is divided into calls.
    #[inline]
    pub fn process_frames(&mut self, frames: &[Frame<'_>]) {
        let (mut start, mut end) = (0, 0);
        while end < frames.len() {
            let unobserved = &frames[end..frames.len().min(end + self.scheduler.count_remaining_packets())];
            // A local copy stays in registers.
            let mut clock = self.clock;
            let tick_index = unobserved.iter().position(|frame| clock.observe(frame.timestamp()));
            let packet_count = tick_index.map_or(unobserved.len(), |index| index + 1);
            (self.clock, end) = (clock, end + packet_count);
            self.scheduler.count_packets(packet_count);
            if tick_index.is_some() || self.scheduler.is_epoch_complete(clock.now().tick) {
                self.pipeline.process_frames(&frames[start..end - 1], &mut self.signalling);
                start = end - 1;
                self.run_timers(tick_index.is_some());
            }
        }
        self.pipeline.process_frames(&frames[start..], &mut self.signalling);
    }

    /// Advances the clock as a packet with the timestamp `time` would.
    pub fn advance_clock(&mut self, time: Timestamp) {
        let has_ticked = self.clock.observe(time);
        self.run_timers(has_ticked);
    }

    /// Applies the remaining signalling, writes every record, and returns the counts of the whole replay.
    pub fn finish(&mut self) -> WorkerCounts {
        let (now, attributed_until) = (self.clock.now().time, self.scheduler.get_attributed_time());
        let progress = Progress { now, attributed_until, purge_before: Timestamp::ZERO };
        self.pipeline.finish(&mut self.signalling.batch, progress)
    }

    fn run_timers(&mut self, has_ticked: bool) {
        let now = self.clock.now();
        if has_ticked {
            self.pipeline.tick(now);
        }
        if self.scheduler.is_epoch_complete(now.tick) {
            let attributed_until = self.scheduler.get_attributed_time();
            let transition = self.scheduler.begin_epoch(now);
            let progress =
                Progress { now: now.time, attributed_until, purge_before: self.scheduler.find_history_start(now) };
            self.pipeline.end_epoch(&mut self.signalling.batch, progress, transition);
        }
    }
}
