//! Changing and deleting stored rows.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::prelude::Expr;
use futures::TryStreamExt;

use super::sort::get_times;
use super::table::build_removal;
use super::writer::conform_batch;
use super::{Conflict, DataFile, Layout, StagedFiles, Table, Transaction};
use crate::threads::Priority;
use crate::time::{MINUTE, TimeRange, TimeRangeSet};

impl Table {
    /// Copies the rows of `files` that are outside `excluded`, for a commit that removes `files`.
    pub async fn rewrite(
        &self,
        layout: &Layout,
        files: &[&DataFile],
        excluded: Option<TimeRange>,
    ) -> Result<StagedFiles> {
        let is_excluded = |file: &DataFile| excluded.is_some_and(|excluded| excluded.covers(file.time_range));
        let scan = self.scan(layout, [])?;
        let (filter, mut staged) = (excluded.map(|excluded| scan.build_time_filter(excluded)), StagedFiles::default());
        for &entry in files {
            if is_excluded(entry) {
                continue;
            }
            for file in self.log.expand_entry(entry).await? {
                if entry.is_manifest() && excluded.is_none_or(|excluded| !excluded.overlaps(file.time_range)) {
                    staged.files.push(file);
                } else if !is_excluded(&file) {
                    staged.files.extend(self.merge_files(layout, &[&file], filter.as_ref(), Priority::Normal).await?);
                }
            }
        }
        Ok(staged)
    }

    /// Replaces the rows of `time_range` that match `filter` with those that `edit` returns for them, and returns the
    /// number of rows that were deleted or changed. `edit` may be given a row more than once.
    ///
    /// Each file is replaced in a commit of its own, so after an error some of the rows may have been updated.
    pub async fn update_rows(
        &self,
        time_range: TimeRange,
        filter: Expr,
        mut edit: impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<u64> {
        let snapshot = self.load_snapshot().await?;
        let filter = match time_range {
            TimeRange::ALL => filter,
            _ => filter.and(self.scan(&snapshot.layout, [])?.build_time_filter(time_range)),
        };
        let days: Vec<_> = snapshot.group_by_day(time_range).into_keys().collect();
        let mut row_count = 0;
        for day in days.into_iter().filter_map(|day| day.intersect(time_range)).collect::<Vec<_>>() {
            let day_row_count = self.update_day(day, &filter, &mut edit).await?;
            row_count += day_row_count;
            if day_row_count > 0 {
                // The snapshot would otherwise grow by the files of each updated day.
                self.write_manifests().await.or_else(|error| error.downcast::<Conflict>().map(drop))?;
            }
        }
        Ok(row_count)
    }

    async fn update_day(
        &self,
        time_range: TimeRange,
        filter: &Expr,
        edit: &mut impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<u64> {
        let (mut finished_paths, mut row_count) = (HashSet::new(), 0);
        loop {
            let (snapshot, mut has_conflict) = (self.load_snapshot().await?, false);
            for file in self.list_data_files(&snapshot, time_range).await? {
                if !finished_paths.insert(file.path.clone()) {
                    continue;
                }
                match self.update_file(&snapshot.layout, &file, filter, edit).await {
                    Ok((added_files, changed_count)) => {
                        finished_paths.extend(added_files.into_iter().map(|file| file.path));
                        row_count += changed_count;
                    }
                    // Its rows are now in another file, which the next listing has.
                    Err(_) if !self.has_file(&file).await? => has_conflict = true,
                    Err(error) => return Err(error),
                }
            }
            if !has_conflict {
                return Ok(row_count);
            }
        }
    }

    /// Whether the newest version has the Parquet file `file`.
    pub async fn has_file(&self, file: &DataFile) -> Result<bool> {
        let files = self.list_data_files(&*self.load_snapshot().await?, file.time_range).await?;
        Ok(files.iter().any(|other| other.path == file.path))
    }

    /// Returns the files that replace `file`, and the number of its rows that were deleted or changed.
    async fn update_file(
        &self,
        layout: &Layout,
        file: &DataFile,
        filter: &Expr,
        edit: &mut impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<(Vec<DataFile>, u64)> {
        let rows = self.read_file(layout, file)?.filter(filter.clone())?;
        // The first pass writes nothing, and ends at the first change.
        let (mut batches, mut difference) = (rows.clone().execute_stream().await?, RowDifference::default());
        while difference.modified.is_empty() {
            let Some(batch) = batches.try_next().await? else { return Ok((Vec::new(), 0)) };
            difference.add_batches(layout, &batch, &edit(batch.clone())?)?;
        }
        (batches, difference) = (rows.execute_stream().await?, RowDifference::default());
        let mut writer = self.create_writer(layout);
        while let Some(batch) = batches.try_next().await? {
            let edited = edit(batch.clone())?;
            difference.add_batches(layout, &batch, &edited)?;
            writer.push(edited).await?;
        }
        let mut files = writer.finish().await?.files;
        files.extend(self.merge_files(layout, &[file], Some(filter), Priority::Normal).await?);
        let build = |_: &_| Ok(Transaction { modified: difference.modified.clone(), ..build_removal(&[file]) });
        self.commit_files(files.clone(), build).await?;
        Ok((files, difference.removed_count))
    }
}

#[derive(Default)]
struct RowDifference {
    /// The minutes of the rows that were removed or added.
    modified: TimeRangeSet,
    removed_count: u64,
}

impl RowDifference {
    fn add_batches(&mut self, layout: &Layout, old: &RecordBatch, new: &RecordBatch) -> Result<()> {
        let schema = layout.schema();
        let converter =
            RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        // For each distinct row: its time, and its count in `old` minus its count in `new`.
        let mut balances = HashMap::new();
        for (batch, weight) in [(old, 1), (new, -1)] {
            let batch = conform_batch(batch, &schema)?;
            let times = get_times(layout, batch.column(schema.index_of(&layout.time)?))?;
            for (row, &time) in converter.convert_columns(batch.columns())?.iter().zip(times) {
                balances.entry(row.data().to_vec()).or_insert((time, 0_i64)).1 += weight;
            }
        }
        for (time, balance) in balances.into_values().filter(|&(_, balance)| balance != 0) {
            self.modified.insert(TimeRange::containing(time, MINUTE));
            self.removed_count += balance.max(0) as u64;
        }
        Ok(())
    }
}
