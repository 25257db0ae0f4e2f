//! Computing windows of a job, and replacing their rows.

use std::sync::Arc;

use anyhow::{Result, ensure};
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::{DataFrame, ident, lit, when};
use futures::{StreamExt, TryStreamExt, stream};
use tapline_analytics_store::time::{Micros, TimeRangeSet};
use tapline_analytics_store::{
    Conflict, DataFile, DataFileWriter, REPAIR_LOSS_SOURCE, Snapshot, Transaction, timestamp_type,
};

use crate::definition::Incremental;
use crate::dimension;
use crate::engine::Engine;
use crate::functions::windows::is_in_ranges;
use crate::input::{QueryInput, get_hull, intersect, is_covered, list_files, read_ranges};
use crate::job::{Job, LOSS, PROVISIONAL, View, WINDOW_START, align_to_windows, get_erasure_count, is_open};
use crate::progress::Progress;

/// New files for some windows of a job's output.
#[derive(Default)]
pub struct StagedWindows {
    /// Includes copies of the other windows' rows in the `replaced` files.
    pub files: Vec<DataFile>,
    replaced: Vec<String>,
    /// The windows whose rows were computed from complete input.
    recomputed: TimeRangeSet,
    /// Whether the windows have, or had, rows.
    pub has_rows: bool,
    pub input_row_count: u64,
}

impl StagedWindows {
    /// The transaction that installs the windows, without `files`. It does not mark them as modified.
    ///
    /// The commit is refused if a replaced file is gone, or if a subscriber was erased after `view` was loaded.
    pub fn build_transaction(&self, view: &View, output: &Snapshot) -> Result<Transaction> {
        ensure!(get_erasure_count(output)? == get_erasure_count(&view.output)?, Conflict);
        let restored = intersect(&output.expired, &self.recomputed);
        let mut transaction = Transaction { remove: self.replaced.clone(), restored, ..Transaction::default() };
        let loss = output.get_loss(REPAIR_LOSS_SOURCE)?;
        if !intersect(&loss, &self.recomputed).is_empty() {
            transaction.set_loss(REPAIR_LOSS_SOURCE, &loss.difference(&self.recomputed));
        }
        Ok(transaction)
    }
}

/// Sets `loss` in the rows of `lossy_windows`.
fn set_loss(rows: DataFrame, lossy_windows: &TimeRangeSet) -> Result<DataFrame> {
    if lossy_windows.is_empty() {
        return Ok(rows);
    }
    let loss = when(is_in_ranges(ident(WINDOW_START), lossy_windows), lit(true)).otherwise(ident(LOSS))?;
    Ok(rows.with_column(LOSS, loss)?)
}

impl Job {
    /// Runs the SQL for `windows`, whose input must be available. With `new_files`, an incremental job reads only those.
    pub(super) async fn compute_windows(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        new_files: Option<&[DataFile]>,
    ) -> Result<StagedWindows> {
        if self.is_working() && new_files.is_some_and(<[_]>::is_empty) {
            return Ok(StagedWindows::default());
        }
        let mut lossy_windows = TimeRangeSet::default();
        if self.has_loss_column() {
            lossy_windows = intersect(windows, &self.list_lossy_windows(view).await?);
        }
        let inputs = self.list_query_inputs(engine, view, windows, new_files).await?;
        let input_row_count = inputs.iter().map(|input| input.row_count).sum();
        let mut writer = self.output.create_writer(&view.output.layout);
        let is_appending = self.definition.incremental == Some(Incremental::Append);
        if is_appending {
            self.write_pieces(engine, view, windows, inputs, &mut writer).await?;
        } else if let Some(mut input) = inputs.into_iter().next() {
            let affected_rows = self.copy_unaffected_rows(engine, view, windows, &input, &mut writer).await?;
            if let Some(files) = &affected_rows {
                input = input.with_merged_files(files.clone());
            }
            let result = async {
                let rows = self.plan_windows(engine, view, windows, &input).await?;
                writer.push_all(set_loss(rows, &lossy_windows)?).await
            };
            result.await.and(self.output.discard_files(&affected_rows.unwrap_or_default()).await)?;
        }
        let new_rows = writer.finish().await?;
        let populated_windows = align_to_windows(&self.calendar, &new_rows.modified);
        ensure!(populated_windows.difference(windows).is_empty(), "the query has changed the column {WINDOW_START}");

        let mut staged = StagedWindows { files: new_rows.files, input_row_count, ..StagedWindows::default() };
        staged.files.extend(self.write_loss_rows(view, &lossy_windows.difference(&populated_windows)).await?);
        if is_appending && new_files.is_some() {
            let hull = get_hull(windows);
            let has_closed_rows =
                Some(hull.start) < self.get_closed_until(view) && view.output.files_in(hull).next().is_some();
            // The stored rows of a window that has closed are still provisional.
            if has_closed_rows && !self.is_working() {
                let copied = self.flag_windows(engine, view, windows, false).await?;
                staged.files.extend(copied.files);
                staged.replaced = copied.replaced;
            }
            return Ok(StagedWindows { has_rows: !staged.files.is_empty(), ..staged });
        }
        self.stage_replacement(engine, view, windows, StagedWindows { recomputed: windows.clone(), ..staged }).await
    }

