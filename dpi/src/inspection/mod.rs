//! Selects and runs the parser of each flow. Most flows need one only for their first packets, if at all.

mod dispatcher;
mod pool;
mod state;
mod tcp;
mod udp;

use std::hint::select_unpredictable;

use tapline_net::Side;

use crate::context::ParserContext;
use crate::flow::{Flow, FlowFlag};
use crate::packet::{Packet, PacketMetadata, TCP, UDP};
pub(crate) use pool::InspectionPool;
pub(crate) use state::Inspection;

/// The first bit of a QUIC long header, with which a new connection can start on a finished UDP flow.
const QUIC_LONG_HEADER_FORM: u8 = 0x80;

/// Whether the packet must be passed to [`parse_packet`]. For TCP this also tracks the handshake and the close.
#[inline(always)]
pub(crate) fn needs_parsing(flow: &mut Flow, side: Side, packet: &Packet<'_>) -> bool {
    // Most packets belong to finished flows. This is branchless, because TCP and QUIC interleave unpredictably.
    let PacketMetadata { tuple, flags, payload_offset, .. } = &packet.metadata;
    let first_byte = packet.bytes[(*payload_offset as usize).min(packet.bytes.len() - 1)];
    let event_bits =
        select_unpredictable(tuple.protocol == TCP, flags.closing_bits(), first_byte & QUIC_LONG_HEADER_FORM);
    (!flow.has_flag(FlowFlag::Done) | (event_bits != 0)) && needs_parsing_by_transport(flow, side, packet)
}

#[inline(never)]
fn needs_parsing_by_transport(flow: &mut Flow, side: Side, packet: &Packet<'_>) -> bool {
    match packet.metadata.tuple.protocol {
        TCP => tcp::track_connection(flow, side, packet),
        UDP => udp::needs_parsing(flow, packet),
        _ => false,
    }
}

#[inline]
pub(crate) fn parse_packet(
    flow: &mut Flow,
    side: Side,
    packet: &Packet<'_>,
    pool: &mut InspectionPool,
    context: &mut ParserContext<'_>,
) {
    match packet.metadata.tuple.protocol {
        TCP => tcp::parse_packet(flow, side, packet, pool, context),
        _ => udp::parse_packet(flow, side, packet, pool, context),
    }
}
