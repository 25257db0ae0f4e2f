//! Batches of encoded records, and the pool that reuses their buffers.

use std::sync::{Arc, Mutex};

use tapline_record::{Record, Timestamp};

use crate::monitor::lock;

/// Batches released beyond this count are freed, so that memory use falls after a backlog.
const MAX_FREE_BATCHES: usize = 256;

/// The concatenated output of an [`crate::Encoder`].
#[derive(Debug, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub record_count: u32,
    /// The result of [`BatchLayout::select_bucket`] for each of its records.
    pub bucket: u8,
    /// The packet times of the records whose latency is measured.
    pub packet_times: Vec<Timestamp>,
}

impl Batch {
    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.packet_times.clear();
        self.record_count = 0;
    }
}

/// How a writer groups a sink's records into batches.
#[derive(Clone, Copy, Debug)]
pub struct BatchLayout {
    /// Only a batch of one record exceeds this size.
    pub max_bytes: usize,
    /// The number of batches that a writer fills concurrently, at most 256.
    pub bucket_count: usize,
    /// Returns an index below `bucket_count`.
    pub select_bucket: fn(&Record<'_>) -> usize,
}

impl BatchLayout {
    /// Small enough to stay in a core's cache beside the hot part of the flow table.
    pub const DEFAULT_MAX_BYTES: usize = 64 << 10;

    /// One bucket, so a writer's records stay in order.
    pub const fn sequential(max_bytes: usize) -> Self {
        Self { max_bytes, bucket_count: 1, select_bucket: |_| 0 }
    }
}

/// A free list of batches. It is a stack, so the buffer most likely to be cached is reused first.
#[derive(Clone, Debug, Default)]
pub struct BatchPool(Arc<Mutex<Vec<Batch>>>);

impl BatchPool {
    /// Returns an empty batch without blocking.
    pub(crate) fn acquire(&self) -> Batch {
        self.0.try_lock().ok().and_then(|mut batches| batches.pop()).unwrap_or_default()
    }

    pub fn release(&self, mut batch: Batch) {
        batch.clear();
        let mut batches = lock(&self.0);
        if batch.memory_bytes() > 0 && batches.len() < MAX_FREE_BATCHES {
            batches.push(batch);
        }
    }
}
