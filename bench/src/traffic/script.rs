//! The script of one connection.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;

use super::Profile;
use super::http;
use super::sites::{Site, log_uniform, pick};
use crate::Side::{self, Client, Server};
use crate::message::quic::{self, Long, Version};
use crate::message::tls::{self, ClientHello};
use crate::message::{dns, generate_random_bytes};
use crate::{Family, Tcp};

/// The maximum payload of a TCP segment and of a QUIC packet. Both fit a 1,500-byte MTU inside GTP-U.
pub(super) const SEGMENT: usize = 1400;
pub(super) const DATAGRAM: usize = 1350;
const TLS_RECORD: usize = 1 << 14;
const IPV6_PERCENT: u8 = 15;

pub(super) struct ConnectionScript {
    pub site: Site,
    pub server: SocketAddr,
    pub tcp: bool,
    /// The QUIC connection id that the client sends to. Its own is empty, as a browser's is.
    pub server_id: Vec<u8>,
    pub steps: VecDeque<Step>,
}

pub(super) enum Step {
    /// A TCP segment without data.
    Flags(Side, u8),
    /// `head`, then `filler` random bytes. Over UDP these are QUIC packets with short headers.
    Stream {
        from: Side,
        head: Vec<u8>,
        filler: usize,
    },
    Datagram(Side, Vec<u8>),
    /// The next packet begins a request, hello or query.
    RequestStart,
    /// The next packet begins the response, if the record waits for one.
    ExpectRecord(Box<RecordDetails>),
}

/// A record's protocol-specific fields.
pub(super) enum RecordDetails {
    Http(http::HttpDetails),
    Hello { alpn: &'static [&'static str], ech: bool },
    Dns { query_type: &'static str, rcode: &'static str, answers: Vec<String> },
}

pub(super) fn generate_script(profile: Profile, subscriber: usize, random: &mut Rng) -> ConnectionScript {
    let family = if random.u8(..100) < IPV6_PERCENT { Family::V6 } else { Family::V4 };
    let site = Site::pick(random);
    let server = SocketAddr::new(site.address(family, random.bool()), 443);
    let mut script = ConnectionScript { site, server, tcp: true, server_id: Vec::new(), steps: VecDeque::new() };
    match (profile, random.u8(..100)) {
        (Profile::Requests, _) => script.add_http(profile, subscriber, random, |random| random.usize(..700)),
        (_, 0..42) => script.add_tls(random),
        (_, 42..60) => script.add_quic(random),
        (_, 60..70) => {
            script.add_http(profile, subscriber, random, |random| log_uniform(random, 256, 1 << 18) as usize)
        }
        _ => script.add_dns(family, random),
    }
    script
}

impl ConnectionScript {
    /// The number of packets that the script sends.
    pub fn packets(&self) -> u64 {
        let packets = |step: &Step| match step {
            Step::Stream { from, head, filler } => {
                let segment_count = (head.len() + filler).div_ceil(if self.tcp { SEGMENT } else { DATAGRAM });
                segment_count + if *from == Server { segment_count.div_ceil(2) } else { 0 }
            }
            Step::Flags(..) | Step::Datagram(..) => 1,
            Step::RequestStart | Step::ExpectRecord(_) => 0,
        };
        self.steps.iter().map(packets).sum::<usize>() as u64
    }

    fn add_http(&mut self, profile: Profile, subscriber: usize, random: &mut Rng, body: impl Fn(&mut Rng) -> usize) {
        self.server.set_port(80);
        self.connect();
        let user_agent = http::pick_user_agent(subscriber, random);
        // The other profiles are benchmarks, which keep the content types of real sites.
        let is_opaque = matches!(profile, Profile::Ipoe | Profile::FiveG | Profile::Cgnat);
        for _ in 0..random.u8(1..=3) {
            let exchange = http::generate_exchange(&self.site, &user_agent, body(random), is_opaque, random);
            self.steps.push_back(Step::RequestStart);
            self.add_stream(Client, exchange.request, 0);
            self.expect_record(RecordDetails::Http(exchange.details));
            self.add_stream(Server, exchange.response, exchange.body);
        }
        self.close(random);
    }

    fn add_tls(&mut self, random: &mut Rng) {
        self.connect();
        let alpn = pick(random, &[&["h2", "http/1.1"][..], &["h2", "http/1.1"], &["http/1.1"], &[]]);
        let hello = self.build_hello(alpn, random).record();
        self.add_stream(Client, hello, 0);
        let certificates = random.usize(2000..4500);
        self.add_encrypted(
            Server,
            [&tls::server_hello(random.u64(..))[..], &tls::CHANGE_CIPHER_SPEC].concat(),
            certificates,
        );
        self.add_encrypted(Client, tls::CHANGE_CIPHER_SPEC.to_vec(), 53);
        for _ in 0..random.u8(1..=3) {
            self.add_encrypted(Client, Vec::new(), random.usize(100..900));
            let size = pick_download_bytes(random);
            (0..size)
                .step_by(TLS_RECORD)
                .for_each(|offset| self.add_encrypted(Server, Vec::new(), TLS_RECORD.min(size - offset)));
        }
        self.close(random);
    }

