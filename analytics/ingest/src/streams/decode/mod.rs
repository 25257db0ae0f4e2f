//! Incremental decoding of bytes, in chunks of any size, into rows of cells.

mod cells;
mod delimited;
mod detection;
mod json;
mod lines;
mod nmea;
mod protobuf;
#[cfg(test)]
mod tests;
mod thrift;
mod xml;

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tapline_analytics_store::time::Micros;

pub use self::cells::Cells;
use self::detection::{MAX_SAMPLE_BYTES, SampleState, detect_format};
use super::Stream;
use super::column::{Column, Type};
use super::expression::ExpressionBatch;
use super::extraction::Extractor;
use super::inference::MemberInference;
use super::settings::Format;
use super::value::Rejection;
use crate::archive::BUFFER_BYTES;
use crate::files::EndOfFile;

/// The limit of a line, a multi-line row, a message or an XML record.
pub const MAX_ROW_BYTES: usize = 64 << 10;
/// A connection's format is detected anew after each chunk, so their count bounds the work.
const MAX_SAMPLE_CHUNKS: usize = 1024;

/// Fails if input in one of `formats` cannot fill `column`.
pub fn validate_column(formats: &[Format], column: &Column) -> Result<()> {
    let is_valid_format = match column.format.as_deref() {
        Some(protobuf::ZIGZAG) => formats.contains(&Format::Protobuf) && column.value_type != Type::Time,
        other => other.is_none() || column.value_type == Type::Time,
    };
    ensure!(is_valid_format, "`format` is for a time, or is \"{}\" for a protobuf number", protobuf::ZIGZAG);
    if !column.is_in_input {
        return Ok(());
    }
    let is_known_field = formats != [Format::Nmea] || nmea::FIELDS.contains(&&*column.from);
    ensure!(is_known_field, "NMEA has only these fields: {}", nmea::FIELDS.join(", "));
    let leaves_record = column.from.starts_with('/') || column.from.contains("..");
    ensure!(!(leaves_record && formats.contains(&Format::Xml)), "in XML, `from` is a path inside the record");
    Ok(())
}

/// A row, or input that cannot be decoded as one.
pub struct DecodedRow<'a> {
    /// The first line, counted from 1. In a binary format, the number of the message.
    pub line: u64,
    pub raw: &'a [u8],
    pub cells: Result<&'a Cells, Rejection>,
}

pub type RowVisitor<'a> = dyn FnMut(DecodedRow<'_>) -> Result<()> + 'a;
/// Receives the members of a [`DecodedRow`], before extraction.
type RawVisitor<'a> = dyn FnMut(u64, &[u8], Result<&mut Cells, Rejection>) -> Result<()> + 'a;

