//! RakNet, the transport of Minecraft Bedrock and other games.

use super::Evidence;
use super::payload::{ByteReader, Payload, is_tiled};
use crate::application::Application::RakNet;

/// In every message outside a connection, after the message id and up to two 64-bit fields.
const OFFLINE_MAGIC: [u8; 16] = 0x00ff_ff00_fefe_fefe_fdfd_fdfd_1234_5678_u128.to_be_bytes();

/// An offline message, or a datagram that its acknowledgement ranges or frames fill exactly.
pub(super) fn detect_raknet(payload: &Payload<'_>) -> Option<Evidence> {
    const ACK: u8 = 0xc0;
    const NAK: u8 = 0xa0;
    let bytes = payload.bytes;
    RakNet.conclude_if(match *bytes.first()? {
        0..0x20 => [1, 2, 9, 17].into_iter().any(|offset| bytes.has_at(offset, &OFFLINE_MAGIC)),
        ACK | NAK => {
            let range_count = bytes.read_be::<2>(1).filter(|&count| count > 0)?;
            (0..range_count).try_fold(3, |offset, _| Some(offset + measure_range(bytes, offset)?))? == payload.len
        }
        // A 24-bit sequence number precedes the frames.
        0x80 | 0x84 | 0x88 | 0x8c => payload.len > 4 && is_tiled(4, payload.len, |offset| measure_frame(bytes, offset)),
        _ => false,
    })
}

/// A flag, and one or two 24-bit sequence numbers.
fn measure_range(bytes: &[u8], offset: usize) -> Option<usize> {
    match bytes.get(offset)? {
        0 => (bytes.read_le::<3>(offset + 1)? <= bytes.read_le::<3>(offset + 4)?).then_some(7),
        1 => Some(4),
        _ => None,
    }
}

/// The flags and the length in bits, the indexes that the reliability requires, a fragment header, and the data.
fn measure_frame(bytes: &[u8], offset: usize) -> Option<usize> {
    const FRAGMENT_FLAG: u8 = 0x10;
    const INDEX_LENS: [usize; 5] = [0, 7, 3, 7, 10];
    let flags = *bytes.get(offset).filter(|&flags| flags & 0x0f == 0)?;
    let bit_count = bytes.read_be::<2>(offset + 1).filter(|&count| count > 0 && count.is_multiple_of(8))?;
    let fragment_header_len = if flags & FRAGMENT_FLAG == 0 { 0 } else { 10 };
    Some(3 + INDEX_LENS.get(usize::from(flags >> 5))? + fragment_header_len + bit_count / 8)
}
