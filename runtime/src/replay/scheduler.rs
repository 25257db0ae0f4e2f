//! Divides a replay into epochs, and decides when each one's attribution delay has elapsed.

use std::collections::VecDeque;

use tapline_dpi::{Epoch, Now, Tick, Ticks};
use tapline_record::Timestamp;

use crate::config::WorkerConfig;
use crate::worker::EpochTransition;

const MAX_EPOCH_PACKETS: u64 = 8192;
const MAX_EPOCH_DURATION: Ticks = Ticks::from_secs(5);
/// An epoch lasts at most this fraction of the delay, which bounds how much longer than the delay a record waits.
const EPOCHS_PER_DELAY: u32 = 12;
/// By default, records wait beyond the attribution delay until this much time or [`EXTENSION_PACKETS`] have passed.
const EXTENDED_DELAY: Ticks = Ticks::from_secs(60);
/// Bounds the memory that the extension costs.
const EXTENSION_PACKETS: u64 = 100_000;
/// How much older than its epoch a record can be: the 300 s response timeout, and a margin.
const MAX_RECORD_AGE: Ticks = Ticks::from_secs(660);

#[derive(Clone, Copy, Default)]
struct Position {
    tick: Tick,
    time: Timestamp,
    packet_count: u64,
}

pub(super) struct EpochScheduler {
    min_delay: Ticks,
    max_delay: Ticks,
    epoch_duration: Ticks,
    epoch: Epoch,
    packet_count: u64,
    epoch_start: Position,
    /// The end of each epoch that has not been emitted, oldest first.
    pending_ends: VecDeque<Position>,
    /// Clock samples that reach back to the oldest time that a look-up can ask for.
    history: VecDeque<Now>,
    attributed_time: Timestamp,
}

impl EpochScheduler {
    pub fn new(config: &WorkerConfig) -> Self {
        let min_delay = config.get_delay_ticks();
        let max_delay = if config.attribution_delay.is_some() { min_delay } else { min_delay.max(EXTENDED_DELAY) };
        Self {
            min_delay,
            max_delay,
            epoch_duration: Ticks((max_delay.0 / EPOCHS_PER_DELAY).clamp(1, MAX_EPOCH_DURATION.0)),
            epoch: Epoch::default(),
            packet_count: 0,
            epoch_start: Position::default(),
            pending_ends: VecDeque::new(),
            history: VecDeque::new(),
            attributed_time: Timestamp::ZERO,
        }
    }

    #[inline]
    pub fn count_packets(&mut self, count: usize) {
        self.packet_count += count as u64;
    }

    /// Returns how many more packets complete the epoch, which is at least one.
    #[inline]
    pub fn count_remaining_packets(&self) -> usize {
        (self.epoch_start.packet_count + MAX_EPOCH_PACKETS + 1 - self.packet_count) as usize
    }

    #[inline]
    pub fn is_epoch_complete(&self, now: Tick) -> bool {
        self.packet_count - self.epoch_start.packet_count > MAX_EPOCH_PACKETS
            || now.since(self.epoch_start.tick) >= self.epoch_duration
    }

    pub fn begin_epoch(&mut self, now: Now) -> EpochTransition {
        self.epoch_start = Position { tick: now.tick, time: now.time, packet_count: self.packet_count };
        self.pending_ends.push_back(self.epoch_start);
        self.epoch.0 += 1;
        let is_due = |end: &mut Position| {
            let age = now.tick.since(end.tick);
            age > self.max_delay || age > self.min_delay && self.packet_count - end.packet_count >= EXTENSION_PACKETS
        };
        while let Some(end) = self.pending_ends.pop_front_if(is_due) {
            self.attributed_time = end.time;
        }

        let needs_sample = |last: &Now| now.tick.since(last.tick) >= MAX_EPOCH_DURATION || now.time < last.time;
        if self.history.back().is_none_or(needs_sample) {
            self.history.push_back(now);
        }
        while self.history.get(1).is_some_and(|&second| self.is_beyond_history(second, now)) {
            self.history.pop_front();
        }
        let emit_through = (self.epoch.0 - self.pending_ends.len() as u64).checked_sub(1).map(Epoch);
        EpochTransition { epoch: self.epoch, emit_through }
    }

    /// Returns the end of the last epoch that workers have been told to emit.
    pub fn get_attributed_time(&self) -> Timestamp {
        self.attributed_time
    }

    /// Returns the earliest time that a later look-up can ask for. Bindings that ended before it can be purged.
    pub fn find_history_start(&self, now: Now) -> Timestamp {
        let is_complete = self.history.front().is_some_and(|&first| self.is_beyond_history(first, now));
        self.history.iter().map(|sample| sample.time).min().filter(|_| is_complete).unwrap_or_default()
    }

    fn is_beyond_history(&self, sample: Now, now: Now) -> bool {
        now.tick.since(sample.tick) > Ticks(MAX_RECORD_AGE.0 + self.max_delay.0)
    }
}
