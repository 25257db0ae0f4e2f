//! The work that the passing of time causes: timeouts, restarts, gaps, heartbeats and purging.

use std::ops::Range;
use std::time::Duration;

use tapline_record::Timestamp;

use super::records::SessionEvent;
use super::store::{Slot, State};
use super::{PREFETCH_BATCH_SIZE, Prefetcher, RETENTION, RecordSink, SessionTable};
use crate::binding::SessionSnapshot;

/// A larger step of the clock is accepted only when the next reading continues from there.
const MAX_PLAUSIBLE_STEP: Duration = Duration::from_secs(60);
/// How many sessions, and how many bindings, one call of `maintain` processes.
const BATCH_SIZE: usize = 4096;

/// How far the clock and the workers have come, in packet time.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub now: Timestamp,
    /// Workers have attributed all traffic before this time. A timeout waits for it, since that traffic may show the
    /// session to be alive.
    pub attributed_until: Timestamp,
    /// No look-up will be for an earlier time.
    pub purge_before: Timestamp,
}

impl Progress {
    /// For a caller that has no look-ups pending.
    pub fn at(now: Timestamp) -> Self {
        Self { now, attributed_until: now, purge_before: now }
    }
}

impl SessionTable {
    pub fn maintain(&mut self, progress: Progress, sink: RecordSink) {
        let last = std::mem::replace(&mut self.last_maintenance, progress.now);
        let is_new_second = progress.now.since(Timestamp::ZERO).as_secs() != last.since(Timestamp::ZERO).as_secs();
        // Restarts do not depend on the clock, so they are processed while it is in doubt.
        let now = match progress.now {
            now if now == last || now + MAX_PLAUSIBLE_STEP < last => Timestamp::ZERO,
            now if now > last + MAX_PLAUSIBLE_STEP => last,
            now => now,
        };
        self.process_traffic_events(BATCH_SIZE, sink);
        self.has_backlog = self.process_deadlines(Progress { now, ..progress }, BATCH_SIZE, sink);
        if now != Timestamp::ZERO {
            self.bindings.limit_latest_lookup(now + MAX_PLAUSIBLE_STEP);
            self.bindings.purge(progress.purge_before.min(now - RETENTION), BATCH_SIZE);
        }
        self.journal_heartbeats(progress.now);
        if is_new_second {
            self.pending_reports.purge(progress.now);
            self.periods.purge(now).into_iter().for_each(|(id, time)| self.journal_period_removal(id, time));
            self.counts.unconfirmed = self.periods.count_unconfirmed(progress.now);
        }
    }

    /// Completes all work that is due at `now`. Workers must have no look-ups pending for earlier times.
    pub fn finish(&mut self, now: Timestamp, sink: RecordSink) {
        self.process_traffic_events(usize::MAX, sink);
        while self.process_deadlines(Progress::at(now), BATCH_SIZE, sink) {}
        self.has_backlog = false;
        self.counts.unconfirmed = self.periods.count_unconfirmed(now);
    }

    /// Times out, without a record, the loaded sessions whose periods show that they were silent.
    pub fn finish_loading(&mut self, now: Timestamp) {
        self.store.mark_due(|_| true);
        self.finish(now, &mut None);
        self.counts.expired = 0;
    }

