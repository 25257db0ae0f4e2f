//! A table's Delta Lake log.
//!
//! Each commit holds the Delta actions that other programs read and, in its `commitInfo`, the whole [`Transaction`].
//! Delta's checkpoints omit `commitInfo`, so a [`Snapshot`] is saved under `_tapline/` at least as often. A copy of
//! each commit under `_tapline_log/` reveals a missing commit, even the last one, and lets `repair` restore it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use deltalake_core::logstore::{StorageConfig, commit_uri_from_version, default_logstore};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::envelope::{Envelope, FORMAT};
use super::{Damage, Layout, Location, Snapshot, Transaction, delta};
use crate::time::{self, HOUR, Micros, TimeRange};

pub const COMMIT_DIRECTORY: &str = "_delta_log";
pub const COPY_DIRECTORY: &str = "_tapline_log";
pub const SNAPSHOT_DIRECTORY: &str = "_tapline";
const CHECKPOINT_POINTER: &str = "_delta_log/_last_checkpoint";

/// The minimum age of a commit that is deleted from the log.
pub const LOG_RETENTION: Micros = HOUR;

/// The content of a commit.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "table")]
    pub table_id: String,
    /// Makes the commit's bytes unique, so that its writer recognises it after a lost response.
    #[serde(default)]
    commit_id: String,
    #[serde(rename = "at")]
    commit_time: Micros,
    #[serde(rename = "change")]
    pub transaction: Transaction,
    #[serde(skip)]
    format: u64,
}

impl Entry {
    fn new(table_id: &str, transaction: Transaction) -> Self {
        let commit_id = Uuid::new_v4().to_string();
        Self { table_id: table_id.into(), commit_id, commit_time: time::now(), transaction, format: FORMAT }
    }

    pub fn decode(path: &Path, commit: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct FirstAction<'a> {
            #[serde(borrow, rename = "commitInfo")]
            commit_info: Option<CommitInfo<'a>>,
        }
        #[derive(Deserialize)]
        struct CommitInfo<'a> {
            #[serde(borrow)]
            tapline: Option<Envelope<'a>>,
        }
        let first_line = commit.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let action: FirstAction<'_> = serde_json::from_slice(first_line).map_err(|error| Damage::new(path, error))?;
        let Some(envelope) = action.commit_info.and_then(|commit_info| commit_info.tapline) else {
            bail!(Damage::new(path, "it has no Tapline transaction, so another program may have written it"));
        };
        Ok(Self { format: envelope.format, ..envelope.decode(path)? })
    }

    /// Version 0 of the table, of which this is the first commit.
    pub fn into_initial_snapshot(self) -> Result<Snapshot> {
        let layout = self.transaction.layout.context("the first commit has no columns")?;
        let mut snapshot = Snapshot::new(self.table_id, layout);
        snapshot.has_writer_feature = self.format > 1;
        Ok(snapshot)
    }

    pub fn apply_to(self, snapshot: &mut Snapshot) {
        snapshot.has_writer_feature |= self.format > 1;
        snapshot.apply(self.transaction, self.commit_time);
    }
}

#[derive(Debug)]
pub struct Log {
    pub location: Location,
    pub table: String,
}

impl Log {
    pub fn resolve_path(&self, relative: &str) -> Path {
        self.location.resolve_path(&format!("{}/{relative}", self.table))
    }

    pub fn get_commit_path(&self, version: u64) -> Path {
        self.resolve_path(commit_uri_from_version(Some(version)).as_ref())
    }

    pub fn get_copy_path(&self, version: u64) -> Path {
        self.resolve_path(&format!("{COPY_DIRECTORY}/{version:020}.json"))
    }

