//! Measures the session table at scale: memory, look-ups, loading, and updates beside a busy worker.
//!
//! `cargo run --release -p tapline-aaa --example scale -- KIND SESSIONS [REDIS_URL]`, where KIND is
//! `broadband`, `dual-stack`, `mobile` (all RADIUS), `gtp`, `pfcp`, `pfcp-tunnel`, `diameter`, `dhcp`, `dhcpv6`
//! or `pppoe`.
//! Give it only a Redis that holds nothing of value.
//! The kinds `nat` (port blocks) and `nat-connection` measure memory and look-ups only.

mod fixed_line;
mod mobile_core;
mod nat;
mod opening;
mod updates;

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tapline_aaa::{Config, Redis, Service, SignallingQueue, Store, read_clock};
use tapline_bench::message::gtp::{Session, TunnelEnd};
use tapline_bench::message::radius::{Accounting, Status};
use tapline_net::{Datagram, Endpoint, Endpoints, TunnelStacks};
use tapline_record::{Record, RecordType};
use tapline_subscriber::{Sessions, Subscribers};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RADIUS_KINDS: [&str; 3] = ["broadband", "dual-stack", "mobile"];
const NAS_COUNT: u32 = 100;

fn compute_address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0000 + number)
}

fn compute_prefix(number: u32) -> Ipv6Addr {
    Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number) << 72)
}

/// A fixed order that has nothing to do with the table's.
fn permute_index(step: u32, count: u32) -> u32 {
    (u64::from(step) * 2_654_435_761 % u64::from(count)) as u32
}

fn build_accounting(kind: &str, status: Status, number: u32, generation: u32) -> Accounting {
    let id = format!("{generation:08X}{number:08X}");
    let request =
        Accounting::new(status, &format!("bng-{}", number % NAS_COUNT), &id).address(compute_address(number).into());
    match kind {
        "broadband" => request.user(&format!("user{number:07}@isp.example")),
        "dual-stack" => request.user(&format!("user{number:07}@isp.example")).prefix(compute_prefix(number), 56),
        _ => request
            .user("web")
            .attribute(30, "internet")
            .attribute(31, format!("49170{number:07}"))
            .mobile(1, format!("26201{number:010}"))
            .mobile(20, format!("35345678{number:08}"))
            .mobile(22, [&[129, 0x62, 0xf2, 0x10][..], &(20_000_000 + number % 50_000).to_be_bytes()].concat()),
    }
}

fn build_datagram(from: u8, to: u8, port: u16, payload: &[u8]) -> Datagram<'_> {
    let [from, to] = [from, to].map(|host| Endpoint { ip: [192, 0, 2, host].into(), port: Some(port) });
    Datagram::new(read_clock(), from, to, payload)
}

fn build_handset(number: u32, generation: u32) -> Session {
    let teid = generation << 26 | (number + 1);
    let [access, core] = [1, 2].map(|host| TunnelEnd { address: [192, 0, 2, host].into(), teid });
    let (imsi, msisdn, imei) =
        (format!("26201{number:010}"), format!("49170{number:07}"), format!("35345678{number:08}"));
    let (address, prefix) = (compute_address(number), compute_prefix(number));
    Session { imsi, msisdn, imei, apn: "internet", cell: 20_000_000, address, prefix, access, core }
}

/// Opens one of `count` sessions.
fn open_session(kind: &str, step: u32, count: u32, mut observe: impl FnMut(Datagram)) {
    if mobile_core::KINDS.contains(&kind) {
        return mobile_core::open_session(kind, step, count, observe);
    }
    let number = permute_index(step, count);
    if fixed_line::KINDS.contains(&kind) {
        return fixed_line::open_session(kind, number, Duration::from_millis((count - step).into()), observe);
    }
    if kind != "gtp" {
        return observe(build_datagram(1, 2, 1813, &build_accounting(kind, Status::Start, number, 0).request(1)));
    }
    // A thousand a second, so that the exchanges of the earlier ones are purged.
    let time = read_clock() - Duration::from_millis((count - step).into());
    let [request, response] = build_handset(number, 0).create(step);
    observe(Datagram { time, ..build_datagram(1, 2, 2123, &request) });
    observe(Datagram { time, ..build_datagram(2, 1, 2123, &response) });
}

