//! Opening a session.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use compact_str::CompactString;

use super::leases::{SlotList, create_leases};
use super::records::SessionEvent;
use super::store::{PackedLeases, Session, State};
use super::{RecordSink, SessionTable};
use crate::Outcome;
use crate::binding::{SessionSnapshot, SnapshotContent};
use crate::identity::Attributes;
use crate::update::{Channel, Event, PoolName, SenderRole, SessionUpdate};

/// Open sessions, and ended ones that are still retained.
const MAX_SESSION_COUNT: usize = 50_000_000;

impl SessionTable {
    /// Whether more is free than the fifth of the table that is reserved for subscribers' own sessions.
    pub fn has_spare_capacity(&self) -> bool {
        self.store.len() < MAX_SESSION_COUNT / 5 * 4
    }

    /// Returns the address whose subscriber a new session's port blocks belong to, if its sender only translates.
    fn find_inside_address(&self, nas: u32, update: &SessionUpdate) -> Option<IpAddr> {
        let inside = update.assignments.iter().find(|assignment| !assignment.is_port_block());
        match (&update.channel, update.role) {
            (Channel::Replica(replica), _) => replica.inside_address,
            (_, SenderRole::AccessServer) => None,
            (_, SenderRole::Undetermined) => {
                inside.filter(|&&it| self.is_served_elsewhere(it, nas, update.time)).map(|it| it.address)
            }
            (_, SenderRole::Translator) => Some(inside.map_or(Ipv4Addr::UNSPECIFIED.into(), |inside| inside.address)),
        }
    }

    pub(super) fn open_session(&mut self, nas: u32, update: &SessionUpdate, sink: RecordSink) -> Outcome {
        if self.store.len() >= MAX_SESSION_COUNT {
            return Outcome::TableFull;
        }
        self.serial += 1;
        let period = self.periods.choose_period(update);
        let content = SnapshotContent {
            pool: self.nas_table.get_mut(nas).intern_pool(update.pool.as_ref().unwrap_or(&PoolName::default()), period),
            tunnels: update.tunnels.as_deref().unwrap_or_default(),
            inside_address: self.find_inside_address(nas, update),
        };
        let snapshot = if self.naming.is_named(&update.identity) {
            SessionSnapshot::new(self.serial, update.identity.iterate_values(), content)
        } else {
            let (mut attributes, mut name) = (Attributes::default(), CompactString::default());
            self.merge_attributes(&mut attributes, update, &mut name);
            SessionSnapshot::new(self.serial, attributes.iterate_values(), content)
        };
        let mut session = Session::new(snapshot, update.time);
        session.set_start_time(update.start_time.unwrap_or(update.time));
        if update.event != Event::Stop {
            return self.bind_new_session(nas, session, update, sink);
        }
        // It binds nothing, but is retained in case its Start or an Interim is still on the way.
        let slot = self.store.insert(nas, session);
        self.set_state(slot, State::Open);
        self.stop_session(slot, update, update.start_time, sink)
    }

    #[inline]
    fn bind_new_session(
        &mut self,
        nas: u32,
        mut session: Session,
        update: &SessionUpdate,
        sink: RecordSink,
    ) -> Outcome {
        session.learn_interval(update, true, self.max_age);
        session.merge_counters(update, false);
        let expiry = session.compute_expiry(self.max_age);
        session.snapshot.set_expiry(expiry);
        let since = update.start_time.unwrap_or(update.time).min(update.time);
        let (mut leases, mut displaced) = (create_leases(update, &session.snapshot, since), SlotList::new());
        let slot = self.store.insert(nas, session);
        self.store.set_deadline(slot, expiry + Duration::from_secs(1));
        // A loaded store gives a session's past too. A follower does as the writer did.
        let is_loaded = update.is_replica() && !update.is_streamed_replica();
        for lease in &mut leases {
            let start = if is_loaded { lease.since } else { update.time };
            self.bind_lease(slot, update, lease, start, true, &mut displaced);
        }
        self.store[slot].leases = PackedLeases::new(&leases);
        if !self.complete_update(slot, update, &leases, &displaced, sink) {
            return Outcome::Late;
        }
        self.emit_with_leases(slot, &leases, SessionEvent::Start, update.time, sink);
        Outcome::Applied
    }
}
