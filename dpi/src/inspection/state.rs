//! The parser and reassembly state of one flow.

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use super::dispatcher::Dispatcher;
use crate::app::{AnyParser, Parser, ParserStatus, StreamState, dispatch};
use crate::context::ParserContext;
use crate::flow::Flow;
use crate::limits::REORDER_WINDOW;
use crate::tcp::Connection;

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the largest is the most common, and a box would cost a cache miss")]
pub(crate) enum Inspection {
    Stream(Connection, Dispatcher),
    Datagram(AnyParser),
}

#[inline]
fn get_stream_state(connection: &Connection) -> StreamState {
    StreamState {
        extents: connection.extents(),
        has_data: [Side::Client, Side::Server].map(|side| connection.has_data(side)),
        has_buffered_segments: connection.has_buffered_segments(),
    }
}

impl Inspection {
    /// Called one reorder window after the timer was set.
    pub fn handle_reorder_timeout(&mut self, flow: &Flow, context: &mut ParserContext<'_>) {
        let is_idle = context.now.since(flow.last_seen) > REORDER_WINDOW;
        if is_idle && flow.is_closed() {
            self.flush(context);
        } else if let Self::Stream(connection, dispatcher) = self {
            connection.handle_reorder_timeout(dispatcher, context);
            if is_idle && !connection.has_buffered_segments() {
                dispatcher.handle_idle_timeout(context);
            }
            dispatcher.emit_completed(connection.extents(), context);
        }
    }

    /// Applies the parser's timeouts. Called once each aging interval.
    pub fn expire_pending(&mut self, context: &mut ParserContext<'_>) {
        match self {
            Self::Stream(connection, dispatcher) => dispatcher.expire_pending(&get_stream_state(connection), context),
            Self::Datagram(any) => dispatch!(any, parser => parser.expire_pending(None, context)),
        }
    }

    /// Emits all pending records.
    pub fn flush(&mut self, context: &mut ParserContext<'_>) {
        match self {
            Self::Stream(connection, dispatcher) => {
                connection.flush(dispatcher, context);
                dispatcher.flush(&get_stream_state(connection), context);
            }
            Self::Datagram(any) => dispatch!(any, parser => parser.flush(None, context)),
        }
    }

    pub fn is_serializable(&self) -> bool {
        match self {
            Self::Stream(..) => true,
            Self::Datagram(any) => dispatch!(any, parser => parser.is_serializable()),
        }
    }

    /// Any status but `Active` means that the inspection can be freed.
    #[inline]
    pub(super) fn status(&self) -> ParserStatus {
        match self {
            Self::Stream(connection, dispatcher) => match dispatcher.status() {
                // The position in the stream, or a buffered segment, is still needed.
                ParserStatus::Idle => ParserStatus::Active,
                ParserStatus::Unrecognized if connection.has_buffered_segments() => ParserStatus::Active,
                status => status,
            },
            Self::Datagram(any) => dispatch!(any, parser => parser.status()),
        }
    }

    /// Returns the connection if it needs the reorder timer.
    #[inline]
    pub(super) fn get_timed_connection(&mut self, flow: &Flow, is_idle: bool) -> Option<&mut Connection> {
        let Self::Stream(connection, dispatcher) = self else { return None };
        (connection.has_buffered_segments() || !is_idle && (dispatcher.needs_idle_timer() || flow.is_closed()))
            .then_some(connection)
    }

    /// The heap memory that it owns.
    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Stream(connection, dispatcher) => connection.memory_bytes() + dispatcher.memory_bytes(),
            Self::Datagram(any) => dispatch!(any, parser => parser.memory_bytes()),
        }
    }
}
