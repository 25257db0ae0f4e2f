//! The components of a URI that a record may contain (RFC 3986 section 3). Userinfo is always removed.

use memchr::{memchr3, memrchr};

use crate::app::scan::{find, one_of};

/// The components of a URI reference. Absent ones are empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Uri<'a> {
    /// With its `://`.
    pub scheme: &'a [u8],
    /// Host and port.
    pub authority: &'a [u8],
    /// Up to the first `?`, `;` or `#`.
    pub path: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Uri<'a> {
    /// Parses a request target, in which `//` begins a path.
    #[inline]
    pub fn parse_target(text: &'a [u8]) -> Self {
        Self::split(text, scheme_length(text))
    }

    #[inline]
    pub fn parse_referer(text: &'a [u8]) -> Self {
        let find_bare_userinfo = || {
            let first = text.split(|byte| b"/?#".contains(byte)).next()?;
            first.contains(&b'@').then_some(0)
        };
        Self::split(text, scheme_length(text).or(text.starts_with(b"//").then_some(2)).or_else(find_bare_userinfo))
    }

    #[inline]
    fn split(text: &'a [u8], scheme: Option<usize>) -> Self {
        let (mut uri, mut tail) = (Self::default(), text);
        if let Some(length) = scheme {
            uri.scheme = &text[..length];
            tail = strip_userinfo(&text[length..]);
            (uri.authority, tail) = tail.split_at(find::<16>(tail, 0, one_of(b"/?#;")).unwrap_or(tail.len()));
        }
        (uri.path, uri.rest) = tail.split_at(find::<16>(tail, 0, one_of(b"?;#")).unwrap_or(tail.len()));
        uri
    }
}

#[inline]
fn scheme_length(text: &[u8]) -> Option<usize> {
    let name = text.iter().position(|byte| !(byte.is_ascii_alphanumeric() || b"+-.".contains(byte)))?;
    (name > 0 && text[name..].starts_with(b"://")).then_some(name + 3)
}

/// `text` begins with an authority.
#[inline]
fn strip_userinfo(text: &[u8]) -> &[u8] {
    let Some(first_at) = find::<16>(text, 0, one_of(b"@")) else { return text };
    let end = |from: usize| memchr3(b'/', b'?', b'#', &text[from..]).map_or(text.len(), |end| from + end);
    let mut authority = &text[..end(0)];
    // An unescaped `/`, `?` or `#` in a password ends the authority early, which then has a non-numeric port.
    let port = memrchr(b':', authority).map(|colon| &authority[colon + 1..]);
    if first_at > authority.len() && port.is_some_and(|port| !port.iter().all(|b| b.is_ascii_digit() || *b == b']')) {
        authority = &text[..end(first_at)];
    }
    memrchr(b'@', authority).map_or(text, |at| &text[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_parts(uri: Uri<'_>) -> String {
        [uri.scheme, uri.authority, uri.path, uri.rest].map(String::from_utf8_lossy).join("|")
    }

    #[test]
    fn splits_targets() {
        for (text, expected) in [
            ("/a/b;s=1?q#f", "||/a/b|;s=1?q#f"),
            ("//a@b/c", "||//a@b/c|"),
            ("*", "||*|"),
            ("HTTP://Example.org:81?x=a@b", "HTTP://|Example.org:81||?x=a@b"),
            ("ftp://ann:se;cr@t@example.org/f", "ftp://|example.org|/f|"),
            ("http://ann:se#c/ret@example.org/f@g", "http://|example.org|/f@g|"),
            ("http://[::1]/a@b", "http://|[::1]|/a@b|"),
        ] {
            assert_eq!(format_parts(Uri::parse_target(text.as_bytes())), expected);
        }
    }

    #[test]
    fn referer_userinfo_is_removed_in_every_form() {
        assert_eq!(format_parts(Uri::parse_referer(b"//ann:pw@example.org/a?b")), "//|example.org|/a|?b");
        assert_eq!(format_parts(Uri::parse_referer(b"ann:pw@example.org/a")), "|example.org|/a|");
        assert_eq!(format_parts(Uri::parse_referer(b"/people/@ann")), "||/people/@ann|");
    }
}
