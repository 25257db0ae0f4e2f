//! Turns an exchange into updates of the sessions that it names.

use std::net::IpAddr;

use compact_str::CompactString;
use smallvec::SmallVec;
use tapline_net::Datagram;

use super::exchange::Exchange;
use super::message::{Content, Message, Procedure};
use crate::identity::iterate_bits;
use crate::policy::{Policy, Source, TimeoutRule};
use crate::session::{Effect, NasKey, Prefetcher, SessionTable};
use crate::text::AsciiBuffer;
use crate::update::{Event, NasName, PoolName, SessionUpdate, TunnelEndpoint};
use crate::{Attribute, Outcome};

pub(super) const SOURCE: Source = Source(&Policy {
    name: "gtp",
    code: 1,
    timeout: TimeoutRule::SessionAge,
    is_start_unique: true,
    allows_parallel_sessions: false,
    name_priority: 40,
});

/// Eleven bearers, each with up to four ends in two address families.
const MAX_TUNNEL_COUNT: usize = 88;

fn name_gateway(address: IpAddr) -> NasName {
    NasName { source: SOURCE, address: Some(address), identifier: None }
}

/// Several sessions of one handset can share a control TEID.
fn format_session_id(teid: u64, default_bearer: u8) -> CompactString {
    AsciiBuffer::new().push_hex(teid, 8).push(b'-').push_decimal(default_bearer.into()).to_compact_string()
}

pub(super) fn parse_default_bearer(session_id: &str) -> u8 {
    match *session_id.as_bytes() {
        [.., b'-', ones] => ones & 15,
        [.., b'-', _, ones] => (10 + (ones & 15)) & 15,
        _ => 0,
    }
}

/// Assumes the usual case: the gateway responds, and the session has the lowest of `default_bearers`.
pub(super) fn prefetch_message(
    message: &Message,
    datagram: &Datagram,
    default_bearers: u16,
    prefetcher: &mut Prefetcher,
) {
    let (gateway, teid, effect) = match (message.procedure, message.is_response, message.content.control) {
        (Procedure::Create, true, Some((teid, address))) => {
            message.content.assignments.iter().for_each(|&assignment| prefetcher.add_assignment(assignment));
            (address.unwrap_or(datagram.from.ip), teid.into(), Effect::Open)
        }
        (Procedure::Modify | Procedure::Delete, false, _) => (datagram.to.ip, message.teid, Effect::Rebind),
        _ => return,
    };
    let session_id = format_session_id(teid, default_bearers.trailing_zeros() as u8);
    prefetcher.add_session(&NasKey::new(&name_gateway(gateway), None, 0), &session_id, effect);
}

/// Appends a default update. Unlike `push`, it builds it in place.
fn append_update(updates: &mut Vec<SessionUpdate>) -> &mut SessionUpdate {
    updates.resize_with(updates.len() + 1, SessionUpdate::default);
    updates.last_mut().expect("an update has been appended")
}

/// Fills `updates`, which is empty. `default_bearers` has one bit for each bearer id that may be in a session id.
pub(super) fn create_updates(
    exchange: &mut Exchange,
    table: &SessionTable,
    default_bearers: u16,
    updates: &mut Vec<SessionUpdate>,
) -> Result<(), Outcome> {
    match (exchange.request.procedure, exchange.response.as_ref().is_some_and(|response| response.content.is_accepted))
    {
        (Procedure::Create, true) => return exchange.fill_start(append_update(updates)),
        (Procedure::Modify, false) if exchange.ends_bearers() => {}
        (Procedure::Create | Procedure::Modify, false) => return Err(Outcome::Rejected),
        _ => {}
    }
    let Exchange { key, request, response, .. } = &*exchange;
    // Whichever side sent the request, the message that goes to the gateway names the session.
    let (mut has_stopped_session, to_responder) = (false, Some((key.responder, request)));
    for (address, message) in
        to_responder.into_iter().chain(response.as_ref().map(|response| (key.requester, response)))
    {
        let (nas, mut is_found) = (name_gateway(address), false);
        for bearer in iterate_bits(default_bearers).map(|bearer| bearer as u8) {
            let session_id = format_session_id(message.teid, bearer);
            let Some((session, is_stopped)) = table.find_by_id(&nas, &session_id) else { continue };
            (has_stopped_session, is_found) = (has_stopped_session || is_stopped, is_found || !is_stopped);
            if !is_stopped {
                let update = append_update(updates);
                (update.time, update.arrival, update.nas) =
                    (exchange.request_time, exchange.response_time, nas.clone());
                let has_changed = exchange.complete_update(update, bearer, session.tunnels(), message.is_response);
                update.identity[Attribute::SessionId] = Some(session_id);
                updates.pop_if(|_| !has_changed);
            }
        }
        if is_found && updates.is_empty() && request.procedure == Procedure::Delete && response.is_some() {
            // The request has removed the bearer already.
            return Err(Outcome::Applied);
        } else if is_found {
            return Ok(());
        }
    }
    Err(match (request.procedure, response) {
        (Procedure::Delete, None) => Outcome::FirstHalf,
        // The response completes the exchange whose request ended the session.
        (Procedure::Delete, Some(_)) if has_stopped_session => Outcome::Applied,
        _ => Outcome::UnknownSession,
    })
}

