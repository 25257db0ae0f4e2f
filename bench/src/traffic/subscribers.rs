//! The subscribers, and the RADIUS, GTP-C or DHCP that announces them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tapline_record::{Record, RecordType};

use super::ipoe::RelayFlows;
use super::nat::{Nats, translate_connection};
use super::recorder::Recorder;
use super::signalling_flow::SignallingFlow;
use super::{Profile, TrafficConfig, five_g};
use crate::message::dhcp::Lease;
use crate::message::gtp::{self, TunnelEnd};
use crate::message::radius::{self, Accounting, Status};
use crate::{Family, Layer, Tunnel};

const ACCESS_SERVERS: usize = 8;
const POOL: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 1);
/// The accounting server, or the packet gateway.
const CORE: Ipv4Addr = Ipv4Addr::new(172, 21, 0, 1);
const RADIUS_PORT: u16 = 1813;
const FIRST_PORT: u16 = 20_000;
const PORTS: u32 = 40_000;

pub(super) struct Subscribers {
    mobile: bool,
    is_5g: bool,
    has_tunnels: bool,
    /// Only on an operator's link: the one flow in which each access server sends its accounting.
    accounting_flows: Option<[SignallingFlow; ACCESS_SERVERS]>,
    /// Only on an IPoE network.
    relay_flows: Option<RelayFlows>,
    /// Indexed by address. When a subscriber leaves, a new one immediately takes the address.
    subscribers: Vec<Subscriber>,
    target_count: usize,
    leaving_count: usize,
    next_reporter: usize,
    session_count: u32,
    exchanges: [u32; ACCESS_SERVERS],
    nats: Option<Nats>,
}

struct Subscriber {
    account: String,
    /// A broadband subscriber has only its addresses and its access server from this.
    session: gtp::Session,
    cell: Arc<str>,
    connections_made: u32,
    connections_open: u32,
    is_leaving: bool,
}

/// The addresses and tunnel of one connection's subscriber.
#[derive(Clone, Copy)]
pub(super) struct SubscriberLine {
    pub subscriber: usize,
    pub tunnel: Option<Layer>,
    addresses: (Ipv4Addr, Ipv6Addr),
    port: u16,
}

impl SubscriberLine {
    pub fn socket(&self, family: Family) -> SocketAddr {
        match family {
            Family::V4 => (self.addresses.0, self.port).into(),
            Family::V6 => (self.addresses.1, self.port).into(),
        }
    }
}

impl Subscribers {
    pub fn new(config: TrafficConfig) -> Self {
        let full_count = match config.profile {
            Profile::Operator | Profile::OperatorGtp => 300_000,
            Profile::OperatorSmall => 2000,
            _ => 5000,
        };
        let target_count = config.scale(full_count).max(4);
        Self {
            mobile: matches!(config.profile, Profile::Mobile | Profile::FiveG),
            is_5g: config.profile == Profile::FiveG,
            has_tunnels: matches!(config.profile, Profile::Mobile | Profile::FiveG | Profile::OperatorGtp),
            accounting_flows: config.profile.is_operator().then(|| {
                std::array::from_fn(|index| {
                    SignallingFlow::new([(get_access_server(index), FIRST_PORT).into(), (CORE, RADIUS_PORT).into()])
                })
            }),
            relay_flows: (config.profile == Profile::Ipoe).then(RelayFlows::default),
            subscribers: Vec::new(),
            target_count,
            leaving_count: 0,
            next_reporter: 0,
            session_count: 0,
            exchanges: [0; ACCESS_SERVERS],
            nats: (config.profile == Profile::Cgnat).then(Nats::new),
        }
    }

    /// Starts one of the first sessions. False once they have all started.
    pub fn start_next_session(&mut self, recorder: &mut Recorder) -> bool {
        let index = self.subscribers.len();
        if index < self.target_count {
            let state = self.create_subscriber(index, &mut recorder.random);
            self.subscribers.push(state);
            self.send_signalling(index, Status::Start, recorder);
            self.send_nat_event(index, false, recorder);
        }
        index < self.target_count
    }

    /// Picks a subscriber for a new connection. Its session lasts at least until [`Self::release`].
    pub fn acquire(&mut self, random: &mut fastrand::Rng) -> SubscriberLine {
        let mut candidates = std::iter::repeat_with(|| random.usize(..self.subscribers.len()));
        let index = candidates.find(|&index| !self.subscribers[index].is_leaving).expect("the search has no end");
        let state = &mut self.subscribers[index];
        state.connections_open += 1;
        state.connections_made += 1;
        self.build_line(index, self.subscribers[index].connections_made)
    }

