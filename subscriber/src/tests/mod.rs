//! Sequences of signalling messages, applied to a table in simulated time.

mod accounting;
mod addresses;
mod dhcp;
mod gaps;
mod mobile;
mod mobile_core;
mod nas;
mod nat;
mod ppp;
mod properties;
mod radius;
mod replication;
mod timeouts;
mod trust;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tapline_bench::message::radius::{Accounting, Status};
use tapline_record::{Record, RecordType, Timestamp};

use super::*;
use tapline_net::{Datagram, Endpoint, Endpoints, TunnelHeader, TunnelStacks};

const NAS: &str = "192.0.2.1:5000";
const AAA: &str = "192.0.2.2:1813";
const SESSION_TIME: u8 = 46;
const DELAY_TIME: u8 = 41;

fn to_time(seconds: impl Into<f64>) -> Timestamp {
    Timestamp::from_secs(1_700_000_000) + Duration::from_secs_f64(seconds.into())
}

fn parse_endpoint(text: &str) -> Endpoint {
    match text.parse::<SocketAddr>() {
        Ok(address) => Endpoint { ip: address.ip(), port: Some(address.port()) },
        Err(_) => Endpoint { ip: text.parse().unwrap(), port: None },
    }
}

fn build_endpoints(client: &str) -> Endpoints {
    Endpoints { client: parse_endpoint(client), server: parse_endpoint("198.51.100.80:443"), protocol: 6 }
}

fn build_header(from: &str, to: &str, teid: Option<u32>) -> TunnelHeader {
    TunnelHeader {
        from: parse_endpoint(from),
        to: parse_endpoint(to),
        teid,
        kind: teid.map_or(tapline_net::TunnelKind::IpInIp, |_| tapline_net::TunnelKind::GtpU),
    }
}

fn build_datagram<'a>(time: Timestamp, from: &str, to: &str, payload: &'a [u8]) -> Datagram<'a> {
    Datagram::new(time, parse_endpoint(from), parse_endpoint(to), payload)
}

fn parse_ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A request of the session that `Accounting::start` opens for `user`.
fn build_request(status: Status, user: &str) -> Accounting {
    Accounting::new(status, "nas-1", user).user(user)
}

fn build_interim(user: &str, address: &str) -> Accounting {
    build_request(Status::Interim, user).address(parse_ip(address))
}

fn encode_vendor_attribute(vendor: u32, vendor_type: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&vendor.to_be_bytes()[..], &[vendor_type, value.as_ref().len() as u8 + 2], value.as_ref()].concat()
}

fn add_vrf(request: Accounting, name: &str) -> Accounting {
    request.attribute(26, encode_vendor_attribute(9, 1, format!("ip:vrf-id={name}")))
}

fn build_pppoe(digest: u32) -> TunnelStacks<'static> {
    TunnelStacks { pppoe_session: digest.try_into().ok(), ..TunnelStacks::default() }
}

#[derive(Default)]
struct Fixture {
    sessions: Sessions,
    /// Each record so far, as "seconds event subscriber addresses", with the end reason in place of a stop.
    log: Vec<String>,
    octets: [Option<u64>; 2],
}

impl Fixture {
    fn new(settings: Settings) -> Self {
        Self { sessions: Sessions::new(settings), ..Self::default() }
    }

    fn with_sink<T>(&mut self, act: impl FnOnce(&mut Sessions, &mut &mut dyn FnMut(&Record)) -> T) -> T {
        let mut keep = |record: &Record| {
            let addresses: Vec<_> = record.addresses.iter().flat_map(|list| list.iter()).collect();
            let (seconds, name) = (record.time.since(to_time(0)).as_secs(), record.subscriber.unwrap_or("-"));
            let event = record.end_reason.or(record.event).unwrap();
            self.log.push(format!("{seconds} {event} {name} {}", addresses.join(",")));
            self.octets = [record.octets_up, record.octets_down];
        };
        act(&mut self.sessions, &mut (&mut keep as _))
    }

    fn observe(&mut self, datagram: &Datagram) -> Outcome {
        self.with_sink(|sessions, sink| sessions.observe(datagram, sink)).expect("a complete message")
    }

    fn receive(&mut self, seconds: impl Into<f64>, request: Accounting) -> Outcome {
        self.observe(&build_datagram(to_time(seconds), NAS, AAA, &request.request(1)))
    }

    fn receive_from(&mut self, seconds: impl Into<f64>, sender: &str, request: Accounting) -> Outcome {
        self.observe(&build_datagram(to_time(seconds), &format!("{sender}:5000"), AAA, &request.request(1)))
    }

    /// Runs maintenance for three seconds from `seconds`.
    fn advance_to(&mut self, seconds: impl Into<f64>) {
        let now = to_time(seconds);
        for tick in 0..3 {
            self.with_sink(|sessions, sink| sessions.maintain(Progress::at(now + Duration::from_secs(tick)), sink));
        }
    }

    fn format_lookup(
        &self,
        ends: &Endpoints,
        tunnels: TunnelStacks,
        time: Timestamp,
        text: impl Fn(&Record) -> String,
    ) -> String {
        let subscribers = self.sessions.subscribers();
        let view = subscribers.view();
        let mut record = Record::new(RecordType::Flow, time);
        view.attribute(ends, tunnels, time).session.inspect(|subscriber| subscriber.fill(&mut record));
        text(&record)
    }

    /// Returns the subscriber, an unconfirmed one with a question mark, or "-".
    fn lookup_via(&self, client: &str, tunnels: TunnelStacks, seconds: impl Into<f64>) -> String {
        self.format_lookup(&build_endpoints(client), tunnels, to_time(seconds), |record| {
            record.unconfirmed_subscriber.map_or(record.subscriber.unwrap_or("-").into(), |name| format!("{name}?"))
        })
    }

    fn lookup_subscriber(&self, client: &str, seconds: impl Into<f64>) -> String {
        self.lookup_via(client, TunnelStacks::default(), seconds)
    }

    /// Returns the subscribers at several times.
    fn lookup_history<const N: usize>(&self, client: &str, times: [u32; N]) -> String {
        times.map(|seconds| self.lookup_subscriber(client, seconds)).join(" ")
    }

    fn lookup_identity(&self, client: &str, seconds: impl Into<f64>) -> String {
        self.format_lookup(&build_endpoints(client), TunnelStacks::default(), to_time(seconds), |it| {
            [it.subscriber, it.imsi, it.msisdn, it.imei, it.cell, it.nas].map(|text| text.unwrap_or("-")).join(" ")
        })
    }
}
