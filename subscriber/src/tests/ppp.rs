//! PPP sessions over Ethernet and L2TP.

use std::net::Ipv4Addr;

use tapline_bench::message::dhcp::{Lease, V6Type};
use tapline_bench::message::ppp::Control::{self, *};
use tapline_bench::message::ppp::*;
use tapline_bench::{Packet, Side};
use tapline_net::{Transport, convert_mac_to_link_local, digest_pppoe_session};

use super::*;

const ADDRESS: &str = "100.64.0.9";
const ASSIGN: Control = IpcpAck(Ipv4Addr::new(100, 64, 0, 9));
const CONCENTRATOR: [u8; 6] = [2, 0, 0, 0, 0, 1];
const UP: [[u8; 6]; 2] = [[2, 0, 0, 0, 1, 1], CONCENTRATOR];
const DOWN: [[u8; 6]; 2] = [CONCENTRATOR, UP[0]];
const TO_LNS: [&str; 2] = ["192.0.2.1:1701", "192.0.2.2:1701"];
const TO_LAC: [&str; 2] = [TO_LNS[1], TO_LNS[0]];
const LAC_IDS: [u16; 2] = [10, 11];
const LNS_IDS: [u16; 2] = [20, 21];

impl Fixture {
    /// Passes on a message as the decoder would.
    fn receive_redacted(&mut self, seconds: u32, transport: Transport, [from, to]: [&str; 2], message: &[u8]) {
        let mut payload = Vec::new();
        if redact_ppp_message(transport, message, &mut payload) {
            self.observe(&Datagram { transport, ..build_datagram(to_time(seconds), from, to, &payload) });
        }
    }

    fn receive_pppoe(&mut self, seconds: u32, ends: [[u8; 6]; 2], code: u8, payload: &[u8]) {
        let [from, to] = ends.map(|mac| convert_mac_to_link_local(mac).to_string());
        self.receive_redacted(seconds, Transport::Pppoe, [&from, &to], &encode_pppoe(code, 7, payload));
    }

    fn discover(&mut self, seconds: u32) {
        self.receive_pppoe(seconds, UP, PADR, &[]);
        self.receive_pppoe(seconds, DOWN, PADS, &[]);
    }

    fn receive_ppp(&mut self, seconds: u32, packets: &[([[u8; 6]; 2], Control)]) {
        packets.iter().for_each(|(ends, packet)| self.receive_pppoe(seconds, *ends, SESSION_DATA, &packet.encode()));
    }

    fn receive_l2tp(&mut self, seconds: u32, ends: [&str; 2], message: &[u8]) {
        self.receive_redacted(seconds, Transport::L2tp, ends, message);
    }

    fn begin_call(&mut self, seconds: u32) {
        let encode = |ids, message_type, id: u16| {
            encode_l2tp_control(ids, message_type, &[(ASSIGNED_SESSION_ID, &id.to_be_bytes())])
        };
        self.receive_l2tp(seconds, TO_LNS, &encode([LNS_IDS[0], 0], ICRQ, LAC_IDS[1]));
        self.receive_l2tp(seconds, TO_LAC, &encode(LAC_IDS, ICRP, LNS_IDS[1]));
    }

    fn receive_tunnelled(&mut self, seconds: u32, packets: &[([&str; 2], Control)]) {
        for &(ends, packet) in packets {
            let ids = if ends == TO_LNS { LNS_IDS } else { LAC_IDS };
            self.receive_l2tp(seconds, ends, &encode_l2tp_data(ids, &packet.encode()));
        }
    }
}

fn encode_proxy_authentication(name: &str) -> Vec<u8> {
    encode_l2tp_control(LNS_IDS, ICCN, &[(29, &[0, 3]), (30, name.as_bytes()), (31, SECRET), (33, SECRET)])
}

