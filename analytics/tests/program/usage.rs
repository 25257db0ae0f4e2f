//! The usage tables against a computation that is independent of them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;
use serde_json::{Value, json};

use crate::support::{StoreFixture, build_request, check_equal, format_time};

/// Records of every type within `seconds`, some without a subscriber, a domain or a dimension.
pub fn generate_traffic(seed: u64, count: usize, seconds: std::ops::Range<i64>) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(seed);
    let record = |_| {
        let kind = random.choice(["http", "tls", "quic", "dns", "flow", "flow", "session"]).unwrap();
        let mut record = json!({"type": kind, "time": format_time(random.i64(seconds.clone()))});
        let network = random.choice(["10.0.0.", "2001:db8::"]).unwrap();
        record["client_ip"] = json!(format!("{network}{}", random.u8(1..)));
        let fields = [("subscriber", 60), ("domain", 25), ("terminal", 4), ("service", 3), ("cell", 9), ("region", 2)];
        for (field, values) in fields.into_iter().chain([("nas", 2), ("application", 3), ("category", 2)]) {
            if random.u8(..8) > 0 {
                record[field] = json!(format!("{field} {}", random.u8(..values)));
            }
        }
        record["remote_asn"] = json!(random.u8(..3));
        // Only a flow's bytes count.
        (record["bytes_up"], record["bytes_down"]) = (json!(random.u32(..)), json!(random.u32(..)));
        if kind == "flow" {
            record["protocol"] = json!(random.choice(["tcp", "udp"]).unwrap());
            for field in ["packets_down", "retransmissions_down", "access_rtt_us"] {
                record[field] = json!(random.u32(1..1_000_000));
            }
        }
        record
    };
    (0..count).map(record).collect()
}

fn parse_seconds(time: &Value) -> i64 {
    DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap().timestamp()
}

const FORMAT_1_DIMENSIONS: [&str; 6] = ["all", "terminal", "domain", "service", "cell", "region"];
const LATER_DIMENSIONS: [&str; 6] = ["nas", "application", "category", "remote_asn", "remote_network", "ip_version"];
const PERIODS: [(&str, i64); 3] = [("1d", 86_400), ("1h", 3600), ("5m", 300)];

/// The start of the window, a dimension and its value.
type Key = (i64, String, String);
type Usage = BTreeMap<Key, [u64; 5]>;

fn get_value(record: &Value, dimension: &str) -> String {
    match (&record[dimension], record["client_ip"].as_str()) {
        (_, Some(address)) if dimension == "ip_version" => if address.contains(':') { "6" } else { "4" }.into(),
        (Value::Null, _) => String::new(),
        (Value::String(text), _) => text.clone(),
        (number, _) => number.to_string(),
    }
}

fn group_records<'a>(
    records: &'a [Value],
    dimensions: &[&str],
    period: i64,
    offset: i64,
) -> BTreeMap<Key, Vec<&'a Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record["type"] != "session" && record["type"] != "health") {
        let start = (parse_seconds(&record["time"]) + offset) / period * period - offset;
        for &dimension in dimensions {
            groups.entry((start, dimension.into(), get_value(record, dimension))).or_default().push(record);
        }
    }
    groups
}

fn compute_usage(records: &[Value], period: i64, offset: i64) -> Usage {
    let groups = group_records(records, &[FORMAT_1_DIMENSIONS, LATER_DIMENSIONS].concat(), period, offset);
    let totals = |group: Vec<&Value>| {
        let distinct = |field| group.iter().filter_map(|record| record[field].as_str()).collect::<BTreeSet<_>>().len();
        let of = |kind| group.iter().filter(move |record| record["type"] == kind);
        let bytes = |field| of("flow").filter_map(|record| record[field].as_u64()).sum();
        let requests = of("http").count() + of("tls").count() + of("quic").count();
        [
            distinct("subscriber") as u64,
            distinct("domain") as u64,
            requests as u64,
            bytes("bytes_up"),
            bytes("bytes_down"),
        ]
    };
    groups.into_iter().map(|(key, group)| (key, totals(group))).collect()
}

