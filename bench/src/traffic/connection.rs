//! Executes a connection's script step by step.

use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;
use tapline_record::{List, Record, RecordType, Timestamp};

use super::recorder::{FlowCounters, Recorder, create_record};
use super::script::{ConnectionScript, DATAGRAM, RecordDetails, SEGMENT, Step};
use super::sites::Site;
use super::subscribers::{SubscriberLine, Subscribers};
use crate::message::dns;
use crate::{Family, Packet, Side, Tcp, Udp};

/// A QUIC packet that only acknowledges, which is also the shortest.
const QUIC_ACK: usize = 34;

pub(super) struct Connection {
    line: SubscriberLine,
    script: ConnectionScript,
    ends: [SocketAddr; 2],
    transport: Transport,
    counters: FlowCounters,
    /// The cell of the counted packets. A change of cell ends a flow record.
    cell: Option<Arc<str>>,
    /// When the last request began, and in which cell.
    request_start: Option<(Timestamp, Option<Arc<str>>)>,
    /// The next step sends the client's acknowledgement.
    is_ack_pending: bool,
}

pub(super) enum Transport {
    Tcp(Tcp),
    Udp(Udp),
}

impl Connection {
    pub fn new(line: SubscriberLine, script: ConnectionScript, random: &mut Rng) -> Self {
        let client = line.socket(if script.server.is_ipv4() { Family::V4 } else { Family::V6 });
        let ends = [client, script.server];
        let transport = Transport::new(script.tcp, ends, random);
        Self {
            line,
            script,
            ends,
            transport,
            counters: FlowCounters::default(),
            cell: None,
            request_start: None,
            is_ack_pending: false,
        }
    }

    pub fn subscriber(&self) -> usize {
        self.line.subscriber
    }

    /// Sends one packet, or two data segments. Returns false when the script has ended.
    pub fn advance(&mut self, recorder: &mut Recorder, subscribers: &Subscribers) -> bool {
        let packets = if std::mem::take(&mut self.is_ack_pending) {
            [Some(self.transport.acknowledge(&self.script.server_id, &mut recorder.random)), None]
        } else {
            self.next_packets(recorder, subscribers)
        };
        let flow = |cell| {
            let named = self.request_start.is_some() && self.ends[1].port() != dns::PORT;
            let protocol = Some(if self.script.tcp { "tcp" } else { "udp" });
            let record = Record { protocol, cell, ..create_record(RecordType::Flow, self.ends) };
            subscribers
                .attribute(self.line.subscriber, if named { with_host(&self.script.site, record) } else { record })
        };
        let cell = subscribers.cell(self.line.subscriber);
        if cell != self.cell.as_ref() {
            recorder.flush_flow(&mut self.counters, || flow(self.cell.as_deref()));
        }
        let flow = || flow(cell.map(|cell| &**cell));
        for packet in packets.into_iter().flatten() {
            recorder.capture(packet, self.line.tunnel.as_slice(), &mut self.counters, flow);
        }
        let is_running = self.is_ack_pending || !self.script.steps.is_empty();
        if !is_running {
            recorder.flush_flow(&mut self.counters, flow);
        }
        self.cell = cell.cloned();
        is_running
    }

    fn next_packets(&mut self, recorder: &mut Recorder, subscribers: &Subscribers) -> [Option<Packet>; 2] {
        loop {
            match (self.script.steps.pop_front().expect("a script ends with a packet"), &mut self.transport) {
                (Step::RequestStart, _) => {
                    self.request_start = Some((recorder.now(), subscribers.cell(self.line.subscriber).cloned()))
                }
                (Step::ExpectRecord(details), _) => self.expect_record(&details, recorder, subscribers),
                (Step::Flags(from, flags), Transport::Tcp(tcp)) => return [Some(tcp.segment(from, flags, &[])), None],
                (Step::Datagram(from, bytes), Transport::Udp(udp)) => return [Some(udp.send(from, &bytes)), None],
                (Step::Stream { from, mut head, mut filler }, transport) => {
                    let id = if from == Side::Client { &self.script.server_id[..] } else { &[] };
                    let packets = [(); 2].map(|()| {
                        transport.build_stream_packet(from, id, &mut head, &mut filler, &mut recorder.random)
                    });
                    if head.len() + filler > 0 {
                        self.script.steps.push_front(Step::Stream { from, head, filler });
                    }
                    self.is_ack_pending = from == Side::Server;
                    return packets;
                }
                _ => unreachable!("a script has only the steps of its own transport"),
            }
        }
    }

