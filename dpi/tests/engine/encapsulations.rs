//! Vendors' and mirrors' encapsulations, built here byte by byte, and the diagnosis of unknown ones.

use std::io::{ErrorKind, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};

use tapline_bench::message::radius::Accounting;
use tapline_bench::{Layer, Packet, Side, Tcp, TraceBuilder, Udp};
use tapline_dpi::{Counters, Diagnosis, UnreadKind};
use tapline_net::MirrorPort;

use crate::fixture::*;

const FLOW_FIELDS: &str = "client_ip host packets_up packets_down bytes_up bytes_down";
const OUTER_V4: [&str; 2] = ["198.51.100.7", "198.51.100.8"];
const OUTER_V6: [&str; 2] = ["2001:db8:e::1", "2001:db8:e::2"];

type Encapsulation = fn(&Packet) -> Packet;

fn wrap_in_ip(inner: &Packet, addresses: [&str; 2], protocol: u8, parts: &[&[u8]]) -> Packet {
    let addresses = inner.from.orient(addresses).map(|address| address.parse().unwrap());
    Packet::ip(inner.from, inner.id, addresses, protocol, parts)
}

/// Sends both directions from the first address to `port` of the second, as a mirror does.
fn wrap_in_udp(inner: &Packet, addresses: [&str; 2], port: u16, parts: &[&[u8]]) -> Packet {
    let [source, destination]: [IpAddr; 2] = addresses.map(|address| address.parse().unwrap());
    let endpoints = [SocketAddr::new(source, 30_000), SocketAddr::new(destination, port)];
    Packet::udp(inner.from, inner.id, endpoints, &parts.concat())
}

fn wrap_in_port(inner: &Packet, port: u16, header: &[u8], payload: &[u8]) -> Packet {
    wrap_in_udp(inner, OUTER_V4, port, &[header, payload])
}

fn wrap_in_link(inner: &Packet, ether_type: u16, parts: &[&[u8]]) -> Packet {
    Packet { ether_type, bytes: parts.concat(), ..*inner }
}

fn insert_tag(inner: &Packet, ether_type: u16, tag: &[u8]) -> Packet {
    wrap_in_link(inner, ether_type, &[tag, &inner.ether_type.to_be_bytes(), &inner.bytes])
}

fn build_wireless_frame(inner: &Packet) -> Vec<u8> {
    // A QoS data frame to the distribution system, with the frame control bytes in Cisco's order.
    let header = [&[0x01, 0x88, 0, 0][..], &[2; 18], &[0; 4], &[0xaa, 0xaa, 3, 0, 0, 0]].concat();
    [&header[..], &inner.ether_type.to_be_bytes(), &inner.bytes].concat()
}

fn build_segment_routing_header(next_header: u8) -> Vec<u8> {
    [&[next_header, 2, 4, 0, 0, 0, 0, 0][..], &[0x20; 16]].concat()
}

const NSH_ETHERNET: [u8; 8] = [0x0f, 0xc2, 2, 3, 0, 0, 1, 255];
const TZSP_ETHERNET: [u8; 5] = [1, 0, 0, 1, 1];

