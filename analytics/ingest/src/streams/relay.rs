//! A stream through Kafka: from stateless collectors into its topic, and from there into the store.
//!
//! A message holds the JSON lines of one key, or one row that was set aside.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use datafusion::arrow::util::display::array_value_to_string;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tapline_analytics_store::output::encode_json_lines;
use tapline_analytics_store::time;
use tapline_analytics_store::{Snapshot, Transaction};
use tapline_kafka::Settings;
use tokio::runtime::Handle;

use super::decode::{DecodedRow, Decoder};
use super::rows::{Arrival, RowBuilder};
use super::value::Rejection;
use super::{Stream, StreamWriter};
use crate::kafka::{ClientLogger, MessageHandler, create_client};
use crate::receipts::{IdempotencyLog, generate_commit_id};
use crate::{WriteBatch, hash_bytes};

const VERSION_HEADER: (&str, &str) = ("tapline-stream", "1");
/// Has the same value each time that a request with an idempotency key is sent.
const ID_HEADER: &str = "id";
/// `OUTBOX NUMBER`, for the rows of files.
pub(super) const SEQUENCE_HEADER: &str = "sequence";
/// An outbox sends this many numbers, in any order, and continues only when all are acknowledged.
pub(super) const WINDOW_SIZE: u64 = 2048;
const REASON_HEADER: &str = "set-aside";
const SOURCE_HEADER: &str = "source";
/// Of a file's reject, whose key is then its origin.
const LINE_HEADER: &str = "line";
const TARGET_MESSAGE_BYTES: usize = 256 << 10;

pub(super) struct OutgoingMessage {
    pub key: String,
    pub payload: Vec<u8>,
    pub headers: Vec<(String, String)>,
}

pub struct Producer {
    client: FutureProducer<ClientLogger>,
    settings: Settings,
}

impl Producer {
    pub fn new(settings: Settings) -> Result<Self> {
        let defaults = [
            ("enable.idempotence", "true"),
            // A message that timed out may have arrived, and sending it again would repeat it.
            ("message.timeout.ms", "0"),
            ("compression.type", "lz4"),
            ("partitioner", "murmur2_random"),
        ];
        let client =
            create_client(&settings, &mut settings.client_config(&defaults), ClientLogger::new(settings.clone()))?;
        Ok(Self { client, settings })
    }

