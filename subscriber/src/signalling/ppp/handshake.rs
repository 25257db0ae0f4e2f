//! Follows a PPP link from authentication to its first address, and updates its session from then on.

use std::net::IpAddr;
use std::num::NonZeroU32;

use compact_str::CompactString;
use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::SOURCE;
use super::packet::Packet;
use crate::signalling::access_line::Line;
use crate::signalling::dhcpv6;
use crate::signalling::expiring_map::ExpiringMap;
use crate::signalling::line::format_mac;
use crate::signalling::protocol::Context;
use crate::signalling::radius::parse_text;
use crate::update::{Event, NasName, SessionUpdate};
use crate::{AddressAssignment, Attribute, Outcome};

/// Longer than a concentrator keeps a link that has no address. Some acknowledge any name once they have accepted one,
/// so the accepted name must not be forgotten while the link lasts.
pub(super) const HANDSHAKE_TIMEOUT_SECONDS: u64 = 300;

/// The concentrator, its peer, and the id of their link.
pub(super) type LinkKey = (IpAddr, IpAddr, u32);

/// A PPP link, and the session that it has or will have.
pub(super) struct Link {
    pub key: LinkKey,
    pub nas: NasName,
    pub session_id: CompactString,
    pub mac: Option<[u8; 6]>,
    /// The digest of the PPPoE session.
    pub access_link: Option<NonZeroU32>,
}

#[derive(Default)]
enum Authentication {
    #[default]
    None,
    Requested {
        name: CompactString,
        unanswered_count: u32,
    },
    /// Requests with different names were outstanding together. The peer chooses their identifiers, so a response does
    /// not show which one it is for.
    Ambiguous,
    Accepted(CompactString),
}

#[derive(Default)]
pub(super) struct Handshake {
    authentication: Authentication,
    /// What discovery or call set-up said about the line.
    line: Line,
    has_proposed_address: bool,
}

#[derive(Default)]
pub(super) struct HandshakeTable(ExpiringMap<LinkKey, Handshake, HANDSHAKE_TIMEOUT_SECONDS>);

impl HandshakeTable {
    /// Starts a new link, which ends any earlier one with its ids.
    pub fn begin_link(&mut self, link: &Link, line: Line, time: Timestamp, context: &mut Context) -> Outcome {
        let outcome = self.end_link(link, "Replaced", time, context);
        self.0.insert(link.key, Handshake { line, ..Handshake::default() }, time);
        if outcome == Outcome::Applied { outcome } else { Outcome::FirstHalf }
    }

    pub fn end_link(&mut self, link: &Link, cause: &str, time: Timestamp, context: &mut Context) -> Outcome {
        self.0.remove(&link.key);
        stop_session(link, cause, time, context)
    }

    /// Whether the concentrator's side of `key` has accepted a name.
    pub fn is_accepted(&self, key: &LinkKey) -> bool {
        self.0.get(key).is_some_and(|handshake| matches!(handshake.authentication, Authentication::Accepted(_)))
    }

    pub fn has_proposed_address(&self, key: &LinkKey) -> bool {
        self.0.get(key).is_some_and(|handshake| handshake.has_proposed_address)
    }

    /// Applies a packet that the subscriber sent.
    pub fn handle_from_peer(&mut self, link: &Link, packet: Packet, time: Timestamp, context: &mut Context) -> Outcome {
        match packet {
            Packet::Terminate => self.end_link(link, "LCP-Terminate", time, context),
            // A periodic challenge does not change the name.
            Packet::Name(_) if is_open(link, time, context) => Outcome::Repeated,
            Packet::Name(name) => self.modify(link, time, |handshake| handshake.add_request(name)),
            _ => Outcome::Irrelevant,
        }
    }

    /// Applies a packet from the concentrator, which the caller has validated.
    pub fn handle_from_concentrator(
        &mut self,
        link: &Link,
        packet: Packet,
        time: Timestamp,
        context: &mut Context,
    ) -> Outcome {
        let is_known = self.0.get(&link.key).is_some();
        match packet {
            Packet::Terminate => self.end_link(link, "LCP-Terminate", time, context),
            Packet::Configure => {
                if is_known {
                    self.modify(link, time, |handshake| handshake.authentication = Authentication::None);
                }
                stop_session(link, "LCP-Configure", time, context).min(Outcome::FirstHalf)
            }
            Packet::Accept if is_known => self.modify(link, time, Handshake::accept),
            Packet::Reject if is_known => {
                self.modify(link, time, Handshake::reject);
                Outcome::Rejected
            }
            Packet::AddressProposal if is_known => self.modify(link, time, |it| it.has_proposed_address = true),
            Packet::Address(address) => AddressAssignment::from_ipv4(address)
                .map_or(Outcome::Irrelevant, |it| self.assign(link, [it].into_iter().collect(), time, context)),
            Packet::Dhcpv6(payload) => dhcpv6::parse_reply(payload)
                .map_or(Outcome::Irrelevant, |assignments| self.assign(link, assignments, time, context)),
            _ => Outcome::Irrelevant,
        }
    }

