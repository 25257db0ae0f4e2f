//! Fingerprints of a file's rows, which are independent of its name, compression and line terminators.

use crate::hash_bytes;
use crate::receipts::{FilePrefix, IdempotencyLog};

/// The number of consecutive rows in a shingle.
const SHINGLE_LENGTH: u8 = 3;

/// Accumulates the fingerprints of one file, row by row.
#[derive(Default)]
pub struct FileFingerprinter {
    /// Of the rows so far.
    pub prefix: FilePrefix,
    /// The number of the last row that completes another file's MinHash shingle.
    pub last_shared_row: i64,
    shingled_row_count: u64,
    reject_count: u64,
    /// The hashes of the last rows that differ from their predecessors.
    shingle: [i64; SHINGLE_LENGTH as usize],
    /// The least shingle hash since it was last taken. An edited or concatenated copy very likely has that shingle too.
    min_hash: Option<i64>,
    min_hash_before_last_row: Option<i64>,
    /// How many more rows must pass before `shingle` is free of rejects.
    rows_until_clean: u8,
}

fn combine_hashes(hash: i64, next: i64) -> i64 {
    (hash.rotate_left(23) ^ next).wrapping_mul(0x5851_f42d_4c95_7f2d)
}

impl FileFingerprinter {
    /// Unrelated files can share undecodable rows, such as a receiver's sentences before its first fix, so only a row
    /// with `is_shingled` set is used to detect shared rows.
    pub fn add_row(&mut self, row: &[u8], is_shingled: bool, log: &IdempotencyLog) {
        let (row_hash, prefix) = (hash_bytes(row), &mut self.prefix);
        self.min_hash_before_last_row = self.min_hash;
        (prefix.row_count, prefix.hash) = (prefix.row_count + 1, combine_hashes(prefix.hash, row_hash));
        if prefix.row_count == 1 {
            prefix.id = row_hash;
        }
        if !is_shingled {
            return;
        }
        self.shingled_row_count += 1;
        if self.shingled_row_count == 2 {
            prefix.head_hash = prefix.hash;
        }
        if row_hash == self.shingle[2] {
            return;
        }
        self.shingle = [self.shingle[1], self.shingle[2], row_hash];
        self.rows_until_clean = self.rows_until_clean.saturating_sub(1);
        if self.shingle[0] != 0 {
            let shingle_hash = self.shingle.into_iter().fold(0, combine_hashes);
            if self.rows_until_clean == 0 {
                self.min_hash = Some(self.min_hash.map_or(shingle_hash, |min_hash| min_hash.min(shingle_hash)));
            }
            if log.find_shingle_owner(shingle_hash).is_some_and(|head_hash| head_hash != prefix.head_hash) {
                self.last_shared_row = prefix.row_count;
            }
        }
    }

    /// Excludes the last row from the MinHash, because rejected rows may be imported again in a file of their own.
    pub fn mark_rejected(&mut self) {
        (self.min_hash, self.rows_until_clean) = (self.min_hash_before_last_row, SHINGLE_LENGTH);
        self.reject_count += 1;
        self.prefix.starts_with_rejects |= self.reject_count == 2 && self.prefix.row_count == 2;
    }

    /// Returns zero if there is none.
    pub fn take_min_hash(&mut self) -> i64 {
        self.min_hash.take().unwrap_or(0)
    }

    /// Returns whether the file has the same first rows as `other`, and so is a version of it.
    pub fn is_version_of(&self, other: &FilePrefix) -> bool {
        self.prefix.id == other.id && (self.shingled_row_count == 1 || self.prefix.head_hash == other.head_hash)
    }
}
