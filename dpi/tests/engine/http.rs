//! HTTP when no packet is lost.

use std::time::Duration;

use tapline_bench::{Side, Tcp, TraceBuilder};
use tapline_dpi::Limit;

use crate::fixture::*;

fn replay_transaction(request: impl AsRef<[u8]>, response: impl AsRef<[u8]>) -> ReplayOutput {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client(request)).add(web.server(response)).add(web.close());
    replay_trace(&trace)
}

#[test]
fn a_request_has_all_its_fields_and_no_secret() {
    let request = "GET http://ann:pw1@WWW.Example.co.uk.:8080/a/b;s=1?q HTTP/1.1\r\nHost: other\r\nCookie: pw2\r\n\
                   Authorization: pw3\r\nuser-agent:  Agent/1 \r\nReferer: https://ann:pw4@r.example/p?pw5\r\n\r\n";
    let response = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 3\r\n\r\npw6";
    let output = replay_transaction(request, response);
    assert_eq!(
        output.format_fields("http", "client_ip client_port server_ip server_port method host domain path query"),
        ["10.0.0.1 40000 192.0.2.1 80 GET www.example.co.uk example.co.uk /a/b ;s=1?q"]
    );
    assert_eq!(
        output.format_fields("http", "status content_type user_agent referer request_bytes response_bytes"),
        [format!("200 text/html Agent/1 https://r.example/p {} {}", request.len(), response.len())]
    );
    assert!(!format!("{:?}", output.records).contains("pw"));
}

#[test]
fn irregular_heads_are_read() {
    let output = replay_transaction(
        b"\r\nm-SEARCH  /caf\xe9 x HTTP/1.0\nno colon\nUser-Agent: a\n\tb\xff\nHost : h\n\n",
        "HTTP/1.0 404\n\nbody",
    );
    assert_eq!(
        output.format_fields("http", "method path user_agent host status"),
        ["m-SEARCH /caf\u{fffd} x a b\u{fffd} h 404"]
    );
}

#[test]
fn maximum_head_is_parsed_and_a_larger_one_is_truncated() {
    let head = |size: usize| {
        let headers: String = (0..254).map(|index| format!("X{index}: v\r\n")).collect();
        let head = format!("GET /big HTTP/1.1\r\n{headers}Pad: \r\nHost: last\r\n\r\n");
        head.replace("Pad: ", &format!("Pad: {}", "p".repeat(size - head.len())))
    };
    assert_eq!(
        replay_transaction(head(65_536), build_response(200, "")).format_fields("http", "host status"),
        ["last 200"]
    );
    let cut = replay_transaction(head(70_000), build_response(200, ""));
    assert_eq!(
        (cut.format_fields("http", "path host status"), cut.counters.limits[Limit::HeadSize]),
        (vec!["/big - 200".into()], 1)
    );
}

#[test]
fn bodiless_responses_do_not_consume_the_next_response() {
    let requests =
        ["HEAD /1 HTTP/1.1\r\n\r\n".into(), build_get("/2"), build_get("/3"), build_post("/4", "x"), build_get("/5")];
    let bodiless = |status| format!("HTTP/1.1 {status} X\r\nContent-Length: 500\r\n\r\n");
    let responses = [
        bodiless(200),
        bodiless(204),
        bodiless(304),
        bodiless(100),
        bodiless(103),
        build_response(201, "a"),
        build_response(202, ""),
    ];
    assert_eq!(
        replay_transaction(requests.concat(), responses.concat()).format_transactions(),
        ["/1 200", "/2 204", "/3 304", "/4 201", "/5 202"]
    );
}

#[test]
fn text_inside_a_body_is_no_message() {
    let (fake_request, fake_response) = (build_get("/fake"), build_response(500, ""));
    let chunked = |text: &str| {
        format!("Transfer-Encoding: gzip, Chunked\r\n\r\n{:X};a=b\r\n{text}\r\n0\r\nT: v\r\n\r\n", text.len())
    };
    let requests = build_post("/1", &fake_request)
        + "PUT /2 HTTP/1.1\r\nContent-Length: 1\r\n"
        + &chunked(&fake_request)
        + &build_get("/3");
    let last = format!("HTTP/1.1 203 X\r\n\r\n{fake_response}");
    let output = replay_transaction(
        requests,
        build_response(201, &fake_response) + "HTTP/1.1 202 X\r\n" + &chunked(&fake_response) + &last,
    );
    assert_eq!(output.format_transactions(), ["/1 201", "/2 202", "/3 203"]);
    assert_eq!(output.format_fields("http", "response_bytes")[2], last.len().to_string());
}

#[test]
fn nothing_after_an_upgrade_is_read() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client(build_get("/socket"))).add(web.server("HTTP/1.1 101 Switching\r\n\r\n"));
    trace.add(web.client(build_get("/frame"))).add(web.server(build_response(200, "")));
    assert_eq!(replay_trace(&trace).format_transactions(), ["/socket 101"]);
}

#[test]
fn an_aborted_download_has_the_bytes_that_were_sent() {
    let (mut trace, mut web) = open_connection();
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n{}", "x".repeat(5000));
    trace.add(web.client(build_get("/"))).add(web.server(&response)).add(web.reset(Side::Client));
    assert_eq!(
        ReplayFixture::new().replay_and_idle(&trace, 1600).format_fields("http", "status response_bytes"),
        [format!("200 {}", response.len())]
    );
}

