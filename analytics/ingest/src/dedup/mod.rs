//! Dropping the probes' records that the table already has, by comparing values.
//!
//! The stored rows are the only index, so the check also covers rows of earlier releases and needs no maintenance. Equal
//! records within one source are distinct events: the nth is stored only if the table has fewer than n.
//!
//! A record is compared only if another [`Origin`] has records in its minute. Live capture into Kafka, and an import
//! into a new time range, therefore read nothing.

mod origins;
mod stored_keys;

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use hashbrown::HashMap;
use tapline_analytics_store::time::{self, MINUTE, Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Conflict, RETENTION_MARKER, Snapshot, Transaction};
use tapline_record::Field;

pub use self::origins::{Origin, OriginRanges};
pub use self::stored_keys::{StoredKeys, check_file_read};
use super::row_key::{RowKey, get_times};
use super::{TableWriter, WriteBatch};

const TIME_COLUMN: &str = Field::Time.name();
pub const PREFILTER_COLUMNS: [&str; 2] = [TIME_COLUMN, Field::ClientPort.name()];
/// A probe writes equal records, such as pipelined requests in one packet, far closer together than this.
const MAX_HISTORY_LENGTH: usize = 200_000;

/// Consecutive rows of a [`WriteBatch`] that have one source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    /// Identifies the file, Kafka stream or message within which equal records are distinct.
    pub source_id: u64,
    /// `None` if unknown, in which case the rows are always compared.
    pub origin: Option<Origin>,
    /// The file's receipt shows that these rows were imported. They are counted as occurrences and never stored.
    pub is_imported: bool,
    pub row_count: usize,
}

/// How often each source has delivered each recently compared record, in two generations.
#[derive(Debug, Default)]
pub struct OccurrenceHistory {
    current: HashMap<(u64, RowKey), u32>,
    previous: HashMap<(u64, RowKey), u32>,
}

/// The table was modified in a relevant minute after the check. Call [`DuplicateCheck::revalidate`].
#[derive(Debug, thiserror::Error)]
#[error("the table has changed since the check for duplicate records")]
pub struct StaleCheck;

/// The rows of one origin in one minute.
type Group = (Option<Origin>, TimeRange);

/// A row that may be a duplicate.
struct Candidate {
    row_index: usize,
    segment_index: usize,
    key: RowKey,
    prefilter_hash: u64,
}

/// The result of comparing one [`WriteBatch`] with one version of the table.
pub struct DuplicateCheck<'a> {
    writer: &'a TableWriter,
    batch: &'a WriteBatch,
    snapshot: Arc<Snapshot>,
    /// In the order of their first rows.
    groups: Vec<Group>,
    /// For each row, its index in `groups` and whether it is to be stored.
    group_indices: Vec<u32>,
    is_new: Vec<bool>,
    occurrences: HashMap<(u64, RowKey), u32>,
    /// The minutes of the rows that were dropped because retention has removed the rows to compare them with.
    expired_minutes: TimeRangeSet,
}

impl<'a> DuplicateCheck<'a> {
    pub async fn run(
        writer: &'a TableWriter,
        batch: &'a WriteBatch,
        history: &Mutex<OccurrenceHistory>,
    ) -> Result<Self> {
        let snapshot = writer.table.load_snapshot().await?;
        let (groups, group_indices) = group_rows(batch)?;
        let is_new = list_row_segments(batch).map(|index| !batch.segments[index].is_imported).collect();
        let (occurrences, expired_minutes) = Default::default();
        let mut check = Self { writer, batch, snapshot, groups, group_indices, is_new, occurrences, expired_minutes };

        let mut origin_counts = HashMap::<TimeRange, usize>::new();
        check.groups.iter().for_each(|&(_, minute)| *origin_counts.entry(minute).or_default() += 1);
        let origins = OriginRanges::load(&check.snapshot)?;
        let candidates = check.select_candidates(|(origin, minute)| {
            origin_counts[&minute] > 1 || origins.has_other_origin(origin, minute)
        })?;
        check.drop_expired_rows(&candidates)?;
        let mut stored_counts = check.count_stored(&check.snapshot, &candidates, None).await?;

        let history = history.lock().expect("the lock is not poisoned");
        for Candidate { row_index, segment_index, key, .. } in candidates {
            let id = (batch.segments[segment_index].source_id, key);
            let get_previous_count =
                || history.current.get(&id).or_else(|| history.previous.get(&id)).map_or(0, |&n| n);
            let occurrence = check.occurrences.entry(id).or_insert_with(get_previous_count);
            *occurrence += 1;
            let stored_count = stored_counts.entry(key).or_default();
            check.is_new[row_index] &= *occurrence > *stored_count;
            *stored_count += u32::from(check.is_new[row_index]);
        }
        Ok(check)
    }

    /// Such a row would be stored only until the next round of retention. It may be new, so its window still gets `loss`.
    fn drop_expired_rows(&mut self, candidates: &[Candidate]) -> Result<()> {
        let Some(max_age) = self.snapshot.get_marker::<Micros>(RETENTION_MARKER)? else { return Ok(()) };
        let (cutoff, mut row_count) = (time::now() - max_age, 0);
        for &Candidate { row_index, key: RowKey { time, .. }, .. } in candidates {
            if self.is_new[row_index] && time < cutoff && self.snapshot.expired.overlaps(TimeRange::containing(time, 1))
            {
                self.is_new[row_index] = false;
                self.expired_minutes.insert(TimeRange::containing(time, MINUTE));
                row_count += 1;
            }
        }
        if row_count > 0 {
            tracing::warn!("{row_count} records are taken as imported before: retention has removed their time range");
        }
        Ok(())
    }

