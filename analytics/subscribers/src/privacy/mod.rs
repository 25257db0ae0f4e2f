//! Exporting and erasing all that the store holds on one subscriber.

mod erase;
mod identities;
mod lines;
mod stray_files;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::prelude::Expr;
use futures::TryStreamExt;
use serde::Serialize;
use tapline_analytics_ingest::RECORDS_TABLE;
use tapline_analytics_ingest::erasure::{self, IdentitySet, Relation};
use tapline_analytics_ingest::session_history;
use tapline_analytics_store::Store;
use tapline_analytics_store::time::{Micros, TimeRange};

pub use self::erase::{erase_subscriber, plan_erasure};
use self::identities::{Identities, find_identities, list_identifier_fields};
use crate::columns::{TableVersion, build_membership_filter};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The subscriber's name, and the identifiers that no other subscriber has had.
    pub identities: Vec<String>,
    /// The number of rows, for each table that has any.
    pub tables: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
}

impl Report {
    fn new(identities: &Identities) -> Self {
        let describe = |value| format!("another subscriber has had {value} too, so rows are not selected by it");
        let warnings = identities.shared.iter().map(describe).collect();
        Self { identities: identities.own.clone(), tables: BTreeMap::new(), warnings }
    }

    fn add_rows(&mut self, table: &str, row_count: usize) {
        if row_count > 0 {
            *self.tables.entry(table.into()).or_default() += row_count as u64;
        }
    }
}

/// Every table that can name a subscriber.
async fn open_tables(store: &Store) -> Result<Vec<TableVersion>> {
    let mut tables = Vec::new();
    for name in store.list_tables().await?.into_iter().filter(|name| name != erasure::TABLE) {
        tables.extend(TableVersion::open(store, &name).await?);
    }
    Ok(tables)
}

fn write_rows(output: &mut (dyn Write + Send), table: &str, rows: &RecordBatch) -> Result<()> {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(rows)?;
    writer.finish()?;
    for row in String::from_utf8(writer.into_inner())?.lines() {
        writeln!(output, r#"{{"table":"{table}","row":{row}}}"#)?;
    }
    Ok(())
}

/// Writes each row that is about the subscriber `name` as a line of JSON, with the keys `table` and `row`.
pub async fn export_subscriber(store: &Store, name: &str, output: &mut (dyn Write + Send)) -> Result<Report> {
    let identities = find_identities(store, name).await?;
    let (set, mut report) = (IdentitySet::new("", &identities.spellings, Micros::MAX), Report::new(&identities));
    for table in open_tables(store).await? {
        let (name, layout) = (table.table.name(), &table.snapshot.layout);
        let mut rows = table.table.read_range(&table.snapshot, TimeRange::ALL)?;
        if [RECORDS_TABLE, session_history::TABLE].contains(&name) {
            let fields = list_identifier_fields().filter(|field| table.has_column(field.name()));
            let filters = fields.map(|field| build_membership_filter(field.name(), &identities.spellings));
            rows = filters.reduce(Expr::or).into_iter().try_fold(rows, |rows, filter| rows.filter(filter))?;
        }
        let mut batches = rows.execute_stream().await?;
        while let Some(batch) = batches.try_next().await.with_context(|| format!("cannot read the table {name}"))? {
            let relations = set.classify_rows(name, &layout.time, &batch)?;
            let is_own: BooleanArray = relations.iter().map(|&relation| Some(relation == Relation::Subject)).collect();
            write_rows(output, name, &filter_record_batch(&batch, &is_own)?)?;
            report.add_rows(name, is_own.true_count());
        }
    }
    output.flush()?;
    Ok(report)
}
