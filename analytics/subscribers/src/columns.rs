//! Reading some columns of a table, of which an older store may lack any.

use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use tapline_analytics_store::time::{Micros, TimeRange};
use tapline_analytics_store::{Snapshot, Store, Table};
use tapline_record::Field;

/// A longer chain of `OR` is slow to plan and to evaluate.
const MAX_OR_TERMS: usize = 160;

/// One version of a table.
#[derive(Clone)]
pub struct TableVersion {
    pub table: Arc<Table>,
    pub snapshot: Arc<Snapshot>,
}

impl TableVersion {
    pub async fn open(store: &Store, name: &str) -> Result<Option<Self>> {
        let Some(table) = store.get_table(name).await? else { return Ok(None) };
        Ok(Some(Self { snapshot: table.load_snapshot().await?, table }))
    }

    pub async fn open_records(store: &Store) -> Result<Self> {
        Self::open(store, tapline_analytics_ingest::RECORDS_TABLE).await?.context("the store has no table records")
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.snapshot.layout.schema().index_of(name).is_ok()
    }

    /// Those of `columns` that the table has, for the rows of `time_range` that match `filter`.
    pub fn select_rows(&self, time_range: TimeRange, filter: Option<Expr>, columns: &[&str]) -> Result<DataFrame> {
        let rows =
            filter.into_iter().try_fold(self.table.read_range(&self.snapshot, time_range)?, DataFrame::filter)?;
        let schema = self.snapshot.layout.schema();
        let columns: Vec<_> = columns.iter().copied().filter(|name| schema.index_of(name).is_ok()).collect();
        Ok(rows.select_columns(&columns)?)
    }

    pub async fn read_rows(
        &self,
        time_range: TimeRange,
        filter: Option<Expr>,
        columns: &[&str],
    ) -> Result<SendableRecordBatchStream> {
        Ok(self.select_rows(time_range, filter, columns)?.execute_stream().await?)
    }
}

/// True where `column` is one of `values`. A chain of `OR` prunes files and pages, and a long `IN` does not.
pub fn build_membership_filter(column: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Expr {
    fn join_terms(column: &str, values: &[Expr]) -> Expr {
        match values {
            [] => lit(false),
            [value] => ident(column).eq(value.clone()),
            _ => {
                let (left, right) = values.split_at(values.len() / 2);
                join_terms(column, left).or(join_terms(column, right))
            }
        }
    }
    let values: Vec<_> = values.into_iter().map(|value| lit(value.as_ref())).collect();
    if values.len() <= MAX_OR_TERMS { join_terms(column, &values) } else { ident(column).in_list(values, false) }
}

/// A text column, which is null throughout if the batch lacks it.
pub struct TextColumn(Option<StringViewArray>);

impl TextColumn {
    pub fn new(batch: &RecordBatch, field: Field) -> Result<Self> {
        batch.column_by_name(field.name()).map_or(Ok(Self(None)), |column| Self::from_array(column))
    }

    pub fn from_array(column: &dyn Array) -> Result<Self> {
        Ok(Self(Some(cast(column, &DataType::Utf8View)?.as_string_view().clone())))
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&str> {
        self.0.as_ref().filter(|column| column.is_valid(row)).map(|column| column.value(row))
    }
}

/// A column of lists of text.
pub struct ListColumn<'a> {
    offsets: &'a [i32],
    items: TextColumn,
}

impl<'a> ListColumn<'a> {
    pub fn new(column: Option<&'a Arc<dyn Array>>) -> Result<Self> {
        Ok(match column.and_then(|column| column.as_list_opt::<i32>()) {
            Some(lists) => Self { offsets: lists.value_offsets(), items: TextColumn::from_array(lists.values())? },
            None => Self { offsets: &[], items: TextColumn(None) },
        })
    }

    pub fn list_items(&self, row: usize) -> impl Iterator<Item = &str> {
        let range = self.offsets.get(row..row + 2).map_or(0..0, |offsets| offsets[0]..offsets[1]);
        range.filter_map(|index| self.items.get(index as usize))
    }
}

pub fn get_times<'a>(batch: &'a RecordBatch, column: &str) -> Result<&'a [Micros]> {
    let times = batch.column_by_name(column).and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
    Ok(times.with_context(|| format!("the rows have no timestamp column {column}"))?.values())
}

/// Returns 0 for no value.
#[inline]
pub fn hash_text(text: Option<&str>) -> u64 {
    text.map_or(0, |text| tapline_analytics_ingest::hash_bytes(text.as_bytes()) as u64 | 1)
}
