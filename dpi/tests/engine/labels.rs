//! `application`, `resolved_host`, and the `host` of a QUIC connection that changes its port.

use std::time::Duration;

use tapline_bench::message::dns;
use tapline_bench::message::quic::{Long, Sender, Version};
use tapline_bench::message::radius::Accounting;
use tapline_bench::message::tls::ClientHello;
use tapline_bench::{Layer, Packet, Side, Tcp, TraceBuilder, Tunnel, Udp};
use tapline_record::RecordType;

use crate::fixture::*;

/// Returns a query and its response, which has a CNAME and the address 192.0.2.7.
fn resolve_name(client: &str, name: &str) -> [Packet; 2] {
    let (mut socket, query) =
        (Udp::new(format!("{client}:30000").as_str(), "192.0.2.53:53"), dns::query(1, name, dns::A));
    [socket.client(&query), socket.server(dns::response(&query, dns::NOERROR, &["cdn.example", "192.0.2.7"]))]
}

fn send_datagram(client: &str, server_port: u16) -> Packet {
    Udp::new(format!("{client}:40000").as_str(), format!("192.0.2.7:{server_port}").as_str()).client([0; 30])
}

/// Returns the fields of the flows that [`send_datagram`] starts.
fn format_flows(output: &ReplayOutput, fields: &str) -> Vec<String> {
    let lines = output.format_sorted("flow", &format!("client_port server_port {fields}"));
    lines.iter().filter_map(|line| line.strip_prefix("40000 ")).map(String::from).collect()
}

#[test]
fn application_is_the_first_protocol_that_a_parser_or_detector_finds() {
    let mut trace = TraceBuilder::new();
    let connect = |port: u16| Tcp::new("10.0.0.1:40000", format!("192.0.2.1:{port}").as_str());
    let (mut web, mut secure, mut mail, mut shell, mut unknown) =
        (connect(1), connect(2), connect(3), connect(4), connect(22));
    let hello = ClientHello::to("a.example").record();
    trace.add([web.connect(), web.client_split(build_get("/"), &[2])].concat());
    trace.add([secure.connect(), secure.client_split(&hello, &[1])].concat());
    trace.add([mail.connect(), mail.server("220 a\r\n"), mail.client("EHLO b\r\n"), mail.client(&hello)].concat());
    trace.add(shell.server("SSH-2.0-a\r\n")).add([unknown.connect(), unknown.client([7; 50])].concat());
    trace.add(Packet::ip(Side::Client, 1, ["10.0.0.1", "192.0.2.1"].map(|ip| ip.parse().unwrap()), 50, &[&[9; 40]]));
    assert_eq!(
        replay_trace(&trace).format_sorted("flow", "server_port application"),
        ["- ipsec", "1 http", "2 tls", "22 -", "3 smtp", "4 ssh"]
    );
}

#[test]
fn application_stays_for_every_minute_and_not_for_the_next_connection() {
    let (mut trace, mut socket) = (TraceBuilder::new(), Udp::new("10.0.0.1:40000", "192.0.2.1:9"));
    trace.add(socket.client("M-SEARCH * HTTP/1.1\r\n\r\n"));
    for _ in 0..3 {
        trace.advance_time(Duration::from_secs(40)).add(socket.client([0; 9]));
    }
    // The clock advances by at most five seconds for each packet.
    for _ in 0..20 {
        trace.advance_time(Duration::from_secs(4)).add(Udp::new("10.0.0.2:1", "192.0.2.1:2").client([0]));
    }
    let lines = format_flows(&replay_trace(trace.add(socket.client([0; 9]))), "application");
    assert!(lines.len() >= 4 && lines[0] == "9 -" && lines[1..].iter().all(|line| line == "9 ssdp"), "{lines:?}");
}

