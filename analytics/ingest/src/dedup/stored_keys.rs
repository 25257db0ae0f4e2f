//! Counting the stored copies of rows.

use anyhow::{Result, ensure};
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use hashbrown::HashMap;
use tapline_analytics_store::{Conflict, DataFile, Layout, Snapshot, Table};
use tokio::sync::Mutex;

use crate::row_key::{RowKey, compute_row_keys};

/// The sorted hashes of one file's rows.
#[derive(Debug)]
struct FileKeys {
    hashes: Vec<u64>,
    /// False if they cover only the prefilter columns.
    is_complete: bool,
}

impl FileKeys {
    fn count_hash(&self, hash: u64) -> u32 {
        let rest = &self.hashes[self.hashes.partition_point(|&other| other < hash)..];
        rest.iter().take_while(|&&other| other == hash).count() as u32
    }
}

/// Keeps the keys of the files that it last read, because many consecutive batches fall into one merged file.
#[derive(Debug)]
pub struct StoredKeys {
    /// A file is read in full only if these columns of one of its rows match a new row. The first is the time.
    prefilter_columns: [&'static str; 2],
    cache: Mutex<HashMap<String, FileKeys>>,
}

impl StoredKeys {
    pub fn new(prefilter_columns: [&'static str; 2]) -> Self {
        Self { prefilter_columns, cache: Mutex::default() }
    }

    /// Returns each row's key, and the hash of its prefilter columns.
    pub fn compute_keys(&self, batch: &RecordBatch) -> Result<Vec<(RowKey, u64)>> {
        let time_column = self.prefilter_columns[0];
        let indices = self.prefilter_columns.iter().map(|name| batch.schema_ref().index_of(name));
        let prefilter_keys = compute_row_keys(&batch.project(&indices.collect::<Result<Vec<_>, _>>()?)?, time_column)?;
        Ok(compute_row_keys(batch, time_column)?.into_iter().zip(prefilter_keys.iter().map(|key| key.hash)).collect())
    }

    /// Counts the stored copies of each of `keys` that has any. With `since_version`, files that have only older rows
    /// are skipped. Fails with [`Conflict`] if a file has been replaced and deleted since `snapshot`.
    pub async fn count_copies(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        since_version: Option<u64>,
        mut keys: Vec<(RowKey, u64)>,
    ) -> Result<HashMap<RowKey, u32>> {
        keys.sort_unstable_by_key(|(key, _)| (key.time, key.hash));
        keys.dedup_by_key(|(key, _)| *key);
        let select_keys = |file: &DataFile| {
            let find_index = |time| keys.partition_point(|(key, _)| key.time < time);
            &keys[find_index(file.time_range.start)..find_index(file.time_range.end)]
        };
        let is_selected = |file: &DataFile| {
            since_version.is_none_or(|version| file.has_rows_after(version)) && !select_keys(file).is_empty()
        };
        let mut files =
            table.expand_entries(snapshot.files.values().filter(|file| is_selected(file)).collect()).await?;
        files.retain(is_selected);

        let (mut cache, mut counts) = (self.cache.lock().await, HashMap::new());
        cache.retain(|path, _| files.iter().any(|file| file.path == *path));
        for file in &files {
            let keys = select_keys(file);
            let mut stored = match cache.remove(&file.path) {
                Some(stored) => stored,
                None => self.read_keys(table, &snapshot.layout, file, false).await?,
            };
            if !stored.is_complete && keys.iter().any(|&(_, prefilter_hash)| stored.count_hash(prefilter_hash) > 0) {
                stored = self.read_keys(table, &snapshot.layout, file, true).await?;
            }
            for (key, _) in keys.iter().filter(|_| stored.is_complete) {
                let count = stored.count_hash(key.hash);
                if count > 0 {
                    *counts.entry(*key).or_default() += count;
                }
            }
            let cached_hash_count: usize = cache.values().map(|cached| cached.hashes.len()).sum();
            if cached_hash_count * size_of::<u64>() < table.get_resources().file_bytes / 2 {
                cache.insert(file.path.clone(), stored);
            }
        }
        Ok(counts)
    }

    async fn read_keys(&self, table: &Table, layout: &Layout, file: &DataFile, is_complete: bool) -> Result<FileKeys> {
        let read = async {
            let rows = table.read_file(layout, file)?;
            let rows = if is_complete { rows } else { rows.select_columns(&self.prefilter_columns)? };
            let (mut batches, mut hashes) = (rows.execute_stream().await?, Vec::with_capacity(file.rows as usize));
            while let Some(batch) = batches.try_next().await? {
                hashes.extend(compute_row_keys(&batch, &layout.time)?.iter().map(|key| key.hash));
            }
            hashes.sort_unstable();
            Ok(FileKeys { hashes, is_complete })
        };
        check_file_read(table, file, read.await).await
    }
}

/// Converts a failure to read `file` into [`Conflict`] if compaction has replaced the file meanwhile.
pub async fn check_file_read<T>(table: &Table, file: &DataFile, result: Result<T>) -> Result<T> {
    ensure!(result.is_ok() || table.has_file(file).await?, Conflict);
    result
}
