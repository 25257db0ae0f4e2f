//! The interface of every driver's receive ring.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use crate::Frame;

pub const MAX_BURST: usize = 256;

/// A [`Frame`] whose bytes are in a ring's buffers, and so have no lifetime that the compiler can check.
#[derive(Clone, Copy)]
pub(super) struct RawFrame {
    pub time_ns: u64,
    pub bytes: *const [u8],
    pub wire_len: u32,
    pub link: u16,
}

// SAFETY: the pointer stands for a shared reference to bytes.
unsafe impl Send for RawFrame {}

impl From<Frame<'_>> for RawFrame {
    #[inline]
    fn from(Frame { time_ns, bytes, wire_len, link }: Frame<'_>) -> Self {
        Self { time_ns, bytes, wire_len, link }
    }
}

/// # Safety
///
/// The bytes of the frames that [`Ring::fetch`] appends must stay readable and unchanged until its next call, or until
/// the ring is dropped. They must not be stored inline in the ring, which may move.
pub(super) unsafe trait Ring: Send {
    /// Releases the frames of the previous call, and appends approximately `max_count` new ones to `frames`.
    fn fetch(&mut self, frames: &mut Vec<RawFrame>, max_count: usize, now_ns: u64) -> Occupancy;

    /// Returns a descriptor that becomes readable when a frame arrives.
    fn descriptor(&self) -> Option<RawFd>;

    /// Releases the frames of the last fetch, and returns what another process needs to read the next one.
    fn suspend(&mut self) -> RingPosition {
        RingPosition::default()
    }

    fn resume(&mut self, _: RingPosition) {}
}

/// A reader's position in an AF_PACKET ring. That of an AF_XDP ring is in the ring itself.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct RingPosition {
    /// The block that is being read, or awaited.
    pub block_index: usize,
    /// The position in that block, while user space owns it.
    pub in_block: Option<BlockPosition>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct BlockPosition {
    /// The offset of the next packet's header.
    pub offset: usize,
    pub remaining_count: u32,
}

/// The state of a ring after a fetch.
pub(super) enum Occupancy {
    /// Every frame that arrived before this time has been fetched.
    DrainedUntil(u64),
    /// This fraction of the ring is still occupied.
    Backlog(f32),
}
