//! Moves open flows to an engine in another process, while packets keep arriving.
//!
//! The old engine writes one ordered stream. It exports its flows a few at a time, and forwards each packet whose flow
//! it does not have, so every packet is processed once, by the engine that has its flow. A flow's meter lags by the
//! attribution delay and follows that much later; until then the new engine holds back the flow's events.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_net::{Side, TunnelHeader};
use tapline_record::Record;

use super::Engine;
use crate::classify::History;
use crate::counters::DropCause;
use crate::delay_queue::{Epoch, FlowEvent};
use crate::dns_answers::DnsAnswer;
use crate::emit::{ExportedMeter, MeterOutput, SignallingState};
use crate::flow::{ExportedFlow, FlowFlag, FlowId, TunnelStack};
use crate::inspection::Inspection;
use crate::limits::MAX_BURST_SIZE;
use crate::packet::{Packet, PacketBatch, PacketMetadata, TCP};
use crate::quality::{Tracker, TrackerContext};

/// The version of the serialized parsers, trackers and classifier. Between two versions, the old engine finishes its
/// transactions instead.
pub const PARSER_STATE_VERSION: u32 = 1;

/// How many flows, and how many DNS answers, one call exports at most.
const EXPORT_BATCH_SIZE: usize = 256;

/// Encoded by position, so a change needs a new takeover protocol version.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it exists only while one message is encoded or decoded")]
enum Message<'a> {
    /// Followed by its `length` bytes.
    Packet {
        metadata: PacketMetadata,
        tunnels: SmallVec<TunnelHeader, 2>,
        length: usize,
    },
    /// `meter_serial` is present if a meter follows. `parser_state` is an encoded [`ParserState`], or empty.
    Flow {
        flow: ExportedFlow,
        meter_serial: Option<u32>,
        parser_state: &'a [u8],
    },
    Meter {
        serial: u32,
        meter: ExportedMeter,
    },
    DnsAnswer {
        key: u64,
        answer: DnsAnswer,
    },
}

#[derive(Serialize, Deserialize)]
struct ParserState {
    inspection: Option<Inspection>,
    tracker: Tracker,
    history: History,
}

/// The stream from the other engine cannot be decoded.
#[derive(Debug)]
pub struct ImportError;

pub(super) struct Export {
    includes_parser_state: bool,
    stream: Vec<u8>,
    /// For each shard of the DNS answers that this engine exports, how far it has been sent.
    dns_cursors: Vec<(usize, u64)>,
}

#[derive(Default)]
pub(super) struct Import {
    /// For each epoch in which flows were imported, the serial of the last meter that it needs.
    awaited_serials: VecDeque<(Epoch, u32)>,
    received_serial: u32,
}

impl Export {
    fn append(&mut self, message: &Message<'_>) {
        append_encoded(message, &mut self.stream);
    }
}

fn append_encoded(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_extend(value, bytes).expect("serializing plain data to a vector cannot fail");
}

impl Engine {
    /// From now on, packets of flows that this engine does not have go to the stream of [`Self::take_exported`].
    pub fn begin_export(&mut self, worker_index: usize, includes_parser_state: bool) {
        let dns_cursors = self.dns_answers.get_worker_shards(worker_index).map(|shard| (shard, 0)).collect();
        self.export = Some(Box::new(Export { includes_parser_state, stream: Vec::new(), dns_cursors }));
        self.meters.transfer.export_time = self.now.time;
        self.meters.transfer.first_exported_serial = Some(self.meters.transfer.last_serial + 1);
    }

    /// Resumes normal processing. The meters of exported flows are emitted here.
    pub fn cancel_export(&mut self) {
        (self.export, self.meters.transfer.first_exported_serial) = (None, None);
    }

