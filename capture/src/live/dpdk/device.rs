//! The declarations of `shim.c`, and the ownership of a DPDK port.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;

/// `struct tapline_port`.
#[repr(C)]
pub(super) struct PortSettings {
    pub queue_count: u32,
    pub ring_size: u32,
    pub mtu_error: c_int,
    pub id: u16,
    pub rss_key_unit: [u8; 2],
    pub is_queue_count_fixed: bool,
    pub is_virtual: bool,
    pub has_symmetric_rss: bool,
}

/// `struct tapline_packet`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Packet {
    pub buffer: *mut c_void,
    /// Null if the packet is a chain of buffers.
    pub data: *const u8,
    pub length: u32,
}

unsafe extern "C" {
    pub(super) fn tapline_init(count: c_int, arguments: *mut *mut c_char) -> c_int;
    pub(super) fn tapline_find_port(name: *const c_char, id: &mut u16) -> c_int;
    pub(super) fn tapline_start_port(port: &mut PortSettings) -> c_int;
    fn tapline_close_port(id: u16);
    pub(super) fn tapline_read_drops(id: u16, missed_count: &mut u64, error_count: &mut u64) -> c_int;
    pub(super) fn tapline_has_link(id: u16) -> bool;
    pub(super) fn tapline_receive(id: u16, queue: u16, packets: *mut Packet, held_count: u16, max_count: u16) -> u16;
    pub(super) fn tapline_linearize(buffer: *const c_void, destination: *mut u8);
    pub(super) fn tapline_count_pending(id: u16, queue: u16) -> c_int;
}

/// A port, which is closed when its control handle and all of its rings have been dropped.
pub(super) struct Device {
    pub id: u16,
    pub is_detached: AtomicBool,
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: no user of the port remains.
        unsafe { tapline_close_port(self.id) };
    }
}
