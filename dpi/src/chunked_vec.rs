//! A sparse vector of fixed-size chunks, which never reallocates its items and can reuse freed memory.

use std::ops::{Index, IndexMut};

const CHUNK_LEN: usize = 256;

pub(crate) struct ChunkedVec<T> {
    chunks: Vec<Option<Box<[T; CHUNK_LEN]>>>,
    allocated_count: usize,
}

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), allocated_count: 0 }
    }
}

impl<T: Default> ChunkedVec<T> {
    /// Returns the item at `index`, after filling its chunk with default items if it had none.
    #[inline]
    pub fn get_or_allocate(&mut self, index: usize) -> &mut T {
        if self.get(index).is_none() {
            self.allocate_chunk(index / CHUNK_LEN);
        }
        &mut self[index]
    }

    #[cold]
    fn allocate_chunk(&mut self, chunk_index: usize) {
        self.chunks.resize_with(self.chunks.len().max(chunk_index + 1), || None);
        let items: Box<[T]> = std::iter::repeat_with(T::default).take(CHUNK_LEN).collect();
        self.chunks[chunk_index] = items.try_into().ok();
        self.allocated_count += 1;
    }
}

impl<T> ChunkedVec<T> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.chunks.get(index / CHUNK_LEN)?.as_ref()?[index % CHUNK_LEN])
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        Some(&mut self.chunks.get_mut(index / CHUNK_LEN)?.as_mut()?[index % CHUNK_LEN])
    }

    /// No item has this index or a higher one.
    #[inline]
    pub fn end_index(&self) -> usize {
        self.chunks.len() * CHUNK_LEN
    }

    #[inline]
    pub fn allocated_len(&self) -> usize {
        self.allocated_count * CHUNK_LEN
    }
}

impl<T> Index<usize> for ChunkedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the item was allocated")
    }
}

impl<T> IndexMut<usize> for ChunkedVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("the item was allocated")
    }
}
