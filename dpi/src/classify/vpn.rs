//! VPNs and proxies.

use etherparse::IpNumber;

use super::Evidence;
use super::payload::{ByteReader, Payload, looks_random};
use crate::application::Application::{self, Ipsec, OpenVpn, Pptp, Socks, WireGuard};

const NAT_TRAVERSAL_PORT: u16 = 4500;
/// The largest step between two packet counters that still shows one sequence.
const MAX_COUNTER_STEP: usize = 64;

/// ESP, AH, and PPTP's enhanced GRE (RFC 2637 section 4.1).
pub(super) fn detect_ip_protocol(protocol: IpNumber, bytes: &[u8]) -> Option<Application> {
    match (protocol, bytes) {
        (IpNumber::ENCAPSULATING_SECURITY_PAYLOAD | IpNumber::AUTHENTICATION_HEADER, _) => Some(Ipsec),
        (IpNumber::GRE, [0x20 | 0x30, 0x01 | 0x81, 0x88, 0x0b, ..]) => Some(Pptp),
        _ => None,
    }
}

/// The header of IKE version 1 or 2 (RFC 7296 section 3.1), after the non-ESP marker if there is one.
pub(super) fn detect_ike(payload: &Payload<'_>) -> Option<Evidence> {
    let offset = if payload.bytes.starts_with(&[0; 4]) { 4 } else { 0 };
    let has_version_and_exchange =
        matches!(payload.bytes.get(offset + 17..)?, [0x10, 1..=6 | 32 | 33 | 240.., ..] | [0x20, 34..=44, ..]);
    Ipsec.conclude_if(has_version_and_exchange && offset + payload.bytes.read_be::<4>(offset + 24)? == payload.len)
}

/// RFC 3948: the same SPI with the next sequence number. Many protocols begin with an id and a counter, so this also
/// needs the port.
pub(super) fn detect_esp(payload: &Payload<'_>) -> Option<Evidence> {
    Ipsec.conclude_if(
        payload.has_port(NAT_TRAVERSAL_PORT)
            && payload.len >= 32
            && payload.len.is_multiple_of(4)
            && payload.repeats(0, 4)
            && payload.advances::<4>(4, 1..=MAX_COUNTER_STEP),
    )
}

/// The WireGuard paper, section 5.4: handshake messages have fixed lengths, and data has a receiver and a counter.
pub(super) fn detect_wireguard(payload: &Payload<'_>) -> Option<Evidence> {
    let (bytes, previous) = (payload.bytes, payload.previous.bytes);
    let &[message_type, 0, 0, 0, ..] = bytes else { return None };
    WireGuard.conclude_if(match (message_type, payload.len) {
        (1, 148) | (2, 92) | (3, 64) => looks_random(bytes.get(12..44)?),
        (4, 32..) => {
            let step = bytes.read_le::<6>(8)?.wrapping_sub(previous.read_le::<6>(8)?);
            payload.repeats(0, 8) && (1..=MAX_COUNTER_STEP).contains(&step) && looks_random(bytes.get(16..32)?)
        }
        _ => false,
    })
}

/// The first byte has an opcode and a key id. Control packets continue with the sender's session id, and data packets
/// with a peer id and, under an AEAD cipher, a packet counter.
pub(super) fn detect_openvpn(payload: &Payload<'_>) -> Option<Evidence> {
    const SOFT_RESET: u8 = 3;
    const CONTROL: u8 = 4;
    const ACK: u8 = 5;
    const CLIENT_RESET: u8 = 7;
    const SERVER_RESET: u8 = 8;
    const DATA_V2: u8 = 9;
    const CLIENT_RESET_V3: u8 = 10;
    const CONTROL_WITH_KEY: u8 = 11;
    /// A client's reset without an HMAC, and with those of MD5, SHA-1, SHA-256 and SHA-512.
    const RESET_LENS: [usize; 5] = [14, 38, 42, 54, 86];
    let (bytes, previous) = (payload.bytes, payload.previous.bytes);
    let (first, previous_first) = (*bytes.first()?, *previous.first()?);
    if first & 7 != previous_first & 7 {
        return None;
    }
    let has_same_session = payload.len >= 14 && payload.repeats(1, 8) && looks_random(&bytes[1..9]);
    match (previous_first >> 3, first >> 3) {
        (DATA_V2, DATA_V2) => OpenVpn.suggest_if(
            matches!(bytes, [_, 0, ..] | [_, 0xff, 0xff, 0xff, ..])
                && payload.repeats(0, 4)
                && payload.advances::<4>(4, 1..=MAX_COUNTER_STEP),
        ),
        (CLIENT_RESET, CLIENT_RESET) => OpenVpn.conclude_if(
            first & 7 == 0
                && has_same_session
                && payload.len == payload.previous.len
                && RESET_LENS.contains(&payload.len),
        ),
        (SOFT_RESET | CLIENT_RESET | SERVER_RESET | CLIENT_RESET_V3 | CONTROL_WITH_KEY, CONTROL | ACK)
        | (CONTROL, ACK)
        | (ACK, CONTROL) => OpenVpn.conclude_if(has_same_session),
        _ => None,
    }
}

/// A control message with the magic cookie of RFC 2637 section 1.4.
pub(super) fn detect_pptp(payload: &Payload<'_>) -> Option<Evidence> {
    Pptp.conclude_if(payload.bytes.has_at(2, &[0, 1, 0x1a, 0x2b, 0x3c, 0x4d]))
}

/// The reply to a SOCKS 4 request or a SOCKS 5 greeting, or the request that follows that greeting (RFC 1928).
pub(super) fn detect_socks(payload: &Payload<'_>) -> Option<Evidence> {
    let (previous, peer) = (payload.previous, payload.peer);
    let is_greeting =
        |bytes: &[u8], len: usize| matches!(*bytes, [5, count @ 1..=9, ..] if len == 2 + usize::from(count));
    Socks.conclude_if(match (payload.index, payload.bytes) {
        (0, [5, 0..=9 | 0x80..]) => is_greeting(peer.bytes, peer.len),
        (0, [0, 90..=93, ..]) => payload.len == 8 && peer.len >= 9 && matches!(peer.bytes, [4, 1 | 2, ..]),
        // Only the server's direction is captured.
        (1, [5, 0, 0, 1 | 4, ..]) => matches!(previous.bytes, [5, 0]),
        (1, [5, 1..=3, 0, 1 | 3 | 4, ..]) => is_greeting(previous.bytes, previous.len),
        _ => false,
    })
}
