//! Addresses in SQL.

use serde_json::json;

use crate::lookup::build_flow;
use crate::support::StoreFixture;

/// Has an address of each form, and gives each row a bit of `bytes_up`.
fn import_addresses(fixture: &StoreFixture) {
    let addresses = ["10.0.0.2", "10.0.0.9", "10.0.0.10", "10.0.1.100", "9.255.0.1", "2001:db8::1", "2001:db8:0:1::"];
    let build = |(index, address)| build_flow(0, address, json!({"bytes_up": 1 << index}));
    fixture.import(&addresses.into_iter().enumerate().map(build).collect::<Vec<_>>());
}

#[test]
fn address_columns_compare_as_addresses() {
    let fixture = StoreFixture::new(&["--jobs=jobs"]);
    let header = "-- every: 1h\n-- input: records\n";
    fixture.write(
        "jobs/peers.sql",
        format!("{header}SELECT client_ip AS peer, bytes_up FROM records WHERE client_ip > '10.0.0.2'"),
    );
    import_addresses(&fixture);
    fixture.write("leases.toml", "format = 'delimited'\ncolumns = [{name = 'time', type = 'time'}, {name = 'lease', type = 'address'}, {name = 'note'}]");
    fixture.write("leases.csv", "time,lease,note\n2026-03-01,10.0.0.9,10.0.0.9\n2026-03-01,10.0.0.10,2001:DB8::0001\n");
    fixture.run_with_status(0, &["import", "--stream", "leases.toml", "leases.csv"]);
    let cases = [
        ("records WHERE client_ip BETWEEN '10.0.0.2' AND '10.0.0.100'", 0b111),
        ("records WHERE client_ip NOT BETWEEN '10.0.0.3' AND '10.0.1.100'", 0b111_0001),
        ("records WHERE client_ip >= '10.0.0.9' AND client_ip < '10.0.1.20'", 0b110),
        ("records WHERE '10.0.0.10' > client_ip", 0b1_0011),
        ("records WHERE client_ip = '2001:0DB8:0:0:0:0:0:1'", 0b10_0000),
        ("records WHERE client_ip IN ('::ffff:10.0.0.2', '010.000.000.009') AND client_ip <> ''", 0b11),
        ("records WHERE ip_in_network(client_ip, '2001:db8::/64')", 0b10_0000),
        ("records WHERE ip_in_network(client_ip, '10.0.0.8/29, 9.0.0.0-9.255.0.1')", 0b1_0110),
        ("records WHERE ip_network(client_ip, 24, 48) IN ('10.0.1.0/24', '2001:db8::/48')", 0b110_1000),
        ("records WHERE ip_family(client_ip) = 6", 0b110_0000),
        (
            "(SELECT client_ip AS a, max(bytes_up) AS bytes_up FROM records GROUP BY 1) AS r WHERE r.a <= '10.0.0.9'",
            0b1_0011,
        ),
        ("(SELECT bytes_up FROM records ORDER BY client_ip LIMIT 3)", 0b1_0011),
        ("peers WHERE peer < '10.0.1.0'", 0b110),
        ("records JOIN leases ON client_ip = note", 0b10_0010),
        ("(SELECT 1 AS bytes_up FROM leases WHERE lease >= '10.0.0.9')", 2),
        ("(SELECT 1 AS bytes_up FROM leases WHERE note > '10.0.0.10')", 2),
    ];
    let sums = cases
        .iter()
        .enumerate()
        .map(|(index, (from, _))| format!("(SELECT sum(bytes_up) FROM {from}) AS case_{index}"));
    let actual = fixture.query_csv(&format!("SELECT {}", sums.collect::<Vec<_>>().join(", ")));
    assert_eq!(actual, cases.map(|(_, expected)| expected.to_string()).join(","));

    let plan = fixture
        .get_stdout(&["query", "EXPLAIN SELECT 1 FROM records WHERE client_ip BETWEEN '10.0.0.2' AND '10.0.1.9'"]);
    assert!(plan.contains("client_ip_max") && plan.contains("10.0.~"), "{plan}");
    for condition in ["client_ip > '10.0.0'", "ip_in_network(client_ip, '10.0.0')"] {
        let error = fixture.run_with_status(1, &["query", &format!("SELECT 1 FROM records WHERE {condition}")]);
        assert!(error.contains("\"10.0.0\""), "{error}");
    }
}
