//! `resolved_host` across workers, and `--asn-database`, through the program.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tapline_bench::message::dns;
use tapline_bench::{TraceBuilder, Udp};
use tempfile::TempDir;

use crate::support::{ChildProcess, build_command, netns, parse_json_lines, run_command, wait_until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/asn");

fn build_command_in(directory: &TempDir, arguments: &str) -> Command {
    let mut command = build_command(arguments.split(' '));
    command.current_dir(directory);
    command
}

#[test]
fn resolved_host_is_the_same_with_any_number_of_workers() {
    let (mut trace, mut expected) = (TraceBuilder::new(), BTreeMap::new());
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..6000 {
        // Clients resolve new names to the same few addresses, so each flow has earlier and later answers.
        let (client, server) = (IpAddr::from([10, 0, 0, random.u8(..40)]), IpAddr::from([192, 0, 2, random.u8(..8)]));
        let (name, port) = (format!("n{index}.example"), 10_000 + index);
        let (mut resolver, query) =
            (Udp::new(SocketAddr::new(client, port), "198.51.100.53:53"), dns::query(1, &name, dns::A));
        trace.add([
            resolver.client(&query),
            resolver.server(dns::response(&query, dns::NOERROR, &[&server.to_string()])),
        ]);
        trace.add(Udp::new(SocketAddr::new(client, port), SocketAddr::new(server, 9000)).client([0; 20]));
        trace.advance_time(Duration::from_millis(25));
        expected.insert(port.to_string(), Value::from(name));
    }
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("in.pcap"), trace.to_pcap()).unwrap();
    for options in ["--workers 1", "--workers 3", "--workers 4 --attribution-delay 1s"] {
        let replay = format!("replay in.pcap --records flow {options}");
        let records = run_command(&mut build_command_in(&directory, &replay)).records();
        let flows = records.iter().filter(|record| record["server_port"] == 9000);
        let names: BTreeMap<_, _> =
            flows.map(|flow| (flow["client_port"].to_string(), flow["resolved_host"].clone())).collect();
        assert!(names == expected, "{options}");
    }
}

/// Returns a directory with the MMDB fixtures, and a capture with a flow to each of three servers.
fn create_database_directory() -> TempDir {
    let (directory, mut trace) = (TempDir::new().unwrap(), TraceBuilder::new());
    trace.add(Udp::new("10.0.0.1:2000", "192.0.2.127:2001").client("a"));
    trace.add(Udp::new("10.0.0.1:2000", "192.0.2.128:2002").client("a"));
    trace.add(Udp::new("[2001:db8::1]:2000", "[2001:db8:1:ffff::1]:2003").client("a"));
    fs::write(directory.path().join("in.pcap"), trace.to_pcap()).unwrap();
    for name in ["asn.mmdb", "country.mmdb", "flat.mmdb"] {
        fs::copy(format!("{FIXTURES}/{name}"), directory.path().join(name)).unwrap();
    }
    directory
}

#[test]
fn asn_databases_fill_the_remote_fields() {
    let directory = create_database_directory();
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(b"192.0.2.128\t192.0.2.255\t64502\tSE\tExample D\n").unwrap();
    fs::write(directory.path().join("ip2asn.tsv.gz"), encoder.finish().unwrap()).unwrap();
    let none = json!([null, null, null]);
    for (files, expected) in [
        (
            "asn.mmdb --asn-database country.mmdb",
            json!([[64500, "Example A", "DE"], [null, null, "DE"], [4_200_000_000_u64, "Exemplé B", null]]),
        ),
        ("flat.mmdb", json!([[64501, "Example C", "FR"], none, none])),
        ("ip2asn.tsv.gz", json!([none, [64502, "Example D", "SE"], none])),
    ] {
        let replay = format!("replay in.pcap --asn-database {files}");
        let mut records = run_command(&mut build_command_in(&directory, &replay)).records();
        records.sort_by_key(|record| record["server_port"].as_u64());
        let get_fields =
            |record: &Value| json!([record["remote_asn"], record["remote_network"], record["remote_country"]]);
        assert_eq!(records.iter().map(get_fields).collect::<Value>(), expected, "{files}");
    }
}

#[test]
fn unusable_asn_database_is_reported_with_its_cause() {
    let directory = create_database_directory();
    let mmdb = fs::read(directory.path().join("asn.mmdb")).unwrap();
    for (bytes, cause) in [
        (&mmdb[..mmdb.len() / 2], "neither a complete MMDB file nor text"),
        (&mmdb[..mmdb.len() - 20], "cannot use the ASN database bad"),
        (b"", "no row has an ASN or a country"),
        (b"PK\x03\x04", "decompress it"),
        (b"192.0.2.0/24,64500\n", "line 1: expected a first address"),
    ] {
        fs::write(directory.path().join("bad"), bytes).unwrap();
        let output = run_command(&mut build_command_in(&directory, "replay in.pcap --asn-database bad"));
        output.assert_exit_code(1).assert_stderr_contains(cause);
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn sighup_reloads_the_asn_database() {
    netns::run_in_namespace(|| {
        netns::create_veth(0, 1, 1500);
        let directory = TempDir::new().unwrap();
        let write_database = |text: &str| fs::write(directory.path().join("asn.tsv"), text).unwrap();
        write_database("0.0.0.0\t255.255.255.255\t64500\tDE\tA\n");
        let capture = "capture -i tap0 --driver packet --workers 2 --records http --asn-database asn.tsv \
                       --state-dir state --attribution-delay 1s";
        let mut probe = ChildProcess::start(&mut build_command_in(&directory, capture));
        probe.wait_for_stderr("capturing on");

        let mut seed = 0;
        let mut wait_for_asn = |probe: &ChildProcess, asn: u64| {
            let earlier_count = parse_json_lines(&probe.stdout()).len();
            wait_until("a record with the ASN", || {
                seed += 1;
                let generate = format!("generate --profile requests --packets 300 --rate 2000 -i wire0 --seed {seed}");
                run_command(&mut build_command_in(&directory, &generate)).assert_exit_code(0);
                parse_json_lines(&probe.stdout())[earlier_count..].iter().any(|record| record["remote_asn"] == asn)
            });
        };
        write_database("0.0.0.0\t255.2");
        probe.signal("HUP");
        probe.wait_for_stderr("cannot use the ASN database asn.tsv");
        wait_for_asn(&probe, 64500);

        write_database("0.0.0.0\t255.255.255.255\t64501\tDE\tB\n");
        probe.signal("HUP");
        probe.wait_for_stderr("reloaded asn.tsv");
        wait_for_asn(&probe, 64501);
        probe.interrupt().assert_exit_code(0);
    });
}
