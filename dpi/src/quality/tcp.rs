//! Round trips, retransmissions and sequence gaps of one TCP connection.
//!
//! A round trip is the time from a segment to the acknowledgement of exactly its last byte. Two segments of each
//! direction are timed: the newest, and one that is held until it is acknowledged.
//!
//! A hole in the sequence space is a gap only if a retransmission fills it. If it is filled sooner than a
//! retransmission could arrive, that is reordering; if the receiver acknowledges it, the capture missed the bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use self::DirectionFlag::{HasMirrorCopies, MayHaveHoles};
use super::TrackerContext;
use super::holes::{Hole, HoleTable, is_after};
use super::round_trip::{MinRoundTrip, ShortTime};
use crate::counters::Limit;
use crate::delay_queue::Loss;
use crate::duplicates::{WINDOW_MICROS, has_identification};
use crate::packet::Packet;
use crate::tcp::MAX_SEQUENCE_DISTANCE;

const MAX_DISTANCE: u32 = MAX_SEQUENCE_DISTANCE as u32;
/// How far a reordered SYN may lie before the first sequence number seen.
const MAX_SYN_DISTANCE: u32 = 1 << 20;
/// The reordering that is assumed where neither round trips nor the receiver show otherwise.
const DEFAULT_REORDER_MICROS: u32 = 3000;
/// A lower TTL after longer than this, the minimum retransmission timeout, shows another route and not a copy.
const MAX_ROUTER_DELAY_MICROS: u32 = 200_000;
/// A receiver may delay the acknowledgement of one segment, but not of two (RFC 5681 section 4.2).
const MAX_SEGMENT_LEN: u32 = 1460;

/// The state of a direction's newest segment.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Newest {
    /// No segment has occupied sequence space yet.
    #[default]
    None,
    Timed,
    Untimed,
}

/// The state of a direction's held sample.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Sample {
    #[default]
    Idle,
    Pending,
    /// The last one was acknowledged together with a later segment.
    Missed,
}

/// The data of one sender.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Direction {
    /// The end of the furthest segment.
    next: u32,
    acknowledged: u32,
    /// Whether bytes before this number have passed the probe is unknown.
    tracked_from: u32,
    newest_time: ShortTime,
    sample_end: u32,
    sample_time: ShortTime,
    /// To the receiver.
    min_round_trip: MinRoundTrip,
    newest: Newest,
    sample: Sample,
    newest_ttl: u8,
    /// [`DirectionFlag`] bits.
    flags: u8,
}

#[derive(Clone, Copy)]
enum DirectionFlag {
    MayHaveHoles = 1,
    /// The duplicate filter has dropped one of its packets.
    HasMirrorCopies = 2,
}

impl Direction {
    #[inline(always)]
    fn has_flag(&self, flag: DirectionFlag) -> bool {
        self.flags & flag as u8 != 0
    }

    #[inline]
    fn set_flag(&mut self, flag: DirectionFlag, value: bool) {
        self.flags = if value { self.flags | flag as u8 } else { self.flags & !(flag as u8) };
    }

    /// Accepts a segment that has only new bytes.
    #[inline(always)]
    fn advance(&mut self, end: u32, packet: &Packet<'_>) {
        let time = ShortTime::from_packet(packet);
        // The acknowledgement of a FIN often waits for the receiver's own FIN.
        let is_timed = !packet.metadata.flags.fin();
        (self.next, self.newest_time, self.newest_ttl) = (end, time, packet.metadata.ttl);
        self.newest = if is_timed { Newest::Timed } else { Newest::Untimed };
        let is_selected = match self.sample {
            Sample::Idle => true,
            Sample::Pending => false,
            // A pseudo-random choice, because the first segment after an acknowledgement may always be an odd one.
            Sample::Missed => end.wrapping_mul(end).wrapping_mul(0x9e37_79b9) >> 31 == 0,
        };
        if is_selected && is_timed {
            (self.sample, self.sample_end, self.sample_time) = (Sample::Pending, end, time);
        }
    }

    /// Karn's rule: a repeated or late segment at `start` makes the acknowledgements of it and its successors ambiguous.
    fn cancel_timing(&mut self, start: u32) {
        self.newest = Newest::Untimed;
        if is_after(self.sample_end, start) {
            self.sample = Sample::Idle;
        }
    }

    /// Whether a repeated segment that ends at `end` is the same packet seen again: either soon after behind a
    /// router, or less than `min_delay_micros` after its first appearance.
    fn is_mirror_copy(&self, end: u32, packet: &Packet<'_>, min_delay_micros: u32) -> bool {
        let time = ShortTime::from_packet(packet);
        packet.metadata.ttl < self.newest_ttl && time.since(self.newest_time) < MAX_ROUTER_DELAY_MICROS
            || end == self.next && time.since(self.newest_time) < min_delay_micros
            || !is_after(self.sample_end, end) && time.since(self.sample_time) < min_delay_micros
    }
}

