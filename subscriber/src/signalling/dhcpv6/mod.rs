//! DHCPv6 (RFC 8415): a server's Reply opens or renews a session, or confirms its client's Release or Decline.
//!
//! A server need not return the options with which a relay identified the line, so they are kept from the request.

mod message;

use smallvec::SmallVec;
use tapline_net::Datagram;
use tapline_record::Timestamp;

use self::message::{DECLINE, Message, RELEASE, REPLY, RelayInfo, find_mac};
use super::access_line::Line;
use super::dhcp::lease::{ClientDigest, GrantedLease, release_assignments};
use super::expiring_map::ExpiringMap;
use super::link_roles::{LinkRoles, Role, is_link_local};
use super::protocol::{Context, SignallingProtocol};
use crate::policy::{Policy, Source, TimeoutRule};
use crate::update::SessionUpdate;
use crate::{AddressAssignment, LeaseRow, Outcome};

const SOURCE: Source = Source(&Policy {
    name: "dhcpv6",
    code: 7,
    timeout: TimeoutRule::Lifetime,
    is_start_unique: true,
    allows_parallel_sessions: false,
    name_priority: 10,
});

const CLIENT_PORT: u16 = 546;
const SERVER_PORT: u16 = 547;
/// How long a request waits for its Reply.
const EXCHANGE_TIMEOUT_SECONDS: u64 = 10;

#[derive(Default)]
struct Request {
    relay: RelayInfo,
    /// What a Release or Decline gives up, and the name of that message.
    released: Option<(Vec<AddressAssignment>, &'static str)>,
}

#[derive(Default)]
pub(super) struct Dhcpv6 {
    /// By client and transaction id. An entry outlives its Reply, which is seen on both sides of a relay.
    requests: ExpiringMap<(ClientDigest, [u8; 3]), Box<Request>, EXCHANGE_TIMEOUT_SECONDS>,
    roles: LinkRoles,
}

impl Dhcpv6 {
    fn validate_server(&self, datagram: &Datagram, context: &mut Context) -> Result<(), Outcome> {
        context.validate_source(datagram, false)?;
        let is_client = self.roles.find_role(datagram.from.ip, &context.settings.trust) == Some(Role::Client);
        if is_client { Err(Outcome::FromSubscriber) } else { Ok(()) }
    }

    fn handle_request(
        &mut self,
        message: Message,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        let key = (ClientDigest::new(message.duid), message.transaction_id);
        let released = [(RELEASE, "Release"), (DECLINE, "Decline")]
            .into_iter()
            .find(|&(message_type, _)| message_type == message.message_type)
            .map(|(_, cause)| (message.select_assignments(|_| true).to_vec(), cause));
        // A lightweight relay keeps the client's source address (RFC 6221 section 6.1).
        let is_from_relay = message.relay.is_some()
            && (!is_link_local(datagram.from.ip)
                || self.roles.find_role(datagram.from.ip, &context.settings.trust) == Some(Role::Server));
        let Some(relay) = message.relay.filter(|_| is_from_relay) else {
            context.validate_path(datagram)?;
            self.roles.learn_role(datagram.from.ip, Role::Client, &context.settings.trust);
            let (assignments, _) = released.as_ref().ok_or(Outcome::Irrelevant)?;
            if key.0.find_sessions(SOURCE, assignments, datagram.time, context.table).is_empty() {
                return Err(Outcome::UnknownSession);
            } else if self.requests.get(&key).is_none() {
                self.requests.insert(key, Box::new(Request { released, ..Request::default() }), datagram.time);
            }
            return Err(Outcome::FirstHalf);
        };
        context.validate_source(datagram, false)?;
        let outcome = released.as_ref().map_or(Outcome::FirstHalf, |(assignments, cause)| {
            release_from_line(key.0, &relay.line, assignments, cause, datagram.time, context)
        });
        self.requests.insert(key, Box::new(Request { relay, released }), datagram.time);
        Ok(outcome)
    }

