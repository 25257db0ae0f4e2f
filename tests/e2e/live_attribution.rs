//! Attribution under live capture when signalling is late, missed or refused. Records go through a real broker.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use serde_json::Value;
use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Packet, Tcp, TraceBuilder, Udp};
use tapline_capture::live::Sender;
use tempfile::TempDir;

use crate::support::kafka::Broker;
use crate::support::metrics::{fetch_endpoint, sum_samples};
use crate::support::netns::{create_veth, run_in_namespace, run_ip, run_tool, unshare_mounts, wait_for_link};
use crate::support::{ChildProcess, build_command, parse_json_lines, wait_for, wait_until};

const TOPIC: &str = "attribution";
const ACCT_DELAY_TIME: u8 = 41;
/// Host `n` has the address 10.0.0.`n`, and its users are `old{n}` and `new{n}`.
const HOSTS: RangeInclusive<u8> = 1..=20;

/// A veth pair, a state directory and, optionally, a broker.
struct LiveFixture {
    directory: TempDir,
    broker: Option<Broker>,
    sender: Sender,
    /// Gives each connection and each RADIUS request its own source port.
    last_port: u16,
}

impl LiveFixture {
    fn new(broker: Option<Broker>) -> Self {
        create_veth(0, 1, 3000);
        broker.iter().for_each(|broker| broker.create_topic(TOPIC, &[]));
        Self {
            directory: TempDir::new().unwrap(),
            broker,
            sender: Sender::open("wire0", 0).unwrap(),
            last_port: 10_000,
        }
    }

    fn start_probe(&self, flags: &str) -> ChildProcess {
        let output = match &self.broker {
            Some(broker) => format!("--kafka {} --topic {TOPIC}", broker.address()),
            None => "--output records.json".into(),
        };
        let arguments =
            format!("capture -i tap0 --workers 2 --aaa-from 192.0.2.0/24 --state-dir state {output} {flags}");
        let mut probe = ChildProcess::start(build_command(arguments.split_whitespace()).current_dir(&self.directory));
        probe.wait_for_stderr("capturing on");
        probe
    }

    fn send_packets(&mut self, packets: impl IntoIterator<Item = Packet>) {
        for frame in TraceBuilder::new().add(packets).frames() {
            self.sender.send(&frame.bytes).unwrap();
        }
        self.sender.flush().unwrap();
    }

    fn allocate_endpoint(&mut self, address: &str) -> String {
        self.last_port += 1;
        format!("{address}:{}", self.last_port)
    }

    /// Sends a request about the session of `{generation}{host}`, dated `delay_seconds` ago.
    fn send_accounting(&mut self, status: Status, generation: &str, host: u8, delay_seconds: u32) {
        let user = format!("{generation}{host}");
        let request = Accounting::new(status, "bng", &user).user(&user).address([10, 0, 0, host].into());
        let mut udp = Udp::new(self.allocate_endpoint("192.0.2.1").as_str(), "192.0.2.2:1813");
        self.send_packets([udp.client(request.number(ACCT_DELAY_TIME, delay_seconds).request(host))]);
    }

    fn start_old_sessions(&mut self) {
        HOSTS.for_each(|host| self.send_accounting(Status::Start, "old", host, 30));
    }

    fn reassign_address(&mut self, host: u8, delay_seconds: u32) {
        self.send_accounting(Status::Stop, "old", host, delay_seconds);
        self.send_accounting(Status::Start, "new", host, delay_seconds);
    }

    fn send_http_request(&mut self, phase: &str, host: u8) {
        let mut tcp = Tcp::new(self.allocate_endpoint(&format!("10.0.0.{host}")).as_str(), "198.51.100.80:80");
        let request = format!("GET /{phase}/{host} HTTP/1.1\r\nHost: example.com\r\n\r\n");
        let packets = [tcp.connect(), tcp.client(request), tcp.server("HTTP/1.1 204 No Content\r\n\r\n"), tcp.close()];
        self.send_packets(packets.concat());
    }

    fn send_distinct_datagrams(&mut self, source: &str, destination: &str, count: u32) {
        let mut udp = Udp::new(self.allocate_endpoint(source).as_str(), destination);
        self.send_packets((0..count).map(|index| udp.client(index.to_be_bytes())));
    }