    pub fn purge(&mut self, now: Timestamp) {
        self.0.purge(now);
    }

    fn modify(&mut self, link: &Link, time: Timestamp, change: impl FnOnce(&mut Handshake)) -> Outcome {
        let mut handshake = self.0.remove(&link.key).unwrap_or_default();
        change(&mut handshake);
        self.0.insert(link.key, handshake, time);
        Outcome::FirstHalf
    }

    fn assign(
        &mut self,
        link: &Link,
        assignments: SmallVec<AddressAssignment, 3>,
        time: Timestamp,
        context: &mut Context,
    ) -> Outcome {
        let handshake = if self.is_accepted(&link.key) { self.0.remove(&link.key) } else { None };
        let update = if let Some(Handshake { authentication: Authentication::Accepted(name), line, .. }) = handshake {
            let identity = line.to_identity().with(Attribute::UserName, Some(name));
            let identity = identity.with(Attribute::Mac, link.mac.map(format_mac));
            SessionUpdate {
                identity: identity.with(Attribute::SessionId, Some(link.session_id.clone())),
                access_link: link.access_link,
                ..SessionUpdate::new_start(link.nas.clone(), time)
            }
        } else if is_open(link, time, context) {
            SessionUpdate::for_session(Event::Interim, link.nas.clone(), &link.session_id, time)
        } else {
            // Whoever has the addresses now, their earlier session on this concentrator has ended.
            for session in context.table.find_open_sessions(SOURCE, &assignments, time) {
                if session.nas == link.nas {
                    context.apply_update(&session.create_update(Event::Stop, time));
                }
            }
            return Outcome::UnknownSession;
        };
        context.apply_update(&SessionUpdate { assignments, ..update })
    }
}

impl Handshake {
    fn add_request(&mut self, name: &[u8]) {
        let new_name = parse_text(name).unwrap_or_default();
        match &mut self.authentication {
            Authentication::None => {
                self.authentication = Authentication::Requested { name: new_name, unanswered_count: 1 };
            }
            Authentication::Requested { name, unanswered_count } if *name == new_name => {
                *unanswered_count = unanswered_count.saturating_add(1);
            }
            Authentication::Requested { .. } => self.authentication = Authentication::Ambiguous,
            Authentication::Ambiguous | Authentication::Accepted(_) => {}
        }
    }

    fn accept(&mut self) {
        match &mut self.authentication {
            Authentication::Requested { name, .. } => {
                self.authentication = Authentication::Accepted(std::mem::take(name));
            }
            // The request was missed, and a later one is not what was accepted.
            Authentication::None => self.authentication = Authentication::Ambiguous,
            _ => {}
        }
    }

    fn reject(&mut self) {
        match &mut self.authentication {
            Authentication::Requested { unanswered_count: 1, .. } => self.authentication = Authentication::None,
            Authentication::Requested { unanswered_count, .. } => *unanswered_count -= 1,
            _ => {}
        }
    }
}

/// Whether the link has a session that has neither stopped nor timed out.
fn is_open(link: &Link, time: Timestamp, context: &Context) -> bool {
    let session = context.table.find_by_id(&link.nas, &link.session_id);
    session.is_some_and(|(snapshot, is_stopped)| !is_stopped && time < snapshot.expiry())
}

fn stop_session(link: &Link, cause: &str, time: Timestamp, context: &mut Context) -> Outcome {
    match context.table.find_by_id(&link.nas, &link.session_id) {
        None => Outcome::UnknownSession,
        // Each layer of a link reports its end.
        Some((_, true)) => Outcome::Repeated,
        Some((_, false)) => {
            let stop = SessionUpdate::for_session(Event::Stop, link.nas.clone(), &link.session_id, time);
            context.apply_update(&SessionUpdate { terminate_cause: Some(cause.into()), ..stop })
        }
    }
}