/// Encapsulations that tshark also decodes, given `TSHARK_OPTIONS`.
const DISSECTED: [(&str, Encapsulation); 19] = [
    ("TZSP", |p| wrap_in_port(p, 37_008, &TZSP_ETHERNET, &p.frame())),
    ("TZSP with tags", |p| wrap_in_port(p, 37_008, &[1, 0, 0, 1, 0, 40, 4, 0, 0, 0, 1, 1], &p.frame())),
    ("HP ERM", |p| wrap_in_port(p, 7932, &[7; 12], &p.frame())),
    ("Juniper", |p| wrap_in_port(p, 30_030, &[0x40, 0, 0, 1, 0, 0, 0, 2], &p.bytes)),
    ("CAPWAP", |p| wrap_in_port(p, 5247, &[0, 0x10, 0x42, 0, 0, 0, 0, 0], &p.frame())),
    ("CAPWAP with 802.11", |p| wrap_in_port(p, 5247, &[0, 0x10, 0x43, 0, 0, 0, 0, 0], &build_wireless_frame(p))),
    ("L2TPv3 in IP", |p| wrap_in_ip(p, OUTER_V4, 115, &[&[0, 0, 0, 9], &[0x45; 8], &[0; 4], &p.frame()])),
    ("L2TPv3 in UDP", |p| {
        wrap_in_port(p, 1701, &[&[0, 3, 0, 0, 0, 0, 0, 9][..], &[0x45; 8], &[0; 4]].concat(), &p.frame())
    }),
    ("SRv6 with Ethernet", |p| wrap_in_ip(p, OUTER_V6, 43, &[&build_segment_routing_header(143), &p.frame()])),
    ("SRv6 without a routing header", |p| wrap_in_ip(p, OUTER_V6, 143, &[&p.frame()])),
    ("NSH", |p| wrap_in_link(p, 0x894f, &[&NSH_ETHERNET, &p.frame()])),
    ("NSH in VXLAN-GPE", |p| wrap_in_port(p, 4790, &[[0x0c, 0, 0, 4, 0, 0, 1, 0], NSH_ETHERNET].concat(), &p.frame())),
    ("NSH in GRE", |p| wrap_in_ip(p, OUTER_V4, 47, &[&[0, 0, 0x89, 0x4f], &NSH_ETHERNET, &p.frame()])),
    ("WCCP version 1", |p| wrap_in_ip(p, OUTER_V4, 47, &[&[0, 0, 0x88, 0x3e], &p.bytes])),
    ("WCCP version 2", |p| wrap_in_ip(p, OUTER_V4, 47, &[&[0, 0, 0x88, 0x3e, 0x80, 61, 0, 7], &p.bytes])),
    ("Cisco MetaData in GRE", |p| {
        wrap_in_ip(p, OUTER_V4, 47, &[&[0, 0, 0x89, 0x09], &p.ether_type.to_be_bytes(), &[1, 1, 0, 1, 0, 5], &p.bytes])
    }),
    ("Cisco MetaData", |p| insert_tag(p, 0x8909, &[1, 1, 0, 1, 0, 5])),
    ("Cisco timestamp", |p| insert_tag(p, 0x8988, &[1, 2, 3, 4, 5, 6])),
    ("FabricPath", |p| wrap_in_link(p, 0x8903, &[&[0, 0x60], &p.frame(), &[0; 4]])),
];

const TSHARK_OPTIONS: [&str; 10] = [
    "-d",
    "udp.port==7932,hp_erm",
    "-d",
    "ethertype==0x8988,ttag",
    "-d",
    "l2tp.pw_type==0,eth",
    "-o",
    "l2tp.cookie_size:8 Byte Cookie",
    "-o",
    "l2tp.l2_specific:Default L2-Specific",
];

const OTHERS: [(&str, Encapsulation); 10] = [
    ("Arista, 64 bits", |p| insert_tag(p, 0xd28b, &[0, 1, 0, 0x10, 1, 2, 3, 4, 5, 6, 7, 8])),
    ("Arista, 48 bits in UTC", |p| insert_tag(p, 0xd28b, &[0, 1, 1, 0x20, 1, 2, 3, 4, 5, 6])),
    ("Juniper with Ethernet", |p| wrap_in_port(p, 30_030, &[0x40, 0, 0, 1, 0, 0, 0, 2], &p.frame())),
    ("Nokia", |p| wrap_in_port(p, 6000, &[0x10, 0, 0, 1, 0, 0, 0, 2], &p.frame())),
    ("Nokia with IP", |p| wrap_in_port(p, 6000, &[0x20, 0, 0, 1, 0, 0, 0, 2], &p.bytes)),
    ("Nokia's sampled shim", |p| wrap_in_port(p, 6000, &[0x12, 0, 0, 1], &p.frame())),
    ("L2TPv3 without a cookie", |p| wrap_in_ip(p, OUTER_V6, 115, &[&[0, 0, 0, 9], &p.frame()])),
    ("L2TPv3 with IP", |p| wrap_in_ip(p, OUTER_V4, 115, &[&[0, 0, 0, 9, 1, 2, 3, 4], &p.bytes])),
    ("WCCP with flags like an IP version", |p| {
        wrap_in_ip(p, OUTER_V4, 47, &[&[0, 0, 0x88, 0x3e, 0x40, 61, 3, 7], &p.bytes])
    }),
    ("TZSP with IP", |p| wrap_in_port(p, 37_008, &[1, 0, 0, 7, 1], &p.bytes)),
];

