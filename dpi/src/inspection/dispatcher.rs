//! Routes the bytes of a TCP connection to its parser, or to the successor that the parser handed off to.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use crate::app::{AnyParser, Detection, Parser, ParserStatus, Protocol, StreamPosition, StreamState, dispatch};
use crate::context::ParserContext;
use crate::tcp::{Offset, SKIP_REST, Segment, StreamExtent, StreamParser};

#[derive(Serialize, Deserialize)]
pub(crate) struct Dispatcher {
    primary: AnyParser,
    /// Allocated only if the successor is still active after its first segment.
    successor: Option<Box<AnyParser>>,
    /// The side whose hand-off created the successor.
    initiator: Side,
    is_handed_off: [bool; 2],
}

fn detect_other(bytes: &[u8], position: StreamPosition) -> Option<Detection> {
    Protocol::detect_other(bytes, position).map(|(_, detection)| detection)
}

impl Dispatcher {
    #[inline]
    pub fn new(protocol: Protocol) -> Self {
        Self { primary: protocol.create_parser(), successor: None, initiator: Side::Client, is_handed_off: [false; 2] }
    }

    #[inline]
    pub fn emit_completed(&mut self, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        self.for_each_parser(|any| dispatch!(any, parser => parser.emit_completed(extents, context)));
    }

    pub fn handle_idle_timeout(&mut self, context: &mut ParserContext<'_>) {
        self.for_each_parser(|any| dispatch!(any, parser => parser.handle_idle_timeout(context)));
    }

    pub fn expire_pending(&mut self, stream: &StreamState, context: &mut ParserContext<'_>) {
        self.for_each_parser(|any| dispatch!(any, parser => parser.expire_pending(Some(stream), context)));
    }

    pub fn flush(&mut self, stream: &StreamState, context: &mut ParserContext<'_>) {
        self.for_each_parser(|any| dispatch!(any, parser => parser.flush(Some(stream), context)));
    }

    #[inline]
    pub fn needs_idle_timer(&self) -> bool {
        let needs_timer = |any: &AnyParser| dispatch!(any, parser => parser.needs_idle_timer());
        needs_timer(&self.primary) || self.successor.as_deref().is_some_and(needs_timer)
    }

    #[inline]
    pub fn status(&self) -> ParserStatus {
        if self.successor.is_some() {
            ParserStatus::Active
        } else {
            dispatch!(&self.primary, parser => parser.status())
        }
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let heap_bytes = |any: &AnyParser| dispatch!(any, parser => parser.memory_bytes());
        heap_bytes(&self.primary) + self.successor.as_deref().map_or(0, |any| size_of::<AnyParser>() + heap_bytes(any))
    }

    #[inline]
    pub fn prefetch(&self) {
        dispatch!(&self.primary, parser => parser.prefetch());
    }

    /// Visits the successor first, because its final status affects the primary parser.
    #[inline(always)]
    fn for_each_parser(&mut self, mut visit: impl FnMut(&mut AnyParser)) {
        self.with_successor(&mut visit);
        visit(&mut self.primary);
    }

    /// Calls the successor, if there is one, and returns control to the primary parser if that ends it.
    #[inline]
    fn with_successor<T>(&mut self, call: impl FnOnce(&mut AnyParser) -> T) -> Option<T> {
        let successor = self.successor.as_deref_mut()?;
        let result = call(successor);
        let status = dispatch!(successor, parser => parser.status());
        if status != ParserStatus::Active {
            self.end_hand_off(status);
        }
        Some(result)
    }

    fn end_hand_off(&mut self, status: ParserStatus) {
        self.successor = None;
        for (side, status) in [(!self.initiator, ParserStatus::Unrecognized), (self.initiator, status)] {
            if std::mem::take(&mut self.is_handed_off[side as usize]) {
                dispatch!(&mut self.primary, parser => parser.resume(side, status));
            }
        }
    }

    /// Passes a segment to the successor, which is created if there is none.
    #[inline(never)]
    fn hand_off(&mut self, side: Side, segment: Segment<'_>, context: &mut ParserContext<'_>) -> Offset {
        self.is_handed_off[side as usize] = true;
        // A successor cannot hand off again; it ends, and the primary parser then can.
        let mut parse =
            |any: &mut AnyParser| dispatch!(any, parser => parser.parse_segment(side, segment, |_, _| None, context));
        if let Some(next) = self.with_successor(&mut parse) {
            return next;
        }
        let Some((protocol, _)) = Protocol::detect_other(segment.bytes, StreamPosition::MessageBoundary) else {
            return SKIP_REST;
        };
        let mut successor = protocol.create_parser();
        let next = parse(&mut successor);
        self.initiator = side;
        match dispatch!(&successor, parser => parser.status()) {
            ParserStatus::Active => self.successor = Some(Box::new(successor)),
            status => self.end_hand_off(status),
        }
        next
    }
}

impl StreamParser for Dispatcher {
    #[inline]
    fn parse_segment(&mut self, side: Side, segment: Segment<'_>, context: &mut ParserContext<'_>) -> Offset {
        let mut next = segment.offset;
        while next < segment.end() {
            if !self.is_handed_off[side as usize] {
                let rest = segment.skip_to(next);
                next = dispatch!(&mut self.primary, parser => parser.parse_segment(side, rest, detect_other, context));
            }
            if next < segment.end() {
                next = self.hand_off(side, segment.skip_to(next), context);
            }
        }
        next
    }

    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset {
        let mut parse = |any: &mut AnyParser| dispatch!(any, parser => parser.parse_gap(side, gap.clone(), context));
        if self.is_handed_off[side as usize] {
            let next = self.with_successor(&mut parse);
            if self.is_handed_off[side as usize] {
                return next.unwrap_or(SKIP_REST);
            }
        }
        parse(&mut self.primary)
    }

    #[inline]
    fn responder(&self) -> Option<Side> {
        dispatch!(&self.primary, parser => parser.responder())
    }
}
