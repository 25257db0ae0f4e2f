//! What version 1 of each stored format looks like. Later releases must still open these files: never change them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tapline_exporter::kafka::MockBroker;
use tapline_exporter::{Config, Exporter, Format, KafkaConfig, Mode, SpoolConfig};
use tapline_kafka::rdkafka::message::{Header, OwnedHeaders};
use tapline_kafka::rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tapline_record::RecordType;
use tempfile::TempDir;

use crate::support::{ProcessOutput, build_command, parse_json_lines, run_command};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn sort_records(mut records: Vec<Value>) -> Vec<Value> {
    records.sort_by_key(Value::to_string);
    records
}

/// Every fixture holds these: a capture of generated traffic. The message's value is `records.pb`.
fn read_expected_records() -> Vec<Value> {
    let records = parse_json_lines(&fs::read_to_string(get_fixture_path("records.json")).unwrap());
    assert!(RecordType::ALL.iter().take(7).all(|kind| records.iter().any(|record| record["type"] == kind.name())));
    sort_records(records)
}

fn decode(kafka: &MockBroker) -> ProcessOutput {
    run_command(&mut build_command([
        "decode",
        "--kafka",
        kafka.settings().brokers(),
        "--topic",
        kafka.settings().topic(),
    ]))
}

#[test]
fn record_files_are_read_and_can_be_appended_to() {
    let directory = TempDir::new().unwrap();
    run_command(build_command(["generate", "--packets", "100", "--output", "more.pcap"]).current_dir(&directory))
        .assert_exit_code(0);
    for (name, format) in [("records.json", "json"), ("records.pb", "protobuf"), ("records.pb.zst", "protobuf")] {
        let path = directory.path().join(name);
        fs::copy(get_fixture_path(name), &path).unwrap();
        let read = || match format {
            "json" => parse_json_lines(&fs::read_to_string(&path).unwrap()),
            _ => run_command(build_command(["decode"]).arg(&path)).records(),
        };
        let old = read();
        assert_eq!(sort_records(old.clone()), read_expected_records(), "{name}");
        run_command(
            build_command(["replay", "more.pcap", "--output", name, "--format", format]).current_dir(&directory),
        )
        .assert_exit_code(0);
        assert!(read().strip_prefix(&old[..]).is_some_and(|new| !new.is_empty()), "{name}");
    }
}

#[test]
fn a_kafka_message_is_read_and_its_duplicate_is_detected() {
    let kafka = MockBroker::start().unwrap();
    let (settings, headers) = (kafka.settings(), fs::read_to_string(get_fixture_path("message.headers")).unwrap());
    let headers = headers.lines().map(|line| line.split_once('=').unwrap());
    let headers = headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
    let (producer, value) =
        (settings.client_config(&[]).create().unwrap(), fs::read(get_fixture_path("records.pb")).unwrap());
    for _ in 0..2 {
        let message = BaseRecord::to(settings.topic()).key("00").payload(&value).headers(headers.clone());
        <BaseProducer>::send(&producer, message).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
    assert_eq!(
        sort_records(decode(&kafka).assert_stderr_contains("skipped 1 duplicate").records()),
        read_expected_records()
    );
}

#[test]
fn a_spool_is_decoded_and_drained() {
    let (kafka, directory) = (MockBroker::start().unwrap(), TempDir::new().unwrap());
    let segments = Vec::from_iter(fs::read_dir(get_fixture_path("spool")).unwrap().map(|file| file.unwrap().path()));
    assert_eq!(
        sort_records(run_command(build_command(["decode"]).arg(get_fixture_path("spool"))).records()),
        read_expected_records()
    );

    // The second time, every message must have the identity that it had the first.
    for _ in 0..2 {
        segments.iter().for_each(|path| _ = fs::copy(path, directory.path().join(path.file_name().unwrap())).unwrap());
        let spool = Some(SpoolConfig { directory: directory.path().into(), max_bytes: 1 << 20 });
        let sink = KafkaConfig { settings: kafka.settings(), spool, format: Format::Protobuf };
        let totals = Exporter::start(Config::new(Mode::Live, sink)).unwrap().finish(None);
        assert_eq!(
            (totals.drained, totals.damaged_bytes, totals.spool_bytes),
            (read_expected_records().len() as u64, 0, 0)
        );
    }
    assert_eq!(sort_records(decode(&kafka).records()), read_expected_records());
}
