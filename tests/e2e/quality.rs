//! Round trips and loss of the kernel's TCP, across a relay that delays and drops packets on each side of a capture.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tapline_bench::{Frame, Packet, Side, TraceBuilder, pcap};

use crate::support::netns::{run_in_namespace, run_ip};
use crate::support::{build_command, run_command};

const CLIENT_IP: &str = "10.0.0.1";
const SERVER_IP: &str = "192.0.2.1";
const TRANSFER_BYTES: usize = 600_000;
/// The lossy link drops one data segment in this many, and the capture misses one packet in this many.
const LOSS_INTERVAL: u64 = 37;
const CAPTURE_LOSS_INTERVAL: usize = 53;
const SOCKET_TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

/// Two links, which lead from the capture point to each side.
struct Path {
    round_trips: [Duration; 2],
    lossy_link: Option<Side>,
}

#[derive(Default)]
struct RelayOutcome {
    frames: Vec<Frame>,
    drop_count: u64,
    /// The most by which load delayed the relay's loop.
    max_lateness: Duration,
}

/// Creates a TUN device in the caller's namespace.
fn create_tun(local_ip: &str, peer_ip: &str) -> File {
    let tun = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun").unwrap();
    // SAFETY: all zeros are a valid `ifreq`, whose empty name makes the kernel choose `tun0`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF takes a pointer to an `ifreq`, which outlives the call.
    assert_eq!(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) }, 0);
    run_ip(&format!("address add {local_ip} peer {peer_ip} dev tun0"));
    run_ip("link set tun0 up");
    tun
}

/// Relays packets between `tuns` until `is_finished`.
fn run_relay(path: &Path, mut tuns: [&File; 2], is_finished: impl Fn() -> bool) -> RelayOutcome {
    // SAFETY: the call takes no pointer, and changes only this thread's priority.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
    let (start, mut outcome, mut buffer) = (Instant::now(), RelayOutcome::default(), [0; 2000]);
    // By due time and arrival: a packet, and whether it has passed the capture point.
    let mut in_flight = BTreeMap::<(Duration, u64), (Packet, bool)>::new();
    let (mut arrival_count, mut lossy_count, mut last_poll) = (0, 0u64, Duration::ZERO);
    while !is_finished() || !in_flight.is_empty() {
        thread::sleep(Duration::from_micros(500));
        let (now, mut entering) = (start.elapsed(), Vec::new());
        outcome.max_lateness = outcome.max_lateness.max(now - std::mem::replace(&mut last_poll, now));
        while let Some(entry) = in_flight.first_entry().filter(|entry| entry.key().0 <= now) {
            let (packet, is_captured) = entry.remove();
            if is_captured {
                tuns[!packet.from as usize].write_all(&packet.bytes).unwrap();
            } else {
                outcome
                    .frames
                    .push(Frame { time_ns: TraceBuilder::START_NS + now.as_nanos() as u64, bytes: packet.frame() });
                entering.push((packet, true));
            }
        }
        for from in [Side::Client, Side::Server] {
            while let Ok(length) = tuns[from as usize].read(&mut buffer) {
                entering.push((Packet { ether_type: 0x0800, bytes: buffer[..length].into(), from, id: 0 }, false));
            }
        }
        for (packet, is_captured) in entering {
            let link = if is_captured { !packet.from } else { packet.from };
            let is_at_risk = Some(link) == path.lossy_link && packet.bytes.len() > 1000;
            (arrival_count, lossy_count) = (arrival_count + 1, lossy_count + u64::from(is_at_risk));
            if is_at_risk && lossy_count.is_multiple_of(LOSS_INTERVAL) {
                outcome.drop_count += 1;
            } else {
                in_flight.insert((now + path.round_trips[link as usize] / 2, arrival_count), (packet, is_captured));
            }
        }
    }
    outcome
}

