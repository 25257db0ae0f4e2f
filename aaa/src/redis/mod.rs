//! Sessions shared through Redis: buckets that hold all of them, and a stream of their changes.
//!
//! A bucket is a string that changes are appended to. Redis returns a string at memory speed,
//! where a hash of five million fields would exceed the time allowed for start-up.

mod follower;

use std::time::Duration;

use redis::{Client, Connection, RedisError, RedisResult};
use tapline_record::Timestamp;
use tapline_subscriber::{Change, Sessions};

pub(crate) use self::follower::{Follower, ReplicationEvent};
use crate::Error;
use crate::storage::{Backend, WriteJob, append_item};

const BUCKET_COUNT: u32 = 16_384;
const STREAM_KEY: &str = "tapline:v1:changes";
/// How many entries the stream keeps. A follower that falls further behind reads the buckets again.
const STREAM_LENGTH: usize = 10_000;
const CHANGES_PER_ENTRY: usize = 128;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

fn format_bucket_key(number: u32) -> String {
    format!("tapline:v1:sessions:{number}")
}

/// A Redis server, and this process's name among its writers.
#[derive(Clone)]
pub struct Redis {
    client: Box<Client>,
    writer: String,
    needs_append_only: bool,
}

impl Redis {
    /// Connects to nothing yet. With `needs_append_only`, a server that would lose data in a restart is refused.
    pub fn new(url: &str, needs_append_only: bool) -> Result<Self, Error> {
        let client = Box::new(Client::open(url).map_err(Error::RedisUrl)?);
        Ok(Self {
            client,
            writer: format!("{}-{}", std::process::id(), crate::read_clock().micros()),
            needs_append_only,
        })
    }

    /// The server, without the password.
    pub fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    fn wrap_error(&self, cause: RedisError) -> Error {
        Error::Redis { address: self.address(), cause }
    }

    fn connect(&self) -> Result<Connection, Error> {
        let connect = || {
            let mut connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
            connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
            let is_acceptable = !self.needs_append_only
                || redis::cmd("INFO").arg("persistence").query::<String>(&mut connection)?.contains("aof_enabled:1");
            RedisResult::Ok(is_acceptable.then_some(connection))
        };
        connect().map_err(|cause| self.wrap_error(cause))?.ok_or_else(|| Error::VolatileRedis(self.address()))
    }

    /// Reads the sessions once, and neither follows nor changes them.
    pub fn load(&self, sessions: &mut Sessions) -> Result<(), Error> {
        Follower::new(self.clone()).load(sessions, Timestamp::ZERO)
    }

    pub(crate) fn create_writer(&self) -> Writer {
        Writer { redis: self.clone(), connection: None }
    }
}

pub(crate) struct Writer {
    redis: Redis,
    connection: Option<Connection>,
}

impl Writer {
    fn store(&mut self, changes: &[&Change]) -> Result<(), Error> {
        let mut connection = self.connection.take().map_or_else(|| self.redis.connect(), Ok)?;
        for batch in changes.chunks(32 * CHANGES_PER_ENTRY) {
            let mut pipeline = redis::pipe();
            for changes in batch.chunks(CHANGES_PER_ENTRY) {
                pipeline.cmd("EVAL").arg(include_str!("store.lua")).arg(changes.len() + 1);
                for change in changes {
                    pipeline.arg(format_bucket_key(crc32fast::hash(&change.key) % BUCKET_COUNT));
                }
                pipeline.arg(STREAM_KEY);
                let (mut entry, mut states) = (Vec::new(), Vec::new());
                for change in changes {
                    entry.clear();
                    append_item(&mut entry, &change.key);
                    append_item(&mut entry, &change.state);
                    pipeline.arg(&entry);
                    if !Change::is_removal(&change.state) {
                        append_item(&mut states, &change.state);
                    }
                }
                pipeline.arg((states, &self.redis.writer, STREAM_LENGTH));
            }
            pipeline.exec(&mut connection).map_err(|cause| self.redis.wrap_error(cause))?;
        }
        self.connection = Some(connection);
        Ok(())
    }
}

impl Backend for Writer {
    fn write(&mut self, job: &WriteJob) -> Result<(), String> {
        let changes: Vec<_> = job.changes.iter().chain(job.export.iter().flat_map(|chunk| &chunk.sessions)).collect();
        if changes.is_empty() {
            return Ok(());
        }
        // The server may have closed a connection that was idle, which is not an outage.
        let was_connected = self.connection.is_some();
        let outcome =
            self.store(&changes).or_else(|error| if was_connected { self.store(&changes) } else { Err(error) });
        outcome.map_err(|error| error.to_string())
    }
}
