//! Tracks a TCP flow's handshake, and selects its parser and the segments to parse.

use tapline_net::Side;

use super::dispatcher::Dispatcher;
use super::pool::InspectionPool;
use super::state::Inspection;
use crate::app::{Detection, Protocol, StreamPosition};
use crate::context::ParserContext;
use crate::flow::{Flow, FlowFlag};
use crate::packet::Packet;
use crate::tcp::Connection;

/// Tracks the handshake and the close. Returns true if the segment must be parsed.
#[inline]
pub(super) fn track_connection(flow: &mut Flow, side: Side, packet: &Packet<'_>) -> bool {
    let metadata = &packet.metadata;
    let (flags, payload) = (metadata.flags, packet.payload());
    if flags.rst() {
        flow.set_flag(FlowFlag::Reset);
    } else if flags.fin() {
        flow.set_side_flag(side, FlowFlag::Fin);
    }
    if flow.has_flag(FlowFlag::Done) {
        return false;
    }
    if flags.syn() || !flow.has_flag_on_both_sides(FlowFlag::IsnKnown) {
        track_initial_sequence(flow, side, packet);
    } else if side == Side::Client
        && flags.ack()
        && metadata.seq == flow.start[Side::Client as usize]
        && flow.inspection.is_none()
        && !flow.has_flag(FlowFlag::Desynchronized)
    {
        // Of several SYN-ACKs, the client's first segments acknowledge the one that it accepted.
        flow.start[Side::Server as usize] = metadata.ack;
    }
    let has_data = !payload.is_empty() || metadata.missing_len != 0;
    if flow.inspection.is_some() {
        true
    } else if flow.has_side_flag(side, FlowFlag::IsnKnown) && !flow.has_flag(FlowFlag::Desynchronized) {
        has_data || flags.fin() && metadata.seq != flow.start[side as usize]
    } else {
        !payload.is_empty() && may_contain_head(flow, side, payload)
    }
}

fn track_initial_sequence(flow: &mut Flow, side: Side, packet: &Packet<'_>) {
    let metadata = &packet.metadata;
    let seq = metadata.seq.wrapping_add(metadata.flags.syn().into());
    if metadata.flags.syn()
        && metadata.flags.ack()
        && flow.has_side_flag(side, FlowFlag::IsnKnown)
        && flow.has_side_flag(side, FlowFlag::Syn)
    {
        // A further SYN-ACK has no effect unless the client acknowledges it.
        return;
    }
    if metadata.flags.syn() {
        flow.set_side_flag(side, FlowFlag::IsnKnown);
        if packet.payload().is_empty() {
            flow.set_side_flag(side, FlowFlag::Syn);
        }
    }
    if metadata.flags.syn()
        || !flow.has_side_flag(side, FlowFlag::IsnKnown) && !flow.has_side_flag(side, FlowFlag::Sent)
    {
        flow.start[side as usize] = seq;
    }
    // A side's first segments acknowledge the other's SYN, which may not have been captured.
    let is_first = flow.has_side_flag(side, FlowFlag::IsnKnown) && seq == flow.start[side as usize];
    if !metadata.flags.ack() || flow.has_side_flag(!side, FlowFlag::IsnKnown) {
        return;
    }
    if is_first && (metadata.flags.syn() || side == Side::Client) {
        flow.start[!side as usize] = metadata.ack;
        flow.set_side_flag(!side, FlowFlag::IsnKnown);
    } else if !flow.has_side_flag(!side, FlowFlag::Sent) {
        flow.start[!side as usize] = metadata.ack;
    }
}

/// Whether a segment at an unknown stream position may be part of a message head.
fn may_contain_head(flow: &mut Flow, side: Side, payload: &[u8]) -> bool {
    let probe_count = flow.count_probe();
    let is_text = || payload.iter().take(64).all(|&byte| matches!(byte, b' '..=b'~' | b'\r' | b'\n' | b'\t'));
    // A connection captured from its start is abandoned after 15 segments without a known protocol.
    let is_exhausted = probe_count == 15
        && flow.has_flag(FlowFlag::Desynchronized)
        && flow.has_side_flag(Side::Client, FlowFlag::Syn)
        && !flow.has_flag(FlowFlag::HasHost);
    let detection = Protocol::detect_other(payload, StreamPosition::Unknown).map(|(_, detection)| detection);
    if is_exhausted || detection == Some(Detection::Encrypted) {
        flow.set_flag(FlowFlag::Done);
        return false;
    }
    Protocol::find_by_port(flow.tuple.ports).is_some()
        || begins_message(payload)
        || (side == Side::Client || probe_count <= 8) && is_text()
        || probe_count <= 8 && (payload.len() >= 32 || detection.is_some())
}

/// Whether any protocol recognises the start of a message in `payload`.
fn begins_message(payload: &[u8]) -> bool {
    let detect = |protocol: &Protocol| protocol.detect(payload, StreamPosition::Unknown);
    payload.len() > 3 && Protocol::ALL.iter().any(|protocol| detect(protocol) == Some(Detection::MessageStart))
}

#[inline]
pub(super) fn parse_packet(
    flow: &mut Flow,
    side: Side,
    packet: &Packet<'_>,
    pool: &mut InspectionPool,
    context: &mut ParserContext<'_>,
) {
    if let Some(Inspection::Stream(connection, _)) = pool.get(flow)
        && connection.is_foreign(side, packet)
    {
        // Another connection on these ports whose handshake was missed, or a very large loss.
        pool.end(flow, Some(FlowFlag::Desynchronized), context);
    }
    if flow.inspection.is_none() {
        let by_port = Protocol::find_by_port(flow.tuple.ports).filter(|_| !begins_message(packet.payload()));
        let protocol = by_port.unwrap_or(Protocol::DEFAULT);
        pool.begin(flow, context, || Inspection::Stream(Connection::default(), Dispatcher::new(protocol)));
    }
    let Some(Inspection::Stream(connection, dispatcher)) = pool.get(flow) else { return };
    for side in [Side::Client, Side::Server] {
        if flow.has_side_flag(side, FlowFlag::IsnKnown) && !flow.has_flag(FlowFlag::Desynchronized) {
            connection.set_initial_sequence(side, flow.start[side as usize]);
        }
    }
    connection.add_packet(side, packet, dispatcher, context);
    dispatcher.emit_completed(connection.extents(), context);
    if connection.is_complete() && !connection.has_buffered_segments() {
        pool.end(flow, Some(FlowFlag::Done), context);
    }
}
