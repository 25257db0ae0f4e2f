//! RADIUS as vendors send it, and the choice of the subscriber's name.

use tapline_net::Transport;

use super::*;

const AUTHENTICATION_SERVER: &str = "192.0.2.2:1812";
const CALLING_STATION_ID: u8 = 31;
const NAS_PORT_ID: u8 = 87;
const VENDOR_SPECIFIC: u8 = 26;

fn add_vendor_attribute(request: Accounting, vendor: u32, vendor_type: u8, value: impl AsRef<[u8]>) -> Accounting {
    request.attribute(VENDOR_SPECIFIC, encode_vendor_attribute(vendor, vendor_type, value))
}

fn add_line(request: Accounting) -> Accounting {
    add_vendor_attribute(add_vendor_attribute(request, 3561, 1, "olt-1 1/1/7"), 3561, 2, "Line-42")
}

fn encode_message(code: u8, identifier: u8, attributes: &[(u8, &[u8])]) -> Vec<u8> {
    let body: Vec<u8> = attributes
        .iter()
        .flat_map(|(type_code, value)| [&[*type_code, value.len() as u8 + 2], *value].concat())
        .collect();
    [&[code, identifier][..], &(body.len() as u16 + 20).to_be_bytes(), &[identifier; 16], &body].concat()
}

/// Observes an Access-Request and the Access-Accept that gives it `address`.
fn authorize(table: &mut Fixture, identifier: u8, request: &[(u8, &[u8])], address: [u8; 4]) {
    table.observe(&build_datagram(to_time(0), NAS, AUTHENTICATION_SERVER, &encode_message(1, identifier, request)));
    let accept = encode_message(2, identifier, &[(8, &address)]);
    table.observe(&build_datagram(to_time(0), AUTHENTICATION_SERVER, NAS, &accept));
}

#[test]
fn subscriber_is_the_first_listed_attribute_after_normalization() {
    for (attributes, is_lowercase, strips_realm, expected) in [
        ("", false, false, "Ann@ISP.example"),
        ("", true, false, "ann@isp.example"),
        ("", true, true, "ann"),
        ("imsi,remote-id,user-name", false, false, "Line-42"),
        ("Circuit_ID", false, true, "olt-1 1/1/7"),
        ("nas-port-id", false, false, "ge-0/0/1"),
        ("msisdn", false, true, "Ann"),
    ] {
        let attributes = attributes.split_terminator(',').map(|name| name.parse().unwrap()).collect();
        let naming = Naming { attributes, is_lowercase, strips_realm };
        let mut table = Fixture::new(Settings { naming, ..Settings::default() });
        table.receive(0, add_line(Accounting::start("Ann@ISP.example", "10.0.0.1")).attribute(NAS_PORT_ID, "ge-0/0/1"));
        assert_eq!(table.lookup_subscriber("10.0.0.1", 1), expected);
    }
}

#[test]
fn session_without_user_name_is_named_by_its_line() {
    let build_start = |id, address| Accounting::new(Status::Start, "nas-1", id).address(parse_ip(address));
    let mut table = Fixture::default();
    table.receive(0, add_line(build_start("1", "10.0.0.1")));
    table.receive(0, build_start("2", "10.0.0.2").attribute(CALLING_STATION_ID, "02-00-5E-10-00-01"));
    assert_eq!(table.lookup_subscriber("10.0.0.1", 1), "Line-42/olt-1 1/1/7");
    assert_eq!(table.lookup_subscriber("10.0.0.2", 1), "02:00:5e:10:00:01");
}

#[test]
fn address_in_an_access_accept_is_bound_by_the_accounting_of_its_own_line() {
    let mut table = Fixture::default();
    authorize(&mut table, 1, &[(1, b"router"), (NAS_PORT_ID, b"port-1")], [10, 0, 0, 1]);
    authorize(&mut table, 2, &[(1, b"router"), (NAS_PORT_ID, b"port-2")], [10, 0, 0, 2]);
    assert_eq!(table.lookup_subscriber("10.0.0.2", 0), "-");
    table.receive(1, build_request(Status::Start, "router").attribute(NAS_PORT_ID, "port-2"));
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| table.lookup_subscriber(address, 2)), ["-", "router"]);
}

