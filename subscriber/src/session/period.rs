//! Observation periods: since when this process, and each that shares its store, has missed no signalling.
//!
//! A process extends its periods by heartbeats in the store. So a crash needs no message: its sessions are unconfirmed
//! from its last heartbeat on, for its successor and for every follower.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

use super::ROUNDING;
use crate::Settings;
use crate::binding::ObservationPeriod;
use crate::update::{Channel, SessionUpdate};

/// The period of sessions in format 1, which does not say how they were observed.
pub(super) const FORMAT_1_PERIOD_ID: u64 = 0;
const FIXED_PERIOD_ID: u64 = u64::MAX;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How far the end of a live period may lag behind the clock.
pub(super) const MAX_HEARTBEAT_LAG: Duration = Duration::from_secs(3);
/// How long an accounting server may be down before its NASes are assumed to have stopped retransmitting.
const MAX_SERVER_DOWNTIME: Duration = Duration::from_mins(5);
/// How long a period without sessions is kept after its last heartbeat.
const UNUSED_RETENTION: Duration = Duration::from_hours(1);

/// The stored state of a period. Times are in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub period_id: u64,
    confirmed_until: u64,
    is_acknowledged: bool,
    has_ended: bool,
}

struct Entry {
    shared: Arc<ObservationPeriod>,
    /// Whether its sessions were sent to an accounting server.
    is_acknowledged: bool,
    /// Whether this process extends it.
    is_local: bool,
    has_ended: bool,
    heartbeat_time: Timestamp,
}

impl Entry {
    fn create_heartbeat(&mut self, now: Timestamp) -> (Timestamp, Heartbeat) {
        let limit = if self.is_acknowledged { now + MAX_SERVER_DOWNTIME } else { now };
        // A store keeps the later of two states, also after the clock has stepped back.
        self.heartbeat_time = now.max(self.heartbeat_time + Duration::from_micros(1));
        let confirmed_until = self.shared.confirmed_until.load().min(limit).micros();
        let Self { is_acknowledged, has_ended, .. } = *self;
        (self.heartbeat_time, Heartbeat { period_id: self.shared.id, confirmed_until, is_acknowledged, has_ended })
    }
}

pub(super) struct PeriodTable {
    entries: HashMap<u64, Entry>,
    next_id: u64,
    fixed: Arc<ObservationPeriod>,
    /// The current period of signalling in the traffic, once a session needs it.
    mirror: Option<Arc<ObservationPeriod>>,
    /// The end of the last gap, and the period that it ended.
    last_gap: Option<(Timestamp, Arc<ObservationPeriod>)>,
    server: Option<Arc<ObservationPeriod>>,
    /// The packet time up to which the mirror's signalling has been applied.
    applied_until: Timestamp,
    /// The part of [`MAX_HEARTBEAT_LAG`] that the attribution delay does not cover.
    margin: Duration,
    /// Whether any sender's signalling in the traffic is trusted.
    pub observes_mirror: bool,
    /// Periods whose end has not been stored.
    newly_ended: Vec<u64>,
    last_heartbeat: Timestamp,
}

impl PeriodTable {
    pub fn new(settings: &Settings) -> Self {
        let fixed = ObservationPeriod { id: FIXED_PERIOD_ID, ..ObservationPeriod::default() };
        fixed.confirmed_until.store(Timestamp::MAX);
        Self {
            entries: HashMap::default(),
            next_id: FORMAT_1_PERIOD_ID + 1,
            fixed: Arc::new(fixed),
            mirror: None,
            last_gap: None,
            server: None,
            applied_until: Timestamp::MAX,
            margin: MAX_HEARTBEAT_LAG.saturating_sub(settings.attribution_delay),
            observes_mirror: !settings.trust.is_empty(),
            newly_ended: Vec::new(),
            last_heartbeat: Timestamp::ZERO,
        }
    }

    pub fn set_next_id(&mut self, id: u64) {
        self.next_id = id;
    }

    fn intern_entry(&mut self, id: u64, now: Timestamp) -> &mut Entry {
        self.entries.entry(id).or_insert_with(|| {
            let shared = ObservationPeriod { id, ..ObservationPeriod::default() };
            shared.resume_time.store(now);
            let shared = Arc::new(shared);
            Entry { shared, is_acknowledged: false, is_local: false, has_ended: false, heartbeat_time: Timestamp::ZERO }
        })
    }

    /// Treats sessions in format 1 as acknowledged by a running server, unless a heartbeat has said otherwise.
    pub fn accept_format_1(&mut self, now: Timestamp) {
        let entry = self.intern_entry(FORMAT_1_PERIOD_ID, now);
        if entry.heartbeat_time == Timestamp::ZERO && !entry.has_ended {
            entry.is_acknowledged = true;
            entry.shared.confirmed_until.store(Timestamp::MAX);
        }
    }