    /// Exports some DNS answers or, once those are sent, some flows. Returns whether anything was exported.
    ///
    /// A flow whose parser state cannot be exported stays until it has none, unless `is_forced`.
    pub fn export_batch(&mut self, is_forced: bool, out: &mut impl FnMut(&Record<'_>)) -> bool {
        let Some(export) = self.export.as_deref_mut() else { return false };
        let (includes_parser_state, previous_length) = (export.includes_parser_state, export.stream.len());
        for (shard, cursor) in &mut export.dns_cursors {
            self.dns_answers.export_shard(*shard, cursor, EXPORT_BATCH_SIZE, |key, answer| {
                append_encoded(&Message::DnsAnswer { key, answer: answer.clone() }, &mut export.stream);
            });
            if export.stream.len() > previous_length {
                return true;
            }
        }
        let mut has_exported = false;
        for _ in 0..self.flows.flow_count().min(EXPORT_BATCH_SIZE) {
            let Some(id) = self.flows.pop_oldest(self.now.tick) else { break };
            let inspection = self.pool.get(self.flows.get_mut(id));
            if inspection.is_some_and(|inspection| !(includes_parser_state && inspection.is_serializable())) {
                if !is_forced {
                    self.flows.requeue(id, self.now.tick);
                    continue;
                }
                self.inspect(id, |flow, pool, context| {
                    pool.end(flow, (flow.tuple.protocol == TCP).then_some(FlowFlag::Desynchronized), context)
                });
            }
            self.export_flow(id, includes_parser_state);
            has_exported = true;
        }
        self.enforce_queue_limit(out);
        has_exported
    }

    pub fn has_flows(&self) -> bool {
        self.flows.flow_count() > 0
    }

    /// Returns the bytes for [`Self::import`], if there are at least `min_length`.
    pub fn take_exported(&mut self, min_length: usize) -> Option<Vec<u8>> {
        let export = self.export.as_deref_mut()?;
        for (serial, meter) in self.meters.transfer.outgoing.drain(..) {
            export.append(&Message::Meter { serial, meter });
        }
        let capacity = export.stream.len();
        (capacity >= min_length.max(1)).then(|| std::mem::replace(&mut export.stream, Vec::with_capacity(capacity)))
    }

    fn export_flow(&mut self, id: FlowId, includes_parser_state: bool) {
        let mut state = ParserState {
            inspection: self.pool.take(self.flows.get_mut(id)),
            tracker: Tracker::default(),
            history: self.classifier.get_history(id),
        };
        let mut meter_serial = None;
        if let Some(events) = self.queue.flow_events() {
            state.tracker = std::mem::take(self.flows.get_with_extension(id).1);
            let mut context = TrackerContext { flow: id, now: self.now.tick, events, counters: &mut self.counters };
            self.trackers.end(&state.tracker, &mut context);
            self.meters.transfer.last_serial += 1;
            let serial = *meter_serial.insert(self.meters.transfer.last_serial);
            [FlowEvent::Export { serial }, FlowEvent::End].into_iter().for_each(|event| events.push_event(id, event));
        }
        self.scratch.clear();
        if includes_parser_state {
            append_encoded(&state, &mut self.scratch);
        }
        let message = Message::Flow { flow: self.flows.export(id), meter_serial, parser_state: &self.scratch };
        self.export.iter_mut().for_each(|export| export.append(&message));
        self.flows.remove(id);
        self.counters.flows_ended += 1;
    }

    /// Processes the packets of this engine's flows, and forwards the others.
    #[cold]
    pub(super) fn process_or_forward(&mut self, burst: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        let mut local = ArrayVec::<_, MAX_BURST_SIZE>::new();
        for packet in burst {
            let (metadata, own_tunnels) = (packet.metadata, packet.tunnels(tunnels));
            let hash = self.flows.hash(&metadata.tuple);
            if self.flows.find(hash, &metadata, own_tunnels).is_some() {
                local.push(*packet);
            } else if self.duplicates.is_duplicate(self.duplicates.compute_fingerprint(packet, hash), packet) {
                // The other engine may not have seen the first copy.
                self.counters.dropped[DropCause::Duplicate] += 1;
            } else if let Some(export) = &mut self.export {
                export.append(&Message::Packet { metadata, tunnels: own_tunnels.into(), length: packet.bytes.len() });
                export.stream.extend_from_slice(packet.bytes);
                self.counters.forwarded += 1;
            }
        }
        self.process_burst(&local, tunnels);
    }

    /// Applies bytes that an engine with the same seed and clock exported.
    pub fn import(&mut self, mut bytes: &[u8], out: &mut impl FnMut(&Record<'_>)) -> Result<(), ImportError> {
        let mut packets = PacketBatch::default();
        while !bytes.is_empty() {
            let message;
            (message, bytes) = postcard::take_from_bytes(bytes).map_err(|_| ImportError)?;
            match message {
                Message::Packet { mut metadata, tunnels, length } => {
                    metadata.encapsulation.first_tunnel = 0;
                    packets.push(&Packet { metadata, bytes: bytes.split_off(..length).ok_or(ImportError)? }, &tunnels);
                }
                Message::Flow { flow, meter_serial, parser_state } => {
                    self.process_imported(&mut packets, out);
                    self.import_flow(flow, meter_serial, postcard::from_bytes(parser_state).ok());
                    self.enforce_queue_limit(out);
                }
                Message::Meter { serial, meter } => self.import_meter(serial, meter, out),
                Message::DnsAnswer { key, answer } => self.dns_answers.insert_by_digest(key, answer),
            }
        }
        self.process_imported(&mut packets, out);
        Ok(())
    }

    /// Stops waiting for the meters of imported flows.
    pub fn end_import(&mut self) {
        self.import = Import::default();
    }

    fn process_imported(&mut self, packets: &mut PacketBatch, out: &mut impl FnMut(&Record<'_>)) {
        self.counters.received += packets.len() as u64;
        self.process(&Vec::from_iter(packets.packets()), packets.tunnels(), out);
        packets.clear();
    }

    fn import_flow(&mut self, flow: ExportedFlow, meter_serial: Option<u32>, state: Option<ParserState>) {
        self.evict_if_full();
        let (tuple, id) = (flow.tuple, self.flows.import(flow, self.now.tick));
        self.counters.flows_opened += 1;
        let (inspection, measurement) = state.map(|state| (state.inspection, (state.tracker, state.history))).unzip();
        let epoch = self.queue.page.epoch;
        if let Some(events) = self.queue.flow_events() {
            events.push_open(id, &tuple);
            if let Some((tunnels, signatures)) = self.flows.get_signed_tunnels(id) {
                for (side, stack) in [Side::Client, Side::Server].into_iter().zip(&tunnels.stacks) {
                    if !matches!(stack, TunnelStack::Empty) {
                        events.push_tunnels(id, side, signatures[side as usize], stack.clone());
                    }
                }
                tunnels
                    .pppoe_session
                    .into_iter()
                    .for_each(|session| events.push_event(id, FlowEvent::PppoeSession(session)));
            }
            // A predecessor without `flow` records has tracked nothing.
            let measurement = measurement.filter(|_| meter_serial.is_some());
            let (tracker, history) = measurement.unwrap_or_else(|| (Tracker::new(tuple.protocol), History::default()));
            *self.flows.get_with_extension(id).1 = tracker;
            self.classifier.set_history(id, history);
            if let Some(serial) = meter_serial {
                events.push_event(id, FlowEvent::Import { serial });
                self.import.awaited_serials.pop_back_if(|(last_epoch, _)| *last_epoch == epoch);
                self.import.awaited_serials.push_back((epoch, serial));
            }
        }
        if let Some(inspection) = inspection.flatten() {
            self.inspect(id, |flow, pool, context| pool.begin(flow, context, || inspection));
            self.evict_inspections();
        }
    }

    fn import_meter(&mut self, serial: u32, meter: ExportedMeter, out: &mut impl FnMut(&Record<'_>)) {
        self.import.received_serial = serial;
        if self.queue.flow_events().is_some() {
            let (view, signalling) = (&self.subscribers.view(), SignallingState::Complete);
            let mut output =
                MeterOutput { emitter: &mut self.emitter, view, signalling, dns_answers: &self.dns_answers, out };
            self.meters.receive(serial, meter, &mut output);
        }
    }
}

impl Import {
    /// Returns the last epoch up to `max_epoch` whose imported flows all have their meters.
    #[inline]
    pub fn limit_epoch(&mut self, max_epoch: Epoch) -> Option<Epoch> {
        while self.awaited_serials.pop_front_if(|(_, serial)| *serial <= self.received_serial).is_some() {}
        match self.awaited_serials.front() {
            Some((epoch, _)) => Some(Epoch(epoch.0.checked_sub(1)?).min(max_epoch)),
            None => Some(max_epoch),
        }
    }
}
