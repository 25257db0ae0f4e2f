//! Data files that are in no table: replaced ones, those of crashed writers, and those in `_damaged/`.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::file::reader::ChunkReader;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, GetResult, ObjectStoreExt};
use tapline_analytics_ingest::erasure::{IdentitySet, Relation};
use tapline_analytics_ingest::{RECORDS_TABLE, session_history};
use tapline_analytics_store::Store;
use tapline_analytics_store::time::{self, HOUR, Micros, TimeRange};
use tapline_record::Field;

use super::lines::list_address_items;
use crate::columns::{TableVersion, TextColumn};
use crate::history::HistorySource;

const QUARANTINE_DIRECTORY: &str = "_damaged";
/// A compaction commits its file far sooner than this. It is the one writer that no fence stops.
const MAX_STAGING_TIME: Micros = HOUR;

/// The time at which each file was written.
pub type FileListing = HashMap<Path, Micros>;
type AddressRanges = Vec<RangeInclusive<IpAddr>>;

pub async fn list_files(store: &Store, directory: &Path) -> Result<FileListing> {
    let files = store.location.objects.list(Some(directory));
    Ok(files.map_ok(|file| (file.location, file.last_modified.timestamp_micros())).try_collect().await?)
}

fn is_data_file(path: &Path) -> bool {
    path.as_ref().ends_with(".parquet") || path.filename().is_some_and(|name| name.starts_with(".tmp"))
}

/// Returns `None` if another process has deleted the file.
async fn fetch_file(store: &Store, path: &Path) -> Result<Option<GetResult>> {
    match store.location.objects.get(path).await {
        Err(Error::NotFound { .. }) => Ok(None),
        response => Ok(Some(response?)),
    }
}

async fn delete_file(store: &Store, path: &Path) -> Result<()> {
    match store.location.objects.delete(path).await {
        Err(Error::NotFound { .. }) => Ok(()),
        result => Ok(result?),
    }
}

/// Calls `visit` for each batch of a Parquet file.
fn visit_batches(content: impl ChunkReader + 'static, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    ParquetRecordBatchReaderBuilder::try_new(content)?.build()?.try_for_each(|batch| visit(batch?))
}

/// Returns whether a Parquet file of `table` has an identity of `set`. Fails if it cannot be read.
fn search_file(content: impl ChunkReader + 'static, table: &TableVersion, set: &IdentitySet) -> Result<bool> {
    let mut has_identity = false;
    visit_batches(content, |batch| {
        let relations = set.classify_rows(table.table.name(), &table.snapshot.layout.time, &batch)?;
        has_identity |= relations.iter().any(|&relation| relation != Relation::None);
        Ok(())
    })?;
    Ok(has_identity)
}

/// Returns the addresses that the sessions of the subscriber with `names` have had.
async fn list_assigned_addresses(store: &Store, names: &BTreeSet<String>) -> Result<AddressRanges> {
    let items = list_address_items(&HistorySource::open(store).await?, names).await?;
    let addresses: BTreeSet<_> = items.iter().map(|item| session_history::strip_port_block(item)).collect();
    Ok(addresses.into_iter().filter_map(tapline_text::parse_address_range).collect())
}

/// Removes the records without a subscriber and have one of `addresses`, or any address if that is `None`.
fn remove_unattributed_traffic(batch: &RecordBatch, addresses: Option<&AddressRanges>) -> Result<RecordBatch> {
    let read_columns =
        |[first, second]: [Field; 2]| anyhow::Ok([TextColumn::new(batch, first)?, TextColumn::new(batch, second)?]);
    let names = read_columns([Field::Subscriber, Field::UnconfirmedSubscriber])?;
    let endpoints = read_columns([Field::ClientIp, Field::ServerIp])?;
    let foreign_flags = batch.column_by_name(Field::ForeignAddresses.name()).and_then(|flags| flags.as_boolean_opt());
    let is_selected = |address: IpAddr| addresses.is_none_or(|ranges| ranges.iter().any(|it| it.contains(&address)));
    let is_kept = |row| {
        let mut row_addresses = endpoints.iter().filter_map(|column| tapline_text::parse_address(column.get(row)?));
        let is_foreign = foreign_flags.is_some_and(|flags| flags.is_valid(row) && flags.value(row));
        Some(names.iter().any(|column| column.get(row).is_some()) || is_foreign || !row_addresses.any(is_selected))
    };
    Ok(filter_record_batch(batch, &(0..batch.num_rows()).map(is_kept).collect())?)
}