    fn add_quic(&mut self, random: &mut Rng) {
        self.tcp = false;
        let version = if random.u8(..20) == 0 { Version::V2 } else { Version::V1 };
        let mut client = quic::Sender::client(version, &generate_random_bytes(random, 8));
        self.server_id = generate_random_bytes(random, 8);
        let mut server = client.server(&self.server_id);
        let initials = client.hello(&self.build_hello(&["h3"], random).handshake());
        self.steps.extend(initials.into_iter().map(|initial| Step::Datagram(Client, initial)));

        let frames = [&quic::ACK[..], &quic::crypto(0, &tls::server_hello(random.u64(..))[5..])].concat();
        let flight =
            [server.initial(&frames), server.opaque(Long::Handshake, &generate_random_bytes(random, 1050))].concat();
        client.destination_id.clone_from(&server.source_id);
        let finished =
            [client.initial(&quic::ACK), client.opaque(Long::Handshake, &generate_random_bytes(random, 60))].concat();
        self.steps.extend([Step::Datagram(Server, flight), Step::Datagram(Client, finished)]);
        for _ in 0..random.u8(1..=3) {
            self.add_stream(Client, Vec::new(), random.usize(100..900));
            self.add_stream(Server, Vec::new(), pick_download_bytes(random));
        }
    }

    fn add_dns(&mut self, family: Family, random: &mut Rng) {
        let resolver: IpAddr = match family {
            Family::V4 => Ipv4Addr::new(192, 0, 2, 53).into(),
            Family::V6 => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x53).into(),
        };
        (self.tcp, self.server) = (false, SocketAddr::new(resolver, dns::PORT));
        let (number, query_type, answer_family) =
            pick(random, &[(dns::A, "A", Family::V4), (dns::A, "A", Family::V4), (dns::AAAA, "AAAA", Family::V6)]);
        let mut answers = [false, true].map(|second| self.site.address(answer_family, second).to_string()).to_vec();
        let (mut code, mut rcode) = (dns::NOERROR, "NOERROR");
        match random.u8(..20) {
            0 => (code, rcode, answers) = (dns::NXDOMAIN, "NXDOMAIN", Vec::new()),
            1..8 => answers.insert(0, format!("{}.cdn.example", self.site.domain())),
            _ => {}
        }
        let query = dns::query(random.u16(..), &self.site.host, number);
        let response = dns::response(&query, code, &answers.iter().map(String::as_str).collect::<Vec<_>>());
        self.steps.extend([Step::RequestStart, Step::Datagram(Client, query)]);
        self.expect_record(RecordDetails::Dns { query_type, rcode, answers });
        self.steps.push_back(Step::Datagram(Server, response));
    }

    /// The hello that the next step must send.
    fn build_hello(&mut self, alpn: &'static [&'static str], random: &mut Rng) -> ClientHello<'_> {
        let (post_quantum, ech) = (random.bool(), random.u8(..4) == 0);
        self.steps.push_back(Step::RequestStart);
        self.expect_record(RecordDetails::Hello { alpn, ech });
        ClientHello { server_name: Some(&self.site.host), alpn, ech, post_quantum, seed: random.u64(..) }
    }

    fn connect(&mut self) {
        let handshake = [(Client, Tcp::SYN), (Server, Tcp::SYN | Tcp::ACK), (Client, Tcp::ACK)];
        self.steps.extend(handshake.map(|(from, flags)| Step::Flags(from, flags)));
    }

    fn close(&mut self, random: &mut Rng) {
        let (first, fin) = (pick(random, &[Client, Client, Server]), Tcp::FIN | Tcp::ACK);
        match random.u8(..20) {
            0 => self.steps.push_back(Step::Flags(Client, Tcp::RST | Tcp::ACK)),
            _ => self.steps.extend([Step::Flags(first, fin), Step::Flags(!first, fin), Step::Flags(first, Tcp::ACK)]),
        }
    }

    fn add_encrypted(&mut self, from: Side, mut before: Vec<u8>, length: usize) {
        before.extend(tls::application_data(length as u16));
        self.add_stream(from, before, length);
    }

    fn add_stream(&mut self, from: Side, head: Vec<u8>, filler: usize) {
        self.steps.push_back(Step::Stream { from, head, filler });
    }

    fn expect_record(&mut self, details: RecordDetails) {
        self.steps.push_back(Step::ExpectRecord(Box::new(details)));
    }
}

fn pick_download_bytes(random: &mut Rng) -> usize {
    log_uniform(random, 1 << 10, 1 << 18) as usize
}
