//! Stores that earlier releases wrote. Each must open with all its data, and resume from its stored positions.
//!
//! A fixture is never changed.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use flate2::read::GzDecoder;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;
use tapline_kafka::{DEFAULT_TOPIC, MessageHeaders, MessageId};
use tapline_record::Format;

use crate::import::{build_session, import_content};
use crate::support::{ChildProcess, START, StoreFixture, build_request, check_equal, to_json_lines, wait_until};
use crate::usage::check_usage;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-v1.tar.gz");
/// Stands in a fixture for the id of the Kafka cluster, which is another in each run.
const CLUSTER: &str = "ID-OF-THE-CLUSTER";
const TOTAL: &str = "-- every: 1h\n-- input: meter\n-- previous: n BIGINT\n\
    SELECT sum(n) AS n FROM (SELECT n FROM meter UNION ALL SELECT n FROM previous)";
const METER: &str =
    "format = 'delimited'\ncolumns = [{ name = 'time', type = 'time' }, { name = 'n', type = 'integer' }]";
const INDIA: i64 = 19_800;

fn requests(prefix: &str, count: i64) -> Vec<Value> {
    (0..count).map(|number| build_request(number % 3 * 3600, &format!("{prefix}{number}"))).collect()
}

fn readings(hours: i64) -> String {
    (0..hours)
        .fold(format!("time,n\n{START},bad\n"), |text, hour| text + &format!("{},{}\n", START + hour * 3600, hour + 1))
}

fn replace_in_logs(directory: &Path, from: &str, to: &str) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            replace_in_logs(&path, from, to);
        } else if path.extension().is_some_and(|extension| extension == "json") {
            fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
        }
    }
}

/// A record with a `sequence` is known by its id, and any other by its offset.
fn send(producer: &BaseProducer, record: &Value, sequence: Option<u64>) {
    let text = record.to_string();
    let mut message = BaseRecord::<(), _>::to(DEFAULT_TOPIC).payload(&text).timestamp(START * 1000);
    let headers = |sequence| MessageHeaders { format: Format::Json, id: MessageId { stream: 7, sequence } };
    message.headers = sequence.map(|sequence| headers(sequence).encode());
    producer.send(message).map_err(|(error, _)| error).unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
}

#[test]
fn a_store_of_format_1_opens_with_all_data_and_resumes() {
    let fixture = StoreFixture::new(&["--jobs", "jobs", "--keep-replaced", "0s"]);
    fixture.write("jobs/total.sql", TOTAL);
    fixture.write("meter.toml", METER);
    let brokers = MockCluster::new(1).unwrap();
    brokers.create_topic(DEFAULT_TOPIC, 1, 1).unwrap();
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers.bootstrap_servers()).create().unwrap();
    let cluster = producer.client().fetch_cluster_id(Duration::from_secs(60)).unwrap();
    let (imported, sent) = (requests("file", 120), requests("kafka", 4));
    send(&producer, &sent[0], None);
    send(&producer, &sent[1], Some(0));
    let archive = |fixture: &StoreFixture, records: &[Value]| {
        let _running = ChildProcess::start(&mut fixture.command(&["run", "--kafka", &brokers.bootstrap_servers()]));
        wait_until(|| check_equal(fixture.query_csv("SELECT count(*) FROM records"), records.len().to_string()));
    };
    let import_readings = |fixture: &StoreFixture, hours| {
        fixture.write("meter.csv", readings(hours));
        fixture.run_with_status(0, &["import", "--stream", "meter.toml", "meter.csv"])
    };

    let old = [&imported[..110], &sent[..2]].concat();
    tar::Archive::new(GzDecoder::new(File::open(VERSION_1).unwrap())).unpack(fixture.path("")).unwrap();
    replace_in_logs(&fixture.path("store"), CLUSTER, &cluster);
    assert!(fixture.path("store/records/_tapline").exists());
    check_usage(&fixture, &old, INDIA).unwrap();
    let totals = || fixture.query_csv("SELECT n FROM total ORDER BY window_start");
    assert_eq!((&*totals(), &fixture.get_job_status("total")["state"]), ("1 3 6", &"current".into()));

    let results = fixture.list_parquet_files("total");
    assert!(import_readings(&fixture, 3).contains("0 rows added; 4 were imported before"));
    assert_eq!(fixture.list_parquet_files("total"), results, "a job that was up to date has run again");
    assert!(import_readings(&fixture, 4).contains("1 rows added"));
    assert_eq!(
        (&*totals(), &*fixture.query_csv("SELECT source, position FROM set_aside")),
        ("1 3 6 10", "meter.csv,2")
    );

    assert!(fixture.import(&imported).contains("10 rows added; 110 were imported before"));
    send(&producer, &sent[1], Some(0));
    send(&producer, &sent[2], Some(1));
    send(&producer, &sent[3], None);
    let all = [imported, sent].concat();
    archive(&fixture, &all);
    fixture.import(&[]);
    check_usage(&fixture, &all, INDIA).unwrap();
    fixture.run_with_status(0, &["verify"]);
}

