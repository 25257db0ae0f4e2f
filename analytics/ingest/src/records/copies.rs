//! Finding where a file repeats itself, as the concatenation of overlapping files does.
//!
//! Equal records in one file are distinct events, such as pipelined requests. A probe never writes the same three
//! different records in a row twice, so such a repeat starts a copy, whose records are compared with the earlier ones.

use hashbrown::HashMap;

use crate::hash_bytes;

/// How many consecutive records identify a copy.
pub const WINDOW_LENGTH: usize = 3;
/// A copy is recognised if it starts with one of this many first records of the file.
const MAX_TRACKED_RECORDS: usize = 50_000;

struct Occurrence {
    /// The hashes of the records that followed.
    successors: [i64; WINDOW_LENGTH - 1],
    copy_index: u32,
}

#[derive(Default)]
pub struct CopyDetector {
    /// By the hash of the record.
    last_occurrences: HashMap<i64, Occurrence>,
    /// The hashes of the last records.
    window: [i64; WINDOW_LENGTH],
    copy_index: u32,
}

impl CopyDetector {
    /// Returns whether the last [`WINDOW_LENGTH`] records, which end with `record`, start a copy.
    pub fn add_record(&mut self, record: &[u8]) -> bool {
        self.window = [self.window[1], self.window[2], hash_bytes(record)];
        let [first, successors @ ..] = self.window;
        if successors.contains(&first) || successors[0] == successors[1] {
            return false;
        }
        let Some(last) = self.last_occurrences.get_mut(&first) else {
            if self.last_occurrences.len() < MAX_TRACKED_RECORDS {
                self.last_occurrences.insert(first, Occurrence { successors, copy_index: self.copy_index });
            }
            return false;
        };
        let starts_copy = last.successors == successors && last.copy_index == self.copy_index;
        self.copy_index += u32::from(starts_copy);
        *last = Occurrence { successors, copy_index: self.copy_index };
        starts_copy
    }

    /// Returns whether later records may show that a copy has already started.
    pub fn is_undecided(&self) -> bool {
        let mut occurrences = self.window[1..].iter().filter_map(|hash| self.last_occurrences.get(hash));
        self.window[1] != self.window[2] && occurrences.any(|last| last.copy_index == self.copy_index)
    }
}