fn build_transaction(mut web: Tcp) -> Vec<Packet> {
    [web.connect(), web.client(build_get("/")), web.server(build_response(200, "body")), web.close()].concat()
}

fn replay_with_mirror_ports(trace: &TraceBuilder) -> ReplayOutput {
    let mut config = create_config();
    config.mirror_ports = ["juniper=30030", "Nokia=6000"].map(|text| text.parse().unwrap()).into();
    ReplayFixture::with_config(&config).process_trace(trace).finish()
}

#[test]
fn every_encapsulation_yields_the_records_of_plain_traffic() {
    for web in [create_connection(), Tcp::new("[2001:db8::1]:40000", "[2001:db8::2]:80")] {
        let packets = build_transaction(web);
        let expected = replay_trace(TraceBuilder::new().add(packets.clone())).format_fields("flow", FLOW_FIELDS);
        for (name, encapsulate) in DISSECTED.into_iter().chain(OTHERS) {
            let output = replay_with_mirror_ports(TraceBuilder::new().add(packets.iter().map(encapsulate)));
            assert_eq!(output.format_transactions(), ["/ 200"], "{name}");
            assert_eq!(output.format_fields("flow", FLOW_FIELDS), expected, "{name}");
        }
    }
}

#[test]
fn tshark_finds_the_same_request_in_these_encapsulations() {
    let mut trace = TraceBuilder::new();
    for (port, (_, encapsulate)) in (40_000..).zip(DISSECTED) {
        let mut web = Tcp::new(SocketAddr::from(([10, 0, 0, 1], port)), "192.0.2.1:80");
        trace.add(web.client(build_get(&format!("/{port}"))).iter().map(encapsulate));
    }
    let mut command = Command::new("tshark");
    command.args(["-n", "-r", "-", "-T", "fields", "-e", "http.request.uri"]).args(TSHARK_OPTIONS);
    let mut tshark = match command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound && std::env::var_os("CI").is_none() => {
            return eprintln!("skipped: tshark is not installed");
        }
        result => result.expect("tshark starts"),
    };
    tshark.stdin.take().unwrap().write_all(&trace.to_pcap()).unwrap();
    let paths = String::from_utf8(tshark.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(Vec::from_iter(paths.lines()), replay_with_mirror_ports(&trace).format_sorted("http", "path"));
}

#[test]
fn truncated_encapsulations_are_all_counted() {
    let request = create_connection().client(build_get("/")).remove(0);
    let mut probe = ReplayFixture::new();
    for (_, encapsulate) in DISSECTED.into_iter().chain(OTHERS) {
        let frame = encapsulate(&request).frame();
        (0..frame.len()).for_each(|length| probe.process_frame(1, 1, &frame[..length], frame.len()));
    }
    assert!(probe.finish().counters.processed > 0);
}

