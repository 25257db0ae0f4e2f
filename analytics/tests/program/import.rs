//! Importing the probes' files.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tapline_analytics_ingest::files::{EndOfFile, ImportSummary, Importer};
use tapline_analytics_ingest::records;
use tapline_analytics_store::{Location, Store};
use tapline_record::{Field, JsonEncoder, List, Record, RecordType, Timestamp, Type};

use crate::support::{START, StoreFixture, build_request, format_time, parse_json_lines, to_json_lines};

/// Imports in this process, without running the jobs.
pub fn import_content(fixture: &StoreFixture, content: impl AsRef<[u8]>) -> anyhow::Result<ImportSummary> {
    fixture.write("input", content);
    load_file(fixture, &fixture.path("input"))
}

pub fn load_file(fixture: &StoreFixture, path: &Path) -> anyhow::Result<ImportSummary> {
    let runtime = tokio::runtime::Runtime::new()?;
    let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), true)?, 32 << 20)?;
    let table_writer = runtime.block_on(records::open_writer(&store))?;
    Importer::open(&table_writer, Arc::new(records::RecordFileReader), runtime.handle())?
        .import(&[path.into()])?
        .remove(0)
}

fn format_records(numbers: std::ops::Range<i64>) -> String {
    to_json_lines(&numbers.map(|number| build_request(number % 60, &number.to_string())).collect::<Vec<_>>())
}

fn create_full_record() -> Record<'static> {
    let mut record = Record::new(RecordType::Dns, Timestamp::from_micros(START as u64 * 1_000_000 + 123_456));
    for &field in &Field::ALL[2..] {
        use tapline_record::Value::*;
        let value = match field.value_type() {
            Type::Address if field == Field::ClientIp => Address("10.0.200.3".parse().unwrap()),
            Type::Address => Address("2001:db8::1".parse().unwrap()),
            Type::U16 => U16(u16::MAX),
            Type::U64 => U64(i64::MAX as u64),
            Type::Bool => Bool(true),
            Type::List => List(self::List::from_lines("h2\nhttp/1.1")),
            _ => Text("\"é\\\u{1b}"),
        };
        assert!(record.set(field, value));
    }
    record
}

#[test]
fn every_field_round_trips_and_counts_once_in_both_formats() {
    let (record, mut json, mut protobuf) = (create_full_record(), Vec::new(), Vec::new());
    JsonEncoder::default().encode(&record, &mut json);
    record.encode_protobuf(&mut protobuf);
    let fixture = StoreFixture::new(&[]);
    import_content(&fixture, &json).unwrap();
    import_content(&fixture, &protobuf).unwrap();
    assert_eq!(fixture.query("SELECT * EXCEPT (correction_key) FROM records"), parse_json_lines(&json));
    let fixture = StoreFixture::new(&[]);
    import_content(&fixture, &protobuf).unwrap();
    assert_eq!(fixture.query("SELECT * EXCEPT (correction_key) FROM records"), parse_json_lines(&json));
}

