//! Link types, encapsulations and fragments.

use fastrand::Rng;
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Family, Layer, Packet, Side, Tcp, TraceBuilder, Tunnel, Udp};
use tapline_dpi::{DropCause, Limit};

use crate::fixture::*;

const FLOW: &str = "client_ip host packets_up packets_down bytes_up bytes_down";

fn build_transaction(mut web: Tcp, path: &str, status: u16) -> Vec<Packet> {
    [
        web.connect(),
        web.client(build_post(path, &"x".repeat(900))),
        web.server(build_response(status, "body")),
        web.close(),
    ]
    .concat()
}

fn create_connection_by_seed(seed: u64) -> Tcp {
    if seed.is_multiple_of(2) { create_connection() } else { Tcp::new("[2001:db8::1]:40000", "[2001:db8::2]:80") }
}

#[test]
fn every_layer_and_every_nesting_is_transparent() {
    let nests =
        Layer::all().into_iter().map(|layer| vec![layer]).chain((0..300).map(|seed| Layer::random_stack(seed, 4)));
    for (seed, layers) in (0..).zip(nests) {
        let packets = build_transaction(create_connection_by_seed(seed), "/", 200);
        let (plain, wrapped) = (
            replay_trace(TraceBuilder::new().add(packets.clone())),
            replay_trace(TraceBuilder::with_layers(layers.clone()).add(packets)),
        );
        assert_eq!(
            (wrapped.format_transactions(), wrapped.format_fields("flow", FLOW)),
            (vec!["/ 200".into()], plain.format_fields("flow", FLOW)),
            "{layers:?}"
        );
    }
}

#[test]
fn every_link_type_gives_the_same_records() {
    let packets = build_transaction(create_connection(), "/", 200);
    let links: [(u16, &[u8]); 10] = [
        (0, &[2, 0, 0, 0]),
        (108, &[0, 0, 0, 2]),
        (101, &[]),
        (9, &[0xff, 3, 0, 0x21]),
        (9, &[0x21]),
        (104, &[0x0f, 0, 8, 0]),
        (113, &[0, 0, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0]),
        (276, &[8, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0]),
        (239, &[2, 0, 0, 0, 5, 0, 10, 0, 0, 0, 0, 0, 0, 4, 9, 0]),
        (239, &[2, 0, 0, 0, 0, 5, 0, 10, 0, 0, 0, 0, 4, 0, 0, 9]),
    ];
    for (link, header) in links {
        let mut probe = ReplayFixture::new();
        for packet in &packets {
            probe.process_frame(1, link, &[header, &packet.bytes].concat(), header.len() + packet.bytes.len());
        }
        assert_eq!(probe.finish().format_transactions(), ["/ 200"], "link type {link}");
    }
}

#[test]
fn fragments_inner_and_outer_come_in_any_order_and_twice() {
    for seed in 0..100 {
        let (mut random, mut trace) = (Rng::with_seed(seed), TraceBuilder::new());
        let tunnel = [Layer::Tunnel(if random.bool() { Family::V4 } else { Family::V6 }, Tunnel::GtpU)];
        let (mut count, mut bytes) = (0, 0);
        for packet in build_transaction(create_connection_by_seed(seed), "/", 200) {
            let mut inner = if packet.bytes.len() > 500 { packet.fragments(400) } else { vec![packet] };
            (count, bytes) =
                (count + inner.len() as u64, bytes + inner.iter().map(|p| p.bytes.len() as u64).sum::<u64>());
            inner.iter_mut().for_each(|packet| packet.id = random.u16(..));
            let wrapped = inner.into_iter().map(|packet| packet.encapsulate(&tunnel));
            let mut outer: Vec<_> =
                wrapped.flat_map(|p| if p.bytes.len() > 300 { p.fragments(160) } else { vec![p] }).collect();
            random.shuffle(&mut outer);
            trace.add(outer.into_iter().flat_map(|packet| [packet.clone(), packet]));
        }
        let output = replay_trace(&trace);
        let sum = |a: &str, b: &str| {
            output.filter_by_type("flow").map(|flow| flow[a].as_u64().unwrap() + flow[b].as_u64().unwrap()).sum::<u64>()
        };
        assert_eq!(output.format_transactions(), ["/ 200"], "seed {seed}");
        assert_eq!((sum("packets_up", "packets_down"), sum("bytes_up", "bytes_down")), (count, bytes), "seed {seed}");
        assert_eq!(output.counters.dropped[DropCause::Fragment], 0);
    }
}

