//! Finding damaged files, without writing anything.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use object_store::path::Path;

use super::checksum::ExpectedFile;
use super::log::{COMMIT_DIRECTORY, COPY_DIRECTORY, Entry, Log, SNAPSHOT_DIRECTORY};
use super::{DataFile, Snapshot, Store, Table, delta};

/// A file is missing, or its content is not what was written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("/{path} is damaged: {reason}; run `tapline-analytics repair`")]
pub struct Damage {
    pub path: Path,
    pub reason: String,
}

impl Damage {
    pub(super) fn new(path: &Path, reason: impl ToString) -> Self {
        Self { path: path.clone(), reason: reason.to_string() }
    }

    pub(super) fn missing(path: &Path) -> Self {
        Self::new(path, "it is missing")
    }

    /// Separates damage from other errors, such as an unreachable server, which say nothing about the file.
    pub(super) fn extract<T>(result: Result<T>) -> Result<Result<T, Self>> {
        result.map(Ok).or_else(|error| error.downcast().map(Err))
    }
}

/// One version of the log.
pub struct InspectedCommit {
    pub version: u64,
    /// From the commit or else its copy. `None` if neither is readable.
    pub entry: Option<Entry>,
    pub damage: Option<Damage>,
    /// The intact copy of a damaged commit.
    pub replacement: Option<Bytes>,
}

pub struct InspectedLog {
    /// The newest intact saved snapshot.
    pub base: Option<Snapshot>,
    /// Damaged saved snapshots and checkpoints.
    pub damaged_checkpoints: Vec<Damage>,
    /// Every version after `base`.
    pub commits: Vec<InspectedCommit>,
}

impl InspectedLog {
    pub fn list_damage(&self) -> Vec<Damage> {
        let damaged_commits = self.commits.iter().filter_map(|commit| commit.damage.as_ref());
        self.damaged_checkpoints.iter().chain(damaged_commits).cloned().collect()
    }
}

impl Log {
    pub async fn inspect(&self) -> Result<InspectedLog> {
        let (mut base, mut damaged_checkpoints) = (None, Vec::new());
        let saved = self.list_versions(SNAPSHOT_DIRECTORY, 0).await?;
        for (version, file) in saved.iter().rev() {
            match Damage::extract(self.read_snapshot(&file.location).await)? {
                Ok(snapshot) => {
                    let checkpoint_version = self.read_checkpoint_version().await?.unwrap_or(*version);
                    let path = self.resolve_path(&delta::format_checkpoint_path(checkpoint_version));
                    let decoded = async { anyhow::Ok(decode_parquet(&path, self.read_file(&path).await?).await?) };
                    damaged_checkpoints.extend(Damage::extract(decoded.await)?.err());
                    base = Some(snapshot);
                    break;
                }
                Err(damage) => damaged_checkpoints.push(damage),
            }
        }
        let first_version = base.as_ref().map_or(0, |base| base.version + 1);
        let mut last_version = saved.last().map(|&(version, _)| version);
        for directory in [COMMIT_DIRECTORY, COPY_DIRECTORY] {
            let last = self.list_versions(directory, first_version).await?.pop();
            last_version = last_version.max(last.map(|(version, _)| version));
        }
        let mut commits = Vec::new();
        for version in first_version..last_version.map_or(0, |version| version + 1) {
            commits.push(self.inspect_commit(version).await?);
        }
        Ok(InspectedLog { base, damaged_checkpoints, commits })
    }

    async fn inspect_commit(&self, version: u64) -> Result<InspectedCommit> {
        let read_commit = async |path: Path| {
            let bytes = self.read_file(&path).await?;
            let entry = Entry::decode(&path, &bytes)?;
            if !delta::matches_transaction(&bytes, &entry.transaction) {
                bail!(Damage::new(&path, "its Delta actions do not match its transaction"));
            }
            Ok((entry, bytes))
        };
        let damage = match Damage::extract(read_commit(self.get_commit_path(version)).await)? {
            Ok((entry, _)) => {
                return Ok(InspectedCommit { version, entry: Some(entry), damage: None, replacement: None });
            }
            Err(damage) => damage,
        };
        let copy = Damage::extract(read_commit(self.get_copy_path(version)).await)?;
        let (entry, replacement) = copy.ok().unzip();
        Ok(InspectedCommit { version, entry, damage: Some(damage), replacement })
    }

    pub async fn read_file(&self, path: &Path) -> Result<Bytes> {
        Ok(self.location.get(path).await?.ok_or_else(|| Damage::missing(path))?)
    }
}

/// Decodes a complete Parquet file.
pub async fn decode_parquet(path: &Path, content: Bytes) -> Result<Vec<RecordBatch>, Damage> {
    let decode = move || anyhow::Ok(ParquetRecordBatchReader::try_new(content, 8192)?.collect::<Result<_, _>>()?);
    let result = tokio::task::spawn_blocking(decode).await.unwrap_or_else(|panic| Err(panic.into()));
    result.map_err(|error| Damage::new(path, error))
}

impl Table {
    /// Reads all of `file`, and fails with [`Damage`] unless it matches the log.
    pub(super) async fn read_verified_file(&self, file: &DataFile) -> Result<Bytes> {
        let path = self.log.resolve_path(&file.path);
        let content = self.log.read_file(&path).await?;
        ExpectedFile::new(path.clone(), file).verify(&content)?;
        if file.checksum.is_none() {
            let row_count: usize =
                decode_parquet(&path, content.clone()).await?.iter().map(RecordBatch::num_rows).sum();
            if row_count as u64 != file.rows {
                bail!(Damage::new(&path, format!("it has {row_count} rows, and the log says {}", file.rows)));
            }
        }
        Ok(content)
    }

    pub(super) async fn find_damaged_files(&self) -> Result<Vec<(DataFile, Damage)>> {
        let mut damaged = Vec::new();
        for entry in self.load_snapshot().await?.files.values() {
            let files = Damage::extract(self.log.expand_entry(entry).await)?;
            for file in files.unwrap_or_else(|damage| {
                damaged.push((entry.clone(), damage));
                Vec::new()
            }) {
                // A running writer may have replaced and deleted the file in the meantime.
                if let Err(damage) = Damage::extract(self.read_verified_file(&file).await)?
                    && Damage::extract(self.has_file(&file).await)?.unwrap_or(true)
                {
                    damaged.push((file, damage));
                }
            }
        }
        let snapshot = self.load_snapshot().await?;
        damaged.retain(|(entry, _)| !entry.is_manifest() || snapshot.files.contains_key(&entry.path));
        Ok(damaged)
    }
}

impl Store {
    /// Reads the log and every data file of the table `name`. Data files are read only if the log can be replayed.
    pub async fn verify_table(&self, name: &str) -> Result<Vec<Damage>> {
        let mut damage = self.create_log(name).inspect().await.context("cannot read the log")?.list_damage();
        match Damage::extract(self.get_table(name).await)? {
            Ok(Some(table)) => damage.extend(table.find_damaged_files().await?.into_iter().map(|(_, damage)| damage)),
            Err(load_damage) if damage.is_empty() => damage.push(load_damage),
            Ok(None) | Err(_) => {}
        }
        Ok(damage)
    }
}
