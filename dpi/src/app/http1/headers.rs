//! The header fields of an HTTP/1.x message (RFC 9112 section 5).

use httparse::{EMPTY_HEADER, Status};
use memchr::memchr;
use serde::{Deserialize, Serialize};
use tapline_net::cache::prefetch_lines;
use tapline_record::Field;

use super::syntax::is_token;
use super::uri::Uri;
use crate::app::host::append_host;
use crate::app::scan::{find, is_control, one_of};
use crate::context::ParserContext;
use crate::fields::{FieldBuffer, copy_bytes};

/// How the headers delimit the body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Framing {
    #[default]
    Unstated,
    Length(u64),
    Chunked,
}

/// The headers needed for a record or for framing. Of repeated headers, the first is used.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Headers<'a> {
    host: Option<&'a [u8]>,
    user_agent: Option<&'a [u8]>,
    referer: Option<&'a [u8]>,
    pub content_type: Option<&'a [u8]>,
    pub framing: Framing,
    has_transfer_encoding: bool,
    pub expects_continue: bool,
    pub upgrades_to_http2: bool,
}

impl<'a> Headers<'a> {
    pub fn for_request(host: Option<&'a [u8]>, user_agent: Option<&'a [u8]>, referer: Option<&'a [u8]>) -> Self {
        Self { host, user_agent, referer, ..Self::default() }
    }

    /// The fast path: parses a complete block of unfolded CRLF-terminated lines, and returns its length. The design
    /// page has its measured gain over httparse.
    #[inline]
    pub fn parse_strict(block: &'a [u8]) -> Option<(Self, usize)> {
        // Each line's offset depends on the previous line, so the hardware prefetcher cannot run ahead.
        prefetch_lines(block.as_ptr(), 8);
        let (mut headers, mut start) = (Self::default(), 0);
        loop {
            let end = find::<64>(block, start, is_control).filter(|&end| block[end..].starts_with(b"\r\n"))?;
            if end == start {
                return Some((headers, end + 2));
            }
            // A space before the colon indicates a folded line or an invalid name.
            let colon = find::<32>(block, start, one_of(b": \r")).filter(|&colon| block[colon] == b':')?;
            headers.add(&block[start..colon], &block[colon + 1..end]);
            start = end + 2;
        }
    }

