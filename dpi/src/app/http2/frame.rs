//! Frame headers (RFC 9113 sections 4.1 and 6), and how to recognise them in a stream.

use serde::{Deserialize, Serialize};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const HEADER_LEN: usize = 9;

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
pub(super) const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub(super) const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;

const END_STREAM_FLAG: u8 = 0x01;
const END_HEADERS_FLAG: u8 = 0x04;
const PADDED_FLAG: u8 = 0x08;
const PRIORITY_FLAG: u8 = 0x20;

/// The limit on a frame's length until the receiver raises it.
const DEFAULT_MAX_LENGTH: usize = 16_384;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct FrameHeader {
    pub length: usize,
    pub frame_type: u8,
    flags: u8,
    pub stream_id: u32,
}

impl FrameHeader {
    #[inline]
    pub fn parse(&[high, middle, low, frame_type, flags, ref stream_id @ ..]: &[u8; HEADER_LEN]) -> Self {
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Self { length, frame_type, flags, stream_id: u32::from_be_bytes(*stream_id) & 0x7fff_ffff }
    }

    pub fn ends_stream(self) -> bool {
        matches!(self.frame_type, DATA | HEADERS) && self.flags & END_STREAM_FLAG != 0
    }

    pub fn ends_headers(self) -> bool {
        self.flags & END_HEADERS_FLAG != 0
    }

    pub fn has_field_block(self) -> bool {
        matches!(self.frame_type, HEADERS | PUSH_PROMISE | CONTINUATION)
    }

    /// Returns the data or field block in `payload`, without padding, priority and promised stream.
    pub fn extract_content(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.flags & PADDED_FLAG != 0 && self.frame_type != CONTINUATION {
            let padding_len = usize::from(*payload.split_off_first()?);
            payload = &payload[..payload.len().checked_sub(padding_len)?];
        }
        match self.frame_type {
            HEADERS if self.flags & PRIORITY_FLAG != 0 => payload.get(5..),
            PUSH_PROMISE => payload.get(4..),
            _ => Some(payload),
        }
    }

    /// Whether an endpoint with the default settings could have sent it.
    fn is_plausible(self) -> bool {
        let is_of_request = self.stream_id % 2 == 1;
        self.length <= DEFAULT_MAX_LENGTH
            && match (self.frame_type, self.flags) {
                (DATA, flags) => is_of_request && flags & !(END_STREAM_FLAG | PADDED_FLAG) == 0,
                (HEADERS, flags) => {
                    let known_flags = END_STREAM_FLAG | END_HEADERS_FLAG | PADDED_FLAG | PRIORITY_FLAG;
                    is_of_request && self.length > 0 && flags & !known_flags == 0 && self.ends_headers()
                }
                (PRIORITY, 0) => self.length == 5,
                (RST_STREAM | WINDOW_UPDATE, 0) => self.length == 4,
                (SETTINGS, 0 | 1) => self.stream_id == 0 && self.length.is_multiple_of(6),
                (PING, 0 | 1) => self.stream_id == 0 && self.length == 8,
                (GOAWAY, 0) => self.stream_id == 0 && self.length >= 8,
                _ => false,
            }
    }
}

/// Whether `bytes` begin with the client's preface, or with the SETTINGS frame that is the server's.
#[inline]
pub(super) fn begins_connection(bytes: &[u8]) -> bool {
    bytes.starts_with(&PREFACE[..HEADER_LEN])
        || matches!(bytes, [0, 0, length, SETTINGS, 0, 0, 0, 0, 0, ..] if length.is_multiple_of(6))
}

/// Whether `bytes`, at an unknown position, are frames that include a HEADERS frame. The last may be incomplete, unless
/// it is also the first.
#[inline]
pub(super) fn begins_frames(mut bytes: &[u8]) -> bool {
    let (mut has_headers, mut is_first) = (false, true);
    while let Some(header) = bytes.first_chunk().map(FrameHeader::parse) {
        if !header.is_plausible() {
            return false;
        }
        has_headers |= header.frame_type == HEADERS;
        let Some(rest) = bytes.get(HEADER_LEN + header.length..) else { return has_headers && !is_first };
        (bytes, is_first) = (rest, false);
    }
    has_headers && bytes.is_empty()
}
