//! Finding identities in the rows of any table, given only their keyed digests.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StringArray};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{self, DataType, Schema};
use hashbrown::HashMap;
use siphasher::sip::SipHasher13;
use tapline_analytics_store::time::{self, Micros};
use tapline_record::{Field, Privacy};

use crate::row_key::{get_times, preserve_row_keys};
use crate::{MAX_CLOCK_SKEW, RECORDS_TABLE, hash_bytes, receipts, set_aside};

/// Takes the place of an identity in a row that is kept.
pub const REDACTION: &str = "[erased]";
/// Tables whose rows are needed although they name the subscriber.
const REDACTED_TABLES: [&str; 2] = ["access_audit", receipts::TABLE];
/// A column of a job or a stream with one of these in its name is taken to hold identities.
const IDENTITY_WORDS: [&str; 8] = ["subscriber", "account", "customer", "user_", "username", "msisdn", "imsi", "phone"];
/// The column that says what the column `value` of a statistics table holds.
const DIMENSION_COLUMN: &str = "dimension";
const MIN_DISTINCTIVE_DIGITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    None,
    /// The row is about another subscriber or subject, and has an identity in it.
    Mention,
    Subject,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    /// Says whose row it is.
    Name,
    Identifier,
    /// Text from the wire, in which an ordinary word is not a name.
    WireText,
    /// Input that could not be parsed, which is about whoever it mentions.
    RawInput,
    Other,
}

fn get_role(table: &str, field: &datatypes::Field) -> Option<Role> {
    let name = field.name().as_str();
    let role = match Field::from_name(name).map(|field| (field, field.privacy())) {
        _ if table == set_aside::TABLE && ["text", "bytes", "reason"].contains(&name) => Role::RawInput,
        Some((Field::Subscriber | Field::UnconfirmedSubscriber, _)) => Role::Name,
        Some((_, Privacy::Identifier)) => Role::Identifier,
        Some((_, Privacy::FreeText)) => Role::WireText,
        // A stream or a job can use the name of a record's field for something else.
        Some(_) if table == RECORDS_TABLE => return None,
        Some(_) => Role::WireText,
        None if IDENTITY_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with('s') => Role::Identifier,
        None => Role::Other,
    };
    let is_supported = match field.data_type() {
        DataType::Binary | DataType::BinaryView => role == Role::RawInput,
        DataType::Int32 | DataType::Int64 => matches!(role, Role::Name | Role::Identifier),
        DataType::List(item) => item.data_type().is_string(),
        other => other.is_string(),
    };
    is_supported.then_some(role)
}

/// Whether a column of `table` can hold an identity.
pub fn is_examined(table: &str, field: &datatypes::Field) -> bool {
    get_role(table, field).is_some()
}

/// The text columns that say whose row it is, and those that do so in a row where the first are null.
pub fn list_selecting_columns(table: &str, schema: &Schema) -> (Vec<String>, Vec<String>) {
    let list_columns = |roles: &[Role]| {
        let fields =
            schema.fields().iter().filter(|field| field.data_type().is_string() && !REDACTED_TABLES.contains(&table));
        let fields = fields.filter(|field| get_role(table, field).is_some_and(|role| roles.contains(&role)));
        fields.map(|field| field.name().clone()).collect()
    };
    let has_dimensions = schema.index_of(DIMENSION_COLUMN).is_ok();
    (
        list_columns(&[Role::Name]),
        list_columns(if has_dimensions { &[Role::Identifier] } else { &[Role::Identifier, Role::Other] }),
    )
}

fn is_number(text: &[u8]) -> bool {
    text.strip_prefix(b"+").unwrap_or(text).iter().all(u8::is_ascii_digit)
}

/// Such a name is also a port, a count or a status, so it is recognised only where an identity is expected.
pub fn is_short_number(text: &[u8]) -> bool {
    text.len() < MIN_DISTINCTIVE_DIGITS && is_number(text)
}

