use datafusion::arrow::array::{BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::{cast, concat_batches, take_record_batch};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection};
use datafusion::parquet::file::metadata::PageIndexPolicy;
use fastrand::Rng;

use super::*;
use crate::timestamp_type;

/// Runs of random lengths, some of them null, of values that have up to `max_bits` bits.
fn generate_values(random: &mut Rng, row_count: usize, max_bits: u32) -> Vec<Option<i64>> {
    let (max_run_length, null_share) = ([1, 3, 50, 20_000][random.usize(..4)], [0.0, 0.4, 1.0][random.usize(..5) % 3]);
    let generate_run = || {
        let value = (random.f64() >= null_share).then(|| random.u64(..).unbounded_shr(64 - max_bits) as i64);
        std::iter::repeat_n(value, random.usize(1..=max_run_length))
    };
    std::iter::repeat_with(generate_run).flatten().take(row_count).collect()
}

fn generate_batch(random: &mut Rng, row_count: usize, is_wide: bool) -> RecordBatch {
    let times = TimestampMicrosecondArray::from_iter_values((0..row_count).map(|_| random.i64(-1000..1000)));
    let mut columns = vec![("time".to_owned(), Arc::new(times.with_data_type(timestamp_type())) as ArrayRef)];
    for max_bits in [0, 1, 9, random.u32(10..64), 64] {
        let values = generate_values(random, row_count, max_bits);
        let format_text = |value: i64| format!("{value:é>width$}", width = (value as usize % 4).pow(3));
        let texts: StringArray = values.iter().map(|value| value.map(format_text)).collect();
        let bytes: BinaryArray = values.iter().map(|value| value.map(i64::to_le_bytes)).collect();
        columns.push((format!("text_{}", columns.len()), Arc::new(texts)));
        columns.push((format!("bytes_{}", columns.len()), Arc::new(bytes)));
        columns.push((format!("integer_{}", columns.len()), Arc::new(Int64Array::from(values))));
    }
    while is_wide && columns.len() <= MAX_NARROW_COLUMNS {
        columns.push((format!("null_{}", columns.len()), get_null_array(&DataType::Utf8, row_count)));
    }
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true))).unwrap()
}

fn encode_batch(layout: &Layout, batch: &RecordBatch, order: &[u32], as_views: bool) -> Bytes {
    let encoder = FileEncoder::new(layout, batch.schema_ref(), order.len()).unwrap();
    let encode_column = |(index, column): (usize, &ArrayRef)| {
        let is_view = as_views && *column.data_type() == DataType::Utf8;
        let array = if is_view { cast(column, &DataType::Utf8View).unwrap() } else { column.clone() };
        let rows = order.chunks(CHUNK_ROWS).map(|indices| Ok(Rows { array: array.clone(), indices: Some(indices) }));
        match batch.schema_ref().field(index).name().starts_with("null") {
            true => encoder.encode_null_column(index).unwrap(),
            false => encoder.encode_column(index, rows).unwrap(),
        }
    };
    encoder.finish(batch.columns().iter().enumerate().map(encode_column).collect()).unwrap().0.into()
}

#[test]
fn the_parquet_crate_reads_back_the_rows_and_their_statistics() {
    for (seed, row_count) in [1, 7, 8, 257, 258, 1000, 8193, 20_001, 33_000].into_iter().enumerate() {
        let (mut random, is_wide) = (Rng::with_seed(seed as u64), seed % 2 == 0);
        let batch = generate_batch(&mut random, row_count, is_wide);
        let layout = Layout::new(batch.schema_ref(), "time", None).unwrap().with_bloom_filters(&["text_10"]);
        let layout = layout.indexed_by(&["text_7".into()]).unwrap();
        let mut order = Vec::from_iter(0..row_count as u32);
        order.rotate_left(random.usize(..row_count));
        let file = encode_batch(&layout, &batch, &order, random.bool());
        let expected = take_record_batch(&batch, &UInt32Array::from(order)).unwrap();

        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let open_file =
            || ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options.clone()).unwrap();
        for start in [0, random.usize(..row_count)] {
            let selection = RowSelection::from_consecutive_ranges(std::iter::once(start..row_count), row_count);
            let batches: Vec<_> =
                open_file().with_row_selection(selection).build().unwrap().map(Result::unwrap).collect();
            let actual = concat_batches(batches[0].schema_ref(), &batches).unwrap();
            assert!(actual.columns() == expected.slice(start, row_count - start).columns(), "seed {seed}");
        }

        let reader = open_file();
        let row_group = reader.metadata().row_group(0);
        let rows = expected.slice(0, row_group.num_rows() as usize);
        let list_texts =
            |index: usize| rows.column(index).as_any().downcast_ref::<StringArray>().unwrap().iter().flatten();
        let statistics = row_group.column(7).statistics().unwrap();
        assert_eq!(statistics.min_bytes_opt(), list_texts(7).min().map(str::as_bytes));
        assert_eq!(statistics.max_bytes_opt(), list_texts(7).max().map(str::as_bytes));
        assert_eq!(statistics.null_count_opt(), Some(rows.column(7).null_count() as u64));
        let bloom_filter = reader.get_row_group_column_bloom_filter(0, 10).unwrap().unwrap();
        assert!(list_texts(10).all(|text| bloom_filter.check(text)));
    }
}
