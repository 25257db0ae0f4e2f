//! PFCP on N4 and Sx (TS 29.244): sessions from establishment, modification, deletion and restarts.
//!
//! A session's NAS is the UP function, its sender is the CP function, and its id is the UP function's SEID. Most sessions
//! have no User ID, and get their name from another source.

mod connection_sets;
mod message;
mod rules;

use std::net::IpAddr;

use compact_str::CompactString;
use foldhash::HashMap;
use tapline_net::Datagram;
use tapline_record::Timestamp;

use self::message::{Message, MessageList, Procedure, parse_datagram};
use super::exchange::{Exchange, ExchangeTable, SequenceKey};
use super::protocol::{Context, SignallingProtocol};
use super::restart::RestartDetector;
use crate::policy::{Policy, Source, TimeoutRule};
use crate::session::{Effect, KnownSession, NasKey, Prefetcher, SessionTable};
use crate::text::AsciiBuffer;
use crate::update::{Event, NasName, PoolName, SessionUpdate, TunnelEndpoint};
use crate::{AddressAssignment, Attribute, Outcome, Settings};

const SOURCE: Source = Source(&Policy {
    name: "pfcp",
    code: 3,
    timeout: TimeoutRule::SessionAge,
    is_start_unique: true,
    allows_parallel_sessions: true,
    name_priority: 25,
});

const PFCP_PORT: u16 = 8805;
const MAX_ALIAS_COUNT: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Pfcp {
    exchanges: ExchangeTable<Message>,
    /// By sender and receiver.
    restarts: RestartDetector<(IpAddr, IpAddr)>,
    /// The address at which a UP function established sessions, by the other address that its F-SEID gave.
    aliases: HashMap<IpAddr, IpAddr>,
    prepared: Vec<MessageList>,
}

fn format_session_id(seid: u64) -> CompactString {
    AsciiBuffer::new().push_hex(seid, 1).to_compact_string()
}

fn name_user_plane(address: IpAddr) -> NasName {
    NasName { source: SOURCE, address: Some(address), identifier: None }
}

/// Ends the sessions between the two ends of `datagram`, whichever of them is the UP function.
fn end_association(datagram: &Datagram, fingerprint: u32, context: &mut Context) -> Outcome {
    let (time, from, to) = (datagram.time, datagram.from.ip, datagram.to.ip);
    let restart = SessionUpdate {
        event: Event::Restart,
        time,
        arrival: time,
        fingerprint: fingerprint as u16,
        ..SessionUpdate::default()
    };
    let apply = |(user_plane, control_plane)| {
        context.apply_update(&SessionUpdate {
            nas: name_user_plane(user_plane),
            sender: Some(control_plane),
            ..restart.clone()
        })
    };
    [(from, to), (to, from)].map(apply)[0]
}

/// Stops the sessions in the request's sets, whichever of its two ends is the UP function.
fn delete_sets(exchange: &Exchange<Message>, context: &mut Context) -> Outcome {
    let (SequenceKey { requester, responder, .. }, sets) = (exchange.key, &exchange.request.content.connection_sets);
    let mut outcome = Outcome::UnknownSession;
    for (nas, sender) in [(name_user_plane(responder), requester), (name_user_plane(requester), responder)] {
        let members = context.table.list_sessions(&nas, sender).filter(|session| {
            session.get_attribute(Attribute::ConnectionSets).is_some_and(|text| sets.intersects(text))
        });
        for session in Vec::from_iter(members.cloned()) {
            let stop =
                SessionUpdate::for_session(Event::Stop, nas.clone(), session.session_id(), exchange.request_time);
            outcome = outcome.min(context.apply_update(&SessionUpdate {
                arrival: exchange.response_time,
                sender: Some(sender),
                ..stop
            }));
        }
    }
    outcome
}

