//! What the windows of a job read, and the queries over it.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::Field;
use datafusion::prelude::{DataFrame, SessionContext, cast, ident};
use tapline_analytics_store::time::{TimeRange, TimeRangeSet};
use tapline_analytics_store::{DataFile, Layout, Scan, Snapshot, Store, Table};

use crate::definition::{Incremental, PREVIOUS};
use crate::engine::Engine;
use crate::functions::windows::is_in_ranges;
use crate::job::{Job, View, add_window_start, plan_query};

/// Every window reads all rows of a static table, which has no watermark.
pub fn is_static(snapshot: &Snapshot) -> bool {
    matches!(snapshot.get_marker::<serde::de::IgnoredAny>("static"), Ok(Some(_)))
}

pub async fn is_static_table(store: &Store, name: &str) -> Result<bool> {
    let Some(table) = store.get_table(name).await? else { return Ok(false) };
    Ok(is_static(&*table.get_cached_snapshot().await?))
}

pub fn get_hull(time_ranges: &TimeRangeSet) -> TimeRange {
    time_ranges.iter().reduce(TimeRange::hull).unwrap_or(TimeRange::new(0, 0))
}

pub fn intersect(left: &TimeRangeSet, right: &TimeRangeSet) -> TimeRangeSet {
    left.difference(&left.difference(right))
}

/// The data files that overlap `time_ranges`.
pub async fn list_files(table: &Table, snapshot: &Snapshot, time_ranges: &TimeRangeSet) -> Result<Vec<DataFile>> {
    let mut files = table.list_data_files(snapshot, get_hull(time_ranges)).await?;
    files.retain(|file| time_ranges.overlaps(file.time_range));
    Ok(files)
}

pub fn is_covered(file: &DataFile, time_ranges: &TimeRangeSet) -> bool {
    time_ranges.iter().any(|time_range| time_range.covers(file.time_range))
}

/// The rows of `scan` in `time_ranges`. `files` are those of `scan`.
pub fn read_ranges<'a>(
    session: &SessionContext,
    (scan, layout): (Scan, &Layout),
    mut files: impl Iterator<Item = &'a DataFile>,
    time_ranges: &TimeRangeSet,
) -> Result<DataFrame> {
    let rows = scan.read_range(session, get_hull(time_ranges))?;
    if time_ranges.iter().count() == 1 || files.all(|file| is_covered(file, time_ranges)) {
        return Ok(rows);
    }
    Ok(rows.filter(is_in_ranges(ident(&layout.time), time_ranges))?)
}

/// The part of one table that a window reads.
pub struct InputRange<'a> {
    pub table: &'a Table,
    pub snapshot: &'a Snapshot,
    pub time_range: TimeRange,
}

/// The rows of one table that a query reads.
pub struct InputFiles {
    files: Vec<DataFile>,
    time_ranges: TimeRangeSet,
}

/// The input of one query.
pub struct QueryInput {
    /// In the order of [`Job::list_input_ranges`].
    tables: Vec<InputFiles>,
    /// Files of the output, which are read as if the first input had them.
    pub merged_files: Vec<DataFile>,
    pub row_count: u64,
}

impl QueryInput {
    fn new(tables: Vec<InputFiles>, merged_files: Vec<DataFile>) -> Self {
        let row_count = tables.iter().flat_map(|table| &table.files).chain(&merged_files).map(|file| file.rows).sum();
        Self { tables, merged_files, row_count }
    }

    pub fn with_merged_files(self, merged_files: Vec<DataFile>) -> Self {
        Self::new(self.tables, merged_files)
    }

    /// The files of the first input.
    pub fn get_first_files(&self) -> &[DataFile] {
        &self.tables[0].files
    }
}

/// Divides `input` into pieces of up to about `max_row_count` rows. A larger file is read once for each slice of its time.
fn split_input(InputFiles { mut files, time_ranges }: InputFiles, max_row_count: u64) -> Vec<InputFiles> {
    files.sort_by_key(|file| file.time_range);
    let (mut pieces, mut remaining_rows) = (Vec::<InputFiles>::new(), 0);
    for file in files {
        if let Some(piece) = pieces.last_mut().filter(|_| file.rows <= remaining_rows) {
            remaining_rows -= file.rows;
            piece.files.push(file);
        } else if file.rows <= max_row_count {
            remaining_rows = max_row_count - file.rows;
            pieces.push(InputFiles { files: vec![file], time_ranges: time_ranges.clone() });
        } else {
            let TimeRange { start, end } = file.time_range;
            let duration = ((end - start) as u64).div_ceil(file.rows.div_ceil(max_row_count)) as i64;
            let slices = (start..end).step_by(duration as usize).map(|start| TimeRange::new(start, start + duration));
            let slices = slices.map(|slice| intersect(&TimeRangeSet::from_iter([slice]), &time_ranges));
            let slices = slices.filter(|slice| !slice.is_empty());
            pieces.extend(slices.map(|time_ranges| InputFiles { files: vec![file.clone()], time_ranges }));
            remaining_rows = 0;
        }
    }
    pieces
}

impl Job {
    /// What `window` reads: each input in the definition's order, then the job's own previous window.
    pub fn list_input_ranges<'a>(&'a self, view: &'a View, window: TimeRange) -> Vec<InputRange<'a>> {
        let inputs = self.inputs.iter().zip(&view.inputs).zip(&self.definition.inputs);
        let inputs = inputs.map(|((table, snapshot), input)| {
            let time_range = self.calendar.step(window, 1 - input.periods).hull(window);
            InputRange { table, snapshot, time_range: if is_static(snapshot) { TimeRange::ALL } else { time_range } }
        });
        let previous = self.reads_itself().then(|| InputRange {
            table: &self.output,
            snapshot: &view.output,
            time_range: self.calendar.step(window, -1),
        });
        inputs.chain(previous).collect()
    }

