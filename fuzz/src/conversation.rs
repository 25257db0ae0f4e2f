//! One connection with valid headers around the fuzzer's payloads. Control bytes select loss, reordering and truncation.

use std::time::Duration;

use tapline_bench::message::http2;
use tapline_bench::message::quic::{self, Version};
use tapline_bench::{Packet, Side, Tcp, Udp};

use crate::probe::Probe;
use crate::steps::{self, Step};

const CLIENT: &str = "10.0.0.1:40000";

/// Bit 0 of a control byte is the sender, bits 1 to 3 select the impairment, and bits 4 to 6 are for the transport.
pub fn replay_tcp(input: &[u8], server: &str) {
    replay_connection(input, server, Default::default());
}

pub fn replay_http2(input: &[u8]) {
    replay_connection(input, "192.0.2.1:80", http2::encode_prefaces());
}

fn replay_connection(input: &[u8], server: &str, [client_preface, server_preface]: [Vec<u8>; 2]) {
    let mut tcp = Tcp::new(CLIENT, server).starting_at(u32::MAX - 200, 7).segment_size(9000);
    let mid_connection = input.first().is_some_and(|control| control & 0x80 != 0);
    let handshake = if mid_connection {
        Vec::new()
    } else {
        [tcp.connect(), tcp.client(client_preface), tcp.server(server_preface)].concat()
    };
    replay_steps(input, handshake, |from, Step { control, bytes }| {
        let flags = match control >> 4 & 7 {
            4 => return tcp.clone().segment(from, Tcp::ACK, bytes),
            5 => Tcp::FIN | Tcp::ACK,
            6 => Tcp::RST,
            7 => Tcp::SYN,
            _ => Tcp::ACK,
        };
        tcp.segment(from, flags, bytes)
    });
}

pub fn replay_udp(input: &[u8], server: &str) {
    let mut udp = Udp::new(CLIENT, server);
    replay_steps(input, Vec::new(), |from, step| udp.send(from, step.bytes));
}

/// No mutation survives the protection of an Initial, so a step can request protection here.
pub fn replay_quic(input: &[u8]) {
    let (mut udp, mut sender) = (Udp::new(CLIENT, "192.0.2.1:443"), quic::Sender::client(Version::V1, b"first id"));
    replay_steps(input, Vec::new(), |from, Step { control, bytes }| {
        match control >> 4 & 7 {
            4 => sender.version = Version::V2,
            5 => sender.version = Version::Draft29,
            6 => sender.destination_id = b"other id".to_vec(),
            7 => sender = quic::Sender::client(sender.version, b"after a retry"),
            _ => {}
        }
        if control & steps::PROTECT == 0 { udp.send(from, bytes) } else { udp.send(from, &sender.initial(bytes)) }
    });
}

fn replay_steps(input: &[u8], handshake: Vec<Packet>, mut packet: impl FnMut(Side, Step<'_>) -> Packet) {
    Probe::run(|probe| {
        handshake.iter().for_each(|packet| probe.process_frame(&packet.frame(), 0));
        let mut delayed = Vec::new();
        for step in steps::read(input) {
            let frame = packet(if step.control & 1 == 0 { Side::Client } else { Side::Server }, step).frame();
            let mut missing_len = 0;
            match step.control >> 1 & 7 {
                1 => continue,
                2 => {
                    delayed.push(frame);
                    continue;
                }
                3 => delayed.push(frame.clone()),
                4 => missing_len = step.bytes.len() / 2,
                5 => probe.advance_time(Duration::from_millis(300)),
                6 => probe.advance_time(Duration::from_secs(40)),
                _ => {}
            }
            probe.process_frame(&frame[..frame.len() - missing_len], missing_len);
            delayed.drain(..).rev().for_each(|frame| probe.process_frame(&frame, 0));
        }
    });
}
