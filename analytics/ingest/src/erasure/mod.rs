//! The table `erasures`: digests of erased identities, by which ingestion drops their rows when they arrive again.

mod identity_set;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use tapline_analytics_store::time::{self, Micros, TimeRange};
use tapline_analytics_store::{Conflict, Layout, Snapshot, Store, Table, Transaction, timestamp_type};

pub use self::identity_set::{IdentitySet, REDACTION, Relation, is_examined, is_short_number, list_selecting_columns};
use crate::row_key::{RowKey, compute_row_keys, get_times};
use crate::set_aside::Reject;
use crate::{CORRECTION_KEY_COLUMN, RECORDS_TABLE};

pub const TABLE: &str = "erasures";
/// A counter in every table. A commit must fail if it has changed since the commit's input was read.
pub const FENCE_MARKER: &str = "erasure";

pub fn get_fence(snapshot: &Snapshot) -> Result<u64> {
    Ok(snapshot.get_marker(FENCE_MARKER)?.unwrap_or(0))
}

pub fn advance_fence(snapshot: &Snapshot) -> Result<Transaction> {
    let mut transaction = Transaction::default();
    transaction.set_marker(FENCE_MARKER, get_fence(snapshot)? + 1);
    Ok(transaction)
}

/// Fails with [`Conflict`] unless `latest` has the fence `expected`.
pub fn check_fence(latest: &Snapshot, expected: u64) -> Result<()> {
    ensure!(get_fence(latest)? == expected, Conflict);
    Ok(())
}

/// The keys that the input had, for the corrected rows of `batch` that are to be deleted.
pub fn list_corrected_keys(batch: &RecordBatch, relations: &[Relation]) -> Result<Vec<RowKey>> {
    let keys = batch.column_by_name(CORRECTION_KEY_COLUMN).and_then(|keys| keys.as_primitive_opt::<Int64Type>());
    let (Some(keys), Ok(times)) = (keys, get_times(batch, "time")) else { return Ok(Vec::new()) };
    let rows = keys.iter().zip(times).zip(relations).filter(|(_, relation)| **relation == Relation::Subject);
    Ok(rows.filter_map(|((hash, &time), _)| Some(RowKey { time, hash: hash?.cast_unsigned() })).collect())
}

/// A row of the table. Its `length` is that of an identity, or 0 for a row's key.
struct Tombstone {
    /// The time of the row, or the latest time at which an identity is erased.
    until: Micros,
    digest: u64,
    length: usize,
}

