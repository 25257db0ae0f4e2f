//! The requests of one connection that have no record yet.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_record::{Field, RecordType, Timestamp};

use super::frame::{FrameHeader, HEADER_LEN, RST_STREAM};
use super::hpack::FieldDecoder;
use crate::app::http1::Headers;
use crate::application::Application;
use crate::clock::{Tick, Ticks};
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::fields::{FieldBuffer, copy_bytes};
use crate::limits::MAX_PENDING_REQUESTS;
use crate::service_requests::ServiceRequest;

const FIELD_NAMES: [&[u8]; 8] =
    [b":method", b":path", b":status", b"content-type", b":authority", b"host", b"user-agent", b"referer"];

/// The first value of each of [`FIELD_NAMES`] in one block.
#[derive(Default)]
pub(super) struct Head {
    text: Vec<u8>,
    ranges: [Option<(usize, usize)>; FIELD_NAMES.len()],
}

impl Head {
    pub fn decode(decoder: &mut FieldDecoder, block: &[u8], context: &mut ParserContext<'_>) -> Self {
        let mut head = Self { text: context.buffers.acquire(), ..Self::default() };
        decoder.decode(block, context.scratch, |name, value| {
            let index = FIELD_NAMES.iter().position(|&known| known == name);
            if let Some(range) = index.map(|index| &mut head.ranges[index]).filter(|range| range.is_none()) {
                *range = Some((head.text.len(), head.text.len() + value.len()));
                head.text.extend(value.iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte }));
            }
        });
        head
    }

    fn get_values(&self) -> [Option<&[u8]>; FIELD_NAMES.len()] {
        self.ranges.map(|range| range.map(|(start, end)| &self.text[start..end]))
    }
}

#[derive(Serialize, Deserialize)]
struct Response {
    status: u16,
    time: Timestamp,
    fields: FieldBuffer,
}

#[derive(Serialize, Deserialize)]
struct Stream {
    id: u32,
    tick: Tick,
    time: Timestamp,
    fields: FieldBuffer,
    response: Option<Response>,
    /// The size of the frames of the request, and of the response.
    byte_counts: [u64; 2],
    service_request: Option<Box<ServiceRequest>>,
}