    /// Runs a query for each of `inputs`, several at a time.
    async fn write_pieces(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        inputs: Vec<QueryInput>,
        writer: &mut DataFileWriter<'_>,
    ) -> Result<()> {
        let mut encoder = match &self.ids {
            Some(ids) => Some(ids.create_encoder(windows).await?),
            None => None,
        };
        let run_query = |input: QueryInput| async move {
            let rows = self.plan_windows(engine, view, windows, &input).await?;
            anyhow::Ok(SpawnedTask::spawn(rows.collect()).await??)
        };
        let mut results = stream::iter(inputs).map(run_query).buffered(engine.get_query_concurrency());
        while let Some(batches) = results.try_next().await? {
            for batch in batches {
                writer.push(encoder.as_mut().map_or(Ok(batch.clone()), |encoder| encoder.encode(&batch))?).await?;
            }
        }
        match encoder {
            Some(encoder) => encoder.commit().await,
            None => Ok(()),
        }
    }

    /// Copies the stored rows of `windows` with a current `provisional`. With `is_outdated`
    /// the input has rows or loss that they do not reflect, so they also get `loss`.
    pub(super) async fn flag_windows(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        is_outdated: bool,
    ) -> Result<StagedWindows> {
        let lossy_windows =
            if is_outdated && self.has_loss_column() { windows.clone() } else { TimeRangeSet::default() };
        let (layout, files) = (&view.output.layout, list_files(&self.output, &view.output, windows).await?);
        let session = engine.store.resources.create_session(1);
        let rows = read_ranges(&session, (self.output.scan(layout, &files)?, layout), files.iter(), windows)?;
        let rows = rows.with_column(PROVISIONAL, is_open(ident(WINDOW_START), self.get_closed_until(view)))?;
        let mut writer = self.output.create_writer(layout);
        writer.push_all(set_loss(rows, &lossy_windows)?).await?;
        let copied = writer.finish().await?;

        let mut files = copied.files;
        let is_source = |input: &Arc<Snapshot>| matches!(Progress::read(input), Ok(None));
        if view.inputs.iter().any(is_source) || self.producers.iter().any(|job| job.is_working()) {
            let known = copied.modified.iter().chain(view.output.expired.iter()).collect();
            let empty_windows = lossy_windows.difference(&align_to_windows(&self.calendar, &known));
            files.extend(self.write_loss_rows(view, &empty_windows).await?);
        }
        self.stage_replacement(engine, view, windows, StagedWindows { files, ..StagedWindows::default() }).await
    }

    /// The rows that show loss in otherwise empty `windows`. Their numbers are 0, and their other values null.
    async fn write_loss_rows(&self, view: &View, windows: &TimeRangeSet) -> Result<Vec<DataFile>> {
        let find_window = |time| windows.first_after(time).map(|start| self.calendar.window(start));
        let windows = std::iter::successors(find_window(Micros::MIN), |window| find_window(window.end));
        let starts: Vec<_> = windows.map(|window| window.start).collect();
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        let (is_built_in, closed_until) = (self.definition.is_built_in, self.get_closed_until(view));
        let build_column = |field: &Arc<Field>| -> Result<ArrayRef> {
            let value = match field.name().as_str() {
                WINDOW_START => {
                    return Ok(Arc::new(
                        TimestampMicrosecondArray::from(starts.clone()).with_data_type(timestamp_type()),
                    ));
                }
                PROVISIONAL => {
                    return Ok(Arc::new(
                        starts.iter().map(|&start| Some(start) >= closed_until).collect::<BooleanArray>(),
                    ));
                }
                LOSS => true.into(),
                "dimension" if is_built_in => dimension::TOTAL.into(),
                "value" if is_built_in => "".into(),
                // A percentile without samples is null.
                name if is_built_in && name.ends_with("_us") => ScalarValue::try_from(field.data_type())?,
                _ if field.data_type().is_numeric() => ScalarValue::new_zero(field.data_type())?,
                _ => ScalarValue::try_from(field.data_type())?,
            };
            Ok(value.to_array_of_size(starts.len())?)
        };
        let schema = self.layout.schema();
        let columns = schema.fields().iter().map(build_column).collect::<Result<_>>()?;
        let mut writer = self.output.create_writer(&view.output.layout);
        writer.push(RecordBatch::try_new(schema, columns)?).await?;
        Ok(writer.finish().await?.files)
    }

    /// Makes `staged` replace the stored rows of `windows`.
    async fn stage_replacement(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        mut staged: StagedWindows,
    ) -> Result<StagedWindows> {
        let (layout, replaced) = (&view.output.layout, list_files(&self.output, &view.output, windows).await?);
        staged.has_rows =
            !(staged.files.is_empty() && replaced.is_empty() && intersect(windows, &view.output.expired).is_empty());
        let shared_files: Vec<_> = replaced.iter().filter(|file| !is_covered(file, windows)).collect();
        if !shared_files.is_empty() {
            let scan = self.output.scan(layout, shared_files)?;
            let rows = engine.store.resources.create_session(1).read_table(scan.provider(false))?;
            let mut writer = self.output.create_writer(layout);
            writer.push_all(rows.filter(!is_in_ranges(ident(WINDOW_START), windows))?).await?;
            staged.files.extend(writer.finish().await?.files);
        }
        Ok(StagedWindows { replaced: replaced.into_iter().map(|file| file.path).collect(), ..staged })
    }
}
