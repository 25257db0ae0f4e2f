//! The identity of a row, computed from its values, so that it is independent of the input's encoding.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, Field, Float64Type, Int32Type, Int64Type, Schema, TimestampMicrosecondType,
};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::Micros;

use super::{ARRIVED_COLUMN, hash_bytes};

/// In a row of `records` that has been changed since it was stored: the hash of its key as it arrived.
pub const CORRECTION_KEY_COLUMN: &str = "correction_key";

/// Two rows with equal `time` and different values have equal keys with a probability of 2^-64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowKey {
    pub time: Micros,
    pub hash: u64,
}

/// The finalizer of SplitMix64, a bijection.
#[inline]
fn mix_bits(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

pub fn get_times<'a>(batch: &'a RecordBatch, time_column: &str) -> Result<&'a [Micros]> {
    let times =
        batch.column_by_name(time_column).and_then(|column| column.as_primitive_opt::<TimestampMicrosecondType>());
    let times = times.with_context(|| format!("the rows have no timestamp column {time_column}"))?;
    Ok(times.values())
}

/// Returns each row's key. It does not depend on column order, null columns, integer width, or the time of ingestion.
pub fn compute_row_keys(batch: &RecordBatch, time_column: &str) -> Result<Vec<RowKey>> {
    let mut keys: Vec<_> = get_times(batch, time_column)?.iter().map(|&time| RowKey { time, hash: 0 }).collect();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if field.name() != ARRIVED_COLUMN && column.null_count() < column.len() {
            let seed = hash_bytes(field.name().as_bytes()) as u64;
            visit_value_hashes(column, |row, hash| {
                keys[row].hash = keys[row].hash.wrapping_add(mix_bits(hash ^ seed));
            })?;
        }
    }
    for (key, original_hash) in keys.iter_mut().zip(get_correction_keys(batch).into_iter().flatten()) {
        key.hash = original_hash.map_or(key.hash, i64::cast_unsigned);
    }
    Ok(keys)
}

fn get_correction_keys(batch: &RecordBatch) -> Option<&Int64Array> {
    batch.column_by_name(CORRECTION_KEY_COLUMN)?.as_primitive_opt()
}

/// Call before changing the `selected` rows of `records`. They then keep their keys, so that their input is still
/// recognised as a duplicate.
pub fn preserve_row_keys(batch: &RecordBatch, selected: &BooleanArray) -> Result<RecordBatch> {
    let is_set = |row| selected.value(row) || get_correction_keys(batch).is_some_and(|keys| keys.is_valid(row));
    let keys = compute_row_keys(batch, tapline_record::Field::Time.name())?.into_iter().enumerate();
    let keys: ArrayRef =
        Arc::new(keys.map(|(row, key)| is_set(row).then_some(key.hash.cast_signed())).collect::<Int64Array>());
    let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    match batch.schema_ref().index_of(CORRECTION_KEY_COLUMN) {
        Ok(index) => columns[index] = keys,
        Err(_) => {
            fields.push(Arc::new(Field::new(CORRECTION_KEY_COLUMN, DataType::Int64, true)));
            columns.push(keys);
        }
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// Calls `visit` with the index and the hash of each value that is not null or an empty list.
fn visit_value_hashes(column: &dyn Array, mut visit: impl FnMut(usize, u64)) -> Result<()> {
    macro_rules! visit_values {
        ($array:expr, $hash:expr) => {{
            let array = $array;
            match array.nulls() {
                Some(nulls) => nulls.valid_indices().for_each(|row| visit(row, $hash(array.value(row)))),
                None => (0..array.len()).for_each(|row| visit(row, $hash(array.value(row)))),
            }
        }};
    }
    let hash_text = |text: &str| hash_bytes(text.as_bytes()) as u64;
    match column.data_type() {
        DataType::Utf8 => visit_values!(column.as_string::<i32>(), hash_text),
        DataType::Utf8View => visit_values!(column.as_string_view(), hash_text),
        DataType::Int32 => visit_values!(column.as_primitive::<Int32Type>(), |value: i32| value as u64),
        DataType::Int64 => visit_values!(column.as_primitive::<Int64Type>(), i64::cast_unsigned),
        DataType::Float64 => visit_values!(column.as_primitive::<Float64Type>(), f64::to_bits),
        DataType::Boolean => visit_values!(column.as_boolean(), u64::from),
        DataType::Timestamp(..) => visit_values!(column.as_primitive::<TimestampMicrosecondType>(), i64::cast_unsigned),
        // Protobuf cannot distinguish an empty list from an absent one.
        DataType::List(item) if *item.data_type() == DataType::Utf8 => {
            let list = column.as_list::<i32>();
            let items = list.values().as_string::<i32>();
            for (row, offsets) in list.value_offsets().windows(2).enumerate() {
                if offsets[0] < offsets[1] && list.is_valid(row) {
                    let hashes = (offsets[0]..offsets[1]).map(|index| hash_text(items.value(index as usize)));
                    visit(row, hashes.fold(0, |sum, hash| mix_bits(sum ^ hash)));
                }
            }
        }
        other => bail!("cannot compare rows with a column of type {other}"),
    }
    Ok(())
}
