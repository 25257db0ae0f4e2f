//! The ranges of sequence numbers that TCP flows have skipped, until a segment or an acknowledgement explains them.

use std::collections::BTreeMap;
use std::ops::Range;

use tapline_net::Side;

use super::round_trip::ShortTime;
use crate::clock::{Tick, Ticks};
use crate::flow::FlowId;
use crate::limits::{HOLE_TIMEOUT, MAX_HOLES, REORDER_WINDOW};

/// A hole with the unused capacity of its list, and a list's share of the map.
const BYTES_PER_HOLE: usize = 2 * size_of::<Hole>();
const BYTES_PER_LIST: usize = 2 * size_of::<(HoleKey, Vec<Hole>)>() + 4 * size_of::<Hole>();

/// A flow and a sender.
pub(super) type HoleKey = (FlowId, Side);

/// Compares sequence numbers modulo 2^32.
#[inline(always)]
pub(super) fn is_after(number: u32, other: u32) -> bool {
    number.wrapping_sub(other).cast_signed() > 0
}

#[derive(Clone, Copy)]
pub(super) struct Hole {
    pub start: u32,
    pub end: u32,
    pub opened_time: ShortTime,
    pub opened_tick: Tick,
    /// A duplicate acknowledgement showed that the receiver lacks these bytes too.
    pub is_reported: bool,
    /// It has been counted as a gap, when another part of it was filled.
    pub is_counted: bool,
}

impl Hole {
    fn is_expired(&self, acknowledged: u32, now: Tick) -> bool {
        // An acknowledgement can overtake its data between a mirror and the worker.
        let timeout: Ticks = if is_after(self.end, acknowledged) { HOLE_TIMEOUT } else { REORDER_WINDOW };
        now.since(self.opened_tick) > timeout
    }
}

/// Each list is in sequence order, and is not empty.
pub(super) struct HoleTable {
    lists: BTreeMap<HoleKey, Vec<Hole>>,
    hole_count: usize,
    max_memory_bytes: usize,
}

impl HoleTable {
    pub fn new(max_memory_bytes: usize) -> Self {
        Self { lists: BTreeMap::new(), hole_count: 0, max_memory_bytes }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.hole_count * BYTES_PER_HOLE + self.lists.len() * BYTES_PER_LIST >= self.max_memory_bytes
    }

    /// Appends `hole`, and returns the oldest one if that had to be evicted.
    pub fn insert(&mut self, key: HoleKey, hole: Hole) -> Option<Hole> {
        let list = self.lists.entry(key).or_default();
        let evicted = (list.len() >= MAX_HOLES).then(|| list.remove(0));
        list.push(hole);
        self.hole_count += usize::from(evicted.is_none());
        evicted
    }

    /// Marks the hole that contains the number of a duplicate acknowledgement. Returns false if `key` has no holes.
    pub fn mark_reported(&mut self, key: HoleKey, acknowledged: u32) -> bool {
        let Some(list) = self.lists.get_mut(&key) else { return false };
        let index = list.partition_point(|hole| !is_after(hole.end, acknowledged));
        if let Some(hole) = list.get_mut(index).filter(|hole| !is_after(hole.start, acknowledged)) {
            hole.is_reported = true;
        }
        true
    }

    /// Passes each hole that `segment` overlaps to `visit`, and removes the overlap. Returns whether there was any.
    pub fn fill(&mut self, key: HoleKey, segment: Range<u32>, mut visit: impl FnMut(&mut Hole)) -> bool {
        let is_table_full = self.is_full();
        let Some(list) = self.lists.get_mut(&key) else { return false };
        let first = list.partition_point(|hole| !is_after(hole.end, segment.start));
        let overlap_count = list[first..].iter().take_while(|hole| is_after(segment.end, hole.start)).count();
        let (old_len, overlapped) = (list.len(), first..first + overlap_count);
        if overlapped.is_empty() {
            return false;
        }
        list[overlapped.clone()].iter_mut().for_each(&mut visit);
        let head = Hole { end: segment.start, ..list[first] };
        let tail = Hole { start: segment.end, ..list[overlapped.end - 1] };
        let [head, tail] = [head, tail].map(|hole| is_after(hole.end, hole.start).then_some(hole));
        // At a limit, a hole that would be split in two is left as it is.
        if head.is_none() || tail.is_none() || old_len < MAX_HOLES && !is_table_full {
            list.splice(overlapped, head.into_iter().chain(tail));
        }
        self.hole_count = self.hole_count + list.len() - old_len;
        if list.is_empty() {
            self.lists.remove(&key);
        }
        true
    }

    pub fn remove(&mut self, key: HoleKey) -> Vec<Hole> {
        let list = self.lists.remove(&key).unwrap_or_default();
        self.hole_count -= list.len();
        list
    }

    /// Removes the holes that have timed out, or that the receiver has acknowledged.
    pub fn purge(&mut self, now: Tick, get_acknowledged: impl Fn(HoleKey) -> u32) {
        self.hole_count = 0;
        self.lists.retain(|&key, list| {
            let acknowledged = get_acknowledged(key);
            list.retain(|hole| !hole.is_expired(acknowledged, now));
            list.shrink_to(2 * list.len());
            self.hole_count += list.len();
            !list.is_empty()
        });
    }
}
