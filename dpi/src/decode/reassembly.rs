//! IP fragment reassembly, in any order and within a memory limit.

use std::collections::{HashMap, VecDeque};

use crate::clock::Tick;
use crate::counters::{Counters, DropCause, Limit};
use crate::limits::{FRAGMENT_TIMEOUT, MAX_FRAGMENTS};
use crate::packet::{Encapsulation, Packet, PacketMetadata};
use tapline_net::TunnelHeader;

/// The size of a datagram's table and queue entries, including their unused capacity.
const ENTRY_OVERHEAD_BYTES: usize = 3 * (2 * size_of::<DatagramKey>() + size_of::<PartialDatagram>());

/// The key of RFC 791 and RFC 8200 section 4.5, plus the tunnel, because private addresses repeat between tunnels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct DatagramKey {
    addresses: [[u8; 16]; 2],
    id: u32,
    tunnel: u32,
    /// PPPoE is not a tunnel, but a subscriber's fragment in it must not complete a trusted sender's datagram.
    is_access_link: bool,
    protocol: u8,
}

/// A reassembled datagram, starting at the IP header of its first fragment.
pub(crate) struct ReassembledDatagram {
    pub metadata: PacketMetadata,
    pub bytes: Vec<u8>,
}

struct Fragment {
    start: usize,
    /// The end offset on the wire, which may be past the captured bytes.
    end: usize,
    bytes: Box<[u8]>,
}

struct PartialDatagram {
    serial: u64,
    /// The first fragment's metadata and IP header.
    first: Option<(PacketMetadata, Box<[u8]>)>,
    /// In order of `start`.
    fragments: Vec<Fragment>,
    size: Option<usize>,
    wire_bytes: u32,
    memory_bytes: usize,
}

impl PartialDatagram {
    fn is_complete(&self) -> bool {
        let covered = self.fragments.iter().try_fold(0, |end, next| (next.start <= end).then_some(end.max(next.end)));
        self.size.is_some_and(|size| covered >= Some(size))
    }

    /// Where fragments overlap, the one with the lower offset takes precedence.
    fn assemble(self) -> Option<ReassembledDatagram> {
        let (size, (mut metadata, header)) = (self.size?, self.first?);
        let mut bytes = Vec::with_capacity(header.len() + size);
        bytes.extend_from_slice(&header);
        for fragment in &self.fragments {
            let Some(overlap) = (bytes.len() - header.len()).checked_sub(fragment.start) else { break };
            bytes.extend_from_slice(fragment.bytes.get(overlap..).unwrap_or_default());
        }
        bytes.truncate(header.len() + size);
        metadata.missing_len = (header.len() + size - bytes.len()) as u32;
        (metadata.count, metadata.length, metadata.fragment) = (self.fragments.len() as u8, self.wire_bytes, None);
        Some(ReassembledDatagram { metadata, bytes })
    }
}

pub(crate) struct IpReassembler {
    partial: HashMap<DatagramKey, PartialDatagram>,
    /// Oldest first. The entry of a completed datagram stays until it expires, and counts towards the limit.
    queue: VecDeque<(DatagramKey, u64, Tick)>,
    serial: u64,
    memory_bytes: usize,
    limit: usize,
}

impl IpReassembler {
    pub fn new(limit: usize) -> Self {
        Self { partial: HashMap::new(), queue: VecDeque::new(), serial: 0, memory_bytes: 0, limit }
    }

    /// Adds a fragment. If it completes its datagram, the other fragments are counted as processed.
    pub fn add(&mut self, packet: &Packet<'_>, now: Tick, counters: &mut Counters) -> Option<ReassembledDatagram> {
        let (metadata, payload) = (&packet.metadata, packet.payload());
        let fragment = metadata.fragment?;
        let protocol = if metadata.tuple.ipv6 { 0 } else { metadata.tuple.protocol };
        let Encapsulation { signature: tunnel, is_access_link, .. } = metadata.encapsulation;
        let key =
            DatagramKey { addresses: metadata.tuple.addresses, id: metadata.seq, tunnel, is_access_link, protocol };
        while self.memory_bytes > self.limit {
            counters.limits[Limit::Fragments] += u64::from(self.drop_oldest(counters));
        }
        let partial = self.partial.entry(key).or_insert_with(|| {
            self.serial += 1;
            self.memory_bytes += ENTRY_OVERHEAD_BYTES;
            self.queue.push_back((key, self.serial, now));
            PartialDatagram {
                serial: self.serial,
                first: None,
                fragments: Vec::new(),
                size: None,
                wire_bytes: 0,
                memory_bytes: 0,
            }
        });

        let start = usize::from(fragment.offset);
        let end = start + payload.len() + metadata.missing_len as usize;
        let index = partial.fragments.partition_point(|other| (other.start, other.end) < (start, end));
        let repeated = partial.fragments.get(index).is_some_and(|other| (other.start, other.end) == (start, end));
        if repeated || end > usize::from(u16::MAX) || partial.fragments.len() == MAX_FRAGMENTS {
            counters.dropped[DropCause::Fragment] += 1;
            return None;
        }
        partial.fragments.insert(index, Fragment { start, end, bytes: payload.into() });
        if start == 0 {
            partial.first = Some((*metadata, packet.bytes[..packet.bytes.len() - payload.len()].into()));
        }
        if !fragment.has_more {
            partial.size = Some(end);
        }
        let memory_bytes = packet.bytes.len() * 5 / 4 + 4 * size_of::<Fragment>();
        (partial.wire_bytes, partial.memory_bytes) =
            (partial.wire_bytes.saturating_add(metadata.length), partial.memory_bytes + memory_bytes);
        self.memory_bytes += memory_bytes;
        if !partial.is_complete() {
            return None;
        }

        let partial = self.partial.remove(&key)?;
        self.memory_bytes -= partial.memory_bytes;
        counters.processed += partial.fragments.len() as u64 - 1;
        let mut datagram = partial.assemble()?;
        (datagram.metadata.time, datagram.metadata.encapsulation) = (metadata.time, metadata.encapsulation);
        Some(datagram)
    }

    pub fn expire(&mut self, now: Tick, counters: &mut Counters) {
        while self.queue.front().is_some_and(|&(_, _, started)| now.since(started) > FRAGMENT_TIMEOUT) {
            self.drop_oldest(counters);
        }
    }

    pub fn finish(&mut self, counters: &mut Counters) {
        while !self.queue.is_empty() {
            self.drop_oldest(counters);
        }
    }

    /// Removes the oldest queue entry. Returns true if its datagram was still incomplete.
    fn drop_oldest(&mut self, counters: &mut Counters) -> bool {
        let Some((key, serial, _)) = self.queue.pop_front() else { return false };
        self.memory_bytes -= ENTRY_OVERHEAD_BYTES;
        let was_pending = self.partial.get(&key).is_some_and(|partial| partial.serial == serial);
        if was_pending && let Some(partial) = self.partial.remove(&key) {
            self.memory_bytes -= partial.memory_bytes;
            counters.dropped[DropCause::Fragment] += partial.fragments.len() as u64;
        }
        was_pending
    }
}

impl ReassembledDatagram {
    /// Returns the datagram as a packet, and copies its tunnel headers to the empty `own_tunnels`.
    pub fn to_packet(&self, tunnels: &[TunnelHeader], own_tunnels: &mut Vec<TunnelHeader>) -> Packet<'_> {
        let mut packet = Packet { metadata: self.metadata, bytes: &self.bytes };
        own_tunnels.extend_from_slice(packet.tunnels(tunnels));
        packet.metadata.encapsulation.first_tunnel = 0;
        packet
    }
}
