//! The loop of a live worker, which runs each packet from its ring to the exporter's batch.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tapline_aaa::SignallingQueue;
use tapline_capture::Burst;
use tapline_dpi::{Clock, Packet};
use tapline_exporter::Writer;
use tapline_net::TunnelHeader;
use tapline_record::Timestamp;

use super::handoff::Handoff;
use super::scheduler::EpochScheduler;
use super::shedding::LoadShedder;
use super::source::LiveSource;
use super::takeover::{PredecessorStream, StreamFrame, SuccessorStream};
use crate::config::WorkerConfig;
use crate::output::write_to;
use crate::stats::WorkerStats;
use crate::sync::lock;
use crate::worker::{PacketRouter, Worker, find_owner};

/// How far the driver and the other workers may lag when this worker's ring is empty.
const IDLE_LAG: Duration = Duration::from_millis(50);
/// The most hand-off batches processed between two bursts.
const MAX_BATCHES_PER_BURST: usize = 8;

/// When a worker stops reading its source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StopMode {
    WhenEmpty,
    /// At once, to continue later.
    Pause,
    /// At once, for another process to continue.
    HandOver,
}

/// Copies signalling to the session table's queue, and hands each packet off to the worker that owns its flow.
pub(super) struct LiveRouter {
    pub signalling_ports: tapline_net::PortSet,
    pub signalling: SignallingQueue,
    pub handoff: Handoff,
}

impl PacketRouter for LiveRouter {
    fn submit_ppp(&mut self, message: &Packet<'_>, tunnels: &[TunnelHeader]) {
        message.to_datagram(tunnels).inspect(|datagram| self.signalling.submit(datagram));
    }

    #[inline]
    fn route(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        if let Some(datagram) = packet.to_signalling(&self.signalling_ports, tunnels) {
            self.signalling.submit(&datagram);
        }
        let owner_index = find_owner(packet, self.handoff.worker_count());
        if owner_index != self.handoff.worker_index {
            self.handoff.push(owner_index, packet, tunnels);
        }
        owner_index != self.handoff.worker_index
    }
}

pub struct LiveWorker {
    worker: Worker<Writer>,
    router: LiveRouter,
    clock: Clock,
    scheduler: EpochScheduler,
    shedder: LoadShedder,
    started_at: Instant,
    idle_time: Duration,
    /// The other process's worker, during a takeover.
    successor: Option<SuccessorStream>,
    predecessor: Option<PredecessorStream>,
    pub(super) stats: Arc<Mutex<WorkerStats>>,
}

impl LiveWorker {
    pub(super) fn new(config: &WorkerConfig, worker: Worker<Writer>, router: LiveRouter) -> Self {
        Self {
            stats: Arc::new(Mutex::new(WorkerStats::new(worker.engine.flow_capacity()))),
            worker,
            router,
            clock: Clock::default(),
            scheduler: EpochScheduler::new(config.get_delay_ticks()),
            shedder: LoadShedder::new(),
            started_at: Instant::now(),
            idle_time: Duration::ZERO,
            successor: None,
            predecessor: None,
        }
    }

    /// Returns when `source` has ended, or as `stop` says.
    pub(super) fn run<S: LiveSource>(&mut self, source: &mut S, stop: &OnceLock<StopMode>) -> Result<(), S::Error> {
        loop {
            let is_stopping = match stop.get() {
                Some(StopMode::Pause) => return Ok(()),
                Some(StopMode::HandOver) => break,
                mode => mode.is_some(),
            };
            let had_batches = self.process_handoff();
            if !self.router.handoff.send_full_batches() {
                std::thread::yield_now();
                continue;
            }
            let mut time = None;
            let burst = source.read_burst(|frames| {
                time = frames.last().map(|frame| frame.timestamp());
                self.worker.process_frames(frames, &mut self.router);
            })?;
            self.submit_service_requests();
            let is_exporting = self
                .successor
                .as_mut()
                .is_some_and(|stream| stream.export_batch(&mut self.worker, burst == Burst::Idle));
            match burst {
                Burst::Frames(_) => {}
                Burst::Idle if !is_stopping => time = self.wait_for_frames(source, had_batches || is_exporting),
                Burst::Idle | Burst::End => break,
            }
            if time.is_some_and(|time| self.clock.observe(time)) {
                self.tick(source);
            }
        }
        source.flush_frames(|frames| self.worker.process_frames(frames, &mut self.router));
        Ok(())
    }

    #[inline]
    fn submit_service_requests(&mut self) {
        for request in self.worker.engine.drain_service_requests() {
            self.router.signalling.submit(&request.as_datagram());
        }
    }

