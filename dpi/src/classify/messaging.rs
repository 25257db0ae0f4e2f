//! Messengers and conferencing. Where no specification is named, the format is that of captured packets.

use arrayvec::ArrayVec;

use super::Evidence;
use super::payload::{ByteReader, Payload, looks_random};
use crate::application::Application::{Discord, Mqtt, Telegram, WhatsApp, Xmpp, Zoom};

/// The IP discovery of Discord's voice documentation, or the voice client's keep-alive.
pub(super) fn detect_discord(payload: &Payload<'_>) -> Option<Evidence> {
    Discord.conclude_if(matches!(
        (payload.len, payload.bytes),
        (74, [0, 1 | 2, 0, 70, ..]) | (8, [0x13, 0x37, 0xca, 0xfe, ..] | [0x13, 0x37, 0xf0, 0x0d, ..])
    ))
}

/// A control message to or from a call relay: a 16-byte peer tag, and then twelve bytes of ones.
pub(super) fn detect_telegram_call(payload: &Payload<'_>) -> Option<Evidence> {
    let bytes = payload.bytes;
    Telegram.conclude_if(payload.len >= 32 && bytes.has_at(16, &[0xff; 12]) && looks_random(&bytes[..12]))
}

/// The first message of MTProto's abridged, intermediate or padded transport. The obfuscated one has no signature.
pub(super) fn detect_telegram_transport(payload: &Payload<'_>) -> Option<Evidence> {
    /// An authorisation key id, a message key and one cipher block.
    const MIN_MESSAGE_LEN: usize = 40;
    let (header_len, message_len) = match *payload.bytes {
        _ if !payload.is_first() => return None,
        [0xef, 0x7f, ..] => (5, 4 * payload.bytes.read_le::<3>(2)?),
        [0xef, word_count @ 0..0x7f, ..] => (2, 4 * usize::from(word_count)),
        [0xee, 0xee, 0xee, 0xee, ..] | [0xdd, 0xdd, 0xdd, 0xdd, ..] => (8, payload.bytes.read_le::<4>(4)?),
        _ => return None,
    };
    // A message is either unencrypted, with a key id of zero, or whole cipher blocks after 24 bytes.
    let is_message = header_len == 8 || payload.bytes.has_at(header_len, &[0; 8]) || message_len % 16 == 8;
    Telegram.conclude_if(message_len >= MIN_MESSAGE_LEN && header_len + message_len == payload.len && is_message)
}

/// The client begins with an edge routing header, or with `WA` and a version.
pub(super) fn detect_whatsapp(payload: &Payload<'_>) -> Option<Evidence> {
    let is_header = |start: &[u8]| {
        let header: ArrayVec<u8, 4> = start.iter().chain(payload.bytes).copied().take(4).collect();
        matches!(header[..], [b'E', b'D', 0, 0 | 1] | [b'W', b'A', 1..=9, 0..=9])
    };
    // The header may be split between two segments.
    WhatsApp.conclude_if(
        payload.index <= 2 && (is_header(&[]) || payload.previous.len < 4 && is_header(payload.previous.bytes)),
    )
}

/// The handshake with a media server, a connectivity check between peers, or media. The last is described by Michel et
/// al., "Enabling Passive Measurement of Zoom Performance in Production Networks", IMC 2022.
pub(super) fn detect_zoom(payload: &Payload<'_>) -> Option<Evidence> {
    const UUID_TEXT_LEN: usize = 36;
    let bytes = payload.bytes;
    match bytes {
        // A request has a 16-byte token and a small 64-bit number. The response repeats the token.
        [1, 0, 1..=9, ..] => {
            Zoom.conclude_if(payload.len > 64 && bytes.has_at(19, &[0; 7]) && looks_random(&bytes[3..19]))
        }
        [2, 0, 1..=9, token @ ..] => {
            let [1, 0, _, sent @ ..] = payload.peer.bytes else { return None };
            Zoom.conclude_if(sent.len() > 8 && token.starts_with(sent) && looks_random(sent))
        }
        // A keep-alive has a sequence number, a time and a sender's id, all of which the response repeats.
        [4, 0, echo @ ..] => Zoom.conclude_if(matches!(
            payload.peer.bytes,
            [3, 0, sent @ ..] if sent.len() >= 11 && echo.starts_with(&sent[..11]) && looks_random(&sent[3..7])
        )),
        // An address and a UUID, both as text after a 32-bit length.
        [0x1f, 2, 1, ..] => {
            let address_len = bytes.read_be::<4>(24).filter(|&len| len <= 45)?;
            Zoom.conclude_if(bytes.read_be::<4>(28 + address_len)? == UUID_TEXT_LEN)
        }
        // A sequence number and a direction, and then the type of the media.
        [5, _, _, _, _, _, _, 0 | 1 | 4 | 5, 10 | 13 | 15 | 16 | 21 | 30 | 32..=35, ..] => {
            Zoom.suggest_if(payload.repeats(0, 1) && payload.advances::<2>(1, 1..=16))
        }
        _ => None,
    }
}

/// A stream header or a stanza (RFC 6120 sections 4 and 8).
pub(super) fn detect_xmpp(payload: &Payload<'_>) -> Option<Evidence> {
    const NAMESPACES: [&str; 4] = ["jabber:", "jabber.org/", "urn:xmpp:", "urn:ietf:params:xml:ns:xmpp-"];
    let bytes = Some(payload.bytes.trim_ascii_start()).filter(|bytes| bytes.starts_with(b"<"))?;
    let is_stanza = bytes.starts_with_any(&["<iq ", "<presence ", "<message "])
        && [" to=", " from=", " type="].iter().any(|attribute| bytes.has_keyword(attribute));
    Xmpp.conclude_if(
        is_stanza
            || bytes.starts_with_any(&["<stream:stream", "<stream:features", "</stream:stream>"])
            || NAMESPACES.iter().any(|namespace| bytes.has_keyword(namespace)),
    )
}

/// CONNECT, PUBLISH or a ping exchange of MQTT 3.1 to 5.0.
pub(super) fn detect_mqtt(payload: &Payload<'_>) -> Option<Evidence> {
    let (&first @ (0x10 | 0x30..=0x35 | 0xd0), rest) = payload.bytes.split_first()? else { return None };
    // The remaining length has seven bits in each byte, lowest first.
    let digit_count = 1 + rest.iter().take(4).position(|&byte| byte < 0x80)?;
    let (digits, body) = rest.split_at(digit_count);
    let remaining_len = digits.iter().rfold(0, |value, &digit| value << 7 | usize::from(digit & 0x7f));
    Mqtt.conclude_if(match first {
        0x10 => body.starts_with(b"\0\x04MQTT") || body.starts_with(b"\0\x06MQIsdp"),
        0xd0 => payload.len == 2 && remaining_len == 0 && payload.peer.bytes == [0xc0, 0],
        _ => {
            let topic = body.get(2..2 + body.read_be::<2>(0)?)?;
            1 + digit_count + remaining_len == payload.len
                && topic.contains(&b'/')
                && topic.iter().all(|byte| matches!(byte, b' '..=b'~'))
        }
    })
}
