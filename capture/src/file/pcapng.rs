//! The pcapng format (draft-ietf-opsawg-pcapng).

use super::record::{ByteOrder, FormatError, Record};
use crate::Frame;

/// The type of a section header, which is the same in both byte orders.
pub(super) const SECTION_HEADER: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;

const END_OF_OPTIONS: u16 = 0;
const TIME_RESOLUTION: u16 = 9;
const TIME_OFFSET: u16 = 14;

/// A block's type and length, and its length again.
const FRAMING_LENGTH: usize = 12;
const MAX_BLOCK_LENGTH: usize = 64 << 20;
const MAX_INTERFACES: usize = 1 << 16;

mod block {
    pub const TYPE: usize = 0;
    pub const TOTAL_LENGTH: usize = 4;
    pub const BODY: usize = 8;
}

/// Offsets from the start of the block.
mod section_header {
    pub const BYTE_ORDER_MAGIC: usize = 8;
    pub const MAJOR_VERSION: usize = 12;
    pub const LENGTH: usize = 16;
}

/// Offsets in the body of an enhanced or obsolete packet block.
mod packet_header {
    pub const INTERFACE: usize = 0;
    pub const TIMESTAMP_HIGH: usize = 4;
    pub const TIMESTAMP_LOW: usize = 8;
    pub const CAPTURED_LENGTH: usize = 12;
    pub const ORIGINAL_LENGTH: usize = 16;
    pub const LENGTH: usize = 20;
}

/// Offsets in the body of an interface description block.
mod interface_header {
    pub const LINK_TYPE: usize = 0;
    pub const SNAP_LENGTH: usize = 4;
    pub const LENGTH: usize = 8;
}

/// One section of a file.
pub(super) struct Pcapng {
    order: ByteOrder,
    interfaces: Vec<Interface>,
}

struct Interface {
    link: u16,
    snap_length: u32,
    resolution: Resolution,
    offset_ns: i64,
}

#[derive(Clone, Copy)]
enum Resolution {
    Nanoseconds(u64),
    PerSecond(u128),
}

impl Pcapng {
    pub fn parse_section_header(bytes: &[u8]) -> Result<Option<Self>, FormatError> {
        let Some(header) = bytes.get(..section_header::LENGTH) else { return Ok(None) };
        let order = ByteOrder::ALL
            .into_iter()
            .find(|order| order.read_u32(header, section_header::BYTE_ORDER_MAGIC) == BYTE_ORDER_MAGIC);
        let order = order.ok_or("a section has no byte order")?;
        if order.read_u16(header, section_header::MAJOR_VERSION) != 1 {
            return Err("a section is not of pcapng version 1");
        }
        let section = Self { order, interfaces: Vec::new() };
        Ok(section.parse_block(bytes)?.map(|_| section))
    }

