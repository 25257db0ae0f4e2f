//! `tapline capture` on veth pairs: every driver must give the generator's expected records.

use std::process::Command;

use serde_json::Value;
use tapline_bench::message::{quic, tls};
use tapline_bench::{
    ExpectedRecords, Family, Frame, Layer, Media, Profile, Tcp, TraceBuilder, TrafficConfig, Tunnel, Udp, pcap,
};
use tapline_capture::live::Sender;
use tempfile::TempDir;

use crate::support::kafka::Broker;
use crate::support::netns::{create_veth, run_in_namespace, run_ip, wait_for_link};
use crate::support::{ChildProcess, ProcessOutput, TAPLINE, build_command, run_command, wait_until};

/// Few enough that the rings hold them all, however slow the probe is.
const PACKET_COUNT: u64 = 4000;

/// A capture process with two workers.
struct ProbeFixture {
    process: ChildProcess,
    directory: TempDir,
}

impl ProbeFixture {
    fn start(flags: &str) -> Self {
        Self::start_with_command(build_command(["capture"]), flags)
    }

    fn start_with_command(mut command: Command, flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        command.args(
            "--workers 2 --aaa-from 172.16.0.0/12 --state-dir state --report report --attribution-delay 1s".split(' '),
        );
        let mut process = ChildProcess::start(command.args(flags.split(' ')).current_dir(&directory));
        process.wait_for_stderr("capturing on");
        Self { process, directory }
    }

    /// Sends SIGINT, checks both sums against `sent_count`, and returns the report's packet counts.
    #[track_caller]
    fn stop(self, sent_count: usize) -> (ProcessOutput, Value) {
        let output = self.process.interrupt().assert_exit_code(0);
        let report: Value =
            serde_json::from_slice(&std::fs::read(self.directory.path().join("report")).unwrap()).unwrap();
        let sum_counts =
            |part: &str, names: &str| names.split(' ').map(|name| report[part][name].as_u64().unwrap()).sum::<u64>();
        assert_eq!(
            [sum_counts("packets", "received"), sum_counts("packets", "processed shunted dropped")],
            [sent_count as u64; 2],
            "{}",
            output.stderr
        );
        assert_eq!(sum_counts("records", "made"), sum_counts("records", "filtered delivered"), "{report}");
        (output, report["packets"].clone())
    }
}

/// Sends each frame on one of `tx_queues`, chosen without regard to its flow.
fn send_frames(frames: &[Frame], tx_queues: &[(&str, u32)]) {
    let mut senders: Vec<_> = tx_queues.iter().map(|&(wire, queue)| Sender::open(wire, queue).unwrap()).collect();
    for (index, frame) in frames.iter().enumerate() {
        let sender = &mut senders[index.count_ones() as usize % tx_queues.len()];
        sender.send(&frame.bytes).and_then(|()| sender.flush()).unwrap();
    }
}

fn generate_traffic(profile: Profile) -> (Vec<Frame>, ExpectedRecords) {
    TrafficConfig { profile, packets: PACKET_COUNT, seed: 11 }.generate_with_expected(Media::Filtered)
}

fn replay_frames(frames: &[Frame], workers: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = pcap::Writer::new(file.as_file()).unwrap();
    frames.iter().for_each(|frame| writer.write(frame).unwrap());
    writer.finish().unwrap();
    run_command(build_command(["replay", "--workers", workers]).arg(file.path())).records()
}

/// Returns the records of a replay of `frames`, as those expected from a live capture of them.
fn build_expected_records(frames: &[Frame]) -> ExpectedRecords {
    let lines: String = replay_frames(frames, "1").iter().map(|record| format!("{record}\n")).collect();
    ExpectedRecords::from_json_lines(lines.as_bytes()).unwrap().ignoring_time()
}

