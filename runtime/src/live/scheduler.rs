//! Decides when a live worker emits an epoch. Each tick of packet time is one epoch.
//!
//! An epoch is due once every worker has read the packets up to the attribution delay after it, since any of them may
//! hold its signalling. It is emitted [`GRACE_PERIOD`] later.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tapline_dpi::{Epoch, Tick, Ticks};

use crate::config::convert_to_ticks;
use crate::worker::EpochTransition;

/// Real time for signalling that has been read to cross the 250 ms reorder buffer into the session table, and for the
/// supervisor to report a gap. After a stall, a worker reads seconds of packet time much faster than that.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// The most that one tick adds to the grace period. If the whole process was suspended, the other threads were too.
const MAX_STEP: Duration = Duration::from_millis(100);

pub(super) struct EpochScheduler {
    delay: Ticks,
    last_tick_at: Instant,
    running_time: Duration,
    /// Epochs in their grace period, each with the `running_time` at which it became due.
    due_epochs: VecDeque<(Epoch, Duration)>,
}

impl EpochScheduler {
    pub fn new(delay: Ticks) -> Self {
        Self { delay, last_tick_at: Instant::now(), running_time: Duration::ZERO, due_epochs: VecDeque::new() }
    }

    /// For a source that is not in real time, and so needs no grace period.
    pub fn begin_epoch(&self, tick: Tick, peer_lag: Duration) -> EpochTransition {
        let epoch = u64::from(tick.since(Tick::default()).0);
        // One tick for the epoch's own duration, and one for rounding the delay and the lag down.
        let distance = u64::from(self.delay.0) + u64::from(convert_to_ticks(peer_lag).0) + 2;
        EpochTransition { epoch: Epoch(epoch), emit_through: epoch.checked_sub(distance).map(Epoch) }
    }

    /// `peer_lag` is how far the slowest worker is behind this one in packet time.
    pub fn begin_real_time_epoch(&mut self, tick: Tick, peer_lag: Duration, now: Instant) -> EpochTransition {
        self.running_time += (now - std::mem::replace(&mut self.last_tick_at, now)).min(MAX_STEP);
        let EpochTransition { epoch, emit_through: due_epoch } = self.begin_epoch(tick, peer_lag);
        self.due_epochs.extend(due_epoch.map(|due_epoch| (due_epoch, self.running_time)));
        let is_ready = |&mut (_, due_at): &mut (Epoch, Duration)| self.running_time - due_at >= GRACE_PERIOD;
        let ready_epochs = std::iter::from_fn(|| self.due_epochs.pop_front_if(is_ready));
        EpochTransition { epoch, emit_through: ready_epochs.map(|(epoch, _)| epoch).max() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);

    /// Returns the tick at which epoch 0 is emitted under a delay of 6 s, given each tick's real duration and peer lag.
    fn find_emission_tick(get_timing: impl Fn(u32) -> (Duration, Duration)) -> Option<u32> {
        let (mut scheduler, mut now) = (EpochScheduler::new(Ticks::from_secs(6)), Instant::now());
        (1..1000).find(|&index| {
            let (elapsed, peer_lag) = get_timing(index);
            now += elapsed;
            scheduler.begin_real_time_epoch(Tick::default() + Ticks(index), peer_lag, now).emit_through.is_some()
        })
    }

    #[test]
    fn epoch_waits_for_the_delay_and_the_grace_period() {
        assert_eq!(find_emission_tick(|_| (TICK, Duration::ZERO)), Some(122 + 10));
    }

    #[test]
    fn catching_up_after_a_suspension_does_not_skip_the_grace_period() {
        // The process is suspended for a minute at tick 125, and then reads 100 ticks in no time.
        let get_elapsed = |index| match index {
            125 => Duration::from_secs(60),
            126..226 => Duration::ZERO,
            _ => TICK,
        };
        assert_eq!(find_emission_tick(|index| (get_elapsed(index), Duration::ZERO)), Some(231));
    }

    #[test]
    fn stalled_peer_holds_back_emission() {
        let get_lag = |index| if index < 400 { TICK * index } else { Duration::ZERO };
        assert_eq!(find_emission_tick(|index| (TICK, get_lag(index))), Some(410));
    }
}