    fn create_local(&mut self, is_acknowledged: bool, confirmed_until: Timestamp) -> Arc<ObservationPeriod> {
        while self.entries.contains_key(&self.next_id) || self.next_id == FIXED_PERIOD_ID {
            self.next_id = self.next_id.wrapping_add(1).max(FORMAT_1_PERIOD_ID + 1);
        }
        // The first heartbeat is due at once.
        self.last_heartbeat = Timestamp::ZERO;
        let entry = self.intern_entry(self.next_id, Timestamp::ZERO);
        (entry.is_acknowledged, entry.is_local) = (is_acknowledged, true);
        entry.shared.confirmed_until.store(confirmed_until);
        let shared = entry.shared.clone();
        self.next_id = self.next_id.wrapping_add(1).max(FORMAT_1_PERIOD_ID + 1);
        shared
    }

    /// Whether a session that was last updated at `last_update` stays in `period` after `update`.
    pub fn is_kept(&self, period: &ObservationPeriod, last_update: Timestamp, update: &SessionUpdate) -> bool {
        let is_current = self.mirror.as_deref().is_some_and(|current| std::ptr::eq(current, period));
        match update.channel {
            Channel::Mirror => {
                is_current
                    || self.is_before_gap_end(update.time)
                    || (self.is_acknowledged(period) && self.is_live(period, update.time))
            }
            Channel::Server => false,
            // Both processes observed the same message.
            Channel::Replica(_) => update.time <= last_update + ROUNDING && self.is_live(period, update.time),
        }
    }

    /// Returns the period for which `update` is evidence.
    #[inline]
    pub fn choose_period(&mut self, update: &SessionUpdate) -> &Arc<ObservationPeriod> {
        match &update.channel {
            _ if update.nas.source.is_fixed() => &self.fixed,
            Channel::Mirror => self.get_mirror(update.time),
            Channel::Server => self.get_server(update.arrival),
            // A stored session's period is unconfirmed until it has a heartbeat.
            Channel::Replica(replica) => &self.intern_entry(replica.period_id, update.arrival).shared,
        }
    }

    /// Whether evidence at `time` is from before the end of the last gap, and so confirms nothing.
    pub fn is_before_gap_end(&self, time: Timestamp) -> bool {
        self.last_gap.as_ref().is_some_and(|(end, _)| time < *end)
    }

    /// Returns the period of evidence in the traffic at `time`.
    #[inline]
    pub fn get_mirror(&mut self, time: Timestamp) -> &Arc<ObservationPeriod> {
        if self.mirror.is_none() && !self.is_before_gap_end(time) {
            self.mirror = Some(self.create_local(false, self.applied_until + self.margin));
        }
        let ended = self.last_gap.as_ref().filter(|(end, _)| time < *end).map(|(_, ended)| ended);
        ended.or(self.mirror.as_ref()).expect("the current period has been created")
    }

    /// Returns the period of requests sent to this host. The first call takes over the periods of a server that
    /// stopped so recently that its NASes are still retransmitting.
    pub fn get_server(&mut self, now: Timestamp) -> &Arc<ObservationPeriod> {
        let server = self.server.take().unwrap_or_else(|| self.start_server_period(now));
        self.server.insert(server)
    }

    fn start_server_period(&mut self, now: Timestamp) -> Arc<ObservationPeriod> {
        let mut resumed = None;
        for entry in self.entries.values_mut() {
            if entry.is_acknowledged && !entry.has_ended && entry.shared.confirmed_until.load() > now {
                entry.is_local = true;
                entry.shared.confirmed_until.store(Timestamp::MAX);
                resumed = Some(entry.shared.clone());
            }
        }
        resumed.unwrap_or_else(|| self.create_local(true, Timestamp::MAX))
    }

    fn is_acknowledged(&self, period: &ObservationPeriod) -> bool {
        self.entries.get(&period.id).is_some_and(|entry| entry.is_acknowledged)
    }

    /// Whether some process was still extending `period` at `time`.
    pub fn is_live(&self, period: &ObservationPeriod, time: Timestamp) -> bool {
        time < period.confirmed_until.load() + MAX_HEARTBEAT_LAG
            && self.entries.get(&period.id).is_none_or(|entry| !entry.has_ended)
    }

    fn end_period(&mut self, id: u64, gap: &Range<Timestamp>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let confirmed_until = entry.shared.confirmed_until.load();
        if !entry.has_ended || gap.start < confirmed_until {
            self.newly_ended.push(id);
        }
        (entry.has_ended, entry.is_local) = (true, false);
        entry.shared.confirmed_until.store(confirmed_until.min(gap.start));
        entry.shared.resume_time.store_max(gap.end);
    }