fn build_batch(tombstones: &[Tombstone]) -> Result<RecordBatch> {
    let to_column = |times: TimestampMicrosecondArray| Arc::new(times.with_data_type(timestamp_type()));
    let columns: [(&str, ArrayRef); 4] = [
        ("time", to_column(TimestampMicrosecondArray::from_value(time::now(), tombstones.len()))),
        ("until", to_column(TimestampMicrosecondArray::from_iter_values(tombstones.iter().map(|row| row.until)))),
        ("digest", Arc::new(Int64Array::from_iter_values(tombstones.iter().map(|row| row.digest.cast_signed())))),
        ("length", Arc::new(Int32Array::from_iter_values(tombstones.iter().map(|row| row.length as i32)))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

async fn append_tombstones(table: &Table, tombstones: &[Tombstone]) -> Result<()> {
    let mut writer = table.create_writer(&table.load_snapshot().await?.layout);
    writer.push(build_batch(tombstones)?).await?;
    let staged = writer.finish().await?;
    table
        .commit_files(staged.files, |_| Ok(Transaction { modified: staged.modified.clone(), ..Transaction::default() }))
        .await
}

async fn open_table(store: &Store) -> Result<Arc<Table>> {
    let table = store.get_or_create_table(TABLE, &Layout::new(&build_batch(&[])?.schema(), "time", None)?).await?;
    let has_digests = table.get_cached_snapshot().await?.layout.schema().index_of("digest").is_ok();
    ensure!(has_digests, "the table {TABLE} is reserved for erasures: give the job or stream another name");
    Ok(table)
}

/// The contents of the table.
#[derive(Debug)]
pub struct Tombstones {
    identities: IdentitySet,
    row_keys: HashMap<Micros, HashSet<u64>>,
}

impl Tombstones {
    fn new(salt: &str) -> Self {
        Self { identities: IdentitySet::new(salt, &BTreeSet::new(), 0), row_keys: HashMap::new() }
    }

    async fn read(table: &Table) -> Result<Self> {
        let snapshot = table.load_snapshot().await?;
        let mut tombstones = Self::new(&snapshot.id);
        let rows = table.read_range(&snapshot, TimeRange::ALL)?.select_columns(&["until", "digest", "length"])?;
        let mut batches = rows.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let (digests, lengths) =
                (batch.column(1).as_primitive::<Int64Type>(), batch.column(2).as_primitive::<Int32Type>());
            for ((&until, digest), &length) in
                get_times(&batch, "until")?.iter().zip(digests.values()).zip(lengths.values())
            {
                match length {
                    0 => _ = tombstones.row_keys.entry(until).or_default().insert(digest.cast_unsigned()),
                    _ => tombstones.identities.insert_digest(digest.cast_unsigned(), length as usize, until),
                }
            }
        }
        Ok(tombstones)
    }

    /// Stores the digests of `identities`, for rows up to `until`. Returns all identities that have been erased.
    pub async fn add_identities(store: &Store, identities: &BTreeSet<String>, until: Micros) -> Result<IdentitySet> {
        let table = open_table(store).await?;
        let set = Self::new(&table.load_snapshot().await?.id).identities;
        let to_tombstone = |identity: &String| Tombstone {
            until,
            digest: set.compute_digest(identity.as_bytes()),
            length: identity.len(),
        };
        append_tombstones(&table, &identities.iter().map(to_tombstone).collect::<Vec<_>>()).await?;
        Ok(Self::read(&table).await?.identities)
    }

    pub async fn add_row_keys(store: &Store, keys: &[RowKey]) -> Result<()> {
        let tombstones: Vec<_> =
            keys.iter().map(|key| Tombstone { until: key.time, digest: key.hash, length: 0 }).collect();
        if keys.is_empty() { Ok(()) } else { append_tombstones(&*open_table(store).await?, &tombstones).await }
    }

    /// Returns each of `batches`, which are meant for `table`, without what has been erased.
    pub(crate) fn filter_batches(
        &self,
        table: &str,
        time_column: &str,
        batches: &[RecordBatch],
    ) -> Result<Vec<RecordBatch>> {
        if self.identities.is_empty() {
            return Ok(batches.to_vec());
        }
        batches.iter().map(|batch| self.filter_batch(table, time_column, batch)).collect()
    }

    fn filter_batch(&self, table: &str, time_column: &str, batch: &RecordBatch) -> Result<RecordBatch> {
        if batch.num_rows() == 0 {
            return Ok(batch.clone());
        }
        let (mut batch, times) = (batch.clone(), get_times(batch, time_column)?);
        if table == RECORDS_TABLE
            && !self.row_keys.is_empty()
            && times.iter().any(|time| self.row_keys.contains_key(time))
        {
            let is_erased =
                |key: &RowKey| self.row_keys.get(&key.time).is_some_and(|hashes| hashes.contains(&key.hash));
            let is_kept: BooleanArray =
                compute_row_keys(&batch, time_column)?.iter().map(|key| Some(!is_erased(key))).collect();
            batch = filter_record_batch(&batch, &is_kept)?;
        }
        self.identities.remove_identities(table, time_column, &batch)
    }

    /// A reject has no usable time, so one with an erased identity is dropped whenever it arrives.
    pub(crate) fn covers_reject(&self, reject: &Reject) -> bool {
        self.identities.is_mentioned_in(&reject.data) || self.identities.is_mentioned_in(reject.reason.as_bytes())
    }
}

/// The tombstones of one store, which are read again whenever their table has changed.
#[derive(Debug)]
pub(crate) struct TombstoneCache {
    table: Arc<Table>,
    cached: tokio::sync::Mutex<(u64, Arc<Tombstones>)>,
}

impl TombstoneCache {
    pub async fn open(store: &Store) -> Result<Self> {
        Ok(Self { table: open_table(store).await?, cached: (0, Arc::new(Tombstones::new(""))).into() })
    }

    /// Call it after reading the fence that the commit will check.
    pub async fn load(&self) -> Result<Arc<Tombstones>> {
        let (mut cached, version) =
            (self.cached.lock().await, self.table.load_snapshot().await?.last_modified_version());
        if cached.0 != version {
            *cached = (version, Arc::new(Tombstones::read(&self.table).await?));
        }
        Ok(cached.1.clone())
    }
}
