//! Turns the leases of either DHCP version into session updates.
//!
//! A renewal may bypass the relay, and may be granted by another server, so neither identifies a session. It is found
//! by its address and its client instead. Its id starts with a digest of the client's identifier for that purpose.

use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use md5::{Digest, Md5};
use smallvec::SmallVec;
use tapline_record::Timestamp;

use crate::policy::Source;
use crate::session::{OpenSession, SessionTable};
use crate::signalling::access_line::{Line, format_hex};
use crate::signalling::line::{format_mac, format_opaque_id};
use crate::signalling::protocol::Context;
use crate::update::{Event, NasName, PoolName, SessionUpdate};
use crate::{AddressAssignment, Attribute, Outcome};

/// How long a relay may take to forward a server's response, in which it may rewrite the line's identifiers.
const RELAY_DELAY: Duration = Duration::from_secs(1);

/// A digest of a client's hardware address or DUID.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::signalling) struct ClientDigest([u8; 6]);

impl ClientDigest {
    pub fn new(client_id: &[u8]) -> Self {
        let [a, b, c, d, e, f, ..] = <[u8; 16]>::from(Md5::digest(client_id));
        Self([a, b, c, d, e, f])
    }

    /// Returns the client's sessions that have any of `assignments`.
    pub fn find_sessions(
        self,
        source: Source,
        assignments: &[AddressAssignment],
        time: Timestamp,
        table: &SessionTable,
    ) -> SmallVec<OpenSession, 1> {
        let mut sessions = table.find_open_sessions(source, assignments, time);
        sessions.retain(|session| session.snapshot.session_id().starts_with(&*format_hex(&self.0)));
        sessions
    }
}

/// What a server has leased to one client.
pub(in crate::signalling) struct GrantedLease<'a> {
    pub source: Source,
    pub time: Timestamp,
    /// The relay, else the server.
    pub nas: Option<IpAddr>,
    pub client_id: &'a [u8],
    pub transaction_id: &'a [u8],
    pub mac: Option<[u8; 6]>,
    pub line: Line,
    pub pool: Option<PoolName>,
    pub assignments: SmallVec<AddressAssignment, 3>,
    pub lifetime_seconds: u32,
}

impl GrantedLease<'_> {
    /// Renews the session that has the lease, or opens one.
    pub fn apply(self, context: &mut Context) -> Outcome {
        let sessions =
            ClientDigest::new(self.client_id).find_sessions(self.source, &self.assignments, self.time, context.table);
        let update = match sessions.iter().find(|session| self.is_renewal_of(session)) {
            Some(session) => SessionUpdate {
                lifetime: Some(self.get_lifetime()),
                assignments: self.assignments,
                ..session.create_update(Event::Interim, self.time)
            },
            None => self.create_start(),
        };
        context.apply_update(&update)
    }

    fn is_renewal_of(&self, session: &OpenSession) -> bool {
        let attributes = session.snapshot.attributes();
        let has_line = [Attribute::CircuitId, Attribute::RemoteId].iter().any(|&it| !attributes.get(it).is_empty());
        let is_same_pool = self.pool.as_ref().is_none_or(|pool| pool.is_same_space(&session.snapshot.pool().name));
        is_same_pool
            && (self.line.is_part_of(&attributes) || (has_line && self.time < session.last_update + RELAY_DELAY))
    }

    fn get_lifetime(&self) -> Duration {
        Duration::from_secs(self.lifetime_seconds.into())
    }

    pub fn create_start(self) -> SessionUpdate {
        let mut serial = Md5::new_with_prefix(self.transaction_id);
        for assignment in &self.assignments {
            match assignment.address {
                IpAddr::V4(address) => serial.update(address.octets()),
                IpAddr::V6(address) => serial.update(address.octets()),
            }
        }
        let mut session_id = format_hex(&ClientDigest::new(self.client_id).0);
        session_id.push('-');
        session_id.push_str(&format_hex(&serial.finalize()[..4]));
        let mut identity = self.line.to_identity().with(Attribute::SessionId, Some(session_id));
        identity[Attribute::Mac] = self.mac.map(format_mac);
        if self.mac.is_none() && self.line.is_empty() {
            identity[Attribute::UserName] = Some(format_hex(self.client_id));
        }
        SessionUpdate {
            lifetime: Some(self.get_lifetime()),
            identity,
            pool: self.pool,
            assignments: self.assignments,
            ..SessionUpdate::new_start(NasName { source: self.source, address: self.nas, identifier: None }, self.time)
        }
    }
}

/// Removes `assignments` from `sessions`, and stops each session that has no others.
pub(in crate::signalling) fn release_assignments(
    sessions: &[OpenSession],
    assignments: &[AddressAssignment],
    cause: &str,
    time: Timestamp,
    context: &mut Context,
) -> Outcome {
    let create_update = |session: &OpenSession| {
        if session.leases.iter().all(|lease| lease.is_displaced || assignments.contains(&lease.assignment)) {
            return SessionUpdate { terminate_cause: Some(cause.into()), ..session.create_update(Event::Stop, time) };
        }
        SessionUpdate {
            lifetime: Some(session.snapshot.expiry().since(time)),
            released_assignments: assignments.into(),
            ..session.create_update(Event::Interim, time)
        }
    };
    let outcomes = sessions.iter().map(|session| context.apply_update(&create_update(session)));
    outcomes.min().unwrap_or(Outcome::UnknownSession)
}

/// Parses a virtual subnet selection (RFC 6607 section 3.5). The global address space has no name.
pub(in crate::signalling) fn parse_virtual_subnet(value: &[u8]) -> Option<PoolName> {
    const GLOBAL: u8 = 255;
    let (_, name) = value.split_first().filter(|(kind, _)| **kind != GLOBAL)?;
    format_opaque_id(name).map(|name| PoolName::address_space(CompactString::from_str_to_lowercase(&name)))
}
