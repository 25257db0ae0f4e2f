//! Normalisation of `host` and derivation of `domain`, for every program that sets them.

use std::borrow::Cow;
use std::net::Ipv6Addr;
use std::ops::Range;

/// Returns the range of the host in `authority` (RFC 3986 section 3.2): no userinfo, port, brackets or trailing dots.
///
/// An IPv6 address without brackets is all host. The caller converts the result to ASCII lower case.
pub fn find_host_range(authority: &[u8]) -> Range<usize> {
    let mut start = authority.iter().rposition(|&byte| byte == b'@').map_or(0, |offset| offset + 1);
    let text = &authority[start..];
    let find = |delimiter: u8| text.iter().position(|&byte| byte == delimiter).unwrap_or(text.len());
    let is_ipv6 = || str::from_utf8(text).is_ok_and(|text| text.parse::<Ipv6Addr>().is_ok());
    let mut end = start;
    if text.starts_with(b"[") {
        (start, end) = (start + 1, end + find(b']'));
    } else {
        let colon = find(b':');
        end += if colon < text.len() && is_ipv6() { text.len() } else { colon };
    }
    while authority[start..end].ends_with(b".") {
        end -= 1;
    }
    start..end
}

/// A fast path of [`normalize_host`], for a name that is already normalised: alone, or in a URL without a port.
fn find_plain_host(text: &str) -> Option<&str> {
    const IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 128 {
            table[byte as usize] = matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-');
            byte += 1;
        }
        table
    };
    let url_authority = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://"));
    let authority = url_authority.unwrap_or(text);
    let host = match authority.bytes().position(|byte| !IS_PLAIN[usize::from(byte)]) {
        None => authority,
        Some(end) if url_authority.is_some() && authority.as_bytes()[end] == b'/' => &authority[..end],
        Some(_) => return None,
    };
    (!host.ends_with('.')).then_some(host)
}

/// Converts a host name, authority or URL to the form of a record's `host`. The result is empty if it has no host.
pub fn normalize_host(text: &str) -> Cow<'_, str> {
    if let Some(host) = find_plain_host(text) {
        return host.into();
    }
    let mut authority = text;
    if text.contains([':', '/']) {
        authority = text.split_once("://").map_or(text, |(_, rest)| rest);
        authority = authority.split(['/', '?', '#']).next().unwrap_or(authority);
    }
    let host = &authority[find_host_range(authority.as_bytes())];
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
}

/// Returns the registrable part of a normalised `host`, or `None` for an IP address or a public suffix.
pub fn find_registrable_domain(host: &str) -> Option<&str> {
    let mut last_label = host.bytes().rev().take_while(|&byte| byte != b'.');
    if last_label.all(|byte| byte.is_ascii_digit()) || host.as_bytes().contains(&b':') {
        return None;
    }
    let domain = host.get(host.len() - psl::domain(host.as_bytes())?.as_bytes().len()..)?;
    (!domain.starts_with('.')).then_some(domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_host_removes_everything_but_the_lower_case_host() {
        for (input, expected) in [
            ("Example.COM..", "example.com"),
            ("user:p@ss@example.com.:8080", "example.com"),
            ("HTTPS://bob@Example.com/a:b@c?d", "example.com"),
            ("[2001:DB8::1]:443", "2001:db8::1"),
            ("2001:db8::1", "2001:db8::1"),
            ("192.0.2.1:80", "192.0.2.1"),
            ("http://example.com/a://b@c", "example.com"),
            ("https://example.com./", "example.com"),
            ("http://bob@example.com/", "example.com"),
            ("[é", "é"),
            ("[", ""),
            (".", ""),
        ] {
            assert_eq!(normalize_host(input), expected, "{input}");
        }
    }
}
