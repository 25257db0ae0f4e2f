//! `--rules`, `--keep-media` and `--pseudonymize`, through the program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Tcp, TraceBuilder, Udp};
use tempfile::TempDir;

use crate::support::{ChildProcess, build_command, netns, parse_json_lines, run_command, wait_until};

fn create_directory(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    directory
}

fn build_command_in(directory: &TempDir, arguments: &str) -> Command {
    let mut command = build_command(arguments.split(' '));
    command.current_dir(directory);
    command
}

/// Alice fetches a page, an image and an intranet page, and then a page from Bob.
fn build_capture() -> Vec<u8> {
    let mut trace = TraceBuilder::new();
    let mut nas = Udp::new("198.51.100.1:5000", "198.51.100.2:1813");
    trace.add([nas.client(Accounting::start("alice.smith", "10.0.0.1").request(1))]);
    trace.add([nas.client(Accounting::start("bob.jones", "10.0.0.2").request(2))]);
    for (port, server, host, path) in [
        (40001, "192.0.2.1:80", "www.example.co.uk", "/"),
        (40002, "192.0.2.1:80", "www.example.co.uk", "/logo.PNG"),
        (40003, "192.0.2.2:80", "wiki.corp.test", "/"),
        (40004, "10.0.0.2:80", "10.0.0.2", "/from/alice.smith"),
    ] {
        let mut web = Tcp::new(format!("10.0.0.1:{port}").as_str(), server);
        trace.add(web.connect());
        trace.add(web.client(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: Phone/7\r\n\r\n")));
        trace.add(web.server("HTTP/1.1 204 No Content\r\n\r\n"));
        trace.add(web.close());
    }
    trace.to_pcap()
}

#[test]
fn rules_filter_records_look_up_labels_and_select_fields() {
    let rules = "\u{feff}tables = { service = 'services.csv', terminal = 'more.csv', region = 'more.csv' }\r\n\
                 fields.only = ['subscriber', 'domain', 'service', 'terminal', 'region']\r\n\
                 [[rule]]\r\naction = 'drop'\r\nhost = ['*.corp.test', '10.0.0.0/8']\r\n";
    let directory = create_directory(&[
        ("in.pcap", &build_capture()),
        ("etc/rules.toml", rules.as_bytes()),
        ("etc/services.csv", b"Services\r\n\r\nHost;Service\r\nExample.co.uk;\"News; weather\"\r\n"),
        ("etc/more.csv", b"user agent,terminal,network,region\nphone/,Handset,10.0.0.0/24,North\n"),
    ]);
    let replay = "replay in.pcap --records http --rules etc/rules.toml";
    let mut records = run_command(&mut build_command_in(&directory, replay)).records();
    records.iter_mut().for_each(|record| record["time"] = Value::Null);
    let page = json!({
        "type": "http", "time": null, "subscriber": "alice.smith", "domain": "example.co.uk",
        "service": "News; weather", "terminal": "Handset", "region": "North",
    });
    assert_eq!(records, [page]);
    assert_eq!(run_command(build_command_in(&directory, replay).arg("--keep-media")).records().len(), 2);
}

#[test]
fn a_bad_file_or_key_stops_the_run_before_any_record() {
    let directory = create_directory(&[
        ("in.pcap", &build_capture()),
        ("typo.toml", b"[[rule]]\naction = 'drop'\nhots = 'a'\n"),
        ("empty.toml", b""),
        ("short.key", b"secret\n"),
    ]);
    for (flag, message) in [
        ("--rules=typo.toml", "typo.toml, line 3: \"hots\" is not a field"),
        ("--rules=empty.toml", "the rules file empty.toml is empty"),
        ("--rules=none.toml", "cannot read the rules file none.toml"),
        ("--pseudonymize=short.key", "openssl rand"),
        ("--pseudonymize=none.key", "cannot use the pseudonym key none.key"),
    ] {
        assert_eq!(
            run_command(build_command_in(&directory, "replay in.pcap").arg(flag))
                .assert_exit_code(1)
                .assert_stderr_contains(message)
                .stdout,
            ""
        );
    }
}

#[test]
fn an_oversized_label_is_truncated_and_every_record_stays_readable() {
    let table = format!("host,service\nexample.co.uk,{}\n", "x".repeat(2 << 20));
    let rules = b"tables.service = 'services.csv'";
    let directory =
        create_directory(&[("in.pcap", &build_capture()), ("rules.toml", rules), ("services.csv", table.as_bytes())]);
    let replay = "replay in.pcap --records http --rules rules.toml --output out.pb";
    run_command(&mut build_command_in(&directory, replay)).assert_exit_code(0).assert_stderr_contains("oversized");
    let records = run_command(&mut build_command_in(&directory, "decode out.pb")).records();
    let label_lengths: Vec<_> = records.iter().filter_map(|record| Some(record["service"].as_str()?.len())).collect();
    assert_eq!((records.len(), label_lengths), (3, vec![64 << 10]));
}

const KEY: (&str, &[u8]) = ("key", b"a key that is long enough\n");

#[test]
fn neither_of_two_subscribers_shows_in_any_record_of_their_exchange() {
    let directory = create_directory(&[("in.pcap", &build_capture()), KEY]);
    let output =
        run_command(&mut build_command_in(&directory, "replay in.pcap --pseudonymize key")).assert_exit_code(0);
    for identity in ["alice", "bob", "10.0.0."] {
        assert!(!output.stdout.contains(identity) && !output.stderr.contains(identity), "{output:?}");
    }
    let types: BTreeSet<_> = output.records().iter().map(|record| record["type"].to_string()).collect();
    assert_eq!(types, [r#""flow""#, r#""http""#, r#""session""#].map(String::from).into());
}

#[test]
fn pseudonyms_hide_mobile_subscribers_and_keep_their_usage_apart() {
    let directory = create_directory(&[KEY]);
    run_command(&mut build_command_in(&directory, "generate --profile mobile --packets 5000 --output in.pcap"))
        .assert_exit_code(0);
    let plain = run_command(&mut build_command_in(&directory, "replay in.pcap --workers 1")).records();
    let pseudonymized = run_command(&mut build_command_in(&directory, "replay in.pcap --workers 2 --pseudonymize key"))
        .assert_exit_code(0)
        .stdout;

    let attributed = plain.iter().filter(|record| record["subscriber"].is_string());
    let fields = ["subscriber", "msisdn", "imsi", "imei", "client_ip"];
    let identities: BTreeSet<_> =
        attributed.flat_map(|record| fields.map(|field| record[field].as_str())).flatten().collect();
    assert!(identities.len() > 10);
    assert_eq!(pseudonymized.split('"').find(|text| identities.contains(text)), None);

    let usage = |records: &[Value]| {
        let mut usage = BTreeMap::<String, (u64, u64)>::new();
        for record in records {
            let (count, bytes) = usage.entry(record["subscriber"].to_string()).or_default();
            (*count, *bytes) = (*count + 1, *bytes + record["bytes_down"].as_u64().unwrap_or(0));
        }
        let mut usage: Vec<_> = usage.into_values().collect();
        usage.sort_unstable();
        usage
    };
    assert_eq!(usage(&parse_json_lines(&pseudonymized)), usage(&plain));
}

#[test]
#[ignore = "system tier: needs root"]
fn sighup_loads_valid_rules_and_rejects_invalid_ones() {
    netns::run_in_namespace(|| {
        netns::create_veth(0, 1, 1500);
        let labelled = |label: &str| format!("network,region\n0.0.0.0/0,{label}\n::/0,{label}\n");
        let directory = create_directory(&[
            ("rules.toml", b"tables.region = 'all.csv'"),
            ("all.csv", labelled("first").as_bytes()),
        ]);
        let capture = "capture -i tap0 --driver packet --workers 2 --records http --rules rules.toml \
                       --state-dir state --attribution-delay 1s";
        let mut probe = ChildProcess::start(&mut build_command_in(&directory, capture));
        probe.wait_for_stderr("capturing on");

        let mut seed = 0;
        // Each round has new traffic, so a record's label shows which rules processed it.
        let mut expect_records_labelled = |probe: &ChildProcess, label: &str| {
            let before = parse_json_lines(&probe.stdout()).len();
            wait_until(label, || {
                seed += 1;
                let generate = format!("generate --profile requests --packets 300 --rate 2000 -i wire0 --seed {seed}");
                run_command(&mut build_command_in(&directory, &generate)).assert_exit_code(0);
                parse_json_lines(&probe.stdout())[before..].iter().any(|record| record["region"] == label)
            });
        };
        expect_records_labelled(&probe, "first");

        fs::write(directory.path().join("all.csv"), "network,region\neverywhere,broken\n").unwrap();
        probe.signal("HUP");
        probe.wait_for_stderr("the old rules stay in force: all.csv, line 2");
        expect_records_labelled(&probe, "first");

        fs::write(directory.path().join("all.csv"), labelled("second")).unwrap();
        probe.signal("HUP");
        probe.wait_for_stderr("reloaded rules.toml");
        expect_records_labelled(&probe, "second");
        assert!(
            probe
                .interrupt()
                .records()
                .iter()
                .all(|record| record["region"] == "first" || record["region"] == "second")
        );
    });
}
