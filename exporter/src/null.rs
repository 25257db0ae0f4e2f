//! A sink for benchmarks: records are encoded, counted as delivered and discarded.

use tapline_record::{EncoderFactory, Format};

use crate::batch::{Batch, BatchLayout};
use crate::error::Error;
use crate::monitor::SinkMonitor;
use crate::sink::{Sink, SinkConfig, SinkContext};

/// Discards records after encoding them in `format`.
#[derive(Clone, Copy, Debug)]
pub struct NullConfig {
    pub format: Format,
}

impl SinkConfig for NullConfig {
    fn name(&self) -> &'static str {
        "null"
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        Ok(Box::new(NullSink { format: self.format, monitor: context.monitor }))
    }
}

struct NullSink {
    format: Format,
    monitor: SinkMonitor,
}

impl Sink for NullSink {
    fn encoder_factory(&self) -> EncoderFactory {
        self.format.encoder_factory()
    }

    fn batch_layout(&self) -> BatchLayout {
        BatchLayout::sequential(BatchLayout::DEFAULT_MAX_BYTES)
    }

    fn write(&mut self, batch: &mut Batch) {
        self.monitor.count_delivered(batch.record_count, &batch.packet_times);
    }

    fn is_inline(&self) -> bool {
        true
    }
}
