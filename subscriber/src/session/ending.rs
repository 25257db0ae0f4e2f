//! The ways in which a session ends: a Stop, a restart of its NAS, and a timeout.

use std::time::Duration;

use tapline_record::Timestamp;

use super::leases::{MAX_LEASE_COUNT, SlotList, filter_assignments, is_confirmation};
use super::records::SessionEvent;
use super::store::{Origin, PackedLeases, Slot, State};
use super::{RETENTION, RETRY_WINDOW, ROUNDING, RecordSink, SessionTable};
use crate::Outcome;
use crate::assignment::Lease;
use crate::update::{EndReason, LeaseList, SessionUpdate};

/// An expired session is kept for this long past `--session-age`, since its return shows that its interval has grown.
const EXPIRED_RETENTION: Duration = Duration::from_hours(3);

impl SessionTable {
    /// `start_time` is given if the Stop is all that is known of the session.
    pub(super) fn stop_session(
        &mut self,
        slot: Slot,
        stop: &SessionUpdate,
        start_time: Option<Timestamp>,
        sink: RecordSink,
    ) -> Outcome {
        // This process may have stored a trailing Interim over the Stop, before it received that.
        let must_store = self.store[slot].origin == Origin::Local && self.store[slot].last_update > stop.time;
        self.merge_counters(slot, stop);
        let old = &self.store[slot].snapshot;
        if !old.contains(&stop.identity) {
            let (mut attributes, mut name) = (old.attributes(), compact_str::CompactString::default());
            self.merge_attributes(&mut attributes, stop, &mut name);
            self.store[slot].snapshot = old.revise_attributes(&attributes, old.pool().clone());
        }
        let displaced = self.acquire_final_leases(slot, stop, start_time);
        let end_time = self.end_session(slot, stop, sink);
        if must_store || !stop.is_replica() {
            self.journal_session(slot, Some((end_time, stop.terminate_cause.as_deref())));
        }
        displaced.into_iter().for_each(|other| self.handle_displacement(other, stop, sink));
        if stop.ends_parallel_sessions {
            for other in self.find_parallel_sessions(slot) {
                self.expire_if_due(other, stop.time, sink);
                self.end_session(other, stop, sink);
                self.store[other].origin = Origin::Local;
                self.journal_session(other, Some((end_time, stop.terminate_cause.as_deref())));
            }
        }
        Outcome::Applied
    }

    /// An address that first appears in a Stop was this session's, so any earlier session has lost it.
    fn acquire_final_leases(&mut self, slot: Slot, stop: &SessionUpdate, start_time: Option<Timestamp>) -> SlotList {
        let mut leases = self.store[slot].leases.unpack();
        if is_confirmation(&leases, stop) {
            return SlotList::new();
        }
        // A Stop that gives no start may be a late one of the current session's predecessor.
        let since = start_time.unwrap_or(stop.time - RETRY_WINDOW);
        // An attempt that failed at once, as a second login does, never had the address.
        let named = filter_assignments(stop, &self.store[slot].snapshot).map(|assignment| Lease {
            assignment,
            since,
            is_displaced: since == stop.time,
        });
        let named: LeaseList =
            named.chain(stop.replica().into_iter().flat_map(|replica| replica.leases.iter().copied())).collect();
        let (known_count, mut displaced) = (leases.len(), SlotList::new());
        for lease in named {
            if leases.len() < MAX_LEASE_COUNT
                && !leases.iter().any(|known| known.assignment.is_equivalent(lease.assignment))
            {
                let is_displaced = (lease.is_displaced && !stop.is_streamed_replica())
                    || !self.acquire_lease(slot, lease, stop.time, &mut displaced);
                leases.push(Lease { is_displaced, ..lease });
            }
        }
        if leases.len() > known_count {
            leases.sort_by_key(|lease| lease.assignment.class);
            self.store[slot].leases = PackedLeases::new(&leases);
        }
        displaced
    }

