//! Encoding the chunks of a column of text, bytes or 64-bit integers.
//!
//! The `parquet` crate's writer needs the rows copied into their order, and handles each null and each repeated text
//! separately. This one reads the rows in place, and stores validity as a bitmap.

use std::cell::RefCell;

use anyhow::Result;
use bytes::Bytes;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::packing::{get_bit_width, write_deltas, write_hybrid, write_packed_run_header, write_repeated_run};
use super::{BLOOM_FILTER_FALSE_POSITIVE_RATE, COMPRESSION_LEVEL, ColumnOptions, Rows};
use crate::interner::{Interner, is_same_text};

/// A page ends with the array in which its `PLAIN` values reach this size.
const MAX_PAGE_BYTES: usize = 1 << 20;

thread_local! {
    /// Creating a context takes longer than compressing a small page.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

fn compress_page(content: &[u8]) -> Result<Bytes> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(COMPRESSION_LEVEL)?;
        Ok(compressor.compress(content)?.into())
    })
}

#[inline]
fn write_plain(output: &mut Vec<u8>, value: &[u8]) {
    output.extend_from_slice(&(value.len() as u32).to_le_bytes());
    output.extend_from_slice(value);
}

/// The state of one chunk.
#[derive(Default)]
struct Chunk {
    /// Each data page, and its number of rows.
    pages: Vec<(CompressedPage, usize)>,
    null_count: usize,
    integer_bounds: Option<(i64, i64)>,
    text_bounds: Option<(String, String)>,
    bloom_filter: Option<Sbbf>,
    is_dictionary_full: bool,
}

pub struct ChunkEncoder {
    descriptor: ColumnDescPtr,
    options: ColumnOptions,
    data_type: DataType,
    chunk: Chunk,
    dictionary: Interner,
    /// The open page: its definition levels, and its values in one of the three following fields.
    page_row_count: usize,
    levels: Vec<u8>,
    integers: Vec<i64>,
    dictionary_indices: Vec<u32>,
    plain_values: Vec<u8>,
    /// The rows of the current array that are not null.
    valid_rows: Vec<u32>,
}

impl ChunkEncoder {
    pub fn supports_field(field: &Field) -> bool {
        use DataType::{Binary, Int64, Timestamp, Utf8};
        field.is_nullable() && matches!(field.data_type(), Utf8 | Binary | Int64 | Timestamp(TimeUnit::Microsecond, _))
    }

    pub fn new(field: &Field, descriptor: ColumnDescPtr, options: ColumnOptions) -> Self {
        let (chunk, dictionary, page_row_count, levels, integers, dictionary_indices, plain_values, valid_rows) =
            Default::default();
        Self {
            descriptor,
            options,
            data_type: field.data_type().clone(),
            chunk,
            dictionary,
            page_row_count,
            levels,
            integers,
            dictionary_indices,
            plain_values,
            valid_rows,
        }
    }

    /// Only the last call for a chunk may have a number of rows that is not a multiple of 8.
    pub fn write_rows(&mut self, rows: &Rows<'_>) -> Result<()> {
        self.write_levels(rows);
        let valid_rows = std::mem::take(&mut self.valid_rows);
        let (array, indices) = (&rows.array, valid_rows.iter().map(|&row| row as usize));
        match array.data_type() {
            DataType::Int64 => self.write_integers(array.as_primitive::<Int64Type>().values(), indices),
            DataType::Timestamp(..) => {
                self.write_integers(array.as_primitive::<TimestampMicrosecondType>().values(), indices);
            }
            DataType::Binary => {
                let array = array.as_binary::<i32>();
                indices.for_each(|row| write_plain(&mut self.plain_values, array.value(row)));
            }
            DataType::Utf8View => {
                let array = array.as_string_view();
                self.write_texts(indices.map(|row| array.value(row)))?;
            }
            _ => {
                let array = array.as_string::<i32>();
                self.write_texts(indices.map(|row| array.value(row)))?;
            }
        }
        self.valid_rows = valid_rows;
        let fills_dictionary = !self.chunk.is_dictionary_full
            && self.dictionary.get_text_size() + 4 * self.dictionary.len() > self.options.max_dictionary_bytes;
        if fills_dictionary
            || self.page_row_count >= self.options.page_row_count
            || self.plain_values.len() >= MAX_PAGE_BYTES
        {
            self.flush_page()?;
        }
        self.chunk.is_dictionary_full |= fills_dictionary;
        Ok(())
    }

