//! Writing rows as a table, CSV or JSON lines.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

/// A longer table is printed in parts, each with its own column widths.
const MAX_BUFFERED_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object a line
    Json,
}

pub struct RowWriter<W> {
    output: W,
    format: Format,
    /// The columns, all as text.
    text_schema: SchemaRef,
    buffered_batches: Vec<RecordBatch>,
    has_written_header: bool,
}

impl<W: Write> RowWriter<W> {
    pub fn new(output: W, format: Format, schema: &Schema) -> Self {
        let text_schema: Vec<_> =
            schema.fields().iter().map(|field| Field::new(field.name(), DataType::Utf8, true)).collect();
        Self {
            output,
            format,
            text_schema: Arc::new(Schema::new(text_schema)),
            buffered_batches: Vec::new(),
            has_written_header: false,
        }
    }

    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let escape = match self.format {
            Format::Json => return Ok(self.output.write_all(&encode_json_lines(batch)?)?),
            Format::Csv => escape_for_spreadsheet,
            Format::Table => escape_for_terminal,
        };
        let format_column = |column: &ArrayRef| -> Result<ArrayRef> {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
            let is_numeric = column.data_type().is_numeric();
            let format_cell = |row| match formatter.value(row).to_string() {
                text if is_numeric => text,
                text => escape(&text).into_owned(),
            };
            Ok(Arc::new(StringArray::from_iter_values((0..column.len()).map(format_cell))))
        };
        let columns = batch.columns().iter().map(format_column).collect::<Result<_>>()?;
        self.buffered_batches.push(RecordBatch::try_new(self.text_schema.clone(), columns)?);
        if self.buffered_batches.iter().map(RecordBatch::num_rows).sum::<usize>() >= MAX_BUFFERED_ROWS {
            self.flush_buffer()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.format != Format::Json && !(self.has_written_header && self.buffered_batches.is_empty()) {
            self.flush_buffer()?;
        }
        Ok(self.output.flush()?)
    }

    fn flush_buffer(&mut self) -> Result<()> {
        let mut batches = std::mem::take(&mut self.buffered_batches);
        if self.format == Format::Table {
            writeln!(self.output, "{}", pretty_format_batches_with_schema(self.text_schema.clone(), &batches)?)?;
        } else {
            batches.push(RecordBatch::new_empty(self.text_schema.clone()));
            let mut csv =
                datafusion::arrow::csv::WriterBuilder::new().with_header(!self.has_written_header).build(Vec::new());
            batches.iter().try_for_each(|batch| csv.write(batch))?;
            self.output.write_all(&csv.into_inner())?;
        }
        self.has_written_header = true;
        Ok(())
    }
}

pub async fn write_stream(output: impl Write, format: Format, mut batches: SendableRecordBatchStream) -> Result<()> {
    let mut writer = RowWriter::new(output, format, &batches.schema());
    while let Some(batch) = batches.try_next().await? {
        writer.write_batch(&batch)?;
    }
    writer.finish()
}

pub fn write_batch(output: impl Write, format: Format, batch: &RecordBatch) -> Result<()> {
    let mut writer = RowWriter::new(output, format, &batch.schema());
    writer.write_batch(batch)?;
    writer.finish()
}

/// Encodes each row as a JSON object on one line, with explicit nulls.
pub fn encode_json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Escapes control characters and bidirectional overrides, which a terminal would interpret.
pub fn escape_for_terminal(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() && c != '\n' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

/// Prefixes `'` to text that a spreadsheet would evaluate as a formula.
fn escape_for_spreadsheet(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{}", escape_for_terminal(text)).into() } else { escape_for_terminal(text) }
}
