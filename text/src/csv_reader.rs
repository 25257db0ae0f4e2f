//! A delimited file in memory, such as a look-up table. The first invalid row is an error.
//!
//! ```
//! use tapline_text::CsvReader;
//!
//! let mut table = CsvReader::new(b"Exported today\r\nHost Name;Service\r\nexample.com; Mail\r\n", &[&["host", "hostname"]])?;
//! let service = table.find_column(&["service"]);
//! let row = table.next_row()?.unwrap();
//! assert_eq!((row.line(), row.get(service)), (3, Some("Mail")));
//! # Ok::<(), tapline_text::TextError>(())
//! ```

use std::borrow::Cow;
use std::io::Cursor;

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::delimited::{Header, MAX_ROWS_ABOVE_HEADER, SEPARATORS, find_header_by_shape, trim_cell};

/// An error in a text file. The caller puts the file's name in front.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct TextError {
    pub line: usize,
    pub message: String,
}

/// Decodes a file in UTF-8, or in UTF-16 with a byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        let message = "this is not UTF-8 text; save the file as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")".into();
        return Err(TextError { line, message });
    }
    Ok(text)
}

fn decode_to_utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>, TextError> {
    Ok(match decode_text(bytes)? {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    })
}

/// A column's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column(usize);

/// The rows below a header, read one at a time without allocating.
pub struct CsvReader<'a> {
    reader: Reader<Cursor<Cow<'a, [u8]>>>,
    header: Header,
    cells: StringRecord,
    separator: u8,
    line_end: u8,
    /// Where the row in `cells` starts, as an offset and as a line number.
    offset: usize,
    line: usize,
}

impl<'a> CsvReader<'a> {
    /// Finds the header: the first row that has, for each item of `required`, a column with one of its names.
    /// Names match whatever their letter case, spaces and punctuation.
    pub fn new(bytes: &'a [u8], required: &[&[&str]]) -> Result<Self, TextError> {
        let text = decode_to_utf8(bytes)?;
        let header = SEPARATORS.iter().filter_map(|&separator| {
            let mut table = CsvReader::with_separator(Cow::Borrowed(&text), separator);
            table.find_header(required).then_some((table.line, separator))
        });
        let Some((_, separator)) = header.min_by_key(|&(line, _)| line) else {
            let columns: Vec<_> = required.iter().map(|names| names.join(" or ")).collect();
            let message = format!("no header row found; one row must name these columns: {}", columns.join("; "));
            return Err(TextError { line: 1, message });
        };
        let mut table = Self::with_separator(text, separator);
        table.find_header(required);
        for name in required.iter().copied().flatten() {
            table.header.check_unique(name).map_err(|error| table.get_current_row().error(error.to_string()))?;
        }
        Ok(table)
    }

