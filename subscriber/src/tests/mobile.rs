use tapline_bench::message::gtp::{Session, TunnelEnd};

use super::*;

pub(super) const SGW: &str = "192.0.2.10:2123";
pub(super) const PGW: &str = "192.0.2.20:2123";
const UE: &str = "10.0.0.1";

pub(super) fn build_handset(number: u32, apn: &'static str) -> Session {
    Session {
        imsi: format!("00101000000000{number}"),
        msisdn: format!("491700{number}"),
        imei: format!("353456789012340{number}"),
        apn,
        cell: 100,
        address: UE.parse().unwrap(),
        prefix: format!("2001:db8:{number}::").parse().unwrap(),
        access: TunnelEnd { address: [192, 0, 2, 10].into(), teid: 0x100 + number },
        core: TunnelEnd { address: [192, 0, 2, 20].into(), teid: 0x200 + number },
    }
}

impl Fixture {
    pub(super) fn receive_exchange(&mut self, second: u32, [request, response]: [Vec<u8>; 2]) -> Outcome {
        self.observe(&build_datagram(to_time(second), SGW, PGW, &request));
        self.observe(&build_datagram(to_time(second), PGW, SGW, &response))
    }

    fn lookup_in_tunnel(&self, up: Option<u32>, down: Option<u32>, second: u32) -> String {
        let (up, down) =
            (up.map(|teid| build_header(SGW, PGW, Some(teid))), down.map(|teid| build_header(PGW, SGW, Some(teid))));
        self.lookup_via(
            UE,
            TunnelStacks { from_client: up.as_slice(), from_server: down.as_slice(), pppoe_session: None },
            second,
        )
    }
}

fn encode_v1(type_code: u8, teid: u32, sequence: u8, elements: &[&[u8]]) -> Vec<u8> {
    let body = elements.concat();
    [&[0x32, type_code, 0, body.len() as u8 + 4][..], &teid.to_be_bytes(), &[0, sequence, 0, 0], &body].concat()
}

fn encode_v2(type_code: u8, teid: u32, sequence: u8, elements: &[Vec<u8>]) -> Vec<u8> {
    let body = elements.concat();
    [&[0x48, type_code, 0, body.len() as u8 + 8][..], &teid.to_be_bytes(), &[0, 0, sequence, 0], &body].concat()
}

fn encode_element(type_code: u8, instance: u8, value: &[u8]) -> Vec<u8> {
    [&[type_code, 0, value.len() as u8, instance], value].concat()
}

fn encode_accepted() -> Vec<u8> {
    encode_element(2, 0, &[16, 0])
}

#[test]
fn radius_gives_the_mobile_identity_and_the_cell_follows() {
    let mut table = Fixture::default();
    let start = Accounting::start("web", UE).attribute(31, "+4917012").mobile(1, "262011234567890");
    table.receive(0, start.mobile(20, "3534567890123401").mobile(22, [0, 0x62, 0xf2, 0x10, 0, 1, 0, 2]));
    table.receive(9, build_request(Status::Interim, "web").mobile(22, [135, 0x62, 0xf2, 0x10, 0, 0, 0, 1, 0]));
    let identity = |cell| format!("262011234567890 262011234567890 4917012 3534567890123401 {cell} nas-1");
    assert_eq!(
        [table.lookup_identity(UE, 8), table.lookup_identity(UE, 9)],
        ["cgi-262-01-1-2", "ncgi-262-01-16"].map(identity)
    );
    table.receive(20, Accounting::start("ann", UE).attribute(31, "0011223344"));
    assert_eq!(table.lookup_identity(UE, 21), "ann - - - - nas-1", "a line's Calling-Station-Id is no MSISDN");
}

