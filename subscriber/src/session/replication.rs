//! Journalling changes for a store, and merging the states that a store returns.

use tapline_record::Timestamp;

use super::matching::Target;
use super::period::Heartbeat;
use super::store::{Origin, Slot, State};
use super::stored::{
    Change, DecodedState, StoredEnd, StoredNas, StoredNasName, StoredSession, StoredState, decode_state,
    encode_heartbeat_key, encode_session_key,
};
use super::{PREFETCH_BATCH_SIZE, Prefetcher, RecordSink, SessionTable};
use crate::Outcome;
use crate::assignment::Lease;
use crate::policy::Source;
use crate::update::{Channel, EndReason, Replica, SessionUpdate};

/// The position of an export of all sessions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(Slot);

/// When a stopped session's bindings ended, and its source's own cause.
type Ending<'a> = (Timestamp, Option<&'a str>);

fn encode_heartbeat(time: Timestamp, heartbeat: Heartbeat) -> Change {
    Change::new(encode_heartbeat_key(heartbeat.period_id), time, Some(&StoredState::Heartbeat(heartbeat)))
}

impl SessionTable {
    pub fn track_changes(&mut self, first_period_id: u64) {
        self.changes.get_or_insert_default();
        self.periods.set_next_id(first_period_id);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    #[inline]
    fn journal(&mut self, encode_change: impl FnOnce(&Self) -> Change) {
        if self.changes.is_some() {
            let change = encode_change(self);
            self.changes.get_or_insert_default().push(change);
        }
    }

    pub(super) fn journal_session(&mut self, slot: Slot, ending: Option<Ending>) {
        self.journal(|table| table.encode_session(slot, ending));
    }

    pub(super) fn journal_unless_replica(&mut self, slot: Slot, cause: &SessionUpdate) {
        if !cause.is_replica() {
            self.journal_session(slot, None);
        }
    }

    pub(super) fn journal_session_removal(&mut self, slot: Slot) {
        self.journal(|table| {
            let key = encode_session_key(&table.encode_nas(slot), table.store[slot].snapshot.session_id());
            Change::new(key, table.store[slot].last_update, None)
        });
    }

    pub(super) fn journal_heartbeats(&mut self, now: Timestamp) {
        for (time, heartbeat) in self.periods.take_heartbeats(now) {
            self.journal(|_| encode_heartbeat(time, heartbeat));
        }
    }

    pub fn export_periods(&mut self, now: Timestamp) -> (Vec<Change>, Option<u64>) {
        let (heartbeats, mirror_id) = self.periods.export(now);
        (heartbeats.into_iter().map(|(time, heartbeat)| encode_heartbeat(time, heartbeat)).collect(), mirror_id)
    }

    pub fn continue_period(&mut self, id: u64) {
        self.periods.continue_mirror(id);
    }

    pub(super) fn journal_period_removal(&mut self, period_id: u64, time: Timestamp) {
        self.journal(|_| Change::new(encode_heartbeat_key(period_id), time, None));
    }

    fn encode_nas(&self, slot: Slot) -> StoredNas<'_> {
        let index = self.store[slot].snapshot.nas().index;
        let (name, entry) = (self.nas_table.get_name(index), self.nas_table.get(index));
        let name = StoredNasName {
            source_code: name.source.code,
            address: name.address,
            identifier: name.identifier.as_deref(),
        };
        StoredNas { name, sender: entry.sender, instance: entry.instance }
    }

    /// Without `ending`, a stopped session ended at its last update.
    fn encode_session(&self, slot: Slot, ending: Option<Ending>) -> Change {
        let (session, nas) = (&self.store[slot], self.encode_nas(slot));
        let (snapshot, (end_time, terminate_cause)) =
            (&session.snapshot, ending.unwrap_or((session.last_update, None)));
        let key = encode_session_key(&nas, snapshot.session_id());
        let stored = StoredSession {
            nas,
            attributes: snapshot.attributes().0.into_iter().collect(),
            pool_name: &snapshot.pool().name.name,
            is_address_space: snapshot.pool().name.is_address_space,
            period_id: snapshot.pool().period.id,
            end: match session.state {
                State::Stopped(reason) => Some(StoredEnd { time: end_time.micros(), reason, terminate_cause }),
                _ => None,
            },
            start_time: session.start_time().micros(),
            timeout_seconds: session.timeout_seconds,
            sequence: session.sequence,
            fingerprint: session.fingerprint,
            octets: session.octets(),
            leases: session
                .leases
                .unpack()
                .iter()
                .map(|lease| (lease.assignment, lease.since.micros(), lease.is_displaced))
                .collect(),
            tunnels: snapshot.tunnels().collect(),
            inside_address: snapshot.inside_address(),
            access_link: snapshot.access_link(),
            traffic_time: snapshot.traffic_time().micros(),
        };
        Change::new(key, session.last_update, Some(&StoredState::Session(stored)))
    }

