//! The storage of inspections, with their timers and memory limit.

use std::collections::VecDeque;

use tapline_net::cache::prefetch_lines;

use super::state::Inspection;
use crate::app::ParserStatus;
use crate::clock::Tick;
use crate::context::ParserContext;
use crate::flow::{Flow, FlowFlag, FlowId, InspectionId};
use crate::limits::{Budget, MAX_CACHED_BYTES, REORDER_WINDOW};

/// The number of inspections compared to select one for eviction.
const EVICTION_SAMPLE_SIZE: usize = 24;

struct Slot {
    inspection: Option<Inspection>,
    flow: FlowId,
    memory_bytes: u32,
    last_used: Tick,
    /// When its timer was set, if it is running.
    timer: Option<Tick>,
}

pub(crate) struct InspectionPool {
    slots: Vec<Slot>,
    free: Vec<InspectionId>,
    /// Oldest first. An entry that differs from its slot's `timer` is stale.
    timers: VecDeque<(InspectionId, Tick)>,
    memory_bytes: usize,
    cursor: usize,
    max_count: usize,
    max_memory_bytes: usize,
}

impl InspectionPool {
    pub fn new(budget: Budget) -> Self {
        let max_count = budget.inspection_bytes() / (size_of::<Slot>() + 40);
        let (slots, max_memory_bytes) = (Vec::with_capacity(max_count + 2), budget.buffer_bytes());
        Self {
            slots,
            free: Vec::new(),
            timers: VecDeque::new(),
            memory_bytes: 0,
            cursor: 0,
            max_count,
            max_memory_bytes,
        }
    }