#[test]
fn a_file_counts_once_however_it_is_truncated_or_encoded() {
    let (fixture, text) = (StoreFixture::new(&[]), format_records(0..100));
    let count_added = |content: &[u8]| import_content(&fixture, content).unwrap().added;
    let offset = format_records(0..40).len();
    assert_eq!(
        import_content(&fixture, &text[..offset - 9]).unwrap(),
        ImportSummary { added: 39, ending: EndOfFile::Truncated, ..ImportSummary::default() }
    );
    assert_eq!(count_added(&text.as_bytes()[..offset - 1]), 1);
    assert_eq!(count_added(text.as_bytes()), 60);
    assert_eq!(count_added(text.as_bytes()), 0);
    assert_eq!(count_added(format_records(0..40).as_bytes()), 0);
    assert_eq!(count_added(text.replace('\n', "\r\n\r\n").as_bytes()), 0);

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    assert_eq!(count_added(&gzip.finish().unwrap()), 0);
    let frames = [&text[..offset], &text[offset..]].map(|part| zstd::encode_all(part.as_bytes(), 1).unwrap());
    assert_eq!(
        import_content(&fixture, frames.concat()).unwrap(),
        ImportSummary { known: 100, ..ImportSummary::default() }
    );
    assert_eq!(
        count_added(&format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
        0
    );
    assert_eq!(
        count_added(format!("\u{feff}\r\n{}", format_records(100..103).replace('\n', "\r\n\r\n")).as_bytes()),
        3
    );
    assert_eq!(fixture.query_csv("SELECT count(*), count(DISTINCT subscriber) FROM records"), "103,103");
}

#[test]
fn extracts_and_concatenations_add_only_new_records() {
    let (fixture, first, second) = (StoreFixture::new(&[]), format_records(0..100), format_records(100..200));
    import_content(&fixture, &first).unwrap();
    import_content(&fixture, &second).unwrap();
    let every_third: String = first.split_inclusive('\n').step_by(3).collect();
    let reversed: String = second.split_inclusive('\n').rev().collect();
    for (copy, added, known) in [
        (format_records(99..100), 0, 1),
        (format_records(0..71), 0, 71),
        (every_third, 0, 34),
        (reversed, 0, 100),
        (first.clone() + &second, 0, 200),
        (format_records(150..300), 100, 50),
    ] {
        assert_eq!(import_content(&fixture, copy).unwrap(), ImportSummary { added, known, ..ImportSummary::default() });
    }
    assert_eq!(fixture.query_csv("SELECT count(*), count(DISTINCT subscriber) FROM records"), "300,300");

    std::fs::remove_dir_all(fixture.path("store/records")).unwrap();
    assert_eq!(import_content(&fixture, &first).unwrap().added, 100);
}

#[test]
fn a_file_that_repeats_itself_counts_each_record_once() {
    let (large, small, other) = (format_records(0..3000), format_records(3000..3003), format_records(4000..4010));
    let fixture = StoreFixture::new(&[]);
    for (parts, added, known) in
        [(&[&large, &large][..], 3000, 3000), (&[&other, &small, &small, &small, &other], 13, 16)]
    {
        let summary = import_content(&fixture, parts.iter().map(|part| part.as_str()).collect::<String>()).unwrap();
        assert_eq!((summary.added, summary.known), (added, known));
    }
    // Equal records that follow each other are pipelined requests.
    assert_eq!(import_content(&fixture, format_records(5000..5001).repeat(7)).unwrap().added, 7);
}

pub fn build_session(seconds: i64, subscriber: &str, addresses: &[&str]) -> Value {
    json!({"type": "session", "time": format_time(seconds), "event": "start", "subscriber": subscriber, "addresses": addresses})
}

#[test]
fn session_history_has_each_address_once_and_is_filled_from_an_older_store() {
    let fixture = StoreFixture::new(&[]);
    let records = [
        build_session(0, "a", &["10.0.0.1", "2001:db8::/56"]),
        build_request(1, "a"),
        build_session(2, "b", &["203.0.113.1:1024-2047"]),
        build_session(3, "c", &[]),
    ];
    let query_history =
        || fixture.query_csv("SELECT subscriber, address, address_index FROM session_history ORDER BY time, 3");
    let expected = "a,10.0.0.1,0 a,2001:db8::/56,1 b,203.0.113.1,0 c,,0";
    import_content(&fixture, to_json_lines(&records[1..3])).unwrap();
    import_content(&fixture, to_json_lines(&records)).unwrap();
    assert_eq!(query_history(), expected);
    std::fs::remove_dir_all(fixture.path("store/session_history")).unwrap();
    import_content(&fixture, "").unwrap();
    assert_eq!(query_history(), expected);
}

#[test]
fn stored_count_of_a_record_is_its_highest_count_in_any_file() {
    let (fixture, mut random, mut expected) = (StoreFixture::new(&[]), fastrand::Rng::with_seed(3), [0; 12]);
    let mut numbers = Vec::new();
    for _ in 0..12 {
        // Half of the files are the previous one with more records.
        numbers.truncate(if random.bool() { 0 } else { usize::MAX });
        numbers.extend((0..random.usize(1..8)).map(|_| random.usize(..expected.len())));
        let old_total: usize = expected.iter().sum();
        for (number, count) in expected.iter_mut().enumerate() {
            *count = numbers.iter().filter(|&&other| other == number).count().max(*count);
        }
        let records: Vec<_> =
            numbers.iter().map(|&number| build_request(number as i64 / 2 * 40, &number.to_string())).collect();
        assert_eq!(
            import_content(&fixture, to_json_lines(&records)).unwrap().added,
            expected.iter().sum::<usize>() - old_total
        );
    }
    assert_eq!(fixture.query_csv("SELECT count(*) FROM records"), expected.iter().sum::<usize>().to_string());
}

#[test]
fn overlapping_files_in_one_command_count_once() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("all", format_records(0..30));
    fixture.write("tail", format_records(20..35));
    assert!(fixture.run_with_status(0, &["import", "all", "tail"]).contains("tail: 5 rows added; 10 were imported"));
    assert_eq!(fixture.query_csv("SELECT requests FROM usage_1d WHERE dimension = 'all'"), "35");
}

#[test]
fn records_of_a_version_1_store_are_recognised() {
    let fixture = StoreFixture::new(&[]);
    let archive = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-v1.tar.gz")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(fixture.path("")).unwrap();
    let summary = import_content(
        &fixture,
        to_json_lines(&[build_request(7200, "file50"), build_request(0, "kafka0"), build_request(0, "new")]),
    )
    .unwrap();
    assert_eq!((summary.added, summary.known), (1, 2));
}

