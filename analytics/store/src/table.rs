//! One table: its current version, and commits to it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::prelude::DataFrame;
use tokio::sync::Mutex;

use super::log::{LOG_RETENTION, Log};
use super::{DataFile, DataFileWriter, Layout, Resources, Scan, Snapshot, Transaction};
use crate::time::{self, Micros, SECOND, TimeRange};

const MAX_CACHE_AGE: Micros = SECOND / 2;
/// After a longer pause, the next commit may have been deleted from the log, and its version would look unused.
const MAX_PAUSE: Micros = LOG_RETENTION / 2;

/// Another writer changed what a commit depended on. Nothing was committed; read the table again and redo the work.
#[derive(Debug, thiserror::Error)]
#[error("another instance committed first")]
pub struct Conflict;

#[derive(Debug)]
struct CachedSnapshot {
    snapshot: Arc<Snapshot>,
    refresh_time: Micros,
}

#[derive(Debug)]
pub struct Table {
    pub(super) log: Log,
    pub(super) resources: Arc<Resources>,
    /// Its lock serialises the commits of this process.
    cache: Mutex<CachedSnapshot>,
}

impl Table {
    pub(super) fn new(log: Log, resources: Arc<Resources>, snapshot: Arc<Snapshot>) -> Self {
        Self { log, resources, cache: Mutex::new(CachedSnapshot { snapshot, refresh_time: time::now() }) }
    }

    pub fn name(&self) -> &str {
        &self.log.table
    }

    pub fn get_resources(&self) -> &Resources {
        &self.resources
    }

    /// The newest version.
    pub async fn load_snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut cache = self.cache.lock().await;
        self.refresh_cache(&mut cache).await?;
        Ok(cache.snapshot.clone())
    }

    /// Has every commit of this process, and may lack those that other processes made in the last half second.
    pub async fn get_cached_snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut cache = self.cache.lock().await;
        if !(0..MAX_CACHE_AGE).contains(&(time::now() - cache.refresh_time)) {
            self.refresh_cache(&mut cache).await?;
        }
        Ok(cache.snapshot.clone())
    }

    async fn refresh_cache(&self, cache: &mut CachedSnapshot) -> Result<()> {
        let now = time::now();
        if now - cache.refresh_time > MAX_PAUSE {
            cache.snapshot =
                self.log.load().await?.with_context(|| format!("the table {} was deleted", self.name()))?;
        } else {
            self.log.catch_up(&mut cache.snapshot).await?;
        }
        cache.refresh_time = now;
        Ok(())
    }

    /// Commits the transaction that `build` returns for the newest version, and calls it again if another writer
    /// commits in between. An empty transaction is not committed.
    ///
    /// `build` refuses with [`Conflict`]. After any other error the transaction may or may not be committed.
    pub async fn commit(&self, mut build: impl FnMut(&Snapshot) -> Result<Transaction>) -> Result<()> {
        let mut cache = self.cache.lock().await;
        loop {
            self.refresh_cache(&mut cache).await?;
            let mut transaction = build(&cache.snapshot)?;
            self.log.resolve_removals(&cache.snapshot, &mut transaction).await?;
            if transaction == Transaction::default() {
                return Ok(());
            }
            transaction.mark_loss_as_modified(&cache.snapshot)?;
            if self.log.append(&mut cache.snapshot, transaction).await? {
                let pause = time::now() - cache.refresh_time;
                ensure!(
                    pause <= MAX_PAUSE,
                    "a commit to {} took {} s; its outcome is unknown",
                    self.name(),
                    pause / SECOND
                );
                self.resources.commits.send_replace(());
                return Ok(());
            }
        }
    }

    /// Like [`Self::commit`], with `files` added. They are deleted after a [`Conflict`].
    pub async fn commit_files(
        &self,
        files: Vec<DataFile>,
        mut build: impl FnMut(&Snapshot) -> Result<Transaction>,
    ) -> Result<()> {
        let result = self.commit(|snapshot| Ok(Transaction { add: files.clone(), ..build(snapshot)? })).await;
        if result.as_ref().is_err_and(|error| error.is::<Conflict>()) {
            self.discard_files(&files).await?;
        }
        result
    }

    /// Deletes those of `files` that were staged and never committed.
    pub async fn discard_files(&self, files: &[DataFile]) -> Result<()> {
        let snapshot = self.cache.lock().await.snapshot.clone();
        for file in files.iter().filter(|file| file.versions.is_none() && !snapshot.references_file(&file.path)) {
            self.log.location.delete(&self.log.resolve_path(&file.path)).await?;
        }
        Ok(())
    }

    /// Writes files for a later commit.
    pub fn create_writer(&self, layout: &Layout) -> DataFileWriter<'_> {
        DataFileWriter::new(self, layout.clone())
    }

    /// `files` as a table for SQL.
    pub fn scan<'a>(&self, layout: &Layout, files: impl IntoIterator<Item = &'a DataFile>) -> Result<Scan> {
        let directory = self.log.location.resolve_path(self.name());
        let resolve = |file: &DataFile| DataFile { path: format!("{directory}/{}", file.path), ..file.clone() };
        Ok(Scan::new(self.log.location.origin()?, layout.clone(), files.into_iter().map(resolve).collect()))
    }

    /// The rows of `time_range`, read in this process.
    pub fn read_range(&self, snapshot: &Snapshot, time_range: TimeRange) -> Result<DataFrame> {
        self.read_files(&snapshot.layout, snapshot.files_in(time_range), time_range)
    }

    /// The rows of `file`, with the exact types of `layout`.
    pub fn read_file(&self, layout: &Layout, file: &DataFile) -> Result<DataFrame> {
        Ok(self.resources.create_session(1).read_table(self.scan(layout, [file])?.provider(false))?)
    }

    /// The rows of `files` in `time_range`, read in this process.
    pub fn read_files<'a>(
        &self,
        layout: &Layout,
        files: impl IntoIterator<Item = &'a DataFile>,
        time_range: TimeRange,
    ) -> Result<DataFrame> {
        self.scan(layout, files)?.read_range(&self.resources.create_session(1), time_range)
    }
}

pub(super) fn build_removal(files: &[&DataFile]) -> Transaction {
    Transaction { remove: files.iter().map(|file| file.path.clone()).collect(), ..Transaction::default() }
}
