//! HTTP, TLS, DTLS and QUIC, for the flows that their parsers give no `host`.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Evidence;
use super::payload::{ByteReader, Payload, looks_random};
use crate::application::Application::{Dtls, Http, Quic, Tls};

/// RFC 5246 section 6.2.3.
const MAX_TLS_RECORD_LEN: usize = (1 << 14) + 2048;
const MAX_CONNECTION_ID_LEN: usize = 20;

pub(super) fn detect_http(payload: &Payload<'_>) -> Option<Evidence> {
    let line = payload.bytes.read_line()?;
    let is_response = matches!(line.strip_prefix(b"HTTP/1."), Some([b'0' | b'1', b' ', b'1'..=b'5', ..]));
    let is_request = line.first().is_some_and(u8::is_ascii_uppercase)
        && (line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") || line == b"PRI * HTTP/2.0");
    Http.conclude_if(is_response || is_request)
}

/// A record header: content type, version and length (RFC 8446 section 5.1).
pub(super) fn detect_tls(payload: &Payload<'_>) -> Option<Evidence> {
    let &[content_type, 3, 0..=3, ..] = payload.bytes else { return None };
    let record_len = payload.bytes.read_be::<2>(3)?;
    Tls.conclude_if(match content_type {
        20 => record_len == 1,
        21 => (2..=96).contains(&record_len),
        22 | 23 => (1..=MAX_TLS_RECORD_LEN).contains(&record_len),
        _ => false,
    })
}

/// In a download, records rarely begin at a segment boundary, but have 16 KiB of plaintext and a short tag.
pub(super) fn detect_unaligned_tls(payload: &Payload<'_>) -> Option<Evidence> {
    static HEADER: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\x17\x03\x03\x40"));
    let offset = HEADER.find(payload.bytes)?;
    Tls.conclude_if(matches!(payload.bytes.get(offset + 4), Some(0x11 | 0x18 | 0x10)))
}

/// RFC 6347 section 4.1. Version 0x0100 is OpenSSL's from before the standard, which Cisco AnyConnect uses.
pub(super) fn detect_dtls(payload: &Payload<'_>) -> Option<Evidence> {
    const HEADER_LEN: usize = 13;
    let (&[20..=23, 0xfe, 0xfd | 0xff, 0, ..] | &[20..=23, 1, 0, 0, _, 0, ..]) = payload.bytes else { return None };
    let end = HEADER_LEN + payload.bytes.read_be::<2>(11).filter(|&len| len > 0)?;
    let has_next_record = end < payload.len && matches!(payload.bytes.get(end), None | Some(20..=25 | 0x20..=0x3f));
    Dtls.conclude_if(end == payload.len || has_next_record)
}

/// RFC 8999 section 5.1, and the public header of Google's versions up to Q043.
pub(super) fn detect_quic_long_header(payload: &Payload<'_>) -> Option<Evidence> {
    let bytes = payload.bytes;
    let is_google_version =
        |offset: usize| matches!(bytes.get(offset..), Some([b'Q' | b'T', b'0', b'0'..=b'9', b'0'..=b'9', ..]));
    if *bytes.first()? < 0x80 {
        // The flags announce a version and an 8-byte connection id.
        return Quic.conclude_if(bytes[0] & 0x09 == 0x09 && is_google_version(9));
    }
    if is_google_version(1) {
        return Quic.conclude_if(true);
    }
    let version = bytes.read_be::<4>(1)?;
    let is_draft = matches!(version, 0xff00_0001..=0xff00_0022 | 0xface_b000..=0xface_b0ff);
    // RFC 9000 section 15 reserves these to force version negotiation.
    let is_reserved = version & 0x0f0f_0f0f == 0x0a0a_0a0a && payload.len >= 1200;
    let has_connection_ids = || {
        let destination_len = bytes.read_be::<1>(5).filter(|&len| len <= MAX_CONNECTION_ID_LEN)?;
        let source_len = bytes.read_be::<1>(6 + destination_len).filter(|&len| len <= MAX_CONNECTION_ID_LEN)?;
        Some(destination_len + source_len >= 4)
    };
    Quic.conclude_if(is_draft || (matches!(version, 1 | 0x6b33_43cf) || is_reserved) && has_connection_ids()?)
}

/// Successive short headers repeat the connection id, while header protection randomises the first byte's low five
/// bits (RFC 9001 section 5.4.1).
pub(super) fn detect_quic_short_header(payload: &Payload<'_>) -> Option<Evidence> {
    const MIN_LEN: usize = 25;
    let (&[first @ 0x40..=0x7f, ..], &[previous @ 0x40..=0x7f, ..]) = (payload.bytes, payload.previous.bytes) else {
        return None;
    };
    Quic.suggest_if(
        (first ^ previous) & 0x1f != 0
            && payload.len >= MIN_LEN
            && payload.repeats(1, 8)
            && looks_random(&payload.bytes[1..9]),
    )
}
