//! The probes' records, from their files and their topic.

mod columns;
mod copies;
mod file;
mod json;
mod message;
mod retired_streams;

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::{self, DataType, SchemaBuilder};
use tapline_analytics_store::time::Micros;
use tapline_analytics_store::{self as store, Layout, Store};
use tapline_record::{Field, Format, Value, decode_records, visit_protobuf_fields};

use self::columns::RecordColumns;
pub(crate) use self::columns::SCHEMA;
pub use self::file::RecordFileReader;
pub use self::message::RecordMessageHandler;
use super::session_history::SessionHistory;
use super::set_aside::Reject;
use super::{CORRECTION_KEY_COLUMN, TableWriter, WriteBatch};

pub const TABLE: &str = super::RECORDS_TABLE;
/// The name under which the receipts of the probes' files are stored.
pub(crate) const READER_NAME: &str = "(probes)";
/// The limits of one Arrow batch, which keep the builders in the CPU cache.
const MAX_BATCH_ROWS: usize = 4096;
const MAX_BATCH_INPUT_BYTES: usize = 1 << 20;
const REJECT_OVERHEAD_BYTES: usize = 512;

pub async fn open_writer(store: &Store) -> Result<TableWriter> {
    let mut schema = SchemaBuilder::from(SCHEMA.fields());
    schema.push(datatypes::Field::new(CORRECTION_KEY_COLUMN, DataType::Int64, true));
    let layout = Layout::new(&schema.finish(), Field::Time.name(), None)?
        .indexed_by(&[Field::Subscriber, Field::ClientIp].map(|field| field.name().into()))?
        .with_bloom_filters(&[Field::ClientIp, Field::UnconfirmedSubscriber].map(Field::name));
    let mut writer = TableWriter::open(store, TABLE, &layout).await?;
    writer.session_history = Some(Arc::new(SessionHistory::open(store, &writer.table).await?));
    Ok(writer)
}

/// Decodes records into a [`WriteBatch`].
#[derive(Default)]
struct RecordDecoder {
    columns: RecordColumns,
    /// The input size of the rows in `columns`, which `batch.memory_bytes` does not include yet.
    buffered_input_bytes: usize,
    batch: WriteBatch,
}

impl RecordDecoder {
    /// Adds one JSON object or one protobuf frame. Returns false if it was rejected.
    fn add_record(&mut self, format: Format, bytes: &[u8], source: &str, position: i64) -> bool {
        if let Err(reason) = self.decode_record(format, bytes) {
            self.columns.discard_row();
            self.add_reject(reason, bytes, source, position);
            return false;
        }
        self.buffered_input_bytes += bytes.len();
        if self.columns.row_count() >= MAX_BATCH_ROWS || self.buffered_input_bytes >= MAX_BATCH_INPUT_BYTES {
            self.flush_columns();
        }
        true
    }

    fn decode_record(&mut self, format: Format, bytes: &[u8]) -> Result<(), String> {
        let (columns, mut time) = (&mut self.columns, 0);
        match format {
            Format::Protobuf => {
                let set_field = |field, value| {
                    if let Value::Time(value) = value {
                        time = value.micros();
                    }
                    columns.set_field(field, value);
                };
                let message = decode_records(bytes).take_message();
                let result = message.and_then(|message| visit_protobuf_fields(message, set_field));
                result.map_err(|error| error.to_string())?;
            }
            Format::Json => {
                let text = str::from_utf8(bytes).map_err(|_| "the text is not UTF-8")?;
                let object: json::Object<'_> = serde_json::from_str(text).map_err(|error| error.to_string())?;
                let record = object.to_record().map_err(|error| error.to_string())?;
                let values = Field::ALL.iter().filter_map(|&field| Some((field, record.get(field)?)));
                values.for_each(|(field, value)| columns.set_field(field, value));
                time = record.time.micros();
            }
        }
        columns.finish_row().map_err(|field| format!("the field `{}` is too large", field.name()))?;
        self.batch.count_row(time as Micros);
        Ok(())
    }

    fn add_reject(&mut self, reason: String, data: &[u8], source: &str, position: i64) {
        self.batch.memory_bytes += data.len() + REJECT_OVERHEAD_BYTES;
        let time = json::find_time(data).map(|time| time.micros() as Micros);
        let (source, data) = (source.into(), data.into());
        self.batch.add_reject(Reject { origin: None, source, position, reason, data, is_unreadable: true }, time);
    }

    fn flush_columns(&mut self) {
        let rows = self.columns.take();
        self.batch.memory_bytes += store::get_memory_size(&rows);
        self.batch.batches.push(rows);
        self.buffered_input_bytes = 0;
    }

    fn take_batch(&mut self) -> WriteBatch {
        self.flush_columns();
        self.batch.take()
    }
}
