use super::*;
use tapline_net::{Endpoint, Side, TunnelHeader, TunnelKind};

const SHARED: [u8; 4] = [203, 0, 113, 1];

pub(super) fn add_port_block(request: Accounting, alloc: u32, first: u32, last: u32) -> Accounting {
    let fields = [(8, alloc.to_be_bytes()), (9, first.to_be_bytes()), (10, last.to_be_bytes()), (3, SHARED)];
    let value = fields.iter().flat_map(|(type_code, value)| [&[*type_code, 6], &value[..]].concat());
    request.attribute(241, [6].into_iter().chain(value).collect::<Vec<u8>>())
}

#[test]
fn session_holds_all_kinds_of_address_and_the_longest_match_wins() {
    let mut table = Fixture::default();
    let ann = Accounting::start("ann", "10.0.0.1")
        .attribute(22, "203.0.113.0/24 0.0.0.0 1")
        .attribute(22, "172.16.0.0 255.240.0.0 0.0.0.0")
        .attribute(22, "0.0.0.0/0 10.0.0.1 1")
        .attribute(99, "2001:db8:f00::/40 :: 1")
        .attribute(123, [0, 56, 0x20, 0x01, 0x0d, 0xb8, 0, 2, 1])
        .prefix("2001:db8:1::".parse().unwrap(), 64)
        .address(parse_ip("2001:db8::7"));
    table.receive(0, ann);
    table.receive(1, Accounting::start("bob", "203.0.113.9").attribute(22, "203.0.113.128/25"));
    for (address, subscriber) in [
        ("10.0.0.1", "ann"),
        ("203.0.113.8", "ann"),
        ("203.0.113.9", "bob"),
        ("203.0.113.200", "bob"),
        ("172.31.255.255", "ann"),
        ("172.32.0.0", "-"),
        ("2001:db8::7", "ann"),
        ("2001:db8::8", "-"),
        ("2001:db8:1::9", "ann"),
        ("2001:db8:2:1ff::1", "ann"),
        ("2001:db8:2:200::1", "-"),
        ("2001:db8:fff::1", "ann"),
        ("a00:1::", "-"),
    ] {
        assert_eq!(table.lookup_subscriber(address, 2), subscriber, "{address}");
    }
    table.receive(3, build_interim("ann", "10.0.0.2"));
    assert_eq!(table.lookup_subscriber("2001:db8:1::9", 4), "ann", "other kinds are unchanged");
}

#[test]
fn behind_nat_the_port_decides() {
    let mut table = Fixture::default();
    table.receive(0, add_port_block(Accounting::start("ann", "100.64.0.1"), 1, 1000, 3999));
    table.receive(0, add_port_block(Accounting::start("bob", "100.64.0.2"), 1, 4000, 4099));
    table.receive(5, add_port_block(build_request(Status::Interim, "bob"), 1, 65_000, 65_535));
    let subscribers = |table: &Fixture, second| {
        [999, 1000, 3999, 4000, 4100, 65_535]
            .map(|port| table.lookup_subscriber(&format!("203.0.113.1:{port}"), second))
            .join(" ")
    };
    assert_eq!(subscribers(&table, 6), "- ann ann bob - bob");
    assert_eq!(
        (table.lookup_subscriber("203.0.113.1", 6), table.lookup_subscriber("100.64.0.1:9", 6)),
        ("-".into(), "ann".into())
    );
    table.receive(10, add_port_block(build_request(Status::Interim, "bob"), 2, 4000, 4099));
    table.receive(12, add_port_block(build_interim("cat", "100.64.0.3").number(SESSION_TIME, 9999), 1, 3900, 3999));
    assert_eq!(subscribers(&table, 13), "- - cat - - bob");
    assert_eq!(table.log[2], "5 update bob 100.64.0.2,203.0.113.1:4000-4099,203.0.113.1:65000-65535");
}

#[test]
fn all_inside_a_subscriber_tunnel_is_theirs() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "2001:db8::a"));
    table.receive(0, Accounting::start("bob", "192.168.1.2"));
    let (softwire, core) =
        (build_header("2001:db8::a", "2001:db8::ff", None), build_header("192.0.2.8", "192.0.2.9", None));
    let back = build_header("2001:db8::ff", "2001:db8::a", None);
    let own = build_header("192.168.1.2", "192.0.2.9", Some(1));
    let lookup_subscriber = |from_client: &[TunnelHeader], from_server: &[TunnelHeader]| {
        table.lookup_via("192.168.1.2", TunnelStacks { from_client, from_server, pppoe_session: None }, 1)
    };
    assert_eq!(
        [
            lookup_subscriber(&[softwire], &[]),
            lookup_subscriber(&[], &[back]),
            lookup_subscriber(&[core, softwire, own], &[])
        ],
        ["ann"; 3]
    );
    assert_eq!(lookup_subscriber(&[core], &[]), "bob");
}

