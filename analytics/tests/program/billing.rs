//! Static tables, and the billing audit.

use serde_json::json;

use crate::lookup::{build_flow, build_session, with_fields};
use crate::support::StoreFixture;

#[test]
fn job_joins_a_static_table_and_follows_its_replacement() {
    let fixture = StoreFixture::new(&[]);
    let load = |status, content: &str| {
        fixture.write("tariffs.csv", content);
        fixture.run_with_status(status, &["import", "--table", "tariffs", "tariffs.csv"])
    };
    load(
        0,
        "Tariffs;;;\r\n\r\nSubscriber;Price (EUR);Valid from;OLT\r\n1042;1,5;13.02.2026;007\r\nbob;1.000,25;01.02.2026;12\r\n",
    );
    let rows = fixture.query_csv("SELECT subscriber, price_eur, valid_from, olt FROM tariffs ORDER BY 1");
    assert_eq!(rows, "1042,1.5,2026-02-13T00:00:00Z,007 bob,1000.25,2026-02-01T00:00:00Z,12");

    let sql = "SELECT sum(bytes_down * price_eur) AS cost FROM records JOIN tariffs USING (subscriber)";
    fixture.write("jobs/costs.sql", format!("-- every: 1h\n-- input: records\n-- input: tariffs\n{sql}"));
    fixture.write(
        "input",
        crate::support::to_json_lines(
            &[0, 7200].map(|seconds| build_flow(seconds, "10.0.0.1", json!({"subscriber": "1042"}))),
        ),
    );
    fixture.run_with_status(0, &["import", "input", "--jobs", "jobs"]);
    let select_costs = || fixture.query_csv("SELECT cost, provisional FROM costs ORDER BY window_start");
    assert_eq!(select_costs(), "15.0,false 15.0,true");
    load(0, "subscriber,price_eur\n1042,2.5\n");
    assert_eq!(select_costs(), "25.0,false 25.0,true");

    assert!(load(1, "subscriber,since\n1042,01/02/2026\n").contains("line 2: 01/02/2026 in the column since"));
    assert!(
        fixture
            .run_with_status(1, &["import", "--table", "records", "tariffs.csv", "--text-columns", "since"])
            .contains("not a static table")
    );
    assert_eq!(fixture.query_csv("SELECT price_eur FROM tariffs"), "2.5");
}

#[test]
fn billing_audit_sets_flow_bytes_beside_the_counters_of_each_session() {
    const DAY: i64 = 86_400;
    let report = |seconds, event, id: &str, address, octets: Option<i64>| {
        let fields = json!({"session_id": id, "octets_up": octets, "octets_down": octets.map(|octets| 10 * octets)});
        with_fields(build_session(seconds, event, "ann", address), fields)
    };
    let flow = |seconds, address, bytes: i64| {
        build_flow(seconds, address, json!({"subscriber": "ann", "bytes_up": bytes, "bytes_down": 10 * bytes}))
    };
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[
        // A reconnection to the same address, and a simultaneous session on another.
        report(0, "start", "a", "10.0.0.1", None),
        flow(10, "10.0.0.1", 1),
        report(20, "stop", "a", "10.0.0.1", Some(2)),
        report(30, "start", "b", "10.0.0.1", None),
        // Its Start was missed, so it counts from here.
        report(40, "start", "c", "2001:db8::/56", Some(5000)),
        flow(50, "10.0.0.1", 10),
        flow(60, "2001:db8::7", 100),
        report(70, "update", "c", "2001:db8::/56", Some(5100)),
        flow(80, "2001:db8::7", 200),
        report(7200, "update", "b", "10.0.0.1", Some(10)),
        flow(7300, "10.0.0.1", 20),
        flow(DAY + 5, "10.0.0.1", 40),
        report(2 * DAY + 5, "stop", "b", "10.0.0.1", Some(75)),
    ]);
    let sql =
        "SELECT date_part('day', window_start), session_id, stopped, nas_bytes_up, flow_bytes_up, unreported_bytes_up,
        nas_bytes_down, flow_bytes_down FROM billing_audit ORDER BY 1, 2";
    let expected = [
        "1,a,true,2,1,0,20,10",
        "1,b,false,10,10,20,100,100",
        "1,c,false,100,100,200,1000,1000",
        "2,b,false,10,10,60,100,100",
        "2,c,false,100,100,200,1000,1000",
        "3,b,true,75,70,0,750,700",
        "3,c,false,100,100,200,1000,1000",
    ];
    assert_eq!(fixture.query_csv(sql), expected.join(" "));
}
