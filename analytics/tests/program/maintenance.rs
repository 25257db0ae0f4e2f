//! Compaction, retention and checkpoints.

use std::sync::Arc;

use tapline_analytics_ingest::files::Importer;
use tapline_analytics_ingest::receipts::{self, IdempotencyLog};
use tapline_analytics_ingest::records;
use tapline_analytics_ingest::streams::{Stream, StreamFileReader, StreamWriter};
use tapline_analytics_store::time::{self, DAY};
use tapline_analytics_store::{Location, Store};

use crate::import::{build_session, import_content, load_file};
use crate::support::{StoreFixture, build_request, to_json_lines};
use crate::usage::{check_usage, generate_traffic};

#[test]
fn small_files_are_merged_and_a_window_inside_a_merged_file_can_run_again() {
    let fixture = StoreFixture::new(&["--keep-replaced", "0s"]);
    let mut records = generate_traffic(1, 330, 0..600);
    records.push(build_request(2 * 3600, "a"));
    let names: Vec<_> = (0..111).map(|number| format!("{number}.json")).collect();
    names.iter().zip(records.chunks(3)).for_each(|(name, records)| fixture.write(name, to_json_lines(records)));
    names[1..].iter().for_each(|name| _ = load_file(&fixture, &fixture.path(name)).unwrap());
    fixture.run_with_status(0, &["import", &names[0]]);
    assert_eq!([fixture.list_parquet_files("records").len(), fixture.list_parquet_files("usage_5m").len()], [2, 1]);
    assert!(fixture.path("store/records/_delta_log/_last_checkpoint").exists());

    assert!(fixture.run_with_status(0, &["import", "7.json"]).contains("0 rows added"));
    records.push(build_request(1, "late"));
    fixture.import(&records[records.len() - 1..]);
    check_usage(&fixture, &records, 0).unwrap();
}

#[test]
fn retention_removes_files_and_no_window_runs_again_without_its_input() {
    let fixture = StoreFixture::new(&["--retain", "records=1d", "--keep-replaced", "0s"]);
    let mut fresh = build_request(0, "fresh");
    fresh["time"] = chrono::Utc::now().to_rfc3339().into();
    fixture.import(&[build_request(0, "a"), build_request(1, "b"), fresh]);
    assert_eq!(
        (fixture.query_csv("SELECT subscriber FROM records"), fixture.list_parquet_files("records").len()),
        ("fresh".into(), 1)
    );

    for table in ["subscribers_1d", "subscriber_parts", "summary_ids"] {
        let sql = format!("SELECT DISTINCT subscriber FROM {table} WHERE subscriber IS NOT NULL");
        assert_eq!(fixture.query_csv(&sql), "fresh", "{table}");
    }

    assert!(
        fixture
            .import(&[build_request(2, "late"), build_request(600, "other window")])
            .contains("retention has removed its input")
    );
    assert_eq!(fixture.query_csv("SELECT users FROM usage_5m WHERE dimension = 'all' ORDER BY window_start"), "2 1 1");
    assert_eq!(fixture.get_job_status("summary_parts")["skipped"], 1);
    let flags = fixture.query_csv("SELECT loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    assert_eq!(flags, "true false false", "only the window that omits a late row has loss");
    assert!(
        fixture.run_with_status(2, &["import", "input", "--retain", "subscribers_1d=2h"]).contains("at least 1day")
    );
    assert!(fixture.run_with_status(2, &["import", "input", "--retain", "recods=2h"]).contains("no table recods"));
}

#[test]
fn a_late_file_counts_after_the_intermediate_tables_have_expired() {
    let fixture = StoreFixture::new(&["--retain", "members_5m=2d,members_1h=7d"]);
    fixture.import(&[
        build_request(0, "a"),
        build_request(300, "b"),
        build_request(3600, "c"),
        build_request(86_400, "next day"),
    ]);
    assert_eq!(fixture.query_csv("SELECT count(*) FROM members_5m"), "0");
    fixture.import(&[build_request(1, "second probe")]);
    let query_users = |table| {
        fixture.query_csv(&format!("SELECT users, loss FROM {table} WHERE dimension = 'all' ORDER BY window_start"))
    };
    assert_eq!(["usage_1h", "usage_1d"].map(query_users), ["3,false 1,false 1,false", "4,false 1,false"]);
    assert_eq!(fixture.query_csv("SELECT count(*) FROM members_5m"), "0");
}

#[test]
fn retention_refuses_an_ambiguous_unit_announces_deletions_and_waits_for_sinks() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "a"), build_request(1, "b")]);
    assert!(fixture.run_with_status(2, &["import", "input", "--retain", "records=6m"]).contains("minutes or months"));
    let sink = format!("records=redis://127.0.0.1:{}", crate::support::find_free_port());
    let stderr = fixture.run_with_status(1, &["import", "input", "--retain", "records=1d", "--sink", &sink]);
    assert!(stderr.contains("will delete 2 of its 2 rows"), "{stderr}");
    assert_eq!(fixture.query_csv("SELECT count(*) FROM records"), "2");
    assert!(fixture.run_with_status(0, &["import", "input", "--retain", "records=1d"]).contains("removed 2 rows"));
}

