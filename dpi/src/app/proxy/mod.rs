//! The PROXY protocol, versions 1 and 2: a header that a load balancer sends before the client's first bytes.
//!
//! The header is skipped. Its addresses are not used, because any client can write them.

use std::ops::Range;

use memchr::memchr;
use serde::{Deserialize, Serialize};
use tapline_net::Side;

use crate::app::parser::{Detection, Detector, Parser, ParserStatus, StreamPosition, StreamState};
use crate::context::ParserContext;
use crate::tcp::{Offset, Segment};

const V1_PREFIXES: [&[u8]; 2] = [b"PROXY TCP", b"PROXY UNKNOWN"];
const V1_MAX_LEN: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the version and command, the address family, and the 16-bit length of the rest.
const V2_FIXED_LEN: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ProxyParser {
    status: ParserStatus,
    /// The start of a header that spans segments.
    buffer: Vec<u8>,
}

/// Returns the length of the header that `bytes` begin with, once they determine it.
fn measure_header(bytes: &[u8]) -> Option<usize> {
    if bytes.starts_with(V2_SIGNATURE) {
        let &[.., high, low] = bytes.first_chunk::<V2_FIXED_LEN>()?;
        Some(V2_FIXED_LEN + usize::from(u16::from_be_bytes([high, low])))
    } else {
        Some(memchr(b'\n', bytes)? + 1)
    }
}

impl Parser for ProxyParser {
    /// The specification requires the header to be sent at once, so the signature is never split.
    #[inline]
    fn detect(bytes: &[u8], _: StreamPosition) -> Option<Detection> {
        let is_header = bytes.starts_with(V2_SIGNATURE) || V1_PREFIXES.iter().any(|prefix| bytes.starts_with(prefix));
        is_header.then_some(Detection::MessageStart)
    }

    fn parse_segment(&mut self, _: Side, segment: Segment<'_>, _: Detector, _: &mut ParserContext<'_>) -> Offset {
        let buffered_len = self.buffer.len();
        self.buffer.extend_from_slice(&segment.bytes[..segment.bytes.len().min(V1_MAX_LEN - buffered_len)]);
        if let Some(header_len) = measure_header(&self.buffer) {
            self.status = ParserStatus::Idle;
            return segment.offset + (header_len - buffered_len) as u64;
        }
        if self.buffer.len() == V1_MAX_LEN {
            self.status = ParserStatus::Unrecognized;
        }
        segment.end()
    }

    fn parse_gap(&mut self, _: Side, gap: Range<Offset>, _: &mut ParserContext<'_>) -> Offset {
        self.status = ParserStatus::Unrecognized;
        gap.end
    }

    fn flush(&mut self, _: Option<&StreamState>, _: &mut ParserContext<'_>) {}

    fn status(&self) -> ParserStatus {
        self.status
    }

    fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }
}
