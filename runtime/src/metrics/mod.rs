//! Serves a live probe's statistics over HTTP, and logs its status line.

mod exposition;
mod http;
mod publisher;

pub use publisher::{MetricsPublisher, ProbeStatus, fetch_status};