    fn expect_record(&self, details: &RecordDetails, recorder: &mut Recorder, subscribers: &Subscribers) {
        let (time, cell) = self.request_start.clone().expect("RequestStart precedes ExpectRecord");
        let latency_us = Some(recorder.now().micros() - time.micros());
        let common = |record_type| {
            let record = with_host(
                &self.script.site,
                Record { time, cell: cell.as_deref(), ..create_record(record_type, self.ends) },
            );
            subscribers.attribute(self.line.subscriber, record)
        };
        match details {
            RecordDetails::Http(details) if details.media && !recorder.keeps_media() => {}
            RecordDetails::Http(details) => recorder.expect(&Record {
                method: Some(details.method),
                path: Some(&details.path),
                status: Some(details.status),
                content_type: details.content_type,
                user_agent: Some(&details.user_agent),
                referer: details.referer.as_deref(),
                request_bytes: Some(details.request_bytes),
                response_bytes: Some(details.response_bytes),
                latency_us,
                ..common(RecordType::Http)
            }),
            RecordDetails::Hello { alpn, ech } => recorder.expect(&Record {
                alpn: to_list(&alpn.join("\n")),
                ech: ech.then_some(true),
                ..common(if self.script.tcp { RecordType::Tls } else { RecordType::Quic })
            }),
            RecordDetails::Dns { query_type, rcode, answers } => recorder.expect(&Record {
                query_type: Some(query_type),
                rcode: Some(rcode),
                answers: to_list(&answers.join("\n")),
                latency_us,
                ..common(RecordType::Dns)
            }),
        }
    }
}

impl Transport {
    pub fn new(tcp: bool, [client, server]: [SocketAddr; 2], random: &mut Rng) -> Self {
        match tcp {
            true => Self::Tcp(Tcp::new(client, server).starting_at(random.u32(..), random.u32(..))),
            false => Self::Udp(Udp::new(client, server)),
        }
    }

    /// The next packet of a stream, if anything is left of it.
    fn build_stream_packet(
        &mut self,
        from: Side,
        id: &[u8],
        head: &mut Vec<u8>,
        filler: &mut usize,
        random: &mut Rng,
    ) -> Option<Packet> {
        let mut data = [0; SEGMENT];
        let capacity = if matches!(self, Self::Tcp(_)) { SEGMENT } else { DATAGRAM };
        let head_bytes = head.len().min(capacity);
        let length = capacity.min(head_bytes + *filler);
        data[..head_bytes].copy_from_slice(&head[..head_bytes]);
        head.drain(..head_bytes);
        *filler -= length - head_bytes;
        random.fill(&mut data[head_bytes..length]);
        (length > 0).then(|| match self {
            Self::Tcp(tcp) => tcp.segment(from, Tcp::PSH | Tcp::ACK, &data[..length]),
            Self::Udp(udp) => udp.send(from, write_short_header(id, &mut data[..length.max(QUIC_ACK)])),
        })
    }

    fn acknowledge(&mut self, id: &[u8], random: &mut Rng) -> Packet {
        match self {
            Self::Tcp(tcp) => tcp.ack(Side::Client),
            Self::Udp(udp) => udp.client(write_short_header(id, &mut [(); QUIC_ACK].map(|()| random.u8(..)))),
        }
    }
}

/// Gives random bytes a QUIC short header.
fn write_short_header<'a>(id: &[u8], packet: &'a mut [u8]) -> &'a [u8] {
    packet[1..=id.len()].copy_from_slice(id);
    packet[0] = 0x40 | packet[0] & 0x3f;
    packet
}

fn with_host<'a>(site: &'a Site, record: Record<'a>) -> Record<'a> {
    Record { host: Some(&site.host), domain: Some(site.domain()), ..record }
}

fn to_list(lines: &str) -> Option<List<'_>> {
    (!lines.is_empty()).then(|| List::from_lines(lines))
}
