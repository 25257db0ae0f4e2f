//! Files, requests and devices.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use crate::server::{Server, gzip, send_request};
use crate::support::{START, Service, StoreFixture, check_equal, find_free_port, run_command, wait_until};

const RUN: [&str; 3] = ["run", "--streams", "meter.toml"];
const IMPORT: [&str; 3] = ["import", "--stream", "meter.toml"];
const POST: &str = "/api/streams/meter";
const COUNT_ROWS: &str = "SELECT count(*) AS a, count(DISTINCT n) AS b FROM meter";

fn create_fixture(settings: &str) -> StoreFixture {
    let fixture = StoreFixture::new(&["--memory", "256MB"]);
    let columns = "[{ name = 'time', type = 'time' }, { name = 'n', type = 'integer', min = 0 }, { name = 'id' }]";
    fixture.write("meter.toml", format!("format = 'delimited'\nkey = 'id'\ncolumns = {columns}\n{settings}"));
    fixture
}

fn format_rows(numbers: Range<i64>) -> String {
    numbers.fold("time,n,id\n".into(), |text, n| text + &format!("{},{n},m{}\n", START + n % 60, n % 3))
}

fn import(fixture: &StoreFixture, status: i32, content: impl AsRef<[u8]>) -> String {
    fixture.write("input", content);
    fixture.run_with_status(status, &[&IMPORT[..], &["input"]].concat())
}

