//! The access line, as a DHCP relay or a PPPoE intermediate agent identifies it.

use compact_str::CompactString;

use super::line::format_opaque_id;
use crate::identity::Attributes;
use crate::text::AsciiBuffer;
use crate::{Attribute, Identity};

/// RFC 3046 section 2.0 and RFC 3993 section 3. Broadband Forum TR-101 uses the first two in PPPoE.
const CIRCUIT_ID: u8 = 1;
const REMOTE_ID: u8 = 2;
const SUBSCRIBER_ID: u8 = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Line {
    pub subscriber_id: Option<CompactString>,
    pub circuit_id: Option<CompactString>,
    pub remote_id: Option<CompactString>,
}

impl Line {
    pub fn from_sub_options(bytes: &[u8]) -> Self {
        let find_text = |code| find_sub_option(bytes, code).and_then(format_opaque_id);
        Self {
            subscriber_id: find_text(SUBSCRIBER_ID),
            circuit_id: find_text(CIRCUIT_ID),
            remote_id: find_text(REMOTE_ID),
        }
    }

    pub fn from_ids(circuit_id: &[u8], remote_id: &[u8]) -> Self {
        Self { subscriber_id: None, circuit_id: format_opaque_id(circuit_id), remote_id: format_opaque_id(remote_id) }
    }

    /// Takes from `other` the identifiers that `self` lacks.
    pub fn or(self, other: Self) -> Self {
        Self {
            subscriber_id: self.subscriber_id.or(other.subscriber_id),
            circuit_id: self.circuit_id.or(other.circuit_id),
            remote_id: self.remote_id.or(other.remote_id),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn to_identity(&self) -> Identity {
        self.list_identifiers().fold(Identity::default(), |identity, (key, value)| identity.with(key, Some(value)))
    }

    /// Whether a session has each of these identifiers.
    pub fn is_part_of(&self, session: &Attributes) -> bool {
        self.list_identifiers().all(|(attribute, value)| session.get(attribute) == value)
    }

    /// Whether a session has another value for any of these identifiers.
    pub fn contradicts(&self, session: &Attributes) -> bool {
        self.list_identifiers().any(|(attribute, value)| !["", value].contains(&session.get(attribute)))
    }

    fn list_identifiers(&self) -> impl Iterator<Item = (Attribute, &str)> {
        let identifiers = [
            (Attribute::UserName, &self.subscriber_id),
            (Attribute::CircuitId, &self.circuit_id),
            (Attribute::RemoteId, &self.remote_id),
        ];
        identifiers.into_iter().filter_map(|(attribute, value)| Some((attribute, value.as_deref()?)))
    }
}

/// Returns the value of the first sub-option with `code`. Each has a code and a length of one byte.
pub(super) fn find_sub_option(mut bytes: &[u8], code: u8) -> Option<&[u8]> {
    loop {
        let (&[found, length], rest) = bytes.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(length.into())?;
        if found == code {
            return Some(value);
        }
        bytes = rest;
    }
}

pub(super) fn format_hex(bytes: &[u8]) -> CompactString {
    let mut text = CompactString::default();
    for chunk in bytes.chunks(32) {
        let mut digits = AsciiBuffer::new();
        chunk.iter().for_each(|&byte| _ = digits.push_hex(byte.into(), 2));
        text.push_str(digits.as_str());
    }
    text
}
