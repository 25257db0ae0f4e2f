//! Layouts of the maps that both the program and user space access.

use core::sync::atomic::AtomicU64;

/// An index into the `DROP_COUNTS` map.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum ProgramDrop {
    /// A bulk packet arrived on a queue that has no socket.
    UnreadBulk,
    /// A signalling packet arrived on a queue that has no socket.
    UnreadSignalling,
    /// The destination socket had reached `SOCKET_BUFFER_LIMIT`.
    SocketLimit,
    /// The queue's bulk sockets together had reached `QUEUE_BUFFER_LIMIT`.
    QueueLimit,
}

impl ProgramDrop {
    pub const COUNT: u32 = Self::QueueLimit as u32 + 1;
}

/// An entry of the `BUFFER_COUNTERS` map: cumulative counts of buffers, whose difference is the number that bulk
/// packets occupy in one socket's ring or in all rings of a queue. Each entry fills a cache line.
#[repr(C)]
pub struct BufferCounters {
    /// Written by the program.
    pub admitted: AtomicU64,
    /// Written by the workers.
    pub released: AtomicU64,
    _padding: [u64; 6],
}

/// The values of the `MIRROR_PORTS` map, whose keys are UDP destination ports.
pub mod mirror_format {
    /// Juniper's and Nokia's shims.
    pub const SHIM: u32 = 1;
    pub const HP_ERM: u32 = 2;
    pub const TZSP: u32 = 3;
}

const WORDS_PER_PROTOCOL: u32 = (1 << u16::BITS) / u64::BITS;

/// The number of `u64` entries in the `SIGNALLING_PORTS` map, which has one bit for each TCP, UDP and SCTP port.
pub const PORT_BITMAP_WORDS: u32 = 3 * WORDS_PER_PROTOCOL;

/// Returns the index and the mask of `port`'s bit in `SIGNALLING_PORTS`, or `None` if IP `protocol` has no ports.
#[inline(always)]
pub fn locate_port_bit(protocol: u32, port: u16) -> Option<(u32, u64)> {
    const TCP: u32 = 6;
    const UDP: u32 = 17;
    const SCTP: u32 = 132;
    let first_word = match protocol {
        TCP => 0,
        UDP => WORDS_PER_PROTOCOL,
        SCTP => 2 * WORDS_PER_PROTOCOL,
        _ => return None,
    };
    Some((first_word + u32::from(port) / u64::BITS, 1 << (u32::from(port) % u64::BITS)))
}
