//! Selects the parser of a UDP flow, and the datagrams to parse.

use tapline_net::Side;

use super::pool::InspectionPool;
use super::state::Inspection;
use crate::app::{Parser, ParserStatus, Protocol, dispatch};
use crate::context::ParserContext;
use crate::flow::Flow;
use crate::packet::Packet;

#[inline]
pub(super) fn needs_parsing(flow: &Flow, packet: &Packet<'_>) -> bool {
    Protocol::ALL.iter().any(|protocol| protocol.detect_datagram(flow.tuple.ports, packet.payload()))
}

/// Offers the packet to each protocol in order of precedence, down to that of the flow's current parser.
pub(super) fn parse_packet(
    flow: &mut Flow,
    side: Side,
    packet: &Packet<'_>,
    pool: &mut InspectionPool,
    context: &mut ParserContext<'_>,
) {
    for &protocol in Protocol::ALL {
        if let Some(Inspection::Datagram(current)) = pool.get(flow)
            && current.protocol() == protocol
        {
            dispatch!(current, parser => parser.parse_datagram(flow, side, packet, context));
            return;
        }
        if !protocol.detect_datagram(flow.tuple.ports, packet.payload()) {
            continue;
        }
        let mut candidate = protocol.create_parser();
        if dispatch!(&mut candidate, parser => parser.parse_datagram(flow, side, packet, context)) {
            pool.end(flow, None, context);
            if dispatch!(&candidate, parser => parser.status()) == ParserStatus::Active {
                pool.begin(flow, context, || Inspection::Datagram(candidate));
            }
            return;
        }
    }
}
