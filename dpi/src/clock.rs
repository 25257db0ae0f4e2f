//! The monotonic clock for timeouts. It follows packet time, but not its jumps.

use std::ops::Add;

use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

const TICK_MICROS: u64 = 50_000;
/// The maximum by which one packet advances the clock.
const MAX_STEP_MICROS: u64 = 5_000_000;

/// A clock value, in units of 50 ms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tick(u32);

/// A duration, in units of 50 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u32);

impl Ticks {
    pub const fn from_millis(millis: u32) -> Self {
        Self(millis / (TICK_MICROS / 1000) as u32)
    }

    pub const fn from_secs(seconds: u32) -> Self {
        Self::from_millis(seconds * 1000)
    }
}

impl Tick {
    /// `now.since(earlier) > duration` holds only after the full `duration` has elapsed.
    #[inline]
    pub fn since(self, earlier: Self) -> Ticks {
        Ticks(self.0.wrapping_sub(earlier.0))
    }
}

impl Add<Ticks> for Tick {
    type Output = Self;

    fn add(self, duration: Ticks) -> Self {
        Self(self.0.wrapping_add(duration.0))
    }
}

/// The clock value, with a lower bound on the current packet time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Now {
    pub tick: Tick,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    latest: u64,
    /// The latest time before the last jump. Time returns there after an outlier, or on a second interface.
    before_jump: u64,
    /// Microseconds into the current tick.
    tick_fraction: u64,
    now: Now,
}

impl Clock {
    /// Advances the clock to a packet's `time`. Returns true if the tick changed.
    #[inline]
    pub fn observe(&mut self, time: Timestamp) -> bool {
        let (time, previous) = (time.micros(), self.latest);
        let step = time.wrapping_sub(previous);
        if step < TICK_MICROS - self.tick_fraction {
            (self.latest, self.tick_fraction) = (time, self.tick_fraction + step);
            return false;
        }
        std::hint::cold_path();
        self.tick_fraction +=
            if time.abs_diff(previous) <= MAX_STEP_MICROS { self.step(time) } else { self.jump(time) };
        if self.tick_fraction < TICK_MICROS {
            return false;
        }
        self.now.tick = self.now.tick + Ticks((self.tick_fraction / TICK_MICROS) as u32);
        self.now.time = Timestamp::from_micros(previous.min(time));
        self.tick_fraction %= TICK_MICROS;
        true
    }

    pub fn now(&self) -> Now {
        self.now
    }

    #[inline]
    fn step(&mut self, time: u64) -> u64 {
        let step = time.saturating_sub(self.latest);
        self.latest += step;
        step
    }

    #[inline]
    fn jump(&mut self, time: u64) -> u64 {
        std::mem::swap(&mut self.latest, &mut self.before_jump);
        if time.abs_diff(self.latest) <= MAX_STEP_MICROS {
            return self.step(time);
        }
        self.latest = time;
        if time > self.before_jump && self.before_jump != 0 { MAX_STEP_MICROS } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure_elapsed(seconds: impl IntoIterator<Item = u64>) -> Ticks {
        let mut clock = Clock::default();
        for second in seconds {
            clock.observe(Timestamp::from_secs(1_800_000_000 + second));
        }
        clock.now().tick.since(Tick::default())
    }

    #[test]
    fn follows_packet_time_and_ignores_small_steps_back() {
        assert_eq!(measure_elapsed([0, 2, 1, 3, 7]), Ticks::from_secs(7));
    }

    #[test]
    fn outlier_timestamp_advances_by_one_step() {
        assert_eq!(measure_elapsed([0, 1, 90_000, 2, 3]), Ticks::from_secs(3 + 5));
    }

    #[test]
    fn advances_after_time_is_set_back() {
        assert_eq!(measure_elapsed([5000, 5001, 10, 11, 12]), Ticks::from_secs(3));
    }

    #[test]
    fn two_interfaces_with_offset_clocks_advance_by_one_step() {
        assert_eq!(measure_elapsed((0..100).map(|packet| packet % 2 * 3600)), Ticks::from_secs(5));
    }
}