    pub fn export(&self, cursor: &mut Cursor, slot_count: u32, is_local_only: bool) -> Option<Vec<Change>> {
        let slots = cursor.0..self.store.slot_count().min(cursor.0.saturating_add(slot_count));
        cursor.0 = slots.end;
        let is_exported = |&slot: &Slot| {
            let session = self.store.get(slot).filter(|session| !session.snapshot.nas().source.is_fixed());
            session.is_some_and(|session| session.origin == Origin::Local || !is_local_only)
        };
        (!slots.is_empty()).then(|| slots.filter(is_exported).map(|slot| self.encode_session(slot, None)).collect())
    }

    /// Merges stored states, and shows each session to `inspect`. Returns how many states could not be decoded.
    pub fn restore<'a>(
        &mut self,
        states: impl IntoIterator<Item = &'a [u8]>,
        now: Timestamp,
        sources: &[Source],
        mut inspect: impl FnMut(&SessionUpdate),
        sink: RecordSink,
    ) -> usize {
        let (mut states, mut batch, mut unreadable_count) = (states.into_iter().peekable(), Vec::new(), 0);
        while states.peek().is_some() {
            batch.clear();
            for state in states.by_ref().take(PREFETCH_BATCH_SIZE) {
                match decode_state(state, now) {
                    Some(DecodedState { time, body: StoredState::Heartbeat(heartbeat), .. }) => {
                        let earliest_change = self.periods.apply_heartbeat(time, heartbeat, now);
                        self.invalidate_since(earliest_change);
                    }
                    Some(DecodedState { time, body: StoredState::Session(session), is_format_1 }) => {
                        if is_format_1 {
                            self.periods.accept_format_1(now);
                        }
                        let instance = session.nas.instance;
                        match session.into_update(time, now, sink.is_some(), sources) {
                            Some(update) => batch.extend(
                                self.nas_table.intern(&update.nas, update.sender, instance).map(|nas| (nas, update)),
                            ),
                            None => unreadable_count += 1,
                        }
                    }
                    None => unreadable_count += 1,
                }
            }
            let mut prefetcher = Prefetcher::new(self);
            batch.iter_mut().for_each(|(_, update)| prefetcher.add_update(update));
            prefetcher.finish();
            for (nas, update) in &batch {
                inspect(update);
                self.merge_replica(*nas, update, sink);
            }
        }
        unreadable_count
    }

    fn merge_replica(&mut self, nas: u32, update: &SessionUpdate, sink: RecordSink) {
        let timeout_seconds = update.replica().map_or(0, |replica| replica.timeout_seconds);
        let timeout =
            if timeout_seconds == 0 { self.max_age } else { std::time::Duration::from_secs(timeout_seconds.into()) };
        let last_evidence = update.replica().map_or(update.time, |replica| replica.traffic_time.max(update.time));
        // Emit no `session` record for a replicated session that expired before it was received.
        if sink.is_some()
            && last_evidence + timeout <= update.arrival
            && matches!(self.find_target(nas, update), Some(Target::New(_)))
        {
            self.apply_update(update, &mut None);
            if let Some(slot) = self.store.find(nas, update.session_id()) {
                self.expire_if_due(slot, update.arrival, &mut None);
            }
        } else if self.apply_update(update, sink) == Outcome::Overdue {
            self.counts.messages[Outcome::Overdue] += 1;
        }
    }

    pub fn begin_reload(&mut self, last_contact: Timestamp) {
        for session in self.store.iter_mut().filter(|session| !session.snapshot.nas().source.is_fixed()) {
            if session.origin == Origin::Replicated || session.last_update < last_contact {
                session.origin = Origin::AwaitingReload;
            }
        }
    }

    pub fn finish_reload(&mut self, last_contact: Timestamp, sink: RecordSink) {
        for slot in 0..self.store.slot_count() {
            let missing = self
                .store
                .get(slot)
                .filter(|session| session.origin == Origin::AwaitingReload && !session.state.is_stopped());
            if let Some(last_update) = missing.map(|session| session.last_update) {
                self.close_session(slot, EndReason::Timeout, last_contact.max(last_update), None, sink);
            }
        }
    }

    /// Opens a session that the operator supplied, bound since its start, unless the table already has it.
    pub fn insert_session(&mut self, mut update: SessionUpdate) {
        let inside_address = update.replica().and_then(|replica| replica.inside_address);
        let since = update.start_time.unwrap_or(update.time);
        let leases = update.assignments.drain(..).map(|assignment| Lease::new(assignment, since)).collect();
        let is_fixed = update.nas.source.is_fixed();
        let period_id = if is_fixed { 0 } else { self.periods.get_mirror(Timestamp::MAX).id };
        let timeout_seconds = update.lifetime.map_or(0, |lifetime| lifetime.as_secs().try_into().unwrap_or(u32::MAX));
        let replica = Replica { leases, period_id, timeout_seconds, inside_address, ..Replica::default() };
        update.channel = Channel::Replica(Box::new(replica));
        let Some(nas) = self.nas_table.intern(&update.nas, None, 0) else { return };
        if matches!(self.find_target(nas, &update), Some(Target::New(_))) {
            self.apply_update(&update, &mut None);
            if let Some(slot) = self.store.find(nas, update.session_id()).filter(|_| !is_fixed) {
                self.store[slot].origin = Origin::Local;
                self.journal_session(slot, None);
            }
        }
    }
}
