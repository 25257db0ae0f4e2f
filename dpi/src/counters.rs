//! Counters of packets, flows and limits.

use std::ops::AddAssign;

use tapline_net::{CounterArray, counter_enum};

use crate::diagnosis::{CapturedDirections, Diagnosis, UnreadCounts};

/// The minimum number of affected packets or connections for a [`Diagnosis`].
const MIN_DIAGNOSIS_COUNT: u64 = 5;
const MIN_UNREAD_PERCENT: u64 = 2;
const MIN_ONE_WAY_PERCENT: u64 = 20;

counter_enum! {
    /// Why a packet is counted in no flow.
    pub enum DropCause {
        /// The frame contains no IP packet, as with ARP.
        NotIp = "not_ip",
        UnknownLink = "unknown_link_type",
        /// The outermost IP header is truncated or invalid.
        Malformed = "malformed",
        /// A copy of a packet from the last millisecond.
        Duplicate = "duplicate",
        /// A fragment of a datagram that was never completed.
        Fragment = "incomplete_fragment",
        /// Its flow was rejected because the worker was overloaded.
        Shed = "shed",
    }
}

impl DropCause {
    /// Whether the probe itself caused traffic to be missing from the records.
    pub fn is_loss(self) -> bool {
        self == Self::Shed
    }
}

counter_enum! {
    /// A limit at which state was evicted or truncated.
    pub enum Limit {
        Flows = "flows",
        Reassembly = "reassembly",
        Fragments = "fragments",
        /// Records left the delay queue before the attribution delay had elapsed.
        DelayQueue = "journal",
        PendingRequests = "pending_requests",
        HeadSize = "head_size",
        Nesting = "nesting",
        /// One direction of a connection buffered the maximum behind a segment that may yet be retransmitted.
        ReorderBuffer = "reorder_buffer",
        /// A hole in a TCP sequence space could not be stored, so it is not counted as a gap.
        SequenceHoles = "sequence_holes",
    }
}

/// Summed over all decoders and engines after they have finished, `received = processed + dropped + forwarded`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub received: u64,
    /// Frame lengths on the wire.
    pub received_bytes: u64,
    pub processed: u64,
    /// Passed to a successor, which counts them as received.
    pub forwarded: u64,
    /// The packets in `processed` whose payload was truncated.
    pub truncated: u64,
    pub dropped: CounterArray<DropCause>,
    pub limits: CounterArray<Limit>,
    pub flows_opened: u64,
    pub flows_ended: u64,
    /// Ended flows that had packets in one direction only.
    pub flows_one_way: u64,
    /// Ranges of a TCP stream that a parser needed and that were never captured.
    pub gaps: u64,
    /// Ended TCP connections that were established, which excludes scans.
    pub tcp_directions: CounterArray<CapturedDirections>,
    pub unread: UnreadCounts,
}

impl Counters {
    /// Returns the likely faults of the mirror in the interval since the snapshot `earlier`.
    pub fn diagnose(&self, earlier: &Self) -> Vec<Diagnosis> {
        let is_significant =
            |count: u64, total: u64, percent: u64| count >= MIN_DIAGNOSIS_COUNT && count * 100 >= total * percent;
        let received_count = self.received.saturating_sub(earlier.received);
        let mut diagnoses = Vec::new();
        for (kind, count) in self.unread.iter() {
            let packet_count = count.saturating_sub(earlier.unread.get(kind));
            if is_significant(packet_count, received_count, MIN_UNREAD_PERCENT) {
                diagnoses.push(Diagnosis::Unread { kind, packet_count, received_count });
            }
        }
        let directions = self.tcp_directions - earlier.tcp_directions;
        let (client_only_count, server_only_count) =
            (directions[CapturedDirections::ClientOnly], directions[CapturedDirections::ServerOnly]);
        let connection_count = directions.total();
        if is_significant(client_only_count + server_only_count, connection_count, MIN_ONE_WAY_PERCENT) {
            diagnoses.push(Diagnosis::OneWay { client_only_count, server_only_count, connection_count });
        }
        diagnoses
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.received += other.received;
        self.received_bytes += other.received_bytes;
        self.processed += other.processed;
        self.forwarded += other.forwarded;
        self.truncated += other.truncated;
        self.dropped += other.dropped;
        self.limits += other.limits;
        self.flows_opened += other.flows_opened;
        self.flows_ended += other.flows_ended;
        self.flows_one_way += other.flows_one_way;
        self.gaps += other.gaps;
        self.tcp_directions += other.tcp_directions;
        self.unread += other.unread;
    }
}