fn read_first_number(path: impl AsRef<Path>, after: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap();
    text.split_once(after).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn read_resident_bytes() -> f64 {
    read_first_number("/proc/self/status", "VmRSS:") * 1024.0
}

/// Wall seconds, and the calling thread's CPU seconds.
fn measure_time<T>(work: impl FnOnce() -> T) -> (T, f64, f64) {
    let cpu = || read_first_number("/proc/thread-self/schedstat", "") / 1e9;
    let (start, before) = (Instant::now(), cpu());
    (work(), start.elapsed().as_secs_f64(), cpu() - before)
}

fn measure_lookups(subscribers: &Subscribers, name: &str, client: impl Fn(u32) -> IpAddr) {
    const ROUNDS: u32 = 4_000_000;
    let (view, time) = (subscribers.view(), read_clock());
    let server = Endpoint { ip: [198, 51, 100, 1].into(), port: Some(443) };
    let ((), _, cpu) = measure_time(|| {
        let mut record = Record::new(RecordType::Http, time);
        for step in 0..ROUNDS {
            let endpoints =
                Endpoints { client: Endpoint { ip: client(step), port: Some(40_000) }, server, protocol: 6 };
            view.attribute(black_box(&endpoints), TunnelStacks::default(), time)
                .session
                .inspect(|session| session.fill(&mut record));
            black_box(&record);
        }
    });
    println!("look-up, {name}: {:.0} ns", cpu * 1e9 / f64::from(ROUNDS));
}

fn start_service(store: Store) -> Service<()> {
    let config = Config { store, ..Config::default() };
    Service::start(Sessions::default(), config, ()).unwrap()
}

fn count_messages(queue: &SignallingQueue) -> u64 {
    queue.counts().messages.total()
}

/// Fills a store through the service, then times a new service's start from it.
fn store_and_load(name: &str, store: impl Fn() -> Store, kind: &str, count: u32) -> Service<()> {
    let service = start_service(store());
    let (queue, mut sent) = (service.queue(), 0);
    let ((), wall, _) = measure_time(|| {
        for step in 0..count {
            while step % 1000 == 0 && sent > count_messages(&queue) + 50_000 {
                thread::sleep(Duration::from_millis(5));
            }
            open_session(kind, step, count, |datagram| {
                queue.submit(&datagram);
                sent += 1;
            });
        }
        service.stop().1.unwrap();
    });
    println!("{name}: stored {:.0} sessions a second", f64::from(count) / wall);
    let (service, wall, cpu) = measure_time(|| start_service(store()));
    println!("{name}: loaded {} sessions in {wall:.1} s, {cpu:.1} s of CPU", service.queue().counts().open);
    service
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [kind, count, redis @ ..] = &arguments[..] else { panic!("usage: scale KIND SESSIONS [REDIS_URL]") };
    let count: u32 = count.parse().expect("a number of sessions");

    match kind.as_str() {
        "nat" => return nat::measure(kind, count, 512),
        "nat-connection" => return nat::measure(kind, count, 1),
        _ => {}
    }
    let mut sessions = Sessions::default();
    opening::open_sessions(kind, count, &mut sessions, |step, observe| open_session(kind, step, count, observe));
    measure_lookups(&sessions.subscribers(), "unassigned addresses", |step| {
        Ipv4Addr::from_bits(0x5000_0000 + step).into()
    });
    measure_lookups(&sessions.subscribers(), "1,000 subscribers", |step| {
        compute_address(permute_index(step % 1000, count)).into()
    });
    measure_lookups(&sessions.subscribers(), "all subscribers", |step| {
        compute_address(permute_index(step.wrapping_mul(7919), count)).into()
    });
    if RADIUS_KINDS.contains(&kind.as_str()) {
        opening::restart_nases(&mut sessions);
    }
    std::mem::forget(sessions);

    let directory = tempfile::tempdir().unwrap();
    let service = match redis.first() {
        Some(url) => store_and_load("Redis", || Store::Redis(Redis::new(url, false).unwrap()), kind, count),
        None => store_and_load("state file", || Store::Directory(directory.path().into()), kind, count),
    };
    if !mobile_core::KINDS.contains(&kind.as_str()) && !fixed_line::KINDS.contains(&kind.as_str()) {
        updates::measure(&service, kind, count);
    }
}