/// Returns the flags for each driver of this build, to capture on `tap0`.
fn list_driver_flags() -> Vec<&'static str> {
    // AF_PACKET's blocks fill by time, so its ring must outlast any stall.
    let mut drivers = vec!["-i tap0", "-i tap0 --xdp-mode generic", "-i tap0 --driver packet --ring-size 131072"];
    if cfg!(feature = "dpdk") {
        drivers.push(
            "--driver dpdk --ring-size 8192 -i net_af_packet0,iface=tap0,framesz=16384,blocksz=16384,framecnt=8192",
        );
    }
    drivers
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn xdp_capture_into_kafka_and_replay_give_the_expected_records() {
    run_in_namespace(|| {
        create_veth(0, 2, 3000);
        let (broker, (frames, expected)) = (Broker::start(), generate_traffic(Profile::Requests));
        let probe = ProbeFixture::start(&format!("-i tap0 --kafka {} --topic live", broker.address()));
        send_frames(&frames, &[("wire0", 0), ("wire0", 1)]);
        wait_until("records in Kafka", || {
            !run_command(&mut build_command(["decode", "--kafka", broker.address(), "--topic", "live"]))
                .stdout
                .is_empty()
        });
        probe.stop(frames.len()).0.assert_stderr_contains("tap0 (XDP, native mode, copying, 2 queues");
        expected.clone().ignoring_time().check(&broker.records("live")).unwrap();
        for workers in ["1", "2", "4"] {
            expected.check(&replay_frames(&frames, workers)).unwrap();
        }
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn every_driver_gives_the_expected_records_for_tunnelled_traffic() {
    let (frames, expected) = generate_traffic(Profile::Mobile);
    for flags in list_driver_flags() {
        run_in_namespace(|| {
            create_veth(0, 2, 3000);
            let probe = ProbeFixture::start(flags);
            send_frames(&frames, &[("wire0", 0), ("wire0", 1)]);
            expected.clone().ignoring_time().check(&probe.stop(frames.len()).0.records()).expect(flags);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn tap_with_two_ports_gives_the_expected_records() {
    let (frames, expected) = generate_traffic(Profile::Mix);
    for flags in ["-i tap0 -i tap1", "-i tap0 -i tap1 --driver packet --ring-size 131072"] {
        run_in_namespace(|| {
            (0..2).for_each(|n| create_veth(n, 1, 3000));
            let probe = ProbeFixture::start(flags);
            send_frames(&frames, &[("wire0", 0), ("wire1", 0)]);
            expected.clone().ignoring_time().check(&probe.stop(frames.len()).0.records()).expect(flags);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn jumbo_frames_and_fragmented_tunnels_give_the_records_of_a_replay() {
    let mut trace = TraceBuilder::new();
    for client in 1..=20 {
        let mut connection = Tcp::new(format!("10.0.0.{client}:40000").as_str(), "192.0.2.1:80").segment_size(8960);
        trace.add(connection.connect());
        trace.add(
            connection
                .client(format!("GET /{client} HTTP/1.1\r\nX: {}\r\nHost: late.example\r\n\r\n", "x".repeat(12_000))),
        );
        trace.add(connection.server("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")).add(connection.close());

        let mut connection = Tcp::new(format!("10.0.1.{client}:400{client:02}").as_str(), "192.0.2.1:80");
        let packets =
            [connection.connect(), connection.client("GET /in-pieces HTTP/1.1\r\nHost: late.example\r\n\r\n")].concat();
        for packet in packets {
            trace.add(packet.encapsulate(&[Layer::Tunnel(Family::V4, Tunnel::GtpU)]).fragments(48));
        }
    }
    let (frames, expected) = (trace.frames(), build_expected_records(trace.frames()));
    assert_eq!(frames.iter().map(|frame| frame.bytes.len()).max(), Some(9014));
    assert_eq!(
        expected.records().iter().filter(|record| record["type"] == "http" && record["host"] == "late.example").count(),
        40
    );
    for flags in list_driver_flags() {
        run_in_namespace(|| {
            create_veth(0, 1, 9000);
            let probe = ProbeFixture::start(flags);
            send_frames(frames, &[("wire0", 0)]);
            // DPDK's AF_PACKET device has the kernel reassemble fragments, so each client's nine arrive as four packets.
            let received_count = frames.len() - if flags.contains("dpdk") { 20 * 5 } else { 0 };
            expected.check(&probe.stop(received_count).0.records()).expect(flags);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn shunting_changes_no_record() {
    let mut trace = TraceBuilder::with_layers([Layer::Tunnel(Family::V4, Tunnel::GtpU)]);
    let hello = tls::ClientHello::to("video.example");
    let (mut tcp, mut udp) = (Tcp::new("10.0.0.1:40000", "192.0.2.1:443"), Udp::new("10.0.0.1:40000", "192.0.2.1:443"));
    trace.add(tcp.connect()).add(tcp.client(hello.record())).add(tcp.server(tls::server_hello(1)));
    for datagram in quic::Sender::client(quic::Version::V1, b"12345678").hello(&hello.handshake()) {
        trace.add([udp.client(datagram)]);
    }
    let mut add_download = |trace: &mut TraceBuilder, packets: u32| {
        for n in 0..packets {
            trace.add(tcp.server([0xee; 1200])).add([udp.server([&[0x40][..], &n.to_be_bytes().repeat(300)].concat())]);
        }
    };
    let add_request = |trace: &mut TraceBuilder, mut connection: Tcp, path: &str| {
        trace
            .add(connection.connect())
            .add(connection.client(format!("GET {path} HTTP/1.1\r\nX: {}\r\nHost: h\r\n\r\n", "x".repeat(900))));
        trace
            .add(connection.server(format!("HTTP/1.1 204 No Content\r\nX: {}\r\n\r\n", "x".repeat(900))))
            .add(connection.close());
    };
    add_download(&mut trace, 3000);
    add_request(&mut trace, Tcp::new("10.0.0.1:40001", "192.0.2.1:80"), "/halfway");
    let halfway = trace.frames().len();
    add_download(&mut trace, 500);
    add_request(&mut trace, Tcp::new("10.0.0.1:40000", "192.0.2.1:443").starting_at(7, 7), "/on-the-same-ports");
    let (frames, expected) = (trace.frames(), build_expected_records(trace.frames()));
    assert!(expected.records().iter().any(|record| record["path"] == "/on-the-same-ports" && record["status"] == 204));

    for (flags, shunted) in [("-i tap0", 0..1), ("-i tap0 --shunt", 1000..7000)] {
        run_in_namespace(|| {
            create_veth(0, 1, 3000);
            let probe = ProbeFixture::start(flags);
            send_frames(&frames[..halfway], &[("wire0", 0)]);
            wait_until("the first half's records", || probe.process.stdout().contains("/halfway"));
            send_frames(&frames[halfway..], &[("wire0", 0)]);
            let (output, packets) = probe.stop(frames.len());
            assert!(shunted.contains(&packets["shunted"].as_u64().unwrap()), "{packets}");
            expected.check(&output.records()).expect(flags);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn ring_overflow_is_counted_and_logged() {
    run_in_namespace(|| {
        create_veth(0, 1, 3000);
        let (probe, (frames, _)) =
            (ProbeFixture::start("-i tap0 --ring-size 256"), generate_traffic(Profile::Requests));
        probe.process.signal("STOP");
        send_frames(&frames, &[("wire0", 0)]);
        probe.process.signal("CONT");
        let (output, packets) = probe.stop(frames.len());
        output.assert_stderr_contains("packets were lost");
        assert!(packets["dropped_by_cause"]["ring_full"].as_u64() > Some(0), "{packets}");
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn capture_resumes_after_a_link_flap_and_flushes_when_the_interface_is_removed() {
    run_in_namespace(|| {
        create_veth(0, 1, 3000);
        let (mut probe, (frames, expected)) = (ProbeFixture::start("-i tap0"), generate_traffic(Profile::Requests));
        run_ip("link set wire0 down");
        probe.process.wait_for_stderr("the link of tap0 is down");
        run_ip("link set wire0 up");
        wait_for_link(0);
        probe.process.wait_for_stderr("the link of tap0 is up");
        // Links are polled every 200 ms, and a whole interval in which one changed is a signalling gap.
        std::thread::sleep(std::time::Duration::from_secs(1));
        send_frames(&frames, &[("wire0", 0)]);
        std::thread::sleep(std::time::Duration::from_secs(1));
        run_ip("link delete tap0");
        let output = probe.process.finish().assert_exit_code(1).assert_stderr_contains("tap0 was removed");
        expected.ignoring_time().check(&crate::support::parse_json_lines(&output.stdout)).unwrap();
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn sigkill_releases_the_interface() {
    run_in_namespace(|| {
        create_veth(0, 2, 3000);
        let read_attachment =
            || ["prog/xdp", "promiscuity 1"].map(|marker| run_ip("-details link show tap0").contains(marker));
        let probe = ProbeFixture::start("-i tap0");
        assert_eq!(read_attachment(), [true; 2]);
        let second = run_command(
            build_command(["capture", "-i", "tap0", "--state-dir"]).arg(probe.directory.path().join("second")),
        );
        second.assert_exit_code(1).assert_stderr_contains("tap0 already has XDP program");
        drop(probe);
        wait_until("the interface to be released", || read_attachment() == [false; 2]);
        ProbeFixture::start("-i tap0").stop(0);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn capture_reports_unusable_interface_with_a_fix() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        run_ip("link set wire0 down");
        let state = TempDir::new().unwrap();
        let run_failing_capture = |capabilities: &str, flags: &str| {
            let mut command = Command::new("prlimit");
            command.args([
                "--memlock=65536",
                "setpriv",
                "--bounding-set",
                capabilities,
                TAPLINE,
                "capture",
                "--state-dir",
            ]);
            run_command(command.arg(state.path()).args(flags.split(' '))).assert_exit_code(1)
        };
        run_failing_capture("-chown", "-i eht0")
            .assert_stderr_contains("there is no interface \"eht0\"; choose among lo");
        run_failing_capture("-chown", "-i wire0").assert_stderr_contains("ip link set wire0 up");
        run_failing_capture("-chown", "-i lo").assert_stderr_contains("use --driver packet");
        run_failing_capture("-chown", "-i tap0 -i tap0").assert_stderr_contains("tap0 is named twice");
        run_failing_capture("-chown", "-i tap0 --xdp-mode zero-copy")
            .assert_stderr_contains("cannot run in zero-copy mode");
        run_failing_capture("-ipc_lock", "-i tap0").assert_stderr_contains("allow more locked memory");
        for driver in ["xdp", "packet"] {
            run_failing_capture("-all", &format!("-i tap0 --driver {driver}")).assert_stderr_contains("sudo setcap");
        }
        let expected_message = if cfg!(feature = "dpdk") { "DPDK cannot" } else { "--features dpdk" };
        run_failing_capture("-chown", "--driver dpdk -i net_nothing0").assert_stderr_contains(expected_message);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn packet_driver_needs_only_cap_net_raw() {
    run_in_namespace(|| {
        create_veth(0, 1, 3000);
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set=-all,+net_raw", TAPLINE, "capture"]);
        let probe = ProbeFixture::start_with_command(command, "-i tap0 --driver packet --ring-size 131072");
        let (frames, expected) = generate_traffic(Profile::Mobile);
        send_frames(&frames, &[("wire0", 0)]);
        expected.ignoring_time().check(&probe.stop(frames.len()).0.records()).unwrap();
    });
}
