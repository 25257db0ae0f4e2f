//! Complete messages from TCP segments and SCTP chunks.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use tapline_net::{Datagram, Endpoint};
use tapline_record::Timestamp;

use super::protocol::Framing;

const MAX_STREAM_COUNT: usize = 16_384;
/// The most bytes that one direction buffers, of an incomplete message or behind a missing segment.
const MAX_STREAM_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// How long later segments wait for a missing one. Its sender retransmits within this time, and a mirror never does.
const REORDER_TIMEOUT: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A segment further from the expected sequence number is of a new connection.
const MAX_SEQUENCE_DISTANCE: u32 = 1 << 22;

/// RFC 9260 section 3.3.1: type, flags, length, TSN, stream id, stream sequence number, payload protocol.
const SCTP_DATA: u8 = 0;
const SCTP_DATA_HEADER_LENGTH: usize = 16;
const SCTP_CHUNK_HEADER_LENGTH: usize = 4;
const SCTP_BEGINNING_FLAG: u8 = 0x02;
const SCTP_ENDING_FLAG: u8 = 0x01;

/// One direction of a connection. Positions count bytes in TCP, and chunks in SCTP.
#[derive(Default)]
struct Stream {
    /// The position after the end of `buffer`.
    next: u32,
    /// The start of an incomplete message.
    buffer: Vec<u8>,
    /// TCP segments after a missing one, with their arrival times, by their distance from `origin`.
    later: BTreeMap<u32, (Timestamp, Vec<u8>)>,
    later_bytes: usize,
    origin: u32,
    last_seen: Timestamp,
}

impl Stream {
    fn memory_bytes(&self) -> usize {
        self.buffer.len() + self.later_bytes
    }

    /// Appends the new part of a segment that does not start after `next`, and delivers the complete messages.
    fn append(&mut self, segment: &Datagram, measure: &impl Fn(&[u8]) -> Framing, deliver: &mut impl FnMut(&Datagram)) {
        let Some(new) = segment.payload.get(self.next.wrapping_sub(segment.sequence) as usize..) else { return };
        self.next = self.next.wrapping_add(new.len() as u32);
        self.buffer.extend_from_slice(new);
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            match measure(rest) {
                Framing::Length(length @ 1..) if length <= rest.len() => {
                    let sequence = self.next.wrapping_sub(rest.len() as u32);
                    deliver(&Datagram { sequence, ..segment.with_content(segment.tunnels, &rest[..length]) });
                    rest = &rest[length..];
                }
                Framing::Length(1..=MAX_STREAM_BYTES) | Framing::Incomplete if rest.len() < MAX_STREAM_BYTES => break,
                // The stream resynchronizes at the next segment that starts with a message.
                _ => rest = &[],
            }
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
    }

    fn add_segment(
        &mut self,
        segment: &Datagram,
        measure: &impl Fn(&[u8]) -> Framing,
        deliver: &mut impl FnMut(&Datagram),
    ) {
        if self.later.is_empty() {
            self.origin = self.next;
        }
        if (segment.sequence.wrapping_sub(self.next) as i32) <= 0 {
            self.append(segment, measure, deliver);
        } else {
            let replaced =
                self.later.insert(segment.sequence.wrapping_sub(self.origin), (segment.time, segment.payload.into()));
            self.later_bytes =
                self.later_bytes + segment.payload.len() - replaced.map_or(0, |(_, payload)| payload.len());
        }
        self.release_later(segment, measure, deliver);
    }

    /// Delivers the segments that are no longer behind a missing one, or that have waited for it long enough.
    fn release_later(
        &mut self,
        template: &Datagram,
        measure: &impl Fn(&[u8]) -> Framing,
        deliver: &mut impl FnMut(&Datagram),
    ) {
        while let Some(entry) = self.later.first_entry() {
            let sequence = self.origin.wrapping_add(*entry.key());
            if (sequence.wrapping_sub(self.next) as i32) > 0 {
                if template.time < entry.get().0 + REORDER_TIMEOUT && self.later_bytes < MAX_STREAM_BYTES {
                    return;
                }
                self.next = sequence;
                self.buffer.clear();
            }
            let (time, payload) = entry.remove();
            self.later_bytes -= payload.len();
            self.append(
                &Datagram { time, sequence, ..template.with_content(template.tunnels, &payload) },
                measure,
                deliver,
            );
        }
    }

