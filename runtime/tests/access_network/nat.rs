//! Lines behind a carrier-grade NAT, with the tap outside it. RADIUS names the inside address, and IPFIX its port block.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::Ipv4Addr;

use tapline_bench::message::nat::{DataRecord, Exporter, IPFIX_PORT, PORT_BLOCK_ALLOCATION, PORT_BLOCK_DEALLOCATION};
use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Packet, Side, TraceBuilder};

use crate::network::{Capture, Nas, SECOND, Session, split_packet};
use crate::simulate_one_nas;

const BNG: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 150);
const NAT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 151);
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 200);
const BLOCK_SIZE: u16 = 512;
const BLOCKS_PER_ADDRESS: usize = 100;

#[derive(Default)]
struct Nat {
    /// By block, when it is free again. The first free one is reused, whatever its last inside address.
    release_times: RefCell<Vec<u64>>,
    blocks_by_session: RefCell<HashMap<usize, usize>>,
}

fn locate_block(block: usize) -> (Ipv4Addr, u16) {
    (
        Ipv4Addr::new(203, 0, 113, 1 + (block / BLOCKS_PER_ADDRESS) as u8),
        10_240 + (block % BLOCKS_PER_ADDRESS) as u16 * BLOCK_SIZE,
    )
}

impl Nat {
    fn allocate_block(&self, session: &Session) -> usize {
        let mut release_times = self.release_times.borrow_mut();
        let block = release_times.iter().position(|&time| time < session.start).unwrap_or(release_times.len());
        let block_count = release_times.len().max(block + 1);
        release_times.resize(block_count, 0);
        release_times[block] = session.end + SECOND;
        self.blocks_by_session.borrow_mut().insert(session.index, block);
        block
    }
}

impl Nas for Nat {
    fn weight(&self) -> usize {
        1
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 100, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("line{line}@isp.example")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let (outside, first_port) = locate_block(self.allocate_block(session));
        let start = (session.start, Status::Start, PORT_BLOCK_ALLOCATION, Some(session.index));
        let stop = session.is_stop_signalled.then_some((session.end, Status::Stop, PORT_BLOCK_DEALLOCATION, None));
        for (time, status, nat_event, evidence_of) in [start].into_iter().chain(stop) {
            let request = Accounting::new(status, "bng-nat", &session.number.to_string()).user(&session.subscriber);
            let request = request.address(session.address.into()).request(session.number as u8);
            capture.add_datagram(time, [(BNG, 5000).into(), (SERVER, 1813).into()], &request, None);
            if capture.is_lost_in_mirror() {
                capture.lost_starts.extend(evidence_of);
                continue;
            }
            // The exporter collects events for up to two seconds.
            let export_time = time + capture.rng.u64(SECOND / 100..2 * SECOND);
            let [event_millis, export_millis] =
                [time, export_time].map(|it| (TraceBuilder::START_NS / 1000 + it) / 1000);
            let record = DataRecord::new(nat_event, event_millis + 1, session.address.into(), outside);
            let records = [record.with_block(first_port, first_port + (BLOCK_SIZE - 1))];
            let message = Exporter::default().export((export_millis / 1000) as u32, Some(&records[0]), &records);
            capture.add_datagram(export_time, [(NAT, 5000).into(), (SERVER, IPFIX_PORT).into()], &message, evidence_of);
        }
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        let (outside, first_port) = locate_block(self.blocks_by_session.borrow()[&session.index]);
        let (id, server, payload) = split_packet(&packet);
        Packet::udp(Side::Client, id, [(outside, first_port + id % BLOCK_SIZE).into(), server.into()], payload).frame()
    }
}

#[test]
fn tap_outside_a_nat_never_gives_a_wrong_subscriber() {
    // Without interim events, a mapping stays unconfirmed from a crash until its end.
    simulate_one_nas(3, Nat::default(), [0.995, 0.7]);
}
