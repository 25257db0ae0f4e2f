//! The queue from the workers to the thread that owns the sessions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use tapline_net::{CounterArray, Datagram, TunnelHeader};
use tapline_record::Timestamp;
use tapline_subscriber::{Counts, Outcome, Trust};

/// Holds a burst of a million Starts, as after the restart of a large NAS. Memory is taken only while it is used.
const CAPACITY_BYTES: usize = 512 << 20;
/// Datagrams that will be refused are queued, so that their senders can be named, only below this size. So a subscriber
/// who floods the signalling ports cannot displace real signalling.
const UNTRUSTED_CAPACITY_BYTES: usize = 1 << 20;
const MAX_REORDER_COUNT: usize = 1 << 16;

/// How far workers may lag behind one another. It is well within the attribution delay.
const MAX_WORKER_LAG: Duration = Duration::from_millis(250);

pub(crate) struct QueuedDatagram {
    /// Without its tunnels and payload.
    header: Datagram<'static>,
    tunnels: Box<[TunnelHeader]>,
    payload: Box<[u8]>,
}

impl QueuedDatagram {
    pub fn as_datagram(&self) -> Datagram<'_> {
        self.header.with_content(&self.tunnels, &self.payload)
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.tunnels) + self.payload.len()
    }
}

struct Shared {
    queue: SegQueue<QueuedDatagram>,
    queued_bytes: AtomicUsize,
    trust: Trust,
    /// By outcome, the messages that never reached the table.
    rejected: [AtomicU64; Outcome::ALL.len()],
    /// The union of the gaps that have not been taken, in microseconds. The end is zero if there is none.
    gap_start: AtomicU64,
    gap_end: AtomicU64,
    published: Mutex<(Counts, Vec<IpAddr>)>,
}

/// Takes signalling from any thread, and reports its outcomes.
#[derive(Clone)]
pub struct SignallingQueue(Arc<Shared>);

impl SignallingQueue {
    pub(crate) fn new(trust: Trust) -> Self {
        Self(Arc::new(Shared {
            queue: SegQueue::new(),
            queued_bytes: AtomicUsize::new(0),
            trust,
            rejected: Default::default(),
            gap_start: AtomicU64::new(u64::MAX),
            gap_end: AtomicU64::new(0),
            published: Mutex::default(),
        }))
    }

    /// Copies a datagram for the table, without a lock or a wake-up.
    pub fn submit(&self, datagram: &Datagram) {
        let queued_bytes = self.0.queued_bytes.load(Relaxed);
        if queued_bytes >= UNTRUSTED_CAPACITY_BYTES && datagram.is_in_access_link {
            self.count_rejected(Outcome::FromSubscriber);
        } else if queued_bytes >= UNTRUSTED_CAPACITY_BYTES && !self.0.trust.contains(datagram.from.ip) {
            self.count_rejected(Outcome::Untrusted);
        } else if queued_bytes >= CAPACITY_BYTES {
            self.count_rejected(Outcome::QueueFull);
            self.report_gap(datagram.time..datagram.time);
        } else {
            let header = datagram.with_content(&[], &[]);
            let queued = QueuedDatagram { header, tunnels: datagram.tunnels.into(), payload: datagram.payload.into() };
            self.0.queued_bytes.fetch_add(queued.memory_bytes(), Relaxed);
            self.0.queue.push(queued);
        }
    }

    /// Records that signalling may have been missed during `gap`, without a lock or a wake-up.
    pub fn report_gap(&self, gap: Range<Timestamp>) {
        self.0.gap_start.fetch_min(gap.start.micros(), AcqRel);
        self.0.gap_end.fetch_max(gap.end.micros().max(1), AcqRel);
    }

    pub(crate) fn take_gap(&self) -> Option<Range<Timestamp>> {
        let end = Some(self.0.gap_end.swap(0, AcqRel)).filter(|&end| end != 0)?;
        // The start of a concurrent report may have been taken with the gap before.
        let start = self.0.gap_start.swap(u64::MAX, AcqRel).min(end);
        Some(Timestamp::from_micros(start)..Timestamp::from_micros(end))
    }

