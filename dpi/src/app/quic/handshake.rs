//! One ClientHello, reassembled from the CRYPTO frames of Initial packets.

use std::ops::Range;

use smallvec::SmallVec;
use tapline_net::Side;
use tapline_record::Timestamp;

use super::packet::{InitialKeys, LongHeaderPacket, parse_crypto_frames};
use crate::app::tls::{ClientHello, Completeness, check_completeness};
use crate::limits::MAX_HEAD_BYTES;

const MAX_RANGES: usize = 256;

pub(super) struct Handshake {
    /// The keys of the first Initial, which stay in use when the connection id changes.
    keys: Box<InitialKeys>,
    pub client: Side,
    pub time: Timestamp,
    stream: Vec<u8>,
    /// The received ranges of `stream`, sorted and disjoint.
    ranges: SmallVec<Range<u32>, 8>,
}

impl Handshake {
    /// Returns `None` unless the packet's keys derive from its own destination connection id, as those of a client's
    /// first Initials do.
    pub fn begin(client: Side, packet: &LongHeaderPacket<'_>, time: Timestamp, scratch: &mut Vec<u8>) -> Option<Self> {
        let keys = Box::new(InitialKeys::new(packet.family, packet.destination));
        let mut handshake = Self { keys, client, time, stream: Vec::new(), ranges: SmallVec::new() };
        handshake.add_packet(packet, scratch).then_some(handshake)
    }

    /// Returns false if the packet does not belong to this handshake.
    pub fn add_packet(&mut self, packet: &LongHeaderPacket<'_>, scratch: &mut Vec<u8>) -> bool {
        let Some(frames) = self.keys.decrypt(packet, scratch) else { return false };
        for (start, data) in parse_crypto_frames(frames) {
            let end = start.saturating_add(data.len());
            if end > MAX_HEAD_BYTES || self.ranges.len() == MAX_RANGES {
                continue;
            }
            self.stream.resize(self.stream.len().max(end), 0);
            self.stream[start..end].copy_from_slice(data);
            let mut merged = start as u32..end as u32;
            self.ranges.retain(|range| {
                let is_disjoint = range.end < merged.start || merged.end < range.start;
                if !is_disjoint {
                    merged = range.start.min(merged.start)..range.end.max(merged.end);
                }
                is_disjoint
            });
            self.ranges.insert(self.ranges.partition_point(|range| range.start < merged.start), merged);
        }
        true
    }

    pub fn is_complete(&self) -> bool {
        check_completeness(self.contiguous_prefix()) == Completeness::Complete
    }

    /// Returns the ClientHello, if it is complete or includes the server name.
    pub fn parse_hello(&self) -> Option<ClientHello<'_>> {
        let is_valid = check_completeness(self.contiguous_prefix()) != Completeness::Invalid;
        ClientHello::parse(self.contiguous_prefix())
            .filter(|hello| self.is_complete() || is_valid && hello.server_name.is_some())
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of::<InitialKeys>() + self.stream.capacity() + size_of_val(&self.ranges[..]) * 2
    }

    fn contiguous_prefix(&self) -> &[u8] {
        &self.stream[..self.ranges.first().filter(|first| first.start == 0).map_or(0, |first| first.end as usize)]
    }
}
