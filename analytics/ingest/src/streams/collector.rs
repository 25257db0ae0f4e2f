//! Live rows from devices and apps, buffered and then committed together: to the store, or to Kafka.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use tapline_analytics_store::Conflict;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::decode::Decoder;
use super::inference::{Inference, MemberInference};
use super::relay::{self, Producer};
use super::rows::{Arrival, RowBuilder, RowOutcome};
use super::{Stream, StreamWriter};
use crate::archive::{self, MemberVisitor};
use crate::receipts::{IdempotencyLog, generate_commit_id};
use crate::set_aside::Reject;
use crate::{WriteBatch, hash_bytes, increment_counter};

pub const MAX_REQUEST_BYTES: usize = 16 << 20;
const MAX_REQUEST_ROWS: usize = 100_000;
const MAX_QUEUED_REQUESTS: usize = 1024;
const MAX_REPORTED_REASONS: usize = 10;
/// Above this, devices are not read until the buffered rows are committed.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
/// The longest that a device's row waits for a commit.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub enum Destination {
    Store(StreamWriter),
    Kafka(Producer),
}

/// The rows of one request, or of all devices.
struct PendingWrite {
    batch: WriteBatch,
    request_id: Option<i64>,
    /// Receives, after the commit, whether the rows were new.
    reply: Option<oneshot::Sender<bool>>,
}

pub struct DecodedRequest {
    batch: WriteBatch,
    filtered_count: usize,
    /// The hash of the idempotency key and the body.
    request_id: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Acknowledgement {
    pub accepted: usize,
    pub set_aside: usize,
    /// The rows that the stream's rules dropped. `None` if it has no rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    filtered: Option<usize>,
    /// The request's key was known, so nothing was added.
    repeated: bool,
    reasons: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("a request may hold up to {MAX_REQUEST_ROWS} rows")]
pub struct TooManyRows;

pub struct Collector {
    pub stream: Arc<Stream>,
    device_rows: Mutex<RowBuilder>,
    requests: mpsc::Sender<PendingWrite>,
}

impl Collector {
    /// The returned future commits the rows. It completes after `stop` is cancelled and all rows are committed.
    pub fn new(
        stream: Arc<Stream>,
        destination: Destination,
        stop: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (requests, queue) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let collector = Arc::new(Self { device_rows: Mutex::new(RowBuilder::new(stream.clone())), stream, requests });
        (collector.clone(), collector.run_commit_loop(destination, queue, stop))
    }

    pub(super) fn lock_device_rows(&self) -> MutexGuard<'_, RowBuilder> {
        self.device_rows.lock().expect("the lock is not poisoned")
    }

    pub(super) fn is_full(&self) -> bool {
        self.lock_device_rows().batch.memory_bytes >= MAX_BUFFERED_BYTES
    }

    /// Decodes a request's body, plain or gzip. Blocks.
    pub fn decode_request(&self, body: &[u8], source: &str, key: Option<&[u8]>) -> Result<DecodedRequest> {
        let (mut builder, now) = (RowBuilder::new(self.stream.clone()), time::now());
        let read_input =
            |visit: &mut MemberVisitor<'_>| archive::visit_members(body, source, MAX_REQUEST_BYTES as u64, visit);
        let (inference, mut member_index) = (Inference::new(&self.stream, &read_input), 0);
        let mut filtered_count = 0;
        read_input(&mut |name, input| {
            let inference = MemberInference { inference: &inference, member_index };
            let mut decoder = Decoder::new(self.stream.clone());
            member_index += 1;
            decoder.set_arrival_time(now);
            decoder.read_to_end(input, false, Some(inference), &mut |row| {
                ensure!(
                    builder.batch.row_count + builder.batch.rejects.len() + filtered_count < MAX_REQUEST_ROWS,
                    TooManyRows
                );
                let outcome = builder.add_row(row, name, Arrival::Live(now), Some(inference));
                filtered_count += usize::from(outcome == Ok(RowOutcome::Filtered));
                Ok(())
            })?;
            Ok(())
        })?;
        // Including the body keeps the rows of two apps that choose the same key.
        let request_id = key.map(|key| hash_bytes(key) ^ hash_bytes(body).rotate_left(1));
        Ok(DecodedRequest { batch: builder.take_batch(), filtered_count, request_id })
    }

