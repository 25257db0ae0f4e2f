//! Delimits the frames in both directions of a connection, and resynchronizes after a gap.

use std::mem::take;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_record::Timestamp;

use super::frame::{self, CONTINUATION, DATA, FrameHeader, HEADER_LEN, HEADERS, PREFACE, RST_STREAM};
use super::hpack::FieldDecoder;
use super::streams::{Head, StreamTable};
use crate::app::parser::{Detection, Detector, Parser, ParserStatus, StreamPosition, StreamState};
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::limits::{AGING_INTERVAL, MAX_HEAD_BYTES, RESPONSE_TIMEOUT};
use crate::tcp::{Offset, Segment};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum State {
    /// Nothing has been parsed.
    #[default]
    Start,
    Header,
    /// With the time of the frame's header.
    Payload(FrameHeader, Timestamp),
    /// Looking for a segment that begins with frames.
    Resynchronizing,
}

/// A field block that continues in further frames.
#[derive(Serialize, Deserialize)]
struct PartialBlock {
    first_frame: FrameHeader,
    time: Timestamp,
    continuation_bytes: usize,
    bytes: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct DirectionState {
    state: State,
    /// The start of a header or payload that spans segments.
    buffer: Vec<u8>,
    block: Option<Box<PartialBlock>>,
    decoder: FieldDecoder,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Http2Parser {
    directions: [DirectionState; 2],
    streams: StreamTable,
}

impl Http2Parser {
    fn begin_resynchronizing(&mut self, side: Side) {
        self.directions[side as usize] = DirectionState { state: State::Resynchronizing, ..DirectionState::default() };
        if side == self.streams.client {
            self.streams.discard_bodies();
        }
    }

    /// Returns how many bytes after the header are to be skipped.
    fn parse_header(&mut self, side: Side, bytes: &[u8], time: Timestamp, context: &mut ParserContext<'_>) -> usize {
        if PREFACE.starts_with(bytes) {
            return PREFACE.len() - HEADER_LEN;
        }
        let Some(frame) = bytes.first_chunk().map(FrameHeader::parse) else { return 0 };
        let direction = &mut self.directions[side as usize];
        let block_bytes =
            direction.block.as_ref().map_or(0, |block| block.first_frame.length + block.continuation_bytes);
        let is_too_long = block_bytes + frame.length > MAX_HEAD_BYTES;
        let is_needed =
            frame.has_field_block() || (frame.frame_type == DATA && self.streams.needs_body(side, frame.stream_id));
        if (frame.frame_type == CONTINUATION) != direction.block.is_some() || (is_needed && is_too_long) {
            context.counters.limits[Limit::HeadSize] += u64::from(is_needed && is_too_long);
            self.begin_resynchronizing(side);
        } else if is_needed && frame.length == 0 {
            self.parse_payload(side, frame, &[], time, context);
        } else if is_needed {
            direction.state = State::Payload(frame, time);
            return 0;
        } else if matches!(frame.frame_type, DATA | RST_STREAM) {
            self.streams.count_frame(side, frame, 0, time, context);
        }
        frame.length
    }

    fn parse_payload(
        &mut self,
        side: Side,
        frame: FrameHeader,
        payload: &[u8],
        time: Timestamp,
        context: &mut ParserContext<'_>,
    ) {
        let direction = &mut self.directions[side as usize];
        direction.state = State::Header;
        let Some(content) = frame.extract_content(payload) else { return self.begin_resynchronizing(side) };
        if frame.frame_type == DATA {
            self.streams.add_body(frame.stream_id, content);
            return self.streams.count_frame(side, frame, 0, time, context);
        }
        let mut block = direction.block.take();
        if let Some(block) = &mut block {
            block.continuation_bytes += HEADER_LEN + frame.length;
            block.bytes.extend_from_slice(content);
        }
        if !frame.ends_headers() {
            let create_block =
                || Box::new(PartialBlock { first_frame: frame, time, continuation_bytes: 0, bytes: content.into() });
            return direction.block = Some(block.unwrap_or_else(create_block));
        }
        let (frame, time, continuation_bytes, bytes) = (block.as_ref()).map_or((frame, time, 0, content), |block| {
            (block.first_frame, block.time, block.continuation_bytes, &block.bytes)
        });
        // A push promise is decoded for its effect on the table.
        let head = Head::decode(&mut direction.decoder, bytes, context);
        if frame.frame_type == HEADERS {
            self.streams.add_head(side, frame.stream_id, head, time, context);
            self.streams.count_frame(side, frame, continuation_bytes, time, context);
        }
    }
}

impl Parser for Http2Parser {
    #[inline]
    fn detect(bytes: &[u8], _: StreamPosition) -> Option<Detection> {
        let is_http2 = matches!(bytes, [0, ..] | [b'P', b'R', b'I', ..])
            && (frame::begins_connection(bytes) || frame::begins_frames(bytes));
        is_http2.then_some(Detection::MessageStart)
    }

    fn parse_segment(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        _: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let mut offset = segment.offset;
        while offset < segment.end() {
            let (bytes, direction) = (segment.skip_to(offset).bytes, &mut self.directions[side as usize]);
            let needed_len = match direction.state {
                State::Header => HEADER_LEN,
                State::Payload(frame, _) => frame.length,
                State::Start if frame::begins_connection(bytes) => {
                    direction.state = State::Header;
                    continue;
                }
                State::Start | State::Resynchronizing if frame::begins_frames(bytes) => {
                    direction.decoder.reset();
                    direction.state = State::Header;
                    continue;
                }
                State::Start | State::Resynchronizing => break,
            };
            let mut buffer = take(&mut direction.buffer);
            let mut unit = &bytes[..bytes.len().min(needed_len - buffer.len())];
            offset += unit.len() as u64;
            if unit.len() < needed_len {
                buffer.extend_from_slice(unit);
                if buffer.len() < needed_len {
                    direction.buffer = buffer;
                    break;
                }
                unit = &buffer;
            }
            match direction.state {
                State::Payload(frame, time) => self.parse_payload(side, frame, unit, time, context),
                _ => offset += self.parse_header(side, unit, segment.time, context) as u64,
            }
        }
        offset.max(segment.end())
    }

    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, _: &mut ParserContext<'_>) -> Offset {
        self.begin_resynchronizing(side);
        gap.end
    }

    fn expire_pending(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>) {
        let is_server_captured = stream.is_none_or(|stream| stream.has_data[!self.streams.client as usize]);
        self.streams.expire(Some(if is_server_captured { RESPONSE_TIMEOUT } else { AGING_INTERVAL }), context);
    }

    fn flush(&mut self, _: Option<&StreamState>, context: &mut ParserContext<'_>) {
        self.streams.expire(None, context);
    }

    #[inline]
    fn status(&self) -> ParserStatus {
        ParserStatus::Active
    }

    fn memory_bytes(&self) -> usize {
        let measure = |direction: &DirectionState| {
            let block_bytes = direction.block.as_ref().map_or(0, |block| block.bytes.capacity());
            direction.buffer.capacity() + block_bytes + direction.decoder.memory_bytes()
        };
        self.directions.iter().map(measure).sum::<usize>() + self.streams.memory_bytes()
    }
}
