//! Stream files that are incomplete, or whose cells are ambiguous on their own.

use std::fs::File;
use std::io::Write;

use crate::support::StoreFixture;

const SELECT_VALUES: &str = "SELECT kwh FROM meter ORDER BY time, kwh";
const SELECT_TIMES: &str = "SELECT to_char(time, '%m-%dT%H:%M') FROM meter ORDER BY kwh";

fn create_fixture(settings: &str, time_settings: &str) -> StoreFixture {
    let fixture = StoreFixture::new(&["--stream", "meter.toml"]);
    let columns = format!("[{{ name = 'time', type = 'time'{time_settings} }}, {{ name = 'kwh', type = 'number' }}]");
    fixture.write("meter.toml", format!("format = 'delimited'\ncolumns = {columns}\n{settings}"));
    fixture
}

fn import_with_status(fixture: &StoreFixture, status: i32, content: &str) -> String {
    fixture.write("input", content);
    fixture.run_with_status(status, &["import", "input"])
}

#[test]
fn partial_last_row_is_not_read_while_its_writer_has_the_file_open() {
    let fixture = create_fixture("", "");
    let mut file = File::create(fixture.path("input")).unwrap();
    file.write_all(b"time,kwh\n2026-03-01 00:00,1\n2026-03-01 00:01,12").unwrap();
    assert!(fixture.run_with_status(0, &["import", "input"]).contains("1 rows added; the last record is cut off"));
    file.write_all(b"345.5\n").unwrap();
    fixture.run_with_status(0, &["import", "input"]);
    assert_eq!(fixture.query_csv(SELECT_VALUES), "1.0 12345.5");
}

#[test]
fn stored_partial_row_is_replaced_when_the_file_grows() {
    for first_rows in ["", "2026-03-01 00:00,1\n2026-03-01 00:00,2\n2026-03-01 00:00,12\n"] {
        let fixture = create_fixture("", "");
        let content = format!("time,kwh\n{first_rows}2026-03-01 00:01,12345.5\n2026-03-01 00:02,7");
        let last_row_offset = content.find("12345.5").unwrap();
        for length in [last_row_offset + 2, last_row_offset + 4, content.len(), content.len()] {
            fixture.import_bytes(&content[..length]);
        }
        let expected = if first_rows.is_empty() { "12345.5 7.0" } else { "1.0 2.0 12.0 12345.5 7.0" };
        assert_eq!(fixture.query_csv(SELECT_VALUES), expected);
    }
}

#[test]
fn decimal_mark_is_inferred_from_a_later_row() {
    let fixture = create_fixture("", "");
    fixture.import_bytes("time;kwh\n2026-03-01;1.234\n2026-03-02;1,234\n2026-03-03;1.234,5\n");
    fixture.import_bytes("time,kwh\n2026-03-04,1.234\n2026-03-05,\"1,234\"\n2026-03-06,0.5\n");
    fixture.import_bytes("time,kwh\n2026-03-07,2.345\n");
    assert_eq!(fixture.query_csv(SELECT_VALUES), "1234.0 1.234 1234.5 1.234 1234.0 0.5 2.345");
}

#[test]
fn undecidable_decimal_mark_refuses_the_file_until_it_is_set() {
    let (fixture, content) = (create_fixture("", ""), "time;kwh\n2026-03-01;7\n2026-03-02;1.234\n");
    let stderr = import_with_status(&fixture, 1, content);
    assert!(stderr.contains("line 3: `kwh` may have a decimal mark") && stderr.contains("`decimal`"), "{stderr}");
    import_with_status(&fixture, 1, "time|kwh\n2026-03-01|1.5\n2026-03-01|1,5\n2026-03-02|1.234\n");
    assert_eq!(fixture.query_csv(SELECT_VALUES), "");
    fixture.write("meter.toml", std::fs::read_to_string(fixture.path("meter.toml")).unwrap() + "decimal = ','");
    fixture.import_bytes(content);
    assert_eq!(fixture.query_csv(SELECT_VALUES), "7.0 1234.0");
}

