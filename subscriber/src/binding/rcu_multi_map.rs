//! A multimap by hash, with one writer and any number of lock-free readers (read-copy-update).
//!
//! Items are never moved or copied. What the writer unlinks is freed once every reader that may have seen it has
//! dropped its epoch guard. The map is split into shards so that growing one pauses the writer only briefly.

// A look-up per record cannot afford a lock or a reference count that workers share.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_epoch::{self as epoch, Atomic, Owned};
use crossbeam_queue::SegQueue;
use tapline_net::cache::prefetch;

use super::arena::Arena;

const SHARD_COUNT: usize = 256;
const MIN_SHARD_SIZE: usize = 16;
const VACANT: u64 = 0;
/// The link at the end of a list.
const NIL: u32 = 0;

/// An epoch guard: nothing that was read through it is freed while it lives.
pub struct Guard(epoch::Guard);

impl Guard {
    #[inline]
    pub fn new() -> Self {
        Self(epoch::pin())
    }
}

#[repr(C)]
struct Node<T> {
    /// `None` while the node is on the free list.
    item: UnsafeCell<Option<T>>,
    next: AtomicU32,
}

// SAFETY: the writer changes `item` only while no reader can reach the node.
unsafe impl<T: Send + Sync> Sync for Node<T> {}

/// Linear probing, never more than three quarters full. A slot is a hash above the index of its list's first node, and
/// keeps that hash until the shard is rebuilt.
struct Shard(Box<[AtomicU64]>);

impl Shard {
    /// Returns the slot that has `hash`, or else the vacant one where it belongs, with its value.
    #[inline]
    fn find(&self, hash: u32) -> (&AtomicU64, u64) {
        let mut position = hash as usize;
        loop {
            let slot = &self.0[position & (self.0.len() - 1)];
            let value = slot.load(Acquire);
            if (value >> 32) as u32 == hash || value == VACANT {
                return (slot, value);
            }
            position += 1;
        }
    }
}

#[inline]
fn split_hash(hash: u64) -> (usize, u32) {
    ((hash >> (64 - SHARD_COUNT.ilog2())) as usize, hash as u32 | 1 << 31)
}

#[inline]
fn pack_slot(hash: u32, head: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(head)
}

pub struct RcuMultiMap<T> {
    shards: [Atomic<Shard>; SHARD_COUNT],
    nodes: Arena<Node<T>>,
}

impl<T> RcuMultiMap<T> {
    #[inline]
    pub fn read<'a>(&'a self, guard: &'a Guard) -> Reader<'a, T> {
        Reader { map: self, guard: &guard.0 }
    }
}

impl<T> Drop for RcuMultiMap<T> {
    fn drop(&mut self) {
        for shard in &mut self.shards {
            // SAFETY: `&mut self` shows that no reader is left, and the current shard has no other owner.
            drop(unsafe { std::mem::take(shard).try_into_owned() });
        }
    }
}

/// Access to the map for a lifetime in which nothing reachable is freed: that of a guard, or of a borrow of the writer.
pub struct Reader<'a, T> {
    map: &'a RcuMultiMap<T>,
    guard: &'a epoch::Guard,
}

impl<'a, T> Reader<'a, T> {
    #[inline]
    fn get_shard(&self, index: usize) -> Option<&'a Shard> {
        // SAFETY: the writer destroys a shard only through `defer_destroy`, in a method that takes `&mut self`.
        unsafe { self.map.shards[index].load(Acquire, self.guard).as_ref() }
    }

    #[inline]
    fn find_head(&self, hash: u64) -> u32 {
        let (shard, hash) = split_hash(hash);
        self.get_shard(shard).map_or(NIL, |shard| shard.find(hash).1 as u32)
    }

    /// `link` is the value of a slot or of a node's `next`.
    #[inline]
    fn get_node(&self, link: u32) -> Option<&'a Node<T>> {
        // SAFETY: a link is `NIL` or an index from the arena, which was published with release ordering.
        (link != NIL).then(|| unsafe { self.map.nodes.get(link) })
    }

    /// Prefetches the slot where a search for `hash` begins.
    #[inline]
    pub fn prefetch_slot(&self, hash: u64) {
        let (shard, hash) = split_hash(hash);
        if let Some(Shard(slots)) = self.get_shard(shard) {
            prefetch(&slots[hash as usize & (slots.len() - 1)]);
        }
    }

    /// Prefetches the newest item under `hash`.
    #[inline]
    pub fn prefetch_item(&self, hash: u64) {
        if let Some(node) = self.get_node(self.find_head(hash)) {
            // A node may lie across two lines.
            prefetch(&node.item);
            prefetch(&node.next);
        }
    }

    /// Yields the items added under `hash`, newest first, and those of any colliding hash.
    #[inline]
    pub fn get(self, hash: u64) -> impl Iterator<Item = &'a T> {
        let mut link = self.find_head(hash);
        std::iter::from_fn(move || {
            let node = self.get_node(link)?;
            link = node.next.load(Acquire);
            // SAFETY: the node was linked during `'a`, so the writer does not change its item before `'a` ends.
            unsafe { &*node.item.get() }.as_ref()
        })
    }
}

