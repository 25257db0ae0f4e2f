//! The worker, and the two drivers that give it packets and time.
//!
//! A [`Worker`] takes frames to records: decoder, engine, delay queue, output. It has no thread or clock of its own.
//! The `live` module runs one on each core against the wall clock, for `capture` and `bench`; `live/worker.rs` has the
//! loop from ring to exporter. The [`replay`] module runs them by packet time alone, for files, tests and fuzzers.

#![forbid(unsafe_code)]

mod config;
#[cfg(feature = "io")]
pub mod live;
#[cfg(feature = "io")]
pub mod metrics;
mod output;
pub mod replay;
mod rules;
#[cfg(feature = "io")]
pub mod stats;
mod sync;
#[cfg(feature = "io")]
mod thread;
mod worker;

pub use config::WorkerConfig;
pub use output::RecordSink;
pub use rules::SharedRules;
pub use worker::{Worker, WorkerCounts, find_owner};
