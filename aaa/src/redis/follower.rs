//! Reads all sessions from Redis, then their changes, and finds its position again after an outage.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use redis::{Connection, ErrorKind, RedisResult, ServerErrorKind};
use tapline_record::Timestamp;
use tapline_subscriber::{Change, Sessions};

use super::{BUCKET_COUNT, Redis, STREAM_KEY, STREAM_LENGTH, format_bucket_key};
use crate::Error;
use crate::storage::{append_item, split_items};

const RETRY_DELAY: Duration = Duration::from_millis(200);
const BLOCK_MILLISECONDS: u32 = 500;
const BUCKETS_PER_READ: u32 = 32;
const ENTRIES_PER_READ: usize = 32;
/// The position before a stream's first entry.
const STREAM_START: &str = "0-0";

/// A stream entry: its id, its writer's name, and packed session states.
type Entry = (String, (String, Vec<u8>));

/// A stream's name, and entries of it.
type Stream = (String, Vec<Entry>);

pub(crate) enum ReplicationEvent {
    /// Packed session states.
    States(Vec<u8>),
    /// Changes were missed, and all sessions follow.
    Reloading { last_contact: Timestamp },
    /// The reload is complete. Any other session that was known at `last_contact` has ended since.
    Reloaded { last_contact: Timestamp },
    /// Redis lacks changes that it once had: it was emptied, or restored from an older copy.
    DataLost,
}

pub(crate) struct Follower {
    redis: Redis,
    /// The last entry read, once all sessions have been.
    position: Option<String>,
    last_contact: Timestamp,
}

fn parse_entry_id(id: &str) -> Option<(u64, u64)> {
    let (time, sequence) = id.split_once('-')?;
    time.parse().ok().zip(sequence.parse().ok())
}

/// Delivers every session, and returns a position in the stream from before the first was read.
fn scan_buckets(connection: &mut Connection, mut deliver: impl FnMut(Vec<u8>)) -> RedisResult<String> {
    let last: Vec<Entry> = redis::cmd("XREVRANGE").arg((STREAM_KEY, "+", "-", "COUNT", 1)).query(connection)?;
    for first in (0..BUCKET_COUNT).step_by(BUCKETS_PER_READ as usize) {
        let names: Vec<_> = (first..first + BUCKETS_PER_READ).map(format_bucket_key).collect();
        let buckets: Vec<Option<Vec<u8>>> = redis::cmd("MGET").arg(names).query(connection)?;
        let mut states = Vec::with_capacity(buckets.iter().flatten().map(Vec::len).sum());
        buckets.iter().flatten().for_each(|bucket| append_newest_states(bucket, &mut states));
        if !states.is_empty() {
            deliver(states);
        }
    }
    Ok(last.into_iter().next().map_or(STREAM_START.into(), |(id, _)| id))
}

/// Picks each session's newest state from a bucket, as `store.lua` does when it compacts one.
fn append_newest_states(bucket: &[u8], states: &mut Vec<u8>) {
    let mut items = split_items(bucket.get(4..).unwrap_or_default());
    let mut entries: Vec<_> = std::iter::from_fn(|| items.next().zip(items.next())).collect();
    // The sort is stable, so of two with the same time the later written comes last.
    entries.sort_by_key(|&(key, state)| (key, Change::parse_time(state)));
    let newest = entries.chunk_by(|a, b| a.0 == b.0).filter_map(|same| same.last());
    newest.filter(|(_, state)| !Change::is_removal(state)).for_each(|(_, state)| append_item(states, state));
}

impl Follower {
    pub fn new(redis: Redis) -> Self {
        Self { redis, position: None, last_contact: Timestamp::ZERO }
    }

    /// The initial load, before any packet is processed. It waits for a Redis that is still reading its own files.
    pub fn load(&mut self, sessions: &mut Sessions, now: Timestamp) -> Result<(), Error> {
        let is_loading = |error: &Error| matches!(error, Error::Redis { cause, .. } if cause.kind() == ErrorKind::Server(ServerErrorKind::BusyLoading));
        let mut result = self.load_once(sessions, now);
        if result.as_ref().is_err_and(is_loading) {
            tracing::info!("waiting for Redis at {} to load its data", self.redis.address());
        }
        while result.as_ref().is_err_and(is_loading) {
            thread::sleep(RETRY_DELAY);
            result = self.load_once(sessions, now);
        }
        result
    }