    /// Finds the header of a file whose column names are not known, by the shape of its rows. Also returns the named
    /// columns.
    pub fn with_unknown_columns(bytes: &'a [u8]) -> Result<(Self, Vec<(String, Column)>), TextError> {
        let text = decode_to_utf8(bytes)?;
        let candidates = SEPARATORS.iter().rev().filter_map(|&separator| {
            let (mut table, mut rows) = (CsvReader::with_separator(Cow::Borrowed(&text), separator), Vec::new());
            while rows.len() < 2 * MAX_ROWS_ABOVE_HEADER && table.read_row() == Ok(true) {
                if let Some(cell_count) = table.count_cells() {
                    rows.push((
                        table.line,
                        table.cells.iter().take(cell_count).map(trim_cell).map(Into::into).collect(),
                    ));
                }
            }
            let (lines, rows): (Vec<_>, Vec<Vec<String>>) = rows.into_iter().unzip();
            let (index, score) = find_header_by_shape(&rows)?;
            Some((score, separator, lines[index]))
        });
        let Some((_, separator, line)) = candidates.max_by_key(|&(score, ..)| score) else {
            return Err(TextError { line: 1, message: "no header row found; one row must name the columns".into() });
        };
        let mut table = Self::with_separator(text, separator);
        while table.read_row()? && table.line < line {}
        table.header = table.cells.iter().collect();
        let names = table.cells.iter().map(trim_cell).enumerate().filter(|(_, name)| !name.is_empty());
        let columns: Vec<_> = names.map(|(index, name)| (name.to_owned(), Column(index))).collect();
        for (name, _) in &columns {
            table.header.check_unique(name).map_err(|error| table.get_current_row().error(error.to_string()))?;
        }
        Ok((table, columns))
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// The cells of the current row up to the last that has a value. `None` for an empty row, a `# comment`, or the
    /// Markdown fence around pasted text.
    fn count_cells(&self) -> Option<usize> {
        let last = (0..self.cells.len()).rfind(|&index| !self.cells[index].trim().is_empty())?;
        // A value may start with `#` too, as in `#1042,192.0.2.1`.
        let is_comment = self.cells[0].strip_prefix('#').is_some_and(|rest| last == 0 || rest.starts_with(' '));
        let is_code_fence = last == 0 && self.cells[0].starts_with("```");
        (!is_comment && !is_code_fence).then_some(last + 1)
    }

    fn with_separator(text: Cow<'a, [u8]>, separator: u8) -> Self {
        let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        let reader =
            ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(Cursor::new(text));
        Self { reader, header: Header::default(), cells: StringRecord::new(), separator, line_end, offset: 0, line: 1 }
    }

    fn find_header(&mut self, required: &[&[&str]]) -> bool {
        for _ in 0..=MAX_ROWS_ABOVE_HEADER {
            if self.read_row() != Ok(true) {
                break;
            }
            self.header = self.cells.iter().collect();
            if required.iter().all(|names| self.find_column(names).is_some()) {
                return true;
            }
        }
        false
    }

    /// The column with the first of these names that the header has.
    pub fn find_column(&self, names: &[&str]) -> Option<Column> {
        names.iter().find_map(|name| self.header.find_column(name)).map(Column)
    }

    /// The next row that is neither empty nor a `# comment`.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, TextError> {
        while self.read_row()? {
            let Some(cell_count) = self.count_cells() else { continue };
            self.header
                .check_cell_count(cell_count)
                .map_err(|error| self.get_current_row().error(error.to_string()))?;
            return Ok(Some(self.get_current_row()));
        }
        Ok(None)
    }

    fn read_row(&mut self) -> Result<bool, TextError> {
        let after_previous = self.reader.position().byte() as usize;
        if !self.reader.read_record(&mut self.cells).map_err(|error| self.get_current_row().error(error.to_string()))? {
            return Ok(false);
        }
        // The reader's own line numbers leave out blank lines and bare CRs.
        let text = self.reader.get_ref().get_ref();
        let start = after_previous + text[after_previous..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        self.line += count_byte(&text[self.offset..start], self.line_end);
        self.offset = start;

        let is_last = self.reader.position().byte() as usize == text.len();
        if is_last && self.cells.as_slice().contains(['\n', '\r']) && count_byte(&text[start..], b'"') % 2 == 1 {
            return Err(self.get_current_row().error("a quote is opened and never closed"));
        }
        Ok(true)
    }

    fn get_current_row(&self) -> Row<'_> {
        Row { cells: &self.cells, line: self.line }
    }
}

/// One row of a [`CsvReader`].
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    cells: &'a StringRecord,
    line: usize,
}

impl<'a> Row<'a> {
    /// The line that the row starts on, from 1.
    pub fn line(self) -> usize {
        self.line
    }

    /// A cell without the space around it. `None` if it is empty, or the table has no such column.
    pub fn get(self, column: impl Into<Option<Column>>) -> Option<&'a str> {
        Some(trim_cell(self.cells.get(column.into()?.0)?)).filter(|cell| !cell.is_empty())
    }

    pub fn error(self, message: impl Into<String>) -> TextError {
        TextError { line: self.line, message: message.into() }
    }
}

