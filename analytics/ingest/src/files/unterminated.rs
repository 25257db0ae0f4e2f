//! Stored rows that ended a file without a line terminator.
//!
//! Many complete files end that way, so the row is stored. If the file later has a longer row in that position, its
//! writer had only paused, and the stored row is replaced.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::Micros;
use tapline_analytics_store::{Snapshot, Transaction};

use crate::hash_bytes;
use crate::receipts::FilePrefix;
use crate::row_key::RowKey;

/// The oldest entry beyond this count is evicted; a longer version of its file is then refused.
const MAX_ENTRIES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnterminatedRow {
    pub text_length: usize,
    pub text_hash: i64,
    /// `None` if the row was rejected.
    pub stored_row: Option<RowKey>,
    pub import_time: Micros,
}

/// Identifies the position after the rows of `prefix`, or the start of the file `name` if there are none.
pub fn compute_position_key(prefix: &FilePrefix, name: &str) -> i64 {
    if prefix.row_count == 0 { hash_bytes(name.as_bytes()) } else { prefix.hash }
}

/// One reader's unterminated rows, by position key. Each is a marker of the table.
#[derive(Default)]
pub struct UnterminatedRows {
    marker_prefix: String,
    rows: BTreeMap<i64, UnterminatedRow>,
    /// The keys that have changed since the last commit.
    dirty_keys: Vec<i64>,
}

impl UnterminatedRows {
    pub fn load(snapshot: &Snapshot, reader_name: &str) -> Self {
        let marker_prefix = format!("{reader_name}/unterminated/");
        let rows = snapshot.list_markers::<UnterminatedRow>();
        let rows = rows.filter_map(|(key, row)| Some((key.strip_prefix(&marker_prefix)?.parse().ok()?, row))).collect();
        Self { marker_prefix, rows, dirty_keys: Vec::new() }
    }

    /// Returns whether `row` is a longer version of the unterminated row at `position_key`.
    pub fn is_completed_by(&self, position_key: i64, row: &[u8]) -> bool {
        self.rows.get(&position_key).is_some_and(|stored| {
            row.len() > stored.text_length && hash_bytes(&row[..stored.text_length]) == stored.text_hash
        })
    }

    pub fn insert(&mut self, position_key: i64, row: UnterminatedRow) {
        self.rows.insert(position_key, row);
        self.dirty_keys.push(position_key);
        if self.rows.len() > MAX_ENTRIES
            && let Some((&oldest, _)) = self.rows.iter().min_by_key(|(_, row)| row.import_time)
        {
            self.remove(oldest);
        }
    }

    pub fn remove(&mut self, position_key: i64) -> Option<UnterminatedRow> {
        self.dirty_keys.push(position_key);
        self.rows.remove(&position_key)
    }

    /// Adds the changes to `transaction`. After the commit, call [`Self::finish_commit`].
    pub fn prepare_commit(&self, transaction: &mut Transaction) {
        for key in &self.dirty_keys {
            let marker = format!("{}{key}", self.marker_prefix);
            match self.rows.get(key) {
                Some(row) => transaction.set_marker(marker, row),
                None => transaction.remove_marker(&marker),
            }
        }
    }

    pub fn finish_commit(&mut self) {
        self.dirty_keys.clear();
    }
}