    /// Stops a session, and returns when its bindings end. Its `stop` record is no earlier than its others.
    fn end_session(&mut self, slot: Slot, stop: &SessionUpdate, sink: RecordSink) -> Timestamp {
        let end_time = stop.replica().and_then(|replica| replica.end_time).unwrap_or(stop.time);
        let reason = stop.replica().map_or(EndReason::Stop, |replica| replica.end_reason);
        let record_time = self.store[slot].last_update.min(stop.arrival).max(stop.time);
        if end_time < record_time {
            self.release_leases(slot, end_time);
        }
        self.close_session(slot, reason, record_time, stop.terminate_cause.as_deref(), sink);
        end_time
    }

    pub(super) fn close_session(
        &mut self,
        slot: Slot,
        reason: EndReason,
        time: Timestamp,
        cause: Option<&str>,
        sink: RecordSink,
    ) {
        self.release_leases(slot, time);
        if self.store[slot].state == State::Open {
            self.emit_record(slot, SessionEvent::Stop(reason, cause), time, sink);
        }
        self.store[slot].last_update = self.store[slot].last_update.max(time);
        self.set_state(slot, State::Stopped(reason));
        self.store.set_deadline(slot, self.compute_purge_time(slot));
    }

    /// Takes constant time however many sessions the NAS has: readers see the restart at once, and maintenance closes
    /// each session later.
    pub(super) fn restart_nas(&mut self, nas: u32, update: &SessionUpdate) -> Outcome {
        if !self.nas_table.apply_restart(nas, update, self.serial) {
            return Outcome::Repeated;
        }
        self.bindings.record_change(update.time);
        self.bindings.invalidate_all();
        Outcome::Applied
    }

    /// Closes a session that began before a restart of its NAS.
    pub(super) fn end_if_restarted(&mut self, slot: Slot, sink: RecordSink) {
        let session = &self.store[slot];
        let Some(time) = session.snapshot.pool().find_restart(session.snapshot.serial()) else { return };
        // A delayed restart may have been overtaken by the sessions that followed it.
        let is_newer = session.last_update > time
            && session.start_time() + ROUNDING >= time
            && session.leases.unpack().iter().all(|lease| lease.since > time);
        if session.state.is_stopped() || is_newer {
            return;
        }
        let record_time = session.last_update.max(time);
        self.expire_if_due(slot, time, sink);
        self.release_leases(slot, time);
        self.close_session(slot, EndReason::NasRestart, record_time, None, sink);
        self.store[slot].origin = Origin::Local;
        self.journal_session(slot, Some((time, None)));
    }

    /// Times a session out if it has had no evidence until `time`.
    pub(super) fn expire_if_due(&mut self, slot: Slot, time: Timestamp, sink: RecordSink) {
        let session = &self.store[slot];
        if !session.state.has_ended() && session.snapshot.expiry() <= time {
            let expiry = self.refresh_expiry(slot, time);
            if expiry <= time {
                self.expire_session(slot, expiry, sink);
            }
        }
    }

    /// The session's bindings stay, past their expiry, for traffic in its own link.
    pub(super) fn expire_session(&mut self, slot: Slot, time: Timestamp, sink: RecordSink) {
        if self.store[slot].state == State::Open {
            self.counts.expired += 1;
            self.emit_record(slot, SessionEvent::Stop(EndReason::Timeout, None), time, sink);
        }
        self.set_state(slot, State::Expired);
        self.store.set_deadline(slot, self.compute_purge_time(slot));
    }

    /// Returns when an ended session can be removed.
    pub(super) fn compute_purge_time(&self, slot: Slot) -> Timestamp {
        let session = &self.store[slot];
        if session.state.is_stopped() {
            session.last_update + RETENTION
        } else {
            (session.last_update + self.max_age).max(session.snapshot.expiry()) + EXPIRED_RETENTION
        }
    }
}
