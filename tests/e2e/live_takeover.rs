//! A new process takes over from a running probe on a veth pair, while traffic arrives.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;
use tapline_bench::message::radius::SECRET;
use tapline_bench::{ExpectedRecords, Frame, Media, Profile, TraceBuilder, TrafficConfig};
use tapline_capture::live::Sender;
use tempfile::TempDir;

use crate::subscribers_redis::run_radclient;
use crate::subscribers_replay::{build_connection, index_subscribers};
use crate::support::kafka::Broker;
use crate::support::metrics::fetch_endpoint;
use crate::support::netns::{create_veth, run_in_namespace};
use crate::support::{ChildProcess, build_command, parse_json_lines, run_command, wait_for, wait_until};

/// Few enough that the rings hold them all, however slow the probe is.
const PACKET_COUNT: u64 = 12_000;

fn build_capture_command(directory: &TempDir, flags: &str) -> Command {
    let mut command = build_command("capture -i tap0 --state-dir state --attribution-delay 1s".split(' '));
    command.args(["--aaa-from", "172.16.0.0/12"]).args(flags.split(' ')).current_dir(directory);
    command
}

fn start_probe(command: &mut Command) -> ChildProcess {
    let mut process = ChildProcess::start(command);
    process.wait_for_stderr("capturing on");
    let socket = command.get_current_dir().unwrap().join("state/takeover.sock");
    wait_until("the takeover socket", || socket.exists());
    process
}

fn generate_traffic(profile: Profile) -> (Vec<Frame>, ExpectedRecords) {
    let (frames, expected) =
        TrafficConfig { profile, packets: PACKET_COUNT, seed: 5 }.generate_with_expected(Media::Filtered);
    (frames, expected.ignoring_time())
}

/// Sends a frame each millisecond on either of two queues while `action` runs, and then the rest at once.
fn send_during<T>(frames: &[Frame], action: impl FnOnce() -> T) -> T {
    let (mut senders, is_done) = ([0, 1].map(|queue| Sender::open("wire0", queue).unwrap()), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (index, frame) in frames.iter().enumerate() {
                let sender = &mut senders[index.count_ones() as usize % 2];
                sender.send(&frame.bytes).and_then(|()| sender.flush()).unwrap();
                // Enough frames are held back for a takeover that is slow to end.
                let interval_ms = if index < frames.len() * 3 / 4 { 1 } else { 20 };
                if !is_done.load(Relaxed) {
                    std::thread::sleep(Duration::from_millis(interval_ms));
                }
            }
        });
        let result = action();
        is_done.store(true, Relaxed);
        result
    })
}

fn read_packet_counts(report: &Path) -> Value {
    serde_json::from_slice::<Value>(&fs::read(report).unwrap()).unwrap()["packets"].take()
}

