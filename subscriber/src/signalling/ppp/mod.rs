//! PPP over Ethernet or L2TP: a session has the name that the concentrator accepted, and the addresses that it assigned.
//!
//! The decoder passes on only the frames that [`redact_ppp_message`] accepts, so no password or challenge is ever queued.

mod handshake;
mod l2tp;
mod packet;
mod pppoe;

use tapline_net::{Datagram, Transport};
use tapline_record::Timestamp;

use self::l2tp::L2tp;
pub use self::packet::find_dhcpv6_message;
use self::pppoe::Pppoe;
use super::protocol::{Context, SignallingProtocol};
use crate::Outcome;
use crate::policy::{Policy, Source, TimeoutRule};
use crate::update::SessionUpdate;

pub(super) const SOURCE: Source = Source(&Policy {
    name: "pppoe",
    code: 8,
    timeout: TimeoutRule::SessionAge,
    is_start_unique: true,
    allows_parallel_sessions: false,
    name_priority: 20,
});

/// Writes `message` to `output` with zeros in place of its secrets. Returns false if it does not concern sessions.
///
/// `message` starts with the header of `transport`, which is [`Transport::Pppoe`] or [`Transport::L2tp`].
pub fn redact_ppp_message(transport: Transport, message: &[u8], output: &mut Vec<u8>) -> bool {
    let mut secrets = smallvec::SmallVec::<_, 4>::new();
    let mut on_secret = |secret: &[u8]| {
        secrets.extend(secret.first().and_then(|it| message.element_offset(it)).map(|it| it..it + secret.len()));
    };
    let is_relevant = match transport {
        Transport::Pppoe => pppoe::Frame::parse(message, &mut on_secret).is_some(),
        _ => l2tp::Message::parse(message, &mut on_secret).is_some(),
    };
    if is_relevant {
        message.clone_into(output);
        secrets.into_iter().for_each(|range| output[range].fill(0));
    }
    is_relevant
}

#[derive(Default)]
pub(super) struct Ppp {
    pppoe: Pppoe,
    l2tp: L2tp,
}

impl SignallingProtocol for Ppp {
    fn source(&self) -> Source {
        SOURCE
    }

    fn transports(&self) -> &'static [Transport] {
        &[Transport::Pppoe, Transport::L2tp]
    }

    fn default_ports(&self) -> &'static [u16] {
        &[]
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        match datagram.transport {
            Transport::Pppoe => self.pppoe.handle_message(datagram, context),
            _ => self.l2tp.handle_message(datagram, context),
        }
    }

    fn register_restored(&mut self, update: &SessionUpdate) {
        self.l2tp.register_restored(&update.nas);
    }

    fn purge(&mut self, now: Timestamp) {
        self.pppoe.purge(now);
        self.l2tp.purge(now);
    }
}
