//! Parsing a cell's text as a number or a time, using its file to resolve what the cell leaves ambiguous.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Timelike};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::AmbiguousOffset;
use tapline_analytics_store::time::Micros;
use tapline_text::{DateOrder, DecimalMark, ParsedTime, ValueError};

use super::Stream;
use super::column::Type;
use super::decode::Cells;
use super::fold::Occurrence;
use super::inference::MemberInference;
use super::settings::Format;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RejectionKind {
    /// The row was understood, and fails a check.
    FailedCheck,
    Unreadable,
    /// A setting would make the row readable.
    Ambiguous,
}

/// Why a row is set aside.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub kind: RejectionKind,
    pub reason: String,
}

impl Rejection {
    pub fn from_failed_check(reason: impl Into<String>) -> Self {
        Self { kind: RejectionKind::FailedCheck, reason: reason.into() }
    }

    pub fn from_unreadable(reason: impl Into<String>) -> Self {
        Self { kind: RejectionKind::Unreadable, reason: reason.into() }
    }
}

impl From<ValueError> for Rejection {
    fn from(error: ValueError) -> Self {
        let setting = match error {
            ValueError::AmbiguousDecimalMark => "the stream's `decimal`",
            ValueError::AmbiguousDateOrder => "the column's `format`",
            _ => return Self::from_unreadable(error.to_string()),
        };
        Self { kind: RejectionKind::Ambiguous, reason: format!("{error}; set {setting}") }
    }
}

/// The location of a cell.
#[derive(Clone, Copy)]
pub struct CellContext<'a> {
    pub stream: &'a Stream,
    pub column_index: usize,
    pub format: Format,
    pub row_number: u64,
    /// `None` for a connection, which cannot be read ahead.
    pub inference: Option<MemberInference<'a>>,
}

impl<'a> CellContext<'a> {
    #[inline]
    pub fn new(stream: &'a Stream, column_index: usize, cells: &Cells, inference: Option<MemberInference<'a>>) -> Self {
        Self { stream, column_index, format: cells.format, row_number: cells.row_number, inference }
    }

    /// Returns the decimal mark that applies to `text`, or `None` if `text` needs none or nothing determines it.
    #[inline]
    pub fn resolve_decimal_mark(&self, text: &str) -> Option<DecimalMark> {
        let column = &self.stream.columns[self.column_index];
        if !DecimalMark::is_ambiguous(text) {
            return None;
        }
        // A default comes from the TOML file, and not from the input.
        if column.value_type == Type::Number
            && column.default.as_deref().is_some_and(|default| std::ptr::eq(default, text))
        {
            return Some(DecimalMark::Point);
        }
        match (self.format, self.stream.decimal_mark) {
            _ if column.has_decimal_point => return Some(DecimalMark::Point),
            (Format::Delimited | Format::Xml, Some(mark)) => return Some(mark),
            (Format::Delimited | Format::Xml | Format::Json, None) => {}
            _ => return Some(DecimalMark::Point),
        }
        let conventions = self.inference.and_then(MemberInference::get_conventions);
        if let Some(evidence) = conventions.and_then(|conventions| conventions.find_decimal_mark(self.column_index)) {
            return evidence.get_value();
        }
        // Spreadsheets write semicolons in the locales that have a decimal comma.
        let has_semicolons =
            conventions.map_or(self.stream.separator, |conventions| conventions.separator) == Some(b';');
        match (column.value_type, text.contains('.')) {
            (Type::Number, true) => (!has_semicolons).then_some(DecimalMark::Point),
            (Type::Number, false) => None,
            // In an integer the mark separates thousands, unless it may precede a fraction of zeros.
            (_, true) => (!text.ends_with("000")).then_some(DecimalMark::Comma),
            (_, false) => (!has_semicolons || !text.ends_with("000")).then_some(DecimalMark::Point),
        }
    }

