//! Delimits the messages in both directions of a connection (RFC 9112 section 6), and resynchronizes after a gap.

mod body;
mod head;

use std::mem::take;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_net::cache::prefetch;
use tapline_record::Timestamp;

use super::headers::Framing;
use super::message::MessageKind;
use super::syntax::{self, StartLine};
use super::transactions::{List, ResolveMode, TransactionQueue};
use crate::app::parser::{Detection, Detector, Parser, ParserStatus, StreamPosition, StreamState};
use crate::clock::Ticks;
use crate::context::ParserContext;
use crate::limits::{AGING_INTERVAL, RESPONSE_TIMEOUT};
use crate::service_requests::ServiceRequest;
use crate::tcp::{Offset, SKIP_REST, Segment, StreamExtent};

/// How long the messages around a hole wait for more evidence before they are paired.
const PAIRING_TIMEOUT: Ticks = Ticks::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    /// Between messages.
    #[default]
    Start,
    /// Part of a head is in the buffer.
    Head {
        has_start_line: bool,
    },
    /// Another parser has this direction.
    HandedOff,
    /// After a response that may answer an uncaptured HEAD, or a request that expects "100 Continue". The next bytes
    /// show whether it has a body.
    MaybeBody(Framing),
    /// In the body of a service request, or a chunk of it, up to the offset `end`.
    ServiceBody {
        end: Offset,
        is_chunk: bool,
    },
    ChunkSize,
    Trailers,
    UntilClose,
    /// Looking for the start of a message.
    Resynchronizing,
    /// Nothing more to parse: the rest is encrypted, or follows an upgrade.
    Opaque,
}

/// The parser state of one direction.
#[derive(Default, Serialize, Deserialize)]
struct DirectionState {
    state: State,
    buffer: Vec<u8>,
    /// The offset of the current message, and the acknowledgement and time of its first segment.
    start: Offset,
    ack: Offset,
    time: Timestamp,
    /// `AtSegmentStart` or `MidSegment` while messages follow a speculative start, within one pipeline group.
    speculation: Option<MessageKind>,
    /// The offset at which the unparsed bytes begin, and whether a message began in them.
    hole: Option<(Offset, bool)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Http1Parser {
    directions: [DirectionState; 2],
    /// The side that sends requests; provisional until `is_http`.
    client: Side,
    is_http: bool,
    has_gap: bool,
    transactions: TransactionQueue,
    /// The current request, if its body is signalling.
    service_request: Option<Box<ServiceRequest>>,
}

impl Http1Parser {
    #[inline]
    fn order_by_role(&self, extents: [StreamExtent; 2]) -> [StreamExtent; 2] {
        [extents[self.client as usize], extents[!self.client as usize]]
    }

    #[inline]
    fn get_list(&self, side: Side) -> List {
        if side == self.client { List::Requests } else { List::Responses }
    }

    /// Whether this side can send requests, and whether it can send responses.
    #[inline]
    fn get_roles(&self, side: Side) -> (bool, bool) {
        (!self.is_http || side == self.client, !self.is_http || side != self.client)
    }

    #[inline]
    fn may_begin(&self, side: Side, bytes: &[u8]) -> bool {
        let (can_request, can_respond) = self.get_roles(side);
        can_respond && syntax::may_begin_response(bytes) || can_request && syntax::may_begin_request(bytes)
    }