/// Compares the three tables with `records`, in a zone `offset` seconds east of UTC.
pub fn check_usage(fixture: &StoreFixture, records: &[Value], offset: i64) -> Result<(), String> {
    check_equal(fixture.query_csv("SELECT count(*) FROM records"), records.len().to_string())?;
    for (table, period) in PERIODS.map(|(name, period)| (format!("usage_{name}"), period)) {
        let (rows, mut expected) =
            (fixture.query(&format!("SELECT * FROM {table}")), compute_usage(records, period, offset));
        // No job has run on a store of format 1.
        if !fixture.path("store/summary_parts").exists() {
            expected.retain(|(_, name, value), _| {
                FORMAT_1_DIMENSIONS.contains(&&**name) && (name == "all" || !value.is_empty())
            });
        }
        let mut actual = Usage::new();
        for row in &rows {
            let text = |column| row[column].as_str().unwrap().to_owned();
            let numbers =
                ["users", "domains", "requests", "bytes_up", "bytes_down"].map(|column| row[column].as_u64().unwrap());
            let duplicate =
                actual.insert((parse_seconds(&row["window_start"]), text("dimension"), text("value")), numbers);
            assert_eq!(duplicate, None, "{table} has {row} twice");
        }
        for key in actual.keys().chain(expected.keys()) {
            check_equal(actual.get(key), expected.get(key)).map_err(|message| format!("{table} {key:?}: {message}"))?;
        }
    }
    Ok(())
}

/// Checks the quality columns that the tables share against `records`, which are those of `row`.
fn assert_quality(row: &Value, records: &[&Value]) {
    let list_numbers = |field| records.iter().filter_map(|record| record[field].as_u64()).collect::<Vec<_>>();
    let tcp_packets = records.iter().filter(|record| record["protocol"] == "tcp").map(|record| &record["packets_down"]);
    assert_eq!(row["tcp_packets_down"], tcp_packets.filter_map(Value::as_u64).sum::<u64>(), "{row}");
    assert_eq!(row["retransmissions_down"], list_numbers("retransmissions_down").iter().sum::<u64>(), "{row}");
    let mut round_trips = list_numbers("access_rtt_us");
    round_trips.sort();
    for (column, percent) in [("access_rtt_p50_us", 50), ("access_rtt_p95_us", 95)] {
        let expected = round_trips.get((round_trips.len() * percent).div_ceil(100).saturating_sub(1));
        match (row[column].as_u64(), expected) {
            (Some(actual), Some(&expected)) => {
                assert!(actual.abs_diff(expected) <= expected / 32, "{expected} in {row}")
            }
            (actual, expected) => assert_eq!(actual.as_ref(), expected, "{row}"),
        }
    }
}

fn assert_quality_and_subscribers(fixture: &StoreFixture, records: &[Value], offset: i64) {
    let get_text = |row: &Value, column: &str| row[column].as_str().unwrap().to_owned();
    let get_bytes = |row: &Value| row["bytes_up"].as_u64().unwrap() + row["bytes_down"].as_u64().unwrap();
    for (name, period) in PERIODS {
        let mut groups = group_records(records, &[FORMAT_1_DIMENSIONS, LATER_DIMENSIONS].concat(), period, offset);
        groups.retain(|_, group| group.iter().any(|record| record["type"] == "flow"));
        for row in fixture.query(&format!("SELECT * FROM quality_{name}")) {
            let key = (parse_seconds(&row["window_start"]), get_text(&row, "dimension"), get_text(&row, "value"));
            assert_quality(&row, &groups.remove(&key).unwrap());
        }
        assert!(groups.is_empty(), "quality_{name} lacks {:?}", groups.keys());
    }
    for &(name, period) in &PERIODS[..2] {
        let mut groups = group_records(records, &["subscriber"], period, offset);
        groups.retain(|(_, _, subscriber), _| !subscriber.is_empty());
        let sql = format!(
            "SELECT * FROM subscribers_{name} JOIN (SELECT window_start, subscriber FROM top_subscribers_{name}) USING (window_start, subscriber)"
        );
        for row in fixture.query(&sql) {
            let key = (parse_seconds(&row["window_start"]), "subscriber".into(), get_text(&row, "subscriber"));
            let (group, mut applications) = (groups.remove(&key).unwrap(), BTreeMap::<String, u64>::new());
            assert_quality(&row, &group);
            for flow in group.iter().filter(|record| record["type"] == "flow") {
                *applications.entry(get_value(flow, "application")).or_default() += get_bytes(flow);
            }
            assert_eq!(get_text(&row, "application_bytes"), json!(applications).to_string());
            assert_eq!(get_bytes(&row), applications.values().sum::<u64>());
            let last_seen = group.iter().map(|record| parse_seconds(&record["time"])).max();
            assert_eq!(Some(parse_seconds(&row["last_seen"])), last_seen);
            assert!(group.iter().any(|record| record["cell"] == row["cell"]), "{row}");
        }
        assert!(groups.is_empty(), "subscribers_{name} lacks {:?}", groups.keys());
    }
}

