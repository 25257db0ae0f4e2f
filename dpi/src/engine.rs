//! The second stage: assigns packets to flows, runs their parsers, and queues the results until they are attributed.

mod burst;
mod migration;

use std::num::NonZeroU32;
use std::sync::Arc;

use arrayvec::ArrayVec;
use tapline_net::{FiveTuple, Side, TunnelHeader};
use tapline_record::{Record, RecordTypes};
use tapline_rules::Rules;
use tapline_subscriber::Subscribers;

use crate::app::find_short_header_id;
use crate::classify::Classifier;
use crate::clock::Now;
use crate::context::ParserContext;
use crate::counters::{Counters, Limit};
use crate::delay_queue::{ConnectionIdSource, DelayQueue, Epoch, FlowEvent, Page};
use crate::dns_answers::DnsAnswers;
use crate::duplicates::DuplicateFilter;
use crate::emit::{MeterOutput, Meters, RecordCounts, RecordEmitter, SignallingState};
use crate::fields::BufferPool;
use crate::flow::{Flow, FlowFlag, FlowId, FlowMatch, FlowTable, TunnelStack};
use crate::hash::Seed;
use crate::inspection::{self, InspectionPool};
use crate::limits::{Budget, MAX_BURST_SIZE};
use crate::packet::{Packet, PacketMetadata, TCP, UDP};
use crate::quality::{Tracker, TrackerContext, Trackers};
use crate::service_requests::{ServiceRequest, ServiceRequestQueue};
use migration::{Export, Import};
pub use migration::{ImportError, PARSER_STATE_VERSION};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub record_types: RecordTypes,
    pub keep_query: bool,
    pub budget: Budget,
    pub seed: Seed,
    /// The initial capacity of the flow index, so that a live worker does not pause to grow it.
    pub expected_flows: usize,
}

/// One direction of a flow whose payload is no longer needed.
#[derive(Clone, Copy, Debug)]
pub struct ShuntCandidate {
    /// With the sender first.
    pub tuple: FiveTuple,
    /// For TCP, a sequence number that it has reached.
    pub seq: u32,
}

/// One worker's flows and records. Both directions of a connection must come to the same engine.
///
/// The driver passes packets to [`Self::process`] and the time to [`Self::tick`], divides the input into epochs, and
/// calls [`Self::emit_through`] for an epoch once the subscriber table has all the signalling that could apply to it.
pub struct Engine {
    flows: FlowTable<Tracker>,
    trackers: Trackers,
    pool: InspectionPool,
    classifier: Classifier,
    dns_answers: Arc<DnsAnswers>,
    duplicates: DuplicateFilter,
    queue: DelayQueue,
    meters: Meters,
    emitter: RecordEmitter,
    subscribers: Subscribers,
    buffers: BufferPool,
    scratch: Vec<u8>,
    service_requests: ServiceRequestQueue,
    keep_query: bool,
    now: Now,
    /// New flows with a hash below this are rejected.
    shed_below: u32,
    /// The value of `Counters::processed` from which a packet may report its flow for shunting.
    next_shunt_sample: u64,
    shunt_candidates: ArrayVec<ShuntCandidate, 64>,
    counters: Counters,
    /// Present while flows move to a successor.
    export: Option<Box<Export>>,
    import: Import,
}

impl Engine {
    pub fn new(settings: Settings, rules: Arc<Rules>, subscribers: Subscribers) -> Self {
        let Settings { record_types, keep_query, budget, seed, expected_flows } = settings;
        let bytes_per_flow = Meters::BYTES_PER_FLOW + Classifier::BYTES_PER_FLOW;
        let flows = FlowTable::new(budget.flow_bytes(), bytes_per_flow, expected_flows, seed);
        Self {
            meters: Meters::new(seed),
            trackers: Trackers::new(budget),
            flows,
            pool: InspectionPool::new(budget),
            classifier: Classifier::default(),
            dns_answers: DnsAnswers::new(budget, seed, 1),
            duplicates: DuplicateFilter::new(seed),
            queue: DelayQueue::new(budget.delay_queue_bytes(), record_types),
            emitter: RecordEmitter::new(rules, record_types),
            service_requests: ServiceRequestQueue::new(subscribers.clone()),
            subscribers,
            buffers: BufferPool::default(),
            scratch: Vec::new(),
            keep_query,
            now: Now::default(),
            shed_below: 0,
            next_shunt_sample: 0,
            shunt_candidates: ArrayVec::new(),
            counters: Counters::default(),
            export: None,
            import: Import::default(),
        }
    }

