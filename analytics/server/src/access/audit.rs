//! The audit table: who looked up, queried, exported or erased what, and who was refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use serde_json::Value;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time;
use tapline_analytics_store::{Layout, Snapshot, Store, Transaction, timestamp_type};

use super::Role;

pub const TABLE: &str = "access_audit";
const CHECKPOINT_INTERVAL: u64 = 100;

#[derive(Debug)]
pub struct AuditEntry {
    pub user: String,
    pub role: Role,
    /// The client's address, or `None` on the command line.
    pub client: Option<String>,
    pub action: &'static str,
    pub subscriber: Option<String>,
    /// The request, or the SQL.
    pub detail: String,
    pub is_allowed: bool,
}

impl AuditEntry {
    /// An entry for a command of this process, which file permissions have authorised.
    pub fn for_command(action: &'static str, subscriber: Option<&str>, detail: String) -> Self {
        // SAFETY: `getuid` has no arguments and cannot fail.
        let user = format!("(uid {})", unsafe { libc::getuid() });
        let subscriber = subscriber.map(Into::into);
        Self { user, role: Role::Admin, client: None, action, subscriber, detail, is_allowed: true }
    }

    /// Returns once the row is committed.
    pub async fn append(&self, store: &Store) -> Result<()> {
        append_with_markers(store, self, |_| Ok(BTreeMap::new())).await
    }

    fn to_record_batch(&self, time: time::Micros) -> Result<RecordBatch> {
        let build_text = |text: Option<&str>| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let columns: [(&str, ArrayRef); 8] = [
            ("time", Arc::new(TimestampMicrosecondArray::from(vec![time]).with_data_type(timestamp_type()))),
            ("user_name", build_text(Some(&self.user))),
            ("role", build_text(Some(&self.role.to_string()))),
            ("client", build_text(self.client.as_deref())),
            ("action", build_text(Some(self.action))),
            ("subscriber", build_text(self.subscriber.as_deref())),
            ("detail", build_text(Some(&self.detail))),
            ("allowed", Arc::new(BooleanArray::from(vec![self.is_allowed]))),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
    }
}

/// Commits `entry` together with the markers that `build_markers` returns for the table's newest version.
pub(super) async fn append_with_markers(
    store: &Store,
    entry: &AuditEntry,
    build_markers: impl Fn(&Snapshot) -> Result<BTreeMap<String, Value>>,
) -> Result<()> {
    let now = time::now();
    let batch = entry.to_record_batch(now)?;
    let layout = Layout::new(&batch.schema(), "time", None)?;
    let table = store.declare_table(TABLE, &layout).await?;
    // A change that is refused must leave no file behind.
    build_markers(&*table.load_snapshot().await?)?;
    let mut writer = table.create_writer(&layout);
    writer.push(batch).await?;
    let staged = writer.finish().await.context("cannot write to the audit table")?;
    let build_transaction = |snapshot: &Snapshot| {
        let (modified, markers) = (staged.modified.clone(), build_markers(snapshot)?);
        Ok(Transaction { modified, markers, watermark: Some(now), ..Transaction::default() })
    };
    table.commit_files(staged.files.clone(), build_transaction).await?;
    // `serve` and the commands run no maintenance, and each later one would have to read every commit.
    if table.get_cached_snapshot().await?.version % CHECKPOINT_INTERVAL == 0
        && let Err(error) = table.checkpoint().await
    {
        tracing::warn!("cannot checkpoint the table {TABLE}: {}", format_error(&error));
    }
    Ok(())
}