/// Whether `text[range]` is an identity in its own right, and not a part of a longer name or an ordinary word.
fn is_standalone(text: &[u8], range: Range<usize>, role: Role) -> bool {
    let (before, found, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    let is_joined = |mark: Option<&u8>, next: Option<&u8>| {
        mark.is_some_and(|mark| b"._-@".contains(mark)) && next.is_some_and(is_word_byte)
    };
    if is_short_number(found) {
        return role != Role::WireText && before.ends_with(b"\"") && after.starts_with(b"\"");
    }
    let is_distinctive =
        found.len() >= MIN_DISTINCTIVE_DIGITS && found.iter().any(|&byte| byte.is_ascii_digit() || byte == b'@');
    is_number(found)
        || ((is_distinctive || role != Role::WireText)
            && !is_joined(before.last(), before.iter().nth_back(1))
            && !is_joined(after.first(), after.get(1)))
}

/// A column's values as bytes. A list has several in a row.
struct Cells {
    values: ArrayRef,
    lists: Option<ListArray>,
}

impl Cells {
    fn new(column: &ArrayRef) -> Result<Self> {
        let lists = column.as_list_opt::<i32>().cloned();
        let mut values = lists.as_ref().map_or(column, ListArray::values).clone();
        if values.data_type().is_integer() {
            values = cast(&values, &DataType::Utf8View)?;
        }
        Ok(Self { values: cast(&values, &DataType::BinaryView)?, lists })
    }

    fn get_indices(&self, row: usize) -> Range<usize> {
        self.lists
            .as_ref()
            .map_or(row..row + 1, |lists| lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize)
    }

    fn get_value(&self, index: usize) -> Option<&[u8]> {
        self.values.is_valid(index).then(|| self.values.as_binary_view().value(index))
    }
}

/// Identities, each with the time up to which it selects rows.
#[derive(Debug)]
pub struct IdentitySet {
    hasher: SipHasher13,
    cutoffs: HashMap<u64, Micros>,
    max_cutoff: Micros,
    /// The distinct lengths of the identities, in descending order.
    lengths: Vec<usize>,
}

impl IdentitySet {
    /// Digests are comparable between sets with the same `salt`.
    pub fn new(salt: &str, identities: &BTreeSet<String>, cutoff: Micros) -> Self {
        let hasher = SipHasher13::new_with_keys(hash_bytes(salt.as_bytes()).cast_unsigned(), 0);
        let mut set = Self { hasher, cutoffs: HashMap::new(), max_cutoff: Micros::MIN, lengths: Vec::new() };
        for identity in identities {
            set.insert_digest(set.compute_digest(identity.as_bytes()), identity.len(), cutoff);
        }
        set
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cutoffs.is_empty()
    }

    pub(super) fn compute_digest(&self, identity: &[u8]) -> u64 {
        self.hasher.hash(identity)
    }

    pub(super) fn insert_digest(&mut self, digest: u64, length: usize, cutoff: Micros) {
        let stored = self.cutoffs.entry(digest).or_insert(cutoff);
        (*stored, self.max_cutoff) = (cutoff.max(*stored), cutoff.max(self.max_cutoff));
        if let Err(index) = self.lengths.binary_search_by(|other| length.cmp(other)) {
            self.lengths.insert(index, length);
        }
    }

    fn contains(&self, text: &[u8], time: Micros) -> bool {
        self.lengths.contains(&text.len())
            && self.cutoffs.get(&self.compute_digest(text)).is_some_and(|&cutoff| time <= cutoff)
    }

    /// The first identity in `text` at or after `offset`.
    fn find_mention(&self, text: &[u8], offset: usize, role: Role, time: Micros) -> Option<Range<usize>> {
        let is_boundary = |byte: Option<&u8>| byte.is_none_or(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
        let last_start = text.len().checked_sub(*self.lengths.last()?)?;
        (offset..=last_start).find_map(|start| {
            let previous = text[..start].last();
            // In protobuf, a text follows its length and has no delimiter.
            let prefixed =
                previous.filter(|_| role == Role::RawInput).map(|&length| start..start + usize::from(length));
            let prefixed = prefixed.filter(|range| {
                text.get(range.clone()).is_some_and(|found| self.contains(found, time))
                    && !text[..start].iter().rev().take(2).all(u8::is_ascii_graphic)
            });
            let lengths = if is_boundary(previous) { &self.lengths[..] } else { &[] };
            let mut ranges = lengths.iter().map(|length| start..start + length).filter(|range| range.end <= text.len());
            prefixed.or_else(|| {
                ranges.find(|range| {
                    is_boundary(text.get(range.end))
                        && self.contains(&text[range.clone()], time)
                        && is_standalone(text, range.clone(), role)
                })
            })
        })
    }

    pub(super) fn is_mentioned_in(&self, input: &[u8]) -> bool {
        self.find_mention(input, 0, Role::RawInput, Micros::MIN).is_some()
    }

    /// What one value says about its row, if the row is no other subscriber's.
    fn classify_value(&self, value: &[u8], role: Role, time: Micros) -> Relation {
        let is_expected = matches!(role, Role::Name | Role::Identifier);
        match role {
            Role::WireText => {}
            _ if self.contains(value, time) && (is_expected || !is_short_number(value)) => return Relation::Subject,
            // Another subscriber's name can contain this one's.
            Role::Name => return Relation::None,
            _ => {}
        }
        match self.find_mention(value, 0, role, time) {
            Some(_) if role == Role::RawInput => Relation::Subject,
            Some(_) => Relation::Mention,
            None => Relation::None,
        }
    }

    /// Each row's time. A row that is dated in the future comes from a wrong clock, and counts as old.
    fn list_times(&self, time_column: &str, batch: &RecordBatch) -> Result<Vec<Micros>> {
        let limit = time::now() + MAX_CLOCK_SKEW;
        Ok(get_times(batch, time_column)?.iter().map(|&time| if time > limit { Micros::MIN } else { time }).collect())
    }

    /// `batch` has the time column and any others of `table`.
    pub fn classify_rows(&self, table: &str, time_column: &str, batch: &RecordBatch) -> Result<Vec<Relation>> {
        let (times, mut relations) = (self.list_times(time_column, batch)?, vec![Relation::None; batch.num_rows()]);
        if times.iter().all(|&time| time > self.max_cutoff) {
            return Ok(relations);
        }
        // The values of a dimension that is a field without identities, such as a service that is named like a subscriber.
        let dimensions = batch
            .column_by_name(DIMENSION_COLUMN)
            .filter(|column| column.data_type().is_string())
            .map(Cells::new)
            .transpose()?;
        let is_anonymous = |row: usize| {
            let dimension = dimensions.as_ref().and_then(|cells| str::from_utf8(cells.get_value(row)?).ok());
            dimension.and_then(Field::from_name).is_some_and(|field| field.privacy() == Privacy::Clear)
        };
        let mut is_foreign = vec![false; batch.num_rows()];
        let mut columns: Vec<_> = batch.schema_ref().fields().iter().zip(batch.columns()).collect();
        columns.sort_by_key(|(field, _)| get_role(table, field) != Some(Role::Name));
        for (field, column) in columns.into_iter().filter(|(_, column)| column.null_count() < column.len()) {
            let Some(role) = get_role(table, field).filter(|_| field.name() != DIMENSION_COLUMN) else { continue };
            let (cells, mut unmatched, is_value) = (Cells::new(column)?, None, field.name() == "value");
            for (row, &time) in times.iter().enumerate().filter(|&(row, _)| column.is_valid(row)) {
                for value in cells.get_indices(row).filter_map(|index| cells.get_value(index)) {
                    // Equal values are often adjacent.
                    if unmatched != Some(value) && self.classify_value(value, role, Micros::MIN) == Relation::None {
                        unmatched = Some(value);
                    }
                    let relation = match unmatched == Some(value) || (is_value && is_anonymous(row)) {
                        true => Relation::None,
                        false => self.classify_value(value, role, time),
                    };
                    let is_shared = cells.lists.is_some() || (is_foreign[row] && role != Role::Name);
                    is_foreign[row] |= role == Role::Name && relation == Relation::None && !value.is_empty();
                    relations[row] =
                        relations[row].max(if is_shared { relation.min(Relation::Mention) } else { relation });
                }
            }
        }
        Ok(relations)
    }

    fn redact_text(&self, text: &str, role: Role, time: Micros) -> String {
        match self.classify_value(text.as_bytes(), role, time) {
            Relation::None => return text.into(),
            Relation::Subject => return REDACTION.into(),
            Relation::Mention => {}
        }
        let (mut redacted, mut offset) = (String::new(), 0);
        while let Some(range) = self.find_mention(text.as_bytes(), offset, role, time) {
            redacted.extend([&text[offset..range.start], REDACTION]);
            offset = range.end;
        }
        redacted + &text[offset..]
    }

    /// Replaces the identities in the rows of `column` that have a time in `times`. A number becomes null.
    fn redact_column(&self, column: &ArrayRef, role: Role, times: &[Option<Micros>]) -> Result<ArrayRef> {
        let cells = Cells::new(column)?;
        let texts = cast(&cells.values, &DataType::Utf8)?;
        let mut texts: Vec<_> = texts.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect();
        for (row, time) in times.iter().enumerate().filter_map(|(row, time)| Some((row, (*time)?))) {
            for text in texts[cells.get_indices(row)].iter_mut().flatten() {
                *text = self.redact_text(text, role, time);
            }
        }
        let texts = StringArray::from(texts);
        let Some(lists) = cells.lists else { return Ok(cast(&texts, column.data_type())?) };
        let (item, offsets, _, nulls) = lists.into_parts();
        let values = cast(&texts, item.data_type())?;
        Ok(Arc::new(ListArray::try_new(item, offsets, values, nulls)?))
    }

    /// Returns `batch` without the rows that are about an identity, and with the identities in other rows replaced.
    pub fn remove_identities(&self, table: &str, time_column: &str, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut relations = self.classify_rows(table, time_column, batch)?;
        if REDACTED_TABLES.contains(&table) {
            relations.iter_mut().for_each(|relation| *relation = Relation::Mention.min(*relation));
        }
        let select_rows =
            |select: fn(Relation) -> bool| relations.iter().map(|&row| Some(select(row))).collect::<BooleanArray>();
        let (is_redacted, mut batch) = (select_rows(|relation| relation == Relation::Mention), batch.clone());
        if is_redacted.true_count() > 0 {
            if table == RECORDS_TABLE {
                batch = preserve_row_keys(&batch, &is_redacted)?;
            }
            let times = self.list_times(time_column, &batch)?.into_iter().zip(is_redacted.values());
            let times: Vec<_> = times.map(|(time, is_redacted)| is_redacted.then_some(time)).collect();
            let redact = |(field, column): (&Arc<datatypes::Field>, &ArrayRef)| match get_role(table, field) {
                Some(role) if role != Role::RawInput => self.redact_column(column, role, &times),
                _ => Ok(column.clone()),
            };
            let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(redact).collect::<Result<_>>()?;
            batch = RecordBatch::try_new(batch.schema(), columns)?;
        }
        Ok(filter_record_batch(&batch, &select_rows(|relation| relation != Relation::Subject))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_is_found_only_where_it_stands_alone() {
        let set = IdentitySet::new("salt", &["ann", "1042", "001010000000007"].map(String::from).into(), 10);
        for (text, role, expected) in [
            ("ann", Role::Name, REDACTION),
            ("ann lee", Role::Name, "ann lee"),
            (
                "bob, ann, anna, ann.lee, ann@b, änn, anné",
                Role::Other,
                "bob, [erased], anna, ann.lee, ann@b, änn, anné",
            ),
            ("/ann/imsi-001010000000007/0010100000000070", Role::WireText, "/ann/imsi-[erased]/0010100000000070"),
            ("1042", Role::Identifier, REDACTION),
            ("1042", Role::Other, "1042"),
            (r#"{"port":1042,"id":"1042"}"#, Role::Other, r#"{"port":1042,"id":"[erased]"}"#),
        ] {
            assert_eq!(set.redact_text(text, role, 10), expected);
            assert_eq!(set.redact_text(text, role, 11), text);
        }
        assert!(set.is_mentioned_in(b"\x3a\x03annB\x01") && !set.is_mentioned_in(b"\x3a\x04annaB\x01"));
    }
}
