//! Users' own jobs.

use crate::support::{StoreFixture, build_request, to_json_lines};

const COUNTS: &str = "-- every: 5m\n-- input: records\nSELECT count(*) AS n FROM records";

fn create_fixture_with(jobs: &[(&str, &str)]) -> StoreFixture {
    let fixture = StoreFixture::new(&["--jobs", "jobs"]);
    jobs.iter().for_each(|(name, sql)| fixture.write(&format!("jobs/{name}.sql"), sql));
    fixture
}

fn query_column(fixture: &StoreFixture, table: &str) -> String {
    fixture.query_csv(&format!("SELECT n FROM {table} ORDER BY window_start"))
}

#[test]
fn late_data_reruns_its_windows_and_all_that_depend_on_them() {
    let sliding = "-- every: 5m\n-- input: counts 10m\n-- provisional: no\nSELECT sum(n) AS n FROM counts";
    let total = "-- every: 5m\n-- input: counts\n-- previous: n BIGINT\n\
                 SELECT sum(n) AS n FROM (SELECT n FROM counts UNION ALL SELECT n FROM previous)";
    let fixture = create_fixture_with(&[("counts", COUNTS), ("sliding", sliding), ("total", total)]);
    fixture.import(&[0, 300, 301, 900].map(|seconds| build_request(seconds, "a")));
    assert_eq!(
        ["counts", "sliding", "total"].map(|table| query_column(&fixture, table)),
        ["1 2 1", "1 3 2", "1 3 3 4"]
    );

    let before = fixture.list_parquet_files("counts").len();
    fixture.import(&[build_request(302, "late")]);
    assert_eq!(
        ["counts", "sliding", "total"].map(|table| query_column(&fixture, table)),
        ["1 3 1", "1 4 3", "1 4 4 5"]
    );
    assert_eq!(fixture.list_parquet_files("counts").len(), before + 1);
}

#[test]
fn a_new_or_changed_job_fills_in_the_past() {
    let fixture = create_fixture_with(&[("counts", COUNTS)]);
    fixture.import(&[build_request(0, "a"), build_request(300, "b")]);
    fixture.write("jobs/counts.sql", COUNTS.replace("count(*)", "max(subscriber)"));
    fixture.write("jobs/ends.sql", "-- every: 1h\n-- input: counts\nSELECT max($window_end) AS n FROM counts;");
    fixture.import(&[]);
    assert_eq!([query_column(&fixture, "counts"), query_column(&fixture, "ends")], ["a b", "2026-03-01T01:00:00Z"]);
}

#[test]
fn a_batched_job_computes_many_windows_and_survives_reformatting() {
    let sql = "-- every: 1h\n-- input: records\n-- batch: yes\n-- priority: 1\n\
               SELECT window_start, count(*) AS n FROM records GROUP BY window_start";
    let fixture = create_fixture_with(&[("counts", sql)]);
    fixture.import(&[0, 1, 3600, 3 * 3600].map(|seconds| build_request(seconds, "a")));
    assert_eq!(fixture.list_parquet_files("counts").len(), 1);
    fixture.import(&[2, 3 * 3600 + 1].map(|seconds| build_request(seconds, "late")));
    assert_eq!(fixture.query_csv("SELECT n, provisional FROM counts ORDER BY window_start"), "3,false 1,false 2,true");

    let files = fixture.list_parquet_files("counts");
    fixture.write("jobs/counts.sql", sql.replace(" FROM ", " /* all types */\n\tfrom  ") + "; -- edited");
    fixture.import(&[]);
    assert_eq!(fixture.list_parquet_files("counts"), files);
}

