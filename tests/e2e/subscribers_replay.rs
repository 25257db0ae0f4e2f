//! Records get the subscriber who held the address at their packet time, with any number of workers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv4Addr;

use fastrand::Rng;
use serde_json::Value;
use tapline_bench::message::gtp::{Session, TunnelEnd};
use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Layer, Packet, Tcp, TraceBuilder, Tunnel, Udp};

use crate::support::{build_command, run_command};

pub fn build_accounting(request: &Accounting) -> [Packet; 1] {
    [Udp::new("192.0.2.1:5000", "192.0.2.2:1813").client(request.request(1))]
}

/// A complete connection with one request.
pub fn build_connection(client: &str, path: &str) -> Vec<Packet> {
    let mut web = Tcp::new(client, "198.51.100.80:80");
    let request = format!("GET /{path} HTTP/1.1\r\nHost: example.com\r\n\r\n");
    [web.connect(), web.client(request), web.server("HTTP/1.1 204 No Content\r\n\r\n"), web.close()].concat()
}

/// The subscriber of each HTTP record, by its path. An unconfirmed one has a question mark.
pub fn index_subscribers(records: &[Value]) -> BTreeMap<String, String> {
    let entry = |it: &Value| {
        let unconfirmed = it["unconfirmed_subscriber"].as_str().map(|name| format!("{name}?"));
        Some((it["path"].as_str()?[1..].into(), unconfirmed.unwrap_or(it["subscriber"].as_str().unwrap_or("-").into())))
    };
    records.iter().filter_map(entry).collect()
}

fn list_subscribers(records: &[Value]) -> String {
    index_subscribers(records).into_values().collect::<Vec<_>>().join(" ")
}

fn run_replay(trace: &TraceBuilder, flags: &[&str]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, trace.to_pcap()).unwrap();
    run_command(build_command(["replay"]).arg(file.path()).args(flags)).records()
}

fn encapsulate(packets: impl IntoIterator<Item = Packet>, layer: Layer) -> impl Iterator<Item = Packet> {
    packets.into_iter().map(move |packet| packet.encapsulate(&[layer]))
}

#[test]
fn no_byte_of_a_flow_passes_to_the_next_subscriber() {
    let (mut trace, mut call) = (TraceBuilder::new(), Udp::new("10.0.0.1:4000", "198.51.100.80:9000"));
    trace
        .add(build_accounting(&Accounting::start("ann", "10.0.0.1")))
        .add([call.client([0; 72]), call.client([0; 72])]);
    trace.add(build_accounting(&Accounting::start("bob", "10.0.0.1"))).add([call.client([0; 472])]);
    trace.add(build_accounting(&Accounting::stop("bob"))).add([call.client([0; 972])]);
    for workers in ["1", "4"] {
        let records = run_replay(&trace, &["--workers", workers, "--records", "flow"]);
        let flows = records.iter().filter(|record| record["server_port"] == 9000);
        let mut flows: Vec<_> = flows.map(|it| (it["bytes_up"].as_u64().unwrap(), it["subscriber"].as_str())).collect();
        flows.sort_unstable();
        assert_eq!(flows, [(200, Some("ann")), (500, Some("bob")), (1000, None)]);
    }
}

#[test]
fn signalling_from_subscribers_and_untrusted_senders_is_ignored() {
    let mut trace = TraceBuilder::new();
    trace.add(build_accounting(&Accounting::start("ann", "10.0.0.1")));
    let forged = Accounting::start("eve", "10.0.0.1");
    for tunnel in [Tunnel::L2tp, Tunnel::GtpU] {
        trace.add(encapsulate(build_accounting(&forged), Layer::Tunnel(tapline_bench::Family::V4, tunnel)));
    }
    trace.add(encapsulate(build_accounting(&forged), Layer::Pppoe)).add(build_connection("10.0.0.1:4001", "1"));
    trace.add([Udp::new("203.0.113.9:5000", "192.0.2.2:1813").client(forged.request(1))]);
    trace.add(build_connection("10.0.0.1:4002", "2"));
    assert_eq!(list_subscribers(&run_replay(&trace, &[])), "ann eve", "a replay trusts every sender");
    assert_eq!(list_subscribers(&run_replay(&trace, &["--aaa-from", "192.0.2.0/24"])), "ann ann");
    let secrets = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secrets, "another secret").unwrap();
    assert_eq!(list_subscribers(&run_replay(&trace, &["--aaa-secrets", secrets.path().to_str().unwrap()])), "- -");
}