#[test]
fn ipv6_extension_headers_are_skipped() {
    let packets =
        build_transaction(create_connection_by_seed(1), "/", 200).into_iter().map(Packet::with_extension_headers);
    assert_eq!(replay_trace(TraceBuilder::new().add(packets)).format_transactions(), ["/ 200"]);
}

#[test]
fn a_tunnels_port_alone_makes_no_tunnel() {
    let mut random = Rng::with_seed(1);
    for port in [2152, 4789, 6081, 1701, 4754, 6635] {
        let mut socket = Udp::new("10.0.0.1:40000", format!("192.0.2.1:{port}").as_str());
        let noise = (0..200).map(|_| socket.client((0..200).map(|_| random.u8(..)).collect::<Vec<_>>()));
        assert_eq!(
            replay_trace(TraceBuilder::new().add(noise)).format_fields("flow", "server_port packets_up"),
            [format!("{port} 200")]
        );
    }
}

#[test]
fn nesting_past_the_limit_counts_as_a_plain_flow() {
    let output = replay_trace(
        TraceBuilder::with_layers([Layer::Tunnel(Family::V4, Tunnel::IpInIp); 8])
            .add(create_connection().client(build_get("/"))),
    );
    assert_eq!(
        (output.format_fields("flow", "protocol"), output.counters.limits[Limit::Nesting]),
        (vec!["4".into()], 1)
    );
}

#[test]
fn the_same_connection_in_two_customers_tunnels_is_two() {
    let mut trace = TraceBuilder::new();
    send_accounting(&mut trace, Accounting::start("ann", "2001:db8::a"));
    send_accounting(&mut trace, Accounting::start("bob", "2001:db8::b"));
    send_accounting(&mut trace, Accounting::start("eve", "10.0.0.1"));
    let softwire = |end: &str| [Layer::Between([end, "2001:db8::ffff"].map(|ip| ip.parse().unwrap()), Tunnel::IpInIp)];
    for (a, b) in build_transaction(create_connection(), "/a", 201).into_iter().zip(build_transaction(
        create_connection(),
        "/b",
        202,
    )) {
        trace.add([a.encapsulate(&softwire("2001:db8::a")), b.encapsulate(&softwire("2001:db8::b"))]);
    }
    let output = replay_trace(&trace);
    assert_eq!(output.format_sorted("http", "subscriber path status"), ["ann /a 201", "bob /b 202"]);
    assert_eq!(output.format_sorted("flow", "server_port subscriber packets_up")[1..], ["80 ann 5", "80 bob 5"]);
}

#[test]
fn a_response_in_another_customers_tunnel_is_not_this_ones() {
    let softwire = |end: &str| [Layer::Between([end, "2001:db8::ffff"].map(|ip| ip.parse().unwrap()), Tunnel::IpInIp)];
    let packets = build_transaction(create_connection(), "/a", 201).into_iter();
    let halves = packets.map(|packet| match packet.from {
        Side::Client => packet.encapsulate(&softwire("2001:db8::a")),
        Side::Server => packet.encapsulate(&softwire("2001:db8::b")),
    });
    assert_eq!(replay_trace(TraceBuilder::new().add(halves)).format_transactions(), ["/a -"]);
}

