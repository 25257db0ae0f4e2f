//! Irregular starts of a TCP connection.

use tapline_bench::TraceBuilder;
use tapline_bench::message::tls::ClientHello;

use crate::fixture::*;

#[test]
fn client_selects_one_of_two_syn_acks() {
    for other_sequence in [10, 4_000_000, 6_000_000, 3_000_000_000] {
        for (position, has_syn) in [(1, true), (2, true), (3, true), (1, false), (2, false)] {
            let mut web = create_connection().starting_at(1000, 5_000_000);
            let mut handshake = web.connect();
            handshake.insert(position, create_connection().starting_at(1000, other_sequence).connect().remove(1));
            let mut trace = TraceBuilder::new();
            trace.add(handshake.into_iter().skip(usize::from(!has_syn)));
            for (path, status) in [("/a", 200), ("/b", 404)] {
                trace.add(web.client(build_get(path))).add(web.server(build_response(status, "body")));
            }
            let output = replay_trace(trace.add(web.close()));
            let case = (other_sequence, position, has_syn);
            assert_eq!(output.format_transactions(), ["/a 200", "/b 404"], "{case:?}");
            assert_eq!(output.filter_by_type("flow").count(), 1, "{case:?}");
        }
    }
}

#[test]
fn proxy_header_is_skipped_at_any_segment_boundary() {
    let version_2 = [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x01\x00"[..], &[b'\n'; 256]].concat();
    let headers = [b"PROXY TCP4 192.0.2.7 192.0.2.8 5 443\r\n".to_vec(), b"PROXY UNKNOWN\r\n".to_vec(), version_2];
    let messages = [("tls", ClientHello::to("example.com").record()), ("http", build_get("/").into_bytes())];
    for header in &headers {
        for (record_type, message) in &messages {
            let bytes = [&header[..], message].concat();
            for (boundary, has_handshake) in [13, 14, header.len(), header.len() + 2, bytes.len()]
                .into_iter()
                .flat_map(|boundary| [(boundary, true), (boundary, false)])
            {
                let (mut trace, mut web) = (TraceBuilder::new(), create_connection());
                trace
                    .add(web.connect().into_iter().filter(|_| has_handshake))
                    .add(web.client_split(&bytes, &[boundary]));
                let records = replay_trace(&trace).format_fields(record_type, "host client_ip");
                assert_eq!(records, ["example.com 10.0.0.1"], "{}, {boundary}, {has_handshake}", header.escape_ascii());
            }
        }
    }
}
