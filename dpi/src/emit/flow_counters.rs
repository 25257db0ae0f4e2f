//! The counters behind one `flow` record.

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_record::{Record, Timestamp};

use super::path_counters::PathCounters;
use crate::packet::TcpFlags;

const SECOND_MICROS: u64 = 1_000_000;
pub(super) const MINUTE_MICROS: u64 = 60 * SECOND_MICROS;

/// A packet's time, with the start of its second and of its minute.
pub(super) struct PacketTime {
    pub now: Timestamp,
    second_start: Timestamp,
    pub minute_start: Timestamp,
}

impl PacketTime {
    #[inline]
    pub fn new(now: Timestamp) -> Self {
        let round_down = |unit: u64| Timestamp::from_micros(now.micros() / unit * unit);
        Self { now, second_start: round_down(SECOND_MICROS), minute_start: round_down(MINUTE_MICROS) }
    }

    #[inline(always)]
    pub fn advance(&mut self, step_micros: u16) {
        self.now = Timestamp::from_micros(self.now.micros() + u64::from(step_micros));
        if self.now.micros() - self.second_start.micros() >= SECOND_MICROS {
            std::hint::cold_path();
            *self = Self::new(self.now);
        }
    }
}

/// The traffic of one minute and one attribution, indexed by the side of the flow's tuple that sent it.
///
/// It is packed so that it and the cached attribution fit in two cache lines.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(Rust, packed(4))]
pub(super) struct FlowCounters {
    first: Timestamp,
    bytes: [u64; 2],
    packets: [u32; 2],
    /// From the first packet to the last, which is under a minute.
    duration_micros: u32,
    /// The bytes in the second of the last packet, and in the busiest second. They saturate at 34 Gbit/s.
    second_bytes: [u32; 2],
    peak_bytes: [u32; 2],
    paths: [PathCounters; 2],
    tcp_flags: u8,
}

impl FlowCounters {
    pub fn starting_at(first: Timestamp) -> Self {
        Self { first, ..Self::default() }
    }

    #[inline]
    pub fn first(&self) -> Timestamp {
        self.first
    }

    #[inline]
    pub fn last(&self) -> Timestamp {
        Timestamp::from_micros(self.first().micros() + u64::from(self.duration_micros))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets == [0, 0]
    }

    /// Sets the counts of `record`, in which the side `up` is the subscriber's.
    #[inline]
    pub fn fill_record(&self, record: &mut Record<'_>, up: Side, is_tcp: bool) {
        let (up, down) = (up as usize, !up as usize);
        let split = |values: [u64; 2]| (Some(values[up]), Some(values[down]));
        (record.packets_up, record.packets_down) = split(self.packets.map(u64::from));
        (record.bytes_up, record.bytes_down) = split(self.bytes);
        (record.peak_bps_up, record.peak_bps_down) = split(self.peak_bytes.map(|bytes| 8 * u64::from(bytes)));
        record.duration_us = Some(self.duration_micros.into());
        (record.access_rtt_us, record.access_rtt_min_us) = self.paths[up].get_round_trips();
        (record.remote_rtt_us, record.remote_rtt_min_us) = self.paths[down].get_round_trips();
        if is_tcp {
            record.tcp_flags = Some(self.tcp_flags.into());
            (record.retransmissions_up, record.retransmissions_down) =
                split(self.paths.map(|path| path.retransmission_count.into()));
            (record.sequence_gaps_up, record.sequence_gaps_down) = split(self.paths.map(|path| path.gap_count.into()));
        }
    }

    /// Moves the start back to `time`, if that is earlier.
    pub fn extend_back(&mut self, time: Timestamp) {
        self.duration_micros += self.first().since(time).as_micros() as u32;
        self.first = self.first().min(time);
    }

    /// `time` must not precede [`Self::first`].
    #[inline]
    pub fn add_packet(&mut self, side: Side, flags: TcpFlags, bytes: u16, time: &PacketTime) {
        let is_new_second = self.first().micros() + u64::from(self.duration_micros) < time.second_start.micros();
        self.second_bytes = std::hint::select_unpredictable(is_new_second, [0; 2], self.second_bytes);
        self.duration_micros = self.duration_micros.max((time.now.micros() - self.first().micros()) as u32);
        self.tcp_flags |= flags.0;
        self.add_volume(side, 1, bytes.into());
    }

    /// Adds to the second of the last packet.
    #[inline]
    pub fn add_volume(&mut self, side: Side, packet_count: u8, bytes: u32) {
        let side = side as usize;
        self.packets[side] = self.packets[side].wrapping_add(packet_count.into());
        self.bytes[side] += u64::from(bytes);
        self.second_bytes[side] = self.second_bytes[side].saturating_add(bytes);
        self.peak_bytes[side] = self.peak_bytes[side].max(self.second_bytes[side]);
    }

    #[inline]
    pub fn get_path_mut(&mut self, side: Side) -> &mut PathCounters {
        &mut self.paths[side as usize]
    }
}
