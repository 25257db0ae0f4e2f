//! The table `session_history`: the `session` records, with one row for each address, under a retention of their own.
//!
//! Rows are added before their records are committed, and only if the table lacks an equal row. A crash between the two
//! commits therefore neither loses nor repeats one.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{filter_record_batch, take};
use datafusion::arrow::datatypes::{self, DataType, Schema, SchemaRef};
use datafusion::prelude::{ident, lit};
use futures::TryStreamExt;
use hashbrown::HashSet;
use tapline_analytics_store::time::{Micros, TimeRange};
use tapline_analytics_store::{Conflict, Layout, Snapshot, Store, Table, Transaction, get_memory_size};
use tapline_record::{Field, RecordType};

use crate::dedup::StoredKeys;
use crate::erasure::{self, TombstoneCache};
use crate::records;

pub const TABLE: &str = "session_history";
/// An element of `addresses`, without its port block. It is the clustering key.
pub const ADDRESS_COLUMN: &str = "address";
/// The index of that element. Each record has one row in which it is 0.
pub const ADDRESS_INDEX_COLUMN: &str = "address_index";
/// The files of `records` that end by this time have been copied. `Micros::MAX` once all have.
const BACKFILL_MARKER: &str = "copied_until";
const BLOOM_FILTER_FIELDS: [Field; 6] =
    [Field::Subscriber, Field::SessionId, Field::ClientIp, Field::Msisdn, Field::Imsi, Field::Mac];

fn list_record_columns() -> impl Iterator<Item = &'static str> {
    let fields = Field::ALL.iter().filter(|field| field.record_types().contains(RecordType::Session));
    fields.map(|field| field.name())
}

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let get_field = |name| records::SCHEMA.field_with_name(name).expect("each field is a column").clone();
    let added = [(ADDRESS_COLUMN, DataType::Utf8), (ADDRESS_INDEX_COLUMN, DataType::Int32)];
    let added = added.map(|(name, data_type)| datatypes::Field::new(name, data_type, true));
    Arc::new(Schema::new(list_record_columns().map(get_field).chain(added).collect::<Vec<_>>()))
});

/// `203.0.113.1:1024-2047` becomes `203.0.113.1`.
pub fn strip_port_block(assignment: &str) -> &str {
    assignment.rsplit_once(':').filter(|(_, ports)| ports.contains('-')).map_or(assignment, |(address, _)| address)
}

/// Returns the rows for the `session` records among `records`, if there are any.
fn build_rows(records: &RecordBatch) -> Result<Option<RecordBatch>> {
    let get_column = |name: &str| records.column_by_name(name).with_context(|| format!("the records have no {name}"));
    let is_session = eq(get_column(Field::Type.name())?, &StringArray::new_scalar(RecordType::Session.name()))?;
    if is_session.true_count() == 0 {
        return Ok(None);
    }
    let lists = get_column(Field::Addresses.name())?.as_list::<i32>();
    let (assignments, offsets) = (lists.values().as_string::<i32>(), lists.value_offsets());
    let (mut rows, mut addresses, mut address_indices) = (Vec::new(), Vec::new(), Vec::new());
    for row in is_session.values().set_indices() {
        let address_count = if lists.is_valid(row) { lists.value_length(row) } else { 0 };
        for index in 0..address_count.max(1) {
            let get_address = || strip_port_block(assignments.value((offsets[row] + index) as usize));
            rows.push(row as u32);
            addresses.push((address_count > 0).then(get_address));
            address_indices.push(index);
        }
    }
    let rows = UInt32Array::from(rows);
    let copied = list_record_columns().map(|name| Ok(take(get_column(name)?, &rows, None)?));
    let added: [ArrayRef; 2] = [Arc::new(StringArray::from(addresses)), Arc::new(Int32Array::from(address_indices))];
    Ok(Some(RecordBatch::try_new(SCHEMA.clone(), copied.chain(added.map(Ok)).collect::<Result<_>>()?)?))
}

#[derive(Debug)]
pub(crate) struct SessionHistory {
    pub table: Arc<Table>,
    stored_keys: StoredKeys,
    tombstones: TombstoneCache,
}

