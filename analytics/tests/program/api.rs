//! The API and its limits.

use serde_json::{Value, json};

use crate::server::Server;
use crate::support::{StoreFixture, check_equal, format_time, wait_until};

const MARKUP: &str = "<img src=x onerror=alert(1)>.example";

fn create_populated_store() -> StoreFixture {
    let fixture = StoreFixture::new(&[]);
    let build_flow = |seconds, subscriber, domain, bytes| json!({"type": "flow", "time": format_time(seconds), "subscriber": subscriber, "domain": domain, "bytes_down": bytes});
    fixture.import(&[
        build_flow(0, "a", MARKUP, 500),
        build_flow(1, "b", MARKUP, 400),
        build_flow(2, "a", "=1+1", 20),
        build_flow(400, "a", MARKUP, 3),
    ]);
    fixture
}

#[test]
fn reports_and_sql_respond_within_their_limits() {
    let fixture = create_populated_store();
    let server = Server::start(&fixture, &["serve", "--sql-memory", "256MB", "--sql-time", "5m"]);
    let get_column = |path: &str, name: &str| {
        Value::from_iter(server.get_rows(path).as_array().unwrap().iter().map(|row| row[name].clone()))
    };
    assert_eq!(get_column("/api/usage?every=5m", "users"), json!([2, 1]));
    assert_eq!(get_column(&format!("/api/usage?every=5m&from={}", format_time(300)), "bytes_down"), json!([3]));
    assert_eq!(get_column("/api/usage?dimension=domain&value=%3D1%2B1", "bytes_down"), json!([20]));
    assert_eq!(get_column("/api/usage?dimension=domain&value=it's", "users"), json!([]));
    assert_eq!(get_column("/api/top?every=5m", "peak_users"), json!([2, 1]));
    assert_eq!(get_column("/api/tables/records?limit=1", "bytes_down"), json!([3]));
    assert!(server.get("/api/top?format=csv").1.contains("\n'=1+1,1,"));
    for path in ["/api/usage?every=2h", "/api/top?limit=0", "/api/usage?from=noon", "/api/usage?form=x"] {
        assert_eq!(server.get(path).0, 400, "{path}");
    }

    let post_sql = |sql: &str| server.post("/api/sql", sql);
    assert_eq!(post_sql("-- all\nSELECT count(*) AS n FROM records"), (200, r#"{"rows":[{"n":4}]}"#.into()));
    fixture.write("private.csv", "a\n1\n");
    let (private, copy) = (fixture.path("private.csv"), fixture.path("copy.csv"));
    for rejected_sql in [
        format!("SELECT * FROM {:?}", private.display()),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'", private.display()),
        format!("EXPLAIN ANALYZE COPY (SELECT 1) TO '{}'", copy.display()),
        "DELETE FROM records".into(),
    ] {
        assert_eq!(post_sql(&rejected_sql).0, 400, "{rejected_sql}");
    }
    assert!(!copy.exists());
    assert!(post_sql("SELECT length(repeat('abcd', 200000000))").1.contains("of memory"));
    assert!(post_sql("SELECT repeat('a', 100000) FROM range(400)").1.contains("result is larger"));
    let short_timeout_server = Server::start(&fixture, &["serve", "--sql-time", "1s"]);
    assert!(
        short_timeout_server
            .post("/api/sql", "SELECT max(value % 7) FROM range(1000000000000)")
            .1
            .contains("longer than 1s")
    );
}

#[test]
fn deeply_nested_sql_is_rejected_and_long_sql_within_the_limits_runs() {
    let fixture = create_populated_store();
    let server = Server::start(&fixture, &["serve", "--sql-time", "5m"]);
    for sql in [
        format!("SELECT 1{}", "+1".repeat(30_000)),
        format!("SELECT {}1{}", "(".repeat(30_000), ")".repeat(30_000)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(4000)),
        format!("SELECT NULL::INT{}", "[]".repeat(30_000)),
    ] {
        assert!(fixture.run_with_status(1, &["query", &sql]).contains("error: "), "{sql:.40}");
        assert_eq!(server.post("/api/sql", &sql).0, 400, "{sql:.40}");
    }
    let long_sum = format!("SELECT max(bytes_down{}) AS n FROM records", "+1".repeat(300));
    assert_eq!(server.post("/api/sql", long_sum), (200, r#"{"rows":[{"n":800}]}"#.into()));
    let long_list = format!("SELECT count(*) FROM records WHERE bytes_down IN (3{})", ",0".repeat(10_000));
    assert_eq!(fixture.query_csv(&long_list), "1");
}

#[test]
fn concurrent_reports_succeed_within_the_smallest_memory_budget() {
    const ROW_COUNT: usize = 20_000;
    let fixture = StoreFixture::new(&[]);
    let path = "/a".repeat(600);
    let build_record = |index: usize| json!({"type": "http", "time": format_time(index as i64 / 100), "path": format!("{path}{index}")});
    fixture.import(&(0..ROW_COUNT).map(build_record).collect::<Vec<_>>());
    let server = Server::start(&fixture, &["run", "--memory", "256MB"]);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let (status, body) = server.get(&format!("/api/tables/records?format=csv&limit={}", ROW_COUNT - 100));
                assert_eq!((status, body.lines().count() - 1), (200, ROW_COUNT - 100), "{body:.300}");
                assert!(!body.contains(&format_time(0)), "the oldest rows are beyond the limit");
                assert_eq!(server.get_rows("/api/usage")[0]["requests"], ROW_COUNT);
            });
        }
    });
}

