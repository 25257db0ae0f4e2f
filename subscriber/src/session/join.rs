//! Names a session whose source gives no name, from another session or a report that describes the same line.
//!
//! Two descriptions are of one line if they share an uplink tunnel, or if they got the same address within
//! `SETUP_WINDOW` in pools that are not known to differ. Where several names fit, the session gets none.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::conflict::is_within_setup;
use super::leases::SlotList;
use super::store::{Slot, State};
use super::{RecordSink, SessionTable};
use crate::Outcome;
use crate::assignment::AddressAssignment;
use crate::binding::SessionSnapshot;
use crate::identity::{Attribute, Attributes, Identity};
use crate::update::{IdentityReport, PoolName, SessionUpdate, TunnelEndpoint};

/// Twice the number that `SETUP_WINDOW` keeps at 100,000 reports a second.
const MAX_PENDING_COUNT: usize = 2_000_000;
const MAX_POOL_COUNT: usize = 1 << 16;
/// The attributes that describe the subscriber, and so do not change while the session lasts.
const INHERITED: [Attribute; 4] = [Attribute::UserName, Attribute::Imsi, Attribute::Msisdn, Attribute::Imei];

/// The reports that arrived before their sessions.
#[derive(Default)]
pub(super) struct PendingReports {
    /// Each report is under its first assignment.
    by_address: HashMap<IpAddr, SmallVec<(Timestamp, IdentityReport), 1>>,
    arrivals: VecDeque<(Timestamp, IpAddr)>,
    /// The pools that any report has named.
    pool_names: HashSet<CompactString>,
}

impl PendingReports {
    fn insert(&mut self, report: IdentityReport, time: Timestamp) -> Option<()> {
        let address = report.assignments.first().filter(|_| self.arrivals.len() < MAX_PENDING_COUNT)?.address;
        self.arrivals.push_back((time, address));
        let reports = self.by_address.entry(address).or_default();
        reports.retain(|(_, old)| old.identity != report.identity);
        (reports.len() < 16).then(|| reports.push((time, report)))
    }

    pub fn purge(&mut self, now: Timestamp) {
        while let Some((_, address)) = self.arrivals.pop_front_if(|(time, _)| !is_within_setup(*time, now)) {
            let Some(reports) = self.by_address.get_mut(&address) else { continue };
            reports.retain(|(time, _)| is_within_setup(*time, now));
            if reports.is_empty() {
                self.by_address.remove(&address);
            }
        }
    }

    /// Removes and returns the identities that were reported for the addresses of `start`.
    fn take_identities(&mut self, start: &SessionUpdate, pool: &PoolName) -> Vec<Identity> {
        let mut identities = Vec::new();
        for assignment in &start.assignments {
            let Some(reports) = self.by_address.get_mut(&assignment.address) else { continue };
            reports.retain(|(time, report)| {
                let is_match = is_within_setup(*time, start.time) && may_be_same_pool(&self.pool_names, report, pool);
                identities.extend(is_match.then(|| report.identity.clone()));
                !is_match
            });
        }
        identities
    }
}

/// Two sources may name one pool differently. They are known to mean different pools if one uses both names.
fn may_be_same_pool(reported_names: &HashSet<CompactString>, report: &IdentityReport, pool: &PoolName) -> bool {
    report.pool.name == pool.name || report.pool.name.is_empty() || !reported_names.contains(&pool.name)
}

fn copy_identity(attributes: &Attributes) -> Identity {
    INHERITED.into_iter().fold(Identity::default(), |identity, attribute| {
        identity.with(attribute, Some(attributes.get(attribute)).filter(|value| !value.is_empty()))
    })
}

fn to_assignment(tunnel: TunnelEndpoint) -> AddressAssignment {
    AddressAssignment::from_tunnel(tunnel.address, tunnel.teid)
}

