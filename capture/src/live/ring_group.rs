//! Merges rings by timestamp, so that a response on one port of a tap follows its request on the other port, however
//! large the backlog is.
//!
//! A poll visits only the rings that had frames. Empty ones are swept at an interval that grows with their number, so
//! they take a constant share of a worker's time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrayvec::ArrayVec;

use super::ring::{MAX_BURST, Occupancy, RawFrame, Ring, RingPosition};
use crate::Frame;

/// A timestamp further in the future than this means that the clock was stepped back, so its frame is not delayed.
const MAX_CLOCK_SKEW_NS: u64 = 100_000_000;

/// This many empty rings are swept at every poll.
const MAX_POLLED_EMPTY_RINGS: usize = 4;

/// What each further empty ring adds to the interval between sweeps.
const SWEEP_INTERVAL_PER_RING_NS: u64 = 4000;

/// A ring, and the position in its last fetch.
struct RingCursor {
    ring: Box<dyn Ring>,
    frames: Vec<RawFrame>,
    delivered_count: usize,
    /// Frames that are still in the ring arrived after this time.
    watermark_ns: u64,
    backlog: f32,
}

impl RingCursor {
    fn refill(&mut self, max_count: usize, now_ns: u64) {
        self.frames.clear();
        self.delivered_count = 0;
        let (drained_until_ns, backlog) = match self.ring.fetch(&mut self.frames, max_count, now_ns) {
            Occupancy::DrainedUntil(time_ns) => (time_ns, 0.0),
            Occupancy::Backlog(fraction) => (0, fraction),
        };
        self.watermark_ns = self.frames.iter().fold(drained_until_ns, |latest, frame| latest.max(frame.time_ns));
        self.backlog = backlog;
    }
}

/// The index of each cursor is in exactly one of `pending`, `exhausted` and `empty`.
pub(super) struct RingGroup {
    cursors: Vec<RingCursor>,
    burst_size: usize,
    /// The cursors with undelivered frames, by the time of the first.
    pending: BinaryHeap<Reverse<(u64, usize)>>,
    /// The cursors that the next poll refills.
    exhausted: Vec<usize>,
    /// The cursors whose last fetch returned nothing, and their lowest watermark.
    empty: Vec<usize>,
    empty_watermark_ns: u64,
    last_sweep_ns: u64,
}

impl RingGroup {
    pub fn new(burst_size: usize) -> Self {
        Self {
            cursors: Vec::new(),
            burst_size: burst_size.clamp(1, MAX_BURST),
            pending: BinaryHeap::new(),
            exhausted: Vec::new(),
            empty: Vec::new(),
            empty_watermark_ns: u64::MAX,
            last_sweep_ns: 0,
        }
    }

    pub fn add_ring(&mut self, ring: Box<dyn Ring>) {
        self.exhausted.push(self.cursors.len());
        let frames = Vec::with_capacity(self.burst_size);
        self.cursors.push(RingCursor { ring, frames, delivered_count: 0, watermark_ns: 0, backlog: 0.0 });
    }

    pub fn ring_count(&self) -> usize {
        self.cursors.len()
    }