/// The only handle that can change the lists.
pub struct Writer<T> {
    map: Arc<RcuMultiMap<T>>,
    occupied_counts: Box<[usize; SHARD_COUNT]>,
    /// Nodes that were unlinked since the last call of `reclaim`.
    unlinked: Vec<u32>,
    /// The collector puts each batch of unlinked nodes here once no reader can reach them.
    unreachable: Arc<SegQueue<Vec<u32>>>,
    deferred_batch_count: usize,
    free_list: Vec<u32>,
}

/// # Safety
///
/// Only the writer may call it, and it must not free anything while it uses the result.
#[inline]
unsafe fn read_unpinned<T>(map: &RcuMultiMap<T>) -> Reader<'_, T> {
    // SAFETY: the guard is used only to load shards, which no other thread destroys.
    Reader { map, guard: unsafe { epoch::unprotected() } }
}

impl<T: Send + Sync + 'static> Writer<T> {
    pub fn new() -> Self {
        Self {
            map: Arc::new(RcuMultiMap { shards: std::array::from_fn(|_| Atomic::null()), nodes: Arena::new() }),
            occupied_counts: Box::new([0; SHARD_COUNT]),
            unlinked: Vec::new(),
            unreachable: Arc::default(),
            deferred_batch_count: 0,
            free_list: Vec::new(),
        }
    }

    pub fn map(&self) -> &Arc<RcuMultiMap<T>> {
        &self.map
    }

    /// The writer reads without a guard, since pinning one is a memory fence.
    #[inline]
    pub fn read(&self) -> Reader<'_, T> {
        // SAFETY: every method that frees takes `&mut self`.
        unsafe { read_unpinned(&self.map) }
    }

    #[inline]
    pub fn push(&mut self, hash: u64, item: T) {
        let (index, hash) = split_hash(hash);
        if self.read().get_shard(index).is_none_or(|shard| self.occupied_counts[index] >= shard.0.len() / 4 * 3) {
            self.rebuild_shard(index);
        }
        // SAFETY: the rest of this method frees nothing.
        let shard = unsafe { read_unpinned(&self.map) }.get_shard(index).expect("the shard has been built");
        let (slot, value) = shard.find(hash);
        let head = match self.free_list.pop() {
            // SAFETY: `reclaim` lists only nodes of the arena that no reader can reach.
            Some(free) => unsafe {
                let node = self.map.nodes.get(free);
                *node.item.get() = Some(item);
                node.next.store(value as u32, Relaxed);
                free
            },
            // SAFETY: only the writer pushes, and `&mut self` excludes another call.
            None => unsafe { self.map.nodes.push(Node { item: Some(item).into(), next: (value as u32).into() }) },
        };
        slot.store(pack_slot(hash, head), Release);
        self.occupied_counts[index] += usize::from(value == VACANT);
    }

    pub fn retain(&mut self, hash: u64, mut keep: impl FnMut(&T) -> bool) {
        // SAFETY: this method frees nothing.
        let reader = unsafe { read_unpinned(&self.map) };
        let (index, hash) = split_hash(hash);
        let Some((slot, value)) = reader.get_shard(index).map(|shard| shard.find(hash)) else { return };
        let (mut link, mut previous) = (value as u32, None);
        while let Some(node) = reader.get_node(link) {
            let next = node.next.load(Relaxed);
            // SAFETY: only the writer changes an item.
            if unsafe { &*node.item.get() }.as_ref().is_some_and(&mut keep) {
                previous = Some(node);
            } else {
                match previous {
                    Some(previous) => previous.next.store(next, Release),
                    None => slot.store(pack_slot(hash, next), Release),
                }
                self.unlinked.push(link);
            }
            link = next;
        }
    }

    /// Drops the unlinked items that no reader can reach any more, and makes their nodes reusable. Call it periodically.
    pub fn reclaim(&mut self) {
        if !self.unlinked.is_empty() {
            let (batch, unreachable) = (Box::new(std::mem::take(&mut self.unlinked)), self.unreachable.clone());
            epoch::pin().defer(move || unreachable.push(*batch));
            self.deferred_batch_count += 1;
        }
        if self.deferred_batch_count > 0 {
            epoch::pin().flush();
        }
        while let Some(batch) = self.unreachable.pop() {
            // SAFETY: every reader that was pinned when these nodes were unlinked has since dropped its guard.
            batch.iter().for_each(|&node| unsafe { *self.map.nodes.get(node).item.get() = None });
            self.free_list.extend(batch);
            self.deferred_batch_count -= 1;
        }
    }

    /// Replaces a shard by one with spare capacity and without the slots of empty lists.
    #[cold]
    fn rebuild_shard(&mut self, index: usize) {
        let old_slots = self.read().get_shard(index).map_or(&[][..], |shard| &shard.0);
        let lists = old_slots.iter().map(|slot| slot.load(Relaxed)).filter(|&value| value as u32 != NIL);
        let list_count = lists.clone().count();
        let size = (list_count * 3 / 2).next_power_of_two().max(MIN_SHARD_SIZE);
        let shard = Shard((0..size).map(|_| AtomicU64::new(VACANT)).collect());
        lists.for_each(|value| shard.find((value >> 32) as u32).0.store(value, Relaxed));
        self.occupied_counts[index] = list_count;
        let guard = epoch::pin();
        let old = self.map.shards[index].swap(Owned::new(shard), Release, &guard);
        if !old.is_null() {
            // SAFETY: the one writer has just unlinked it, so only readers that are pinned now can reach it.
            unsafe { guard.defer_destroy(old) };
            guard.flush();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    fn hash(key: u64) -> u64 {
        key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[test]
    fn reader_finds_retained_items_during_inserts_and_removals() {
        let mut writer = Writer::new();
        (0..100).for_each(|key| writer.push(hash(key), Box::new(key)));
        let (map, done) = (writer.map().clone(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    let guard = Guard::new();
                    assert!((0..100).all(|key| map.read(&guard).get(hash(key)).any(|item| **item == key)));
                }
            });
            for key in 100..40_000 {
                writer.reclaim();
                writer.push(hash(key), Box::new(key));
                writer.push(hash(key % 100), Box::new(key));
                writer.retain(hash((key + 50) % 100), |item| **item < 100);
                writer.retain(hash(key / 2), |item| **item < 100);
            }
            done.store(true, Relaxed);
        });
        let guard = Guard::new();
        assert_eq!(map.read(&guard).get(hash(19_999)).count(), 0);
        assert!((20_000..40_000).all(|key| map.read(&guard).get(hash(key)).count() == 1));
    }

    #[test]
    fn unlinked_item_outlives_its_reader_and_is_then_dropped() {
        let (mut writer, item) = (Writer::new(), Arc::new(()));
        writer.push(hash(1), item.clone());
        let guard = Guard::new();
        writer.retain(hash(1), |_| false);
        (0..100).for_each(|_| writer.reclaim());
        assert_eq!(Arc::strong_count(&item), 2);
        drop(guard);
        // Other tests' threads may hold the global epoch back.
        let start = std::time::Instant::now();
        while Arc::strong_count(&item) > 1 && start.elapsed().as_secs() < 60 {
            writer.reclaim();
            std::thread::yield_now();
        }
        assert_eq!(Arc::strong_count(&item), 1);
        writer.push(hash(2), item.clone());
        assert!(writer.free_list.is_empty());
        drop(writer);
        assert_eq!(Arc::strong_count(&item), 1);
    }
}
