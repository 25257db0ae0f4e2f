//! The engine's limits and timeouts.

use crate::clock::Ticks;

/// The maximum number of nested IP headers. A deeper tunnel is counted as a plain flow.
pub const MAX_NESTING: u8 = 8;
/// The maximum size of an HTTP head or a ClientHello.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// The maximum number of unanswered requests or queries on one connection.
pub const MAX_PENDING_REQUESTS: usize = 1024;
/// The maximum that one direction of a connection may buffer behind a missing segment.
pub const MAX_BUFFERED_BYTES: usize = 512 << 10;
pub const MAX_BUFFERED_SEGMENTS: usize = 2048;
/// The maximum number of holes that are tracked in one direction of a connection.
pub const MAX_HOLES: usize = 1024;
/// The maximum number of fragments of one datagram.
pub const MAX_FRAGMENTS: usize = 255;
/// The maximum number of packets that the engine processes at once.
pub const MAX_BURST_SIZE: usize = 128;
/// A table up to this size is not prefetched.
pub const MAX_CACHED_BYTES: usize = 256 << 10;

/// The maximum delay of a reordered packet.
pub const REORDER_WINDOW: Ticks = Ticks::from_millis(200);
/// The timeout for a missing segment that is unacknowledged, and so will be retransmitted.
pub const RETRANSMISSION_TIMEOUT: Ticks = Ticks::from_secs(30);
/// The timeout for an unacknowledged hole, which is a sender's maximum retransmission timeout.
pub const HOLE_TIMEOUT: Ticks = Ticks::from_secs(120);
pub const FRAGMENT_TIMEOUT: Ticks = Ticks::from_secs(10);
pub const HANDSHAKE_TIMEOUT: Ticks = Ticks::from_secs(10);
pub const DNS_TIMEOUT: Ticks = Ticks::from_secs(10);
/// The timeout after which a request's record is emitted, even if its response is incomplete.
pub const RESPONSE_TIMEOUT: Ticks = Ticks::from_secs(300);
pub const ESTABLISHED_IDLE_TIMEOUT: Ticks = Ticks::from_secs(300);
pub const DEFAULT_IDLE_TIMEOUT: Ticks = Ticks::from_secs(60);
pub const CLOSED_IDLE_TIMEOUT: Ticks = Ticks::from_secs(5);
/// The interval at which each flow is checked against the timeouts.
pub const AGING_INTERVAL: Ticks = Ticks::from_secs(2);

/// One worker's memory in bytes. The shares sum to 85%; the rest covers queues, batches and allocator overhead.
#[derive(Clone, Copy, Debug)]
pub struct Budget(pub usize);

impl Budget {
    /// The minimum for one worker.
    pub const MIN: usize = 16 << 20;

    pub(crate) fn flow_bytes(self) -> usize {
        self.0 / 100 * 35
    }

    /// The share for the fixed-size state of connections that are being parsed.
    pub(crate) fn inspection_bytes(self) -> usize {
        self.0 / 100 * 15
    }

    /// The share for buffered segments, partial heads and pending requests.
    pub(crate) fn buffer_bytes(self) -> usize {
        self.0 / 100 * 12
    }

    pub(crate) fn fragment_bytes(self) -> usize {
        self.0 / 100 * 3
    }

    pub(crate) fn hole_bytes(self) -> usize {
        self.0 / 100
    }

    pub(crate) fn dns_answer_bytes(self) -> usize {
        self.0 / 100 * 4
    }

    pub(crate) fn delay_queue_bytes(self) -> usize {
        self.0 / 100 * 15
    }
}
