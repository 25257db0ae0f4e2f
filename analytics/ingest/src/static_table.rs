//! Static tables: a CSV file that replaces a whole table, which every window of a job then reads in full.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use jiff::tz::TimeZone;
use tapline_analytics_store::time::{self, TimeRange};
use tapline_analytics_store::{Layout, Snapshot, Store, Transaction, timestamp_type};
use tapline_record::{Field, Type};
use tapline_text::{CsvReader, DateOrder, DecimalMark, ParsedTime, ValueError, is_null};

use crate::row_key::compute_row_keys;

/// The table's marker, which holds a hash of its contents.
const MARKER: &str = "static";
/// The table's time column.
const LOADED_COLUMN: &str = "loaded";
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// One column of the file, as text.
struct TextColumn {
    name: String,
    cells: StringArray,
}

/// What the file as a whole shows about how its values are written.
struct Conventions<'a> {
    separator: u8,
    decimal_mark: Option<DecimalMark>,
    date_order: Option<DateOrder>,
    zone: &'a TimeZone,
    lines: &'a [usize],
}

/// Returns the value on which all of `evidence` agrees.
fn find_consensus<T: PartialEq>(mut evidence: impl Iterator<Item = T>) -> Option<T> {
    evidence.next().filter(|first| evidence.all(|other| other == *first))
}

