//! Generated traffic yields exactly its expected records, in any encapsulation and with any number of workers.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tapline_bench::message::quic::{self, Version};
use tapline_bench::message::{dns, tls::ClientHello};
use tapline_bench::{
    ExpectedRecords, Layer, Media, Packet, Profile, Tcp, TraceBuilder, Traffic, TrafficConfig, Udp, pcap,
};

use crate::support::netns::{create_veth, run_in_namespace, run_ip};
use crate::support::{build_command, run_command};

fn assert_replay_matches_expected(profile: &str, packets: &str, media: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let generate = ["generate", "--profile", profile, "--packets", packets, "-o", "in.pcap", "--answers", "known.json"];
    run_command(build_command(generate).args(media).current_dir(&directory)).assert_exit_code(0);
    let expected_records =
        ExpectedRecords::from_json_lines(&fs::read(directory.path().join("known.json")).unwrap()).unwrap();
    assert!(expected_records.records().len() > 500);
    for workers in ["1", "2", "4"] {
        let records =
            run_command(build_command(["replay", "in.pcap", "--workers", workers]).args(media).current_dir(&directory));
        expected_records
            .check(&records.records())
            .unwrap_or_else(|mismatch| panic!("with {workers} workers, {mismatch}"));
    }
}

#[test]
fn requests_profile_yields_expected_records() {
    assert_replay_matches_expected("requests", "15000", &[]);
}

#[test]
fn requests_profile_yields_expected_records_with_media() {
    assert_replay_matches_expected("requests", "5000", &["--keep-media"]);
}

#[test]
fn ipoe_profile_yields_expected_records() {
    assert_replay_matches_expected("ipoe", "40000", &[]);
}

#[test]
fn mix_profile_yields_expected_records() {
    assert_replay_matches_expected("mix", "40000", &[]);
}

#[test]
fn mobile_profile_yields_expected_records() {
    assert_replay_matches_expected("mobile", "40000", &[]);
}

#[test]
fn five_g_profile_yields_expected_records() {
    assert_replay_matches_expected("5g", "20000", &[]);
}

#[test]
#[ignore = "system tier: needs tshark"]
fn tshark_decodes_the_access_network_profiles() {
    // tshark says these of any real traffic: TCP's SYN, FIN and RST, an HTTP head, and QUIC without its keys.
    const ROUTINE_MESSAGES: [&str; 4] =
        ["Connection ", "the connection closing", "HTTP/1.1", "Secrets are not available"];
    let directory = tempfile::tempdir().unwrap();
    for (profile, signalling) in [("ipoe", "dhcp"), ("5g", "pfcp"), ("cgnat", "cflow")] {
        let path = directory.path().join(profile);
        run_command(build_command(["generate", "--profile", profile, "--packets", "6000", "--output"]).arg(&path))
            .assert_exit_code(0);
        let flags = "-n -T fields -E aggregator=| -e frame.protocols -e _ws.expert.message -r".split(' ');
        let output = run_command(std::process::Command::new("tshark").args(flags).arg(&path));
        let output = output.assert_exit_code(0);
        let rows = Vec::from_iter(output.stdout.lines().filter_map(|line| line.split_once('\t')));
        assert!(rows.iter().filter(|(protocols, _)| protocols.contains(signalling)).count() >= 10, "{profile}");
        for (protocols, messages) in rows {
            let is_routine = |message: &str| ROUTINE_MESSAGES.iter().any(|routine| message.contains(routine));
            assert!(messages.split_terminator('|').all(is_routine), "{profile}, {protocols}: {messages}");
        }
    }
}

#[test]
fn cgnat_profile_yields_expected_records() {
    assert_replay_matches_expected("cgnat", "40000", &[]);
}

#[test]
fn operator_profiles_yield_expected_records() {
    assert_replay_matches_expected("operator", "10000", &[]);
    assert_replay_matches_expected("operator-gtp", "10000", &[]);
}

#[test]
fn small_profile_yields_expected_records() {
    assert_replay_matches_expected("small", "10000", &[]);
}

