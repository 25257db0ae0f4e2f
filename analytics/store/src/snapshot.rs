//! A table at one version, and the transaction from one version to the next.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::data_file::combine_versions;
use super::history::History;
use super::{DataFile, Layout, REPAIR_MARKER};
use crate::time::{self, DAY, HOUR, MINUTE, Micros, TimeRange, TimeRangeSet};

/// The marker that holds the maximum age last applied to the table's rows.
pub const RETENTION_MARKER: &str = "retention";
/// The key prefix of markers that hold a [`TimeRangeSet`] of lost rows.
const LOSS_PREFIX: &str = "loss/";
/// A row that is dated further ahead of the host's clock than this comes from a wrong clock.
pub const MAX_CLOCK_SKEW: Micros = MINUTE;

/// Moves files into or out of manifests, which changes the entries of the snapshot and not the table's files.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListingChange {
    pub(super) remove: Vec<String>,
    pub(super) add: Vec<DataFile>,
}

impl ListingChange {
    const fn is_empty(&self) -> bool {
        self.remove.is_empty()
    }
}

/// What one commit does, atomically.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub layout: Option<Layout>,
    pub add: Vec<DataFile>,
    /// The paths of Parquet files or of manifests.
    pub remove: Vec<String>,
    /// Set by the store, and applied before `add` and `remove`.
    #[serde(default, skip_serializing_if = "ListingChange::is_empty")]
    pub listing: ListingChange,
    /// The time ranges that jobs and sinks must read again.
    #[serde(rename = "touched")]
    pub modified: TimeRangeSet,
    /// The time ranges whose rows retention removes.
    pub expired: TimeRangeSet,
    /// Expired time ranges that are complete again, because a job has recomputed them.
    #[serde(default, skip_serializing_if = "TimeRangeSet::is_empty")]
    pub restored: TimeRangeSet,
    /// No more rows before this time are expected; any that arrive are late. It is capped at the commit's time.
    #[serde(rename = "reached")]
    pub watermark: Option<Micros>,
    /// Removed files that are now deleted.
    pub deleted: Vec<String>,
    pub markers: BTreeMap<String, Value>,
}

impl Transaction {
    /// Stores `value` atomically with the rows: a source's position, or a job's progress.
    pub fn set_marker(&mut self, key: impl Into<String>, value: impl Serialize) {
        self.markers.insert(key.into(), serde_json::to_value(value).expect("markers are plain data"));
    }

    pub fn remove_marker(&mut self, key: &str) {
        self.markers.insert(key.into(), Value::Null);
    }

    /// Replaces the time ranges in which `source` is known to have lost rows. An empty set clears them.
    /// The commit marks the difference as modified.
    pub fn set_loss(&mut self, source: &str, time_ranges: &TimeRangeSet) {
        self.set_marker(format!("{LOSS_PREFIX}{source}"), Some(time_ranges).filter(|set| !set.is_empty()));
    }

