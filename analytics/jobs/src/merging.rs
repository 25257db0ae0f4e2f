//! Merging a few new rows into a large window.
//!
//! A merging job groups by its `index`, so a stored row whose key no new row has would come out of its query unchanged.
//! Such rows are copied instead.

use anyhow::Result;
use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::prelude::ident;
use futures::TryStreamExt;
use tapline_analytics_store::interner::Interner;
use tapline_analytics_store::time::TimeRangeSet;
use tapline_analytics_store::{DataFile, DataFileWriter};

use crate::engine::Engine;
use crate::input::{QueryInput, read_ranges};
use crate::job::{Job, PROVISIONAL, View, WINDOW_START, is_open};

/// Copying pays if the stored rows are at least this many times as many as the new ones.
const MIN_STORED_ROW_RATIO: u64 = 2;

impl Job {
    /// Copies the rows of `input.merged_files` that no new row affects to `writer`. Returns staged files with the other
    /// rows, which the caller discards after the query, or `None` if it has copied nothing.
    pub(super) async fn copy_unaffected_rows(
        &self,
        engine: &Engine,
        view: &View,
        windows: &TimeRangeSet,
        input: &QueryInput,
        writer: &mut DataFileWriter<'_>,
    ) -> Result<Option<Vec<DataFile>>> {
        let stored_count: u64 = input.merged_files.iter().map(|file| file.rows).sum();
        let is_worthwhile = stored_count > MIN_STORED_ROW_RATIO * (input.row_count - stored_count);
        let Some(key) = self.definition.index.first().filter(|_| is_worthwhile && !self.has_loss_column()) else {
            return Ok(None);
        };
        let (session, mut new_keys) = (engine.store.resources.create_session(1), Interner::default());
        let new_rows = self.inputs[0].scan(&view.inputs[0].layout, input.get_first_files())?.provider(false);
        let mut batches = session.read_table(new_rows)?.select_columns(&[key])?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            batch.column(0).as_string::<i32>().iter().flatten().for_each(|key| _ = new_keys.intern(key));
        }

        session.state_ref().write().config_mut().options_mut().execution.parquet.schema_force_view_types = false;
        let (layout, files) = (&view.output.layout, &input.merged_files);
        let rows = read_ranges(&session, (self.output.scan(layout, files)?, layout), files.iter(), windows)?;
        let rows = rows.with_column(PROVISIONAL, is_open(ident(WINDOW_START), self.get_closed_until(view)))?;
        let (mut batches, mut affected_rows) = (rows.execute_stream().await?, self.output.create_writer(layout));
        while let Some(batch) = batches.try_next().await? {
            let keys = batch[key].as_string::<i32>().iter();
            let is_affected: BooleanArray =
                keys.map(|key| Some(key.is_none_or(|key| new_keys.contains(key)))).collect();
            affected_rows.push(filter_record_batch(&batch, &is_affected)?).await?;
            writer.push(filter_record_batch(&batch, &not(&is_affected)?)?).await?;
        }
        Ok(Some(affected_rows.finish().await?.files))
    }
}
