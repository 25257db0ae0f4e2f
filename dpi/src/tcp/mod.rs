//! TCP stream reassembly: delivers both directions of a connection to a parser, in order.

mod connection;
mod segment;
mod stream;

pub(crate) use connection::Connection;
pub(crate) use segment::{MAX_SEQUENCE_DISTANCE, Offset, SKIP_REST, Segment, StreamExtent, StreamParser};
