//! Synthetic records of a mobile network on 1 March 2026, for benchmarks. The same flags give the same records.
//!
//! A fifth of the subscribers are active in any five minutes. Each visit is to a domain drawn by Zipf's law, and makes
//! a `dns` record half of the time, a request, and one to three `flow` records. The fields that a probe derives from a
//! domain, a subscriber or a cell depend on those alone.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use fastrand::Rng;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tapline_kafka::{DEFAULT_TOPIC, MessageHeaders, MessageId};
use tapline_record::{Encoder, Format, List, Record, RecordType, Timestamp};

const MIDNIGHT: u64 = 1_772_323_200;
const DOMAIN_COUNT: u64 = 50_000;
const CELL_COUNT: u64 = 2000;
const NETWORK_COUNT: u64 = 3000;
const TERMINAL_COUNT: u64 = 300;
const IMSI_PREFIX: [u8; 15] = *b"001010000000000";
const GATEWAYS: [&str; 4] = ["pgw0", "pgw1", "pgw2", "pgw3"];
const CATEGORIES: [&str; 8] = ["video", "social", "messaging", "music", "gaming", "calls", "shopping", "software"];

#[derive(Parser)]
struct Options {
    /// The first second of the day
    from: u64,
    /// The second after the last
    to: u64,
    /// Records in each second
    rate: usize,
    #[arg(long, default_value_t = 100_000)]
    subscribers: u64,
    /// Multiply each record's time since midnight by this
    #[arg(long, default_value_t = 1)]
    stretch: u64,
    /// End with a session record at the second TO, which closes the windows before it
    #[arg(long, conflicts_with = "kafka")]
    close: bool,
    /// Add a RADIUS session for each subscriber
    #[arg(long, conflicts_with = "kafka")]
    sessions: bool,
    /// Send to these brokers, not to standard output
    #[arg(long)]
    kafka: Option<String>,
    /// Generate in real time
    #[arg(long)]
    paced: bool,
}

impl Options {
    fn compute_time(&self, micros_since_midnight: u64) -> Timestamp {
        Timestamp::from_micros(MIDNIGHT * 1_000_000 + micros_since_midnight * self.stretch)
    }
}

/// Returns a pseudo-random number determined by `key` and `salt`.
fn hash_key(key: u64, salt: u64) -> u64 {
    Rng::with_seed(key << 8 | salt).u64(..)
}

#[inline(always)]
fn sample_zipf(uniform_sample: f64, count: u64) -> u64 {
    ((count as f64).log2() * uniform_sample).exp2().min(count as f64 - 1.0) as u64
}

fn generate_word(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    (0..random.usize(5..12)).map(|_| random.lowercase()).collect()
}

/// Ends `buffer` with the last `digit_count` decimal digits of `number`, and returns all of it.
fn format_digits<const N: usize>(buffer: &mut [u8; N], digit_count: usize, mut number: u64) -> &str {
    for digit in buffer.iter_mut().rev().take(digit_count) {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    str::from_utf8(buffer).expect("the bytes are ASCII")
}

fn get_client_ip(user: u64) -> IpAddr {
    match user % 3 {
        0 => Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(user) << 64 | 1).into(),
        _ => Ipv4Addr::from(0x0a00_0000 + user as u32).into(),
    }
}

struct Domain {
    name: String,
    /// The host, the address and its text for each server.
    servers: [(String, Ipv4Addr, String); 4],
    service: Option<String>,
    asn: u64,
    network: String,
}

impl Domain {
    fn new(rank: u64) -> Self {
        let name = format!("{}.com", generate_word(rank));
        let servers = std::array::from_fn(|index| {
            let address = Ipv4Addr::from(hash_key(rank * 4 + index as u64, 5) as u32);
            (format!("{}.{name}", ["www", "api", "cdn", "img"][index]), address, address.to_string())
        });
        let asn = 64_512 + sample_zipf(Rng::with_seed(hash_key(rank, 6)).f64(), NETWORK_COUNT);
        let service = (rank < 500).then(|| format!("Service {}", rank % 40));
        Self { name, servers, service, asn, network: generate_word(asn << 20) }
    }
}

/// Has the texts that recur, so that the generator leaves most of the CPU to the program that is measured.
struct Generator<'a> {
    options: &'a Options,
    encoder: Box<dyn Encoder>,
    domains: Vec<Domain>,
    /// Each with its User-Agent.
    terminals: Vec<(String, String)>,
    /// Each with its region.
    cells: Vec<(String, String)>,
}

