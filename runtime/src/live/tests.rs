use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;
use tapline_aaa::Service;
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Tcp, TraceBuilder, Udp};
use tapline_capture::{Burst, Source};
use tapline_dpi::{Budget, DropCause, Seed};
use tapline_exporter::{Config, Exporter, FileConfig, Format, Mode, Rotation};
use tapline_net::{Frame, LINKTYPE_ETHERNET};
use tapline_record::{RecordTypes, Timestamp};
use tapline_subscriber::Sessions;

use super::probe::read_wall_clock;
use super::{LiveProbe, LiveSource};
use crate::WorkerConfig;
use crate::stats::Report;

const SUBSCRIBER_COUNT: usize = 200;

/// A ring that reports itself full while it has more than `recovery_length` frames left.
struct BackloggedSource<'a> {
    frames: &'a [tapline_bench::Frame],
    recovery_length: usize,
}

impl Source for BackloggedSource<'_> {
    type Error = Infallible;

    fn read_burst(&mut self, mut process: impl FnMut(&[Frame<'_>])) -> Result<Burst, Infallible> {
        let Some(tapline_bench::Frame { time_ns, bytes }) = self.frames.split_off_first() else {
            return Ok(Burst::End);
        };
        process(&[Frame { time_ns: *time_ns, bytes, wire_len: bytes.len() as u32, link: LINKTYPE_ETHERNET }]);
        Ok(Burst::Frames(1))
    }
}

impl LiveSource for BackloggedSource<'_> {
    fn read_clock(&self) -> Option<Timestamp> {
        Some(read_wall_clock())
    }

    fn get_backlog(&self) -> Option<f32> {
        Some(if self.frames.len() > self.recovery_length { 1.0 } else { 0.0 })
    }
}

/// Runs two seconds of logins and requests, with a full ring for the first `backlog_percent` of them.
fn run_with_backlog(backlog_percent: usize) -> (Report, Vec<Value>) {
    let mut trace = TraceBuilder::new();
    trace.set_time((read_wall_clock().micros() / 60_000_000 - 1) * 60_000_000_000);
    for index in 1..=SUBSCRIBER_COUNT {
        let login = Accounting::start(&format!("user{index}"), &format!("10.0.0.{index}")).request(index as u8);
        trace.add([Udp::new(format!("172.16.0.1:{}", 2000 + index).as_str(), "172.16.0.2:1813").client(login)]);
        let mut tcp = Tcp::new(format!("10.0.0.{index}:40000").as_str(), "192.0.2.1:80");
        trace.add(tcp.connect()).add(tcp.client("GET / HTTP/1.1\r\n\r\n")).advance_time(Duration::from_millis(10));
        trace.add(tcp.server("HTTP/1.1 204 No Content\r\n\r\n")).add(tcp.close());
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("records");
    let sink = FileConfig { path: path.clone(), rotation: Rotation::default(), format: Format::Json };
    let exporter = Exporter::start(Config::new(Mode::Replay, sink)).unwrap();
    let (budget, seed) = (Budget(Budget::MIN), Seed::new(1));
    let engine =
        tapline_dpi::Settings { record_types: RecordTypes::ALL, keep_query: false, budget, seed, expected_flows: 0 };
    let config = WorkerConfig {
        attribution_delay: Some(Duration::from_secs(1)),
        ..WorkerConfig::new(engine, Default::default())
    };
    let service_config = tapline_aaa::Config::default();
    let start_sessions = |output| Service::start(Sessions::default(), service_config, output);
    let mut probe = LiveProbe::start(&config, &exporter, start_sessions).unwrap();
    let stats = probe.stats.clone();

    let recovery_length = trace.frames().len() * (100 - backlog_percent) / 100;
    let Ok(()) = probe.run_workers(&mut [BackloggedSource { frames: trace.frames(), recovery_length }], |_| Ok(()));
    probe.finish().1.unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    (stats.build_report(), text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[test]
fn short_backlog_sheds_nothing_and_records_wait_for_accounting() {
    let (report, records) = run_with_backlog(5);
    let attributed = records.iter().filter(|record| record["type"] == "http" && record["subscriber"].is_string());
    assert_eq!((report.packets.dropped[DropCause::Shed], attributed.count()), (0, SUBSCRIBER_COUNT));
}

#[test]
fn sustained_backlog_sheds_complete_flows_and_no_accounting() {
    let (report, records) = run_with_backlog(100);
    let select_records = |name: &str| {
        Vec::from_iter(records.iter().filter(|record| record["type"] == name && record["server_port"] == 80))
    };
    let (requests, flows) = (select_records("http"), select_records("flow"));
    let shed_count = report.packets.dropped[DropCause::Shed];
    assert!(
        shed_count > 0 && (1..SUBSCRIBER_COUNT).contains(&requests.len()),
        "{shed_count} shed, {} requests",
        requests.len()
    );
    assert_eq!((report.sessions.open, flows.len()), (SUBSCRIBER_COUNT as u64, requests.len()));
    assert!(requests.iter().all(|request| request["status"] == 204 && request["subscriber"].is_string()));
    assert!(flows.iter().all(|flow| flow["packets_up"] == 5 && flow["packets_down"] == 3), "{flows:?}");
}
