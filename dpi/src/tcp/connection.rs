//! Decides when a segment is delivered, when it is buffered, and when the bytes before it are lost.

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use super::segment::{MAX_SEQUENCE_DISTANCE, Offset, Segment, StreamExtent, StreamParser};
use super::stream::Stream;
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::limits::{REORDER_WINDOW, RETRANSMISSION_TIMEOUT};
use crate::packet::Packet;

const SIDES: [Side; 2] = [Side::Client, Side::Server];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Connection {
    streams: [Stream; 2],
    /// `acked` of each stream when the timer was last set.
    acked_at_timer_start: [Offset; 2],
}

impl Connection {
    /// Sets the sequence number of a direction's first byte, unless it is already known.
    #[inline]
    pub fn set_initial_sequence(&mut self, side: Side, seq: u32) {
        let stream = &mut self.streams[side as usize];
        if stream.next == 0 {
            stream.next = stream.to_offset(seq);
            stream.high = stream.high.max(stream.next);
        }
    }

    /// Whether the packet's data cannot belong to this connection.
    #[inline]
    pub fn is_foreign(&self, side: Side, packet: &Packet<'_>) -> bool {
        let stream = &self.streams[side as usize];
        stream.is_out_of_range(stream.to_offset(packet.metadata.seq)) && !packet.payload().is_empty()
    }

    #[inline]
    pub fn add_packet(
        &mut self,
        side: Side,
        packet: &Packet<'_>,
        parser: &mut impl StreamParser,
        context: &mut ParserContext<'_>,
    ) {
        let (metadata, bytes) = (&packet.metadata, packet.payload());
        let ack = if metadata.flags.ack() { self.acknowledge(!side, metadata.ack) } else { 0 };
        let stream = &mut self.streams[side as usize];
        let offset = stream.to_offset(metadata.seq.wrapping_add(metadata.flags.syn().into()));
        let end = offset + bytes.len() as u64 + u64::from(metadata.missing_len);
        if metadata.flags.fin() && !stream.is_out_of_range(end) {
            stream.fin = end;
        }
        // A keep-alive repeats the sequence number of the last byte, with a garbage octet.
        let is_keep_alive = stream.next == 0 && end == offset + 1 && end == stream.acked && bytes == [0];
        if end > offset && !metadata.flags.rst() && !is_keep_alive {
            stream.high = stream.high.max(end);
            stream.has_data = true;
            if end > stream.next {
                let segment = Segment { offset, bytes, ack, time: metadata.time };
                if offset <= stream.next && stream.front().is_none() && !self.acknowledges_unparsed(side, ack, parser) {
                    self.deliver(side, segment, metadata.missing_len, parser, context);
                } else {
                    self.streams[side as usize].buffer_segment(segment, metadata.missing_len, context.now);
                }
            }
        }
        if self.has_buffered_segments() {
            self.drain(parser, context);
        }
    }

    /// Call this when the timer is set, so at least one reorder window before each `handle_reorder_timeout`.
    pub fn snapshot_acknowledgements(&mut self) {
        self.acked_at_timer_start = [self.streams[0].acked, self.streams[1].acked];
    }

    pub fn handle_reorder_timeout(&mut self, parser: &mut impl StreamParser, context: &mut ParserContext<'_>) {
        for (stream, acked_at_timer_start) in self.streams.iter_mut().zip(self.acked_at_timer_start) {
            stream.confirmed_ack = acked_at_timer_start;
        }
        self.drain(parser, context);
    }

    /// Delivers all buffered segments, across any gaps.
    pub fn flush(&mut self, parser: &mut impl StreamParser, context: &mut ParserContext<'_>) {
        let last = parser.responder().unwrap_or(Side::Server);
        for side in [!last, last] {
            while self.streams[side as usize].front().is_some() {
                self.release(side, parser, context);
            }
            let stream = &mut self.streams[side as usize];
            let extent = stream.extent();
            // If no FIN was captured, the last acknowledged sequence number may be the FIN's.
            if stream.has_data && stream.next < extent.offset - u64::from(!extent.is_closed) {
                stream.next = parser.parse_gap(side, stream.next..extent.offset, context);
            }
        }
    }

    #[inline]
    pub fn has_buffered_segments(&self) -> bool {
        self.memory_bytes() != 0
    }

