//! The accounting server's socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt};
use tapline_record::Timestamp;

/// RFC 2866 section 3.
const MAX_REQUEST_BYTES: usize = 4096;
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;
/// How soon an idle receiver notices that it should stop.
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(200);

/// Where a request arrived. A NAS ignores a response from any other of this host's addresses.
#[derive(Clone, Copy)]
enum LocalAddress {
    V4(in_pktinfo),
    V6(in6_pktinfo),
}

/// A request, or the response to it.
pub(crate) struct Packet {
    pub client: SocketAddr,
    pub time: Timestamp,
    pub payload: Vec<u8>,
    local_address: Option<LocalAddress>,
}

impl Packet {
    pub fn into_response(self, payload: Vec<u8>) -> Self {
        Self { payload, ..self }
    }
}

/// Returns a socket with a receive timeout, and a buffer that takes a burst. It is one of `inherited` if that has the
/// address.
pub(crate) fn bind_socket(address: SocketAddr, inherited: &[UdpSocket]) -> io::Result<UdpSocket> {
    let existing = inherited.iter().find(|socket| socket.local_addr().is_ok_and(|local| local == address));
    let udp = existing.map_or_else(|| UdpSocket::bind(address), UdpSocket::try_clone)?;
    udp.set_read_timeout(Some(RECEIVE_TIMEOUT))?;
    // Only a privileged process may exceed the system's limit.
    socket::setsockopt(&udp, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES)
        .or_else(|_| socket::setsockopt(&udp, sockopt::RcvBuf, &RECEIVE_BUFFER_BYTES))?;
    Ok(udp)
}

pub(crate) fn to_socket_address(storage: SockaddrStorage) -> Option<SocketAddr> {
    storage.as_sockaddr_in().map(|&it| it.into()).or(storage.as_sockaddr_in6().map(|&it| it.into()))
}

pub(crate) struct Listener(pub UdpSocket);

impl Listener {
    pub fn bind(address: SocketAddr, inherited: &[UdpSocket]) -> io::Result<Self> {
        let udp = bind_socket(address, inherited)?;
        match address {
            SocketAddr::V4(_) => socket::setsockopt(&udp, sockopt::Ipv4PacketInfo, &true)?,
            SocketAddr::V6(_) => socket::setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(Self(udp))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// The next request, or `None` after [`RECEIVE_TIMEOUT`].
    pub fn receive(&self) -> Option<Packet> {
        let (mut payload, mut control) = ([0; MAX_REQUEST_BYTES], [0; 64]);
        let mut buffers = [IoSliceMut::new(&mut payload)];
        let received =
            socket::recvmsg::<SockaddrStorage>(self.0.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty());
        let message = received.ok()?;
        let client = to_socket_address(message.address?)?;
        // The routing table chooses the interface of the response.
        let local_address = message.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::Ipv4PacketInfo(info) => Some(LocalAddress::V4(in_pktinfo { ipi_ifindex: 0, ..info })),
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                Some(LocalAddress::V6(in6_pktinfo { ipi6_ifindex: 0, ..info }))
            }
            _ => None,
        });
        let length = message.bytes;
        Some(Packet { client, time: crate::read_clock(), payload: payload[..length].to_vec(), local_address })
    }

    pub fn send(&self, response: &Packet) {
        let source = response.local_address.as_ref().map(|local_address| match local_address {
            LocalAddress::V4(info) => ControlMessage::Ipv4PacketInfo(info),
            LocalAddress::V6(info) => ControlMessage::Ipv6PacketInfo(info),
        });
        let (payload, client) = ([IoSlice::new(&response.payload)], SockaddrStorage::from(response.client));
        // A response that cannot be sent is like a lost one: the NAS retransmits its request.
        let _ = socket::sendmsg(self.0.as_raw_fd(), &payload, source.as_slice(), MsgFlags::empty(), Some(&client));
    }
}
