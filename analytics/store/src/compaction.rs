//! Choosing the files to sort, to merge and to list in manifests.

use std::collections::BTreeMap;

use anyhow::Result;

use super::merge::{INPUT_BATCH_ROWS, MAX_MERGE_INPUTS};
use super::table::build_removal;
use super::{DataFile, SLOT, Snapshot, Table};
use crate::threads::Priority;
use crate::time::{self, DAY, HOUR, MINUTE, Micros, TimeRange};

/// A period is closed once the watermark is this far past it, when most late rows have arrived.
const CLOSING_DELAY: Micros = 10 * MINUTE;
/// A slot that still receives rows is compacted when it has this many tiny files, or enough rows for a full file.
const MIN_FILES_IN_OPEN_SLOT: usize = 16;
const MAX_FILE_ROWS: u64 = 32 << 20;
/// A large file is not rewritten for the sake of files that are this many times smaller in total.
const MAX_SIZE_RATIO: u64 = 4;
/// A closed day with this many entries gets a manifest.
const MIN_MANIFEST_ENTRIES: usize = 16;
/// Limits how much one call sorts after an upgrade or a change of the clustering key.
const MAX_SORTED_BYTES: u64 = 256 << 20;
/// How many closed days stay out of manifests until they are compacted.
const MAX_PENDING_DAYS: usize = 2;

impl Table {
    /// Merges small files, and lists those of closed days in manifests. Jobs and sinks see no modification.
    pub async fn compact(&self) -> Result<()> {
        self.compact_up_to(u64::MAX).await
    }

    /// Like [`Self::compact`], but merges no file that has rows from after `version`, so that
    /// [`Snapshot::list_appended_files`] can tell them apart.
    pub async fn compact_up_to(&self, version: u64) -> Result<()> {
        // Without this bound, a steady writer would keep the loop from ending.
        let version = version.min(self.load_snapshot().await?.version);
        // One damaged file must not prevent the other steps.
        let mut result = self.open_pending_manifest().await.and(self.sort_files(version).await);
        loop {
            let snapshot = self.get_cached_snapshot().await?;
            let files = snapshot.files.values().filter(|file| !file.has_rows_after(version));
            let groups = self.create_planner(&snapshot).plan_merges(files);
            for files in &groups {
                let merge = async {
                    let merged = self.merge_files(&snapshot.layout, files, None, Priority::Background).await?;
                    self.commit_files(merged.into_iter().collect(), |_| Ok(build_removal(files))).await
                };
                result = result.and(merge.await);
            }
            if groups.is_empty() || result.is_err() {
                return result.and(self.write_manifests().await);
            }
        }
    }

    /// Rewrites the newest files that are not sorted by the table's clustering key.
    async fn sort_files(&self, version: u64) -> Result<()> {
        let (snapshot, mut result) = (self.get_cached_snapshot().await?, Ok(()));
        let is_selected =
            |file: &&DataFile| !file.is_manifest() && !snapshot.layout.is_sorted(file) && !file.has_rows_after(version);
        let mut total_bytes = 0;
        let is_within_limit = |file: &&DataFile| {
            total_bytes += file.bytes;
            total_bytes - file.bytes < MAX_SORTED_BYTES
        };
        let mut files: Vec<_> = snapshot.files.values().rev().filter(is_selected).take_while(is_within_limit).collect();
        files.reverse();
        let planner = self.create_planner(&snapshot);
        let days = files.chunk_by(|left, right| left.get_day() == right.get_day());
        for files in days.flat_map(|files| planner.split_into_groups(files)).collect::<Vec<_>>() {
            let sort = async {
                let mut writer = self.create_writer(&snapshot.layout);
                writer.push_all(self.read_files(&snapshot.layout, files.to_vec(), TimeRange::ALL)?).await?;
                self.commit_files(writer.finish().await?.files, |_| Ok(build_removal(files))).await
            };
            result = result.and(sort.await);
        }
        result
    }

    pub(super) async fn write_manifests(&self) -> Result<()> {
        let (snapshot, mut pending_count) = (self.get_cached_snapshot().await?, 0);
        let planner = self.create_planner(&snapshot);
        for entries in planner.list_closed_days().into_iter().rev() {
            let has_pending_files = planner.has_pending_files(&entries);
            pending_count += usize::from(has_pending_files);
            if entries.len() >= MIN_MANIFEST_ENTRIES && (!has_pending_files || pending_count > MAX_PENDING_DAYS) {
                let has_pending_manifest = entries.iter().any(|entry| planner.is_pending_manifest(entry));
                self.write_manifest(&entries, !has_pending_files && !has_pending_manifest).await?;
            }
        }
        Ok(())
    }

    /// Once the closed days in the snapshot are compacted, moves the files of the next such day into it.
    async fn open_pending_manifest(&self) -> Result<()> {
        let snapshot = self.get_cached_snapshot().await?;
        let planner = self.create_planner(&snapshot);
        let pending = snapshot.files.values().rfind(|entry| planner.is_pending_manifest(entry));
        let is_idle = || !planner.list_closed_days().iter().any(|entries| planner.has_pending_files(entries));
        match pending.filter(|_| is_idle()) {
            Some(manifest) => self.replace_entries(&[manifest], self.log.expand_entry(manifest).await?).await,
            None => Ok(()),
        }
    }

