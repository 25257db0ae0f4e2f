//! Removing one subscriber from every table and sink, while other processes write.
//!
//! The tombstones are stored first, so that ingestion drops what it reads again. Each round then advances every table's
//! fence, which makes commits fail that were prepared from older input, and rewrites the files that it has not seen. A
//! job can copy a row before its input is rewritten, so rounds repeat until one finds nothing.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use tapline_analytics_ingest::erasure::{self, IdentitySet, Relation, Tombstones};
use tapline_analytics_ingest::session_history;
use tapline_analytics_ingest::{CORRECTION_KEY_COLUMN, RECORDS_TABLE};
use tapline_analytics_sinks::{self as sinks, Deletion, Sink, Target};
use tapline_analytics_store::time::{self, MINUTE, Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{DataFile, Snapshot, Store, Table, Transaction};

use super::identities::{Identities, find_identities};
use super::{Report, open_tables, stray_files};
use crate::columns::{TableVersion, get_times};
use crate::reconcile_records;

/// Longer than another process uses a cached snapshot.
const CACHE_EXPIRY_DELAY: Duration = Duration::from_millis(600);
/// More than the longest chain of jobs needs. Only a subscriber who still has traffic outlasts them.
const MAX_ROUNDS: usize = 8;

/// Calls `visit` with the columns of `file` that can hold an identity, and with each row's relation.
async fn scan_file(
    table: &TableVersion,
    file: &DataFile,
    set: &IdentitySet,
    mut visit: impl FnMut(&RecordBatch, &[Relation]) -> Result<()>,
) -> Result<()> {
    let (name, layout, schema) = (table.table.name(), &table.snapshot.layout, table.snapshot.layout.schema());
    let fields = schema.fields().iter().filter(|field| {
        erasure::is_examined(name, field) || [&layout.time, CORRECTION_KEY_COLUMN].contains(&field.name().as_str())
    });
    let columns: Vec<_> = fields.map(|field| field.name().as_str()).collect();
    let mut batches =
        table.table.read_files(layout, [file], TimeRange::ALL)?.select_columns(&columns)?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        visit(&batch, &set.classify_rows(name, &layout.time, &batch)?)?;
    }
    Ok(())
}

/// Counts the rows that an erasure would delete or change, and changes nothing.
pub async fn plan_erasure(store: &Store, name: &str) -> Result<Report> {
    let identities = find_identities(store, name).await?;
    let (set, mut report) = (IdentitySet::new("", &identities.spellings, Micros::MAX), Report::new(&identities));
    for table in open_tables(store).await? {
        for file in table.table.list_data_files(&table.snapshot, TimeRange::ALL).await? {
            let count_rows = |_: &RecordBatch, relations: &[Relation]| {
                report.add_rows(
                    table.table.name(),
                    relations.iter().filter(|&&relation| relation != Relation::None).count(),
                );
                Ok(())
            };
            scan_file(&table, &file, &set, count_rows).await?;
        }
    }
    Ok(report)
}

/// Replaces `file` with a copy without the identities, if it has any. Returns the copy's files and the rows affected.
async fn erase_in_file(
    store: &Store,
    table: &TableVersion,
    file: &DataFile,
    set: &IdentitySet,
) -> Result<(Vec<DataFile>, usize)> {
    let (name, layout) = (table.table.name(), &table.snapshot.layout);
    let (mut minutes, mut row_count, mut row_keys) = (TimeRangeSet::default(), 0, Vec::new());
    let note_rows = |batch: &RecordBatch, relations: &[Relation]| {
        for (&time, _) in get_times(batch, &layout.time)?.iter().zip(relations).filter(|row| *row.1 != Relation::None) {
            minutes.insert(TimeRange::containing(time, MINUTE));
            row_count += 1;
        }
        row_keys.extend(erasure::list_corrected_keys(batch, relations)?);
        Ok(())
    };
    scan_file(table, file, set, note_rows).await?;
    if row_count == 0 {
        return Ok((Vec::new(), 0));
    }
    // The input of a corrected row does not name the subscriber.
    Tombstones::add_row_keys(store, &row_keys).await?;
    let mut writer = table.table.create_writer(layout);
    let mut batches = table.table.read_files(layout, [file], TimeRange::ALL)?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        writer.push(set.remove_identities(name, &layout.time, &batch)?).await?;
    }
    let files = writer.finish().await?.files;
    // No time range is marked as modified, so that jobs keep their figures.
    let build = |latest: &Snapshot| {
        let mut transaction = Transaction { remove: vec![file.path.clone()], ..Transaction::default() };
        sinks::schedule_resend(latest, &mut transaction, &minutes)?;
        Ok(transaction)
    };
    table.table.commit_files(files.clone(), build).await?;
    Ok((files, row_count))
}

