//! The per-packet metadata that the XDP program passes to user space.

/// Prepended to the packet, unless the driver leaves no headroom.
///
/// It is part of the frame because some drivers and kernels do not support XDP's metadata area.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FrameMetadata {
    /// [`Self::MAGIC`], at the offset where a frame without metadata has its destination address.
    pub magic: u32,
    /// The frame's length on the wire if the program truncated it, otherwise zero.
    pub original_length: u32,
    /// `CLOCK_MONOTONIC` when the packet arrived.
    pub monotonic_ns: u64,
}

impl FrameMetadata {
    pub const MAGIC: u32 = u32::from_ne_bytes(*b"\xf7Tap");
}
