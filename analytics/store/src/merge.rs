//! Merging sorted files into one. The sort keys are merged first, and each column is then copied in that order, so
//! memory holds the compressed files and a few decoded values of one column.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::array::{new_empty_array, new_null_array};
use datafusion::arrow::compute::{cast, concat, interleave};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::Rows;
use datafusion::common::DFSchema;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::prelude::Expr;

use super::encoder::{self, CHUNK_ROWS, FileEncoder};
use super::sort::{encode_sort_keys, get_times, list_sort_columns};
use super::writer::EncodedFile;
use super::{DataFile, Layout, Table};
use crate::threads::{Priority, run_blocking};
use crate::time::TimeRange;

/// The merge order takes one byte for each row.
pub const MAX_MERGE_INPUTS: usize = 256;
/// How many rows of each input are decoded at a time.
pub const INPUT_BATCH_ROWS: usize = 2048;

/// Selects the rows to omit.
struct Exclusion {
    predicate: Arc<dyn PhysicalExpr>,
    /// The columns that `predicate` reads.
    schema: SchemaRef,
}

impl Table {
    /// Stages one file with the rows of `files`, which are of one day, except those for which `excluded` is true.
    /// Returns `None` if no row remains.
    pub(super) async fn merge_files(
        &self,
        layout: &Layout,
        files: &[&DataFile],
        excluded: Option<&Expr>,
        priority: Priority,
    ) -> Result<Option<DataFile>> {
        ensure!(files.len() <= MAX_MERGE_INPUTS, "cannot merge {} files at once", files.len());
        let exclusion = excluded.map(|filter| self.plan_exclusion(layout, filter)).transpose()?;
        let mut contents = Vec::new();
        for file in files {
            contents.push(self.read_verified_file(file).await?);
        }
        let sum = |get_value: fn(&&DataFile) -> u64| files.iter().map(get_value).sum::<u64>();
        let row_bytes = sum(|file| file.memory_bytes).div_ceil(sum(|file| file.rows).max(1));
        let sort_key = layout.get_sort_key().filter(|_| files.iter().all(|file| layout.is_sorted(file)));
        let layout = layout.clone();
        match run_blocking(priority, move || merge_contents(&layout, contents, exclusion.as_ref())).await?? {
            Some(encoded) => self.stage_file(encoded, row_bytes, sort_key).await.map(Some),
            None => Ok(None),
        }
    }

    fn plan_exclusion(&self, layout: &Layout, filter: &Expr) -> Result<Exclusion> {
        let (schema, columns) = (layout.schema(), filter.column_refs());
        let fields = schema.fields().iter().filter(|field| columns.iter().any(|column| column.name == *field.name()));
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let session = self.resources.create_session(1);
        let predicate = session.create_physical_expr(filter.clone().is_true(), &DFSchema::try_from(schema.clone())?)?;
        Ok(Exclusion { predicate, schema })
    }
}

fn merge_contents(layout: &Layout, contents: Vec<Bytes>, exclusion: Option<&Exclusion>) -> Result<Option<EncodedFile>> {
    let schema = layout.schema();
    let inputs = contents.into_iter().map(|content| Input::open(content, exclusion)).collect::<Result<Vec<_>>>()?;
    let (order, Some(time_range)) = compute_merge_order(layout, &schema, &inputs)? else { return Ok(None) };
    let encoder = FileEncoder::new(layout, &schema, order.len())?;
    let encode_column = |(index, field): (usize, &Arc<Field>)| {
        if inputs.iter().all(|input| input.find_values(field.name()).is_none()) {
            return encoder.encode_null_column(index);
        }
        let view_field = to_view_field(field);
        let mut readers = inputs.iter().map(|input| input.read_column(&view_field)).collect::<Result<Vec<_>>>()?;
        let read_rows = |order| Ok(encoder::Rows { array: interleave_rows(&mut readers, order)?, indices: None });
        encoder.encode_column(index, order.chunks(CHUNK_ROWS).map(read_rows))
    };
    let columns = schema.fields().iter().enumerate().map(encode_column).collect::<Result<_>>()?;
    drop(inputs);
    let (content, checksum) = encoder.finish(columns)?;
    Ok(Some(EncodedFile { content, checksum, time_range, rows: order.len() as u64 }))
}