    /// The line of a subscriber's connection of this number.
    fn build_line(&self, subscriber: usize, number: u32) -> SubscriberLine {
        let gtp::Session { address, prefix, access, core, .. } = self.subscribers[subscriber].session;
        let tunnel = Tunnel::GtpUWithTeids([core.teid, access.teid]);
        let (address, port) = match self.nats {
            Some(_) => translate_connection(subscriber, number),
            None => (address, FIRST_PORT + ((subscriber as u32 * 7919 + number) % PORTS) as u16),
        };
        SubscriberLine {
            subscriber,
            tunnel: self.has_tunnels.then_some(Layer::Between([access.address.into(), core.address.into()], tunnel)),
            addresses: (address, Ipv6Addr::from_bits(prefix.to_bits() | (0x9e37_79b9_7f4a_0000 + subscriber as u128))),
            port,
        }
    }

    pub fn release(&mut self, index: usize, recorder: &mut Recorder) {
        self.subscribers[index].connections_open -= 1;
        self.replace_if_idle(index, recorder);
    }

    /// Sends an interim update, or starts to end a session. Returns the number of packets that this takes.
    pub fn update_random_session(&mut self, recorder: &mut Recorder) -> u64 {
        let index = recorder.random.usize(..self.subscribers.len());
        if recorder.random.bool() || self.subscribers[index].is_leaving || self.leaving_count >= self.target_count / 2 {
            // Round robin, so that no session misses enough interim updates to time out.
            self.next_reporter = (self.next_reporter + 1) % self.subscribers.len();
            let state = &mut self.subscribers[self.next_reporter];
            state.session.cell += 1;
            state.cell = format_cell(&state.session);
            self.send_signalling(self.next_reporter, Status::Interim, recorder);
            return 2;
        }
        self.subscribers[index].is_leaving = true;
        self.leaving_count += 1;
        self.replace_if_idle(index, recorder);
        2 + self.count_start_packets()
    }

    pub fn count_start_packets(&self) -> u64 {
        if self.is_5g { five_g::START_PACKET_COUNT } else { 2 }
    }

    /// `record`, with the identity of the subscriber at `index`.
    pub fn attribute<'a>(&'a self, index: usize, record: Record<'a>) -> Record<'a> {
        let Subscriber { account, session, .. } = &self.subscribers[index];
        let [imsi, msisdn, imei] =
            [&session.imsi, &session.msisdn, &session.imei].map(|id| self.mobile.then_some(&**id));
        Record { subscriber: imsi.or(Some(account)), imsi, msisdn, imei, ..record }
    }

    /// The subscriber's present cell, on a mobile network.
    pub fn cell(&self, index: usize) -> Option<&Arc<str>> {
        (self.mobile && !self.is_5g).then_some(&self.subscribers[index].cell)
    }

    fn replace_if_idle(&mut self, index: usize, recorder: &mut Recorder) {
        let Subscriber { is_leaving: true, connections_open: 0, connections_made, .. } = self.subscribers[index] else {
            return;
        };
        self.send_nat_event(index, true, recorder);
        self.send_signalling(index, Status::Stop, recorder);
        self.subscribers[index] =
            Subscriber { connections_made, ..self.create_subscriber(index, &mut recorder.random) };
        self.leaving_count -= 1;
        self.send_signalling(index, Status::Start, recorder);
        self.send_nat_event(index, false, recorder);
    }

    fn create_subscriber(&mut self, index: usize, random: &mut fastrand::Rng) -> Subscriber {
        self.session_count += 1;
        let number = self.session_count;
        let access = get_access_server(index);
        let session = gtp::Session {
            imsi: format!("00101{number:010}"),
            msisdn: format!("999{:09}", random.u32(..1_000_000_000)),
            imei: format!("0010{:04}{:08}", random.u32(..50), random.u32(..100_000_000)),
            apn: "internet",
            cell: random.u32(1..2000) << 8,
            address: Ipv4Addr::from_bits(POOL.to_bits() + index as u32),
            prefix: Ipv6Addr::new(0x2001, 0xdb8, 0x100 + (index >> 16) as u16, index as u16, 0, 0, 0, 0),
            access: TunnelEnd { address: access, teid: number },
            core: TunnelEnd { address: CORE, teid: 0x8000_0000 | number },
        };
        let account = match self.relay_flows {
            Some(_) => format!("olt-{}/port-{number}", access.octets()[3]),
            None => format!("line{number:07}@isp.example"),
        };
        Subscriber {
            account,
            cell: format_cell(&session),
            session,
            connections_made: 0,
            connections_open: 0,
            is_leaving: false,
        }
    }

