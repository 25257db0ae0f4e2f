//! Loads what a batch of updates will read, so that their cache misses overlap. It changes no result.

use arrayvec::ArrayVec;

use super::SessionTable;
use super::nas::NasKey;
use super::store::Slot;
use crate::AddressAssignment;
use crate::update::{Event, SessionUpdate};

/// How many messages to prefetch together: enough to hide the latency of memory, and few enough for the L1 cache.
pub(crate) const PREFETCH_BATCH_SIZE: usize = 16;

/// Each step follows one pointer for the whole batch, and prefetches its target.
pub(crate) struct Prefetcher<'a> {
    table: &'a SessionTable,
    /// The hash of each session that should exist, and whether the update changes its bindings.
    sessions: ArrayVec<(u32, bool), PREFETCH_BATCH_SIZE>,
    binding_hashes: ArrayVec<u64, { 4 * PREFETCH_BATCH_SIZE }>,
}

/// What a message is expected to do to its session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Open,
    Refresh,
    /// It ends the session's bindings, and may create new ones.
    Rebind,
}

impl<'a> Prefetcher<'a> {
    pub fn new(table: &'a SessionTable) -> Self {
        Self { table, sessions: ArrayVec::new(), binding_hashes: ArrayVec::new() }
    }

    /// Also saves in `update` the result of looking up its NAS.
    #[inline]
    pub fn add_update(&mut self, update: &mut SessionUpdate) {
        update.nas_index = self.table.nas_table.find_entry(&NasKey::of_update(update));
        let effect = match update.event {
            Event::Start => Effect::Open,
            Event::Interim => Effect::Refresh,
            Event::Stop | Event::Restart => Effect::Rebind,
        };
        update.nas_index.into_iter().for_each(|nas| self.add_key(nas, update.session_id(), effect));
        match update.replica() {
            Some(replica) => replica.leases.iter().for_each(|lease| self.add_assignment(lease.assignment)),
            None if effect == Effect::Open => {
                update.assignments.iter().for_each(|&assignment| self.add_assignment(assignment))
            }
            None => {}
        }
    }

    /// For a message that is only half of an update.
    pub fn add_session(&mut self, nas: &NasKey, session_id: &str, effect: Effect) {
        self.table.nas_table.find_entry(nas).into_iter().for_each(|nas| self.add_key(nas, session_id, effect));
    }

    #[inline]
    fn add_key(&mut self, nas: u32, session_id: &str, effect: Effect) {
        let hash = self.table.store.prefetch_index(nas, session_id.as_bytes());
        if effect != Effect::Open {
            _ = self.sessions.try_push((hash, effect == Effect::Rebind));
        }
    }

    #[inline]
    pub fn add_assignment(&mut self, assignment: AddressAssignment) {
        _ = self.binding_hashes.try_push(self.table.bindings.prefetch_slot(assignment));
    }

    pub fn finish(self) {
        let store = &self.table.store;
        let slots: ArrayVec<(Slot, bool), PREFETCH_BATCH_SIZE> = (self.sessions.iter())
            .filter_map(|&(hash, is_rebound)| Some((store.prefetch_session(hash)?, is_rebound)))
            .collect();
        self.finish_with_slots(slots);
    }

    /// Prefetches the snapshots of the first sessions in `slots`, and the bindings of those that are marked as rebound.
    pub(super) fn finish_with_slots(mut self, slots: impl IntoIterator<Item = (Slot, bool)>) {
        let SessionTable { store, bindings, .. } = self.table;
        for (slot, is_rebound) in slots.into_iter().take(PREFETCH_BATCH_SIZE) {
            store[slot].snapshot.prefetch();
            if is_rebound {
                store[slot].leases.unpack().iter().for_each(|lease| self.add_assignment(lease.assignment));
            }
        }
        self.binding_hashes.iter().for_each(|&hash| bindings.prefetch_binding(hash));
    }
}