    pub fn has_pending_frames(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn backlog(&self) -> f32 {
        self.cursors.iter().fold(0.0, |max, cursor| max.max(cursor.backlog))
    }

    /// Passes the frames that are older than anything still in a ring to `process`, and returns their number.
    #[inline]
    pub fn read_burst(&mut self, now_ns: u64, process: impl FnOnce(&[Frame<'_>])) -> usize {
        self.refill_cursors(now_ns);
        self.deliver_pending(self.empty_watermark_ns, now_ns + MAX_CLOCK_SKEW_NS, process)
    }

    fn refill_cursors(&mut self, now_ns: u64) {
        let interval_ns = self.empty.len().saturating_sub(MAX_POLLED_EMPTY_RINGS) as u64 * SWEEP_INTERVAL_PER_RING_NS;
        if now_ns.abs_diff(self.last_sweep_ns) >= interval_ns {
            self.exhausted.append(&mut self.empty);
            (self.last_sweep_ns, self.empty_watermark_ns) = (now_ns, u64::MAX);
        }
        for index in self.exhausted.drain(..) {
            let cursor = &mut self.cursors[index];
            cursor.refill(self.burst_size, now_ns);
            if let Some(frame) = cursor.frames.first() {
                self.pending.push(Reverse((frame.time_ns, index)));
            } else {
                self.empty.push(index);
                self.empty_watermark_ns = self.empty_watermark_ns.min(cursor.watermark_ns);
            }
        }
    }

    /// Delivers up to a burst of fetched frames: those up to `watermark_ns`, and those after `max_plausible_ns`.
    #[inline]
    fn deliver_pending(
        &mut self,
        mut watermark_ns: u64,
        max_plausible_ns: u64,
        process: impl FnOnce(&[Frame<'_>]),
    ) -> usize {
        let mut burst = ArrayVec::<Frame<'_>, MAX_BURST>::new();
        while burst.len() < self.burst_size
            && let Some(&Reverse((oldest_ns, index))) = self.pending.peek()
            && (oldest_ns <= watermark_ns || oldest_ns > max_plausible_ns)
        {
            self.pending.pop();
            let second_oldest_ns = self.pending.peek().map_or(u64::MAX, |&Reverse((time_ns, _))| time_ns);
            let limit_ns = second_oldest_ns.min(watermark_ns).max(oldest_ns);
            let (cursor, previous_length) = (&mut self.cursors[index], burst.len());
            let frames = cursor.frames[cursor.delivered_count..].iter().take(self.burst_size - previous_length);
            burst.extend(frames.take_while(|frame| frame.time_ns <= limit_ns).map(|frame| {
                let RawFrame { time_ns, bytes, wire_len, link } = *frame;
                // SAFETY: `Ring` keeps the bytes valid until the next fetch, and `burst` ends with this call.
                Frame { time_ns, bytes: unsafe { &*bytes }, wire_len, link }
            }));
            cursor.delivered_count += burst.len() - previous_length;
            if let Some(frame) = cursor.frames.get(cursor.delivered_count) {
                self.pending.push(Reverse((frame.time_ns, index)));
            } else {
                self.exhausted.push(index);
                watermark_ns = watermark_ns.min(cursor.watermark_ns);
            }
        }
        if !burst.is_empty() {
            process(&burst);
        }
        burst.len()
    }

    /// Delivers every fetched frame without another fetch.
    pub fn flush(&mut self, mut process: impl FnMut(&[Frame<'_>])) {
        while self.deliver_pending(u64::MAX, 0, &mut process) > 0 {}
    }

    /// Removes the rings, which must have been flushed, and returns where another process can resume each.
    pub fn suspend(&mut self) -> Vec<RingPosition> {
        let cursors = std::mem::replace(self, Self::new(self.burst_size)).cursors;
        cursors.into_iter().map(|mut cursor| cursor.ring.suspend()).collect()
    }

    pub fn resume(&mut self, positions: &mut impl Iterator<Item = RingPosition>) {
        self.cursors.iter_mut().zip(positions).for_each(|(cursor, position)| cursor.ring.resume(position));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::VecDeque;
    use std::os::fd::RawFd;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// A ring in which an empty frame arrives at each of `times`.
    pub struct MockRing {
        times: VecDeque<u64>,
        fetch_count: Arc<AtomicUsize>,
    }

    impl MockRing {
        pub fn new(times: impl IntoIterator<Item = u64>) -> Box<Self> {
            Box::new(Self { times: times.into_iter().collect(), fetch_count: Arc::default() })
        }
    }

    // SAFETY: the frames' bytes are static.
    unsafe impl Ring for MockRing {
        fn fetch(&mut self, frames: &mut Vec<RawFrame>, max_count: usize, now_ns: u64) -> Occupancy {
            self.fetch_count.fetch_add(1, Relaxed);
            let has_arrived = |time_ns: &mut u64| *time_ns <= now_ns || *time_ns > now_ns + MAX_CLOCK_SKEW_NS;
            let times = std::iter::from_fn(|| self.times.pop_front_if(has_arrived)).take(max_count);
            frames.extend(times.map(|time_ns| RawFrame::from(Frame { time_ns, bytes: &[], wire_len: 0, link: 1 })));
            if frames.len() < max_count { Occupancy::DrainedUntil(now_ns) } else { Occupancy::Backlog(0.5) }
        }

        fn descriptor(&self) -> Option<RawFd> {
            None
        }
    }

    /// Polls at each of `poll_times`, and returns the timestamps of the delivered frames.
    fn poll_group(group: &mut RingGroup, poll_times: impl Iterator<Item = u64>) -> Vec<u64> {
        let (mut times, burst_size) = (Vec::new(), group.burst_size);
        for now_ns in poll_times {
            let count = group.read_burst(now_ns, |frames| times.extend(frames.iter().map(|frame| frame.time_ns)));
            assert!(count <= burst_size);
        }
        times
    }

    #[test]
    fn uneven_backlogs_and_late_arrivals_are_delivered_in_arrival_order() {
        for seed in 0..60u64 {
            let mut rings = vec![Vec::new(); [1, 2, 3, 7, 64][seed as usize % 5]];
            let expected: Vec<u64> = (0..1000).map(|index| index / 2 * 3000).collect();
            for (index, &time_ns) in (0u64..).zip(&expected) {
                let random = (index / (seed % 7 + 1) + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
                let ring_index = random.trailing_zeros() as usize % rings.len();
                rings[ring_index].push(time_ns);
            }
            let mut group = RingGroup::new(1 << (seed % 9));
            rings.into_iter().for_each(|times| group.add_ring(MockRing::new(times)));
            let poll_times = (0..3000).map(|poll| poll * 1000 * (seed % 4 * 5 + 1));
            assert_eq!(poll_group(&mut group, poll_times), expected, "seed {seed}");
        }
    }

    #[test]
    fn backward_clock_step_delays_no_frame() {
        let (mut group, future_ns) = (RingGroup::new(8), 3_600_000_000_000);
        [vec![future_ns, 7], vec![]].into_iter().for_each(|times| group.add_ring(MockRing::new(times)));
        assert_eq!(poll_group(&mut group, 100..102), [future_ns, 7]);
    }

    #[test]
    fn fetches_of_a_poll_do_not_grow_with_empty_rings() {
        const POLL_COUNT: usize = 10_000;
        for ring_count in [16, 64, 1024] {
            let (mut group, fetch_count) = (RingGroup::new(64), Arc::<AtomicUsize>::default());
            for index in 0..ring_count {
                let times = (0..POLL_COUNT as u64 / 2).filter(|_| index == 0).map(|frame| frame * 1000).collect();
                group.add_ring(Box::new(MockRing { times, fetch_count: fetch_count.clone() }));
            }
            assert_eq!(poll_group(&mut group, (0..POLL_COUNT as u64).map(|poll| poll * 1000)).len(), POLL_COUNT / 2);
            assert!(fetch_count.load(Relaxed) < POLL_COUNT, "{ring_count} rings: {fetch_count:?} fetches");
        }
    }
}
