//! A transactional outbox that sends a watched directory's files to Kafka.
//!
//! Each file is imported once into a small store inside the directory, whose rows are messages. These are numbered, sent
//! and removed. After a crash they get the same sequence numbers, by which the archiver drops the repeats.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use futures::TryStreamExt;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time;
use tapline_analytics_store::{Conflict, Layout, Location, Snapshot, Store, Transaction, timestamp_type};

use super::directory::find_oldest_change_time;
use super::relay::{self, OutgoingMessage, Producer, SEQUENCE_HEADER, WINDOW_SIZE};
use super::{Stream, StreamFileReader, StreamWriter};
use crate::files::{FileReader, InputFile, RowKind, RowSink};
use crate::receipts::expire_forwarded_receipts;
use crate::{TableWriter, WriteBatch, increment_counter};

/// It is inside the watched directory, so that all collectors of that directory share it.
pub const STATE_DIRECTORY: &str = ".tapline";
const MEMORY_BYTES: usize = 512 << 20;
/// The file that is being sent, and its first sequence number.
const MARKER: &str = "sending";

fn build_rows(messages: &[OutgoingMessage]) -> Result<RecordBatch> {
    let now = TimestampMicrosecondArray::from_value(time::now(), messages.len()).with_data_type(timestamp_type());
    let headers = messages.iter().map(|message| serde_json::json!(message.headers).to_string());
    let columns: [(&str, ArrayRef); 4] = [
        ("time", Arc::new(now)),
        ("key", Arc::new(StringArray::from_iter_values(messages.iter().map(|message| &message.key)))),
        ("payload", Arc::new(BinaryArray::from_iter_values(messages.iter().map(|message| &message.payload)))),
        ("headers", Arc::new(StringArray::from_iter_values(headers))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

struct MessageEncoder(StreamFileReader);

impl FileReader for MessageEncoder {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn row_kind(&self) -> RowKind {
        RowKind::Forwarded
    }

    fn read_file(&self, file: &InputFile, sink: &mut dyn RowSink) -> Result<()> {
        self.0.read_file(file, sink)
    }

    fn encode_batch(&self, batch: WriteBatch) -> Result<WriteBatch> {
        let StreamFileReader(stream) = &self.0;
        increment_counter(&stream.counters.set_aside, batch.rejects.len());
        let messages = relay::encode_messages(stream, &batch, None);
        let mut encoded = WriteBatch::default();
        encoded.batches = (!messages.is_empty()).then(|| build_rows(&messages)).transpose()?.into_iter().collect();
        encoded.row_count = batch.row_count;
        Ok(encoded)
    }
}

pub struct Outbox {
    pub stream_writer: StreamWriter,
    store: Arc<Store>,
    watched: PathBuf,
}

impl Outbox {
    pub async fn open(stream: Arc<Stream>, watched: &Path) -> Result<Self> {
        let path = watched.join(STATE_DIRECTORY).join(&stream.name).display().to_string();
        let location = Location::parse(&path, true).with_context(|| format!("cannot keep receipts in {path}"))?;
        let store = Store::open(location, MEMORY_BYTES)?;
        let table_writer =
            TableWriter::open(&store, "messages", &Layout::new(&build_rows(&[])?.schema(), "time", None)?).await?;
        Ok(Self {
            stream_writer: StreamWriter { table_writer: table_writer.with_counters(&stream.counters), stream },
            store,
            watched: watched.into(),
        })
    }

    /// Returns the reader that imports files into the outbox.
    pub fn create_reader(&self) -> Arc<dyn FileReader> {
        Arc::new(MessageEncoder(StreamFileReader(self.stream_writer.stream.clone())))
    }

    /// Sends the messages in the outbox until the future is dropped.
    pub async fn send(self, producer: Producer) {
        let mut next_expiry_time = 0;
        loop {
            let now = time::now();
            let result = if now < next_expiry_time {
                self.send_file(&producer).await
            } else {
                next_expiry_time = now + time::DAY;
                self.expire_receipts(now).await.map(|()| true)
            };
            match result {
                Ok(true) => continue,
                Err(error) if !error.is::<Conflict>() => {
                    let name = &self.stream_writer.stream.name;
                    tracing::warn!("sending the files of {name}: {}; retrying", format_error(&error));
                }
                _ => {}
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn expire_receipts(&self, now: time::Micros) -> Result<()> {
        let watched = self.watched.clone();
        let oldest_change_time = tokio::task::spawn_blocking(move || find_oldest_change_time(&watched)).await??;
        expire_forwarded_receipts(&self.stream_writer.table_writer.receipts, oldest_change_time, now).await
    }

    /// Returns false if there is nothing to send.
    async fn send_file(&self, producer: &Producer) -> Result<bool> {
        let TableWriter { table, receipts, .. } = &self.stream_writer.table_writer;
        let get_claimed_file = |snapshot: &Snapshot| {
            let claim = snapshot.get_marker::<(String, u64)>(MARKER)?;
            anyhow::Ok(claim.and_then(|(path, first)| Some((snapshot.files.get(&path)?.clone(), first))))
        };
        let claim_oldest_file = |snapshot: &Snapshot| {
            let (mut transaction, oldest) =
                (Transaction::default(), snapshot.files.values().min_by_key(|file| file.time_range));
            if let (None, Some(file)) = (get_claimed_file(snapshot)?, oldest) {
                transaction.set_marker(MARKER, (&file.path, snapshot.version << 24));
            }
            Ok(transaction)
        };
        table.commit(claim_oldest_file).await?;
        let snapshot = table.get_cached_snapshot().await?;
        let Some((file, mut sequence)) = get_claimed_file(&snapshot)? else { return Ok(false) };

        let rows = table.scan(&snapshot.layout, [&file])?.provider(false);
        let mut batches = self.store.resources.create_session(1).read_table(rows)?.execute_stream().await?;
        let mut window = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let ([keys, headers], payloads) =
                ([1, 3].map(|index| batch.column(index).as_string::<i32>()), batch.column(2));
            for row in 0..batch.num_rows() {
                let mut headers: Vec<_> = serde_json::from_str(headers.value(row))?;
                headers.push((SEQUENCE_HEADER.into(), format!("{} {sequence}", snapshot.id)));
                // A repeat must reach the same partition.
                let key = if keys.value(row).is_empty() { sequence.to_string() } else { keys.value(row).into() };
                window.push(OutgoingMessage { key, payload: payloads.as_binary::<i32>().value(row).into(), headers });
                sequence += 1;
                if sequence % WINDOW_SIZE == 0 {
                    producer.send_with_retry(std::mem::take(&mut window)).await;
                }
            }
        }
        producer.send_with_retry(window).await;
        table.commit(|_| Ok(Transaction { remove: vec![file.path.clone()], ..Transaction::default() })).await?;

        receipts.compact().await?;
        // Another collector may be reading the receipts.
        for (table, retention) in [(table, 0), (receipts, time::MINUTE)] {
            table.vacuum(retention).await?;
            table.checkpoint().await?;
        }
        Ok(true)
    }
}