impl Exchange {
    /// Whether it deletes bearers, or shows that they no longer exist.
    fn ends_bearers(&self) -> bool {
        self.request.procedure == Procedure::Delete
            || self.response.as_ref().is_some_and(|it| it.content.is_context_missing)
    }

    /// Moves the request's identity into `update`.
    fn fill_start(&mut self, update: &mut SessionUpdate) -> Result<(), Outcome> {
        std::mem::swap(&mut update.identity, &mut self.request.content.identity);
        let (requested, granted) = (&self.request.content, &self.response.as_ref().ok_or(Outcome::Rejected)?.content);
        let (teid, address) = match granted.control {
            Some((teid, address)) => (teid.into(), address),
            // A further session of the same handset keeps its TEID.
            None if self.request.teid != 0 => (self.request.teid, None),
            None => return Err(Outcome::Malformed),
        };
        let bearer = requested.linked_bearer.or(requested.bearers.first().copied()).unwrap_or(0);
        // A static address, or one kept through a change of gateway, is in the request alone.
        let assignments = if granted.assignments.is_empty() { &requested.assignments } else { &granted.assignments };
        assignments.iter().for_each(|&assignment| update.assignments.push(assignment));
        (update.event, update.time, update.arrival) = (Event::Start, self.response_time, self.response_time);
        update.fingerprint = self.request.fingerprint as u16;
        update.nas = name_gateway(address.unwrap_or(self.key.responder));
        update.identity[Attribute::SessionId] = Some(format_session_id(teid, bearer));
        update.pool = requested.apn.clone().map(PoolName::address_space);
        let tunnels = update.tunnels.insert(Vec::with_capacity(4));
        self.visit_tunnels(false, |tunnel| tunnels.push(tunnel));
        tunnels.truncate(MAX_TUNNEL_COUNT);
        Ok(())
    }

    fn visit_tunnels(&self, is_from_gateway: bool, mut visit: impl FnMut(TunnelEndpoint)) {
        let (requested, granted) = (&self.request.content, self.response.as_ref().map(|response| &response.content));
        // A bearer has no id until one side gives it one.
        let find_bearer = |content: &Content| content.bearers.iter().copied().find(|&bearer| bearer != 0);
        let named_bearer = find_bearer(requested).or_else(|| find_bearer(granted?)).unwrap_or(0);
        let is_swapped = is_from_gateway && self.request.version == 1;
        requested.tunnels.iter().chain(granted.map_or(&[][..], |content| &content.tunnels)).for_each(|&tunnel| {
            let bearer = if tunnel.bearer == 0 { named_bearer } else { tunnel.bearer };
            visit(TunnelEndpoint { bearer, is_at_gateway: tunnel.is_at_gateway != is_swapped, ..tunnel })
        });
    }

    /// Adds to `update` what the exchange means for one of the handset's sessions. Returns false if nothing changes.
    fn complete_update(
        &self,
        update: &mut SessionUpdate,
        default_bearer: u8,
        old: impl Iterator<Item = TunnelEndpoint>,
        is_from_gateway: bool,
    ) -> bool {
        let mut tunnels = Vec::from_iter(old);
        let requested = &self.request.content;
        let has_bearer = |bearer: u8| bearer == default_bearer || tunnels.iter().any(|tunnel| tunnel.bearer == bearer);
        if self.ends_bearers() {
            let ends_session = |&bearer: &u8| bearer == default_bearer || (requested.is_teardown && has_bearer(bearer));
            let mut named_bearers = requested.linked_bearer.iter().chain(&requested.bearers).peekable();
            if named_bearers.peek().is_none() || default_bearer == 0 || named_bearers.any(ends_session) {
                update.identity[Attribute::Cell].clone_from(&requested.identity[Attribute::Cell]);
                update.event = Event::Stop;
                return true;
            }
            let old_count = tunnels.len();
            tunnels.retain(|tunnel| !requested.bearers.contains(&tunnel.bearer));
            return update.tunnels.insert(tunnels).len() != old_count;
        }
        let mut new = SmallVec::<TunnelEndpoint, 4>::new();
        self.visit_tunnels(is_from_gateway, |tunnel| {
            if has_bearer(requested.linked_bearer.unwrap_or(tunnel.bearer)) {
                new.push(tunnel);
            }
        });
        // A gateway's ends last as long as their bearer. Those of the radio side move.
        let has_moved = |old: &TunnelEndpoint| {
            !old.is_at_gateway && new.iter().any(|it| !it.is_at_gateway && it.bearer == old.bearer)
        };
        tunnels.retain(|tunnel| new.contains(tunnel) || !has_moved(tunnel));
        for &tunnel in &new {
            if !tunnels.contains(&tunnel) {
                tunnels.push(tunnel);
            }
        }
        tunnels.drain(..tunnels.len().saturating_sub(MAX_TUNNEL_COUNT));
        update.identity.merge(&requested.identity);
        if let (None, Some(response)) = (&update.identity[Attribute::Cell], &self.response) {
            update.identity[Attribute::Cell].clone_from(&response.content.identity[Attribute::Cell]);
        }
        update.tunnels = (!new.is_empty()).then_some(tunnels);
        true
    }
}