    #[inline]
    fn parse_start_line<'a>(&self, side: Side, line: &'a [u8]) -> Option<StartLine<'a>> {
        let (can_request, can_respond) = self.get_roles(side);
        syntax::parse_start_line(line)
            .filter(|line| if matches!(line, StartLine::Request { .. }) { can_request } else { can_respond })
    }

    /// Abandons the position in the stream. `is_lost` is true if a message began at `from`.
    fn begin_resynchronizing(&mut self, side: Side, from: Offset, is_lost: bool) {
        let direction = &mut self.directions[side as usize];
        direction.hole.get_or_insert((from, is_lost));
        (direction.state, direction.buffer) = (State::Resynchronizing, Vec::new());
    }

    /// Ends the current hole, if any, at `end`.
    #[inline]
    fn close_hole(&mut self, side: Side, end: Offset) {
        if let Some((start, is_lost)) = self.directions[side as usize].hole.take() {
            let list = self.get_list(side);
            let rest = self.transactions.estimate_end(list, start, end);
            self.transactions.end_message(list, rest);
            self.transactions.add_hole(list, start, end.max(start), is_lost && end > start);
        }
    }

    /// Searches the segment for the start of a message, and returns the next offset to parse.
    fn resynchronize(
        &mut self,
        side: Side,
        Segment { offset, bytes, .. }: Segment<'_>,
        is_segment_start: bool,
        detect_other: Detector,
    ) -> Offset {
        let detection = detect_other(bytes, StreamPosition::Unknown);
        if !self.is_http && detection == Some(Detection::Encrypted) {
            self.directions[self.client as usize].state = State::Opaque;
            return SKIP_REST;
        }
        let (can_request, can_respond) = self.get_roles(side);
        let at_start = is_segment_start
            && (can_request && (syntax::looks_like_request(bytes) || detection == Some(Detection::MessageStart))
                || can_respond && syntax::may_begin_response(bytes));
        // Only a pipelined response can share a segment with the one before it.
        let is_pipelined = can_respond && self.transactions.find_group_at(offset).len() > 1;
        let found = at_start
            .then_some(0)
            .or_else(|| can_request.then(|| syntax::find_request(bytes)).flatten())
            .or_else(|| is_pipelined.then(|| syntax::find_response(bytes)).flatten());
        let Some(skipped) = found else { return offset + bytes.len() as u64 };
        let (direction, start) = (&mut self.directions[side as usize], offset + skipped as u64);
        let is_capture_start = direction.hole.is_some_and(|(from, _)| from == start);
        direction.speculation =
            (!is_capture_start).then_some(if at_start { MessageKind::AtSegmentStart } else { MessageKind::MidSegment });
        direction.state = State::Start;
        start
    }
}

impl Parser for Http1Parser {
    #[inline]
    fn detect(bytes: &[u8], _: StreamPosition) -> Option<Detection> {
        (syntax::looks_like_request(bytes) || syntax::may_begin_response(bytes)).then_some(Detection::MessageStart)
    }

    #[inline]
    fn parse_segment(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        detect_other: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let (mut offset, end) = (segment.offset, segment.end());
        while offset < end {
            let rest = segment.skip_to(offset);
            offset = match self.directions[side as usize].state {
                State::Start => self.parse_message_start(side, rest, detect_other, context),
                State::Head { has_start_line } => self.buffer_head(side, rest, has_start_line, context),
                State::HandedOff => break,
                State::MaybeBody(framing) if self.is_body(side, framing, rest) => {
                    self.begin_body(side, framing, offset)
                }
                State::MaybeBody(_) => self.begin_body(side, Framing::Length(0), offset),
                State::ServiceBody { end, is_chunk } => self.copy_body(side, rest, end, is_chunk),
                State::ChunkSize | State::Trailers => self.parse_chunk_line(side, rest),
                // Some servers state no length and still keep the connection open.
                State::UntilClose
                    if self.transactions.find_next_group_offset(offset - 1) == Some(offset)
                        && syntax::may_begin_response(rest.bytes) =>
                {
                    self.begin_body(side, Framing::Length(0), offset)
                }
                State::UntilClose => end,
                State::Resynchronizing => self.resynchronize(side, rest, offset == segment.offset, detect_other),
                State::Opaque => SKIP_REST,
            };
            if self.service_request.is_some() && self.directions[self.client as usize].state == State::Start {
                self.service_request
                    .take()
                    .into_iter()
                    .for_each(|it| context.service_requests.submit(*it, segment.time));
            }
        }
        offset
    }

    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset {
        self.has_gap |= !gap.is_empty();
        self.service_request.take_if(|_| side == self.client);
        let direction = &mut self.directions[side as usize];
        let buffer = take(&mut direction.buffer);
        match direction.state {
            State::Opaque => return SKIP_REST,
            State::UntilClose | State::Resynchronizing | State::HandedOff => {}
            // The tail of a response that began before the capture answers no captured request.
            State::Start => self.begin_resynchronizing(side, gap.start, !gap.is_empty() || side == self.client),
            State::Head { .. } => return self.parse_buffered_head(side, &buffer, false, context).max(gap.end),
            State::ServiceBody { end, is_chunk } => {
                direction.state = if is_chunk { State::ChunkSize } else { State::Start };
                return if end >= gap.end { end } else { self.parse_gap(side, end..gap.end, context) };
            }
            State::MaybeBody(framing) => {
                let next = self.begin_body(side, framing, gap.start);
                return if next >= gap.end { next } else { self.parse_gap(side, next..gap.end, context) };
            }
            State::ChunkSize | State::Trailers => self.begin_resynchronizing(side, gap.start, false),
        }
        gap.end
    }

