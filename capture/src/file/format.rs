//! Dispatches to the parser of the current container format, which a joined file may change.

use super::pcap::{self, Pcap};
use super::pcapng::{self, Pcapng};
use super::record::{FormatError, Record};

pub(super) enum Format {
    Unknown,
    Pcap(Pcap),
    Pcapng(Pcapng),
}

impl Format {
    /// Returns whether `bytes` start with the magic number of a capture.
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(&pcapng::SECTION_HEADER) || Pcap::has_magic(bytes)
    }

    /// A packet without a timestamp gets `last_time_ns`.
    #[inline(always)]
    pub fn parse_record<'a>(&self, bytes: &'a [u8], last_time_ns: u64) -> Record<'a> {
        match self {
            Self::Pcap(pcap) => pcap.parse_record(bytes),
            Self::Pcapng(pcapng) => pcapng.parse_record(bytes, last_time_ns),
            Self::Unknown => Record::Other,
        }
    }

    /// Applies a [`Record::Other`] and returns its length, or `None` if it is incomplete.
    ///
    /// A file header may start at any record boundary, as in the output of `zcat *.pcap.gz`.
    pub fn consume_other(&mut self, bytes: &[u8]) -> Result<Option<usize>, FormatError> {
        if bytes.starts_with(&pcapng::SECTION_HEADER) {
            let Some(section) = Pcapng::parse_section_header(bytes)? else { return Ok(None) };
            *self = Self::Pcapng(section);
        } else if Pcap::has_magic(bytes) {
            let Some(pcap) = Pcap::parse_file_header(bytes) else { return Ok(None) };
            *self = Self::Pcap(pcap);
            return Ok(Some(pcap::file_header::LENGTH));
        }
        match self {
            Self::Pcap(pcap) => pcap.consume_other(bytes),
            Self::Pcapng(pcapng) => pcapng.consume_other(bytes),
            Self::Unknown => Ok(None),
        }
    }
}
