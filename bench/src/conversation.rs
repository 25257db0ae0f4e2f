//! TCP and UDP conversations, which keep their own sequence numbers and IP identifications.

use std::net::SocketAddr;
use std::ops::Range;

use crate::packet::{DESTINATION_PORT, SOURCE_PORT, TCP, write_u16};
use crate::{Packet, Side};

// Fields of the TCP header.
const TCP_SEQUENCE: Range<usize> = 4..8;
const TCP_ACKNOWLEDGEMENT: Range<usize> = 8..12;
const TCP_OFFSET_FLAGS_WINDOW: Range<usize> = 12..16;
const TCP_CHECKSUM: usize = 16;

/// A socket address, or its text: `10.0.0.1:80`, `[2001:db8::1]:80`.
pub trait Address {
    fn socket(self) -> SocketAddr;
}

impl Address for SocketAddr {
    fn socket(self) -> SocketAddr {
        self
    }
}

impl Address for &str {
    fn socket(self) -> SocketAddr {
        self.parse().unwrap_or_else(|_| panic!("{self} is not an address and port"))
    }
}

/// Datagrams between two sockets.
#[derive(Clone, Debug)]
pub struct Udp {
    ends: [SocketAddr; 2],
    id: u16,
}

impl Udp {
    pub fn new(client: impl Address, server: impl Address) -> Self {
        let ends = [client.socket(), server.socket()];
        Self { ends, id: ends[0].port().wrapping_mul(251) }
    }

    pub fn client(&mut self, payload: impl AsRef<[u8]>) -> Packet {
        self.send(Side::Client, payload.as_ref())
    }

    pub fn server(&mut self, payload: impl AsRef<[u8]>) -> Packet {
        self.send(Side::Server, payload.as_ref())
    }

    pub fn send(&mut self, from: Side, payload: &[u8]) -> Packet {
        self.id = self.id.wrapping_add(1);
        Packet::udp(from, self.id, from.orient(self.ends), payload)
    }
}

/// A TCP connection. Every segment acknowledges all that the other side has sent, whether or not that was captured.
///
/// Omit [`Tcp::connect`] for a capture that starts mid-connection. To overlap segments, clone the connection and send
/// the same bytes from the clone with other split offsets.
#[derive(Clone, Debug)]
pub struct Tcp {
    ends: [SocketAddr; 2],
    id: u16,
    next: [u32; 2],
    segment_size: u16,
}

impl Tcp {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;

    pub fn new(client: impl Address, server: impl Address) -> Self {
        let Udp { ends, id } = Udp::new(client, server);
        Self { ends, id, next: [1_000, 5_000_000], segment_size: 1400 }
    }

    /// Sets each side's initial sequence number.
    #[must_use]
    pub fn starting_at(self, client: u32, server: u32) -> Self {
        Self { next: [client, server], ..self }
    }

    /// Sets the maximum segment size. The default is 1,400 bytes.
    #[must_use]
    pub fn segment_size(self, segment_size: u16) -> Self {
        Self { segment_size, ..self }
    }

    /// The three packets of the handshake.
    pub fn connect(&mut self) -> Vec<Packet> {
        let syn = self.segment(Side::Client, Self::SYN, &[]);
        vec![syn, self.segment(Side::Server, Self::SYN | Self::ACK, &[]), self.ack(Side::Client)]
    }

    pub fn client(&mut self, data: impl AsRef<[u8]>) -> Vec<Packet> {
        self.send(Side::Client, data.as_ref(), &[])
    }

    pub fn server(&mut self, data: impl AsRef<[u8]>) -> Vec<Packet> {
        self.send(Side::Server, data.as_ref(), &[])
    }

    pub fn client_split(&mut self, data: impl AsRef<[u8]>, split_offsets: &[usize]) -> Vec<Packet> {
        self.send(Side::Client, data.as_ref(), split_offsets)
    }

    pub fn server_split(&mut self, data: impl AsRef<[u8]>, split_offsets: &[usize]) -> Vec<Packet> {
        self.send(Side::Server, data.as_ref(), split_offsets)
    }

    /// Sends `data`, starting a new segment at each offset in `split_offsets` and whenever one is full.
    pub fn send(&mut self, from: Side, data: &[u8], split_offsets: &[usize]) -> Vec<Packet> {
        let mut bounds = [&[0, data.len()], split_offsets].concat();
        bounds.sort_unstable();
        let size = self.segment_size.into();
        let chunks = bounds.windows(2).flat_map(|bounds| data[bounds[0]..bounds[1]].chunks(size));
        chunks.map(|chunk| self.segment(from, Self::PSH | Self::ACK, chunk)).collect()
    }

    pub fn ack(&mut self, from: Side) -> Packet {
        self.segment(from, Self::ACK, &[])
    }

    pub fn fin(&mut self, from: Side) -> Packet {
        self.segment(from, Self::FIN | Self::ACK, &[])
    }

    pub fn reset(&mut self, from: Side) -> Packet {
        self.segment(from, Self::RST | Self::ACK, &[])
    }

    /// The client's FIN, the server's FIN and the last ACK.
    pub fn close(&mut self) -> Vec<Packet> {
        vec![self.fin(Side::Client), self.fin(Side::Server), self.ack(Side::Client)]
    }

    /// One segment with exactly these flags.
    pub fn segment(&mut self, from: Side, flags: u8, data: &[u8]) -> Packet {
        let ([source, target], [sequence, acknowledged]) = (from.orient(self.ends), from.orient(self.next));
        let consumes_sequence_number = flags & (Self::SYN | Self::FIN) != 0;
        self.next[from as usize] = sequence.wrapping_add(data.len() as u32 + u32::from(consumes_sequence_number));
        self.id = self.id.wrapping_add(1);

        let [size_high, size_low] = self.segment_size.to_be_bytes();
        let size_and_window_scale = [2, 4, size_high, size_low, 1, 3, 3, 7];
        let options = if flags & Self::SYN == 0 { &[][..] } else { &size_and_window_scale };
        let mut header = [0; 20];
        write_u16(&mut header, SOURCE_PORT, source.port());
        write_u16(&mut header, DESTINATION_PORT, target.port());
        header[TCP_SEQUENCE].copy_from_slice(&sequence.to_be_bytes());
        if flags & Self::ACK != 0 {
            header[TCP_ACKNOWLEDGEMENT].copy_from_slice(&acknowledged.to_be_bytes());
        }
        header[TCP_OFFSET_FLAGS_WINDOW].copy_from_slice(&[(5 + options.len() as u8 / 4) << 4, flags, 0xfa, 0xf0]);
        Packet::ip(from, self.id, [source.ip(), target.ip()], TCP, &[&header, options, data])
            .with_transport_checksum(TCP, TCP_CHECKSUM)
    }
}