#[test]
fn demo_uses_a_temporary_store() {
    let fixture = StoreFixture::new(&[]);
    let server = Server::from_command(fixture.command(&["demo"]).env("TMPDIR", fixture.path("")));
    wait_until(|| check_equal(server.get_rows("/api/top?every=5m&limit=3").as_array().unwrap().len(), 3));
    assert!(!fixture.path("store").exists());
}

#[test]
fn sql_arrays_keep_duplicate_columns_and_writes_are_named_as_such() {
    let fixture = create_populated_store();
    let server = Server::start(&fixture, &["serve", "--sql-time", "5m"]);
    let sql = r#"SELECT a.x, b.x, 1e-7 AS "2", NULL AS "1" FROM (SELECT 1 AS x) a, (SELECT 'b' AS x) b"#;
    let result: Value = serde_json::from_str(&server.post("/api/sql?arrays=true", sql).1).unwrap();
    assert_eq!(result["rows"], json!([[1, "b", 1e-7, null]]));
    assert_eq!(
        Value::from_iter(result["columns"].as_array().unwrap().iter().map(|column| column["name"].clone())),
        json!(["x", "x", "2", "1"])
    );
    for sql in [
        "-- note\ninsert into nowhere values (1)",
        "DROP TABLE records",
        "EXPLAIN UPDATE records SET host = ''",
        "SET a = 1",
    ] {
        assert!(server.post("/api/sql", sql).1.contains("SQL is read-only"), "{sql}");
    }
}

#[test]
fn table_filters_and_series_treat_request_text_as_values() {
    let fixture = create_populated_store();
    let server = Server::start(&fixture, &["serve"]);
    let get_values = |query: &str| {
        let rows =
            server.get_rows(&format!("/api/tables/records/series?every=5m&aggregate=sum&measure=bytes_down&{query}"));
        Value::from_iter(rows.as_array().unwrap().iter().map(|row| row["value"].clone()))
    };
    for (query, expected) in [
        ("", json!([920, 3])),
        ("split=subscriber", json!([520, 400, 3])),
        ("filter=subscriber=a&filter=subscriber=b&filter=bytes_down%3E=400", json!([900])),
        ("filter=domain==1%2B1", json!([20])),
        ("filter=domain~IMG&filter=subscriber!=b", json!([500, 3])),
        ("filter=cell=", json!([920, 3])),
        ("filter=subscriber=a'+OR+'1'='1", json!([])),
    ] {
        assert_eq!(get_values(query), expected, "{query}");
    }
    for query in
        ["filter=bytes_down=many", "filter=nothing=1", "filter=cell", "split=a%22b", "aggregate=sum&measure=host"]
    {
        assert_eq!(server.get(&format!("/api/tables/records/series?{query}")).0, 400, "{query}");
    }
}

#[test]
fn windows_follow_the_calendar_of_the_store() {
    const HOUR_MS: i64 = 3_600_000;
    let fixture = StoreFixture::new(&["--timezone", "Europe/Berlin"]);
    fixture.import(&[json!({"type": "flow", "time": "2026-03-29T12:00:00Z", "bytes_down": 1})]);
    let server = Server::start(&fixture, &["serve"]);
    let get_hours = |query: &str| {
        let response: Value = serde_json::from_str(&server.get(&format!("/api/windows?{query}")).1).unwrap();
        let boundaries: Vec<i64> = serde_json::from_value(response["boundaries"].clone()).unwrap();
        Vec::from_iter(boundaries.windows(2).map(|pair| (pair[1] - pair[0]) / HOUR_MS))
    };
    assert_eq!(get_hours("every=1d&range=24h"), [23]);
    assert_eq!(get_hours("every=1d&from=2026-03-29T22:00:00Z&to=2026-03-30T22:00:00Z"), [24]);
    assert_eq!(get_hours("every=1h&from=2026-03-29T18:49:00Z&to=2026-03-29T19:59:00Z"), [1, 1]);
    for query in [
        "every=7m",
        "range=0s",
        "every=5m&from=2020-01-01T00:00:00Z",
        "to=9999-12-31T23:00:00Z",
        "from=0001-01-01T00:00:00Z&every=1d",
    ] {
        assert_eq!(server.get(&format!("/api/windows?{query}")).0, 400, "{query}");
    }
}
