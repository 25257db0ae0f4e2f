//! Committing a source's rows together with its position.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use tapline_analytics_store::time::{MINUTE, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Conflict, DataFile, DataFileWriter, Layout, Snapshot, Store, Table, Transaction};

use super::dedup::{DuplicateCheck, OccurrenceHistory, PREFILTER_COLUMNS, StaleCheck, StoredKeys, check_file_read};
use super::erasure::{self, TombstoneCache};
use super::row_key::{RowKey, compute_row_keys};
use super::session_history::SessionHistory;
use super::{Counters, RECORDS_TABLE, WriteBatch, increment_counter, loss, receipts, set_aside};

/// What [`TableWriter::append`] did not store.
#[derive(Debug, Default)]
pub struct OmittedRows {
    /// For each segment, the number of records that the table had.
    pub duplicate_counts: Vec<usize>,
    /// For each record batch, the number of rows of erased subscribers.
    pub erased_counts: Vec<usize>,
    /// For each reject, whether it mentions an erased subscriber.
    pub is_reject_erased: Vec<bool>,
}

/// Appends one source's rows to a table, and its rejects to `set_aside`.
#[derive(Clone, Debug)]
pub struct TableWriter {
    pub table: Arc<Table>,
    pub receipts: Arc<Table>,
    /// How many bytes of rows a source should buffer for one [`Self::append`].
    pub batch_bytes: usize,
    pub(super) time_column: String,
    set_aside: Arc<Table>,
    tombstones: Arc<TombstoneCache>,
    /// Only for the probes' records.
    pub(super) session_history: Option<Arc<SessionHistory>>,
    pub(super) stored_keys: Arc<StoredKeys>,
    counters: Arc<Counters>,
    history: Arc<Mutex<OccurrenceHistory>>,
}

impl TableWriter {
    pub async fn open(store: &Store, name: &str, layout: &Layout) -> Result<Self> {
        Ok(Self {
            table: store.declare_table(name, layout).await?,
            set_aside: set_aside::open_table(store).await?,
            tombstones: Arc::new(TombstoneCache::open(store).await?),
            receipts: receipts::open_table(store).await?,
            // Slightly less than a data file writer buffers, so that a commit does not end with a tiny file.
            batch_bytes: store.resources.batch_bytes / 10 * 9,
            time_column: layout.time.clone(),
            session_history: None,
            stored_keys: Arc::new(StoredKeys::new(PREFILTER_COLUMNS)),
            counters: Arc::default(),
            history: Arc::default(),
        })
    }

    pub fn with_counters(self, counters: &Arc<Counters>) -> Self {
        Self { counters: counters.clone(), ..self }
    }

    /// Only the usage tables report loss, and they are derived from `records`.
    pub(super) fn tracks_loss(&self) -> bool {
        self.table.name() == RECORDS_TABLE
    }

