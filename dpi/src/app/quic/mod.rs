//! QUIC: one `quic` record for the ClientHello of each connection on a UDP flow.

mod handshake;
mod packet;
mod parser;

pub(crate) use packet::{LongHeaderPacket, find_short_header_id, parse_long_header_packets};
pub(crate) use parser::QuicParser;
