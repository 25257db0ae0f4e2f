//! The formats that have a row on each line: delimited text, JSON and NMEA.

use anyhow::Result;
use tapline_analytics_store::time::Micros;

use super::delimited::DelimitedDecoder;
use super::nmea::NmeaDecoder;
use super::{Cells, FormatDecoder, MAX_ROW_BYTES, RawVisitor, json};
use crate::streams::Stream;
use crate::streams::settings::Format;
use crate::streams::value::Rejection;

const MAX_ROW_LINES: u64 = 64;
const UNCLOSED_QUOTE: &str = "a quote is opened and never closed";

pub struct LineDecoder {
    delimited: DelimitedDecoder,
    nmea: NmeaDecoder,
    cells: Cells,
    /// The incomplete row, which starts on `first_line`.
    pending: Vec<u8>,
    first_line: u64,
    line_count: u64,
    follows_carriage_return: bool,
    is_too_long: bool,
}

impl FormatDecoder for LineDecoder {
    fn feed(&mut self, stream: &Stream, bytes: &[u8], visit: &mut RawVisitor<'_>) -> Result<()> {
        // A line within this prefix is decoded in place, unless it may continue a row or open a quote.
        let text = str::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |it| it.valid()));
        let may_open_quotes = self.cells.format == Format::Delimited && memchr::memchr(b'"', bytes).is_some();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let is_whole_row = self.pending.is_empty() && !may_open_quotes && end - start <= MAX_ROW_BYTES;
            match text.get(start..end).filter(|_| is_whole_row) {
                _ if self.follows_carriage_return && end == start && bytes[end] == b'\n' => {}
                Some(line) => {
                    self.line_count += 1;
                    let result = self.decode_row(stream, line.as_bytes(), Some(line), visit);
                    // A connection sets aside the row that fails it.
                    result.inspect_err(|_| self.append_pending(line.as_bytes()))?;
                }
                None => {
                    self.append_pending(&bytes[start..end]);
                    self.end_line(stream, false, visit)?;
                }
            }
            (self.follows_carriage_return, start) = (bytes[end] == b'\r', end + 1);
        }
        self.follows_carriage_return &= start == bytes.len();
        self.append_pending(&bytes[start..]);
        Ok(())
    }

    fn finish(&mut self, stream: &Stream, visit: &mut RawVisitor<'_>) -> Result<()> {
        self.end_line(stream, true, visit)?;
        self.delimited.check_header_found()
    }

    fn get_pending(&self) -> (u64, Vec<u8>) {
        (self.first_line, self.pending.clone())
    }

    fn set_arrival_time(&mut self, now: Micros) {
        self.nmea.arrival_time = Some(now);
    }

    fn get_separator(&self) -> Option<u8> {
        self.delimited.get_separator()
    }
}

impl LineDecoder {
    pub fn new(cells: Cells) -> Self {
        Self {
            cells,
            delimited: DelimitedDecoder::default(),
            nmea: NmeaDecoder::default(),
            pending: Vec::new(),
            first_line: 1,
            line_count: 0,
            follows_carriage_return: false,
            is_too_long: false,
        }
    }

    fn append_pending(&mut self, bytes: &[u8]) {
        let capacity = MAX_ROW_BYTES - self.pending.len();
        self.is_too_long |= bytes.len() > capacity;
        self.pending.extend_from_slice(&bytes[..bytes.len().min(capacity)]);
    }

    fn end_line(&mut self, stream: &Stream, is_last: bool, visit: &mut RawVisitor<'_>) -> Result<()> {
        self.line_count += 1;
        let is_delimited = self.cells.format == Format::Delimited;
        let is_in_quotes =
            is_delimited && self.delimited.ends_in_quotes(&self.pending, self.line_count > self.first_line);
        if is_in_quotes && !self.is_too_long {
            if !is_last && self.line_count - self.first_line < MAX_ROW_LINES {
                self.append_pending(b"\n");
                return Ok(());
            }
            // Only the line with the stray quote is rejected. The lines that it seemed to enclose are decoded again.
            if let Some(end) = memchr::memchr(b'\n', &self.pending) {
                let remainder = self.pending.split_off(end);
                visit(self.first_line, &self.pending, Err(Rejection::from_unreadable(UNCLOSED_QUOTE)))?;
                self.pending.clear();
                (self.line_count, self.first_line) = (self.first_line, self.first_line + 1);
                self.follows_carriage_return = false;
                self.feed(stream, &remainder[1..], visit)?;
                return self.end_line(stream, is_last, visit);
            }
        }
        let mut row = std::mem::take(&mut self.pending);
        if is_in_quotes || self.is_too_long {
            let too_long = || format!("the line is longer than {} KiB", MAX_ROW_BYTES >> 10);
            let reason = if is_in_quotes { UNCLOSED_QUOTE.into() } else { too_long() };
            visit(self.first_line, &row, Err(Rejection::from_unreadable(reason)))?;
            (self.first_line, self.is_too_long) = (self.line_count + 1, false);
        } else {
            let result = self.decode_row(stream, &row, str::from_utf8(&row).ok(), visit);
            result.inspect_err(|_| self.append_pending(&row))?;
        }
        row.clear();
        self.pending = row;
        Ok(())
    }

    /// Decodes the row that ends on the last line. `text` is `raw`, if that is UTF-8.
    fn decode_row(
        &mut self,
        stream: &Stream,
        raw: &[u8],
        text: Option<&str>,
        visit: &mut RawVisitor<'_>,
    ) -> Result<()> {
        self.cells.clear();
        let (is_delimited, cells) = (self.cells.format == Format::Delimited, &mut self.cells);
        let is_row = match text.map(|line| line.trim_start_matches('\u{feff}')) {
            // Some Windows tools end a file with Ctrl-Z.
            Some(line) if matches!(line.trim_ascii(), "" | "\x1a") => Ok(false),
            _ if is_delimited && self.delimited.needs_header(stream) => {
                self.delimited.search_header(stream, &String::from_utf8_lossy(raw))?;
                Ok(false)
            }
            None => Err(Rejection::from_unreadable(
                "the text is not UTF-8; for files and requests, set the stream's `encoding`",
            )),
            Some(line) if is_delimited => self.delimited.decode_row(stream, line, cells),
            Some(line) if cells.format == Format::Nmea => self.nmea.decode_line(stream, line, cells),
            Some(line) => json::decode_line(stream, line, cells).map(|()| true).map_err(Rejection::from_unreadable),
        };
        match is_row {
            Ok(false) => {}
            Ok(true) => visit(self.first_line, raw, Ok(cells))?,
            Err(rejection) => visit(self.first_line, raw, Err(rejection))?,
        }
        self.first_line = self.line_count + 1;
        Ok(())
    }
}
