//! The sinks of an export.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::sink::{Mode, SinkConfig};

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) mode: Mode,
    /// The primary sink is first.
    pub(crate) sinks: Vec<Arc<dyn SinkConfig>>,
    pub(crate) is_predecessor_running: Option<Arc<AtomicBool>>,
}

impl Config {
    /// The failure of `primary_sink` ends the export, and [`crate::Monitor::totals`] reports its counters.
    pub fn new(mode: Mode, primary_sink: impl SinkConfig + 'static) -> Self {
        Self { mode, sinks: vec![Arc::new(primary_sink)], is_predecessor_running: None }
    }

    /// Adds a secondary sink. If it fails, its records are counted as lost and the other sinks continue.
    #[must_use]
    pub fn with_sink(mut self, sink: impl SinkConfig + 'static) -> Self {
        self.sinks.push(Arc::new(sink));
        self
    }

    /// For a takeover: another process holds the output and the spool until it exits, which clears `is_running`.
    /// Batches that need either wait in their queue.
    #[must_use]
    pub fn with_predecessor(self, is_running: Arc<AtomicBool>) -> Self {
        Self { is_predecessor_running: Some(is_running), ..self }
    }

    /// The maximum size of the sinks' spools in bytes, or 0 without a spool.
    pub fn spool_capacity(&self) -> u64 {
        self.sinks.iter().map(|sink| sink.spool_capacity()).sum()
    }
}
