//! The headers of a message.
//!
//! | Header | Value |
//! |---|---|
//! | `schema` | The schema version, in decimal |
//! | `format` | `protobuf` (many length-delimited records) or `json` (one object) |
//! | `id` | The stream as 16 hexadecimal digits, `-`, and the sequence number in decimal |

use std::fmt;

use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use tapline_record::{Format, SCHEMA_VERSION};

const SCHEMA: &str = "schema";
const FORMAT: &str = "format";
const ID: &str = "id";

/// Identifies a message. It is unchanged when the message is resent.
///
/// A stream stays in one partition, and its messages are numbered from 0 without gaps. They may arrive out of order,
/// because live records overtake spooled ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub stream: u64,
    pub sequence: u64,
}

impl MessageId {
    /// Set in `stream` by live capture. Version 0.1.0 set neither flag.
    pub const LIVE_FLAG: u64 = 0x80;
    /// Set in `stream` by a replay, whose records can repeat those of another run.
    pub const REPLAY_FLAG: u64 = 0x40;

    fn parse(text: &str) -> Option<Self> {
        let (stream, sequence) = text.split_once('-')?;
        let sequence = sequence.parse().ok().filter(|&sequence| sequence < u64::MAX)?;
        Some(Self { stream: u64::from_str_radix(stream, 16).ok()?, sequence })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}-{}", self.stream, self.sequence)
    }
}

/// Why a message is not one that this version can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("the message has no usable `{0}` header, so it is not from a Tapline probe")]
    Missing(&'static str),
    #[error("the message has schema version {0}, and this program reads version {SCHEMA_VERSION}")]
    Version(u32),
}

/// The headers of a probe's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageHeaders {
    pub format: Format,
    pub id: MessageId,
}

impl MessageHeaders {
    pub fn from_message(message: &impl Message) -> Result<Self, HeaderError> {
        let (mut schema, mut format, mut id) = (None, None, None);
        for header in message.headers().into_iter().flat_map(Headers::iter) {
            let Some(Ok(value)) = header.value.map(str::from_utf8) else { continue };
            match header.key {
                SCHEMA => schema = value.parse().ok(),
                FORMAT => format = Format::from_name(value),
                ID => id = MessageId::parse(value),
                _ => {}
            }
        }
        match schema.ok_or(HeaderError::Missing(SCHEMA))? {
            SCHEMA_VERSION => Ok(Self {
                format: format.ok_or(HeaderError::Missing(FORMAT))?,
                id: id.ok_or(HeaderError::Missing(ID))?,
            }),
            other => Err(HeaderError::Version(other)),
        }
    }

    /// Encodes the headers for librdkafka.
    pub fn encode(self) -> OwnedHeaders {
        let mut id = [b'-'; 37];
        for (index, digit) in id[..16].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(self.id.stream >> (4 * index)) as usize & 15];
        }
        let mut digits = itoa::Buffer::new();
        let sequence = digits.format(self.id.sequence).as_bytes();
        let id = &mut id[..17 + sequence.len()];
        id[17..].copy_from_slice(sequence);
        [(SCHEMA, digits.format(SCHEMA_VERSION).as_bytes()), (FORMAT, self.format.name().as_bytes()), (ID, id)]
            .into_iter()
            .fold(OwnedHeaders::new_with_capacity(3), |headers, (key, value)| {
                headers.insert(Header { key, value: Some(value) })
            })
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::message::{OwnedMessage, Timestamp};

    use super::*;

    fn read(headers: Option<OwnedHeaders>) -> Result<MessageHeaders, HeaderError> {
        MessageHeaders::from_message(&OwnedMessage::new(
            None,
            None,
            String::new(),
            Timestamp::NotAvailable,
            0,
            0,
            headers,
        ))
    }

    #[test]
    fn headers_round_trip() {
        for (stream, sequence) in [(0, 0), (0xab << 40, 17), (u64::MAX, u64::MAX - 1)] {
            let headers = MessageHeaders { format: Format::Json, id: MessageId { stream, sequence } };
            assert_eq!(headers.encode().get(2).value, Some(headers.id.to_string().as_bytes()));
            assert_eq!(read(Some(headers.encode())), Ok(headers));
        }
    }

    #[test]
    fn missing_headers_and_newer_versions_are_distinguished() {
        assert_eq!(read(None), Err(HeaderError::Missing(SCHEMA)));
        let newer = OwnedHeaders::new().insert(Header { key: SCHEMA, value: Some("99") });
        assert_eq!(read(Some(newer)), Err(HeaderError::Version(99)));
    }
}
