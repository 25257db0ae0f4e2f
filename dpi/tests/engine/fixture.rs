//! The runtime's one-worker replay, with the records collected as JSON.

use std::mem::take;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::Value;
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Tcp, TraceBuilder, Udp};
use tapline_dpi::{Budget, Counters, Engine, RecordCounts, Seed, Settings};
use tapline_net::{Frame, LINKTYPE_ETHERNET};
use tapline_record::{JsonEncoder, Record, RecordTypes, Timestamp};
use tapline_rules::Rules;
use tapline_runtime::replay::{InlinePipeline, Replay};
use tapline_runtime::{RecordSink, SharedRules, WorkerConfig, WorkerCounts};
use tapline_subscriber::Sessions;

#[derive(Default)]
struct JsonCollector(Vec<Value>);

impl RecordSink for JsonCollector {
    fn write(&mut self, record: &Record<'_>) {
        let mut json = Vec::new();
        JsonEncoder::default().encode(record, &mut json);
        self.0.push(serde_json::from_slice(&json).unwrap());
    }
}

/// Returns a configuration with the minimum memory, all record types, and an attribution delay of one second.
pub fn create_config() -> WorkerConfig {
    // Property tests create thousands of fixtures, and parsing the starter table would dominate their time.
    static RULES: LazyLock<Arc<SharedRules>> = LazyLock::new(|| {
        let mut rules = Rules::default();
        rules.disable_media_filter();
        SharedRules::new(rules)
    });
    let (budget, seed) = (Budget(Budget::MIN), Seed::new(7));
    let settings = Settings { record_types: RecordTypes::ALL, keep_query: true, budget, seed, expected_flows: 0 };
    WorkerConfig { attribution_delay: Some(Duration::from_secs(1)), ..WorkerConfig::new(settings, RULES.clone()) }
}

pub struct ReplayFixture(Replay<InlinePipeline<JsonCollector, JsonCollector>>);

impl ReplayFixture {
    pub fn new() -> Self {
        Self::with_config(&create_config())
    }

    pub fn with_config(config: &WorkerConfig) -> Self {
        Self(Replay::new(config, Sessions::default(), JsonCollector::default(), JsonCollector::default()))
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.0.pipeline.worker.engine
    }

    pub fn process_frame(&mut self, time_ns: u64, link: u16, bytes: &[u8], wire_len: usize) {
        self.0.process_frames(&[Frame { time_ns, link, bytes, wire_len: wire_len as u32 }]);
    }

    pub fn advance_clock(&mut self, time_ns: u64) {
        self.0.advance_clock(Timestamp::from_nanos(time_ns));
    }

    pub fn process_trace(&mut self, trace: &TraceBuilder) -> &mut Self {
        for frame in trace.frames() {
            self.process_frame(frame.time_ns, LINKTYPE_ETHERNET, &frame.bytes, frame.bytes.len());
        }
        self
    }

    /// Returns the records emitted by the time the link has been idle for `idle_millis` after `trace`.
    pub fn replay_and_idle(mut self, trace: &TraceBuilder, idle_millis: u64) -> ReplayOutput {
        self.process_trace(trace);
        for step in 0..=idle_millis / 10 {
            self.0.advance_clock(Timestamp::from_nanos(trace.now_ns() + step * 10_000_000));
        }
        let counts = self.0.pipeline.worker.counts();
        self.take_output(counts)
    }

    pub fn finish(&mut self) -> ReplayOutput {
        let counts = self.0.finish();
        let packets = &counts.packets;
        assert_eq!(packets.received, packets.processed + packets.dropped.total() + packets.forwarded);
        assert_eq!(counts.packets.flows_opened, counts.packets.flows_ended);
        self.take_output(counts)
    }

    fn take_output(&mut self, counts: WorkerCounts) -> ReplayOutput {
        let records = take(&mut self.0.pipeline.worker.output.0);
        ReplayOutput { records, counters: counts.packets, record_counts: counts.records }
    }
}

pub struct ReplayOutput {
    pub records: Vec<Value>,
    pub counters: Counters,
    pub record_counts: RecordCounts,
}

impl ReplayOutput {
    pub fn filter_by_type(&self, record_type: &str) -> impl Iterator<Item = &Value> {
        self.records.iter().filter(move |record| record["type"] == record_type)
    }

    /// The named fields of each record of a type, with `-` for none.
    pub fn format_fields(&self, record_type: &str, fields: &str) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let line = |record: &Value| fields.split(' ').map(|field| text(&record[field])).collect::<Vec<_>>().join(" ");
        self.filter_by_type(record_type).map(line).collect()
    }

    pub fn format_sorted(&self, record_type: &str, fields: &str) -> Vec<String> {
        let mut lines = self.format_fields(record_type, fields);
        lines.sort();
        lines
    }

    pub fn format_transactions(&self) -> Vec<String> {
        self.format_fields("http", "path status")
    }
}

pub fn replay_trace(trace: &TraceBuilder) -> ReplayOutput {
    ReplayFixture::new().process_trace(trace).finish()
}

/// Adds a RADIUS accounting request from a NAS.
pub fn send_accounting(trace: &mut TraceBuilder, message: Accounting) {
    trace.add(Udp::new("198.51.100.1:50000", "198.51.100.2:1813").client(message.request(1)));
}

pub fn create_connection() -> Tcp {
    Tcp::new("10.0.0.1:40000", "192.0.2.1:80")
}

/// Returns a trace with the handshake of a connection, and that connection.
pub fn open_connection() -> (TraceBuilder, Tcp) {
    let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
    trace.add(web.connect());
    (trace, web)
}

pub fn build_get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: example.com\r\n\r\n")
}

pub fn build_post(path: &str, body: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: example.com\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub fn build_response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}
