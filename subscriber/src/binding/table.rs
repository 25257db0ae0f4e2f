//! The writer's side of the bindings.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use tapline_record::Timestamp;

use super::index::{Binding, BindingIndex, get_first_key, get_keys};
use super::lookup::Subscribers;
use super::rcu_multi_map::Writer;
use super::snapshot::SessionSnapshot;
use crate::Trust;
use crate::assignment::AddressAssignment;

/// How many ended bindings, and how many open ones, are kept under one key. It bounds the cost of a look-up.
const MAX_BINDINGS_PER_KEY: usize = 1024;

pub(crate) struct BindingTable {
    writer: Writer<Binding>,
    index: Arc<BindingIndex>,
    /// The end of each ended binding, with the hash of its key.
    ended: BinaryHeap<Reverse<(Timestamp, u64)>>,
    /// The earliest time whose binding has changed since [`Self::begin_update`].
    earliest_change: Timestamp,
}

impl BindingTable {
    pub fn new(trust: Trust) -> Self {
        let writer = Writer::new();
        let index = Arc::new(BindingIndex::new(writer.map().clone(), trust));
        Self { writer, index, ended: BinaryHeap::new(), earliest_change: Timestamp::MAX }
    }

    pub fn create_reader(&self) -> Subscribers {
        Subscribers(self.index.clone())
    }

    pub fn begin_update(&mut self) {
        self.earliest_change = Timestamp::MAX;
    }

    /// Records that the result of a look-up may have changed from `time` on.
    pub fn record_change(&mut self, time: Timestamp) {
        self.earliest_change = self.earliest_change.min(time);
    }

    /// Whether the current update, which arrived at `arrival`, changed a binding at a time that workers have attributed.
    pub fn is_update_overdue(&self, arrival: Timestamp) -> bool {
        self.earliest_change <= arrival && self.earliest_change < self.latest_lookup()
    }

    pub fn latest_lookup(&self) -> Timestamp {
        self.index.latest_lookup.load()
    }

    /// Discards the time of the latest look-up if it is after `limit`, as for a packet with a corrupt timestamp.
    pub fn limit_latest_lookup(&self, limit: Timestamp) {
        if self.latest_lookup() > limit {
            self.index.latest_lookup.store(Timestamp::ZERO);
        }
    }

    pub fn pop_traffic_event(&self) -> Option<SessionSnapshot> {
        self.index.traffic_events.pop()
    }

    /// Yields every past or present binding on the same network, or on some of the same ports.
    pub fn find_overlapping(&self, assignment: AddressAssignment) -> impl Iterator<Item = &Binding> {
        get_keys(assignment)
            .flat_map(|key| self.index.find_bindings(key, self.writer.read()))
            .filter(move |binding| binding.ports().overlaps(assignment.ports))
    }

    /// Prefetches the slot of an assignment's first key, and returns the hash for [`Self::prefetch_binding`].
    #[inline]
    pub fn prefetch_slot(&self, assignment: AddressAssignment) -> u64 {
        let hash = self.index.hash_key(get_first_key(assignment).0);
        self.writer.read().prefetch_slot(hash);
        hash
    }

    #[inline]
    pub fn prefetch_binding(&self, hash: u64) {
        self.writer.read().prefetch_item(hash);
    }

    /// Inserts an open binding if `assignment` has one key, and that has no past or present binding. Returns whether it did.
    #[inline]
    pub fn insert_if_unused(
        &mut self,
        assignment: AddressAssignment,
        snapshot: &SessionSnapshot,
        start: Timestamp,
    ) -> bool {
        let (key, further_count) = get_first_key(assignment);
        let hash = self.index.hash_key(key);
        if further_count > 0 || self.writer.read().get(hash).next().is_some() {
            return false;
        }
        self.index.register(assignment);
        self.record_change(start);
        self.writer.push(hash, Binding::new(key, assignment.ports, start, Timestamp::MAX, snapshot.clone()));
        self.invalidate(assignment);
        true
    }

    pub fn insert(
        &mut self,
        assignment: AddressAssignment,
        snapshot: &SessionSnapshot,
        start: Timestamp,
        end: Timestamp,
    ) {
        self.index.register(assignment);
        self.record_change(start);
        for key in get_keys(assignment) {
            let (hash, mut counts) = (self.index.hash_key(key), [0; 2]);
            self.writer.retain(hash, |binding| {
                let count = &mut counts[usize::from(binding.end.load() == Timestamp::MAX)];
                *count += 1;
                *count <= MAX_BINDINGS_PER_KEY
            });
            self.writer.push(hash, Binding::new(key, assignment.ports, start, end, snapshot.clone()));
            if end != Timestamp::MAX {
                self.ended.push(Reverse((end, hash)));
            }
        }
        self.invalidate(assignment);
    }

    /// Ends, no later than `time`, the bindings of `assignment` to the session with this serial number.
    pub fn end_binding(&mut self, assignment: AddressAssignment, serial: u64, time: Timestamp) {
        self.end_bindings_where(assignment, time, |binding| binding.snapshot.serial() == serial);
    }

    pub fn end_bindings_where(
        &mut self,
        assignment: AddressAssignment,
        time: Timestamp,
        predicate: impl Fn(&Binding) -> bool,
    ) {
        for key in get_keys(assignment) {
            let hash = self.index.hash_key(key);
            for binding in self.writer.read().get(hash).filter(|binding| binding.has_key(key)) {
                if binding.end.load() > time && binding.ports() == assignment.ports && predicate(binding) {
                    if binding.end().min(binding.snapshot.expiry()) > time {
                        self.earliest_change = self.earliest_change.min(time);
                    }
                    binding.end.store(time);
                    self.ended.push(Reverse((time, hash)));
                }
            }
        }
        self.invalidate(assignment);
    }

    /// Makes workers repeat their look-ups for the flows that `assignment` may cover.
    pub fn invalidate(&self, assignment: AddressAssignment) {
        self.index.invalidate(assignment);
    }

    pub fn invalidate_all(&self) {
        self.index.invalidate_all();
    }

    /// Frees up to `max_count` of the bindings that ended before `horizon`.
    pub fn purge(&mut self, horizon: Timestamp, max_count: usize) {
        self.writer.reclaim();
        for _ in 0..max_count {
            let Some(&Reverse((_, hash))) = self.ended.peek().filter(|next| next.0.0 < horizon) else { return };
            self.ended.pop();
            self.writer.retain(hash, |binding| binding.end.load() >= horizon);
        }
    }
}
