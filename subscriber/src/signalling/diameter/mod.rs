//! Diameter Gx and Gy: sessions from Credit-Control exchanges.
//!
//! A session's NAS is the Origin-Host of its requests, so the copies before and after a relay agent are one session.

mod message;

use compact_str::CompactString;
use tapline_net::{Datagram, Transport};
use tapline_record::Timestamp;

use self::message::{HEADER_LENGTH, Message, VERSION};
use super::exchange::{Exchange, ExchangeTable};
use super::protocol::{Context, Framing, SignallingProtocol};
use super::restart::RestartDetector;
use super::wire::read_uint;
use crate::policy::{Policy, Source, TimeoutRule};
use crate::session::SessionTable;
use crate::update::{Event, NasName, PoolName, SessionUpdate};
use crate::{Attribute, Outcome};

const SOURCE: Source = Source(&Policy {
    name: "diameter",
    code: 4,
    timeout: TimeoutRule::SessionAge,
    is_start_unique: true,
    allows_parallel_sessions: true,
    name_priority: 35,
});

const DIAMETER_PORT: u16 = 3868;
const MAX_MESSAGE_LENGTH: usize = 65_536;
/// Appended to the id of a Gy session, which may equal that of the Gx session and end before it.
const CHARGING_SUFFIX: &str = ";gy";

#[derive(Default)]
pub(super) struct Diameter {
    exchanges: ExchangeTable<Message>,
    /// By Origin-Host.
    restarts: RestartDetector<CompactString>,
}

fn name_gateway(request: &Message) -> NasName {
    NasName { source: SOURCE, address: None, identifier: request.origin_host.clone() }
}

impl Diameter {
    /// A higher Origin-State-Id shows that a gateway has lost its sessions (RFC 6733 section 8.16). Only Gx counts, since
    /// a gateway's Gy client may be another process with a state of its own.
    fn detect_restart(&mut self, request: &Message, time: Timestamp) -> Option<SessionUpdate> {
        let state = request.origin_state.filter(|_| request.is_policy_control && !request.is_response)?;
        self.restarts.observe(request.origin_host.clone()?, state, time, false).then(|| SessionUpdate {
            event: Event::Restart,
            time,
            arrival: time,
            fingerprint: state as u16,
            nas: name_gateway(request),
            ..SessionUpdate::default()
        })
    }
}

fn create_update(exchange: Exchange<Message>, table: &SessionTable) -> Result<SessionUpdate, Outcome> {
    let Exchange { key, request, response, request_time, response_time } = exchange;
    let (nas, mut session_id) = (name_gateway(&request), request.session_id);
    if !request.is_policy_control {
        session_id.push_str(CHARGING_SUFFIX);
    }
    let is_stopped = table.find_by_id(&nas, &session_id).map(|(_, is_stopped)| is_stopped);
    let event = match (request.event.ok_or(Outcome::Irrelevant)?, &response) {
        // The answer completes the exchange whose request ended the session.
        (Event::Stop, Some(_)) if is_stopped == Some(true) => return Err(Outcome::Applied),
        (Event::Stop, _) => Event::Stop,
        (event, Some(answer)) if answer.is_accepted => event,
        (Event::Interim, Some(answer)) if answer.is_session_missing => Event::Stop,
        _ => return Err(Outcome::Rejected),
    };
    let mut update = SessionUpdate {
        event,
        // The gateway has assigned the address before it sends the request.
        time: request_time,
        arrival: response_time,
        // A relay agent changes only the hop-by-hop identifier.
        fingerprint: if event == Event::Start { (key.0 as u16) << 1 | 1 } else { 0 },
        ends_parallel_sessions: request.is_policy_control,
        nas,
        identity: request.identity.with(Attribute::SessionId, Some(session_id)),
        pool: request.apn.map(PoolName::address_space),
        ..SessionUpdate::default()
    };
    if request.releases_addresses && event == Event::Interim {
        update.released_assignments.extend(request.assignments);
    } else {
        update.assignments.extend(request.assignments);
    }
    // Gx may report the address later. Gy without one charges for a call or a message.
    let has_name = update.identity[Attribute::Imsi].is_some() || update.identity[Attribute::UserName].is_some();
    match event {
        Event::Start if request.is_policy_control || !update.assignments.is_empty() => Ok(update),
        Event::Start => Err(Outcome::Irrelevant),
        _ if is_stopped.is_some() || (has_name && !update.assignments.is_empty()) => Ok(update),
        _ if response.is_none() => Err(Outcome::FirstHalf),
        _ => Err(Outcome::UnknownSession),
    }
}

impl SignallingProtocol for Diameter {
    fn source(&self) -> Source {
        SOURCE
    }

    fn transports(&self) -> &'static [Transport] {
        &[Transport::Sctp, Transport::Tcp]
    }

    fn default_ports(&self) -> &'static [u16] {
        &[DIAMETER_PORT]
    }

    /// The length is a multiple of four, and the low four flags are reserved (RFC 6733 section 3).
    fn measure_message(&self, bytes: &[u8]) -> Framing {
        let Some(&[version, ref length @ .., flags]) = bytes.first_chunk::<5>() else { return Framing::Incomplete };
        let length = read_uint(length) as usize;
        let is_valid =
            version == VERSION && flags & 0x0f == 0 && (HEADER_LENGTH..=MAX_MESSAGE_LENGTH).contains(&length);
        if is_valid && length.is_multiple_of(4) { Framing::Length(length) } else { Framing::Invalid }
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let message = Message::parse(datagram.payload)?;
        context.validate_source(datagram, false)?;
        if !message.is_response && message.origin_host.is_none() {
            return Err(Outcome::Malformed);
        }
        if let Some(restart) = self.detect_restart(&message, datagram.time) {
            context.apply_update(&restart);
        }
        let exchange = self.exchanges.pair_message(message.compute_key(), Box::new(message), datagram.time)?;
        let update = create_update(exchange, context.table)?;
        Ok(context.apply_update(&update))
    }

    fn purge(&mut self, now: Timestamp) {
        self.exchanges.purge(now);
    }
}
