//! The interface between the exporter and a destination of records.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tapline_record::EncoderFactory;

use crate::batch::{Batch, BatchLayout, BatchPool};
use crate::error::Error;
use crate::monitor::SinkMonitor;

/// What a writer does when a sink is slower than it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It blocks.
    Replay,
    /// It continues. Batches that do not fit the sink's queue are counted as lost.
    Live,
}

/// What the exporter provides to one sink.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub mode: Mode,
    pub monitor: SinkMonitor,
    /// Where a sink that takes ownership of batches releases them.
    pub pool: BatchPool,
    /// Present after a takeover. A lock that is held then belongs to the predecessor, and is worth waiting for.
    pub is_predecessor_running: Option<Arc<AtomicBool>>,
}

impl SinkContext {
    pub(crate) fn has_running_predecessor(&self) -> bool {
        self.is_predecessor_running.as_ref().is_some_and(|is_running| is_running.load(Ordering::Acquire))
    }
}

/// The settings of a sink.
pub trait SinkConfig: Debug + Send + Sync {
    /// The name of the sink in counters and messages.
    fn name(&self) -> &'static str;

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error>;

    /// The maximum size of the sink's spool in bytes, or 0 if it has none.
    fn spool_capacity(&self) -> u64 {
        0
    }
}

/// A destination of batches. Unless it [is inline](Self::is_inline), it runs on a thread of its own.
pub trait Sink: Send {
    fn encoder_factory(&self) -> EncoderFactory;

    fn batch_layout(&self) -> BatchLayout;

    /// Delivers `batch`, or takes it with [`std::mem::take`] to deliver later. The sink must eventually count each
    /// record as delivered, spooled or lost in its [`SinkMonitor`].
    ///
    /// A replay waits for every sink, so a sink whose destination is down must count the loss and return.
    fn write(&mut self, batch: &mut Batch);

    /// Whether writers call [`Self::write`] on their own threads, while the batch is in their cache. No method
    /// declared after this one is then called. It blocks the writers, so it is ignored in [`Mode::Live`].
    fn is_inline(&self) -> bool {
        false
    }

    /// Whether the sink accepts another batch now.
    fn is_ready(&self) -> bool {
        true
    }

    /// Does periodic work. Called after each batch, and at least once per [`Self::poll_interval`].
    fn poll(&mut self) {}

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(250)
    }

    /// Whether further polling would deliver nothing, given that the last batch arrived at `input_ended_at`.
    fn is_finished(&self, _input_ended_at: Instant) -> bool {
        true
    }

    fn close(self: Box<Self>) {}
}