    /// Appends the definition levels of `rows`, and sets `valid_rows`.
    fn write_levels(&mut self, rows: &Rows<'_>) {
        let (row_count, valid_rows) = (rows.len(), &mut self.valid_rows);
        valid_rows.clear();
        let nulls = rows.array.nulls().filter(|nulls| nulls.null_count() > 0);
        let has_only_nulls = nulls.is_some_and(|nulls| nulls.null_count() == nulls.len());
        match rows.indices {
            _ if has_only_nulls => {}
            Some(indices) => valid_rows.extend_from_slice(indices),
            None => valid_rows.extend(0..row_count as u32),
        }
        if let Some(nulls) = nulls.filter(|_| !has_only_nulls) {
            write_packed_run_header(&mut self.levels, row_count);
            // Without a branch on validity, which is unpredictable.
            let mut valid_count = 0;
            for start in (0..row_count).step_by(8) {
                let mut bits = 0;
                for index in start..row_count.min(start + 8) {
                    let row = valid_rows[index];
                    let is_valid = nulls.is_valid(row as usize);
                    valid_rows[valid_count] = row;
                    valid_count += usize::from(is_valid);
                    bits |= u8::from(is_valid) << (index - start);
                }
                self.levels.push(bits);
            }
            valid_rows.truncate(valid_count);
        } else {
            write_repeated_run(&mut self.levels, (!has_only_nulls).into(), row_count, 1);
        }
        self.page_row_count += row_count;
        self.chunk.null_count += row_count - valid_rows.len();
    }

