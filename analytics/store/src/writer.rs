//! Writing rows to Parquet files for a later commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use chrono::NaiveDateTime;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::encoder::{CHUNK_ROWS, FileEncoder, Rows};
use super::sort::{encode_sort_keys, get_times, list_sort_columns, sort_row_indices};
use super::{DataFile, FileChecksum, Layout, MAX_CLOCK_SKEW, Table};
use crate::threads::{count_cores, map_in_parallel};
use crate::time::{self, DAY, MINUTE, Micros, TimeRange, TimeRangeSet, date_time, floor};

/// Large writes are split into files at multiples of this duration, so that a job's window reads little else.
pub const SLOT: Micros = 5 * MINUTE;
const PATH_TIME_FORMAT: &str = "%F/%H%M";
/// The columns of a large write are encoded in parallel. Each thread holds a copy of one column.
const MIN_ROWS_PER_THREAD: usize = 50_000;
const MAX_ENCODING_THREADS: usize = 4;

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The nearest type that Delta Lake has.
pub fn to_storage_type(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Boolean | Int32 | Int64 | Float64 | Date32 => data_type.clone(),
        Decimal128(_, scale) if *scale >= 0 => data_type.clone(),
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 | Float32 => Float64,
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(..) => timestamp_type(),
        Dictionary(_, value) => to_storage_type(value)?,
        List(item) | LargeList(item) => List(Arc::new(Field::new("element", to_storage_type(item.data_type())?, true))),
        other => bail!("a table cannot hold the type {other}: cast it to a number, text or timestamp"),
    })
}

#[derive(Debug, Default)]
pub struct StagedFiles {
    pub files: Vec<DataFile>,
    /// The minutes that have rows.
    pub modified: TimeRangeSet,
}

/// Buffers up to `Resources::batch_bytes` of rows, then writes them.
pub struct DataFileWriter<'a> {
    table: &'a Table,
    layout: Layout,
    schema: SchemaRef,
    buffered: Vec<RecordBatch>,
    buffered_bytes: usize,
    staged: StagedFiles,
}

impl<'a> DataFileWriter<'a> {
    pub(super) fn new(table: &'a Table, layout: Layout) -> Self {
        Self {
            table,
            schema: layout.schema(),
            layout,
            buffered: Vec::new(),
            buffered_bytes: 0,
            staged: StagedFiles::default(),
        }
    }

    /// Columns are matched by name, and cast to the table's types. Those that `batch` lacks are null.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.buffered_bytes >= self.table.resources.batch_bytes {
            self.flush().await?;
        }
        let batch = conform_batch(&batch, &self.schema)?;
        self.buffered_bytes += get_memory_size(&batch);
        self.buffered.push(batch);
        Ok(())
    }

    pub async fn push_all(&mut self, rows: DataFrame) -> Result<()> {
        let mut batches = super::sequential::execute(rows).await?;
        while let Some(batch) = batches.try_next().await? {
            self.push(batch).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<StagedFiles> {
        self.flush().await?;
        Ok(self.staged)
    }

    async fn flush(&mut self) -> Result<()> {
        let (batches, bytes) = (std::mem::take(&mut self.buffered), std::mem::take(&mut self.buffered_bytes));
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok(());
        }
        let (layout, row_bytes) = (self.layout.clone(), bytes.div_ceil(rows));
        let target_row_count = (self.table.resources.batch_bytes / 4).div_ceil(row_bytes.max(1));
        let encode = move || encode_files(&layout, batches, target_row_count);
        let (files, modified) = tokio::task::spawn_blocking(encode).await??;
        self.staged.modified.extend(modified.iter());
        for file in files {
            self.staged.files.push(self.table.stage_file(file, row_bytes as u64, self.layout.get_sort_key()).await?);
        }
        Ok(())
    }
}

impl Table {
    /// Writes `file`, whose decoded rows take about `row_bytes` each.
    pub(super) async fn stage_file(
        &self,
        file: EncodedFile,
        row_bytes: u64,
        sort_key: Option<u32>,
    ) -> Result<DataFile> {
        let EncodedFile { content, checksum, time_range, rows } = file;
        let start = date_time(time_range.start).format(PATH_TIME_FORMAT).to_string();
        let path = format!("{start}-{}.parquet", uuid::Uuid::new_v4().simple());
        let (bytes, log) = (content.len() as u64, &self.log);
        ensure!(log.location.create(&log.resolve_path(&path), content.into()).await?, "{path} already exists");
        let (memory_bytes, checksum) = (rows * row_bytes, Some(checksum));
        Ok(DataFile { path, time_range, rows, bytes, memory_bytes, checksum, sort_key, versions: None, manifest: None })
    }
}

/// The times that the rows of the data file `path` can have, judging by its name.
pub(super) fn parse_file_time_range(path: &str) -> Option<TimeRange> {
    let start = NaiveDateTime::parse_and_remainder(path, PATH_TIME_FORMAT).ok()?.0.and_utc().timestamp_micros();
    Some(TimeRange::new(start, TimeRange::containing(start, DAY).end))
}

pub(super) fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(column) if !has_only_nulls(column) => cast_with_options(column, field.data_type(), &strict),
        _ => Ok(get_null_array(field.data_type(), batch.num_rows())),
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

fn has_only_nulls(column: &ArrayRef) -> bool {
    column.null_count() == column.len()
}