impl<'a> Generator<'a> {
    fn new(options: &'a Options) -> Self {
        let describe_terminal = |model| {
            let browser = "AppleWebKit/537.36 Chrome/126.0 Mobile Safari/537.36";
            (format!("Model {model}"), format!("Mozilla/5.0 (Linux; Android 14; Model {model}) {browser}"))
        };
        Self {
            options,
            encoder: Format::Protobuf.encoder_factory()(),
            domains: (0..DOMAIN_COUNT).map(Domain::new).collect(),
            terminals: (0..TERMINAL_COUNT).map(describe_terminal).collect(),
            cells: (0..CELL_COUNT)
                .map(|cell| (format!("001-01-{cell:07}"), format!("Region {}", cell / 100)))
                .collect(),
        }
    }

    /// Each session starts at midnight, and has one Interim-Update in the day.
    fn encode_sessions(&mut self, second: u64, output: &mut Vec<u8>) {
        let users = 0..self.options.subscribers;
        let starts = users.clone().take_while(|_| second == 0).map(|user| (user, "start"));
        let updates = users.skip(second as usize).step_by(86_400).map(|user| (user, "update"));
        for (user, event) in starts.chain(updates) {
            let (mut imsi, session_id, address) = (IMSI_PREFIX, format!("{user:x}"), get_client_ip(user).to_string());
            let mut record = Record::new(RecordType::Session, self.options.compute_time(second * 1_000_000));
            record.subscriber = Some(format_digits(&mut imsi, 10, hash_key(user, 0)));
            (record.event, record.source, record.session_id) = (Some(event), Some("radius"), Some(&*session_id));
            (record.nas, record.addresses) = (Some(GATEWAYS[user as usize % 4]), Some(List::from_lines(&address)));
            (record.octets_up, record.octets_down) = (Some(second * 10), Some(second * 300));
            self.encoder.encode(&record, output);
        }
    }