fn to_column_name(header: &str) -> String {
    let words = header.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Whether a number's text has more meaning than its value, as a code with a leading zero or a phone number has.
fn is_code(text: &str) -> bool {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.starts_with('+') || (is_digits && text.len() > 15) || matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// Whether the last row of `columns` has numbers, and a label such as `Total` as its only other value.
fn ends_with_total(columns: &[Vec<Option<String>>]) -> bool {
    let values = columns.iter().filter_map(|cells| cells.last()?.as_deref());
    let (numbers, labels): (Vec<_>, Vec<_>) = values.partition(|text| !text.contains(char::is_alphabetic));
    let is_total = |label: &str| ["total", "totals", "grand_total", "sum"].contains(&&*to_column_name(label));
    !numbers.is_empty() && matches!(labels[..], [label] if is_total(label))
}

impl TextColumn {
    fn list_values(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().flatten().filter(|text| !is_null(text))
    }

    /// Returns `None` if a value is not of the type, and an error if one could be read in two ways.
    fn parse_cells<T, A: FromIterator<Option<T>>>(
        &self,
        lines: &[usize],
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Result<Option<A>> {
        let (mut values, mut ambiguity) = (Vec::new(), None);
        for (text, line) in self.cells.iter().zip(lines) {
            let (text, advice) = match text.filter(|text| !is_null(text)).map(|text| (text, parse(text))) {
                None => {
                    values.push(None);
                    continue;
                }
                Some((_, Ok(value))) => {
                    values.push(Some(value));
                    continue;
                }
                Some((text, Err(error @ ValueError::AmbiguousDecimalMark))) => {
                    (text, format!("{error}; write it without a thousands mark, or with another number of decimals"))
                }
                Some((text, Err(error @ ValueError::AmbiguousDateOrder))) => {
                    (text, format!("{error}; write it as 2026-03-01"))
                }
                Some(_) => return Ok(None),
            };
            ambiguity.get_or_insert_with(|| anyhow!("line {line}: {text} in the column {} {advice}", self.name));
        }
        ambiguity.map_or_else(|| Ok(Some(values.into_iter().collect())), Err)
    }

    /// Returns the column in the narrowest type that all of its values have, and whether it holds addresses.
    fn infer_type(&self, conventions: &Conventions<'_>) -> Result<(ArrayRef, bool)> {
        let (lines, as_text) = (conventions.lines, (Arc::new(self.cells.clone()) as ArrayRef, false));
        // It will be joined with that field.
        let is_text_field = Field::from_name(&self.name).is_some_and(|field| field.value_type() == Type::Text);
        if is_text_field || self.list_values().next().is_none() {
            return Ok(as_text);
        }
        let parse_address =
            |text: &str| Ok(tapline_text::parse_address(text).ok_or(ValueError::InvalidNumber)?.to_string());
        if let Some(addresses) = self.parse_cells::<_, StringArray>(lines, parse_address)? {
            return Ok((Arc::new(addresses), true));
        }
        let has_only_numbers = self.list_values().all(|text| !is_code(text));
        let column_mark =
            find_consensus(self.list_values().filter_map(DecimalMark::detect)).or(conventions.decimal_mark);
        let get_mark = |text: &str| {
            // Spreadsheets write semicolons in the locales that have a decimal comma.
            let is_point = conventions.separator != b';' && text.contains('.');
            DecimalMark::is_ambiguous(text).then(|| column_mark.or(is_point.then_some(DecimalMark::Point))).flatten()
        };
        let parse_number = |text: &str| tapline_text::parse_number(text, get_mark(text));
        if has_only_numbers && let Some(numbers) = self.parse_cells::<_, Float64Array>(lines, parse_number)? {
            let integers =
                self.parse_cells::<_, Int64Array>(lines, |text| tapline_text::parse_integer(text, get_mark(text)))?;
            return Ok((integers.map_or(Arc::new(numbers) as ArrayRef, |integers| Arc::new(integers)), false));
        }
        if let Some(flags) = self.parse_cells::<_, BooleanArray>(lines, tapline_text::parse_boolean)? {
            return Ok((Arc::new(flags), false));
        }
        let parse_time = |text: &str| {
            // Digits alone are a code, and not a Unix time.
            let text = Some(text).filter(|text| text.parse::<f64>().is_err()).ok_or(ValueError::InvalidTime)?;
            let instant = match tapline_text::parse_time(text, conventions.date_order)? {
                ParsedTime::Instant(instant) => Ok(instant),
                ParsedTime::Local(local) => conventions.zone.to_timestamp(local),
                ParsedTime::Date(date) => conventions.zone.to_timestamp(date.into()),
            };
            Ok(instant.map_err(|_| ValueError::InvalidTime)?.as_microsecond())
        };
        let times = self.parse_cells::<_, TimestampMicrosecondArray>(lines, parse_time)?;
        match times {
            Some(times) => Ok((Arc::new(times.with_data_type(timestamp_type())), false)),
            None if has_only_numbers => self.check_not_numeric(lines).map(|()| as_text),
            None => Ok(as_text),
        }
    }

    /// Fails if most values are numbers or amounts, because SQL would compare them as text.
    fn check_not_numeric(&self, lines: &[usize]) -> Result<()> {
        let is_number = |text: &str| tapline_text::parse_number(text, Some(DecimalMark::Point)).is_ok();
        let is_amount = |text: &&str| is_number(text.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}']));
        if self.list_values().filter(is_amount).count() * 2 > self.list_values().count() {
            let mut cells = self.cells.iter().zip(lines).filter_map(|(text, line)| Some((text?, line)));
            if let Some((text, line)) = cells.find(|(text, _)| !is_null(text) && !is_number(text)) {
                let name = &self.name;
                bail!(
                    "line {line}: {text:.80} in the column {name} is not a number; correct it, or pass --text-columns {name}"
                );
            }
        }
        Ok(())
    }
}

/// The rows of a CSV file.
pub struct StaticRows {
    columns: Vec<(String, ArrayRef)>,
    address_columns: Vec<String>,
}

impl StaticRows {
    /// `text_columns` are not given another type. `zone` is that of times without a UTC offset.
    pub fn parse(content: &[u8], text_columns: &[String], zone: &TimeZone) -> Result<Self> {
        let (mut reader, headers) = CsvReader::with_unknown_columns(content)?;
        let (mut cells, mut lines) = (vec![Vec::new(); headers.len()], Vec::new());
        while let Some(row) = reader.next_row()? {
            // Files that were concatenated repeat their header.
            if headers.iter().any(|(header, column)| row.get(*column) != Some(header)) {
                cells
                    .iter_mut()
                    .zip(&headers)
                    .for_each(|(cells, (_, column))| cells.push(row.get(*column).map(str::to_owned)));
                lines.push(row.line());
            }
        }
        if let Some(line) = lines.last().filter(|_| ends_with_total(&cells)) {
            bail!("line {line} is a total, which sums would count twice; remove it");
        }
        let to_column = |((header, _), cells): (&(String, _), Vec<_>)| TextColumn {
            name: to_column_name(header),
            cells: cells.into(),
        };
        let columns: Vec<_> = headers.iter().zip(cells).map(to_column).collect();
        let text_columns: Vec<_> = text_columns.iter().map(|name| to_column_name(name)).collect();
        if let Some(name) = text_columns.iter().find(|&name| columns.iter().all(|column| column.name != *name)) {
            bail!("--text-columns names {name}, which is not a column");
        }
        let list_values =
            || columns.iter().filter(|column| !text_columns.contains(&column.name)).flat_map(TextColumn::list_values);
        let conventions = Conventions {
            separator: reader.separator(),
            decimal_mark: find_consensus(list_values().filter_map(DecimalMark::detect)),
            date_order: find_consensus(list_values().filter_map(DateOrder::detect)),
            zone,
            lines: &lines,
        };
        let mut rows = Self { columns: Vec::new(), address_columns: Vec::new() };
        for (column, (header, _)) in columns.iter().zip(&headers) {
            ensure!(!["", LOADED_COLUMN].contains(&column.name.as_str()), "give the column {header:?} another name");
            let (values, is_address) = match text_columns.contains(&column.name) {
                true => (Arc::new(column.cells.clone()) as ArrayRef, false),
                false => column.infer_type(&conventions)?,
            };
            rows.address_columns.extend(is_address.then(|| column.name.clone()));
            rows.columns.push((column.name.clone(), values));
        }
        Ok(rows)
    }

    pub fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |(_, values)| values.len())
    }

    fn build_batch(&self, load_time: time::Micros) -> Result<RecordBatch> {
        let times = TimestampMicrosecondArray::from_value(load_time, self.row_count()).with_data_type(timestamp_type());
        let columns = self.columns.iter().cloned().chain([(LOADED_COLUMN.into(), Arc::new(times) as ArrayRef)]);
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
    }

    /// Replaces the table `name` in one commit. Returns false, and changes nothing, if it has these rows already.
    pub async fn replace_table(&self, store: &Store, name: &str) -> Result<bool> {
        let keys = compute_row_keys(&self.build_batch(0)?, LOADED_COLUMN)?;
        let (hash, now) = (keys.iter().fold(0_u64, |sum, key| sum.wrapping_add(key.hash)), time::now());
        let batch = self.build_batch(now)?;
        let layout =
            Layout::new(&batch.schema(), LOADED_COLUMN, None)?.with_address_columns(self.address_columns.clone());
        let table = store.get_or_create_table(name, &layout).await?;
        let snapshot = table.load_snapshot().await?;
        let stored_hash: Option<u64> = snapshot.get_marker(MARKER)?;
        let is_new = snapshot.layout.time == LOADED_COLUMN && snapshot.files.is_empty();
        ensure!(stored_hash.is_some() || is_new, "the table {name} is not a static table; choose another name");
        if stored_hash == Some(hash) && snapshot.layout == layout {
            return Ok(false);
        }
        let mut writer = table.create_writer(&layout);
        writer.push(batch).await?;
        let build = |latest: &Snapshot| {
            let mut transaction =
                Transaction { remove: latest.files.keys().cloned().collect(), ..Transaction::default() };
            transaction.layout = (latest.layout != layout).then(|| layout.clone());
            let time_ranges = latest.files.values().map(|file| file.time_range).chain([TimeRange::containing(now, 1)]);
            transaction.modified.extend(time_ranges.map(|time_range| time_range.align_to(time::MINUTE)));
            transaction.set_marker(MARKER, hash);
            Ok(transaction)
        };
        table.commit_files(writer.finish().await?.files, build).await.context("cannot replace the table").map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_of_numbers_never_becomes_text_silently() {
        let parse = |content: &str, text_columns: &[String]| {
            let rows = StaticRows::parse(content.as_bytes(), text_columns, &TimeZone::UTC);
            rows.map_or_else(|error| error.to_string(), |rows| format!("{} rows", rows.row_count()))
        };
        for (content, expected) in [
            ("plan,price\nS,1\nM,#DIV/0!\nL,3\n", "line 3: #DIV/0! in the column price is not a number"),
            ("plan,price\nS,$1.50\nM,$10\n", "line 2: $1.50 in the column price"),
            ("plan,price\n,EUR\nS,1\nM,2\n", "line 2: EUR in the column price"),
            ("plan,price\nS,1\nM,2\nTotal:,3\n", "line 4 is a total"),
            ("```\nplan,price\nS,1\nM,n/a\n```\n", "2 rows"),
            ("model,maker\n3310,a\nN95,b\nE71,c\nTotal,d\n", "4 rows"),
        ] {
            assert!(parse(content, &[]).starts_with(expected), "{content}: {}", parse(content, &[]));
        }
        assert_eq!(parse("plan,price\nS,$1.50\nM,$10\n", &["price".into()]), "2 rows");
    }
}
