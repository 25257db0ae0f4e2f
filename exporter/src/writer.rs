//! Encoding records into batches, on the thread that produces them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tapline_record::{Encoder, EncoderFactory, Record, RecordType};

use crate::batch::{Batch, BatchLayout};
use crate::error::Error;
use crate::monitor::{Monitor, lock};
use crate::queue::BatchQueue;
use crate::sink::{Mode, Sink, SinkContext};
use crate::truncation::{MAX_ENCODED_BYTES, encode_within_limit};

const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// Extra capacity for the record that crosses a batch's size limit.
const OVERFLOW_BYTES: usize = 2048;

/// How full batches reach a sink.
#[derive(Clone)]
pub(crate) enum Transport {
    Inline(Arc<Mutex<Box<dyn Sink>>>),
    Queue(Arc<BatchQueue>),
}

/// What all writers share of one open sink.
#[derive(Clone)]
pub(crate) struct SinkHandle {
    pub transport: Transport,
    pub layout: BatchLayout,
    pub encoder_factory: EncoderFactory,
    pub context: SinkContext,
}

impl SinkHandle {
    pub fn close(&self) {
        if let Transport::Queue(queue) = &self.transport {
            queue.close();
        }
    }

    /// Passes the contents of `batch` to the sink, and leaves it empty.
    fn send(&self, bucket: usize, batch: &mut Batch) {
        if batch.record_count == 0 {
            return;
        }
        batch.bucket = bucket as u8;
        self.context.monitor.count_accepted(batch.record_count, batch.bytes.len());
        match &self.transport {
            Transport::Inline(sink) => lock(sink).write(batch),
            Transport::Queue(queue) => queue.push(batch),
        }
        batch.clear();
    }
}

/// One thread's handle to the sinks. Dropping it flushes it.
pub struct Writer {
    batchers: Vec<Batcher>,
    monitor: Monitor,
    flushed_at: Instant,
}

impl Writer {
    pub(crate) fn new(sinks: &[SinkHandle], monitor: Monitor) -> Self {
        Self { batchers: sinks.iter().cloned().map(Batcher::new).collect(), monitor, flushed_at: Instant::now() }
    }

    pub fn write(&mut self, record: &Record<'_>) {
        self.batchers.iter_mut().for_each(|batcher| batcher.write(record));
    }

    /// Flushes if 250 ms have passed since the last flush. Call it frequently if the input can pause.
    pub fn tick(&mut self) {
        if self.flushed_at.elapsed() >= FLUSH_INTERVAL {
            self.flush();
        }
    }

    /// Sends every partial batch.
    pub fn flush(&mut self) {
        for Batcher { sink, batches, .. } in &mut self.batchers {
            batches.iter_mut().enumerate().for_each(|(bucket, batch)| sink.send(bucket, batch));
        }
        self.flushed_at = Instant::now();
    }

    /// See [`Monitor::failure`].
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.monitor.failure()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.flush();
    }
}

/// One writer's encoder and partial batches for one sink.
struct Batcher {
    sink: SinkHandle,
    encoder: Box<dyn Encoder>,
    batches: Vec<Batch>,
    /// Holds the record that did not fit while its batch is sent.
    overflow: Vec<u8>,
}

impl Batcher {
    fn new(sink: SinkHandle) -> Self {
        let batches = (0..sink.layout.bucket_count).map(|_| Batch::default()).collect();
        Self { encoder: (sink.encoder_factory)(), sink, batches, overflow: Vec::new() }
    }

    #[inline]
    fn write(&mut self, record: &Record<'_>) {
        let bucket = (self.sink.layout.select_bucket)(record);
        let bytes = &mut self.batches[bucket].bytes;
        let record_offset = bytes.len();
        if record_offset == 0 {
            bytes.reserve(self.sink.layout.max_bytes + OVERFLOW_BYTES);
        }
        self.encoder.encode(record, bytes);
        if bytes.len() == record_offset {
            return;
        }
        if bytes.len() > self.sink.layout.max_bytes.min(MAX_ENCODED_BYTES) {
            self.start_next_batch(bucket, record, record_offset);
        }
        let batch = &mut self.batches[bucket];
        batch.record_count += 1;
        if self.sink.context.mode == Mode::Live && !matches!(record.record_type, RecordType::Flow | RecordType::Health)
        {
            batch.packet_times.push(record.time);
        }
    }

    /// Sends the batch without its last record, which begins at `record_offset`, and moves that to the next batch.
    #[cold]
    fn start_next_batch(&mut self, bucket: usize, record: &Record<'_>, record_offset: usize) {
        self.overflow.extend(self.batches[bucket].bytes.drain(record_offset..));
        if self.overflow.len() > MAX_ENCODED_BYTES {
            self.encode_truncated(record.clone());
        }
        let batch = &mut self.batches[bucket];
        self.sink.send(bucket, batch);
        batch.bytes.reserve(self.sink.layout.max_bytes + OVERFLOW_BYTES);
        batch.bytes.append(&mut self.overflow);
    }

    /// Encodes `record` into `overflow` again, at a size that fits.
    fn encode_truncated(&mut self, mut record: Record<'_>) {
        encode_within_limit(&mut self.overflow, |max_field_bytes, output| {
            record.truncate_fields(max_field_bytes);
            self.encoder.encode(&record, output);
        });
        self.sink.context.monitor.count_truncated();
    }
}