    /// Parses the complete lines of any block with httparse, after unfolding them and dropping invalid ones.
    pub fn parse_lenient(block: &[u8], normalized: &'a mut Vec<u8>) -> Self {
        let (mut line_count, mut is_valid_line) = (0, false);
        for line in block.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let value = if matches!(line[0], b' ' | b'\t') {
                // RFC 9112 section 5.2: a folded line continues the one before it, after a space.
                if !is_valid_line {
                    continue;
                }
                normalized.pop();
                normalized.push(b' ');
                line
            } else {
                let (name, value) = line.split_at(memchr(b':', line).unwrap_or(0));
                let name = name.trim_ascii_end();
                is_valid_line = !name.is_empty() && name.iter().all(|&byte| is_token(byte));
                if !is_valid_line {
                    continue;
                }
                line_count += 1;
                normalized.extend_from_slice(name);
                value
            };
            normalized.extend(value.trim_ascii().iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte }));
            normalized.push(b'\n');
        }
        normalized.push(b'\n');
        let (mut storage, mut headers) = (vec![EMPTY_HEADER; line_count], Self::default());
        if let Ok(Status::Complete((_, all))) = httparse::parse_headers(normalized, &mut storage) {
            all.iter().for_each(|header| headers.add(header.name.as_bytes(), header.value));
        }
        headers
    }

    #[inline(always)]
    fn add(&mut self, name: &[u8], value: &'a [u8]) {
        let (is_named, value) = (|expected: &[u8]| name.eq_ignore_ascii_case(expected), || value.trim_ascii());
        match name.len() {
            4 if is_named(b"host") => _ = self.host.get_or_insert(value()),
            6 if is_named(b"expect") => self.expects_continue = true,
            7 if is_named(b"referer") => _ = self.referer.get_or_insert(value()),
            7 if is_named(b"upgrade") => self.upgrades_to_http2 = value().starts_with(b"h2c"),
            10 if is_named(b"user-agent") => _ = self.user_agent.get_or_insert(value()),
            12 if is_named(b"content-type") => _ = self.content_type.get_or_insert(value()),
            14 if is_named(b"content-length") && !self.has_transfer_encoding && self.framing == Framing::Unstated => {
                self.framing = parse_content_length(value()).map_or(Framing::Unstated, Framing::Length);
            }
            // RFC 9112 section 6.3: it overrides a length, and only a final `chunked` frames the body.
            17 if is_named(b"transfer-encoding") && !value().eq_ignore_ascii_case(b"identity") => {
                let last = value().rsplit(|&byte| byte == b',').next().unwrap_or_default().trim_ascii();
                self.framing = if last.eq_ignore_ascii_case(b"chunked") { Framing::Chunked } else { Framing::Unstated };
                self.has_transfer_encoding = true;
            }
            _ => {}
        }
    }

    /// Returns a request's fields, with `host` first.
    #[inline]
    pub fn build_request_fields(&self, method: &[u8], target: &[u8], context: &mut ParserContext<'_>) -> FieldBuffer {
        let uri = if method == b"CONNECT" {
            Uri { authority: target, ..Uri::default() }
        } else {
            let uri = Uri::parse_target(target);
            let authority = if uri.authority.is_empty() { self.host.unwrap_or_default() } else { uri.authority };
            Uri { authority, path: if uri.path.is_empty() { b"/" } else { uri.path }, ..uri }
        };
        let append_referer = |text: &mut Vec<u8>| {
            if let Some(uri) = self.referer.map(Uri::parse_referer) {
                [uri.scheme, uri.authority, uri.path].iter().for_each(|part| text.extend_from_slice(part));
            }
        };
        FieldBuffer::new(
            context.buffers,
            [
                (Field::Host, &|text| append_host(uri.authority, text)),
                (Field::Path, &copy_bytes(uri.path)),
                (Field::Query, &copy_bytes(if context.keep_query { uri.rest } else { &[] })),
                (Field::Method, &copy_bytes(method)),
                (Field::UserAgent, &copy_bytes(self.user_agent.unwrap_or_default())),
                (Field::Referer, &append_referer),
            ],
        )
    }
}

/// For a list of equal lengths, which RFC 9110 section 8.6 allows, returns the first.
fn parse_content_length(value: &[u8]) -> Option<u64> {
    let digits = value.split(|&byte| byte == b',').next()?.trim_ascii();
    let length = digits.iter().try_fold(0u64, |length, &digit| {
        Some(length * 10 + u64::from(char::from(digit).to_digit(10)?)).filter(|&length| length < 1 << 56)
    });
    length.filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strict_parser_matches_httparse_or_declines() {
        let names = ["Host", "hOST", "Referer", "User-Agent", "Content-Type", "Content-Length", "Expect", "X", ""];
        let (mut random, mut parsed_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let mut block = Vec::new();
            for _ in 0..random.usize(..8) {
                let (name, value) = (names[random.usize(..names.len())], "7".repeat(random.usize(..90)));
                let line = [format!("{name}: {value} \r\n"), "Transfer-Encoding:chunked\r\n".into()];
                block.extend(line[usize::from(random.u8(..9) == 0)].bytes());
            }
            if random.bool() {
                block.insert(random.usize(..=block.len()), b" \t\r\n:\0\x7f\xff("[random.usize(..9)]);
            }
            block.extend(b"\r\nbody");
            if let Some((headers, length)) = Headers::parse_strict(&block) {
                assert_eq!(
                    headers,
                    Headers::parse_lenient(&block[..length], &mut Vec::new()),
                    "{}",
                    block.escape_ascii()
                );
                parsed_count += 1;
            }
        }
        assert!(parsed_count > 2500, "{parsed_count}");
    }
}
