//! Bounds-checked loads from a packet, in forms that the verifier accepts.

use core::arch::asm;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_MAC;
use aya_ebpf::helpers::bpf_skb_load_bytes_relative;
use aya_ebpf::programs::{SkBuffContext, XdpContext};

/// Headers that start at or beyond this offset are not parsed. A power of two.
pub const MAX_HEADER_OFFSET: u32 = 512;

pub trait Packet {
    /// Returns the four bytes at `offset` as a big-endian number.
    fn load_word(&self, offset: u32) -> Option<u32>;

    /// Returns the two bytes at `offset`, which must be at least 2, as a big-endian number.
    #[inline(always)]
    fn load_u16(&self, offset: u32) -> Option<u32> {
        Some(self.load_word(offset - 2)? & 0xffff)
    }

    /// Returns the byte at `offset`, which must be at least 3.
    #[inline(always)]
    fn load_u8(&self, offset: u32) -> Option<u32> {
        Some(self.load_word(offset - 3)? & 0xff)
    }
}

/// The first buffer of an XDP packet.
pub struct LinearData {
    start: usize,
    end: usize,
}

impl LinearData {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self { start: context.data(), end: context.data_end() }
    }
}

impl Packet for LinearData {
    /// In assembly, because the optimiser rearranges a bounds check into forms that the verifier rejects.
    #[inline(always)]
    fn load_word(&self, offset: u32) -> Option<u32> {
        let word: u64;
        // SAFETY: the load is skipped unless its four bytes are before `end`.
        unsafe {
            asm!(
                "{offset} &= {mask}",
                "{pointer} += {offset}",
                "{offset} = {pointer}",
                "{offset} += 4",
                "if {offset} > {end} goto +1",
                "{word} = *(u32 *)({pointer} + 0)",
                offset = inout(reg) u64::from(offset) => _,
                pointer = inout(reg) self.start => _,
                end = in(reg) self.end,
                word = inout(reg) u64::MAX => word,
                mask = const 2 * MAX_HEADER_OFFSET - 1,
                options(nostack, readonly, pure),
            );
        }
        u32::try_from(word).ok().map(u32::from_be)
    }
}

impl Packet for SkBuffContext {
    #[inline(always)]
    fn load_word(&self, offset: u32) -> Option<u32> {
        let mut word = 0u32;
        // SAFETY: the helper writes four bytes to `word`.
        let status =
            unsafe { bpf_skb_load_bytes_relative(self.as_ptr(), offset, (&raw mut word).cast(), 4, BPF_HDR_START_MAC) };
        (status == 0).then_some(u32::from_be(word))
    }
}