    fn write_integers(&mut self, values: &[i64], indices: impl Iterator<Item = usize>) {
        let start = self.integers.len();
        self.integers.extend(indices.map(|row| values[row]));
        if self.options.has_statistics {
            let bounds = self.integers[start..].iter().map(|&value| (value, value)).chain(self.chunk.integer_bounds);
            self.chunk.integer_bounds = bounds.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)));
        }
    }

    fn write_texts<'a>(&mut self, texts: impl Iterator<Item = &'a str>) -> Result<()> {
        let Self { chunk, dictionary, options, .. } = self;
        if let (None, Some(max_count)) = (&chunk.bloom_filter, options.bloom_filter_capacity) {
            chunk.bloom_filter = Some(Sbbf::new_with_ndv_fpp(max_count, BLOOM_FILTER_FALSE_POSITIVE_RATE)?);
        }
        let mut previous = None;
        for text in texts {
            let is_new = if chunk.is_dictionary_full {
                write_plain(&mut self.plain_values, text.as_bytes());
                true
            } else {
                let known_count = dictionary.len();
                let index = match previous {
                    Some((previous_text, index)) if is_same_text(previous_text, text) => index,
                    _ => dictionary.intern(text),
                };
                previous = Some((text, index));
                self.dictionary_indices.push(index);
                dictionary.len() > known_count
            };
            if is_new && let Some(bloom_filter) = &mut chunk.bloom_filter {
                bloom_filter.insert(text);
            }
            if is_new && options.has_statistics {
                let (min, max) = chunk.text_bounds.get_or_insert_with(|| (text.into(), text.into()));
                if text > max.as_str() {
                    text.clone_into(max);
                } else if text < min.as_str() {
                    text.clone_into(min);
                }
            }
        }
        Ok(())
    }

    fn flush_page(&mut self) -> Result<()> {
        let row_count = std::mem::take(&mut self.page_row_count);
        if row_count == 0 {
            return Ok(());
        }
        let mut content = Vec::new();
        write_plain(&mut content, &self.levels);
        let encoding = if !self.integers.is_empty() {
            write_deltas(&mut content, &self.integers);
            Encoding::DELTA_BINARY_PACKED
        } else if self.data_type == DataType::Utf8 && self.dictionary.len() > 0 && !self.chunk.is_dictionary_full {
            let bit_width = get_bit_width(self.dictionary.len() as u64 - 1).max(1);
            content.push(bit_width as u8);
            write_hybrid(&mut content, &self.dictionary_indices, bit_width);
            Encoding::RLE_DICTIONARY
        } else {
            // Some readers reject a dictionary page after a `PLAIN` one.
            self.chunk.is_dictionary_full = true;
            content.extend_from_slice(&self.plain_values);
            Encoding::PLAIN
        };
        let page = Page::DataPage {
            buf: compress_page(&content)?,
            num_values: row_count as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.chunk.pages.push((CompressedPage::new(page, content.len()), row_count));
        self.levels.clear();
        self.integers.clear();
        self.dictionary_indices.clear();
        self.plain_values.clear();
        Ok(())
    }

    fn build_dictionary_page(&self) -> Result<CompressedPage> {
        let mut content = Vec::with_capacity(self.dictionary.get_text_size() + 4 * self.dictionary.len());
        self.dictionary.iter().for_each(|text| write_plain(&mut content, text.as_bytes()));
        let (buf, num_values) = (compress_page(&content)?, self.dictionary.len() as u32);
        let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        Ok(CompressedPage::new(page, content.len()))
    }

    fn build_statistics(&self, chunk: &Chunk) -> Statistics {
        let null_count = Some(chunk.null_count as u64);
        if matches!(self.data_type, DataType::Utf8 | DataType::Binary) {
            let (min, max) =
                chunk.text_bounds.as_ref().map(|(min, max)| (min.as_str().into(), max.as_str().into())).unzip();
            return Statistics::byte_array(min, max, None, null_count, false);
        }
        let (min, max) = chunk.integer_bounds.unzip();
        Statistics::int64(min, max, None, null_count, false)
    }

    /// Returns the chunk's pages and its metadata. The encoder is then ready for the next chunk.
    pub fn finish_chunk(&mut self) -> Result<(Bytes, ColumnCloseResult)> {
        self.flush_page()?;
        let mut chunk = std::mem::take(&mut self.chunk);
        let mut output = TrackedWrite::new(Vec::new());
        let (mut page_writer, mut specs) = (SerializedPageWriter::new(&mut output), Vec::<PageWriteSpec>::new());
        let (mut encodings, mut offset_index, mut row_count) = (vec![Encoding::RLE], OffsetIndexBuilder::new(), 0);
        let has_dictionary = self.dictionary.len() > 0;
        if has_dictionary {
            specs.push(page_writer.write_page(self.build_dictionary_page()?)?);
            encodings.push(Encoding::PLAIN);
            self.dictionary.clear();
        }
        for (page, page_row_count) in chunk.pages.drain(..) {
            encodings.push(page.encoding());
            let spec = page_writer.write_page(page)?;
            offset_index.append_row_count(page_row_count as i64);
            offset_index.append_offset_and_size(spec.offset as i64, spec.compressed_size.try_into()?);
            specs.push(spec);
            row_count += page_row_count;
        }
        let content = Bytes::from(output.into_inner()?);

        let mut metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(COMPRESSION_LEVEL)?))
            .set_encodings(encodings)
            .set_total_compressed_size(content.len() as i64)
            .set_total_uncompressed_size(specs.iter().map(|spec| spec.uncompressed_size as i64).sum())
            .set_num_values(row_count as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(specs[usize::from(has_dictionary)].offset as i64);
        // Statistics let readers skip a chunk that has only nulls.
        if self.options.has_statistics || chunk.null_count == row_count {
            metadata = metadata.set_statistics(self.build_statistics(&chunk));
        }
        let mut bloom_filter = chunk.bloom_filter;
        bloom_filter.iter_mut().for_each(|filter| filter.fold_to_target_fpp(BLOOM_FILTER_FALSE_POSITIVE_RATE));
        let result = ColumnCloseResult {
            bytes_written: content.len() as u64,
            rows_written: row_count as u64,
            metadata: metadata.build()?,
            bloom_filter,
            column_index: None,
            offset_index: self.options.has_page_index.then(|| offset_index.build()),
        };
        Ok((content, result))
    }
}
