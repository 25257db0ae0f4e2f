//! Parses a message's head, in place or across segments.

use std::mem::take;

use memchr::memchr;
use tapline_net::Side;
use tapline_record::Field;

use super::{DirectionState, Http1Parser, State};
use crate::app::http1::headers::{Framing, Headers};
use crate::app::http1::message::{Message, MessageKind, Method, UNKNOWN_END};
use crate::app::http1::syntax::{self, StartLine};
use crate::app::parser::{Detection, Detector, StreamPosition};
use crate::application::Application;
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::fields::{FieldBuffer, copy_bytes};
use crate::limits::MAX_HEAD_BYTES;
use crate::tcp::{Offset, SKIP_REST, Segment};

impl Http1Parser {
    /// Parses from a message boundary. Like the other steps, it returns the next offset to parse.
    #[inline]
    pub(super) fn parse_message_start(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        detect_other: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let Segment { offset, bytes, .. } = segment;
        let is_other_protocol = self.get_roles(side).0
            && detect_other(bytes, StreamPosition::MessageBoundary) == Some(Detection::MessageStart);
        if !is_other_protocol && matches!(bytes[0], b'\r' | b'\n') {
            return offset + 1;
        }
        let direction = &mut self.directions[side as usize];
        if direction.hole.is_none() && segment.ack != direction.ack {
            direction.speculation = None;
        }
        (direction.start, direction.ack, direction.time) = (offset, segment.ack, segment.time);
        if is_other_protocol {
            direction.state = State::HandedOff;
            return offset;
        }
        let length = syntax::find_line_end(bytes);
        let line = length.and_then(|length| Some((self.parse_start_line(side, &bytes[..length])?, length)));
        if let Some((line, length)) = line {
            if let Some((headers, size)) = Headers::parse_strict(&bytes[length..]) {
                return self.add_message(side, line, &headers, Some(offset + (length + size) as u64), context);
            }
        } else if length.is_some() || !self.may_begin(side, bytes) {
            self.begin_resynchronizing(side, offset, false);
            return offset + 1;
        }
        let direction = &mut self.directions[side as usize];
        (direction.state, direction.buffer) = (State::Head { has_start_line: false }, context.buffers.acquire());
        offset
    }

    /// Buffers a head that spans segments or is irregular.
    pub(super) fn buffer_head(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        mut has_start_line: bool,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let direction = &mut self.directions[side as usize];
        let (start, previous_len, mut buffer) = (direction.start, direction.buffer.len(), take(&mut direction.buffer));
        buffer.extend_from_slice(&segment.bytes[..segment.bytes.len().min(MAX_HEAD_BYTES - previous_len)]);
        // A speculative head ends with its pipeline group, or it would consume the start of the next message.
        let mut is_valid = direction.hole.is_none()
            || direction.ack == segment.ack
            || has_start_line && direction.speculation.is_none();
        if !has_start_line {
            let newline = memchr(b'\n', &buffer[previous_len..]);
            has_start_line = newline.is_some();
            is_valid &= match newline {
                Some(newline) => self.parse_start_line(side, &buffer[..=previous_len + newline]).is_some(),
                None => self.may_begin(side, &buffer),
            };
        }
        if !is_valid {
            self.begin_resynchronizing(side, start, false);
            return segment.offset.max(start + 1);
        }
        let size = has_start_line.then(|| syntax::find_head_end(&buffer, previous_len.saturating_sub(2))).flatten();
        if size.is_none() && buffer.len() < MAX_HEAD_BYTES {
            let direction = &mut self.directions[side as usize];
            (direction.state, direction.buffer) = (State::Head { has_start_line }, buffer);
            return segment.end();
        }
        context.counters.limits[Limit::HeadSize] += u64::from(size.is_none());
        let next = self.parse_buffered_head(side, &buffer[..size.unwrap_or(MAX_HEAD_BYTES)], size.is_some(), context);
        context.buffers.release(buffer);
        next
    }