    fn send_nat_event(&mut self, index: usize, is_release: bool, recorder: &mut Recorder) {
        if let Some(nats) = &mut self.nats {
            let Subscriber { account, session, .. } = &self.subscribers[index];
            nats.send_event(index, session.address, account, is_release, recorder);
        }
    }

    pub fn flush_flows(&mut self, recorder: &mut Recorder) {
        self.relay_flows.iter_mut().for_each(|flows| flows.flush_flows(recorder));
        self.accounting_flows.iter_mut().flatten().for_each(|flow| flow.flush(recorder));
    }

    fn expect_session_record(&self, index: usize, status: Status, recorder: &mut Recorder) {
        let event = match status {
            Status::Start => "start",
            Status::Stop => "stop",
            _ => "update",
        };
        recorder.expect(
            &self.attribute(index, Record { event: Some(event), ..Record::new(RecordType::Session, recorder.now()) }),
        );
    }

    fn send_signalling(&mut self, index: usize, status: Status, recorder: &mut Recorder) {
        self.exchanges[index % ACCESS_SERVERS] += 1;
        let (state, sequence) = (&self.subscribers[index], self.exchanges[index % ACCESS_SERVERS]);
        if self.is_5g {
            let identity = self.attribute(index, Record::new(RecordType::Session, recorder.now()));
            return five_g::send_signalling(&state.session, identity, status, sequence, recorder);
        }
        if let Some(relay_flows) = &mut self.relay_flows {
            relay_flows.send_exchanges(&state.build_lease(), status, sequence, recorder);
            // Each address family has a session. A renewal this soon after the last gives no record.
            if status != Status::Interim {
                (0..2).for_each(|_| self.expect_session_record(index, status, recorder));
            }
            return;
        }
        let (port, messages) = match status {
            _ if !self.mobile => (RADIUS_PORT, state.build_accounting_exchange(status, sequence)),
            Status::Start => (gtp::PORT, state.session.create(sequence)),
            Status::Stop => (gtp::PORT, state.session.delete(sequence)),
            _ => (gtp::PORT, state.session.modify(sequence)),
        };
        self.expect_session_record(index, status, recorder);

        if let Some(flows) = &mut self.accounting_flows {
            return flows[index % ACCESS_SERVERS].send_exchange(messages, recorder);
        }
        let source = SocketAddr::from((state.session.access.address, FIRST_PORT + (sequence % PORTS) as u16));
        let mut flow = SignallingFlow::new([source, (CORE, port).into()]);
        flow.send_exchange(messages, recorder);
        flow.flush(recorder);
    }
}

impl Subscriber {
    fn build_lease(&self) -> Lease {
        let gtp::Session { address, prefix, access, .. } = self.session;
        let (remote_id, circuit_id) = self.account.split_once('/').expect("an IPoE account names its line");
        let (circuit_id, remote_id) = (circuit_id.into(), remote_id.into());
        Lease {
            circuit_id,
            remote_id,
            relay: access.address,
            server: CORE,
            prefix: (prefix, 64),
            ..Lease::new(access.teid, address)
        }
    }

    fn build_accounting_exchange(&self, status: Status, sequence: u32) -> [Vec<u8>; 2] {
        let gtp::Session { address, prefix, access, .. } = self.session;
        let nas = format!("bng-{}", access.address.octets()[3]);
        let mut accounting = Accounting::new(status, &nas, &format!("{:08X}", access.teid))
            .user(&self.account)
            .address(IpAddr::V4(address))
            .prefix(prefix, 64);
        if status != Status::Start {
            accounting = accounting.octets(u64::from(sequence) * 1000, u64::from(sequence) * 9000);
        }
        let request = accounting.request(sequence as u8);
        let response = radius::response(&request);
        [request, response]
    }
}

fn get_access_server(subscriber_index: usize) -> Ipv4Addr {
    Ipv4Addr::new(172, 20, 0, 1 + (subscriber_index % ACCESS_SERVERS) as u8)
}

fn format_cell(session: &gtp::Session) -> Arc<str> {
    format!("ecgi-001-01-{}", session.cell).into()
}
