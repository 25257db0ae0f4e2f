//! `flow` records, and whose they are.

use std::time::Duration;

use tapline_bench::message::radius::Accounting;
use tapline_bench::message::tls::ClientHello;
use tapline_bench::{Tcp, TraceBuilder, Udp};
use tapline_dpi::DropCause;

use crate::fixture::*;

const MINUTE_NS: u64 = 60_000_000_000;
const NOON_NS: u64 = 1_800_014_400_000_000_000;
const COUNTS: &str = "packets_up packets_down bytes_up bytes_down";

fn create_socket() -> Udp {
    Udp::new("10.0.0.1:40000", "192.0.2.1:5000")
}

fn format_test_flows(output: &ReplayOutput, fields: &str) -> Vec<String> {
    let lines = output.format_sorted("flow", &format!("server_port {fields}"));
    lines.iter().filter_map(|line| line.strip_prefix("5000 ")).map(String::from).collect()
}

#[test]
fn a_connection_counts_ip_lengths_without_padding_up_to_its_last_ack() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client(build_get("/"))).add(web.server(build_response(200, ""))).add(web.close());
    let length = |frame: &tapline_bench::Frame| u64::from(u16::from_be_bytes([frame.bytes[16], frame.bytes[17]]));
    let sum = |first: u8| trace.frames().iter().filter(|frame| frame.bytes[26] == first).map(length).sum::<u64>();
    assert_eq!(
        ReplayFixture::new().replay_and_idle(&trace, 9000).format_fields("flow", COUNTS),
        [format!("5 3 {} {}", sum(10), sum(192))]
    );
}

#[test]
fn each_minute_has_one_record_despite_reordering_at_its_end() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    trace.set_time(NOON_NS - 3_000_000).add(socket.client([1; 2]));
    trace.set_time(NOON_NS + 1_000_000).add(socket.client([2; 12]));
    trace.set_time(NOON_NS - 1_000_000).add(socket.server([3; 22]));
    trace.set_time(NOON_NS + 2_000_000).add(socket.server([4; 32]));
    assert_eq!(format_test_flows(&replay_trace(&trace), COUNTS), ["1 1 30 50", "1 1 40 60"]);
    assert_eq!(format_test_flows(&ReplayFixture::new().replay_and_idle(&trace, 5000), COUNTS), ["1 1 30 50"]);
}

#[test]
fn late_session_update_splits_bytes_at_its_event_time() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    send_accounting(trace.set_time(NOON_NS), Accounting::start("ann", "10.0.0.1"));
    trace.set_time(NOON_NS + MINUTE_NS / 6).add(socket.client([0; 72]));
    trace.advance_time(Duration::from_millis(400)).add(socket.client([0; 172])).add(socket.server([0; 272]));
    send_accounting(trace.set_time(NOON_NS + MINUTE_NS / 6 + 200_000_000), Accounting::start("bob", "10.0.0.1"));
    assert_eq!(
        format_test_flows(&replay_trace(&trace), "subscriber bytes_up bytes_down"),
        ["ann 100 0", "bob 200 300"]
    );
}

#[test]
fn up_is_from_the_subscriber_when_that_is_the_server() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    send_accounting(&mut trace, Accounting::start("ann", "192.0.2.1"));
    trace.add(socket.client([0; 72])).add(socket.server([0; 172]));
    assert_eq!(
        format_test_flows(&replay_trace(&trace), "subscriber client_ip bytes_up bytes_down"),
        ["ann 10.0.0.1 200 100"]
    );
}

#[test]
fn request_is_attributed_at_request_time() {
    let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
    send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
    trace.add(web.connect()).add(web.client(build_get("/"))).advance_time(Duration::from_secs(4));
    send_accounting(&mut trace, Accounting::start("bob", "10.0.0.1"));
    trace.advance_time(Duration::from_secs(4)).add(web.server(build_response(200, "")));
    assert_eq!(replay_trace(&trace).format_fields("http", "subscriber status"), ["ann 200"]);
}

#[test]
fn signalling_server_is_the_server_when_its_response_comes_first() {
    for port in [53, 1813, 2123] {
        let mut socket = Udp::new("10.0.0.1:20000", format!("192.0.2.1:{port}").as_str());
        let output = replay_trace(TraceBuilder::new().add([socket.server([0; 20]), socket.client([0; 110])]));
        assert_eq!(output.format_fields("flow", "server_port bytes_up bytes_down"), [format!("{port} 138 48")]);
    }
}

#[test]
fn interleaved_flows_are_both_shunt_candidates() {
    let (mut trace, mut probe) = (TraceBuilder::new(), ReplayFixture::new());
    let mut downloads = ["10.0.0.1:40000", "10.0.0.2:40000"].map(|client| Tcp::new(client, "192.0.2.1:443"));
    let hello = ClientHello::to("video.example").record();
    downloads.iter_mut().for_each(|tcp| _ = trace.add(tcp.connect()).add(tcp.client(&hello)));
    (0..600).for_each(|turn| _ = trace.add(downloads[turn % 2].server([0xee; 1200])));
    let mut clients: Vec<_> =
        probe.process_trace(&trace).engine().drain_shunt_candidates().map(|bulk| bulk.tuple.addresses[1][15]).collect();
    clients.sort_unstable();
    assert_eq!(clients, [1, 2]);
}

#[test]
fn a_copy_counts_as_traffic_only_after_a_millisecond() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    let packets: Vec<_> = (0..3).map(|index| socket.client([index; 100])).collect();
    trace.add(packets.clone()).add(packets.clone()).advance_time(Duration::from_millis(2)).add(packets[0].clone());
    let output = replay_trace(&trace);
    assert_eq!(
        (format_test_flows(&output, "packets_up"), output.counters.dropped[DropCause::Duplicate]),
        (vec!["4".into()], 3)
    );
}

#[test]
fn outlier_timestamp_ends_no_flow() {
    for outlier in [NOON_NS + 1_000_000 * MINUTE_NS, 1] {
        let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
        trace.set_time(NOON_NS).add(web.connect()).add(web.client(build_get("/")));
        trace
            .set_time(outlier)
            .add(create_socket().client("stray"))
            .set_time(NOON_NS + 1_000_000)
            .add(web.server(build_response(200, "")));
        let output = replay_trace(&trace);
        assert_eq!((output.format_transactions(), output.filter_by_type("flow").count()), (vec!["/ 200".into()], 2));
    }
}
