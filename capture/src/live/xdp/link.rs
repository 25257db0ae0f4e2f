//! The attachment of an XDP program to an interface, as a BPF link whose descriptor can be passed to a successor.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::host::sys;

/// From `linux/bpf.h` and `linux/if_link.h`.
const BPF_LINK_CREATE: i32 = 28;
const BPF_LINK_UPDATE: i32 = 29;
const BPF_XDP: u32 = 37;
const XDP_FLAGS_SKB_MODE: u32 = 2;
const XDP_FLAGS_DRV_MODE: u32 = 4;

fn run_command(command: i32, attributes: [u32; 4]) -> io::Result<i32> {
    // SAFETY: the kernel reads the attributes, which hold no pointer.
    sys::check_status(
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw const attributes, size_of_val(&attributes)) } as i32
    )
}

/// The kernel detaches the program when the link's last descriptor is closed, including when a process is killed.
pub(super) fn attach_program(program: BorrowedFd<'_>, interface_index: u32, is_generic: bool) -> io::Result<OwnedFd> {
    let flags = if is_generic { XDP_FLAGS_SKB_MODE } else { XDP_FLAGS_DRV_MODE };
    let link = run_command(BPF_LINK_CREATE, [program.as_raw_fd() as u32, interface_index, BPF_XDP, flags])?;
    // SAFETY: nothing else owns the new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}

/// Replaces the link's program atomically. Unlike attaching, this does not reset the NIC.
pub(super) fn replace_program(link: &OwnedFd, program: BorrowedFd<'_>) -> io::Result<()> {
    run_command(BPF_LINK_UPDATE, [link.as_raw_fd() as u32, program.as_raw_fd() as u32, 0, 0]).map(drop)
}
