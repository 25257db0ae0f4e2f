//! The HTTP listener, which identifies each client as it connects.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tapline_analytics_jobs::peer::TrustedUsers;
use tokio::net::{TcpListener, TcpStream};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8470);

/// Binds `address`. Without one, binds [`DEFAULT_ADDRESS`] or, since instances may share a host, any free port.
pub async fn bind_listener(address: Option<SocketAddr>) -> Result<TcpListener> {
    let requested_address = address.unwrap_or(DEFAULT_ADDRESS);
    match TcpListener::bind(requested_address).await {
        Err(error) if address.is_none() && error.kind() == ErrorKind::AddrInUse => {
            tracing::warn!("{requested_address} is in use; choose an address with --listen");
            TcpListener::bind((requested_address.ip(), 0)).await
        }
        result => result,
    }
    .with_context(|| format!("cannot listen on {requested_address}"))
}

#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub is_trusted_user: bool,
}

pub(super) struct PeerListener {
    pub listener: TcpListener,
    /// `None` where tokens authenticate clients.
    pub trusted_users: Option<TrustedUsers>,
}

impl Listener for PeerListener {
    type Io = TcpStream;
    type Addr = Peer;

    async fn accept(&mut self) -> (TcpStream, Peer) {
        let (stream, address) = Listener::accept(&mut self.listener).await;
        let _ = stream.set_nodelay(true);
        let is_trusted_user = self.trusted_users.as_ref().is_some_and(|users| users.is_trusted_peer(&stream));
        (stream, Peer { address, is_trusted_user })
    }

    fn local_addr(&self) -> io::Result<Peer> {
        Ok(Peer { address: self.listener.local_addr()?, is_trusted_user: false })
    }
}

impl Connected<IncomingStream<'_, PeerListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, PeerListener>) -> Self {
        stream.remote_addr().clone()
    }
}
