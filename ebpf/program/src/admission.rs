//! Limits the buffers that bulk packets occupy, so that a queue's pool always has some for signalling.
//!
//! The sockets of a queue share one pool, which with many workers is smaller than their rings together. Only one CPU
//! at a time runs a queue's driver, so the `admitted` counters need no atomic addition.

use core::sync::atomic::AtomicU64;

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::maps::{BufferCounters, ProgramDrop};

/// Set by the loader, or zero if the pool is large enough for every ring.
#[unsafe(no_mangle)]
static QUEUE_BUFFER_LIMIT: Global<u32> = Global::new(0);

/// Set by the loader.
#[unsafe(no_mangle)]
static SOCKET_BUFFER_LIMIT: Global<u32> = Global::new(0);

/// Set by the loader: a lower bound on the packet bytes that one buffer holds.
#[unsafe(no_mangle)]
static BUFFER_CAPACITY: Global<u32> = Global::new(1);

/// Indexed like `SOCKETS`, with a queue's total at the index of its signalling socket. Sized by the loader.
#[map]
static BUFFER_COUNTERS: Array<BufferCounters> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn is_enabled() -> bool {
    QUEUE_BUFFER_LIMIT.load() != 0
}

/// Charges a bulk packet of `length` bytes to its socket and its queue, unless either has reached its limit.
#[inline(always)]
pub fn admit_packet(socket_index: u32, total_index: u32, length: u32) -> Result<(), ProgramDrop> {
    let Some(socket) = BUFFER_COUNTERS.get(socket_index) else { return Ok(()) };
    let Some(queue) = BUFFER_COUNTERS.get(total_index) else { return Ok(()) };
    if count_occupied(socket) >= SOCKET_BUFFER_LIMIT.load().into() {
        return Err(ProgramDrop::SocketLimit);
    }
    if count_occupied(queue) >= QUEUE_BUFFER_LIMIT.load().into() {
        return Err(ProgramDrop::QueueLimit);
    }
    let buffer_count = 1 + length.checked_div(BUFFER_CAPACITY.load()).unwrap_or(0);
    // The total is increased first, so that a worker cannot release more than it contains.
    for counters in [queue, socket] {
        // SAFETY: the word is aligned, and only this CPU writes it.
        unsafe {
            counters.admitted.as_ptr().write_volatile(load(&counters.admitted).wrapping_add(buffer_count.into()))
        };
    }
    Ok(())
}

#[inline(always)]
fn count_occupied(counters: &BufferCounters) -> u64 {
    load(&counters.admitted).wrapping_sub(load(&counters.released))
}

/// A volatile load, because Linux 5.10 has no atomic load instruction.
#[inline(always)]
fn load(counter: &AtomicU64) -> u64 {
    // SAFETY: the word is aligned, and its writer replaces it as a unit.
    unsafe { counter.as_ptr().read_volatile() }
}
