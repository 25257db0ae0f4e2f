//! Subscribers outside a carrier-grade NAT.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::process::Command;

use tapline_bench::message::nat::{DataRecord, Exporter, PORT_BLOCK_ALLOCATION, format_block_syslog};
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Profile, Tcp, TraceBuilder, Traffic, TrafficConfig, Udp, pcap};
use tempfile::NamedTempFile;

use crate::support::netns::{create_veth, run_in_namespace};
use crate::support::{ChildProcess, build_command, parse_json_lines, run_command, wait_for};

pub fn write_file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

pub fn generate_capture(profile: Profile) -> NamedTempFile {
    write_file(pcap::encode_file(Traffic::new(TrafficConfig { profile, packets: 5000, seed: 1 })))
}

#[test]
fn deterministic_nat_follows_the_session_of_the_inside_address() {
    let fixed =
        write_file("address,ports,inside_address,block_size\n192.0.2.1,1024-65535,198.51.100.1-198.51.100.14,4032\n");
    let mut trace = TraceBuilder::new();
    trace.add(
        Udp::new("172.20.0.1:5000", "172.21.0.1:1813").client(Accounting::start("ann", "198.51.100.2").request(1)),
    );
    for port in [5055, 5056, 9087, 9088] {
        trace.add(Udp::new(&*format!("192.0.2.1:{port}"), "203.0.113.1:7000").client("data"));
    }
    let capture = write_file(trace.to_pcap());
    let records =
        run_command(build_command(["replay", "--fixed-addresses"]).args([fixed.path(), capture.path()])).records();
    let flows = records.iter().filter(|record| record["type"] == "flow" && record["subscriber"] == "ann");
    let mut ports: Vec<_> = flows.map(|record| record["client_port"].as_u64().unwrap()).collect();
    ports.sort_unstable();
    assert_eq!(ports, [5056, 9087]);
}

#[test]
#[ignore = "system tier: needs tshark"]
fn tshark_decodes_the_cgnat_profile_without_complaint() {
    let capture = generate_capture(Profile::Cgnat);
    let count_packets = |filter| {
        let output = run_command(Command::new("tshark").arg("-r").arg(capture.path()).args(["-Y", filter]));
        output.assert_exit_code(0).stdout.lines().count()
    };
    assert!(count_packets("cflow.nat_event == 16") > 10);
    assert_eq!(count_packets("(cflow || syslog) && (_ws.expert || _ws.malformed)"), 0);
}

#[test]
#[ignore = "system tier: needs root"]
fn listener_receives_events_from_trusted_senders_only() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let (fixed, state) = (write_file("address,subscriber\n100.64.0.1,ann\n"), tempfile::tempdir().unwrap());
        let mut command =
            build_command("capture -i tap0 --driver packet --workers 1 --nat-listen 127.0.0.1:5514".split(' '));
        command.args(["--nat-pattern", r"map (?<inside>\S+) (?<outside>\S+) (?<first_port>\d{1,5})"]);
        command.args(["--aaa-from", "127.0.0.2", "--fixed-addresses"]).arg(fixed.path());
        let mut probe = ChildProcess::start(command.arg("--state-dir").arg(state.path()));
        probe.wait_for_stderr("listening for NAT events");
        for (sender, port) in [("127.0.0.3:0", 3000), ("127.0.0.2:0", 2000)] {
            let message = format!("<14>map 100.64.0.1 203.0.113.1 {port}");
            UdpSocket::bind(sender).unwrap().send_to(message.as_bytes(), "127.0.0.1:5514").unwrap();
        }
        wait_for("a session record", || probe.stdout().contains("203.0.113.1").then_some(()));
        let records = parse_json_lines(&probe.interrupt().stdout);
        let sessions = records.iter().filter(|record| record["source"] == "nat");
        let mappings: Vec<_> =
            sessions.map(|record| format!("{} {}", record["subscriber"], record["addresses"])).collect();
        assert_eq!(mappings, [r#""ann" ["203.0.113.1:2000-2000"]"#]);
    });
}

#[test]
fn events_are_read_from_tcp_streams_and_pseudonymized() {
    let (inside, outside) = ([100, 64, 0, 1].into(), [203, 0, 113, 1].into());
    let event = DataRecord::new(PORT_BLOCK_ALLOCATION, 0, IpAddr::V4(inside), outside).with_block(1024, 2047);
    let ipfix = Exporter::default().export(0, Some(&event), std::slice::from_ref(&event));
    let syslog = format_block_syslog(false, inside, outside, [2048, 3071]);
    let mut trace = TraceBuilder::new();
    trace.add(Udp::new("172.20.0.1:5000", "172.21.0.1:1813").client(Accounting::start("ann", "100.64.0.1").request(1)));
    for (collector, message) in [("172.21.0.1:4739", ipfix), ("172.21.0.1:514", syslog)] {
        let mut stream = Tcp::new("172.22.0.1:5000", collector);
        trace.add(stream.connect()).add(stream.client_split(message, &[3, 30]));
    }
    let (capture, key) =
        (write_file(trace.to_pcap()), write_file("a key of more than thirty-two bytes, for this test"));
    let replay =
        |command: &mut Command| run_command(command.args(["--records", "session"]).arg(capture.path())).records();
    let records = replay(&mut build_command(["replay"]));
    let mappings: Vec<_> =
        records.iter().skip(1).map(|it| format!("{} {}", it["subscriber"], it["addresses"])).collect();
    assert_eq!(mappings, [r#""ann" ["203.0.113.1:1024-2047"]"#, r#""ann" ["203.0.113.1:2048-3071"]"#]);

    let hidden = replay(build_command(["replay", "--pseudonymize"]).arg(key.path()));
    for field in ["subscriber", "client_ip"] {
        assert!(hidden[1][field] == hidden[0][field] && hidden[1][field] != records[1][field], "{}", hidden[1]);
    }
    assert_ne!(hidden[1]["session_id"], records[1]["session_id"]);
}

#[test]
#[ignore = "system tier: needs root and Redis"]
fn accounting_server_shares_nat_events_through_redis() {
    run_in_namespace(|| {
        let redis = crate::subscribers_redis::Redis::start("yes");
        let mut command = build_command("aaa --nat-listen 127.0.0.1:4739 --aaa-from 127.0.0.1 --redis".split(' '));
        let mut server = ChildProcess::start(command.arg(redis.url()).arg("--aaa-secrets").arg(redis.secrets_path()));
        server.wait_for_stderr("listening for NAT events");
        let syslog = format_block_syslog(false, [100, 64, 0, 1].into(), [203, 0, 113, 1].into(), [1024, 2047]);
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&syslog, "127.0.0.1:4739").unwrap();
        let fixed = write_file("address,subscriber\n100.64.0.1,ann\n");
        wait_for("the mapping in Redis", || {
            let mut trace = TraceBuilder::new();
            // A replay reads Redis once, so the mapping is confirmed only up to the server's last heartbeat.
            trace.set_time((tapline_aaa::read_clock() - std::time::Duration::from_secs(2)).micros() * 1000);
            let capture =
                write_file(trace.add(Udp::new("203.0.113.1:1500", "198.51.100.1:7000").client("data")).to_pcap());
            let mut replay = build_command(["replay", "--redis", &redis.url(), "--fixed-addresses"]);
            let records = run_command(replay.args([fixed.path(), capture.path()])).records();
            records.iter().any(|record| record["subscriber"] == "ann").then_some(())
        });
    });
}