/// String views point into a page's dictionary, so reading and interleaving them copies no text.
fn to_view_field(field: &Field) -> Field {
    match field.data_type() {
        DataType::Utf8 => field.clone().with_data_type(DataType::Utf8View),
        _ => field.clone(),
    }
}

/// Takes one row from `readers[index]` for each `index` of `order`.
fn interleave_rows(readers: &mut [ColumnReader], order: &[u8]) -> Result<ArrayRef> {
    if let [reader] = readers {
        return reader.read_rows(order.len());
    }
    let mut counts = [0; MAX_MERGE_INPUTS];
    let get_index = |&input: &u8| {
        counts[usize::from(input)] += 1;
        (usize::from(input), counts[usize::from(input)] - 1)
    };
    let indices: Vec<_> = order.iter().map(get_index).collect();
    let arrays = readers.iter_mut().zip(counts).map(|(reader, count)| reader.read_rows(count));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &indices)?)
}

/// Returns the index of the input of each output row, and the hull of the rows' times.
fn compute_merge_order(layout: &Layout, schema: &Schema, inputs: &[Input]) -> Result<(Vec<u8>, Option<TimeRange>)> {
    let fields = list_sort_columns(layout).map(|name| Ok(to_view_field(schema.field_with_name(name)?)));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    let (mut cursors, mut heap) = (Vec::new(), BinaryHeap::new());
    for (index, input) in (0..=u8::MAX).zip(inputs) {
        let readers = fields.iter().map(|field| input.read_column(field)).collect::<Result<_>>()?;
        let mut cursor = KeyCursor { readers, unread_rows: input.row_count, keys: None, position: 0, time_range: None };
        heap.extend(cursor.read_key(layout)?.map(|key| Reverse((key.to_vec(), index))));
        cursors.push(cursor);
    }
    let mut order = Vec::with_capacity(inputs.iter().map(|input| input.row_count).sum());
    while let Some(mut least) = heap.peek_mut() {
        let Reverse((key, index)) = &mut *least;
        order.push(*index);
        match cursors[usize::from(*index)].read_key(layout)? {
            Some(next_key) => next_key.clone_into(key),
            None => _ = PeekMut::pop(least),
        }
    }
    Ok((order, cursors.iter().filter_map(|cursor| cursor.time_range).reduce(TimeRange::hull)))
}

/// Reads the sort keys of one input.
struct KeyCursor {
    readers: Vec<ColumnReader>,
    unread_rows: usize,
    keys: Option<Rows>,
    /// The index of the next key in `keys`.
    position: usize,
    /// The hull of the times that have been read.
    time_range: Option<TimeRange>,
}

impl KeyCursor {
    fn read_key(&mut self, layout: &Layout) -> Result<Option<&[u8]>> {
        if self.position == self.keys.as_ref().map_or(0, Rows::num_rows) {
            let row_count = self.unread_rows.min(INPUT_BATCH_ROWS);
            if row_count == 0 {
                return Ok(None);
            }
            let columns = self.readers.iter_mut().map(|reader| reader.read_rows(row_count));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let times = get_times(layout, columns.last().context("there is no time column")?)?;
            let instants = times.iter().map(|&time| TimeRange::new(time, time + 1));
            self.time_range = instants.chain(self.time_range).reduce(TimeRange::hull);
            self.unread_rows -= row_count;
            (self.keys, self.position) = (Some(encode_sort_keys(layout, columns)?), 0);
        }
        self.position += 1;
        Ok(self.keys.as_ref().map(|keys| keys.row(self.position - 1).data()))
    }
}

/// The selected rows of one Parquet file.
struct Input {
    content: Bytes,
    metadata: ArrowReaderMetadata,
    selection: Option<RowSelection>,
    row_count: usize,
}