#[test]
fn gtpv2_creates_modifies_and_deletes() {
    let (mut table, mut ue) = (Fixture::default(), build_handset(1, "internet"));
    assert_eq!(table.receive_exchange(10, ue.create(1)), Outcome::Applied);
    ue.cell = 200;
    table.receive_exchange(20, ue.modify(2));
    assert_eq!(table.receive_exchange(25, ue.delete(3)), Outcome::Applied);
    assert_eq!(table.receive_exchange(26, build_handset(1, "internet").create(1)), Outcome::Repeated);
    let identity = |cell| format!("{0} {0} 4917001 3534567890123401 ecgi-001-01-{cell} 192.0.2.20", ue.imsi);
    assert_eq!([table.lookup_identity(UE, 19), table.lookup_identity("2001:db8:1::5", 20)], [100, 200].map(identity));
    assert_eq!(table.lookup_history(UE, [9, 25, 27]), "- - -");
    assert_eq!(table.log.iter().map(|line| &line[..8]).collect::<Vec<_>>(), ["10 start", "20 updat", "25 stop "]);
    table.receive_exchange(28, ue.create(4));
    assert_eq!(table.lookup_subscriber(UE, 29), ue.imsi, "the same TEID, but a new exchange");
}

#[test]
fn response_may_overtake_its_request_but_not_answer_another() {
    let mut table = Fixture::default();
    let [request, response] = build_handset(1, "internet").create(7);
    table.observe(&build_datagram(to_time(1), PGW, SGW, &response));
    assert_eq!(table.observe(&build_datagram(to_time(0.99), SGW, PGW, &request)), Outcome::Applied);

    let mut table = Fixture::default();
    let [_, other] = build_handset(2, "internet").create(7);
    assert_eq!(table.receive_exchange(1, [request.clone(), other]), Outcome::FirstHalf);
    assert_eq!(
        table.receive_exchange(2, [request, encode_v2(33, 0x101, 7, &[encode_element(2, 0, &[73, 0])])]),
        Outcome::Rejected
    );
    assert_eq!(table.lookup_subscriber(UE, 3), "-");
}

#[test]
fn tunnels_tell_overlapping_pools_apart() {
    let (mut table, one, two) = (Fixture::default(), build_handset(1, "internet"), build_handset(2, "corp"));
    table.receive_exchange(0, one.create(1));
    assert_eq!(table.lookup_in_tunnel(Some(0x202), None, 1), "-", "the gateway's tunnel for an unknown session");
    table.receive_exchange(2, two.create(2));
    assert_eq!(table.lookup_subscriber(UE, 3), "-");
    assert_eq!(
        [table.lookup_in_tunnel(Some(0x201), None, 3), table.lookup_in_tunnel(None, Some(0x102), 3)],
        [&*one.imsi, &two.imsi]
    );
    assert_eq!(table.lookup_in_tunnel(Some(0x201), Some(0x102), 3), "-", "a tunnel of each");
    assert_eq!(table.lookup_in_tunnel(Some(0x201), Some(0x999), 3), one.imsi, "a handover that was not seen");
    assert_eq!(table.lookup_in_tunnel(None, Some(0x999), 3), "-");
}

#[test]
fn base_station_address_in_a_pool_does_not_capture_its_users() {
    let (mut table, ue) = (Fixture::default(), build_handset(1, "internet"));
    table.receive_exchange(0, ue.create(1));
    table.receive(1, Accounting::start("ann", "192.0.2.10"));
    assert_eq!(table.lookup_in_tunnel(Some(0x201), Some(0x101), 2), ue.imsi);
}

#[test]
fn dedicated_bearer_comes_and_goes_and_the_gateway_can_end_the_session() {
    let (mut table, ue) = (Fixture::default(), build_handset(1, "internet"));
    table.receive_exchange(0, ue.create(1));
    let mut from_gateway = |second, type_code, request: &[Vec<u8>], response: &[Vec<u8>]| {
        table.observe(&build_datagram(to_time(second), PGW, SGW, &encode_v2(type_code, 0x101, second, request)));
        table.observe(&build_datagram(to_time(second), SGW, PGW, &encode_v2(type_code + 1, 0x201, second, response)))
    };
    let bearer = |id, rest: &[u8]| encode_element(93, 0, &[&encode_element(73, 0, &[id]), rest].concat());
    let end = encode_element(87, 1, &[0x85, 0, 0, 3, 0, 192, 0, 2, 20]);
    from_gateway(10, 95, &[encode_element(73, 0, &[5]), bearer(0, &end)], &[encode_accepted(), bearer(6, &[])]);
    from_gateway(20, 99, &[encode_element(73, 1, &[6])], &[encode_accepted()]);
    from_gateway(30, 99, &[encode_element(73, 0, &[5])], &[encode_accepted()]);
    assert_eq!([5, 15, 25].map(|second| table.lookup_in_tunnel(Some(0x300), None, second)), ["-", &ue.imsi, "-"]);
    assert_eq!([29, 30].map(|second| table.lookup_subscriber(UE, second)), [&ue.imsi, "-"]);
}

