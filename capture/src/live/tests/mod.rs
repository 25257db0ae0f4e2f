//! Tests of the drivers against a real kernel, on veth pairs in a private network namespace.

mod drivers;
mod frames;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../../../tests/e2e/support/netns.rs"]
mod netns;
mod signalling;
mod takeover;

use std::time::{Duration, Instant};

use frames::{AddressPair, SHIM_PORT, encode_ethernet};
use tapline_net::{MirrorFormat, MirrorPort};

use super::*;
use crate::{Burst, Frame, Source};

const KERNEL_DRIVERS: [Driver; 2] = [Driver::Xdp, Driver::Packet];
const TIMEOUT: Duration = Duration::from_secs(60);

fn build_config(driver: Driver, worker_count: usize) -> Config {
    let mirror_ports = vec![MirrorPort { format: MirrorFormat::Nokia, port: SHIM_PORT }];
    Config { ring_size: Some(2048), mirror_ports, ..Config::new(vec!["tap0".into()], driver, worker_count) }
}

fn send_frames<'a>(interface: &str, queue: u32, frames: impl IntoIterator<Item = &'a Vec<u8>>) {
    let mut sender = Sender::open(interface, queue).unwrap();
    frames.into_iter().for_each(|frame| sender.send(frame).unwrap());
    sender.flush().unwrap();
    assert_eq!(sender.dropped(), 0);
}

/// Returns each worker's frames, once they and the drops add up to exactly `expected_count`.
fn receive_frames(capture: &mut Capture, ring_sets: &mut [RxRingSet], expected_count: usize) -> Vec<Vec<Vec<u8>>> {
    let (mut received, start) = (vec![Vec::new(); ring_sets.len()], Instant::now());
    loop {
        for (ring_set, received) in ring_sets.iter_mut().zip(&mut received) {
            let mut collect = |frames: &[Frame<'_>]| received.extend(frames.iter().map(|frame| frame.bytes.to_vec()));
            while ring_set.read_burst(&mut collect).unwrap() != Burst::Idle {}
            ring_set.wait(Duration::from_millis(1));
        }
        let count = received.iter().map(Vec::len).sum::<usize>() + capture.read_drops().total() as usize;
        if count >= expected_count || start.elapsed() > TIMEOUT {
            assert_eq!(count, expected_count, "{:?}", capture.read_drops());
            return received;
        }
    }
}

/// Returns `count` UDP frames with distinct addresses.
fn build_bulk_frames(count: u32, get_payload_length: impl Fn(u32) -> usize) -> Vec<Vec<u8>> {
    let build_frame = |index| encode_ethernet(AddressPair::from_index(index).build_bulk(get_payload_length(index)));
    (0..count).map(build_frame).collect()
}

/// Opens the capture on a thread whose only capability is `CAP_NET_RAW`.
fn open_without_ebpf(config: &Config) -> (Capture, Vec<RxRingSet>) {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    const CAP_NET_RAW: u32 = 1 << 13;
    let open_unprivileged = || {
        // `struct __user_cap_header_struct`, then the effective, permitted and inheritable sets in two halves.
        let (header, sets) = ([CAPABILITY_VERSION_3, 0], [CAP_NET_RAW, CAP_NET_RAW, 0, 0, 0, 0]);
        // SAFETY: the kernel reads both arrays, and changes only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &header, &sets) }, 0);
        open(config).unwrap()
    };
    std::thread::scope(|scope| scope.spawn(open_unprivileged).join().unwrap())
}
