//! One row's text, by column index.

use std::fmt::{Display, Write};
use std::ops::Range;

use crate::streams::settings::Format;
use crate::streams::value::Rejection;

#[derive(Clone, Debug)]
pub struct Cells {
    text: String,
    ranges: Vec<Range<usize>>,
    pub format: Format,
    /// The row's position in its input, from 1. Unlike its line, it is unique.
    pub row_number: u64,
    /// Why a derived cell could not be computed.
    pub error: Option<Rejection>,
}

impl Cells {
    pub fn new(column_count: usize, format: Format) -> Self {
        Self { text: String::new(), ranges: vec![0..0; column_count], format, row_number: 0, error: None }
    }

    #[inline]
    pub fn get(&self, column_index: usize) -> Option<&str> {
        let range = self.ranges[column_index].clone();
        (!range.is_empty()).then(|| &self.text[range])
    }

    /// Copies the `row` of cleared cells once, so that [`Self::set_range`] copies nothing.
    #[inline]
    pub fn set_row(&mut self, row: &str) {
        self.text.push_str(row);
    }

    /// Sets a cell to the trimmed `range` of the row.
    #[inline]
    pub fn set_range(&mut self, column_index: usize, mut range: Range<usize>) {
        let bytes = &self.text.as_bytes()[range.clone()];
        if ![bytes.first(), bytes.last()].into_iter().flatten().all(u8::is_ascii_graphic) {
            let text = self.text[range.clone()].trim_start();
            range.start = range.end - text.len();
            range.end = range.start + text.trim_end().len();
        }
        self.ranges[column_index] = range;
    }

    pub fn set_text(&mut self, column_index: usize, text: &str) {
        let start = self.text.len();
        self.text.push_str(text.trim());
        self.ranges[column_index] = start..self.text.len();
    }

    pub fn set_formatted(&mut self, column_index: usize, value: impl Display) {
        let start = self.text.len();
        let _ = write!(self.text, "{value}");
        self.ranges[column_index] = start..self.text.len();
    }

    /// Reduces a cell to the trimmed `range` of its text.
    pub fn select_range(&mut self, column_index: usize, range: Range<usize>) {
        let offset = self.ranges[column_index].start;
        self.set_range(column_index, offset + range.start..offset + range.end);
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.iter().all(Range::is_empty)
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.ranges.fill(0..0);
        self.error = None;
    }
}
