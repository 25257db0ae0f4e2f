//! BitTorrent: the peer protocol, and the protocols over UDP that accompany it.

use super::Evidence;
use super::payload::{ByteReader, Payload};
use crate::application::Application::BitTorrent;

/// The handshake of BEP 3, or the request or piece message for a block of 16 KiB.
pub(super) fn detect_bittorrent_segment(payload: &Payload<'_>) -> Option<Evidence> {
    let bytes = payload.bytes;
    BitTorrent.conclude_if(
        bytes.starts_with(b"\x13BitTorrent protocol")
            || bytes.starts_with(&[0, 0, 0, 13, 6]) && bytes.has_at(13, &[0, 0, 0x40, 0])
            || bytes.starts_with(&[0, 0, 0x40, 9, 7]),
    )
}

/// The DHT (BEP 5), local discovery (BEP 14), a tracker's connect request (BEP 15) or uTP (BEP 29).
pub(super) fn detect_bittorrent_datagram(payload: &Payload<'_>) -> Option<Evidence> {
    const TRACKER_PROTOCOL_ID: [u8; 8] = 0x0417_2710_1980_u64.to_be_bytes();
    let bytes = payload.bytes;
    let is_dht =
        matches!(bytes, [b'd', b'1'..=b'9', b':', ..]) && (bytes.has_keyword("2:id20:") || bytes.has_keyword("1:y1:"));
    BitTorrent.conclude_if(
        is_dht
            || bytes.starts_with(b"BT-SEARCH * HTTP/1.")
            || bytes.starts_with(&TRACKER_PROTOCOL_ID)
            || is_utp(payload).unwrap_or(false),
    )
}

/// A SYN, or two packets of one connection of which one is a bare acknowledgement.
fn is_utp(payload: &Payload<'_>) -> Option<bool> {
    const HEADER_LEN: usize = 20;
    /// The packet type in the high nibble, and version 1.
    const DATA: u8 = 0x01;
    const FIN: u8 = 0x11;
    const STATE: u8 = 0x21;
    const SYN: u8 = 0x41;
    // The extension follows the type, and the window is below 32 MiB.
    let read_connection_id = |bytes: &[u8], len: usize| match bytes {
        [DATA | FIN | STATE | SYN, 0..=2, _, _, _, _, _, _, _, _, _, _, 0 | 1, ..] if len >= HEADER_LEN => {
            bytes.read_be::<2>(2).filter(|&id| id != 0)
        }
        _ => None,
    };
    let is_bare = |bytes: &[u8], len: usize, packet_type: u8| {
        bytes[0] == packet_type && if bytes[1] == 0 { len == HEADER_LEN } else { len <= HEADER_LEN + 34 }
    };
    let (bytes, previous, peer) = (payload.bytes, payload.previous, payload.peer);
    let id = read_connection_id(bytes, payload.len)?;
    // A SYN has measured no delay yet.
    if is_bare(bytes, payload.len, SYN) && bytes.has_at(8, &[0; 4]) {
        return Some(true);
    }
    let is_acknowledgement = is_bare(bytes, payload.len, STATE);
    // The ids of the two directions differ by one.
    let continues_peer = read_connection_id(peer.bytes, peer.len).is_some_and(|other| other.abs_diff(id) <= 1)
        && (is_acknowledgement || is_bare(peer.bytes, peer.len, STATE));
    let continues_previous =
        read_connection_id(previous.bytes, previous.len) == Some(id) && is_acknowledgement && !payload.repeats(4, 4);
    Some(continues_peer || continues_previous)
}
