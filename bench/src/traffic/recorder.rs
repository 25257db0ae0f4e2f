//! Assigns timestamps to generated packets, and counts them in the expected records.

use std::collections::VecDeque;
use std::net::SocketAddr;

use tapline_record::{JsonEncoder, Record, RecordType, Timestamp};

use super::{Media, Profile, TrafficConfig};
use crate::{Frame, Layer, Packet, TraceBuilder};

const MINUTE_NS: u64 = 60_000_000_000;

pub(super) struct Recorder {
    pub random: fastrand::Rng,
    pub frames: VecDeque<Frame>,
    now_ns: u64,
    tick_ns: u64,
    media: Option<Media>,
    encoder: JsonEncoder,
    expected_json: Vec<u8>,
}

/// A flow's packets in the present minute, by sender.
#[derive(Clone, Copy, Default)]
pub(super) struct FlowCounters {
    first_time: Timestamp,
    packets: [u32; 2],
    bytes: [u32; 2],
}

impl Recorder {
    pub fn new(config: TrafficConfig) -> Self {
        let tick_ns = match config.profile {
            Profile::Requests => 2000,
            profile if profile.is_operator() => 500,
            _ => 1000,
        };
        // A new minute begins half way through even a short capture, so that some flows straddle it. On an operator's
        // link that would double the `flow` records of a capture that lasts seconds, so it begins after the last packet.
        let lead_packets = if config.profile.is_operator() { 2 * config.packets } else { config.packets / 2 };
        let lead_ns = lead_packets.saturating_mul(tick_ns).min(MINUTE_NS);
        Self {
            random: fastrand::Rng::with_seed(config.seed),
            frames: VecDeque::new(),
            now_ns: TraceBuilder::START_NS + MINUTE_NS - lead_ns,
            tick_ns,
            media: None,
            encoder: JsonEncoder::default(),
            expected_json: Vec::new(),
        }
    }

    pub fn enable_expected_records(&mut self, media: Media) {
        self.media = Some(media);
    }

    pub fn take_expected_records(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.expected_json)
    }

    pub fn keeps_media(&self) -> bool {
        self.media == Some(Media::Kept)
    }

    /// The time of the next packet.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_nanos(self.now_ns)
    }

    pub fn advance_to_millisecond(&mut self) {
        self.now_ns = self.now_ns.next_multiple_of(1_000_000);
    }

    pub fn expect(&mut self, record: &Record<'_>) {
        if self.media.is_some() {
            self.encoder.encode(record, &mut self.expected_json);
            self.expected_json.push(b'\n');
        }
    }

    /// Captures an IP packet inside `layers`, and counts it for the flow that `flow` describes.
    pub fn capture<'a>(
        &mut self,
        packet: Packet,
        layers: &[Layer],
        counters: &mut FlowCounters,
        flow: impl Fn() -> Record<'a>,
    ) {
        if counters.first_time.micros() * 1000 / MINUTE_NS != self.now_ns / MINUTE_NS {
            self.flush_flow(counters, flow);
            counters.first_time = self.now();
        }
        counters.packets[packet.from as usize] += 1;
        counters.bytes[packet.from as usize] += packet.bytes.len() as u32;
        self.frames.push_back(Frame { time_ns: self.now_ns, bytes: packet.encapsulate(layers).frame() });
        self.now_ns += self.tick_ns;
    }

    /// Expects the flow record for what has been counted.
    pub fn flush_flow<'a>(&mut self, counters: &mut FlowCounters, flow: impl Fn() -> Record<'a>) {
        let FlowCounters { first_time, packets, bytes } = std::mem::take(counters);
        if packets != [0, 0] && self.media.is_some() {
            let [packets_up, packets_down] = packets.map(|count| Some(count.into()));
            let [bytes_up, bytes_down] = bytes.map(|count| Some(count.into()));
            self.expect(&Record { time: first_time, packets_up, packets_down, bytes_up, bytes_down, ..flow() });
        }
    }
}

/// A record with only a client and a server.
pub(super) fn create_record<'a>(record_type: RecordType, [client, server]: [SocketAddr; 2]) -> Record<'a> {
    Record {
        client_ip: Some(client.ip()),
        client_port: Some(client.port()),
        server_ip: Some(server.ip()),
        server_port: Some(server.port()),
        ..Record::new(record_type, Timestamp::ZERO)
    }
}