#[test]
fn equal_connections_in_two_tunnels_are_two_subscribers() {
    let mut trace = TraceBuilder::new();
    let mut layers = Vec::new();
    for (number, apn) in [(1, "internet"), (2, "corp")] {
        let [access, core] = [10, 20].map(|host| TunnelEnd { address: Ipv4Addr::new(192, 0, 2, host), teid: number });
        let (imsi, msisdn, imei) = (format!("00101000000000{number}"), "1".into(), "2".into());
        let (address, prefix) = (Ipv4Addr::new(10, 0, 0, 1), "2001:db8::".parse().unwrap());
        let [request, response] =
            Session { imsi, msisdn, imei, apn, cell: 1, address, prefix, access, core }.create(number);
        let mut control = Udp::new("192.0.2.10:2123", "192.0.2.20:2123");
        trace.add([control.client(request), control.server(response)]);
        layers.push(Layer::Between([access.address.into(), core.address.into()], Tunnel::GtpUWithTeids([number; 2])));
    }
    for (user, address) in [("ann", "2001:db8:a::1"), ("bob", "2001:db8:b::1")] {
        trace.add(build_accounting(&Accounting::start(user, address)));
        layers.push(Layer::Between([address, "2001:db8:ff::1"].map(|it| it.parse().unwrap()), Tunnel::IpInIp));
    }
    let connections: Vec<Vec<Packet>> =
        (0..4).map(|n| encapsulate(build_connection("10.0.0.1:4000", &n.to_string()), layers[n]).collect()).collect();
    for step in 0..connections[0].len() {
        trace.add(connections.iter().map(|packets| packets[step].clone()));
    }
    trace.add(build_connection("10.0.0.1:4001", "4"));
    trace.add(build_accounting(&Accounting::start("cat", "10.0.0.2")));
    let unknown = Layer::Between(["2001:db8:c::1", "2001:db8:ff::1"].map(|it| it.parse().unwrap()), Tunnel::IpInIp);
    trace.add(encapsulate(build_connection("10.0.0.2:4000", "5"), unknown));
    let gateway_ends = [10, 20].map(|host| Ipv4Addr::new(192, 0, 2, host).into());
    let unsignalled = Layer::Between(gateway_ends, Tunnel::GtpUWithTeids([9; 2]));
    trace.add(encapsulate(build_connection("10.0.0.1:4006", "6"), unsignalled));
    for workers in ["1", "4"] {
        let records = run_replay(&trace, &["--workers", workers]);
        assert_eq!(list_subscribers(&records), "001010000000001 001010000000002 ann bob - - -");
        let foreign: Vec<_> = records.into_iter().filter(|record| record["foreign_addresses"] == true).collect();
        assert_eq!(Vec::from_iter(index_subscribers(&foreign).into_keys()), ["2", "3", "5", "6"]);
        assert_eq!(foreign.iter().filter(|record| record["type"] == "flow").count(), 4);
    }
}

#[test]
fn a_stop_that_comes_after_its_records_is_counted() {
    for (delay, subscriber, outcome) in [(50, "-", "applied 2"), (90, "ann", "overdue 1")] {
        let mut trace = TraceBuilder::new();
        trace.add(build_accounting(&Accounting::start("ann", "10.0.0.1")));
        trace.set_time(TraceBuilder::START_NS + 11_000_000_000).add(build_connection("10.0.0.1:4000", "1"));
        for second in 12..10 + delay {
            trace
                .set_time(TraceBuilder::START_NS + second * 1_000_000_000)
                .add([Udp::new("10.0.0.2:1", "10.0.0.3:2").client([0])]);
        }
        trace.set_time(TraceBuilder::START_NS + (10 + delay) * 1_000_000_000);
        trace.add(build_accounting(&Accounting::stop("ann").number(41, delay as u32)));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, trace.to_pcap()).unwrap();
        assert_eq!(
            list_subscribers(
                &run_command(build_command(["replay"]).arg(file.path())).assert_stderr_contains(outcome).records()
            ),
            subscriber
        );
    }
}

#[test]
fn files_give_subscribers_without_any_signalling() {
    let directory = tempfile::tempdir().unwrap();
    let [fixed, radacct] =
        ["fixed.csv", "radacct.csv"].map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    fs::write(&fixed, "address;subscriber\r\n10.0.0.0/24;shop\r\n").unwrap();
    let row = "7,ann,192.0.2.1,2025-12-31 23:00:00+00,10.0.1.1";
    fs::write(&radacct, format!("acctsessionid,username,nasipaddress,acctstarttime,framedipaddress\n{row}\n")).unwrap();
    let mut trace = TraceBuilder::new();
    trace.add(build_connection("10.0.0.9:4000", "1")).add(build_connection("10.0.1.1:4000", "2"));
    trace.add(build_accounting(&Accounting::new(Status::Stop, "bng", "7").attribute(4, [192, 0, 2, 1])));
    trace.add(build_connection("10.0.1.1:4001", "3"));
    assert_eq!(
        list_subscribers(&run_replay(&trace, &["--fixed-addresses", &fixed, "--radacct", &radacct])),
        "shop ann -"
    );
    assert_eq!(list_subscribers(&run_replay(&trace, &["--radacct", &radacct, "--session-age", "30m"])), "- - -");
}

const INTERVAL: u64 = 60;
/// Three intervals, and a tenth of one.
const TIMEOUT: u64 = 186;
const MAX_DELAY: u64 = 20;

