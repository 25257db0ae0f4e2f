//! Times, and the checks that keep an endpoint's own delays out of its round trips.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::packet::Packet;

/// A response may have waited for at most this fraction of its round trip.
const MAX_WAIT_DIVISOR: u32 = 8;

/// The delayed-ACK timers in microseconds, with their jitter: 40 ms in Linux and Windows, and 200 ms in older stacks.
const ACK_DELAYS: [RangeInclusive<u32>; 2] = [38_000..=50_000, 198_000..=212_000];

/// The low bits of a packet time in microseconds. They wrap after 71 minutes, far above any idle timeout.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ShortTime(u32);

impl ShortTime {
    #[inline]
    pub fn from_packet(packet: &Packet<'_>) -> Self {
        Self(packet.metadata.time.micros() as u32)
    }

    /// Returns the microseconds since `earlier`, or 0 if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0).cast_signed().max(0).cast_unsigned()
    }
}

/// The minimum round trip between the probe and one endpoint in microseconds; 0 before the first sample.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct MinRoundTrip(pub u32);

impl MinRoundTrip {
    #[inline]
    pub fn update(&mut self, micros: u32) {
        self.0 = if self.0 == 0 { micros } else { self.0.min(micros) };
    }

    /// Whether a response after `micros` cannot have waited long for the application: either it is near the minimum,
    /// or the endpoint's previous packet is only `idle_micros` older, and had nothing to respond to yet.
    #[inline]
    pub fn is_prompt(self, micros: u32, idle_micros: u32) -> bool {
        self.0 == 0 || micros.saturating_sub(self.0).min(idle_micros) <= micros / MAX_WAIT_DIVISOR
    }

    /// Whether `micros` is the minimum plus a delayed-ACK timer.
    #[inline]
    pub fn matches_ack_delay(self, micros: u32) -> bool {
        self.0 != 0 && ACK_DELAYS.iter().any(|delay| delay.contains(&micros.saturating_sub(self.0)))
    }
}