#[test]
fn tables_are_exact_through_late_data_and_a_change_of_zone() {
    // Midnight at +05:30 is 18:30 UTC.
    let (mut fixture, evening) = (StoreFixture::new(&["--timezone", "+05:30"]), 18 * 3600 + 1800);
    let mut records = generate_traffic(1, 3000, evening - 400..evening + 400);
    fixture.import(&records);
    check_usage(&fixture, &records, 19_800).unwrap();

    fixture.flags.clear();
    let late =
        [generate_traffic(2, 200, evening - 700..evening - 500), generate_traffic(3, 99, evening..evening + 700)];
    fixture.import(&late.concat());
    records.extend(late.concat());
    check_usage(&fixture, &records, 19_800).unwrap();
    assert_quality_and_subscribers(&fixture, &records, 19_800);
    let closed_traffic = format!("traffic_5m WHERE window_start < '{}'", format_time(evening + 600));
    assert_eq!(fixture.query_csv(&format!("SELECT DISTINCT provisional FROM {closed_traffic}")), "false");
    let total_rows = "SELECT count(*) FROM summary_parts WHERE dimension = 'all'";
    assert_eq!(fixture.query_csv(total_rows), "9", "the first import adds a part to 4 windows, and the second to 5");

    fixture.write("empty", "");
    fixture.run_with_status(0, &["import", "empty", "--timezone", "UTC"]);
    check_usage(&fixture, &records, 0).unwrap();
}

#[test]
fn few_new_rows_merge_into_the_subscribers_of_a_window_and_close_it() {
    let fixture = StoreFixture::new(&[]);
    let records = [
        generate_traffic(1, 400, 0..200),
        [(2, 12, 200..290), (3, 4, 3700..3800)]
            .map(|(seed, count, seconds)| generate_traffic(seed, count, seconds))
            .concat(),
    ];
    records.iter().for_each(|records| _ = fixture.import(records));
    assert_quality_and_subscribers(&fixture, &records.concat(), 0);
    let sql = "SELECT DISTINCT date_part('hour', window_start), provisional FROM subscribers_1h ORDER BY 1";
    assert_eq!(fixture.query_csv(sql), "0,false 1,true");
}

#[test]
fn a_custom_dimension_fills_in_the_past_and_stays_until_it_is_removed() {
    let fixture = StoreFixture::new(&[]);
    let build_flow = |seconds, port: Value| json!({"type": "flow", "time": format_time(seconds), "server_port": port, "bytes_up": 5});
    fixture.import(&[build_flow(0, 443.into()), build_flow(1, Value::Null)]);
    let import_with =
        |status, dimension| fixture.run_with_status(status, &["import", "input", "--dimension", dimension]);
    import_with(0, "port=CASE WHEN server_port = 443 THEN 'web' WHEN server_port > 0 THEN 'other' END");
    fixture.import(&[build_flow(2, 443.into()), build_flow(3, 22.into())]);
    let sql = "SELECT value, bytes_up FROM usage_1d WHERE dimension = 'port' ORDER BY value";
    assert_eq!(fixture.query_csv(sql), ",5 other,5 web,10");
    for (dimension, cause) in [("colour", "colour"), ("cell", "already"), ("phone=MSISDN", "identifies a person")] {
        assert!(import_with(2, dimension).contains(cause), "{dimension}");
    }
    import_with(0, "none");
    assert_eq!(fixture.query_csv(sql), "");
}