#[test]
fn accounting_that_matches_two_access_accepts_takes_neither_address() {
    let mut table = Fixture::default();
    authorize(&mut table, 1, &[(1, b"router")], [10, 0, 0, 1]);
    authorize(&mut table, 2, &[(1, b"router")], [10, 0, 0, 2]);
    table.receive(1, build_request(Status::Start, "router"));
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| table.lookup_subscriber(address, 2)), ["-", "-"]);
}

#[test]
fn requests_over_tcp_are_read_across_segments() {
    let stream =
        [Accounting::start("ann", "10.0.0.1").request(1), Accounting::start("bob", "10.0.0.2").request(2)].concat();
    for segment_length in [7, 50, 1000] {
        let mut table = Fixture::default();
        for (segment, sequence) in stream.chunks(segment_length).zip((5000..).step_by(segment_length)) {
            let datagram =
                Datagram { transport: Transport::Tcp, sequence, ..build_datagram(to_time(0), NAS, AAA, segment) };
            table.with_sink(|sessions, sink| sessions.observe(&datagram, sink));
        }
        assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| table.lookup_subscriber(address, 1)), ["ann", "bob"]);
    }
}

#[test]
fn another_port_is_read_only_when_it_is_listed() {
    for (extra_ports, expected) in [(Vec::new(), "-"), (vec!["RADIUS=11813".parse().unwrap()], "ann")] {
        let mut table = Fixture::new(Settings { extra_ports, ..Settings::default() });
        let request = Accounting::start("ann", "10.0.0.1").request(1);
        let datagram = build_datagram(to_time(0), NAS, "192.0.2.2:11813", &request);
        table.with_sink(|sessions, sink| sessions.observe(&datagram, sink));
        assert_eq!(table.lookup_subscriber("10.0.0.1", 1), expected);
    }
}

#[test]
fn vendors_ipv6_addresses_are_bound() {
    let address: std::net::Ipv6Addr = "2001:db8::7".parse().unwrap();
    for (vendor, vendor_type) in [(2011, 158), (6527, 99)] {
        let mut table = Fixture::default();
        table.receive(
            0,
            add_vendor_attribute(build_request(Status::Start, "ann"), vendor, vendor_type, address.octets()),
        );
        assert_eq!(["2001:db8::7", "2001:db8::8"].map(|address| table.lookup_subscriber(address, 1)), ["ann", "-"]);
    }
}

#[test]
fn huawei_port_range_update_adds_deletes_or_replaces_blocks() {
    let add_block = |request, first: u32| {
        let attributes = [(161, u32::from_be_bytes([203, 0, 113, 1])), (162, first), (163, first + 999)];
        attributes.into_iter().fold(request, |request, (vendor_type, value)| {
            add_vendor_attribute(request, 2011, vendor_type, value.to_be_bytes())
        })
    };
    let mut table = Fixture::default();
    table.receive(0, add_block(Accounting::start("ann", "100.64.0.1"), 1000));
    for (seconds, action, first, expected) in
        [(10, 0_u32, 2000, "ann ann -"), (20, 1, 1000, "- ann -"), (30, 3, 3000, "- - ann")]
    {
        let interim = add_block(build_interim("ann", "100.64.0.1"), first);
        table.receive(seconds, add_vendor_attribute(interim, 2011, 165, action.to_be_bytes()));
        let owners =
            [1500, 2500, 3500].map(|port| table.lookup_subscriber(&format!("203.0.113.1:{port}"), seconds + 1));
        assert_eq!(owners.join(" "), expected);
    }
}

#[test]
fn tcp_only_port_block_does_not_match_udp() {
    let fields = [[1, 6, 0, 0, 0, 6], [9, 6, 0, 0, 0, 1], [10, 6, 0, 0, 0, 99], [3, 6, 203, 0, 113, 1]];
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "100.64.0.1").attribute(241, [&[6], fields.as_flattened()].concat()));
    for (protocol, expected) in [(6, "ann"), (17, "-")] {
        let endpoints = Endpoints { protocol, ..build_endpoints("203.0.113.1:50") };
        let format_name = |record: &Record| record.subscriber.unwrap_or("-").into();
        assert_eq!(table.format_lookup(&endpoints, TunnelStacks::default(), to_time(1), format_name), expected);
    }
}
