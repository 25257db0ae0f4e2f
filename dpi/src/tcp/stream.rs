//! One direction of a TCP connection: its position and its out-of-order segments.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

use super::segment::{MAX_SEQUENCE_DISTANCE, Offset, Segment, StreamExtent};
use crate::clock::Tick;
use crate::limits::{MAX_BUFFERED_BYTES, MAX_BUFFERED_SEGMENTS};

#[derive(Serialize, Deserialize)]
pub(super) struct BufferedSegment {
    pub offset: Offset,
    pub ack: Offset,
    pub since: Tick,
    /// The number of bytes after `bytes` that the snap length truncated.
    pub missing_len: u32,
    time: Timestamp,
    bytes: Box<[u8]>,
}

impl BufferedSegment {
    pub fn as_segment(&self) -> Segment<'_> {
        Segment { offset: self.offset, bytes: &self.bytes, ack: self.ack, time: self.time }
    }

    fn end(&self) -> Offset {
        self.offset + self.bytes.len() as u64
    }

    /// The size including queue and allocator overhead.
    fn memory_bytes(&self) -> u32 {
        (self.bytes.len() * 9 / 8 + 2 * size_of::<Self>()) as u32
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stream {
    /// The next offset that the parser needs; zero until the stream has a known start.
    pub next: Offset,
    /// The end of the furthest data seen.
    pub high: Offset,
    /// The furthest acknowledgement from the other side.
    pub acked: Offset,
    /// The peer's first acknowledgement. Later bytes had not been received when the capture began.
    pub first_acked: Offset,
    /// The value of `acked` at least one reorder window ago.
    pub confirmed_ack: Offset,
    /// The peer's segments no longer wait for this stream's bytes before this offset.
    pub abandoned_ack: Offset,
    pub fin: Offset,
    pub has_data: bool,
    pub memory_bytes: u32,
    /// In order of `offset`.
    buffered: VecDeque<BufferedSegment>,
}

impl Stream {
    /// Unwraps `seq` to the offset nearest to the stream's current position.
    #[inline]
    pub fn to_offset(&self, seq: u32) -> Offset {
        match self.high.max(self.acked) {
            0 => (1 << 40) + u64::from(seq),
            near => near.wrapping_add_signed((seq.wrapping_sub(near as u32) as i32).into()),
        }
    }

    #[inline]
    pub fn is_out_of_range(&self, offset: Offset) -> bool {
        self.high != 0
            && (offset + MAX_SEQUENCE_DISTANCE < self.high
                || offset > self.high.max(self.acked) + MAX_SEQUENCE_DISTANCE)
    }

    #[inline]
    pub fn extent(&self) -> StreamExtent {
        StreamExtent {
            offset: if self.fin == 0 { self.high.max(self.acked) } else { self.fin },
            is_closed: self.fin != 0,
        }
    }

    #[inline]
    pub fn front(&self) -> Option<&BufferedSegment> {
        self.buffered.front()
    }

    pub fn buffer_segment(&mut self, segment: Segment<'_>, missing_len: u32, now: Tick) {
        let Segment { offset, bytes, ack, time } = segment;
        let index = self.buffered.partition_point(|buffered| buffered.offset <= offset);
        let covered = index > 0 && missing_len == 0 && self.buffered[index - 1].end() >= offset + bytes.len() as u64;
        if !covered {
            let buffered = BufferedSegment { offset, ack, since: now, missing_len, time, bytes: bytes.into() };
            self.memory_bytes += buffered.memory_bytes();
            self.buffered.insert(index, buffered);
        }
    }

    pub fn pop(&mut self) -> Option<BufferedSegment> {
        let buffered = self.buffered.pop_front()?;
        self.memory_bytes -= buffered.memory_bytes();
        if self.buffered.is_empty() {
            self.buffered = VecDeque::new();
        }
        Some(buffered)
    }

    pub fn is_over_limit(&self) -> bool {
        self.memory_bytes as usize > MAX_BUFFERED_BYTES || self.buffered.len() > MAX_BUFFERED_SEGMENTS
    }
}
