//! Applying an update to the session that it belongs to.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use tapline_record::Timestamp;

use super::classify::{UpdateAction, classify_update, is_ahead_of_clock};
use super::leases::{SlotList, merge_leases};
use super::matching::Target;
use super::records::SessionEvent;
use super::store::{Origin, PackedLeases, Session, Slot, State};
use super::{RETRY_WINDOW, ROUNDING, RecordSink, SessionTable};
use crate::Outcome;
use crate::assignment::Lease;
use crate::binding::{SessionSnapshot, SnapshotContent};
use crate::identity::{Attribute, Attributes};
use crate::update::{EndReason, Event, PoolName, SessionUpdate};

fn is_bound(leases: &[Lease], lease: &Lease) -> bool {
    leases.iter().any(|other| !other.is_displaced && other.assignment.is_equivalent(lease.assignment))
}

/// Returns the earliest time at which an update can have been generated.
fn estimate_generation_time(session: &Session, update: &SessionUpdate) -> Timestamp {
    // A delayed message makes its session seem to have begun later than it did, by the delay.
    let hidden_delay =
        update.start_time.filter(|_| session.fingerprint != 0).map(|start| start.since(session.start_time()));
    update.time - hidden_delay.map_or(RETRY_WINDOW, |delay| delay.saturating_sub(ROUNDING))
}

impl Session {
    /// Copies the update's counters and bookkeeping. `is_copy` is true if it has another sender than the session's first
    /// message. Returns whether a counter changed.
    #[inline(always)]
    pub(super) fn merge_counters(&mut self, update: &SessionUpdate, is_copy: bool) -> bool {
        let (old_octets, old_sequence) = (self.octets(), self.sequence);
        self.set_octets([0, 1].map(|direction| update.octets[direction].merge(old_octets[direction])));
        let request_id = (update.event == Event::Interim).then_some(update.request_id.into());
        self.sequence = update.session_seconds.or(request_id).unwrap_or(old_sequence);
        if let Some(replica) = update.replica() {
            self.origin = if update.time > self.last_update { Origin::Replicated } else { self.origin };
            self.fingerprint = if update.fingerprint == 0 { self.fingerprint } else { update.fingerprint };
            self.set_start_time(update.start_time.unwrap_or(self.start_time()));
            self.snapshot.merge_traffic(replica.access_link, replica.traffic_time);
        } else {
            self.origin = Origin::Local;
            update.access_link.into_iter().for_each(|link| self.snapshot.merge_traffic(link.get(), Timestamp::ZERO));
            if update.event == Event::Start && (!is_copy || self.fingerprint == 0) {
                self.fingerprint = update.fingerprint;
            }
        }
        old_octets != self.octets() || update.session_seconds.is_some_and(|seconds| seconds != old_sequence)
    }
}

impl SessionTable {
    pub fn apply_update(&mut self, update: &SessionUpdate, sink: RecordSink) -> Outcome {
        self.bindings.begin_update();
        match self.dispatch_update(update, sink).unwrap_or(Outcome::TableFull) {
            Outcome::Applied if self.bindings.is_update_overdue(update.arrival) => Outcome::Overdue,
            outcome => outcome,
        }
    }

    /// Returns `None` if the NAS table is full.
    fn dispatch_update(&mut self, update: &SessionUpdate, sink: RecordSink) -> Option<Outcome> {
        let instance = update.replica().map_or(0, |replica| replica.nas_instance);
        let nas = update.nas_index.or_else(|| self.nas_table.intern(&update.nas, update.sender, instance))?;
        if update.event == Event::Restart {
            return Some(self.restart_nas(nas, update));
        }
        if update.event != Event::Stop && self.nas_table.get(nas).is_before_restart(update) {
            return Some(Outcome::Late);
        }
        let is_unnamed_start = update.event == Event::Start && !update.identity.has_name();
        let outcome = if is_unnamed_start && let Some(inherited) = &self.inherit_identity(nas, update) {
            self.apply_to_target(nas, inherited, sink)?
        } else {
            self.apply_to_target(nas, update, sink)?
        };
        let may_share = self.has_unnamed_sessions && outcome == Outcome::Applied && !update.is_replica();
        if let Some(slot) = may_share.then(|| self.store.find(nas, update.session_id())).flatten() {
            self.share_identity(slot, update.arrival, sink);
        }
        Some(outcome)
    }