    /// Returns, by host, the `subscriber` of each request in `phase`, or its `unconfirmed_subscriber` followed by `?`.
    fn read_attributions(&self, phase: &str) -> BTreeMap<u8, String> {
        let records = match &self.broker {
            Some(broker) => broker.records(TOPIC),
            None => parse_json_lines(&fs::read_to_string(self.directory.path().join("records.json")).unwrap()),
        };
        let get_attribution = |record: &Value| {
            let host = record["path"].as_str()?.strip_prefix(&format!("/{phase}/"))?.parse().unwrap();
            let unconfirmed = record["unconfirmed_subscriber"].as_str().map(|name| format!("{name}?"));
            Some((host, format!("{}{}", record["subscriber"].as_str().unwrap_or(""), unconfirmed.unwrap_or_default())))
        };
        records.iter().filter_map(get_attribution).collect()
    }

    #[track_caller]
    fn assert_attributions(&self, phase: &str, get_expected: impl Fn(u8) -> String) {
        let read_all = || Some(self.read_attributions(phase)).filter(|actual| actual.len() == HOSTS.len());
        let expected = BTreeMap::from_iter(HOSTS.map(|host| (host, get_expected(host))));
        assert_eq!(wait_for(&format!("the records of phase {phase}"), read_all), expected, "phase {phase}");
    }

    /// Sends a request from every host, and checks its attribution.
    #[track_caller]
    fn check_phase(&mut self, phase: &str, get_expected: impl Fn(u8) -> String) {
        HOSTS.for_each(|host| self.send_http_request(phase, host));
        self.assert_attributions(phase, get_expected);
    }
}

#[track_caller]
fn wait_for_health_failure(reason: &str) {
    let (status, _) = wait_for(reason, || fetch_endpoint("/health").filter(|(_, body)| body.contains(reason)));
    assert_eq!(status, 503);
}

fn read_metric(series: &str) -> f64 {
    fetch_endpoint("/metrics").map_or(0.0, |(_, page)| sum_samples(&page, series))
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn sessions_are_unconfirmed_after_a_crash_until_their_next_message() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(Some(Broker::start()));
        let probe = fixture.start_probe("--attribution-delay 1s");
        fixture.start_old_sessions();
        fixture.check_phase("before", |host| format!("old{host}"));
        let has_last_session = |entry: fs::DirEntry| {
            String::from_utf8_lossy(&fs::read(entry.path()).unwrap_or_default())
                .contains(&format!("old{}", HOSTS.end()))
        };
        let state_directory = fixture.directory.path().join("state");
        wait_until("the state file", || fs::read_dir(&state_directory).unwrap().flatten().any(has_last_session));
        probe.signal("KILL");
        probe.finish();

        let get_generation = |host: u8| if host.is_multiple_of(2) { "new" } else { "old" };
        HOSTS.filter(|&host| get_generation(host) == "new").for_each(|host| fixture.reassign_address(host, 0));
        let mut probe = fixture.start_probe("--attribution-delay 1s");
        fixture.check_phase("restarted", |host| format!("old{host}?"));
        probe.wait_for_stderr("20 of 20 sessions are unconfirmed");
        wait_for_health_failure("20 of 20 sessions are unconfirmed");
        wait_until("the metric", || read_metric(r#"traffic_records_total{subscriber="unconfirmed"}"#) >= 20.0);

        HOSTS.for_each(|host| fixture.send_accounting(Status::Interim, get_generation(host), host, 0));
        fixture.check_phase("confirmed", |host| format!("{}{host}", get_generation(host)));
        wait_until("a healthy probe", || fetch_endpoint("/health") == Some((200, "ok\n".into())));
    });
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn signalling_survives_a_ring_overflow_during_churn() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(Some(Broker::start()));
        let probe = fixture.start_probe("--attribution-delay 1s --ring-size 512");
        fixture.start_old_sessions();
        fixture.check_phase("before", |host| format!("old{host}"));

        probe.signal("STOP");
        for host in HOSTS {
            fixture.send_http_request("old", host);
            fixture.reassign_address(host, 0);
            fixture.send_http_request("new", host);
            fixture.send_distinct_datagrams(&format!("10.0.0.{host}"), "198.51.100.80:9000", 200);
        }
        probe.signal("CONT");
        wait_until("the overflow", || read_metric("packets_lost_total") > 1000.0);
        fixture.check_phase("after", |host| format!("new{host}"));
        for generation in ["old", "new"] {
            let survivors = fixture.read_attributions(generation);
            assert!((1..HOSTS.len()).contains(&survivors.len()), "{survivors:?}");
            // RADIUS dates events in whole seconds, so a request next to a reassignment may have no subscriber.
            let is_right = |(host, name): (&u8, &String)| name.is_empty() || *name == format!("{generation}{host}");
            assert!(survivors.iter().all(is_right), "{generation}: {survivors:?}");
        }
        assert_eq!(read_metric("signalling_loss_seconds_total"), 0.0);
    });
}

