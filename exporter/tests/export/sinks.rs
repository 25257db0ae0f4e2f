//! Several sinks in one export, with a sink and an encoder that are defined outside the crate.

use std::sync::{Arc, Mutex};

use tapline_exporter::{
    Batch, BatchLayout, Encoder, EncoderFactory, Error, FileConfig, Format, LossCause, Mode, NullConfig, Rotation,
    Sink, SinkConfig, SinkContext, SinkMonitor,
};

use super::*;

/// Encodes `request_bytes` in 8 bytes if it is even, and skips other records.
struct EvenNumberEncoder;

impl Encoder for EvenNumberEncoder {
    fn encode(&mut self, record: &Record<'_>, output: &mut Vec<u8>) {
        output.extend(record.request_bytes.filter(|number| number % 2 == 0).into_iter().flat_map(u64::to_be_bytes));
    }
}

/// Appends batches to a shared buffer. Holding its lock stalls the sink.
#[derive(Debug, Default, Clone)]
struct MemoryConfig(Arc<Mutex<Vec<u8>>>);

struct MemorySink(MemoryConfig, SinkMonitor);

impl SinkConfig for MemoryConfig {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        Ok(Box::new(MemorySink(self.clone(), context.monitor)))
    }
}

impl Sink for MemorySink {
    fn encoder_factory(&self) -> EncoderFactory {
        Arc::new(|| Box::new(EvenNumberEncoder))
    }

    fn batch_layout(&self) -> BatchLayout {
        BatchLayout::sequential(BatchLayout::DEFAULT_MAX_BYTES)
    }

    fn write(&mut self, batch: &mut Batch) {
        self.0.0.lock().unwrap().extend(&batch.bytes);
        self.1.count_delivered(batch.record_count, &batch.packet_times);
    }
}

const PRIMARY: NullConfig = NullConfig { format: Format::Json };

#[test]
fn each_sink_has_its_own_encoder_and_totals_and_a_failed_secondary_sink_stops_no_other() {
    let memory = MemoryConfig::default();
    let full_disk = FileConfig { path: "/dev/full".into(), rotation: Rotation::default(), format: Format::Protobuf };
    let config = Config::new(Mode::Replay, PRIMARY).with_sink(full_disk).with_sink(memory.clone());
    let exporter = Exporter::start(config).unwrap();
    let monitor = exporter.monitor();
    write_records(&exporter, 0..20_000);
    let totals = exporter.finish_all(None);
    let outcomes: Vec<_> = totals.iter().map(|totals| (totals.delivered, totals.lost[LossCause::SinkFailed])).collect();
    assert_eq!(outcomes, [(20_000, 0), (0, 20_000), (10_000, 0)]);
    assert!(monitor.failure().is_none() && monitor.sinks()[1].failure().is_some());
    assert!(memory.0.lock().unwrap().iter().copied().eq((0..20_000).step_by(2).flat_map(u64::to_be_bytes)));
}

#[test]
fn a_stalled_secondary_sink_does_not_delay_the_primary_even_during_shutdown() {
    let memory = MemoryConfig::default();
    let stall = memory.0.lock().unwrap();
    let exporter = Exporter::start(Config::new(Mode::Live, PRIMARY).with_sink(memory.clone())).unwrap();
    let monitor = exporter.monitor();
    monitor.set_deadline(Instant::now() + Duration::from_secs(600));
    // Each flush queues one batch of 64 KiB, so these overflow the 256 MiB queue.
    (0..10_000).for_each(|number| write_records(&exporter, number..number + 1));
    wait_until(&monitor, |totals| totals.delivered == 10_000);
    drop(stall);
    let totals = exporter.finish_all(None);
    assert!(!totals[0].has_loss() && totals[1].lost[LossCause::QueueFull] > 0, "{totals:?}");
    assert_eq!(totals[1].delivered + totals[1].lost.total(), 5000);
}