    /// `chunk` is the payload of a DATA chunk, whose `sequence` is its TSN.
    fn add_chunk(&mut self, chunk: &Datagram, flags: u8, deliver: &mut impl FnMut(&Datagram)) {
        let (is_beginning, is_ending) = (flags & SCTP_BEGINNING_FLAG != 0, flags & SCTP_ENDING_FLAG != 0);
        if is_beginning {
            self.buffer.clear();
        } else if self.buffer.is_empty() || chunk.sequence != self.next || self.buffer.len() > MAX_STREAM_BYTES {
            return;
        }
        self.buffer.extend_from_slice(chunk.payload);
        self.next = chunk.sequence.wrapping_add(1);
        if is_ending {
            deliver(&chunk.with_content(chunk.tunnels, &std::mem::take(&mut self.buffer)));
        }
    }
}

#[derive(Default)]
pub(super) struct StreamTable {
    streams: HashMap<[Endpoint; 2], Stream>,
    memory_bytes: usize,
    last_purge: Timestamp,
}

impl StreamTable {
    /// Returns false if the table is full.
    fn update_stream(&mut self, datagram: &Datagram, update: impl FnOnce(&mut Stream)) -> bool {
        let key = [datagram.from, datagram.to];
        if self.memory_bytes > MAX_TOTAL_BYTES
            || (self.streams.len() >= MAX_STREAM_COUNT && !self.streams.contains_key(&key))
        {
            // Streams without buffered bytes lose nothing but their position.
            self.streams.retain(|_, stream| stream.memory_bytes() > 0);
            if self.memory_bytes > MAX_TOTAL_BYTES || self.streams.len() >= MAX_STREAM_COUNT / 2 {
                self.streams.clear();
                self.memory_bytes = 0;
                return false;
            }
        }
        let stream = self.streams.entry(key).or_insert_with(|| Stream { next: datagram.sequence, ..Stream::default() });
        self.memory_bytes -= stream.memory_bytes();
        update(stream);
        stream.last_seen = datagram.time;
        self.memory_bytes += stream.memory_bytes();
        true
    }

    /// Delivers the messages that a TCP segment completes. Returns false if buffered messages had to be dropped.
    pub fn add_segment(
        &mut self,
        segment: &Datagram,
        measure: impl Fn(&[u8]) -> Framing,
        mut deliver: impl FnMut(&Datagram),
    ) -> bool {
        self.update_stream(segment, |stream| {
            if (segment.sequence.wrapping_sub(stream.next) as i32).unsigned_abs() > MAX_SEQUENCE_DISTANCE {
                *stream = Stream { next: segment.sequence, ..Stream::default() };
            }
            stream.add_segment(segment, &measure, &mut deliver);
        })
    }

    /// Delivers the messages that the chunks of an SCTP packet complete. Returns false as [`Self::add_segment`] does.
    pub fn add_chunks(&mut self, packet: &Datagram, mut deliver: impl FnMut(&Datagram)) -> bool {
        let (mut rest, mut is_stored) = (packet.payload, true);
        while let Some(&[chunk_type, flags, high, low]) = rest.first_chunk() {
            let length = usize::from(u16::from_be_bytes([high, low]));
            let Some(chunk) = rest.get(..length).filter(|_| length >= SCTP_CHUNK_HEADER_LENGTH) else { break };
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            let (SCTP_DATA, Some((&[_, _, _, _, a, b, c, d, ..], payload))) =
                (chunk_type, chunk.split_first_chunk::<SCTP_DATA_HEADER_LENGTH>())
            else {
                continue;
            };
            let data =
                Datagram { sequence: u32::from_be_bytes([a, b, c, d]), ..packet.with_content(packet.tunnels, payload) };
            if flags & SCTP_BEGINNING_FLAG != 0 && flags & SCTP_ENDING_FLAG != 0 {
                deliver(&data);
            } else {
                is_stored &= self.update_stream(&data, |stream| stream.add_chunk(&data, flags, &mut deliver));
            }
        }
        is_stored
    }