/// Indexed by sender.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TcpTracker([Direction; 2]);

impl TcpTracker {
    #[inline(always)]
    pub fn track_packet(
        &mut self,
        side: Side,
        packet: &Packet<'_>,
        holes: &mut HoleTable,
        context: &mut TrackerContext<'_>,
    ) {
        let (metadata, flags) = (&packet.metadata, packet.metadata.flags);
        if flags.rst() || !flags.ack() && !flags.syn() {
            return;
        }
        let len =
            packet.payload().len() as u32 + metadata.missing_len + u32::from(flags.syn()) + u32::from(flags.fin());
        let (segment, opposite) = (metadata.seq..metadata.seq.wrapping_add(len), &self.0[!side as usize]);
        if flags.ack() && (metadata.ack != opposite.acknowledged || opposite.has_flag(MayHaveHoles)) {
            self.track_acknowledgement(side, packet, len, holes, context);
        }
        let direction = &self.0[side as usize];
        let is_in_sequence = segment.start == direction.next && direction.newest != Newest::None;
        if (is_in_sequence || self.track_out_of_sequence(side, packet, segment.clone(), holes, context)) && len != 0 {
            self.0[side as usize].advance(segment.end, packet);
        }
    }

    /// Whether `packet`, which equals a recent one, was sent again and is no mirror's copy.
    ///
    /// Linux gives SYN-ACKs and resets no IP identification, and sends equal ones together: its own timer and the
    /// client's second SYN both repeat a SYN-ACK after 1 s, and each late segment gets a reset. A mirror that copies
    /// these would also have copied the sender's earlier segments.
    pub fn is_sent_again(&mut self, side: Side, packet: &Packet<'_>) -> bool {
        let (direction, flags) = (&mut self.0[side as usize], packet.metadata.flags);
        let is_retransmission = ShortTime::from_packet(packet).since(direction.newest_time) > 2 * WINDOW_MICROS;
        let is_sent_again = (flags.rst() || flags.syn() && flags.ack() && is_retransmission)
            && !has_identification(packet)
            && direction.newest != Newest::None
            && direction.newest_ttl == packet.metadata.ttl
            && !direction.has_flag(HasMirrorCopies);
        direction.set_flag(HasMirrorCopies, !is_sent_again);
        is_sent_again
    }

    pub fn get_acknowledged(&self, sender: Side) -> u32 {
        self.0[sender as usize].acknowledged
    }

    /// Counts the holes that the receiver was still waiting for, and frees all.
    pub fn end(&self, holes: &mut HoleTable, context: &mut TrackerContext<'_>) {
        for side in
            [Side::Client, Side::Server].into_iter().filter(|&side| self.0[side as usize].has_flag(MayHaveHoles))
        {
            for hole in holes.remove((context.flow, side)) {
                if hole.is_reported && !hole.is_counted && is_after(hole.end, self.get_acknowledged(side)) {
                    context.report_loss(side, Loss::SequenceGap);
                }
            }
        }
    }

    /// `len` is the sequence space that the packet from `receiver` itself occupies.
    #[inline]
    fn track_acknowledgement(
        &mut self,
        receiver: Side,
        packet: &Packet<'_>,
        len: u32,
        holes: &mut HoleTable,
        context: &mut TrackerContext<'_>,
    ) {
        let (ack, time) = (packet.metadata.ack, ShortTime::from_packet(packet));
        let idle_micros = time.since(self.0[receiver as usize].newest_time);
        let direction = &mut self.0[!receiver as usize];
        if direction.acknowledged.wrapping_sub(ack) < MAX_DISTANCE {
            if direction.has_flag(MayHaveHoles) && ack == direction.acknowledged && len == 0 {
                direction.set_flag(MayHaveHoles, holes.mark_reported((context.flow, !receiver), ack));
            }
            return;
        }
        let acknowledged_len = ack.wrapping_sub(std::mem::replace(&mut direction.acknowledged, ack));
        let mut sent_time =
            (ack == direction.next && direction.newest == Newest::Timed).then_some(direction.newest_time);
        if direction.sample == Sample::Pending && !is_after(direction.sample_end, ack) {
            let is_exact = ack == direction.sample_end;
            direction.sample = if is_exact { Sample::Idle } else { Sample::Missed };
            sent_time = sent_time.or(is_exact.then_some(direction.sample_time));
        }
        let Some(micros) = sent_time.map(|sent_time| time.since(sent_time)).filter(|&micros| micros != 0) else {
            return;
        };
        let is_valid = if len == 0 {
            acknowledged_len > MAX_SEGMENT_LEN || !direction.min_round_trip.matches_ack_delay(micros)
        } else {
            direction.min_round_trip.is_prompt(micros, idle_micros)
        };
        if is_valid {
            direction.min_round_trip.update(micros);
            context.report_round_trip(receiver, micros);
        }
    }

