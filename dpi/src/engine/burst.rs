//! The path of every packet: look-up, duplicate check, and the flow's log entry and tracker.

use std::num::NonZeroU64;

use tapline_net::{Side, TunnelHeader};

use super::{Engine, ShuntCandidate};
use crate::app::Protocol;
use crate::classify::Classifier;
use crate::counters::{DropCause, Limit};
use crate::flow::{FlowFlag, FlowId, InspectionId};
use crate::inspection;
use crate::packet::{Packet, PacketMetadata};
use crate::quality::TrackerContext;

/// The number of packets whose flows are prefetched together. A CPU drops prefetches beyond about 16 cache lines.
const GROUP_SIZE: usize = 8;
/// A group's index entries are prefetched, then its flows, then their other state, and then it is processed.
const STAGE_COUNT: usize = 4;
/// One packet in this many may report its flow for shunting. It is prime, so that interleaved flows are all sampled.
const SHUNT_SAMPLE_INTERVAL: u64 = 251;
/// Only a packet above this IP length reports its flow.
const MIN_SHUNT_PACKET_BYTES: u32 = 512;

/// Values computed ahead for each packet of a burst, for prefetching.
#[derive(Clone, Copy, Default)]
struct LookupHint {
    hash: u32,
    /// A prediction, which may be wrong or invalid.
    flow: FlowId,
    inspection: Option<InspectionId>,
    fingerprint: Option<NonZeroU64>,
}

