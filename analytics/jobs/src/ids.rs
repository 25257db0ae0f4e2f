//! Integer ids for subscribers and domains, which make exact sets small and quick to merge.
//!
//! Ids count from 0 in each local day. Only the process that writes a job's results assigns them, so executors share
//! no state. They are committed before the bitmaps that use them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, TimestampMicrosecondType, UInt32Type};
use futures::TryStreamExt;
use tapline_analytics_store::calendar::Calendar;
use tapline_analytics_store::interner::Interner;
use tapline_analytics_store::time::{Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{
    Conflict, Layout, MemoryReservation, Snapshot, Store, Table, Transaction, timestamp_type,
};
use tokio::sync::{Mutex, MutexGuard};

use crate::functions::bitmap::IdSet;
use crate::functions::summarize::{SET_COLUMNS, get_row_fields};
use crate::job::{WINDOW_START, align_to_windows, get_erasure_count};

pub const TABLE: &str = "summary_ids";
/// The columns with the name and the id for each of [`SET_COLUMNS`]. A row has one pair. A row without a name repeats
/// the highest id, so that erasing a subscriber frees none.
const COLUMNS: [[&str; 2]; 2] = [["subscriber", "subscriber_id"], ["domain", "domain_id"]];
const ROWS_PER_BATCH: usize = 65_536;

#[derive(Debug, Default)]
struct Dictionary {
    names: Interner,
    /// By the index in `names`.
    ids: Vec<u32>,
    next_id: u32,
    /// How many of `names` the table has.
    stored_count: usize,
}

impl Dictionary {
    fn get_or_assign_id(&mut self, name: &str) -> u32 {
        let index = self.names.intern(name) as usize;
        if index == self.ids.len() {
            self.ids.push(self.next_id);
            self.next_id += 1;
        }
        self.ids[index]
    }

    fn add_stored_rows(&mut self, names: &ArrayRef, ids: &ArrayRef) {
        for (name, id) in names.as_string_view().iter().zip(ids.as_primitive::<Int64Type>()) {
            let Some(id) = id.map(|id| id as u32) else { continue };
            self.next_id = self.next_id.max(id + 1);
            if name.is_some_and(|name| self.names.intern(name) as usize == self.ids.len()) {
                self.ids.push(id);
            }
        }
        self.stored_count = self.ids.len();
    }

    fn build_unstored_rows(&self, day: Micros, [name_column, id_column]: [&str; 2]) -> Result<Vec<RecordBatch>> {
        let build_batch = |start: usize| {
            let indices = start..self.ids.len().min(start + ROWS_PER_BATCH);
            let names = indices.clone().map(|index| Some(self.names.get(index as u32))).chain([None]);
            let ids = self.ids[indices.clone()].iter().copied().chain([self.next_id - 1]).map(i64::from);
            let days = TimestampMicrosecondArray::from_value(day, indices.len() + 1).with_data_type(timestamp_type());
            Ok(RecordBatch::try_from_iter([
                (WINDOW_START, Arc::new(days) as ArrayRef),
                (name_column, Arc::new(names.collect::<StringArray>())),
                (id_column, Arc::new(Int64Array::from_iter_values(ids))),
            ])?)
        };
        (self.stored_count..self.ids.len()).step_by(ROWS_PER_BATCH).map(build_batch).collect()
    }
}

/// The dictionaries of the days that the last run used.
#[derive(Debug, Default)]
struct Cache {
    /// The [`get_revision`] that they reflect.
    revision: (u64, u64),
    days: BTreeMap<Micros, [Dictionary; 2]>,
}

impl Cache {
    fn get_memory_size(&self) -> usize {
        let get_size = |dictionary: &Dictionary| dictionary.names.get_memory_size() + size_of_val(&dictionary.ids[..]);
        self.days.values().flatten().map(get_size).sum()
    }
}

/// Changes when ids are added or erased, and not when files are merged.
fn get_revision(snapshot: &Snapshot) -> Result<(u64, u64)> {
    Ok((snapshot.last_modified_version(), get_erasure_count(snapshot)?))
}

#[derive(Debug)]
pub struct IdTable {
    pub table: Arc<Table>,
    pub days: Calendar,
    cache: Mutex<Cache>,
    /// The size of `cache`.
    reservation: MemoryReservation,
}

impl IdTable {
    pub async fn open(store: &Store, days: Calendar) -> Result<Self> {
        let pairs = COLUMNS.into_iter().flat_map(|[name, id]| [(name, DataType::Utf8), (id, DataType::Int64)]);
        let columns = [(WINDOW_START, timestamp_type())].into_iter().chain(pairs);
        let fields: Vec<_> = columns.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        let table = store.declare_table(TABLE, &Layout::new(&Schema::new(fields), WINDOW_START, None)?).await?;
        Ok(Self { table, days, cache: Mutex::default(), reservation: store.resources.create_reservation(TABLE) })
    }

    /// Loads the ids of the days of `windows`.
    pub async fn create_encoder(&self, windows: &TimeRangeSet) -> Result<SummaryEncoder<'_>> {
        let (mut cache, snapshot) = (self.cache.lock().await, self.table.load_snapshot().await?);
        let (revision, days) = (get_revision(&snapshot)?, align_to_windows(&self.days, windows));
        let is_current = std::mem::replace(&mut cache.revision, revision) == revision;
        // An adjacent day stays, because runs alternate between two days around midnight.
        let is_near = |day: Micros| days.overlaps(TimeRange::new(day - 1, self.days.window(day).end + 1));
        cache.days.retain(|&day, _| is_current && is_near(day));

        let mut time = Micros::MIN;
        while let Some(day) = days.first_after(time) {
            time = self.days.window(day).end;
            if cache.days.contains_key(&day) {
                continue;
            }
            let (mut dictionaries, rows) = (<[Dictionary; 2]>::default(), TimeRange::containing(day, 1));
            if snapshot.files_in(rows).next().is_some() {
                let rows = self.table.read_range(&snapshot, rows)?.select_columns(COLUMNS.as_flattened())?;
                let mut batches = rows.execute_stream().await?;
                while let Some(batch) = batches.try_next().await? {
                    for (dictionary, columns) in dictionaries.iter_mut().zip(batch.columns().chunks(2)) {
                        dictionary.add_stored_rows(&columns[0], &columns[1]);
                    }
                }
            }
            cache.days.insert(day, dictionaries);
        }
        self.reservation.resize(cache.get_memory_size());
        Ok(SummaryEncoder { ids: self, cache, snapshot })
    }

    pub async fn expire(&self, snapshot: &Snapshot, cutoff: Micros) -> Result<()> {
        let mut cache = self.cache.lock().await;
        // A run since `snapshot` may have written bitmaps with these ids. They expire first, in the next round.
        if get_revision(&*self.table.get_cached_snapshot().await?)? == get_revision(snapshot)? {
            cache.days.retain(|&day, _| day >= cutoff);
            self.reservation.resize(cache.get_memory_size());
            self.table.expire(snapshot, cutoff).await?;
        }
        Ok(())
    }
}

