//! Builds a capture step by step.

use std::time::Duration;

use crate::{Frame, Layer, Packet, pcap};

/// Packets in capture order, [`TraceBuilder::STEP`] apart unless the time is changed.
#[derive(Clone, Debug)]
pub struct TraceBuilder {
    frames: Vec<Frame>,
    layers: Vec<Layer>,
    now_ns: u64,
}

impl TraceBuilder {
    /// The time of the first packet: 2026-01-01T00:00:00Z.
    pub const START_NS: u64 = 1_767_225_600_000_000_000;
    pub const STEP: Duration = Duration::from_micros(10);

    pub fn new() -> Self {
        Self::with_layers([])
    }

    /// A trace whose every packet is wrapped in `layers`, outermost first.
    pub fn with_layers(layers: impl Into<Vec<Layer>>) -> Self {
        Self { frames: Vec::new(), layers: layers.into(), now_ns: Self::START_NS }
    }

    /// Captures one packet or several.
    pub fn add(&mut self, packets: impl IntoIterator<Item = Packet>) -> &mut Self {
        for packet in packets {
            self.frames.push(Frame { time_ns: self.now_ns, bytes: packet.encapsulate(&self.layers).frame() });
            self.advance_time(Self::STEP);
        }
        self
    }

    pub fn advance_time(&mut self, duration: Duration) -> &mut Self {
        self.set_time(self.now_ns + duration.as_nanos() as u64)
    }

    /// Sets the time of the next packet, forward or back.
    pub fn set_time(&mut self, time_ns: u64) -> &mut Self {
        self.now_ns = time_ns;
        self
    }

    /// The time that the next packet will have.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The trace as a pcap file.
    pub fn to_pcap(&self) -> Vec<u8> {
        pcap::encode_file(&self.frames)
    }
}

impl Default for TraceBuilder {
    fn default() -> Self {
        Self::new()
    }
}