#[test]
fn private_address_in_an_unknown_customer_tunnel_has_no_subscriber() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "10.0.0.1"));
    table.receive(0, Accounting::start("bob", "203.0.113.1"));
    let lookup_subscriber = |up: &[TunnelHeader], down: &[TunnelHeader]| {
        let tunnels = TunnelStacks { from_client: up, from_server: down, pppoe_session: None };
        ["10.0.0.1", "203.0.113.1"].map(|inner| table.lookup_via(inner, tunnels, 1)).join(" ")
    };
    let (softwire, back) =
        (build_header("2001:db8::a", "2001:db8::ff", None), build_header("2001:db8::ff", "2001:db8::a", None));
    assert_eq!(
        [lookup_subscriber(&[softwire], &[back]), lookup_subscriber(&[softwire], &[]), lookup_subscriber(&[], &[back])],
        ["- bob"; 3]
    );
    assert_eq!(lookup_subscriber(&[build_header("203.0.113.2", "192.0.2.9", None)], &[]), "- bob", "from a pool");
    let (bearer, plain) =
        (build_header("192.0.2.8:2152", "192.0.2.9:2152", Some(1)), build_header("192.0.2.8", "192.0.2.9", None));
    assert_eq!(lookup_subscriber(&[bearer, plain], &[]), "- -", "within a bearer");
    assert_eq!(
        lookup_subscriber(&[TunnelHeader { kind: tapline_net::TunnelKind::Mirror, ..softwire }], &[]),
        "ann bob"
    );
    let vxlan = TunnelHeader {
        kind: tapline_net::TunnelKind::Overlay,
        ..build_header("[2001:db8::a]:50000", "[2001:db8::ff]:4789", None)
    };
    assert_eq!(
        [
            lookup_subscriber(&[vxlan], &[]),
            lookup_subscriber(&[softwire], &[softwire]),
            lookup_subscriber(&[plain, bearer], &[])
        ],
        ["ann bob"; 3]
    );
}

#[test]
fn unnamed_pools_show_by_the_displaced_session_going_on() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "10.0.0.1"));
    table.receive(100, Accounting::new(Status::Start, "nas-2", "1").user("bob").address(parse_ip("10.0.0.1")));
    table.receive(130, build_interim("ann", "10.0.0.1"));
    table.receive(900, build_interim("ann", "10.0.0.1"));
    table.receive(1000, Accounting::new(Status::Stop, "nas-2", "1"));
    assert_eq!(table.lookup_history("10.0.0.1", [140, 910, 1010]), "bob - ann");
}

#[test]
fn block_of_another_protocol_claims_no_ports() {
    for (protocol, subscriber) in [(6, "ann"), (1, "-")] {
        let fields = [[1, 6, 0, 0, 0, protocol], [9, 6, 0, 0, 0, 1], [10, 6, 0, 0, 0, 99], [3, 6, 203, 0, 113, 1]];
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", "100.64.0.1").attribute(241, [&[6], fields.as_flattened()].concat()));
        assert_eq!(table.lookup_subscriber("203.0.113.1:50", 1), subscriber);
    }
}

#[test]
fn server_holder_counts_only_when_the_client_has_none() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "10.0.0.1"));
    table.receive(10, Accounting::start("bob", "10.0.0.2").attribute(30, "one").number(7, 7));
    table.receive(20, Accounting::start("cat", "10.0.0.2").attribute(30, "two").number(7, 7));
    let (subscribers, ends) =
        (table.sessions.subscribers(), Endpoints { server: parse_endpoint("10.0.0.1"), ..build_endpoints("10.0.0.2") });
    let view = subscribers.view();
    let side = |second| {
        view.attribute(&ends, TunnelStacks::default(), to_time(second)).session.map(|subscriber| subscriber.side)
    };
    assert_eq!([5, 15, 25].map(side), [Some(Side::Server), Some(Side::Client), None]);
}

#[test]
fn session_comes_before_a_fixed_address_of_the_same_length() {
    let mut table = Fixture::default();
    for (network, user) in [("10.0.0.0/24", "shop"), ("10.0.0.1/32", "till")] {
        let identity = Identity::default().with(Attribute::UserName, Some(user));
        table.sessions.add_fixed_address(
            AddressAssignment::new(AddressClass::Address, network.parse().unwrap()).unwrap(),
            identity,
        );
    }
    table.receive(10, Accounting::start("ann", "10.0.0.1").attribute(30, "internet").attribute(22, "10.0.0.0/16"));
    table.receive(20, Accounting::stop("ann"));
    table.advance_to(25);
    assert_eq!(table.lookup_history("10.0.0.1", [5, 15, 4_000_000]), "till ann till");
    assert_eq!(table.lookup_identity("10.0.0.2", 15), "shop - - - - -");
}

#[test]
fn plain_interim_leaves_the_version_alone() {
    let mut table = Fixture::default();
    let (subscribers, ends) = (table.sessions.subscribers(), build_endpoints("10.0.0.1"));
    let slots = crate::VersionSlots::new(&ends, TunnelStacks::default());
    let version = || subscribers.view().get_version(&slots);
    let empty = version();
    table.receive(0, Accounting::start("ann", "10.0.0.1"));
    table.receive(300, build_interim("ann", "10.0.0.1"));
    table.receive(600, build_interim("ann", "10.0.0.1"));
    let open = version();
    table.receive(900, build_interim("ann", "10.0.0.1").octets(1, 2));
    assert!(empty != open && version() == open);
}