fn prefetch_message(message: &Message, datagram: &Datagram, prefetcher: &mut Prefetcher) {
    let (from, to) = (datagram.from.ip, datagram.to.ip);
    message.content.rules.assignments.iter().for_each(|&assignment| prefetcher.add_assignment(assignment));
    let (user_plane, control_plane, seid, effect) =
        match (message.procedure, message.is_response, message.content.f_seid) {
            (Procedure::Establishment, true, Some((seid, _))) => (from, to, seid, Effect::Open),
            (Procedure::Modification | Procedure::Deletion, false, _) => (to, from, message.seid, Effect::Rebind),
            _ => return,
        };
    prefetcher.add_session(
        &NasKey::new(&name_user_plane(user_plane), Some(control_plane), 0),
        &format_session_id(seid),
        effect,
    );
}

impl Pfcp {
    fn apply_datagram(
        &mut self,
        messages: MessageList,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        context.validate_source(datagram, false)?;
        context.table.expect_unnamed_sessions();
        let apply = |message| self.apply_message(message, datagram, context).unwrap_or_else(|refusal| refusal);
        messages.into_iter().map(apply).min().ok_or(Outcome::Irrelevant)
    }

    fn apply_message(
        &mut self,
        message: Box<Message>,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        let (from, to) = (datagram.from.ip, datagram.to.ip);
        let Message { procedure, sequence, ref content, .. } = *message;
        if let Procedure::Heartbeat | Procedure::AssociationSetup = procedure {
            // Two nodes on one address cannot be told apart.
            let recovery_time = content.recovery_time.filter(|_| from != to).ok_or(Outcome::Irrelevant)?;
            let has_restarted = self.restarts.observe(
                (from, to),
                recovery_time,
                datagram.time,
                procedure == Procedure::AssociationSetup,
            );
            let ends_sessions = has_restarted && !content.retains_sessions;
            return ends_sessions.then(|| end_association(datagram, recovery_time, context)).ok_or(Outcome::Irrelevant);
        }
        let exchange = self.exchanges.pair_message(message.compute_key(datagram), message, datagram.time)?;
        let accepted = exchange.response.as_ref().filter(|response| response.content.is_accepted);
        let update = match (procedure, accepted) {
            (Procedure::AssociationRelease, Some(_)) => return Ok(end_association(datagram, sequence, context)),
            (Procedure::SetDeletion, Some(_)) => return Ok(delete_sets(&exchange, context)),
            (Procedure::Establishment, Some(response)) => self.create_start(&exchange, response)?,
            (Procedure::AssociationRelease | Procedure::SetDeletion | Procedure::Establishment, None) => {
                return Err(Outcome::Rejected);
            }
            _ => self.create_change(&exchange, context.table)?,
        };
        Ok(context.apply_update(&update))
    }

    fn create_start(&mut self, exchange: &Exchange<Message>, response: &Message) -> Result<SessionUpdate, Outcome> {
        let (SequenceKey { requester, responder, .. }, requested) = (exchange.key, &exchange.request.content);
        let (seid, addresses) = response.content.f_seid.ok_or(Outcome::Malformed)?;
        for alias in addresses.into_iter().flatten().filter(|&alias| alias != responder) {
            if self.aliases.len() < MAX_ALIAS_COUNT {
                self.aliases.insert(alias, responder);
            }
        }
        let mut update = SessionUpdate {
            event: Event::Start,
            time: exchange.response_time,
            arrival: exchange.response_time,
            fingerprint: exchange.request.fingerprint as u16,
            nas: name_user_plane(responder),
            sender: Some(requester),
            identity: requested.identity.clone().with(Attribute::SessionId, Some(format_session_id(seid))),
            pool: requested
                .dnn
                .clone()
                .or_else(|| requested.rules.find_network_instance())
                .map(PoolName::address_space),
            ..SessionUpdate::default()
        };
        apply_rules(&exchange.request, response, None, &mut update);
        Ok(update)
    }