    /// The files in `directory` whose names start with a version of at least `min_version`, in ascending order.
    pub async fn list_versions(&self, directory: &str, min_version: u64) -> Result<Vec<(u64, ObjectMeta)>> {
        let (prefix, offset) =
            (self.resolve_path(directory), self.resolve_path(&format!("{directory}/{min_version:020}")));
        let files: Vec<_> = self.location.objects.list_with_offset(Some(&prefix), &offset).try_collect().await?;
        let parse_version = |path: &Path| {
            let (version, extension) = path.filename()?.split_once('.')?;
            version.parse().ok().filter(|_| matches!(extension, "json" | "checkpoint.parquet"))
        };
        let mut files: Vec<_> =
            files.into_iter().filter_map(|file| Some((parse_version(&file.location)?, file))).collect();
        files.sort_by_key(|&(version, _)| version);
        Ok(files)
    }

    /// The newest version of the table, if it exists.
    pub async fn load(&self) -> Result<Option<Arc<Snapshot>>> {
        let saved = self.list_versions(SNAPSHOT_DIRECTORY, 0).await?.pop();
        // Listed before the commits are read, so that a concurrent commit cannot look like a gap.
        let min_version = saved.as_ref().map_or(0, |&(version, _)| version);
        let last_version = self.list_versions(COMMIT_DIRECTORY, min_version).await?.pop().map(|(version, _)| version);
        let mut snapshot = Arc::new(match saved {
            Some((_, file)) => self.read_snapshot(&file.location).await?,
            None => match self.read_entry(0).await? {
                Some(first) => first.into_initial_snapshot()?,
                None if last_version.is_none() => return Ok(None),
                None => bail!(Damage::missing(&self.get_commit_path(0))),
            },
        });
        self.catch_up(&mut snapshot).await?;
        ensure!(Some(snapshot.version) >= last_version, Damage::missing(&self.get_commit_path(snapshot.version + 1)));
        Ok(Some(snapshot))
    }

    pub async fn read_snapshot(&self, path: &Path) -> Result<Snapshot> {
        let bytes = self.location.get(path).await?.with_context(|| format!("/{path} was deleted while it was read"))?;
        let envelope: Envelope<'_> = serde_json::from_slice(&bytes).map_err(|error| Damage::new(path, error))?;
        let mut snapshot: Snapshot = envelope.decode(path)?;
        // Format 1 does not record when a file was added.
        for file in snapshot.files.values_mut() {
            file.versions.get_or_insert((0, snapshot.version));
        }
        Ok(snapshot)
    }

    /// Applies the commits after `snapshot`.
    pub async fn catch_up(&self, snapshot: &mut Arc<Snapshot>) -> Result<()> {
        while let Some(entry) = self.read_entry(snapshot.version + 1).await? {
            entry.apply_to(Arc::make_mut(snapshot));
        }
        Ok(())
    }

    /// Returns `None` if `version` has not been committed.
    async fn read_entry(&self, version: u64) -> Result<Option<Entry>> {
        let path = self.get_commit_path(version);
        let bytes = match self.location.get(&path).await? {
            Some(bytes) => bytes,
            None if self.location.get(&self.get_copy_path(version)).await?.is_none() => return Ok(None),
            // Both files may have been written since the first read.
            None => self.location.get(&path).await?.ok_or_else(|| Damage::missing(&path))?,
        };
        Entry::decode(&path, &bytes).map(Some)
    }

    /// Creates the table, unless another writer does so first.
    pub async fn create(&self, layout: &Layout) -> Result<()> {
        let empty = Snapshot::new(Uuid::new_v4().to_string(), layout.clone());
        let entry = Entry::new(&empty.id, Transaction { layout: Some(layout.clone()), ..Transaction::default() });
        self.write_entry(0, &empty, &entry).await.map(drop)
    }

    /// Commits `transaction` on top of `snapshot`, and applies it. Returns false if another writer has the version.
    pub async fn append(&self, snapshot: &mut Arc<Snapshot>, transaction: Transaction) -> Result<bool> {
        let entry = Entry::new(&snapshot.id, transaction);
        let is_committed = self.write_entry(snapshot.version + 1, snapshot, &entry).await?;
        if is_committed {
            entry.apply_to(Arc::make_mut(snapshot));
        }
        Ok(is_committed)
    }