/// One session's description of a line.
struct Line<'a> {
    nas: u32,
    pool: &'a PoolName,
    has_name: bool,
    /// Each assignment, and since when the session has had it.
    leases: SmallVec<(AddressAssignment, Timestamp), 4>,
    tunnels: SmallVec<TunnelEndpoint, 4>,
}

impl SessionTable {
    /// Yields the open sessions that have `assignment`, each with the time since when.
    fn find_holders(&self, assignment: AddressAssignment) -> impl Iterator<Item = (Slot, Timestamp)> {
        let bindings = self.bindings.find_overlapping(assignment).filter(|binding| binding.end() == Timestamp::MAX);
        bindings.filter_map(move |binding| {
            let slot =
                self.store.find_owner(&binding.snapshot).filter(|&slot| self.store[slot].state == State::Open)?;
            let leases = self.store[slot].leases.unpack();
            let since = leases.iter().find(|lease| lease.assignment.is_equivalent(assignment))?.since;
            binding.snapshot.inside_address().is_none().then_some((slot, since))
        })
    }

    /// Returns the sessions of other NASes on `line` that have a name if it has none, and none if it has one.
    fn find_counterparts(&self, line: &Line) -> SlotList {
        let (mut slots, source) = (SlotList::new(), self.nas_table.get_name(line.nas).source);
        let uplinks = || line.tunnels.iter().copied().filter(|tunnel| tunnel.is_at_gateway);
        let is_same_setup = |other: &SessionSnapshot| {
            let (ours, theirs) = ((line.nas, line.pool), (other.nas().index, &other.pool().name));
            let ((named_nas, named_pool), (_, pool)) = if line.has_name { (ours, theirs) } else { (theirs, ours) };
            other.nas().source != source
                && (named_pool.name == pool.name || !self.nas_table.get(named_nas).has_pool(pool))
        };
        let leases = line.leases.iter().map(|&(assignment, since)| (assignment, Some(since)));
        for (assignment, since) in leases.chain(uplinks().map(|tunnel| (to_assignment(tunnel), None))) {
            for (slot, other_since) in self.find_holders(assignment) {
                let other = &self.store[slot].snapshot;
                let is_simultaneous = since.is_some_and(|since| is_within_setup(since, other_since));
                if other.has_name() != line.has_name
                    && other.nas().index != line.nas
                    && !other.nas().source.is_fixed()
                    && (other.shares_uplink(uplinks()) || (is_simultaneous && is_same_setup(other)))
                    && !slots.contains(&slot)
                {
                    slots.push(slot);
                }
            }
        }
        slots
    }

    /// Returns the identity that all of `identities` and the sessions in `slots` agree on.
    fn find_agreed_identity(&self, mut identities: Vec<Identity>, slots: &[Slot]) -> Option<Identity> {
        identities.extend(slots.iter().map(|&slot| copy_identity(&self.store[slot].snapshot.attributes())));
        let mut agreed = Attributes::default();
        for identity in &identities {
            (!agreed.conflicts_with(identity)).then(|| agreed.merge(identity))?;
        }
        (!identities.is_empty()).then(|| copy_identity(&agreed))
    }

    /// Returns a Start that has no name with the identity of its line, if that is already known.
    pub(super) fn inherit_identity(&mut self, nas: u32, start: &SessionUpdate) -> Option<SessionUpdate> {
        if start.assignments.iter().any(|it| it.is_port_block()) {
            return None;
        }
        self.has_unnamed_sessions = true;
        let pool = &start.pool.clone().unwrap_or_default();
        let leases = start.assignments.iter().map(|&assignment| (assignment, start.time)).collect();
        let tunnels = start.tunnels.iter().flatten().copied().collect();
        let slots = self.find_counterparts(&Line { nas, pool, has_name: false, leases, tunnels });
        let reported = self.pending_reports.take_identities(start, pool);
        let (mut inherited, mut update) = (self.find_agreed_identity(reported, &slots)?, start.clone());
        for attribute in INHERITED {
            update.identity[attribute] = update.identity[attribute].take().or(inherited[attribute].take());
        }
        Some(update)
    }