#[test]
fn members_are_views_until_a_setting_names_them() {
    let fixture = StoreFixture::new(&["--timezone", "+05:30"]);
    fixture.import(&generate_traffic(1, 300, 1500..2100));
    let sql = "SELECT * FROM members_1h ORDER BY window_start, subscriber, terminal, cell, region, domain, service";
    let view_rows = fixture.query(sql);
    assert!(view_rows.len() > 200 && !fixture.path("store/members_1h").exists());
    fixture.run_with_status(0, &["import", "input", "--retain", "members_1h=99y"]);
    assert!(fixture.path("store/members_1h").exists());
    assert_eq!(fixture.query(sql), view_rows);
}

#[test]
fn results_of_format_1_outlive_their_records() {
    let fixture = StoreFixture::new(&[]);
    let archive = include_bytes!("../fixtures/store-v1.tar.gz");
    tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(fixture.path("")).unwrap();
    let query = |table: &str, filter: &str| {
        fixture.query(&format!("SELECT * FROM {table} WHERE {filter} ORDER BY window_start, dimension, value"))
    };
    // The records of the first of three hours expire.
    let first_hour = format!("window_start < '{}'", format_time(1800));
    let query_old_rows = || ["usage_5m", "usage_1h", "usage_1d"].map(|table| query(table, &first_hour));
    let expected = query_old_rows();
    assert!(expected.iter().all(|rows| !rows.is_empty()));
    let expire = async {
        use tapline_analytics_store::{Location, Store};
        let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), false)?, 256 << 20)?;
        let records = store.get_table("records").await?.unwrap();
        records.expire(&*records.load_snapshot().await?, (crate::support::START + 1800) * 1_000_000).await
    };
    assert!(tokio::runtime::Runtime::new().unwrap().block_on(expire).unwrap() > 0);
    fixture.import(&[]);
    assert_eq!(query_old_rows(), expected);
    assert_eq!(query("usage_1h", "dimension = 'nas'").len(), 2, "the other hours are recomputed");
}

#[test]
fn open_windows_are_provisional_and_lossy_ones_are_marked() {
    let fixture = StoreFixture::new(&[]);
    let health = |seconds, lost| json!({"type": "health", "time": format_time(seconds), "packets_lost": lost, "records_lost": 0});
    let query_flags = |table| {
        fixture.query_csv(&format!(
            "SELECT users, loss, provisional FROM {table} WHERE dimension = 'all' ORDER BY window_start"
        ))
    };
    fixture.import(&[build_request(0, "a"), health(240, 0), health(300, 7), build_request(601, "b")]);
    assert_eq!(query_flags("usage_5m"), "1,false,false 0,true,false 1,false,true");
    assert_eq!(query_flags("usage_1h"), "2,true,true");

    fixture.import(&[build_request(3600, "a")]);
    assert_eq!(query_flags("usage_5m"), "1,false,false 0,true,false 1,false,false 1,false,true");
    assert_eq!(
        (query_flags("usage_1h"), query_flags("usage_1d")),
        ("2,true,false 1,false,true".into(), "2,true,true".into())
    );
}

#[test]
fn the_day_that_starts_daylight_saving_time_has_23_hours() {
    let fixture = StoreFixture::new(&["--timezone", "Europe/Berlin"]);
    let midnight = 27 * 86_400 + 23 * 3600;
    fixture.import(&[0, 23 * 3600 - 1, 23 * 3600].map(|seconds| build_request(midnight + seconds, "a")));
    let days = fixture.query_csv("SELECT window_start, requests FROM usage_1d WHERE dimension = 'all' ORDER BY 1");
    assert_eq!(days, "2026-03-28T23:00:00Z,2 2026-03-29T22:00:00Z,1");
}