    /// Returns the rows to store.
    pub fn filter_batches(&self) -> Result<Vec<RecordBatch>> {
        let mut remaining = &self.is_new[..];
        let filter_batch = |batch: &RecordBatch| {
            let is_new;
            (is_new, remaining) = remaining.split_at(batch.num_rows());
            Ok(filter_record_batch(batch, &BooleanArray::from(is_new.to_vec()))?)
        };
        self.batch.batches.iter().map(filter_batch).collect()
    }

    /// Adds the origins of the rows to `transaction`, which follows `latest`. Fails with [`StaleCheck`].
    pub fn prepare_commit(&self, latest: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        let (origins, modified) = (OriginRanges::load(latest)?, latest.get_modified_since(self.snapshot.version));
        let is_stale =
            |&(origin, minute): &Group| modified.overlaps(minute) && origins.has_other_origin(origin, minute);
        ensure!(!self.groups.iter().any(is_stale), StaleCheck);
        transaction.modified.extend(self.expired_minutes.iter());
        let mut origins = OriginRanges::load_pending(latest, transaction)?;
        // A group of duplicates alone is included, since the origin may extend it with an equal record later.
        self.groups.iter().for_each(|&(origin, minute)| origins.insert(origin, minute));
        origins.save(latest, transaction)
    }

    /// Compares the rows to store with the files added since the check. Fails with [`Conflict`] on any match.
    pub async fn revalidate(&mut self) -> Result<()> {
        let latest = self.writer.table.load_snapshot().await?;
        let (origins, modified) = (OriginRanges::load(&latest)?, latest.get_modified_since(self.snapshot.version));
        let mut candidates = self.select_candidates(|(origin, minute)| {
            modified.overlaps(minute) && origins.has_other_origin(origin, minute)
        })?;
        candidates.retain(|candidate| self.is_new[candidate.row_index]);
        ensure!(self.count_stored(&latest, &candidates, Some(self.snapshot.version)).await?.is_empty(), Conflict);
        self.snapshot = latest;
        Ok(())
    }

    /// Call after the commit. Returns the number of rows dropped from each segment.
    pub fn finish(self, history: &Mutex<OccurrenceHistory>) -> Vec<usize> {
        let history = &mut *history.lock().expect("the lock is not poisoned");
        if history.current.len() >= MAX_HISTORY_LENGTH {
            history.previous = std::mem::take(&mut history.current);
        }
        history.current.extend(self.occurrences);
        let mut is_new = self.is_new.into_iter();
        let count_dropped =
            |segment: &Segment| is_new.by_ref().take(segment.row_count).filter(|is_new| !is_new).count();
        self.batch.segments.iter().map(count_dropped).collect()
    }

    fn select_candidates(&self, is_candidate: impl Fn(Group) -> bool) -> Result<Vec<Candidate>> {
        let is_candidate: Vec<_> = self.groups.iter().copied().map(is_candidate).collect();
        let is_candidate = |row_index: usize| is_candidate[self.group_indices[row_index] as usize];
        let (mut candidates, mut rows) = (Vec::new(), list_row_segments(self.batch).enumerate());
        for batch in &self.batch.batches {
            let batch_rows = rows.by_ref().take(batch.num_rows()).enumerate();
            let selected: Vec<_> = batch_rows.filter(|&(_, (row_index, _))| is_candidate(row_index)).collect();
            if !selected.is_empty() {
                let keys = self.writer.stored_keys.compute_keys(batch)?;
                candidates.extend(selected.into_iter().map(|(offset, (row_index, segment_index))| Candidate {
                    row_index,
                    segment_index,
                    key: keys[offset].0,
                    prefilter_hash: keys[offset].1,
                }));
            }
        }
        Ok(candidates)
    }

    /// Counts the stored copies of each of `candidates` that is to be stored.
    async fn count_stored(
        &self,
        snapshot: &Snapshot,
        candidates: &[Candidate],
        since_version: Option<u64>,
    ) -> Result<HashMap<RowKey, u32>> {
        let candidates = candidates.iter().filter(|candidate| self.is_new[candidate.row_index]);
        let keys = candidates.map(|candidate| (candidate.key, candidate.prefilter_hash)).collect();
        self.writer.stored_keys.count_copies(&self.writer.table, snapshot, since_version, keys).await
    }
}

/// Returns the segment index of each row.
fn list_row_segments(batch: &WriteBatch) -> impl Iterator<Item = usize> {
    batch.segments.iter().enumerate().flat_map(|(index, segment)| std::iter::repeat_n(index, segment.row_count))
}

/// Returns the groups, and each row's index in them.
fn group_rows(batch: &WriteBatch) -> Result<(Vec<Group>, Vec<u32>)> {
    let (mut groups, mut indices, mut row_groups) = (Vec::new(), HashMap::new(), Vec::with_capacity(batch.row_count));
    let (mut row_segments, mut previous) = (list_row_segments(batch), None);
    for rows in &batch.batches {
        for (&time, segment_index) in get_times(rows, TIME_COLUMN)?.iter().zip(&mut row_segments) {
            let group = (batch.segments[segment_index].origin, TimeRange::containing(time, MINUTE));
            let index = match previous {
                Some((previous_group, index)) if previous_group == group => index,
                _ => *indices.entry(group).or_insert_with(|| {
                    groups.push(group);
                    groups.len() as u32 - 1
                }),
            };
            previous = Some((group, index));
            row_groups.push(index);
        }
    }
    Ok((groups, row_groups))
}
