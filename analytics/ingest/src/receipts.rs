//! Receipts, which identify a repeated file or request.
//!
//! Receipts commit with their rows, in a marker. They are copied to the table `receipts` before the next commit
//! replaces the marker, so the marker's size is independent of the number of files.

use std::sync::Arc;

use anyhow::{Result, ensure};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::{Expr, ident, lit};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{self, DAY, Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Conflict, Layout, REPAIR_MARKER, Snapshot, Store, Table, Transaction, timestamp_type};

use super::{TableWriter, WriteBatch, records};

pub const TABLE: &str = "receipts";
/// The minimum retention of a request's idempotency key.
const KEY_RETENTION: Micros = DAY;
/// The minimum retention of a file's receipts. After it, a probe's records are recognised only by their values.
const FILE_RETENTION: Micros = 400 * DAY;
/// How far a stream's row can be dated after its receipt.
const MAX_ROW_LEAD: Micros = DAY;
/// The time before which [`expire_receipts`] has run.
const EXPIRY_MARKER: &str = "expired_until";
const INTEGER_COLUMNS: [&str; 7] = ["id", "rows", "second_hash", "hash", "first_failed", "landmark", "stamp"];

/// The fingerprint of the first `row_count` rows of a file. The serde names are stored in markers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePrefix {
    /// The hash of its first row, or of a request's key.
    pub id: i64,
    #[serde(rename = "rows")]
    pub row_count: i64,
    /// The hash of the rows up to the second decodable one.
    #[serde(rename = "second")]
    pub head_hash: i64,
    /// The hash of all `row_count` rows.
    pub hash: i64,
    /// The first two rows were rejected, so a file of its rejects has the same first rows.
    #[serde(rename = "first_failed")]
    pub starts_with_rejects: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub source: String,
    #[serde(rename = "extent")]
    pub prefix: FilePrefix,
    /// The least hash of three consecutive rows among those committed with this receipt.
    #[serde(rename = "landmark")]
    pub min_hash: i64,
    /// Set once the file is read to its end: the hash of its name, size and change time.
    pub stamp: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Marker {
    commit: String,
    receipts: Vec<Receipt>,
}