    /// Returns the update for a modification, deletion or report.
    fn create_change(&self, exchange: &Exchange<Message>, table: &SessionTable) -> Result<SessionUpdate, Outcome> {
        let Exchange { key, request, response, .. } = exchange;
        // The message that goes to the UP function has its SEID.
        let (address, seid) = match response {
            Some(response) if request.procedure == Procedure::Report => (key.requester, response.seid),
            _ => (key.responder, request.seid),
        };
        let session_id = format_session_id(seid);
        let mut names = [address].into_iter().chain(self.aliases.get(&address).copied()).map(name_user_plane);
        let (session, nas) = names
            .find_map(|nas| Some((table.find_by_name(&nas, &session_id)?, nas)))
            .ok_or(if response.is_none() { Outcome::FirstHalf } else { Outcome::UnknownSession })?;
        let is_missing = [request].into_iter().chain(response).any(|message| message.content.is_session_missing);
        let is_deleted = request.procedure == Procedure::Deletion || is_missing;
        let mut update = SessionUpdate {
            time: exchange.request_time,
            arrival: exchange.response_time,
            nas,
            sender: session.sender,
            identity: request.content.identity.clone().with(Attribute::SessionId, Some(session_id)),
            ..SessionUpdate::default()
        };
        match response {
            // The response completes the exchange whose request ended the session.
            Some(_) if session.is_stopped && request.procedure == Procedure::Deletion => return Err(Outcome::Applied),
            _ if session.is_stopped => return Err(Outcome::Late),
            _ if is_deleted => update.event = Event::Stop,
            Some(response) if response.content.is_accepted => {
                apply_rules(request, response, Some(&session), &mut update)
            }
            _ => return Err(Outcome::Rejected),
        }
        Ok(update)
    }
}

/// Sets the addresses, tunnels and connection sets of `update`. A session without an address is bound by its tunnels.
fn apply_rules(request: &Message, response: &Message, session: Option<&KnownSession>, update: &mut SessionUpdate) {
    let (requested, created) = (&request.content, &response.content);
    let old_sets = session.and_then(|session| session.snapshot.get_attribute(Attribute::ConnectionSets));
    update.identity[Attribute::ConnectionSets] =
        requested.connection_sets.merge_into(&created.connection_sets, old_sets.unwrap_or_default());
    let list_old_tunnels = || session.into_iter().flat_map(|session| session.snapshot.tunnels());
    let tunnels = update.tunnels.insert(list_old_tunnels().collect());
    requested.rules.update_tunnels(&created.rules, tunnels);
    update.assignments.extend(requested.rules.assignments.iter().chain(&created.rules.assignments).copied());
    if session.map_or(update.assignments.is_empty(), |session| !session.is_bound_by_address) {
        let to_assignment = |tunnel: TunnelEndpoint| AddressAssignment::from_tunnel(tunnel.address, tunnel.teid);
        update.assignments.extend(tunnels.iter().copied().map(to_assignment));
        if tunnels.is_empty() {
            update.released_assignments.extend(list_old_tunnels().map(to_assignment));
        }
    }
}

impl SignallingProtocol for Pfcp {
    fn source(&self) -> Source {
        SOURCE
    }

    fn default_ports(&self) -> &'static [u16] {
        &[PFCP_PORT]
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        self.apply_datagram(parse_datagram(datagram.payload)?, datagram, context)
    }

    fn prepare(&mut self, datagram: &Datagram, _: &Settings, prefetcher: &mut Prefetcher) -> Option<usize> {
        for message in self.prepared.push_mut(parse_datagram(datagram.payload).ok()?) {
            self.exchanges.prefetch(&message.compute_key(datagram));
            prefetch_message(message, datagram, prefetcher);
        }
        Some(self.prepared.len() - 1)
    }

    fn handle_prepared(
        &mut self,
        index: usize,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        let messages = std::mem::take(&mut self.prepared[index]);
        self.apply_datagram(messages, datagram, context)
    }

    fn clear_prepared(&mut self) {
        self.prepared.clear();
    }

    fn purge(&mut self, now: Timestamp) {
        self.exchanges.purge(now);
    }
}