/// Rewrites the files in the `_damaged/` of `table` without the identities of `set`. Deletes those that cannot be read,
/// and returns a warning for each.
///
/// Reconciliation does not reach these files. So their records without a subscriber are removed if they have an address
/// that the session history gives to one of `names` or, since that history may have expired, if the file has an identity.
pub async fn erase_in_quarantine(
    store: &Store,
    table: &TableVersion,
    set: &IdentitySet,
    names: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let (name, mut warnings) = (table.table.name(), Vec::new());
    let files = list_files(store, &store.location.resolve_path(&format!("{name}/{QUARANTINE_DIRECTORY}"))).await?;
    let has_traffic = name == RECORDS_TABLE && !files.is_empty();
    let addresses = if has_traffic { list_assigned_addresses(store, names).await? } else { Vec::new() };
    for path in files.keys().filter(|path| is_data_file(path)) {
        let Some(file) = fetch_file(store, path).await? else { continue };
        let (content, mut writer) = (file.bytes().await?, None);
        match search_file(content.clone(), table, set) {
            // Damage can hide an identity in a part that no reader decodes, so the file is encoded again in any case.
            Ok(has_identity) => visit_batches(content, |batch| {
                let mut batch = set.remove_identities(name, &table.snapshot.layout.time, &batch)?;
                if has_traffic {
                    batch = remove_unattributed_traffic(&batch, (!has_identity).then_some(&addresses))?;
                }
                let create_writer = || ArrowWriter::try_new(Vec::new(), batch.schema(), None);
                let current = writer.take().map_or_else(create_writer, Ok)?;
                Ok(writer.insert(current).write(&batch)?)
            })?,
            Err(_) => warnings.push(format!("deleted /{path}, which is too damaged to be searched")),
        }
        match writer {
            Some(writer) => _ = store.location.objects.put(path, writer.into_inner()?.into()).await?,
            None => delete_file(store, path).await?,
        }
    }
    Ok(warnings)
}

/// Deletes the replaced and uncommitted files of `table` that have an identity of `set`, or that cannot be read.
///
/// `earlier_files` were listed after reconciliation and before the fences advanced. Any other file that no commit has
/// named may be about to be committed. An earlier file of `records` is deleted whatever it has, because reconciliation
/// may have found the subscriber in its rows without a subscriber or somebody else.
pub async fn delete_stray_files(
    store: &Store,
    table: &TableVersion,
    set: &IdentitySet,
    earlier_files: &FileListing,
) -> Result<()> {
    let directory = store.location.resolve_path(table.table.name());
    let (files, snapshot) = (list_files(store, &directory).await?, table.table.load_snapshot().await?);
    let live_files = table.table.list_data_files(&snapshot, TimeRange::ALL).await?;
    let live_paths: BTreeSet<_> = live_files.iter().map(|file| file.path.as_str()).collect();
    for (path, &write_time) in files.iter().filter(|(path, _)| is_data_file(path)) {
        let relative_path = &path.as_ref()[directory.as_ref().len() + 1..];
        let (is_earlier, is_replaced) =
            (earlier_files.contains_key(path), snapshot.removed.contains_key(relative_path));
        if relative_path.starts_with('_') || live_paths.contains(relative_path) || !(is_earlier || is_replaced) {
            continue;
        }
        let is_abandoned = is_replaced || write_time < time::now() - MAX_STAGING_TIME;
        if !(table.table.name() == RECORDS_TABLE && is_earlier && is_abandoned) {
            let Some(file) = fetch_file(store, path).await? else { continue };
            if matches!(search_file(file.bytes().await?, table, set), Ok(false)) {
                continue;
            }
        }
        delete_file(store, path).await?;
    }
    Ok(())
}
