//! A probe's files: JSON lines, or length-delimited protobuf.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tapline_record::{Format, FrameStatus, detect_format, read_frame};

use super::RecordDecoder;
use super::copies::{CopyDetector, WINDOW_LENGTH};
use crate::files::{EndOfFile, FileReader, InputFile, RowKind, RowSink};

/// JSON's escapes make a record at most six times longer.
const MAX_LINE_BYTES: u64 = 8 * tapline_record::MAX_RECORD_BYTES as u64;
/// A file that begins with this many invalid lines is not a file of records.
const MAX_LEADING_REJECTS: usize = 1000;
const BUFFER_BYTES: usize = 256 << 10;

pub struct RecordFileReader;

impl FileReader for RecordFileReader {
    fn name(&self) -> &str {
        super::READER_NAME
    }

    fn row_kind(&self) -> RowKind {
        RowKind::Record
    }

    fn read_file(&self, file: &InputFile, sink: &mut dyn RowSink) -> Result<()> {
        file.visit_members(&mut |name, input| read_member(name, input, sink))
    }
}

fn read_member(name: &str, input: &mut dyn Read, sink: &mut dyn RowSink) -> Result<()> {
    sink.begin_member(name);
    let mut input: Box<dyn BufRead> = Box::new(BufReader::with_capacity(BUFFER_BYTES, input));
    let format = detect_format(input.fill_buf()?);
    if format == Format::Json {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        input = Box::new(BufReader::with_capacity(BUFFER_BYTES, text));
    }
    let (mut decoder, mut buffer, mut position, mut has_records) = (RecordDecoder::default(), Vec::new(), 0, false);
    let mut copy_detector = CopyDetector::default();
    let ending = loop {
        let status = match format {
            Format::Json => read_line(&mut *input, &mut buffer),
            Format::Protobuf => read_frame(&mut *input, &mut buffer),
        };
        match status {
            Ok(FrameStatus::Complete) => position += 1,
            Ok(FrameStatus::End) => break Ok(EndOfFile::Complete),
            Ok(FrameStatus::Truncated) => break Ok(EndOfFile::Truncated),
            Ok(FrameStatus::Malformed) => break Err(anyhow!("a record has an invalid length prefix")),
            Err(error) => break Err(error.into()),
        }
        let record = if format == Format::Json { buffer.trim_ascii() } else { &buffer };
        if record.is_empty() {
            continue;
        }
        if has_records && sink.needs_flush(&decoder.batch) {
            sink.write_batch(decoder.take_batch())?;
        }
        if !sink.accept_row(record, true)? {
            has_records = true;
        } else if decoder.add_record(format, record, name, position) {
            has_records = true;
            if copy_detector.add_record(record) {
                decoder.batch.copy_starts.push(decoder.batch.row_count.saturating_sub(WINDOW_LENGTH));
            }
            decoder.batch.may_start_copy = copy_detector.is_undecided();
        }
        if !has_records && decoder.batch.rejects.len() >= MAX_LEADING_REJECTS {
            break Ok(EndOfFile::Complete);
        }
    };
    if let Some(first) = decoder.batch.rejects.first().filter(|_| !has_records) {
        bail!(
            "it holds no record in JSON lines or protobuf (line {}: {}); for other files, name a --stream",
            first.position,
            first.reason
        );
    }
    sink.finish_member(decoder.take_batch(), *ending.as_ref().unwrap_or(&EndOfFile::Complete))?;
    ending.map(drop).with_context(|| format!("it cannot be read past record {position}"))
}

/// Replaces `line` with the next line. A last line without a terminator is truncated only if it is incomplete JSON.
fn read_line(input: &mut dyn BufRead, line: &mut Vec<u8>) -> std::io::Result<FrameStatus> {
    line.clear();
    let length = input.take(MAX_LINE_BYTES).read_until(b'\n', line)?;
    let is_incomplete = || serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err_and(|error| error.is_eof());
    Ok(if line.ends_with(b"\n") || length as u64 == MAX_LINE_BYTES {
        FrameStatus::Complete
    } else if line.trim_ascii().is_empty() {
        FrameStatus::End
    } else if is_incomplete() {
        FrameStatus::Truncated
    } else {
        FrameStatus::Complete
    })
}
