//! Start lines and chunk lines (RFC 9112). Unlike httparse, these accept the irregular forms seen in real traffic, and
//! can find a message in the middle of a stream.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr_iter, memrchr};

use crate::app::scan::{find, one_of};

const MAX_METHOD_LEN: usize = 32;
const COMMON_METHODS: [&[u8]; 9] =
    [b"GET", b"POST", b"HEAD", b"PUT", b"DELETE", b"OPTIONS", b"CONNECT", b"PATCH", b"TRACE"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartLine<'a> {
    Request { method: &'a [u8], target: &'a [u8] },
    Response { status: u16 },
}

#[inline]
pub(super) fn is_token(byte: u8) -> bool {
    matches!(byte, b'A'..=b'Z' | b'^'..=b'z' | b'0'..=b'9' | b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'|' | b'~')
}

/// Whether a request line could begin with these bytes.
pub(crate) fn may_begin_request(bytes: &[u8]) -> bool {
    match bytes.iter().take(MAX_METHOD_LEN + 1).position(|&byte| !is_token(byte)) {
        Some(end) => end > 0 && matches!(bytes[end], b' ' | b'\t'),
        None => bytes.len() <= MAX_METHOD_LEN,
    }
}

/// A stricter [`may_begin_request`], for a position that is not known to be a message boundary.
pub(crate) fn looks_like_request(bytes: &[u8]) -> bool {
    let method =
        bytes.iter().take(MAX_METHOD_LEN).take_while(|&&byte| matches!(byte, b'A'..=b'Z' | b'-' | b'_')).count();
    bytes.first().is_some_and(u8::is_ascii_uppercase) && matches!(bytes.get(method), None | Some(b' '))
}

/// Whether a status line could begin with these bytes.
pub(crate) fn may_begin_response(bytes: &[u8]) -> bool {
    let prefix_len = bytes.len().min(7);
    bytes[..prefix_len].eq_ignore_ascii_case(&b"HTTP/1."[..prefix_len])
}

/// The start of the first request line with a common method, anywhere in `bytes`.
pub(crate) fn find_request(bytes: &[u8]) -> Option<usize> {
    static VERSION: LazyLock<Finder> = LazyLock::new(|| Finder::new(b" HTTP/1."));
    VERSION.find_iter(bytes).find_map(|version| {
        let space = memrchr(b' ', &bytes[..version]).filter(|&space| !bytes[space..version].contains(&b'\n'))?;
        COMMON_METHODS.iter().find(|method| bytes[..space].ends_with(method)).map(|method| space - method.len())
    })
}

/// The start of the first status line anywhere in `bytes`.
pub(crate) fn find_response(bytes: &[u8]) -> Option<usize> {
    static VERSION: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"HTTP/1."));
    VERSION.find_iter(bytes).find(|&offset| parse_status(&bytes[offset..bytes.len().min(offset + 16)]).is_some())
}

/// The length of the first line, with its newline.
#[inline]
pub(crate) fn find_line_end(bytes: &[u8]) -> Option<usize> {
    Some(find::<64>(bytes, 0, one_of(b"\n"))? + 1)
}

/// Parses a line that includes its newline.
#[inline]
pub(crate) fn parse_start_line(line: &[u8]) -> Option<StartLine<'_>> {
    let line = line.trim_ascii_end();
    if let Some(status) = parse_status(line) {
        return Some(StartLine::Response { status });
    }
    let (line, [b' ' | b'\t', version @ .., b'0'..=b'9']) = line.split_last_chunk::<9>()? else { return None };
    let (method, target) = line.split_at(line.iter().take(MAX_METHOD_LEN + 1).position(|&byte| !is_token(byte))?);
    let is_valid = may_begin_response(version) && !method.is_empty() && target[0].is_ascii_whitespace();
    is_valid.then(|| StartLine::Request { method, target: target.trim_ascii() })
}

#[inline]
fn parse_status(line: &[u8]) -> Option<u16> {
    let (version, rest) = line.split_first_chunk::<8>()?;
    if !may_begin_response(version) || !rest.first()?.is_ascii_whitespace() {
        return None;
    }
    match *rest.trim_ascii_start() {
        [a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', ref after @ ..]
            if !after.first().is_some_and(u8::is_ascii_digit) =>
        {
            Some([a, b, c].iter().fold(0, |status, digit| status * 10 + u16::from(digit - b'0')))
        }
        _ => None,
    }
}

/// The index just past the first empty line that follows a newline at or after `from`.
pub(crate) fn find_head_end(bytes: &[u8], from: usize) -> Option<usize> {
    memchr_iter(b'\n', &bytes[from..]).find_map(|newline| match bytes[from + newline + 1..] {
        [b'\n', ..] => Some(from + newline + 2),
        [b'\r', b'\n', ..] => Some(from + newline + 3),
        _ => None,
    })
}

/// The size on a chunk's first line, whatever extensions follow it (RFC 9112 section 7.1).
pub(crate) fn parse_chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|&byte| byte == b';').next()?.trim_ascii();
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|&size| size < 1 << 56)
}
