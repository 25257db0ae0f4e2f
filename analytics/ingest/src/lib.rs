//! Exactly-once ingestion from [`files`] and from [`kafka`], for the probes' [`records`] and for streams.

pub mod archive;
mod batch;
mod dedup;
pub mod erasure;
pub mod files;
pub mod kafka;
mod loss;
pub mod receipts;
pub mod records;
mod row_key;
pub mod session_history;
pub mod set_aside;
pub mod static_table;
pub mod streams;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering};

pub use self::batch::{MAX_CLOCK_SKEW, WriteBatch};
pub use self::row_key::{CORRECTION_KEY_COLUMN, preserve_row_keys};
pub use self::writer::{OmittedRows, TableWriter};

/// The table of the probes' records.
pub const RECORDS_TABLE: &str = "records";
/// The column of a stream's table that holds the time of ingestion.
pub const ARRIVED_COLUMN: &str = "arrived";

/// The metrics of one source in this process.
#[derive(Debug, Default)]
pub struct Counters {
    pub rows: AtomicU64,
    pub set_aside: AtomicU64,
    pub filtered: AtomicU64,
    pub files: AtomicU64,
    pub files_failed: AtomicU64,
    pub connections: AtomicU64,
    pub connections_refused: AtomicU64,
}

pub fn increment_counter(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Ordering::Relaxed);
}

/// Receipts store this hash, so it must never change.
pub fn hash_bytes(bytes: &[u8]) -> i64 {
    twox_hash::XxHash3_128::oneshot(bytes) as i64
}