    /// Whether both directions have ended, and the parser has received all the bytes that it needs.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.streams.iter().all(|stream| stream.fin != 0 && stream.next >= stream.fin)
    }

    pub fn has_data(&self, side: Side) -> bool {
        self.streams[side as usize].has_data
    }

    #[inline]
    pub fn extents(&self) -> [StreamExtent; 2] {
        [self.streams[0].extent(), self.streams[1].extent()]
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        (self.streams[0].memory_bytes + self.streams[1].memory_bytes) as usize
    }

    #[inline]
    fn acknowledge(&mut self, side: Side, number: u32) -> Offset {
        let stream = &mut self.streams[side as usize];
        let ack = stream.to_offset(number);
        if stream.is_out_of_range(ack) {
            return 0;
        }
        if stream.acked == 0 {
            stream.first_acked = ack;
        }
        stream.acked = stream.acked.max(ack);
        if stream.fin == 0 { ack } else { ack.min(stream.fin) }
    }

    /// Whether a responder's segment acknowledges bytes that have not been parsed yet.
    #[inline]
    fn acknowledges_unparsed(&self, side: Side, ack: Offset, parser: &impl StreamParser) -> bool {
        let other = &self.streams[!side as usize];
        ack > other.next.max(other.abandoned_ack) && parser.responder() == Some(side)
    }

    #[inline]
    fn deliver(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        missing_len: u32,
        parser: &mut impl StreamParser,
        context: &mut ParserContext<'_>,
    ) {
        let next = &mut self.streams[side as usize].next;
        let end = segment.end();
        if *next < end {
            *next = parser.parse_segment(side, segment.skip_to(*next), context);
        }
        if *next < end + u64::from(missing_len) {
            *next = parser.parse_gap(side, *next..end + u64::from(missing_len), context);
        }
    }

    #[inline(never)]
    fn drain(&mut self, parser: &mut impl StreamParser, context: &mut ParserContext<'_>) {
        while let Some(side) = SIDES.into_iter().find(|&side| self.is_releasable(side, parser, context)) {
            self.release(side, parser, context);
        }
    }

    /// Whether a direction's first buffered segment can be delivered.
    fn is_releasable(&self, side: Side, parser: &impl StreamParser, context: &mut ParserContext<'_>) -> bool {
        let (stream, other) = (&self.streams[side as usize], &self.streams[!side as usize]);
        let Some(buffered) = stream.front() else { return false };
        let age = context.now.since(buffered.since);
        let is_in_sequence = match stream.next {
            0 => age > REORDER_WINDOW,
            next => buffered.offset <= next || buffered.offset <= stream.confirmed_ack || age > RETRANSMISSION_TIMEOUT,
        };
        // The acknowledged bytes may themselves be buffered, behind a gap that this acknowledgement will confirm as
        // lost.
        let is_ack_satisfied = !self.acknowledges_unparsed(side, buffered.ack, parser)
            || age > REORDER_WINDOW && other.front().is_none_or(|other| other.offset >= buffered.ack);
        if !(is_in_sequence && is_ack_satisfied) && stream.is_over_limit() {
            // An acknowledged gap will not be retransmitted, so abandoning it early loses nothing.
            let is_gap_open = stream.next != 0 && !is_in_sequence && stream.acked < buffered.offset;
            context.counters.limits[Limit::ReorderBuffer] += u64::from(is_gap_open);
            return true;
        }
        is_in_sequence && is_ack_satisfied
    }

    /// Delivers a direction's first buffered segment, or else the gap before it.
    fn release(&mut self, side: Side, parser: &mut impl StreamParser, context: &mut ParserContext<'_>) {
        let stream = &mut self.streams[side as usize];
        let Some(offset) = stream.front().map(|buffered| buffered.offset) else { return };
        if stream.next == 0 {
            let join_offset = if (offset - MAX_SEQUENCE_DISTANCE..offset).contains(&stream.first_acked) {
                stream.first_acked
            } else {
                offset
            };
            stream.next = parser.parse_gap(side, join_offset..join_offset, context);
        } else if stream.next < offset {
            context.counters.gaps += 1;
            stream.next = parser.parse_gap(side, stream.next..offset, context);
        } else if let Some(buffered) = stream.pop() {
            let other = &mut self.streams[!side as usize];
            other.abandoned_ack = other.abandoned_ack.max(buffered.ack);
            self.deliver(side, buffered.as_segment(), buffered.missing_len, parser, context);
        }
    }
}
