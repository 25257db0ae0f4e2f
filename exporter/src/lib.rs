//! Delivers records to one or more sinks: Kafka with its spool, files, standard output and IPFIX.
//!
//! Each thread that produces records holds a [`Writer`], which encodes them into batches with each [`Sink`]'s
//! [`Encoder`]. In [`Mode::Replay`] a writer blocks while a sink is behind. In [`Mode::Live`] it never blocks: each
//! sink has its own thread, bounded queue and [`Totals`], for which `accepted = delivered + spooled + lost`.
//!
//! To add a sink, implement [`SinkConfig`] and [`Sink`] in one module, and pass the former to [`Config::with_sink`].

#![forbid(unsafe_code)]

mod batch;
mod config;
mod error;
mod exporter;
mod file;
mod ipfix;
pub mod kafka;
mod monitor;
mod null;
mod queue;
mod sink;
mod spool;
mod truncation;
mod writer;

pub use batch::{Batch, BatchLayout, BatchPool};
pub use config::Config;
pub use error::Error;
pub use exporter::Exporter;
pub use file::{FileConfig, Rotation, StdoutConfig};
pub use hdrhistogram::Histogram;
pub use ipfix::{Collector, IpfixConfig};
pub use kafka::KafkaConfig;
pub use monitor::{LossCause, Monitor, SinkMonitor, Totals};
pub use null::NullConfig;
pub use sink::{Mode, Sink, SinkConfig, SinkContext};
pub use spool::{SpoolConfig, is_spool_abandoned, read_spool_segment};
pub use tapline_record::{Encoder, EncoderFactory, Format};
pub use writer::Writer;