    /// The inputs of the queries whose rows together are the result for `windows`. With `new_files`, the stored rows
    /// already reflect all other files of the input.
    pub(super) async fn list_query_inputs(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        new_files: Option<&[DataFile]>,
    ) -> Result<Vec<QueryInput>> {
        let (mut tables, mut merged_files, mut has_rows) = (Vec::new(), Vec::new(), false);
        for InputRange { table, snapshot, time_range } in self.list_input_ranges(view, get_hull(windows)) {
            let is_batched = self.definition.is_batched && !is_static(snapshot);
            let time_ranges = if is_batched { windows.clone() } else { TimeRangeSet::from_iter([time_range]) };
            let files = match new_files {
                Some(entries) => {
                    let mut files = table.expand_entries(entries.iter().collect()).await?;
                    files.retain(|file| time_ranges.overlaps(file.time_range));
                    files
                }
                None => list_files(table, snapshot, &time_ranges).await?,
            };
            has_rows |= !files.is_empty() && !is_static(snapshot);
            tables.push(InputFiles { files, time_ranges });
        }
        match self.definition.incremental {
            Some(Incremental::Append) => {
                let local_query_count = if engine.cluster.is_some() { 1 } else { engine.get_query_concurrency() };
                let pieces = split_input(tables.swap_remove(0), engine.get_max_query_rows() / local_query_count as u64);
                return Ok(pieces.into_iter().map(|piece| QueryInput::new(vec![piece], Vec::new())).collect());
            }
            Some(Incremental::Merge) if new_files.is_some() => {
                merged_files = list_files(&self.output, &view.output, windows).await?;
                has_rows |= !merged_files.is_empty();
            }
            _ => {}
        }
        Ok(has_rows.then(|| QueryInput::new(tables, merged_files)).into_iter().collect())
    }

    /// The query over `input`, which is for `windows`.
    pub(super) async fn plan_windows(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        input: &QueryInput,
    ) -> Result<DataFrame> {
        let session = engine.create_job_session(&self.definition, input.row_count).await?;
        let input_ranges = self.list_input_ranges(view, get_hull(windows)).into_iter().zip(&input.tables);
        for (index, (InputRange { table, snapshot, .. }, InputFiles { files, time_ranges })) in input_ranges.enumerate()
        {
            let layout = &snapshot.layout;
            let scan = table.scan(layout, files)?.chain(self.output.scan(layout, &input.merged_files)?);
            let mut rows = read_ranges(&session, (scan, layout), files.iter().chain(&input.merged_files), time_ranges)?;
            let declared = self.definition.inputs.get(index);
            if let (None, Some(previous)) = (declared, &self.previous_schema) {
                let cast_as_declared =
                    |field: &Arc<Field>| cast(ident(field.name()), field.data_type().clone()).alias(field.name());
                rows = rows.select(previous.fields().iter().map(cast_as_declared).collect::<Vec<_>>())?;
            }
            if self.definition.is_batched && !is_static(snapshot) {
                rows = add_window_start(rows, layout, &self.definition, &self.zone)?;
            }
            session.register_table(declared.map_or(PREVIOUS, |input| &input.alias), rows.into_view())?;
        }
        plan_query(&session, &self.definition, get_hull(windows), self.get_closed_until(view)).await
    }

    /// The windows whose input is known to be incomplete, including the input of the working tables that they read.
    pub(super) async fn list_lossy_windows(&self, view: &View) -> Result<TimeRangeSet> {
        let mut windows = TimeRangeSet::default();
        for (input, snapshot) in self.definition.inputs.iter().zip(&view.inputs) {
            let mut loss = snapshot.get_all_loss();
            if let Some(producer) = self.producers.iter().find(|job| job.is_working() && job.name() == input.table) {
                loss.extend(Box::pin(producer.list_lossy_windows(&producer.load_view().await?)).await?.iter());
            }
            windows.extend(loss.iter().map(|time_range| self.get_dependent_windows(time_range, input.periods)));
        }
        Ok(windows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_each_selected_time_of_each_file_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let time_ranges = TimeRangeSet::from_iter([TimeRange::new(5, 40), TimeRange::new(60, 95)]);
        let create_file = |index: usize| {
            let (start, rows) = (random.i64(0..80), random.u64(1..300));
            let time_range = serde_json::json!({"start": start, "end": start + random.i64(1..40)});
            let file = serde_json::json!({"path": index.to_string(), "span": time_range, "rows": rows, "bytes": 0, "memory": 0});
            serde_json::from_value::<DataFile>(file).unwrap()
        };
        let files: Vec<_> = (0..50).map(create_file).collect();
        let pieces = split_input(InputFiles { files: files.clone(), time_ranges: time_ranges.clone() }, 100);
        let count_rows = |piece: &InputFiles| piece.files.iter().map(|file| file.rows).sum::<u64>();
        assert!(pieces.iter().all(|piece| piece.files.len() == 1 || count_rows(piece) <= 100));
        for file in &files {
            for time in (file.time_range.start..file.time_range.end).map(|time| TimeRange::containing(time, 1)) {
                let readers =
                    pieces.iter().filter(|piece| piece.files.contains(file) && piece.time_ranges.overlaps(time));
                assert_eq!(readers.count(), usize::from(time_ranges.overlaps(time)));
            }
        }
    }
}