    fn handle_reply(
        &mut self,
        message: Message,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        self.validate_server(datagram, context)?;
        self.roles.learn_role(datagram.from.ip, Role::Server, &context.settings.trust);
        if !message.is_successful() {
            return Err(Outcome::Rejected);
        }
        let (client, time) = (ClientDigest::new(message.duid), datagram.time);
        let request = self.requests.get(&(client, message.transaction_id));
        let requested = request.map(|request| request.relay.clone()).unwrap_or_default();
        let relay = requested.or(message.relay.clone().unwrap_or_default());
        if let Some((assignments, cause)) = request.and_then(|request| request.released.as_ref()) {
            return Ok(match release_from_line(client, &relay.line, assignments, cause, time, context) {
                // The relay's copy of the request has ended the session.
                Outcome::UnknownSession => Outcome::Repeated,
                outcome => outcome,
            });
        }
        let withdrawn = message.select_assignments(|seconds| seconds == 0);
        let mac = relay.mac.or_else(|| find_mac(message.duid));
        let lease = GrantedLease {
            source: SOURCE,
            time,
            nas: Some(relay.link_address.unwrap_or(datagram.from.ip)),
            client_id: message.duid,
            transaction_id: &message.transaction_id,
            mac,
            line: relay.line,
            pool: relay.pool,
            assignments: message.select_assignments(|seconds| seconds != 0),
            lifetime_seconds: message.iterate_leases().map(|(_, seconds)| seconds).max().ok_or(Outcome::Irrelevant)?,
        };
        let granted = (!lease.assignments.is_empty()).then(|| lease.apply(context));
        let sessions = client.find_sessions(SOURCE, &withdrawn, time, context.table);
        let outcome = release_assignments(&sessions, &withdrawn, "Withdrawn", time, context);
        Ok(granted.map_or(outcome, |granted| granted.min(outcome)))
    }
}

impl SignallingProtocol for Dhcpv6 {
    fn source(&self) -> Source {
        SOURCE
    }

    fn default_ports(&self) -> &'static [u16] {
        &[SERVER_PORT, CLIENT_PORT]
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        // Every dual-stack PPP session has such an exchange. The PPP parser reads it, since it knows the sender's side.
        if datagram.is_in_access_link && is_link_local(datagram.from.ip) {
            return Err(Outcome::Irrelevant);
        }
        match Message::parse(datagram.payload)? {
            message if message.message_type == REPLY => self.handle_reply(message, datagram, context),
            message => self.handle_request(message, datagram, context),
        }
    }

    fn purge(&mut self, now: Timestamp) {
        self.requests.purge(now);
    }
}

/// Releases a client's `assignments`, unless they were leased on another line than `line`.
fn release_from_line(
    client: ClientDigest,
    line: &Line,
    assignments: &[AddressAssignment],
    cause: &str,
    time: Timestamp,
    context: &mut Context,
) -> Outcome {
    let mut sessions = client.find_sessions(SOURCE, assignments, time, context.table);
    let is_known = !sessions.is_empty();
    sessions.retain(|session| !line.contradicts(&session.snapshot.attributes()));
    if is_known && sessions.is_empty() {
        return Outcome::FromSubscriber;
    }
    release_assignments(&sessions, assignments, cause, time, context)
}

/// Returns what `payload` assigns, if it is a Reply to a client.
pub(super) fn parse_reply(payload: &[u8]) -> Option<SmallVec<AddressAssignment, 3>> {
    let message = Message::parse(payload).ok().filter(|it| it.message_type == REPLY && it.is_successful())?;
    Some(message.select_assignments(|seconds| seconds != 0)).filter(|assignments| !assignments.is_empty())
}

/// Returns the Start of a lease in a server's database.
pub(crate) fn convert_row(row: &LeaseRow) -> SessionUpdate {
    let relay = row.relay_options.iter().fold(RelayInfo::default(), |inner, it| inner.or(RelayInfo::parse(it)));
    let mac = relay.mac.or_else(|| find_mac(&row.client_id));
    let lease = GrantedLease {
        source: SOURCE,
        time: row.renewal_time,
        nas: None,
        client_id: &row.client_id,
        transaction_id: &[],
        mac,
        line: relay.line,
        pool: relay.pool,
        assignments: row.assignments.iter().copied().collect(),
        lifetime_seconds: row.lifetime_seconds,
    };
    lease.create_start()
}