    #[inline]
    fn responder(&self) -> Option<Side> {
        Some(!self.client)
    }

    fn resume(&mut self, side: Side, successor_status: ParserStatus) {
        let direction = &mut self.directions[side as usize];
        match successor_status {
            ParserStatus::Finished => (direction.state, self.client) = (State::Opaque, side),
            ParserStatus::Idle | ParserStatus::Active => direction.state = State::Start,
            ParserStatus::Unrecognized => {
                let start = direction.start;
                self.begin_resynchronizing(side, start, false);
            }
        }
    }

    #[inline]
    fn emit_completed(&mut self, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        if self.transactions.is_empty() {
            return;
        }
        let extents = self.order_by_role(extents);
        if extents[1].is_closed && self.directions[!self.client as usize].state == State::UntilClose {
            self.transactions.end_message(List::Responses, extents[1].offset);
        }
        self.transactions.emit_completed(self.client, extents, context);
    }

    #[inline]
    fn needs_idle_timer(&self) -> bool {
        self.transactions.has_holes()
    }

    fn handle_idle_timeout(&mut self, context: &mut ParserContext<'_>) {
        self.transactions.resolve(ResolveMode::IfUnambiguous, context);
    }

    fn expire_pending(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>) {
        let (Some(stream), now) = (stream, context.now) else { return };
        if !stream.has_buffered_segments
            && self.transactions.oldest_request().is_none_or(|oldest| now.since(oldest.tick) > PAIRING_TIMEOUT)
        {
            self.transactions.resolve(ResolveMode::CompletedGroups, context);
            self.emit_completed(stream.extents, context);
        }
        let extents = self.order_by_role(stream.extents);
        while let Some(oldest) = self.transactions.oldest_request() {
            // The client has acknowledged a response, but the server's direction is not captured.
            let is_response_missed = !stream.has_data[!self.client as usize]
                && extents[1].offset > oldest.ack
                && oldest.end <= extents[0].offset;
            if now.since(oldest.tick) <= if is_response_missed { AGING_INTERVAL } else { RESPONSE_TIMEOUT } {
                break;
            }
            self.transactions.expire_oldest(self.client, extents, context);
        }
    }

    fn flush(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>) {
        let Some(stream) = stream else { return };
        for side in [self.client, !self.client] {
            let end = stream.extents[side as usize].offset;
            if !self.directions[side as usize].buffer.is_empty() {
                self.parse_gap(side, end..end, context);
            }
            if self.is_http {
                self.close_hole(side, end);
            }
        }
        self.transactions.emit_all(self.client, self.order_by_role(stream.extents), context);
    }

    #[inline]
    fn status(&self) -> ParserStatus {
        let states = [self.directions[0].state, self.directions[1].state];
        if states[self.client as usize] == State::Opaque && self.transactions.is_empty() {
            ParserStatus::Finished
        } else if !self.is_http
            && !self.has_gap
            && states.contains(&State::Resynchronizing)
            && states.iter().all(|state| matches!(state, State::Start | State::Resynchronizing))
        {
            ParserStatus::Unrecognized
        } else {
            ParserStatus::Active
        }
    }

    #[inline]
    fn memory_bytes(&self) -> usize {
        self.directions[0].buffer.capacity()
            + self.directions[1].buffer.capacity()
            + self.transactions.memory_bytes()
            + self.service_request.as_ref().map_or(0, |request| request.memory_bytes())
    }

    /// A request's text is next read when its response arrives, by which time it has left the cache.
    #[inline]
    fn prefetch(&self) {
        if let Some(request) = self.transactions.oldest_request() {
            request.fields.text.iter().step_by(64).take(6).for_each(prefetch);
        }
    }
}
