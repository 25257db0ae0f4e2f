//! Assignments that appear only in an Access-Accept, kept until the accounting of the session that it authorized.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use foldhash::HashMap;
use smallvec::SmallVec;
use tapline_net::{Datagram, Endpoint};
use tapline_record::Timestamp;

use super::attributes::parse_access_message;
use super::packet::Packet;
use crate::update::{Event, NasName, SessionUpdate};
use crate::{AddressAssignment, Attribute, Naming, Outcome};

/// How long a request waits for its response, and an Access-Accept for its accounting.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ENTRY_COUNT: usize = 1 << 20;
/// Bounds the search where every router has the same user name.
const MAX_PENDING_PER_NAME: usize = 4096;
const PURGE_BATCH_SIZE: usize = 8;
/// Accounting gives times in whole seconds.
const START_TOLERANCE: Duration = Duration::from_secs(2);

/// The attributes by which an Access-Request and the accounting of its session agree, where both have them.
const MATCHED_ATTRIBUTES: [Attribute; 3] = [Attribute::SessionId, Attribute::Mac, Attribute::NasPortId];

/// What identifies the session in an Access-Request. It has no password or challenge.
struct AccessRequest {
    time: Timestamp,
    authenticator: [u8; 16],
    nas: NasName,
    user_name: CompactString,
    line: [Option<CompactString>; MATCHED_ATTRIBUTES.len()],
}

struct Authorization {
    request: AccessRequest,
    assignments: SmallVec<AddressAssignment, 3>,
    interval: Option<Duration>,
    class: Option<CompactString>,
}

impl Authorization {
    fn matches(&self, update: &SessionUpdate) -> bool {
        let AccessRequest { nas, line, .. } = &self.request;
        let mut identities = line
            .iter()
            .zip(MATCHED_ATTRIBUTES)
            .filter_map(|(ours, attribute)| ours.as_ref().zip(update.identity[attribute].as_ref()));
        let mut same_class = self
            .assignments
            .iter()
            .flat_map(|ours| {
                update.assignments.iter().filter(|theirs| theirs.class == ours.class).map(move |theirs| (ours, theirs))
            })
            .peekable();
        nas.address.zip(update.nas.address).is_none_or(|(ours, theirs)| ours == theirs)
            && identities.all(|(ours, theirs)| ours == theirs)
            && (same_class.peek().is_none() || same_class.any(|(ours, theirs)| ours.is_equivalent(*theirs)))
    }
}

#[derive(Default)]
pub(super) struct AuthorizationTable {
    /// By client and RADIUS identifier.
    requests: HashMap<(Endpoint, u8), AccessRequest>,
    /// By the client's address and the user name.
    accepted: HashMap<(IpAddr, CompactString), SmallVec<Authorization, 1>>,
    expiry_queue: VecDeque<(Timestamp, (Endpoint, u8), CompactString)>,
}

impl AuthorizationTable {
    pub fn add_request(&mut self, packet: Packet, message: &Datagram, naming: &Naming) -> Outcome {
        self.purge(message.time);
        if self.expiry_queue.len() >= MAX_ENTRY_COUNT {
            return Outcome::TableFull;
        }
        let SessionUpdate { nas, mut identity, .. } = parse_access_message(packet, naming);
        let (key, user_name) =
            ((message.from, packet.identifier()), identity[Attribute::UserName].take().unwrap_or_default());
        let line = MATCHED_ATTRIBUTES.map(|attribute| identity[attribute].take());
        self.expiry_queue.push_back((message.time, key, user_name.clone()));
        self.requests.insert(
            key,
            AccessRequest { time: message.time, authenticator: packet.authenticator(), nas, user_name, line },
        );
        Outcome::FirstHalf
    }

    /// `secret` is the client's, if secrets are checked.
    pub fn add_accept(
        &mut self,
        packet: Packet,
        message: &Datagram,
        secret: Option<&[u8]>,
        naming: &Naming,
    ) -> Outcome {
        let key = (message.to, packet.identifier());
        let Some(request) = self.requests.get(&key) else { return Outcome::Irrelevant };
        if secret.is_some_and(|secret| !packet.is_signed_with(&request.authenticator, secret)) {
            return Outcome::BadAuthenticator;
        }
        let (Some(request), mut accept) = (self.requests.remove(&key), parse_access_message(packet, naming)) else {
            return Outcome::Irrelevant;
        };
        // The server may tell the NAS to account under another name (RFC 2865 section 5.1).
        let user_name = accept.identity[Attribute::UserName].take().unwrap_or_else(|| request.user_name.clone());
        self.expiry_queue.push_back((message.time, key, user_name.clone()));
        let pending = self.accepted.entry((message.to.ip, user_name)).or_default();
        // A later login of the same line supersedes an earlier one.
        pending.retain(|earlier| earlier.request.line != request.line || request.line.iter().all(Option::is_none));
        if pending.len() < MAX_PENDING_PER_NAME {
            let class = accept.identity[Attribute::Class].take();
            pending.push(Authorization { request, assignments: accept.assignments, interval: accept.interval, class });
        }
        Outcome::FirstHalf
    }

    /// Adds to an accounting update what only its Access-Accept said. If several could be its own, it adds nothing.
    pub fn complete_update(&mut self, update: &mut SessionUpdate, client: IpAddr) {
        if self.accepted.is_empty() || !matches!(update.event, Event::Start | Event::Interim) {
            return;
        }
        let key = (client, update.identity[Attribute::UserName].clone().unwrap_or_default());
        let Some(pending) = self.accepted.get_mut(&key) else { return };
        let is_own = |authorization: &Authorization| {
            // An Interim of an older session of the same user is not the start of the authorized one.
            let start = update.start_time.or((update.event == Event::Start).then_some(update.time));
            start.is_some_and(|start| {
                authorization.request.time <= start + START_TOLERANCE && start < authorization.request.time + TIMEOUT
            }) && authorization.matches(update)
        };
        let mut candidates = pending.iter().enumerate().filter(|(_, authorization)| is_own(authorization));
        let (Some((index, _)), None) = (candidates.next(), candidates.next()) else { return };
        let Authorization { mut assignments, interval, class, .. } = pending.remove(index);
        assignments.retain(|accepted| {
            // A port block of an address means that the session does not have all of it.
            update
                .assignments
                .iter()
                .all(|accounted| accounted.class != accepted.class && accounted.address != accepted.address)
        });
        update.assignments.extend(assignments);
        update.interval = update.interval.or(interval);
        update.identity[Attribute::Class] = update.identity[Attribute::Class].take().or(class);
    }

    pub fn purge(&mut self, now: Timestamp) {
        let is_stale = |time: Timestamp| time + TIMEOUT < now || now + TIMEOUT < time;
        for _ in 0..PURGE_BATCH_SIZE {
            let Some((_, key, user_name)) = self.expiry_queue.pop_front_if(|(time, ..)| is_stale(*time)) else {
                return;
            };
            if self.requests.get(&key).is_some_and(|request| is_stale(request.time)) {
                self.requests.remove(&key);
            }
            let key = (key.0.ip, user_name);
            if let Some(pending) = self.accepted.get_mut(&key) {
                pending.retain(|authorization| !is_stale(authorization.request.time));
                if pending.is_empty() {
                    self.accepted.remove(&key);
                }
            }
        }
    }
}