    /// Ends the period of signalling in the traffic. Returns false if `gap` only continues the last one.
    pub fn add_gap(&mut self, gap: &Range<Timestamp>) -> bool {
        let previous = self.last_gap.take();
        let continued = previous.as_ref().filter(|(end, _)| gap.start <= *end + HEARTBEAT_INTERVAL);
        continued.iter().for_each(|(_, period)| self.end_period(period.id, gap));
        let ended = self.mirror.take().or(continued.map(|(_, period)| period.clone()));
        let ended = ended.unwrap_or_else(|| self.create_local(false, gap.start));
        self.end_period(ended.id, gap);
        self.last_gap = Some((previous.as_ref().map_or(gap.end, |(end, _)| gap.end.max(*end)), ended));
        continued.is_none()
    }

    /// Ends all local periods, and accepts evidence again from `gap.end`, which may be before the end of earlier gaps.
    pub fn add_clock_step(&mut self, gap: &Range<Timestamp>) {
        self.last_gap = None;
        self.add_gap(gap);
        self.end_where(gap, |entry| entry.is_local);
        if self.server.take().is_some() {
            self.server = Some(self.create_local(true, Timestamp::MAX));
        }
    }

    /// Ends the periods that were loaded from a store which no other process writes to.
    pub fn end_restored(&mut self, gap: &Range<Timestamp>, includes_acknowledged: bool) {
        self.end_where(gap, |entry| !entry.is_local && (includes_acknowledged || !entry.is_acknowledged));
    }

    fn end_where(&mut self, gap: &Range<Timestamp>, predicate: impl Fn(&Entry) -> bool) {
        let ids: Vec<u64> = self.entries.iter().filter(|(_, entry)| predicate(entry)).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| self.end_period(id, gap));
    }

    /// Returns the earliest time for which the confirmation of a session has changed.
    pub fn set_applied_until(&mut self, time: Timestamp) -> Timestamp {
        self.applied_until = time;
        self.mirror.as_ref().map_or(Timestamp::MAX, |period| move_end(period, time + self.margin))
    }

    /// Applies another process's heartbeat. Returns the earliest time for which the confirmation of a session has changed.
    pub fn apply_heartbeat(&mut self, time: Timestamp, heartbeat: Heartbeat, now: Timestamp) -> Timestamp {
        let margin = if heartbeat.has_ended { Duration::ZERO } else { self.margin };
        let entry = self.intern_entry(heartbeat.period_id, now);
        if entry.is_local || time < entry.heartbeat_time || (entry.has_ended && !heartbeat.has_ended) {
            return Timestamp::MAX;
        }
        (entry.heartbeat_time, entry.is_acknowledged, entry.has_ended) =
            (time, heartbeat.is_acknowledged, heartbeat.has_ended);
        move_end(&entry.shared, Timestamp::from_micros(heartbeat.confirmed_until) + margin)
    }

    /// Returns the heartbeats that are due, each with its time.
    pub fn take_heartbeats(&mut self, now: Timestamp) -> Vec<(Timestamp, Heartbeat)> {
        let mut ids = std::mem::take(&mut self.newly_ended);
        if now.since(self.last_heartbeat).max(self.last_heartbeat.since(now)) >= HEARTBEAT_INTERVAL {
            self.last_heartbeat = now;
            ids.extend(self.entries.iter().filter(|(_, entry)| entry.is_local).map(|(&id, _)| id));
        }
        ids.into_iter().filter_map(|id| Some(self.entries.get_mut(&id)?.create_heartbeat(now))).collect()
    }

    /// Returns a heartbeat of every period, and the id of the current period of signalling in the traffic.
    pub fn export(&mut self, now: Timestamp) -> (Vec<(Timestamp, Heartbeat)>, Option<u64>) {
        let heartbeats = self.entries.values_mut().map(|entry| entry.create_heartbeat(now)).collect();
        (heartbeats, self.mirror.as_ref().map(|period| period.id))
    }

    /// Makes another process's period the current one of signalling in the traffic.
    pub fn continue_mirror(&mut self, id: u64) {
        let entry = self.intern_entry(id, Timestamp::ZERO);
        entry.is_local = true;
        self.mirror = Some(entry.shared.clone());
    }

    /// Removes the periods that are no longer needed, and returns the id and last heartbeat time of each.
    pub fn purge(&mut self, now: Timestamp) -> Vec<(u64, Timestamp)> {
        let is_unused = |entry: &Entry| {
            !entry.is_local && Arc::strong_count(&entry.shared) == 1 && entry.heartbeat_time + UNUSED_RETENTION < now
        };
        self.entries.extract_if(|_, entry| is_unused(entry)).map(|(id, entry)| (id, entry.heartbeat_time)).collect()
    }

    pub fn count_unconfirmed(&self, now: Timestamp) -> u64 {
        let lapsed = self.entries.values().filter(|entry| !self.is_live(&entry.shared, now));
        lapsed.map(|entry| entry.shared.session_count.load(Relaxed)).sum()
    }
}

/// Returns the earlier of the old and the new end, or the maximum if they are equal.
fn move_end(period: &ObservationPeriod, end: Timestamp) -> Timestamp {
    let old = period.confirmed_until.load();
    period.confirmed_until.store(end);
    if old == end { Timestamp::MAX } else { old.min(end) }
}
