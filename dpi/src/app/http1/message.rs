//! An entry in a connection's list of requests or responses.

use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

use crate::clock::Tick;
use crate::fields::FieldBuffer;
use crate::tcp::Offset;

/// The `end` of a message whose length is not known yet.
pub(super) const UNKNOWN_END: Offset = Offset::MAX;

/// Whether an entry is a parsed message, and how reliable it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum MessageKind {
    /// It began at a known message boundary.
    Aligned,
    /// It was found after a gap, at the start of a segment, so it may be text inside a body.
    AtSegmentStart,
    /// It was found after a gap, in the middle of a segment.
    MidSegment,
    /// A hole: unparsed bytes that contained at least one message.
    Lost,
    /// A hole: unparsed bytes that may have contained messages.
    Unparsed,
    /// A placeholder for a response that will not be captured.
    #[default]
    Absent,
}

/// The request method, as far as it affects the framing of the response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Method {
    Head,
    Connect,
    #[default]
    Other,
}

/// A request, a response, or a hole in the stream.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Message {
    pub kind: MessageKind,
    pub method: Method,
    pub expects_continue: bool,
    pub status: u16,
    pub tick: Tick,
    pub time: Timestamp,
    pub start: Offset,
    pub end: Offset,
    /// The acknowledged offset in the opposite direction when the message began.
    pub ack: Offset,
    pub fields: FieldBuffer,
}

impl Message {
    pub fn is_parsed(&self) -> bool {
        matches!(self.kind, MessageKind::Aligned | MessageKind::AtSegmentStart | MessageKind::MidSegment)
    }

    pub fn is_speculative(&self) -> bool {
        matches!(self.kind, MessageKind::AtSegmentStart | MessageKind::MidSegment)
    }

    pub fn is_hole(&self) -> bool {
        matches!(self.kind, MessageKind::Lost | MessageKind::Unparsed)
    }

    /// Whether it represents at least one message.
    pub fn implies_message(&self) -> bool {
        self.kind != MessageKind::Unparsed
    }
}