    /// Adds to `modified` the time ranges whose loss differs from that in `base`.
    pub(super) fn mark_loss_as_modified(&mut self, base: &Snapshot) -> Result<()> {
        for (key, value) in &self.markers {
            let Some(source) = key.strip_prefix(LOSS_PREFIX) else { continue };
            let (old, new) = (base.get_loss(source)?, Option::<TimeRangeSet>::deserialize(value)?.unwrap_or_default());
            for changed in new.difference(&old).iter().chain(old.difference(&new).iter()) {
                let changed = changed.align_to(MINUTE);
                if changed.end - changed.start <= DAY {
                    self.modified.insert(changed);
                    continue;
                }
                // Jobs would otherwise run every empty window of a gap that can be years long.
                let ends = [changed.start, changed.end - HOUR].map(|start| TimeRange::new(start, start + HOUR));
                let populated = base.history.list_since(0).chain(ends);
                self.modified.extend(populated.filter_map(|time_range| time_range.intersect(changed)));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// Distinguishes this table from an earlier one of the same name.
    pub id: String,
    pub version: u64,
    pub layout: Layout,
    /// By path. An entry may be a manifest.
    pub files: BTreeMap<String, DataFile>,
    /// Files that readers of older versions may still need, and when each was removed.
    pub removed: BTreeMap<String, Micros>,
    pub expired: TimeRangeSet,
    #[serde(rename = "reached")]
    pub watermark: Option<Micros>,
    /// The time ranges that each version modified.
    history: History,
    /// The part of `history` in which stored rows were changed or deleted.
    #[serde(default)]
    rewrite_history: History,
    markers: BTreeMap<String, Value>,
    /// Whether the table's Delta protocol excludes other writers. Format 1 does not.
    #[serde(default)]
    pub(super) has_writer_feature: bool,
}

impl Snapshot {
    pub(super) fn new(id: String, layout: Layout) -> Self {
        let (files, removed, expired, watermark, history, rewrite_history, markers) = Default::default();
        Self {
            id,
            version: 0,
            layout,
            files,
            removed,
            expired,
            watermark,
            history,
            rewrite_history,
            markers,
            has_writer_feature: false,
        }
    }

    /// Returns the versions of the rows in the files that `transaction` adds.
    fn remove_files(&mut self, transaction: &mut Transaction, commit_time: Micros) -> (u64, u64) {
        let ListingChange { remove, add } = std::mem::take(&mut transaction.listing);
        let manifests = remove.iter().filter_map(|path| self.files.remove(path)).filter(DataFile::is_manifest);
        self.removed.extend(manifests.map(|manifest| (manifest.path, commit_time)));
        self.files.extend(add.into_iter().map(|file| (file.path.clone(), file)));

        let removed: Vec<_> = transaction.remove.iter().filter_map(|path| self.files.remove(path)).collect();
        self.removed.extend(transaction.remove.drain(..).map(|path| (path, commit_time)));
        let Some((first, last)) = combine_versions(&removed) else { return (self.version, self.version) };
        self.rewrite_history.insert(self.version, &transaction.modified);
        let is_copy = transaction.modified.is_empty() && transaction.restored.is_empty();
        (first, if is_copy { last } else { self.version })
    }

    pub(super) fn apply(&mut self, mut transaction: Transaction, commit_time: Micros) {
        self.version += 1;
        // The rows of a lost commit disappear without the removal of a file.
        if transaction.markers.contains_key(REPAIR_MARKER) {
            self.rewrite_history.insert(self.version, &transaction.modified);
        }
        let versions = self.remove_files(&mut transaction, commit_time);
        if let Some(layout) = transaction.layout {
            self.layout = layout;
        }
        for path in &transaction.deleted {
            self.removed.remove(path);
        }
        for mut file in transaction.add {
            file.versions.get_or_insert(versions);
            self.files.insert(file.path.clone(), file);
        }
        self.expired.extend(transaction.expired.iter());
        transaction.restored.iter().for_each(|time_range| self.expired.remove(time_range));
        self.watermark = self.watermark.max(transaction.watermark.map(|watermark| watermark.min(commit_time)));
        for (key, value) in transaction.markers {
            _ = if value.is_null() { self.markers.remove(&key) } else { self.markers.insert(key, value) };
        }
        self.history.insert(self.version, &transaction.modified);
    }

    /// The time ranges whose rows or loss have changed after `version`.
    pub fn get_modified_since(&self, version: u64) -> TimeRangeSet {
        self.history.list_since(version).collect()
    }

    /// The entries that hold exactly the rows of `time_range` that were added after `version`. They may also have rows
    /// outside `time_range`. `None` if rows there have been changed or deleted since, or merged with older ones.
    pub fn list_appended_files(&self, version: u64, time_range: TimeRange) -> Option<Vec<&DataFile>> {
        let files: Vec<_> = self.files_in(time_range).filter(|file| file.has_rows_after(version)).collect();
        let has_older_rows = combine_versions(files.iter().copied()).is_some_and(|(first, _)| first <= version);
        let is_rewritten = self.rewrite_history.list_since(version).any(|rewritten| rewritten.overlaps(time_range));
        (!has_older_rows && !is_rewritten).then_some(files)
    }

    /// The last version that changed rows or loss.
    pub fn last_modified_version(&self) -> u64 {
        self.history.last_version()
    }

    pub fn files_in(&self, time_range: TimeRange) -> impl Iterator<Item = &DataFile> {
        self.files.values().filter(move |file| file.time_range.overlaps(time_range))
    }

    /// The entries that overlap `time_range`, by UTC day.
    pub(super) fn group_by_day(&self, time_range: TimeRange) -> BTreeMap<TimeRange, Vec<&DataFile>> {
        let mut days = BTreeMap::<_, Vec<_>>::new();
        self.files_in(time_range).for_each(|entry| days.entry(entry.get_day()).or_default().push(entry));
        days
    }

    /// Whether `path` is an entry of this version, or was one of a recent version.
    pub(super) fn references_file(&self, path: &str) -> bool {
        self.files.contains_key(path) || self.removed.contains_key(path)
    }

    /// The time of the newest row.
    pub fn max_time(&self) -> Option<Micros> {
        self.files.values().map(|file| file.time_range.end - 1).max()
    }

    /// The time of the newest row that is not dated in the future.
    pub fn max_plausible_time(&self) -> Option<Micros> {
        let limit = time::now() + MAX_CLOCK_SKEW;
        let bounds = self.files.values().flat_map(|file| [file.time_range.start, file.time_range.end - 1]);
        bounds.filter(|&time| time <= limit).max()
    }

    pub fn row_count(&self) -> u64 {
        self.files.values().map(|file| file.rows).sum()
    }

    /// The number of Parquet files.
    pub fn file_count(&self) -> u64 {
        self.files.values().map(DataFile::file_count).sum()
    }

    /// The time ranges last stored for `source` by [`Transaction::set_loss`].
    pub fn get_loss(&self, source: &str) -> Result<TimeRangeSet> {
        Ok(self.get_marker(&format!("{LOSS_PREFIX}{source}"))?.unwrap_or_default())
    }

    /// The time ranges in which any source has lost rows.
    pub fn get_all_loss(&self) -> TimeRangeSet {
        self.list_markers_under::<TimeRangeSet>(LOSS_PREFIX).flat_map(|(_, loss)| Vec::from_iter(loss.iter())).collect()
    }

    /// Whether any source has lost rows in `time_range`.
    pub fn has_loss(&self, time_range: TimeRange) -> bool {
        self.list_markers_under::<TimeRangeSet>(LOSS_PREFIX).any(|(_, loss)| loss.overlaps(time_range))
    }

    /// The markers of type `T`.
    pub fn list_markers<T: DeserializeOwned>(&self) -> impl Iterator<Item = (&str, T)> {
        self.list_markers_under("")
    }

    /// The markers of type `T` whose keys start with `prefix`, with the rest of each key.
    pub fn list_markers_under<T: DeserializeOwned>(&self, prefix: &str) -> impl Iterator<Item = (&str, T)> {
        let markers = self.markers.range(prefix.to_owned()..);
        let markers = markers.map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, value)));
        markers.filter_map(|(key, value)| Some((key, T::deserialize(value).ok()?)))
    }

