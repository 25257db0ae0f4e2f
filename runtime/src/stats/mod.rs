//! Typed statistics. Threads publish into [`SharedStats`]; a [`Report`] sums them; a [`Snapshot`] is what monitoring
//! reads; an [`Interval`] gives the rates and ratios between two snapshots.

mod format;
mod health;
mod interval;
mod report;
mod shared;
mod snapshot;
mod summary;
mod warnings;

pub use format::{format_percent, format_quantity};
pub use interval::{Interval, compute_ratio};
pub use report::{CaptureStats, Report};
pub use shared::{SharedStats, WorkerStats};
pub use snapshot::{LATENCY_BOUNDS_MS, NamedCounts, Snapshot, WorkerSnapshot};