    /// Whether it is too large to stay in the cache.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.slots.len() * size_of::<Slot>() > MAX_CACHED_BYTES
    }

    #[inline(never)]
    pub fn prefetch(&self, id: InspectionId) {
        // Slots are not aligned to cache lines.
        prefetch_lines(&self.slots[id.index()], size_of::<Slot>().div_ceil(64) + 1);
    }

    /// Prefetches the parser's heap memory. The slot itself should have been prefetched earlier.
    #[inline(never)]
    pub fn prefetch_heap(&self, id: InspectionId) {
        if let Some(Inspection::Stream(_, dispatcher)) = &self.slots[id.index()].inspection {
            dispatcher.prefetch();
        }
    }

    #[inline]
    pub fn get(&mut self, flow: &Flow) -> Option<&mut Inspection> {
        self.slots[flow.inspection?.index()].inspection.as_mut()
    }

    #[inline]
    pub fn begin(&mut self, flow: &mut Flow, context: &ParserContext<'_>, create: impl FnOnce() -> Inspection) {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                inspection: None,
                flow: context.flow,
                memory_bytes: 0,
                last_used: context.now,
                timer: None,
            });
            InspectionId::from_index(self.slots.len() - 1)
        });
        if let Some(&next) = self.free.last() {
            self.prefetch(next);
        }
        let slot = &mut self.slots[id.index()];
        (slot.flow, slot.last_used, flow.inspection) = (context.flow, context.now, Some(id));
        slot.inspection.get_or_insert_with(create);
    }

    /// Call this after any access to a flow's inspection. Frees it if it has ended, else updates its size and timer.
    #[inline]
    pub fn update(&mut self, flow: &mut Flow, now: Tick) {
        let Some(id) = flow.inspection else { return };
        let slot = &mut self.slots[id.index()];
        let Some(inspection) = &mut slot.inspection else { return };
        match inspection.status() {
            ParserStatus::Active => {}
            ParserStatus::Idle => return self.discard(flow, None),
            ParserStatus::Finished => return self.discard(flow, Some(FlowFlag::Done)),
            ParserStatus::Unrecognized => return self.discard(flow, Some(FlowFlag::Desynchronized)),
        }
        let memory_bytes = inspection.memory_bytes();
        self.memory_bytes = self.memory_bytes + memory_bytes - slot.memory_bytes as usize;
        (slot.memory_bytes, slot.last_used) = (memory_bytes as u32, flow.last_seen);
        if slot.timer.is_none()
            && let Some(connection) = inspection.get_timed_connection(flow, now.since(flow.last_seen) > REORDER_WINDOW)
        {
            connection.snapshot_acknowledgements();
            slot.timer = Some(now);
            self.timers.push_back((id, now));
            if self.timers.len() > 2 * self.max_count {
                self.purge_stale_timers(now);
            }
        }
    }

    /// Stale timers normally expire, but not during a flood of packets with one timestamp.
    #[cold]
    fn purge_stale_timers(&mut self, now: Tick) {
        let ids = (0..).map(InspectionId::from_index);
        self.timers.clear();
        self.timers.extend(ids.zip(&self.slots).filter_map(|(id, slot)| Some((id, slot.timer?))));
        self.timers.make_contiguous().sort_unstable_by_key(|&(_, start_tick)| std::cmp::Reverse(now.since(start_tick)));
    }

    /// Emits the pending records of a flow's inspection, frees it, and sets `flag` on the flow.
    #[inline]
    pub fn end(&mut self, flow: &mut Flow, flag: Option<FlowFlag>, context: &mut ParserContext<'_>) {
        if let Some(inspection) = self.get(flow) {
            inspection.flush(context);
            let is_finished = inspection.status() == ParserStatus::Finished;
            self.discard(flow, if is_finished { Some(FlowFlag::Done) } else { flag });
        }
    }

    /// Frees a flow's inspection without emitting its pending records, and returns it.
    pub fn take(&mut self, flow: &mut Flow) -> Option<Inspection> {
        let inspection = self.slots[flow.inspection?.index()].inspection.take();
        self.discard(flow, None);
        inspection
    }

    #[inline]
    fn discard(&mut self, flow: &mut Flow, flag: Option<FlowFlag>) {
        if let Some(id) = flow.inspection.take() {
            let slot = &mut self.slots[id.index()];
            self.memory_bytes -= slot.memory_bytes as usize;
            slot.inspection = None;
            (slot.memory_bytes, slot.timer) = (0, None);
            self.free.push(id);
        }
        if let Some(flag) = flag {
            flow.set_flag(flag);
        }
    }

    /// Returns the next flow whose timer has expired.
    pub fn pop_expired_timer(&mut self, now: Tick) -> Option<FlowId> {
        loop {
            let (id, start_tick) =
                self.timers.pop_front_if(|&mut (_, start_tick)| now.since(start_tick) > REORDER_WINDOW)?;
            let slot = &mut self.slots[id.index()];
            if slot.timer.take_if(|timer| *timer == start_tick).is_some() {
                return Some(slot.flow);
            }
        }
    }

    /// The part of its limits that it has never used for slots, and is not using for buffers.
    #[inline]
    pub fn unused_bytes(&self) -> usize {
        self.max_count.saturating_sub(self.slots.len()) * size_of::<Slot>()
            + self.max_memory_bytes.saturating_sub(self.memory_bytes)
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.memory_bytes > self.max_memory_bytes || self.slots.len() - self.free.len() > self.max_count
    }

    /// Returns the flow with the largest product of memory and idle time among the next few.
    pub fn select_eviction_victim(&mut self, now: Tick) -> Option<FlowId> {
        let is_over_memory = self.memory_bytes > self.max_memory_bytes;
        let (before, after) = self.slots.split_at(self.cursor);
        let occupied = after.iter().chain(before).enumerate().filter(|(_, slot)| slot.inspection.is_some());
        let mut steps = 0;
        let victim =
            occupied.take(EVICTION_SAMPLE_SIZE).inspect(|&(step, _)| steps = step + 1).max_by_key(|(_, slot)| {
                let idle = u64::from(now.since(slot.last_used).0) + 1;
                (if is_over_memory { idle * u64::from(slot.memory_bytes) } else { idle }, slot.memory_bytes)
            });
        let flow = victim?.1.flow;
        self.cursor = (self.cursor + steps) % self.slots.len();
        Some(flow)
    }
}
