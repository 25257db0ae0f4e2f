//! The rings that an AF_XDP socket shares with the kernel (Documentation/networking/af_xdp.rst).
//!
//! All of a ring's state is in the shared mapping, so another process that maps it continues at the same entry.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::host::sys::{self, SharedMapping};

/// Which of a socket's rings, with entries of type `T`.
pub(super) struct RingType<T> {
    size_option: i32,
    mapping_offset: u64,
    select_offsets: fn(libc::xdp_mmap_offsets) -> libc::xdp_ring_offset,
    entry: PhantomData<T>,
}

pub(super) const RECEIVE: RingType<libc::xdp_desc> =
    RingType::new(libc::XDP_RX_RING, libc::XDP_PGOFF_RX_RING as u64, |offsets| offsets.rx);
pub(super) const TRANSMIT: RingType<libc::xdp_desc> =
    RingType::new(libc::XDP_TX_RING, libc::XDP_PGOFF_TX_RING as u64, |offsets| offsets.tx);
pub(super) const FILL: RingType<u64> =
    RingType::new(libc::XDP_UMEM_FILL_RING, libc::XDP_UMEM_PGOFF_FILL_RING, |offsets| offsets.fr);
pub(super) const COMPLETION: RingType<u64> =
    RingType::new(libc::XDP_UMEM_COMPLETION_RING, libc::XDP_UMEM_PGOFF_COMPLETION_RING, |offsets| offsets.cr);

impl<T> RingType<T> {
    const fn new(
        size_option: i32,
        mapping_offset: u64,
        select_offsets: fn(libc::xdp_mmap_offsets) -> libc::xdp_ring_offset,
    ) -> Self {
        Self { size_option, mapping_offset, select_offsets, entry: PhantomData }
    }

    /// Creates the ring on an unbound socket. `size` is a power of two.
    pub fn create(self, socket: &OwnedFd, size: u32) -> io::Result<DescriptorRing<T>> {
        sys::set_option(socket, libc::SOL_XDP, self.size_option, &size)?;
        self.map(socket, size)
    }

    /// Maps an existing ring. Before Linux 6.4, this fails with `EBUSY` once the socket is bound.
    pub fn map(self, socket: &OwnedFd, size: u32) -> io::Result<DescriptorRing<T>> {
        if !size.is_power_of_two() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let offsets = (self.select_offsets)(sys::get_option(socket, libc::SOL_XDP, libc::XDP_MMAP_OFFSETS)?);
        let length = offsets.desc as usize + size as usize * size_of::<T>();
        let mapping = SharedMapping::with_offset(socket.as_fd(), self.mapping_offset, length)?;
        Ok(DescriptorRing { mapping, offsets, size, entry: PhantomData })
    }
}

/// A ring with one producer and one consumer, of which the kernel is one.
pub(super) struct DescriptorRing<T> {
    mapping: SharedMapping,
    offsets: libc::xdp_ring_offset,
    pub size: u32,
    entry: PhantomData<T>,
}

impl<T: Copy> DescriptorRing<T> {
    #[inline]
    fn get_word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's offsets are those of aligned words in the mapping, which both sides access atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.as_ptr().add(offset as usize).cast()) }
    }

    #[inline]
    fn get_entry(&self, index: u32) -> *mut T {
        let entries = self.mapping.as_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>();
        entries.wrapping_add((index & (self.size - 1)) as usize)
    }

    /// Returns the number of entries that have been produced and not consumed.
    #[inline]
    pub fn count_entries(&self) -> u32 {
        let consumer_index = self.get_word(self.offsets.consumer).load(Relaxed);
        self.get_word(self.offsets.producer).load(Acquire).wrapping_sub(consumer_index)
    }

    /// Removes up to `max_count` entries, and appends them to `entries`. Only one thread may consume.
    #[inline]
    pub fn consume(&self, entries: &mut Vec<T>, max_count: usize) -> usize {
        let count = self.count_entries().min(max_count as u32);
        if count > 0 {
            let consumer = self.get_word(self.offsets.consumer);
            let first_index = consumer.load(Relaxed);
            // SAFETY: the entries are in the mapping, and the kernel does not change them until they are consumed.
            entries.extend((0..count).map(|offset| unsafe { self.get_entry(first_index.wrapping_add(offset)).read() }));
            consumer.store(first_index.wrapping_add(count), Release);
        }
        count as usize
    }

    /// Appends `entries`. The ring must have a slot for every buffer of its pool, so that it cannot be full.
    #[inline]
    pub fn produce(&mut self, entries: impl IntoIterator<Item = T>) {
        let producer = self.get_word(self.offsets.producer);
        let mut index = producer.load(Relaxed);
        for entry in entries {
            // SAFETY: the slot is in the mapping, and the kernel does not read it until the index is stored.
            unsafe { self.get_entry(index).write(entry) };
            index = index.wrapping_add(1);
        }
        producer.store(index, Release);
    }

    pub fn needs_wakeup(&self) -> bool {
        self.get_word(self.offsets.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}
