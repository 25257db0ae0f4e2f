//! The order of the rows in a file: by the clustering key and then by time or, without one, by slot.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::{Layout, SLOT};
use crate::time::Micros;

/// The names of the columns that determine the order. The time column is the last.
pub fn list_sort_columns(layout: &Layout) -> impl Iterator<Item = &String> {
    let cluster = layout.cluster.iter().filter(|_| layout.index.is_empty());
    layout.index.iter().chain(cluster).chain([&layout.time])
}

pub fn get_times<'a>(layout: &Layout, column: &'a ArrayRef) -> Result<&'a [Micros]> {
    ensure!(column.null_count() == 0, "a row has no {}", layout.time);
    Ok(column.as_primitive_opt::<TimestampMicrosecondType>().context("the time column is not a timestamp")?.values())
}

/// Encodes the values of [`list_sort_columns`] as keys whose bytes compare in the order of their rows.
pub fn encode_sort_keys(layout: &Layout, mut columns: Vec<ArrayRef>) -> Result<Rows> {
    if layout.index.is_empty() {
        let times = columns.pop().context("there is no time column")?;
        let slots = get_times(layout, &times)?.iter().map(|time| time.div_euclid(SLOT));
        columns.insert(0, Arc::new(Int64Array::from_iter_values(slots)));
    }
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// Sorts `row_indices` by their `keys`. Rows with equal keys stay in ascending order.
pub fn sort_row_indices(row_indices: &mut [u32], keys: &Rows) {
    let get_key = |row: u32| keys.row(row as usize).data();
    // Most comparisons are decided by a prefix, which is stored inline to avoid a cache miss for each.
    let with_prefix = |&row: &u32| {
        let (key, mut prefix) = (get_key(row), [0; 24]);
        let length = key.len().min(prefix.len());
        prefix[..length].copy_from_slice(&key[..length]);
        let [first, second, third] = std::array::from_fn(|word| u64::from_be_bytes(prefix.as_chunks().0[word]));
        ((first, second, third), row)
    };
    let mut entries: Vec<_> = row_indices.iter().map(with_prefix).collect();
    entries.sort_unstable();
    for ties in entries.chunk_by_mut(|left, right| left.0 == right.0).filter(|ties| ties.len() > 1) {
        ties.sort_by_key(|&(_, row)| get_key(row));
    }
    row_indices.iter_mut().zip(entries).for_each(|(index, (_, row))| *index = row);
}
