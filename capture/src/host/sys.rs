//! System calls that the standard library lacks.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use libc::c_int;

/// A type that the kernel may overwrite with arbitrary bytes.
///
/// # Safety
///
/// Every bit pattern must be a valid value.
pub(crate) unsafe trait AnyBitPattern: Copy {}

// SAFETY: an integer.
unsafe impl AnyBitPattern for u32 {}
// SAFETY: a structure of integers.
unsafe impl AnyBitPattern for libc::tpacket_stats_v3 {}
// SAFETY: a structure of integers.
unsafe impl AnyBitPattern for libc::xdp_statistics {}
// SAFETY: a structure of integers.
unsafe impl AnyBitPattern for libc::xdp_mmap_offsets {}

/// Converts a negative return value to the error in `errno`.
pub(crate) fn check_status(status: c_int) -> io::Result<c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

pub(crate) fn open_socket(family: c_int, socket_type: c_int, protocol: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { Ok(OwnedFd::from_raw_fd(check_status(libc::socket(family, socket_type | libc::SOCK_CLOEXEC, protocol))?)) }
}

/// `address` is the `sockaddr` structure of the socket's family.
pub(crate) fn bind_socket<T>(socket: &OwnedFd, address: &T) -> io::Result<()> {
    // SAFETY: the kernel reads one `T`.
    let status = unsafe { libc::bind(socket.as_raw_fd(), std::ptr::from_ref(address).cast(), size_of::<T>() as u32) };
    check_status(status).map(drop)
}

pub(crate) fn create_memory_file(name: &CStr, flags: u32) -> io::Result<OwnedFd> {
    // SAFETY: the name is a C string, and nothing else owns the descriptor that the call returns.
    unsafe { Ok(OwnedFd::from_raw_fd(check_status(libc::memfd_create(name.as_ptr(), flags | libc::MFD_CLOEXEC))?)) }
}

/// Waits for an event on `descriptors`. An interruption is only an early return.
pub(crate) fn poll(descriptors: &mut [libc::pollfd], timeout: Duration) {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointer and the count are the slice's.
    unsafe { libc::ppoll(descriptors.as_mut_ptr(), descriptors.len() as _, &timeout, std::ptr::null()) };
}

pub(crate) fn set_option<T>(socket: &impl AsRawFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads `length` bytes of `value`.
    check_status(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, length) }).map(drop)
}

/// Reads a socket option. Fields that an older kernel does not have are zero.
pub(crate) fn get_option<T: AnyBitPattern>(socket: &impl AsRawFd, level: c_int, name: c_int) -> io::Result<T> {
    // SAFETY: every bit pattern is a valid `T`, and the kernel writes at most `length` bytes.
    unsafe {
        let (mut value, mut length) = (std::mem::zeroed::<T>(), size_of::<T>() as u32);
        check_status(libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut value).cast(), &mut length))?;
        Ok(value)
    }
}

/// Memory that is shared with the kernel, and unmapped on drop.
pub(crate) struct SharedMapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the value owns the mapping, and gives access to it only by raw pointer.
unsafe impl Send for SharedMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMapping {}

impl SharedMapping {
    pub fn new(descriptor: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        Self::with_offset(descriptor, 0, length)
    }

    pub fn with_offset(descriptor: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE);
        // SAFETY: the call creates a new mapping, and changes no other.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), length, protection, flags, descriptor.as_raw_fd(), offset as _) };
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        Ok(Self { start: start.ok_or_else(io::Error::last_os_error)?.cast(), length })
    }

    /// Returns the start of the mapping, which is page-aligned.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // SAFETY: the value owns the mapping.
        unsafe { libc::munmap(self.as_ptr().cast(), self.length) };
    }
}

/// Decodes a fixed-size field that holds a NUL-terminated string.
pub(crate) fn decode_c_string(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
