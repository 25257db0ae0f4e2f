//! One connection of a subscriber to a site, and its records.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use tapline_analytics_store::time::{MINUTE, Micros, SECOND};
use tapline_record::{Record, RecordType};

use super::catalog::{REMOTE_NETWORKS, SITES, Subscriber, get_optional_text};
use super::{ProbeOutput, to_timestamp};

const IPV6_SHARE: f64 = 0.4;
const BYTES_PER_PACKET: u64 = 1400;
/// The mean loss on each side of a healthy path.
const BASE_LOSS: f64 = 0.0008;

/// What a fault adds to one side of the probe.
#[derive(Clone, Copy, Default)]
pub struct Impairment {
    pub delay_ms: f64,
    pub loss: f64,
    /// The share of the rate that it removes.
    pub slowdown: f64,
}

pub struct Visit {
    pub subscriber_index: usize,
    pub site_index: usize,
    start: Micros,
    pub end: Micros,
    client_port: u16,
    is_ipv6: bool,
    /// False for a client whose address no session holds.
    is_attributed: bool,
}

impl Visit {
    pub fn new(
        random: &mut Rng,
        start: Micros,
        subscriber_index: usize,
        site_index: usize,
        is_attributed: bool,
    ) -> Self {
        let end = start + (SITES[site_index].mean_minutes * (0.3 + 1.4 * random.f64()) * MINUTE as f64) as Micros;
        let (client_port, is_ipv6) = (random.u16(32_768..), is_attributed && random.f64() < IPV6_SHARE);
        Self { subscriber_index, site_index, start, end, client_port, is_ipv6, is_attributed }
    }

    /// Returns the client's address and the server's.
    fn get_addresses(&self, subscriber: &Subscriber) -> (IpAddr, IpAddr) {
        if self.is_ipv6 {
            let server = Ipv6Addr::new(0x2001, 0xdb8, 0xf000, 0, 0, 0, 0, 1 + self.site_index as u16);
            return (Ipv6Addr::from(u128::from(subscriber.get_ipv6_prefix()) + 1).into(), server.into());
        }
        let unassigned_address = Ipv4Addr::new(100, 65, 0, self.subscriber_index as u8).into();
        let client = if self.is_attributed { subscriber.get_ipv4_address() } else { unassigned_address };
        (client, Ipv4Addr::new(198, 51, 100, 1 + self.site_index as u8).into())
    }

    /// Emits the records of `minute`. Returns the bytes up and down that the subscriber's session counts.
    pub fn generate_records(
        &self,
        random: &mut Rng,
        minute: Micros,
        subscriber: &Subscriber,
        [access, remote]: [Impairment; 2],
        output: &mut ProbeOutput,
    ) -> [u64; 2] {
        let (site, time) = (&SITES[self.site_index], to_timestamp(minute + random.i64(SECOND..MINUTE)));
        let (network, host) = (&REMOTE_NETWORKS[site.network_index], format!("www.{}", site.domain));
        let (client_ip, server_ip) = self.get_addresses(subscriber);
        let identity = self.is_attributed.then(|| subscriber.create_record(RecordType::Flow, time));
        let connection = Record {
            client_ip: Some(client_ip),
            client_port: Some(self.client_port),
            server_ip: Some(server_ip),
            server_port: Some(if site.application == "http" { 80 } else { 443 }),
            host: get_optional_text(site.domain).map(|_| &*host),
            domain: get_optional_text(site.domain),
            service: get_optional_text(site.service),
            category: get_optional_text(site.category),
            remote_asn: Some(network.asn),
            remote_network: Some(network.name),
            ..identity.unwrap_or(Record::new(RecordType::Flow, time))
        };
        let request = match site.application {
            "tls" => Some(Record { record_type: RecordType::Tls, ..connection.clone() }),
            "quic" => Some(Record { record_type: RecordType::Quic, ..connection.clone() }),
            "http" => {
                let (method, path, status) = (Some("GET"), Some("/packages/index"), Some(200));
                Some(Record { record_type: RecordType::Http, method, path, status, ..connection.clone() })
            }
            _ => None,
        };
        request.filter(|_| minute == self.start).inspect(|request| output.add_record(request));

        let speed = (1.0 - access.slowdown) * (1.0 - remote.slowdown) * if subscriber.is_mobile { 0.7 } else { 1.4 };
        let bytes_down = (site.down_mbps * 1e6 / 8.0 * 60.0 * speed * (0.6 + 0.8 * random.f64())) as u64;
        let (bytes_up, packets_down) = ((bytes_down as f64 * site.up_ratio) as u64, 1 + bytes_down / BYTES_PER_PACKET);
        let is_tcp = matches!(site.application, "tls" | "http" | "bittorrent" | "");
        let mut sample_side = |base_rtt_ms: f64, Impairment { delay_ms, loss, .. }| {
            let rtt_ms = base_rtt_ms * (1.0 + 0.5 * random.f64().powi(3)) + delay_ms * (0.7 + 0.6 * random.f64());
            let loss = 2.0 * BASE_LOSS * random.f64() + loss * (0.5 + random.f64());
            let rtt_us = (is_tcp || site.application == "quic").then_some((1e3 * rtt_ms) as u64);
            (rtt_us, rtt_us.map(|_| (1e3 * base_rtt_ms) as u64), is_tcp.then_some((loss * packets_down as f64) as u64))
        };
        let (access_rtt_us, access_rtt_min_us, retransmissions_down) = sample_side(subscriber.access_rtt_ms, access);
        let (remote_rtt_us, remote_rtt_min_us, sequence_gaps_down) = sample_side(network.rtt_ms, remote);
        output.add_record(&Record {
            protocol: Some(if is_tcp { "tcp" } else { "udp" }),
            application: get_optional_text(site.application),
            bytes_up: Some(bytes_up),
            bytes_down: Some(bytes_down),
            packets_up: Some((packets_down / 4).max(1 + bytes_up / BYTES_PER_PACKET)),
            packets_down: Some(packets_down),
            peak_bps_down: Some(bytes_down * 8 / 25),
            access_rtt_us,
            access_rtt_min_us,
            remote_rtt_us,
            remote_rtt_min_us,
            retransmissions_down,
            sequence_gaps_down,
            ..connection
        });
        if self.is_attributed { [bytes_up, bytes_down] } else { [0; 2] }
    }
}
