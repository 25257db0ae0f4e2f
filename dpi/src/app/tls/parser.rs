//! Reads a ClientHello from a TCP stream, across segments and records.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_record::{RecordType, Timestamp};

use super::client_hello::{ClientHello, Completeness};
use super::record_layer::{
    find_unfragmented_hello, is_application_record, is_sslv2_compatible_hello, may_begin_hello, reassemble_handshake,
};
use crate::app::parser::{Detection, Detector, Parser, ParserStatus, StreamPosition, StreamState};
use crate::context::ParserContext;
use crate::limits::MAX_HEAD_BYTES;
use crate::tcp::{Offset, SKIP_REST, Segment};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TlsParser {
    status: ParserStatus,
    client: Side,
    /// The time of the ClientHello's first segment.
    time: Timestamp,
    /// The records of an incomplete ClientHello.
    buffer: Vec<u8>,
    /// The length of `buffer` at which to parse it again.
    needed_len: usize,
}

impl TlsParser {
    fn emit_record(&mut self, hello: &ClientHello<'_>, context: &mut ParserContext<'_>) -> Offset {
        hello.emit_record(RecordType::Tls, self.time, self.client, context);
        self.status = ParserStatus::Finished;
        SKIP_REST
    }
}

impl Parser for TlsParser {
    #[inline]
    fn detect(bytes: &[u8], position: StreamPosition) -> Option<Detection> {
        match position {
            _ if may_begin_hello(bytes) => Some(Detection::MessageStart),
            StreamPosition::MessageBoundary => is_sslv2_compatible_hello(bytes).then_some(Detection::MessageStart),
            StreamPosition::Unknown => is_application_record(bytes).then_some(Detection::Encrypted),
        }
    }

    fn parse_segment(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        _: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        if self.buffer.is_empty() {
            (self.client, self.time) = (side, segment.time);
            if is_sslv2_compatible_hello(segment.bytes) {
                return self.emit_record(&ClientHello::default(), context);
            } else if let Some(hello) = find_unfragmented_hello(segment.bytes).and_then(ClientHello::parse) {
                return self.emit_record(&hello, context);
            }
        } else if side != self.client {
            return segment.end();
        }
        self.buffer.extend_from_slice(segment.bytes);
        if self.buffer.len() >= self.needed_len {
            let mut message = Vec::new();
            match reassemble_handshake(&self.buffer, &mut message) {
                Completeness::Needs(needed_len) if needed_len <= 2 * MAX_HEAD_BYTES => self.needed_len = needed_len,
                Completeness::Complete if let Some(hello) = ClientHello::parse(&message) => {
                    return self.emit_record(&hello, context);
                }
                _ => self.status = ParserStatus::Unrecognized,
            }
        }
        segment.end()
    }

    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset {
        if side == self.client {
            self.flush(None, context);
        }
        if self.status == ParserStatus::Finished { SKIP_REST } else { gap.end }
    }

    /// A truncated ClientHello yields a record if it includes the server name.
    fn flush(&mut self, _: Option<&StreamState>, context: &mut ParserContext<'_>) {
        let mut message = Vec::new();
        reassemble_handshake(&self.buffer, &mut message);
        match ClientHello::parse(&message).filter(|hello| hello.server_name.is_some()) {
            Some(hello) => _ = self.emit_record(&hello, context),
            None => self.status = ParserStatus::Unrecognized,
        }
    }

    #[inline]
    fn status(&self) -> ParserStatus {
        self.status
    }

    fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }
}