#[test]
fn a_failing_job_stops_only_its_dependants() {
    let fragile = COUNTS.replace("count(*)", "sum(CAST(subscriber AS INT))");
    let fixture = create_fixture_with(&[
        ("fragile", &fragile),
        ("after", "-- every: 5m\n-- input: fragile\nSELECT n FROM fragile"),
    ]);
    fixture.write("input", to_json_lines(&[build_request(0, "1"), build_request(300, "x"), build_request(600, "3")]));
    assert!(fixture.run_with_status(1, &["import", "input"]).contains("fragile.sql"));
    let fragile = fixture.get_job_status("fragile");
    assert!(fragile["last_error"].as_str().unwrap().contains("Cannot cast"), "{fragile}");
    assert_eq!((&fragile["lag_seconds"], &fragile["complete_until"]), (&300.into(), &"2026-03-01T00:05:00Z".into()));
    assert_eq!(
        ["fragile", "after", "usage_5m"].map(|job| fixture.get_job_status(job)["state"].clone()),
        ["failing", "blocked", "current"]
    );
    assert_eq!(fixture.query_csv("SELECT requests FROM usage_1d WHERE dimension = 'all'"), "3");

    fixture.write("jobs/fragile.sql", COUNTS);
    fixture.import(&[]);
    assert_eq!(
        (query_column(&fixture, "after"), fixture.get_job_status("fragile")["state"].clone()),
        ("1 1 1".into(), "current".into())
    );
}

#[test]
fn a_bad_job_is_refused_at_the_start_by_its_file() {
    let reading = |input| format!("-- every: 5m\n-- input: {input}\nSELECT 1 AS n FROM {input}");
    let cases = [
        (reading("other"), "cycle"),
        (reading("nothing"), "no table"),
        (reading("usage_1h"), "multiple"),
        (COUNTS.replace("count(*)", "max(colour)"), "colour"),
        (COUNTS.replace("SELECT", "SELEKT"), "SELEKT"),
        (COUNTS.replace("5m", "7m"), "divide a day"),
        (COUNTS.replace(" AS n", ""), "plain name"),
        (format!("-- batch: yes\n{COUNTS}"), "groups by the column window_start"),
        (format!("-- output: summary_1d\n{COUNTS}"), "working table"),
        (format!("-- output: set_aside\n{COUNTS}"), "another name"),
    ];
    let fixture = create_fixture_with(&[("other", &reading("bad"))]);
    fixture.write("input", to_json_lines(&[build_request(0, "a")]));
    for (sql, cause) in cases {
        fixture.write("jobs/bad.sql", sql);
        let stderr = fixture.run_with_status(2, &["import", "input"]);
        assert!(stderr.contains("bad.sql") && stderr.contains(cause), "{stderr}");
        let _ = std::fs::remove_file(fixture.path("jobs/other.sql"));
    }
    assert_eq!(fixture.query_csv("SELECT count(*) FROM records"), "0");
}

#[test]
fn custom_jobs_survive_an_import_without_the_jobs_flag() {
    let mut fixture =
        create_fixture_with(&[("counts", COUNTS), ("usage_5m", &COUNTS.replace("count(*)", "7 * count(*)"))]);
    fixture.import(&[build_request(0, "a")]);
    fixture.flags.clear();
    std::fs::remove_dir_all(fixture.path("jobs")).unwrap();
    fixture.import(&[build_request(300, "b")]);
    assert_eq!([query_column(&fixture, "counts"), query_column(&fixture, "usage_5m")], ["1 1", "7 7"]);

    fixture.write("empty/README", "");
    assert!(
        fixture.run_with_status(0, &["import", "input", "--jobs", "empty"]).contains("the built-in job recomputes")
    );
    fixture.import(&[build_request(600, "c")]);
    assert_eq!(query_column(&fixture, "counts"), "1 1");
    assert_eq!(fixture.query_csv("SELECT count(*) FROM usage_5m WHERE dimension = 'all'"), "3");
}

#[tokio::test]
async fn jobs_are_waiting_while_a_source_holds_their_windows_open() -> anyhow::Result<()> {
    use tapline_analytics_store::{Location, Store, Transaction};

    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "a")]);
    assert_eq!(fixture.get_job_status("usage_1d")["state"], "current");
    // Rows that advance no watermark, as while another partition lags.
    let store = Store::open(Location::parse(fixture.path("store").to_str().unwrap(), false)?, 32 << 20)?;
    let table = store.get_table("records").await?.unwrap();
    let mut writer = table.create_writer(&table.load_snapshot().await?.layout);
    let sql = format!("SELECT 'http' AS type, TIMESTAMP '{}' AS time", crate::support::format_time(7200));
    writer.push_all(store.resources.create_session(1).sql(&sql).await?).await?;
    table.commit_files(writer.finish().await?.files, |_| Ok(Transaction::default())).await?;
    let status = fixture.get_job_status("usage_1d");
    assert_eq!((&status["state"], &status["lag_seconds"]), (&"waiting".into(), &7200.into()));
    Ok(())
}
