//! Truncates the packets of large, already classified flows to their headers.
//!
//! A counter in the kernel could not detect a mirror port's duplicates, or assign each packet to its minute and
//! subscriber. With the headers, the worker counts a shunted packet exactly as it counts any other.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;

use crate::packet::Packet;
use crate::parser::HeaderParser;
use crate::shunt::ShuntKey;
use crate::wire::header::{TCP, UDP};
use crate::wire::{tcp, udp};

/// The payload bytes that are kept, which the worker needs for duplicate detection.
const KEPT_PAYLOAD_LENGTH: u32 = 32;

/// Copying a shorter frame costs less than the look-up.
const MIN_FRAME_LENGTH: u32 = 512;

/// A segment further than this from the previous one belongs to a new connection that reuses the ports.
const MAX_SEQUENCE_DISTANCE: u32 = 4 << 20;

/// The content type and major version of a TLS handshake record.
const TLS_HANDSHAKE_PREFIX: u32 = 0x1603;

const QUIC_LONG_HEADER: u32 = 1 << 31;

/// Sized by the loader, and filled by the workers.
#[map]
static SHUNTED_FLOWS: LruHashMap<ShuntKey, u32> = LruHashMap::with_max_entries(1, 0);

/// Returns the length to which a frame of `length` bytes can be truncated, or `None` if the worker needs all of it.
#[inline(always)]
pub fn compute_truncated_length(packet: &impl Packet, parser: &HeaderParser, length: u32) -> Option<u32> {
    let offset = parser.transport_offset.get();
    match parser.protocol.get() {
        _ if parser.is_fragment() => None,
        TCP => {
            let offset_and_flags = packet.load_word(offset + tcp::OFFSET_AND_FLAGS)?;
            if offset_and_flags & tcp::SYN != 0 {
                let _ = SHUNTED_FLOWS.remove(&build_key(packet, parser)?);
                return None;
            }
            let payload_offset = offset + 4 * (offset_and_flags >> 28).max(tcp::MIN_HEADER_WORDS);
            if length < MIN_FRAME_LENGTH || packet.load_u16(payload_offset)? == TLS_HANDSHAKE_PREFIX {
                return None;
            }
            let previous = SHUNTED_FLOWS.get_ptr_mut(&build_key(packet, parser)?)?;
            let sequence = packet.load_word(offset + tcp::SEQUENCE)?;
            // SAFETY: the pointer is to the map's value. A concurrent write leaves one of two recent numbers.
            let previous = unsafe { &mut *previous };
            let distance = sequence.wrapping_sub(*previous).wrapping_add(MAX_SEQUENCE_DISTANCE);
            (distance < 2 * MAX_SEQUENCE_DISTANCE).then(|| {
                *previous = sequence;
                payload_offset + KEPT_PAYLOAD_LENGTH
            })
        }
        // Without a checksum, duplicate detection needs the complete payload.
        UDP if length >= MIN_FRAME_LENGTH
            && packet.load_word(offset + udp::LENGTH)? & QUIC_LONG_HEADER == 0
            && packet.load_u16(offset + udp::CHECKSUM)? != 0 =>
        {
            SHUNTED_FLOWS.get_ptr(&build_key(packet, parser)?).map(|_| offset + udp::LENGTH + KEPT_PAYLOAD_LENGTH)
        }
        _ => None,
    }
}

#[inline(always)]
fn build_key(packet: &impl Packet, parser: &HeaderParser) -> Option<ShuntKey> {
    let ([a, b, c, d], [e, f, g, h]) = (parser.load_address(packet, true)?, parser.load_address(packet, false)?);
    let ports = packet.load_word(parser.transport_offset.get())?;
    Some(ShuntKey { addresses: [a, b, c, d, e, f, g, h], ports, protocol: parser.protocol.get() })
}
