//! One batch on disk: a header, then the records as a zstd frame. Numbers are little-endian.

use std::ops::Range;

use tapline_kafka::{MessageHeaders, MessageId};
use tapline_record::Format;

/// No UTF-8 text holds these bytes, so text from the wire cannot pose as an entry.
pub(super) const MAGIC: [u8; 4] = [0xff, b'T', b'L', 0xfe];
pub(super) const HEADER_BYTES: usize = 44;
/// The only field that is overwritten, and so excluded from the checksum. If it is corrupted, the entry is resent.
pub(super) const STATE: Range<usize> = 4..6;
pub(super) const DELIVERED: [u8; 2] = *b"ok";

const CHECKSUM: usize = 6;
const CHECKED: Range<usize> = 10..HEADER_BYTES;
const FORMAT: usize = 10;
const BUCKET: usize = 11;
const STREAM: usize = 12;
const SEQUENCE: usize = 20;
const RECORDS: usize = 28;
const PLAIN_BYTES: usize = 32;
const BODY_BYTES: usize = 36;
const BODY_CHECKSUM: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub is_delivered: bool,
    pub headers: MessageHeaders,
    pub bucket: u8,
    pub record_count: u32,
    pub plain_bytes: u32,
    pub body_bytes: u32,
    pub body_checksum: u32,
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut write_field = |offset: usize, value: &[u8]| bytes[offset..offset + value.len()].copy_from_slice(value);
        write_field(0, &MAGIC);
        write_field(FORMAT, &[self.headers.format as u8]);
        write_field(BUCKET, &[self.bucket]);
        write_field(STREAM, &self.headers.id.stream.to_le_bytes());
        write_field(SEQUENCE, &self.headers.id.sequence.to_le_bytes());
        write_field(RECORDS, &self.record_count.to_le_bytes());
        write_field(PLAIN_BYTES, &self.plain_bytes.to_le_bytes());
        write_field(BODY_BYTES, &self.body_bytes.to_le_bytes());
        write_field(BODY_CHECKSUM, &self.body_checksum.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[CHECKED]);
        bytes[CHECKSUM..CHECKED.start].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Decodes the header at the start of `bytes`, if it is complete and its checksum is valid.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>().filter(|bytes| bytes.starts_with(&MAGIC))?;
        let read_u32 = |offset: usize| bytes[offset..].first_chunk().copied().map(u32::from_le_bytes);
        let read_u64 = |offset: usize| bytes[offset..].first_chunk().copied().map(u64::from_le_bytes);
        if read_u32(CHECKSUM)? != crc32fast::hash(&bytes[CHECKED]) {
            return None;
        }
        Some(Self {
            is_delivered: bytes[STATE] == DELIVERED,
            headers: MessageHeaders {
                format: Format::ALL.into_iter().find(|&format| format as u8 == bytes[FORMAT])?,
                id: MessageId { stream: read_u64(STREAM)?, sequence: read_u64(SEQUENCE)? },
            },
            bucket: bytes[BUCKET],
            record_count: read_u32(RECORDS)?,
            plain_bytes: read_u32(PLAIN_BYTES)?,
            body_bytes: read_u32(BODY_BYTES)?,
            body_checksum: read_u32(BODY_CHECKSUM)?,
        })
    }

    pub fn entry_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.body_bytes)
    }
}
