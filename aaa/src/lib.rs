//! Subscriber state from and to the outside.
//!
//! The session logic is in [`tapline_subscriber`]. This crate gives it a thread under live capture
//! ([`Service`]), an accounting server, a store (Redis or a state file), and the operator's files.

#![forbid(unsafe_code)]

mod event_loop;
pub mod files;
mod listener;
mod nat_listener;
mod peer;
mod queue;
mod redis;
mod service;
mod state_file;
mod storage;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tapline_record::Timestamp;
use tapline_text::TextError;

pub use self::peer::PeerLink;
pub use self::queue::SignallingQueue;
pub use self::redis::Redis;
pub use self::service::{Config, Inheritance, Output, Service, ServiceHandle, Store};

/// After this long, NASes have stopped retransmitting, and an export of open sessions is out of date.
const MAX_DOWNTIME: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path}, {cause}")]
    Content { path: PathBuf, cause: TextError },
    #[error("cannot keep sessions in {path}: {cause}; give --state-dir a directory that this user can write to")]
    State { path: PathBuf, cause: io::Error },
    #[error("another process keeps its sessions in {0}; give each probe its own --state-dir")]
    StateInUse(PathBuf),
    #[error("cannot listen on {address}: {cause}; stop what uses that port, or choose another address")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot use the --redis URL: {0}; write redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss:// for TLS, or unix:///PATH"
    )]
    RedisUrl(::redis::RedisError),
    #[error("cannot use Redis at {address}: {cause}; check that it runs there, and the password in --redis")]
    Redis { address: String, cause: ::redis::RedisError },
    #[error(
        "Redis at {0} has no append-only file, so its restart would lose accounting that was acknowledged; \
         set \"appendonly yes\" in redis.conf, or accept that with --allow-volatile-redis"
    )]
    VolatileRedis(String),
    #[error("cannot read the sessions of the running probe: it has exited, or they are of a later format")]
    Snapshot,
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("the latest session changes could not be stored before the exit: {0}")]
    Unsaved(String),
}

/// The time of day, which is also packet time under live capture.
pub fn read_clock() -> Timestamp {
    to_timestamp(SystemTime::now())
}

fn to_timestamp(time: SystemTime) -> Timestamp {
    Timestamp::ZERO + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>, Error> {
    std::thread::Builder::new().name(name.into()).spawn(work).map_err(Error::Thread)
}