#[test]
fn count_with_a_zero_fraction_is_accepted() {
    let fixture = StoreFixture::new(&[]);
    let format_flow = |bytes| format!(r#"{{"type":"flow","time":"2026-03-01T00:00:00Z","bytes_up":{bytes}}}"#);
    let summary =
        import_content(&fixture, ["10.0", "2e3", "10.5", "-1.0", "1e18"].map(format_flow).join("\n")).unwrap();
    assert_eq!((summary.added, summary.unreadable), (2, 3));
    assert_eq!(fixture.query_csv("SELECT bytes_up FROM records ORDER BY 1"), "10 2000");
}

#[test]
fn rejected_rows_mark_loss_in_their_windows() {
    let (fixture, mut dated) = (StoreFixture::new(&[]), build_request(310, "x"));
    dated["status"] = json!("x");
    let records = [
        build_request(0, "a"),
        dated,
        build_request(320, "a"),
        build_request(610, "a"),
        build_request(900, "a"),
        json!("junk"),
        build_request(910, "a"),
    ];
    fixture.write("input", to_json_lines(&records));
    fixture.run_with_status(1, &["import", "input"]);
    let loss = fixture.query_csv("SELECT loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    assert_eq!(loss, "false true false true");
}

#[test]
fn record_dated_in_the_future_closes_no_window() {
    let (fixture, now) = (StoreFixture::new(&[]), chrono::Utc::now().timestamp() - START);
    fixture.import(&[
        build_request(now - 3600, "a"),
        build_request(now + 20 * 3600, "b"),
        build_request(now + 365 * 86_400, "c"),
    ]);
    assert_eq!(fixture.query_csv("SELECT count(*) FROM records"), "3");
    assert_eq!(fixture.query_csv("SELECT DISTINCT provisional FROM usage_5m"), "true");
}

#[test]
fn a_growing_protobuf_file_adds_only_its_tail() {
    let (fixture, mut bytes) = (StoreFixture::new(&[]), Vec::new());
    (0..50)
        .for_each(|seconds| Record::new(RecordType::Flow, Timestamp::from_secs(seconds)).encode_protobuf(&mut bytes));
    let added = [1, 13, 14, 100, 333, bytes.len()]
        .map(|length| import_content(&fixture, &bytes[..length]).map_or(0, |done| done.added));
    assert_eq!(added, [0, 1, 0, 7, 19, 23]);
}

#[test]
fn imports_that_race_store_each_record_once() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("large", format_records(0..20_000) + "junk\n");
    let added: usize = std::thread::scope(|scope| {
        let imports = [(); 3].map(|()| scope.spawn(|| load_file(&fixture, &fixture.path("large")).unwrap().added));
        imports.into_iter().map(|import| import.join().unwrap()).sum()
    });
    assert_eq!(added, 20_000);
    assert_eq!(fixture.query_csv("SELECT count(*), count(DISTINCT subscriber) FROM records"), "20000,20000");
    assert_eq!(fixture.query_csv("SELECT position FROM set_aside"), "20001");
}

#[test]
fn unreadable_rows_are_set_aside_once_with_their_reasons() {
    let fixture = StoreFixture::new(&[]);
    let create_record_with = |field: &str, value: Value| {
        let mut record = build_request(0, "a");
        record[field] = value;
        record
    };
    let rows = [
        create_record_with("new_field", json!([1])),
        create_record_with("time", json!("soon")),
        create_record_with("bytes_up", json!(u64::MAX)),
        create_record_with("status", json!("x")),
    ];
    let content = [to_json_lines(&rows).as_bytes(), b"\xff\n", format_records(0..1).as_bytes()].concat();
    fixture.write("input", &content);
    assert!(fixture.run_with_status(1, &["import", "input"]).contains("2 rows added; 4 set aside"));
    assert!(fixture.import_bytes(&content).contains("0 rows added"));
    let rejects = fixture.query("SELECT position, reason FROM set_aside ORDER BY 1");
    assert_eq!(rejects.len(), 4);
    for (reject, (line, word)) in rejects.iter().zip([(2, "`time`"), (3, "`bytes_up`"), (4, "`status`"), (5, "UTF-8")])
    {
        assert!(reject["position"] == line && reject["reason"].as_str().unwrap().contains(word), "{reject}");
    }

    fixture.write("other.csv", "a,b\n1,2\n");
    let stderr = fixture.run_with_status(1, &["import", "other.csv", "missing"]);
    assert!(stderr.contains("other.csv: it holds no record") && stderr.contains("cannot import missing"), "{stderr}");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&fixture.path("store")), mode(&fixture.list_parquet_files("records")[0])), (0o700, 0o600));
}

#[test]
fn queries_only_read_and_text_stays_text() {
    let fixture = StoreFixture::new(&[]);
    assert!(fixture.run_with_status(1, &["query", "SELECT 1"]).contains("there is no store at store"));
    import_content(&fixture, to_json_lines(&[build_request(0, "=1+1\u{1b}[2J")])).unwrap();
    assert_eq!(fixture.query_csv("SELECT subscriber, -1 FROM records"), "'=1+1\\u{1b}[2J,-1");
    assert!(!fixture.get_stdout(&["query", "SELECT subscriber FROM records"]).contains('\u{1b}'));
    assert_eq!(
        fixture.get_stdout(&["query", "--format", "csv", "SELECT host FROM records WHERE time < '2020-01-01'"]),
        "host\n"
    );
    for sql in [
        "COPY records TO 'out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'input'",
        "SELECT * FROM 'input'",
        "DELETE FROM records",
    ] {
        fixture.run_with_status(1, &["query", sql]);
    }
    assert!(!fixture.path("out.csv").exists());
}