#[test]
fn a_renamed_column_keeps_its_history_through_compaction() {
    let fixture = StoreFixture::new(&["--keep-replaced", "0s"]);
    let import = |status, time: &str, column: &str, seconds: i64| {
        let columns = format!("[{{ name = '{time}', type = 'time' }}, {{ name = '{column}' }}]");
        fixture.write("meter.toml", format!("format = 'csv'\ntime = '{time}'\ncolumns = {columns}"));
        fixture.write("meter.csv", format!("{time},{column}\n{},v{seconds}\n", crate::support::format_time(seconds)));
        fixture.run_with_status(status, &["import", "--stream", "meter.toml", "meter.csv"])
    };
    import(0, "time", "old", 0);
    import(0, "time", "new", 1);
    import(0, "time", "new", 7200);
    assert_eq!(fixture.list_parquet_files("meter").len(), 2);
    assert_eq!(fixture.query_csv("SELECT old, new FROM meter ORDER BY time"), "v0, ,v1 ,v7200");
    assert!(import(2, "taken", "new", 2).contains("keep that name"));
}

#[test]
fn session_history_has_its_own_retention_and_an_extract_of_expired_records_is_not_stored() {
    let fixture = StoreFixture::new(&[]);
    let import_with_retention = |rules| fixture.run_with_status(0, &["import", "input", "--retain", rules]);
    let records = [build_request(0, "a"), build_session(1, "a", &["10.0.0.1"]), build_request(2, "b")];
    fixture.import(&records);
    import_with_retention("records=1d,session_history=100years");
    assert_eq!(import_content(&fixture, to_json_lines(&records[1..])).unwrap().added, 0);
    let count_rows = || fixture.query_csv("SELECT (SELECT count(*) FROM records) AS a, count(*) FROM session_history");
    assert_eq!(count_rows(), "0,1");
    import_with_retention("records=1d");
    assert_eq!(count_rows(), "0,0");
}

#[test]
fn old_receipts_are_deleted_and_their_files_still_count_once() -> anyhow::Result<()> {
    let fixture = StoreFixture::new(&[]);
    // Long names make the file several batches, each with a receipt.
    let content = to_json_lines(&Vec::from_iter((0..5000).map(|number| build_request(0, &format!("{number:01500}")))));
    import_content(&fixture, &content)?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), false)?, 32 << 20)?;
        let writer = records::open_writer(&store).await?;
        let mut log = IdempotencyLog::open_for_requests(&writer, "stream", "live").await?;
        log.add_request_key(1);
        log.commit("id", &[]).await?;
        let mut row_counts = Vec::new();
        for days in [0, 3, 402] {
            receipts::expire_receipts(&store, &writer.receipts, time::now() + days * DAY).await?;
            row_counts.push(writer.receipts.load_snapshot().await?.row_count());
        }
        // The file's last prefix and its stamp remain.
        assert!(row_counts[0] > 3 && row_counts[1..] == [2, 0], "{row_counts:?}");
        anyhow::Ok(())
    })?;
    assert_eq!(import_content(&fixture, &content)?.added, 0);
    Ok(())
}

#[test]
fn receipts_of_a_stream_expire_after_its_rows_and_those_rows_are_not_stored_again() -> anyhow::Result<()> {
    let fixture = StoreFixture::new(&[]);
    let content = format!("time\n{}\n", time::rfc3339(time::now() - 500 * DAY));
    let runtime = tokio::runtime::Runtime::new()?;
    let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), true)?, 32 << 20)?;
    let import = |name: &str| {
        fixture.write("input", &content);
        fixture.write(&format!("{name}.toml"), "format = 'csv'\ncolumns = [{ name = 'time', type = 'time' }]");
        let stream = Stream::load(&fixture.path(&format!("{name}.toml")), &Default::default())?.remove(0);
        let writer = runtime.block_on(StreamWriter::open(&store, stream.clone()))?.table_writer;
        let mut importer = Importer::open(&writer, Arc::new(StreamFileReader(stream)), runtime.handle())?;
        let summary = importer.import(&[fixture.path("input")])?.remove(0)?;
        anyhow::Ok(((summary.added, summary.known), writer))
    };
    let ((kept_counts, _), (expired_counts, writer)) = (import("kept")?, import("expired")?);
    assert_eq!([kept_counts, expired_counts], [(1, 0); 2]);
    runtime.block_on(async {
        writer.table.expire(&*writer.table.load_snapshot().await?, time::now()).await?;
        for (days, expected_count) in [(399, 2), (402, 1)] {
            receipts::expire_receipts(&store, &writer.receipts, time::now() + days * DAY).await?;
            assert_eq!(writer.receipts.load_snapshot().await?.row_count(), expected_count);
        }
        anyhow::Ok(())
    })?;
    assert_eq!([import("kept")?.0, import("expired")?.0], [(0, 1); 2]);
    Ok(())
}