/// Replaces a probe once while `frames` are sent, and checks that each was counted by one of the two processes.
fn run_takeover(directory: &TempDir, flags: &str, frames: &[Frame]) {
    let old = start_probe(&mut build_capture_command(directory, &format!("{flags} --report old")));
    let mut new = send_during(frames, || {
        let flags = format!("{flags} --report new --take-over");
        let mut new = ChildProcess::start(&mut build_capture_command(directory, &flags));
        new.wait_for_stderr("capturing on");
        new
    });
    old.finish().assert_exit_code(0).assert_stderr_contains("has taken over");
    new.wait_for_stderr("the takeover is complete");
    assert!(fetch_endpoint("/metrics").is_some_and(|(status, _)| status == 200));
    new.interrupt().assert_exit_code(0);
    let counts = ["old", "new"].map(|name| read_packet_counts(&directory.path().join(name)));
    for name in ["received", "processed"] {
        let [old, new] = counts.each_ref().map(|counts| counts[name].as_u64().unwrap());
        assert!(old > 0 && new > 0 && old + new == frames.len() as u64, "{name}: {counts:?}");
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn takeover_gives_the_records_of_an_uninterrupted_run() {
    for (profile, driver) in [(Profile::Mobile, "xdp"), (Profile::Mix, "packet --ring-size 131072")] {
        run_in_namespace(|| {
            create_veth(0, 2, 3000);
            let (directory, (frames, expected)) = (TempDir::new().unwrap(), generate_traffic(profile));
            run_takeover(&directory, &format!("--workers 2 --output records --driver {driver}"), &frames);
            let records = parse_json_lines(&fs::read_to_string(directory.path().join("records")).unwrap());
            expected.check(&records).expect(driver);
        });
    }
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn takeover_delivers_each_record_to_kafka_once() {
    run_in_namespace(|| {
        create_veth(0, 2, 3000);
        let (broker, (frames, expected)) = (Broker::start(), generate_traffic(Profile::Requests));
        run_takeover(&TempDir::new().unwrap(), &format!("--workers 2 --kafka {} --topic t", broker.address()), &frames);
        expected.check(&broker.records("t")).unwrap();
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn refused_or_abandoned_takeover_leaves_the_probe_running() {
    run_in_namespace(|| {
        create_veth(0, 2, 3000);
        let (directory, (frames, expected)) = (TempDir::new().unwrap(), generate_traffic(Profile::Mix));
        let mut old = start_probe(&mut build_capture_command(&directory, "--workers 2"));
        send_during(&frames, || {
            let (mut socket, mut response) =
                (UnixStream::connect(directory.path().join("state/takeover.sock")).unwrap(), Vec::new());
            let request = br#"{"protocol_version":999,"parser_state_version":1,"process_id":1,"later_field":0}"#;
            socket.write_all(&[&[0, 0, 0, 0, request.len() as u8], &request[..]].concat()).unwrap();
            socket.read_to_end(&mut response).unwrap();
            assert!(response[5..].starts_with(br#"{"Refused":"#));
            old.wait_for_stderr("this program has version 999");

            let output = run_command(&mut build_capture_command(&directory, "--workers 1 --take-over"));
            assert_ne!(output.assert_stderr_contains("--workers").code, Some(0));
            old.wait_for_stderr("the takeover was abandoned");

            // The successor is killed while it prepares. Its warm-up, which lasts for its delay, leaves time for that.
            let mut command = build_command("capture -i tap0 --state-dir state --workers 2 --take-over".split(' '));
            command.args(["--aaa-from", "172.16.0.0/12", "--attribution-delay", "6s"]).current_dir(&directory);
            ChildProcess::start(&mut command).wait_for_stderr("taking over from");
            wait_until("the second attempt to end", || old.stderr().matches("was abandoned").count() == 2);
        });
        expected.check(&old.interrupt().records()).unwrap();
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn packets_that_arrive_during_a_restart_are_counted() {
    run_in_namespace(|| {
        create_veth(0, 2, 3000);
        let (directory, mut trace) = (TempDir::new().unwrap(), TraceBuilder::new());
        let old = start_probe(&mut build_capture_command(&directory, "--workers 1"));
        // As the unit's ExecStop does.
        let counters = fs::read("/proc/thread-self/net/dev").unwrap();
        fs::write(directory.path().join("state/stop-counters"), counters).unwrap();
        old.interrupt().assert_exit_code(0);
        send_during(trace.add(build_connection("10.0.0.1:4000", "lost")).frames(), || {});
        for expected_count in [trace.frames().len(), 0] {
            let new = start_probe(&mut build_capture_command(&directory, "--workers 1 --report new"));
            new.interrupt().assert_exit_code(0);
            let counts = read_packet_counts(&directory.path().join("new"));
            assert_eq!(counts["dropped_by_cause"]["takeover"].as_u64().unwrap_or(0), expected_count as u64, "{counts}");
            assert_eq!(counts["received"], expected_count);
        }
    });
}

/// A process that a probe has started, killed when dropped.
struct SuccessorProcess(i32);

impl Drop for SuccessorProcess {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }
}

#[test]
#[ignore = "system tier: needs root and radclient"]
fn sigusr2_starts_a_successor_that_inherits_the_service_and_its_listener() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("secrets"), SECRET).unwrap();
        let notify_path = directory.path().join("notify");
        let systemd = UnixDatagram::bind(&notify_path).unwrap();
        systemd.set_nonblocking(true).unwrap();
        let wait_for_notification = |prefix: &str| {
            wait_for(prefix, || {
                let mut message = [0; 512];
                let length = systemd.recv(&mut message).ok()?;
                Some(String::from_utf8_lossy(&message[..length]).split_once(prefix)?.1.to_owned())
            })
        };
        let flags = "--workers 1 --output records --aaa-listen 127.0.0.1:1813 --aaa-secrets secrets";
        let old = start_probe(build_capture_command(&directory, flags).env("NOTIFY_SOCKET", &notify_path));
        wait_for_notification("STATUS=SIGUSR2 starts a takeover");
        run_radclient("127.0.0.1:1813", &["Start ann 10.0.0.1"]);
        old.signal("USR2");
        run_radclient("127.0.0.1:1813", &["Start bob 10.0.0.2"]);
        let _new = SuccessorProcess(wait_for_notification("MAINPID=").parse().unwrap());
        run_radclient("127.0.0.1:1813", &["Start cat 10.0.0.3"]);
        old.finish().assert_exit_code(0);
        wait_for_notification("STATUS=SIGUSR2 starts a takeover");

        let (mut trace, mut sender) = (TraceBuilder::new(), Sender::open("wire0", 0).unwrap());
        trace.add((1..=3).flat_map(|host| build_connection(&format!("10.0.0.{host}:4000"), &host.to_string())));
        trace.frames().iter().for_each(|frame| sender.send(&frame.bytes).and_then(|()| sender.flush()).unwrap());
        let records = wait_for("three records", || {
            let records = parse_json_lines(&fs::read_to_string(directory.path().join("records")).unwrap());
            (index_subscribers(&records).len() == 3).then_some(records)
        });
        assert_eq!(Vec::from_iter(index_subscribers(&records).into_values()), ["ann", "bob", "cat"]);
        assert_eq!(records.iter().filter(|record| record["type"] == "session").count(), 3);
    });
}
