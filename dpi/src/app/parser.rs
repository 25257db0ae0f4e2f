//! The trait that every application parser implements.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use crate::context::ParserContext;
use crate::flow::Flow;
use crate::packet::Packet;
use crate::tcp::{Offset, SKIP_REST, Segment, StreamExtent};

/// What is known about the position of some bytes in their stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamPosition {
    /// The start of the stream, or the end of the previous message.
    MessageBoundary,
    /// After a gap or unrecognised bytes, where a match needs stronger evidence.
    Unknown,
}

/// What a protocol recognised in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detection {
    /// The start of a message that it can parse.
    MessageStart,
    /// Encrypted data, after which the connection yields no record.
    Encrypted,
}

/// Runs [`Parser::detect`] of the protocols that a parser can hand off to.
pub(crate) type Detector = fn(&[u8], StreamPosition) -> Option<Detection>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ParserStatus {
    /// It has state that later packets need.
    #[default]
    Active,
    /// It has no state to keep, but the flow may carry more messages.
    Idle,
    /// The flow can yield no further record.
    Finished,
    /// The bytes are not of its protocol.
    Unrecognized,
}

/// The state of TCP reassembly. The arrays are indexed by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamState {
    pub extents: [StreamExtent; 2],
    /// Whether any payload was captured.
    pub has_data: [bool; 2],
    pub has_buffered_segments: bool,
}

/// The parser state of one flow. A protocol implements the methods for its transports: TCP, UDP or both.
///
/// # Hand-off
///
/// A parser hands one direction of a connection to another by returning, from [`Self::parse_segment`], an offset inside
/// the segment at which its `Detector` found a message start. The successor receives that direction, and the opposite
/// one too if that is also handed off, for as long as it is [`ParserStatus::Active`]. Meanwhile the first parser can
/// complete its pending records. It is then told the successor's final status through [`Self::resume`].
#[allow(unused_variables, reason = "the default methods name their parameters for the documentation")]
pub(crate) trait Parser: Default {
    /// A TCP port on which this parser replaces the default one.
    const PORT: Option<u16> = None;

    /// Tests whether `bytes` of a TCP stream are of this protocol.
    #[inline]
    fn detect(bytes: &[u8], position: StreamPosition) -> Option<Detection> {
        None
    }

    /// Tests whether a UDP payload should be passed to [`Self::parse_datagram`].
    #[inline]
    fn detect_datagram(ports: [u16; 2], payload: &[u8]) -> bool {
        false
    }

    /// Parses a UDP packet from `side`. Returns false if it is not of this protocol.
    fn parse_datagram(
        &mut self,
        flow: &mut Flow,
        side: Side,
        packet: &Packet<'_>,
        context: &mut ParserContext<'_>,
    ) -> bool {
        false
    }

    /// Parses in-order TCP bytes from `side`. Returns the next offset that it needs.
    fn parse_segment(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        detect_other: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        SKIP_REST
    }

    /// Handles lost bytes, as [`crate::tcp::StreamParser::parse_gap`] describes. Returns the next offset that it needs.
    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset {
        SKIP_REST
    }

    /// The side whose segments must be delivered after all the bytes that they acknowledge.
    #[inline]
    fn responder(&self) -> Option<Side> {
        None
    }

    /// Takes back the direction `side` after a hand-off.
    fn resume(&mut self, side: Side, successor_status: ParserStatus) {}

    /// Emits the records that are complete. Called after each TCP packet.
    #[inline]
    fn emit_completed(&mut self, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {}

    /// Whether [`Self::handle_idle_timeout`] has work to do.
    #[inline]
    fn needs_idle_timer(&self) -> bool {
        false
    }

    /// Called when a TCP connection has been idle for one reorder window, with no segment buffered.
    fn handle_idle_timeout(&mut self, context: &mut ParserContext<'_>) {}

    /// Applies the protocol's timeouts. Called once each aging interval; `stream` is `None` for UDP.
    fn expire_pending(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>) {}

    /// Emits all pending records, complete or not. Parsing may continue afterwards. `stream` is `None` for UDP.
    fn flush(&mut self, stream: Option<&StreamState>, context: &mut ParserContext<'_>);

    fn status(&self) -> ParserStatus;

    /// Whether serializing it now keeps all of its state. Changing what is serialized changes
    /// [`crate::PARSER_STATE_VERSION`].
    fn is_serializable(&self) -> bool {
        true
    }

    /// The heap memory that it owns.
    fn memory_bytes(&self) -> usize;

    /// Prefetches the heap memory that the next packet is likely to need.
    #[inline]
    fn prefetch(&self) {}
}
