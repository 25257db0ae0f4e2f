//! The packet decoder, which turns frames into bursts of complete, innermost packets.

use arrayvec::ArrayVec;
use tapline_net::{Frame, MirrorPort, TunnelHeader};

use super::layers::LayerDecoder;
use super::reassembly::IpReassembler;
use crate::clock::Tick;
use crate::counters::{Counters, DropCause};
use crate::duplicates::DuplicateFilter;
use crate::hash::Seed;
use crate::limits::{Budget, MAX_BURST_SIZE};
use crate::packet::{Packet, PacketBatch, PacketMetadata};

type Burst<'a> = ArrayVec<Packet<'a>, MAX_BURST_SIZE>;

/// The destination of a [`PacketDecoder`]'s packets, in order of arrival.
pub trait PacketSink {
    /// Called for each packet or fragment. Returns true if it was handed off to another worker.
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool;

    /// Called for each PPPoE or L2TP message that concerns a session, in addition to any call for the packet around it.
    /// `message` is not an IP packet, and is only for [`Packet::to_datagram`].
    fn observe_ppp(&mut self, _message: &Packet<'_>, _tunnels: &[TunnelHeader]) {}

    /// Processes complete packets that were not diverted.
    fn process(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader]);
}

pub struct PacketDecoder {
    seed: Seed,
    layers: LayerDecoder,
    tunnels: Vec<TunnelHeader>,
    reassembler: IpReassembler,
    /// Used for fragments only: a duplicate of the last fragment would start a datagram that never completes.
    duplicates: Option<DuplicateFilter>,
    now: Tick,
    counters: Counters,
    unknown_link: Option<u16>,
}

impl PacketDecoder {
    /// Decoders that hand packets to one another must have the same `seed`.
    pub fn new(budget: Budget, seed: Seed) -> Self {
        let reassembler = IpReassembler::new(budget.fragment_bytes());
        Self {
            seed,
            layers: LayerDecoder::new(seed, &[]),
            tunnels: Vec::new(),
            reassembler,
            duplicates: None,
            now: Tick::default(),
            counters: Counters::default(),
            unknown_link: None,
        }
    }

    /// Also decodes the mirror encapsulations on `ports`.
    #[must_use]
    pub fn with_mirror_ports(self, ports: &[MirrorPort]) -> Self {
        Self { layers: LayerDecoder::new(self.seed, ports), ..self }
    }

    #[inline]
    pub fn decode_frames<'a>(&mut self, frames: impl IntoIterator<Item = Frame<'a>>, sink: &mut impl PacketSink) {
        let (mut burst, mut tunnels) = (Burst::new(), std::mem::take(&mut self.tunnels));
        for frame in frames {
            self.counters.received += 1;
            self.counters.received_bytes += u64::from(frame.wire_len);
            burst.push(Packet { metadata: PacketMetadata::default(), bytes: &[] });
            let packet = burst.last_mut().expect("a packet was just pushed");
            match self.layers.decode_frame(&frame, packet, &mut tunnels, &mut self.counters.unread, sink) {
                Ok(()) if sink.divert(packet, &tunnels) => _ = burst.pop(),
                Ok(()) if !packet.is_fragment() && !burst.is_full() => continue,
                Ok(()) => self.accept_last(&mut burst, &tunnels, sink),
                Err(cause) => {
                    self.counters.dropped[cause] += 1;
                    if cause == DropCause::UnknownLink {
                        self.unknown_link = Some(frame.link);
                    }
                    burst.pop();
                }
            }
            if burst.is_empty() {
                tunnels.clear();
            }
        }
        flush_burst(&mut burst, &tunnels, sink);
        tunnels.clear();
        self.tunnels = tunnels;
    }

    /// Accepts packets that another decoder diverted to this one.
    pub fn accept_batch(&mut self, batch: &PacketBatch, sink: &mut impl PacketSink) {
        let mut burst = Burst::new();
        for packet in batch.packets() {
            burst.push(packet);
            self.accept_last(&mut burst, batch.tunnels(), sink);
        }
        flush_burst(&mut burst, batch.tunnels(), sink);
    }

    pub fn tick(&mut self, now: Tick) {
        self.now = now;
        self.reassembler.expire(now, &mut self.counters);
    }

    /// Counts the fragments that are still buffered as dropped.
    pub fn finish(&mut self) {
        self.reassembler.finish(&mut self.counters);
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The last link type that could not be decoded.
    pub fn unknown_link(&self) -> Option<u16> {
        self.unknown_link
    }

    #[inline(always)]
    fn accept_last(&mut self, burst: &mut Burst<'_>, tunnels: &[TunnelHeader], sink: &mut impl PacketSink) {
        if burst.last().is_some_and(Packet::is_fragment) {
            self.reassemble(burst, tunnels, sink);
        } else if burst.is_full() {
            flush_burst(burst, tunnels, sink);
        }
    }

    #[inline(never)]
    fn reassemble(&mut self, burst: &mut Burst<'_>, tunnels: &[TunnelHeader], sink: &mut impl PacketSink) {
        let Some(fragment) = burst.pop() else { return };
        let duplicates = self.duplicates.get_or_insert_with(|| DuplicateFilter::new(self.seed));
        if duplicates
            .is_duplicate(duplicates.compute_fingerprint(&fragment, self.seed.hash_tuple(fragment.tuple())), &fragment)
        {
            self.counters.dropped[DropCause::Duplicate] += 1;
        } else if let Some(datagram) = self.reassembler.add(&fragment, self.now, &mut self.counters) {
            flush_burst(burst, tunnels, sink);
            let (mut single, mut own_tunnels) = (Burst::new(), Vec::new());
            let mut packet = datagram.to_packet(tunnels, &mut own_tunnels);
            let nesting = packet.metadata.encapsulation.tunnel_count;
            self.layers.decode_reassembled(&mut packet, &mut own_tunnels, &mut self.counters.unread, sink);
            // RFC 8200 allows one Fragment header; a chain of them would cause unbounded recursion.
            if packet.is_fragment() && packet.metadata.encapsulation.tunnel_count == nesting {
                self.counters.dropped[DropCause::Malformed] += 1;
                return;
            }
            if !sink.divert(&packet, &own_tunnels) {
                single.push(packet);
                self.accept_last(&mut single, &own_tunnels, sink);
                flush_burst(&mut single, &own_tunnels, sink);
            }
        }
    }
}

#[inline]
fn flush_burst(burst: &mut Burst<'_>, tunnels: &[TunnelHeader], sink: &mut impl PacketSink) {
    if !burst.is_empty() {
        sink.process(burst, tunnels);
        burst.clear();
    }
}
