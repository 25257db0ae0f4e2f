//! The socket to which a NAT sends its events, as to a flow collector or a syslog server.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt};
use tapline_net::{Datagram, Endpoint};
use tapline_subscriber::IPFIX_PORT;

use crate::listener::{bind_socket, to_socket_address};
use crate::{SignallingQueue, read_clock};

pub(crate) struct NatListener {
    pub socket: UdpSocket,
    pub address: SocketAddr,
    /// An inherited socket's count of drops includes those that the predecessor reported.
    is_inherited: bool,
}

impl NatListener {
    pub fn bind(address: SocketAddr, inherited: &[UdpSocket]) -> io::Result<Self> {
        let socket = bind_socket(address, inherited)?;
        socket::setsockopt(&socket, sockopt::RxqOvfl, &1)?;
        Ok(Self { address: socket.local_addr()?, socket, is_inherited: !inherited.is_empty() })
    }

    /// Passes each datagram to `queue` as if it had been mirrored: neither is acknowledged or retransmitted.
    pub fn run(&self, queue: &SignallingQueue, stop: &AtomicBool) {
        // The port selects the protocol, which then tells flow export from syslog by content.
        let to = Endpoint { ip: self.address.ip(), port: Some(IPFIX_PORT) };
        let (mut payload, mut last_arrival) = (vec![0; u16::MAX.into()], read_clock());
        let mut last_drop_count = (!self.is_inherited).then_some(0);
        while !stop.load(Relaxed) {
            let Some((sender, length, drop_count)) = self.receive(&mut payload) else { continue };
            let arrival = read_clock();
            if last_drop_count.is_some_and(|count| count != drop_count) {
                queue.report_gap(last_arrival..arrival);
            }
            (last_arrival, last_drop_count) = (arrival, Some(drop_count));
            let from = Endpoint { ip: sender.ip().to_canonical(), port: Some(sender.port()) };
            queue.submit(&Datagram::new(arrival, from, to, &payload[..length]));
        }
    }

    /// Returns the sender, the length, and how many datagrams the socket has dropped so far.
    fn receive(&self, payload: &mut [u8]) -> Option<(SocketAddr, usize, u32)> {
        let (mut buffers, mut control) = ([IoSliceMut::new(payload)], [0; 64]);
        let descriptor = self.socket.as_raw_fd();
        let message =
            socket::recvmsg::<SockaddrStorage>(descriptor, &mut buffers, Some(&mut control), MsgFlags::empty()).ok()?;
        let drop_count = message.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::RxqOvfl(count) => Some(count),
            _ => None,
        });
        Some((to_socket_address(message.address?)?, message.bytes, drop_count.unwrap_or(0)))
    }
}
