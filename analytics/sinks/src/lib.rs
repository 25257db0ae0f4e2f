//! Mirroring tables to other databases.
//!
//! A sink replaces complete time ranges with the table's rows, so every write is idempotent. Since a replacement
//! deletes rows, a sink writes only to a copy that is labelled with this store's ID.

mod erasure;
mod opensearch;
mod redis;
mod sql;
mod target;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::execution::SendableRecordBatchStream;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::output::encode_json_lines;
use tapline_analytics_store::time::{HOUR, Micros, TimeRange};
use tapline_analytics_store::{Layout, Table};

pub use self::erasure::{Deletion, count_other_sinks, schedule_resend};
pub use self::target::Target;
use self::target::{Backend, Progress};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A long catch-up commits its progress this often, which also lets retention advance.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// The store on whose behalf a sink writes.
struct Owner<'a> {
    store_id: &'a str,
    /// Whether the store has sent rows to this target before.
    has_sent_rows: bool,
}

#[derive(PartialEq)]
enum CopyState {
    /// The copy was missing or has no rows, so the entire table must be sent.
    Empty,
    Populated,
}

/// A connection to a sink, for one table.
#[async_trait]
trait Connection: Send {
    /// Creates the copy or migrates it to `layout`. Fails, and changes nothing, if `owner` does not own it.
    async fn prepare_copy(&mut self, layout: &Layout, owner: &Owner<'_>) -> Result<CopyState>;

    /// Leaves the copy with exactly `rows` in `time_range`, which is aligned to minutes.
    async fn replace_range(
        &mut self,
        layout: &Layout,
        time_range: TimeRange,
        rows: SendableRecordBatchStream,
    ) -> Result<()>;

    async fn delete_rows(&mut self, layout: &Layout, time_range: TimeRange, deletion: &Deletion<'_>) -> Result<()>;
}

pub struct Sink {
    pub target: Target,
    table: Arc<Table>,
    store_id: String,
    /// Whether the copy has been checked since the start or the last failure.
    is_verified: bool,
}

impl Sink {
    pub fn new(target: Target, table: Arc<Table>, store_id: String) -> Self {
        Self { target, table, store_id, is_verified: false }
    }

    /// Sends every change that the sink lacks.
    pub async fn catch_up(&mut self) -> Result<()> {
        let result = self.send_changes().await;
        self.is_verified = result.is_ok();
        self.hide_password(result)
    }

    fn hide_password(&self, result: Result<()>) -> Result<()> {
        result.map_err(|error| match self.target.url.password() {
            Some(password) => anyhow!(format_error(&error).replace(password, "[secret]")),
            None => error,
        })
    }

    async fn send_changes(&self) -> Result<()> {
        self.accept_scheduled_ranges().await?;
        let snapshot = self.table.get_cached_snapshot().await?;
        let mut progress = self.target.read_progress(&snapshot)?;
        if self.is_verified && snapshot.last_modified_version() <= progress.version && progress.unsent_ranges.is_empty()
        {
            return Ok(());
        }
        let mut connection = with_timeout(self.connect()).await?;
        let owner = Owner { store_id: &self.store_id, has_sent_rows: progress.version > 0 };
        if connection.prepare_copy(&snapshot.layout, &owner).await? == CopyState::Empty {
            progress = Progress::default();
            self.commit_progress(&progress).await?;
        }
        let mut progress = progress.advance_to(&snapshot);
        let result = self.send_ranges(&mut *connection, &mut progress).await;
        result.and(self.commit_progress(&progress).await)
    }

    async fn send_ranges(&self, connection: &mut dyn Connection, progress: &mut Progress) -> Result<()> {
        let mut last_commit_time = Instant::now();
        while self.send_last_range(connection, progress).await? {
            if last_commit_time.elapsed() >= PROGRESS_INTERVAL {
                self.commit_progress(progress).await?;
                last_commit_time = Instant::now();
            }
        }
        Ok(())
    }

    /// Sends up to an hour, the newest first, so that a long catch-up does not delay current rows. Returns false if
    /// nothing is unsent.
    async fn send_last_range(&self, connection: &mut dyn Connection, progress: &mut Progress) -> Result<bool> {
        // The files of an older snapshot may be deleted before a long catch-up ends.
        let snapshot = self.table.get_cached_snapshot().await?;
        progress.remove_expired(&snapshot);
        let Some(TimeRange { start, end }) = progress.unsent_ranges.last() else { return Ok(false) };
        let time_range = TimeRange::new(start.max(TimeRange::containing(end - 1, HOUR).start), end);
        let rows = self.table.read_range(&snapshot, time_range)?.execute_stream().await?;
        connection.replace_range(&snapshot.layout, time_range, rows).await?;
        progress.unsent_ranges.remove(time_range);
        Ok(true)
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let Target { table, url, backend } = &self.target;
        Ok(match *backend {
            Backend::Sql(dialect) => Box::new(sql::SqlConnection::connect(url, table, dialect).await?),
            Backend::Redis(key_ttl) => Box::new(redis::RedisConnection::connect(url, table, key_ttl).await?),
            Backend::OpenSearch => Box::new(opensearch::OpenSearchConnection::new(url, table)?),
        })
    }

    async fn commit_progress(&self, progress: &Progress) -> Result<()> {
        self.table.commit(|snapshot| self.target.write_progress(snapshot, progress)).await
    }
}

async fn with_timeout<T, E: Into<anyhow::Error>>(request: impl Future<Output = Result<T, E>>) -> Result<T> {
    let result = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    result.ok().with_context(|| format!("the sink did not respond within {REQUEST_TIMEOUT:?}"))?.map_err(Into::into)
}

/// Returns each row's time, and the row as a JSON object.
fn encode_documents(layout: &Layout, batch: &RecordBatch) -> Result<Vec<(Micros, String)>> {
    let times =
        batch.column_by_name(&layout.time).and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
    let times = times.with_context(|| format!("the table has no timestamp column {}", layout.time))?;
    let lines = String::from_utf8(encode_json_lines(batch)?)?;
    Ok(times.values().iter().copied().zip(lines.lines().map(Into::into)).collect())
}