    /// Passes a name to or from a session that has just changed.
    pub(super) fn share_identity(&mut self, slot: Slot, arrival: Timestamp, sink: RecordSink) {
        let session = &self.store[slot];
        if !self.has_unnamed_sessions || session.state != State::Open || session.snapshot.inside_address().is_some() {
            return;
        }
        let (snapshot, leases) = (&session.snapshot, session.leases.unpack());
        let counterparts = self.find_counterparts(&Line {
            nas: snapshot.nas().index,
            pool: &snapshot.pool().name,
            has_name: snapshot.has_name(),
            leases: leases.iter().filter(|it| !it.is_displaced).map(|it| (it.assignment, it.since)).collect(),
            tunnels: snapshot.tunnels().collect(),
        });
        let own = SlotList::from([slot]);
        let (named, unnamed) = if snapshot.has_name() { (own, counterparts) } else { (counterparts, own) };
        if let Some(identity) = unnamed.first().and_then(|_| self.find_agreed_identity(Vec::new(), &named)) {
            unnamed.into_iter().for_each(|slot| self.name_session(slot, &identity, arrival, sink));
        }
    }

    /// Names a session from its last update on.
    fn name_session(&mut self, slot: Slot, identity: &Identity, arrival: Timestamp, sink: RecordSink) {
        let session = &self.store[slot];
        if session.snapshot.has_name() {
            return;
        }
        let nas = session.snapshot.nas().index;
        let update = SessionUpdate {
            // A store keeps the later of two states.
            time: session.last_update + Duration::from_micros(1),
            arrival,
            nas: self.nas_table.get_name(nas).clone(),
            sender: self.nas_table.get(nas).sender,
            identity: identity.clone(),
            ..SessionUpdate::default()
        };
        self.update_session(slot, &update, sink);
    }

    /// Names the sessions that `report` describes, or keeps it for one that is about to start.
    pub fn apply_report(&mut self, report: IdentityReport, time: Timestamp, sink: RecordSink) -> Outcome {
        self.pending_reports.purge(time);
        let pool_names = &mut self.pending_reports.pool_names;
        if !report.pool.name.is_empty() && pool_names.len() < MAX_POOL_COUNT {
            pool_names.insert(report.pool.name.clone());
        }
        let mut slots: SlotList = (report.assignments.iter())
            .flat_map(|&assignment| self.find_holders(assignment))
            .filter_map(|(slot, since)| is_within_setup(since, time).then_some(slot))
            .collect();
        let get_snapshot = |slot: Slot| &self.store[slot].snapshot;
        // The tunnel decides between sessions that have the same address.
        let has_tunnel =
            |slot: Slot| get_snapshot(slot).tunnels().any(|it| report.assignments.contains(&to_assignment(it)));
        if slots.iter().any(|&slot| has_tunnel(slot)) {
            slots.retain(|&slot| has_tunnel(slot));
        } else {
            slots.retain(|&slot| {
                may_be_same_pool(&self.pending_reports.pool_names, &report, &get_snapshot(slot).pool().name)
            });
        }
        slots.retain(|&slot| !get_snapshot(slot).conflicts_with(&report.identity));
        if slots.is_empty() {
            return self.pending_reports.insert(report, time).map_or(Outcome::TableFull, |()| Outcome::FirstHalf);
        }
        let is_new = slots.iter().any(|&slot| !get_snapshot(slot).has_name());
        self.bindings.begin_update();
        for slot in slots {
            self.name_session(slot, &report.identity, time, sink);
            self.share_identity(slot, time, sink);
        }
        if is_new { Outcome::Applied } else { Outcome::Repeated }
    }

    /// Declares that a source is in use whose sessions may have no name.
    pub fn expect_unnamed_sessions(&mut self) {
        self.has_unnamed_sessions = true;
    }

    /// Whether any source has opened or may open a session without a name, which a report could supply.
    pub fn has_unnamed_sessions(&self) -> bool {
        self.has_unnamed_sessions
    }
}