/// The packets of a look-up, a request and two hellos, whose host names all end in `.NUMBER.example`.
fn build_client_packets(number: usize) -> Vec<Packet> {
    let (client, server) = match number % 2 {
        0 => (format!("10.0.{}.{}", number / 256, number % 256), "192.0.2.1"),
        _ => (format!("[2001:db8::{number:x}]"), "[2001:db8:1::1]"),
    };
    let endpoints = |port: u16| (format!("{client}:{}", 40_000 + port), format!("{server}:{port}"));
    let udp = |(client, server): (String, String)| Udp::new(&*client, &*server);
    let tcp = |(client, server): (String, String)| Tcp::new(&*client, &*server);
    let name = |service: &str| format!("{service}.{number}.example");

    let (mut resolver, query) = (udp(endpoints(53)), dns::query(1, &name("dns"), dns::A));
    let look_up = vec![resolver.client(&query), resolver.server(dns::response(&query, dns::NOERROR, &["192.0.2.1"]))];
    let (mut web, mut tls_connection, mut quic_socket) = (tcp(endpoints(80)), tcp(endpoints(443)), udp(endpoints(443)));
    let initials = quic::Sender::client(Version::V1, b"8 bytes.").hello(&ClientHello::to(&name("quic")).handshake());
    let steps = [
        look_up,
        web.connect(),
        web.client_split(format!("GET /page HTTP/1.1\r\nHost: {}\r\n\r\n", name("http")), &[20]),
        web.server("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"),
        web.close(),
        tls_connection.connect(),
        tls_connection.client(ClientHello { post_quantum: true, ..ClientHello::to(&name("tls")) }.record()),
        initials.iter().map(|initial| quic_socket.client(initial)).collect(),
    ];
    steps.concat()
}

/// Returns the fields of each record that must not depend on the encapsulation.
fn project_records(trace: &TraceBuilder, workers: &str, fields: &[&str]) -> BTreeSet<String> {
    let capture = tempfile::NamedTempFile::new().unwrap();
    fs::write(&capture, trace.to_pcap()).unwrap();
    let records = run_command(build_command(["replay", "--workers", workers]).arg(capture.path())).records();
    let fields =
        [&["type", "host", "client_ip", "client_port", "server_ip", "server_port", "status", "answers"], fields];
    let project_records = |record: &Value| json!(fields.concat().iter().map(|name| &record[name]).collect::<Vec<_>>());
    let distinct: BTreeSet<_> = records.iter().map(|record| project_records(record).to_string()).collect();
    assert_eq!(distinct.len(), records.len(), "a record is repeated");
    distinct
}

/// Checks that `encapsulate`, which is given each nest and its packets, changes nothing in `fields`.
fn assert_encapsulation_is_transparent(
    nests: &[Vec<Layer>],
    fields: &[&str],
    encapsulate: impl Fn(&[Layer], Packet) -> Vec<Packet>,
) {
    let (mut plain, mut encapsulated) = (TraceBuilder::new(), TraceBuilder::new());
    for (number, nest) in nests.iter().enumerate() {
        plain.add(build_client_packets(number));
        encapsulated.add(build_client_packets(number).into_iter().flat_map(|packet| encapsulate(nest, packet)));
    }
    let expected = project_records(&plain, "1", fields);
    assert_eq!(expected.len(), 8 * nests.len());
    for workers in ["1", "3"] {
        let actual = project_records(&encapsulated, workers, fields);
        let failed =
            |(number, _): &(usize, _)| expected.difference(&actual).any(|line| line.contains(&format!(".{number}.ex")));
        let failed: Vec<_> = nests.iter().enumerate().filter(failed).take(5).collect();
        let differences: Vec<_> = expected.symmetric_difference(&actual).take(8).collect();
        assert!(differences.is_empty(), "with {workers} workers, inside {failed:?}: {differences:#?}");
    }
}

/// Every layer around IPv4 and around IPv6, and then random nests of up to four.
fn list_layer_stacks(random: u64) -> Vec<Vec<Layer>> {
    let single = Layer::all().into_iter().flat_map(|layer| [vec![layer], vec![layer]]);
    single.chain((0..random).map(|seed| Layer::random_stack(seed, 2 + seed as usize % 3))).collect()
}

#[test]
fn every_encapsulation_in_any_order_gives_the_records_of_plain_traffic() {
    let counters = ["packets_up", "packets_down", "bytes_up", "bytes_down"];
    assert_encapsulation_is_transparent(&list_layer_stacks(400), &counters, |nest, packet| {
        vec![packet.encapsulate(nest)]
    });
}

#[test]
fn ipv6_extension_headers_change_nothing_inside_or_outside() {
    let extended = |packet: Packet| if packet.ether_type == 0x86dd { packet.with_extension_headers() } else { packet };
    assert_encapsulation_is_transparent(&list_layer_stacks(100), &["packets_up", "packets_down"], |nest, packet| {
        vec![nest.iter().rfold(extended(packet), |packet, layer| extended(packet.encapsulate(&[*layer])))]
    });
}

#[test]
fn inner_fragments_in_reverse_order_change_nothing() {
    assert_encapsulation_is_transparent(&list_layer_stacks(100), &[], |nest, packet| {
        packet.fragments(48).into_iter().rev().map(|fragment| fragment.encapsulate(nest)).collect()
    });
}