/// Returns the number of rows affected. `clean_paths` has the files that are known to have no identity.
async fn erase_in_table(
    store: &Store,
    table: &TableVersion,
    set: &IdentitySet,
    clean_paths: &mut HashSet<String>,
) -> Result<usize> {
    let mut row_count = 0;
    loop {
        let table = TableVersion { table: table.table.clone(), snapshot: table.table.load_snapshot().await? };
        let mut has_conflict = false;
        for file in table.table.list_data_files(&table.snapshot, TimeRange::ALL).await? {
            if !clean_paths.insert(file.path.clone()) {
                continue;
            }
            match erase_in_file(store, &table, &file, set).await {
                Ok((files, count)) => {
                    clean_paths.extend(files.into_iter().map(|file| file.path));
                    row_count += count;
                }
                // Its rows are now in another file, which the next listing has.
                Err(_) if !table.table.has_file(&file).await? => has_conflict = true,
                Err(error) => return Err(error),
            }
        }
        if !has_conflict {
            return Ok(row_count);
        }
    }
}

async fn advance_fences(tables: &[TableVersion]) -> Result<()> {
    for TableVersion { table, .. } in tables {
        table.commit(erasure::advance_fence).await?;
    }
    Ok(())
}

async fn open_sinks(store: &Store, targets: &[Target]) -> Result<Vec<(Sink, std::sync::Arc<Table>)>> {
    let (store_id, mut sinks) = (TableVersion::open_records(store).await?.snapshot.id.clone(), Vec::new());
    for target in targets {
        let table = store.get_table(&target.table).await?;
        let table = table.with_context(|| format!("there is no table {} to mirror", target.table))?;
        sinks.push((Sink::new(target.clone(), table.clone(), store_id.clone()), table));
    }
    Ok(sinks)
}

/// A sink keeps the rows that retention has removed from the store, so those are deleted there by their identities.
async fn delete_expired_rows(sink: &Sink, table: &Table, identities: &Identities) -> Result<()> {
    let schema = table.load_snapshot().await?.layout.schema();
    let (name_columns, other_columns) = erasure::list_selecting_columns(table.name(), &schema);
    let names: Vec<_> = identities.spellings.iter().map(String::as_str).collect();
    let other_values = names.iter().copied().filter(|value| !erasure::is_short_number(value.as_bytes())).collect();
    let result = sink.delete_expired_rows(&Deletion { name_columns, names, other_columns, other_values }).await;
    result.with_context(|| format!("nothing was erased in the store, because the sink {} failed", sink.target))
}

/// Erases the subscriber `name` from the store and from the sinks of `targets`. If it is interrupted, running it again
/// completes it. Records that are dated after the call are new data, and are stored as usual.
pub async fn erase_subscriber(store: &Store, name: &str, targets: &[Target]) -> Result<Report> {
    let sinks = open_sinks(store, targets).await?;
    // Records that lack the name, or have it wrongly, can be told only while the subscriber's history exists.
    reconcile_records(store).await?;
    let identities = find_identities(store, name).await?;
    let mut report = Report::new(&identities);
    for (sink, table) in &sinks {
        delete_expired_rows(sink, table, &identities).await?;
    }
    let set = Tombstones::add_identities(store, &identities.spellings, time::now()).await?;
    let earlier_files = stray_files::list_files(store, &store.location.root).await?;
    // This needs the subscriber's history, which the rounds erase.
    for table in open_tables(store).await? {
        report.warnings.extend(stray_files::erase_in_quarantine(store, &table, &set, &identities.spellings).await?);
    }

    let mut clean_paths = HashSet::new();
    for round in 0.. {
        let mut tables = open_tables(store).await?;
        // The history goes last, since a second attempt finds the other identities in it.
        tables.sort_by_key(|table| (table.table.name() == session_history::TABLE, table.table.name() == RECORDS_TABLE));
        advance_fences(&tables).await?;
        let mut is_changed = false;
        for table in &tables {
            let name = table.table.name();
            let row_count = erase_in_table(store, table, &set, &mut clean_paths).await;
            let row_count = row_count
                .with_context(|| format!("cannot erase in the table {name}; run erase again to complete it"))?;
            report.add_rows(name, row_count);
            is_changed |= row_count > 0;
        }
        if !is_changed {
            break;
        }
        if round + 1 == MAX_ROUNDS {
            report.warnings.push("the subscriber still has traffic, which adds rows to the open windows".into());
            break;
        }
        tokio::time::sleep(CACHE_EXPIRY_DELAY).await;
    }

    for table in open_tables(store).await? {
        let name = table.table.name();
        stray_files::delete_stray_files(store, &table, &set, &earlier_files).await?;
        let other_count = sinks::count_other_sinks(&table.snapshot, name, targets);
        if other_count > 0 && (report.tables.contains_key(name) || !table.snapshot.expired.is_empty()) {
            report.warnings.push(format!(
                "{name} has been mirrored to {other_count} sinks that --sink does not name. `run` and `import` update \
                 theirs, except for rows that retention has removed from the store: for those, repeat erase with --sink"
            ));
        }
    }
    for (sink, _) in &sinks {
        let describe = || format!("the store is erased, but the sink {} is not; run erase again", sink.target);
        sink.resend_erased_ranges().await.with_context(describe)?;
    }
    Ok(report)
}
