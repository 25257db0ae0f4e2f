//! `tapline replay`: its sums, its exits, and accounting against the number of workers.

use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Packet, Tcp, TraceBuilder, Udp};
use tempfile::TempDir;

use crate::support::{build_command, run_command};

fn build_transaction(port: u16, path: &str) -> Vec<Packet> {
    let mut web = Tcp::new(format!("10.0.0.1:{port}").as_str(), format!("192.0.2.{}:80", port % 200).as_str());
    let request = format!("GET {path} HTTP/1.1\r\nHost: example.com\r\n\r\n");
    [web.connect(), web.client(request), web.server("HTTP/1.1 204 None\r\n\r\n"), web.close()].concat()
}

fn save_trace(trace: &TraceBuilder) -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("trace.pcap");
    std::fs::write(&path, trace.to_pcap()).unwrap();
    (directory, path)
}

#[test]
fn the_report_gives_both_sums_and_the_query_is_kept_only_on_request() {
    let mut trace = TraceBuilder::new();
    trace
        .add(build_transaction(1000, "/page?secret"))
        .add(build_transaction(1001, "/logo.PNG").into_iter().flat_map(|p| [p.clone(), p]));
    let (directory, capture) = save_trace(&trace);
    let report = directory.path().join("report.json");
    let records = run_command(build_command(["replay"]).arg(&capture).arg("--report").arg(&report))
        .assert_exit_code(0)
        .assert_stderr_contains("packets: 24 received = 16 processed + 0 shunted + 8 dropped (duplicate 8)")
        .assert_stderr_contains("records: 4 made = 1 filtered + 3 delivered + 0 spooled + 0 lost")
        .records();
    assert!(records.len() == 3 && !format!("{records:?}").contains("secret"));
    let report: Value = serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap();
    let counts = |group: &str, names: [&str; 4]| names.map(|name| report[group][name].as_u64().unwrap());
    assert_eq!(counts("packets", ["received", "processed", "shunted", "dropped"]), [24, 16, 0, 8]);
    assert_eq!(counts("records", ["made", "filtered", "delivered", "lost"]), [4, 1, 3, 0]);

    let records = run_command(build_command(["replay", "--keep-query", "--records", "HTTP"]).arg(&capture))
        .assert_exit_code(0)
        .records();
    assert_eq!(records.iter().map(|record| &record["query"]).collect::<Vec<_>>(), ["?secret"]);
}

#[test]
fn delayed_accounting_applies_to_earlier_requests_with_any_worker_count() {
    let (mut trace, mut nas) = (TraceBuilder::new(), Udp::new("198.51.100.1:50000", "198.51.100.2:1813"));
    trace.add(nas.client(Accounting::start("ann", "10.0.0.1").request(1)));
    for second in 0..40 {
        trace.advance_time(Duration::from_secs(1)).add(build_transaction(1000 + second, &format!("/{second}")));
    }
    const ACCT_DELAY_TIME: u8 = 41;
    trace.advance_time(Duration::from_millis(500));
    trace.add(nas.client(Accounting::start("bob", "10.0.0.1").number(ACCT_DELAY_TIME, 20).request(2)));
    let (_directory, capture) = save_trace(&trace);
    for workers in ["1", "2", "4"] {
        let records = run_command(build_command(["replay", "--records=http", "--workers", workers]).arg(&capture))
            .assert_exit_code(0)
            .records();
        assert_eq!(records.len(), 40);
        for record in records {
            match record["path"].as_str().unwrap()[1..].parse().unwrap() {
                ..19 => assert_eq!(record["subscriber"], "ann"),
                // The delay is in whole seconds.
                19 | 20 => {}
                _ => assert_eq!(record["subscriber"], "bob"),
            }
        }
    }
}

#[test]
fn closed_pipe_exits_without_error() {
    let mut trace = TraceBuilder::new();
    trace.add((1000..4000).flat_map(|port| build_transaction(port, "/")));
    let (_directory, capture) = save_trace(&trace);
    let mut child =
        build_command(["replay"]).arg(&capture).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
}

#[test]
fn invalid_flags_are_rejected_before_any_record() {
    let (_directory, capture) = save_trace(TraceBuilder::new().add(build_transaction(1000, "/")));
    let assert_rejected = |flag: &str, code, text| {
        assert!(
            run_command(build_command(["replay", flag]).arg(&capture))
                .assert_exit_code(code)
                .assert_stderr_contains(text)
                .stdout
                .is_empty()
        );
    };
    assert_rejected("--records=web", 2, "possible values: http, tls");
    assert_rejected("--memory=1MB", 2, "--memory");
    assert_rejected("--report=/no/such/directory/report.json", 1, "cannot write the report");
}

#[test]
fn unread_mirror_port_is_reported_until_it_is_named() {
    let endpoints = ["198.51.100.7:30000", "198.51.100.8:30030"].map(|endpoint| endpoint.parse().unwrap());
    let mirror = |inner: Packet| Packet::udp(inner.from, inner.id, endpoints, &[&[0x40; 8], &inner.bytes[..]].concat());
    let (_directory, capture) =
        save_trace(TraceBuilder::new().add(build_transaction(1000, "/").into_iter().map(mirror)));
    let replay = |flags: &[&str]| run_command(build_command(["replay", "--records=http"]).args(flags).arg(&capture));
    assert!(
        replay(&[]).assert_stderr_contains("8 of 8 packets were not decoded beyond UDP port 30030").stdout.is_empty()
    );
    assert!(!replay(&["--mirror-port=juniper=30030"]).assert_exit_code(0).stdout.is_empty());
    replay(&["--mirror-port=30030"]).assert_exit_code(2).assert_stderr_contains("FORMAT=PORT");
}