impl Input {
    fn open(content: Bytes, exclusion: Option<&Exclusion>) -> Result<Self> {
        let stored = ArrowReaderMetadata::load(&content, ArrowReaderOptions::new())?;
        let fields: Vec<_> = stored.schema().fields().iter().map(|field| to_view_field(field)).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata = ArrowReaderMetadata::try_new(stored.metadata().clone(), options)?;
        let row_count = metadata.metadata().file_metadata().num_rows().try_into()?;
        let mut input = Self { content, metadata, selection: None, row_count };
        if let Some(exclusion) = exclusion {
            let selection = input.select_rows(exclusion)?;
            (input.row_count, input.selection) = (selection.row_count(), Some(selection));
        }
        Ok(input)
    }

    fn select_rows(&self, Exclusion { predicate, schema }: &Exclusion) -> Result<RowSelection> {
        let mut readers = schema.fields().iter().map(|field| self.read_column(field)).collect::<Result<Vec<_>>>()?;
        let mut masks = Vec::new();
        for first_row in (0..self.row_count).step_by(INPUT_BATCH_ROWS) {
            let row_count = INPUT_BATCH_ROWS.min(self.row_count - first_row);
            let columns = readers.iter_mut().map(|reader| reader.read_rows(row_count)).collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(row_count));
            let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
            let is_excluded = predicate.evaluate(&batch)?.into_array(row_count)?;
            masks.push(BooleanArray::new(!is_excluded.as_boolean().values(), None));
        }
        Ok(RowSelection::from_filters(&masks))
    }

    /// The index of the column `name`, unless the file lacks it or its statistics show that it has only nulls.
    fn find_values(&self, name: &str) -> Option<usize> {
        let (index, field) = self.metadata.schema().column_with_name(name)?;
        let is_null = self.metadata.metadata().row_groups().iter().all(|row_group| {
            let statistics = row_group.column(index).statistics();
            statistics.and_then(|statistics| statistics.null_count_opt()) == Some(row_group.num_rows() as u64)
        });
        // An empty list counts as a null in the statistics.
        let may_be_empty_lists = field.data_type().is_nested();
        (!is_null || may_be_empty_lists).then_some(index)
    }

    fn read_column(&self, field: &Field) -> Result<ColumnReader> {
        let open_column = |index: usize| {
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(self.content.clone(), self.metadata.clone());
            let projection = ProjectionMask::roots(builder.parquet_schema(), [index]);
            let builder = builder.with_projection(projection).with_batch_size(INPUT_BATCH_ROWS);
            match self.selection.clone() {
                Some(selection) => builder.with_row_selection(selection).build(),
                None => builder.build(),
            }
        };
        let batches = self.find_values(field.name()).map(open_column).transpose()?;
        Ok(ColumnReader { batches, buffered: new_empty_array(field.data_type()) })
    }
}

struct ColumnReader {
    /// `None` if every value is null.
    batches: Option<ParquetRecordBatchReader>,
    /// The decoded values that have not been returned.
    buffered: ArrayRef,
}

impl ColumnReader {
    fn read_rows(&mut self, mut row_count: usize) -> Result<ArrayRef> {
        let Some(batches) = &mut self.batches else { return Ok(new_null_array(self.buffered.data_type(), row_count)) };
        let mut parts = Vec::new();
        while self.buffered.len() < row_count {
            let batch = batches.next().context("a column has fewer rows than its file")??;
            let next = cast(batch.column(0), self.buffered.data_type())?;
            row_count -= self.buffered.len();
            parts.extend(Some(std::mem::replace(&mut self.buffered, next)).filter(|part| !part.is_empty()));
        }
        let last = self.buffered.slice(0, row_count);
        self.buffered = self.buffered.slice(row_count, self.buffered.len() - row_count);
        if parts.is_empty() {
            return Ok(last);
        }
        Ok(concat(&parts.iter().chain([&last]).map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
