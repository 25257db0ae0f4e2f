//! Delimited files, dates, numbers and addresses as people write them, wildcards, and the signatures of compressed
//! files. No I/O.

#![forbid(unsafe_code)]

mod address;
mod compression;
mod csv_reader;
pub mod delimited;
mod number;
mod time;
mod wildcard;

pub use address::{get_network_range, parse_address, parse_address_range};
pub use compression::Compression;
pub use csv_reader::{Column, CsvReader, Row, TextError, decode_text};
pub use number::{DecimalMark, is_null, parse_boolean, parse_integer, parse_number};
pub use time::{DateOrder, ParsedTime, parse_time};
pub use wildcard::matches_wildcard;

/// Why a cell has no value of the expected type. The message follows the cell or the name of its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("is not true or false")]
    InvalidBoolean,
    #[error("is not a whole number")]
    InvalidInteger,
    #[error("is not a number")]
    InvalidNumber,
    #[error("is not a time")]
    InvalidTime,
    #[error("may have a decimal mark or a thousands mark")]
    AmbiguousDecimalMark,
    #[error("may have the day or the month first")]
    AmbiguousDateOrder,
}
