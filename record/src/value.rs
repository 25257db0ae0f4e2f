//! The types that a field can have.

use std::net::IpAddr;

use crate::Timestamp;
use crate::wire::read_list_item;

/// A record's `type`. The discriminant is its protobuf number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RecordType {
    Http = 1,
    Tls,
    Quic,
    Dns,
    Flow,
    Session,
    Health,
}

impl RecordType {
    pub const ALL: [Self; 7] = [Self::Http, Self::Tls, Self::Quic, Self::Dns, Self::Flow, Self::Session, Self::Health];

    #[inline]
    pub const fn name(self) -> &'static str {
        ["http", "tls", "quic", "dns", "flow", "session", "health"][self as usize - 1]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|record_type| record_type.name().eq_ignore_ascii_case(name))
    }
}

/// A set of record types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordTypes(u16);

const _: () = assert!(RecordType::ALL.len() < u16::BITS as usize, "RecordTypes needs a wider mask");

impl RecordTypes {
    pub const ALL: Self = Self(u16::MAX);

    pub const fn from_slice(mut record_types: &[RecordType]) -> Self {
        let mut bits = 0;
        while let [first, rest @ ..] = record_types {
            (bits, record_types) = (bits | 1 << *first as u16, rest);
        }
        Self(bits)
    }

    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = RecordType> {
        RecordType::ALL.into_iter().filter(move |&record_type| self.contains(record_type))
    }

    #[inline]
    pub const fn contains(self, record_type: RecordType) -> bool {
        self.0 & (1 << record_type as u16) != 0
    }
}

impl FromIterator<RecordType> for RecordTypes {
    fn from_iter<I: IntoIterator<Item = RecordType>>(record_types: I) -> Self {
        Self(record_types.into_iter().fold(0, |set, record_type| set | 1 << record_type as u16))
    }
}

/// A list of texts: an array in JSON, a repeated string in protobuf.
#[derive(Clone, Copy, Debug)]
pub struct List<'a>(Items<'a>);

#[derive(Clone, Copy, Debug)]
enum Items<'a> {
    Lines(&'a str),
    /// Every occurrence of a field number in a validated protobuf message.
    Repeated(u8, &'a [u8]),
}

impl<'a> List<'a> {
    /// The items of `text`, which newlines separate.
    #[inline]
    pub const fn from_lines(text: &'a str) -> Self {
        Self(Items::Lines(text))
    }

    pub(crate) const fn repeated(number: u8, message: &'a [u8]) -> Self {
        Self(Items::Repeated(number, message))
    }

    /// Returns the leading items that fit in `max_bytes`, with one separator byte each.
    pub(crate) fn truncate(self, max_bytes: usize) -> Self {
        match self.0 {
            Items::Lines(text) if text.len() <= max_bytes => self,
            Items::Lines(text) => {
                Self::from_lines(&text[..text[..text.floor_char_boundary(max_bytes)].rfind('\n').unwrap_or(0)])
            }
            Items::Repeated(number, message) => {
                let (mut rest, mut end, mut total_bytes) = (message, 0, 0);
                while let Some(item) = read_list_item(number, &mut rest)
                    && total_bytes + item.len() < max_bytes
                {
                    (end, total_bytes) = (message.len() - rest.len(), total_bytes + item.len() + 1);
                }
                Self::repeated(number, &message[..end])
            }
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = &'a str> {
        let mut rest = self.0;
        std::iter::from_fn(move || match &mut rest {
            Items::Lines("") => None,
            Items::Lines(text) => {
                let item;
                (item, *text) = text.split_once('\n').unwrap_or((text, ""));
                Some(item)
            }
            Items::Repeated(number, message) => read_list_item(*number, message),
        })
    }
}

impl PartialEq for List<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// Declares [`Type`] and [`Value`], and ties each variant to the Rust type that a [`crate::Record`] holds.
macro_rules! types {
    ($($variant:ident($rust:ty)),*) => {
        /// The type of a field.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Type { $($variant),* }

        /// The value of a field, for code that handles fields by name.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Value<'a> { $($variant($rust)),* }
    };
}

types!(
    RecordType(RecordType),
    Time(Timestamp),
    Address(IpAddr),
    U16(u16),
    U64(u64),
    Bool(bool),
    Text(&'a str),
    List(List<'a>)
);