fn count_byte(text: &[u8], expected: u8) -> usize {
    text.iter().filter(|&&byte| byte == expected).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(usize, String)>, TextError> {
        let mut table = CsvReader::new(bytes, &[&["user_name", "account"], &["address"]])?;
        let columns = [table.find_column(&["user_name", "account"]), table.find_column(&["address"])];
        let mut rows = Vec::new();
        while let Some(row) = table.next_row()? {
            rows.push((row.line(), columns.map(|column| row.get(column).unwrap_or("-")).join(" ")));
        }
        Ok(rows)
    }

    #[test]
    fn every_dialect_gives_the_same_cells_and_line_numbers() {
        let utf16 = "\u{feff}account\taddress\r\nzoë\t1\r\n#7\t\"2\"\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        let files: [(Vec<u8>, [usize; 2]); 7] = [
            ("user_name,address\nzoë,1\n#7,2".into(), [2, 3]),
            ("\u{feff}User Name;ADDRESS;\r\n\r\nzoë;1;\r\n;;\r\n#7;2;\r\n;;\r\n".into(), [3, 5]),
            ("sep=|\nAccounts, by address\n\naddress|account\n1|zoë\n2|#7\n".into(), [5, 6]),
            ("account, address\rzoë\u{a0}, \"1\"\r\r#7, 2\r".into(), [2, 4]),
            (
                "account,note,address\nzoë,\"two\nlines\",1\n# gone, for, good, now\n#old\n#7,5\" disk,2\n".into(),
                [2, 6],
            ),
            ("\"account\",\"address\"\n\"zoë\",\"1\"\n   \n\"#7\",\"2\",,\n".into(), [2, 4]),
            (utf16.collect(), [2, 3]),
        ];
        for (bytes, [first, second]) in files {
            assert_eq!(read(&bytes), Ok(vec![(first, "zoë 1".into()), (second, "#7 2".into())]));
        }
    }

    #[test]
    fn header_with_unknown_names_is_found_by_shape() {
        for (text, expected) in [
            ("plan,price\nS,1\n", "plan price"),
            ("Tariffs, March\n\nplan,price\nS,1\nM,2\n", "plan price"),
            ("Tariffs;;\nplan;price;fee\nS;1,5;2,5\nM;2,5;\n", "plan price fee"),
            ("sep=|\nplan|note\nS|small, cheap\nM|\n", "plan note"),
            ("Exported,today\nplan,note,owner\nS,,\nM,,\nL,large,\n", "plan note owner"),
            ("plan\nS\nM, L\nXL\n", "plan"),
            ("plan,price\n", "plan price"),
            ("plan,price,fee\n,$,$\nS,1,2\nM,2,3\n", "plan price fee"),
            ("```csv\nplan\nS\n```\n", "plan"),
            ("plan,price\nS,1\nM,2,5\nL,3\n", "plan price"),
        ] {
            let (_, columns) = CsvReader::with_unknown_columns(text.as_bytes()).unwrap();
            assert_eq!(columns.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" "), expected, "{text}");
        }
        assert!(CsvReader::with_unknown_columns(b"1,2\n3,4\n").is_err());
    }

    #[test]
    fn error_names_its_line() {
        let files: [(&[u8], &str); 6] = [
            (b"", "line 1: no header row found; one row must name these columns: user_name or account; address"),
            (b"alice,1\n", "line 1: no header row"),
            (b"account,address,Address\n", "line 1: two columns are named address"),
            (b"account,address\na,1\nzo\xeb,2\n", "line 3: this is not UTF-8"),
            (b"account,address\r\na,1\r\nSmith, J,2\r\n", "line 3: the row has 3 cells and the header 2"),
            (b"account,address,note\na,1,\"open\nb,2,\n", "line 2: a quote is opened"),
        ];
        for (bytes, message) in files {
            let error = read(bytes).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
