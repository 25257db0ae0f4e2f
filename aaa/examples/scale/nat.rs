//! The memory of NAT mappings, and look-ups from outside the NAT.

use std::hint::black_box;
use std::net::Ipv4Addr;

use tapline_aaa::read_clock;
use tapline_bench::message::nat::{DataRecord, Exporter, IPFIX_PORT, NAT44_SESSION_CREATE, PORT_BLOCK_ALLOCATION};
use tapline_net::{Endpoint, Endpoints, TunnelStacks};
use tapline_subscriber::{AddressAssignment, AddressClass, Attribute, Identity, Sessions};

use crate::opening::open_sessions;
use crate::{build_datagram, compute_address, measure_time, permute_index};

const TCP: u8 = 6;
const FIRST_PORT: u32 = 1024;
const LOOKUP_COUNT: u32 = 1_000_000;

/// Fills each outside address with mappings of `port_count` ports: blocks, or connections if that is 1.
pub fn measure(kind: &str, count: u32, port_count: u16) {
    let mappings_per_address = (65_536 - FIRST_PORT) / u32::from(port_count);
    let locate_mapping = |number: u32| {
        let port = FIRST_PORT + number % mappings_per_address * u32::from(port_count);
        (Ipv4Addr::from_bits(0xc612_0001 + number / mappings_per_address), port as u16)
    };
    let (mut sessions, mut exporter) = (Sessions::default(), Exporter::default());
    let inside = AddressAssignment::new(AddressClass::Address, "10.0.0.0/8".parse().unwrap()).unwrap();
    sessions.add_fixed_address(inside, Identity::default().with(Attribute::UserName, Some("inside")));
    open_sessions(kind, count, &mut sessions, |step, observe| {
        let number = permute_index(step, count);
        let (millis, (outside, port)) = (read_clock().micros() / 1000, locate_mapping(number));
        let create_record = |nat_event| DataRecord::new(nat_event, millis, compute_address(number).into(), outside);
        let records = [match port_count {
            1 => create_record(NAT44_SESSION_CREATE).with_port(TCP, port),
            _ => create_record(PORT_BLOCK_ALLOCATION).with_block(port, port + (port_count - 1)),
        }];
        let message = exporter.export((millis / 1000) as u32, Some(&records[0]), &records);
        observe(build_datagram(1, 2, IPFIX_PORT, &message));
    });

    let subscribers = sessions.subscribers();
    let (view, time) = (subscribers.view(), read_clock());
    let server = Endpoint { ip: [198, 51, 100, 1].into(), port: Some(443) };
    let has_subscriber = |step: &u32| {
        let (outside, port) = locate_mapping(permute_index(*step, count));
        let ends = Endpoints { client: Endpoint { ip: outside.into(), port: Some(port) }, server, protocol: TCP };
        view.attribute(black_box(&ends), TunnelStacks::default(), time).session.is_some()
    };
    let (found_count, _, cpu) = measure_time(|| (0..LOOKUP_COUNT).filter(has_subscriber).count());
    assert_eq!(found_count, LOOKUP_COUNT as usize);
    println!("look-up, {mappings_per_address} mappings an address: {:.0} ns", cpu * 1e9 / f64::from(LOOKUP_COUNT));
}