#[test]
fn version_covers_every_address_of_nested_tunnels() {
    let build_header = |depth: u8| {
        let [from, to] = [1, 2].map(|end| Endpoint { ip: [10, depth, end, 1].into(), port: None });
        TunnelHeader { from, to, teid: None, kind: TunnelKind::Gre }
    };
    let headers = [1, 2, 3, 4].map(build_header);
    for depth in 1..=headers.len() {
        let tunnels = TunnelStacks { from_server: &headers[..depth], ..TunnelStacks::default() };
        let slots = crate::VersionSlots::new(&build_endpoints("10.0.0.1"), tunnels);
        for address in tunnels.from_server.iter().flat_map(|header| [header.from.ip, header.to.ip]) {
            let mut table = Fixture::default();
            let subscribers = table.sessions.subscribers();
            table.receive(0, Accounting::start("ann", "10.200.0.1"));
            let before = subscribers.view().get_version(&slots);
            table.receive(1, Accounting::start("bob", &address.to_string()));
            assert_ne!(subscribers.view().get_version(&slots), before, "{address} of {depth} tunnels");
        }
    }
}

#[test]
fn address_in_two_pools_at_once_has_no_subscriber() {
    let add_apn = |request: Accounting, name: &str| request.attribute(30, name).mobile(21, [6]);
    for add_pool in [add_apn, add_vrf] {
        let mut table = Fixture::default();
        table.receive(0, add_pool(Accounting::start("ann", "10.0.0.1"), "red").attribute(22, "10.9.0.0/16"));
        table.receive(10, add_pool(Accounting::start("bob", "10.0.0.1"), "Blue"));
        table.receive(10, add_pool(Accounting::start("cat", "10.9.0.1"), "blue"));
        table.receive(20, Accounting::stop("bob"));
        assert_eq!(table.lookup_history("10.0.0.1", [5, 15, 25]), "ann - ann");
        assert_eq!(table.lookup_history("10.9.0.1", [5, 15]), "ann -");
    }
}

#[test]
fn called_station_id_of_a_fixed_line_is_not_a_pool() {
    for [first, second] in [["00-10-A4-23-19-C0:cafe", "0010a42319c1"], ["pppoe-vlan1", "service2"]] {
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", "10.0.0.1").attribute(30, first));
        table.receive(1, Accounting::start("bob", "10.0.0.1").attribute(30, second));
        table.receive(3, Accounting::stop("bob"));
        assert_eq!(table.lookup_history("10.0.0.1", [2, 4]), "bob -");
    }
}

#[test]
fn nat_accounting_displaces_no_subscriber_and_its_ports_follow_the_inside_address() {
    for nat_name in ["LSN44@100.64.0.1", "100.64.0.1", "cgn"] {
        let block = encode_vendor_attribute(6527, 121, "203.0.113.1 2048-3071 router base");
        let nat_start = Accounting::new(Status::Start, "nat", "1")
            .user(nat_name)
            .address(parse_ip("100.64.0.1"))
            .attribute(26, block);
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", "100.64.0.1"));
        table.receive(2, nat_start);
        table.receive(10, Accounting::stop("ann"));
        table.receive(20, Accounting::start("bob", "100.64.0.1"));
        for endpoint in ["100.64.0.1", "203.0.113.1:2048"] {
            assert_eq!(table.lookup_history(endpoint, [5, 15, 25]), "ann - bob", "{nat_name} {endpoint}");
        }
        assert_eq!(table.log[1], "2 start ann 203.0.113.1:2048-3071");
    }
}

#[test]
fn transport_address_in_an_apn_is_not_that_subscriber() {
    let build_start = |imsi: &str, address, apn| Accounting::start(imsi, address).attribute(30, apn).mobile(1, imsi);
    let mut table = Fixture::default();
    table.receive(0, build_start("1", "100.64.0.1", "internet"));
    table.receive(0, build_start("2", "10.0.0.7", "corp"));
    table.receive(0, build_start("3", "10.0.0.8", "internet"));
    table.receive(0, Accounting::start("femtocell", "10.0.0.9"));
    let lookup = |inner, outer: &str, gateway: &str, is_bidirectional: bool| {
        let (up, down) = ([build_header(outer, gateway, Some(1))], [build_header(gateway, outer, Some(2))]);
        let from_server = &down[..usize::from(is_bidirectional)];
        table.lookup_via(inner, TunnelStacks { from_client: &up, from_server, pppoe_session: None }, 1)
    };
    assert_eq!(lookup("100.64.0.1", "10.0.0.7", "10.200.0.1", false), "1");
    assert_eq!(lookup("100.64.0.1", "10.0.0.8", "10.200.0.1", true), "1");
    assert_eq!(lookup("100.64.0.2", "10.0.0.7", "10.200.0.1", true), "-");
    assert_eq!(lookup("100.64.0.1", "10.0.0.8", "203.0.113.5", true), "3", "a subscriber's own tunnel to the internet");
    assert_eq!(lookup("100.64.0.1", "10.0.0.9", "10.200.0.1", true), "femtocell");
}
