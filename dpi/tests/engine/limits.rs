//! Floods at the smallest budget, and overload.

use std::net::SocketAddr;

use tapline_bench::{Packet, Profile, Tcp, TraceBuilder, Traffic, TrafficConfig};
use tapline_dpi::{DropCause, Limit};
use tapline_net::LINKTYPE_ETHERNET;
use tapline_record::RecordType;

use crate::fixture::*;

fn create_connection_from(network: u8, index: u32) -> Tcp {
    Tcp::new(SocketAddr::from(((u32::from(network) << 24 | index).to_be_bytes(), 40_000)), "192.0.2.1:80")
}

/// Ordinary connections, each with 200 steps of the flood between any two of its packets.
fn replay_with_flood(step: impl Fn(u32) -> Vec<Packet>) -> ReplayOutput {
    let mut config = create_config();
    config.engine.record_types = [RecordType::Http].into_iter().collect();
    let (mut probe, mut steps) = (ReplayFixture::with_config(&config), 0..);
    for index in 0..20 {
        let mut web = create_connection_from(10, index);
        for packet in [
            web.connect(),
            web.client_split(build_get("/ordinary"), &[9]),
            web.server(build_response(200, "")),
            web.close(),
        ]
        .concat()
        {
            let time_ns = u64::from(steps.start) * 1000;
            for packet in steps.by_ref().take(200).flat_map(&step).chain([packet]) {
                let frame = packet.frame();
                probe.process_frame(time_ns, 1, &frame, frame.len());
            }
        }
    }
    let output = probe.finish();
    assert_eq!(output.format_transactions().iter().filter(|line| *line == "/ordinary 200").count(), 20);
    output
}

#[test]
fn half_open_connections_are_evicted() {
    assert!(
        replay_with_flood(|index| vec![create_connection_from(11, index).connect().remove(0)]).counters.limits
            [Limit::Flows]
            > 10_000
    );
}

#[test]
fn incomplete_datagrams_are_evicted() {
    let output = replay_with_flood(|index| {
        vec![create_connection_from(11, index).client([0; 600]).remove(0).fragments(400).remove(0)]
    });
    assert!(output.counters.limits[Limit::Fragments] > 10_000);
    assert_eq!(output.counters.dropped[DropCause::Fragment], 20 * 9 * 200);
}

#[test]
fn incomplete_heads_are_evicted_and_keep_their_records() {
    let output = replay_with_flood(|index| {
        let mut web = create_connection_from(11, index);
        [web.connect(), web.client(format!("GET /endless HTTP/1.1\r\nX: {}", "x".repeat(1000)))].concat()
    });
    assert!(output.counters.limits[Limit::Reassembly] > 10_000);
    assert_eq!(output.filter_by_type("http").count(), 20 + 20 * 9 * 200);
}

#[test]
fn requests_past_the_limit_keep_their_records() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client((0..3000).map(|index| build_get(&format!("/{index}"))).collect::<String>()));
    let output = replay_trace(&trace);
    assert_eq!(output.format_transactions(), (0..3000).map(|index| format!("/{index} -")).collect::<Vec<_>>());
    assert!(output.counters.limits[Limit::PendingRequests] > 0);
}

#[test]
fn shedding_refuses_whole_flows_and_keeps_those_that_are_open() {
    let ((mut before, mut open), mut during, mut probe) =
        (open_connection(), TraceBuilder::new(), ReplayFixture::new());
    probe.process_trace(before.add(open.client(build_get("/open")))).engine().set_shed_fraction(0.5);
    during.set_time(before.now_ns()).add(open.server(build_response(200, "")));
    for mut web in (100..300).map(|index| create_connection_from(10, index)) {
        during.add(
            [web.connect(), web.client(build_get("/new")), web.server(build_response(200, "")), web.close()].concat(),
        );
    }
    probe.process_trace(&during);
    let output = probe.finish();
    let (lines, shed) = (output.format_transactions(), output.counters.dropped[DropCause::Shed]);
    assert!(
        lines[0] == "/open 200" && lines[1..].iter().all(|line| line == "/new 200") && (60..140).contains(&lines.len())
    );
    assert_eq!(shed, 8 * (201 - lines.len() as u64));
}

#[test]
fn lossy_download_does_not_reach_a_memory_limit() {
    for is_acknowledged in [true, false] {
        let (mut trace, mut web) = open_connection();
        trace.add(web.client(build_get("/"))).add(web.server("HTTP/1.0 200 OK\r\n\r\n"));
        let _lost = web.server([0; 1400]);
        for _ in 0..500 {
            trace.add(web.server([0; 1400])).add(is_acknowledged.then(|| web.ack(tapline_bench::Side::Client)));
        }
        let output = replay_trace(&trace);
        assert_eq!(output.format_transactions(), ["/ 200"]);
        let (limits, expected_count) = (output.counters.limits, u64::from(!is_acknowledged));
        assert_eq!((limits[Limit::ReorderBuffer], limits.total()), (expected_count, expected_count));
    }
}

/// At 64 times this budget, which is the default, these are six seconds of 1.5 Mpps.
#[test]
fn delay_queue_borrows_the_memory_that_tls_traffic_leaves_unused() {
    let mut fixture = ReplayFixture::new();
    for frame in Traffic::new(TrafficConfig { profile: Profile::Operator, packets: 140_000, seed: 3 }) {
        fixture.process_frame(frame.time_ns, LINKTYPE_ETHERNET, &frame.bytes, frame.bytes.len());
    }
    let output = fixture.finish();
    assert_eq!((output.counters.limits[Limit::DelayQueue], output.record_counts.unconfirmed), (0, 0));
    assert!(output.record_counts.attributed > 15_000, "{:?}", output.record_counts);
}
