//! Manifests, which keep a table's file list short: one entry of the snapshot stands for the files of a closed day.
//!
//! A manifest is immutable. A commit that removes one of its files moves the others back into the snapshot, and
//! maintenance writes a new manifest later. Other Delta programs see none of this: their log names every file.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use object_store::path::Path;

use super::checksum::ExpectedFile;
use super::data_file::{ManifestSummary, combine_versions};
use super::log::Log;
use super::snapshot::ListingChange;
use super::writer::parse_file_time_range;
use super::{Conflict, Damage, DataFile, FileChecksum, Snapshot, Table, Transaction};
use crate::time::TimeRange;

pub const MANIFEST_DIRECTORY: &str = "_manifests";
/// Each manifest has a copy, from which `repair` restores it.
pub const COPY_SUFFIX: &str = ".copy";

/// Decodes the verified `content` of the manifest at `path`.
pub fn decode_manifest(path: &Path, content: &[u8]) -> Result<Vec<DataFile>, Damage> {
    serde_json::from_slice(content).map_err(|error| Damage::new(path, error))
}

impl Log {
    /// The Parquet files that `entry` stands for.
    pub async fn expand_entry(&self, entry: &DataFile) -> Result<Vec<DataFile>> {
        if !entry.is_manifest() {
            return Ok(vec![entry.clone()]);
        }
        let path = self.resolve_path(&entry.path);
        Ok(decode_manifest(&path, &self.read_manifest(&path, entry).await?)?)
    }

    /// Reads `path`, which is the manifest `entry` or its copy.
    pub async fn read_manifest(&self, path: &Path, entry: &DataFile) -> Result<Bytes> {
        let content = self.read_file(path).await?;
        ExpectedFile::new(path.clone(), entry).verify(&content)?;
        Ok(content)
    }

    /// Makes `transaction` remove only Parquet files that are entries of the snapshot once its listing change is
    /// applied. Fails with [`Conflict`] if it removes a file that the table does not have.
    pub async fn resolve_removals(&self, base: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        if transaction.remove.iter().all(|path| base.files.get(path).is_some_and(|file| !file.is_manifest())) {
            return Ok(());
        }
        let mut paths: BTreeSet<String> = transaction.remove.drain(..).collect();
        let mut unlisted: BTreeSet<_> = paths.iter().filter(|path| !base.files.contains_key(*path)).cloned().collect();
        let day_ends: BTreeSet<_> = unlisted.iter().filter_map(|path| Some(parse_file_time_range(path)?.end)).collect();
        for manifest in base.files.values().filter(|entry| entry.is_manifest()) {
            let is_removed = paths.remove(&manifest.path);
            if is_removed || day_ends.contains(&manifest.get_day().end) {
                for file in self.expand_entry(manifest).await? {
                    unlisted.remove(&file.path);
                    paths.extend(is_removed.then(|| file.path.clone()));
                    transaction.listing.add.push(file);
                }
                transaction.listing.remove.push(manifest.path.clone());
            }
        }
        ensure!(unlisted.is_empty(), Conflict);
        // `Table::rewrite` returns the files of a manifest that it has not changed.
        transaction.add.retain(|file| !paths.remove(&file.path));
        transaction.remove = paths.into_iter().collect();
        Ok(())
    }
}

impl Table {
    /// The Parquet files of `snapshot` that overlap `time_range`. Only the manifests that overlap it are read.
    pub async fn list_data_files(&self, snapshot: &Snapshot, time_range: TimeRange) -> Result<Vec<DataFile>> {
        let mut files = self.expand_entries(snapshot.files_in(time_range).collect()).await?;
        files.retain(|file| file.time_range.overlaps(time_range));
        Ok(files)
    }

    /// The Parquet files that `entries` stand for.
    pub async fn expand_entries(&self, entries: Vec<&DataFile>) -> Result<Vec<DataFile>> {
        let mut files = Vec::new();
        for entry in entries {
            files.extend(self.log.expand_entry(entry).await?);
        }
        Ok(files)
    }

    /// Replaces `entries`, which are of one day, with one manifest.
    pub(super) async fn write_manifest(&self, entries: &[&DataFile], is_compacted: bool) -> Result<()> {
        let files = self.expand_entries(entries.to_vec()).await?;
        let time_range = files.iter().map(|file| file.time_range).reduce(TimeRange::hull).context("no entries")?;
        let (day, id) = (files[0].format_day(), uuid::Uuid::new_v4().simple());
        let content = Bytes::from(serde_json::to_vec(&files)?);
        let sum = |get_value: fn(&DataFile) -> u64| files.iter().map(get_value).sum();
        let manifest = DataFile {
            path: format!("{MANIFEST_DIRECTORY}/{day}-{id}.json"),
            time_range,
            rows: sum(|file| file.rows),
            bytes: sum(|file| file.bytes),
            memory_bytes: sum(|file| file.memory_bytes),
            checksum: Some(FileChecksum::compute(&content, 0)),
            sort_key: files[0].sort_key.filter(|&key| files.iter().all(|file| file.sort_key == Some(key))),
            versions: combine_versions(&files),
            manifest: Some(ManifestSummary {
                file_count: files.len() as u64,
                bytes: content.len() as u64,
                is_compacted,
            }),
        };
        for path in [manifest.path.clone(), manifest.path.clone() + COPY_SUFFIX] {
            let is_created = self.log.location.create(&self.log.resolve_path(&path), content.clone()).await?;
            ensure!(is_created, "{path} already exists");
        }
        self.replace_entries(entries, vec![manifest]).await
    }

    /// Replaces `entries` with `add`, which stand for the same files.
    pub(super) async fn replace_entries(&self, entries: &[&DataFile], add: Vec<DataFile>) -> Result<()> {
        let build = |newest: &Snapshot| {
            ensure!(entries.iter().all(|&entry| newest.files.get(&entry.path) == Some(entry)), Conflict);
            let remove = entries.iter().map(|entry| entry.path.clone()).collect();
            Ok(Transaction { listing: ListingChange { remove, add: add.clone() }, ..Transaction::default() })
        };
        self.commit(build).await
    }
}
