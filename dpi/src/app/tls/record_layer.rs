//! The TLS record layer (RFC 8446 section 5.1).

use super::client_hello::{CLIENT_HELLO, Completeness, MAJOR_VERSION, check_completeness};
use crate::app::cursor::Cursor;

const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
/// The content type, the version and a 16-bit length.
const HEADER_LEN: usize = 5;
const LENGTH_OFFSET: usize = 3;
const MAX_RECORD_LEN: usize = (1 << 14) + 2048;

/// Whether a record with a ClientHello could begin with `bytes`.
#[inline]
pub(super) fn may_begin_hello(bytes: &[u8]) -> bool {
    matches!(bytes, [HANDSHAKE] | [HANDSHAKE, MAJOR_VERSION] | [HANDSHAKE, MAJOR_VERSION, 0..=4, ..])
        && matches!(bytes.get(HEADER_LEN), None | Some(&CLIENT_HELLO))
}

/// Whether `bytes` begin a ClientHello for SSL 3.0 or later in the SSL 2 format, which has no extensions
/// (RFC 5246 appendix E.2).
#[inline]
pub(super) fn is_sslv2_compatible_hello(bytes: &[u8]) -> bool {
    /// The message type, the version and three 16-bit lengths.
    const FIXED_LEN: usize = 9;
    let Some(&[high @ 0x80..=0xff, low, CLIENT_HELLO, MAJOR_VERSION, 0..=3, ref lengths @ ..]) =
        bytes.first_chunk::<{ 2 + FIXED_LEN }>()
    else {
        return false;
    };
    let variable_len: usize = lengths.as_chunks().0.iter().map(|&length| usize::from(u16::from_be_bytes(length))).sum();
    usize::from(u16::from_be_bytes([high & 0x7f, low])) == FIXED_LEN + variable_len
}

/// Whether `bytes` are exactly one application data record, which is unlikely to match by chance.
pub(super) fn is_application_record(bytes: &[u8]) -> bool {
    let &[APPLICATION_DATA, MAJOR_VERSION, 0..=3, high, low, ref contents @ ..] = bytes else { return false };
    usize::from(u16::from_be_bytes([high, low])) == contents.len()
}

/// Returns the ClientHello message in `stream`, if the first record contains all of it.
#[inline]
pub(super) fn find_unfragmented_hello(stream: &[u8]) -> Option<&[u8]> {
    let contents = Cursor(stream.get(LENGTH_OFFSET..)?).read_vector::<2>()?;
    (check_completeness(contents) == Completeness::Complete).then_some(contents)
}

/// Concatenates into `message` the handshake records that begin `stream`, until the first message is complete.
/// The length in [`Completeness::Needs`] refers to `stream`.
pub(super) fn reassemble_handshake(stream: &[u8], message: &mut Vec<u8>) -> Completeness {
    let mut records = Cursor(stream);
    loop {
        let Completeness::Needs(needed_len) = check_completeness(message) else { return check_completeness(message) };
        let record_len = match records.read_bytes(HEADER_LEN) {
            Some(&[HANDSHAKE, MAJOR_VERSION, _, high, low]) => usize::from(u16::from_be_bytes([high, low])),
            Some(_) => return Completeness::Invalid,
            None => {
                return Completeness::Needs(stream.len() - records.0.len() + HEADER_LEN + needed_len - message.len());
            }
        };
        if !(1..=MAX_RECORD_LEN).contains(&record_len) {
            return Completeness::Invalid;
        }
        let Some(contents) = records.read_bytes(record_len) else {
            message.extend_from_slice(records.0);
            return match check_completeness(message) {
                Completeness::Needs(needed_len) => Completeness::Needs(stream.len() + needed_len - message.len()),
                other => other,
            };
        };
        message.extend_from_slice(contents);
    }
}