#[test]
#[ignore = "system tier: needs root and Kafka"]
fn accounting_four_seconds_late_gives_the_right_subscriber_by_default() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(Some(Broker::start()));
        let probe = fixture.start_probe("");
        fixture.start_old_sessions();
        let first_request_at = Instant::now();
        HOSTS.for_each(|host| fixture.send_http_request("late", host));
        // This sleep is the input under test, not a synchronisation.
        std::thread::sleep(Duration::from_secs(4));
        HOSTS.for_each(|host| fixture.reassign_address(host, first_request_at.elapsed().as_secs() as u32 + 2));
        fixture.assert_attributions("late", |host| format!("new{host}"));
        probe.interrupt().assert_exit_code(0);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn shutdown_writes_waiting_records_without_waiting_for_the_delay() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(None);
        // Longer than the timeout of `interrupt`.
        let probe = fixture.start_probe("--attribution-delay 4m");
        fixture.start_old_sessions();
        HOSTS.for_each(|host| fixture.send_http_request("last", host));
        probe.interrupt().assert_exit_code(0);
        fixture.assert_attributions("last", |host| format!("old{host}"));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn overflow_of_the_signalling_ring_makes_sessions_unconfirmed() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(None);
        let mut probe = fixture.start_probe("--attribution-delay 1s --ring-size 512");
        fixture.start_old_sessions();
        fixture.check_phase("before", |host| format!("old{host}"));

        probe.signal("STOP");
        fixture.send_distinct_datagrams("192.0.2.1", "192.0.2.2:1813", 40_000);
        HOSTS.for_each(|host| fixture.reassign_address(host, 0));
        probe.signal("CONT");
        probe.wait_for_stderr("signalling may have been lost");
        wait_for_health_failure("signalling may have been lost (dropped)");
        fixture.check_phase("after", |host| format!("old{host}?"));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn link_outage_makes_sessions_unconfirmed() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(None);
        let mut probe = fixture.start_probe("--attribution-delay 1s");
        fixture.start_old_sessions();
        fixture.check_phase("before", |host| format!("old{host}"));

        run_ip("link set wire0 down");
        wait_for_health_failure("signalling may have been lost (link_down)");
        run_ip("link set wire0 up");
        wait_for_link(0);
        probe.wait_for_stderr("the link of tap0 is up");
        fixture.check_phase("after", |host| format!("old{host}?"));
        HOSTS.for_each(|host| fixture.send_accounting(Status::Interim, "old", host, 0));
        fixture.check_phase("confirmed", |host| format!("old{host}"));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn refused_signalling_fails_the_health_check() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(None);
        fs::write(fixture.directory.path().join("secrets"), "another secret").unwrap();
        let mut probe = fixture.start_probe("--aaa-secrets secrets");
        fixture.start_old_sessions();
        probe.wait_for_stderr("signalling messages were refused (bad_authenticator");
        wait_for_health_failure("20 signalling messages were refused (bad_authenticator)");
        assert_eq!(read_metric("signalling_refused_total"), 20.0);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn full_state_disk_fails_the_health_check_until_space_is_freed() {
    run_in_namespace(|| {
        let mut fixture = LiveFixture::new(None);
        let state_directory = fixture.directory.path().join("state");
        fs::create_dir(&state_directory).unwrap();
        unshare_mounts();
        run_tool("mount", &format!("-t tmpfs -o size=256k,mode=700 state {}", state_directory.display()));
        let mut probe = fixture.start_probe("");
        fs::write(state_directory.join("filler"), vec![0; 1 << 20]).unwrap_err();
        (1..=250).for_each(|host| fixture.send_accounting(Status::Start, "old", host, 0));
        probe.wait_for_stderr("sessions cannot be stored");
        wait_for_health_failure("sessions cannot be stored");

        fs::remove_file(state_directory.join("filler")).unwrap();
        wait_until("a healthy probe", || fetch_endpoint("/health") == Some((200, "ok\n".into())));
        drop(probe);
        run_tool("umount", &state_directory.to_string_lossy());
    });
}