#[test]
fn one_session_seen_in_both_gtp_and_radius_is_not_in_doubt() {
    let (mut table, ue) = (Fixture::default(), build_handset(1, "internet"));
    table.receive_exchange(0, ue.create(1));
    table.receive(1, Accounting::start("web", UE).attribute(30, "Internet.mnc001.mcc001.gprs").mobile(1, &ue.imsi));
    assert_eq!((table.lookup_identity(UE, 2), table.sessions.counts().open), (table.lookup_identity(UE, 0), 2));
    assert_eq!(table.lookup_in_tunnel(Some(0x202), None, 2), "-", "the gateway's tunnel for an unknown session");
    table.receive(50, Accounting::start("bob", UE).attribute(30, "internet"));
    assert_eq!(
        (table.lookup_subscriber(UE, 51), table.sessions.counts().open),
        ("bob".into(), 2),
        "the GTP session keeps its IPv6 prefix"
    );
}

#[test]
fn accounting_without_an_imsi_leaves_the_same_bearer_its_mobile_identity() {
    let (ue, login) = (build_handset(1, "internet"), Accounting::start("web", UE).attribute(30, "internet"));
    let numbered = |number: &str| login.clone().attribute(31, number).mobile(21, [6]);
    for (second, start, subscriber) in [
        (99, login.clone(), &*ue.imsi),
        (101, login.clone(), &ue.imsi),
        (500, numbered("004917001"), &ue.imsi),
        (101, numbered("4917002"), "web"),
        (500, login.clone(), "web"),
    ] {
        let mut table = Fixture::default();
        let start_if = |table: &mut Fixture, is_due: bool| is_due.then(|| table.receive(second, start.clone()));
        start_if(&mut table, second < 100);
        table.receive_exchange(100, ue.create(1));
        start_if(&mut table, second > 100);
        assert_eq!(table.lookup_subscriber(UE, 501), subscriber, "{start:?} at {second}");
        assert_eq!(table.lookup_identity(UE, 501).contains("ecgi"), subscriber == ue.imsi);
    }
}

#[test]
fn handset_keeps_its_address_until_its_last_bearer_stops() {
    let bearer = |status, id| {
        Accounting::new(status, "pgw", id).address(parse_ip(UE)).mobile(1, "262011234567890").mobile(10, id)
    };
    let mut table = Fixture::default();
    table.receive(0, bearer(Status::Start, "5"));
    table.receive(10, bearer(Status::Start, "6"));
    table.receive(20, bearer(Status::Stop, "6"));
    table.receive(30, bearer(Status::Start, "7"));
    table.receive(40, bearer(Status::Stop, "7").mobile(11, [0xff]));
    assert_eq!(table.lookup_history(UE, [15, 25, 45]), "262011234567890 262011234567890 -");
    assert_eq!(table.sessions.counts().open, 0);
}

#[test]
fn updated_bearer_brings_the_cell_and_a_context_that_is_not_found_has_ended() {
    let (mut table, ue) = (Fixture::default(), build_handset(1, "internet"));
    table.receive_exchange(0, ue.create(1));
    let location = encode_element(86, 0, &[0x10, 0, 0xf1, 0x10, 0, 0, 0, 7]);
    table.observe(&build_datagram(to_time(10), PGW, SGW, &encode_v2(97, 0x101, 2, &[])));
    table.observe(&build_datagram(to_time(10), SGW, PGW, &encode_v2(98, 0x201, 2, &[encode_accepted(), location])));
    assert!(table.lookup_identity(UE, 11).contains("ecgi-001-01-7 "));
    let refused = |sequence, cause| {
        [encode_v2(34, 0x201, sequence, &[]), encode_v2(35, 0, sequence, &[encode_element(2, 0, &[cause, 0])])]
    };
    assert_eq!(table.receive_exchange(20, refused(3, 73)), Outcome::Rejected);
    table.receive_exchange(30, refused(4, 64));
    assert_eq!([29, 30].map(|second| table.lookup_subscriber(UE, second)), [&ue.imsi, "-"]);
}

