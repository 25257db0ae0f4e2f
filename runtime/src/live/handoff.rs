//! Lock-free queues from the worker that received a packet to the worker that owns its flow. They drop nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use tapline_dpi::{Budget, Packet, PacketBatch};
use tapline_net::TunnelHeader;
use tapline_record::Timestamp;

/// A batch is sent when it reaches this size, or when its sender is idle.
const BATCH_BYTES: usize = 32 << 10;

struct Shared {
    inboxes: Vec<ArrayQueue<Box<PacketBatch>>>,
    free_list: ArrayQueue<Box<PacketBatch>>,
    /// Workers that are still reading, plus batches that have been started and not yet processed.
    pending_count: AtomicUsize,
    /// The packet time up to which each worker has read its source, in microseconds.
    read_positions: Vec<AtomicU64>,
}

/// One worker's end of the hand-off.
pub(super) struct Handoff {
    pub worker_index: usize,
    shared: Arc<Shared>,
    outboxes: Vec<Option<Box<PacketBatch>>>,
}

impl Handoff {
    pub fn connect_workers(worker_count: usize, budget: Budget) -> impl Iterator<Item = Self> {
        // A batch can exceed its size by a burst, and its buffers double as they grow.
        let depth = (budget.0 / 16 / (4 * BATCH_BYTES)).clamp(8, 1024);
        let shared = Arc::new(Shared {
            inboxes: (0..worker_count).map(|_| ArrayQueue::new(depth)).collect(),
            free_list: ArrayQueue::new(8 * worker_count),
            pending_count: 0.into(),
            read_positions: (0..worker_count).map(|_| AtomicU64::new(0)).collect(),
        });
        (0..worker_count).map(move |worker_index| {
            let outboxes = (0..worker_count).map(|_| None).collect();
            Self { worker_index, shared: shared.clone(), outboxes }
        })
    }

    #[inline]
    pub fn worker_count(&self) -> usize {
        self.outboxes.len()
    }

    #[inline]
    pub fn push(&mut self, owner_index: usize, packet: &Packet<'_>, tunnels: &[TunnelHeader]) {
        let start_batch = || {
            self.shared.pending_count.fetch_add(1, Ordering::SeqCst);
            self.shared.free_list.pop().unwrap_or_default()
        };
        self.outboxes[owner_index].get_or_insert_with(start_batch).push(packet, tunnels);
    }

    /// Returns false if an inbox had no capacity for a full batch. The caller must then stop reading, so that any loss
    /// happens in a ring, where it is counted.
    #[inline]
    pub fn send_full_batches(&mut self) -> bool {
        self.send_batches(BATCH_BYTES)
    }

    pub fn send_all_batches(&mut self) {
        self.send_batches(0);
    }

    #[inline]
    fn send_batches(&mut self, min_bytes: usize) -> bool {
        let mut is_sent = true;
        for (outbox, inbox) in self.outboxes.iter_mut().zip(&self.shared.inboxes) {
            if let Some(batch) = outbox.take_if(|batch| batch.size() >= min_bytes) {
                *outbox = inbox.push(batch).err();
                is_sent &= outbox.is_none();
            }
        }
        is_sent
    }

    /// Returns the next batch for this worker, which must be passed to [`Self::recycle_batch`].
    #[inline]
    pub fn receive_batch(&self) -> Option<Box<PacketBatch>> {
        self.shared.inboxes[self.worker_index].pop()
    }

    pub fn recycle_batch(&self, mut batch: Box<PacketBatch>) {
        batch.clear();
        _ = self.shared.free_list.push(batch);
        self.shared.pending_count.fetch_sub(1, Ordering::SeqCst);
    }

    /// Returns the occupancy of this worker's inbox, from 0 to 1.
    pub fn get_backlog(&self) -> f32 {
        let inbox = &self.shared.inboxes[self.worker_index];
        inbox.len() as f32 / inbox.capacity() as f32
    }

    /// Publishes that this worker has read up to `time`, and returns how far the slowest worker is behind that.
    pub fn publish_position(&self, time: Timestamp) -> Duration {
        let positions = &self.shared.read_positions;
        positions[self.worker_index].store(time.micros(), Ordering::Release);
        let slowest = positions.iter().map(|position| position.load(Ordering::Acquire)).min();
        time.since(slowest.map_or(time, Timestamp::from_micros))
    }

    /// Must be called for every worker before any of them reads its source.
    pub fn mark_source_started(&self) {
        self.publish_position(Timestamp::ZERO);
        self.shared.pending_count.fetch_add(1, Ordering::SeqCst);
    }

    /// Must be called once, when this worker has stopped reading its source.
    pub fn mark_source_ended(&self) {
        self.publish_position(Timestamp::MAX);
        self.shared.pending_count.fetch_sub(1, Ordering::SeqCst);
    }

    /// Whether every source has ended and every batch has been processed.
    pub fn is_drained(&self) -> bool {
        self.shared.pending_count.load(Ordering::SeqCst) == 0
    }
}
