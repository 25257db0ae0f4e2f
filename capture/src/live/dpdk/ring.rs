//! One receive queue of a DPDK port.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tapline_net::LINKTYPE_ETHERNET;
use tapline_net::cache::prefetch_lines;

use super::device::{Device, Packet, tapline_count_pending, tapline_linearize, tapline_receive};
use crate::live::ring::{MAX_BURST, Occupancy, RawFrame, Ring};

/// Vector drivers return nothing for a smaller request, and at most this many packets for a larger one.
const DRIVER_BURST_SIZE: usize = 32;

/// The maximum interval between the timestamps of consecutive packets of one fetch.
const MAX_PACKET_INTERVAL_NS: u64 = 10_000;

/// Counting a queue's pending packets is slow, so it is done once in this many full bursts.
const BURSTS_PER_BACKLOG_SAMPLE: u32 = 8;

pub(super) struct DpdkRing {
    device: Arc<Device>,
    queue: u16,
    size: u32,
    /// The first `held_count` entries are the packets of the last fetch.
    packets: [Packet; MAX_BURST],
    held_count: u16,
    /// Contiguous copies of the chained packets of the last fetch.
    linearized: Vec<u8>,
    /// The number of packets that may still be read after the port is detached.
    drain_budget: u32,
    last_fetch_ns: u64,
    /// The number of consecutive full bursts.
    full_burst_count: u32,
    backlog: f32,
}

// SAFETY: any single thread may use a queue and its buffers.
unsafe impl Send for DpdkRing {}

impl DpdkRing {
    pub fn new(device: Arc<Device>, queue: u16, size: u32) -> Self {
        Self {
            device,
            queue,
            size,
            packets: [Packet { buffer: std::ptr::null_mut(), data: std::ptr::null(), length: 0 }; MAX_BURST],
            held_count: 0,
            linearized: Vec::new(),
            drain_budget: size,
            last_fetch_ns: 0,
            full_burst_count: 0,
            backlog: 0.0,
        }
    }
}

// SAFETY: only `fetch` frees buffers or resizes `linearized`, and it does so before it adds frames.
unsafe impl Ring for DpdkRing {
    fn fetch(&mut self, frames: &mut Vec<RawFrame>, max_count: usize, now_ns: u64) -> Occupancy {
        if self.device.is_detached.load(Relaxed) {
            self.drain_budget = self.drain_budget.saturating_sub(self.held_count.into());
            if self.drain_budget == 0 {
                return Occupancy::DrainedUntil(now_ns);
            }
        }
        let (id, max_count) = (self.device.id, max_count.next_multiple_of(DRIVER_BURST_SIZE).min(MAX_BURST) as u16);
        // SAFETY: the port is open, only this thread reads the queue, and `packets` has at least `max_count` entries.
        self.held_count =
            unsafe { tapline_receive(id, self.queue, self.packets.as_mut_ptr(), self.held_count, max_count) };
        let packets = &self.packets[..self.held_count.into()];

        let chained_packets = packets.iter().filter(|packet| packet.data.is_null());
        self.linearized.resize(chained_packets.map(|packet| packet.length as usize).sum(), 0);
        let mut destination = self.linearized.as_mut_ptr();
        // Timestamps are spread over the time since the last fetch. Equal ones would lose the order between a
        // session's last packets and its end.
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.last_fetch_ns, now_ns));
        let interval_ns = (elapsed_ns / packets.len().max(1) as u64).min(MAX_PACKET_INTERVAL_NS);
        let mut time_ns = now_ns - interval_ns * packets.len() as u64;
        for &Packet { buffer, mut data, length } in packets {
            time_ns += interval_ns;
            if data.is_null() {
                // SAFETY: `linearized` is as long as all chained packets together.
                unsafe { tapline_linearize(buffer, destination) };
                (data, destination) = (destination, destination.wrapping_add(length as usize));
            }
            prefetch_lines(data, 1);
            let bytes = std::ptr::slice_from_raw_parts(data, length as usize);
            frames.push(RawFrame { time_ns, bytes, wire_len: length, link: LINKTYPE_ETHERNET });
        }

        if packets.len() < DRIVER_BURST_SIZE {
            (self.full_burst_count, self.backlog) = (0, 0.0);
            return Occupancy::DrainedUntil(now_ns);
        }
        self.full_burst_count = self.full_burst_count.wrapping_add(1);
        if self.full_burst_count.is_multiple_of(BURSTS_PER_BACKLOG_SAMPLE) {
            // SAFETY: the port is open, and only this thread reads the queue. A driver without support returns an error.
            self.backlog = unsafe { tapline_count_pending(id, self.queue) }.max(0) as f32 / self.size as f32;
        }
        Occupancy::Backlog(self.backlog)
    }

    fn descriptor(&self) -> Option<RawFd> {
        None
    }
}