/// Turns results of `summarize` into rows with bitmaps.
pub struct SummaryEncoder<'a> {
    ids: &'a IdTable,
    cache: MutexGuard<'a, Cache>,
    snapshot: Arc<Snapshot>,
}

impl SummaryEncoder<'_> {
    /// The columns that [`Self::encode`] returns for rows of `schema`, if one of its columns is a result of `summarize`.
    pub fn get_encoded_schema(schema: &Schema) -> Option<Schema> {
        let index = schema.fields().iter().position(|field| get_row_fields(field.data_type()).is_some())?;
        let mut fields = schema.fields().to_vec();
        let row_fields = get_row_fields(schema.field(index).data_type())?.iter().map(|field| {
            let is_set = SET_COLUMNS.contains(&field.name().as_str());
            if is_set { Arc::new(Field::new(field.name(), DataType::Binary, true)) } else { field.clone() }
        });
        fields.splice(index..=index, row_fields);
        Some(Schema::new(fields))
    }

    /// Replaces each row of `batch` with the rows of its parts, repeating its other columns.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let is_summary = |column: &ArrayRef| get_row_fields(column.data_type()).is_some();
        let summaries = batch.columns().iter().find(|column| is_summary(column)).context("no column is a summary")?;
        let (summaries, windows) =
            (summaries.as_list::<i32>(), batch[WINDOW_START].as_primitive::<TimestampMicrosecondType>());
        let parts = summaries.values().as_struct();
        let row_lists = parts.column(SET_COLUMNS.len()).as_list::<i32>();
        let rows = row_lists.values().as_struct();
        let get_range = |offsets: &[i32], index: usize| offsets[index] as usize..offsets[index + 1] as usize;

        let (mut bitmaps, mut parent_rows) = ([BinaryBuilder::new(), BinaryBuilder::new()], Vec::new());
        let (mut set, mut encoded) = (IdSet::default(), Vec::new());
        for (parent_row, &window_start) in windows.values().iter().enumerate() {
            let day = self.ids.days.window(window_start).start;
            let dictionaries = self.cache.days.get_mut(&day).context("a summary is outside of the run's windows")?;
            for part in get_range(summaries.value_offsets(), parent_row) {
                let part_rows = get_range(row_lists.value_offsets(), part);
                parent_rows.extend(part_rows.clone().map(|_| parent_row as u32));
                for (index, dictionary) in dictionaries.iter_mut().enumerate() {
                    let names = parts.column(index).as_list::<i32>().value(part);
                    let names = names.as_string::<i64>().iter().flatten();
                    let ids: Vec<_> = names.map(|name| dictionary.get_or_assign_id(name)).collect();
                    let lists = rows[SET_COLUMNS[index]].as_list::<i32>();
                    let name_indices = lists.values().as_primitive::<UInt32Type>().values();
                    for row in part_rows.clone() {
                        let names = &name_indices[get_range(lists.value_offsets(), row)];
                        set.pending_ids.extend(names.iter().map(|&name| ids[name as usize]));
                        set.drain_encoded(&mut encoded)?;
                        bitmaps[index].append_value(&encoded);
                    }
                }
            }
        }

        self.ids.reservation.resize(self.cache.get_memory_size());

        let first_row = row_lists.value_offsets()[summaries.value_offsets()[0] as usize] as usize;
        let (rows, parent_rows) = (rows.slice(first_row, parent_rows.len()), UInt32Array::from(parent_rows));
        let mut columns = Vec::new();
        for column in batch.columns() {
            if is_summary(column) {
                columns.extend_from_slice(&rows.columns()[..rows.num_columns() - SET_COLUMNS.len()]);
                columns.extend(bitmaps.iter_mut().map(|bitmaps| Arc::new(bitmaps.finish()) as ArrayRef));
            } else {
                columns.push(take(column, &parent_rows, None)?);
            }
        }
        let schema = Self::get_encoded_schema(batch.schema_ref()).context("no column is a summary")?;
        Ok(RecordBatch::try_new(Arc::new(schema), columns)?)
    }

    /// Stores the ids that are new.
    pub async fn commit(mut self) -> Result<()> {
        let (table, revision) = (&self.ids.table, self.cache.revision);
        let mut writer = table.create_writer(&self.snapshot.layout);
        for (&day, dictionaries) in &self.cache.days {
            for (dictionary, columns) in dictionaries.iter().zip(COLUMNS) {
                for batch in dictionary.build_unstored_rows(day, columns)? {
                    writer.push(batch).await?;
                }
            }
        }
        let (staged, mut version) = (writer.finish().await?, revision.0);
        let build = |newest: &Snapshot| {
            ensure!(get_revision(newest)? == revision, Conflict);
            version = if staged.files.is_empty() { revision.0 } else { newest.version + 1 };
            Ok(Transaction { modified: staged.modified.clone(), ..Transaction::default() })
        };
        table.commit_files(staged.files.clone(), build).await?;
        self.cache.revision.0 = version;
        self.cache.days.values_mut().flatten().for_each(|dictionary| dictionary.stored_count = dictionary.ids.len());
        Ok(())
    }
}
