//! Live capture into a real broker, through outages, crashes, a full disk and a damaged spool.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tapline_bench::{Tcp, TraceBuilder};
use tapline_capture::live::Sender;
use tempfile::TempDir;

use crate::support::kafka::Broker;
use crate::support::netns::{create_veth, run_in_namespace, run_tool, unshare_mounts};
use crate::support::{ChildProcess, ProcessOutput, build_command, parse_json_lines, run_command, wait_until};

const TOPIC: &str = "records";

/// A veth pair, a broker that is not running yet, and a probe's directory.
struct CaptureFixture {
    broker: Broker,
    directory: TempDir,
}

impl CaptureFixture {
    fn new(broker_options: &[&str]) -> Self {
        create_veth(0, 1, 1500);
        let directory = TempDir::new().unwrap();
        fs::create_dir(directory.path().join("state")).unwrap();
        Self { broker: Broker::configure(broker_options), directory }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn build_capture_command(&self, sink: &[&str]) -> std::process::Command {
        let mut command = build_command(["capture", "-i", "tap0", "--workers", "1", "--records", "http"]);
        command.args(["--attribution-delay", "1s"]);
        command.args(sink).arg("--state-dir").arg(self.path("state")).arg("--report").arg(self.path("report.json"));
        command
    }

    fn start_probe_with(&self, sink: &[&str]) -> ChildProcess {
        let mut probe = ChildProcess::start(&mut self.build_capture_command(sink));
        probe.wait_for_stderr("capturing");
        probe
    }

    fn start_probe(&self) -> ChildProcess {
        self.start_probe_with(&["--kafka", self.broker.address(), "--topic", TOPIC])
    }

    /// Ends a probe, checks that both of its sums balance, and returns its delivered, spooled and lost records.
    #[track_caller]
    fn stop(&self, probe: ChildProcess, status: i32) -> (ProcessOutput, [u64; 3]) {
        let output = probe.interrupt().assert_exit_code(status);
        let report: Value = serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap();
        let count = |part: &str, name: &str| report[part][name].as_u64().unwrap();
        let packets: u64 = ["processed", "shunted", "dropped"].map(|name| count("packets", name)).iter().sum();
        assert_eq!(count("packets", "received"), packets, "{report}");
        let records = ["delivered", "spooled", "lost"].map(|name| count("records", name));
        assert_eq!(count("records", "made"), count("records", "filtered") + records.iter().sum::<u64>(), "{report}");
        (output, records)
    }

    fn list_segments(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("state/spool")).unwrap().map(|file| file.unwrap().path()).collect()
    }

    fn read_spool(&self) -> Vec<u32> {
        extract_numbers(&parse_json_lines(&run_command(build_command(["decode"]).args(self.list_segments())).stdout))
    }

    #[track_caller]
    fn wait_for_spool(&self, expected: Range<u32>) {
        wait_until("records in the spool", || self.read_spool().into_iter().eq(expected.clone()));
    }

    #[track_caller]
    fn wait_for_kafka(&self, expected: impl IntoIterator<Item = u32>) {
        let expected = Vec::from_iter(expected);
        let decode = || run_command(&mut build_command(["decode", "--kafka", self.broker.address(), "--topic", TOPIC]));
        wait_until("records in Kafka", || parse_json_lines(&decode().stdout).len() >= expected.len());
        assert_eq!(extract_numbers(&self.broker.records(TOPIC)), expected);
    }
}

/// Sends answered requests, each with its number as its path. A hundred fit the rings whatever the probe's speed.
fn send_requests(numbers: Range<u32>) {
    let mut trace = TraceBuilder::new();
    for number in numbers {
        let mut web = Tcp::new(format!("10.0.{}.{}:40000", number / 250, number % 250 + 1).as_str(), "192.0.2.1:80");
        trace.add(web.connect()).add(web.client(format!("GET /{number} HTTP/1.1\r\nHost: example.com\r\n\r\n")));
        trace.add(web.server("HTTP/1.1 204 No Content\r\n\r\n")).add(web.close());
    }
    let mut sender = Sender::open("wire0", 0).unwrap();
    trace.frames().iter().for_each(|frame| sender.send(&frame.bytes).unwrap());
    sender.flush().unwrap();
}