/// The receiver sends one byte, so that both directions have data.
fn transfer_data(mut stream: TcpStream, is_sender: bool) {
    stream.set_read_timeout(SOCKET_TIMEOUT).and(stream.set_write_timeout(SOCKET_TIMEOUT)).unwrap();
    stream.write_all(&vec![0xee; if is_sender { TRANSFER_BYTES } else { 1 }]).unwrap();
    if is_sender {
        stream.shutdown(Shutdown::Write).unwrap();
    }
    assert_eq!(io::copy(&mut stream, &mut io::sink()).unwrap(), if is_sender { 1 } else { TRANSFER_BYTES as u64 });
}

fn capture_transfer(path: &Path, sender: Side) -> RelayOutcome {
    let (server_tun, listener) =
        run_in_namespace(|| (create_tun(SERVER_IP, CLIENT_IP), TcpListener::bind((SERVER_IP, 9000)).unwrap()));
    run_in_namespace(|| {
        let client_tun = create_tun(CLIENT_IP, SERVER_IP);
        let server = thread::spawn(move || transfer_data(listener.accept().unwrap().0, sender == Side::Server));
        let client = thread::spawn(move || {
            transfer_data(TcpStream::connect((SERVER_IP, 9000)).unwrap(), sender == Side::Client)
        });
        let outcome = run_relay(path, [&client_tun, &server_tun], || client.is_finished());
        client.join().unwrap();
        // The server may still wait for a FIN that only the relay can carry.
        run_relay(path, [&client_tun, &server_tun], || server.is_finished());
        server.join().unwrap();
        outcome
    })
}

fn replay_flow(frames: &[Frame]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, pcap::encode_file(frames)).unwrap();
    run_command(build_command(["replay", "--records", "flow"]).arg(file.path())).records().remove(0)
}

fn check_transfer(path: &Path, sender: Side) {
    let RelayOutcome { mut frames, drop_count, max_lateness } = capture_transfer(path, sender);
    if path.lossy_link.is_none() {
        frames.chunks_mut(CAPTURE_LOSS_INTERVAL).flat_map(<[_]>::last_mut).for_each(|frame| frame.bytes.clear());
        frames.retain(|frame| !frame.bytes.is_empty());
    }
    let flow = replay_flow(&frames);
    let context =
        format!("{sender:?} sent, {:?} dropped {drop_count}, late by {max_lateness:?}: {flow}", path.lossy_link);
    println!("{context}");
    let get_number = |name: String| flow[&name].as_u64().unwrap_or_else(|| panic!("no {name}; {context}"));
    for (side, expected) in ["access", "remote"].into_iter().zip(path.round_trips) {
        for name in [format!("{side}_rtt_us"), format!("{side}_rtt_min_us")] {
            // A round trip waits for the relay's loop four times.
            let range = expected * 9 / 10..=(expected * 11 / 10).max(expected + 4 * max_lateness);
            assert!(range.contains(&Duration::from_micros(get_number(name))), "{context}");
        }
    }
    let (direction, opposite) = if sender == Side::Client { ("up", "down") } else { ("down", "up") };
    for (kind, link) in [("sequence_gaps", sender), ("retransmissions", !sender)] {
        let expected = if path.lossy_link == Some(link) { drop_count } else { 0 };
        // A tail loss probe repeats a segment that was not lost, and the loss of the last segments leaves no hole.
        assert!(get_number(format!("{kind}_{direction}")).abs_diff(expected) <= 2, "{context}");
        assert!(get_number(format!("{kind}_{opposite}")) <= 1, "{context}");
    }
    assert!(path.lossy_link.is_none() || drop_count >= 10, "{context}");
}

#[test]
#[ignore = "system tier: needs root"]
fn delay_and_loss_are_measured_on_their_side_and_capture_drops_on_neither() {
    let (near, far) = (Duration::from_millis(40), Duration::from_millis(120));
    let paths = [
        Path { round_trips: [far, near], lossy_link: Some(Side::Client) },
        Path { round_trips: [near, far], lossy_link: Some(Side::Server) },
        Path { round_trips: [near, near], lossy_link: None },
    ];
    thread::scope(|scope| {
        for path in &paths {
            scope.spawn(|| check_transfer(path, Side::Client));
            scope.spawn(|| check_transfer(path, Side::Server));
        }
    });
}
