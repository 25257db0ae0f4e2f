//! The listener for devices.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tapline_analytics_store::time;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::collector::Collector;
use super::decode::Decoder;
use super::rows::Arrival;

const MAX_CONNECTIONS: u64 = 50_000;
/// File descriptors reserved for the store and the HTTP server.
const RESERVED_DESCRIPTORS: u64 = 512;

/// Prefixes of HTTP and TLS requests. A web page can make a browser send one, with lines of its choice, to any local port.
const BROWSER_PREFIXES: [&[u8]; 5] = [b"GET /", b"POST /", b"HEAD /", b"OPTIONS /", b"\x16\x03\x01"];

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it, so that those of unreachable devices are eventually closed.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(16_384)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Raises the limit on open files to the hard limit, and returns it.
fn raise_descriptor_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call gets a valid pointer to an `rlimit`, and keeps nothing.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
    }
    limit.rlim_cur
}

/// Serves until it is dropped, which closes the connections.
pub async fn serve(listener: TcpListener, collector: Arc<Collector>) {
    let (stream, max_connections) =
        (&collector.stream, raise_descriptor_limit().saturating_sub(RESERVED_DESCRIPTORS).min(MAX_CONNECTIONS));
    let mut connections = tokio::task::JoinSet::new();
    tracing::info!(
        "the stream {} takes up to {max_connections} devices on {}",
        stream.name,
        listener.local_addr().expect("it is bound")
    );
    loop {
        stream.counters.connections.store(connections.len() as u64, Ordering::Relaxed);
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(result) = connections.join_next() => {
                if let Ok(Err(error)) = result {
                    stream.counters.connections_refused.fetch_add(1, Ordering::Relaxed);
                    tracing::warn!("the stream {}: {error:#}", stream.name);
                }
                continue;
            }
        };
        let (socket, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("the stream {}: cannot accept a connection: {error}; retrying", stream.name);
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (collector, has_capacity) = (collector.clone(), (connections.len() as u64) < max_connections);
        connections.spawn(async move {
            let (address, allow) = (peer.ip().to_canonical(), &collector.stream.allow);
            let is_allowed = allow.is_empty() || allow.iter().any(|network| network.contains(&address));
            ensure!(is_allowed, "{address} is refused, since it is not in `allow`");
            ensure!(has_capacity, "{address} is refused, since {max_connections} devices are connected");
            handle_connection(socket, &peer.to_string(), &collector)
                .await
                .with_context(|| format!("{peer} is disconnected"))
        });
    }
}

async fn handle_connection(socket: TcpStream, peer: &str, collector: &Collector) -> Result<()> {
    let (mut decoder, mut is_first_chunk) = (Decoder::new(collector.stream.clone()), true);
    while socket.readable().await.is_ok() {
        while collector.is_full() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if !receive_chunk(&socket, &mut decoder, &mut is_first_chunk, peer, collector)? {
            break;
        }
        tokio::task::coop::consume_budget().await;
    }
    decoder.reject_pending("the connection ended within the row", &mut |row| {
        let _ = collector.lock_device_rows().add_row(row, peer, Arrival::Live(time::now()), None);
        Ok(())
    })
}

/// Returns false at the end of the connection. The buffer is on the stack, so an idle connection uses no memory for it.
fn receive_chunk(
    socket: &TcpStream,
    decoder: &mut Decoder,
    is_first_chunk: &mut bool,
    peer: &str,
    collector: &Collector,
) -> Result<bool> {
    let mut buffer = [0; 16 << 10];
    let bytes = match socket.try_read(&mut buffer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
        Ok(0) | Err(_) => return Ok(false),
        Ok(length) => &buffer[..length],
    };
    let is_browser = std::mem::take(is_first_chunk) && BROWSER_PREFIXES.iter().any(|start| bytes.starts_with(start));
    ensure!(!is_browser, "it speaks HTTP or TLS, and this port is for devices");
    let (now, mut rows) = (time::now(), collector.lock_device_rows());
    decoder.set_arrival_time(now);
    decoder.feed(bytes, &mut |row| {
        let _ = rows.add_row(row, peer, Arrival::Live(now), None);
        Ok(())
    })?;
    Ok(true)
}