#[test]
fn pppoe_session_lasts_from_its_address_until_either_side_ends_it() {
    let endings = [(PADT, Vec::new()), (SESSION_DATA, TerminateRequest.encode())];
    for (ends, (code, payload)) in [UP, DOWN].into_iter().flat_map(|ends| endings.clone().map(|it| (ends, it))) {
        let mut table = Fixture::default();
        table.discover(0);
        table.receive_ppp(1, &[(DOWN, ChapChallenge), (UP, ChapResponse("ann")), (DOWN, ChapSuccess)]);
        table.receive_ppp(2, &[(UP, IpcpAck([100, 64, 0, 1].into())), (DOWN, ASSIGN)]);
        table.receive_pppoe(5, [[2, 0, 0, 0, 1, 2], CONCENTRATOR], code, &payload);
        table.receive_ppp(6, &[(UP, ChapResponse("bob")), (DOWN, ChapSuccess), (DOWN, ASSIGN)]);
        table.receive_pppoe(10, ends, code, &payload);
        assert_eq!(table.log, ["2 start ann 100.64.0.9", "10 stop ann 100.64.0.9"]);
    }
}

#[test]
fn name_is_the_one_that_the_concentrator_accepted() {
    let [ann, bob] = [(UP, PapRequest("ann")), (UP, PapRequest("bob"))];
    let (ack, nak) = ((DOWN, PapAck), (DOWN, PapNak));
    let cases: [(&[_], _); 8] = [
        (&[ann, ann, ack], "ann"),
        (&[bob, nak, ann, ack], "ann"),
        (&[ann, ack, bob, ack], "ann"),
        (&[bob, (DOWN, ConfigureRequest), ann, ack], "ann"),
        (&[ann, nak], "-"),
        (&[ann, (UP, PapAck)], "-"),
        (&[ann, bob, ack], "-"),
        (&[ann, ann, nak, bob, ack], "-"),
    ];
    for (packets, expected) in cases {
        let mut table = Fixture::default();
        table.discover(0);
        table.receive_ppp(1, &[packets, &[(DOWN, ASSIGN)]].concat());
        assert_eq!(table.lookup_subscriber(ADDRESS, 2), expected, "{packets:?}");
    }
}

#[test]
fn subscriber_cannot_take_the_side_of_the_concentrator() {
    let listed = Trust::Networks(vec![IpAddr::V6(convert_mac_to_link_local(CONCENTRATOR)).into()]);
    for (trust, has_discovery) in [(listed, false), (Trust::All, true), (Trust::All, false)] {
        let mut table = Fixture::new(Settings { trust, ..Settings::default() });
        if has_discovery {
            table.discover(0);
            table.receive_pppoe(0, UP, PADS, &[]);
        }
        table.receive_ppp(1, &[(UP, ChapResponse("ann")), (DOWN, ChapResponse("bng")), (UP, ChapSuccess)]);
        table.receive_ppp(1, &[(DOWN, ChapSuccess), (UP, IpcpAck([100, 64, 0, 1].into()))]);
        table.receive_ppp(1, &[(DOWN, IpcpNak([100, 64, 0, 9].into())), (DOWN, ASSIGN)]);
        assert_eq!(table.log, ["1 start ann 100.64.0.9"]);
    }
}

#[test]
fn own_pppoe_session_is_evidence_past_the_session_age() {
    let mut table = Fixture::default();
    table.receive_ppp(0, &[(UP, PapRequest("ann")), (DOWN, PapAck), (DOWN, ASSIGN)]);
    let [own, other] = [7, 8].map(|session_id| build_pppoe(digest_pppoe_session(session_id, UP).get()));
    table.lookup_via(ADDRESS, other, 1);
    assert_eq!([other, own].map(|link| table.lookup_via(ADDRESS, link, 90_000)), ["-", "ann"]);
}

#[test]
fn address_given_to_an_unknown_name_ends_its_earlier_session() {
    let mut table = Fixture::default();
    table.receive_ppp(0, &[(UP, PapRequest("ann")), (DOWN, PapAck), (DOWN, ASSIGN)]);
    table.receive_ppp(10, &[([CONCENTRATOR, [2, 0, 0, 0, 1, 2]], ASSIGN)]);
    assert_eq!(table.lookup_history(ADDRESS, [5, 15]), "ann -");
}