impl SessionHistory {
    /// Also copies the `session` records that `records` had before this table existed.
    pub async fn open(store: &Store, records: &Table) -> Result<Self> {
        let layout = Layout::new(&SCHEMA, Field::Time.name(), None)?
            .indexed_by(&[ADDRESS_COLUMN.into()])?
            .with_bloom_filters(&BLOOM_FILTER_FIELDS.map(Field::name));
        let stored_keys = StoredKeys::new([Field::Time.name(), Field::SessionId.name()]);
        let tombstones = TombstoneCache::open(store).await?;
        let history = Self { table: store.declare_table(TABLE, &layout).await?, stored_keys, tombstones };
        history.backfill(records).await.with_context(|| format!("cannot copy the session records to {TABLE}"))?;
        Ok(history)
    }

    async fn backfill(&self, records: &Table) -> Result<()> {
        let copied_until = self.table.get_cached_snapshot().await?.get_marker(BACKFILL_MARKER)?.unwrap_or(Micros::MIN);
        if copied_until == Micros::MAX {
            return Ok(());
        }
        let snapshot = records.load_snapshot().await?;
        let mut files = records.list_data_files(&snapshot, TimeRange::new(copied_until, Micros::MAX)).await?;
        files.sort_by_key(|file| file.time_range);
        if !files.is_empty() {
            tracing::info!("copying the session records of {} files to the table {TABLE}", files.len());
        }
        let (columns, mut pending, mut pending_bytes) = (list_record_columns().collect::<Vec<_>>(), Vec::new(), 0);
        let is_session = ident(Field::Type.name()).eq(lit(RecordType::Session.name()));
        for file in &files {
            let rows = records.read_file(&snapshot.layout, file)?.filter(is_session.clone())?;
            let mut batches = rows.select_columns(&columns)?.execute_stream().await?;
            while let Some(batch) = batches.try_next().await? {
                pending_bytes += get_memory_size(&batch);
                pending.push(batch);
                if pending_bytes >= self.table.get_resources().batch_bytes / 2 {
                    self.append_records(&pending, snapshot.watermark).await?;
                    self.save_backfill_progress(file.time_range.start).await?;
                    (pending, pending_bytes) = Default::default();
                }
            }
        }
        self.append_records(&pending, snapshot.watermark).await?;
        self.save_backfill_progress(Micros::MAX).await
    }

    async fn save_backfill_progress(&self, copied_until: Micros) -> Result<()> {
        let build = |latest: &Snapshot| {
            let mut transaction = Transaction::default();
            if latest.get_marker::<Micros>(BACKFILL_MARKER)? < Some(copied_until) {
                transaction.set_marker(BACKFILL_MARKER, copied_until);
            }
            Ok(transaction)
        };
        self.table.commit(build).await
    }

    /// Stores the rows for those `session` records among `records` that the table lacks.
    pub async fn append_records(&self, records: &[RecordBatch], watermark: Option<Micros>) -> Result<()> {
        let batches = records.iter().filter_map(|batch| build_rows(batch).transpose()).collect::<Result<Vec<_>>>()?;
        while !batches.is_empty() {
            match self.try_append(&batches, watermark).await {
                Err(error) if error.is::<Conflict>() => {}
                result => return result,
            }
        }
        Ok(())
    }

    async fn try_append(&self, batches: &[RecordBatch], watermark: Option<Micros>) -> Result<()> {
        let snapshot = self.table.load_snapshot().await?;
        let batches = self.tombstones.load().await?.filter_batches(TABLE, Field::Time.name(), batches)?;
        let keys = batches.iter().map(|batch| self.stored_keys.compute_keys(batch)).collect::<Result<Vec<_>>>()?;
        let stored_counts = self.stored_keys.count_copies(&self.table, &snapshot, None, keys.concat()).await?;
        let (mut writer, mut seen): (_, HashSet<_>) =
            (self.table.create_writer(&snapshot.layout), stored_counts.into_keys().collect());
        for (batch, keys) in batches.iter().zip(keys) {
            let is_new: Vec<_> = keys.into_iter().map(|(key, _)| seen.insert(key)).collect();
            writer.push(filter_record_batch(batch, &is_new.into())?).await?;
        }
        let staged = writer.finish().await?;
        let build = |latest: &Snapshot| {
            erasure::check_fence(latest, erasure::get_fence(&snapshot)?)?;
            let modified = latest.get_modified_since(snapshot.version);
            ensure!(!staged.modified.iter().any(|time_range| modified.overlaps(time_range)), Conflict);
            let watermark = watermark.filter(|_| !staged.files.is_empty());
            Ok(Transaction { modified: staged.modified.clone(), watermark, ..Transaction::default() })
        };
        self.table.commit_files(staged.files.clone(), build).await
    }
}
