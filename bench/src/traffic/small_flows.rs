//! Very many flows of the smallest frames: the worst case for the flow table.

use std::net::SocketAddr;

use tapline_record::{Record, RecordType};

use super::TrafficConfig;
use super::connection::Transport;
use super::recorder::{FlowCounters, Recorder, create_record};
use super::sites::Site;
use super::subscribers::Subscribers;
use crate::{Family, Side, Tcp};

const PACKETS_PER_FLOW: u64 = 5;
/// With these payloads a frame has 64 bytes. A SYN has 62.
const TCP_PAYLOAD: usize = 10;
const UDP_PAYLOAD: usize = 22;

/// Every flow sends one packet a round, in a new order each time, so all of them are open throughout.
pub(super) struct SmallFlows {
    subscribers: Subscribers,
    flows: Vec<Flow>,
    flow_count: usize,
    round_count: u64,
    round: u64,
    order: Vec<u32>,
    order_index: usize,
}

struct Flow {
    subscriber: u32,
    ends: [SocketAddr; 2],
    transport: Transport,
    counters: FlowCounters,
}

impl SmallFlows {
    pub fn new(config: TrafficConfig) -> Self {
        let flow_count = config.scale(config.profile.full_size() / PACKETS_PER_FLOW).max(1);
        let (subscribers, round_count) = (Subscribers::new(config), (config.packets / flow_count as u64).max(1));
        let order = (0..flow_count as u32).collect();
        Self {
            subscribers,
            flows: Vec::with_capacity(flow_count),
            flow_count,
            round_count,
            round: 0,
            order,
            order_index: 0,
        }
    }

    /// Sends one packet. Returns false when the traffic has ended.
    pub fn advance(&mut self, recorder: &mut Recorder) -> bool {
        if self.subscribers.start_next_session(recorder) {
            return true;
        }
        if self.order_index == self.flow_count {
            (self.round, self.order_index) = (self.round + 1, 0);
            recorder.random.shuffle(&mut self.order);
        }
        if self.round >= self.round_count {
            return false;
        }
        if self.round == 0 {
            self.open_connection(recorder);
        }
        let Flow { subscriber, ends, transport, counters } = &mut self.flows[self.order[self.order_index] as usize];
        self.order_index += 1;

        let from = if self.round.is_multiple_of(2) { Side::Client } else { Side::Server };
        let (protocol, packet) = match (transport, self.round) {
            (Transport::Tcp(tcp), 0) => ("tcp", tcp.segment(from, Tcp::SYN, &[])),
            (Transport::Tcp(tcp), 1) => ("tcp", tcp.segment(from, Tcp::SYN | Tcp::ACK, &[])),
            (Transport::Tcp(tcp), _) => ("tcp", tcp.segment(from, Tcp::PSH | Tcp::ACK, &[0x01; TCP_PAYLOAD])),
            (Transport::Udp(udp), _) => ("udp", udp.send(from, &[0x01; UDP_PAYLOAD])),
        };
        let flow = || {
            let record = Record { protocol: Some(protocol), ..create_record(RecordType::Flow, *ends) };
            self.subscribers.attribute(*subscriber as usize, record)
        };
        recorder.capture(packet, &[], counters, flow);
        if self.round + 1 == self.round_count {
            recorder.flush_flow(counters, flow);
        }
        true
    }

    fn open_connection(&mut self, recorder: &mut Recorder) {
        let line = self.subscribers.acquire(&mut recorder.random);
        let client = line.socket(Family::V4);
        let server = SocketAddr::new(
            Site::pick(&mut recorder.random).address(Family::V4, false),
            recorder.random.u16(7700..7770),
        );
        let transport = Transport::new(recorder.random.bool(), [client, server], &mut recorder.random);
        let (subscriber, ends) = (line.subscriber as u32, [client, server]);
        self.flows.push(Flow { subscriber, ends, transport, counters: FlowCounters::default() });
    }
}
