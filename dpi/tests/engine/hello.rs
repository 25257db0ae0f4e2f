//! TLS and QUIC.

use fastrand::Rng;
use tapline_bench::message::quic::{self, Long, Sender, Version};
use tapline_bench::message::tls::{self, ClientHello};
use tapline_bench::{Side, TraceBuilder, Udp};

use crate::fixture::*;

fn build_large_hello(name: &str) -> ClientHello<'_> {
    ClientHello { post_quantum: true, ech: true, ..ClientHello::to(name) }
}

#[test]
fn a_hello_is_read_from_any_segments_and_records_in_any_order() {
    for seed in 0..200 {
        let (mut random, mut trace, mut web) = (Rng::with_seed(seed), TraceBuilder::new(), create_connection());
        let bytes = build_large_hello("Outer.Example.com").records([1, 7, 600, 16_000][random.usize(..4)]);
        let mut packets = web.connect();
        packets.extend(web.client_split(&bytes, &[random.usize(1..6), random.usize(40..bytes.len() - 40)]));
        packets.extend(web.server(tls::server_hello(1)));
        packets.extend(web.client(ClientHello::to("second.example").record()));
        random.shuffle(&mut packets[1..]);
        trace.add(packets);
        let output = replay_trace(&trace);
        assert_eq!(
            output.format_fields("tls", "host alpn ech client_port"),
            [r#"outer.example.com ["h2","http/1.1"] true 40000"#],
            "seed {seed}"
        );
        assert_eq!(output.format_fields("flow", "host domain"), ["outer.example.com example.com"], "seed {seed}");
    }
}

#[test]
fn a_hello_without_a_name_is_found_after_another_protocol() {
    let (mut trace, mut mail) = open_connection();
    trace.add(mail.server("220 ready\r\n")).add(mail.client("STARTTLS\r\n")).add(mail.server("220 go\r\n"));
    trace.add(mail.client(ClientHello::default().record()));
    assert_eq!(replay_trace(&trace).format_fields("tls", "host alpn ech"), ["- - -"]);
}

#[test]
fn a_tunnel_has_its_request_and_the_hello_inside() {
    let (mut trace, mut web) = open_connection();
    for response in [build_response(407, "who?"), "HTTP/1.1 200 OK\r\n\r\n".into()] {
        trace.add(web.client("CONNECT Inner.example:443 HTTP/1.1\r\nHost: other\r\n\r\n")).add(web.server(response));
    }
    trace.add(web.client(build_large_hello("inner.example").record())).add(web.server(tls::server_hello(1)));
    let output = replay_trace(&trace);
    assert_eq!(
        output.format_fields("http", "method host path status"),
        ["CONNECT inner.example - 407", "CONNECT inner.example - 200"]
    );
    assert_eq!(output.format_fields("tls", "host"), ["inner.example"]);
}

fn create_socket() -> Udp {
    Udp::new("10.0.0.1:40000", "192.0.2.1:4433")
}

#[test]
fn crypto_frames_come_in_any_order_over_several_initials() {
    for (seed, version) in (0..60).zip([Version::V1, Version::V2, Version::Draft29].into_iter().cycle()) {
        let (mut random, mut trace, mut socket) = (Rng::with_seed(seed), TraceBuilder::new(), create_socket());
        let (hello, mut client) = (build_large_hello("q.example").handshake(), Sender::client(version, b"chosen-id"));
        let mut frames: Vec<_> =
            hello.chunks(97).enumerate().map(|(index, part)| quic::crypto(97 * index, part)).collect();
        random.shuffle(&mut frames);
        let mut datagrams: Vec<_> =
            frames.chunks(6).map(|frames| client.initial(&frames.join(&[1u8, 0][..]))).collect();
        datagrams[0].extend(client.opaque(Long::ZeroRtt, &[0; 40]));
        datagrams.push(datagrams[1].clone());
        random.shuffle(&mut datagrams);
        trace.add(datagrams.iter().map(|datagram| socket.client(datagram)));
        assert_eq!(
            replay_trace(&trace).format_fields("quic", "host ech server_port"),
            ["q.example true 4433"],
            "seed {seed}"
        );
    }
}

#[test]
fn a_retry_is_one_connection_and_the_next_on_the_socket_is_another() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    let hello = build_large_hello("first.example").handshake();
    let mut client = Sender::client(Version::V1, b"first-id");
    trace.add(client.hello(&hello).iter().map(|datagram| socket.client(datagram)));
    trace.add(socket.server(client.server(b"retry-id").opaque(Long::Retry, &[7; 24])));
    let mut again = Sender { token: vec![7; 8], ..Sender::client(Version::V1, b"retry-id") };
    trace.add(again.hello(&hello).iter().map(|datagram| socket.client(datagram)));

    let hello = ClientHello { seed: 9, ..build_large_hello("second.example") }.handshake();
    let mut client = Sender::client(Version::V1, b"second-id");
    trace.add(socket.client(client.initial(&quic::crypto(0, &hello[..900]))));
    client.destination_id = b"changed".to_vec();
    trace.add(socket.client(client.initial(&quic::crypto(900, &hello[900..]))));
    assert_eq!(replay_trace(&trace).format_fields("quic", "host"), ["first.example", "second.example"]);
}

#[test]
fn connections_on_one_socket_count_once_each_however_their_initials_mix_and_repeat() {
    for seed in 0..100 {
        let (mut random, mut trace, mut socket) = (Rng::with_seed(seed), TraceBuilder::new(), create_socket());
        let names = &["a.example", "b.example", "c.example", "d.example"][..random.usize(2..5)];
        let mut datagrams = Vec::new();
        for (seed, name) in (0..).zip(names) {
            let hello = ClientHello { seed, ..build_large_hello(name) }.handshake();
            let side = if random.u8(..4) == 0 { Side::Server } else { Side::Client };
            let mut client = Sender::client(Version::V1, name.as_bytes());
            for _ in 0..random.usize(1..3) {
                datagrams.extend(client.hello(&hello).into_iter().map(|datagram| (side, datagram)));
            }
        }
        random.shuffle(&mut datagrams);
        trace.add(datagrams.iter().map(|(side, datagram)| socket.send(*side, datagram)));
        assert_eq!(replay_trace(&trace).format_sorted("quic", "host"), names, "seed {seed}");
    }
}

#[test]
fn an_abandoned_handshake_keeps_its_name_when_the_next_begins() {
    let (mut trace, mut socket) = (TraceBuilder::new(), create_socket());
    let mut hello = ClientHello::to("a.example").handshake();
    // Its length promises 256 bytes more.
    hello[2] += 1;
    let cut = quic::crypto(0, &hello);
    trace.add(socket.client(Sender::client(Version::V1, b"first-id").initial(&cut)));
    let hello = ClientHello { seed: 9, ..ClientHello::to("b.example") }.handshake();
    trace.add(socket.client(&Sender::client(Version::V1, b"second-id").hello(&hello)[0]));
    assert_eq!(replay_trace(&trace).format_sorted("quic", "host"), ["a.example", "b.example"]);
}
