//! The subscribers of records: both ends, PPPoE sessions, and an overflow of the delay queue.

use std::net::SocketAddr;
use std::time::Duration;

use tapline_bench::message::radius::Accounting;
use tapline_bench::{Layer, Packet, Side, Tcp, TraceBuilder, Udp};
use tapline_dpi::Limit;

use crate::fixture::*;

fn format_test_flows(output: &ReplayOutput) -> Vec<String> {
    let lines = output.format_sorted("flow", "server_port subscriber bytes_up bytes_down");
    lines.iter().filter_map(|line| line.strip_prefix("5000 ")).map(String::from).collect()
}

fn wrap_in_pppoe(packet: Packet, session_id: u8) -> Packet {
    let mut packet = packet.encapsulate(&[Layer::Pppoe]);
    packet.bytes[3] = session_id;
    packet
}

#[test]
fn each_of_two_subscribers_gets_a_flow_record_from_their_own_side() {
    let (mut trace, mut socket) = (TraceBuilder::new(), Udp::new("10.0.0.1:40000", "10.0.0.2:5000"));
    send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
    send_accounting(&mut trace, Accounting::start("bob", "10.0.0.2"));
    trace.add(socket.client([0; 72])).add(socket.server([0; 172]));
    let output = replay_trace(&trace);
    assert_eq!(format_test_flows(&output), ["ann 100 200", "bob 200 100"]);
    assert_eq!((output.record_counts.attributed, output.record_counts.attributed_bytes), (2, 600));

    send_accounting(trace.advance_time(Duration::from_secs(3)), Accounting::start("eve", "10.0.0.2"));
    trace.advance_time(Duration::from_secs(3)).add(socket.client([0; 272]));
    assert_eq!(format_test_flows(&replay_trace(&trace)), ["ann 100 200", "ann 300 0", "bob 200 100", "eve 0 300"]);
}

#[test]
fn flow_is_split_when_its_pppoe_session_changes_but_not_between_two_lines() {
    for (sessions, expected) in [([7, 7, 8, 8], &["- 100 100", "- 100 100"][..]), ([7, 8, 7, 8], &["- 200 200"])] {
        let mut socket = Udp::new("10.0.0.1:40000", "10.0.0.2:5000");
        let packets = [Side::Client, Side::Server].repeat(2).into_iter().map(|side| socket.send(side, &[0; 72]));
        let packets = packets.zip(sessions).map(|(packet, session_id)| wrap_in_pppoe(packet, session_id));
        assert_eq!(format_test_flows(&replay_trace(TraceBuilder::new().add(packets))), expected);
    }
}

#[test]
fn overflow_of_the_delay_queue_never_names_the_previous_subscriber() {
    let mut trace = TraceBuilder::new();
    send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
    trace.advance_time(Duration::from_secs(4));
    let (change_time_ns, request) = (trace.now_ns(), build_get(&format!("/{}", "x".repeat(7000))));
    for port in 2000..4000 {
        let mut web = Tcp::new(SocketAddr::from(([10, 0, 0, 1], port)), "192.0.2.1:80").segment_size(8000);
        trace.advance_time(Duration::from_micros(300));
        trace.add([web.connect(), web.client(&request), web.server(build_response(200, ""))].concat());
    }
    send_accounting(trace.set_time(change_time_ns), Accounting::start("bob", "10.0.0.1"));
    let output = replay_trace(&trace);
    assert!(
        output.counters.limits[Limit::DelayQueue] > 0 && output.record_counts.unconfirmed > 0,
        "{:?}",
        output.record_counts
    );
    let mut subscribers = output.format_sorted("http", "subscriber");
    assert_eq!(subscribers.len(), 2000);
    subscribers.dedup();
    assert_eq!(subscribers, ["-", "bob"]);
}
