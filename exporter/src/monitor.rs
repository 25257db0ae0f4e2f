//! The counters and failure state of an export, readable from any thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;
use tapline_net::{CounterArray, counter_enum};
use tapline_record::Timestamp;

use crate::error::Error;

const MAX_LATENCY_MICROS: u64 = 3_600_000_000;

counter_enum! {
    /// Why a sink lost records.
    pub enum LossCause {
        /// The sink's thread was too far behind the writers.
        QueueFull = "queue_full",
        /// Kafka was unavailable, and the spool or its disk was full.
        SpoolFull = "spool_full",
        /// They were corrupted in the spool.
        SpoolDamaged = "spool_damaged",
        /// The destination failed, and there is no spool.
        SinkFailed = "sink_failed",
        /// The shutdown deadline passed.
        Shutdown = "shutdown",
    }
}

/// One sink's records by outcome. After [`crate::Exporter::finish`], `accepted = delivered + spooled + lost.total()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Passed on by a writer in a batch.
    pub accepted: u64,
    /// Acknowledged by the broker, or written to the output.
    pub delivered: u64,
    /// This run's records that are in the spool now. They move to `delivered` as it drains.
    pub spooled: u64,
    pub lost: CounterArray<LossCause>,
    /// Written to the spool by this run; never decreases.
    pub ever_spooled: u64,
    /// Delivered from an earlier run's spool. No other counter includes them.
    pub drained: u64,
    /// Accepted records whose longest fields were truncated to fit the size limit.
    pub truncated: u64,
    /// The spool's size on disk.
    pub spool_bytes: u64,
    /// Partially written or corrupt bytes that were skipped in this run's or an earlier run's spool.
    pub damaged_bytes: u64,
    /// The encoded size of the `accepted` records, before compression.
    pub encoded_bytes: u64,
}

impl Totals {
    /// Accepted records that have no outcome yet.
    pub fn pending(&self) -> u64 {
        self.accepted.saturating_sub(self.delivered + self.spooled + self.lost.total())
    }

    /// Whether records were lost, including an earlier run's from the spool. The exit status must then be 1.
    pub fn has_loss(&self) -> bool {
        self.lost.total() > 0 || self.damaged_bytes > 0
    }
}

/// A cheap handle to the state of all sinks. It outlives the exporter.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<[SinkMonitor]>);

impl Default for Monitor {
    /// The monitor of an export that accepts nothing.
    fn default() -> Self {
        Self::new(["null"])
    }
}

impl Monitor {
    /// `sink_names` must not be empty.
    pub(crate) fn new(sink_names: impl IntoIterator<Item = &'static str>) -> Self {
        let create =
            |(index, name)| SinkMonitor(Arc::new(SinkState { name, is_primary: index == 0, ..Default::default() }));
        Self(sink_names.into_iter().enumerate().map(create).collect())
    }

    /// Every sink, with the primary one first.
    pub fn sinks(&self) -> &[SinkMonitor] {
        &self.0
    }

    #[inline]
    pub fn primary(&self) -> &SinkMonitor {
        &self.0[0]
    }

    /// The primary sink's counters.
    pub fn totals(&self) -> Totals {
        self.primary().totals()
    }

    /// The primary sink's [`SinkMonitor::latency`].
    pub fn latency(&self) -> Histogram<u64> {
        self.primary().latency()
    }

    /// The error that ended the export, read with one atomic load. Check it again after [`crate::Exporter::finish`].
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.primary().failure()
    }

    /// Starts the shutdown. Until `deadline`, live writers also block on the primary sink's full queue; after it
    /// nothing blocks. Only the first call has an effect.
    pub fn set_deadline(&self, deadline: Instant) {
        self.0.iter().for_each(|sink| _ = sink.0.deadline.set(deadline));
    }
}

/// A cheap handle to the state of one sink, through which the sink reports its outcomes.
#[derive(Clone, Debug, Default)]
pub struct SinkMonitor(Arc<SinkState>);

