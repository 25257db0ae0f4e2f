//! DNS over UDP and TCP.

use tapline_bench::message::dns::{over_tcp, query, response};
use tapline_bench::{Packet, Side, Tcp, TraceBuilder, Udp};

use crate::fixture::*;

const FIELDS: &str = "host query_type rcode answers";

#[test]
fn each_query_has_its_own_response_or_none() {
    let (mut trace, mut socket) = (TraceBuilder::new(), Udp::new("10.0.0.1:40000", "192.0.2.1:53"));
    let queries =
        [query(1, "A.example", 1), query(1, "b.example", 28), query(2, "c.example", 65), query(3, "d.example", 999)];
    trace.add(socket.server(response(&queries[2], 3, &[])));
    trace.add([0, 1, 0, 2, 3].map(|index| socket.client(&queries[index])));
    trace.add(socket.server(response(&queries[1], 0, &["2001:db8::1"])));
    trace.add(socket.server(response(&queries[0], 0, &["cdn.example", "192.0.2.7"])));
    assert_eq!(
        ReplayFixture::new().replay_and_idle(&trace, 14_000).format_sorted("dns", FIELDS),
        [
            r#"a.example A NOERROR ["cdn.example","192.0.2.7"]"#,
            r#"b.example AAAA NOERROR ["2001:db8::1"]"#,
            "c.example HTTPS NXDOMAIN -",
            "d.example TYPE999 - -"
        ]
    );
}

#[test]
fn tcp_queries_are_parsed_at_any_segment_boundary() {
    let queries = [query(1, "a.example", 1), query(2, "b.example", 1)];
    let asked = queries.each_ref().map(|query| over_tcp(query)).concat();
    let answered =
        [over_tcp(&response(&queries[1], 2, &[])), over_tcp(&response(&queries[0], 0, &["192.0.2.7"]))].concat();
    for cut in 1..asked.len() {
        let (mut trace, mut stream) = (TraceBuilder::new(), Tcp::new("10.0.0.1:40000", "192.0.2.1:53"));
        trace
            .add(stream.connect())
            .add(stream.client_split(&asked, &[cut]).into_iter().rev())
            .add(stream.server_split(&answered, &[cut]));
        assert_eq!(
            replay_trace(&trace).format_sorted("dns", FIELDS),
            [r#"a.example A NOERROR ["192.0.2.7"]"#, "b.example A SERVFAIL -"]
        );
    }
}

#[test]
fn root_is_a_dot_and_icmp_quotes_and_pointer_loops_are_not_queries() {
    let (mut trace, mut socket) = (TraceBuilder::new(), Udp::new("10.0.0.1:40000", "192.0.2.1:53"));
    let header = [0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    trace.add(socket.client([&header[..], &[0, 0, 2, 0, 1]].concat()));
    trace.add(socket.client([&header[..], &[0xc0, 12, 0, 1, 0, 1]].concat()));
    let (quoted, ends) =
        (socket.client(query(5, "quoted.example", 1)), ["192.0.2.1", "10.0.0.1"].map(|ip| ip.parse().unwrap()));
    trace.add(Packet::ip(Side::Server, 1, ends, 1, &[&[3, 3, 0, 0, 0, 0, 0, 0], &quoted.bytes]));
    let output = replay_trace(&trace);
    assert_eq!(output.format_fields("dns", "host query_type"), [". NS"]);
    assert_eq!(output.format_sorted("flow", "protocol client_port"), ["icmp -", "udp 40000"]);
}
