//! HTTP when the capture misses something.

use std::time::Duration;

use tapline_bench::{Packet, Side, Tcp, TraceBuilder};

use crate::fixture::*;

/// Four exchanges in the order of their sending. The requests are steps 0, 2, 4 and 6.
fn build_steps(web: &mut Tcp, pipelined: bool) -> Vec<(usize, Vec<Packet>)> {
    let order = if pipelined { [0, 2, 4, 6, 1, 3, 5, 7] } else { [0, 1, 2, 3, 4, 5, 6, 7] };
    let mut send_step = |step: usize| match step as u16 / 2 + 1 {
        number if step.is_multiple_of(2) => web.client(build_get(&format!("/{number}"))),
        number => web.server(build_response(200 + 10 * number, "body")),
    };
    order.into_iter().map(|step| (step, send_step(step))).collect()
}

/// Plays the steps that `keep` chooses, with or without the handshake before them.
fn replay_four_transactions(handshake: bool, pipelined: bool, pause: u64, keep: impl Fn(usize) -> bool) -> Vec<String> {
    let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
    trace.add(web.connect().into_iter().filter(|_| handshake));
    for (step, packets) in build_steps(&mut web, pipelined) {
        trace.add(packets.into_iter().filter(|_| keep(step))).advance_time(Duration::from_millis(pause));
    }
    trace.add(web.close());
    replay_trace(&trace).format_transactions()
}

fn cross_product<A: Copy, B>(
    outer: impl IntoIterator<Item = A>,
    inner: impl Iterator<Item = B> + Clone,
) -> Vec<(A, B)> {
    outer.into_iter().flat_map(|a| inner.clone().map(move |b| (a, b))).collect()
}

/// Nothing on the wire tells a pipeline that was joined midway from a shorter one.
fn is_pipeline_start_captured(handshake: bool, pipelined: bool, first_request: bool) -> bool {
    handshake || !pipelined || first_request
}

/// Whether each request has its own response or none.
fn has_no_mismatched_response(exchanges: &[String]) -> bool {
    exchanges.iter().all(|line| line.ends_with('-') || line[1..2] == line[4..5])
}

fn build_expected(keep: impl Fn(usize) -> bool) -> Vec<String> {
    let status = |index: usize| if keep(2 * index + 1) { (210 + 10 * index).to_string() } else { "-".into() };
    (0..4).filter(|index| keep(2 * index)).map(|index| format!("/{} {}", index + 1, status(index))).collect()
}

#[test]
fn lost_messages_affect_only_themselves_without_pipelining() {
    for (pause, lost) in cross_product([0, 150, 700, 4000], 0..256) {
        let keep = |step: usize| lost >> step & 1 == 0;
        assert_eq!(
            replay_four_transactions(true, false, pause, keep),
            build_expected(keep),
            "lost {lost:08b}, pauses of {pause} ms"
        );
    }
}

#[test]
fn one_lost_message_costs_only_itself_when_the_capture_began_after_the_handshake() {
    for (pause, lost) in cross_product([0, 150, 700, 4000], 0..8) {
        let keep = |step| step != lost;
        assert_eq!(
            replay_four_transactions(false, false, pause, keep),
            build_expected(keep),
            "lost {lost}, pauses of {pause} ms"
        );
    }
}

#[test]
fn lost_messages_never_mismatch_a_response() {
    let variants = cross_product([(true, true), (false, true), (false, false)], [0, 150, 700].into_iter());
    for case @ (((handshake, pipelined), pause), lost) in cross_product(variants, 0..256) {
        if is_pipeline_start_captured(handshake, pipelined, lost & 1 == 0) {
            let exchanges = replay_four_transactions(handshake, pipelined, pause, |step| lost >> step & 1 == 0);
            assert!(has_no_mismatched_response(&exchanges), "{case:?}: {exchanges:?}");
        }
    }
}