    pub fn get_marker<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.markers.get(key).map(T::deserialize).transpose();
        value.with_context(|| format!("cannot decode the store's marker {key}"))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Schema;

    use super::*;

    fn create_snapshot() -> Snapshot {
        Snapshot::new(String::new(), Layout::new(&Schema::empty(), "time", None).unwrap())
    }

    fn modify(snapshot: &mut Snapshot, time_range: TimeRange) {
        snapshot.apply(Transaction { modified: TimeRangeSet::from_iter([time_range]), ..Transaction::default() }, 0);
    }

    #[test]
    fn a_long_loss_modifies_only_its_ends_and_the_time_ranges_with_rows() {
        let (mut snapshot, mut transaction) = (create_snapshot(), Transaction::default());
        let populated = TimeRange::containing(100 * DAY, MINUTE);
        modify(&mut snapshot, populated);
        transaction.set_loss("probe", &TimeRangeSet::from_iter([TimeRange::new(0, 365 * DAY)]));
        transaction.mark_loss_as_modified(&snapshot).unwrap();
        let expected = [TimeRange::new(0, HOUR), populated, TimeRange::new(365 * DAY - HOUR, 365 * DAY)];
        assert_eq!(transaction.modified, TimeRangeSet::from_iter(expected));
    }

    #[test]
    fn the_watermark_never_passes_the_commit_time() {
        let mut snapshot = create_snapshot();
        snapshot.apply(Transaction { watermark: Some(21 * HOUR), ..Transaction::default() }, HOUR);
        assert_eq!(snapshot.watermark, Some(HOUR));
    }
}