    /// Removes idle streams. Returns the directions with segments that have waited too long for a missing one: an empty
    /// segment at the returned position releases them.
    pub fn purge(&mut self, now: Timestamp) -> Vec<([Endpoint; 2], u32)> {
        if now.since(self.last_purge).max(self.last_purge.since(now)) < REORDER_TIMEOUT {
            return Vec::new();
        }
        self.last_purge = now;
        self.streams.retain(|_, stream| now < stream.last_seen + IDLE_TIMEOUT || !stream.later.is_empty());
        self.memory_bytes = self.streams.values().map(Stream::memory_bytes).sum();
        let blocked = self.streams.iter().filter(|(_, stream)| !stream.later.is_empty());
        let mut blocked: Vec<_> = blocked.map(|(&key, stream)| (key, stream.next)).collect();
        blocked.sort_by_key(|(key, _)| key.map(|endpoint| (endpoint.ip, endpoint.port)));
        blocked
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A message is the byte 0xff, its length, and a body.
    fn measure(bytes: &[u8]) -> Framing {
        match *bytes {
            [0xff] => Framing::Incomplete,
            [0xff, length, ..] => Framing::Length(length.into()),
            _ => Framing::Invalid,
        }
    }

    fn build_datagram(second: u64, sequence: u32, payload: &[u8]) -> Datagram<'_> {
        let endpoint = Endpoint { ip: [192, 0, 2, 1].into(), port: Some(1) };
        Datagram { sequence, ..Datagram::new(Timestamp::from_secs(second), endpoint, endpoint, payload) }
    }

    #[test]
    fn messages_survive_splitting_reordering_and_retransmission() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let messages: Vec<Vec<u8>> =
                (0..20).map(|index| [vec![0xff, index + 3], vec![index; usize::from(index) + 1]].concat()).collect();
            let (bytes, first_sequence, mut segments, mut offset) =
                (messages.concat(), u32::MAX - rng.u32(..400), Vec::new(), 0);
            while offset < bytes.len() {
                let end = (offset + rng.usize(1..40)).min(bytes.len());
                segments.extend(std::iter::repeat_n(offset..end, rng.usize(1..3)));
                offset = end;
            }
            rng.shuffle(&mut segments[1..]);
            let (mut table, mut delivered) = (StreamTable::default(), Vec::new());
            for range in segments {
                let segment = build_datagram(1, first_sequence.wrapping_add(range.start as u32), &bytes[range]);
                assert!(table.add_segment(&segment, measure, |message| delivered.push(message.payload.to_vec())));
            }
            assert_eq!((delivered, table.memory_bytes), (messages, 0), "seed {seed}");
        }
    }

    #[test]
    fn lost_segment_costs_only_its_messages() {
        let (mut table, mut delivered) = (StreamTable::default(), Vec::new());
        for (second, sequence, payload) in [(1, 0, &[0xff, 9, 1][..]), (1, 6, &[1, 1, 1]), (1, 9, &[0xff, 3, 2])] {
            table.add_segment(&build_datagram(second, sequence, payload), measure, |message| {
                delivered.push(message.payload[2])
            });
        }
        let [(_, position)] = table.purge(Timestamp::from_secs(3))[..] else { panic!("one stream is blocked") };
        table.add_segment(&build_datagram(3, position, &[]), measure, |message| delivered.push(message.payload[2]));
        assert_eq!(delivered, [2]);
    }

    #[test]
    fn sctp_chunks_are_unbundled_and_reassembled() {
        let encode_data = |flags, tsn, payload: &[u8]| {
            let mut chunk =
                [&[SCTP_DATA, flags, 0, 16 + payload.len() as u8, 0, 0, 0, tsn][..], &[0; 8], payload].concat();
            chunk.resize(chunk.len().next_multiple_of(4), 0);
            chunk
        };
        let selective_ack = vec![3, 0, 0, 8, 0, 0, 0, 0];
        let (mut table, mut delivered) = (StreamTable::default(), Vec::new());
        for packet in [
            [selective_ack, encode_data(3, 1, b"one")],
            [encode_data(2, 2, b"t"), encode_data(0, 3, b"w")],
            [encode_data(1, 4, b"o"), encode_data(1, 9, b"x")],
        ] {
            table.add_chunks(&build_datagram(1, 0, &packet.concat()), |message| {
                delivered.push(message.payload.to_vec())
            });
        }
        assert_eq!(delivered, [b"one", b"two"]);
    }
}
