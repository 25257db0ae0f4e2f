//! Sizes a queue's rings and buffer pool, so that full bulk rings always leave buffers for signalling.

use serde::{Deserialize, Serialize};

use super::admission::{MAX_UNCOUNTED_BUFFERS, RELEASE_BATCH_SIZE};
use super::ring::REFILL_BATCH_SIZE;
use super::socket::PoolSizes;
use crate::host::Interface;
use crate::host::ethtool::Ethtool;
use crate::live::config::Config;
use crate::live::program::BufferLimits;
use crate::live::ring::MAX_BURST;

/// The default capacity of the rings that one worker's traffic fills: 16 ms at 1 Mpps.
const PACKETS_PER_WORKER: u32 = 16_384;

/// With few queues, each of them has at least this capacity divided by their number.
const PACKETS_PER_INTERFACE: u32 = 32_768;

const MIN_BULK_RING_SIZE: u32 = 2048;

/// The most bulk rings of a queue that can be full at once. Beyond that, bulk packets are dropped as `no_buffer`.
const MAX_FULL_RINGS: u32 = 3;

/// Covers packets that the driver has received and not yet redirected, and the further buffers of jumbo frames.
const SPARE_BUFFERS: u32 = 512;

/// The largest MTU for which a 2 KiB buffer is used.
const MAX_SMALL_BUFFER_MTU: u32 = 1700;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Layout {
    pub queue_count: u32,
    pub bulk_ring_size: u32,
    pub signalling_ring_size: u32,
    pub pool: PoolSizes,
    /// Present if the pool is smaller than the rings together, and signalling needs a reserve.
    pub buffer_limits: Option<BufferLimits>,
}

impl Layout {
    pub fn for_interface(interface: &Interface, config: &Config) -> Self {
        // Some drivers require page-sized buffers for zero-copy.
        let supports_zero_copy = interface.read_xdp_features().is_none_or(|features| features.zero_copy);
        let buffer_size = if supports_zero_copy || interface.mtu > MAX_SMALL_BUFFER_MTU { 4096 } else { 2048 };
        let nic_ring_size = Ethtool::new(&interface.name).read_ring_sizes().map_or(0, |sizes| sizes.size);
        Self::new(
            config,
            config.queue_count.unwrap_or_else(|| interface.read_queue_count()),
            buffer_size,
            nic_ring_size,
        )
    }

    fn new(config: &Config, queue_count: u32, buffer_size: u32, nic_ring_size: u32) -> Self {
        let (worker_count, has_signalling) = (config.worker_count as u32, !config.signalling.is_empty());
        let packets_per_queue = PACKETS_PER_INTERFACE / queue_count.next_power_of_two();
        // Under symmetric RSS, a worker's traffic arrives only on its share of the queues.
        let busy_ring_size = PACKETS_PER_WORKER.div_ceil(queue_count.div_ceil(worker_count)).next_power_of_two();
        let default_ring_size = busy_ring_size.max(packets_per_queue).clamp(MIN_BULK_RING_SIZE, PACKETS_PER_WORKER);
        let bulk_ring_size = config.ring_size.unwrap_or(default_ring_size);
        let signalling_ring_size = packets_per_queue.clamp(1024, 8192).max(config.ring_size.unwrap_or(0) / 2);

        let full_ring_count = worker_count.min(MAX_FULL_RINGS);
        // One full ring leaves a quarter of its size to the queue's other workers.
        let bulk_capacity = (full_ring_count * config.ring_size.unwrap_or(packets_per_queue))
            .max(bulk_ring_size + bulk_ring_size / 4)
            .min(full_ring_count * bulk_ring_size);
        let buffer_limits = (has_signalling && bulk_capacity < worker_count * bulk_ring_size).then(|| BufferLimits {
            per_queue: bulk_capacity + (full_ring_count + worker_count) * RELEASE_BATCH_SIZE,
            per_socket: bulk_ring_size + RELEASE_BATCH_SIZE,
            buffer_capacity: buffer_size * 3 / 4,
        });
        let in_bulk_rings =
            buffer_limits.map_or(bulk_capacity, |limits| limits.per_queue + worker_count * MAX_UNCOUNTED_BUFFERS);
        let count_held = |burst_size: usize| (REFILL_BATCH_SIZE + burst_size) as u32;
        let for_signalling = if has_signalling { signalling_ring_size + count_held(MAX_BURST) } else { 0 };
        // In zero-copy mode, the NIC's own ring is filled from the pool too.
        let buffer_count = in_bulk_rings
            + worker_count * count_held(config.burst_size)
            + for_signalling
            + nic_ring_size
            + SPARE_BUFFERS;
        let pool = PoolSizes { buffer_count, buffer_size };
        Self { queue_count, bulk_ring_size, signalling_ring_size, pool, buffer_limits }
    }
}

/// Returns the memory that capture on `interface` would lock.
pub fn compute_locked_bytes(interface: &Interface, config: &Config) -> u64 {
    let Layout { queue_count, pool, .. } = Layout::for_interface(interface, config);
    u64::from(queue_count) * pool.memory_bytes() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::config::Driver;

    #[test]
    fn busy_rings_of_each_worker_hold_16_ms_at_1_mpps() {
        for (worker_count, queue_count) in [(1, 1), (2, 2), (8, 8), (16, 16), (16, 63), (16, 64), (64, 64), (4, 128)] {
            let layout = Layout::new(&Config::new(Vec::new(), Driver::Xdp, worker_count), queue_count, 4096, 0);
            let busy_ring_count = queue_count.div_ceil(worker_count as u32);
            assert!(busy_ring_count * layout.bulk_ring_size >= 16_000, "{worker_count} on {queue_count}");
            assert!(layout.pool.buffer_count > layout.bulk_ring_size, "{worker_count} on {queue_count}");
        }
    }
}
