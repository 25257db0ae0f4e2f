//! The entries of a table's file list.

use serde::{Deserialize, Serialize};

use super::FileChecksum;
use crate::time::{DAY, TimeRange, date_time};

/// A Parquet file, or a manifest that stands for many. All of its rows are of one UTC day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// Relative to the table's directory.
    pub path: String,
    #[serde(rename = "span")]
    pub time_range: TimeRange,
    pub rows: u64,
    pub bytes: u64,
    /// The approximate size of its decoded rows.
    #[serde(rename = "memory")]
    pub memory_bytes: u64,
    /// A file of format 1 has none until maintenance adds it.
    pub checksum: Option<FileChecksum>,
    /// The id of the clustering key that its rows are sorted by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sort_key: Option<u32>,
    /// The first and the last version that may have added its rows to the table. `None` until it is committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) versions: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) manifest: Option<ManifestSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ManifestSummary {
    pub file_count: u64,
    /// The size of the manifest itself.
    pub bytes: u64,
    /// False if its files are yet to be merged, sorted or given checksums.
    pub is_compacted: bool,
}

impl DataFile {
    /// Whether this entry stands for many files, which [`super::Table::list_data_files`] returns.
    pub fn is_manifest(&self) -> bool {
        self.manifest.is_some()
    }

    /// The number of Parquet files that this entry stands for.
    pub fn file_count(&self) -> u64 {
        self.manifest.map_or(1, |manifest| manifest.file_count)
    }

    /// Whether it may have rows that were added or changed after `version`. Merging files changes no row.
    pub fn has_rows_after(&self, version: u64) -> bool {
        self.versions.is_none_or(|(_, last)| last > version)
    }

    /// The name of its day's directory.
    pub(super) fn format_day(&self) -> String {
        date_time(self.time_range.start).format("%F").to_string()
    }

    pub(super) fn get_day(&self) -> TimeRange {
        TimeRange::containing(self.time_range.start, DAY)
    }
}

/// The smallest range of versions that covers those of `files`.
pub(super) fn combine_versions<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> Option<(u64, u64)> {
    let versions = files.into_iter().filter_map(|file| file.versions);
    versions.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)))
}
