//! The log of flow events from which the meters build `flow` records.
//!
//! A binding may change between any two packets of a flow, and that is known only after the attribution delay. So the
//! log has an entry for every packet, and that entry is as small as it can be.

use std::num::NonZeroU32;

use tapline_net::{FiveTuple, Side};
use tapline_record::Timestamp;

use crate::application::Application;
use crate::flow::{FlowId, TunnelStack};
use crate::packet::{PacketMetadata, TcpFlags};

const MAX_HOST_LEN: usize = 255;

/// The evidence that a side's TCP segment was lost.
#[derive(Clone, Copy)]
pub(crate) enum Loss {
    /// It sent bytes that had passed the probe before.
    Retransmission,
    /// Bytes that it sent were lost before the probe.
    SequenceGap,
}

/// Where the bytes of a QUIC connection id were found.
#[derive(Clone, Copy)]
pub(crate) enum ConnectionIdSource {
    /// The source id of a server's long header.
    Handshake,
    /// The start of a flow's first packet, if that has a short header. The id is an unknown prefix of the bytes.
    ShortHeader,
}

/// An event that most packets do not cause. `Remainder` and `Loss` belong to the same record as the packet before them.
#[derive(Clone, Copy)]
pub(crate) enum FlowEvent {
    Open,
    /// The flow made the next of the page's pending records.
    Record,
    Remainder {
        side: Side,
        count: u8,
        bytes: u32,
    },
    Loss {
        side: Side,
        loss: Loss,
    },
    Describe {
        client: Side,
        application: Option<Application>,
        host_len: u8,
    },
    Classify(Application),
    ConnectionId {
        source: ConnectionIdSource,
        len: u8,
    },
    Tunnels {
        side: Side,
        signature: u32,
    },
    PppoeSession(NonZeroU32),
    /// The flow has moved to another process. `End` follows.
    Export {
        serial: u32,
    },
    /// The flow that has just opened comes from another process.
    Import {
        serial: u32,
    },
    End,
}

/// One entry of the log.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// `step_micros` is the time since the previous `Packet` or `Time`.
    Packet { flow: FlowId, side: Side, flags: TcpFlags, bytes: u16, step_micros: u16 },
    /// It belongs to the same record as the packet before it.
    RoundTrip { flow: FlowId, side: Side, micros: u32 },
    /// Precedes a packet whose step does not fit.
    Time(Timestamp),
    /// Stands for the next [`FlowEvent`].
    Event(FlowId),
}

/// An [`Entry`] in 64 bits. From the lowest: the variant, the flow, the side and the other fields in reverse order.
#[derive(Clone, Copy)]
pub(crate) struct PackedEntry(u64);

impl PackedEntry {
    const VARIANT_BITS: u32 = 2;
    const SIDE_SHIFT: u32 = Self::VARIANT_BITS + FlowId::BITS;
    const FIELDS_SHIFT: u32 = Self::SIDE_SHIFT + 1;
    const STEP_BITS: u32 = 9;
    const BYTES_BITS: u32 = u64::BITS - Self::FIELDS_SHIFT - Self::STEP_BITS - u8::BITS;
    const MAX_STEP_MICROS: u64 = (1 << Self::STEP_BITS) - 1;
    const MAX_BYTES: u32 = (1 << Self::BYTES_BITS) - 1;
    const MAX_ROUND_TRIP_MICROS: u32 = u32::MAX >> (Self::FIELDS_SHIFT - u32::BITS);

    /// The fields must be within the limits above.
    #[inline(always)]
    fn new(entry: Entry) -> Self {
        let pack = |variant: u64, flow: FlowId, side: Side, fields: u64| {
            let flow = (flow.index() as u64) << Self::VARIANT_BITS;
            variant | flow | (side as u64) << Self::SIDE_SHIFT | fields << Self::FIELDS_SHIFT
        };
        Self(match entry {
            Entry::Packet { flow, side, flags, bytes, step_micros } => {
                let fields = (u64::from(flags.0) << Self::BYTES_BITS | u64::from(bytes)) << Self::STEP_BITS;
                pack(0, flow, side, fields | u64::from(step_micros))
            }
            Entry::RoundTrip { flow, side, micros } => pack(1, flow, side, micros.into()),
            Entry::Time(time) => 2 | time.micros() << Self::VARIANT_BITS,
            Entry::Event(flow) => pack(3, flow, Side::Client, 0),
        })
    }

    /// The flow of any entry but `Time`, for which the id is arbitrary.
    #[inline(always)]
    pub fn flow(self) -> FlowId {
        FlowId::from_index(self.0 as u32 >> Self::VARIANT_BITS)
    }

    #[inline(always)]
    pub fn unpack(self) -> Entry {
        let (flow, fields) = (self.flow(), self.0 >> Self::FIELDS_SHIFT);
        let side = if self.0 >> Self::SIDE_SHIFT & 1 == 0 { Side::Client } else { Side::Server };
        let variant = self.0 % (1 << Self::VARIANT_BITS);
        // Not a `match`, whose jump table would be slower for the most common variant.
        if variant == 0 {
            return Entry::Packet {
                flow,
                side,
                flags: TcpFlags((fields >> (Self::STEP_BITS + Self::BYTES_BITS)) as u8),
                bytes: (fields >> Self::STEP_BITS & u64::from(Self::MAX_BYTES)) as u16,
                step_micros: (fields & Self::MAX_STEP_MICROS) as u16,
            };
        }
        std::hint::cold_path();
        match variant {
            1 => Entry::RoundTrip { flow, side, micros: fields as u32 },
            2 => Entry::Time(Timestamp::from_micros(self.0 >> Self::VARIANT_BITS)),
            _ => Entry::Event(flow),
        }
    }
}

