//! A TPACKET_V3 ring: blocks of packets whose ownership alternates between the kernel and one worker (packet(7)).

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use tapline_net::LINKTYPE_ETHERNET;

use crate::host::Interface;
use crate::host::sys::{self, SharedMapping};
use crate::live::ring::{BlockPosition, Occupancy, RawFrame, Ring, RingPosition};

/// Large enough for the longest IP packet.
const BLOCK_SIZE: usize = 128 << 10;
const MIN_BLOCK_COUNT: usize = 4;

/// The ring's memory for each packet of its nominal size.
const BYTES_PER_PACKET: usize = 2048;

/// The timeout after which the kernel retires a block that is not full.
const RETIRE_TIMEOUT_MS: u32 = 4;

/// The maximum time that a packet spends in such a block, including the timer's granularity.
const MAX_BLOCK_DELAY_NS: u64 = 20_000_000;

/// The pcap link type of packets without a link header.
const LINKTYPE_RAW: u16 = 101;

pub(super) struct PacketRing {
    socket: OwnedFd,
    mapping: SharedMapping,
    block_count: usize,
    link: u16,
    /// The block that is being read, or awaited.
    block_index: usize,
    /// The position in that block, while user space owns it.
    position: Option<BlockPosition>,
    /// The number of consecutive blocks, from `block_index`, that user space is known to own.
    ready_count: usize,
}

/// Returns the number of blocks of a ring for `ring_size` packets.
pub(super) fn count_blocks(ring_size: u32) -> usize {
    (ring_size as usize * BYTES_PER_PACKET / BLOCK_SIZE).max(MIN_BLOCK_COUNT)
}

impl PacketRing {
    pub fn create(socket: &OwnedFd, interface: &Interface, block_count: usize) -> io::Result<Self> {
        sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as i32))?;
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_SIZE as u32,
            tp_block_nr: block_count as u32,
            tp_frame_size: BYTES_PER_PACKET as u32,
            tp_frame_nr: (block_count * BLOCK_SIZE / BYTES_PER_PACKET) as u32,
            tp_retire_blk_tov: RETIRE_TIMEOUT_MS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        Self::map(socket, interface, block_count)
    }

    /// Maps the ring that `socket` already has.
    pub fn map(socket: &OwnedFd, interface: &Interface, block_count: usize) -> io::Result<Self> {
        let socket = socket.try_clone()?;
        let mapping = SharedMapping::new(socket.as_fd(), block_count * BLOCK_SIZE)?;
        let link = if interface.is_ethernet() { LINKTYPE_ETHERNET } else { LINKTYPE_RAW };
        Ok(Self { socket, mapping, block_count, link, block_index: 0, position: None, ready_count: 0 })
    }

    /// Returns the block that is `distance` blocks after the current one.
    fn get_block(&self, distance: usize) -> *mut libc::tpacket_block_desc {
        self.mapping.as_ptr().wrapping_add((self.block_index + distance) % self.block_count * BLOCK_SIZE).cast()
    }

    fn get_status(&self, distance: usize) -> &AtomicU32 {
        // SAFETY: the word is inside the mapping and aligned, and both sides use it only to transfer the block.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.get_block(distance)).hdr.bh1.block_status) }
    }

    /// Releases exhausted blocks, and returns the position of the next packet, if there is one.
    fn seek_packet(&mut self) -> Option<BlockPosition> {
        loop {
            match self.position {
                Some(BlockPosition { remaining_count: 0, .. }) => {
                    self.get_status(0).store(libc::TP_STATUS_KERNEL, Ordering::Release);
                    self.block_index = (self.block_index + 1) % self.block_count;
                    self.position = None;
                    self.ready_count -= 1;
                }
                Some(position) => return Some(position),
                None => {}
            }
            while self.ready_count < self.block_count
                && self.get_status(self.ready_count).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
            {
                self.ready_count += 1;
            }
            if self.ready_count == 0 {
                return None;
            }
            // SAFETY: user space owns the block, so the kernel has completed its header.
            let header = unsafe { &(*self.get_block(0)).hdr.bh1 };
            let offset = header.offset_to_first_pkt as usize;
            self.position = Some(BlockPosition { offset, remaining_count: header.num_pkts });
        }
    }
}

// SAFETY: all frames of a fetch are in one block, which only a later fetch returns to the kernel.
unsafe impl Ring for PacketRing {
    fn fetch(&mut self, frames: &mut Vec<RawFrame>, max_count: usize, now_ns: u64) -> Occupancy {
        let Some(BlockPosition { mut offset, remaining_count }) = self.seek_packet() else {
            return Occupancy::DrainedUntil(now_ns - MAX_BLOCK_DELAY_NS);
        };
        let (block, count) = (self.get_block(0).cast::<u8>(), remaining_count.min(max_count as u32));
        for _ in 0..count {
            // SAFETY: the kernel keeps each header and its packet inside the block, which user space owns.
            let header = unsafe { &*block.add(offset).cast::<libc::tpacket3_hdr>() };
            let start = block.wrapping_add(offset + usize::from(header.tp_mac));
            frames.push(RawFrame {
                time_ns: u64::from(header.tp_sec) * 1_000_000_000 + u64::from(header.tp_nsec),
                bytes: std::ptr::slice_from_raw_parts(start, header.tp_snaplen as usize),
                wire_len: header.tp_len,
                link: self.link,
            });
            offset += header.tp_next_offset as usize;
        }
        self.position = Some(BlockPosition { offset, remaining_count: remaining_count - count });
        Occupancy::Backlog((self.ready_count - 1) as f32 / self.block_count as f32)
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.socket.as_raw_fd())
    }

    fn suspend(&mut self) -> RingPosition {
        RingPosition { block_index: self.block_index, in_block: self.position }
    }

    fn resume(&mut self, RingPosition { block_index, in_block }: RingPosition) {
        (self.block_index, self.position, self.ready_count) = (block_index, in_block, in_block.is_some().into());
    }
}
