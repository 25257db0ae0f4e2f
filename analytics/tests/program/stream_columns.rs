//! Derived columns, variables, rules and several formats in a stream.

use std::io::Write;
use std::net::TcpStream;

use crate::server::Server;
use crate::support::{START, StoreFixture, find_free_port, run_command};

fn create_fixture(settings: &str, columns: &str) -> StoreFixture {
    let fixture = StoreFixture::new(&["--stream", "s.toml"]);
    fixture.write("s.toml", format!("{settings}\ncolumns = [{columns}]"));
    fixture
}

/// Returns the rows of a dry run as CSV, with a space between them, and its standard error.
fn preview(fixture: &StoreFixture, status: i32, content: &str, flags: &[&str]) -> (String, String) {
    fixture.write("input", content);
    let output =
        run_command(status, fixture.command(&["import", "--dry-run", "--format", "json", "input"]).args(flags));
    assert!(!fixture.path("store").exists());
    let format_row = |line: &str| line.split(",\"arrived\"").next().unwrap().replace(['"', '{', '}'], "");
    let rows: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(format_row).collect();
    (rows.join(" "), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn columns_take_groups_parameters_and_expressions() {
    let fixture = create_fixture(
        "format = 'csv'\nomit = ['_*', 'n']",
        r#"{ name = 'time', type = 'time' }, { name = 'n', type = 'integer' },
        { name = 'uid', type = 'integer', from = 'url', extract = 'uid=([0-9]+)', default = 0 },
        { name = 'q', from = 'url', parameter = 'q' },
        { name = 'share', type = 'number', sql = '1234 / n / 1000.0', max = '${MAX}' },
        { name = 'label', sql = "coalesce(q, ${LABEL}) || share" },
        { name = 'big', type = 'integer', sql = 'n * 4611686018427387904' }"#,
    );
    let content =
        "time;url;n\n2026-03-01;/s?faq=x&q=a+b%26c&uid=7#q=y;1\n2026-03-02;/;1\n2026-03-03;/;0\n2026-03-04;/;2\n";
    assert!(preview(&fixture, 2, content, &[]).1.contains("the variable MAX is not defined"));
    let flags = ["--define", "MAX=2", "--define", "LABEL=' || n || '"];
    assert!(preview(&fixture, 2, content, &flags).1.contains("\"_*\" in `omit` matches no column"));
    fixture
        .write("s.toml", std::fs::read_to_string(fixture.path("s.toml")).unwrap().replace("'_*', 'n'", "'n*', 'big'"));
    let (rows, stderr) = preview(&fixture, 1, content, &flags);
    let expected = "time:2026-03-01T00:00:00Z,uid:7,q:a b&c,share:1.234,label:a b&c1.234 \
                    time:2026-03-02T00:00:00Z,uid:0,q:null,share:1.234,label:' || n || '1.234";
    assert_eq!(rows, expected);
    assert!(
        stderr.contains("line 4: `share` cannot be computed") && stderr.contains("line 5: `big` cannot"),
        "{stderr}"
    );
}

#[test]
fn equal_rows_count_separately_if_their_file_names_give_other_values() {
    let fixture = create_fixture(
        "format = 'csv'\ntimezone = '+02:00'\nomit = 'raw_*'",
        r#"{ name = 'time', type = 'time', sql = "raw_date || ' ' || raw_clock" }, { name = 'site', file_name = '^[a-z]+' },
        { name = 'raw_date', file_name = '_([0-9-]{10})' }, { name = 'raw_clock', from = 'clock' }"#,
    );
    let names = ["a_2026-03-01.csv", "b_2026-03-01.csv", "a_2026-03-02.csv", "copies/a_2026-03-01.csv.1"];
    names.iter().for_each(|name| fixture.write(name, "clock\n10:00\n"));
    fixture.run_with_status(0, &[&["import"], &names[..]].concat());
    let expected = "a,2026-03-01T08:00:00Z a,2026-03-02T08:00:00Z b,2026-03-01T08:00:00Z";
    assert_eq!(fixture.query_csv("SELECT site, time FROM s ORDER BY 1, 2"), expected);
}

const REQUEST_COLUMNS: &str = "{ name = 'type', value = 'http' }, { name = 'time' }, { name = 'host', from = 'url' },
    { name = 'service', default = '' }, { name = 'subscriber' }, { name = 'client_ip' }";

#[test]
fn rules_filter_rows_and_a_filtered_partial_row_retracts_no_other() {
    let fixture = create_fixture("format = 'csv'\ntable = 'records'\nrules = 'rules.toml'", REQUEST_COLUMNS);
    fixture.write("rules.toml", "[[rule]]\naction = 'drop'\nsubscriber = 'bob'");
    let content = format!(
        "time,client_ip,service,url,subscriber\n{START},,,www.youtube.com/a.JPG?x=1,ann\n{START},,,www.youtube.com,ann\n\
         {START},,Own,http://example.ts,cy\n{START},,,youtu.be,bob"
    );
    assert!(fixture.import_bytes(&content).contains("2 rows added; 2 dropped by the rules"));
    fixture.import_bytes(content + "by\n");
    let rows = fixture.query_csv("SELECT subscriber, domain, service FROM records ORDER BY 1");
    assert_eq!(rows, "ann,youtube.com,YouTube bobby,youtu.be,YouTube cy,example.ts,Own");
}

#[test]
fn pseudonyms_leave_no_identity_in_records_or_set_aside() {
    let fixture = create_fixture("format = 'csv'\ntable = 'records'\npseudonymize = 'key'", REQUEST_COLUMNS);
    fixture.write("key", "0123456789abcdef");
    let rows = format!("{START},10.1.2.3,a.test,alice99\n{START},alice99,a.test,alice99\n");
    fixture.write("input", format!("time,client_ip,url,subscriber\n{rows}"));
    fixture.run_with_status(1, &["import", "input"]);
    let stored = fixture.query_csv("SELECT * FROM records") + &fixture.query_csv("SELECT * FROM set_aside");
    assert!(stored.contains("2001:20:") && stored.contains("`client_ip` is not an IP address"), "{stored}");
    assert!(!stored.contains("alice99") && !stored.contains("10.1.2.3"), "{stored}");
}

#[test]
fn requests_and_devices_may_use_any_of_the_formats() {
    let port = find_free_port();
    let mut fixture = create_fixture(
        &format!("format = ['json', 'xml', 'protobuf', 'thrift']\nrecord = 'row'\nlisten = '127.0.0.1:{port}'"),
        "{ name = 'n', type = 'integer' }, { name = 'time', type = 'time' }",
    );
    fixture.flags.clear();
    let server = Server::start(&fixture, &["run", "--streams", "s.toml"]);
    let bodies: [&[u8]; 5] =
        [b"{\"n\":1}\n", b"<row n='2'/>", b"\x02\x08\x03", b"\x08\0\x01\0\0\0\x04\0", b"\x15\x0a\0"];
    for body in bodies {
        assert_eq!(server.post("/api/streams/s", body).0, 200);
        TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(body).unwrap();
    }
    let (status, response) = server.post("/api/streams/s", "n\n6\n");
    assert!(status == 400 && response.contains("none of the stream's formats"), "{response}");
    server.wait_for_metric("rows_total", 10);
    assert_eq!(fixture.query_csv("SELECT n FROM s ORDER BY 1"), "1 1 2 2 3 3 4 4 5 5");
}