    /// As of a few milliseconds ago, and final once the service has stopped.
    pub fn counts(&self) -> Counts {
        let mut counts = self.0.published.lock().unwrap_or_else(PoisonError::into_inner).0;
        counts.messages += CounterArray::from_fn(|outcome: Outcome| self.0.rejected[outcome as usize].load(Relaxed));
        counts
    }

    pub fn untrusted_senders(&self) -> Vec<IpAddr> {
        self.0.published.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    pub(crate) fn count_rejected(&self, outcome: Outcome) {
        self.0.rejected[outcome as usize].fetch_add(1, Relaxed);
    }

    fn pop(&self) -> Option<QueuedDatagram> {
        self.0.queue.pop().inspect(|queued| _ = self.0.queued_bytes.fetch_sub(queued.memory_bytes(), Relaxed))
    }

    pub(crate) fn publish(&self, counts: Counts, untrusted_senders: &[IpAddr]) {
        let mut published = self.0.published.lock().unwrap_or_else(PoisonError::into_inner);
        published.0 = counts;
        untrusted_senders.clone_into(&mut published.1);
    }
}

/// Restores the order by packet time of the datagrams of all workers.
#[derive(Default)]
pub(crate) struct ReorderBuffer {
    pending: BTreeMap<(Timestamp, u64), QueuedDatagram>,
    arrival_count: u64,
}

impl ReorderBuffer {
    pub fn fill(&mut self, queue: &SignallingQueue, now: Timestamp) {
        for queued in std::iter::from_fn(|| queue.pop()).take(2 * MAX_REORDER_COUNT - self.pending.len()) {
            self.arrival_count += 1;
            // One with a future timestamp waits no longer than the others.
            self.pending.insert((queued.header.time.min(now + MAX_WORKER_LAG), self.arrival_count), queued);
        }
    }

    /// Returns the earliest datagram, once no worker should have an earlier one or if `is_flushing`.
    pub fn pop(&mut self, now: Timestamp, is_flushing: bool) -> Option<QueuedDatagram> {
        let is_full = self.pending.len() > MAX_REORDER_COUNT;
        let first = self.pending.first_entry()?;
        let time = first.key().0;
        let has_clock_stepped_back = time > now + 2 * MAX_WORKER_LAG;
        (is_flushing || is_full || has_clock_stepped_back || time + MAX_WORKER_LAG <= now).then(|| first.remove())
    }

    /// Returns the packet time up to which all datagrams have been popped.
    pub fn find_watermark(&self, now: Timestamp) -> Timestamp {
        self.pending.first_key_value().map_or(Timestamp::MAX, |(key, _)| key.0).min(now - MAX_WORKER_LAG)
    }
}

#[cfg(test)]
mod tests {
    use tapline_net::Endpoint;

    use super::*;

    #[test]
    fn datagrams_wait_for_those_of_slower_workers() {
        let (queue, mut buffer) = (SignallingQueue::new(Trust::All), ReorderBuffer::default());
        let to_time = |millis| Timestamp::from_secs(1000) + Duration::from_millis(millis);
        let endpoint = Endpoint { ip: [192, 0, 2, 1].into(), port: Some(2123) };
        let mut advance = |now, arrived: &[u64]| {
            for &millis in arrived {
                let time = to_time(millis);
                queue.submit(&Datagram::new(time, endpoint, endpoint, &[]));
            }
            buffer.fill(&queue, to_time(now));
            let popped = std::iter::from_fn(|| buffer.pop(to_time(now), false));
            popped.map(|queued| queued.header.time.since(to_time(0)).as_millis()).collect::<Vec<_>>()
        };
        assert!(advance(100, &[90, 9_000_000, 95]).is_empty());
        assert_eq!(advance(340, &[10, 90]), [10, 90, 90]);
        assert_eq!(advance(600, &[]), [95, 9_000_000]);
    }

    #[test]
    fn reported_gaps_are_taken_once_as_their_union() {
        let (queue, to_time) = (SignallingQueue::new(Trust::All), Timestamp::from_secs);
        queue.report_gap(to_time(5)..to_time(6));
        queue.report_gap(to_time(2)..to_time(3));
        assert_eq!([queue.take_gap(), queue.take_gap()], [Some(to_time(2)..to_time(6)), None]);
    }
}
