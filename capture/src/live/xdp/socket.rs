//! A queue's buffer pool (UMEM), and the binding of the sockets that share it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tapline_ebpf::FrameMetadata;

use crate::error::{Context, Error};
use crate::host::Interface;
use crate::host::sys::{self, SharedMapping};

/// The kernel releases a queue asynchronously after its last socket is closed, and reports `EBUSY` until then.
const BIND_TIMEOUT: Duration = Duration::from_secs(10);
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub(super) const ALLOCATE_ACTION: &str = "allocate packet buffers for";
const BIND_ACTION: &str = "bind an AF_XDP socket to";

pub(super) const XDP_HEADROOM: u32 = 256;

/// The bytes of a buffer that the MTU excludes: the headroom, the metadata, the Ethernet header and two VLAN tags.
const BUFFER_OVERHEAD: u32 = XDP_HEADROOM + size_of::<FrameMetadata>() as u32 + libc::ETH_HLEN as u32 + 2 * 4;

const HUGE_PAGE_SIZE: usize = 2 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct PoolSizes {
    pub buffer_count: u32,
    pub buffer_size: u32,
}

impl PoolSizes {
    pub fn memory_bytes(self) -> usize {
        (self.buffer_count as usize * self.buffer_size as usize).next_multiple_of(HUGE_PAGE_SIZE)
    }

    /// Returns the size of a ring that has a slot for every buffer.
    pub fn ring_size(self) -> u32 {
        (self.buffer_count + 1).next_power_of_two()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ZeroCopy {
    Disabled,
    Preferred,
    Required,
}

pub(super) struct BufferPool {
    /// An anonymous file, so that a successor can map the same memory.
    pub file: OwnedFd,
    mapping: SharedMapping,
    sizes: PoolSizes,
}

pub(super) fn open_socket(name: &str) -> Result<OwnedFd, Error> {
    sys::open_socket(libc::AF_XDP, libc::SOCK_RAW, 0).context("open an AF_XDP socket for", name)
}

impl BufferPool {
    /// Allocates a pool and registers it with `socket`. Also returns whether it has huge pages.
    pub fn create(socket: &OwnedFd, sizes: PoolSizes) -> io::Result<(Self, bool)> {
        let allocate = |flags| {
            let file = File::from(sys::create_memory_file(c"tapline-buffers", flags)?);
            file.set_len(sizes.memory_bytes() as u64)?;
            Ok::<_, io::Error>((Self::map(file.into(), sizes)?, flags != 0))
        };
        let (pool, has_huge_pages) = allocate(libc::MFD_HUGETLB | libc::MFD_HUGE_2MB).or_else(|_| allocate(0))?;
        let registration = libc::xdp_umem_reg {
            addr: pool.mapping.as_ptr() as u64,
            len: sizes.memory_bytes() as u64,
            chunk_size: sizes.buffer_size,
            headroom: 0,
            flags: 0,
            tx_metadata_len: 0,
        };
        sys::set_option(socket, libc::SOL_XDP, libc::XDP_UMEM_REG, &registration)?;
        Ok((pool, has_huge_pages))
    }

    pub fn map(file: OwnedFd, sizes: PoolSizes) -> io::Result<Self> {
        Ok(Self { mapping: SharedMapping::new(file.as_fd(), sizes.memory_bytes())?, file, sizes })
    }

    /// Returns the address of each buffer, which is its offset in the pool.
    pub fn list_addresses(&self) -> impl Iterator<Item = u64> + use<> {
        let PoolSizes { buffer_count, buffer_size } = self.sizes;
        (0..u64::from(buffer_count)).map(move |index| index * u64::from(buffer_size))
    }

    #[inline]
    pub fn get_bytes(&self, descriptor: &libc::xdp_desc) -> *mut [u8] {
        let start = self.mapping.as_ptr().wrapping_add(descriptor.addr as usize);
        std::ptr::slice_from_raw_parts_mut(start, descriptor.len as usize)
    }

    /// Binds the socket with which the pool is registered, and returns whether the queue's mode is zero-copy.
    pub fn bind_first(
        &self,
        socket: &OwnedFd,
        interface: &Interface,
        queue: u32,
        zero_copy: ZeroCopy,
    ) -> Result<bool, Error> {
        let (name, mtu) = (interface.name.clone(), interface.mtu);
        let fits_one_buffer = mtu + BUFFER_OVERHEAD <= self.sizes.buffer_size;
        let bind_with = |flags| bind_socket(socket, interface, queue, flags | libc::XDP_USE_NEED_WAKEUP, 0);
        let bind = |mode| match bind_with(mode | libc::XDP_USE_SG) {
            Err(error) if fits_one_buffer && error.raw_os_error() != Some(libc::EBUSY) => bind_with(mode),
            result => result,
        };
        let result = match (zero_copy != ZeroCopy::Disabled).then(|| bind(libc::XDP_ZEROCOPY)) {
            Some(Ok(())) => return Ok(true),
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::EBUSY) => Err(cause),
            Some(Err(cause)) if zero_copy == ZeroCopy::Required => {
                return Err(Error::UnsupportedMode { name, mode: "zero-copy", cause });
            }
            _ => bind(libc::XDP_COPY),
        };
        match result {
            Err(cause) if !fits_one_buffer && cause.raw_os_error() == Some(libc::EINVAL) => {
                Err(Error::MtuTooLarge { name, mtu })
            }
            result => result.map(|()| false).context(BIND_ACTION, &name),
        }
    }
}

/// Binds a further socket, which inherits the pool and the mode of `first`.
pub(super) fn bind_shared(socket: &OwnedFd, first: &OwnedFd, interface: &Interface, queue: u32) -> Result<(), Error> {
    bind_socket(socket, interface, queue, libc::XDP_SHARED_UMEM, first.as_raw_fd() as u32)
        .context(BIND_ACTION, &interface.name)
}

fn bind_socket(socket: &OwnedFd, interface: &Interface, queue: u32, flags: u16, shared_socket: u32) -> io::Result<()> {
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: flags,
        sxdp_ifindex: interface.index,
        sxdp_queue_id: queue,
        sxdp_shared_umem_fd: shared_socket,
    };
    let start = Instant::now();
    loop {
        match sys::bind_socket(socket, &address) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) && start.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(BIND_RETRY_INTERVAL);
            }
            result => return result,
        }
    }
}
