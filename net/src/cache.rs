//! Hints to the CPU's cache.

/// Starts loading `item` into the cache.
#[inline(always)]
pub fn prefetch<T>(item: &T) {
    prefetch_lines(item, size_of::<T>().div_ceil(64));
    if align_of::<T>() < size_of::<T>().min(64) {
        // It may extend into one more line.
        prefetch_lines(std::ptr::from_ref(item).wrapping_byte_add(size_of::<T>() - 1), 1);
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch_lines<T>(start: *const T, lines: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..lines {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing that the program can see and cannot fault, and every x86-64 CPU has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.cast::<i8>().wrapping_add(64 * line)) };
    }
}