fn create_tar(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn a_file_counts_once_however_it_is_repeated() {
    let fixture = create_fixture("");
    assert!(import(&fixture, 0, format_rows(-1..10)).contains("10 rows added; 1 set aside"));
    let members = [
        ("grown.gz", gzip(format_rows(-1..15))),
        ("new", format_rows(15..20).into()),
        ("twin", format_rows(15..20).into()),
    ];
    assert!(import(&fixture, 0, gzip(create_tar(&members))).contains("10 rows added; 16 were imported before"));
    assert!(import(&fixture, 1, format_rows(-1..12)).contains("shares rows"));

    let compressed = gzip(format_rows(20..3000));
    assert!(import(&fixture, 1, &compressed[..compressed.len() / 2]).contains("cannot import input"));
    assert!(import(&fixture, 1, &create_tar(&[("cut", format_rows(20..3000).into())])[..2000]).contains("in cut"));
    assert!(import(&fixture, 1, gzip(vec![b'x'; 1 << 20]).repeat(65)).contains("expands past the limit"));
    assert_eq!(fixture.query_csv(COUNT_ROWS), "20,20");
    assert_eq!(
        fixture.query_csv("SELECT source, position, reason FROM set_aside"),
        "input,2,`n` is below its minimum: -1"
    );
}

#[test]
fn rows_that_were_set_aside_can_be_imported_once_the_stream_is_corrected() {
    let fixture = create_fixture("");
    assert!(import(&fixture, 0, format_rows(-90..5)).contains("5 rows added; 90 set aside"));
    fixture
        .write("meter.toml", fs::read_to_string(fixture.path("meter.toml")).unwrap().replace("min = 0", "min = -99"));
    assert!(import(&fixture, 0, format_rows(-90..5)).contains("0 rows added"));
    assert!(import(&fixture, 0, format_rows(-90..0)).contains("90 rows added"));
    assert_eq!(fixture.query_csv(COUNT_ROWS), "95,95");
}

#[test]
fn a_vendors_host_is_normalised_and_gives_the_domain() {
    let fixture = create_fixture("");
    let columns = "[{ name = 'type', value = 'http' }, { name = 'time' }, { name = 'host' }]";
    fixture.write("meter.toml", format!("format = 'delimited'\ntable = 'records'\ncolumns = {columns}"));
    let hosts =
        ["WWW.Example.co.uk.:8080", "https://a.example.org/x?y", "192.0.2.1", "[2001:db8::1]:443", "co.uk", "-"];
    let lines: String = (START..).zip(hosts).map(|(time, host)| format!("{time},{host}\n")).collect();
    import(&fixture, 0, format!("time,host\n{lines}"));
    assert_eq!(
        fixture.query_csv("SELECT host, domain FROM records ORDER BY time"),
        "www.example.co.uk,example.co.uk a.example.org,example.org 192.0.2.1, 2001:db8::1, co.uk, ,"
    );
}

#[test]
fn an_invalid_stream_is_refused_at_start() {
    for (setting, message) in
        [("listen = '192.0.2.1:5010'", "`allow`"), ("tme = 'n'", "unknown field"), ("time = 'n'", "type time")]
    {
        let stderr = create_fixture(setting).run_with_status(2, &RUN);
        assert!(stderr.contains("meter.toml") && stderr.contains(message), "{stderr}");
    }
    assert!(create_fixture("folder = '.'").run_with_status(2, &RUN).contains("holds the store"));
}

#[test]
fn a_watched_file_waits_for_its_writer_and_survives_crashes() {
    let fixture = create_fixture("folder = 'in'\nsettle = '0s'");
    fixture.write("in/later.csv.part", format_rows(200_000..200_010));
    let mut open = File::create(fixture.path("in/open.csv")).unwrap();
    open.write_all(format!("time,n,id\n{START},12").as_bytes()).unwrap();
    fixture.write("in/day/large.gz", gzip(format_rows(-1..100_000)));

    // The large file takes several commits. Each process is killed as soon as it has made one.
    let commits = || fs::read_dir(fixture.path("store/meter/_delta_log")).map_or(0, Iterator::count);
    for _ in 0..3 {
        let (_server, before) = (Server::start(&fixture, &RUN), commits());
        (0..500).take_while(|_| commits() == before).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    }
    let _server = Server::start(&fixture, &RUN);
    wait_until(|| check_equal(&*fixture.query_csv(COUNT_ROWS), "100000,100000"));
    open.write_all(b"3456,m0\n").unwrap();
    drop(open);
    wait_until(|| check_equal(&*fixture.query_csv("SELECT n FROM meter WHERE n >= 100000"), "123456"));
    assert_eq!(
        (&*fixture.query_csv(COUNT_ROWS), &*fixture.query_csv("SELECT count(*) FROM set_aside")),
        ("100001,100001", "1")
    );
}

#[test]
fn a_request_is_durable_once_acknowledged_and_can_be_retried() {
    let (fixture, mut next) = (create_fixture(""), 0);
    let send = |port, batch: i64| {
        let body = gzip(format_rows(batch * 10..batch * 10 + 10));
        send_request(port, &format!("POST {POST}"), &format!("Idempotency-Key: {batch}"), &body)
    };
    for delay in [0, 190, 230] {
        let server = Server::start(&fixture, &RUN);
        let port = server.port;
        assert_eq!(send(port, next).unwrap().0, 200);
        let app = std::thread::spawn(move || (next + 1..).find(|&batch| send(port, batch).is_none()).unwrap());
        std::thread::sleep(Duration::from_millis(delay));
        drop(server);
        next = app.join().unwrap();
        assert_eq!(fixture.query_csv(&format!("{COUNT_ROWS} WHERE n < {next}0")), format!("{next}0,{next}0"));
    }
    let server = Server::start(&fixture, &RUN);
    assert_eq!(send(server.port, next).unwrap().0, 200);
    assert!(send(server.port, 0).unwrap().1.contains("\"repeated\":true"));
    assert_eq!(fixture.query_csv(COUNT_ROWS), format!("{0}0,{0}0", next + 1));

    let (status, response) = server.post(POST, format_rows(-1..0));
    assert!(status == 422 && response.contains("line 2: `n` is below"), "{response}");
    assert_eq!(server.post(POST, "a,b\n1,2\n").0, 400);
    assert_eq!(server.post(POST, gzip(vec![b' '; 1 << 20]).repeat(17)).0, 413);
    assert_eq!(server.post("/api/streams/other", "").0, 404);
}

fn is_disconnected(port: u16, text: &str) -> bool {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let _ = socket.write_all(text.as_bytes());
    socket.read(&mut [0]).unwrap_or(0) == 0
}

#[test]
fn devices_get_the_time_of_arrival_when_their_own_is_implausible() {
    let port = find_free_port();
    let fixture = create_fixture(&format!("header = false\nlisten = '127.0.0.1:{port}'"));
    let server = Server::start(&fixture, &RUN);
    assert!(is_disconnected(port, "POST / HTTP/1.1\r\n\r\n5,9,page\n"));
    let now = chrono::Utc::now().timestamp();
    let lines = format!("{},1,a\r\n5,2,a\n{},3,a\n,4,a\n{now},12", now - 3600, now + 86_400);
    TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(lines.as_bytes()).unwrap();
    server.wait_for_metric("set_aside_total", 1);
    let found = fixture.query_csv("SELECT n, clock_wrong, time = arrived AS same FROM meter ORDER BY n");
    assert_eq!(found, "1,false,false 2,true,true 3,true,true 4,true,true");
    assert_eq!(fixture.query_csv("SELECT reason FROM set_aside"), "the connection ended within the row");
}

#[test]
fn a_device_outside_the_allowed_networks_is_refused() {
    let port = find_free_port();
    let fixture = create_fixture(&format!("listen = '127.0.0.1:{port}'\nallow = ['192.0.2.0/24']"));
    let server = Server::start(&fixture, &RUN);
    assert!(is_disconnected(port, &format_rows(0..1)));
    server.wait_for_metric("connections_refused_total", 1);
    assert_eq!(fixture.query_csv(COUNT_ROWS), "0,0");
}

#[test]
#[ignore = "system tier: needs Kafka"]
fn collectors_send_through_kafka_to_the_store() {
    let (fixture, broker) = (create_fixture("topic = 'meter'"), Service::start("kafka"));
    let start = |command| Server::start(&fixture, &[command, "--streams", "meter.toml", "--kafka", &broker.address]);
    let collectors = [start("collect"), start("collect")];
    assert!(!fixture.path("store").exists());
    // As when a load balancer takes an app's second try elsewhere.
    for collector in &collectors {
        assert_eq!(
            collector.send_request(&format!("POST {POST}"), "Idempotency-Key: a", format_rows(-1..30).as_bytes()).0,
            200
        );
    }
    let archiver = start("run");
    wait_until(|| check_equal(&*fixture.query_csv(COUNT_ROWS), "30,30"));
    drop(archiver);
    assert_eq!(collectors[0].post(POST, format_rows(30..40)).0, 200);
    let _archiver = start("run");
    wait_until(|| {
        check_equal(&*fixture.query_csv(&format!("{COUNT_ROWS} WHERE clock_wrong AND time = arrived")), "40,40")
    });
    wait_until(|| check_equal(&*fixture.query_csv("SELECT reason FROM set_aside"), "`n` is below its minimum: -1"));
}

#[test]
#[ignore = "system tier: needs Kafka"]
fn watched_files_go_through_kafka_once() {
    let (fixture, broker) = (create_fixture("topic = 'meter'\nfolder = 'in'\nsettle = '0s'"), Service::start("kafka"));
    let start = |command| Server::start(&fixture, &[command, "--streams", "meter.toml", "--kafka", &broker.address]);
    let copy = |from: &str, to: &str| {
        run_command(0, Command::new("cp").arg("-a").args([fixture.path(from), fixture.path(to)]))
    };
    // More keys than one window of messages holds.
    let format_keyed_rows =
        |numbers: Range<i64>| numbers.fold("time,n,id\n".to_owned(), |text, n| text + &format!("{START},{n},{n}\n"));
    fixture.write("in/a.gz", gzip(format_keyed_rows(-1..5000)));

    // The outbox is saved while it waits for a broker. Restoring it simulates a crash after all messages were sent.
    broker.run_script("stop");
    let collector = start("collect");
    collector.wait_for_metric("rows_total", 5000);
    std::thread::sleep(Duration::from_secs(3));
    drop(collector);
    copy("in/.tapline", "saved");
    broker.run_script("start");
    let archiver = start("run");
    wait_until(|| check_equal(&*fixture.query_csv(COUNT_ROWS), "5000,5000"));
    drop(archiver);
    fs::remove_dir_all(fixture.path("in/.tapline")).unwrap();
    copy("saved", "in/.tapline");

    fixture.write("in/grown.csv", format_keyed_rows(-1..5100));
    let _both = [start("collect"), start("run")];
    wait_until(|| check_equal(&*fixture.query_csv(&format!("{COUNT_ROWS} WHERE n >= 5000")), "100,100"));
    assert_eq!(fixture.query_csv(COUNT_ROWS), "5100,5100");
    assert_eq!(fixture.query_csv("SELECT source, position FROM set_aside"), "in/a.gz,2");
    fixture.write("meter.toml", fs::read_to_string(fixture.path("meter.toml")).unwrap().replace("topic", "#"));
    assert!(fixture.run_with_status(2, &RUN).contains("have gone to Kafka"));
}