#[test]
fn reordered_messages_never_mismatch_a_response() {
    let variants =
        cross_product(cross_product([true, false], [true, false].into_iter()), [0, 150, 300, 1000, 4000].into_iter());
    for case @ (((handshake, pipelined), pause), (late, by)) in
        cross_product(variants, cross_product(0..7, 1..8).into_iter())
    {
        if !is_pipeline_start_captured(handshake, pipelined, late != 0) {
            continue;
        }
        let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
        trace.add(web.connect().into_iter().filter(|_| handshake));
        let mut steps = build_steps(&mut web, pipelined);
        steps[late..=(late + by).min(7)].rotate_left(1);
        steps.into_iter().for_each(|(_, packets)| _ = trace.add(packets).advance_time(Duration::from_millis(pause)));
        let exchanges = replay_trace(trace.add(web.close())).format_transactions();
        assert!(has_no_mismatched_response(&exchanges), "{case:?}: {exchanges:?}");
    }
}

#[test]
fn one_lost_message_of_a_pipeline_costs_only_itself() {
    for (pause, lost) in cross_product([0, 150, 700], 0..8) {
        assert_eq!(
            replay_four_transactions(true, true, pause, |step| step != lost),
            build_expected(|step| step != lost),
            "lost {lost}, pauses of {pause} ms"
        );
    }
}

#[test]
fn a_gap_in_a_body_changes_nothing() {
    let body = "x".repeat(9000);
    let chunked = format!(
        "HTTP/1.1 201 X\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n",
        format!("3e8\r\n{}\r\n", &body[..1000]).repeat(9)
    );
    for (response, lost) in
        [build_response(201, &body), chunked].iter().flat_map(|response| (1..7).map(move |lost| (response, lost)))
    {
        let (mut trace, mut web) = open_connection();
        let request = build_post("/1", &body);
        for mut packets in [web.client(&request), web.server(response)] {
            packets.remove(lost);
            trace.add(packets);
        }
        trace.add(web.client(build_get("/2"))).add(web.server(build_response(202, ""))).add(web.close());
        let first = format!("201 {} {}", request.len(), response.len());
        assert_eq!(
            replay_trace(&trace).format_fields("http", "status request_bytes response_bytes"),
            [first.as_str(), "202 38 37"]
        );
    }
}

#[test]
fn a_body_whose_head_was_lost_yields_no_message() {
    for ((prefix, pause), handshake) in
        cross_product([("", 0), ("", 900), ("text\r\n\r\n", 0)], [true, false].into_iter())
    {
        let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
        trace.add(web.connect().into_iter().filter(|_| handshake));
        trace.add(web.client(build_get("/0"))).add(web.server(build_response(200, "")));
        let wait = Duration::from_millis(pause);
        let (request, response) = (
            build_post("/1", &(prefix.to_owned() + &build_get("/fake"))),
            build_response(202, &build_response(500, "")),
        );
        let head = |text: &str| text.find("\r\n\r\n").unwrap() + 4;
        trace
            .add(web.client_split(&request, &[head(&request)]).pop())
            .add(web.server(build_response(201, "")))
            .advance_time(wait);
        trace
            .add(web.client(build_get("/2")))
            .add(web.server_split(&response, &[head(&response)]).pop())
            .advance_time(wait);
        trace.add(web.client(build_get("/3"))).add(web.server(build_response(203, ""))).add(web.close());
        assert_eq!(
            replay_trace(&trace).format_transactions(),
            ["/0 200", "/2 -", "/3 203"],
            "{prefix:?}, {pause}, {handshake}"
        );
    }
}

#[test]
fn a_head_whose_end_is_lost_still_has_its_record() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client_split("GET /1 HTTP/1.1\r\nHost: a\r\nUser-Agent: long\r\n\r\n", &[35]).remove(0));
    trace.add(web.server_split(build_response(201, "body"), &[20]).remove(0));
    trace.add(web.client(build_get("/2"))).add(web.server(build_response(202, "")));
    assert_eq!(
        replay_trace(&trace).format_fields("http", "path host user_agent status"),
        ["/1 a - 201", "/2 example.com - 202"]
    );
}