    /// Whether `maintain` has more to do at once. Until then, a restart may not have been stored in full.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog || self.nas_table.has_pending_restart()
    }

    /// Returns whether more sessions may be due.
    fn process_deadlines(
        &mut self,
        Progress { now, attributed_until, .. }: Progress,
        max_count: usize,
        sink: RecordSink,
    ) -> bool {
        if let Some(restarted) = self.nas_table.take_restarted() {
            self.store.mark_due(|nas| restarted[nas as usize]);
        }
        let (slots, next_second) = (self.store.take_due(now, max_count), now + Duration::from_secs(1));
        for (index, &slot) in slots.iter().enumerate() {
            if index % PREFETCH_BATCH_SIZE == 0 {
                Prefetcher::new(self).finish_with_slots(slots[index..].iter().map(|&slot| (slot, true)));
            }
            self.end_if_restarted(slot, sink);
            if !self.store[slot].state.has_ended() {
                let old_expiry = self.store[slot].snapshot.expiry();
                let expiry = self.refresh_expiry(slot, now);
                if expiry <= attributed_until.min(now) {
                    self.expire_session(slot, expiry, sink);
                } else if expiry <= now {
                    self.store.set_deadline(slot, next_second);
                } else if expiry > old_expiry && self.store[slot].snapshot.traffic_time() > self.store[slot].last_update
                {
                    self.journal_session(slot, None);
                }
            } else if self.compute_purge_time(slot) < now {
                self.release_leases(slot, self.store[slot].snapshot.expiry().min(now));
                self.journal_session_removal(slot);
                self.store.remove(slot);
            } else {
                self.store.set_deadline(slot, self.compute_purge_time(slot).max(next_second));
            }
        }
        slots.len() >= max_count
    }

    fn process_traffic_events(&mut self, max_count: usize, sink: RecordSink) {
        let mut snapshots: Vec<SessionSnapshot> =
            std::iter::from_fn(|| self.bindings.pop_traffic_event()).take(max_count).collect();
        // The order must not depend on which worker was faster.
        snapshots.sort_unstable_by_key(SessionSnapshot::id);
        for snapshot in snapshots {
            if let Some(slot) = self.store.find_owner(&snapshot) {
                self.store[slot].snapshot.merge_traffic(snapshot.access_link(), snapshot.traffic_time());
                self.apply_traffic(slot, sink);
            }
        }
    }

    /// Traffic in a session's own link confirms it and reopens it after a timeout. A newly learned link is stored.
    fn apply_traffic(&mut self, slot: Slot, sink: RecordSink) {
        self.end_if_restarted(slot, sink);
        let session = &self.store[slot];
        let time = session.snapshot.traffic_time().max(session.last_update);
        match session.state {
            State::Stopped(_) | State::Displaced => return,
            State::Open => {}
            State::Expired if session.compute_expiry(self.max_age) <= session.snapshot.expiry() => return,
            State::Expired if session.leases.unpack().iter().all(|lease| lease.is_displaced) => return,
            State::Expired => {
                self.set_state(slot, State::Open);
                self.emit_record(slot, SessionEvent::Start, time, sink);
            }
        }
        let is_live = self.periods.is_live(&self.store[slot].snapshot.pool().period, time);
        // A process that observes no signalling cannot vouch for the session from here on.
        if !is_live && self.periods.observes_mirror && !self.periods.is_before_gap_end(time) {
            self.move_to_current_period(slot, time);
        }
        self.refresh_expiry(slot, time);
        self.journal_session(slot, None);
    }

    fn move_to_current_period(&mut self, slot: Slot, time: Timestamp) {
        let (old, period) = (&self.store[slot].snapshot, self.periods.get_mirror(time));
        let pool = self.nas_table.get_mut(old.nas().index).intern_pool(&old.pool().name, period);
        let new = old.revise_attributes(&old.attributes(), pool);
        for lease in self.store[slot].leases.unpack().iter().filter(|lease| !lease.is_displaced) {
            // The new binding comes first, since workers are reading at this time.
            self.bindings.insert(lease.assignment, &new, time, Timestamp::MAX);
            let is_old = |binding: &crate::binding::Binding| {
                binding.snapshot.serial() == new.serial()
                    && !std::sync::Arc::ptr_eq(binding.snapshot.pool(), new.pool())
            };
            self.bindings.end_bindings_where(lease.assignment, time, is_old);
        }
        self.set_snapshot(slot, new);
    }

    pub fn report_gap(&mut self, gap: &Range<Timestamp>) {
        self.counts.gaps += u64::from(self.periods.add_gap(gap));
        self.publish_gap(gap.end);
    }

    pub fn report_clock_step(&mut self, before: Timestamp, after: Timestamp) {
        self.periods.add_clock_step(&(before.min(after)..after));
        self.counts.gaps += 1;
        self.publish_gap(after);
    }

    pub fn end_restored_periods(&mut self, gap: &Range<Timestamp>, includes_acknowledged: bool) {
        self.periods.end_restored(gap, includes_acknowledged);
        self.publish_gap(gap.end);
    }

    fn publish_gap(&mut self, now: Timestamp) {
        self.bindings.invalidate_all();
        self.counts.unconfirmed = self.periods.count_unconfirmed(now);
    }

    pub fn set_applied_until(&mut self, time: Timestamp) {
        let earliest_change = self.periods.set_applied_until(time);
        self.invalidate_since(earliest_change);
    }

    pub fn start_serving(&mut self, now: Timestamp) {
        self.periods.get_server(now);
    }

    /// Makes workers repeat their look-ups, if any was for `time` or later.
    pub(super) fn invalidate_since(&self, time: Timestamp) {
        if time <= self.bindings.latest_lookup() {
            self.bindings.invalidate_all();
        }
    }
}
