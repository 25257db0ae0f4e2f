//! Expiry, checkpoints, and deletion of files that no reader needs.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use object_store::ObjectMeta;

use super::log::{COMMIT_DIRECTORY, Log, SNAPSHOT_DIRECTORY};
use super::manifest::{COPY_SUFFIX, MANIFEST_DIRECTORY};
use super::table::build_removal;
use super::{Conflict, DataFile, FileChecksum, Snapshot, Table, Transaction};
use crate::time::{self, DAY, Micros, TimeRange};

/// A snapshot is saved after this many commits, or this many bytes of them.
const COMMITS_PER_SNAPSHOT: u64 = 100;
const COMMIT_BYTES_PER_SNAPSHOT: u64 = 2 << 20;
/// Delta's checkpoint names every file, so a large table writes one only after a commit for each this many files.
const FILES_PER_CHECKPOINT_COMMIT: u64 = 200;
/// No writer takes this long from writing a file to committing it.
const MIN_ORPHAN_AGE: Micros = DAY;
/// Limits how much of a format 1 table one round of maintenance reads to add checksums.
const MAX_UPGRADE_BYTES: u64 = 1 << 30;

impl Table {
    /// Removes the rows of `snapshot` that are older than `cutoff`, and returns their number.
    pub async fn expire(&self, snapshot: &Snapshot, cutoff: Micros) -> Result<u64> {
        let expired = TimeRange::new(Micros::MIN, cutoff);
        let mut row_count = 0;
        for files in snapshot.group_by_day(expired).into_values() {
            let hull = files.iter().filter_map(|file| file.time_range.intersect(expired)).reduce(TimeRange::hull);
            let staged = self.rewrite(&snapshot.layout, &files, Some(expired)).await?;
            row_count += files.iter().map(|file| file.rows).sum::<u64>();
            row_count -= staged.files.iter().map(|file| file.rows).sum::<u64>();
            let build = |_: &_| Ok(Transaction { expired: hull.into_iter().collect(), ..build_removal(&files) });
            self.commit_files(staged.files, build).await?;
        }
        Ok(row_count)
    }

    /// Deletes the files that were removed from the table at least `grace_period` ago.
    pub async fn vacuum(&self, grace_period: Micros) -> Result<()> {
        let (snapshot, cutoff) = (self.load_snapshot().await?, time::now() - grace_period);
        let mut deleted = Vec::new();
        for (path, _) in snapshot.removed.iter().filter(|&(_, &removal_time)| removal_time <= cutoff) {
            if !snapshot.files.contains_key(path) {
                self.log.location.delete(&self.log.resolve_path(path)).await?;
            }
            if path.starts_with(MANIFEST_DIRECTORY) {
                self.log.location.delete(&self.log.resolve_path(&format!("{path}{COPY_SUFFIX}"))).await?;
            }
            deleted.push(path.clone());
        }
        self.commit(|_| Ok(Transaction { deleted: deleted.clone(), ..Transaction::default() })).await
    }

    /// Deletes the files of writers that crashed before their commit.
    pub async fn delete_orphan_files(&self) -> Result<()> {
        let (cutoff, snapshot) = (time::now() - MIN_ORPHAN_AGE, self.load_snapshot().await?);
        for (_, file) in self.log.list_orphan_files(&snapshot).await? {
            if file.last_modified.timestamp_micros() < cutoff {
                self.log.location.delete(&file.location).await?;
            }
        }
        Ok(())
    }

    /// Saves a snapshot and writes a checkpoint if they are due, so that the table opens quickly.
    pub async fn checkpoint(&self) -> Result<()> {
        let saved_version =
            self.log.list_versions(SNAPSHOT_DIRECTORY, 0).await?.pop().map_or(0, |(version, _)| version);
        let snapshot = self.load_snapshot().await?;
        if snapshot.version < saved_version + COMMITS_PER_SNAPSHOT {
            let commits = self.log.list_versions(COMMIT_DIRECTORY, saved_version + 1).await?;
            if commits.iter().map(|(_, file)| file.size).sum::<u64>() < COMMIT_BYTES_PER_SNAPSHOT {
                return Ok(());
            }
        }
        let interval = snapshot.file_count() / FILES_PER_CHECKPOINT_COMMIT;
        if self.log.read_checkpoint_version().await?.is_none_or(|version| snapshot.version >= version + interval) {
            return self.log.write_checkpoint(&snapshot).await;
        }
        self.log.save_snapshot(&snapshot).await
    }

    pub async fn write_checkpoint(&self) -> Result<()> {
        self.log.write_checkpoint(&*self.load_snapshot().await?).await
    }

    /// Gives a table of format 1 the writer feature, and the next of its files their checksums.
    pub async fn upgrade_format(&self) -> Result<()> {
        let snapshot = self.load_snapshot().await?;
        let (mut add, mut bytes_read, mut result) = (Vec::new(), 0, Ok(()));
        for file in snapshot.files.values().rev().filter(|file| file.checksum.is_none()) {
            match self.read_verified_file(file).await {
                Ok(content) => {
                    add.push(DataFile { checksum: Some(FileChecksum::compute(&content, 0)), ..file.clone() })
                }
                Err(error) => result = result.and(Err(error)),
            }
            bytes_read += file.bytes;
            if bytes_read >= MAX_UPGRADE_BYTES {
                break;
            }
        }
        let build = |newest: &Snapshot| {
            ensure!(add.iter().all(|file| newest.files.contains_key(&file.path)), Conflict);
            // Any commit adds the writer feature.
            let layout = (!newest.has_writer_feature).then(|| newest.layout.clone());
            Ok(Transaction { layout, add: add.clone(), ..Transaction::default() })
        };
        self.commit(build).await.and(result)
    }
}

impl Log {
    /// Data files, manifests and temporary files that `snapshot` does not reference, with their paths relative to the
    /// table. It holds the manifest of one day at a time.
    pub async fn list_orphan_files(&self, snapshot: &Snapshot) -> Result<Vec<(String, ObjectMeta)>> {
        let (root, mut orphans) = (self.location.resolve_path(&self.table), Vec::new());
        let manifests = snapshot.files.values().filter(|entry| entry.is_manifest());
        let manifests: Vec<_> = manifests.map(|entry| (entry.format_day(), entry)).collect();
        for directory in self.location.objects.list_with_delimiter(Some(&root)).await?.common_prefixes {
            let mut listed_paths = HashSet::new();
            for (day, manifest) in &manifests {
                if directory.filename() == Some(day) {
                    listed_paths.extend(self.expand_entry(manifest).await?.into_iter().map(|file| file.path));
                }
            }
            let mut files = self.location.objects.list(Some(&directory));
            while let Some(file) = files.try_next().await? {
                let path = &file.location.as_ref()[root.as_ref().len() + 1..];
                let is_entry = if path.starts_with('_') {
                    path.starts_with(MANIFEST_DIRECTORY)
                } else {
                    path.ends_with(".parquet") && !listed_paths.contains(path)
                };
                if path.contains("/.tmp") || (is_entry && !snapshot.references_file(path.trim_end_matches(COPY_SUFFIX)))
                {
                    orphans.push((path.to_owned(), file));
                }
            }
        }
        Ok(orphans)
    }
}