    /// Parses a buffered head. Unless `is_complete`, the end of the message is unknown.
    pub(super) fn parse_buffered_head(
        &mut self,
        side: Side,
        head: &[u8],
        is_complete: bool,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let start = self.directions[side as usize].start;
        let end = start + head.len() as u64;
        let (line, block) = head.split_at(syntax::find_line_end(head).unwrap_or(0));
        let Some(line) = self.parse_start_line(side, line) else {
            self.begin_resynchronizing(side, start, true);
            return end;
        };
        let mut normalized = Vec::new();
        let headers = Headers::parse_strict(block)
            .map_or_else(|| Headers::parse_lenient(block, &mut normalized), |(headers, _)| headers);
        let next = self.add_message(side, line, &headers, is_complete.then_some(end), context);
        if is_complete || next == SKIP_REST {
            return next;
        }
        self.begin_resynchronizing(side, end, false);
        end
    }

    /// Adds a message to its list. `body` is the offset at which its head ends, if known.
    #[inline]
    fn add_message(
        &mut self,
        side: Side,
        line: StartLine<'_>,
        headers: &Headers<'_>,
        body: Option<Offset>,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        if !self.is_http {
            self.client = if matches!(line, StartLine::Request { .. }) { side } else { !side };
            self.is_http = true;
        }
        let DirectionState { start, ack, time, speculation, .. } = self.directions[side as usize];
        self.close_hole(side, start);
        self.directions[side as usize].state = State::Start;
        if let StartLine::Response { status: 100 | 102..200 } = line {
            return body.unwrap_or(start);
        }

        let kind = speculation.unwrap_or(MessageKind::Aligned);
        let mut message = Message { kind, tick: context.now, time, start, end: UNKNOWN_END, ack, ..Message::default() };
        let framing = match line {
            StartLine::Request { method, target } => {
                message.fields = headers.build_request_fields(method, target, context);
                if speculation.is_none() {
                    context.describe_flow(side, Application::Http, message.fields.get(Field::Host));
                }
                if method == b"POST" && body.is_some() && speculation.is_none() {
                    self.service_request = context.begin_service_request(side, &message.fields);
                }
                message.expects_continue = headers.expects_continue;
                message.method = match method {
                    b"HEAD" => Method::Head,
                    b"CONNECT" => Method::Connect,
                    _ => Method::Other,
                };
                self.transactions.add_request(message);
                match headers.framing {
                    Framing::Unstated | Framing::Length(0) => Framing::Length(0),
                    framing if headers.expects_continue => {
                        self.directions[side as usize].state = State::MaybeBody(framing);
                        return body.unwrap_or(start);
                    }
                    framing => framing,
                }
            }
            StartLine::Response { status } => {
                message.status = status;
                let content_type = copy_bytes(headers.content_type.unwrap_or_default());
                message.fields = FieldBuffer::new(context.buffers, [(Field::ContentType, &content_type)]);
                let method = self.transactions.find_next_method(start, ack);
                let has_partial_request = self.directions[!side as usize].state == State::Head { has_start_line: true };
                self.transactions.add_response(message, has_partial_request);
                match (status, method) {
                    // Both sides are then at a message boundary, where either can be handed off.
                    (101, _) if headers.upgrades_to_http2 => {
                        self.is_http = false;
                        Framing::Length(0)
                    }
                    (101, _) => return self.switch_protocols(body.unwrap_or(start)),
                    (204 | 304, _) | (_, Some(Method::Head)) | (200..300, Some(Method::Connect)) => Framing::Length(0),
                    (_, None) if headers.framing != Framing::Length(0) => {
                        self.directions[side as usize].state = State::MaybeBody(headers.framing);
                        return body.unwrap_or(start);
                    }
                    _ => headers.framing,
                }
            }
        };
        body.map_or(start, |body| self.begin_body(side, framing, body))
    }
}