#[test]
fn outer_fragments_change_nothing_not_even_the_bytes_counted() {
    let tunnels: Vec<_> =
        list_layer_stacks(100).into_iter().filter(|nest| matches!(nest[0], Layer::Tunnel(..))).collect();
    let id = std::cell::Cell::new(0);
    assert_encapsulation_is_transparent(&tunnels, &["bytes_up", "bytes_down"], |nest, packet| {
        let mut fragments = Packet { id: id.replace(id.get() + 1), ..packet }.encapsulate(nest).fragments(104);
        fragments.rotate_right(1);
        fragments
    });
}

#[test]
fn generate_makes_a_private_file_and_replaces_one_only_when_forced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out.pcap");
    let generate =
        |more: &[&str]| run_command(build_command(["generate", "--packets", "100", "-o"]).arg(&path).args(more));
    generate(&[]).assert_exit_code(0);
    let first = fs::read(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    generate(&["--seed", "2"]).assert_exit_code(1).assert_stderr_contains("--force");
    assert!(fs::read(&path).unwrap() == first);
    generate(&["--seed", "2", "--force"]).assert_exit_code(0);
    assert!(fs::read(&path).unwrap() != first);
    generate(&["--force"]).assert_exit_code(0);
    assert!(fs::read(&path).unwrap() == first);
    run_command(&mut build_command(["generate"])).assert_exit_code(2).assert_stderr_contains("--output");
}

#[test]
#[ignore = "system tier: needs root, for a veth pair"]
fn generate_sends_every_packet_but_not_on_an_interface_that_the_host_uses() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let generate =
            || run_command(&mut build_command(["generate", "--profile", "mobile", "--packets", "3000", "-i", "wire0"]));
        let planned = Traffic::new(TrafficConfig { profile: Profile::Mobile, packets: 3000, seed: 1 }).count();
        generate().assert_exit_code(0).assert_stderr_contains(&format!("sent {planned} packets"));
        run_ip("address add 192.0.2.1/24 dev wire0");
        generate().assert_exit_code(1).assert_stderr_contains("would reach a real network");
        let counters: Value = serde_json::from_str(&run_ip("-json -statistics link show tap0")).unwrap();
        assert_eq!(counters[0]["stats64"]["rx"]["packets"], planned);
    });
}

#[test]
fn demo_prints_each_record_type_and_verifies_expected_records() {
    let finished = run_command(&mut build_command(["demo", "--packets", "10000"]))
        .assert_stderr_contains("packets/s")
        .assert_stderr_contains("are exactly those");
    let types: Vec<_> = finished.records().iter().map(|record| record["type"].clone()).collect();
    assert_eq!(types, ["http", "tls", "quic", "dns", "flow", "session"]);
}

#[test]
fn bench_does_the_same_work_with_any_workers_and_hashing_and_each_loop_has_new_flows() {
    let plan = TrafficConfig { profile: Profile::Requests, packets: 5000, seed: 1 };
    let (frames, expected_records) = plan.generate_with_expected(Media::Kept);
    let capture = tempfile::NamedTempFile::new().unwrap();
    fs::write(&capture, pcap::encode_file(&frames)).unwrap();
    let bench = ["bench", "--loops", "3", "--workers", "1,3", "--records", "http", "--format", "json"];
    for source in [&["--profile", "requests", "--packets", "5000"][..], &[capture.path().to_str().unwrap()]] {
        let rows = run_command(build_command(bench).args(source)).records();
        let runs: Vec<_> = rows.iter().map(|row| json!([row["workers"], row["hashing"]])).collect();
        assert_eq!(json!(runs), json!([[1, "right"], [3, "right"], [3, "useless"]]));
        for row in rows {
            assert_eq!(row["packets"], 3 * frames.len());
            assert_eq!(row["records"], 3 * expected_records.clone().only(&["http"]).records().len());
        }
    }
    run_command(build_command(["bench", "--profile", "mix"]).arg(capture.path())).assert_exit_code(2);
}

#[test]
fn bench_plays_every_packet_when_one_worker_is_ahead() {
    let (mut trace, mut flow) = (TraceBuilder::new(), Udp::new("10.0.0.1:4000", "198.51.100.1:9000"));
    for _ in 0..25_000 {
        trace.add([flow.client("a")]).advance_time(std::time::Duration::from_micros(10));
    }
    trace.add((2..52).map(|host| Udp::new(&*format!("10.0.0.{host}:4000"), "198.51.100.1:9000").client("a")));
    let directory = tempfile::tempdir().unwrap();
    let [capture, report] = ["capture.pcap", "report.json"].map(|name| directory.path().join(name));
    fs::write(&capture, trace.to_pcap()).unwrap();
    let mut bench = build_command(["bench", "--loops", "1", "--workers", "2", "--report"]);
    run_command(bench.arg(&report).arg(&capture)).assert_exit_code(0);
    let report: Value = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
    assert_eq!(report["packets"]["received"], 25_050);
}