impl Stream {
    fn memory_bytes(&self) -> usize {
        self.fields.text.capacity()
            + self.response.as_ref().map_or(0, |response| response.fields.text.capacity())
            + self.service_request.as_ref().map_or(0, |request| request.memory_bytes())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StreamTable {
    /// The side that sent the first request.
    pub client: Side,
    /// In order of id.
    streams: VecDeque<Stream>,
    highest_id: u32,
    /// The sum of [`Stream::memory_bytes`].
    stream_bytes: usize,
}

impl StreamTable {
    fn find_index(&self, stream_id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&stream_id, |stream| stream.id).ok()
    }

    fn change_stream(&mut self, stream_id: u32, change: impl FnOnce(&mut Stream)) {
        if let Some(stream) = self.find_index(stream_id).map(|index| &mut self.streams[index]) {
            self.stream_bytes -= stream.memory_bytes();
            change(stream);
            self.stream_bytes += stream.memory_bytes();
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.streams.capacity() * size_of::<Stream>() + self.stream_bytes
    }

    /// Adds a request or a response. Trailers, interim responses and pushed responses have no effect.
    pub fn add_head(
        &mut self,
        side: Side,
        stream_id: u32,
        head: Head,
        time: Timestamp,
        context: &mut ParserContext<'_>,
    ) {
        let [method, path, status, content_type, authority, host, user_agent, referer] = head.get_values();
        let is_client = side == self.client || self.highest_id == 0;
        if is_client && method.or(path).is_some() && stream_id > self.highest_id {
            (self.client, self.highest_id) = (side, stream_id);
            let (method, host) = (method.unwrap_or_default(), authority.or(host));
            // The path is unknown if it is in the part of the table that was missed.
            let target = if method == b"CONNECT" { host } else { path };
            let mut fields = Headers::for_request(host, user_agent, referer).build_request_fields(
                method,
                target.unwrap_or_default(),
                context,
            );
            if target.is_none() {
                fields.remove(Field::Path);
            }
            context.describe_flow(side, Application::Http, fields.get(Field::Host));
            let service_request = context.begin_service_request(side, &fields);
            let stream = Stream {
                id: stream_id,
                tick: context.now,
                time,
                fields,
                response: None,
                byte_counts: [0; 2],
                service_request,
            };
            self.stream_bytes += stream.memory_bytes();
            self.streams.push_back(stream);
            if self.streams.len() > MAX_PENDING_REQUESTS {
                context.counters.limits[Limit::PendingRequests] += 1;
                self.emit_record(0, context);
            }
        } else if let Some(status) = status.and_then(parse_final_status).filter(|_| side != self.client) {
            self.change_stream(stream_id, |stream| {
                stream.response.get_or_insert_with(|| {
                    let content_type = copy_bytes(content_type.unwrap_or_default());
                    Response {
                        status,
                        time,
                        fields: FieldBuffer::new(context.buffers, [(Field::ContentType, &content_type)]),
                    }
                });
            });
        }
        context.buffers.release(head.text);
    }

    /// Whether the content of a DATA frame is needed.
    pub fn needs_body(&self, side: Side, stream_id: u32) -> bool {
        side == self.client
            && self.find_index(stream_id).is_some_and(|index| self.streams[index].service_request.is_some())
    }

    pub fn add_body(&mut self, stream_id: u32, bytes: &[u8]) {
        self.change_stream(stream_id, |stream| _ = stream.service_request.take_if(|request| !request.append(bytes)));
    }

    /// Discards the bodies that may lack a part.
    pub fn discard_bodies(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.service_request = None);
        self.stream_bytes = self.streams.iter().map(Stream::memory_bytes).sum();
    }

    /// Counts a frame with the `continuation_bytes` that followed it, and ends its request or response if it says so.
    pub fn count_frame(
        &mut self,
        side: Side,
        frame: FrameHeader,
        continuation_bytes: usize,
        time: Timestamp,
        context: &mut ParserContext<'_>,
    ) {
        let (is_response, is_reset) = (side != self.client, frame.frame_type == RST_STREAM);
        self.change_stream(frame.stream_id, |stream| {
            if !is_reset {
                stream.byte_counts[usize::from(is_response)] += (HEADER_LEN + frame.length + continuation_bytes) as u64;
            }
            if let Some(request) = stream.service_request.take_if(|_| frame.ends_stream() && !is_response) {
                context.service_requests.submit(*request, time);
            }
        });
        if let Some(index) =
            self.find_index(frame.stream_id).filter(|_| is_reset || (is_response && frame.ends_stream()))
        {
            self.emit_record(index, context);
        }
    }

    /// Emits the records of the requests that are older than `timeout`, or of all.
    pub fn expire(&mut self, timeout: Option<Ticks>, context: &mut ParserContext<'_>) {
        while self.streams.front().is_some_and(|oldest| timeout.is_none_or(|it| context.now.since(oldest.tick) > it)) {
            self.emit_record(0, context);
        }
    }

    fn emit_record(&mut self, index: usize, context: &mut ParserContext<'_>) {
        let Some(stream) = self.streams.remove(index) else { return };
        self.stream_bytes -= stream.memory_bytes();
        if let Some(mut record) = context.begin_record(RecordType::Http, stream.time, self.client) {
            record.add_text_fields(&stream.fields);
            record.add_number(Field::RequestBytes, stream.byte_counts[0]);
            if let Some(response) = &stream.response {
                record.add_text_fields(&response.fields);
                record.add_number(Field::Status, response.status.into());
                record.add_number(Field::ResponseBytes, stream.byte_counts[1]);
                record.add_number(Field::LatencyUs, response.time.micros().saturating_sub(stream.time.micros()));
            }
        }
        context.buffers.release(stream.fields.text);
        stream.response.into_iter().for_each(|response| context.buffers.release(response.fields.text));
    }
}

fn parse_final_status(text: &[u8]) -> Option<u16> {
    str::from_utf8(text).ok()?.parse().ok().filter(|status| (200..1000).contains(status))
}
