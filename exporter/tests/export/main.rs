//! The exporter through its public interface, against files and librdkafka's mock broker.

mod files;
mod ipfix;
mod kafka;
mod sinks;

use std::ops::Range;
use std::time::{Duration, Instant};

use tapline_exporter::{Config, Exporter, Monitor, Totals};
use tapline_record::{Record, RecordType, Timestamp};

/// Writes records that differ in `request_bytes`, for a hundred subscribers.
fn write_records(exporter: &Exporter, numbers: Range<u64>) {
    let mut writer = exporter.create_writer();
    for number in numbers {
        writer.write(&Record {
            subscriber: Some(&format!("user{}", number % 100)),
            path: Some(&format!("/{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
            request_bytes: Some(number),
            ..Record::new(RecordType::Http, Timestamp::from_secs(1_700_000_000))
        });
    }
}

fn finish_and_check(exporter: Exporter) -> Totals {
    let totals = exporter.finish(Some(Instant::now() + Duration::from_secs(60)));
    assert_eq!(totals.accepted, totals.delivered + totals.spooled + totals.lost.total());
    totals
}

fn export_records(config: Config, numbers: Range<u64>) -> Totals {
    let exporter = Exporter::start(config).unwrap();
    write_records(&exporter, numbers);
    finish_and_check(exporter)
}

fn decode_numbers(protobuf: &[u8]) -> Vec<u64> {
    tapline_record::decode_records(protobuf).map(|record| record.unwrap().request_bytes.unwrap()).collect()
}

#[track_caller]
fn wait_until(monitor: &Monitor, condition: impl Fn(Totals) -> bool) {
    let start = Instant::now();
    while !condition(monitor.totals()) {
        assert!(start.elapsed() < Duration::from_secs(90), "stuck at {:?}", monitor.totals());
        std::thread::sleep(Duration::from_millis(10));
    }
}