    /// Appends up to `max_records` records of one visit, and returns how many.
    fn encode_visit(&mut self, random: &mut Rng, second: u64, max_records: usize, output: &mut Vec<u8>) -> usize {
        let subscribers = self.options.subscribers;
        let user = (second / 300 * subscribers / 23 + random.u64(..subscribers / 5)) % subscribers;
        let model = sample_zipf(Rng::with_seed(user).f64(), TERMINAL_COUNT);
        let (mut imsi, mut msisdn, mut imei) = (IMSI_PREFIX, *b"999000000000", *b"350000000000000");
        let (terminal, agent) = &self.terminals[model as usize];
        let cell = (hash_key(user, 3) + (second + hash_key(user, 4) % 10_800) / 10_800) % CELL_COUNT;
        let (cell, region) = &self.cells[cell as usize];
        let domain_rank = sample_zipf(random.f64(), DOMAIN_COUNT);
        let Domain { name: domain, servers, service, asn, network } = &self.domains[domain_rank as usize];
        let (host, address, answer) = &servers[random.usize(..4)];
        let (access_rtt, remote_rtt) = (15_000 + hash_key(user, 7) % 30_000, 1000 + hash_key(*asn, 8) % 80_000);

        let mut template = Record::new(RecordType::Flow, Timestamp::ZERO);
        (template.client_ip, template.client_port) = (Some(get_client_ip(user)), Some(random.u16(32_768..)));
        (template.server_ip, template.server_port) = (Some((*address).into()), Some(443));
        template.imsi = Some(format_digits(&mut imsi, 10, hash_key(user, 0)));
        template.msisdn = Some(format_digits(&mut msisdn, 9, hash_key(user, 1)));
        template.imei = Some(format_digits(&mut imei, 13, model * 10_000_000 + hash_key(user, 2) % 10_000_000));
        (template.subscriber, template.nas) = (template.imsi, Some(GATEWAYS[user as usize % 4]));
        (template.cell, template.terminal, template.region) = (Some(&**cell), Some(&**terminal), Some(&**region));
        (template.host, template.domain, template.service) = (Some(&**host), Some(&**domain), service.as_deref());
        (template.remote_asn, template.remote_network) = (Some(*asn), Some(&**network));
        template.category = template.service.map(|_| CATEGORIES[domain_rank as usize % CATEGORIES.len()]);
        let request =
            [RecordType::Http, RecordType::Quic, RecordType::Quic, RecordType::Tls, RecordType::Tls][random.usize(..5)];
        let path = (request == RecordType::Http)
            .then(|| format!("/{}/{}", generate_word(domain_rank + random.u64(..20)), random.u32(..100_000)));
        let record_types = &[RecordType::Dns, request, RecordType::Flow, RecordType::Flow, RecordType::Flow]
            [random.usize(..2)..random.usize(3..=5)];
        for &record_type in record_types.iter().take(max_records) {
            let time = self.options.compute_time(second * 1_000_000 + random.u64(..1_000_000));
            let mut record = Record { record_type, time, ..template };
            let mut sample_size = || 500 + sample_zipf(random.f64(), 5_000_000);
            match record_type {
                RecordType::Dns => {
                    (record.query_type, record.rcode, record.server_port) = (Some("A"), Some("NOERROR"), Some(53));
                    (record.answers, record.latency_us) =
                        (Some(List::from_lines(answer)), Some(random.u64(500..50_000)));
                }
                RecordType::Http => {
                    (record.method, record.path, record.status) = (Some("GET"), path.as_deref(), Some(200));
                    (record.content_type, record.user_agent) = (Some("text/html"), Some(&**agent));
                    (record.response_bytes, record.request_bytes) = (Some(sample_size()), Some(random.u64(300..900)));
                    record.latency_us = Some(random.u64(5000..500_000));
                }
                RecordType::Flow => {
                    let size = sample_size();
                    record.protocol = Some(if request == RecordType::Quic { "udp" } else { "tcp" });
                    (record.bytes_up, record.bytes_down) = (Some(size / 30 + random.u64(300..2000)), Some(size));
                    (record.packets_up, record.packets_down) =
                        (Some(size / 2800 + random.u64(3..9)), Some(size / 1400 + 3));
                    (record.application, record.peak_bps_down) = (Some(request.name()), Some(size * 4));
                    record.access_rtt_us = Some(access_rtt + sample_zipf(random.f64(), 100_000));
                    record.remote_rtt_us = Some(remote_rtt + sample_zipf(random.f64(), 10_000));
                    if request != RecordType::Quic {
                        let mut count_losses =
                            |bytes_per_loss| Some((size + random.u64(..bytes_per_loss)) / bytes_per_loss);
                        (record.retransmissions_down, record.sequence_gaps_down) =
                            (count_losses(200_000), count_losses(2_000_000));
                        (record.retransmissions_up, record.sequence_gaps_up) =
                            (count_losses(9_000_000), count_losses(5_000_000));
                    }
                }
                _ => {
                    record.alpn =
                        Some(List::from_lines(if record_type == RecordType::Quic { "h3" } else { "h2\nhttp/1.1" }))
                }
            }
            self.encoder.encode(&record, output);
        }
        record_types.len().min(max_records)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let connect = |brokers| {
        // As a probe compresses.
        let mut config = ClientConfig::new();
        config.set("compression.type", "zstd").set("compression.level", "1").set("bootstrap.servers", brokers).create()
    };
    let producer: Option<BaseProducer> = options.kafka.as_ref().map(connect).transpose()?;
    let mut generator = Generator::new(&options);
    let (start_time, mut message_count, mut output) = (Instant::now(), 0, Vec::new());
    for second in options.from..options.to {
        if options.paced {
            std::thread::sleep(Duration::from_secs(second - options.from).saturating_sub(start_time.elapsed()));
        }
        if options.sessions {
            generator.encode_sessions(second, &mut output);
        }
        let (mut random, mut remaining_records) = (Rng::with_seed(second), options.rate);
        while remaining_records > 0 {
            remaining_records -= generator.encode_visit(&mut random, second, remaining_records, &mut output);
            if output.len() < 64 << 10 && remaining_records > 0 {
                continue;
            }
            if let Some(producer) = &producer {
                let id = MessageId { stream: options.from * 4 + message_count % 4, sequence: message_count / 4 };
                let headers = MessageHeaders { format: Format::Protobuf, id }.encode();
                let message =
                    BaseRecord::<(), _>::to(DEFAULT_TOPIC).partition(message_count as i32 % 4).headers(headers);
                producer.send(message.payload(&output)).map_err(|(error, _)| error)?;
                message_count += 1;
                while producer.in_flight_count() > 500 {
                    producer.poll(Duration::from_millis(10));
                }
            } else {
                std::io::stdout().write_all(&output)?;
            }
            output.clear();
        }
    }
    if options.close {
        Record::new(RecordType::Session, options.compute_time(options.to * 1_000_000)).encode_protobuf(&mut output);
        std::io::stdout().write_all(&output)?;
    }
    Ok(producer.map_or(Ok(()), |producer| producer.flush(Duration::from_secs(60)))?)
}
