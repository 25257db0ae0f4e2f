//! `export` and `erase`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use crate::lookup::{build_flow, build_session, with_fields};
use crate::support::{ChildProcess, StoreFixture, find_free_port, parse_json_lines, run_command, to_json_lines};

const NAME: &str = "ann@isp.example";
const MSISDN: &str = "15550100001";
const IMSI: &str = "001010000000001";
const MAC: &str = "02:00:5e:10:00:01";
const SHARED_IMEI: &str = "490154203237518";
/// What only this subscriber's rows have.
const SECRETS: [&str; 8] =
    [NAME, MSISDN, IMSI, MAC, "02-00-5E-10-00-01", "private.example", "inbound.example", "10.9.9.9"];

fn build_records() -> Vec<Value> {
    let identities = || json!({"subscriber": NAME, "msisdn": MSISDN, "imsi": IMSI, "imei": SHARED_IMEI});
    let as_dhcp = json!({"source": "dhcp", "mac": MAC, "session_id": "d1"});
    let mention = json!({"type": "http", "subscriber": "joann@isp.example", "path": format!("/ue/imsi-{IMSI}/x")});
    vec![
        with_fields(with_fields(build_session(0, "start", NAME, "10.9.9.9"), identities()), json!({"mac": MAC})),
        with_fields(build_session(1, "start", MAC, "10.9.9.9"), as_dhcp),
        build_session(15, "update", NAME, "10.9.9.9"),
        // Reconciliation names this one.
        build_flow(5, "10.9.9.9", json!({"resolved_host": "private.example"})),
        build_flow(10, "10.9.9.9", identities()),
        build_flow(4000, "10.9.9.9", json!({"unconfirmed_subscriber": NAME})),
        build_flow(20, "10.0.0.2", json!({"subscriber": "joann@isp.example", "imei": SHARED_IMEI})),
        build_flow(30, "10.0.0.2", mention),
        json!({"type": "flow", "time": "never", "msisdn": MSISDN}),
        json!({"type": "flow", "time": "never", "subscriber": "joann@isp.example"}),
    ]
}

