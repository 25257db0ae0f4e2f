//! The pcap format (draft-ietf-opsawg-pcap).
//!
//! As in libpcap, the file header's `thiszone` and `sigfigs` are ignored, and timestamps are UTC.

use super::record::{ByteOrder, FormatError, Record};
use crate::Frame;

/// Twice the largest packet that segmentation offload produces.
const MAX_PACKET_LENGTH: usize = 1 << 20;

const MAGIC_MICROSECONDS: u32 = 0xa1b2_c3d4;
const MAGIC_NANOSECONDS: u32 = 0xa1b2_3c4d;
/// The "modified" variant, with longer record headers, which some home routers still write.
const MAGIC_MODIFIED: u32 = 0xa1b2_cd34;
const MAGIC_HIGH_BYTE: u8 = 0xa1;

pub(super) mod file_header {
    pub const MAJOR_VERSION: usize = 4;
    pub const MINOR_VERSION: usize = 6;
    /// The upper half of this word describes the frame check sequence.
    pub const LINK_TYPE: usize = 20;
    pub const LENGTH: usize = 24;
}

mod record_header {
    pub const SECONDS: usize = 0;
    pub const FRACTION: usize = 4;
    pub const CAPTURED_LENGTH: usize = 8;
    pub const ORIGINAL_LENGTH: usize = 12;
    pub const LENGTH: usize = 16;
    pub const MODIFIED_LENGTH: usize = 24;
}

pub(super) struct Pcap {
    order: ByteOrder,
    ns_per_tick: u64,
    record_header_length: usize,
    /// Before version 2.4, writers stored a record's two lengths in either order.
    may_swap_lengths: bool,
    link: u16,
}

fn parse_magic(bytes: &[u8]) -> Option<(ByteOrder, u32)> {
    let magic = bytes.get(..4)?;
    let mut candidates = ByteOrder::ALL.into_iter().map(|order| (order, order.read_u32(magic, 0)));
    candidates.find(|(_, magic)| [MAGIC_MICROSECONDS, MAGIC_NANOSECONDS, MAGIC_MODIFIED].contains(magic))
}

fn parse_version(order: ByteOrder, header: &[u8]) -> (u16, u16) {
    (order.read_u16(header, file_header::MAJOR_VERSION), order.read_u16(header, file_header::MINOR_VERSION))
}

/// Returns whether the file header of a joined file starts where a record header would.
///
/// A magic number is also a valid time (one is in January 2011), so the version must match too. No later field
/// is reliable: `thiszone` has the offset of a record's length, and can have any value.
#[inline(always)]
fn is_file_header(header: &[u8; record_header::LENGTH]) -> bool {
    (header[0] == MAGIC_HIGH_BYTE || header[3] == MAGIC_HIGH_BYTE)
        && parse_magic(header).is_some_and(|(order, _)| matches!(parse_version(order, header), (2, 0..=4) | (543, 0)))
}

impl Pcap {
    pub fn has_magic(bytes: &[u8]) -> bool {
        parse_magic(bytes).is_some()
    }

    pub fn parse_file_header(bytes: &[u8]) -> Option<Self> {
        let header = bytes.get(..file_header::LENGTH)?;
        let (order, magic) = parse_magic(header)?;
        let is_modified = magic == MAGIC_MODIFIED;
        Some(Self {
            order,
            ns_per_tick: if magic == MAGIC_NANOSECONDS { 1 } else { 1000 },
            record_header_length: if is_modified { record_header::MODIFIED_LENGTH } else { record_header::LENGTH },
            // DG/UX's tcpdump writes version 543.0.
            may_swap_lengths: matches!(parse_version(order, header), (2, 0..=3) | (543, 0)),
            link: order.read_u32(header, file_header::LINK_TYPE) as u16,
        })
    }

    /// Returns a copy whose layout is constant, if the file has the layout that current tools write.
    #[inline(always)]
    pub fn as_usual_variant(&self) -> Option<Self> {
        let Self {
            order: ByteOrder::Little, record_header_length: record_header::LENGTH, may_swap_lengths: false, ..
        } = self
        else {
            return None;
        };
        Some(Self {
            order: ByteOrder::Little,
            record_header_length: record_header::LENGTH,
            may_swap_lengths: false,
            ..*self
        })
    }

    /// Returns the captured length and the original length.
    #[inline(always)]
    fn parse_lengths(&self, header: &[u8]) -> (u32, u32) {
        let captured = self.order.read_u32(header, record_header::CAPTURED_LENGTH);
        let original = self.order.read_u32(header, record_header::ORIGINAL_LENGTH);
        let is_swapped = self.may_swap_lengths && (1..captured).contains(&original);
        (if is_swapped { original } else { captured }, original.max(captured))
    }

    #[inline(always)]
    pub fn parse_record<'a>(&self, bytes: &'a [u8]) -> Record<'a> {
        let Some(header) = bytes.first_chunk::<{ record_header::LENGTH }>() else { return Record::Incomplete };
        let (captured_length, wire_len) = self.parse_lengths(header);
        if is_file_header(header) || !(1..=MAX_PACKET_LENGTH).contains(&(captured_length as usize)) {
            return Record::Other;
        }
        let record_length = self.record_header_length + captured_length as usize;
        let Some(bytes) = bytes.get(self.record_header_length..record_length) else { return Record::Incomplete };
        let seconds = self.order.read_u32(header, record_header::SECONDS);
        let ticks = self.order.read_u32(header, record_header::FRACTION);
        let time_ns = u64::from(seconds) * 1_000_000_000 + u64::from(ticks) * self.ns_per_tick;
        Record::Packet(Frame { time_ns, bytes, wire_len, link: self.link }, record_length)
    }

    /// Skips a record without bytes, such as the zeros at the end of a preallocated file.
    pub fn consume_other(&self, bytes: &[u8]) -> Result<Option<usize>, FormatError> {
        match self.parse_lengths(bytes) {
            (0, _) => Ok((bytes.len() >= self.record_header_length).then_some(self.record_header_length)),
            _ => Err("a packet's length exceeds 1 MiB"),
        }
    }
}
