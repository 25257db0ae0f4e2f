//! A flow's entry in the table.

use std::num::NonZeroU32;

use tapline_net::{FiveTuple, Side};

use crate::clock::{Tick, Ticks};
use crate::diagnosis::CapturedDirections;
use crate::limits::{CLOSED_IDLE_TIMEOUT, DEFAULT_IDLE_TIMEOUT, ESTABLISHED_IDLE_TIMEOUT, REORDER_WINDOW};
use crate::packet::{Packet, PacketMetadata, TCP};

/// The position in `Flow::flags` of the count of probed segments.
const PROBE_COUNT_SHIFT: u16 = 12;

/// The index of a slot in the flow table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowId(pub(super) u32);

impl FlowId {
    /// A table has fewer than 2 to the power of this many slots.
    pub const BITS: u32 = 30;

    #[inline]
    pub fn from_index(index: u32) -> Self {
        Self(index)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The index, plus one, of a slot in the inspection pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InspectionId(NonZeroU32);

impl InspectionId {
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A property or past event of a flow, as a bit index. The first four have one bit for each side.
#[derive(Clone, Copy)]
pub(crate) enum FlowFlag {
    Sent = 0,
    /// A SYN without data. A SYN with data may be retransmitted after that data (RFC 7413).
    Syn = 2,
    Fin = 4,
    /// `Flow::start` holds the sequence number of the side's first byte.
    IsnKnown = 6,
    Reset = 8,
    /// Its payload needs no further parsing.
    Done = 9,
    HasHost = 10,
    /// Its first bytes matched no parser, so its position in the stream is no longer tracked.
    Desynchronized = 11,
}

/// The per-connection state that every packet accesses, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct Flow {
    /// With the client first, as inferred from the first packet.
    pub tuple: FiveTuple,
    /// [`FlowFlag`] bits, and in the top four bits the number of segments probed for a message start.
    pub(super) flags: u16,
    pub last_seen: Tick,
    /// For TCP, each side's first sequence number; for QUIC, digests of the handshake that was reported.
    pub start: [u32; 2],
    /// Each side's `Encapsulation::signature`, XORed with the digest of its last PPPoE session.
    pub(super) signatures: [u32; 2],
    pub inspection: Option<InspectionId>,
}

const _: () = assert!(size_of::<Flow>() == 64);

impl Flow {
    #[inline]
    pub fn has_flag(&self, flag: FlowFlag) -> bool {
        self.flags & 1 << flag as u16 != 0
    }

    #[inline]
    pub fn has_side_flag(&self, side: Side, flag: FlowFlag) -> bool {
        self.flags & 1 << (flag as u16 + side as u16) != 0
    }

    #[inline]
    pub fn has_flag_on_both_sides(&self, flag: FlowFlag) -> bool {
        self.flags >> flag as u16 & 3 == 3
    }

    #[inline]
    pub fn set_flag(&mut self, flag: FlowFlag) {
        self.flags |= 1 << flag as u16;
    }

    #[inline]
    pub fn set_side_flag(&mut self, side: Side, flag: FlowFlag) {
        self.flags |= 1 << (flag as u16 + side as u16);
    }

    /// Counts one more probed segment, saturating at 15, and returns the count.
    #[inline]
    pub fn count_probe(&mut self) -> u16 {
        self.flags = self.flags.checked_add(1 << PROBE_COUNT_SHIFT).unwrap_or(self.flags);
        self.flags >> PROBE_COUNT_SHIFT
    }

    /// Saturates the count of probed segments.
    pub fn end_probing(&mut self) {
        self.flags |= u16::MAX << PROBE_COUNT_SHIFT;
    }

    /// Whether the classifier may still need its packets: no parser has identified it, and probing has not ended.
    #[inline(always)]
    pub fn is_unclassified(&self) -> bool {
        let is_identified = self.has_flag(FlowFlag::Done) | self.has_flag(FlowFlag::HasHost);
        !is_identified & (self.flags < u16::MAX << PROBE_COUNT_SHIFT)
    }

    /// Returns a digest of the tunnels and the PPPoE session of the last packet from `side`.
    #[inline]
    pub fn get_access_signature(&self, side: Side) -> u32 {
        self.signatures[side as usize]
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.has_flag(FlowFlag::Reset) || self.has_flag_on_both_sides(FlowFlag::Fin)
    }

    #[inline]
    pub fn is_expired(&self, now: Tick) -> bool {
        let idle = now.since(self.last_seen);
        idle > CLOSED_IDLE_TIMEOUT && idle > self.idle_timeout()
    }

    /// Returns the captured directions of a TCP connection that carried data or was closed with a FIN.
    pub fn get_captured_directions(&self) -> Option<CapturedDirections> {
        let is_established = self.flags >> PROBE_COUNT_SHIFT != 0
            || [FlowFlag::Done, FlowFlag::HasHost, FlowFlag::Desynchronized]
                .into_iter()
                .any(|flag| self.has_flag(flag))
            || [Side::Client, Side::Server].into_iter().any(|side| self.has_side_flag(side, FlowFlag::Fin));
        let directions = match [Side::Client, Side::Server].map(|side| self.has_side_flag(side, FlowFlag::Sent)) {
            [true, true] => CapturedDirections::Both,
            [true, false] => CapturedDirections::ClientOnly,
            [false, _] => CapturedDirections::ServerOnly,
        };
        (self.tuple.protocol == TCP && is_established).then_some(directions)
    }

    fn idle_timeout(&self) -> Ticks {
        match self.tuple.protocol {
            TCP if self.is_closed() => CLOSED_IDLE_TIMEOUT,
            TCP if self.inspection.is_some() || self.has_flag_on_both_sides(FlowFlag::Sent) => ESTABLISHED_IDLE_TIMEOUT,
            _ => DEFAULT_IDLE_TIMEOUT,
        }
    }

    /// Returns the eviction priority, from 0 (closed, no parser state) to 3. The lowest is evicted first.
    pub(super) fn eviction_priority(&self) -> u8 {
        match (self.inspection, self.is_closed()) {
            (None, true) => 0,
            _ => {
                u8::from(self.inspection.is_some())
                    + u8::from(self.has_flag(FlowFlag::HasHost) || self.has_flag(FlowFlag::Done))
                    + u8::from(self.has_flag_on_both_sides(FlowFlag::Sent))
            }
        }
    }

    /// Whether a segment's sequence or acknowledgement number is near this connection's start. One direction may have
    /// advanced any distance, but rarely both.
    pub(super) fn fits_sequence_space(&self, side: Side, metadata: &PacketMetadata) -> bool {
        let numbers = [
            self.has_side_flag(side, FlowFlag::Sent).then_some((side, metadata.seq)),
            metadata.flags.ack().then_some((!side, metadata.ack)),
        ];
        let is_near = |&(side, number): &(Side, u32)| {
            (-(1 << 20)..1 << 24).contains(&(number.wrapping_sub(self.start[side as usize]) as i32))
        };
        numbers == [None, None] || numbers.iter().flatten().any(is_near)
    }

    /// Whether a packet from `side` begins a new connection with the same 5-tuple.
    #[inline]
    pub fn is_reopened_by(&self, side: Side, packet: &Packet<'_>, now: Tick) -> bool {
        if packet.metadata.flags.syn() {
            return self.is_reopened_by_syn(side, &packet.metadata, now);
        }
        // The new handshake was missed. A retransmission after the close would be near the client's first sequence
        // number.
        self.is_closed()
            && self.has_flag(FlowFlag::Done)
            && side == Side::Client
            && !packet.payload().is_empty()
            && packet.metadata.seq.wrapping_sub(self.start[0]) > 1 << 20
    }

    fn is_reopened_by_syn(&self, side: Side, metadata: &PacketMetadata, now: Tick) -> bool {
        let (first, known) = (metadata.seq.wrapping_add(1), self.start[side as usize]);
        // A client that has sent data has received the SYN-ACK, and does not retransmit its SYN.
        let past_handshake =
            self.is_closed() || self.has_side_flag(side, FlowFlag::Syn) && self.has_flag(FlowFlag::HasHost);
        // An earlier SYN-ACK gives the client's sequence number even if its SYN was not captured.
        let is_peer_known =
            self.has_side_flag(!side, FlowFlag::Syn) || self.has_side_flag(side, FlowFlag::Syn) && !self.is_closed();
        if metadata.flags.ack() && is_peer_known && self.start[!side as usize] == metadata.ack {
            false
        } else if !metadata.flags.ack() && past_handshake && now.since(self.last_seen) > REORDER_WINDOW {
            true
        } else if self.has_side_flag(side, FlowFlag::Syn) {
            first != known
        } else {
            // A reordered SYN has a sequence number shortly before those already seen.
            (self.has_side_flag(side, FlowFlag::Sent) || self.has_side_flag(side, FlowFlag::IsnKnown))
                && known.wrapping_sub(first) > 1 << 20
        }
    }
}