#[test]
fn resolved_host_is_the_clients_own_latest_earlier_question() {
    let mut trace = TraceBuilder::new();
    trace.add(send_datagram("10.0.0.1", 1)).add(resolve_name("10.0.0.1", "old.example"));
    trace.add(resolve_name("10.0.0.1", "www.netflix.com")).add(resolve_name("10.0.0.2", "other.example"));
    trace.add(send_datagram("10.0.0.1", 2)).add(send_datagram("10.0.0.3", 3));
    trace.add(Tcp::new("10.0.0.1:40000", "192.0.2.7:4").client(build_get("/")));
    trace.add(resolve_name("10.0.0.1", "later.example"));
    let mut config = create_config();
    config.engine.record_types = [RecordType::Flow].into_iter().collect();
    assert_eq!(
        format_flows(
            &ReplayFixture::with_config(&config).process_trace(&trace).finish(),
            "resolved_host service domain"
        ),
        ["1 - - -", "2 www.netflix.com Netflix -", "3 - - -", "4 - - example.com"]
    );
}

#[test]
fn resolved_host_does_not_pass_to_the_next_holder_of_the_address() {
    for first_user in [Some("ann"), None] {
        let mut trace = TraceBuilder::new();
        first_user.into_iter().for_each(|user| send_accounting(&mut trace, Accounting::start(user, "10.0.0.1")));
        trace.add(resolve_name("10.0.0.1", "a.example")).add(send_datagram("10.0.0.1", 1));
        send_accounting(trace.advance_time(Duration::from_secs(20)), Accounting::start("bob", "10.0.0.1"));
        trace.advance_time(Duration::from_secs(3)).add([1, 2].map(|port| send_datagram("10.0.0.1", port)));
        let first = format!("1 {} a.example", first_user.unwrap_or("-"));
        assert_eq!(format_flows(&replay_trace(&trace), "subscriber resolved_host"), [&first, "1 bob -", "2 bob -"]);
    }
}

#[test]
fn resolved_host_is_not_in_the_record_of_the_servers_subscriber() {
    let mut trace = TraceBuilder::new();
    send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
    send_accounting(&mut trace, Accounting::start("bob", "192.0.2.7"));
    trace.add(resolve_name("10.0.0.1", "a.example")).add(send_datagram("10.0.0.1", 1));
    assert_eq!(format_flows(&replay_trace(&trace), "subscriber resolved_host"), ["1 ann a.example", "1 bob -"]);
}

#[test]
fn resolved_host_stays_within_its_tunnel() {
    let gateways = ["198.51.100.1", "198.51.100.2"].map(|ip| ip.parse().unwrap());
    let wrap =
        |packet: Packet, teid| packet.encapsulate(&[Layer::Between(gateways, Tunnel::GtpUWithTeids([teid, teid + 1]))]);
    let mut trace = TraceBuilder::new();
    trace.add(resolve_name("10.0.0.1", "a.example").map(|packet| wrap(packet, 10)));
    trace.add([
        wrap(send_datagram("10.0.0.1", 1), 10),
        wrap(send_datagram("10.0.0.1", 2), 20),
        send_datagram("10.0.0.1", 3),
    ]);
    assert_eq!(format_flows(&replay_trace(&trace), "resolved_host"), ["1 a.example", "2 -", "3 -"]);
}

#[test]
fn quic_connection_keeps_its_host_when_the_port_changes() {
    let mut trace = TraceBuilder::new();
    let open_socket = |port: u16| Udp::new(format!("10.0.0.1:{port}").as_str(), "192.0.2.1:443");
    for (port, name, server_id) in [
        (1001, "a.example", &b"shared-prefix-a"[..]),
        (1002, "b.example", b"shared-prefix-b"),
        (1003, "c.example", b"four"),
    ] {
        let (mut socket, mut client) = (open_socket(port + 1000), Sender::client(Version::V1, name.as_bytes()));
        trace.add(client.hello(&ClientHello::to(name).handshake()).iter().map(|datagram| socket.client(datagram)));
        trace.add(socket.server(client.server(server_id).opaque(Long::Handshake, &[0; 40])));
    }
    let ids = [&b"shared-prefix-a"[..], b"shared-prefix-b", b"four", b"shared-prefix-x", b"shared-prefix-a"];
    for (port, id) in (3001..).zip(ids) {
        trace.add(open_socket(port).client([&[0x41], id, &[5; 30]].concat()));
    }
    assert_eq!(
        replay_trace(&trace).format_sorted("flow", "client_port host application")[3..],
        ["3001 a.example quic", "3002 b.example quic", "3003 c.example quic", "3004 - -", "3005 a.example quic"]
    );
}