#[test]
fn tunnel_end_may_have_an_ipv6_address() {
    let (mut table, one, two) = (Fixture::default(), build_handset(1, "internet"), build_handset(2, "corp"));
    table.receive_exchange(0, one.create(1));
    table.receive_exchange(0, two.create(2));
    let radio = "2001:db8:e::1".parse::<std::net::Ipv6Addr>().unwrap();
    let end = encode_element(87, 0, &[&[0x40, 0, 0, 0, 9][..], &radio.octets()].concat());
    let bearer = encode_element(93, 0, &[encode_element(73, 0, &[5]), end].concat());
    table.receive_exchange(1, [encode_v2(34, 0x202, 3, &[bearer]), encode_v2(35, 0x102, 3, &[encode_accepted()])]);
    let down = [build_header("[2001:db8:e::2]:2152", "[2001:db8:e::1]:2152", Some(9))];
    assert_eq!(
        table.lookup_via(UE, TunnelStacks { from_client: &[], from_server: &down, pppoe_session: None }, 2),
        two.imsi
    );
}

#[test]
fn gtpv1_creates_updates_and_deletes() {
    let mut table = Fixture::default();
    let gsn = |host| [133, 0, 4, 192, 0, 2, host];
    let (imsi, nsapi, ok) = ([2, 0x62, 0x02, 0x11, 0x32, 0x54, 0x76, 0x98, 0xf0], [20, 5], [1, 128]);
    let teids = |base| [16, 0, 0, base, 1, 17, 0, 0, base, 2];
    let (msisdn, imei) = ([134, 0, 3, 0x91, 0x94, 0xf1], [154, 0, 8, 0x53, 0x43, 0, 0, 0, 0, 0, 0x21]);
    let location = |type_code, cell| [152, 0, 8, type_code, 0x62, 0xf2, 0x10, 0, 1, 0, cell];
    let request = encode_v1(16, 0, 1, &[&imsi, &teids(1), &nsapi, &gsn(10), &gsn(10), &msisdn, &location(0, 2), &imei]);
    let address = [128, 0, 6, 0xf1, 0x21, 10, 0, 0, 1];
    table.receive_exchange(0, [request, encode_v1(17, 0x102, 1, &[&ok, &teids(2), &address, &gsn(20), &gsn(20)])]);
    table.receive_exchange(
        10,
        [
            encode_v1(18, 0x202, 2, &[&teids(3), &nsapi, &gsn(10), &gsn(10), &location(1, 3)]),
            encode_v1(19, 0x302, 2, &[&ok]),
        ],
    );
    table.observe(&build_datagram(to_time(20), SGW, PGW, &encode_v1(20, 0x202, 3, &[&[19, 1], &nsapi])));
    let identity = |cell| format!("262011234567890 262011234567890 491 3534000000000012 {cell} 192.0.2.20");
    assert_eq!(
        [table.lookup_identity(UE, 9), table.lookup_identity(UE, 19)],
        ["cgi-262-01-1-2", "sai-262-01-1-3"].map(identity)
    );
    assert_eq!(
        [table.lookup_in_tunnel(Some(0x201), Some(0x301), 15), table.lookup_subscriber(UE, 20)],
        ["262011234567890", "-"]
    );
}

#[test]
fn gtpv0_names_the_subscriber_in_its_tunnel_id() {
    let encode_v0 = |type_code, body: &[u8]| {
        let tunnel = [0x62, 0x02, 0x11, 0x32, 0x54, 0x76, 0x98, 0x50];
        [&[0x1e, type_code, 0, body.len() as u8, 0, type_code / 2, 0, 0, 255, 255, 255, 255][..], &tunnel, body]
            .concat()
    };
    let mut table = Fixture::default();
    table.receive_exchange(
        0,
        [encode_v0(16, &[6, 1, 2, 3, 16, 0, 1]), encode_v0(17, &[1, 128, 128, 0, 6, 0xf1, 0x21, 10, 0, 0, 1])],
    );
    table.receive_exchange(10, [encode_v0(20, &[]), encode_v0(21, &[1, 128])]);
    assert_eq!(table.lookup_history(UE, [5, 15]), "262011234567890 -");
}
