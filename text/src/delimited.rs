//! The dialects of delimited text, and the detection of its header.
//!
//! The header is found by its column names, which also determines the separator and skips any title above it.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

/// The separators that are detected, in order of preference.
pub const SEPARATORS: &[u8] = b",;\t|";
pub const MAX_ROWS_ABOVE_HEADER: usize = 100;

/// Returns the separator that occurs most often in `row`, for input without a header.
pub fn detect_separator(row: &str) -> u8 {
    let count_separator = |separator: &&u8| memchr::memchr_iter(**separator, row.as_bytes()).count();
    SEPARATORS.iter().rev().max_by_key(count_separator).copied().unwrap_or(b',')
}

/// Trims `cell`, and removes quotes that follow a separator and a space, which a CSV parser treats as text.
pub(crate) fn trim_cell(cell: &str) -> &str {
    cell.strip_prefix(" \"").and_then(|rest| rest.trim_end().strip_suffix('"')).unwrap_or(cell).trim()
}

/// Returns the index of the header in `rows`, which have no empty cells at their ends, and a score by which the
/// results of different separators compare.
pub(crate) fn find_header_by_shape(rows: &[Vec<String>]) -> Option<(usize, (bool, usize))> {
    let is_number = |cell: &String| cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
    let has_only_names = |row: &Vec<String>| !row.iter().any(is_number);
    // A title is narrower than the rows below it. One row that is too wide is an error in that row.
    let is_header = |index: usize| {
        let (row, below) = (&rows[index], &rows[index + 1..]);
        let wider_count = below.iter().filter(|other| other.len() > row.len()).count();
        let is_next_wider = below.first().is_some_and(|next| next.len() > row.len() && has_only_names(next));
        // A title of the header's width shows as a name above a column of numbers.
        let is_above_header = below.len() > 1
            && has_only_names(&below[0])
            // A row of units below the header has empty cells.
            && below[0].len() >= row.len()
            && below[0].iter().all(|cell| !cell.is_empty())
            && (0..below[0].len()).any(|column| {
                !crate::is_null(&below[0][column])
                    && below[1..].iter().all(|other| other.get(column).is_some_and(is_number))
            });
        let is_named = row.iter().filter(|cell| !is_number(cell)).count() * 2 > row.len();
        is_named && wider_count * 2 <= below.len() && !is_next_wider && !is_above_header
    };
    let index = (0..rows.len().min(MAX_ROWS_ABOVE_HEADER)).find(|&index| is_header(index))?;
    let fitting_count = rows[index..].iter().filter(|row| row.len() <= rows[index].len()).count();
    Some((index, (rows[index].len() > 1 && fitting_count * 2 > rows.len() - index, fitting_count)))
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("two columns are named {0}; rename one")]
    DuplicateColumn(String),
    #[error(
        "the row has {cell_count} cells and the header {column_count}; put quotes around a value that holds the separator"
    )]
    TooManyCells { cell_count: usize, column_count: usize },
}

/// The column names of a row. Names match regardless of letter case, spaces and punctuation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header(Vec<String>);

impl<'a> FromIterator<&'a str> for Header {
    fn from_iter<I: IntoIterator<Item = &'a str>>(cells: I) -> Self {
        Self(cells.into_iter().map(normalize_name).collect())
    }
}

impl Header {
    pub fn column_count(&self) -> usize {
        self.0.len()
    }

