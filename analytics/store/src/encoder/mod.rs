//! Encoding a Parquet file one column at a time, so that only the compressed file has to fit in memory.

mod chunk;
mod packing;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::SchemaDescriptor;

use self::chunk::ChunkEncoder;
use super::checksum::finish_file;
use super::{FileChecksum, Layout, get_null_array};

/// The number of rows that are encoded at a time.
pub const CHUNK_ROWS: usize = 8192;
/// A table with more columns has small row groups and no page index, which would be larger than a row group.
const MAX_NARROW_COLUMNS: usize = 48;
/// A query for one key reads the footer and one row group of each file. In a merged file of `records`, this length
/// makes the two about equally large, which minimises their sum.
const WIDE_ROW_GROUP_ROWS: usize = 4 * CHUNK_ROWS;
const NARROW_ROW_GROUP_ROWS: usize = 16 * CHUNK_ROWS;
/// A reader of one page also decodes the dictionary of its column.
const MAX_CLUSTERED_DICTIONARY_BYTES: usize = 256 << 10;
const MAX_DICTIONARY_BYTES: usize = 4 << 20;
const BLOOM_FILTER_FALSE_POSITIVE_RATE: f64 = 0.01;
/// Of zstd.
const COMPRESSION_LEVEL: i32 = 1;

/// The next [`CHUNK_ROWS`] values of a column, or its last ones.
pub struct Rows<'a> {
    pub array: ArrayRef,
    /// The rows of `array`, if not all of them in order.
    pub indices: Option<&'a [u32]>,
}

impl Rows<'_> {
    fn len(&self) -> usize {
        self.indices.map_or(self.array.len(), <[u32]>::len)
    }
}

#[derive(Clone, Copy)]
struct ColumnOptions {
    has_statistics: bool,
    has_page_index: bool,
    page_row_count: usize,
    max_dictionary_bytes: usize,
    /// The most distinct values in a row group, if the column has Bloom filters.
    bloom_filter_capacity: Option<u64>,
}

impl ColumnOptions {
    fn build_properties(&self, field: &Field, has_values: bool) -> Result<WriterProperties> {
        let mut properties = WriterProperties::builder()
            .set_write_batch_size(CHUNK_ROWS)
            .set_offset_index_disabled(!self.has_page_index)
            .set_data_page_row_count_limit(self.page_row_count)
            .set_dictionary_enabled(has_values)
            .set_dictionary_page_size_limit(self.max_dictionary_bytes)
            .set_statistics_enabled(match (self.has_statistics, self.has_page_index) {
                (true, true) => EnabledStatistics::Page,
                (false, _) if has_values => EnabledStatistics::None,
                _ => EnabledStatistics::Chunk,
            });
        if has_values {
            properties = properties.set_compression(Compression::ZSTD(ZstdLevel::try_new(COMPRESSION_LEVEL)?));
        }
        if matches!(field.data_type(), DataType::Int64 | DataType::Timestamp(..)) {
            properties = properties.set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED);
        }
        if let Some(capacity) = self.bloom_filter_capacity {
            properties =
                properties.set_bloom_filter_fpp(BLOOM_FILTER_FALSE_POSITIVE_RATE).set_bloom_filter_max_ndv(capacity);
        }
        Ok(properties.build())
    }
}

enum EncodedChunk {
    Pages(Bytes, ColumnCloseResult),
    /// From the `parquet` crate's writer.
    Arrow(ArrowColumnChunk),
}

/// One chunk for each row group.
pub struct EncodedColumn(Vec<EncodedChunk>);

pub struct FileEncoder<'a> {
    layout: &'a Layout,
    schema: SchemaRef,
    /// Every stored type has one leaf column, so it has the indices of `schema`.
    parquet_schema: SchemaDescriptor,
    row_count: usize,
    is_wide: bool,
}

impl<'a> FileEncoder<'a> {
    pub fn new(layout: &'a Layout, schema: &SchemaRef, row_count: usize) -> Result<Self> {
        let (is_wide, parquet_schema) =
            (schema.fields().len() > MAX_NARROW_COLUMNS, ArrowSchemaConverter::new().convert(schema)?);
        Ok(Self { layout, schema: schema.clone(), parquet_schema, row_count, is_wide })
    }

    const fn get_row_group_length(&self) -> usize {
        if self.is_wide { WIDE_ROW_GROUP_ROWS } else { NARROW_ROW_GROUP_ROWS }
    }

    fn get_options(&self, name: &String) -> ColumnOptions {
        let (layout, max_row_count) = (self.layout, self.get_row_group_length().min(self.row_count));
        let has_small_pages = !self.is_wide && !layout.index.is_empty();
        ColumnOptions {
            has_statistics: *name == layout.time || layout.index.contains(name),
            has_page_index: !self.is_wide,
            page_row_count: if has_small_pages { CHUNK_ROWS } else { WIDE_ROW_GROUP_ROWS },
            max_dictionary_bytes: if has_small_pages { MAX_CLUSTERED_DICTIONARY_BYTES } else { MAX_DICTIONARY_BYTES },
            bloom_filter_capacity: layout.bloom_filters.contains(name).then_some(max_row_count as u64),
        }
    }

