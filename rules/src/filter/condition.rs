//! A rule's condition on one field, and the syntax of its values.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use tapline_record::{Field, RecordType, Type};

use crate::networks;

pub(super) const MINUTES_PER_DAY: u64 = 24 * 60;

/// One value of a condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Absent,
    Present,
    /// In lower case. `*` stands for any text.
    Text(Box<str>),
    /// Matches an address, or a text that begins with one.
    Network(IpNet),
    /// Matches a number, a record type's or boolean's discriminant, or a time's minute of the day.
    Range(RangeInclusive<u64>),
}

impl Key {
    pub fn from_number(number: u64) -> Self {
        Self::Range(number..=number)
    }
}

/// Matches when the field has any of the values.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub field: Field,
    pub keys: Vec<Key>,
}

impl Condition {
    pub fn new(field: Field) -> Self {
        Self { field, keys: Vec::new() }
    }

    /// Adds a value in the syntax of the rules file.
    pub fn add_value(&mut self, text: &str) -> Result<(), String> {
        let name = self.field.name();
        let expected = |what: &str| format!("{name} cannot be {text:?}: give {what}");
        let key = match self.field.value_type() {
            _ if text.is_empty() => Key::Absent,
            _ if text == "*" => Key::Present,
            Type::Text | Type::List => {
                let is_name = matches!(self.field, Field::Host | Field::ResolvedHost | Field::Domain) && text != ".";
                let text = if is_name { text.trim_end_matches('.') } else { text };
                let network = text.contains(['/', ':']).then(|| networks::parse(text)).flatten();
                network.map_or_else(|| Key::Text(text.to_ascii_lowercase().into()), Key::Network)
            }
            Type::Time => {
                match parse_time_of_day(text).ok_or_else(|| expected("a time of day in UTC, like \"22:00-06:00\""))? {
                    (from, to) if from < to => Key::Range(from..=to - 1),
                    (from, to) => {
                        self.keys.extend(to.checked_sub(1).map(|last| Key::Range(0..=last)));
                        Key::Range(from..=MINUTES_PER_DAY)
                    }
                }
            }
            Type::Address => {
                Key::Network(networks::parse(text).ok_or_else(|| expected("an address, or a network like 10.0.0.0/8"))?)
            }
            Type::RecordType => {
                let record_type = RecordType::from_name(text)
                    .ok_or_else(|| expected(&RecordType::ALL.map(RecordType::name).join(", ")))?;
                Key::from_number(record_type as u64)
            }
            Type::Bool => {
                let flag: bool = text.to_ascii_lowercase().parse().map_err(|_| expected("true or false"))?;
                // A false boolean is omitted from the record.
                self.keys.extend((!flag).then_some(Key::Absent));
                Key::from_number(flag.into())
            }
            Type::U16 | Type::U64 => {
                Key::Range(parse_range(text).ok_or_else(|| expected("a number, or a range like \"400-499\""))?)
            }
        };
        self.keys.push(key);
        Ok(())
    }
}

/// `7`, `7-9` or `7-`.
pub(crate) fn parse_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let range = low.trim().parse().ok()?..=if high.is_empty() { u64::MAX } else { high.trim().parse().ok()? };
    (!range.is_empty()).then_some(range)
}

/// `22:00-06:00`, as minutes since midnight.
fn parse_time_of_day(text: &str) -> Option<(u64, u64)> {
    let minutes = |text: &str| {
        let (hour, minute) = text.trim().split_once(':')?;
        let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
        Some(u64::from(hour) * 60 + u64::from(minute)).filter(|&minutes| minute < 60 && minutes <= MINUTES_PER_DAY)
    };
    let (from, to) = text.split_once('-')?;
    Some((minutes(from)?, minutes(to)?))
}
