//! The archive corrects what a probe could not know in time.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Packet, TraceBuilder, Udp};

use crate::manual::find_analytics_program;
use crate::subscribers_replay::{build_accounting, build_connection, index_subscribers};
use crate::support::{build_command, run_command};

const ACCT_DELAY_TIME: u8 = 41;
const DELAY_SECONDS: u64 = 90;

/// A capture of the seconds in `range`, in which the accounting from second 100 to 199 arrives `delay` seconds late.
fn build_capture(range: std::ops::Range<u64>, delay: u64) -> Vec<u8> {
    let interim = Accounting::new(Status::Interim, "nas-1", "dan").user("dan").address("10.0.0.3".parse().unwrap());
    let requests = [
        (0, Accounting::start("ann", "10.0.0.1")),
        (1, Accounting::start("cat", "10.0.0.2")),
        (2, Accounting::start("dan", "10.0.0.3")),
        (100, Accounting::stop("ann")),
        (110, Accounting::start("bob", "10.0.0.1")),
        (120, Accounting::stop("cat")),
        (130, Accounting::start("eve", "10.0.0.4")),
        (500, interim.octets(1, 1)),
    ];
    let mut events: Vec<(u64, Vec<Packet>)> = Vec::new();
    for (second, request) in requests {
        let delay = if (100..200).contains(&second) { delay } else { 0 };
        events.push((second + delay, build_accounting(&request.number(ACCT_DELAY_TIME, delay as u32)).into()));
    }
    for (second, host) in [(50, 1), (51, 3), (105, 1), (115, 1), (125, 2), (135, 4), (250, 1), (450, 3), (550, 3)] {
        events.push((second, build_connection(&format!("10.0.0.{host}:{}", 4000 + second), &format!("{second:03}"))));
    }
    events.extend((0..600).step_by(5).map(|second| (second, vec![Udp::new("192.0.2.8:1", "192.0.2.9:2").client([0])])));
    events.sort_by_key(|&(second, _)| second);
    let mut trace = TraceBuilder::new();
    for (second, packets) in events.into_iter().filter(|(second, _)| range.contains(second)) {
        trace.set_time(trace.now_ns().max(TraceBuilder::START_NS + second * 1_000_000_000)).add(packets);
    }
    trace.to_pcap()
}

#[test]
#[ignore = "system tier: needs tapline-analytics"]
fn late_accounting_and_a_gap_are_corrected_to_what_an_undisturbed_probe_records() {
    let directory = tempfile::tempdir().unwrap();
    let replay = |name: &str, capture: Vec<u8>| {
        let path = directory.path().join(name);
        fs::write(&path, capture).unwrap();
        let records = run_command(build_command(["replay"]).arg(&path)).records();
        fs::write(&path, records.iter().map(|record| format!("{record}\n")).collect::<String>()).unwrap();
        records
    };
    let expected = replay("expected", build_capture(0..600, 0));
    // The second probe starts without the first one's sessions.
    let records = [replay("first", build_capture(0..300, DELAY_SECONDS)), replay("second", build_capture(400..600, 0))];
    let list_subscribers = |records: &[Value]| index_subscribers(records).into_values().collect::<Vec<_>>().join(" ");
    assert_eq!(list_subscribers(&expected), "ann dan - bob - eve bob dan dan");
    assert_eq!(list_subscribers(&records.concat()), "ann dan ann ann cat - bob - dan");

    let run_analytics = |arguments: &[&str]| {
        let mut command = Command::new(find_analytics_program());
        run_command(command.current_dir(&directory).args(arguments)).assert_exit_code(0).records()
    };
    run_analytics(&["import", "second"]);
    run_analytics(&["import", "first"]);
    let columns = ["type", "client_port", "subscriber", "nas", "bytes_up"];
    let sql = format!("SELECT {}, path FROM records", columns.join(", "));
    let summarize = |records: &[Value]| {
        let connections =
            records.iter().filter(|record| (4000..5000).contains(&record["client_port"].as_u64().unwrap_or(0)));
        let mut rows: Vec<_> = connections.map(|record| columns.map(|name| record[name].to_string())).collect();
        rows.sort();
        rows
    };
    assert_eq!(summarize(&run_analytics(&["query", "--format", "json", &sql])), summarize(&expected));
}
