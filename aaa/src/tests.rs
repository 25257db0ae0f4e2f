//! The service with a state file. The tests with Redis are end-to-end tests.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use tapline_bench::message::radius::{Accounting, SECRET, Status, response};
use tapline_net::{Datagram, Endpoint, Endpoints, TunnelStacks};
use tapline_record::{Record, RecordType, Timestamp};
use tapline_subscriber::{Outcome, Secrets, Sessions, Settings, Subscribers};

use crate::{Config, Error, Service, Store, read_clock};

/// Returns the subscriber, an unconfirmed one with a question mark, or "-".
pub fn lookup_subscriber(subscribers: &Subscribers, address: &str, time: Timestamp) -> String {
    let (view, endpoint) = (subscribers.view(), Endpoint { ip: address.parse().unwrap(), port: None });
    let mut record = Record::new(RecordType::Flow, time);
    let attribution =
        view.attribute(&Endpoints { client: endpoint, server: endpoint, protocol: 6 }, TunnelStacks::default(), time);
    attribution.session.inspect(|session| session.fill(&mut record));
    record.unconfirmed_subscriber.map_or(record.subscriber.unwrap_or("-").into(), |name| format!("{name}?"))
}

fn start_service(directory: &Path, is_serving: bool) -> Result<Service<()>, Error> {
    let mut secrets = Secrets::default();
    secrets.insert("0.0.0.0/0".parse().unwrap(), SECRET.as_bytes());
    let listen = is_serving.then(|| "127.0.0.1:0".parse().unwrap());
    let config = Config { store: Store::Directory(directory.into()), listen, ..Config::default() };
    Service::start(Sessions::new(Settings { secrets: Some(secrets), ..Settings::default() }), config, ())
}

fn submit_request(service: &Service<()>, request: &Accounting) {
    let [from, to] = [5000, 1813].map(|port| Endpoint { ip: [192, 0, 2, 1].into(), port: Some(port) });
    let payload = &request.request(1);
    service.queue().submit(&Datagram::new(read_clock(), from, to, payload));
}

/// Stops the service, and returns the subscribers of the first two addresses.
fn stop_service(service: Service<()>) -> String {
    let subscribers = service.subscribers();
    service.stop().1.unwrap();
    ["10.0.0.1", "10.0.0.2"].map(|address| lookup_subscriber(&subscribers, address, read_clock())).join(" ")
}

fn run_probe(directory: &Path, requests: &[Accounting]) -> String {
    let service = start_service(directory, false).unwrap();
    requests.iter().for_each(|request| submit_request(&service, request));
    stop_service(service)
}

fn build_starts() -> [Accounting; 2] {
    [Accounting::start("ann", "10.0.0.1"), Accounting::start("bob", "10.0.0.2")]
}

fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn backdate_file(path: &Path) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(400)).unwrap();
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 120, "timed out");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn restored_sessions_are_unconfirmed_until_their_next_message() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("state");
    assert_eq!(run_probe(&directory, &build_starts()), "ann bob");
    assert_eq!(run_probe(&directory, &[Accounting::stop("ann")]), "- bob?");
    assert_eq!(run_probe(&directory, &[Accounting::new(Status::Interim, "nas-1", "bob")]), "- bob");
    assert_eq!(run_probe(&directory, &[]), "- bob?");
    let get_mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((get_mode(&directory), get_mode(&directory.join("sessions"))), (0o700, 0o600));
    let _first = start_service(&directory, false).unwrap();
    assert!(matches!(start_service(&directory, false), Err(Error::StateInUse(_))));
}