#[test]
fn subscriber_cannot_pose_as_another_subscriber_or_a_nas() {
    let forged =
        Udp::new("198.51.100.1:50000", "198.51.100.2:1813").client(Accounting::start("forged", "10.0.0.1").request(9));
    for (name, encapsulate) in DISSECTED.into_iter().chain(OTHERS) {
        let mut trace = TraceBuilder::new();
        send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
        send_accounting(&mut trace, Accounting::start("eve", OUTER_V4[0]));
        send_accounting(&mut trace, Accounting::start("eve6", OUTER_V6[0]));
        // The tunnels have an outer address of the sender's own. The link-layer tags do not, so need her access link.
        let is_tunnel = matches!(encapsulate(&forged).ether_type, 0x0800 | 0x86dd);
        let send = |packet: &Packet| match is_tunnel {
            true => encapsulate(packet),
            false => {
                wrap_in_port(packet, 37_008, &TZSP_ETHERNET, &encapsulate(packet).frame()).encapsulate(&[Layer::Pppoe])
            }
        };
        trace.advance_time(std::time::Duration::from_secs(2)).add(send(&forged));
        trace.add(create_connection().client(build_get("/forged")).iter().map(send));
        trace.add(Tcp::new("10.0.0.1:40001", "192.0.2.1:80").client(build_get("/own")));
        let records = replay_with_mirror_ports(&trace).format_sorted("http", "path subscriber");
        assert!(records[0].starts_with("/forged eve") && records[1] == "/own ann", "{name}: {records:?}");
    }
}

#[test]
fn unknown_encapsulation_is_diagnosed_by_ether_type_or_port() {
    let unknown: [(Encapsulation, _); 3] = [
        (|p| insert_tag(p, 0x1234, &[0; 6]), UnreadKind::EtherType(0x1234)),
        (
            |p| wrap_in_port(p, 37_008, &TZSP_ETHERNET, &insert_tag(p, 0x1235, &[]).frame()),
            UnreadKind::EtherType(0x1235),
        ),
        (|p| wrap_in_port(p, 30_030, &[0; 8], &p.bytes), UnreadKind::UdpPort(30_030)),
    ];
    for (encapsulate, kind) in unknown {
        let packets = build_transaction(create_connection());
        let counters = replay_trace(TraceBuilder::new().add(packets.iter().map(encapsulate))).counters;
        assert_eq!(
            counters.diagnose(&Counters::default()),
            [Diagnosis::Unread { kind, packet_count: 8, received_count: 8 }]
        );
        assert_eq!(counters.diagnose(&counters), []);
    }
}

#[test]
fn missing_direction_is_diagnosed_but_scans_and_arp_are_not() {
    let diagnose = |select: fn(usize, Packet) -> Option<Packet>| {
        let connections = (1..=10).map(|host| Tcp::new(SocketAddr::from(([10, 0, 0, host], 40_000)), "192.0.2.1:80"));
        let packets = connections.flat_map(|web| build_transaction(web).into_iter().enumerate());
        let counters =
            replay_trace(TraceBuilder::new().add(packets.filter_map(|(index, packet)| select(index, packet)))).counters;
        counters.diagnose(&Counters::default())
    };
    let one_way = |client_only_count, server_only_count| {
        [Diagnosis::OneWay { client_only_count, server_only_count, connection_count: 10 }]
    };
    assert_eq!(diagnose(|_, packet| (packet.from == Side::Client).then_some(packet)), one_way(10, 0));
    assert_eq!(diagnose(|_, packet| (packet.from == Side::Server).then_some(packet)), one_way(0, 10));
    assert_eq!(diagnose(|_, packet| Some(packet)), []);
    assert_eq!(diagnose(|index, packet| (index == 0).then_some(packet)), []);
    assert_eq!(diagnose(|_, packet| Some(Packet { ether_type: 0x0806, ..packet })), []);
}

#[test]
fn invalid_mirror_ports_are_rejected() {
    for text in ["30030", "cisco=1", "nokia=", "nokia=0", "nokia=443", "nokia=65536"] {
        assert!(text.parse::<MirrorPort>().is_err(), "{text}");
    }
}
