//! Rows from vendors' files, devices and apps.
//!
//! A [`Stream`] declares the columns. One set of decoders splits bytes from any source into cells of text, which are
//! then typed and checked. Each commit includes receipts, which identify repeated input.

pub mod collector;
mod column;
mod column_builder;
mod decode;
mod definition;
pub mod directory;
mod dry_run;
mod expression;
mod extraction;
mod fold;
mod group_pattern;
mod inference;
pub mod outbox;
pub mod relay;
mod rows;
mod rules;
mod settings;
pub mod tcp;
mod value;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tapline_analytics_store::time;
use tapline_analytics_store::{Layout, Store};

use self::decode::Decoder;
pub use self::definition::Stream;
use self::inference::{Inference, MemberInference};
use self::rows::{Arrival, RowBuilder, RowOutcome};
use self::value::RejectionKind;
use crate::archive::MemberVisitor;
use crate::files::{FileReader, InputFile, RowKind, RowSink};
use crate::{ARRIVED_COLUMN, TableWriter, records};

/// A stream and the writer of its table.
#[derive(Clone)]
pub struct StreamWriter {
    pub stream: Arc<Stream>,
    pub table_writer: TableWriter,
}

impl StreamWriter {
    /// Creates the tables that are missing.
    pub async fn open(store: &Store, stream: Arc<Stream>) -> Result<Self> {
        let table_writer =
            open_table(store, &stream).await.with_context(|| format!("in the stream {}", stream.name))?;
        Ok(Self { table_writer: table_writer.with_counters(&stream.counters), stream })
    }
}

async fn open_table(store: &Store, stream: &Stream) -> Result<TableWriter> {
    if stream.table == records::TABLE {
        return records::open_writer(store).await;
    }
    if let Some(table) = store.get_table(&stream.table).await? {
        let is_stream_table = table.get_cached_snapshot().await?.layout.schema().index_of(ARRIVED_COLUMN).is_ok();
        ensure!(is_stream_table, "the table {} is not a stream's; choose another name", stream.table);
    }
    TableWriter::open(store, &stream.table, &build_layout(stream)?).await
}

fn build_layout(stream: &Stream) -> Result<Layout> {
    let get_name = |index: usize| stream.columns[index].name.as_str();
    let layout = Layout::new(&stream.schema, get_name(stream.time_index), stream.key_index.map(get_name))?;
    let addresses = stream.columns.iter().filter(|column| column.value_type == column::Type::Address);
    let layout = layout.with_address_columns(addresses.map(|column| column.name.clone()).collect());
    layout.indexed_by(&stream.index)
}

/// Reads a stream's files.
pub struct StreamFileReader(pub Arc<Stream>);

impl FileReader for StreamFileReader {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn row_kind(&self) -> RowKind {
        RowKind::Stream
    }

    fn read_file(&self, file: &InputFile, sink: &mut dyn RowSink) -> Result<()> {
        let read_input = |visit: &mut MemberVisitor<'_>| file.visit_members(visit);
        let (inference, mut member_index) = (Inference::new(&self.0, &read_input), 0);
        file.visit_members(&mut |name, input| {
            let (mut builder, arrival) = (RowBuilder::new(self.0.clone()), Arrival::Deferred(time::now()));
            let inference = MemberInference { inference: &inference, member_index };
            member_index += 1;
            sink.begin_member(name);
            let mut decoder = Decoder::new(self.0.clone()).with_file_name(name);
            let mut identity = decoder.encode_file_values();
            let prefix_length = identity.len();
            let ending = decoder.read_to_end(input, file.is_growing(name), Some(inference), &mut |row| {
                if sink.needs_flush(&builder.batch) {
                    sink.write_batch(builder.take_batch())?;
                }
                if prefix_length > 0 {
                    identity.truncate(prefix_length);
                    identity.extend_from_slice(row.raw);
                }
                if !sink.accept_row(if prefix_length > 0 { &identity } else { row.raw }, row.cells.is_ok())? {
                    return Ok(());
                }
                match (builder.add_row(row, name, arrival, Some(inference)), builder.batch.rejects.last()) {
                    (Ok(RowOutcome::Stored), _) => {}
                    (Ok(RowOutcome::Filtered), _) => sink.mark_filtered(),
                    // Without a receipt for the row, the file can be imported again with the setting.
                    (Err(RejectionKind::Ambiguous), Some(reject)) => bail!("{}", reject.format_reason()),
                    (Err(_), _) => sink.mark_rejected(),
                }
                Ok(())
            })?;
            sink.finish_member(builder.take_batch(), ending)
        })
    }
}
