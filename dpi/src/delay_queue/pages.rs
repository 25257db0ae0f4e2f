//! The queue's pages, and its memory limit.

use std::collections::VecDeque;

use tapline_record::{RecordType, RecordTypes, Timestamp};

use super::flow_events::FlowEvents;
use super::records::PendingRecords;

const PAGE_BYTES: usize = 48 << 10;

/// An interval of the input, numbered by the engine's driver. Records are emitted an epoch at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl Epoch {
    pub(crate) const MAX: Self = Self(u64::MAX);
}

#[derive(Clone, Default)]
pub(crate) struct Page {
    pub epoch: Epoch,
    /// A lower bound on the packet time at which the page was started.
    pub time: Timestamp,
    pub records: PendingRecords,
    pub flow_events: FlowEvents,
}

impl Page {
    #[inline]
    fn size_bytes(&self) -> usize {
        self.records.size_bytes() + self.flow_events.size_bytes()
    }

    /// The size including allocator overhead.
    fn memory_bytes(&self) -> usize {
        self.size_bytes() * 9 / 8 + 2 * size_of::<Self>()
    }
}

pub(crate) struct DelayQueue {
    /// The page being written.
    pub page: Page,
    sealed: VecDeque<Page>,
    memory_bytes: usize,
    max_memory_bytes: usize,
    record_types: RecordTypes,
}

impl DelayQueue {
    pub fn new(max_memory_bytes: usize, record_types: RecordTypes) -> Self {
        Self { page: Page::default(), sealed: VecDeque::new(), memory_bytes: 0, max_memory_bytes, record_types }
    }

    #[inline]
    pub fn is_enabled(&self, record_type: RecordType) -> bool {
        self.record_types.contains(record_type)
    }

    /// The current page's flow events, if `flow` records are enabled.
    #[inline]
    pub fn flow_events(&mut self) -> Option<&mut FlowEvents> {
        self.is_enabled(RecordType::Flow).then_some(&mut self.page.flow_events)
    }

    #[inline]
    pub fn seal_page_if_full(&mut self) {
        if self.page.size_bytes() > PAGE_BYTES {
            self.begin_page(self.page.epoch, self.page.time);
        }
    }

    /// Seals the current page and starts the next.
    pub fn begin_page(&mut self, epoch: Epoch, time: Timestamp) {
        // On an idle link, one empty page a second advances the meters' time.
        let to_seconds = |time: Timestamp| time.micros() / 1_000_000;
        if self.page.size_bytes() > 0 || to_seconds(self.page.time) != to_seconds(time) {
            // A clone has no unused capacity, and the page being written stays in the cache.
            self.memory_bytes += self.page.memory_bytes();
            self.sealed.push_back(self.page.clone());
            self.page.records.clear();
            self.page.flow_events.clear();
        }
        (self.page.epoch, self.page.time) = (epoch, time);
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    #[inline]
    pub fn max_memory_bytes(&self) -> usize {
        self.max_memory_bytes
    }

    /// Pops the oldest sealed page, if its epoch is at most `max_epoch`.
    pub fn pop_page(&mut self, max_epoch: Epoch) -> Option<Page> {
        let page = self.sealed.pop_front_if(|page| page.epoch <= max_epoch)?;
        self.memory_bytes -= page.memory_bytes();
        Some(page)
    }
}
