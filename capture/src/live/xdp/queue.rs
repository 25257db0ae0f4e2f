//! The sockets of an interface's receive queues: opening them, or mapping those of a predecessor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::thread;

use super::descriptor_ring::{COMPLETION, DescriptorRing, FILL, RECEIVE};
use super::layout::Layout;
use super::socket::{self, ALLOCATE_ACTION, BufferPool, ZeroCopy};
use crate::error::{Context, Error};
use crate::host::Interface;

/// The kernel requires a completion ring, although nothing is sent.
const COMPLETION_RING_SIZE: u32 = 64;

/// Opening and closing queues take at most this many threads.
const MAX_THREAD_COUNT: usize = 64;

pub(super) struct ReceiveSocket {
    pub descriptor: OwnedFd,
    pub ring: DescriptorRing<libc::xdp_desc>,
}

pub(super) struct Queue {
    pub pool: BufferPool,
    pub fill_ring: Mutex<DescriptorRing<u64>>,
    /// The bulk sockets, and then any signalling socket.
    pub sockets: Vec<ReceiveSocket>,
}

/// All queues of an interface.
#[derive(Default)]
pub(super) struct QueueSet {
    pub queues: Vec<Queue>,
}

/// What every queue of an interface turned out to support.
#[derive(Clone, Copy)]
pub(super) struct QueueFeatures {
    pub is_zero_copy: bool,
    pub has_huge_pages: bool,
}

impl Queue {
    fn open(
        interface: &Interface,
        index: u32,
        layout: &Layout,
        ring_sizes: &[u32],
        zero_copy: ZeroCopy,
    ) -> Result<(Self, QueueFeatures), Error> {
        let name = &interface.name;
        let create_socket = |&ring_size| {
            let descriptor = socket::open_socket(name)?;
            let ring = RECEIVE.create(&descriptor, ring_size).context(ALLOCATE_ACTION, name)?;
            Ok(ReceiveSocket { descriptor, ring })
        };
        let sockets = ring_sizes.iter().map(create_socket).collect::<Result<Vec<_>, Error>>()?;
        let first = &sockets[0].descriptor;
        let (pool, has_huge_pages) = BufferPool::create(first, layout.pool).context(ALLOCATE_ACTION, name)?;
        COMPLETION.create(first, COMPLETION_RING_SIZE).context(ALLOCATE_ACTION, name)?;
        let mut fill_ring = FILL.create(first, layout.pool.ring_size()).context(ALLOCATE_ACTION, name)?;
        fill_ring.produce(pool.list_addresses());
        let is_zero_copy = pool.bind_first(first, interface, index, zero_copy)?;
        sockets[1..].iter().try_for_each(|other| socket::bind_shared(&other.descriptor, first, interface, index))?;
        Ok((Self { pool, fill_ring: Mutex::new(fill_ring), sockets }, QueueFeatures { is_zero_copy, has_huge_pages }))
    }

    fn inherit(descriptors: Vec<OwnedFd>, layout: &Layout, ring_sizes: &[u32]) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let file = descriptors.next().ok_or(io::ErrorKind::InvalidData)?;
        let map_socket =
            |(descriptor, &ring_size)| Ok(ReceiveSocket { ring: RECEIVE.map(&descriptor, ring_size)?, descriptor });
        let sockets = descriptors.zip(ring_sizes).map(map_socket).collect::<io::Result<Vec<_>>>()?;
        if sockets.len() != ring_sizes.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let fill_ring = Mutex::new(FILL.map(&sockets[0].descriptor, layout.pool.ring_size())?);
        Ok(Self { pool: BufferPool::map(file, layout.pool)?, fill_ring, sockets })
    }
}

impl QueueSet {
    /// Opens each queue with a socket for each of `ring_sizes`. Zeroing the pools takes longest, so it is parallel.
    pub fn open(
        interface: &Interface,
        layout: &Layout,
        ring_sizes: &[u32],
        zero_copy: ZeroCopy,
    ) -> Result<(Self, QueueFeatures), Error> {
        let thread_count = thread::available_parallelism().map_or(1, usize::from);
        let open_queue = |index| Queue::open(interface, index, layout, ring_sizes, zero_copy);
        let (mut set, mut result) = (Self::default(), Ok(QueueFeatures { is_zero_copy: true, has_huge_pages: true }));
        for opened in map_in_parallel((0..layout.queue_count).collect(), thread_count, open_queue) {
            let features = opened.map(|(queue, features)| {
                set.queues.push(queue);
                features
            });
            result = result.and_then(|all| {
                features.map(|one| QueueFeatures {
                    is_zero_copy: all.is_zero_copy && one.is_zero_copy,
                    has_huge_pages: all.has_huge_pages && one.has_huge_pages,
                })
            });
        }
        Ok((set, result?))
    }

    /// Takes the descriptors of [`Self::list_descriptors`] from `descriptors`, even if it fails.
    pub fn inherit(
        descriptors: &mut impl Iterator<Item = OwnedFd>,
        layout: &Layout,
        ring_sizes: &[u32],
    ) -> io::Result<Self> {
        let by_queue: Vec<Vec<_>> =
            (0..layout.queue_count).map(|_| descriptors.take(1 + ring_sizes.len()).collect()).collect();
        let queues = by_queue.into_iter().map(|descriptors| Queue::inherit(descriptors, layout, ring_sizes));
        Ok(Self { queues: queues.collect::<io::Result<_>>()? })
    }

    pub fn list_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().flat_map(|queue| {
            [queue.pool.file.as_fd()].into_iter().chain(queue.sockets.iter().map(|socket| socket.descriptor.as_fd()))
        })
    }
}

impl Drop for QueueSet {
    /// Closing a socket waits for an RCU grace period, which concurrent calls share.
    fn drop(&mut self) {
        map_in_parallel(std::mem::take(&mut self.queues), MAX_THREAD_COUNT, drop);
    }
}

/// Returns the results in the order of `items`.
fn map_in_parallel<T: Send, R: Send>(mut items: Vec<T>, thread_count: usize, map: impl Fn(T) -> R + Sync) -> Vec<R> {
    let chunk_length = items.len().div_ceil(thread_count.min(MAX_THREAD_COUNT));
    thread::scope(|scope| {
        let mut threads = Vec::new();
        while !items.is_empty() {
            let chunk: Vec<_> = items.drain(..chunk_length.min(items.len())).collect();
            threads.push(scope.spawn(|| chunk.into_iter().map(&map).collect::<Vec<_>>()));
        }
        threads.into_iter().flat_map(|thread| thread.join().expect("`map` does not panic")).collect()
    })
}
