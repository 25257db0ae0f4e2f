//! Skips a message's body, or copies that of a service request.

use memchr::memchr;
use tapline_net::Side;

use super::{DirectionState, Http1Parser, State};
use crate::app::http1::headers::Framing;
use crate::app::http1::syntax;
use crate::app::http1::transactions::List;
use crate::tcp::{Offset, SKIP_REST, Segment};

impl Http1Parser {
    /// Whether the bytes after a head are the body that it announced, and not the next message.
    pub(super) fn is_body(&self, side: Side, framing: Framing, Segment { offset, bytes, .. }: Segment<'_>) -> bool {
        if side == self.client {
            // RFC 9110 section 10.1.1: a client that receives a final response first need not send the body.
            return !(self.transactions.are_all_answered() && syntax::find_request(bytes) == Some(0));
        }
        if !syntax::may_begin_response(bytes) {
            return true;
        }
        // The bytes look like a response, but are a body if their stated length ends at the start of another message.
        let Framing::Length(length) = framing else { return false };
        match self.transactions.find_next_group_offset(offset - 1) {
            Some(group) if group <= offset + length => group == offset + length,
            _ => bytes.get(length as usize..).is_some_and(syntax::may_begin_response),
        }
    }

    pub(super) fn switch_protocols(&mut self, end: Offset) -> Offset {
        self.transactions.end_message(List::Responses, end);
        self.directions = [(); 2].map(|()| DirectionState { state: State::Opaque, ..DirectionState::default() });
        SKIP_REST
    }

    #[inline]
    pub(super) fn begin_body(&mut self, side: Side, framing: Framing, offset: Offset) -> Offset {
        let (state, next) = match framing {
            Framing::Length(length) => {
                self.transactions.end_message(self.get_list(side), offset + length);
                if length > 0 && self.service_request.is_some() && side == self.client {
                    (State::ServiceBody { end: offset + length, is_chunk: false }, offset)
                } else {
                    (State::Start, offset + length)
                }
            }
            Framing::Chunked => (State::ChunkSize, offset),
            Framing::Unstated => (State::UntilClose, offset),
        };
        self.directions[side as usize].state = state;
        next
    }

    pub(super) fn copy_body(&mut self, side: Side, segment: Segment<'_>, end: Offset, is_chunk: bool) -> Offset {
        let next = end.min(segment.end());
        self.service_request.take_if(|request| !request.append(&segment.bytes[..(next - segment.offset) as usize]));
        if next < end && self.service_request.is_some() {
            return next;
        }
        self.directions[side as usize].state = if is_chunk { State::ChunkSize } else { State::Start };
        end
    }

    /// Parses one line of a chunked body: a size, the end of a chunk, or a trailer.
    pub(super) fn parse_chunk_line(&mut self, side: Side, Segment { offset, bytes, .. }: Segment<'_>) -> Offset {
        let direction = &mut self.directions[side as usize];
        let newline = memchr(b'\n', bytes);
        let mut line = &bytes[..newline.map_or(bytes.len(), |newline| newline + 1)];
        let next = offset + line.len() as u64;
        if newline.is_none() || !direction.buffer.is_empty() {
            // Only the size, at the start of the line, is needed.
            direction.buffer.extend_from_slice(&line[..line.len().min(64 - direction.buffer.len())]);
            if newline.is_none() {
                return next;
            }
            line = &direction.buffer;
        }
        let (is_blank, size) = (line.trim_ascii().is_empty(), syntax::parse_chunk_size(line));
        direction.buffer.clear();
        match (direction.state, size) {
            (State::Trailers, _) if is_blank => return self.begin_body(side, Framing::Length(0), next),
            (State::Trailers, _) => {}
            (_, Some(0)) => direction.state = State::Trailers,
            (_, Some(size)) if self.service_request.is_some() && side == self.client => {
                direction.state = State::ServiceBody { end: next + size, is_chunk: true }
            }
            (_, Some(size)) => return next + size,
            (_, None) if is_blank => {}
            (_, None) => {
                self.begin_resynchronizing(side, offset, false);
                return offset;
            }
        }
        next
    }
}
