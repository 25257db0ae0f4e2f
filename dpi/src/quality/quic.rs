//! Round trips of a QUIC connection, from its handshake and from its spin bit (RFC 9312 section 3.8).

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use super::TrackerContext;
use super::round_trip::{MinRoundTrip, ShortTime};
use crate::app::{LongHeaderPacket, parse_long_header_packets};
use crate::packet::Packet;

const LONG_HEADER_FORM: u8 = 0x80;
const SPIN_BIT: u8 = 0x20;
/// An Initial that is later than this after its side's first one is taken for a retransmission.
const MAX_FLIGHT_MICROS: u32 = 10_000;
/// A shorter datagram may hold only an acknowledgement, to which its receiver need not respond.
const MIN_ACK_ELICITING_LEN: usize = 100;

/// An endpoint that does not spin may send random bits (RFC 9000 section 17.4). So each edge in its turn adds one to a
/// score, each edge out of turn subtracts `SPIN_PENALTY`, and samples need `MIN_TRUSTED_SCORE`.
const SPIN_PENALTY: i8 = 8;
const MIN_TRUSTED_SCORE: i8 = 4;
const MIN_SCORE: i8 = -64;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    /// No Initial has been seen, so the flow may not be QUIC.
    #[default]
    Unknown,
    AwaitingServer,
    AwaitingClient,
    Established,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct QuicTracker {
    phase: Phase,
    client: Side,
    /// The time of the packet whose response is awaited.
    sent_time: ShortTime,
    /// False once that packet has been retransmitted.
    is_timed: bool,
    is_ack_eliciting: bool,
    /// A digest of the client's first destination connection id.
    first_destination: u32,
    spin_score: i8,
    /// These are indexed by side.
    spin_bits: [bool; 2],
    last_times: [ShortTime; 2],
    min_round_trips: [MinRoundTrip; 2],
}

impl QuicTracker {
    #[inline(always)]
    pub fn track_packet(&mut self, side: Side, packet: &Packet<'_>, context: &mut TrackerContext<'_>) {
        let Some(&first_byte) = packet.payload().first() else { return };
        match (self.phase, first_byte & LONG_HEADER_FORM != 0) {
            (Phase::Established, false) => {
                if (first_byte & SPIN_BIT != 0) != self.spin_bits[side as usize] {
                    self.track_spin_edge(side, packet, context);
                }
                self.last_times[side as usize] = ShortTime::from_packet(packet);
            }
            (Phase::AwaitingClient, false) if side == self.client => self.phase = Phase::Established,
            (Phase::Established, true) | (_, false) => {}
            (_, true) => self.track_handshake(side, packet, context),
        }
    }

    #[inline(never)]
    fn track_handshake(&mut self, side: Side, packet: &Packet<'_>, context: &mut TrackerContext<'_>) {
        let Some(header) = parse_long_header_packets(packet.payload()).next() else { return };
        let is_late = ShortTime::from_packet(packet).since(self.sent_time) > MAX_FLIGHT_MICROS;
        match (self.phase, side == self.client) {
            (Phase::Unknown, _) if header.is_initial => {
                (self.phase, self.client) = (Phase::AwaitingServer, side);
                self.first_destination = digest_destination(&header);
                self.start_timer(packet);
            }
            // The server needs the last part of a ClientHello that spans several datagrams.
            (Phase::AwaitingServer, true) if header.is_initial => {
                self.is_timed &= !is_late;
                self.sent_time = ShortTime::from_packet(packet);
            }
            (Phase::AwaitingServer, false) => {
                self.report_response(side, packet, context);
                self.phase = Phase::AwaitingClient;
                self.start_timer(packet);
            }
            (Phase::AwaitingClient, false) if !self.is_ack_eliciting => self.start_timer(packet),
            (Phase::AwaitingClient, false) => self.is_timed &= !(header.is_initial && is_late),
            // Only the server's connection id or the Handshake keys prove that the client has received its response.
            (Phase::AwaitingClient, true)
                if digest_destination(&header) != self.first_destination
                    || parse_long_header_packets(packet.payload()).any(|header| header.is_handshake) =>
            {
                self.report_response(side, packet, context);
                self.phase = Phase::Established;
            }
            _ => {}
        }
    }

    /// The server reflects the client's bit, and the client inverts the server's.
    #[inline(never)]
    fn track_spin_edge(&mut self, side: Side, packet: &Packet<'_>, context: &mut TrackerContext<'_>) {
        let is_in_turn = (self.spin_bits[0] == self.spin_bits[1]) == (side == self.client);
        self.spin_bits[side as usize] ^= true;
        self.spin_score = (self.spin_score + if is_in_turn { 1 } else { -SPIN_PENALTY }).clamp(MIN_SCORE, SPIN_PENALTY);
        let time = ShortTime::from_packet(packet);
        let (micros, idle_micros) = (time.since(self.sent_time), time.since(self.last_times[side as usize]));
        // An endpoint with nothing to send or acknowledge reflects an edge only with its next data.
        let is_prompt = self.is_ack_eliciting || self.min_round_trips[side as usize].is_prompt(micros, idle_micros);
        if self.spin_score >= MIN_TRUSTED_SCORE && is_prompt {
            self.report_response(side, packet, context);
        }
        self.start_timer(packet);
    }

    fn start_timer(&mut self, packet: &Packet<'_>) {
        (self.sent_time, self.is_timed) = (ShortTime::from_packet(packet), true);
        self.is_ack_eliciting = packet.payload().len() + packet.metadata.missing_len as usize >= MIN_ACK_ELICITING_LEN;
    }

    fn report_response(&mut self, side: Side, packet: &Packet<'_>, context: &mut TrackerContext<'_>) {
        let micros = ShortTime::from_packet(packet).since(self.sent_time);
        if self.is_timed && micros != 0 {
            self.min_round_trips[side as usize].update(micros);
            context.report_round_trip(side, micros);
        }
    }
}

/// A connection id is random, so its last bytes identify it.
fn digest_destination(header: &LongHeaderPacket<'_>) -> u32 {
    header.destination.iter().fold(0, |digest, &byte| digest << 8 | u32::from(byte))
}
