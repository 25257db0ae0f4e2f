//! Length-delimited framing: a frame is a varint length followed by one protobuf record.

use std::io::{self, BufRead, Read};

use crate::wire::{TIME_KEY, TYPE_KEY, read_varint};
use crate::{DecodeError, Format, Record};

/// The largest protobuf record that readers decode. They skip a larger one and report [`DecodeError::Oversized`].
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// A prefix of 4 bytes allows frames of 256 MiB.
const MAX_PREFIX_BYTES: usize = 4;

/// Every record begins with the key and one-byte value of `type`, then the key of `time`.
const SIGNATURE_BYTES: usize = 3;

/// Returns the lengths of the prefix and of the message in the frame that `bytes` begins with.
#[inline]
fn parse_prefix(bytes: &[u8]) -> Result<(usize, usize), DecodeError> {
    let prefix = &bytes[..bytes.len().min(MAX_PREFIX_BYTES)];
    let mut rest = prefix;
    let Some(message_length) = read_varint(&mut rest) else {
        return Err(if bytes.len() < MAX_PREFIX_BYTES { DecodeError::Truncated } else { DecodeError::Malformed });
    };
    let (prefix_length, message_length) = (prefix.len() - rest.len(), message_length as usize);
    if message_length <= MAX_RECORD_BYTES {
        return Ok((prefix_length, message_length));
    }
    // The signature distinguishes an oversized record from a corrupt prefix, which must not be used to skip input.
    match bytes[prefix_length..].first_chunk::<SIGNATURE_BYTES>() {
        Some([TYPE_KEY, _, TIME_KEY]) => Ok((prefix_length, message_length)),
        Some(_) => Err(DecodeError::Malformed),
        None => Err(DecodeError::Truncated),
    }
}

/// Returns the length, prefix included, of the frame that `bytes` begins with. It may exceed `bytes.len()`.
#[inline]
pub fn parse_frame_length(bytes: &[u8]) -> Result<usize, DecodeError> {
    parse_prefix(bytes).map(|(prefix_length, message_length)| prefix_length + message_length)
}

/// Detects the format from the first bytes of a file or message. JSON text never contains the key of `type`.
pub fn detect_format(start: &[u8]) -> Format {
    match parse_prefix(start) {
        Ok((prefix_length, _)) if start.get(prefix_length) == Some(&TYPE_KEY) => Format::Protobuf,
        _ => Format::Json,
    }
}

/// The result of [`read_frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameStatus {
    Complete,
    /// The input ended between frames.
    End,
    /// The input ended inside the frame.
    Truncated,
    /// The prefix is invalid, so no later frame can be located.
    Malformed,
}

/// Replaces the contents of `frame` with the next frame of `input`, to be passed to [`decode_records`].
///
/// An oversized frame is consumed entirely, but only its first bytes are stored, so memory use is bounded.
pub fn read_frame(input: &mut (impl BufRead + ?Sized), frame: &mut Vec<u8>) -> io::Result<FrameStatus> {
    frame.clear();
    let buffered = input.fill_buf()?;
    let buffered_length = parse_frame_length(buffered).ok().filter(|&length| length <= MAX_RECORD_BYTES);
    if let Some(complete) = buffered_length.and_then(|length| buffered.get(..length)) {
        frame.extend_from_slice(complete);
        input.consume(frame.len());
        return Ok(FrameStatus::Complete);
    }
    let (prefix_length, message_length) = loop {
        match parse_prefix(frame) {
            Ok(lengths) => break lengths,
            Err(DecodeError::Truncated) if input.take(1).read_to_end(frame)? == 1 => {}
            Err(DecodeError::Truncated) if frame.is_empty() => return Ok(FrameStatus::End),
            Err(DecodeError::Truncated) => return Ok(FrameStatus::Truncated),
            Err(_) => return Ok(FrameStatus::Malformed),
        }
    };
    let mut body = input.take((prefix_length + message_length - frame.len()) as u64);
    if message_length > MAX_RECORD_BYTES {
        io::copy(&mut body, &mut io::sink())?;
    } else {
        body.read_to_end(frame)?;
    }
    Ok(if body.limit() == 0 { FrameStatus::Complete } else { FrameStatus::Truncated })
}

/// Iterates over the length-delimited records in `bytes`.
pub fn decode_records(bytes: &[u8]) -> Records<'_> {
    Records { remainder: bytes }
}

/// Continues after an invalid or oversized record, and ends after a truncated frame or a malformed prefix.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    remainder: &'a [u8],
}

impl<'a> Records<'a> {
    /// Returns the next message without decoding it.
    #[inline]
    pub fn take_message(&mut self) -> Result<&'a [u8], DecodeError> {
        let bytes = std::mem::take(&mut self.remainder);
        let (prefix_length, message_length) = parse_prefix(bytes)?;
        let end = prefix_length + message_length;
        self.remainder = bytes.get(end..).unwrap_or_default();
        if message_length > MAX_RECORD_BYTES {
            return Err(DecodeError::Oversized(message_length));
        }
        bytes.get(prefix_length..end).ok_or(DecodeError::Truncated)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, DecodeError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.remainder.is_empty()).then(|| self.take_message().and_then(Record::decode_protobuf))
    }
}
