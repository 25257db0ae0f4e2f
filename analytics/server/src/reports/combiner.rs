//! Reducing the rows of `usage_*` to one for each value and partition, before a report's SQL groups them.
//!
//! Each file is sorted by value, so a row's group is mostly that of the previous row or the one after it. Testing those
//! two reads memory in order, where a hash table of many values misses the cache for every row.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::common::runtime::JoinSet;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::prelude::{DataFrame, SessionContext, cast, ident};
use futures::TryStreamExt;
use hashbrown::{DefaultHashBuilder, HashTable};

const KEY_COLUMN: &str = "value";

/// A column, and the function that merges two of its numbers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Measure {
    Sum(&'static str),
    Max(&'static str),
}

impl Measure {
    fn get_column(self) -> &'static str {
        let (Self::Sum(column) | Self::Max(column)) = self;
        column
    }
}

/// A custom job can give the table other columns.
pub(super) fn is_combinable(schema: &Schema, measures: &[Measure]) -> bool {
    let is_integer =
        |it: &Measure| schema.field_with_name(it.get_column()).is_ok_and(|it| *it.data_type() == DataType::Int64);
    !measures.is_empty() && measures.iter().all(is_integer)
}

/// Numbers the distinct keys in the order of their first rows.
#[derive(Default)]
struct Groups {
    /// The keys, concatenated, and the range of each.
    text: String,
    ranges: Vec<(usize, usize)>,
    table: HashTable<usize>,
    hasher: DefaultHashBuilder,
    previous_index: usize,
}

impl Groups {
    #[inline]
    fn find_index(&mut self, key: &str) -> usize {
        let Self { text, ranges, table, hasher, previous_index } = self;
        let is_match =
            |&index: &usize| ranges.get(index).is_some_and(|it| text.as_bytes()[it.0..it.1] == *key.as_bytes());
        let predicted = [*previous_index + 1, *previous_index].into_iter().find(is_match);
        let found = predicted.or_else(|| table.find(hasher.hash_one(key), is_match).copied());
        *previous_index = found.unwrap_or_else(|| {
            ranges.push((text.len(), text.len() + key.len()));
            text.push_str(key);
            let hash_group = |&index: &usize| hasher.hash_one(&text[ranges[index].0..ranges[index].1]);
            *table.insert_unique(hasher.hash_one(key), ranges.len() - 1, hash_group).get()
        });
        *previous_index
    }
}

/// The first column of `batches` is the key, and the others are `measures`. A null counts as empty or as 0.
async fn combine_partition(
    mut batches: SendableRecordBatchStream,
    measures: Vec<Measure>,
    reservation: MemoryReservation,
) -> Result<RecordBatch> {
    let (mut groups, mut totals) = (Groups::default(), vec![Vec::<i64>::new(); measures.len()]);
    while let Some(batch) = batches.try_next().await? {
        let keys = batch.column(0).as_string_view().iter();
        let indices: Vec<_> = keys.map(|key| groups.find_index(key.unwrap_or_default())).collect();
        for ((measure, totals), column) in measures.iter().zip(&mut totals).zip(&batch.columns()[1..]) {
            totals.resize(groups.ranges.len(), 0);
            for (&index, number) in indices.iter().zip(column.as_primitive::<Int64Type>()) {
                totals[index] = match measure {
                    Measure::Sum(_) => totals[index].saturating_add(number.unwrap_or(0)),
                    Measure::Max(_) => totals[index].max(number.unwrap_or(0)),
                };
            }
        }
        // A group has a range, an entry in the table, and a view in the result.
        let group_bytes = (6 + measures.len()) * size_of::<i64>();
        reservation.try_resize(2 * groups.text.len() + groups.ranges.capacity() * group_bytes)?;
    }
    let keys = StringViewArray::from_iter_values(groups.ranges.iter().map(|&(start, end)| &groups.text[start..end]));
    let totals = totals.into_iter().map(|totals| Arc::new(Int64Array::from(totals)) as ArrayRef);
    Ok(RecordBatch::try_new(batches.schema(), [Arc::new(keys) as ArrayRef].into_iter().chain(totals).collect())?)
}

/// Returns the column `value` and `measures` of `rows`, combined within each partition.
pub(super) async fn combine_rows(session: &SessionContext, rows: DataFrame, measures: &[Measure]) -> Result<DataFrame> {
    let key = cast(ident(KEY_COLUMN), DataType::Utf8View).alias(KEY_COLUMN);
    let columns: Vec<_> = [key].into_iter().chain(measures.iter().map(|measure| ident(measure.get_column()))).collect();
    let (mut tasks, mut batches) = (JoinSet::new(), Vec::new());
    for partition in rows.select(columns)?.execute_stream_partitioned().await? {
        let reservation = MemoryConsumer::new("combiner").register(&session.runtime_env().memory_pool);
        tasks.spawn(combine_partition(partition, measures.to_vec(), reservation));
    }
    while let Some(batch) = tasks.join_next().await {
        batches.push(batch??);
    }
    Ok(session.read_batches(batches)?)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::util::pretty::pretty_format_batches;

    use super::*;

    #[tokio::test]
    async fn combined_rows_have_the_same_totals() -> Result<()> {
        let (session, mut results) = (SessionContext::new(), Vec::new());
        // Keys in ascending order, repeated, and scattered.
        let rows = "SELECT 'a long key ' || CASE n / 3000 WHEN 0 THEN n % 50 WHEN 1 THEN n / 99 ELSE n * 7919 % 101 END AS value,
            n * 31 % 1000 AS users, nullif(n % 17, 3) AS requests FROM range(9000) AS numbers(n)";
        let rows = session.sql(rows).await?;
        let combined = combine_rows(&session, rows.clone(), &[Measure::Max("users"), Measure::Sum("requests")]).await?;
        assert!(combined.clone().count().await? < 9000);
        for (name, rows) in [("original", rows), ("combined", combined)] {
            session.register_table(name, rows.into_view())?;
            let sql = format!("SELECT value, max(users) AS u, sum(requests) AS r FROM {name} GROUP BY 1 ORDER BY 1");
            results.push(pretty_format_batches(&session.sql(&sql).await?.collect().await?)?.to_string());
        }
        assert_eq!(results[0], results[1]);
        Ok(())
    }
}