/// An array of nulls. Up to a batch's usual length, all arrays of a type share their memory.
pub fn get_null_array(data_type: &DataType, row_count: usize) -> ArrayRef {
    static ARRAYS: Mutex<Vec<ArrayRef>> = Mutex::new(Vec::new());
    if row_count > CHUNK_ROWS {
        return new_null_array(data_type, row_count);
    }
    let mut arrays = ARRAYS.lock().unwrap_or_else(PoisonError::into_inner);
    let index = arrays.iter().position(|array| array.data_type() == data_type).unwrap_or_else(|| {
        arrays.push(new_null_array(data_type, CHUNK_ROWS));
        arrays.len() - 1
    });
    arrays[index].slice(0, row_count)
}

/// The size of the rows of `batch` in bytes, excluding the rest of any buffer that it shares, and the columns for
/// which [`get_null_array`] needs no memory.
pub fn get_memory_size(batch: &RecordBatch) -> usize {
    let columns = batch.columns().iter().filter(|column| column.len() > CHUNK_ROWS || !has_only_nulls(column));
    columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

pub(super) struct EncodedFile {
    pub content: Vec<u8>,
    pub checksum: FileChecksum,
    pub time_range: TimeRange,
    pub rows: u64,
}

/// Also returns the minutes that have rows.
fn encode_files(
    layout: &Layout,
    batches: Vec<RecordBatch>,
    target_row_count: usize,
) -> Result<(Vec<EncodedFile>, TimeRangeSet)> {
    let (schema, row_count) = (batches[0].schema(), batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    let concatenate_column =
        |index: usize| concat(&batches.iter().map(|batch| &**batch.column(index)).collect::<Vec<_>>());
    let sort_columns = list_sort_columns(layout).map(|name| concatenate_column(schema.index_of(name)?));
    let sort_columns = sort_columns.collect::<Result<Vec<_>, _>>()?;
    let time_column = sort_columns[sort_columns.len() - 1].clone();
    let times = get_times(layout, &time_column)?;
    let (mut partitions, modified) = partition_rows(times, target_row_count);
    let keys = encode_sort_keys(layout, sort_columns)?;
    partitions.iter_mut().for_each(|rows| sort_row_indices(rows, &keys));
    drop(keys);

    let encoders = partitions.iter().map(|rows| FileEncoder::new(layout, &schema, rows.len()));
    let encoders = encoders.collect::<Result<Vec<_>>>()?;
    // Returns the column's part of each file.
    let encode_column = |index: usize| -> Result<Vec<_>> {
        if batches.iter().all(|batch| has_only_nulls(batch.column(index))) {
            return encoders.iter().map(|encoder| encoder.encode_null_column(index)).collect();
        }
        let array = concatenate_column(index)?;
        let select_rows = |indices| Ok(Rows { array: array.clone(), indices: Some(indices) });
        let files = encoders.iter().zip(&partitions);
        files.map(|(encoder, rows)| encoder.encode_column(index, rows.chunks(CHUNK_ROWS).map(select_rows))).collect()
    };
    let thread_count = (row_count / MIN_ROWS_PER_THREAD).min(count_cores()).min(MAX_ENCODING_THREADS);
    let columns = map_in_parallel(schema.fields().len(), thread_count, encode_column);
    let mut columns = columns.into_iter().map(|files| files.map(Vec::into_iter)).collect::<Result<Vec<_>>>()?;
    drop(batches);

    let finish_file = |(encoder, rows): (&FileEncoder<'_>, &Vec<u32>)| {
        let instants = rows.iter().map(|&row| TimeRange::containing(times[row as usize], 1));
        let time_range = instants.reduce(TimeRange::hull).expect("a partition has rows");
        let (content, checksum) = encoder.finish(columns.iter_mut().filter_map(Iterator::next).collect())?;
        Ok(EncodedFile { content, checksum, time_range, rows: rows.len() as u64 })
    };
    Ok((encoders.iter().zip(&partitions).map(finish_file).collect::<Result<_>>()?, modified))
}

/// Returns the row indices of each file, and the minutes that have rows.
///
/// A file ends with its day, or with the slot in which it reaches `target_row_count`. A new file starts with the slots
/// in the future, and with a large slot that follows a few late rows, so that its time range stays short.
fn partition_rows(times: &[Micros], target_row_count: usize) -> (Vec<Vec<u32>>, TimeRangeSet) {
    let (mut slots, mut minutes, mut first_row) = (BTreeMap::<Micros, Vec<u32>>::new(), Vec::new(), 0);
    for run in times.chunk_by(|&left, &right| floor(left, MINUTE) == floor(right, MINUTE)) {
        slots.entry(floor(run[0], SLOT)).or_default().extend(first_row..first_row + run.len() as u32);
        minutes.push(TimeRange::containing(run[0], MINUTE));
        first_row += run.len() as u32;
    }
    minutes.sort_unstable();
    let future = TimeRange::containing(time::now() + MAX_CLOCK_SKEW, SLOT).end;
    let (mut files, mut previous_period) = (Vec::<Vec<u32>>::new(), None);
    for (slot, rows) in slots {
        let period = Some((floor(slot, DAY), slot >= future));
        let is_extended = |file: &&mut Vec<u32>| {
            period == previous_period && file.len() < target_row_count && rows.len() < file.len().max(CHUNK_ROWS)
        };
        match files.last_mut().filter(is_extended) {
            Some(file) => file.extend(rows),
            None => files.push(rows),
        }
        previous_period = period;
    }
    (files, minutes.into_iter().collect())
}