    pub fn parse_time(&self, text: &str) -> Result<Micros, Rejection> {
        let get_date_order = || self.inference?.get_conventions()?.get_date_order(self.column_index);
        let format = self.stream.columns[self.column_index].format.as_deref();
        let local = match parse_time_cell(text, format, get_date_order)? {
            ParsedTime::Instant(instant) => return Ok(instant.as_microsecond()),
            ParsedTime::Local(local) => local,
            // A transition at midnight moves the start of the day, and leaves the date unambiguous.
            ParsedTime::Date(date) => {
                let instant = self.stream.zone.to_timestamp(date.into()).map_err(|_| ValueError::InvalidTime)?;
                return Ok(instant.as_microsecond());
            }
        };
        let offset = match self.stream.zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { .. } => {
                return Err(Rejection::from_unreadable("is skipped by a change of the clocks"));
            }
            AmbiguousOffset::Fold { before, after } => {
                match self.inference.and_then(|inference| inference.find_occurrence(self.column_index, self.row_number))
                {
                    Some(Occurrence::First) => before,
                    Some(Occurrence::Second) => after,
                    None => {
                        return Err(Rejection::from_unreadable(
                            "is repeated by a change of the clocks, and the order of the rows does not resolve it; \
                             add its UTC offset",
                        ));
                    }
                }
            }
        };
        Ok(offset.to_timestamp(local).map_err(|_| ValueError::InvalidTime)?.as_microsecond())
    }
}

/// Parses `text` with the strftime pattern `format`, or else in any known spelling.
pub fn parse_time_cell(
    text: &str,
    format: Option<&str>,
    get_date_order: impl FnOnce() -> Option<DateOrder>,
) -> Result<ParsedTime, ValueError> {
    if let Some(format) = format {
        return parse_with_format(text, format).ok_or(ValueError::InvalidTime);
    }
    match tapline_text::parse_time(text, None) {
        Err(ValueError::AmbiguousDateOrder) => tapline_text::parse_time(text, get_date_order()),
        result => result,
    }
}

/// Stream files use chrono's dialect of strftime.
fn parse_with_format(text: &str, format: &str) -> Option<ParsedTime> {
    let mut fields = Parsed::new();
    chrono::format::parse(&mut fields, text, StrftimeItems::new(format)).ok()?;
    let has_clock = fields.hour_mod_12().is_some() || fields.minute().is_some();
    if fields.timestamp().is_none() {
        if !has_clock {
            fields.set_hour(0).ok()?;
        }
        fields.set_minute(fields.minute().unwrap_or(0).into()).ok()?;
    }
    if fields.offset().is_some() || fields.timestamp().is_some() {
        return Timestamp::from_microsecond(fields.to_datetime().ok()?.timestamp_micros())
            .ok()
            .map(ParsedTime::Instant);
    }
    let local = fields.to_naive_datetime_with_offset(0).ok()?;
    let date = Date::new(local.year().try_into().ok()?, local.month() as i8, local.day() as i8).ok()?;
    let nanosecond = local.nanosecond().min(999_999_999) as i32;
    let time = Time::new(local.hour() as i8, local.minute() as i8, local.second() as i8, nanosecond).ok()?;
    Some(if has_clock { ParsedTime::Local(DateTime::from_parts(date, time)) } else { ParsedTime::Date(date) })
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn format_may_omit_the_clock_or_the_minutes() {
        let (day, instant) = (date(2026, 4, 3), Timestamp::from_second(1_775_203_200).unwrap());
        for (text, format, expected) in [
            ("03/04/2026", "%d/%m/%Y", ParsedTime::Date(day)),
            ("2026040310", "%Y%m%d%H", ParsedTime::Local(day.at(10, 0, 0, 0))),
            ("4/3/26 10:05:06.5", "%m/%d/%y %T%.f", ParsedTime::Local(day.at(10, 5, 6, 500_000_000))),
            ("03/04/2026 10:00 +02:00", "%d/%m/%Y %H:%M %z", ParsedTime::Instant(instant)),
            ("1775203200", "%s", ParsedTime::Instant(instant)),
        ] {
            assert_eq!(parse_with_format(text, format), Some(expected), "{text}");
        }
        assert_eq!(parse_with_format("03/04/2026 10:00", "%d/%m/%Y"), None);
    }
}
