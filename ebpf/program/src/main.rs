//! The kernel program: timestamps each packet, and steers it to its owner's socket or to the signalling socket.
//!
//! `capture/src/live/program.rs` refers to the entry points, maps and globals by name.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::not_unsafe_ptr_arg_deref, reason = "in the wrapper that `#[socket_filter]` generates")]

// The shared modules are included by path, because a path dependency would put the checkout's location into symbol
// names.
mod access;
mod admission;
mod encapsulation;
#[path = "../../src/maps.rs"]
mod maps;
#[path = "../../src/metadata.rs"]
mod metadata;
#[expect(dead_code, reason = "only user space calls `compute_owner`")]
#[path = "../../src/owner.rs"]
mod owner;
mod packet;
mod parser;
#[expect(dead_code, reason = "only user space calls `ShuntKey::new`")]
#[path = "../../src/shunt.rs"]
mod shunt;
mod shunting;
mod signalling;
mod wire;

use aya_ebpf::Global;
use aya_ebpf::bindings::xdp_action::XDP_DROP;
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len};
use aya_ebpf::macros::{map, socket_filter, xdp};
use aya_ebpf::maps::{PerCpuArray, XskMap};
use aya_ebpf::programs::{SkBuffContext, XdpContext};

use maps::ProgramDrop;
use metadata::FrameMetadata;
use packet::{LinearData, Packet};
use parser::HeaderParser;

/// Set by the loader: the number of bulk sockets on each queue, or in the fan-out group.
#[unsafe(no_mangle)]
static BULK_SOCKET_COUNT: Global<u32> = Global::new(1);

/// Set by the loader: non-zero if a signalling socket follows the bulk sockets.
#[unsafe(no_mangle)]
static HAS_SIGNALLING_SOCKET: Global<u32> = Global::new(0);

/// Set by the loader: non-zero if flows may be shunted.
#[unsafe(no_mangle)]
static IS_SHUNTING_ENABLED: Global<u32> = Global::new(0);

#[map]
static PARSER: PerCpuArray<HeaderParser> = PerCpuArray::with_max_entries(1, 0);

/// `BULK_SOCKET_COUNT + 1` slots for each queue. Sized by the loader.
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(1, 0);

#[map]
static DROP_COUNTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(ProgramDrop::COUNT, 0);

#[xdp(frags)]
pub fn steer_multi_buffer(context: XdpContext) -> u32 {
    // SAFETY: the context comes from the kernel.
    steer_packet(&context, || unsafe { bpf_xdp_get_buff_len(context.ctx) } as u32)
}

/// For kernels before 5.18, which have no multi-buffer packets.
#[xdp]
pub fn steer_single_buffer(context: XdpContext) -> u32 {
    steer_packet(&context, || (context.data_end() - context.data()) as u32)
}

/// Selects a member of an AF_PACKET fan-out group.
#[socket_filter]
pub fn select_fan_out_socket(context: SkBuffContext) -> i64 {
    parse_headers(&context).map_or(0, |parser| select_slot(&context, parser).into())
}

#[inline(always)]
fn parse_headers(packet: &impl Packet) -> Option<&HeaderParser> {
    // SAFETY: the value belongs to this CPU, on which one invocation ends before the next starts.
    let parser = unsafe { &mut *PARSER.get_ptr_mut(0)? };
    parser.parse(packet);
    Some(parser)
}

/// Returns the index of the owner's socket, or `BULK_SOCKET_COUNT` for the signalling socket.
#[inline(always)]
fn select_slot(packet: &impl Packet, parser: &HeaderParser) -> u32 {
    if HAS_SIGNALLING_SOCKET.load() != 0 && signalling::classify_as_signalling(packet, parser) {
        BULK_SOCKET_COUNT.load()
    } else {
        parser.compute_owner(BULK_SOCKET_COUNT.load())
    }
}

#[inline(always)]
fn steer_packet(context: &XdpContext, measure_length: impl FnOnce() -> u32) -> u32 {
    let (bulk_socket_count, is_shunting) = (BULK_SOCKET_COUNT.load(), IS_SHUNTING_ENABLED.load() != 0);
    let length = if is_shunting || admission::is_enabled() { measure_length() } else { 0 };
    let (mut slot, mut truncated_length) = (0, length);
    let packet = LinearData::new(context);
    // With `||`, the optimiser emits a copy of the parser for each operand.
    let needs_headers = (bulk_socket_count > 1) | is_shunting | (HAS_SIGNALLING_SOCKET.load() != 0);
    if needs_headers && let Some(parser) = parse_headers(&packet) {
        slot = select_slot(&packet, parser);
        if is_shunting && slot != bulk_socket_count {
            truncated_length = shunting::compute_truncated_length(&packet, parser, length).unwrap_or(length);
        }
    }

    let (first_index, is_bulk) = (context.rx_queue_index() * (bulk_socket_count + 1), slot != bulk_socket_count);
    if admission::is_enabled()
        && is_bulk
        && let Err(cause) = admission::admit_packet(first_index + slot, first_index + bulk_socket_count, length)
    {
        return drop_packet(cause);
    }
    prepend_metadata(context, length, truncated_length);
    let cause = if is_bulk { ProgramDrop::UnreadBulk } else { ProgramDrop::UnreadSignalling };
    SOCKETS.redirect(first_index + slot, 0).unwrap_or_else(|_| drop_packet(cause))
}

#[inline(always)]
fn drop_packet(cause: ProgramDrop) -> u32 {
    if let Some(count) = DROP_COUNTS.get_ptr_mut(cause as u32) {
        // SAFETY: the counter belongs to this CPU.
        unsafe { *count += 1 };
    }
    XDP_DROP
}

/// If the driver left headroom, prepends [`FrameMetadata`] and truncates the packet from `length` bytes to
/// `truncated_length`.
#[inline(always)]
fn prepend_metadata(context: &XdpContext, length: u32, truncated_length: u32) {
    // SAFETY: the context comes from the kernel, and the write is within the bounds that were just checked.
    unsafe {
        if bpf_xdp_adjust_head(context.ctx, -(size_of::<FrameMetadata>() as i32)) != 0 {
            return;
        }
        let is_truncated = truncated_length < length
            && bpf_xdp_adjust_tail(context.ctx, truncated_length.wrapping_sub(length) as i32) == 0;
        let original_length = if is_truncated { length } else { 0 };
        let metadata = FrameMetadata { magic: FrameMetadata::MAGIC, original_length, monotonic_ns: bpf_ktime_get_ns() };
        let start = context.data();
        if start + size_of::<FrameMetadata>() <= context.data_end() {
            (start as *mut FrameMetadata).write(metadata);
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 11] = *b"Apache-2.0\0";