#[derive(Debug, Default)]
struct SinkState {
    name: &'static str,
    is_primary: bool,
    // The writers' counters are atomic, so that live workers take no lock.
    accepted: AtomicU64,
    encoded_bytes: AtomicU64,
    queue_full: LoggedCounter,
    truncated: LoggedCounter,
    totals: Mutex<Totals>,
    latency: Mutex<Option<Histogram<u64>>>,
    failure: OnceLock<Error>,
    deadline: OnceLock<Instant>,
}

/// A counter that one thread increments and another logs.
#[derive(Debug, Default)]
struct LoggedCounter {
    count: AtomicU64,
    logged_count: AtomicU64,
}

impl LoggedCounter {
    /// Returns the count if it has increased since the last call.
    fn poll_increase(&self) -> Option<u64> {
        let count = self.count.load(Relaxed);
        (self.logged_count.fetch_max(count, Relaxed) < count).then_some(count)
    }
}

impl SinkMonitor {
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    pub fn is_primary(&self) -> bool {
        self.0.is_primary
    }

    pub fn totals(&self) -> Totals {
        let mut totals = *self.lock_totals();
        totals.lost[LossCause::QueueFull] += self.0.queue_full.count.load(Relaxed);
        totals.truncated = self.0.truncated.count.load(Relaxed);
        totals.accepted = self.0.accepted.load(Relaxed);
        totals.encoded_bytes = self.0.encoded_bytes.load(Relaxed);
        totals
    }

    /// Microseconds from a packet to its record's acknowledgement or write, under live capture. It excludes `flow`
    /// and `health` records, whose time is the start of an interval, and records read from the spool.
    pub fn latency(&self) -> Histogram<u64> {
        lock(&self.0.latency).clone().unwrap_or_else(create_histogram)
    }

    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline.get().copied()
    }

    /// Marks the sink as permanently failed. The primary sink's error ends the export; another's is logged.
    pub fn set_failure(&self, error: Error) {
        self.0.failure.get_or_init(|| {
            if !self.is_primary() {
                tracing::error!("the {} sink has stopped, and its records are lost: {error}", self.name());
            }
            error
        });
    }

    /// Counts `record_count` records as delivered, with the latency since each of `packet_times`.
    pub fn count_delivered(&self, record_count: u32, packet_times: &[Timestamp]) {
        self.lock_totals().delivered += u64::from(record_count);
        self.record_latency(packet_times);
    }

    pub fn count_lost(&self, cause: LossCause, record_count: u32) {
        self.lock_totals().lost[cause] += u64::from(record_count);
    }

    pub(crate) fn lock_totals(&self) -> MutexGuard<'_, Totals> {
        lock(&self.0.totals)
    }

    pub(crate) fn count_accepted(&self, record_count: u32, encoded_bytes: usize) {
        self.0.accepted.fetch_add(record_count.into(), Relaxed);
        self.0.encoded_bytes.fetch_add(encoded_bytes as u64, Relaxed);
    }

    pub(crate) fn count_queue_full(&self, record_count: u32) {
        self.0.queue_full.count.fetch_add(record_count.into(), Relaxed);
    }

    pub(crate) fn count_truncated(&self) {
        self.0.truncated.count.fetch_add(1, Relaxed);
    }

    /// Logs what the writers have counted since the last call. They do not log, because standard error can block.
    pub(crate) fn log_writer_warnings(&self) {
        if let Some(count) = self.0.queue_full.poll_increase().filter(|_| self.failure().is_none()) {
            tracing::warn!(sink = self.name(), "the output is too slow: {count} records lost so far");
        }
        if let Some(count) = self.0.truncated.poll_increase() {
            tracing::warn!(sink = self.name(), "truncated the longest fields of {count} oversized records so far");
        }
    }

    pub(crate) fn record_latency(&self, packet_times: &[Timestamp]) {
        if packet_times.is_empty() {
            return;
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let mut latency = lock(&self.0.latency);
        let latency = latency.get_or_insert_with(create_histogram);
        packet_times.iter().for_each(|time| latency.saturating_record(now.saturating_sub(time.micros())));
    }
}

fn create_histogram() -> Histogram<u64> {
    Histogram::new_with_max(MAX_LATENCY_MICROS, 2).expect("one hour at two significant digits is a valid range")
}

/// Ignores poisoning: the panic is reported where it occurs, and the counters remain valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
