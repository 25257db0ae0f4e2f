//! `health` records: each minute's packets and records by outcome, so that loss is visible downstream.

use tapline_exporter::Writer;
use tapline_record::{Record, RecordType, Timestamp};

use super::probe::read_wall_clock;
use crate::output::ControlRecordWriter;
use crate::stats::{Report, SharedStats};
use crate::sync::lock;

pub(super) struct HealthRecordWriter {
    probe_name: String,
    writer: ControlRecordWriter<Writer>,
    minute_start: Timestamp,
    /// The counts at the previous record.
    previous: Report,
    /// Whether the next record is the first after a time in which nothing was captured.
    is_capture_start: bool,
}

fn read_minute_start() -> Timestamp {
    Timestamp::from_secs(read_wall_clock().since(Timestamp::ZERO).as_secs() / 60 * 60)
}

impl HealthRecordWriter {
    pub fn new(probe_name: String, writer: ControlRecordWriter<Writer>, is_takeover: bool) -> Self {
        Self {
            probe_name,
            writer,
            minute_start: read_minute_start(),
            previous: Report::default(),
            is_capture_start: !is_takeover,
        }
    }

    pub fn write_if_due(&mut self, stats: &SharedStats) {
        if read_minute_start() != self.minute_start {
            self.write_record(stats);
        }
    }

    /// Writes the record for the time since the previous one.
    pub fn write_record(&mut self, stats: &SharedStats) {
        let current = stats.build_report();
        let get_increase = |count: fn(&Report) -> u64| Some(count(&current).saturating_sub(count(&self.previous)));
        self.writer.write(&Record {
            probe: Some(&self.probe_name),
            capture_started: std::mem::take(&mut self.is_capture_start).then_some(true),
            packets_received: get_increase(Report::packets_received),
            packets_processed: get_increase(Report::packets_processed),
            packets_shunted: get_increase(Report::packets_shunted),
            packets_dropped: get_increase(Report::packets_dropped),
            packets_lost: get_increase(Report::packets_lost),
            records_made: get_increase(Report::records_made),
            records_filtered: get_increase(Report::records_filtered),
            records_delivered: get_increase(|report| report.export.delivered),
            records_spooled: get_increase(|report| report.export.ever_spooled),
            records_lost: get_increase(|report| report.export.lost.total()),
            flow_bytes: get_increase(|report| report.records.bytes),
            flow_bytes_attributed: get_increase(|report| report.records.attributed_bytes),
            ..Record::new(RecordType::Health, self.minute_start)
        });
        self.writer.sink.flush();
        *lock(&stats.health_records) = self.writer.counts();
        (self.minute_start, self.previous) = (read_minute_start(), current);
    }
}