#[test]
fn a_store_of_format_1_gains_checksums_and_keeps_a_customised_table() {
    let fixture = StoreFixture::new(&[]);
    tar::Archive::new(GzDecoder::new(File::open(VERSION_1).unwrap())).unpack(fixture.path("")).unwrap();
    fixture.run_with_status(0, &["verify"]);
    // Any other fingerprint means that other SQL computed the table.
    let replace_fingerprints = |from, to| replace_in_logs(&fixture.path("store/usage_1d"), from, to);
    replace_fingerprints("\"fingerprint\":\"", "\"fingerprint\":\"custom");
    fixture.write("empty", "");
    assert!(fixture.run_with_status(2, &["import", "empty"]).contains("usage_1d was not computed by the built-in SQL"));
    replace_fingerprints("\"fingerprint\":\"custom", "\"fingerprint\":\"");
    fixture.import(&[]);

    for path in fixture.list_parquet_files("meter") {
        let mut content = fs::read(&path).unwrap();
        content[30] ^= 1;
        fs::write(path, content).unwrap();
    }
    assert!(fixture.run_with_status(1, &["query", "SELECT n FROM meter"]).contains("checksum does not match"));
}

#[test]
fn records_gain_the_columns_that_a_later_release_adds() {
    let fixture = StoreFixture::new(&["--keep-replaced", "0s"]);
    let earlier =
        "format = 'csv'\ncolumns = [{ name = 'subscriber' }, { name = 'time', type = 'time' }, { name = 'type' }]";
    fixture.write("earlier.toml", earlier);
    fixture.write("earlier.csv", format!("subscriber,time,type\nold,{START},tls\n"));
    fixture.run_with_status(0, &["import", "--stream", "earlier.toml", "earlier.csv"]);
    fs::create_dir(fixture.path("few")).unwrap();
    fs::rename(fixture.path("store/earlier"), fixture.path("few/records")).unwrap();
    fs::remove_dir_all(fixture.path("store")).unwrap();
    fs::rename(fixture.path("few"), fixture.path("store")).unwrap();

    fixture.import(&[build_request(1, "new")]);
    fixture.import(&[build_request(7200, "later")]);
    assert_eq!(fixture.list_parquet_files("records").len(), 2, "the old file and a new one are merged");
    let rows = fixture.query_csv("SELECT subscriber, type, domain FROM records ORDER BY time");
    assert_eq!(rows, "old,tls, new,http,example.com later,http,example.com");
    assert_eq!(fixture.query_csv("SELECT users, domains FROM usage_1d WHERE dimension = 'all'"), "3,1");
}

/// The fixture has `records` and `session_history`, with a manifest, a saved snapshot and commits after it.
#[test]
fn a_store_of_format_2_opens_with_all_data() {
    let fixture = StoreFixture::new(&[]);
    let archive = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-v2.tar.gz")).unwrap();
    tar::Archive::new(GzDecoder::new(archive)).unpack(fixture.path("")).unwrap();
    fixture.run_with_status(0, &["verify"]);
    let records = [build_request(3600, "s1"), build_session(0, "s0", &["10.0.0.1"]), build_request(0, "new")];
    let summary = import_content(&fixture, to_json_lines(&records)).unwrap();
    assert_eq!((summary.added, summary.known), (1, 2));
    let sql = "SELECT count(subscriber), (SELECT string_agg(address, ' ') FROM session_history) FROM records";
    assert_eq!(fixture.query_csv(sql), "3019,10.0.0.1");
}
