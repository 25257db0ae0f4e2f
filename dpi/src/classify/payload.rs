//! The input of a detector, and bounds-checked readers for it.

use std::ops::RangeInclusive;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Evidence;
use crate::application::Application;

/// Enough for an RTP header after a 16-bit length.
const PREFIX_LEN: usize = 14;
/// The most bytes that are searched for a keyword or the end of a line.
const MAX_SEARCH_LEN: usize = 512;

/// The first bytes and the length of an earlier payload.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Prefix {
    bytes: [u8; PREFIX_LEN],
    len: u16,
}

impl Prefix {
    /// Bytes that the capture truncated are stored as zeros.
    pub fn new(bytes: &[u8], wire_len: usize) -> Self {
        let mut prefix = Self { bytes: [0; PREFIX_LEN], len: wire_len.try_into().unwrap_or(u16::MAX) };
        let stored_len = bytes.len().min(PREFIX_LEN);
        prefix.bytes[..stored_len].copy_from_slice(&bytes[..stored_len]);
        prefix
    }

    pub fn view(&self) -> Earlier<'_> {
        Earlier { bytes: &self.bytes[..PREFIX_LEN.min(self.len.into())], len: self.len.into() }
    }
}

/// A view of a [`Prefix`]. It is empty if the side has sent no payload.
#[derive(Clone, Copy)]
pub(super) struct Earlier<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

/// A UDP datagram's or TCP segment's payload, with its context.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub bytes: &'a [u8],
    /// The length on the wire, which exceeds that of `bytes` in a truncated capture.
    pub len: usize,
    pub ports: [u16; 2],
    /// The number of payloads that the sender sent before this one.
    pub index: u8,
    /// The sender's previous payload.
    pub previous: Earlier<'a>,
    /// The other side's latest payload.
    pub peer: Earlier<'a>,
}

impl<'a> Payload<'a> {
    pub fn has_port(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }

    /// Whether no payload preceded this one in either direction.
    pub fn is_first(&self) -> bool {
        self.index == 0 && self.peer.len == 0
    }

    /// Whether the sender's previous payload had the same `len` bytes at `offset`.
    pub fn repeats(&self, offset: usize, len: usize) -> bool {
        let range = offset..offset + len;
        self.bytes.get(range.clone()).is_some_and(|bytes| Some(bytes) == self.previous.bytes.get(range))
    }

    /// Whether the big-endian counter of `N` bytes at `offset` grew by one of `steps` since the previous payload.
    pub fn advances<const N: usize>(&self, offset: usize, steps: RangeInclusive<usize>) -> bool {
        let counters = self.bytes.read_be::<N>(offset).zip(self.previous.bytes.read_be::<N>(offset));
        counters.is_some_and(|(new, old)| steps.contains(&(new.wrapping_sub(old) & ((1 << (8 * N)) - 1))))
    }

    /// Returns the first message of a stream in which each follows its 16-bit length, as in RFC 4571.
    pub fn strip_length_prefix(&self) -> Option<Self> {
        let strip = |earlier: Earlier<'a>| Earlier {
            bytes: earlier.bytes.get(2..).unwrap_or_default(),
            len: earlier.bytes.read_be::<2>(0).unwrap_or(0),
        };
        let len = self.bytes.read_be::<2>(0).filter(|&len| len > 0 && len + 2 <= self.len)?;
        let bytes = &self.bytes[2..self.bytes.len().min(2 + len)];
        Some(Self { bytes, len, previous: strip(self.previous), peer: strip(self.peer), ..*self })
    }
}

impl Application {
    pub(super) fn conclude_if(self, is_match: bool) -> Option<Evidence> {
        is_match.then_some(Evidence::Conclusive(self))
    }

    pub(super) fn suggest_if(self, is_match: bool) -> Option<Evidence> {
        is_match.then_some(Evidence::Tentative(self))
    }
}

/// Readers that return `None` or false beyond the end of the bytes.
pub(super) trait ByteReader {
    fn read_be<const N: usize>(&self, offset: usize) -> Option<usize>;

    fn read_le<const N: usize>(&self, offset: usize) -> Option<usize>;

    fn has_at(&self, offset: usize, expected: &[u8]) -> bool;

    /// Searches the first [`MAX_SEARCH_LEN`] bytes.
    fn has_keyword(&self, keyword: &str) -> bool;

    /// Ignores letter case.
    fn starts_with_any(&self, prefixes: &[&str]) -> bool;

    /// Returns the first line, if it is printable ASCII and ends in CRLF or LF within [`MAX_SEARCH_LEN`] bytes.
    fn read_line(&self) -> Option<&[u8]>;
}

impl ByteReader for [u8] {
    #[inline]
    fn read_be<const N: usize>(&self, offset: usize) -> Option<usize> {
        Some(self.get(offset..)?.first_chunk::<N>()?.iter().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    #[inline]
    fn read_le<const N: usize>(&self, offset: usize) -> Option<usize> {
        Some(self.get(offset..)?.first_chunk::<N>()?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    #[inline]
    fn has_at(&self, offset: usize, expected: &[u8]) -> bool {
        self.get(offset..).is_some_and(|rest| rest.starts_with(expected))
    }

    fn has_keyword(&self, keyword: &str) -> bool {
        memmem::find(&self[..self.len().min(MAX_SEARCH_LEN)], keyword.as_bytes()).is_some()
    }

    #[inline]
    fn starts_with_any(&self, prefixes: &[&str]) -> bool {
        let is_prefix =
            |prefix: &[u8]| self.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        prefixes.iter().any(|prefix| is_prefix(prefix.as_bytes()))
    }

    #[inline]
    fn read_line(&self) -> Option<&[u8]> {
        let end = self.iter().take(MAX_SEARCH_LEN).position(|byte| !matches!(byte, b' '..=b'~' | b'\t'))?;
        (self.has_at(end, b"\r\n") || self[end] == b'\n').then(|| &self[..end])
    }
}

/// Whether `bytes` could be a random identifier, unlike the zeros and small numbers of most headers.
pub(super) fn looks_random(bytes: &[u8]) -> bool {
    bytes.iter().filter(|byte| matches!(byte, 0 | 0xff)).count() <= bytes.len() / 4
}

/// Whether consecutive items, starting at `offset`, end exactly at `end`. `measure` returns the nonzero length of the
/// item at an offset.
pub(super) fn is_tiled(mut offset: usize, end: usize, measure: impl Fn(usize) -> Option<usize>) -> bool {
    while offset < end {
        let Some(len) = measure(offset) else { return false };
        offset += len;
    }
    offset == end
}
