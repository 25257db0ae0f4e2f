//! Sends frames through AF_XDP, for load tests.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use super::descriptor_ring::{COMPLETION, DescriptorRing, FILL, TRANSMIT};
use super::socket::{self, ALLOCATE_ACTION, BufferPool, PoolSizes, XDP_HEADROOM, ZeroCopy};
use crate::error::{Context, Error};
use crate::host::{Interface, sys};

const SIZES: PoolSizes = PoolSizes { buffer_count: 1024, buffer_size: 4096 };

/// The kernel requires a fill ring, although nothing is received.
const FILL_RING_SIZE: u32 = 64;

/// The Ethernet header and one VLAN tag, which the MTU excludes.
const LINK_HEADER_LENGTH: usize = 18;

/// The bytes that a buffer holds after its headroom.
const BUFFER_CAPACITY: usize = (SIZES.buffer_size - XDP_HEADROOM) as usize;

/// In copy mode, the kernel sends at most this many frames for each system call.
const BATCH_SIZE: usize = 32;

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends on one queue of an interface. Dropping it discards unflushed frames.
pub struct Sender {
    interface: Interface,
    socket: OwnedFd,
    pool: BufferPool,
    transmit: DescriptorRing<libc::xdp_desc>,
    completion: DescriptorRing<u64>,
    completed: Vec<u64>,
    /// Buffers are used in round-robin order, which is also the order of completion.
    next_index: u32,
    /// The buffers before `next_index` that are filled but not yet in the ring.
    batch: Vec<libc::xdp_desc>,
    in_flight_count: usize,
    dropped_count: u64,
}

impl Sender {
    pub fn open(name: &str, queue: u32) -> Result<Self, Error> {
        let interface = Interface::find_enabled(name)?;
        let queue_count = interface.read_queue_count();
        if queue >= queue_count {
            return Err(Error::NoSuchQueue { name: name.into(), queue_count, requested_queue: queue });
        }
        let socket = socket::open_socket(name)?;
        let (pool, _) = BufferPool::create(&socket, SIZES).context(ALLOCATE_ACTION, name)?;
        FILL.create(&socket, FILL_RING_SIZE).context(ALLOCATE_ACTION, name)?;
        let transmit = TRANSMIT.create(&socket, SIZES.ring_size()).context(ALLOCATE_ACTION, name)?;
        let completion = COMPLETION.create(&socket, SIZES.ring_size()).context(ALLOCATE_ACTION, name)?;
        pool.bind_first(&socket, &interface, queue, ZeroCopy::Preferred)?;
        Ok(Self {
            interface,
            socket,
            pool,
            transmit,
            completion,
            completed: Vec::new(),
            next_index: 0,
            batch: Vec::with_capacity(2 * BATCH_SIZE),
            in_flight_count: 0,
            dropped_count: 0,
        })
    }

    /// Queues a copy of an Ethernet frame, blocking while the ring is full.
    pub fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        if frame.len() > self.interface.mtu as usize + LINK_HEADER_LENGTH {
            return Err(Error::FrameTooLong { name: self.interface.name.clone(), length: frame.len() });
        }
        let chunk_count = frame.len().div_ceil(BUFFER_CAPACITY);
        for (index, chunk) in frame.chunks(BUFFER_CAPACITY).enumerate() {
            let buffer = libc::xdp_desc {
                addr: (self.next_index * SIZES.buffer_size + XDP_HEADROOM).into(),
                len: chunk.len() as u32,
                options: if index + 1 < chunk_count { libc::XDP_PKT_CONTD } else { 0 },
            };
            self.next_index = (self.next_index + 1) % SIZES.buffer_count;
            // SAFETY: `submit_batch` leaves at most half of the buffers in flight, and this is the least recently used.
            unsafe { &mut *self.pool.get_bytes(&buffer) }.copy_from_slice(chunk);
            self.batch.push(buffer);
        }
        if self.batch.len() >= BATCH_SIZE { self.submit_batch(SIZES.buffer_count as usize / 2) } else { Ok(()) }
    }

    /// Blocks until every queued frame has been sent.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.submit_batch(0)
    }

    /// Returns the number of frames that the interface accepted and then discarded.
    pub fn dropped(&self) -> u64 {
        self.dropped_count
    }

    /// Submits the batch, and wakes the driver until at most `max_in_flight` buffers are incomplete.
    fn submit_batch(&mut self, max_in_flight: usize) -> Result<(), Error> {
        let start = Instant::now();
        self.in_flight_count += self.batch.len();
        self.transmit.produce(self.batch.drain(..));
        loop {
            // SAFETY: the call is given no buffer.
            let sent = unsafe { libc::send(self.socket.as_raw_fd(), std::ptr::null(), 0, libc::MSG_DONTWAIT) };
            let result = sys::check_status(sent as i32);
            match result.as_ref().map_err(|error| error.raw_os_error()) {
                Ok(_) | Err(Some(libc::EAGAIN | libc::ENOBUFS)) => {}
                Err(Some(libc::EBUSY)) => self.dropped_count += 1,
                Err(_) => return result.map(drop).context("send on", &self.interface.name),
            }
            self.completed.clear();
            self.in_flight_count -= self.completion.consume(&mut self.completed, SIZES.buffer_count as usize);
            if self.in_flight_count <= max_in_flight {
                return Ok(());
            }
            if start.elapsed() > SEND_TIMEOUT {
                return Err(Error::SendTimeout(self.interface.name.clone()));
            }
        }
    }
}
