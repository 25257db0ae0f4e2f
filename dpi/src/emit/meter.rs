//! One flow's meter: the counters of its current minute and subscriber, and the `flow` records that they become.

use etherparse::IpNumber;
use serde::{Deserialize, Serialize};
use tapline_net::{FiveTuple, Side};
use tapline_record::{Record, RecordType, Timestamp};
use tapline_subscriber::{Attribution, SessionMatch, View};

use super::attribution_cache::{AttributionCache, Lookup};
use super::emitter::{RecordEmitter, SignallingState};
use super::flow_counters::FlowCounters;
use super::labels::{FlowName, ResolutionContext};
use crate::application::Application;
use crate::dns_answers::DnsAnswers;
use crate::flow::{FlowTunnels, TunnelBuffer};

/// A packet accesses only the first two cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Meter {
    pub counters: FlowCounters,
    /// It applies from the start of `counters`.
    pub cache: AttributionCache,
    pub description: FlowDescription,
}

const _: () = assert!(size_of::<Meter>() == 192 && std::mem::offset_of!(Meter, description) == 128);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FlowDescription {
    /// With the client first.
    pub tuple: FiveTuple,
    /// The client's side in the flow table, by which counters and tunnels are indexed.
    pub client: Side,
    pub name: FlowName,
    /// The first one reported, so that STARTTLS or a proxied request does not replace it.
    pub application: Option<Application>,
}

/// A meter's copy of its flow's tunnels.
#[derive(Default, Serialize, Deserialize)]
#[repr(align(64))]
pub(super) struct MeterTunnels {
    pub tunnels: FlowTunnels,
    /// Each side's `Encapsulation::signature`.
    pub signatures: [u32; 2],
}

const _: () = assert!(size_of::<MeterTunnels>() == 64);

impl MeterTunnels {
    pub const NONE: &Self = &Self { tunnels: FlowTunnels::NONE, signatures: [0; 2] };
}

/// The destination of `flow` records.
pub(crate) struct MeterOutput<'a, 'v, F> {
    pub emitter: &'a mut RecordEmitter,
    pub view: &'a View<'v>,
    pub signalling: SignallingState,
    pub dns_answers: &'a DnsAnswers,
    pub out: &'a mut F,
}

impl Meter {
    /// Emits the current counters, if they are not empty, and empties them. The cache remains valid.
    #[inline]
    pub fn flush(&mut self, access: &MeterTunnels, output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>) {
        let Self { counters, cache, description } = self;
        if counters.is_empty() {
            return;
        }
        if !cache.is_partial && cache.covers(counters.first(), counters.last(), output.view) {
            let session = output.signalling.qualify(cache.get_session());
            description.emit_for_session(counters, access, session, None, output);
        } else {
            description.emit_record(counters, access, output);
        }
        *counters = FlowCounters::starting_at(counters.first());
    }
}

impl FlowDescription {
    #[inline(never)]
    pub fn look_up<'v>(&self, tunnels: &FlowTunnels, view: &'v View<'_>, time: Timestamp) -> Lookup<'v> {
        Lookup::new(view, &self.tuple, tunnels.expand(self.client, &mut TunnelBuffer::default()), time)
    }

    /// Looks up the subscriber of `counters`, and emits one record, or one for each end if both are subscribers.
    #[inline(never)]
    pub fn emit_record(
        &mut self,
        counters: &FlowCounters,
        access: &MeterTunnels,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        if counters.is_empty() {
            return;
        }
        let attribute = |time| self.look_up(&access.tunnels, output.view, time).attribution;
        let Attribution { session, peer, until, has_foreign_addresses } = attribute(counters.first());
        // An update that arrived too late to split the counters makes them ambiguous.
        let at_end = (until <= counters.last()).then(|| attribute(counters.last()));
        let [session, peer] = [session, peer].map(|session| {
            let mut session = session?;
            if let Some(at_end) = &at_end {
                let same = at_end.session.iter().chain(&at_end.peer).find(|other| other.id == session.id)?;
                session.is_confirmed &= same.is_confirmed;
            }
            output.signalling.qualify(Some(session))
        });
        if session.is_some() || peer.is_none() {
            self.emit_for_session(counters, access, session, has_foreign_addresses.then_some(true), output);
        }
        if peer.is_some() {
            self.emit_for_session(counters, access, peer, None, output);
        }
    }

    fn emit_for_session(
        &mut self,
        counters: &FlowCounters,
        access: &MeterTunnels,
        session: Option<SessionMatch<'_>>,
        foreign_addresses: Option<bool>,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        let Self { tuple, client, name, application } = self;
        let subscriber_side = session.map_or(Side::Client, |session| session.side);
        let up = if subscriber_side == Side::Client { *client } else { !*client };
        let mut number = itoa::Buffer::new();
        let mut record = Record::new(RecordType::Flow, counters.first());
        record.protocol = Some(match (IpNumber(tuple.protocol), tuple.ipv6) {
            (IpNumber::TCP, _) => "tcp",
            (IpNumber::UDP, _) => "udp",
            (IpNumber::ICMP, _) | (IpNumber::IPV6_ICMP, true) => "icmp",
            (other, _) => number.format(other.0),
        });
        record.application = application.map(|found| found.label());
        if let FlowName::Host(host) = name {
            record.host = Some(host.as_str());
        } else if output.signalling == SignallingState::Complete && *application != Some(Application::Dns) {
            // Until signalling is complete, the address may have changed subscribers since a DNS answer.
            let context = ResolutionContext {
                answers: output.dns_answers,
                view: output.view,
                tuple,
                client: *client,
                access,
                time: counters.first(),
            };
            record.resolved_host = name.resolve_host(session.as_ref(), &context);
        }
        record.inbound = (subscriber_side == Side::Server).then_some(true);
        record.foreign_addresses = foreign_addresses;
        counters.fill_record(&mut record, up, tuple.protocol == IpNumber::TCP.0);
        output.emitter.emit_traffic(&mut record, tuple, session.as_ref(), output.view, output.out);
    }
}