    /// Encodes the column that has `index` in the schema.
    pub fn encode_column<'r>(
        &self,
        index: usize,
        rows: impl Iterator<Item = Result<Rows<'r>>>,
    ) -> Result<EncodedColumn> {
        self.encode_chunks(index, self.get_options(self.schema.field(index).name()), true, rows)
    }

    /// Encodes a column without values. Its statistics let readers skip it.
    pub fn encode_null_column(&self, index: usize) -> Result<EncodedColumn> {
        let field = self.schema.field(index);
        let get_rows = |start: usize| {
            Ok(Rows { array: get_null_array(field.data_type(), CHUNK_ROWS.min(self.row_count - start)), indices: None })
        };
        let options = ColumnOptions {
            has_statistics: false,
            page_row_count: usize::MAX,
            bloom_filter_capacity: None,
            ..self.get_options(field.name())
        };
        self.encode_chunks(index, options, false, (0..self.row_count).step_by(CHUNK_ROWS).map(get_rows))
    }

    fn encode_chunks<'r>(
        &self,
        index: usize,
        options: ColumnOptions,
        has_values: bool,
        mut rows: impl Iterator<Item = Result<Rows<'r>>>,
    ) -> Result<EncodedColumn> {
        let (field, arrays_per_group) = (self.schema.field(index), self.get_row_group_length() / CHUNK_ROWS);
        let row_groups = 0..self.row_count.div_ceil(self.get_row_group_length());
        // `ChunkEncoder` has no statistics of pages or of bytes, and Bloom filters only of text.
        let is_supported = ChunkEncoder::supports_field(field)
            && !(options.has_statistics && (options.has_page_index || *field.data_type() == DataType::Binary))
            && (options.bloom_filter_capacity.is_none() || *field.data_type() == DataType::Utf8);
        if is_supported {
            let mut encoder = ChunkEncoder::new(field, self.parquet_schema.column(index), options);
            let encode_chunk = |_| {
                rows.by_ref().take(arrays_per_group).try_for_each(|rows| encoder.write_rows(&rows?))?;
                encoder.finish_chunk().map(|(pages, result)| EncodedChunk::Pages(pages, result))
            };
            return row_groups.map(encode_chunk).collect::<Result<_>>().map(EncodedColumn);
        }
        let properties = options.build_properties(field, has_values)?;
        let (_, factory) = create_writer(io::sink(), Arc::new(Schema::new(vec![field.clone()])), properties)?;
        let encode_chunk = |row_group| {
            let mut writer = factory.create_column_writers(row_group)?.pop().context("a column has no leaf")?;
            for rows in rows.by_ref().take(arrays_per_group) {
                let array = match rows? {
                    Rows { array, indices: Some(indices) } => take(&array, &UInt32Array::from(indices.to_vec()), None)?,
                    Rows { array, indices: None } => array,
                };
                let field = field.clone().with_data_type(array.data_type().clone());
                compute_leaves(&field, &array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
            }
            Ok(EncodedChunk::Arrow(writer.close()?))
        };
        row_groups.map(encode_chunk).collect::<Result<_>>().map(EncodedColumn)
    }

    /// Returns the complete file. `columns` are in the order of the schema.
    pub fn finish(&self, columns: Vec<EncodedColumn>) -> Result<(Vec<u8>, FileChecksum)> {
        let get_size = |chunk: &EncodedChunk| match chunk {
            EncodedChunk::Pages(pages, _) => pages.len(),
            EncodedChunk::Arrow(chunk) => chunk.close().bytes_written as usize,
        };
        let encoded_bytes: usize = columns.iter().flat_map(|column| &column.0).map(get_size).sum();
        let output = Vec::with_capacity(encoded_bytes + encoded_bytes / 8);
        let (mut writer, _) = create_writer(output, self.schema.clone(), WriterProperties::default())?;
        let mut columns: Vec<_> = columns.into_iter().map(|column| column.0.into_iter()).collect();
        for _ in 0..self.row_count.div_ceil(self.get_row_group_length()) {
            let mut row_group = writer.next_row_group()?;
            for chunk in columns.iter_mut().filter_map(Iterator::next) {
                match chunk {
                    EncodedChunk::Pages(pages, result) => row_group.append_column(&pages, result)?,
                    EncodedChunk::Arrow(chunk) => chunk.append_to_row_group(&mut row_group)?,
                }
            }
            row_group.close()?;
        }
        finish_file(writer)
    }
}

fn create_writer<W: io::Write + Send>(
    output: W,
    schema: SchemaRef,
    properties: WriterProperties,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(output, schema, options)?.into_serialized_writer()?)
}
