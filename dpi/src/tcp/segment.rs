//! Stream positions, and the interface between reassembly and a parser.

use std::ops::Range;

use tapline_net::Side;
use tapline_record::Timestamp;

use crate::context::ParserContext;

/// A position in one direction's stream: a sequence number that does not wrap. Zero means unknown.
pub(crate) type Offset = u64;

/// The offset that a parser returns to skip the rest of a direction.
pub(crate) const SKIP_REST: Offset = Offset::MAX;
/// A sequence number further than this from its stream belongs to another connection.
pub(crate) const MAX_SEQUENCE_DISTANCE: u64 = 64 << 20;

/// In-order bytes from one packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment<'a> {
    pub offset: Offset,
    pub bytes: &'a [u8],
    /// The acknowledged offset in the opposite direction.
    pub ack: Offset,
    pub time: Timestamp,
}

impl Segment<'_> {
    #[inline]
    pub fn end(&self) -> Offset {
        self.offset + self.bytes.len() as u64
    }

    /// Returns the part of the segment from `start`, which must lie within it.
    #[inline]
    pub fn skip_to(self, start: Offset) -> Self {
        Self { offset: start, bytes: &self.bytes[(start - self.offset) as usize..], ..self }
    }
}

/// The known extent of one direction on the wire, whether or not it was captured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamExtent {
    pub offset: Offset,
    /// The direction ended at `offset` with a FIN.
    pub is_closed: bool,
}

/// The consumer of a reassembled connection. Each method returns the next offset that it needs, so that a body is
/// skipped without being buffered.
pub(crate) trait StreamParser {
    fn parse_segment(&mut self, side: Side, segment: Segment<'_>, context: &mut ParserContext<'_>) -> Offset;

    /// Reports that `gap` is lost. An empty range marks the point at which capture joined the stream.
    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset;

    /// The side whose segments must be delivered after all the bytes that they acknowledge.
    fn responder(&self) -> Option<Side>;
}