    /// Returns once the rows are committed.
    pub async fn commit_request(
        &self,
        DecodedRequest { batch, filtered_count, request_id }: DecodedRequest,
    ) -> Result<Acknowledgement> {
        let reasons = batch.rejects.iter().take(MAX_REPORTED_REASONS);
        let reasons = reasons.map(Reject::format_reason).collect();
        let (accepted, set_aside) = (batch.row_count, batch.rejects.len());
        let (reply, response) = oneshot::channel();
        let _ = self.requests.send(PendingWrite { batch, request_id, reply: Some(reply) }).await;
        let is_new = response.await.map_err(|_| anyhow!("the collector is stopping"))?;
        let filtered = self.stream.rules.is_some().then_some(filtered_count);
        Ok(Acknowledgement { accepted, set_aside, filtered, repeated: !is_new, reasons })
    }

    async fn run_commit_loop(
        self: Arc<Self>,
        destination: Destination,
        mut queue: mpsc::Receiver<PendingWrite>,
        stop: CancellationToken,
    ) {
        let (reject_origin, mut reject_count, mut cached_log) = (generate_commit_id(), 0, None);
        loop {
            let (is_stopping, mut writes) = (stop.is_cancelled(), Vec::new());
            tokio::select! {
                biased;
                _ = queue.recv_many(&mut writes, MAX_QUEUED_REQUESTS) => {}
                () = stop.cancelled() => {}
                () = tokio::time::sleep(if self.is_full() { Duration::ZERO } else { FLUSH_INTERVAL }) => {}
            }
            let next_commit = tokio::time::sleep(MIN_COMMIT_INTERVAL);
            let batch = self.lock_device_rows().take_batch();
            writes.extend((!batch.is_empty()).then_some(PendingWrite { batch, request_id: None, reply: None }));
            for reject in writes.iter_mut().flat_map(|write| &mut write.batch.rejects) {
                reject_count += 1;
                reject.source = format!("{}, line {}", reject.source, reject.position);
                reject.position = reject_count;
                reject.origin = matches!(destination, Destination::Store(_)).then(|| reject_origin.clone());
            }
            let is_new = match &destination {
                _ if writes.is_empty() => Vec::new(),
                Destination::Store(writer) => commit_with_retry(writer, &mut cached_log, &writes).await,
                Destination::Kafka(producer) => self.produce_writes(producer, &writes).await,
            };
            for (write, is_new) in writes.into_iter().zip(is_new) {
                let _ = write.reply.map(|reply| reply.send(is_new));
            }
            if is_stopping {
                return;
            }
            next_commit.await;
        }
    }

    /// Only the archiver can detect a repeat, so every write is reported as new.
    async fn produce_writes(&self, producer: &Producer, writes: &[PendingWrite]) -> Vec<bool> {
        let messages =
            writes.iter().flat_map(|write| relay::encode_messages(&self.stream, &write.batch, write.request_id));
        producer.send_with_retry(messages.collect()).await;
        for write in writes {
            increment_counter(&self.stream.counters.rows, write.batch.row_count);
            increment_counter(&self.stream.counters.set_aside, write.batch.rejects.len());
        }
        vec![true; writes.len()]
    }
}

/// Retries until `writes` are stored. Returns whether each was new.
async fn commit_with_retry(
    writer: &StreamWriter,
    cached_log: &mut Option<IdempotencyLog>,
    writes: &[PendingWrite],
) -> Vec<bool> {
    let (commit_id, mut is_new) = (generate_commit_id(), Vec::new());
    loop {
        let attempt = async {
            let mut log = match cached_log.take().filter(|log| !log.has_expired_keys()) {
                Some(log) => log,
                None => IdempotencyLog::open_for_requests(&writer.table_writer, &writer.stream.name, "live").await?,
            };
            // A commit that reported an error may have succeeded.
            if log.last_commit_id() != commit_id {
                is_new = writes.iter().map(|write| write.request_id.is_none_or(|id| log.add_request_key(id))).collect();
                let new_writes = writes.iter().zip(&is_new).filter(|(_, is_new)| **is_new);
                let batches: Vec<_> = new_writes.map(|(write, _)| &write.batch).collect();
                log.commit(&commit_id, &batches).await?;
            }
            anyhow::Ok(log)
        };
        match attempt.await {
            Ok(log) => {
                *cached_log = Some(log);
                return is_new;
            }
            Err(error) if error.is::<Conflict>() => {}
            Err(error) => {
                tracing::warn!("the stream {}: {}; retrying", writer.stream.name, format_error(&error));
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