    fn load_once(&mut self, sessions: &mut Sessions, now: Timestamp) -> Result<(), Error> {
        let mut connection = self.redis.connect()?;
        let (before, (sender, batches)) = (sessions.counts().open, crossbeam_channel::bounded(8));
        let (position, unreadable) = thread::scope(|scope| {
            let reader = scope.spawn(move || scan_buckets(&mut connection, |states| sender.send(states).unwrap_or(())));
            let unreadable: usize =
                batches.iter().map(|states| sessions.restore(split_items(&states), now, None)).sum();
            (reader.join().expect("reading does not panic"), unreadable)
        });
        (self.position, self.last_contact) = (Some(position.map_err(|cause| self.redis.wrap_error(cause))?), now);
        sessions.finish_loading(now);
        let (count, address) = (sessions.counts().open.saturating_sub(before), self.redis.address());
        tracing::info!("loaded {count} sessions from Redis at {address}");
        if unreadable > 0 {
            tracing::warn!("Redis at {address} has {unreadable} sessions that this version cannot read");
        }
        Ok(())
    }

    pub fn run(mut self, stop: &AtomicBool, deliver: &impl Fn(ReplicationEvent)) {
        let mut is_disconnected = self.position.is_none();
        while !stop.load(Relaxed) {
            let outcome = self.redis.connect().and_then(|mut connection| {
                while !stop.load(Relaxed) {
                    self.read_changes(&mut connection, deliver).map_err(|cause| self.redis.wrap_error(cause))?;
                    if std::mem::take(&mut is_disconnected) {
                        tracing::info!("following Redis at {} again", self.redis.address());
                    }
                }
                Ok(())
            });
            if let Err(error) = outcome {
                if !std::mem::replace(&mut is_disconnected, true) {
                    tracing::warn!("continuing with the sessions known so far: {error}");
                }
                thread::sleep(RETRY_DELAY);
            }
        }
    }

    fn read_changes(&mut self, connection: &mut Connection, deliver: &impl Fn(ReplicationEvent)) -> RedisResult<()> {
        let Some(position) = &self.position else {
            self.position = Some(scan_buckets(connection, |states| deliver(ReplicationEvent::States(states)))?);
            return Ok(());
        };
        let (read, own_entry, length): (Option<Vec<Stream>>, Vec<Entry>, usize) = redis::pipe()
            .cmd("XREAD")
            .arg(("COUNT", ENTRIES_PER_READ, "BLOCK", BLOCK_MILLISECONDS, "STREAMS", STREAM_KEY, position))
            .cmd("XRANGE")
            .arg((STREAM_KEY, position, position))
            .cmd("XLEN")
            .arg(STREAM_KEY)
            .query(connection)?;
        // While the last entry read is still there, so is everything after it.
        if own_entry.is_empty() && (position != STREAM_START || length >= STREAM_LENGTH) {
            let first: Vec<Entry> = redis::cmd("XRANGE").arg((STREAM_KEY, "-", "+", "COUNT", 1)).query(connection)?;
            let has_fallen_behind = length >= STREAM_LENGTH
                && first.first().is_some_and(|it| parse_entry_id(&it.0) > parse_entry_id(position));
            deliver(if has_fallen_behind {
                ReplicationEvent::Reloading { last_contact: self.last_contact }
            } else {
                ReplicationEvent::DataLost
            });
            self.position = Some(scan_buckets(connection, |states| deliver(ReplicationEvent::States(states)))?);
            if has_fallen_behind {
                deliver(ReplicationEvent::Reloaded { last_contact: self.last_contact });
            }
            return Ok(());
        }
        self.last_contact = crate::read_clock();
        for (id, (writer, packed)) in read.into_iter().flatten().flat_map(|(_, entries)| entries) {
            if writer != self.redis.writer {
                deliver(ReplicationEvent::States(packed));
            }
            self.position = Some(id);
        }
        Ok(())
    }
}
