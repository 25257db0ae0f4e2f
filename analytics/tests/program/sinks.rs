//! Mirrors in real databases.

use std::process::Command;

use serde_json::Value;

use crate::support::{
    ChildProcess, Service, StoreFixture, build_request, check_equal, run_command, to_json_lines, wait_until,
};

const SPECIAL_TEXT: &str = "O'Brien\"; DROP TABLE usage_5m; -- \u{1f600}";

fn run_client(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `read_sink` returns the users of each cell and window in the sink, in the order of windows.
fn check_mirroring_and_catch_up(service: &Service, read_sink: impl Fn() -> String) {
    let mut fixture = StoreFixture::new(&[]);
    let build_record = |seconds, subscriber| {
        let mut record = build_request(seconds, subscriber);
        record["cell"] = SPECIAL_TEXT.into();
        record
    };
    for table in ["usage_5m", "records"] {
        fixture.flags.extend(["--sink".into(), format!("{table}={}", service.address)]);
    }
    fixture.import(&[build_record(0, "a"), build_record(300, "a")]);
    assert_eq!(read_sink(), format!("{SPECIAL_TEXT} 1 {SPECIAL_TEXT} 1"));

    service.run_script("stop");
    fixture.write("late", to_json_lines(&[build_record(1, "b")]));
    assert!(fixture.run_with_status(1, &["import", "late"]).contains("the sink usage_5m="));
    assert_eq!(fixture.query_csv("SELECT users FROM usage_1d WHERE dimension = 'all'"), "2");
    let _daemon = ChildProcess::start(&mut fixture.command(&["run"]));
    service.run_script("start");
    wait_until(|| check_equal(read_sink(), format!("{SPECIAL_TEXT} 2 {SPECIAL_TEXT} 1")));
}

/// `read_sink` returns all that the sink has of `records`, in any form.
fn check_erasure(address: &str, read_sink: impl Fn() -> String) {
    let (fixture, sink) = (StoreFixture::new(&[]), format!("--sink=records={address}"));
    let import = |records: &[Value], flags: &[&str]| {
        fixture.write("input", to_json_lines(records));
        fixture.run_with_status(0, &[&["import", "input", &sink], flags].concat());
    };
    let names = ["ann-7", "bob-7", "cat-7"];
    let list_mirrored = || names.map(|name| read_sink().matches(name).count());
    import(&names.map(|name| build_request(0, name)), &["--retain=records=1d"]);
    assert_eq!(fixture.query_csv("SELECT count(*) FROM records"), "0");
    import(&names.map(|name| build_request(7200, name)), &[]);
    let [count, ..] = list_mirrored();
    fixture.get_stdout(&["erase", "--subscriber", names[0], "--yes", &sink]);
    assert_eq!(list_mirrored(), [0, count, count]);
    // Without the sink's URL, the next import updates the rows that the store still has.
    assert!(fixture.get_stdout(&["erase", "--subscriber", names[1], "--yes"]).contains("repeat erase with --sink"));
    import(&[], &[]);
    assert_eq!(list_mirrored(), [0, 1, count]);
}

/// `time_type` is the database's type for a timestamp column, and `utc_suffix` makes a literal of it UTC.
fn check_table_ownership(service: &Service, run_sql: impl Fn(&str) -> String, time_type: &str, utc_suffix: &str) {
    let create_store = || {
        let fixture = StoreFixture::new(&["--sink", &format!("usage_1h={}", service.address)]);
        fixture.write("input", to_json_lines(&[build_request(0, "a")]));
        fixture
    };
    let import = |fixture: &StoreFixture, exit_code| fixture.run_with_status(exit_code, &["import", "input"]);
    let create_table = |users_type: &str| {
        run_sql(&format!(
            "DROP TABLE IF EXISTS usage_1h; CREATE TABLE usage_1h (window_start {time_type}, users {users_type})"
        ));
    };
    let insert_rows =
        || run_sql(&format!("INSERT INTO usage_1h VALUES ('2026-03-01 00:30:00{utc_suffix}', 7), ('2020-01-01', 8)"));
    let select_users = || run_sql("SELECT DISTINCT users FROM usage_1h ORDER BY 1");
    let has_primary_key = |table: &str| {
        let sql = "SELECT count(*) FROM information_schema.table_constraints WHERE constraint_type = 'PRIMARY KEY'";
        run_sql(&format!("{sql} AND table_name = '{table}'")) == "1"
    };
    assert!(has_primary_key("usage_5m") && has_primary_key("records"));

    // Another program's table is left as it is, empty or not, until its owner runs the statement in the message.
    let fixture = create_store();
    create_table("BIGINT");
    import(&fixture, 1);
    insert_rows();
    let message = import(&fixture, 1);
    assert_eq!((select_users().as_str(), has_primary_key("usage_1h")), ("7 8", false));
    run_sql(message.split_once("run: ").unwrap().1.lines().next().unwrap());
    import(&fixture, 0);
    assert_eq!(select_users(), "1 8");
    assert!(import(&create_store(), 1).contains("not created by this store"));

    // Version 0.1.0 created the table with this index, and with neither a comment nor a primary key.
    create_table("BIGINT");
    run_sql("CREATE INDEX usage_1h_by_time ON usage_1h (window_start)");
    insert_rows();
    import(&create_store(), 0);
    assert_eq!((select_users().as_str(), has_primary_key("usage_1h")), ("1 8", true));

    let fixture = StoreFixture::new(&["--jobs=jobs", "--sink", &format!("ratios={}", service.address)]);
    fixture.write("input", to_json_lines(&[build_request(0, "a")]));
    fixture.write("jobs/ratios.sql", "-- every: 5m\n-- input: records\nSELECT 1 AS ratio");
    import(&fixture, 0);
    fixture.write("jobs/ratios.sql", "-- every: 5m\n-- input: records\nSELECT 0.5 AS ratio");
    assert!(import(&fixture, 1).contains("would round its values"));
}

const SELECT_CELL_USERS: &str =
    "SELECT value, users FROM usage_5m WHERE dimension = 'cell' AND NOT loss ORDER BY window_start";

#[test]
#[ignore = "system tier: needs MariaDB"]
fn mariadb_mirrors_only_into_tables_that_the_store_owns() {
    let service = Service::start("mariadb");
    let port = format!("-P{}", url::Url::parse(&service.address).unwrap().port().unwrap());
    let options =
        ["--no-defaults", "--default-character-set=utf8mb4", "-h127.0.0.1", &port, "-uroot", "-Nr", "tapline", "-e"];
    let run_sql = |sql: &str| run_client("mariadb", &[&options[..], &[sql]].concat());
    check_mirroring_and_catch_up(&service, || run_sql(SELECT_CELL_USERS));
    assert_eq!(run_sql("SELECT max(window_start) FROM usage_5m"), "2026-03-01 00:05:00.000000");
    check_table_ownership(&service, run_sql, "DATETIME(6)", "");
    run_sql("DROP TABLE records");
    check_erasure(&service.address, || run_sql("SELECT subscriber FROM records"));
}

#[test]
#[ignore = "system tier: needs PostgreSQL"]
fn postgresql_mirrors_only_into_tables_that_the_store_owns() {
    let service = Service::start("postgresql");
    let run_sql = |sql: &str| run_client("psql", &["-XAt", "-F", " ", &service.address, "-c", sql]);
    check_mirroring_and_catch_up(&service, || run_sql(SELECT_CELL_USERS));
    assert_eq!(run_sql("SELECT max(window_start) AT TIME ZONE 'UTC' FROM usage_5m"), "2026-03-01 00:05:00");
    check_table_ownership(&service, run_sql, "TIMESTAMPTZ", "Z");
    run_sql("DROP TABLE records");
    check_erasure(&service.address, || run_sql("SELECT subscriber FROM records"));
}

#[test]
#[ignore = "system tier: needs Redis"]
fn redis_mirrors_and_catches_up() {
    let service = Service::start("redis");
    let read_list = |name: &str| {
        let key = format!("tapline:usage_5m:{name}");
        let rows =
            run_command(0, Command::new("redis-cli").args(["-u", &service.address, "LRANGE", &key, "0", "-1"])).stdout;
        let cells = crate::support::parse_json_lines(&rows).into_iter().filter(|row| row["dimension"] == "cell");
        cells.map(|row: Value| format!("{} {}", row["value"].as_str().unwrap(), row["users"])).collect::<String>()
    };
    check_mirroring_and_catch_up(&service, || format!("{} {}", read_list("2026-03-01T00:00:00Z"), read_list("latest")));
    let run_redis = |arguments: &[&str]| run_client("redis-cli", &[&["-u", &service.address], arguments].concat());
    run_redis(&["FLUSHALL"]);
    let read_list = |key: &str| run_redis(&["LRANGE", key, "0", "-1"]);
    check_erasure(&service.address, || run_redis(&["KEYS", "tapline:records:*"]).split(' ').map(read_list).collect());
}

#[test]
#[ignore = "system tier: needs Redis"]
fn redis_keys_expire_and_belong_to_one_store() {
    let service = Service::start("redis");
    let run_redis = |command: &str| {
        run_client("redis-cli", &["-u", &service.address].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
    };
    let get_ttl_days = |key: &str| (run_redis(&format!("TTL {key}")).parse::<f64>().unwrap() / 86_400.0).round() as i64;
    let import = |fixture: &StoreFixture, exit_code, query: &str, seconds| {
        fixture.write("input", to_json_lines(&[build_request(seconds, "a")]));
        fixture.run_with_status(exit_code, &["import", "input", &format!("--sink=records={}{query}", service.address)])
    };
    let (first_key, old_key) = ("tapline:records:2026-03-01T00:00:00Z", "tapline:records:2020-01-01T00:00:00Z");
    let keys = [first_key, old_key, "tapline:records:latest", "tapline:records"];

    // Version 0.1.0 wrote keys without a TTL.
    run_redis(&format!("RPUSH {old_key} {{}}"));
    run_redis(&format!("ZADD tapline:records 1577836800 {old_key}"));
    let fixture = StoreFixture::new(&[]);
    import(&fixture, 0, "", 0);
    assert_eq!(keys.map(get_ttl_days), [30; 4]);
    assert!(import(&StoreFixture::new(&[]), 1, "", 1).contains("not created by this store"));
    import(&fixture, 0, "?ttl=never", 60);
    assert_eq!(keys.map(|key| run_redis(&format!("TTL {key}"))), ["-1"; 4]);
    assert!(import(&fixture, 2, "?ttl=6m", 60).contains("ambiguous"));

    // Expired lists leave the index, and are not sent again.
    import(&fixture, 0, "?ttl=2s", 120);
    wait_until(|| check_equal(run_redis("KEYS tapline:*").as_str(), ""));
    import(&fixture, 0, "?ttl=1d", 180);
    assert_eq!(run_redis("ZRANGE tapline:records 0 -1"), "tapline:records:2026-03-01T00:03:00Z");
}