fn extract_numbers(records: &[Value]) -> Vec<u32> {
    let mut numbers =
        Vec::from_iter(records.iter().map(|record| record["path"].as_str().unwrap()[1..].parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// A small file system that only the calling thread and its children see.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(directory: &Path) -> Self {
        unshare_mounts();
        run_tool("mount", &format!("-t tmpfs -o size=1m small {}", directory.display()));
        Self(directory.into())
    }

    fn fill(&self) {
        fs::write(self.0.join("filler"), vec![1; 2 << 20]).unwrap_err();
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        run_tool("umount", &format!("--lazy {}", self.0.display()));
    }
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn nothing_is_lost_when_the_broker_starts_late_or_crashes_or_the_probe_is_killed_with_a_spool() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&[]);
        let probe = fixture.start_probe();
        send_requests(0..100);
        fixture.wait_for_spool(0..100);
        fixture.broker.launch();
        fixture.wait_for_kafka(0..100);
        wait_until("an empty spool", || fixture.list_segments().is_empty());

        fixture.broker.crash();
        send_requests(100..200);
        fixture.wait_for_spool(100..200);
        fixture.broker.launch();
        send_requests(200..300);
        fixture.wait_for_kafka(0..300);
        assert_eq!(fixture.stop(probe, 0).1, [300, 0, 0]);

        fixture.broker.crash();
        let probe = fixture.start_probe();
        send_requests(300..400);
        fixture.wait_for_spool(300..400);
        probe.signal("KILL");
        assert_eq!(probe.finish().code, None);
        let probe = fixture.start_probe();
        fixture.broker.launch();
        send_requests(400..500);
        fixture.wait_for_kafka(0..500);
        assert_eq!(fixture.stop(probe, 0).1, [100, 0, 0]);
        assert!(fixture.list_segments().is_empty());
    });
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn a_damaged_spool_loses_only_its_damaged_batches_and_drains_through_tls_and_scram() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&["--secure"]);
        let properties = fixture.broker.properties("scram");
        let sink = ["-F", properties.to_str().unwrap(), "--topic", TOPIC];
        let probe = fixture.start_probe_with(&sink);
        send_requests(0..100);
        fixture.wait_for_spool(0..100);
        assert_eq!(fixture.stop(probe, 0).1, [0, 100, 0]);

        let segment = fixture.list_segments().remove(0);
        let mut bytes = fs::read(&segment).unwrap();
        bytes[60] ^= 0xff;
        fs::write(&segment, &bytes[..bytes.len() - 1]).unwrap();
        let survivors = fixture.read_spool();
        assert!((80..99).contains(&survivors.len()), "{survivors:?}");

        fixture.broker.launch();
        let probe = fixture.start_probe_with(&sink);
        send_requests(100..200);
        fixture.wait_for_kafka(survivors.into_iter().chain(100..200));
        let (output, records) = fixture.stop(probe, 1);
        assert_eq!(records, [100, 0, 0]);
        let logged = output.assert_stderr_contains("partially written or damaged").stderr
            + &fs::read_to_string(fixture.path("report.json")).unwrap();
        assert!(!logged.contains(&fixture.broker.password()));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn a_full_disk_under_the_spool_is_logged_counted_and_fails_the_run() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&[]);
        let disk = SmallDisk::mount(&fixture.path("state"));
        let mut probe = fixture.start_probe();
        disk.fill();
        send_requests(0..100);
        probe.wait_for_stderr("No space left");
        assert_eq!(fixture.stop(probe, 1).1, [0, 0, 100]);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn a_file_on_a_full_disk_stays_valid_and_is_written_again_when_space_is_freed() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&[]);
        let (disk, output) = (SmallDisk::mount(&fixture.path("state")), fixture.path("state/records.json"));
        let written = || extract_numbers(&parse_json_lines(&fs::read_to_string(&output).unwrap()));
        let mut probe = fixture.start_probe_with(&["--output", output.to_str().unwrap()]);
        send_requests(0..10);
        wait_until("the first records", || written().len() == 10);
        disk.fill();
        send_requests(10..110);
        probe.wait_for_stderr("No space left");
        disk.free();
        send_requests(110..210);
        wait_until("the last record", || written().contains(&209));
        let [delivered, _, lost] = fixture.stop(probe, 1).1;
        assert_eq!((delivered, delivered + lost), (written().len() as u64, 210));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn a_spool_that_a_run_does_not_drain_is_named() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&[]);
        let probe = fixture.start_probe();
        send_requests(0..100);
        fixture.wait_for_spool(0..100);
        let waiting = "records of an earlier run wait in";
        fixture.stop(probe, 0);
        fixture.stop(fixture.start_probe_with(&[]), 0).0.assert_stderr_contains(waiting);
        assert!(!fixture.start_probe().stderr().contains(waiting));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn two_probes_cannot_share_a_state_directory() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&[]);
        let _first = fixture.start_probe();
        let mut second = fixture.build_capture_command(&["--driver", "packet", "--kafka", fixture.broker.address()]);
        run_command(&mut second).assert_exit_code(1).assert_stderr_contains("--state-dir");
    });
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn records_for_a_missing_topic_are_kept_and_go_to_the_topic_of_the_next_run() {
    run_in_namespace(|| {
        let fixture = CaptureFixture::new(&["auto.create.topics.enable=false"]);
        fixture.broker.launch();
        fixture.broker.create_topic(TOPIC, &[]);
        let mut probe = fixture.start_probe_with(&["--kafka", fixture.broker.address(), "--topic", "recrods"]);
        send_requests(0..100);
        probe.wait_for_stderr("there is no such topic");
        fixture.wait_for_spool(0..100);
        assert_eq!(fixture.stop(probe, 1).1, [0, 100, 0]);
        let probe = fixture.start_probe();
        fixture.wait_for_kafka(0..100);
        fixture.stop(probe, 0);
    });
}
