//! The look-up tables that fill `terminal` and `region`, and the parsing of their cells.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ipnet::IpNet;
use tapline_record::Field;

use super::matcher::{Matcher, MatcherBuilder};
use super::networks;
use super::services::ServiceTables;
use tapline_text::{CsvReader, TextError};

/// Keeps labels and pattern indexes within 32 bits. A table of all allocated TACs is a few tens of megabytes.
const MAX_TOTAL_BYTES: usize = 256 << 20;

const TAC_DIGITS: usize = 8;

/// What a table is searched by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Tac,
    UserAgent,
    Cell,
    Nas,
    Network,
}

impl Key {
    fn for_field(field: Field) -> &'static [Self] {
        match field {
            Field::Terminal => &[Self::Tac, Self::UserAgent],
            _ => &[Self::Cell, Self::Nas, Self::Network],
        }
    }

    fn column_names(self) -> &'static [&'static str] {
        match self {
            Self::Tac => &["tac"],
            Self::UserAgent => &["user_agent", "pattern"],
            Self::Cell => &["cell"],
            Self::Nas => &["nas"],
            Self::Network => &["network"],
        }
    }

    /// Adds a cell of this column to `keys`, and returns the key's label: `label`, unless it already had one.
    fn add(self, keys: &mut MatcherBuilder, cell: &str, label: u32) -> Result<u32, String> {
        let key: Cow<'_, str> = match self {
            Self::Tac => {
                // A spreadsheet takes a TAC for a number, and drops the zeros that 00 and 01 codes start with.
                let digits = cell.strip_suffix(".0").unwrap_or(cell);
                if !(TAC_DIGITS - 2..=TAC_DIGITS).contains(&digits.len()) || !digits.bytes().all(|b| b.is_ascii_digit())
                {
                    return Err(format!("{cell:?} is not a TAC: give the first {TAC_DIGITS} digits of the IMEI"));
                }
                if digits.len() == TAC_DIGITS { digits.into() } else { format!("{digits:0>TAC_DIGITS$}").into() }
            }
            Self::UserAgent => format!("*{cell}*").into(),
            Self::Cell | Self::Nas => cell.into(),
            Self::Network => return Ok(keys.add_network(parse_network(cell)?, label)),
        };
        Ok(keys.add(&key, label))
    }
}

/// If several files match, the one added first takes precedence.
#[derive(Default)]
pub(super) struct Tables {
    pub services: ServiceTables,
    by_key: [Vec<Matcher>; 5],
    /// Each label once, so that they stay in the CPU's cache however long the tables are.
    labels: Vec<Arc<str>>,
    label_numbers: HashMap<Arc<str>, u32>,
    total_bytes: usize,
}

impl Tables {
    pub fn add_starter_services(&mut self) {
        self.add(Field::Service, include_bytes!("services.csv")).expect("the starter table is well formed");
    }

    /// Adds a CSV file with a column named like `field`, and one or more columns to search by.
    pub fn add(&mut self, field: Field, bytes: &[u8]) -> Result<(), TextError> {
        self.total_bytes += bytes.len();
        if self.total_bytes > MAX_TOTAL_BYTES {
            return Err(TextError { line: 1, message: "the look-up tables are over 256 MiB in all".into() });
        }
        if field == Field::Service {
            return self.services.add(bytes);
        }
        let keys = Key::for_field(field);
        let any_key: Vec<_> = keys.iter().flat_map(|key| key.column_names()).copied().collect();
        let mut table = CsvReader::new(bytes, &[&any_key, &[field.name()]])?;
        let label_column = table.find_column(&[field.name()]);
        let rows = estimate_row_count(bytes);
        let column =
            |&key: &Key| Some((key, table.find_column(key.column_names())?, MatcherBuilder::with_capacity(rows)));
        let mut columns: Vec<_> = keys.iter().filter_map(column).collect();

        while let Some(row) = table.next_row()? {
            // A row without a label is unclassified.
            let Some(text) = row.get(label_column).map(normalize_whitespace) else { continue };
            let label = self.add_label(&text);
            for (key, column, keys) in &mut columns {
                let Some(cell) = row.get(*column).map(normalize_whitespace) else { continue };
                let existing_label = key.add(keys, &cell, label).map_err(|message| row.error(message))?;
                if existing_label != label {
                    let existing_label = self.label(existing_label);
                    return Err(row.error(format!(
                        "{cell:?} is {text:?} here and {existing_label:?} above; keep one of the rows"
                    )));
                }
            }
        }
        columns.retain(|(_, _, keys)| !keys.is_empty());
        if columns.is_empty() {
            return Err(TextError { line: 1, message: format!("no row has both a key and a {}", field.name()) });
        }
        for (key, _, keys) in columns {
            self.by_key[key as usize].push(keys.build());
        }
        Ok(())
    }

    fn add_label(&mut self, text: &str) -> u32 {
        self.label_numbers.get(text).copied().unwrap_or_else(|| {
            let (text, label) = (Arc::<str>::from(text), self.labels.len() as u32);
            self.labels.push(text.clone());
            self.label_numbers.insert(text, label);
            label
        })
    }

    #[inline]
    pub fn label(&self, label: u32) -> &str {
        &self.labels[label as usize]
    }

    #[inline]
    pub fn has(&self, key: Key) -> bool {
        !self.by_key[key as usize].is_empty()
    }

    fn find_first(&self, key: Key, search: impl FnMut(&Matcher) -> Option<u32>) -> Option<u32> {
        self.by_key[key as usize].iter().find_map(search)
    }

    pub fn find_by_text(&self, key: Key, text: &str, scratch: &mut String) -> Option<u32> {
        self.find_first(key, |table| table.get(text, scratch))
    }

    pub fn find_by_imei(&self, imei: &str) -> Option<u32> {
        self.find_first(Key::Tac, |table| table.get_exact(imei.get(..TAC_DIGITS)?))
    }

    pub fn find_by_address(&self, address: IpAddr) -> Option<u32> {
        self.find_first(Key::Network, |table| table.get_address(address))
    }
}

/// The estimate is capped, so that empty lines cannot inflate it.
pub(super) fn estimate_row_count(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count().min(bytes.len() / 16)
}

pub(super) fn parse_host_suffix(cell: &str) -> Result<&str, String> {
    let suffix = cell.strip_prefix("*.").unwrap_or(cell).trim_matches('.');
    if suffix.is_empty() || !all_bytes(suffix, |b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'.' | b'_' | b'*'))
    {
        return Err(format!("{cell:?} is not a host name: write it like example.com, in ASCII (xn--) form"));
    }
    Ok(suffix)
}

pub(super) fn parse_network(cell: &str) -> Result<IpNet, String> {
    networks::parse(cell).ok_or_else(|| format!("{cell:?} is not a network: write it like 192.0.2.0/24"))
}

/// Has no early exit, so that it is vectorised.
fn all_bytes(text: &str, predicate: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(true, |all, byte| all & predicate(byte))
}

/// Collapses whitespace and control characters to single spaces. Pasted cells contain no-break spaces and line breaks.
pub(super) fn normalize_whitespace(cell: &str) -> Cow<'_, str> {
    if all_bytes(cell, |byte| matches!(byte, b' '..=b'~')) {
        return cell.into();
    }
    let words = cell.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").into()
}
