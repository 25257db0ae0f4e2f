//! The receive ring of one AF_XDP socket.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tapline_ebpf::FrameMetadata;
use tapline_net::LINKTYPE_ETHERNET;
use tapline_net::cache::prefetch_lines;

use super::admission::ReleaseReporter;
use super::queue::{QueueSet, ReceiveSocket};
use crate::Frame;
use crate::host::sys;
use crate::live::clock;
use crate::live::ring::{Occupancy, RawFrame, Ring, RingPosition};

/// Buffers are returned in batches of this size, because a queue's sockets share the fill ring under a lock.
pub(super) const REFILL_BATCH_SIZE: usize = 64;

const BUSY_POLL_MICROSECONDS: i32 = 20;
const WAKEUP_INTERVAL_NS: u64 = 10_000_000;

/// When a fetch that drains the ring runs the driver.
#[derive(Clone, Copy)]
pub(super) enum DriverWakeup {
    Never,
    /// A zero-copy driver may not post its buffers, after a link has come up for example, until it is woken. No packet
    /// arrives to prompt that, and a worker that another port keeps busy never blocks in `ppoll`.
    Periodic,
    BusyPoll,
}

pub(super) struct XdpRing {
    /// Present if the XDP program limits this socket's buffers.
    pub release_reporter: Option<ReleaseReporter>,
    pub wakeup: DriverWakeup,
    last_wakeup_ns: u64,
    queues: Arc<QueueSet>,
    queue_index: usize,
    slot: usize,
    /// The buffers that have been taken from the ring and not yet returned.
    held_buffers: Vec<libc::xdp_desc>,
    /// Contiguous copies of the multi-buffer frames of the last fetch.
    linearized: Vec<u8>,
}

fn is_continued(buffer: &libc::xdp_desc) -> bool {
    buffer.options & libc::XDP_PKT_CONTD != 0
}

impl XdpRing {
    pub fn new(queues: Arc<QueueSet>, queue_index: usize, slot: usize) -> Self {
        Self {
            release_reporter: None,
            wakeup: DriverWakeup::Never,
            last_wakeup_ns: 0,
            queues,
            queue_index,
            slot,
            held_buffers: Vec::with_capacity(2 * REFILL_BATCH_SIZE),
            linearized: Vec::new(),
        }
    }

    fn get_socket(&self) -> &ReceiveSocket {
        &self.queues.queues[self.queue_index].sockets[self.slot]
    }

    /// Makes each fetch that drains the ring run the driver for up to `budget` packets.
    pub fn enable_busy_poll(&mut self, budget: usize) -> io::Result<()> {
        self.wakeup = DriverWakeup::BusyPoll;
        let options = [
            (libc::SO_PREFER_BUSY_POLL, 1),
            (libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS),
            (libc::SO_BUSY_POLL_BUDGET, budget as i32),
        ];
        let socket = &self.get_socket().descriptor;
        options.iter().try_for_each(|(name, value)| sys::set_option(socket, libc::SOL_SOCKET, *name, value))
    }

    fn refill_fill_ring(&mut self) {
        let mut fill_ring =
            self.queues.queues[self.queue_index].fill_ring.lock().unwrap_or_else(PoisonError::into_inner);
        fill_ring.produce(self.held_buffers.drain(..).map(|buffer| buffer.addr));
        let needs_wakeup = fill_ring.needs_wakeup();
        drop(fill_ring);
        if needs_wakeup {
            self.wake_driver();
        }
    }

    /// Unlike `recv`, a poll wakes the driver whether or not it has asked for that, and on Linux 5.10 too.
    fn wake_driver(&self) {
        let fd = self.get_socket().descriptor.as_raw_fd();
        sys::poll(&mut [libc::pollfd { fd, events: libc::POLLIN, revents: 0 }], Duration::ZERO);
    }

