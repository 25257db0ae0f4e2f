//! Carrier-grade NAT: events in IPFIX, NetFlow v9 and syslog, which share the ports of one protocol.
//!
//! A session's NAS is the sender of its events. It has no name of its own: its ports belong to whichever subscriber
//! has its inside address.

mod event;
mod flow_export;
mod mappings;
mod records;
mod syslog;
mod template;
#[cfg(test)]
mod tests;

use tapline_net::{Datagram, Endpoint, Transport};

use self::event::NatEvent;
use self::flow_export::{Collector, Message};
use self::mappings::Mappings;
pub use self::syslog::NatPattern;
use super::protocol::{Context, Framing, SignallingProtocol};
use crate::Outcome;
use crate::policy::{Policy, Source};

/// Port blocks and BIB entries. The mappings of connections have [`Source::NAT_CONNECTION`].
const SOURCE: Source = Source(&Policy { code: 9, allows_parallel_sessions: false, ..*Source::NAT_CONNECTION.0 });

/// IANA's port for IPFIX.
pub const IPFIX_PORT: u16 = 4739;
const SYSLOG_PORT: u16 = 514;
const IPFIX_HEADER_LENGTH: usize = 16;
const MAX_SYSLOG_LENGTH: usize = 16_384;

#[derive(Default)]
pub(super) struct Nat {
    collector: Collector,
    mappings: Mappings,
    /// The events of the current message.
    events: Vec<Result<NatEvent, Outcome>>,
}

/// Splits a syslog message that is framed by octet counting (RFC 6587 section 3.4.1) into its length and the rest.
fn split_octet_count(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(5).take_while(|byte| byte.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest.strip_prefix(b" ")?))
}

fn is_flow_export(payload: &[u8]) -> bool {
    payload.first() == Some(&0)
}

impl Nat {
    /// Returns the outcome of the message if it has no event.
    fn read_flow_export(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let message = Message::parse(datagram.payload, datagram.time)?;
        // Any router may export flows, and only a NAT is worth reporting as untrusted.
        if context.check_source(datagram).is_err() && !message.has_nat_template() {
            return Err(Outcome::Irrelevant);
        }
        context.validate_source(datagram, false)?;
        let summary =
            self.collector.decode_message(datagram.from, &message, |record, clock| {
                match records::parse_events(record, clock) {
                    Ok(events) => self.events.extend(events.into_iter().map(Ok)),
                    Err(outcome) => self.events.push(Err(outcome)),
                }
            });
        let is_first_half = summary.has_nat_template || summary.has_pending_set;
        Ok(summary.error.unwrap_or(if is_first_half { Outcome::FirstHalf } else { Outcome::Irrelevant }))
    }

    fn read_syslog(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let counted = split_octet_count(datagram.payload).filter(|(length, rest)| *length == rest.len());
        let payload = counted.map_or(datagram.payload, |(_, rest)| rest);
        let patterns = match context.check_source(datagram) {
            Ok(()) => &context.settings.nat_patterns[..],
            // A flood of refused messages must cost little, and the operator's patterns have no keyword to test first.
            Err(_) => &[],
        };
        syslog::parse_message(
            &payload[..payload.len().min(MAX_SYSLOG_LENGTH)],
            patterns,
            datagram.time,
            &mut self.events,
        );
        if !self.events.is_empty() {
            context.validate_source(datagram, false)?;
        }
        Ok(Outcome::Irrelevant)
    }
}

impl SignallingProtocol for Nat {
    fn source(&self) -> Source {
        SOURCE
    }

    fn transports(&self) -> &'static [Transport] {
        &[Transport::Udp, Transport::Tcp]
    }

    fn default_ports(&self) -> &'static [u16] {
        // NetFlow has no assigned port. These three are the usual ones.
        &[IPFIX_PORT, 2055, 9995, 9996, SYSLOG_PORT]
    }

    fn measure_message(&self, bytes: &[u8]) -> Framing {
        match (bytes, split_octet_count(bytes)) {
            (&[0, 10, high, low, ..], _) => match usize::from(u16::from_be_bytes([high, low])) {
                ..IPFIX_HEADER_LENGTH => Framing::Invalid,
                length => Framing::Length(length),
            },
            ([] | [0] | [0, 10] | [0, 10, _], _) => Framing::Incomplete,
            ([b'<', ..], _) => match bytes.iter().take(MAX_SYSLOG_LENGTH).position(|&byte| byte == b'\n') {
                Some(index) => Framing::Length(index + 1),
                None if bytes.len() < MAX_SYSLOG_LENGTH => Framing::Incomplete,
                None => Framing::Invalid,
            },
            (_, Some((length @ 1..=MAX_SYSLOG_LENGTH, rest @ ([] | [b'<', ..])))) => {
                Framing::Length(bytes.len() - rest.len() + length)
            }
            _ if bytes.len() <= 5 && bytes.iter().all(u8::is_ascii_digit) => Framing::Incomplete,
            _ => Framing::Invalid,
        }
    }

    /// Other traffic has these ports as ephemeral ones.
    fn counts_irrelevant(&self, message: &Datagram) -> bool {
        matches!(message.payload, [0, 9 | 10, ..] | [b'<', b'0'..=b'9', ..])
    }

    fn export_templates(&self, visit: &mut dyn FnMut(&Datagram)) {
        for (exporter, time, message) in self.collector.encode_templates() {
            visit(&Datagram::new(time, exporter, Endpoint { port: Some(IPFIX_PORT), ..exporter }, &message));
        }
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        self.events.clear();
        let fallback = if is_flow_export(datagram.payload) {
            self.read_flow_export(datagram, context)?
        } else {
            self.read_syslog(datagram, context)?
        };
        let outcomes = self.events.iter().map(|event| match event {
            Ok(event) => self.mappings.apply_event(event, datagram.from.ip, datagram.time, context),
            Err(outcome) => *outcome,
        });
        Ok(outcomes.min().unwrap_or(fallback))
    }
}
