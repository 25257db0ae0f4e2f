//! How GTP-C requests are paired with their responses.

use tapline_net::Datagram;

use super::message::{Message, Procedure};
use crate::signalling::exchange::{self, ExchangeMessage, SequenceKey};

pub(super) type Exchange = exchange::Exchange<Message>;

impl Message {
    pub fn compute_key(&self, datagram: &Datagram) -> SequenceKey {
        SequenceKey::new(
            datagram,
            self.is_response,
            u16::from_be_bytes([self.version, self.request_type]),
            self.sequence,
        )
    }
}

impl ExchangeMessage for Message {
    type Key = SequenceKey;

    fn is_response(&self) -> bool {
        self.is_response
    }

    fn fingerprint(&self) -> u32 {
        self.fingerprint
    }

    fn is_unconditional(&self) -> bool {
        self.procedure == Procedure::Delete
    }

    /// A sequence number wraps around, but the response to a creation also goes to the TEID in its request.
    fn is_answered_by(&self, response: &Self) -> bool {
        match self.content.control {
            _ if self.version == 0 => self.teid == response.teid,
            Some((teid, _)) if self.procedure == Procedure::Create => [0, teid.into()].contains(&response.teid),
            _ => true,
        }
    }
}