    fn apply_to_target(&mut self, nas: u32, update: &SessionUpdate, sink: RecordSink) -> Option<Outcome> {
        let slot = match self.find_target(nas, update)? {
            Target::New(nas) => return Some(self.open_session(nas, update, sink)),
            Target::Existing(slot) => slot,
        };
        self.end_if_restarted(slot, sink);
        if self.store[slot].origin == Origin::AwaitingReload {
            self.store[slot].origin = Origin::Replicated;
        }
        let is_copy = self.is_from_other_sender(slot, update);
        let action =
            classify_update(&self.store[slot], update, is_copy, || self.had_predecessor(slot, update.time + ROUNDING));
        if !matches!(action, UpdateAction::Repeat | UpdateAction::Late) {
            self.expire_if_due(slot, update.time, sink);
        }
        Some(match action {
            UpdateAction::Repeat => Outcome::Repeated,
            UpdateAction::Late => Outcome::Late,
            UpdateAction::Replace => self.replace_session(slot, update, sink),
            UpdateAction::FillIn => self.update_session(slot, &self.retain_unknown(slot, update), sink),
            UpdateAction::Apply if update.event == Event::Stop => self.stop_session(slot, update, None, sink),
            UpdateAction::Apply => self.update_session(slot, update, sink),
        })
    }

    fn is_from_other_sender(&self, slot: Slot, update: &SessionUpdate) -> bool {
        let first_sender = self.nas_table.get(self.store[slot].snapshot.nas().index).sender;
        first_sender.is_some() && first_sender != update.sender
    }

    /// Ends a session and opens its successor under the same key, so that a store overwrites it.
    fn replace_session(&mut self, slot: Slot, update: &SessionUpdate, sink: RecordSink) -> Outcome {
        let session = &self.store[slot];
        // A store keeps the later of two states, so the successor's must not be the earlier.
        let earliest = if is_ahead_of_clock(session, update) { update.time } else { session.last_update };
        let (time, nas) = (update.time.max(earliest), session.snapshot.nas().index);
        // A session that outlived a restart must not seem newer than it is.
        let is_survivor = session.state == State::Stopped(EndReason::NasRestart)
            && update.event == Event::Interim
            && !session.snapshot.conflicts_with(&update.identity);
        let start_time = update.start_time.or(is_survivor.then(|| session.start_time()));
        // A Stop may bring a session's new name.
        if let Some(end_time) = update.replica().and_then(|replica| replica.end_time) {
            self.release_leases(slot, end_time);
        }
        self.close_session(
            slot,
            EndReason::Displaced,
            update.start_time.unwrap_or(time).clamp(earliest, time),
            None,
            sink,
        );
        self.store.remove(slot);
        self.open_session(nas, &SessionUpdate { time, start_time, ..update.clone() }, sink)
    }

    pub(super) fn merge_counters(&mut self, slot: Slot, update: &SessionUpdate) -> bool {
        let is_copy = update.event == Event::Start && self.is_from_other_sender(slot, update);
        self.store[slot].merge_counters(update, is_copy)
    }

