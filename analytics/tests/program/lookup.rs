//! `lookup`, and the correction of records by the same history.

use serde_json::{Value, json};

use crate::support::{ChildProcess, StoreFixture, check_equal, find_free_port, format_time, to_json_lines, wait_until};

/// Returns `record` with the fields of `fields`. A null removes one.
pub fn with_fields(mut record: Value, fields: Value) -> Value {
    let object = record.as_object_mut().unwrap();
    object.extend(fields.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    record
}

/// A record of the RADIUS session of `subscriber`. `event` may be an end reason.
pub fn build_session(seconds: i64, event: &str, subscriber: &str, address: &str) -> Value {
    let end_reason = Some(event).filter(|event| !["start", "update"].contains(event));
    let record = json!({
        "type": "session", "time": format_time(seconds), "event": end_reason.map_or(event, |_| "stop"),
        "subscriber": subscriber, "session_id": format!("{subscriber}-1"), "nas": "bng-1", "source": "radius",
        "addresses": [address], "client_ip": address.parse::<std::net::IpAddr>().ok(),
    });
    let client_ip = record["client_ip"].clone();
    with_fields(record, json!({"end_reason": end_reason, "client_ip": client_ip}))
}

pub fn build_flow(seconds: i64, client_ip: &str, fields: Value) -> Value {
    let record = json!({
        "type": "flow", "time": format_time(seconds), "client_ip": client_ip, "client_port": 2000, "protocol": "tcp",
        "server_ip": "198.51.100.80", "server_port": 443, "bytes_up": 1, "bytes_down": 10,
    });
    with_fields(record, fields)
}

fn build_mapping(seconds: i64, event: &str, block: &str, inside_address: &str, protocol: &str) -> Value {
    let fields = json!({
        "source": "nat", "nas": "cgn-1", "session_id": format!("{block}/{protocol}"), "subscriber": null,
        "client_ip": inside_address, "protocol": protocol,
    });
    with_fields(build_session(seconds, event, "", block), fields)
}

fn build_history() -> Vec<Value> {
    let in_pool = |record, apn: &str| with_fields(record, json!({"apn": apn}));
    vec![
        with_fields(build_session(0, "start", "ann", "10.0.0.1"), json!({"msisdn": "15550100001", "cell": "c1"})),
        with_fields(build_session(300, "update", "ann", "10.0.0.1"), json!({"msisdn": "15550100001", "cell": "c2"})),
        build_session(600, "stop", "ann", "10.0.0.1"),
        build_session(700, "start", "bob", "10.0.0.1"),
        build_session(900, "displaced", "bob", "10.0.0.1"),
        build_session(900, "start", "cat", "10.0.0.1"),
        build_session(0, "start", "dan", "2001:db8:0:100::/56"),
        build_session(1000, "update", "dan", "2001:db8:0:100::/56"),
        in_pool(build_session(0, "start", "eve", "10.0.0.5"), "internet"),
        in_pool(build_session(10, "start", "fay", "10.0.0.5"), "corp"),
        // A later record lacks the first address.
        build_session(0, "start", "gus", "10.0.0.7"),
        build_session(100, "update", "gus", "10.0.0.8"),
        build_mapping(20, "start", "203.0.113.1:1024-3039", "10.0.0.1", "tcp"),
        build_mapping(500, "stop", "203.0.113.1:1024-3039", "10.0.0.1", "tcp"),
        build_mapping(200, "start", "203.0.113.1:1024-3039", "10.0.0.8", "udp"),
    ]
}

#[test]
fn lookup_names_the_holder_or_says_why_it_cannot() {
    let fixture = StoreFixture::new(&[]);
    let build_health = |seconds| json!({"type": "health", "time": format_time(seconds), "probe": "p1"});
    let in_tunnel = build_flow(60, "192.0.2.9", json!({"subscriber": "dan", "foreign_addresses": true}));
    let others = [
        build_flow(50, "192.0.2.9", json!({"subscriber": "bakery"})),
        in_tunnel,
        build_health(960),
        build_health(1200),
    ];
    // Every probe reports each change.
    fixture.import(&[build_history(), build_history(), others.into()].concat());
    for (arguments, seconds, expected, doubt) in [
        ("10.0.0.1", 100, "ann confirmed", ""),
        ("010.000.000.001:80", 598, "ann confirmed", ""),
        ("10.0.0.1", 650, "- unknown", "no session is known"),
        ("10.0.0.1", 800, "bob unconfirmed", "has no Stop"),
        ("10.0.0.1", 902, "cat confirmed", "check the clocks"),
        ("10.0.0.1", 1150, "cat unconfirmed", "a probe was down"),
        ("10.0.0.1", 200_000, "cat unconfirmed", "over a day earlier"),
        ("[2001:DB8:0:01FF::0001]:443", 500, "dan confirmed", ""),
        ("10.0.0.5", 100, "- ambiguous", "several sessions"),
        ("10.0.0.5 --apn corp", 100, "fay confirmed", ""),
        ("10.0.0.7", 200, "- unknown", "no session is known"),
        ("203.0.113.1:3039", 100, "ann confirmed", ""),
        ("203.0.113.1:3040", 100, "- unknown", "no session record"),
        ("203.0.113.1", 100, "- ambiguous", "give the port"),
        ("203.0.113.1:2000", 300, "- ambiguous", "several sessions"),
        ("203.0.113.1 --port 2000 --protocol UDP", 300, "gus confirmed", ""),
        ("192.0.2.9", 100, "bakery unconfirmed", "traffic records"),
    ] {
        let time = format_time(seconds);
        let command = ["lookup", "--format", "json"].into_iter().chain(arguments.split(' ')).chain([time.as_str()]);
        let result: Value = serde_json::from_str(&fixture.get_stdout(&command.collect::<Vec<_>>())).unwrap();
        let actual = format!("{} {}", result["subscriber"].as_str().unwrap_or("-"), result["status"].as_str().unwrap());
        assert_eq!(actual, expected, "{result}");
        let doubts = result["doubts"].to_string();
        assert!(if doubt.is_empty() { doubts == "[]" } else { doubts.contains(doubt) }, "{result}");
    }
    let text =
        fixture.get_stdout(&["lookup", "203.0.113.1:2000", "2026-03-01 01:01:40", "--timezone", "Europe/Berlin"]);
    assert!(["ann", "translation", "203.0.113.1:1024-3039", "bng-1"].iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(fixture.get_stdout(&["lookup", "203.0.113.1:2000", "[01/Mar/2026:01:01:40 +0100]"]), text);
    assert!(fixture.run_with_status(2, &["lookup", "10.0.0.1", "01/03/2026 10:00"]).contains("day or the month first"));
}

/// Each record, and its `subscriber`, `unconfirmed_subscriber`, `cell`, `bytes_up` and `inbound` once corrected.
fn list_traffic() -> Vec<(Value, &'static str)> {
    let as_ann = || json!({"subscriber": "ann", "msisdn": "15550100001", "cell": "c2"});
    let inbound = json!({"server_ip": "2001:db8:0:101::1"});
    vec![
        (build_flow(1, "10.0.0.1", json!({})), "ann,,c1,1,"),
        // Neither is in a tunnel of the session that has the address.
        (build_flow(2, "10.0.0.1", json!({"foreign_addresses": true})), ",,,1,"),
        (build_flow(3, "10.0.0.1", json!({"foreign_addresses": true, "unconfirmed_subscriber": "dan"})), ",dan,,1,"),
        (build_flow(250, "203.0.113.1", json!({})), "ann,,c1,1,"),
        (build_flow(310, "10.0.0.1", json!({"unconfirmed_subscriber": "ann"})), "ann,,c2,1,"),
        (build_flow(320, "10.0.0.1", as_ann()), "ann,,c2,1,"),
        // The probe knew the session, so this was in another subscriber's tunnel.
        (build_flow(330, "10.0.0.1", json!({})), ",,,1,"),
        (build_flow(340, "10.0.0.1", json!({"subscriber": "dan"})), "dan,,,1,"),
        (build_flow(350, "10.0.0.5", json!({})), ",,,1,"),
        (build_flow(360, "10.0.0.5", json!({"subscriber": "eve"})), "eve,,,1,"),
        (build_flow(380, "2001:db8:ffff::1", inbound), "dan,,,10,true"),
        (build_flow(610, "10.0.0.1", as_ann()), ",,,1,"),
        // Between two subscribers, of whom the server had left.
        (
            build_flow(620, "10.0.0.8", json!({"server_ip": "10.0.0.1", "subscriber": "ann", "inbound": true})),
            ",,,1,true",
        ),
        (build_flow(710, "10.0.0.1", as_ann()), "bob,,,1,"),
        (build_flow(800, "10.0.0.1", json!({"unconfirmed_subscriber": "bob"})), ",bob,,1,"),
        (build_flow(910, "10.0.0.1", json!({"unconfirmed_subscriber": "bob"})), "cat,,,1,"),
        (build_flow(9000, "10.0.0.8", json!({})), ",,,1,"),
    ]
}

fn check_corrections(fixture: &StoreFixture) -> Result<(), String> {
    let sql = "SELECT subscriber, unconfirmed_subscriber, cell, bytes_up, inbound FROM records WHERE type = 'flow' ORDER BY time";
    check_equal(fixture.query_csv(sql), list_traffic().into_iter().map(|row| row.1).collect::<Vec<_>>().join(" "))?;
    check_equal(
        fixture.query_csv("SELECT count(*) FROM records WHERE type = 'flow' AND msisdn IS NOT NULL").as_str(),
        "4",
    )?;
    let usage = fixture.query_csv("SELECT users, bytes_up FROM usage_1d WHERE dimension = 'all'");
    check_equal(usage.as_str(), "5,26")
}

#[test]
fn import_corrects_records_in_either_order_and_stores_none_twice() {
    let traffic: Vec<_> = list_traffic().into_iter().map(|row| row.0).collect();
    let (starts, rest): (Vec<_>, Vec<_>) = build_history().into_iter().partition(|record| record["event"] == "start");
    // In the second order, records are corrected by a partial history first.
    let reordered = traffic.iter().rev().cloned().collect();
    for inputs in [vec![build_history(), traffic.clone(), reordered], vec![[traffic, starts].concat(), rest]] {
        let fixture = StoreFixture::new(&[]);
        inputs.iter().for_each(|records| drop(fixture.import(records)));
        check_corrections(&fixture).unwrap();
    }
}

#[test]
fn run_corrects_records_when_accounting_arrives() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_flow(1, "10.0.0.1", json!({"unconfirmed_subscriber": "ann"}))]);
    fixture.write("sessions", to_json_lines(&build_history()));
    let listen = format!("127.0.0.1:{}", find_free_port());
    let _daemon = ChildProcess::start(&mut fixture.command(&["run", "--listen", &listen]));
    // `import` would reconcile by itself.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use tapline_analytics_ingest::{files::Importer, records};
        use tapline_analytics_store::{Location, Store};
        let location = Location::parse(fixture.path("store").to_str().unwrap(), false).unwrap();
        let writer = records::open_writer(&Store::open(location, 1 << 28).unwrap()).await.unwrap();
        let (path, runtime) = (fixture.path("sessions"), tokio::runtime::Handle::current());
        let import =
            move || Importer::open(&writer, std::sync::Arc::new(records::RecordFileReader), &runtime)?.import(&[path]);
        tokio::task::spawn_blocking(import).await.unwrap().unwrap().remove(0).unwrap();
    });
    wait_until(|| {
        check_equal(
            fixture.query_csv("SELECT users FROM usage_5m WHERE dimension = 'cell' AND value = 'c1'").as_str(),
            "1",
        )
    });
}