#[test]
fn a_mirror_may_send_both_directions_to_its_collector_in_an_ordinary_tunnel() {
    for tap_of_the_server in ["203.0.113.1", "203.0.113.2"] {
        let mirrored = build_transaction(create_connection(), "/", 200).into_iter().map(|packet| {
            let tap = if packet.from == Side::Client { "203.0.113.1" } else { tap_of_the_server };
            let ends = packet.from.orient([tap, "203.0.113.9"]).map(|ip| ip.parse().unwrap());
            packet.encapsulate(&[Layer::Between(ends, Tunnel::Vxlan)])
        });
        assert_eq!(replay_trace(TraceBuilder::new().add(mirrored)).format_transactions(), ["/ 200"]);
    }
}

fn build_bearer(teid: u32) -> [Layer; 1] {
    let ends = ["203.0.113.1", "203.0.113.9"].map(|ip| ip.parse().unwrap());
    [Layer::Between(ends, Tunnel::GtpUWithTeids([teid, teid + 100]))]
}

#[test]
fn the_same_connection_in_two_bearers_of_one_cell_is_two_from_any_packet_on() {
    for (skipped_a, skipped_b) in (0..4).flat_map(|a| (0..4).map(move |b| (a, b))) {
        let (a, b) = (
            build_transaction(create_connection(), "/a", 201),
            build_transaction(create_connection().starting_at(1 << 30, 3 << 30), "/b", 202),
        );
        let mut trace = TraceBuilder::new();
        for (index, (a, b)) in a.into_iter().zip(b).enumerate() {
            trace.add((index >= skipped_a).then(|| a.encapsulate(&build_bearer(1))));
            trace.add((index >= skipped_b).then(|| b.encapsulate(&build_bearer(2))));
        }
        let output = replay_trace(&trace);
        assert_eq!(output.format_sorted("http", "path status"), ["/a 201", "/b 202"], "{skipped_a}, {skipped_b}");
    }
}

#[test]
fn a_datagram_that_may_answer_either_of_two_bearers_joins_neither() {
    let (mut trace, mut socket) = (TraceBuilder::new(), Udp::new("10.0.0.1:40000", "192.0.2.1:5000"));
    trace
        .add(socket.client([1; 72]).encapsulate(&build_bearer(1)))
        .add(socket.client([2; 172]).encapsulate(&build_bearer(2)));
    trace.add(socket.server([3; 272]).encapsulate(&build_bearer(2)));
    assert_eq!(replay_trace(&trace).format_sorted("flow", "bytes_up bytes_down"), ["100 0", "200 0", "300 0"]);
}

#[test]
fn a_fragment_from_a_subscribers_line_completes_no_other_datagram() {
    let start =
        Udp::new("198.51.100.1:50000", "198.51.100.2:1813").client(Accounting::start("eve", "10.0.0.1").request(1));
    let (mut trace, mut fragments) = (TraceBuilder::new(), start.fragments(48));
    let forged = fragments.remove(0).encapsulate(&[Layer::Pppoe]);
    trace.add(forged).add(fragments).add(build_transaction(create_connection(), "/", 200));
    assert_eq!(replay_trace(&trace).format_fields("http", "subscriber"), ["-"]);
}

#[test]
fn a_connection_survives_a_handover() {
    let via = |cell: &str, teid| {
        [Layer::Between([cell, "203.0.113.9"].map(|ip| ip.parse().unwrap()), Tunnel::GtpUWithTeids([1, teid]))]
    };
    let packets = build_transaction(create_connection(), "/", 200).into_iter().enumerate();
    let moved = packets.map(|(index, packet)| {
        packet.encapsulate(&if index < 4 { via("203.0.113.1", 2) } else { via("203.0.113.2", 3) })
    });
    let output = replay_trace(TraceBuilder::new().add(moved));
    assert_eq!(
        (output.format_transactions(), output.format_fields("flow", "packets_up packets_down")),
        (vec!["/ 200".into()], vec!["5 3".into()])
    );
}