    /// Applies `update` to a session's attributes, with its subscriber's name derived in `name`.
    #[inline]
    pub(super) fn merge_attributes<'a>(
        &self,
        attributes: &mut Attributes<'a>,
        update: &'a SessionUpdate,
        name: &'a mut CompactString,
    ) {
        attributes.merge(&update.identity);
        // The names of fixed addresses are the operator's own.
        if !update.nas.source.is_fixed() {
            *name = self.naming.derive_name(attributes);
            attributes.set(Attribute::Name, name);
        }
    }

    /// Returns the session's next snapshot, if `update` changes anything in it.
    fn revise_snapshot(&mut self, slot: Slot, update: &SessionUpdate) -> Option<SessionSnapshot> {
        let Session { snapshot: old, last_update, .. } = &self.store[slot];
        let (old_name, old_period) = (&old.pool().name, &old.pool().period);
        let is_period_kept = self.periods.is_kept(old_period, *last_update, update);
        let period = if is_period_kept { old_period } else { self.periods.choose_period(update) };
        // A name that may not be an APN does not replace one that is.
        let is_weaker = |name: &PoolName| old_name.is_address_space && !name.is_address_space && !name.name.is_empty();
        let pool_name = update.pool.as_ref().filter(|name| update.is_replica() || !is_weaker(name));
        let is_same_pool = pool_name.is_none_or(|name| name == old_name) && Arc::ptr_eq(period, old_period);
        let new_tunnels = update.tunnels.as_deref().filter(|new| !old.tunnels().eq(new.iter().copied()));
        if is_same_pool && new_tunnels.is_none() && old.contains(&update.identity) {
            return None;
        }
        let pool = if is_same_pool {
            old.pool().clone()
        } else {
            self.nas_table.get_mut(old.nas().index).intern_pool(pool_name.unwrap_or(old_name), period)
        };
        let (mut attributes, mut name) = (old.attributes(), CompactString::default());
        self.merge_attributes(&mut attributes, update, &mut name);
        let new = match new_tunnels {
            Some(tunnels) => {
                old.revise(&attributes, SnapshotContent { pool, tunnels, inside_address: old.inside_address() })
            }
            None => old.revise_attributes(&attributes, pool),
        };
        (!is_same_pool || new_tunnels.is_some() || new.id() != old.id()).then_some(new)
    }

    pub(super) fn set_snapshot(&mut self, slot: Slot, snapshot: SessionSnapshot) {
        let session = &mut self.store[slot];
        session.snapshot.pool().count_open_session(session.state == State::Open, false);
        snapshot.pool().count_open_session(false, session.state == State::Open);
        session.snapshot = snapshot;
    }

    pub(super) fn update_session(&mut self, slot: Slot, update: &SessionUpdate, sink: RecordSink) -> Outcome {
        let revision = self.revise_snapshot(slot, update);
        let session = &mut self.store[slot];
        let (old_state, old_leases, last_update) = (session.state, session.leases.unpack(), session.last_update);
        let (old, time) = (&session.snapshot, update.time.max(last_update));
        let (serial, old_expiry) = (old.serial(), old.expiry());
        let has_new_attributes = revision.as_ref().is_some_and(|new| new.id() != old.id());
        let has_moved = |new: &SessionSnapshot| new.pool().name != old.pool().name || !new.tunnels().eq(old.tunnels());
        let mut has_changed = has_new_attributes || revision.as_ref().is_some_and(has_moved);
        let mut leases = merge_leases(&old_leases, update, old, time);
        let has_new_leases = leases != old_leases;
        session.learn_interval(update, has_new_attributes || has_new_leases, self.max_age);
        if old_state == State::Expired {
            // Its old bindings keep their expiry, so that the interval since stays unbound.
            self.release_leases(slot, old_expiry.min(time));
        }
        let is_rebound = revision.is_some() || old_state.has_ended();
        revision.into_iter().for_each(|snapshot| self.set_snapshot(slot, snapshot));
        has_changed |= self.merge_counters(slot, update);
        self.store[slot].last_update = time;

        let mut displaced = SlotList::new();
        if is_rebound || has_new_leases || leases.iter().any(|lease| lease.is_displaced) {
            for old in old_leases.iter().filter(|_| !old_state.has_ended()) {
                // One that stays displaced has its end already, and that may be later than the session's last update.
                let stays = |new: &Lease| {
                    (old.is_displaced || !new.is_displaced) && new.assignment.is_equivalent(old.assignment)
                };
                if is_rebound || !leases.iter().any(stays) {
                    self.bindings.end_binding(old.assignment, serial, time);
                }
            }
            self.refresh_expiry(slot, update.arrival);
            for lease in leases.iter_mut().filter(|lease| is_rebound || !is_bound(&old_leases, lease)) {
                let is_first_copy = time > last_update && !is_bound(&old_leases, lease);
                self.bind_lease(slot, update, lease, time, is_first_copy, &mut displaced);
            }
            if leases != old_leases {
                let get_binding = |lease: &Lease| (lease.assignment, lease.is_displaced);
                has_changed |= !leases.iter().map(get_binding).eq(old_leases.iter().map(get_binding));
                self.store[slot].leases = PackedLeases::new(&leases);
            }
        } else {
            self.refresh_expiry(slot, update.arrival);
        }
        let is_open = self.complete_update(slot, update, &leases, &displaced, sink);
        let event = match (old_state == State::Open, is_open) {
            (false, true) => SessionEvent::Start,
            (true, false) => SessionEvent::Stop(EndReason::Displaced, None),
            (true, true) if has_changed || time >= last_update + RETRY_WINDOW / 2 => SessionEvent::Update,
            (true, true) => return Outcome::Repeated,
            (false, false) => return Outcome::Late,
        };
        self.emit_with_leases(slot, &leases, event, time, sink);
        Outcome::Applied
    }

    /// Binds `lease` from `start` on and marks it if it loses. Adds the sessions that lose to `displaced`.
    #[inline]
    pub(super) fn bind_lease(
        &mut self,
        slot: Slot,
        update: &SessionUpdate,
        lease: &mut Lease,
        start: Timestamp,
        is_first_copy: bool,
        displaced: &mut SlotList,
    ) {
        if lease.is_displaced && update.event == Event::Interim && !update.is_replica() {
            let sent_after = estimate_generation_time(&self.store[slot], update);
            *lease = self.reclaim_lease(slot, *lease, sent_after).unwrap_or(*lease);
        }
        // A lease that was displaced when its copy came may have been bound for a while, as the writer found.
        if !lease.is_displaced || (is_first_copy && update.is_streamed_replica()) {
            lease.is_displaced = !self.acquire_lease(slot, *lease, start, displaced);
        }
    }

    /// Sets and journals the state of a session that now has `leases`, and updates those that it has `displaced`.
    /// Returns whether it is open.
    #[inline]
    pub(super) fn complete_update(
        &mut self,
        slot: Slot,
        update: &SessionUpdate,
        leases: &[Lease],
        displaced: &[Slot],
        sink: RecordSink,
    ) -> bool {
        let is_open = leases.is_empty() || leases.iter().any(|lease| !lease.is_displaced);
        self.set_state(slot, if is_open { State::Open } else { State::Displaced });
        self.journal_unless_replica(slot, update);
        displaced.iter().for_each(|&other| self.handle_displacement(other, update, sink));
        is_open
    }

    /// Publishes the session's expiry. Workers cache a result until the old one, so they may have to repeat it.
    pub(super) fn refresh_expiry(&mut self, slot: Slot, now: Timestamp) -> Timestamp {
        let session = &self.store[slot];
        let (old, new) = (session.snapshot.expiry(), session.compute_expiry(self.max_age));
        session.snapshot.set_expiry(new);
        if new < old || (new > old && old < now + RETRY_WINDOW) {
            session.leases.unpack().iter().for_each(|lease| self.bindings.invalidate(lease.assignment));
        }
        self.store.set_deadline(slot, new + Duration::from_secs(1));
        new
    }

    /// Returns a Start without what a later message of its session has already said.
    fn retain_unknown(&self, slot: Slot, start: &SessionUpdate) -> SessionUpdate {
        let (session, mut update) = (&self.store[slot], start.clone());
        let (mut known, leases) = (session.snapshot.attributes(), session.leases.unpack());
        known.set(Attribute::SessionId, "");
        known.set(Attribute::UserName, "");
        update.identity.retain_unknown(&known);
        update.assignments.retain(|new| leases.iter().all(|lease| lease.assignment.class != new.class));
        SessionUpdate { octets: Default::default(), session_seconds: None, ..update }
    }

    /// Updates a session that has lost a lease to `cause`.
    pub(super) fn handle_displacement(&mut self, slot: Slot, cause: &SessionUpdate, sink: RecordSink) {
        self.end_if_restarted(slot, sink);
        self.expire_if_due(slot, cause.time, sink);
        if self.store[slot].state == State::Open {
            let mut event = SessionEvent::Update;
            if self.store[slot].leases.unpack().iter().all(|lease| lease.is_displaced) {
                self.set_state(slot, State::Displaced);
                event = SessionEvent::Stop(EndReason::Displaced, None);
            }
            self.emit_record(slot, event, cause.time, sink);
        }
        self.journal_unless_replica(slot, cause);
    }

    pub(super) fn set_state(&mut self, slot: Slot, state: State) {
        let session = &mut self.store[slot];
        let (was_open, is_open) = (std::mem::replace(&mut session.state, state) == State::Open, state == State::Open);
        session.snapshot.pool().count_open_session(was_open, is_open);
        self.counts.open = self.counts.open + u64::from(is_open) - u64::from(was_open);
    }
}