#[test]
fn a_port_is_used_again_with_or_without_a_close() {
    let mut trace = TraceBuilder::new();
    for (path, first, closes) in
        [("/1", 5000, true), ("/2", 4000, false), ("/3", u32::MAX - 9, true), ("/4", u32::MAX - 9, true)]
    {
        let mut web = create_connection().starting_at(first, first);
        trace.advance_time(Duration::from_millis(if path == "/4" { 400 } else { 2 }));
        trace.add(web.connect()).add(web.client(build_get(path))).add(web.server(build_response(200, "body")));
        if closes {
            trace.add(web.close());
        }
    }
    let output = replay_trace(&trace);
    assert_eq!(output.format_transactions(), ["/1 200", "/2 200", "/3 200", "/4 200"]);
    assert_eq!(output.filter_by_type("flow").count(), 4);
}

#[test]
fn a_port_is_used_again_and_the_handshake_is_missed() {
    for (closes, start) in [(false, 3_000_000_000), (true, 3_000_000_000), (true, 9_000_000), (true, 10)] {
        let (mut trace, mut first) = open_connection();
        let request = first.client(build_get("/1"));
        trace.add(request.clone()).add(first.server(build_response(201, "")));
        trace.add(first.close().into_iter().filter(|_| closes)).advance_time(Duration::from_secs(1)).add(request);
        let mut second = create_connection().starting_at(start, 2_000_000_000);
        second.connect();
        trace.add(second.client(build_get("/2"))).add(second.server(build_response(202, "")));
        assert_eq!(replay_trace(&trace).format_transactions(), ["/1 201", "/2 202"], "{closes}, {start}");
    }
}

#[test]
fn a_capture_played_in_a_loop_gives_its_records_each_time() {
    let mut trace = TraceBuilder::new();
    for mut web in [create_connection(), create_connection()] {
        trace
            .add(web.connect())
            .add(web.client(build_get("/")))
            .add(web.server(build_response(200, "")))
            .advance_time(Duration::from_secs(1));
    }
    assert_eq!(replay_trace(&trace).format_transactions(), ["/ 200"; 2]);
}

#[test]
fn a_request_in_a_syn_counts_once_when_both_are_sent_again() {
    let (mut trace, mut again) = (TraceBuilder::new(), create_connection());
    let handshake = again.connect();
    trace.add(create_connection().segment(Side::Client, Tcp::SYN, build_get("/").as_bytes())).add(handshake[1].clone());
    trace
        .advance_time(Duration::from_secs(1))
        .add(handshake)
        .add(again.client(build_get("/")))
        .add(again.server(build_response(200, "")));
    assert_eq!(replay_trace(&trace).format_transactions(), ["/ 200"]);
}

#[test]
fn a_length_counts_after_any_number_of_headers() {
    for ending in ["\r\n", "\n"] {
        let (mut trace, mut web) = open_connection();
        let filler = format!("X: y{ending}").repeat(3000);
        trace.add(web.client(format!("POST /1 HTTP/1.1\r\n{filler}Content-Length: 3\r\n\r\nabc{}", build_get("/2"))));
        assert_eq!(replay_trace(&trace).format_fields("http", "method path"), ["POST /1", "GET /2"]);
    }
}

#[test]
fn a_body_that_was_refused_is_sent_or_not() {
    let head = "PUT /1 HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 900\r\n\r\n";
    for body in [String::new(), "x".repeat(900)] {
        let (mut trace, mut web) = open_connection();
        trace.add(web.client(head)).add(web.server(build_response(417, ""))).add(web.client(&body));
        trace.add(web.client(build_get("/2"))).add(web.server(build_response(202, ""))).add(web.close());
        let first = format!("/1 417 {}", head.len() + body.len());
        assert_eq!(
            replay_trace(&trace).format_fields("http", "path status request_bytes"),
            [first.as_str(), "/2 202 38"]
        );
    }
}

#[test]
fn a_finished_record_does_not_wait_for_the_close() {
    for handshake in [true, false] {
        let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
        trace.add(web.connect().into_iter().filter(|_| handshake));
        trace
            .add(web.client(build_get("/")))
            .advance_time(Duration::from_millis(30))
            .add(web.server(build_response(200, "body")));
        let output = ReplayFixture::new().replay_and_idle(&trace, 1500);
        assert_eq!(output.format_transactions(), ["/ 200"]);
        assert!((30_000..31_000).contains(&output.records[0]["latency_us"].as_u64().unwrap()));
    }
}

#[test]
fn late_response_to_an_expired_request_is_not_matched_to_the_next() {
    let (mut trace, mut web) = open_connection();
    trace.add(web.client(build_get("/slow")));
    for _ in 0..80 {
        trace.advance_time(Duration::from_secs(4)).add(web.ack(Side::Client));
    }
    trace
        .add(web.client(build_get("/next")))
        .add(web.server(build_response(201, "")))
        .add(web.server(build_response(202, "")));
    assert_eq!(replay_trace(&trace).format_transactions(), ["/slow -", "/next 202"]);
}

#[test]
fn client_is_the_requester_regardless_of_ports() {
    let (mut trace, mut web) = (TraceBuilder::new(), Tcp::new("[2001:db8::1]:443", "[2001:db8::2]:50000"));
    web.connect();
    trace.add(web.client(build_get("/"))).add(web.server(build_response(200, "")));
    let output = replay_trace(&trace);
    assert_eq!(output.format_fields("http", "client_ip client_port status"), ["2001:db8::1 443 200"]);
    assert_eq!(output.format_fields("flow", "client_ip client_port host"), ["2001:db8::1 443 example.com"]);
}