#[test]
fn prefix_counts_only_from_the_link_local_address_of_the_concentrator() {
    for (ends, source, expected) in [(DOWN, "fe80::1", "ann"), (DOWN, "2001:db8::1", "-"), (UP, "fe80::1", "-")] {
        let mut table = Fixture::default();
        table.discover(0);
        table.receive_ppp(0, &[(UP, PapRequest("ann")), (DOWN, PapAck), (DOWN, ASSIGN)]);
        let lease = Lease { prefix: ("2001:db8:100::".parse().unwrap(), 56), ..Lease::new(1, Ipv4Addr::UNSPECIFIED) };
        let sockets = [SocketAddr::new(parse_ip(source), 547), SocketAddr::new(parse_ip("fe80::2"), 546)];
        let reply = Packet::udp(Side::Server, 0, sockets, &lease.encode_v6(V6Type::Reply, 1));
        table.receive_pppoe(1, ends, SESSION_DATA, &[&[0, 0x57], &reply.bytes[..]].concat());
        assert_eq!(["2001:db8:100::1", ADDRESS].map(|it| table.lookup_subscriber(it, 2)), [expected, "ann"]);
    }
}

#[test]
fn l2tp_session_ends_with_its_call_or_tunnel_even_after_a_restart() {
    let lac_session_id = LAC_IDS[1].to_be_bytes();
    let endings = [
        (TO_LNS, encode_l2tp_control(LNS_IDS, CDN, &[(ASSIGNED_SESSION_ID, &lac_session_id)])),
        (TO_LAC, encode_l2tp_control(LAC_IDS, CDN, &[])),
        (TO_LNS, encode_l2tp_control([LNS_IDS[0], 0], STOP_CCN, &[])),
        (TO_LAC, encode_l2tp_data(LAC_IDS, &TerminateRequest.encode())),
    ];
    for (ends, message) in endings {
        let (mut table, mut restarted) = (Fixture::default(), Fixture::default());
        table.sessions.track_changes(1 << 32);
        table.begin_call(0);
        table.receive_l2tp(0, TO_LNS, &encode_proxy_authentication("ann"));
        table.receive_tunnelled(1, &[(TO_LAC, PapAck), (TO_LAC, ASSIGN)]);
        let changes = table.sessions.take_changes();
        restarted.sessions.restore(changes.iter().map(|change| &change.state[..]), to_time(2), None);
        restarted.sessions.finish_loading(to_time(2));
        for mut table in [table, restarted] {
            table.receive_l2tp(10, ends, &message);
            assert_eq!(table.lookup_history(ADDRESS, [5, 15]).replace('?', ""), "ann -");
        }
    }
}

#[test]
fn only_the_lns_accepts_a_name_and_assigns_an_address() {
    let mut table = Fixture::default();
    table.begin_call(0);
    table.receive_tunnelled(1, &[(TO_LAC, ChapResponse("lns")), (TO_LNS, ChapSuccess), (TO_LNS, ASSIGN)]);
    table.receive_tunnelled(2, &[(TO_LNS, ChapResponse("ann")), (TO_LAC, ChapSuccess), (TO_LAC, ASSIGN)]);
    assert_eq!(table.log, ["2 start ann 100.64.0.9"]);
}

#[test]
fn no_secret_or_echo_is_passed_on() {
    let mut output = Vec::new();
    let in_pppoe = |packet: Control| (Transport::Pppoe, encode_pppoe(SESSION_DATA, 7, &packet.encode()));
    let in_l2tp = |packet: Control| (Transport::L2tp, encode_l2tp_data(LNS_IDS, &packet.encode()));
    let requests = [PapRequest("ann"), ChapResponse("ann")].into_iter().flat_map(|it| [in_pppoe(it), in_l2tp(it)]);
    for (transport, message) in requests.chain([(Transport::L2tp, encode_proxy_authentication("ann"))]) {
        assert!(redact_ppp_message(transport, &message, &mut output));
        let contains = |part: &[u8]| output.windows(part.len()).any(|window| window == part);
        assert!(contains(b"ann") && !SECRET.windows(2).any(contains), "{output:?}");
    }
    for (transport, message) in [ChapChallenge, EchoRequest].into_iter().flat_map(|it| [in_pppoe(it), in_l2tp(it)]) {
        assert!(!redact_ppp_message(transport, &message, &mut output));
    }
}