/// Entries in order. An event's tuple, host or tunnels are the next ones in their lists. Connection ids are in the list
/// of hosts.
#[derive(Clone)]
pub(crate) struct FlowEvents {
    pub entries: Vec<PackedEntry>,
    pub events: Vec<(FlowId, FlowEvent)>,
    pub tuples: Vec<FiveTuple>,
    pub hosts: Vec<u8>,
    pub tunnels: Vec<TunnelStack>,
    tunnel_heap_bytes: usize,
    last_time: Timestamp,
}

impl Default for FlowEvents {
    fn default() -> Self {
        let (entries, events, tuples, hosts, tunnels) = Default::default();
        Self { entries, events, tuples, hosts, tunnels, tunnel_heap_bytes: 0, last_time: Self::START_TIME }
    }
}

impl FlowEvents {
    /// The time before a log's first entry.
    pub const START_TIME: Timestamp = Timestamp::MAX;

    #[inline]
    pub fn push_event(&mut self, flow: FlowId, event: FlowEvent) {
        self.entries.push(PackedEntry::new(Entry::Event(flow)));
        self.events.push((flow, event));
    }

    #[inline]
    pub fn push_open(&mut self, flow: FlowId, tuple: &FiveTuple) {
        self.push_event(flow, FlowEvent::Open);
        self.tuples.push(*tuple);
    }

    /// A reassembled datagram, or a packet that offloading has made larger than a jumbo frame, also takes an event.
    #[inline(always)]
    pub fn push_packet(&mut self, flow: FlowId, side: Side, metadata: &PacketMetadata) {
        let mut step_micros = metadata.time.micros().wrapping_sub(self.last_time.micros());
        self.last_time = metadata.time;
        if step_micros > PackedEntry::MAX_STEP_MICROS {
            self.entries.push(PackedEntry::new(Entry::Time(metadata.time)));
            step_micros = 0;
        }
        let (bytes, step_micros) = (metadata.length.min(PackedEntry::MAX_BYTES) as u16, step_micros as u16);
        self.entries.push(PackedEntry::new(Entry::Packet { flow, side, flags: metadata.flags, bytes, step_micros }));
        if metadata.count > 1 || metadata.length > PackedEntry::MAX_BYTES {
            std::hint::cold_path();
            let (count, bytes) = (metadata.count.saturating_sub(1), metadata.length.min(1 << 20) - u32::from(bytes));
            self.push_event(flow, FlowEvent::Remainder { side, count, bytes });
        }
    }

    #[inline]
    pub fn push_round_trip(&mut self, flow: FlowId, side: Side, micros: u32) {
        let micros = micros.min(PackedEntry::MAX_ROUND_TRIP_MICROS);
        self.entries.push(PackedEntry::new(Entry::RoundTrip { flow, side, micros }));
    }

    /// Sets the flow's client side, and its host unless `host` is empty.
    pub fn push_description(&mut self, flow: FlowId, client: Side, application: Option<Application>, host: &[u8]) {
        let host = if host.len() > MAX_HOST_LEN { &[] } else { host };
        self.push_event(flow, FlowEvent::Describe { client, application, host_len: host.len() as u8 });
        self.hosts.extend_from_slice(host);
    }

    pub fn push_connection_id(&mut self, flow: FlowId, source: ConnectionIdSource, id: &[u8]) {
        self.push_event(flow, FlowEvent::ConnectionId { source, len: id.len() as u8 });
        self.hosts.extend_from_slice(id);
    }

    #[inline]
    pub fn push_tunnels(&mut self, flow: FlowId, side: Side, signature: u32, tunnels: TunnelStack) {
        self.push_event(flow, FlowEvent::Tunnels { side, signature });
        self.tunnel_heap_bytes += tunnels.heap_bytes();
        self.tunnels.push(tunnels);
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.entries[..])
            + size_of_val(&self.events[..])
            + size_of_val(&self.tuples[..])
            + self.hosts.len()
            + size_of_val(&self.tunnels[..])
            + self.tunnel_heap_bytes
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.events.clear();
        self.tuples.clear();
        self.hosts.clear();
        self.tunnels.clear();
        (self.tunnel_heap_bytes, self.last_time) = (0, Self::START_TIME);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_keeps_the_time_side_flags_and_length_of_any_packet() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut log, mut expected, mut micros) = (FlowEvents::default(), Vec::new(), 1 << 50);
        for _ in 0..2000 {
            micros = micros + (random.u64(..1 << 20) >> random.u8(..20)) - random.u64(..3);
            let (time, flags) = (Timestamp::from_micros(micros), TcpFlags(random.u8(..)));
            let (flow, length) = (FlowId::from_index(random.u32(..1 << FlowId::BITS)), random.u32(20..40_000));
            let side = if random.bool() { Side::Client } else { Side::Server };
            log.push_packet(flow, side, &PacketMetadata { time, flags, length, count: 1, ..Default::default() });
            expected.push((flow, side, flags, time, length));
        }
        let (mut packets, mut time, mut events) = (Vec::new(), FlowEvents::START_TIME, log.events.iter());
        for entry in &log.entries {
            match entry.unpack() {
                Entry::Time(absolute) => time = absolute,
                Entry::Packet { flow, side, flags, bytes, step_micros } => {
                    time = Timestamp::from_micros(time.micros() + u64::from(step_micros));
                    packets.push((flow, side, flags, time, u32::from(bytes)));
                }
                Entry::Event(_) if let Some((_, FlowEvent::Remainder { bytes, .. })) = events.next() => {
                    packets.last_mut().unwrap().4 += bytes;
                }
                _ => panic!("a packet made another kind of entry"),
            }
        }
        assert_eq!(packets, expected);
    }
}
