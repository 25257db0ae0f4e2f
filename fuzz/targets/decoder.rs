//! Link types, tunnels and IP headers. The input is a 16-bit link type and a frame, decoded complete and truncated.

#![no_main]

use tapline_dpi::{Packet, PacketBatch, PacketSink};
use tapline_fuzz::probe::create_config;
use tapline_fuzz::signalling::START;
use tapline_net::{Frame, TunnelHeader};

/// Diverts every packet, as the hand-off to another worker does.
#[derive(Default)]
struct HandOff(PacketBatch);

impl PacketSink for HandOff {
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        self.0.push(packet, tunnels);
        true
    }

    fn process(&mut self, _: &[Packet<'_>], _: &[TunnelHeader]) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((link, bytes)) = input.split_first_chunk() else { return };
    let frames = [0, 1400].map(|missing_len| Frame {
        time_ns: START.micros() * 1000,
        link: u16::from_be_bytes(*link),
        bytes,
        wire_len: bytes.len() as u32 + missing_len,
    });
    let (mut decoder, mut hand_off) = (create_config().create_decoder(), HandOff::default());
    decoder.decode_frames(frames, &mut hand_off);
    assert_eq!(hand_off.0.packets().count() as u64 + decoder.counters().dropped.total(), 2);
});
