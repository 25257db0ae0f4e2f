//! Items at fixed addresses, named by 32-bit indexes. One thread appends while others read.

// Initializing a chunk in advance would make all of its pages resident.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

/// Chunk `n` holds the indexes from `2^n` to `2^(n + 1) - 1`. The smallest chunks are not used.
const FIRST_INDEX: u32 = 64;

pub(super) struct Arena<T> {
    chunks: [AtomicPtr<T>; u32::BITS as usize],
    next_index: AtomicU32,
    items: PhantomData<T>,
}

#[inline]
fn split_index(index: u32) -> (usize, usize) {
    let chunk = (index | 1).ilog2();
    (chunk as usize, (index ^ 1 << chunk) as usize)
}

impl<T> Arena<T> {
    pub fn new() -> Self {
        Self { chunks: Default::default(), next_index: AtomicU32::new(FIRST_INDEX), items: PhantomData }
    }

    /// # Safety
    ///
    /// A call of [`Self::push`] that happened before must have returned `index`.
    #[inline]
    pub unsafe fn get(&self, index: u32) -> &T {
        let (chunk, offset) = split_index(index);
        // SAFETY: `push` allocated the chunk and initialized the item, and only `drop` frees it.
        unsafe { &*self.chunks[chunk].load(Acquire).add(offset) }
    }

    /// Returns the item's index, which is never zero.
    ///
    /// # Safety
    ///
    /// No other call of `push` may run at the same time.
    #[inline]
    pub unsafe fn push(&self, item: T) -> u32 {
        let index = self.next_index.load(Relaxed);
        let next_index = index.checked_add(1).expect("an arena holds fewer than 2^32 items");
        let (chunk, offset) = split_index(index);
        if offset == 0 {
            self.chunks[chunk].store(Box::into_raw(Box::<[T]>::new_uninit_slice(1 << chunk)).cast(), Release);
        }
        // SAFETY: `offset` is within the chunk, and nothing refers to an item before its index is returned.
        unsafe { self.chunks[chunk].load(Relaxed).add(offset).write(item) };
        self.next_index.store(next_index, Relaxed);
        index
    }
}

impl<T> Drop for Arena<T> {
    fn drop(&mut self) {
        for index in FIRST_INDEX..*self.next_index.get_mut() {
            let (chunk, offset) = split_index(index);
            // SAFETY: `push` initialized each of these items, and `&mut self` excludes readers.
            unsafe { self.chunks[chunk].get_mut().add(offset).drop_in_place() };
        }
        let chunks = self.chunks.iter_mut().map(|start| start.get_mut().cast::<MaybeUninit<T>>());
        for (chunk, start) in chunks.enumerate().filter(|(_, start)| !start.is_null()) {
            // SAFETY: `push` made the pointer from a box of this length.
            drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, 1 << chunk)) });
        }
    }
}