/// Splits one format's input into rows. After an error, the rest of the input cannot be decoded.
trait FormatDecoder: Send {
    /// Calls `visit` for each row that `bytes` complete.
    fn feed(&mut self, stream: &Stream, bytes: &[u8], visit: &mut RawVisitor<'_>) -> Result<()>;

    /// Ends a file, request or message.
    fn finish(&mut self, stream: &Stream, visit: &mut RawVisitor<'_>) -> Result<()>;

    /// Returns the line and the bytes of the incomplete row, which are empty between rows.
    fn get_pending(&self) -> (u64, Vec<u8>);

    /// Returns whether the input so far stops in the middle of a row or a document.
    fn is_incomplete(&self) -> bool {
        !self.get_pending().1.is_empty()
    }

    fn set_arrival_time(&mut self, _now: Micros) {}

    fn get_separator(&self) -> Option<u8> {
        None
    }
}

fn create_format_decoder(stream: &Stream, format: Format) -> Box<dyn FormatDecoder> {
    let cells = Cells::new(stream.columns.len(), format);
    match format {
        Format::Delimited | Format::Json | Format::Nmea => Box::new(lines::LineDecoder::new(cells)),
        Format::Protobuf => Box::new(protobuf::ProtobufDecoder::new(cells)),
        Format::ThriftBinary | Format::ThriftCompact => Box::new(thrift::ThriftDecoder::new(cells)),
        Format::Xml => Box::new(xml::XmlDecoder::new(stream, cells)),
    }
}

/// Decodes one file, request or connection, and computes the columns that derive from others.
pub struct Decoder {
    stream: Arc<Stream>,
    /// `None` until one of the stream's several formats is detected.
    format: Option<(Format, Box<dyn FormatDecoder>)>,
    /// The input before that, and its chunk count.
    sample: (Vec<u8>, usize),
    extractor: Extractor,
    arrival_time: Option<Micros>,
    row_count: u64,
}

impl Decoder {
    pub fn new(stream: Arc<Stream>) -> Self {
        let mut decoder = Self {
            extractor: Extractor::new(&stream),
            stream,
            format: None,
            sample: Default::default(),
            arrival_time: None,
            row_count: 0,
        };
        if let [format] = decoder.stream.formats[..] {
            decoder.set_format(format);
        }
        decoder
    }

    /// Supplies the columns that take a part of the file's name.
    pub fn with_file_name(mut self, path: &str) -> Self {
        self.extractor.set_file_name(&self.stream, path);
        self
    }

    /// Declares that the following input was sent just before `now`.
    pub fn set_arrival_time(&mut self, now: Micros) {
        self.arrival_time = Some(now);
    }

    pub fn get_format(&self) -> Option<Format> {
        self.format.as_ref().map(|(format, _)| *format)
    }

    pub fn get_separator(&self) -> Option<u8> {
        self.format.as_ref()?.1.get_separator()
    }

    /// Returns the values from the file's name, which distinguish its rows from equal ones in another file.
    pub fn encode_file_values(&self) -> Vec<u8> {
        self.extractor.encode_file_values()
    }

    fn set_format(&mut self, format: Format) {
        self.format = Some((format, create_format_decoder(&self.stream, format)));
    }

    /// Calls `visit` for each row of a file or request. With `is_growing`, a last row without its end is left unread.
    /// `inference` resolves the ambiguous cells that SQL expressions read.
    pub fn read_to_end(
        &mut self,
        input: &mut dyn Read,
        is_growing: bool,
        inference: Option<MemberInference<'_>>,
        visit: &mut RowVisitor<'_>,
    ) -> Result<EndOfFile> {
        let mut sample = Vec::new();
        if self.format.is_none() {
            let is_short = input.take(MAX_SAMPLE_BYTES as u64).read_to_end(&mut sample)? < MAX_SAMPLE_BYTES;
            let state = match (is_short, is_growing) {
                (true, true) => SampleState::Growing,
                (true, false) => SampleState::Complete,
                (false, _) => SampleState::Full,
            };
            let Some(format) = detect_format(&self.stream, &sample, state)? else { return Ok(EndOfFile::Truncated) };
            self.set_format(format);
        }
        let (input, mut text) = (sample.chain(input), DecodeReaderBytesBuilder::new());
        text.encoding(self.stream.encoding).bom_override(true).utf8_passthru(true);
        let is_text = self.get_format().is_some_and(Format::is_text);
        let input: Box<dyn Read> = if is_text { Box::new(text.build(input)) } else { Box::new(input) };
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        while let chunk @ [_, ..] = input.fill_buf()? {
            let length = chunk.len();
            self.decode(Some(chunk), inference, visit)?;
            input.consume(length);
        }
        if is_growing && self.format.as_ref().is_some_and(|(_, decoder)| decoder.is_incomplete()) {
            return Ok(EndOfFile::Truncated);
        }
        let mut ending = EndOfFile::Complete;
        self.decode(None, inference, &mut |row| {
            ending = EndOfFile::Unterminated;
            visit(row)
        })?;
        Ok(ending)
    }

    /// Calls `visit` for each row that `bytes` complete. After an error, the rest of the input cannot be decoded.
    pub fn feed(&mut self, bytes: &[u8], visit: &mut RowVisitor<'_>) -> Result<()> {
        if self.format.is_some() {
            return self.decode(Some(bytes), None, visit);
        }
        let (sample, chunk_count) = &mut self.sample;
        sample.extend_from_slice(bytes);
        *chunk_count += 1;
        let is_full = sample.len() >= MAX_SAMPLE_BYTES || *chunk_count >= MAX_SAMPLE_CHUNKS;
        self.decode_sample(if is_full { SampleState::Full } else { SampleState::Growing }, visit)
    }

    /// Ends a file, request or message, whose last line needs no terminator.
    pub fn finish(&mut self, visit: &mut RowVisitor<'_>) -> Result<()> {
        if self.format.is_none() {
            self.decode_sample(SampleState::Complete, visit)?;
        }
        self.decode(None, None, visit)
    }

    /// Ends a connection, and rejects its incomplete row if it has one.
    pub fn reject_pending(mut self, reason: &str, visit: &mut RowVisitor<'_>) -> Result<()> {
        if self.format.is_none()
            && let Err(error) = self.decode_sample(SampleState::Full, visit)
        {
            let cells = Err(Rejection::from_unreadable(error.to_string()));
            return visit(DecodedRow { line: 1, raw: &self.sample.0, cells });
        }
        let (line, raw) = self.format.map(|(_, decoder)| decoder.get_pending()).unwrap_or_default();
        if raw.trim_ascii().is_empty() {
            return Ok(());
        }
        visit(DecodedRow { line, raw: &raw, cells: Err(Rejection::from_unreadable(reason)) })
    }

    /// Decodes the sample if its format can be detected.
    fn decode_sample(&mut self, state: SampleState, visit: &mut RowVisitor<'_>) -> Result<()> {
        let Some(format) = detect_format(&self.stream, &self.sample.0, state)? else { return Ok(()) };
        self.set_format(format);
        let (sample, _) = std::mem::take(&mut self.sample);
        self.decode(Some(&sample), None, visit)
    }

    /// `bytes` is `None` at the end of the input.
    fn decode(
        &mut self,
        bytes: Option<&[u8]>,
        inference: Option<MemberInference<'_>>,
        visit: &mut RowVisitor<'_>,
    ) -> Result<()> {
        let Some((_, decoder)) = &mut self.format else { return Ok(()) };
        self.arrival_time.into_iter().for_each(|now| decoder.set_arrival_time(now));
        let stream = &*self.stream;
        let mut batch = ExpressionBatch::new(stream, inference);
        let mut visit_raw = |line, raw: &[u8], mut cells: Result<&mut Cells, Rejection>| {
            self.row_count += 1;
            if let Ok(cells) = &mut cells {
                cells.row_number = self.row_count;
                self.extractor.apply(stream, cells);
            }
            batch.push(DecodedRow { line, raw, cells: cells.map(|cells| &*cells) }, visit)
        };
        let result = match bytes {
            Some(bytes) => decoder.feed(stream, bytes, &mut visit_raw),
            None => decoder.finish(stream, &mut visit_raw),
        };
        batch.flush(visit).and(result)
    }
}