/// A request that reached the probe. Times are in seconds.
#[derive(Clone, Copy)]
struct Message {
    arrival: u64,
    time: u64,
    status: Status,
    address: u8,
    /// When its session start_time, which also names the session.
    start_time: u64,
}

impl Message {
    fn user(&self) -> String {
        format!("{}@{}", self.address, self.start_time)
    }

    fn request(&self) -> Accounting {
        let request = Accounting::new(self.status, "bng", &self.user()).user(&self.user());
        let request = request
            .address([10, 0, 0, self.address].into())
            .number(41, (self.arrival - self.time) as u32)
            .number(85, INTERVAL as u32);
        if self.status == Status::Start { request } else { request.number(46, (self.time - self.start_time) as u32) }
    }
}

/// Sessions follow each other on each address. Their requests are lost, delayed and repeated.
fn generate_history(rng: &mut Rng, addresses: u8, length: u64) -> Vec<Message> {
    let mut messages = Vec::new();
    for address in 1..=addresses {
        let mut start_time = rng.u64(..100);
        while start_time < length {
            let end = start_time + [rng.u64(3..30), rng.u64(30..500)][rng.usize(..2)];
            let interims = (start_time + INTERVAL..end).step_by(INTERVAL as usize).map(|time| (time, Status::Interim));
            for (time, status) in [(start_time, Status::Start)].into_iter().chain(interims).chain([(end, Status::Stop)])
            {
                let copies =
                    if rng.u8(..10) < if status == Status::Interim { 1 } else { 3 } { 0 } else { rng.u8(1..3) };
                for _ in 0..copies {
                    let arrival = time + if rng.bool() { 0 } else { rng.u64(..=MAX_DELAY) };
                    messages.push(Message { arrival, time, status, address, start_time });
                }
            }
            start_time = end + [0, rng.u64(..10), rng.u64(..400)][rng.usize(..3)];
        }
    }
    rng.shuffle(&mut messages);
    messages.sort_by_key(|message| message.arrival);
    messages
}

/// The subscriber at `time`, from scratch, given the messages about one address in their order of arrival.
fn predict_subscriber(messages: &[Message], time: u64) -> String {
    let find_stop =
        |start_time| messages.iter().position(|it| it.start_time == start_time && it.status == Status::Stop);
    let is_before_stop = |&(index, it): &(usize, &Message)| find_stop(it.start_time).is_none_or(|stop| index < stop);
    let received = || messages.iter().enumerate().filter(is_before_stop).map(|(_, message)| message);
    // Any request shows that its session start_time, and so that the one before had ended.
    let Some(newest) = messages.iter().filter(|it| it.start_time <= time).max_by_key(|it| it.start_time) else {
        return "-".into();
    };
    let is_alive =
        received().any(|it| it.start_time == newest.start_time && (it.time..it.time + TIMEOUT).contains(&time));
    let has_stopped = find_stop(newest.start_time).is_some_and(|stop| messages[stop].time <= time);
    if is_alive && !has_stopped { newest.user() } else { "-".into() }
}

#[test]
fn random_histories_agree_with_a_naive_model() {
    const ADDRESSES: u8 = 40;
    const LENGTH: u64 = 1500;
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let messages = generate_history(&mut rng, ADDRESSES, LENGTH);
        let (mut trace, mut expected, mut next) = (TraceBuilder::new(), BTreeMap::new(), messages.iter().peekable());
        for second in 0..LENGTH {
            while let Some(message) = next.next_if(|message| message.arrival == second) {
                trace
                    .set_time(TraceBuilder::START_NS + second * 1_000_000_000)
                    .add(build_accounting(&message.request()));
            }
            trace.set_time(TraceBuilder::START_NS + second * 1_000_000_000 + 500_000_000);
            for address in (0..2).map(|_| rng.u8(1..=ADDRESSES)) {
                let path = format!("{second}-{address}-{}", expected.len());
                trace.add(build_connection(&format!("10.0.0.{address}:{}", 1024 + expected.len()), &path));
                // A message that arrives while the record waits to be written may count or not.
                let about: Vec<_> = messages.iter().filter(|it| it.address == address).copied().collect();
                let [min_count, max_count] =
                    [second, second + 600].map(|by| about.partition_point(|it| it.arrival <= by));
                let allowed: BTreeSet<_> =
                    (min_count..=max_count).map(|known| predict_subscriber(&about[..known], second)).collect();
                expected.insert(path, allowed);
            }
        }
        let [one, two, four] = ["1", "2", "4"]
            .map(|workers| index_subscribers(&run_replay(&trace, &["--workers", workers, "--records", "http"])));
        assert!(one == two && one == four, "seed {seed}: the number of workers matters");
        assert!(one.keys().eq(expected.keys()) && one.values().filter(|name| *name != "-").count() > one.len() / 3);
        assert!(expected.values().filter(|allowed| allowed.len() == 1).count() > expected.len() * 8 / 10);
        for (path, allowed) in &expected {
            assert!(allowed.contains(&one[path]), "seed {seed}, request {path}: {} for {allowed:?}", one[path]);
        }
    }
}
