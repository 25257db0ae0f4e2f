//! Extracts DNS messages from datagrams and from TCP streams.

use std::mem::take;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tapline_net::Side;
use tapline_record::{RecordType, Timestamp};

use super::message::{self, HEADER_LEN, Message};
use super::transactions::DnsTransactions;
use crate::app::parser::{Detector, Parser, ParserStatus, StreamState};
use crate::context::ParserContext;
use crate::flow::{Flow, FlowFlag};
use crate::packet::Packet;
use crate::tcp::{Offset, Segment};

/// Over TCP, each message follows its 16-bit length (RFC 1035 section 4.2.2).
const PREFIX_LEN: usize = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DnsParser {
    transactions: DnsTransactions,
    /// Over TCP: each direction's incomplete message with its prefix, and the time of its first byte.
    partial: [(Vec<u8>, Timestamp); 2],
}

/// Returns the length of the message that `bytes` begin with, including its prefix.
fn read_framed_len(bytes: &[u8]) -> Option<usize> {
    Some(PREFIX_LEN + usize::from(u16::from_be_bytes(*bytes.first_chunk()?)))
}

impl Parser for DnsParser {
    const PORT: Option<u16> = Some(message::PORT);

    #[inline]
    fn detect_datagram(ports: [u16; 2], _: &[u8]) -> bool {
        ports.contains(&message::PORT)
    }

    fn parse_datagram(
        &mut self,
        flow: &mut Flow,
        side: Side,
        packet: &Packet<'_>,
        context: &mut ParserContext<'_>,
    ) -> bool {
        // `flow` records need the answers for `resolved_host`.
        let is_needed = context.queue.is_enabled(RecordType::Dns) || context.queue.is_enabled(RecordType::Flow);
        let is_enabled = is_needed && !flow.has_flag(FlowFlag::Done);
        if is_enabled {
            self.transactions.add_message(side, packet.payload(), packet.metadata.time, context);
        }
        is_enabled
    }

    fn parse_segment(
        &mut self,
        side: Side,
        segment: Segment<'_>,
        _: Detector,
        context: &mut ParserContext<'_>,
    ) -> Offset {
        let (mut buffer, mut time) = take(&mut self.partial[side as usize]);
        if buffer.is_empty() {
            time = segment.time;
        }
        buffer.extend_from_slice(segment.bytes);
        let mut rest = &buffer[..];
        while let Some(framed) = read_framed_len(rest).and_then(|length| rest.split_off(..length)) {
            self.transactions.add_message(side, &framed[PREFIX_LEN..], time, context);
            time = segment.time;
        }
        // After a gap, an invalid header shows that the segment did not begin at a message boundary.
        if rest.len() >= PREFIX_LEN + HEADER_LEN && Message::parse(&rest[PREFIX_LEN..]).is_none() {
            rest = &[];
        }
        buffer.drain(..buffer.len() - rest.len());
        self.partial[side as usize] = (buffer, time);
        segment.end()
    }

    fn parse_gap(&mut self, side: Side, gap: Range<Offset>, context: &mut ParserContext<'_>) -> Offset {
        let (buffer, time) = take(&mut self.partial[side as usize]);
        let Some(length) = read_framed_len(&buffer) else { return gap.end };
        self.transactions.add_message(side, &buffer[PREFIX_LEN..], time, context);
        gap.end.max(gap.start + (length - buffer.len()) as u64)
    }

    fn expire_pending(&mut self, _: Option<&StreamState>, context: &mut ParserContext<'_>) {
        self.transactions.expire_pending(context);
    }

    fn flush(&mut self, _: Option<&StreamState>, context: &mut ParserContext<'_>) {
        self.transactions.flush(context);
    }

    #[inline]
    fn status(&self) -> ParserStatus {
        let is_idle = self.transactions.is_empty() && self.partial.iter().all(|(buffer, _)| buffer.is_empty());
        if is_idle { ParserStatus::Idle } else { ParserStatus::Active }
    }

    fn memory_bytes(&self) -> usize {
        self.transactions.memory_bytes() + self.partial[0].0.capacity() + self.partial[1].0.capacity()
    }
}
