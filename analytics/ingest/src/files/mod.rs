//! Importing files. Of each file, only the rows that the store lacks are added.
//!
//! Receipts recognise a file that was imported before, or has grown since. A probe's records are also compared by value.
//! A stream's rows have no identity, so a file that shares rows with an imported one in any other way is refused.

mod fingerprint;
mod importer;
mod input;
mod member;
mod prefix;
mod unterminated;

use std::fmt;

use anyhow::Result;

pub use self::importer::Importer;
pub use self::input::{InputFile, compute_file_stamp, has_open_writer};
use super::{WriteBatch, set_aside};

/// Decodes one format of file.
pub trait FileReader: Send + Sync {
    /// Each name has its own receipts.
    fn name(&self) -> &str;

    fn row_kind(&self) -> RowKind;

    /// Passes each row of each member of `file` to `sink`, and writes to it the rows that it does not skip.
    fn read_file(&self, file: &InputFile, sink: &mut dyn RowSink) -> Result<()>;

    /// Converts `batch` to the rows that are committed.
    fn encode_batch(&self, batch: WriteBatch) -> Result<WriteBatch> {
        Ok(batch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowKind {
    /// A probe's records, which are identified by their values.
    Record,
    /// A stream's rows, which are identified by their position in a file.
    Stream,
    /// A stream's rows that are sent on to Kafka, and so cannot be retracted.
    Forwarded,
}

/// Receives the rows of a file.
pub trait RowSink {
    fn begin_member(&mut self, name: &str);

    /// Advances past `row`, and returns whether the reader must decode it.
    fn accept_row(&mut self, row: &[u8], is_decodable: bool) -> Result<bool>;

    /// Reports that the last accepted row was rejected.
    fn mark_rejected(&mut self) {}

    /// Reports that the rules dropped the last accepted row.
    fn mark_filtered(&mut self) {}

    /// Returns whether the reader must call [`Self::write_batch`] before the next row, given its buffered rows.
    fn needs_flush(&self, _buffered: &WriteBatch) -> bool {
        false
    }

    /// Takes all rows accepted since the last call.
    fn write_batch(&mut self, _batch: WriteBatch) -> Result<()> {
        Ok(())
    }

    /// Takes the remaining rows of the member.
    fn finish_member(&mut self, batch: WriteBatch, ending: EndOfFile) -> Result<()>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum EndOfFile {
    #[default]
    Complete,
    /// The last row was read, but has no line terminator, so it may be the prefix of a longer one.
    Unterminated,
    /// The last row is incomplete, and was not read.
    Truncated,
}

/// The row counts of one file's import.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImportSummary {
    pub added: usize,
    pub set_aside: usize,
    /// The part of `set_aside` that could not be decoded, as opposed to failing a declared check.
    pub unreadable: usize,
    /// The line and the reason of the first unreadable row.
    pub first_error: Option<String>,
    /// Rows that the rules dropped.
    pub filtered: usize,
    /// Rows of erased subscribers, which are neither stored nor set aside.
    pub erased: usize,
    /// Rows that the store already had.
    pub known: usize,
    pub ending: EndOfFile,
}

impl fmt::Display for ImportSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} rows added", self.added)?;
        if self.known > 0 {
            write!(formatter, "; {} were imported before", self.known)?;
        }
        if self.filtered > 0 {
            write!(formatter, "; {} dropped by the rules", self.filtered)?;
        }
        if self.erased > 0 {
            write!(formatter, "; {} dropped because their subscriber was erased", self.erased)?;
        }
        if self.set_aside > 0 {
            write!(formatter, "; {} set aside, see the table {}", self.set_aside, set_aside::TABLE)?;
        }
        if let Some(error) = self.first_error.as_ref().filter(|_| self.unreadable > 0) {
            write!(formatter, "; {} of those could not be read ({error})", self.unreadable)?;
        }
        if self.ending == EndOfFile::Truncated {
            write!(formatter, "; the last record is cut off, and is left for when the file has grown")?;
        }
        Ok(())
    }
}
