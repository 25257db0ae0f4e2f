//! An operator's link: too many subscribers and TLS connections for the cache, and no two successive packets of one
//! connection.

use std::net::SocketAddr;

use fastrand::Rng;
use tapline_record::{List, Record, RecordType};

use super::recorder::{FlowCounters, Recorder, create_record};
use super::sites::Site;
use super::subscribers::{SubscriberLine, Subscribers};
use super::{Profile, TrafficConfig};
use crate::Side::{Client, Server};
use crate::message::tls::{self, ClientHello};
use crate::{Family, Packet, Tcp};

const DOMAIN_COUNT: u32 = 50_000;
const IPV6_PERCENT: u8 = 15;
const BULK_PAYLOAD_LEN: usize = 64;
const MIN_BULK_PACKETS: u32 = 4;
/// The TCP handshake and both hellos.
const OPENING_PACKETS: u32 = 5;
const CLIENT_HELLO_INDEX: u32 = 3;
const CLOSING_PACKETS: u32 = 3;

/// Each packet belongs to a random one of the open connections. Those that are open at the end are left open.
pub(super) struct OperatorFlows {
    subscribers: Subscribers,
    connections: Vec<Option<TlsConnection>>,
    remaining_packets: u64,
}

struct TlsConnection {
    line: SubscriberLine,
    site: Site,
    ends: [SocketAddr; 2],
    tcp: Tcp,
    counters: FlowCounters,
    sent_count: u32,
    packet_count: u32,
}

impl OperatorFlows {
    pub fn new(config: TrafficConfig) -> Self {
        let open_count = if config.profile == Profile::OperatorSmall { 1000 } else { 200_000 };
        let connections = std::iter::repeat_with(|| None).take(config.scale(open_count).max(1)).collect();
        Self { subscribers: Subscribers::new(config), connections, remaining_packets: config.packets }
    }

    /// Sends one packet, or one exchange of signalling. Returns false when the traffic has ended.
    pub fn advance(&mut self, recorder: &mut Recorder) -> bool {
        if self.subscribers.start_next_session(recorder) {
            self.remaining_packets =
                self.remaining_packets.saturating_sub(self.subscribers.count_start_packets()).max(1);
            return true;
        }
        if self.remaining_packets == 0 {
            return false;
        }
        self.remaining_packets -= 1;
        let index = recorder.random.usize(..self.connections.len());
        let slot = &mut self.connections[index];
        slot.get_or_insert_with(|| TlsConnection::new(&mut self.subscribers, &mut recorder.random))
            .send_packet(&self.subscribers, recorder);
        if let Some(closed) = slot.take_if(|connection| connection.sent_count == connection.packet_count) {
            closed.flush_flow(&self.subscribers, recorder);
        }
        if self.remaining_packets == 0 {
            self.subscribers.flush_flows(recorder);
            self.connections.drain(..).flatten().for_each(|open| open.flush_flow(&self.subscribers, recorder));
        }
        true
    }
}

impl TlsConnection {
    fn new(subscribers: &mut Subscribers, random: &mut Rng) -> Self {
        let family = if random.u8(..100) < IPV6_PERCENT { Family::V6 } else { Family::V4 };
        let (line, site) = (subscribers.acquire(random), Site::pick_among(DOMAIN_COUNT, random));
        let ends = [line.socket(family), SocketAddr::new(site.address(family, random.bool()), 443)];
        // A Pareto distribution of shape 1: the chance of more than n packets is inverse to n.
        let bulk_count = (MIN_BULK_PACKETS << 16) / random.u32(1..=1 << 16);
        Self {
            line,
            site,
            ends,
            tcp: Tcp::new(ends[0], ends[1]).starting_at(random.u32(..), random.u32(..)),
            counters: FlowCounters::default(),
            sent_count: 0,
            packet_count: OPENING_PACKETS + bulk_count + CLOSING_PACKETS,
        }
    }

    fn send_packet(&mut self, subscribers: &Subscribers, recorder: &mut Recorder) {
        if self.sent_count == CLIENT_HELLO_INDEX {
            let alpn = Some(List::from_lines("h2\nhttp/1.1"));
            let record = Record { time: recorder.now(), alpn, ..self.create_record(RecordType::Tls, true) };
            recorder.expect(&subscribers.attribute(self.line.subscriber, record));
        }
        let (packet, mut counters) = (self.build_packet(&mut recorder.random), self.counters);
        recorder.capture(packet, self.line.tunnel.as_slice(), &mut counters, || self.create_flow_record(subscribers));
        (self.counters, self.sent_count) = (counters, self.sent_count + 1);
    }

    fn build_packet(&mut self, random: &mut Rng) -> Packet {
        const DATA: u8 = Tcp::PSH | Tcp::ACK;
        match (self.sent_count, self.packet_count - self.sent_count) {
            (0, _) => self.tcp.segment(Client, Tcp::SYN, &[]),
            (1, _) => self.tcp.segment(Server, Tcp::SYN | Tcp::ACK, &[]),
            (2, _) | (_, 1) => self.tcp.ack(Client),
            (CLIENT_HELLO_INDEX, _) => {
                let hello =
                    ClientHello { alpn: &["h2", "http/1.1"], seed: random.u64(..), ..ClientHello::to(&self.site.host) };
                self.tcp.segment(Client, DATA, &hello.record())
            }
            (4, _) => self.tcp.segment(Server, DATA, &tls::server_hello(random.u64(..))),
            (_, 3) => self.tcp.fin(Client),
            (_, 2) => self.tcp.fin(Server),
            _ => {
                let mut payload = [0; BULK_PAYLOAD_LEN];
                let (header, contents) = payload.split_at_mut(5);
                header.copy_from_slice(&tls::application_data(contents.len() as u16));
                random.fill(contents);
                self.tcp.segment(if random.u8(..3) == 0 { Client } else { Server }, DATA, &payload)
            }
        }
    }

    fn create_record(&self, record_type: RecordType, has_host: bool) -> Record<'_> {
        let (host, domain) = has_host.then(|| (&*self.site.host, self.site.domain())).unzip();
        Record { host, domain, ..create_record(record_type, self.ends) }
    }

    fn create_flow_record<'a>(&'a self, subscribers: &'a Subscribers) -> Record<'a> {
        let record = self.create_record(RecordType::Flow, self.sent_count > CLIENT_HELLO_INDEX);
        subscribers.attribute(self.line.subscriber, Record { protocol: Some("tcp"), ..record })
    }

    fn flush_flow(&self, subscribers: &Subscribers, recorder: &mut Recorder) {
        recorder.flush_flow(&mut self.counters.clone(), || self.create_flow_record(subscribers));
    }
}
