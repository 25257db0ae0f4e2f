//! The worker: frames in, records out. Its driver supplies the time and decides when an epoch is emitted.

use std::ops::AddAssign;

use tapline_dpi::{Counters, Engine, Epoch, Now, Packet, PacketDecoder, PacketSink, RecordCounts};
use tapline_net::{Frame, TunnelHeader};
use tapline_subscriber::Subscribers;

use crate::config::WorkerConfig;
use crate::output::{RecordSink, write_to};
use crate::rules::RulesReceiver;

/// Returns the index of the worker that owns the flow of `packet`. The XDP program computes the same index.
#[inline]
pub fn find_owner(packet: &Packet<'_>, worker_count: usize) -> usize {
    let [source, destination] = &packet.tuple().addresses;
    if worker_count == 1 { 0 } else { tapline_ebpf::compute_owner(source, destination, worker_count as u32) as usize }
}

/// Sees each decoded packet before the engine does, so signalling is extracted before any flow can be shed.
pub(crate) trait PacketRouter {
    /// Passes on a PPPoE or L2TP message for the session table.
    fn submit_ppp(&mut self, message: &Packet<'_>, tunnels: &[TunnelHeader]);

    /// Returns true if `packet` was handed off to another worker.
    fn route(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool;
}

/// The start of an epoch, and the last earlier epoch whose attribution delay has elapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EpochTransition {
    pub epoch: Epoch,
    pub emit_through: Option<Epoch>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerCounts {
    pub packets: Counters,
    pub records: RecordCounts,
}

impl AddAssign for WorkerCounts {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.records += other.records;
    }
}

pub struct Worker<O> {
    pub decoder: PacketDecoder,
    pub engine: Engine,
    pub output: O,
    rules: RulesReceiver,
}

impl<O: RecordSink> Worker<O> {
    pub fn new(config: &WorkerConfig, subscribers: Subscribers, output: O) -> Self {
        let mut rules = RulesReceiver::new(&config.rules);
        let engine = Engine::new(config.engine, rules.load_current(), subscribers);
        Self { decoder: config.create_decoder(), engine, output, rules }
    }

    /// Decodes `frames`, offers each packet to `router`, and gives those that stay here to the engine.
    #[inline]
    pub(crate) fn process_frames(&mut self, frames: &[Frame<'_>], router: &mut impl PacketRouter) {
        let mut sink = EngineSink { router, engine: &mut self.engine, output: &mut self.output };
        self.decoder.decode_frames(frames.iter().copied(), &mut sink);
    }

    /// Processes packets that another worker decoded. `router` sees only the datagrams that are reassembled here.
    #[cfg(feature = "io")]
    pub(crate) fn process_batch(&mut self, batch: &tapline_dpi::PacketBatch, router: &mut impl PacketRouter) {
        self.decoder
            .accept_batch(batch, &mut EngineSink { router, engine: &mut self.engine, output: &mut self.output });
    }

    /// Processes packets that are already decoded, reassembled and routed.
    #[cfg(feature = "io")]
    pub(crate) fn process_packets(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        self.engine.process(packets, tunnels, &mut write_to(&mut self.output));
    }

    /// Applies the timeouts of fragments, flows and parsers.
    pub(crate) fn tick(&mut self, now: Now) {
        self.decoder.tick(now.tick);
        self.engine.tick(now, &mut write_to(&mut self.output));
    }

    /// Begins an epoch, and attributes and writes the records whose delay has elapsed.
    pub(crate) fn begin_epoch(&mut self, transition: EpochTransition) {
        if let Some(rules) = self.rules.poll_update() {
            self.engine.set_rules(rules);
        }
        self.engine.begin_epoch(transition.epoch);
        if let Some(epoch) = transition.emit_through {
            self.engine.emit_through(epoch, &mut write_to(&mut self.output));
        }
        self.output.tick();
    }

    /// Ends every flow and writes every record. All signalling must have been applied to the session table.
    pub(crate) fn finish(&mut self) {
        self.decoder.finish();
        self.engine.finish(&mut write_to(&mut self.output));
        self.output.flush();
    }

    pub fn counts(&self) -> WorkerCounts {
        let mut packets = *self.decoder.counters();
        packets += *self.engine.counters();
        WorkerCounts { packets, records: *self.engine.record_counts() }
    }
}

struct EngineSink<'a, R, O> {
    router: &'a mut R,
    engine: &'a mut Engine,
    output: &'a mut O,
}

impl<R: PacketRouter, O: RecordSink> PacketSink for EngineSink<'_, R, O> {
    fn observe_ppp(&mut self, message: &Packet<'_>, tunnels: &[TunnelHeader]) {
        self.router.submit_ppp(message, tunnels);
    }

    #[inline]
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        self.router.route(packet, tunnels)
    }

    #[inline]
    fn process(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        self.engine.process(packets, tunnels, &mut write_to(self.output));
    }
}