    /// Handles a segment that does not start at `Direction::next`. Returns true if all its bytes are new.
    #[inline(never)]
    fn track_out_of_sequence(
        &mut self,
        side: Side,
        packet: &Packet<'_>,
        segment: Range<u32>,
        holes: &mut HoleTable,
        context: &mut TrackerContext<'_>,
    ) -> bool {
        let (direction, key) = (&mut self.0[side as usize], (context.flow, side));
        let distance = segment.start.wrapping_sub(direction.next).cast_signed();
        let is_other_syn =
            packet.metadata.flags.syn() && direction.tracked_from.wrapping_sub(segment.start) > MAX_SYN_DISTANCE;
        if direction.newest == Newest::None || distance.unsigned_abs() > MAX_DISTANCE || is_other_syn {
            if segment.start != segment.end {
                if direction.has_flag(MayHaveHoles) {
                    holes.remove(key);
                }
                let (start, min_round_trip) = (segment.start, direction.min_round_trip);
                *direction =
                    Direction { acknowledged: start, tracked_from: start, min_round_trip, ..Default::default() };
            }
            return true;
        }
        if distance < 0 {
            if segment.start != segment.end {
                self.track_old_segment(side, packet, segment, holes, context);
            }
            return false;
        }
        if holes.is_full() {
            context.counters.limits[Limit::SequenceHoles] += 1;
            direction.tracked_from = segment.start;
        } else {
            let hole = Hole {
                start: direction.next,
                end: segment.start,
                opened_time: ShortTime::from_packet(packet),
                opened_tick: context.now,
                is_reported: false,
                is_counted: false,
            };
            direction.set_flag(MayHaveHoles, true);
            if let Some(evicted) = holes.insert(key, hole) {
                direction.tracked_from = evicted.end;
            }
        }
        (direction.next, direction.newest) = (segment.start, Newest::Untimed);
        true
    }

    /// Classifies a segment that starts before `Direction::next`.
    fn track_old_segment(
        &mut self,
        side: Side,
        packet: &Packet<'_>,
        segment: Range<u32>,
        holes: &mut HoleTable,
        context: &mut TrackerContext<'_>,
    ) {
        // A sender learns of a loss no sooner than one round trip of the whole path after it. A quarter is left for
        // the endpoints' delays within the measured minimum.
        let min_delay_micros = match self.0[0].min_round_trip.0.saturating_add(self.0[1].min_round_trip.0) {
            0 => DEFAULT_REORDER_MICROS,
            path_micros => path_micros - path_micros / 4,
        };
        let (direction, flags, time) =
            (&mut self.0[side as usize], packet.metadata.flags, ShortTime::from_packet(packet));
        let (key, is_acknowledged) = ((context.flow, side), !is_after(segment.end, direction.acknowledged));
        let is_fill = direction.has_flag(MayHaveHoles)
            && holes.fill(key, segment.clone(), |hole| {
                let min_micros = min_delay_micros.max(if hole.is_reported { 0 } else { DEFAULT_REORDER_MICROS });
                if time.since(hole.opened_time) < min_micros {
                    return;
                }
                if is_acknowledged {
                    context.report_loss(side, Loss::Retransmission);
                } else if !std::mem::replace(&mut hole.is_counted, true) {
                    context.report_loss(side, Loss::SequenceGap);
                }
            });
        let is_extending = is_after(segment.end, direction.next);
        if !is_fill {
            if !is_extending && direction.is_mirror_copy(segment.end, packet, min_delay_micros) {
                return;
            }
            let distance = direction.next.wrapping_sub(segment.start);
            // Keep-alives and zero-window probes repeat the last byte (RFC 9293 sections 3.8.4 and 3.8.6.1).
            let is_probe = distance == 1 && !flags.syn() && !flags.fin();
            if !is_probe && distance <= direction.next.wrapping_sub(direction.tracked_from) {
                context.report_loss(side, Loss::Retransmission);
            }
        }
        direction.cancel_timing(segment.start);
        if is_extending {
            (direction.next, direction.newest_time) = (segment.end, time);
        }
    }
}
