//! Cleartext HTTP/2, and the service requests of a 5G core in either version.

use tapline_bench::message::gtp::{Session, TunnelEnd};
use tapline_bench::message::http2::*;
use tapline_bench::message::pfcp::N4Session;
use tapline_bench::message::sbi::ServiceRequest;
use tapline_bench::{Family, Layer, Tcp, TraceBuilder, Tunnel, Udp};

use crate::fixture::{create_connection, open_connection, replay_trace};

fn build_request(stream_id: u32, path: &str) -> Vec<u8> {
    encode_message(stream_id, &[(":method", "GET"), (":authority", "A.example:80"), (":path", path)], b"")
}

fn build_response(stream_id: u32, status: &str) -> Vec<u8> {
    encode_message(stream_id, &[(":status", status)], b"body")
}

fn list_requests(trace: &TraceBuilder) -> Vec<String> {
    replay_trace(trace).format_sorted("http", "path status")
}

#[test]
fn interleaved_streams_give_the_same_records_however_they_are_segmented() {
    let [client_preface, server_preface] = encode_prefaces();
    let block = encode_fields(&[(":method", "POST"), (":path", "/b?secret"), ("user-agent", "grpc")]);
    let requests = [
        client_preface,
        build_request(1, "/a"),
        encode_frame(HEADERS, PADDED, 3, &[&[2], &block[..9], &[0, 0]].concat()),
        encode_frame(CONTINUATION, END_HEADERS, 3, &block[9..]),
        encode_frame(DATA, END_STREAM, 3, &[0; 50]),
        build_request(5, "/reset"),
        encode_frame(RST_STREAM, 0, 5, &[0, 0, 0, 8]),
    ]
    .concat();
    let promise = [&[0, 0, 0, 2][..], &encode_fields(&[(":method", "GET"), (":path", "/pushed"), (":status", "404")])];
    let responses = [
        server_preface,
        encode_frame(HEADERS, END_HEADERS, 3, &encode_fields(&[(":status", "100")])),
        encode_frame(PUSH_PROMISE, END_HEADERS, 1, &promise.concat()),
        // The newest entry of the table, which the promise added.
        encode_frame(HEADERS, END_HEADERS | END_STREAM, 3, &[0xbe]),
        build_response(2, "200"),
        build_response(1, "200"),
    ]
    .concat();
    let mut random = fastrand::Rng::with_seed(1);
    for split_count in 0..40 {
        let mut split = |bytes: &[u8]| Vec::from_iter((0..split_count).map(|_| random.usize(9..bytes.len())));
        let (mut trace, mut tcp) = open_connection();
        trace.add(tcp.client_split(&requests, &split(&requests))).add(tcp.server_split(&responses, &split(&responses)));
        assert_eq!(list_requests(&trace), ["/a 200", "/b 404", "/reset -"]);
        let sizes = format!("/a a.example {} {}", build_request(1, "/a").len(), build_response(1, "200").len());
        assert_eq!(replay_trace(&trace).format_sorted("http", "path host request_bytes response_bytes")[0], sizes);
    }
}

#[test]
fn upgrade_is_one_record_and_later_streams_have_their_own() {
    let ((mut trace, mut tcp), [client_preface, server_preface]) = (open_connection(), encode_prefaces());
    trace.add(tcp.client("GET /first HTTP/1.1\r\nHost: a.example\r\nUpgrade: h2c\r\n\r\n"));
    let switch = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n".to_vec();
    trace.add(tcp.server([switch, server_preface, build_response(1, "200")].concat()));
    trace
        .add(tcp.client([client_preface, build_request(3, "/second")].concat()))
        .add(tcp.server(build_response(3, "404")));
    assert_eq!(list_requests(&trace), ["/first 101", "/second 404"]);
}

#[test]
fn parsing_resumes_mid_connection_and_after_a_gap_without_using_a_stale_table() {
    let (mut trace, mut tcp) = (TraceBuilder::new(), create_connection());
    trace.add(tcp.client(build_request(101, "/a"))).add(tcp.server(build_response(101, "200")));
    let _lost = tcp.client(build_request(103, "/lost"));
    trace.add(tcp.server(build_response(103, "500")));
    // GET, with the path of the lost request.
    trace.add(tcp.client(encode_frame(HEADERS, END_HEADERS | END_STREAM, 105, &[0x82, 0xbe])));
    trace.add(tcp.server(build_response(105, "304")));
    trace.add(tcp.client(build_request(107, "/b"))).add(tcp.server(build_response(107, "201")));
    assert_eq!(list_requests(&trace), ["- 304", "/a 200", "/b 201"]);
}

#[test]
fn service_request_names_a_pfcp_session_unless_it_is_in_an_access_link() {
    let [access, core] = [30, 20].map(|host| TunnelEnd { address: [192, 0, 2, host].into(), teid: 1 });
    let [imsi, msisdn, imei] = ["001010000000001", "49171", "3534567800000001"].map(String::from);
    let (address, prefix) = ([10, 45, 0, 2].into(), "2001:db8:1::".parse().unwrap());
    let subscriber = Session { imsi, msisdn, imei, apn: "internet", cell: 1, address, prefix, access, core };
    let request = ServiceRequest::transfer_accept(&subscriber, true);
    let head = format!("POST {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", request.path).into_bytes();
    let chunks = request.body.chunks(100).chain([&[][..]]);
    let chunks = chunks.flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    let http2 = [encode_prefaces()[0].clone(), request.encode_http2(1)].concat();
    for bytes in [request.encode_http1(), head.into_iter().chain(chunks).collect(), http2] {
        for (layers, expected) in [(&[][..], "001010000000001"), (&[Layer::Tunnel(Family::V4, Tunnel::GtpU)], "-")] {
            let (mut trace, mut n4) = (TraceBuilder::new(), Udp::new("192.0.2.10:8805", "192.0.2.20:8805"));
            let [establishment, response] = N4Session::new(&subscriber, [192, 0, 2, 10].into()).establish(1);
            trace.add(n4.client(establishment)).add(n4.server(response));
            let mut tcp = Tcp::new("192.0.2.10:40000", "192.0.2.12:7777").segment_size(70);
            trace
                .add([tcp.connect(), tcp.client(&bytes)].concat().into_iter().map(|packet| packet.encapsulate(layers)));
            trace.add(Udp::new("10.45.0.2:5000", "198.51.100.1:9").client("x"));
            let flows = replay_trace(&trace).format_sorted("flow", "client_ip subscriber");
            assert_eq!(flows[0], format!("10.45.0.2 {expected}"), "{}", bytes.escape_ascii());
        }
    }
}