    fn create_planner<'a>(&self, snapshot: &'a Snapshot) -> Planner<'a> {
        // A table without a watermark is dated by the clock.
        let watermark = snapshot.watermark.unwrap_or_else(time::now);
        Planner { snapshot, watermark, file_bytes: self.resources.file_bytes as u64 }
    }
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    watermark: Micros,
    /// The maximum total size of the inputs of a merge.
    file_bytes: u64,
}

impl<'a> Planner<'a> {
    const fn is_closed(&self, period: TimeRange) -> bool {
        period.end + CLOSING_DELAY <= self.watermark
    }

    /// The entries of each closed day, oldest first.
    fn list_closed_days(&self) -> Vec<Vec<&'a DataFile>> {
        let days = self.snapshot.group_by_day(TimeRange::ALL).into_iter();
        days.filter_map(|(day, entries)| self.is_closed(day).then_some(entries)).collect()
    }

    fn has_pending_files(&self, entries: &[&'a DataFile]) -> bool {
        let files = entries.iter().copied().filter(|entry| !entry.is_manifest());
        files.clone().any(|file| file.checksum.is_none() || !self.snapshot.layout.is_sorted(file))
            || !self.plan_merges(files).is_empty()
    }

    fn is_pending_manifest(&self, entry: &DataFile) -> bool {
        entry.manifest.is_some_and(|manifest| !manifest.is_compacted || !self.snapshot.layout.is_sorted(entry))
    }

    /// Returns the groups of files to merge. Small files are merged by the slot, and again by the hour and by the day
    /// once those have closed. At a rate that fills files within a slot, a row is copied only once.
    fn plan_merges(&self, files: impl Iterator<Item = &'a DataFile>) -> Vec<Vec<&'a DataFile>> {
        let is_small = |file: &DataFile| file.bytes < self.file_bytes / 3 && file.rows < MAX_FILE_ROWS / 3;
        let mut periods = BTreeMap::<_, Vec<&DataFile>>::new();
        for file in files.filter(|file| !file.is_manifest() && self.snapshot.layout.is_sorted(file) && is_small(file)) {
            let [day, hour, slot] = [DAY, HOUR, SLOT].map(|unit| TimeRange::containing(file.time_range.start, unit));
            let period = [day, hour].into_iter().find(|&period| self.is_closed(period)).unwrap_or(slot);
            // A file of scattered late rows would extend the merged file's time range over windows that it has no rows of.
            let is_scattered = file.time_range.end - file.time_range.start > period.end - period.start;
            periods.entry((period, is_scattered)).or_default().push(file);
        }
        let mut groups = Vec::new();
        for ((period, _), mut files) in periods {
            files.sort_by_key(|file| file.time_range);
            let first_index = groups.len();
            groups.extend(self.split_into_groups(&files).into_iter().map(<[_]>::to_vec));
            if let (false, Some(last)) = (self.is_closed(period), groups[first_index..].last_mut()) {
                let total_bytes: u64 = last.iter().map(|file| file.bytes).sum();
                last.retain(|file| file.bytes < (total_bytes / 4).min(self.file_bytes / MAX_MERGE_INPUTS as u64));
                last.truncate(if last.len() < MIN_FILES_IN_OPEN_SLOT { 0 } else { usize::MAX });
            }
        }
        for files in &mut groups {
            self.remove_dominant_files(files);
        }
        groups.retain(|files| files.len() > 1);
        groups
    }

    fn remove_dominant_files(&self, files: &mut Vec<&DataFile>) {
        while let Some((index, largest)) = files.iter().enumerate().max_by_key(|(_, file)| file.bytes) {
            let other_bytes = files.iter().map(|file| file.bytes).sum::<u64>() - largest.bytes;
            if largest.bytes <= (MAX_SIZE_RATIO * other_bytes).max(self.file_bytes / 64) {
                return;
            }
            files.remove(index);
        }
    }

    /// Splits `files` into runs that are as long as one merge allows.
    fn split_into_groups<'b>(&self, mut files: &'b [&'a DataFile]) -> Vec<&'b [&'a DataFile]> {
        let mut groups = Vec::new();
        while !files.is_empty() {
            let (mut bytes, mut rows, mut decoded_bytes) = (0, 0, 0);
            let fits = |file: &&&DataFile| {
                (bytes, rows) = (bytes + file.bytes, rows + file.rows);
                decoded_bytes += file.memory_bytes / file.rows.div_ceil(INPUT_BATCH_ROWS as u64).max(1);
                bytes <= self.file_bytes && rows <= MAX_FILE_ROWS && decoded_bytes <= 2 * self.file_bytes
            };
            let group;
            (group, files) = files.split_at(files.iter().take(MAX_MERGE_INPUTS).take_while(fits).count().max(1));
            groups.push(group);
        }
        groups
    }
}