#[test]
fn date_order_is_inferred_from_a_later_row() {
    let fixture = create_fixture("", "");
    fixture.import_bytes("time,kwh\n03/04/2026,1\n13/04/2026,2\n");
    fixture.import_bytes("time,kwh\n03/04/2026,3\n03/14/2026,4\n");
    assert!(import_with_status(&fixture, 1, "time,kwh\n03/03/2026,5\n03/04/2026,6\n").contains("`format`"));
    assert_eq!(fixture.query_csv(SELECT_TIMES), "04-03T00:00 04-13T00:00 03-04T00:00 03-14T00:00");
}

#[test]
fn date_only_format_gives_local_midnight() {
    let fixture = create_fixture("timezone = 'Europe/Berlin'", ", format = '%d/%m/%Y'");
    fixture.import_bytes("time,kwh\n03/04/2026,1\n");
    assert_eq!(fixture.query_csv(SELECT_TIMES), "04-02T22:00");
}

#[test]
fn repeated_autumn_hour_is_resolved_by_the_order_of_the_rows() {
    let fixture = create_fixture("timezone = 'Europe/Berlin'", "");
    let clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"];
    let rows: String = (1..).zip(clocks).map(|(kwh, clock)| format!("2025-10-26 {clock},{kwh}\n")).collect();
    fixture.import_bytes(format!("time,kwh\n{rows}"));
    let expected = "10-25T23:30 10-26T00:00 10-26T00:30 10-26T01:00 10-26T01:30 10-26T02:00";
    assert_eq!(fixture.query_csv(SELECT_TIMES), expected);
    assert!(import_with_status(&fixture, 1, "time,kwh\n2025-10-26 02:10,7\n").contains("UTC offset"));
}

#[test]
fn time_zone_rules_come_from_the_system() {
    let fixture = create_fixture("timezone = 'Europe/Berlin'", "");
    fixture.write("zoneinfo/Europe/Berlin", std::fs::read("/usr/share/zoneinfo/Asia/Tokyo").unwrap());
    fixture.write("input", "time,kwh\n2026-03-01 10:00,1\n");
    fixture.write("jobs/days.sql", "-- every: 1d\n-- input: meter\nSELECT count(*) AS readings FROM meter");
    let mut command = fixture.command(&["import", "input", "--jobs", "jobs", "--timezone", "Europe/Berlin"]);
    crate::support::run_command(0, command.env("TZDIR", fixture.path("zoneinfo")));
    assert_eq!(fixture.query_csv(SELECT_TIMES), "03-01T01:00");
    assert_eq!(fixture.query_csv("SELECT to_char(window_start, '%m-%dT%H:%M') FROM days"), "02-28T15:00");
}

#[test]
fn unreadable_row_fails_the_import_and_the_others_are_stored() {
    let fixture = create_fixture("", "");
    assert!(
        import_with_status(&fixture, 1, "time,kwh\n2026-03-01,1\n2026-03-02,$2\n")
            .contains("line 3: `kwh` is not a number")
    );
    assert_eq!(fixture.query_csv(SELECT_VALUES), "1.0");
}

#[test]
fn sql_takes_time_zone_rules_from_the_system() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[crate::support::build_request(0, "a")]);
    fixture.write("zoneinfo/Europe/Berlin", std::fs::read("/usr/share/zoneinfo/Asia/Tokyo").unwrap());
    let sql = "SELECT date_part('hour', time AT TIME ZONE 'Europe/Berlin') AS hour FROM records";
    let mut command = fixture.command(&["query", "--format", "csv", sql]);
    let output = crate::support::run_command(0, command.env("TZDIR", fixture.path("zoneinfo")));
    assert_eq!(output.stdout, b"hour\n9\n");
}