#[test]
fn the_response_to_a_lost_head_request_has_no_body() {
    let (mut trace, mut web) = open_connection();
    web.client("HEAD /1 HTTP/1.1\r\n\r\n");
    trace.add(web.server("HTTP/1.1 201 X\r\nContent-Length: 9999\r\n\r\n"));
    trace.add(web.client(build_get("/2"))).add(web.server(build_response(202, "")));
    assert_eq!(replay_trace(&trace).format_transactions(), ["/2 202"]);
}

#[test]
fn a_lost_continue_is_not_a_lost_response() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client("PUT /1 HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"));
    web.server("HTTP/1.1 100 Continue\r\n\r\n");
    trace.add(web.client("body")).add(web.server(build_response(201, ""))).add(web.close());
    assert_eq!(replay_trace(&trace).format_transactions(), ["/1 201"]);
}

#[test]
fn capture_may_begin_at_any_packet() {
    let mut web = create_connection().segment_size(50);
    let mut packets = web.connect();
    let mut firsts = Vec::new();
    for number in 1..=3 {
        firsts.push(packets.len());
        packets.extend(web.client(build_post(&format!("/{number}"), &"b".repeat(120))));
        packets.extend(web.server(build_response(200 + 10 * number, &"r".repeat(400))));
    }
    for start in 0..packets.len() {
        let mut trace = TraceBuilder::new();
        trace.add(packets[start..].to_vec());
        let seen = (1..=3).filter(|number| firsts[number - 1] >= start);
        assert_eq!(
            replay_trace(&trace).format_transactions(),
            seen.map(|n| format!("/{n} {}", 200 + 10 * n)).collect::<Vec<_>>(),
            "from {start}"
        );
    }
}

#[test]
fn requests_seen_in_one_direction_are_written_while_the_connection_lasts() {
    let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
    trace.add(web.connect().remove(0));
    for path in ["/1", "/2"] {
        trace.add(web.client_split(build_post(path, &build_get("/fake")), &[3]));
        web.server(build_response(200, "body"));
        trace.add(web.ack(Side::Client));
    }
    assert_eq!(ReplayFixture::new().replay_and_idle(&trace, 6000).format_transactions(), ["/1 -", "/2 -"]);
}

#[test]
fn a_retransmission_fills_a_gap_that_was_never_acknowledged() {
    let (mut trace, mut web) = open_connection();
    let pieces = web.client_split(build_get("/1"), &[10]);
    trace
        .add(pieces[1].clone())
        .advance_time(Duration::from_secs(3))
        .add(pieces[0].clone())
        .add(web.server(build_response(200, "")));
    assert_eq!(replay_trace(&trace).format_fields("http", "host path status"), ["example.com /1 200"]);
}

#[test]
fn request_beyond_the_reorder_window_gets_no_other_response() {
    let (mut trace, mut web) = open_connection();
    let late = web.client(build_get("/1"));
    trace.add(web.server(build_response(201, "")));
    (0..20).for_each(|_| _ = trace.advance_time(Duration::from_millis(100)).add(web.ack(Side::Server)));
    trace.add(late).add(web.client(build_get("/2"))).add(web.server(build_response(202, "")));
    assert_eq!(replay_trace(&trace).format_transactions(), ["/1 -", "/2 202"]);
}

#[test]
fn a_short_snap_length_keeps_requests_statuses_and_sizes() {
    let (mut trace, mut web) = open_connection();
    for number in 1..=2 {
        trace
            .add(web.client(build_get(&format!("/{number}"))))
            .add(web.server(build_response(200 + number, &"x".repeat(3000))));
    }
    trace.add(web.close());
    let mut probe = ReplayFixture::new();
    for frame in trace.frames() {
        probe.process_frame(frame.time_ns, 1, &frame.bytes[..frame.bytes.len().min(80)], frame.bytes.len());
    }
    let (cut, whole) = (probe.finish(), replay_trace(&trace));
    for (record_type, fields) in
        [("http", "path status request_bytes response_bytes"), ("flow", "bytes_up bytes_down packets_down")]
    {
        assert_eq!(cut.format_fields(record_type, fields), whole.format_fields(record_type, fields));
    }
}
