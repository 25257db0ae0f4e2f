//! Sessions as version 1 stored them. Every release must open these files, so they are never made again.

use std::fs;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use tapline_aaa::{Config, Output, Service, Store, read_clock};
use tapline_bench::message::radius::{Accounting, Status};
use tapline_net::{Datagram, Endpoint, Endpoints, TunnelHeader, TunnelStacks};
use tapline_record::{Record, RecordType, Timestamp};
use tapline_subscriber::{Sessions, Settings};

use crate::subscribers_redis::Redis;
use crate::support::wait_until;

const STATE_FILE: &[u8] = include_bytes!("../fixtures/v1/sessions");
/// The commands that make the buckets, and the stream of changes that led to them.
const REDIS_BUCKETS: &[u8] = include_bytes!("../fixtures/v1/redis-buckets.resp");
const REDIS_CHANGES: &[u8] = include_bytes!("../fixtures/v1/redis-changes.resp");

const MOBILE: &str = "001010000000001 4917001 3534567890123401 ecgi-001-01-200 192.0.2.20";

struct Log(Sender<String>);

impl Output for Log {
    fn record(&mut self, it: &Record) {
        let addresses: Vec<_> = it.addresses.iter().flat_map(|list| list.iter()).collect();
        let fields = (it.event, it.session_id, it.apn, it.octets_up, it.octets_down);
        _ = self.0.send(format!("{fields:?} {}", addresses.join(" ")));
    }

    fn tick(&mut self, _: Timestamp) {}
}

fn start_service<O: Output>(store: Store, output: O) -> Service<O> {
    let settings = Settings { age: Duration::from_secs(100 * 365 * 86_400), ..Settings::default() };
    // As an accounting server, for which a short restart is not a gap.
    let config = Config { store, listen: Some("127.0.0.1:0".parse().unwrap()), ..Config::default() };
    Service::start(Sessions::new(settings), config, output).unwrap()
}

fn create_redis_store(redis: &Redis) -> Store {
    Store::Redis(tapline_aaa::Redis::new(&redis.url(), false).unwrap())
}

fn lookup_identity(service: &Service<impl Output>, address: &str, port: u16, teid: Option<u32>) -> String {
    let end = |address: &str| Endpoint { ip: address.parse().unwrap(), port: Some(port) };
    let header = teid.map(|_| TunnelHeader {
        from: end("192.0.2.10"),
        to: end("192.0.2.20"),
        teid,
        kind: teid.map_or(tapline_net::TunnelKind::IpInIp, |_| tapline_net::TunnelKind::GtpU),
    });
    let (subscribers, tunnels) =
        (service.subscribers(), TunnelStacks { from_client: header.as_slice(), from_server: &[], pppoe_session: None });
    let (view, mut it) = (subscribers.view(), Record::new(RecordType::Flow, read_clock()));
    let ends = Endpoints { client: end(address), server: end(address), protocol: 6 };
    view.attribute(&ends, tunnels, it.time).session.inspect(|session| session.fill(&mut it));
    [it.subscriber, it.msisdn, it.imei, it.cell, it.nas].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Lets Redis number the stream's entries, since a running service's heartbeats are later than the recorded ids.
fn remove_entry_ids(mut commands: &[u8]) -> Vec<u8> {
    const BEFORE_ID: &[u8] = b"tapline:v1:changes\r\n";
    const ENCODED_ID_LENGTH: usize = "$15\r\n1799061306860-0\r\n".len();
    let mut rewritten = Vec::new();
    while let Some(offset) = commands.windows(BEFORE_ID.len()).position(|window| window == BEFORE_ID) {
        let (head, rest) = commands.split_at(offset + BEFORE_ID.len());
        rewritten.extend([head, b"$1\r\n*\r\n"].concat());
        commands = &rest[ENCODED_ID_LENGTH..];
    }
    [&rewritten, commands].concat()
}

fn check_bindings(service: &Service<impl Output>) {
    for (address, port, teid, expected) in [
        ("10.0.0.1", 1, None, "ann 192.0.2.1"),
        ("198.51.100.7", 1, None, "ann 192.0.2.1"),
        ("2001:db8:a::1", 1, None, "ann 192.0.2.1"),
        ("2001:db8:b:ff::1", 1, None, "ann 192.0.2.1"),
        ("203.0.113.1", 2047, None, "ann 192.0.2.1"),
        ("203.0.113.1", 2048, None, ""),
        // Taken from bob, stopped, and silent for three of its NAS's intervals.
        ("10.0.0.2", 1, None, "cat nas-1"),
        ("10.0.0.3", 1, None, ""),
        ("10.0.0.4", 1, None, ""),
        ("10.0.0.5", 1, Some(0x201), MOBILE),
        ("10.0.0.5", 1, Some(0x999), ""),
        ("2001:db8:5::1", 1, None, MOBILE),
    ] {
        assert_eq!(lookup_identity(service, address, port, teid), expected, "{address} port {port}");
    }
}

/// Checks what workers see, then what only a `session` record shows, and that the store takes a change.
fn check_store(store: impl Fn() -> Store) {
    let (sender, log) = channel();
    let service = start_service(store(), Log(sender));
    check_bindings(&service);
    assert_eq!(service.queue().counts().open, 3);
    let [from, to] = [5000, 1813].map(|port| Endpoint { ip: [192, 0, 2, 1].into(), port: Some(port) });
    let payload = &Accounting::new(Status::Stop, "bng", "A1").attribute(4, [192, 0, 2, 1]).request(1);
    service.queue().submit(&Datagram::new(read_clock(), from, to, payload));
    service.stop().1.unwrap();
    let stop = "(Some(\"stop\"), Some(\"A1\"), Some(\"corp\"), Some(5000000000), Some(7)) \
                10.0.0.1 2001:db8:a::/64 2001:db8:b::/56 198.51.100.0/28 203.0.113.1:1024-2047";
    assert_eq!(log.iter().collect::<Vec<_>>(), [stop]);
    let service = start_service(store(), ());
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| lookup_identity(&service, address, 1, None)), ["", "cat nas-1"]);
}

#[test]
fn a_state_file_of_version_1_loads_completely() {
    let (directory, mut bytes) = (tempfile::tempdir().unwrap(), STATE_FILE.to_vec());
    // As if its probe had only just stopped.
    bytes[16..24].copy_from_slice(&read_clock().micros().to_be_bytes());
    fs::write(directory.path().join("sessions"), bytes).unwrap();
    check_store(|| Store::Directory(directory.path().into()));
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn sessions_of_version_1_in_redis_are_followed_and_loaded_completely() {
    let redis = Redis::start("no");
    let follower = start_service(create_redis_store(&redis), ());
    redis.pipe_commands(&remove_entry_ids(REDIS_CHANGES));
    wait_until("the last change", || lookup_identity(&follower, "10.0.0.5", 1, None) == MOBILE);
    check_bindings(&follower);
    redis.pipe_commands(REDIS_BUCKETS);
    check_store(|| create_redis_store(&redis));
}