    async fn write_entry(&self, version: u64, base: &Snapshot, entry: &Entry) -> Result<bool> {
        let metadata = [("tapline".into(), Envelope::encode(entry)?)].into();
        let commit: Bytes = delta::encode_commit(base, &entry.transaction, metadata)?;
        if !self.location.create(&self.get_commit_path(version), commit.clone()).await? {
            return Ok(false);
        }
        // The transaction is committed, so a failure here must not be reported as its failure.
        if let Err(error) = self.location.objects.put(&self.get_copy_path(version), commit.into()).await {
            tracing::warn!("cannot write the copy of commit {version} of the table {}: {error}", self.table);
        }
        Ok(true)
    }

    /// Saves `snapshot` for this program and for other readers, and deletes old commits.
    pub async fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        let checkpoint_path = self.resolve_path(&delta::format_checkpoint_path(snapshot.version));
        let mut encoder = delta::CheckpointEncoder::new(snapshot)?;
        for entries in snapshot.group_by_day(TimeRange::ALL).into_values() {
            let mut files = Vec::new();
            for entry in entries {
                files.extend(self.expand_entry(entry).await?);
            }
            encoder.add_files(&snapshot.layout, &files)?;
        }
        self.location.create(&checkpoint_path, encoder.finish()?).await?;
        let pointer = json!({"version": snapshot.version, "size": snapshot.file_count() + 2}).to_string();
        self.location.objects.put(&self.resolve_path(CHECKPOINT_POINTER), pointer.into()).await?;
        self.save_snapshot(snapshot).await
    }

    /// The version of the last checkpoint, if the pointer to it is readable.
    pub async fn read_checkpoint_version(&self) -> Result<Option<u64>> {
        let pointer = self.location.get(&self.resolve_path(CHECKPOINT_POINTER)).await?;
        Ok(pointer.and_then(|pointer| serde_json::from_slice::<Value>(&pointer).ok()?["version"].as_u64()))
    }

    /// Saves `snapshot` for this program alone, and deletes old commits.
    pub async fn save_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let snapshot_path = self.resolve_path(&format!("{SNAPSHOT_DIRECTORY}/{:020}.json", snapshot.version));
        self.location.create(&snapshot_path, serde_json::to_vec(&Envelope::encode(snapshot)?)?.into()).await?;

        // The previous snapshot and the commits after it stay, so that a damaged snapshot can be rebuilt.
        let saved = self.list_versions(SNAPSHOT_DIRECTORY, 0).await?;
        let [obsolete @ .., (previous_version, _), _] = &saved[..] else { return Ok(()) };
        for (_, file) in obsolete {
            self.location.delete(&file.location).await?;
        }
        self.delete_commits_before(*previous_version).await
    }

    async fn delete_commits_before(&self, version: u64) -> Result<()> {
        let Location { url, objects, .. } = &self.location;
        let cutoff_ms = (time::now() - LOG_RETENTION) / 1000;
        let mut copies = self.list_versions(COPY_DIRECTORY, 0).await?;
        copies.retain(|(copied, file)| *copied < version && file.last_modified.timestamp_millis() <= cutoff_ms);
        let paths = stream::iter(copies).map(|(_, file)| Ok(file.location)).boxed();
        objects.delete_stream(paths).try_collect::<Vec<_>>().await?;

        let table_objects = Arc::new(PrefixStore::new(objects.clone(), self.location.resolve_path(&self.table)));
        let url = url.join(&format!("{}/", self.table))?;
        let log_store = default_logstore(table_objects, objects.clone(), &url, &StorageConfig::default());
        deltalake_core::checkpoints::cleanup_expired_logs_for(version, &*log_store, cutoff_ms, None).await?;
        Ok(())
    }
}
