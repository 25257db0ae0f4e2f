//! Authenticating a TCP client on this host by the user ID of its socket.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use netlink_packet_core_0_9::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_LISTEN};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_sys::Socket;
use tapline_analytics_store::Store;
use tokio::net::TcpStream;

const ROOT_UID: u32 = 0;
/// `INET_DIAG_NOCOOKIE`: matches a socket by its addresses alone.
const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// The users whom file permissions let read the store: root, the user of this process, and the owner of its directory.
#[derive(Clone, Debug)]
pub struct TrustedUsers(Vec<u32>);

impl TrustedUsers {
    pub fn new(store: Option<&Store>) -> Self {
        let directory = store
            .and_then(|store| store.location.url.to_file_path().ok().filter(|_| store.location.url.scheme() == "file"));
        let owner_uid = directory.and_then(|directory| Some(directory.metadata().ok()?.uid()));
        // SAFETY: `geteuid` has no arguments and cannot fail.
        let process_uid = unsafe { libc::geteuid() };
        Self([ROOT_UID, process_uid].into_iter().chain(owner_uid).collect())
    }

    /// Whether the other end of `stream` is a socket that one of these users holds open on this host.
    pub fn is_trusted_peer(&self, stream: &TcpStream) -> bool {
        let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return false };
        let uid = find_peer_uid(local, peer).unwrap_or_else(|error| {
            tracing::warn!("cannot look up the user of the client {peer} with sock_diag: {error}");
            None
        });
        uid.is_some_and(|uid| self.0.contains(&uid))
    }
}

/// Returns the owner of the socket that is bound to `peer` and connected to `local`, by sock_diag(7). The kernel
/// answers from its connection hash table during `send`, so this neither blocks nor scans the host's sockets.
fn find_peer_uid(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    // A connection between IPv4-mapped addresses is hashed as IPv4, whatever the family of either socket.
    let socket_id = SocketId {
        source_address: peer.ip().to_canonical(),
        source_port: peer.port(),
        destination_address: local.ip().to_canonical(),
        destination_port: local.port(),
        interface_id: 0,
        cookie: ANY_COOKIE,
    };
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id,
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut buffer = vec![0; request.buffer_len()];
    request.serialize(&mut buffer);

    let socket = Socket::new(libc::NETLINK_SOCK_DIAG)?;
    socket.send(&buffer, 0)?;
    let (response, _) = socket.recv_from_full()?;
    match NetlinkMessage::<SockDiagMessage>::deserialize(&response).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => {
            // A closed socket has no inode and can report UID 0. Without a match, the kernel returns any listener on the port.
            let is_open_connection = response.header.inode != 0 && response.header.state != TCP_LISTEN;
            Ok(is_open_connection.then_some(response.header.uid))
        }
        NetlinkPayload::Error(error) if error.to_io().kind() == io::ErrorKind::NotFound => Ok(None),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(io::Error::other("unexpected netlink message type")),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_an_open_connection_has_a_peer_uid() {
        let own_uid = Some(TrustedUsers::new(None).0[1]);
        let mapped = "::ffff:127.0.0.1";
        for (server_ip, target_ip) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", mapped), (mapped, "127.0.0.1")]
        {
            let listener = TcpListener::bind((server_ip, 0)).unwrap();
            let client = TcpStream::connect((target_ip, listener.local_addr().unwrap().port())).unwrap();
            let (accepted, peer) = listener.accept().unwrap();
            let local = accepted.local_addr().unwrap();
            assert_eq!(find_peer_uid(local, peer).unwrap(), own_uid, "{target_ip} to {server_ip}");
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(find_peer_uid(local, peer).unwrap(), own_uid, "half-closed");
            drop(client);
            assert_eq!(find_peer_uid(local, peer).unwrap(), None, "closed");
            assert_eq!(find_peer_uid(SocketAddr::new(local.ip(), 1), local).unwrap(), None, "listening");
        }
    }
}
