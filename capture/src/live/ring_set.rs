//! One worker's rings, read as two streams in order of arrival: signalling and bulk traffic.

use std::os::fd::RawFd;
use std::time::Duration;

use super::clock;
use super::ring::{MAX_BURST, Ring, RingPosition};
use super::ring_group::RingGroup;
use super::xdp::Shunt;
use crate::error::Error;
use crate::host::sys;
use crate::{Burst, Frame, Source};

/// How long a worker sleeps after it has drained its rings. Packets then accumulate into bursts, whereas a wake-up
/// for each packet would cost more than its processing.
const COALESCING_DELAY: Duration = Duration::from_micros(100);

/// How often an idle worker polls a ring that has no descriptor.
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// The cost of `ppoll` grows with its descriptors. With more than this many, an idle worker sleeps for
/// [`IDLE_SLEEP`] instead.
const MAX_POLLED_DESCRIPTORS: usize = 8;
const IDLE_SLEEP: Duration = Duration::from_millis(2);

/// Everything that one worker reads: a bulk ring for each interface and queue, and its share of the signalling rings.
pub struct RxRingSet {
    /// Present if shunting is enabled.
    pub shunt: Option<Shunt>,
    signalling: RingGroup,
    bulk: RingGroup,
    descriptors: Vec<libc::pollfd>,
    busy_poll: bool,
    was_busy: bool,
}

impl RxRingSet {
    pub(super) fn new(burst_size: usize, busy_poll: bool) -> Self {
        Self {
            shunt: None,
            signalling: RingGroup::new(MAX_BURST),
            bulk: RingGroup::new(burst_size),
            descriptors: Vec::new(),
            busy_poll,
            was_busy: false,
        }
    }

    pub(super) fn add_bulk_ring(&mut self, ring: Box<dyn Ring>) {
        self.add_descriptor(ring.descriptor());
        self.bulk.add_ring(ring);
    }

    pub(super) fn add_signalling_ring(&mut self, ring: Box<dyn Ring>) {
        self.add_descriptor(ring.descriptor());
        self.signalling.add_ring(ring);
    }

    fn add_descriptor(&mut self, descriptor: Option<RawFd>) {
        self.descriptors.extend(descriptor.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
    }

    /// Returns the time on the clock that timestamps the frames, in nanoseconds since the Unix epoch.
    pub fn now_ns(&self) -> u64 {
        clock::now_ns()
    }

    /// Returns the occupancy of the fullest ring at the last burst, from 0 to 1.
    pub fn backlog(&self) -> f32 {
        self.signalling.backlog().max(self.bulk.backlog())
    }

    /// Blocks after [`Burst::Idle`], until a frame may have arrived or `timeout` has passed.
    pub fn wait(&mut self, timeout: Duration) {
        if self.busy_poll {
            return std::hint::spin_loop();
        }
        if std::mem::take(&mut self.was_busy) || self.signalling.has_pending_frames() || self.bulk.has_pending_frames()
        {
            return std::thread::sleep(timeout.min(COALESCING_DELAY));
        }
        if self.descriptors.len() > MAX_POLLED_DESCRIPTORS {
            return std::thread::sleep(timeout.min(IDLE_SLEEP));
        }
        let ring_count = self.signalling.ring_count() + self.bulk.ring_count();
        let timeout = if self.descriptors.len() < ring_count { timeout.min(POLL_INTERVAL) } else { timeout };
        sys::poll(&mut self.descriptors, timeout);
        for failed in self.descriptors.iter().filter(|descriptor| descriptor.revents & libc::POLLERR != 0) {
            // A link that goes down sets a socket error, which makes every poll return until it is read.
            let _ = sys::get_option::<u32>(&failed.fd, libc::SOL_SOCKET, libc::SO_ERROR);
        }
    }

    /// Passes the frames that have left their rings, and wait for older ones, to `process`.
    pub fn flush(&mut self, mut process: impl FnMut(&[Frame<'_>])) {
        self.signalling.flush(&mut process);
        self.bulk.flush(&mut process);
    }

    /// Must follow [`Self::flush`]. Leaves the set without rings, and returns where a successor can resume them.
    pub(super) fn suspend(&mut self) -> Vec<RingPosition> {
        let positions = [self.signalling.suspend(), self.bulk.suspend()].concat();
        *self = Self::new(MAX_BURST, false);
        positions
    }

    pub(super) fn resume(&mut self, positions: &[RingPosition]) {
        let mut positions = positions.iter().copied();
        self.signalling.resume(&mut positions);
        self.bulk.resume(&mut positions);
    }
}

impl Source for RxRingSet {
    type Error = Error;

    fn read_burst(&mut self, mut process: impl FnMut(&[Frame<'_>])) -> Result<Burst, Error> {
        let now_ns = clock::now_ns();
        let count = self.signalling.read_burst(now_ns, &mut process) + self.bulk.read_burst(now_ns, &mut process);
        self.was_busy |= count > 0;
        Ok(if count > 0 { Burst::Frames(count) } else { Burst::Idle })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::ring_group::tests::MockRing;

    #[test]
    fn signalling_overtakes_bulk_backlog_in_arrival_order() {
        clock::update_offset();
        let (mut ring_set, mut bursts) = (RxRingSet::new(2, false), Vec::<Vec<u64>>::new());
        ring_set.add_bulk_ring(MockRing::new([1, 2, 3, 4]));
        [vec![11, 13], vec![12]].into_iter().for_each(|times| ring_set.add_signalling_ring(MockRing::new(times)));
        let mut collect = |frames: &[Frame<'_>]| bursts.push(frames.iter().map(|frame| frame.time_ns).collect());
        while ring_set.read_burst(&mut collect).unwrap() != Burst::Idle {}
        assert_eq!(bursts, [vec![11, 12, 13], vec![1, 2], vec![3, 4]]);
    }
}