    /// Processes a predecessor's flows and packets, on its clock, until it has stopped reading its rings.
    pub(super) fn import_packets(&mut self, socket: UnixStream, source: &mut impl LiveSource) -> io::Result<()> {
        let stream = PredecessorStream::import_packets(socket, |frame| {
            match frame {
                StreamFrame::Engine(bytes) => {
                    let result = self.worker.engine.import(bytes, &mut write_to(&mut self.worker.output));
                    result.map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "its flows cannot be decoded"))?;
                    self.submit_service_requests();
                }
                StreamFrame::Clock(clock) => {
                    self.clock = clock;
                    self.tick(source);
                }
            }
            Ok(())
        });
        self.predecessor = Some(stream?);
        Ok(())
    }

    pub(super) fn begin_export(&mut self, stream: SuccessorStream, includes_parser_state: bool) {
        self.worker.engine.begin_export(self.router.handoff.worker_index, includes_parser_state);
        self.successor.insert(stream).write_clock(&mut self.worker, &self.clock);
    }

    pub(super) fn end_exported_packets(&mut self) {
        self.successor.iter().for_each(|stream| stream.end_packets(&mut self.worker));
        self.update_stats(&mut lock(&self.stats));
    }

    /// Returns how many packets this worker has ever forwarded.
    pub(super) fn cancel_export(&mut self) -> u64 {
        self.successor = None;
        self.worker.engine.cancel_export();
        self.worker.counts().packets.forwarded
    }

    /// Runs every 50 ms of packet time: applies timeouts, and emits the records whose attribution delay has elapsed.
    fn tick(&mut self, source: &mut impl LiveSource) {
        let (now, handoff) = (self.clock.now(), &mut self.router.handoff);
        handoff.send_all_batches();
        let transition = match source.read_clock() {
            Some(_) => {
                self.scheduler.begin_real_time_epoch(now.tick, handoff.publish_position(now.time), Instant::now())
            }
            None => self.scheduler.begin_epoch(now.tick, Duration::ZERO),
        };
        self.predecessor.take_if(|stream| !stream.import_meters(&mut self.worker, false));
        self.worker.tick(now);
        self.worker.begin_epoch(transition);
        self.successor.iter().for_each(|stream| stream.write_clock(&mut self.worker, &self.clock));
        self.worker.engine.drain_shunt_candidates().for_each(|flow| source.shunt_flow(flow));
        let backlog = source.get_backlog().map_or(0.0, |backlog| backlog.max(handoff.get_backlog()));
        self.worker.engine.set_shed_fraction(self.shedder.update(backlog));
        if let Ok(mut stats) = self.stats.try_lock() {
            self.update_stats(&mut stats);
        }
    }

    /// Returns whether there was a batch from another worker.
    fn process_handoff(&mut self) -> bool {
        for batch_count in 0..MAX_BATCHES_PER_BURST {
            let Some(batch) = self.router.handoff.receive_batch() else { return batch_count > 0 };
            self.worker.process_batch(&batch, &mut self.router);
            self.router.handoff.recycle_batch(batch);
        }
        true
    }

    /// Returns a packet time that the empty `source` has reached.
    fn wait_for_frames(&mut self, source: &mut impl LiveSource, has_work: bool) -> Option<Timestamp> {
        // Read before the wait: if that is interrupted by a stall, the frames that arrived meanwhile are still unread.
        let time = source.read_clock().map(|now| now - IDLE_LAG);
        self.router.handoff.send_all_batches();
        if !has_work {
            // A hand-off does not wake its receiver.
            let timeout = Duration::from_millis(if self.router.handoff.worker_count() == 1 { 25 } else { 2 });
            let wait_start = Instant::now();
            source.wait_for_frames(timeout);
            self.idle_time += wait_start.elapsed();
        }
        time
    }

    pub(super) fn mark_source_started(&self) {
        self.router.handoff.mark_source_started();
    }

    /// Must follow [`Self::run`]. Returns when no worker has a packet for another.
    pub(super) fn drain_handoff(&mut self) {
        self.router.handoff.mark_source_ended();
        while !self.router.handoff.is_drained() {
            self.router.handoff.send_all_batches();
            if !self.process_handoff() {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        self.submit_service_requests();
    }

    pub(super) fn finish(&mut self) {
        self.predecessor.take().inspect(|stream| _ = stream.import_meters(&mut self.worker, true));
        self.worker.finish();
        self.successor.take().into_iter().for_each(|stream| stream.finish(&mut self.worker));
        self.update_stats(&mut lock(&self.stats));
    }

    fn update_stats(&self, stats: &mut WorkerStats) {
        stats.counts = self.worker.counts();
        stats.busy_time = self.started_at.elapsed().saturating_sub(self.idle_time);
        stats.updated_at = Instant::now();
    }
}
