//! A captured frame.

use tapline_record::Timestamp;

/// The pcap `LINKTYPE_` number of Ethernet.
pub const LINKTYPE_ETHERNET: u16 = 1;

/// One frame, borrowed from its packet source for the duration of a burst.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Nanoseconds since the Unix epoch.
    pub time_ns: u64,
    /// The captured bytes.
    pub bytes: &'a [u8],
    /// The length on the wire, which exceeds `bytes.len()` under a short snap length.
    pub wire_len: u32,
    /// The pcap `LINKTYPE_` number.
    pub link: u16,
}

impl Frame<'_> {
    /// The capture time at the resolution of records.
    #[inline]
    pub const fn timestamp(&self) -> Timestamp {
        Timestamp::from_nanos(self.time_ns)
    }
}
