//! Tracks the handshakes of one UDP flow, and reports each once.
//!
//! A handshake is identified by its ClientHello's random, because after a Retry the client resends it under new keys.
//!
//! Most flows have one connection, and their parser is freed after its ClientHello. So that a retransmitted Initial is
//! then not taken for a new connection, the flow entry keeps a summary. [`FlowFlag::Syn`] is set for each side whose
//! ClientHello was reported. `Flow::start` holds a digest of the last random, and 16-bit digests of two connection ids:
//! the client's first destination id in the low half, and the server's latest source id in the high half.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_net::Side;
use tapline_record::RecordType;

use super::handshake::Handshake;
use super::packet::{LongHeaderPacket, parse_long_header_packets};
use crate::app::parser::{Parser, ParserStatus, StreamState};
use crate::app::tls::ClientHello;
use crate::clock::Tick;
use crate::context::ParserContext;
use crate::delay_queue::ConnectionIdSource;
use crate::flow::{Flow, FlowFlag};
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::packet::Packet;

const MAX_PENDING_HANDSHAKES: usize = 8;
const MAX_REPORTED_HANDSHAKES: usize = 64;
/// Indices into `Flow::start`.
const RANDOM_DIGEST: usize = 0;
const CONNECTION_ID_DIGESTS: usize = 1;

/// 32-bit FNV-1a.
fn compute_digest(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct QuicParser {
    /// False while the summary in the flow entry is sufficient.
    is_active: bool,
    /// Oldest first. Their keys cannot be serialized.
    #[serde(skip)]
    pending: SmallVec<Handshake, 1>,
    /// Digests of the randoms of reported handshakes, oldest first.
    reported: SmallVec<u32, 4>,
    last_started: Tick,
}

impl QuicParser {
    /// Returns true if `initial` is part of a client's handshake.
    fn parse_packet(
        &mut self,
        flow: &mut Flow,
        side: Side,
        initial: &LongHeaderPacket<'_>,
        packet: &Packet<'_>,
        context: &mut ParserContext<'_>,
    ) -> bool {
        let digest_id = |id: &[u8]| compute_digest(id) >> 16;
        let ids = flow.start[CONNECTION_ID_DIGESTS];
        if flow.has_side_flag(!side, FlowFlag::Syn) {
            flow.start[CONNECTION_ID_DIGESTS] = ids & 0xffff | digest_id(initial.source) << 16;
            if flow.start[CONNECTION_ID_DIGESTS] != ids
                && let Some(events) = context.queue.flow_events()
            {
                events.push_connection_id(context.flow, ConnectionIdSource::Handshake, initial.source);
            }
            // A server on a well-known port does not also open connections, as a peer-to-peer endpoint may.
            if packet.metadata.tuple.ports[0] < 1024 {
                return false;
            }
        }
        let is_reported = flow.has_side_flag(side, FlowFlag::Syn)
            && [ids & 0xffff, ids >> 16].contains(&digest_id(initial.destination));
        if !initial.is_initial || is_reported && !self.is_active {
            return false;
        }
        if !self.pending.iter_mut().any(|other| other.client == side && other.add_packet(initial, context.scratch)) {
            let Some(handshake) = Handshake::begin(side, initial, packet.metadata.time, context.scratch) else {
                return false;
            };
            if !self.is_active {
                let has_reported = flow.has_side_flag(side, FlowFlag::Syn) || flow.has_side_flag(!side, FlowFlag::Syn);
                self.reported = has_reported.then_some(flow.start[RANDOM_DIGEST]).into_iter().collect();
            }
            let ids = &mut flow.start[CONNECTION_ID_DIGESTS];
            *ids = *ids & !0xffff | digest_id(initial.destination);
            if self.pending.len() == MAX_PENDING_HANDSHAKES {
                self.report_handshake(0, context);
            }
            self.pending.push(handshake);
            (self.is_active, self.last_started) = (true, context.now);
        }
        if let Some(random) = self.report_completed(context) {
            flow.start[RANDOM_DIGEST] = random;
            flow.set_side_flag(side, FlowFlag::Syn);
            flow.set_flag(FlowFlag::Done);
            self.is_active = !self.pending.is_empty() || self.reported.len() > 1;
        }
        true
    }

    /// Ends a handshake that is complete or a retransmission, and returns the digest of its random.
    fn report_completed(&mut self, context: &mut ParserContext<'_>) -> Option<u32> {
        let is_reported = |hello: ClientHello<'_>| self.reported.contains(&compute_digest(hello.random));
        let is_done =
            |handshake: &Handshake| handshake.is_complete() || handshake.parse_hello().is_some_and(is_reported);
        let index = self.pending.iter().position(is_done)?;
        self.report_handshake(index, context)
    }

    fn report_handshake(&mut self, index: usize, context: &mut ParserContext<'_>) -> Option<u32> {
        let handshake = self.pending.remove(index);
        let hello = handshake.parse_hello()?;
        let random = compute_digest(hello.random);
        if !self.reported.contains(&random) {
            hello.emit_record(RecordType::Quic, handshake.time, handshake.client, context);
            self.reported.drain(..self.reported.len().saturating_sub(MAX_REPORTED_HANDSHAKES - 1));
            self.reported.push(random);
        }
        Some(random)
    }
}

impl Parser for QuicParser {
    #[inline]
    fn detect_datagram(_: [u16; 2], payload: &[u8]) -> bool {
        parse_long_header_packets(payload).next().is_some()
    }

    fn parse_datagram(
        &mut self,
        flow: &mut Flow,
        side: Side,
        packet: &Packet<'_>,
        context: &mut ParserContext<'_>,
    ) -> bool {
        let mut is_handshake = false;
        for coalesced in parse_long_header_packets(packet.payload()) {
            is_handshake |= self.parse_packet(flow, side, &coalesced, packet, context);
        }
        is_handshake
    }

    fn expire_pending(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>) {
        if context.now.since(self.last_started) > HANDSHAKE_TIMEOUT {
            self.flush(stream, context);
            self.is_active = false;
        }
    }

    fn flush(&mut self, _: Option<&StreamState>, context: &mut ParserContext<'_>) {
        while !self.pending.is_empty() {
            self.report_handshake(0, context);
        }
    }

    #[inline]
    fn status(&self) -> ParserStatus {
        if self.is_active { ParserStatus::Active } else { ParserStatus::Idle }
    }

    fn is_serializable(&self) -> bool {
        self.pending.is_empty()
    }

    fn memory_bytes(&self) -> usize {
        self.pending.iter().map(Handshake::memory_bytes).sum::<usize>() + size_of_val(&self.reported[..])
    }
}
