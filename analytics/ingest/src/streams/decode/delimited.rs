//! Delimited text, one row at a time.

use anyhow::{Result, bail};
use tapline_text::delimited::{Header, MAX_ROWS_ABOVE_HEADER, RowSplitter, SEPARATORS, detect_separator};

use super::Cells;
use crate::streams::Stream;
use crate::streams::value::Rejection;

#[derive(Default)]
pub struct DelimitedDecoder {
    splitter: Option<RowSplitter>,
    /// For each column, the index of its cell in a row.
    cell_indices: Vec<Option<usize>>,
    /// The text of the header row, and its names.
    header: Option<(String, Header)>,
    rows_above_header: usize,
    /// The preceding lines of a possible header that has a line break in a quoted name.
    header_fragment: String,
    /// The columns that the closest candidate for the header lacks.
    missing_columns: Vec<String>,
}

impl DelimitedDecoder {
    pub fn needs_header(&self, stream: &Stream) -> bool {
        stream.has_header && self.header.is_none()
    }

    pub fn get_separator(&self) -> Option<u8> {
        self.splitter.as_ref().map(RowSplitter::separator)
    }

    /// Returns whether `row` continues on the next line. With `is_continuation`, only its last line is new.
    pub fn ends_in_quotes(&mut self, row: &[u8], is_continuation: bool) -> bool {
        let line_break = is_continuation.then(|| memchr::memrchr(b'\n', row)).flatten();
        let line = &row[line_break.map_or(0, |offset| offset + 1)..];
        match &mut self.splitter {
            Some(splitter) if memchr::memchr(b'"', line).is_some() => splitter.ends_in_quotes(line, is_continuation),
            _ => is_continuation,
        }
    }

    /// Takes `line` as the header if it names every required column, alone or with the lines before it.
    pub fn search_header(&mut self, stream: &Stream, line: &str) -> Result<()> {
        let line = line.trim_start_matches('\u{feff}');
        let joined = std::mem::take(&mut self.header_fragment) + line;
        if self.match_header(stream, line)? || (joined != line && self.match_header(stream, &joined)?) {
            return Ok(());
        }
        if joined.matches('"').count() % 2 == 1 {
            self.header_fragment = joined + "\n";
        }
        self.rows_above_header += 1;
        if self.rows_above_header > MAX_ROWS_ABOVE_HEADER { self.check_header_found() } else { Ok(()) }
    }

    fn match_header(&mut self, stream: &Stream, row: &str) -> Result<bool> {
        for &separator in stream.separator.as_ref().map_or(SEPARATORS, std::slice::from_ref) {
            let mut splitter = RowSplitter::new(separator);
            splitter.split_row(row);
            let header: Header = (0..splitter.cell_count()).map(|index| splitter.get_cell(row, index)).collect();
            let list_inputs = || stream.columns.iter().filter(|column| column.is_in_input);
            let missing =
                list_inputs().filter(|column| column.default.is_none() && header.find_column(&column.from).is_none());
            let missing: Vec<_> = missing.map(|column| column.from.clone()).collect();
            if missing.is_empty() {
                list_inputs().try_for_each(|column| header.check_unique(&column.from))?;
                let indices =
                    stream.columns.iter().map(|column| header.find_column(&column.from).filter(|_| column.is_in_input));
                self.cell_indices = indices.collect();
                (self.splitter, self.header) = (Some(splitter), Some((row.into(), header)));
                return Ok(true);
            }
            if self.missing_columns.is_empty() || missing.len() < self.missing_columns.len() {
                self.missing_columns = missing;
            }
        }
        Ok(false)
    }

    pub fn check_header_found(&self) -> Result<()> {
        if self.header.is_none() && self.rows_above_header > 0 {
            let names = self.missing_columns.join(", ");
            bail!("no header row names {names}; if there is no header, set `header = false`");
        }
        Ok(())
    }

    /// Returns false for an empty row, a comment, or a repeated header.
    pub fn decode_row(&mut self, stream: &Stream, row: &str, cells: &mut Cells) -> Result<bool, Rejection> {
        if self.header.as_ref().is_some_and(|(text, _)| text == row) {
            return Ok(false);
        }
        let is_first_row = self.splitter.is_none();
        let splitter = self.splitter.get_or_insert_with(|| {
            self.cell_indices =
                stream.columns.iter().map(|column| column.is_in_input.then(|| column.field_path[0] - 1)).collect();
            RowSplitter::new(stream.separator.unwrap_or_else(|| detect_separator(row)))
        });
        splitter.split_row(row);
        let (header, cell_count) = (self.header.as_ref().map(|(_, header)| header), splitter.cell_count());
        // A value can begin with `# ` too, so a line with the header's width or with a time is a row.
        if row.starts_with("# ") && header.is_none_or(|header| header.column_count() != cell_count) {
            let time_index = self.cell_indices[stream.time_index].filter(|&index| index < cell_count);
            let time = time_index.map_or("", |index| splitter.get_cell(row, index));
            if !time.starts_with(|first: char| first.is_ascii_digit()) {
                self.splitter.take_if(|_| is_first_row);
                return Ok(false);
            }
        }
        let Some(last_index) = (0..cell_count).rfind(|&index| !splitter.get_cell(row, index).is_empty()) else {
            return Ok(false);
        };
        if let Some(header) = header {
            header.check_cell_count(last_index + 1).map_err(|error| Rejection::from_unreadable(error.to_string()))?;
        }
        cells.set_row(row);
        for (column_index, cell_index) in self.cell_indices.iter().enumerate() {
            let Some(cell_index) = cell_index.filter(|&index| index <= last_index) else { continue };
            match splitter.get_cell_range(cell_index) {
                Some(range) => cells.set_range(column_index, range),
                None => cells.set_text(column_index, splitter.get_cell(row, cell_index)),
            }
        }
        Ok(true)
    }
}