    fn run_driver_if_due(&mut self, now_ns: u64) {
        if matches!(self.wakeup, DriverWakeup::Never) {
            return;
        }
        if now_ns.abs_diff(self.last_wakeup_ns) >= WAKEUP_INTERVAL_NS {
            self.last_wakeup_ns = now_ns;
            self.wake_driver();
        }
        if matches!(self.wakeup, DriverWakeup::BusyPoll) {
            // SAFETY: the call is given no buffer.
            unsafe {
                libc::recv(self.get_socket().descriptor.as_raw_fd(), std::ptr::null_mut(), 0, libc::MSG_DONTWAIT)
            };
        }
    }
}

// SAFETY: only `fetch` and `suspend` return buffers to the kernel, and `fetch` does so, and changes `linearized`, before
// it adds frames.
unsafe impl Ring for XdpRing {
    fn fetch(&mut self, frames: &mut Vec<RawFrame>, max_count: usize, now_ns: u64) -> Occupancy {
        if self.held_buffers.len() >= REFILL_BATCH_SIZE {
            self.refill_fill_ring();
        }
        let (queue, first_index) = (&self.queues.queues[self.queue_index], self.held_buffers.len());
        let ring = &queue.sockets[self.slot].ring;
        let mut count = ring.consume(&mut self.held_buffers, max_count);
        // The kernel publishes all of a frame's buffers at once.
        while count > 0 && self.held_buffers.last().is_some_and(is_continued) {
            count = ring.consume(&mut self.held_buffers, 1);
        }
        if let Some(reporter) = &self.release_reporter {
            reporter.report(|| ring.count_entries());
        }
        let buffers = &self.held_buffers[first_index..];
        // SAFETY: the kernel's descriptors are within the pool, and it does not access a buffer between its reception
        // and its return to the fill ring.
        let get_data = |buffer: &libc::xdp_desc| unsafe { &*queue.pool.get_bytes(buffer) };

        let mut has_multi_buffer_frame = false;
        for buffer in buffers {
            prefetch_lines(get_data(buffer).as_ptr(), 2);
            has_multi_buffer_frame |= is_continued(buffer);
        }
        if has_multi_buffer_frame {
            // Frames point into the vector, so it must not reallocate while they are added.
            self.linearized.clear();
            self.linearized.reserve(buffers.iter().map(|buffer| buffer.len as usize).sum());
        }
        for frame_buffers in buffers.split_inclusive(|buffer| !is_continued(buffer)) {
            let mut bytes = get_data(&frame_buffers[0]);
            if frame_buffers.len() > 1 {
                let start = self.linearized.len();
                frame_buffers.iter().for_each(|buffer| self.linearized.extend_from_slice(get_data(buffer)));
                bytes = &self.linearized[start..];
            }
            frames.push(parse_metadata(bytes, now_ns).into());
        }

        if buffers.len() >= max_count {
            return Occupancy::Backlog(ring.count_entries() as f32 / ring.size as f32);
        }
        self.run_driver_if_due(now_ns);
        Occupancy::DrainedUntil(now_ns)
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.get_socket().descriptor.as_raw_fd())
    }

    fn suspend(&mut self) -> RingPosition {
        self.refill_fill_ring();
        RingPosition::default()
    }
}

/// Removes the XDP program's [`FrameMetadata`] from `bytes`. A frame without it gets the time `now_ns`.
#[inline]
fn parse_metadata(bytes: &[u8], now_ns: u64) -> Frame<'_> {
    if let Some((prefix, bytes)) = bytes.split_first_chunk::<{ size_of::<FrameMetadata>() }>() {
        // SAFETY: the structure consists of integers without padding.
        let metadata = unsafe { prefix.as_ptr().cast::<FrameMetadata>().read_unaligned() };
        if metadata.magic == FrameMetadata::MAGIC {
            let time_ns = clock::convert_monotonic(metadata.monotonic_ns);
            let wire_len = metadata.original_length.max(bytes.len() as u32);
            return Frame { time_ns, bytes, wire_len, link: LINKTYPE_ETHERNET };
        }
    }
    Frame { time_ns: now_ns, bytes, wire_len: bytes.len() as u32, link: LINKTYPE_ETHERNET }
}
