//! Carrying an erasure to the sinks.
//!
//! An erasure marks no time range as modified, since jobs must keep their figures. It leaves each sink of the table a
//! marker with the ranges to send again instead.

use anyhow::Result;
use serde_json::Value;
use tapline_analytics_store::time::{MINUTE, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Snapshot, Transaction};

use crate::target::{Progress, RESEND_PREFIX, VERSION_PREFIX};
use crate::{CopyState, Owner, Sink, Target, with_timeout};

/// Selects the rows in which one of `name_columns` has one of `names` or, if all of those are null, one of
/// `other_columns` has one of `other_values`.
pub struct Deletion<'a> {
    pub name_columns: Vec<String>,
    pub names: Vec<&'a str>,
    pub other_columns: Vec<String>,
    pub other_values: Vec<&'a str>,
}

impl Deletion<'_> {
    /// Each column with its values, and the columns that must be null for it to count.
    pub(crate) fn list_conditions(&self) -> impl Iterator<Item = (&str, &[&str], &[String])> {
        let by_name = self.name_columns.iter().map(|column| (column.as_str(), &self.names[..], &[][..]));
        let by_other =
            self.other_columns.iter().map(|column| (column.as_str(), &self.other_values[..], &self.name_columns[..]));
        by_name.chain(by_other).filter(|(_, values, _)| !values.is_empty())
    }

    pub(crate) fn matches_row(&self, row: &Value) -> bool {
        self.list_conditions().any(|(column, values, null_columns)| {
            row[column].as_str().is_some_and(|value| values.contains(&value))
                && null_columns.iter().all(|column| row[column].is_null())
        })
    }
}

/// Adds to `transaction` that every sink of the table is to receive `time_ranges` again.
pub fn schedule_resend(snapshot: &Snapshot, transaction: &mut Transaction, time_ranges: &TimeRangeSet) -> Result<()> {
    for (id, _) in snapshot.list_markers_under::<u64>(VERSION_PREFIX) {
        let key = format!("{RESEND_PREFIX}{id}");
        let mut scheduled: TimeRangeSet = snapshot.get_marker(&key)?.unwrap_or_default();
        scheduled.extend(time_ranges.iter());
        transaction.set_marker(key, scheduled);
    }
    Ok(())
}

/// The number of sinks that have received rows of `table` and are not among `targets`.
pub fn count_other_sinks(snapshot: &Snapshot, table: &str, targets: &[Target]) -> usize {
    let ids: Vec<_> = targets.iter().filter(|target| target.table == table).map(Target::compute_id).collect();
    snapshot.list_markers_under::<u64>(VERSION_PREFIX).filter(|(id, _)| !ids.iter().any(|other| other == id)).count()
}

impl Sink {
    /// Moves the ranges of [`schedule_resend`] to the sink's backlog.
    pub(crate) async fn accept_scheduled_ranges(&self) -> Result<()> {
        let build = |snapshot: &Snapshot| {
            let mut progress = self.target.read_progress(snapshot)?;
            progress.unsent_ranges.extend(self.target.read_scheduled_ranges(snapshot)?.iter());
            let mut transaction = self.target.write_progress(snapshot, &progress)?;
            transaction.remove_marker(&format!("{RESEND_PREFIX}{}", self.target.compute_id()));
            Ok(transaction)
        };
        let is_scheduled = !self.target.read_scheduled_ranges(&*self.table.get_cached_snapshot().await?)?.is_empty();
        if is_scheduled { self.table.commit(build).await } else { Ok(()) }
    }

    /// Sends the scheduled ranges and the backlog now. They stay scheduled, because another process may be sending
    /// rows that it read before the erasure.
    pub async fn resend_erased_ranges(&self) -> Result<()> {
        let send = async {
            let snapshot = self.table.load_snapshot().await?;
            let stored = self.target.read_progress(&snapshot)?;
            let mut progress = Progress { unsent_ranges: self.target.read_scheduled_ranges(&snapshot)?, ..stored };
            progress.unsent_ranges.extend(stored.unsent_ranges.iter());
            let mut connection = with_timeout(self.connect()).await?;
            let owner = Owner { store_id: &self.store_id, has_sent_rows: progress.version > 0 };
            // An empty copy must stay empty, so that its next catch-up sends the whole table.
            if connection.prepare_copy(&snapshot.layout, &owner).await? == CopyState::Populated {
                while self.send_last_range(&mut *connection, &mut progress).await? {}
            }
            Ok(())
        };
        self.hide_password(send.await)
    }

    /// Deletes the rows of `deletion` from the copy, in the time ranges that retention has removed from the store.
    pub async fn delete_expired_rows(&self, deletion: &Deletion<'_>) -> Result<()> {
        let delete = async {
            let snapshot = self.table.load_snapshot().await?;
            let Some(expired) = snapshot.expired.iter().reduce(TimeRange::hull) else { return Ok(()) };
            let mut connection = with_timeout(self.connect()).await?;
            let has_sent_rows = self.target.read_progress(&snapshot)?.version > 0;
            connection.prepare_copy(&snapshot.layout, &Owner { store_id: &self.store_id, has_sent_rows }).await?;
            connection.delete_rows(&snapshot.layout, expired.align_to(MINUTE), deletion).await
        };
        self.hide_password(delete.await)
    }
}
