//! The workers' side of the XDP program's limit on the buffers that bulk packets occupy.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use aya::maps::MapData;
use tapline_ebpf::BufferCounters;

use crate::host::sys::SharedMapping;

/// A worker reports released buffers once there are this many, so that it rarely writes a shared cache line.
pub(super) const RELEASE_BATCH_SIZE: u32 = 32;

/// The packets of one driver poll (NAPI's budget) are admitted before they appear in a ring, so a worker may report
/// that many as released too early.
pub(super) const MAX_UNCOUNTED_BUFFERS: u32 = 64;

/// The program's map `BUFFER_COUNTERS`.
pub(super) struct CounterTable {
    mapping: SharedMapping,
    entry_count: u32,
}

impl CounterTable {
    pub fn new(map: &MapData, entry_count: u32) -> io::Result<Self> {
        let mapping = SharedMapping::new(map.fd().as_fd(), entry_count as usize * size_of::<BufferCounters>())?;
        Ok(Self { mapping, entry_count })
    }

    fn get(&self, index: u32) -> &BufferCounters {
        assert!(index < self.entry_count);
        // SAFETY: the entry is inside the mapping and aligned, and all of its mutable fields are atomic.
        unsafe { &*self.mapping.as_ptr().cast::<BufferCounters>().add(index as usize) }
    }
}

/// Reports the buffers that have left one bulk socket's ring.
pub(super) struct ReleaseReporter {
    pub table: Arc<CounterTable>,
    pub socket_index: u32,
    /// The index of the queue's total.
    pub total_index: u32,
}

impl ReleaseReporter {
    /// Reports every admitted buffer that is not in the ring. That includes packets whose redirect failed, which a
    /// count of received buffers would leak.
    #[inline]
    pub fn report(&self, read_ring_occupancy: impl FnOnce() -> u32) {
        let socket = self.table.get(self.socket_index);
        let released = socket.released.load(Relaxed);
        let outstanding_count = socket.admitted.load(Acquire).wrapping_sub(released);
        if outstanding_count < RELEASE_BATCH_SIZE.into() {
            return;
        }
        let count = outstanding_count.saturating_sub(read_ring_occupancy().into());
        socket.released.store(released.wrapping_add(count), Relaxed);
        self.table.get(self.total_index).released.fetch_add(count, Relaxed);
    }
}