fn build_batch(log_name: &str, receipts: &[Receipt]) -> Result<RecordBatch> {
    let now = TimestampMicrosecondArray::from_value(time::now(), receipts.len()).with_data_type(timestamp_type());
    let mut columns: Vec<(&str, ArrayRef)> = vec![
        ("time", Arc::new(now)),
        ("ledger", Arc::new(StringArray::from_iter_values(receipts.iter().map(|_| log_name)))),
        ("source", Arc::new(StringArray::from_iter_values(receipts.iter().map(|receipt| &receipt.source)))),
    ];
    for (index, name) in INTEGER_COLUMNS.into_iter().enumerate() {
        let get_value = |Receipt { prefix, min_hash, stamp, .. }: &Receipt| {
            [
                prefix.id,
                prefix.row_count,
                prefix.head_hash,
                prefix.hash,
                prefix.starts_with_rejects.into(),
                *min_hash,
                *stamp,
            ][index]
        };
        columns.push((name, Arc::new(Int64Array::from_iter_values(receipts.iter().map(get_value)))));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

pub async fn open_table(store: &Store) -> Result<Arc<Table>> {
    store.declare_table(TABLE, &Layout::new(&build_batch("", &[])?.schema(), "time", None)?).await
}

/// Once a day, deletes the keys of old requests and all but the last receipt of each of the probes' files.
/// Nothing else identifies a stream's rows, so the receipts of its files stay until retention has removed those rows.
pub async fn expire_receipts(store: &Store, table: &Table, now: Micros) -> Result<()> {
    let snapshot = table.get_cached_snapshot().await?;
    let start = snapshot.get_marker(EXPIRY_MARKER)?.unwrap_or(0);
    let time_range = TimeRange::new(start, time::floor(now - KEY_RETENTION, DAY));
    if snapshot.files_in(TimeRange::new(0, time_range.end)).next().is_none() || start >= time_range.end {
        return Ok(());
    }
    let is_record_file = ident("ledger").like(lit(format!("{}/%", records::READER_NAME)));
    let list_prefixes = |batch: &RecordBatch| {
        let [ids, row_counts] = ["id", "rows"].map(|name| batch[name].as_primitive::<Int64Type>().values().to_vec());
        ids.into_iter().zip(row_counts)
    };
    let mut max_row_counts = HashMap::<i64, i64>::new();
    let mut batches = table.read_range(&snapshot, time_range)?.filter(is_record_file.clone())?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        for (id, row_count) in list_prefixes(&batch) {
            let max_row_count = max_row_counts.entry(id).or_default();
            *max_row_count = row_count.max(*max_row_count);
        }
    }
    let keep_last_receipts = |batch: RecordBatch| {
        let is_last = |(id, row_count)| row_count > 0 && max_row_counts.get(&id).is_none_or(|&max| row_count >= max);
        Ok(filter_record_batch(&batch, &list_prefixes(&batch).map(is_last).collect::<Vec<_>>().into())?)
    };
    let is_request = ident("rows").eq(lit(0_i64));
    let filter = ident("stamp").eq(lit(0_i64)).and(is_request.or(is_record_file.clone()));
    table.update_rows(time_range, filter, keep_last_receipts).await?;
    delete_receipts(table, is_record_file, now - FILE_RETENTION).await?;
    for name in store.list_tables().await? {
        let Some(target) = store.get_table(&name).await? else { continue };
        let target = target.get_cached_snapshot().await?;
        if !target.expired.is_empty() {
            let oldest_row_time = target.files.values().map(|file| file.time_range.start).min().unwrap_or(now);
            let is_of_target = ident("ledger").like(lit(format!("%/files/{}", target.id)));
            delete_receipts(table, is_of_target, oldest_row_time.min(now - FILE_RETENTION) - MAX_ROW_LEAD).await?;
        }
    }
    let build = |_: &Snapshot| {
        let mut transaction = Transaction::default();
        transaction.set_marker(EXPIRY_MARKER, time_range.end);
        Ok(transaction)
    };
    table.commit(build).await
}

async fn delete_receipts(table: &Table, filter: Expr, cutoff: Micros) -> Result<()> {
    table.update_rows(TimeRange::new(0, cutoff.max(0)), filter, |batch| Ok(batch.slice(0, 0))).await.map(drop)
}

/// For an outbox, which keeps no rows: deletes old receipts, unless they may be of a file that has not changed since
/// `oldest_change_time`.
pub(crate) async fn expire_forwarded_receipts(table: &Table, oldest_change_time: Micros, now: Micros) -> Result<()> {
    delete_receipts(table, lit(true), oldest_change_time.min(now - FILE_RETENTION) - MAX_ROW_LEAD).await
}

/// Returns the times of those rows of a stream's table whose receipts [`expire_receipts`] may have deleted.
pub(crate) fn list_ranges_without_receipts(target: &Snapshot, now: Micros) -> TimeRangeSet {
    let old_times = TimeRange::new(Micros::MIN, now - FILE_RETENTION);
    target.expired.iter().filter_map(|time_range| time_range.intersect(old_times)).collect()
}

/// One source's receipts. It must be reopened after any error.
pub struct IdempotencyLog {
    table_writer: TableWriter,
    key: String,
    /// The value of the column `ledger`. It includes the table's id, so a recreated table has no receipts.
    name: String,
    marker: Marker,
    open_time: Micros,
    /// By `id`.
    prefixes: HashMap<i64, Vec<FilePrefix>>,
    /// From each MinHash to the [`FilePrefix::head_hash`] of its file.
    min_hashes: HashMap<i64, i64>,
    stamps: HashSet<i64>,
    /// Pending for the next commit.
    receipts: Vec<Receipt>,
}

impl IdempotencyLog {
    pub async fn open_for_files(table_writer: &TableWriter, reader: &str) -> Result<Self> {
        let mut key = format!("{reader}/files");
        // A repair starts a new log of the probes' files, so that importing one again restores the records that it lost.
        if let Some(session_history) = &table_writer.session_history {
            for table in [&table_writer.table, &session_history.table] {
                let version = table.get_cached_snapshot().await?.get_marker::<u64>(REPAIR_MARKER)?;
                key.extend(version.map(|version| format!("/{}-{version}", table.name())));
            }
        }
        Self::open(table_writer, key, Micros::MIN).await
    }

    pub async fn open_for_requests(table_writer: &TableWriter, stream: &str, source: &str) -> Result<Self> {
        Self::open(table_writer, format!("{stream}/{source}"), time::now() - KEY_RETENTION).await
    }

    async fn open(table_writer: &TableWriter, key: String, since: Micros) -> Result<Self> {
        // Read the marker first: the receipts of all earlier markers are in the table by then.
        let snapshot = table_writer.table.load_snapshot().await?;
        let (marker, name) = (snapshot.get_marker(&key)?.unwrap_or_default(), format!("{key}/{}", snapshot.id));
        let ((prefixes, min_hashes, stamps, receipts), open_time) = (Default::default(), time::now());
        let mut log = Self {
            table_writer: table_writer.clone(),
            key,
            name,
            marker,
            open_time,
            prefixes,
            min_hashes,
            stamps,
            receipts,
        };

        let table = &table_writer.receipts;
        let rows = table.read_range(&*table.load_snapshot().await?, TimeRange::new(since.max(0), open_time + DAY))?;
        let rows = rows.filter(ident("ledger").eq(lit(&*log.name)))?.select_columns(&INTEGER_COLUMNS)?;
        let mut batches = rows.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                let [id, row_count, head_hash, hash, starts_with_rejects, min_hash, stamp] =
                    std::array::from_fn(|column| batch.column(column).as_primitive::<Int64Type>().value(row));
                log.index_receipt(&Receipt {
                    source: String::new(),
                    prefix: FilePrefix {
                        id,
                        row_count,
                        head_hash,
                        hash,
                        starts_with_rejects: starts_with_rejects != 0,
                    },
                    min_hash,
                    stamp,
                });
            }
        }
        let mut unsaved = log.marker.receipts.clone();
        unsaved.retain(|receipt| log.index_receipt(receipt));
        log.save_receipts(&unsaved).await?;
        Ok(log)
    }

    /// Returns whether it holds expired keys, which reopening would evict.
    pub fn has_expired_keys(&self) -> bool {
        time::now() - self.open_time > KEY_RETENTION
    }

    pub fn last_commit_id(&self) -> &str {
        &self.marker.commit
    }

    pub fn get_prefixes(&self, id: i64) -> &[FilePrefix] {
        self.prefixes.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Returns the [`FilePrefix::head_hash`] of the file that has `min_hash`.
    pub fn find_shingle_owner(&self, min_hash: i64) -> Option<i64> {
        self.min_hashes.get(&min_hash).copied()
    }

    pub fn has_stamp(&self, stamp: i64) -> bool {
        self.stamps.contains(&stamp)
    }

    /// Returns false if the receipt was already indexed.
    fn index_receipt(&mut self, &Receipt { prefix, min_hash, stamp, .. }: &Receipt) -> bool {
        self.min_hashes.extend((min_hash != 0).then_some((min_hash, prefix.head_hash)));
        let is_new = prefix != FilePrefix::default() && !self.get_prefixes(prefix.id).contains(&prefix);
        if is_new {
            self.prefixes.entry(prefix.id).or_insert_with(|| Vec::with_capacity(1)).push(prefix);
        }
        is_new | (stamp != 0 && self.stamps.insert(stamp))
    }

    /// Adds `receipt` to the next commit. Returns false if it is there or in the store already.
    pub fn add_receipt(&mut self, receipt: Receipt) -> bool {
        let is_new = self.index_receipt(&receipt);
        self.receipts.extend(is_new.then_some(receipt));
        is_new
    }

    /// Records that the file `name` has been read to its end.
    pub fn add_stamp(&mut self, name: &str, stamp: i64) {
        match self.receipts.last_mut().filter(|last| last.source == name) {
            Some(last) if stamp != 0 && self.stamps.insert(stamp) => last.stamp = stamp,
            _ => _ = self.add_receipt(Receipt { source: name.into(), stamp, ..Receipt::default() }),
        }
    }

    /// Like [`Self::add_receipt`], for the key of a request.
    pub fn add_request_key(&mut self, id: i64) -> bool {
        self.add_receipt(Receipt { prefix: FilePrefix { id, ..FilePrefix::default() }, ..Receipt::default() })
    }

    /// Commits `batches` with the pending receipts, as the commit `id`.
    pub async fn commit(&mut self, id: &str, batches: &[&WriteBatch]) -> Result<()> {
        if batches.iter().all(|batch| batch.is_empty()) && !self.has_pending_receipts() {
            return Ok(());
        }
        let watermark = batches.iter().filter_map(|batch| batch.get_watermark()).max();
        let build_transaction = |latest: &Snapshot| {
            let mut transaction = Transaction { watermark, ..Transaction::default() };
            self.prepare_commit(id, latest, &mut transaction).map(|()| transaction)
        };
        self.table_writer.append(batches, build_transaction).await?;
        self.finish_commit(id).await
    }

    pub fn has_pending_receipts(&self) -> bool {
        !self.receipts.is_empty()
    }

    /// Adds the pending receipts to the commit `id`. After the commit, call [`Self::finish_commit`].
    pub fn prepare_commit(&self, id: &str, latest: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        ensure!(latest.get_marker::<Marker>(&self.key)?.unwrap_or_default() == self.marker, Conflict);
        transaction.set_marker(&self.key, Marker { commit: id.into(), receipts: self.receipts.clone() });
        Ok(())
    }

    pub async fn finish_commit(&mut self, id: &str) -> Result<()> {
        self.marker = Marker { commit: id.into(), receipts: std::mem::take(&mut self.receipts) };
        self.save_receipts(&self.marker.receipts).await
    }

    async fn save_receipts(&self, receipts: &[Receipt]) -> Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        let table = &self.table_writer.receipts;
        let mut writer = table.create_writer(&table.get_cached_snapshot().await?.layout);
        writer.push(build_batch(&self.name, receipts)?).await?;
        let staged = writer.finish().await?;
        table
            .commit_files(staged.files, |_| {
                Ok(Transaction { modified: staged.modified.clone(), ..Transaction::default() })
            })
            .await
    }
}

pub fn generate_commit_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