    /// Retries until the brokers have acknowledged all of `unsent`.
    pub(super) async fn send_with_retry(&self, mut unsent: Vec<OutgoingMessage>) {
        while !unsent.is_empty() {
            let deliveries = unsent.iter().map(|OutgoingMessage { key, payload, headers }| {
                let pairs = headers.iter().map(|(key, value)| (&**key, &**value)).chain([VERSION_HEADER]);
                let headers = pairs.fold(OwnedHeaders::new(), |headers, (key, value)| {
                    headers.insert(Header { key, value: Some(value) })
                });
                let mut record = FutureRecord::to(self.settings.topic()).payload(payload).headers(headers);
                record.key = Some(key).filter(|key| !key.is_empty());
                self.client.send(record, Duration::ZERO)
            });
            let mut results = futures::future::join_all(deliveries).await.into_iter();
            unsent.retain(|_| {
                let failure = results.next().and_then(Result::err);
                let reason = failure.map(|(error, _)| self.settings.redact(&error.to_string()));
                reason
                    .inspect(|reason| tracing::warn!("sending to {}: {reason}; retrying", self.settings.topic()))
                    .is_some()
            });
            if !unsent.is_empty() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// `request_id` identifies the request that `batch` came from.
pub(super) fn encode_messages(stream: &Stream, batch: &WriteBatch, request_id: Option<i64>) -> Vec<OutgoingMessage> {
    let mut messages = Vec::new();
    let mut add_message = |key: &str, payload: Vec<u8>, part: usize, mut headers: Vec<(String, String)>| {
        let id = request_id.map(|id| hash_bytes(format!("{id} {part} {} {key}", headers.len()).as_bytes()).to_string());
        // A repeat must reach the same partition.
        let key = id.clone().filter(|_| key.is_empty()).unwrap_or_else(|| key.into());
        headers.extend(id.map(|id| (ID_HEADER.into(), id)));
        messages.push(OutgoingMessage { key, payload, headers });
    };
    let mut groups = BTreeMap::<String, Vec<Vec<u8>>>::new();
    for rows in &batch.batches {
        let lines = encode_json_lines(rows).expect("a stream's types all have a JSON form");
        for (row, line) in lines.split_inclusive(|&byte| byte == b'\n').enumerate() {
            let key = stream.key_index.and_then(|key| array_value_to_string(rows.column(key), row).ok());
            let parts = groups.entry(key.unwrap_or_default()).or_default();
            match parts.last_mut().filter(|part| part.len() < TARGET_MESSAGE_BYTES) {
                Some(part) => part.extend_from_slice(line),
                None => parts.push(line.into()),
            }
        }
    }
    for (key, parts) in groups {
        parts.into_iter().enumerate().for_each(|(part, lines)| add_message(&key, lines, part, Vec::new()));
    }
    for (part, reject) in batch.rejects.iter().enumerate() {
        let mut headers =
            vec![(REASON_HEADER.into(), reject.reason.clone()), (SOURCE_HEADER.into(), reject.source.clone())];
        headers.extend(reject.origin.as_ref().map(|_| (LINE_HEADER.into(), reject.position.to_string())));
        add_message(reject.origin.as_deref().unwrap_or_default(), reject.data.clone(), part, headers);
    }
    messages
}

/// Decodes a stream's topic.
pub struct StreamMessageHandler {
    stream_writer: StreamWriter,
    runtime: Handle,
    relayed: Arc<Stream>,
    rows: RowBuilder,
    /// The request ids received, by partition.
    logs: BTreeMap<String, IdempotencyLog>,
    commit_id: String,
    /// By marker, the sequence numbers that a partition has received in an outbox's latest window.
    windows: BTreeMap<String, BTreeSet<u64>>,
}

impl StreamMessageHandler {
    pub fn new(stream_writer: StreamWriter, runtime: Handle) -> Self {
        let (relayed, (logs, windows)) = (Arc::new(stream_writer.stream.to_relayed()), Default::default());
        Self {
            stream_writer,
            runtime,
            rows: RowBuilder::new(relayed.clone()),
            relayed,
            logs,
            commit_id: generate_commit_id(),
            windows,
        }
    }

    fn is_new(&mut self, snapshot: &Snapshot, partition: &str, message: &BorrowedMessage<'_>) -> Result<bool> {
        if let Some(id) = get_header(message, ID_HEADER).and_then(|id| id.parse().ok()) {
            let opening = IdempotencyLog::open_for_requests(
                &self.stream_writer.table_writer,
                &self.stream_writer.stream.name,
                partition,
            );
            return Ok(match self.logs.entry(partition.into()) {
                Entry::Occupied(log) => log.into_mut().add_request_key(id),
                Entry::Vacant(entry) => entry.insert(self.runtime.block_on(opening)?).add_request_key(id),
            });
        }
        let sequence = get_header(message, SEQUENCE_HEADER).and_then(|sequence| sequence.split_once(' '));
        let Some((outbox, Ok(number))) = sequence.map(|(outbox, number)| (outbox, number.parse::<u64>())) else {
            return Ok(true);
        };
        let received = match self.windows.entry(format!("{partition}/{outbox}")) {
            Entry::Occupied(received) => received.into_mut(),
            Entry::Vacant(entry) => {
                let stored = snapshot.get_marker(entry.key())?.unwrap_or_default();
                entry.insert(stored)
            }
        };
        let window = received.first().map_or(0, |first| first / WINDOW_SIZE);
        if number / WINDOW_SIZE > window {
            received.clear();
        }
        Ok(number / WINDOW_SIZE >= window && received.insert(number))
    }

    fn decode_message(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        let (payload, arrival) = (message.payload().unwrap_or_default(), Arrival::Deferred(time::now()));
        let mut visit = |row: DecodedRow<'_>| {
            let _ = self.rows.add_row(row, get_header(message, SOURCE_HEADER).unwrap_or_default(), arrival, None);
            Ok(())
        };
        let version_error = (get_header(message, VERSION_HEADER.0) != Some(VERSION_HEADER.1))
            .then_some("no collector of this version sent it");
        let Some(reason) = version_error.or(get_header(message, REASON_HEADER)) else {
            let mut decoder = Decoder::new(self.relayed.clone());
            decoder.feed(payload, &mut visit)?;
            return decoder.finish(&mut visit);
        };
        let line = get_header(message, LINE_HEADER).and_then(|line| line.parse().ok());
        visit(DecodedRow { line: line.unwrap_or(0), raw: payload, cells: Err(Rejection::from_unreadable(reason)) })?;
        if let Some(reject) = self.rows.batch.rejects.last_mut().filter(|_| line.is_some()) {
            reject.origin = message.key().map(|key| String::from_utf8_lossy(key).into());
        }
        Ok(())
    }
}

impl MessageHandler for StreamMessageHandler {
    fn is_idempotent(&self) -> bool {
        false
    }

    fn add_message(&mut self, snapshot: &Snapshot, partition: &str, message: &BorrowedMessage<'_>) -> Result<()> {
        if self.is_new(snapshot, partition, message)? {
            self.decode_message(message)?;
        }
        Ok(())
    }

    fn get_batch(&mut self) -> &mut WriteBatch {
        &mut self.rows.batch
    }

    fn take_batch(&mut self) -> WriteBatch {
        self.rows.take_batch()
    }

    fn prepare_commit(&self, latest: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        // The partition's offset guards these.
        self.windows.iter().for_each(|(key, received)| transaction.set_marker(key, received));
        let mut logs = self.logs.values().filter(|log| log.has_pending_receipts());
        logs.try_for_each(|log| log.prepare_commit(&self.commit_id, latest, transaction))
    }

    fn finish_commit(&mut self) -> Result<()> {
        let commit_id = std::mem::replace(&mut self.commit_id, generate_commit_id());
        for log in self.logs.values_mut().filter(|log| log.has_pending_receipts()) {
            self.runtime.block_on(log.finish_commit(&commit_id))?;
        }
        self.logs.retain(|_, log| !log.has_expired_keys());
        self.windows.clear();
        Ok(())
    }

    fn reset(&mut self) {
        *self = Self::new(self.stream_writer.clone(), self.runtime.clone());
    }
}

fn get_header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a str> {
    str::from_utf8(message.headers()?.iter().find(|header| header.key == name)?.value?).ok()
}
