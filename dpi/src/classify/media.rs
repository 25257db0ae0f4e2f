//! Calls and streaming: signalling, NAT traversal and media transport.

use super::Evidence;
use super::payload::{ByteReader, Payload, is_tiled};
use crate::application::Application::{MpegTs, Rtmp, Rtp, Rtsp, Sip, Stun};

const STUN_HEADER_LEN: usize = 20;
const RTP_HEADER_LEN: usize = 12;

/// The request or status line of RFC 3261 section 7. Empty lines are keep-alives, and may precede it.
pub(super) fn detect_sip(payload: &Payload<'_>) -> Option<Evidence> {
    let line = payload.bytes.trim_ascii_start().read_line()?;
    Sip.conclude_if(line.starts_with(b"SIP/2.0 ") || line.ends_with(b" SIP/2.0"))
}

/// The request or status line of RFC 7826 section 7, or RTP that is interleaved as in section 14.
pub(super) fn detect_rtsp(payload: &Payload<'_>) -> Option<Evidence> {
    if let [b'$', 0..=7, _, _, 0x80..=0xbf, ..] = payload.bytes {
        let end = 4 + payload.bytes.read_be::<2>(2)?;
        return Rtsp.suggest_if(end == payload.len || payload.bytes.has_at(end, b"$"));
    }
    let line = payload.bytes.read_line()?;
    Rtsp.conclude_if(
        line.starts_with_any(&["RTSP/1.0 ", "RTSP/2.0 "])
            || line.ends_with(b" RTSP/1.0")
            || line.ends_with(b" RTSP/2.0"),
    )
}

/// Adobe's RTMP specification: the handshake of section 5.2, or an AMF0 command of section 7.2.
pub(super) fn detect_rtmp(payload: &Payload<'_>) -> Option<Evidence> {
    /// The version byte and one block. The server sends a second block at once.
    const HANDSHAKE_LENS: [usize; 2] = [1537, 3073];
    const COMMAND_MESSAGE: u8 = 20;
    let (bytes, previous) = (payload.bytes, payload.previous);
    let is_handshake = match (payload.index, bytes, previous.bytes) {
        (0, [3, ..], _) => {
            // The field after the timestamp is zero, unless Flash puts its version there.
            let has_zero_field = bytes.has_at(5, &[0; 4]) && !bytes.has_at(9, &[0; 2]) && bytes[1..].len() >= 500;
            HANDSHAKE_LENS.contains(&payload.len) || has_zero_field && payload.peer.bytes.starts_with(&[3])
        }
        (1, _, [3, ..]) => previous.len + payload.len == HANDSHAKE_LENS[0],
        _ => false,
    };
    let is_command = matches!(bytes, [2..=0x3f, _, _, _, 0, _, _, COMMAND_MESSAGE, _, 0, 0, 0, 2, 0, ..]);
    Rtmp.conclude_if(is_handshake || is_command)
}

/// Returns the length of the message that `bytes` begin with, if it has the magic cookie of RFC 8489 section 5.
fn measure_stun_message(bytes: &[u8]) -> Option<usize> {
    let [0..=0x3f, _, _, _, 0x21, 0x12, 0xa4, 0x42, ..] = bytes else { return None };
    Some(STUN_HEADER_LEN + bytes.read_be::<2>(2)?)
}

/// A message with the magic cookie, or one of RFC 3489, whose attributes must then fill it exactly.
pub(super) fn detect_stun(payload: &Payload<'_>) -> Option<Evidence> {
    let bytes = payload.bytes;
    let measure_attribute = |offset: usize| Some(4 + bytes.read_be::<2>(offset + 2)?.next_multiple_of(4));
    let is_classic = matches!(bytes, [0, 1..=4, ..] | [1, 1..=4 | 0x11..=0x14, ..])
        && STUN_HEADER_LEN + bytes.read_be::<2>(2)? == payload.len
        && is_tiled(STUN_HEADER_LEN, payload.len, measure_attribute);
    Stun.conclude_if(is_classic || measure_stun_message(bytes).is_some_and(|len| len <= payload.len))
}