    /// Commits `batches` with the markers and watermark from `build_transaction`.
    /// A batch with segments must be the only one.
    ///
    /// `build_transaction` receives the version that the commit will follow. It must fail with [`Conflict`] unless the
    /// source's marker there is still the one from which `batches` were read.
    pub async fn append(
        &self,
        batches: &[&WriteBatch],
        mut build_transaction: impl FnMut(&Snapshot) -> Result<Transaction>,
    ) -> Result<OmittedRows> {
        let fence = erasure::get_fence(&*self.table.get_cached_snapshot().await?)?;
        let tombstones = self.tombstones.load().await?;
        let rejects = batches.iter().flat_map(|batch| &batch.rejects);
        let is_reject_erased: Vec<_> = rejects.clone().map(|reject| tombstones.covers_reject(reject)).collect();
        let rejects = rejects.zip(&is_reject_erased).filter_map(|(reject, is_erased)| (!is_erased).then_some(reject));
        let rejects: Vec<_> = rejects.collect();
        set_aside::store_rejects(&self.set_aside, self.table.name(), &rejects).await?;
        let mut check = match batches {
            [batch] if !batch.segments.is_empty() => Some(DuplicateCheck::run(self, batch, &self.history).await?),
            _ => None,
        };
        let new_rows = match &check {
            Some(check) => check.filter_batches()?,
            None => batches.iter().flat_map(|batch| batch.batches.clone()).collect(),
        };
        let rows = tombstones.filter_batches(self.table.name(), &self.time_column, &new_rows)?;
        let erased_counts: Vec<_> =
            new_rows.into_iter().zip(&rows).map(|(all, kept)| all.num_rows() - kept.num_rows()).collect();

        let snapshot = self.table.get_cached_snapshot().await?;
        if let Some(session_history) = &self.session_history {
            for batch in batches {
                session_history.append_records(&batch.batches, batch.get_watermark().max(snapshot.watermark)).await?;
            }
        }
        let mut file_writer = self.table.create_writer(&snapshot.layout);
        let retractions: Vec<_> = batches.iter().flat_map(|batch| batch.retractions.clone()).collect();
        let replaced_files = self.copy_without_rows(&snapshot, retractions.clone(), &mut file_writer).await?;
        for batch in rows.into_iter().filter(|batch| batch.num_rows() > 0) {
            file_writer.push(batch).await?;
        }
        let mut staged = file_writer.finish().await?;
        staged.modified.extend(retractions.iter().map(|key| TimeRange::containing(key.time, MINUTE)));
        let loss: TimeRangeSet =
            batches.iter().filter(|_| self.tracks_loss()).flat_map(|batch| batch.loss.iter()).collect();

        loop {
            let result = self.table.commit_files(staged.files.clone(), |latest| {
                erasure::check_fence(latest, fence)?;
                let mut transaction = build_transaction(latest)?;
                transaction.modified.extend(staged.modified.iter());
                transaction.remove.clone_from(&replaced_files);
                loss::add_permanent_loss(latest, &mut transaction, &loss)?;
                check.iter().try_for_each(|check| check.prepare_commit(latest, &mut transaction))?;
                Ok(transaction)
            });
            match (result.await, &mut check) {
                (Err(error), Some(check)) if error.is::<StaleCheck>() => match check.revalidate().await {
                    // A commit that is refused with `Conflict` deletes the staged files.
                    Err(error) if error.is::<Conflict>() => {
                        self.table.commit_files(staged.files.clone(), |_| Err(Conflict.into())).await?;
                    }
                    result => result?,
                },
                (result, _) => break result?,
            }
        }
        let duplicate_counts = check.map(|check| check.finish(&self.history)).unwrap_or_default();
        let row_count: usize = batches.iter().map(|batch| batch.row_count).sum();
        increment_counter(
            &self.counters.rows,
            row_count - duplicate_counts.iter().chain(&erased_counts).sum::<usize>(),
        );
        increment_counter(&self.counters.set_aside, rejects.len());
        Ok(OmittedRows { duplicate_counts, erased_counts, is_reject_erased })
    }

    /// Copies the files that contain `keys` to `output`, omitting one row for each key. Returns their paths.
    async fn copy_without_rows(
        &self,
        snapshot: &Snapshot,
        mut keys: Vec<RowKey>,
        output: &mut DataFileWriter<'_>,
    ) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        let has_key = |file: &DataFile, keys: &[RowKey]| {
            keys.iter().any(|key| file.time_range.overlaps(TimeRange::containing(key.time, 1)))
        };
        let entries = snapshot.files.values().filter(|entry| has_key(entry, &keys)).collect();
        for file in &self.table.expand_entries(entries).await? {
            if !has_key(file, &keys) {
                continue;
            }
            let batches = async { Ok(self.table.read_file(&snapshot.layout, file)?.collect().await?) };
            let batches: Vec<RecordBatch> = check_file_read(&self.table, file, batches.await).await?;
            let (key_count, mut remaining_rows) = (keys.len(), Vec::new());
            for batch in batches {
                let mut is_retained = Vec::new();
                for row_key in compute_row_keys(&batch, &snapshot.layout.time)? {
                    let index = keys.iter().position(|key| *key == row_key);
                    is_retained.push(index.map(|index| keys.swap_remove(index)).is_none());
                }
                remaining_rows.push(filter_record_batch(&batch, &BooleanArray::from(is_retained))?);
            }
            if keys.len() < key_count {
                paths.push(file.path.clone());
                for batch in remaining_rows {
                    output.push(batch).await?;
                }
            }
        }
        Ok(paths)
    }
}
