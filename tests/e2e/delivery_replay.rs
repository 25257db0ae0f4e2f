//! Replay into files and a real broker, and `tapline decode` back out of them.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;
use tapline_bench::{ExpectedRecords, Media, Profile, TrafficConfig, pcap};
use tapline_record::{Record, RecordType, Timestamp};
use tempfile::TempDir;

use crate::support::kafka::Broker;
use crate::support::{ProcessOutput, TAPLINE, build_command, find_free_port, parse_json_lines, run_command};

/// The commands' working directory, which contains `traffic.pcap`.
struct ReplayFixture {
    directory: TempDir,
    expected: ExpectedRecords,
}

impl ReplayFixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let (frames, expected) = TrafficConfig { profile: Profile::Requests, packets: 10_000, seed: 5 }
            .generate_with_expected(Media::Filtered);
        let mut writer = pcap::Writer::new(fs::File::create(directory.path().join("traffic.pcap")).unwrap()).unwrap();
        frames.iter().for_each(|frame| writer.write(frame).unwrap());
        writer.finish().unwrap();
        Self { directory, expected }
    }

    fn run_tapline(&self, line: &str) -> ProcessOutput {
        run_command(build_command(line.split(' ')).current_dir(&self.directory))
    }

    fn replay(&self, options: &str) -> ProcessOutput {
        self.run_tapline(&format!("replay traffic.pcap {options}"))
    }

    fn run_shell(&self, line: &str) -> ProcessOutput {
        let mut shell = Command::new("bash");
        run_command(
            shell
                .args(["-o", "pipefail", "-c", line])
                .env("T", TAPLINE)
                .current_dir(&self.directory)
                .stdin(Stdio::null()),
        )
    }

    #[track_caller]
    fn check(&self, records: &[Value]) {
        self.expected.check(records).unwrap();
    }
}

#[test]
fn decode_reads_plain_compressed_rotated_and_piped_protobuf() {
    let fixture = ReplayFixture::new();
    fixture.replay("--format protobuf --output plain.pb").assert_exit_code(0);
    fixture.check(&fixture.run_tapline("decode plain.pb").records());
    fixture.replay("--output part.pb.zst --rotate-size 20kB").assert_exit_code(0);
    assert!(fs::read_dir(&fixture.directory).unwrap().count() > 5);
    fixture.check(&fixture.run_shell("$T decode part*.pb.zst").records());
    fixture.check(&fixture.run_shell("$T replay traffic.pcap --format protobuf | $T decode -").records());
    assert_eq!(fixture.run_shell("$T decode plain.pb | head -c 1").assert_exit_code(0).stderr, "");
}

#[test]
fn decode_prints_valid_records_and_reports_invalid_input() {
    let fixture = ReplayFixture::new();
    fixture.replay("--format protobuf --output complete.pb").assert_exit_code(0);
    fixture.replay("--output lines.json").assert_exit_code(0);
    let truncated = fixture
        .run_shell("head -c -1 complete.pb >truncated.pb; $T decode missing.pb truncated.pb")
        .assert_exit_code(1);
    let truncated = truncated.assert_stderr_contains("missing.pb").assert_stderr_contains("is truncated");
    assert_eq!(parse_json_lines(&truncated.stdout).len(), fixture.expected.records().len() - 1);
    for other in ["lines.json", "traffic.pcap"] {
        assert_eq!(
            fixture
                .run_tapline(&format!("decode {other}"))
                .assert_exit_code(1)
                .assert_stderr_contains("--format protobuf")
                .stdout,
            ""
        );
    }
}

#[test]
fn a_file_with_an_oversized_record_is_decoded_past_it_and_appended_to() {
    let fixture = ReplayFixture::new();
    let (path, mut bytes) = ("x".repeat(3 << 20), Vec::new());
    Record { path: Some(&path), ..Record::new(RecordType::Http, Timestamp::ZERO) }.encode_protobuf(&mut bytes);
    fs::write(fixture.directory.path().join("records.pb"), bytes).unwrap();
    fixture.replay("--output records.pb").assert_exit_code(0);
    let output = fixture.run_tapline("decode records.pb").assert_exit_code(1);
    let output = output.assert_stderr_contains("skipped 1 of").assert_stderr_contains("exceeds the limit");
    fixture.check(&parse_json_lines(&output.stdout));
}

#[test]
fn wrong_output_flags_are_usage_errors_that_show_no_secret() {
    let fixture = ReplayFixture::new();
    for options in [
        "--output a --kafka b:1",
        "--topic a",
        "--rotate-size 1MB",
        "--output a --rotate-every soon",
        "--kafka b:1 -X sasl.pasword=hunter2",
        "--kafka b:1 -F missing.properties",
    ] {
        assert!(!fixture.replay(options).assert_exit_code(2).stderr.contains("hunter2"));
    }
}

#[test]
fn an_unreachable_broker_ends_a_replay_with_advice() {
    let brokers = format!("127.0.0.1:{}", find_free_port());
    ReplayFixture::new()
        .replay(&format!("--kafka {brokers}"))
        .assert_exit_code(1)
        .assert_stderr_contains(&format!("cannot reach Kafka at {brokers}"));
}

#[test]
#[ignore = "system tier: needs Kafka and kcat"]
fn a_secured_broker_takes_records_by_each_method_and_refusals_name_their_cause() {
    let fixture = ReplayFixture::new();
    let broker = Broker::configure(&["--secure"]);
    broker.launch();
    let client = |method: &str, topic: &str| format!("-F {} --topic {topic}", broker.properties(method).display());
    for method in ["scram", "plain", "mtls"] {
        fixture.replay(&client(method, method)).assert_exit_code(0);
        fixture.check(&fixture.run_tapline(&format!("decode {}", client(method, method))).records());
    }

    fixture.replay(&format!("{} --format json", client("scram", "json"))).assert_exit_code(0);
    fixture.check(&broker.records("json"));
    fixture.check(&fixture.run_shell(&format!("kcat -C -e -q -b {} -t json", broker.address())).records());

    let wrong = fixture.replay(&format!("{} -X sasl.password=hunter2", client("scram", "json"))).assert_exit_code(1);
    assert!(!wrong.assert_stderr_contains("uthentication").stderr.contains("hunter2"));
    fixture
        .replay(&format!("{} -X sasl.username=unauthorized", client("plain", "json")))
        .assert_exit_code(1)
        .assert_stderr_contains("not authorised");

    broker.create_topic("narrow", &["max.message.bytes=2000"]);
    fixture.replay(&client("scram", "narrow")).assert_exit_code(1).assert_stderr_contains("too large");
    broker.create_topic("configured", &["max.message.bytes=2000"]);
    fixture.replay(&format!("{} -X message.max.bytes=2000", client("scram", "configured"))).assert_exit_code(0);
    fixture.check(&broker.records("configured"));
}