    #[inline(always)]
    pub fn parse_record<'a>(&self, bytes: &'a [u8], last_time_ns: u64) -> Record<'a> {
        if bytes.len() < FRAMING_LENGTH {
            return Record::Incomplete;
        }
        let block_type = self.order.read_u32(bytes, block::TYPE);
        if !matches!(block_type, ENHANCED_PACKET | SIMPLE_PACKET | OBSOLETE_PACKET) {
            return Record::Other;
        }
        match self.parse_block(bytes) {
            Ok(Some(body)) => match self.parse_packet(block_type, body, last_time_ns) {
                Some(frame) => Record::Packet(frame, body.len() + FRAMING_LENGTH),
                None => Record::Other,
            },
            Ok(None) => Record::Incomplete,
            Err(_) => Record::Other,
        }
    }

    pub fn consume_other(&mut self, bytes: &[u8]) -> Result<Option<usize>, FormatError> {
        let Some(body) = self.parse_block(bytes)? else { return Ok(None) };
        match self.order.read_u32(bytes, block::TYPE) {
            INTERFACE if self.interfaces.len() == MAX_INTERFACES => return Err("it has over 65,536 interfaces"),
            INTERFACE => {
                self.interfaces.push(self.parse_interface(body).ok_or("an interface's description is truncated")?)
            }
            ENHANCED_PACKET | SIMPLE_PACKET | OBSOLETE_PACKET => {
                return Err("a packet overruns its block, or refers to an undefined interface");
            }
            _ => {}
        }
        Ok(Some(body.len() + FRAMING_LENGTH))
    }

    /// Returns the body of the first block, or `None` if the block is incomplete.
    #[inline(always)]
    fn parse_block<'a>(&self, bytes: &'a [u8]) -> Result<Option<&'a [u8]>, FormatError> {
        let declared_length = self.order.read_u32(bytes, block::TOTAL_LENGTH) as usize;
        if !(FRAMING_LENGTH..=MAX_BLOCK_LENGTH).contains(&declared_length) {
            return Err("a block has a length under 12 bytes or over 64 MiB");
        }
        // Some writers exclude the padding from the length.
        let Some(block) = bytes.get(..declared_length.next_multiple_of(4)) else { return Ok(None) };
        let end = block.len() - 4;
        if (self.order.read_u32(block, end) as usize).next_multiple_of(4) != block.len() {
            return Err("a block's two lengths differ");
        }
        Ok(Some(&block[block::BODY..end]))
    }

    #[inline(always)]
    fn parse_packet<'a>(&self, block_type: u32, body: &'a [u8], last_time_ns: u64) -> Option<Frame<'a>> {
        if block_type == SIMPLE_PACKET {
            let (header, data) = body.split_first_chunk::<4>()?;
            let (interface, wire_len) = (self.interfaces.first()?, self.order.read_u32(header, 0));
            let bytes = &data[..data.len().min(wire_len.min(interface.snap_length) as usize)];
            return Some(Frame { time_ns: last_time_ns, bytes, wire_len, link: interface.link });
        }
        let (header, data) = body.split_first_chunk::<{ packet_header::LENGTH }>()?;
        let index = if block_type == ENHANCED_PACKET {
            self.order.read_u32(header, packet_header::INTERFACE)
        } else {
            self.order.read_u16(header, packet_header::INTERFACE).into()
        };
        let interface = self.interfaces.get(index as usize)?;
        let ticks = u64::from(self.order.read_u32(header, packet_header::TIMESTAMP_HIGH)) << 32
            | u64::from(self.order.read_u32(header, packet_header::TIMESTAMP_LOW));
        let captured_length = self.order.read_u32(header, packet_header::CAPTURED_LENGTH);
        Some(Frame {
            time_ns: interface.resolution.to_nanoseconds(ticks).saturating_add_signed(interface.offset_ns),
            bytes: data.get(..captured_length as usize)?,
            wire_len: self.order.read_u32(header, packet_header::ORIGINAL_LENGTH).max(captured_length),
            link: interface.link,
        })
    }

    fn parse_interface(&self, body: &[u8]) -> Option<Interface> {
        let (header, mut options) = body.split_first_chunk::<{ interface_header::LENGTH }>()?;
        let mut interface = Interface {
            link: self.order.read_u16(header, interface_header::LINK_TYPE),
            snap_length: Some(self.order.read_u32(header, interface_header::SNAP_LENGTH))
                .filter(|&length| length != 0)
                .unwrap_or(u32::MAX),
            resolution: Resolution::Nanoseconds(1000),
            offset_ns: 0,
        };
        while let Some((header, rest)) = options.split_first_chunk::<4>() {
            let length = usize::from(self.order.read_u16(header, 2));
            match (self.order.read_u16(header, 0), rest.get(..length)?) {
                (END_OF_OPTIONS, _) => break,
                (TIME_RESOLUTION, &[resolution]) => interface.resolution = Resolution::new(resolution),
                (TIME_OFFSET, seconds) if length == 8 => {
                    interface.offset_ns = self.order.read_i64(seconds, 0).saturating_mul(1_000_000_000);
                }
                _ => {}
            }
            options = rest.get(length.next_multiple_of(4)..)?;
        }
        Some(interface)
    }
}

impl Resolution {
    /// The top bit chooses between a negative power of ten and one of two.
    fn new(resolution: u8) -> Self {
        match u32::from(resolution) {
            power @ 0..=9 => Self::Nanoseconds(10u64.pow(9 - power)),
            power @ 10..=127 => Self::PerSecond(10u128.saturating_pow(power)),
            flagged => Self::PerSecond(1 << (flagged - 128)),
        }
    }

    #[inline(always)]
    fn to_nanoseconds(self, ticks: u64) -> u64 {
        match self {
            Self::Nanoseconds(ns_per_tick) => ticks.saturating_mul(ns_per_tick),
            Self::PerSecond(rate) => (u128::from(ticks) * 1_000_000_000 / rate).try_into().unwrap_or(u64::MAX),
        }
    }
}
