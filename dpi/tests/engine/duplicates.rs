//! Packets that are mirrored more than once.

use std::time::Duration;

use tapline_bench::{Family, Layer, Packet, Side, Tcp, TraceBuilder, Tunnel, Udp};
use tapline_dpi::DropCause;

use crate::fixture::*;

const COUNT_FIELDS: &str = "packets_up packets_down bytes_up bytes_down";

/// Changes what a router may change: the TTL or hop limit, DSCP, ECN, the checksum, and the TCP checksum of a SYN.
fn forward(mut packet: Packet) -> Packet {
    let (changes, tcp_offset): (&[_], _) = match packet.ether_type {
        0x0800 => (&[(1, 0xb9), (8, 1), (10, 0x55), (11, 0x55)], 20),
        _ => (&[(0, 0x0b), (1, 0x90), (7, 1)], 40),
    };
    changes.iter().for_each(|&(offset, bits)| packet.bytes[offset] ^= bits);
    if packet.bytes[tcp_offset + 13] & Tcp::SYN != 0 {
        packet.bytes[tcp_offset + 16] ^= 1;
    }
    packet
}

#[test]
fn copies_from_before_and_after_a_router_count_once() {
    let mirror = |switch: &str| Layer::Between([switch, "203.0.113.9"].map(|ip| ip.parse().unwrap()), Tunnel::Erspan2);
    let paths = [
        [vec![Layer::Pppoe], vec![Layer::Vlan(0x8100)]],
        [vec![mirror("203.0.113.1")], vec![mirror("203.0.113.2"), Layer::Mpls]],
        [vec![Layer::Tunnel(Family::V4, Tunnel::Vxlan)], vec![Layer::Tunnel(Family::V4, Tunnel::Vxlan)]],
    ];
    for mut web in [create_connection(), Tcp::new("[2001:db8::1]:40000", "[2001:db8::2]:80")] {
        let packets =
            [web.connect(), web.client(build_get("/")), web.server(build_response(200, "")), web.close()].concat();
        let expected = replay_trace(TraceBuilder::new().add(packets.clone())).format_fields("flow", COUNT_FIELDS);
        for [before, after] in &paths {
            let copies = packets.iter().flat_map(|packet| {
                [
                    packet.clone().encapsulate(before),
                    Packet { id: !packet.id, ..forward(packet.clone()) }.encapsulate(after),
                ]
            });
            let output = replay_trace(TraceBuilder::new().add(copies));
            assert_eq!(output.format_fields("flow", COUNT_FIELDS), expected, "{before:?}");
            assert_eq!(output.counters.dropped[DropCause::Duplicate], 8);
        }
    }
}

#[test]
fn equal_packets_in_distinct_outer_packets_are_copies_only_in_a_mirror() {
    let packet = Udp::new("10.0.0.1:40000", "192.0.2.1:5000").client([0; 100]);
    for (tunnel, expected) in [(Tunnel::GtpU, "3"), (Tunnel::IpInIp, "3"), (Tunnel::Vxlan, "3"), (Tunnel::Erspan2, "1")]
    {
        let outer =
            [1, 1, 2, 3, 3].map(|id| Packet { id, ..packet.clone() }.encapsulate(&[Layer::Tunnel(Family::V4, tunnel)]));
        assert_eq!(
            replay_trace(TraceBuilder::new().add(outer)).format_fields("flow", "packets_up"),
            [expected],
            "{tunnel:?}"
        );
    }
}

#[test]
fn equal_syn_acks_and_resets_count_unless_the_mirror_copies_their_flow() {
    let clear_identification = |mut packet: Packet| {
        if packet.ether_type == 0x0800 {
            packet.bytes[4..6].fill(0);
        }
        packet
    };
    for mut web in [create_connection(), Tcp::new("[2001:db8::1]:40000", "[2001:db8::2]:80")] {
        let [syn, syn_ack, ack] = <[Packet; 3]>::try_from(web.connect()).ok().unwrap();
        let (syn_ack, reset) = (clear_identification(syn_ack), clear_identification(web.reset(Side::Client)));
        for copy_count in [1, 2] {
            let mirror = |packets: &[&Packet]| {
                Vec::from_iter(packets.iter().flat_map(|&packet| std::iter::repeat_n(packet.clone(), copy_count)))
            };
            let mut trace = TraceBuilder::new();
            trace.add(mirror(&[&syn, &syn_ack])).advance_time(Duration::from_secs(1));
            trace.add(mirror(&[&syn_ack, &syn_ack, &ack, &reset, &reset]));
            let expected = if copy_count == 1 { "4 3" } else { "3 2" };
            assert_eq!(replay_trace(&trace).format_fields("flow", "packets_up packets_down"), [expected]);
        }
    }
}