    /// Returns the index of the first column named `name`.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        let name = normalize_name(name);
        self.0.iter().position(|column| *column == name)
    }

    /// Fails if more than one column is named `name`.
    pub fn check_unique(&self, name: &str) -> Result<(), HeaderError> {
        match self.find_column(name) {
            Some(index) if self.0[index + 1..].contains(&self.0[index]) => {
                Err(HeaderError::DuplicateColumn(name.into()))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a row with `cell_count` cells, not counting empty ones at its end, is wider than the header.
    pub fn check_cell_count(&self, cell_count: usize) -> Result<(), HeaderError> {
        let column_count = self.column_count();
        if cell_count > column_count { Err(HeaderError::TooManyCells { cell_count, column_count }) } else { Ok(()) }
    }
}

fn normalize_name(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns a bit for each of up to 64 bytes of `block`, set where the byte equals `needle`. Cells are too short for a
/// call of `memchr` for each to pay off.
#[inline]
fn compute_match_mask(block: &[u8], needle: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    /// Moves bit 0 of each byte into the highest byte of the product.
    const GATHER_FACTOR: u64 = 0x0102_0408_1020_4080;
    let (words, tail) = block.as_chunks::<8>();
    let tail_mask = tail.iter().rfold(0, |mask, &byte| mask << 1 | u64::from(byte == needle));
    words.iter().rfold(tail_mask, |mask, &word| {
        let difference = u64::from_le_bytes(word) ^ u64::from_ne_bytes([needle; 8]);
        // Bit 7 is set in exactly the bytes of `difference` that are zero.
        let matches = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
        mask << 8 | (matches >> 7).wrapping_mul(GATHER_FACTOR) >> 56
    })
}

/// Splits one row at a time into cells, for input that arrives in chunks. A row without quotes is not copied.
#[derive(Debug)]
pub struct RowSplitter {
    separator: u8,
    /// Created for the first row with a quote, because building it costs as much as splitting a thousand rows.
    reader: Option<Box<Reader>>,
    /// The cells of the current row, if `has_quotes`.
    unquoted: Vec<u8>,
    has_quotes: bool,
    /// The end offset of each cell, in `unquoted` or in the row.
    cell_ends: Vec<usize>,
}

impl RowSplitter {
    pub fn new(separator: u8) -> Self {
        Self { separator, reader: None, unquoted: Vec::new(), has_quotes: false, cell_ends: Vec::new() }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    pub fn split_row(&mut self, row: &str) {
        self.has_quotes = memchr::memchr(b'"', row.as_bytes()).is_some();
        if self.has_quotes {
            self.ends_in_quotes(row.as_bytes(), false);
            return;
        }
        self.cell_ends.clear();
        for (block_index, block) in row.as_bytes().chunks(u64::BITS as usize).enumerate() {
            let mut mask = compute_match_mask(block, self.separator);
            while mask != 0 {
                self.cell_ends.push(block_index * u64::BITS as usize + mask.trailing_zeros() as usize);
                mask &= mask - 1;
            }
        }
        self.cell_ends.push(row.len());
    }

    /// Returns whether `line` ends inside a quoted cell. Overwrites the cells of the current row.
    pub fn ends_in_quotes(&mut self, line: &[u8], starts_in_quotes: bool) -> bool {
        let reader =
            self.reader.get_or_insert_with(|| Box::new(ReaderBuilder::new().delimiter(self.separator).build()));
        reader.reset();
        self.unquoted.resize(line.len() + 2, 0);
        self.cell_ends.resize(line.len() + 2, 0);
        let (mut byte_count, mut cell_count, mut is_complete) = (0, 0, false);
        let chunks = [&b"\""[..usize::from(starts_in_quotes)], line, b"\n"];
        // The reader treats empty input as the end of the file.
        for chunk in chunks.into_iter().filter(|chunk| !chunk.is_empty()) {
            let (result, _, new_bytes, new_cells) =
                reader.read_record(chunk, &mut self.unquoted[byte_count..], &mut self.cell_ends[cell_count..]);
            (byte_count, cell_count) = (byte_count + new_bytes, cell_count + new_cells);
            is_complete = result == ReadRecordResult::Record;
        }
        self.cell_ends.truncate(cell_count);
        !is_complete
    }

    pub fn cell_count(&self) -> usize {
        self.cell_ends.len()
    }

    /// Returns the trimmed cell at `index`. `row` must be the argument of the last [`Self::split_row`].
    #[inline]
    pub fn get_cell<'a>(&'a self, row: &'a str, index: usize) -> &'a str {
        match self.get_cell_range(index) {
            Some(range) => row[range].trim(),
            None => {
                let start = index.checked_sub(1).map_or(0, |previous| self.cell_ends[previous]);
                trim_cell(str::from_utf8(&self.unquoted[start..self.cell_ends[index]]).unwrap_or_default())
            }
        }
    }

    /// Returns the range of the untrimmed cell at `index` in the row, or `None` if the row has quotes.
    #[inline]
    pub fn get_cell_range(&self, index: usize) -> Option<Range<usize>> {
        let start = index.checked_sub(1).map_or(0, |previous| self.cell_ends[previous] + 1);
        (!self.has_quotes).then(|| start..self.cell_ends[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_without_quotes_is_split_at_every_separator() {
        let (mut random, mut splitter) = (fastrand::Rng::with_seed(1), RowSplitter::new(b'|'));
        for length in 0..300 {
            // `}` differs from the separator in its lowest bit, and the last byte of `¼` in its highest two.
            let row: String = (0..length).filter_map(|_| random.choice(['|', '}', 'a', '¼', '\0'])).collect();
            splitter.split_row(&row);
            let cells = (0..splitter.cell_count()).map(|index| splitter.get_cell(&row, index));
            assert!(cells.eq(row.split('|')), "{row:?}");
        }
    }
}
