//! Counters of packets that never reached a worker.

use tapline_net::{CounterArray, counter_enum};

counter_enum! {
    pub enum DropCause {
        /// The destination ring was full.
        RingFull = "ring_full",
        /// No free buffer was available for the packet.
        NoBuffer = "no_buffer",
        /// The packet arrived on a queue that has no socket.
        UnreadQueue = "unread_queue",
        /// The NIC had no receive descriptor for the packet.
        NicMissed = "nic_missed",
        /// The NIC reported a CRC, framing or length error.
        NicError = "nic_error",
        /// The packet was lost while one probe took over from another, or while the service restarted.
        Takeover = "takeover",
    }
}

pub type DropCounts = CounterArray<DropCause>;