    /// Processes decoded packets. Records are passed to `out` only if the delay queue exceeds its memory limit.
    pub fn process(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader], out: &mut impl FnMut(&Record<'_>)) {
        for burst in packets.chunks(MAX_BURST_SIZE) {
            if self.export.is_some() {
                self.process_or_forward(burst, tunnels);
            } else {
                self.process_burst(burst, tunnels);
            }
            self.enforce_queue_limit(out);
        }
    }

    /// Advances the clock and applies the timeouts.
    pub fn tick(&mut self, now: Now, out: &mut impl FnMut(&Record<'_>)) {
        self.now = now;
        self.trackers.tick(now.tick, |id| self.flows.get_extension(id));
        while let Some(id) = self.pool.pop_expired_timer(now.tick) {
            self.inspect(id, |flow, pool, context| {
                pool.get(flow).into_iter().for_each(|state| state.handle_reorder_timeout(flow, context))
            });
            self.enforce_queue_limit(out);
        }
        while let Some(id) = self.flows.pop_due(now.tick) {
            let flow = self.flows.get_mut(id);
            if flow.is_expired(now.tick) {
                self.remove_flow(id);
                self.enforce_queue_limit(out);
                continue;
            }
            if flow.inspection.is_some() {
                self.inspect(id, |flow, pool, context| {
                    pool.get(flow).into_iter().for_each(|state| state.expire_pending(context))
                });
                self.enforce_queue_limit(out);
            }
            self.flows.requeue(id, now.tick);
        }
    }

    /// Assigns subsequent records and events to `epoch`.
    pub fn begin_epoch(&mut self, epoch: Epoch) {
        self.queue.begin_page(epoch, self.now.time);
    }

    /// Emits the records of all finished epochs up to and including `max_epoch`.
    pub fn emit_through(&mut self, max_epoch: Epoch, out: &mut impl FnMut(&Record<'_>)) {
        let Some(max_epoch) = self.import.limit_epoch(max_epoch) else { return };
        while let Some(page) = self.queue.pop_page(max_epoch) {
            self.emit_page(&page, SignallingState::Complete, out);
        }
    }

    /// Ends every flow and emits every record. The subscriber table must have received all signalling.
    pub fn finish(&mut self, out: &mut impl FnMut(&Record<'_>)) {
        while let Some(id) = self.flows.pop_oldest(self.now.tick) {
            self.end_flow(id);
            self.queue.seal_page_if_full();
            if self.is_queue_over_limit() {
                self.emit_through(Epoch::MAX, out);
            }
        }
        // The meters of the flows that are still in the queue can then reuse the table's memory.
        self.flows.clear();
        self.begin_epoch(Epoch::MAX);
        self.emit_through(Epoch::MAX, out);
    }

    /// Rejects the fraction `share` of new flows, from 0 to 1. Open flows are unaffected.
    pub fn set_shed_fraction(&mut self, share: f32) {
        self.shed_below = (f64::from(share) * f64::from(u32::MAX)) as u32;
    }

    /// Drains a sample of the long flows whose payload is no longer needed.
    pub fn drain_shunt_candidates(&mut self) -> impl Iterator<Item = ShuntCandidate> {
        self.shunt_candidates.drain(..)
    }

    /// Drains the HTTP requests that are signalling, for the session table.
    #[inline]
    pub fn drain_service_requests(&mut self) -> impl Iterator<Item = ServiceRequest> {
        self.service_requests.drain()
    }

    pub fn set_rules(&mut self, rules: Arc<Rules>) {
        self.emitter.set_rules(rules);
    }

    /// Replaces the engine's own table with one that all workers share. Call this before the first packet.
    pub fn share_dns_answers(&mut self, dns_answers: Arc<DnsAnswers>) {
        self.dns_answers = dns_answers;
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn record_counts(&self) -> &RecordCounts {
        self.emitter.counts()
    }

    /// How many flows fit in the budget.
    pub fn flow_capacity(&self) -> usize {
        self.flows.capacity()
    }

    /// Follows the parsers, so that a flow which they identify by its first payload never reaches the detectors.
    #[inline(never)]
    fn classify_packet(&mut self, id: FlowId, side: Side, packet: &Packet<'_>) {
        let flow = self.flows.get_mut(id);
        if !flow.has_flag(FlowFlag::HasHost)
            && let Some(events) = self.queue.flow_events()
            && let Some(application) = self.classifier.classify(id, flow, side, packet)
        {
            events.push_event(id, FlowEvent::Classify(application));
        }
    }

    #[inline(never)]
    fn parse_packet(&mut self, id: FlowId, side: Side, packet: &Packet<'_>) {
        self.inspect(id, |flow, pool, context| inspection::parse_packet(flow, side, packet, pool, context));
        if self.pool.is_over_limit() {
            self.evict_inspections();
        }
    }

    #[inline(never)]
    fn find_or_open(&mut self, packet: &Packet<'_>, hash: u32, tunnels: &[TunnelHeader]) -> Option<(FlowId, Side)> {
        let (metadata, tunnels, now) = (&packet.metadata, packet.tunnels(tunnels), self.now.tick);
        let old = self.flows.find(hash, metadata, tunnels);
        let is_same_connection = |&FlowMatch { id, side, .. }: &FlowMatch| {
            let flow = self.flows.get_mut(id);
            !flow.is_expired(now) && !flow.is_reopened_by(side, packet, now)
        };
        let FlowMatch { id, side, has_new_tunnels } =
            old.filter(is_same_connection).or_else(|| self.open_flow(old.map(|old| old.id), packet, hash))?;
        if has_new_tunnels {
            self.change_tunnels(id, side, metadata, tunnels);
        }
        if let Some(session) = metadata.encapsulation.pppoe_session {
            self.update_pppoe_session(id, side, session);
        }
        Some((id, side))
    }

    fn update_pppoe_session(&mut self, id: FlowId, side: Side, session: NonZeroU32) {
        if self.flows.is_new_pppoe_session(id, side, session) {
            if self.flows.get_with_tunnels(id).1.pppoe_session.is_some() {
                // Pending requests belong to the previous session.
                self.flush_inspection(id);
            }
            if let Some(events) = self.queue.flow_events() {
                events.push_event(id, FlowEvent::PppoeSession(session));
            }
        }
        self.flows.set_pppoe_session(id, side, session);
    }

    fn flush_inspection(&mut self, id: FlowId) {
        self.inspect(id, |flow, pool, context| {
            pool.get(flow).into_iter().for_each(|inspection| inspection.flush(context))
        });
    }

    /// Opens a flow, replacing `old` if that has the same 5-tuple.
    fn open_flow(&mut self, old: Option<FlowId>, packet: &Packet<'_>, hash: u32) -> Option<FlowMatch> {
        let metadata = &packet.metadata;
        let side = infer_first_sender(metadata);
        let tuple = if side == Side::Client { metadata.tuple } else { metadata.tuple.reversed() };
        let id = if let Some(id) = old {
            self.end_flow(id);
            self.flows.reuse(id, tuple, self.now.tick);
            id
        } else if hash < self.shed_below {
            return None;
        } else {
            self.evict_if_full();
            self.flows.insert(hash, tuple, self.now.tick)
        };
        self.counters.flows_opened += 1;
        if let Some(events) = self.queue.flow_events() {
            events.push_open(id, &tuple);
            *self.flows.get_with_extension(id).1 = Tracker::new(tuple.protocol);
            self.classifier.reset(id);
            if tuple.protocol == UDP
                && let Some(header) = find_short_header_id(packet.payload())
            {
                events.push_connection_id(id, ConnectionIdSource::ShortHeader, header);
            }
        }
        Some(FlowMatch { id, side, has_new_tunnels: metadata.encapsulation.signature != 0 })
    }

    #[inline]
    fn evict_if_full(&mut self) {
        while let Some(id) = self.flows.is_full().then(|| self.flows.pop_eviction_victim(self.now.tick)).flatten() {
            self.counters.limits[Limit::Flows] += u64::from(!self.flows.get_mut(id).is_closed());
            self.remove_flow(id);
        }
    }

    fn change_tunnels(&mut self, id: FlowId, side: Side, metadata: &PacketMetadata, tunnels: &[TunnelHeader]) {
        let flow = self.flows.get_mut(id);
        if side == Side::Client
            && flow.has_side_flag(side, FlowFlag::Sent)
            && tunnels.iter().any(|tunnel| tunnel.teid.is_some())
        {
            // The uplink tunnel identifies the subscriber, so pending requests are emitted with the old one.
            self.flush_inspection(id);
        }
        let (signature, stack) = (metadata.encapsulation.signature, TunnelStack::new(tunnels));
        if let Some(events) = self.queue.flow_events() {
            events.push_tunnels(id, side, signature, stack.clone());
        }
        self.flows.set_tunnels(id, side, signature, stack);
    }

    /// Runs `operation` on a flow with a parser context, and then updates the pool's accounting.
    #[inline]
    fn inspect(&mut self, id: FlowId, operation: impl FnOnce(&mut Flow, &mut InspectionPool, &mut ParserContext<'_>)) {
        let (flow, tunnels) = self.flows.get_with_tunnels(id);
        let tuple = flow.tuple;
        let mut context = ParserContext {
            queue: &mut self.queue,
            flow: id,
            tuple: &tuple,
            tunnels,
            access_signatures: [Side::Client, Side::Server].map(|side| flow.get_access_signature(side)),
            dns_answers: &self.dns_answers,
            has_host: flow.has_flag(FlowFlag::HasHost),
            now: self.now.tick,
            keep_query: self.keep_query,
            buffers: &mut self.buffers,
            scratch: &mut self.scratch,
            service_requests: &mut self.service_requests,
            counters: &mut self.counters,
        };
        operation(flow, &mut self.pool, &mut context);
        if context.has_host {
            flow.set_flag(FlowFlag::HasHost);
        }
        self.pool.update(flow, self.now.tick);
    }

    #[cold]
    fn evict_inspections(&mut self) {
        while let Some(id) =
            self.pool.is_over_limit().then(|| self.pool.select_eviction_victim(self.now.tick)).flatten()
        {
            self.counters.limits[Limit::Reassembly] += 1;
            self.inspect(id, |flow, pool, context| pool.end(flow, Some(FlowFlag::Desynchronized), context));
        }
    }

    /// Emits a flow's pending records and closes its meter.
    fn end_flow(&mut self, id: FlowId) {
        if self.flows.get_mut(id).inspection.is_some() {
            self.inspect(id, |flow, pool, context| pool.end(flow, None, context));
        }
        self.counters.flows_ended += 1;
        if let Some(directions) = self.flows.get_mut(id).get_captured_directions() {
            self.counters.tcp_directions[directions] += 1;
        }
        self.counters.flows_one_way += u64::from(!self.flows.get_mut(id).has_flag_on_both_sides(FlowFlag::Sent));
        if let Some(events) = self.queue.flow_events() {
            let mut context = TrackerContext { flow: id, now: self.now.tick, events, counters: &mut self.counters };
            self.trackers.end(self.flows.get_extension(id), &mut context);
            events.push_event(id, FlowEvent::End);
        }
    }

    fn remove_flow(&mut self, id: FlowId) {
        self.end_flow(id);
        self.flows.remove(id);
    }

    /// The queue may borrow the memory that flows and parsers are not using.
    #[inline]
    fn get_queue_limit(&self) -> usize {
        self.queue.max_memory_bytes() + self.flows.unused_bytes() + self.pool.unused_bytes()
    }

    #[inline]
    fn is_queue_over_limit(&self) -> bool {
        self.queue.memory_bytes() > self.get_queue_limit()
    }

    /// Whether the delay queue may soon exceed its limit, and emit records early.
    pub fn is_queue_half_full(&self) -> bool {
        self.queue.memory_bytes() > self.get_queue_limit() / 2
    }

    #[inline]
    fn enforce_queue_limit(&mut self, out: &mut impl FnMut(&Record<'_>)) {
        self.queue.seal_page_if_full();
        while let Some(page) = self.is_queue_over_limit().then(|| self.queue.pop_page(Epoch::MAX)).flatten() {
            self.counters.limits[Limit::DelayQueue] += 1;
            let state =
                if page.epoch < self.queue.page.epoch { SignallingState::Partial } else { SignallingState::Missing };
            self.emit_page(&page, state, out);
        }
    }

    fn emit_page(&mut self, page: &Page, signalling: SignallingState, out: &mut impl FnMut(&Record<'_>)) {
        let view = self.subscribers.view();
        if self.queue.flow_events().is_none() {
            return self.emitter.emit_page(&page.records, &view, signalling, out);
        }
        let mut output =
            MeterOutput { emitter: &mut self.emitter, view: &view, signalling, dns_answers: &self.dns_answers, out };
        self.meters.sweep(page.time, &mut output);
        self.meters.apply_page(page, &mut output);
    }
}

/// Infers which side sent a flow's first packet: from the TCP handshake, else from the ports.
#[inline]
fn infer_first_sender(metadata: &PacketMetadata) -> Side {
    let [from, to] = metadata.tuple.ports;
    // RADIUS, GTP-C, GTPv0, Diameter and PFCP.
    let is_service = |port: u16| port < 1024 || matches!(port, 1645 | 1646 | 1812 | 1813 | 2123 | 3386 | 3868 | 8805);
    let is_server = match metadata.tuple.protocol {
        TCP if metadata.flags.syn() => metadata.flags.ack(),
        TCP => from < to && (from < 1024 || to >= 32_768 && from < 32_768),
        _ => is_service(from) && !is_service(to),
    };
    if is_server { Side::Server } else { Side::Client }
}