#[test]
fn damage_costs_only_its_frame_and_old_state_is_restored() {
    let restore_after = |damage: fn(&Path)| {
        let directory = tempfile::tempdir().unwrap();
        run_probe(directory.path(), &build_starts()[..1]);
        run_probe(directory.path(), &build_starts()[1..]);
        damage(&directory.path().join("sessions"));
        (run_probe(directory.path(), &[]), directory.path().join("sessions.unreadable").exists())
    };
    fn find_name(bytes: &[u8], name: &[u8; 3]) -> usize {
        bytes.windows(3).position(|window| window == name).unwrap()
    }
    assert_eq!(
        restore_after(|path| edit_file(path, |bytes| bytes.truncate(find_name(bytes, b"bob")))),
        ("ann? -".into(), false)
    );
    assert_eq!(restore_after(|path| edit_file(path, |bytes| bytes.extend([0; 100]))), ("ann? bob?".into(), true));
    let flip_bit = |path: &Path| {
        edit_file(path, |bytes| {
            let offset = find_name(bytes, b"ann");
            bytes[offset] ^= 1;
        });
    };
    assert_eq!(restore_after(flip_bit), ("- bob?".into(), true));
    assert_eq!(restore_after(|path| edit_file(path, |bytes| bytes[14] = b'2')), ("- -".into(), true));
    assert_eq!(restore_after(|path| edit_file(path, |bytes| bytes[16..24].fill(0))), ("ann? bob?".into(), false));
    assert_eq!(restore_after(backdate_file), ("ann? bob?".into(), false));
}

#[test]
fn file_is_rewritten_when_most_of_it_is_superseded() {
    let directory = tempfile::tempdir().unwrap();
    let service = start_service(directory.path(), false).unwrap();
    let get_metadata = || fs::metadata(directory.path().join("sessions")).unwrap();
    let first_inode = get_metadata().ino();
    build_starts().iter().for_each(|request| submit_request(&service, request));
    (0..52_000)
        .for_each(|count| submit_request(&service, &Accounting::new(Status::Interim, "nas-1", "ann").octets(count, 0)));
    wait_until(|| get_metadata().ino() != first_inode);
    submit_request(&service, &Accounting::stop("ann"));
    stop_service(service);
    assert!(get_metadata().len() < 1 << 20);
    assert_eq!(run_probe(directory.path(), &[]), "- bob?");
}

#[test]
fn acknowledged_sessions_are_on_disk_and_stay_confirmed_through_a_short_outage() {
    let directory = tempfile::tempdir().unwrap();
    let service = start_service(directory.path(), true).unwrap();
    let nas = UdpSocket::bind("127.0.0.1:0").unwrap();
    nas.connect(service.listen_address().unwrap()).unwrap();
    nas.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let (request, mut buffer) = (build_starts()[0].request(7), [0; 64]);
    nas.send(&request).unwrap();
    let length = nas.recv(&mut buffer).unwrap();
    let crashed_state = fs::read(directory.path().join("sessions")).unwrap();
    assert_eq!(buffer[..length], response(&request));

    let restart = |is_serving, prepare: fn(&Path)| {
        let copy = tempfile::tempdir().unwrap();
        fs::write(copy.path().join("sessions"), &crashed_state).unwrap();
        prepare(&copy.path().join("sessions"));
        stop_service(start_service(copy.path(), is_serving).unwrap())
    };
    assert_eq!(restart(true, |_| {}), "ann -");
    assert_eq!(restart(false, |_| {}), "ann? -", "no server receives the retransmissions");
    assert_eq!(restart(true, backdate_file), "ann? -");
    assert_eq!(restart(true, |path| edit_file(path, |bytes| bytes.extend([0; 100]))), "ann? -");
}

#[test]
fn burst_of_starts_after_a_restart_is_not_dropped() {
    const SESSION_COUNT: u32 = 140_000;
    let service = Service::start(Sessions::default(), Config::default(), ()).unwrap();
    let build_start = |name: &str, index| {
        Accounting::start(&format!("{name}{index}"), &std::net::Ipv4Addr::from_bits(0x0a00_0001 + index).to_string())
    };
    (0..2).for_each(|index| submit_request(&service, &build_start("old", index)));
    submit_request(&service, &Accounting::new(Status::On, "nas-1", "0"));
    (1..SESSION_COUNT).for_each(|index| submit_request(&service, &build_start("new", index)));
    let queue = service.queue();
    assert_eq!(stop_service(service), "- new1");
    assert_eq!((queue.counts().open, queue.counts().messages[Outcome::QueueFull]), (u64::from(SESSION_COUNT) - 1, 0));
}