/// A segment may hold several messages, or a part of one.
pub(super) fn detect_stun_segment(payload: &Payload<'_>) -> Option<Evidence> {
    Stun.conclude_if(measure_stun_message(payload.bytes).is_some()).or_else(|| detect_turn_channel(payload))
}

/// ChannelData messages of RFC 8656 section 12.4, twice on one of the first channels. GTPv2 and others have the same
/// header, so the data must begin like RTP or DTLS.
pub(super) fn detect_turn_channel(payload: &Payload<'_>) -> Option<Evidence> {
    let is_channel_data = |bytes: &[u8], wire_len: usize| {
        let fills_payload = |len: usize| [4 + len, 4 + len.next_multiple_of(4)].contains(&wire_len);
        wire_len >= 24
            && matches!(bytes, [0x40, _, _, _, 0x80..=0xbf, ..] | [0x40, _, _, _, 20..=23, 0xfe, ..])
            && bytes.read_be::<2>(2).is_some_and(fills_payload)
    };
    Stun.suggest_if(
        is_channel_data(payload.bytes, payload.len)
            && is_channel_data(payload.previous.bytes, payload.previous.len)
            && payload.repeats(0, 2),
    )
}

/// RFC 3550: consecutive packets of one source (appendix A.1), or an RTCP report whose length fits its block count.
/// SRTP leaves both headers in clear.
pub(super) fn detect_rtp(payload: &Payload<'_>) -> Option<Evidence> {
    const SENDER_REPORT: u8 = 200;
    const RECEIVER_REPORT: u8 = 201;
    /// Ten seconds of the 90 kHz video clock. Video frames may be sent out of presentation order.
    const MAX_TIMESTAMP_STEP: usize = 900_000;
    let &[first @ 0x80..=0xbf, second, ..] = payload.bytes else { return None };
    if matches!(second, SENDER_REPORT | RECEIVER_REPORT) {
        let word_count = 6 * usize::from(first & 0x1f) + if second == SENDER_REPORT { 6 } else { 1 };
        return Rtp.conclude_if(payload.bytes.read_be::<2>(2)? == word_count && 4 * (word_count + 1) <= payload.len);
    }
    let is_next_packet = payload.len >= RTP_HEADER_LEN
        && matches!(payload.previous.bytes, [0x80..=0xbf, ..])
        && !(64..96).contains(&(second & 0x7f))
        && payload.repeats(8, 4)
        && payload.advances::<2>(2, 1..=16)
        && (payload.advances::<4>(4, 0..=MAX_TIMESTAMP_STEP)
            || payload.advances::<4>(4, u32::MAX as usize - MAX_TIMESTAMP_STEP..=u32::MAX as usize));
    // Zeros where the source identifier would be are common in other protocols.
    Rtp.conclude_if(is_next_packet && !payload.bytes.has_at(8, &[0; 4])).or(Rtp.suggest_if(is_next_packet))
}

/// ISO/IEC 13818-1 section 2.4.3: packets of 188 bytes, each beginning with the sync byte.
pub(super) fn detect_mpeg_ts(payload: &Payload<'_>) -> Option<Evidence> {
    const PACKET_LEN: usize = 188;
    const SYNC_BYTE: u8 = 0x47;
    let has_sync_bytes = |bytes: &[u8], len: usize| {
        len > 0 && len.is_multiple_of(PACKET_LEN) && bytes.iter().step_by(PACKET_LEN).all(|&byte| byte == SYNC_BYTE)
    };
    if !has_sync_bytes(payload.bytes, payload.len) {
        return None;
    }
    MpegTs
        .conclude_if(payload.bytes.len() > 3 * PACKET_LEN)
        .or(MpegTs.suggest_if(has_sync_bytes(payload.previous.bytes, payload.previous.len)))
}