#[test]
fn minutes_missing_between_a_probes_health_records_are_loss_until_they_arrive() {
    let fixture = StoreFixture::new(&[]);
    let build_health = |probe: &str, minutes: std::ops::Range<i64>| -> Vec<Value> {
        minutes.map(|minute| json!({"type": "health", "time": format_time(minute * 60), "probe": probe})).collect()
    };
    let query_loss =
        || fixture.query_csv("SELECT users, loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    let requests = [0, 300, 900].map(|seconds| build_request(seconds, "a")).to_vec();
    fixture.import(
        &[requests, build_health("up", 0..20), build_health("down", 0..9), build_health("down", 15..20)].concat(),
    );
    assert_eq!(query_loss(), "1,false 1,true 0,true 1,false");
    assert_eq!(fixture.query_csv("SELECT loss FROM usage_1d WHERE dimension = 'all'"), "true");
    fixture.import(&build_health("down", 9..15));
    assert_eq!(query_loss(), "1,false 1,false 1,false");
}

#[test]
fn restart_of_a_probe_is_loss_although_each_minute_has_a_health_record() {
    let fixture = StoreFixture::new(&[]);
    let build_health = |minute: i64| json!({"type": "health", "time": format_time(minute * 60), "probe": "p", "capture_started": minute % 7 == 0});
    let requests = [0, 300, 600].map(|seconds| build_request(seconds, "a"));
    fixture.import(&requests.into_iter().chain((0..13).map(build_health)).collect::<Vec<_>>());
    let loss = fixture.query_csv("SELECT loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    assert_eq!(loss, "false true false");
}

#[test]
fn a_sum_past_the_range_of_bigint_never_wraps() {
    let fixture = StoreFixture::new(&[]);
    let build_flow = |seconds| json!({"type": "flow", "time": format_time(seconds), "bytes_down": 1_u64 << 62});
    fixture.import(&[0, 1, 2].map(build_flow));
    let day = fixture.query_csv("SELECT bytes_down, loss FROM usage_1d WHERE dimension = 'all'");
    assert_eq!(day, format!("{},true", i64::MAX));
    for sum in ["sum(bytes_down)", "sum(bytes_down) OVER ()", "(SELECT sum(bytes_down) FROM records)"] {
        fixture.run_with_status(1, &["query", &format!("SELECT {sum} FROM records")]);
    }
    for product in ["bytes_down + bytes_down", "-bytes_down - bytes_down - 1", "max(bytes_down * 2)"] {
        assert!(fixture.run_with_status(1, &["query", &format!("SELECT {product} FROM records")]).contains("verflow"));
    }
    let grouped = "SELECT bytes_down - 1, sum(2 * 3) + 1 FROM records GROUP BY bytes_down - 1 ORDER BY bytes_down - 1";
    assert_eq!(fixture.query_csv(grouped), format!("{},19", (1_u64 << 62) - 1));
    let sums = "SELECT sum(DISTINCT bytes_down), sum(sum(1)) OVER (), sum(0.5) FROM records GROUP BY ROLLUP (type)";
    assert_eq!(fixture.query_csv(sums), format!("{0},6,1.5 {0},6,1.5", 1_u64 << 62));
}

#[test]
fn a_record_from_the_future_closes_no_window() {
    let fixture = StoreFixture::new(&[]);
    let build_record =
        |hours| json!({"type": "http", "time": (chrono::Utc::now() + chrono::TimeDelta::hours(hours)).to_rfc3339()});
    fixture.import(&[0, 20, 24 * 365].map(build_record));
    let sql = "SELECT count(*) FROM usage_1h WHERE NOT provisional AND window_start + INTERVAL '1 hour' > now()";
    assert_eq!(fixture.query_csv(sql), "0");
}