impl Engine {
    /// Each step of a look-up misses the cache, so the steps are software-pipelined across groups of packets.
    pub(super) fn process_burst(&mut self, burst: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        let is_metering = self.queue.flow_events().is_some();
        // Without `flow` records, a duplicate can affect only the number of DNS queries.
        let needs_fingerprint = |packet: &Packet<'_>| {
            is_metering || Protocol::find_by_port(packet.metadata.tuple.ports) == Some(Protocol::Dns)
        };
        let mut hints = [[LookupHint::default(); GROUP_SIZE]; STAGE_COUNT];
        for step in 0..burst.len().div_ceil(GROUP_SIZE) + STAGE_COUNT - 1 {
            // Returns the packets at a stage, and the index of their hints.
            let get_group = |stage: usize| {
                let number = step.wrapping_sub(stage);
                (burst.chunks(GROUP_SIZE).nth(number).unwrap_or_default(), number % STAGE_COUNT)
            };
            let (packets, group) = get_group(0);
            for (hint, packet) in hints[group].iter_mut().zip(packets) {
                hint.hash = self.flows.hash(&packet.metadata.tuple);
            }
            // A prefetch does not retire until its page walk has ended, so walks overlap only in a loop of their own.
            hints[group].iter().for_each(|hint| self.flows.prefetch_index(hint.hash));
            let (packets, group) = get_group(1);
            for (hint, packet) in hints[group].iter_mut().zip(packets) {
                let fingerprint =
                    needs_fingerprint(packet).then(|| self.duplicates.compute_fingerprint(packet, hint.hash));
                hint.fingerprint = fingerprint.and_then(NonZeroU64::new);
                hint.flow = self.flows.predict(hint.hash);
            }
            hints[group].iter().for_each(|hint| self.flows.prefetch_slot(hint.flow, is_metering));
            let (packets, group) = get_group(3);
            let has_cold_state = self.pool.is_large() || self.flows.has_tunnels() || self.classifier.is_large();
            if has_cold_state && step == 2 {
                hints[0].iter_mut().for_each(|hint| self.prefetch_unfinished(hint));
            }
            for (index, packet) in packets.iter().enumerate().take(GROUP_SIZE) {
                if has_cold_state {
                    // A parser's state has many cache lines, so these are spread between the packets.
                    self.prefetch_unfinished(&mut hints[(group + 1) % STAGE_COUNT][index]);
                    let nearer = (group * GROUP_SIZE + index + GROUP_SIZE / 2) % (STAGE_COUNT * GROUP_SIZE);
                    hints.as_flattened()[nearer].inspection.into_iter().for_each(|id| self.pool.prefetch_heap(id));
                }
                let hint = &hints[group][index];
                if hint.fingerprint.is_some_and(|fingerprint| self.duplicates.is_duplicate(fingerprint.get(), packet))
                    && !(is_metering && self.is_sent_again(packet, hint.hash, tunnels))
                {
                    self.counters.dropped[DropCause::Duplicate] += 1;
                } else {
                    self.process_packet(packet, hint, tunnels);
                }
            }
        }
    }

    /// Whether the flow's history shows that `packet`, which the duplicate filter matched, is no mirror's copy.
    #[inline(never)]
    fn is_sent_again(&mut self, packet: &Packet<'_>, hash: u32, tunnels: &[TunnelHeader]) -> bool {
        let found = self.flows.find(hash, &packet.metadata, packet.tunnels(tunnels));
        found.is_some_and(|found| self.flows.get_with_extension(found.id).1.is_sent_again(found.side, packet))
    }

    /// Prefetches the state that only an unfinished flow needs.
    #[inline(always)]
    fn prefetch_unfinished(&self, hint: &mut LookupHint) {
        let Some(flow) = self.flows.get(hint.flow) else { return };
        hint.inspection = flow.inspection;
        hint.inspection.into_iter().for_each(|id| self.pool.prefetch(id));
        // The first test is predictable, unlike the second.
        if (self.flows.has_tunnels() || self.classifier.is_large()) && !flow.has_flag(FlowFlag::Done) {
            self.flows.prefetch_tunnels(hint.flow);
            self.classifier.prefetch(hint.flow);
        }
    }

    /// The fast path: a packet of a finished flow makes no further call.
    #[inline(always)]
    fn process_packet(&mut self, packet: &Packet<'_>, hint: &LookupHint, tunnels: &[TunnelHeader]) {
        let metadata = &packet.metadata;
        let confirmed = self.flows.confirm(hint.flow, metadata, self.now.tick).map(|side| (hint.flow, side));
        let Some((id, side)) = confirmed.or_else(|| self.find_or_open(packet, hint.hash, tunnels)) else {
            self.counters.dropped[DropCause::Shed] += 1;
            return;
        };
        self.counters.processed += 1;
        if metadata.missing_len != 0 || metadata.encapsulation.exceeds_nesting_limit {
            self.counters.truncated += u64::from(metadata.missing_len != 0);
            self.counters.limits[Limit::Nesting] += u64::from(metadata.encapsulation.exceeds_nesting_limit);
        }
        let (flow, tracker) = self.flows.get_with_extension(id);
        if let Some(events) = self.queue.flow_events() {
            events.push_packet(id, side, metadata);
            let mut context = TrackerContext { flow: id, now: self.now.tick, events, counters: &mut self.counters };
            self.trackers.track_packet(tracker, side, packet, &mut context);
            // The handshake contradicts the client side that was inferred from the first packet.
            if metadata.flags.syn() && metadata.flags.ack() == (side == Side::Client) {
                events.push_description(id, Side::Server, None, &[]);
            }
        }
        let is_unclassified = flow.is_unclassified();
        let needs_parsing = inspection::needs_parsing(flow, side, packet);
        flow.last_seen = self.now.tick;
        flow.set_side_flag(side, FlowFlag::Sent);
        if needs_parsing {
            self.parse_packet(id, side, packet);
        } else if self.counters.processed >= self.next_shunt_sample {
            self.sample_for_shunting(id, metadata);
        }
        if is_unclassified && Classifier::is_informative(packet) {
            self.classify_packet(id, side, packet);
        }
    }

    #[inline(never)]
    fn sample_for_shunting(&mut self, id: FlowId, metadata: &PacketMetadata) {
        self.next_shunt_sample = self.counters.processed + SHUNT_SAMPLE_INTERVAL;
        let flow = self.flows.get_mut(id);
        if flow.has_flag(FlowFlag::Done)
            && !flow.is_closed()
            && metadata.missing_len == 0
            && metadata.length > MIN_SHUNT_PACKET_BYTES
        {
            _ = self.shunt_candidates.try_push(ShuntCandidate { tuple: metadata.tuple, seq: metadata.seq });
        }
    }
}
