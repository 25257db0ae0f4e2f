//! The table `set_aside`: rejected input, with the reason.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::{
    ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use tapline_analytics_store::time::{self, DAY, Micros};
use tapline_analytics_store::{Conflict, Layout, Store, Table, Transaction, timestamp_type};

pub const TABLE: &str = "set_aside";
/// An origin's marker expires after this duration, because each file has its own.
const ORIGIN_RETENTION: Micros = 2 * DAY;

/// An origin's last position, and when that was stored.
type Marker = (i64, Micros);

#[derive(Clone, Debug)]
pub struct Reject {
    /// A stable id of the input. Positions increase within it, and each is stored once however often it is read.
    /// The source sets it after decoding.
    pub origin: Option<String>,
    /// The display name of the file or partition.
    pub source: String,
    /// The line, the record's number, or the offset.
    pub position: i64,
    pub reason: String,
    pub data: Vec<u8>,
    /// False if the row was decoded and failed a check.
    pub is_unreadable: bool,
}

impl Reject {
    pub fn format_reason(&self) -> String {
        format!("line {}: {}", self.position, self.reason)
    }
}

fn build_batch(table: &str, rejects: &[&Reject]) -> Result<RecordBatch> {
    fn get_text<'a>(reject: &&'a Reject) -> Option<&'a str> {
        str::from_utf8(&reject.data).ok()
    }
    let list_rejects = || rejects.iter();
    let now = TimestampMicrosecondArray::from_value(time::now(), rejects.len()).with_data_type(timestamp_type());
    let columns: [(&str, ArrayRef); 7] = [
        ("time", Arc::new(now)),
        ("target", Arc::new(StringArray::from_iter_values(list_rejects().map(|_| table)))),
        ("source", Arc::new(StringArray::from_iter_values(list_rejects().map(|reject| &reject.source)))),
        ("position", Arc::new(Int64Array::from_iter_values(list_rejects().map(|reject| reject.position)))),
        ("reason", Arc::new(StringArray::from_iter_values(list_rejects().map(|reject| &reject.reason)))),
        ("text", Arc::new(StringArray::from_iter(list_rejects().map(get_text)))),
        (
            "bytes",
            Arc::new(BinaryArray::from_iter(
                list_rejects().map(|reject| get_text(reject).is_none().then_some(&reject.data)),
            )),
        ),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

pub async fn open_table(store: &Store) -> Result<Arc<Table>> {
    store.declare_table(TABLE, &Layout::new(&build_batch("", &[])?.schema(), "time", None)?).await
}

/// Stores those of `rejects` that are new. `target` is the table that rejected them.
pub async fn store_rejects(table: &Table, target: &str, rejects: &[&Reject]) -> Result<()> {
    let format_key = |origin: &str| format!("{target}/{origin}");
    while !rejects.is_empty() {
        let snapshot = table.load_snapshot().await?;
        let mut origins = BTreeMap::<&str, (Option<Marker>, i64)>::new();
        let mut new_rejects = Vec::new();
        for &reject in rejects {
            let origin = reject.origin.as_deref().context("a reject has no origin")?;
            let stored = snapshot.get_marker::<Marker>(&format_key(origin))?;
            if stored.is_none_or(|(last, _)| last < reject.position) {
                let (_, last) = origins.entry(origin).or_insert((stored, reject.position));
                *last = reject.position.max(*last);
                new_rejects.push(reject);
            }
        }
        let mut writer = table.create_writer(&snapshot.layout);
        writer.push(build_batch(target, &new_rejects)?).await?;
        let staged = writer.finish().await?;
        let result = table.commit_files(staged.files, |latest| {
            let mut transaction = Transaction { modified: staged.modified.clone(), ..Transaction::default() };
            let now = time::now();
            let expired = latest.list_markers::<Marker>().filter(|&(_, (_, stored))| stored < now - ORIGIN_RETENTION);
            expired.for_each(|(key, _)| transaction.remove_marker(key));
            for (origin, &(stored, last)) in &origins {
                ensure!(latest.get_marker(&format_key(origin))? == stored, Conflict);
                transaction.set_marker(format_key(origin), (last, now));
            }
            Ok(transaction)
        });
        match result.await {
            Err(error) if error.is::<Conflict>() => {}
            other => return other,
        }
    }
    Ok(())
}