fn create_store() -> StoreFixture {
    let fixture = StoreFixture::new(&["--jobs=jobs", "--keep-replaced=1d"]);
    let header = "-- every: 1h\n-- input: records\n";
    fixture
        .write("jobs/visitors.sql", format!("{header}SELECT subscriber AS who, count(*) AS n FROM records GROUP BY 1"));
    let names = "array_agg(DISTINCT subscriber) AS names, string_agg(DISTINCT subscriber, ' ') AS line";
    fixture.write(
        "jobs/lists.sql",
        format!("{header}SELECT {names} FROM records WHERE type = 'flow' AND subscriber IS NOT NULL"),
    );
    let columns = r#"[{name = "time", type = "time"}, {name = "device"}, {name = "phone", type = "integer"}]"#;
    fixture.write(
        "tickets.toml",
        format!("format = 'delimited'\nmax_age = '36500d'\nindex = ['device']\ncolumns = {columns}"),
    );
    let rows = format!("2026-03-01 00:00,02-00-5E-10-00-01,1\n2026-03-01 00:01,x,{MSISDN}\n2026-03-01 00:02,y,2\n");
    fixture.write("tickets.csv", format!("time,device,phone\n{rows}"));
    fixture.write("input", to_json_lines(&build_records()));
    fixture.run_with_status(1, &["import", "input"]);
    fixture.run_with_status(0, &["import", "--stream", "tickets.toml", "tickets.csv"]);
    fixture
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

/// The file's bytes, followed by its decompressed pages and its decoded rows if it is a Parquet file.
fn read_decompressed(path: &Path) -> String {
    let mut content = fs::read(path).unwrap_or_default();
    if let Some(reader) = File::open(path).ok().and_then(|file| SerializedFileReader::new(file).ok()) {
        for group in (0..reader.num_row_groups()).map(|index| reader.get_row_group(index).unwrap()) {
            for page in (0..group.num_columns()).flat_map(|index| group.get_column_page_reader(index).unwrap()) {
                content.extend_from_slice(page.unwrap().buffer());
            }
        }
        reader.into_iter().for_each(|row| content.extend(row.unwrap().to_string().bytes()));
    }
    String::from_utf8_lossy(&content).replace("joann@isp.example", "")
}

/// Each secret that the store has, with a file that has it.
fn find_secrets(fixture: &StoreFixture) -> Vec<(&'static str, PathBuf)> {
    let files: Vec<_> =
        list_files(&fixture.path("store")).into_iter().map(|path| (read_decompressed(&path), path)).collect();
    let find_secret =
        |secret| files.iter().find(|(content, _)| content.contains(secret)).map(|(_, path)| (secret, path.clone()));
    SECRETS.into_iter().filter_map(find_secret).collect()
}

#[test]
fn erase_leaves_no_byte_of_what_export_shows_and_import_does_not_bring_it_back() {
    let fixture = create_store();
    let inbound_fields = json!({"server_ip": "10.9.9.9", "resolved_host": "inbound.example"});
    fixture.import(&[build_flow(12, "192.0.2.7", inbound_fields), build_flow(12, "10.0.0.3", json!({}))]);
    let files = fixture.list_parquet_files("records");
    let has_both_subscribers =
        |path: &&PathBuf| [NAME, "10.0.0.2"].iter().all(|text| read_decompressed(path).contains(text));
    let copy = fs::read(files.iter().find(has_both_subscribers).unwrap()).unwrap();
    fixture.write("store/records/_damaged/1-copy.parquet", &copy);
    fixture.write("store/records/_damaged/2-truncated.parquet", [&copy[..copy.len() / 2], NAME.as_bytes()].concat());
    fixture.write("store/records/2026-03-01/0000-orphan.parquet", &copy);
    // The replaced file in which this row has no subscriber is still there.
    let unattributed = fixture.list_parquet_files("records").into_iter().find(|path| {
        let content = read_decompressed(path);
        content.contains("inbound.example") && !content.contains(NAME)
    });
    fixture.write("store/records/_damaged/3-unattributed.parquet", fs::read(unattributed.unwrap()).unwrap());
    assert_eq!(find_secrets(&fixture).len(), SECRETS.len());

    let export = fixture.get_stdout(&["export", "--subscriber", NAME]);
    let count_rows =
        |table: &str| parse_json_lines(export.as_bytes()).iter().filter(|line| line["table"] == table).count();
    assert_eq!(
        ["records", "tickets", "set_aside", "visitors", "usage_1h"].map(count_rows),
        [7, 2, 1, 2, 0],
        "{export}"
    );
    assert!(SECRETS.iter().all(|secret| export.contains(secret)) && !export.contains("joann"), "{export}");

    let select_usage = || fixture.query_csv("SELECT * FROM usage_1d ORDER BY dimension, value");
    let usage = select_usage();
    let refusal = fixture.run_with_status(1, &["erase", "--subscriber", NAME]);
    assert!(refusal.contains("records: 8 rows") && refusal.contains(SHARED_IMEI), "{refusal}");
    assert_eq!(find_secrets(&fixture).len(), SECRETS.len());
    fixture.write("response", "y\n");
    run_command(
        0,
        fixture.command(&["erase", "--subscriber", NAME]).stdin(File::open(fixture.path("response")).unwrap()),
    );
    assert_eq!(find_secrets(&fixture), []);

    fixture.import(&[]);
    assert_eq!(select_usage(), usage);

    // In another order, the file is not recognised by its receipt.
    fixture.write("input", to_json_lines(&build_records().into_iter().rev().collect::<Vec<_>>()));
    let log = fixture.run_with_status(1, &["import", "input"]);
    assert!(
        log.contains(": 0 rows added; 2 were imported before; 7 dropped because") && log.contains("; 1 set aside"),
        "{log}"
    );
    assert_eq!(find_secrets(&fixture), []);
    let others =
        fixture.query_csv("SELECT subscriber, imei, path FROM records WHERE client_ip <> '10.0.0.3' ORDER BY time");
    assert_eq!(others, format!("joann@isp.example,{SHARED_IMEI}, joann@isp.example,,/ue/imsi-[erased]/x"));
    assert_eq!(fixture.query_csv("SELECT device FROM tickets"), "y");
    assert!(read_decompressed(&fixture.path("store/records/_damaged/1-copy.parquet")).contains(SHARED_IMEI));
    assert!(read_decompressed(&fixture.path("store/records/_damaged/3-unattributed.parquet")).contains("10.0.0.3"));

    fixture.get_stdout(&["verify"]);

    // Later traffic is new data.
    let now = tapline_analytics_store::time::rfc3339(tapline_analytics_store::time::now());
    fixture.import(&[build_flow(0, "10.9.9.9", json!({"time": now, "subscriber": NAME}))]);
    assert_eq!(fixture.query_csv(&format!("SELECT count(*) FROM records WHERE subscriber = '{NAME}'")), "1");
}

#[test]
fn interrupted_erasure_completes_beside_run() {
    let fixture = create_store();
    let erase_arguments = ["erase", "--subscriber", NAME, "--yes"];
    // A new job keeps `run` busy with the subscriber's rows.
    fixture.write("jobs/copies.sql", "-- every: 1m\n-- input: records\nSELECT subscriber, imsi FROM records");
    let listen = format!("127.0.0.1:{}", find_free_port());
    let daemon = ChildProcess::start(&mut fixture.command(&["run", "--listen", &listen]));
    let erasure = ChildProcess::start(fixture.command(&erase_arguments).stderr(Stdio::null()));
    for _ in (0..60_000).take_while(|_| fixture.list_parquet_files("erasures").is_empty()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(erasure);
    fixture.get_stdout(&erase_arguments);
    drop(daemon);
    fixture.import(&[]);
    assert_eq!(find_secrets(&fixture), []);
    assert_eq!(fixture.query_csv("SELECT count(subscriber) FROM copies"), "2");
    fixture.get_stdout(&["verify"]);
}

#[test]
fn erase_includes_the_dhcp_name_of_a_line_that_no_other_account_has_used() {
    let build_lease = |seconds, line, address| {
        let fields = json!({"source": "dhcp", "session_id": format!("lease-{seconds}")});
        with_fields(build_session(seconds, "start", line, address), fields)
    };
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[
        build_session(0, "start", "ann", "10.0.0.1"),
        build_lease(1, "line1", "10.0.0.1"),
        build_session(100, "start", "bob", "10.0.0.2"),
        build_lease(101, "line2", "10.0.0.2"),
        build_session(200, "start", "cat", "10.0.0.3"),
        build_lease(201, "line2", "10.0.0.3"),
        // A later holder of the first address.
        build_lease(900, "line4", "10.0.0.1"),
    ]);
    fixture.run_with_status(0, &["erase", "--subscriber", "ann", "--yes"]);
    let report = fixture.get_stdout(&["erase", "--subscriber", "bob", "--yes"]);
    assert!(report.contains("another subscriber has had line2 too"), "{report}");
    assert_eq!(fixture.query_csv("SELECT subscriber FROM records ORDER BY time"), "line2 cat line2 line4");
}
