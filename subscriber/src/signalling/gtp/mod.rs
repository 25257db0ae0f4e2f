//! GTP-C: sessions from create, modify and delete exchanges.
//!
//! A session's NAS is the gateway that answered its creation. Its id is that gateway's control TEID and its default
//! bearer, so that every later message names it: those to the gateway carry that TEID in their header.

mod exchange;
mod message;
mod updates;
mod v1;
mod v2;

use tapline_net::Datagram;
use tapline_record::Timestamp;

use self::message::Message;
use self::updates::{SOURCE, create_updates, parse_default_bearer, prefetch_message};
use super::exchange::ExchangeTable;
use super::protocol::{Context, SignallingProtocol};
use crate::policy::Source;
use crate::session::Prefetcher;
use crate::update::SessionUpdate;
use crate::{Outcome, Settings};

const GTP_C_PORT: u16 = 2123;
const GTP_V0_PORT: u16 = 3386;

#[derive(Default)]
pub(super) struct Gtp {
    exchanges: ExchangeTable<Message>,
    /// One bit for each bearer id that a session has had as its default, so that only those ids are looked up.
    default_bearers: u16,
    prepared: Vec<Option<Box<Message>>>,
    /// A reused buffer.
    updates: Vec<SessionUpdate>,
}

fn parse_datagram(payload: &[u8]) -> Result<Box<Message>, Outcome> {
    match payload.first().map(|flags| flags >> 5) {
        Some(0 | 1) => v1::parse_datagram(payload).map(Box::new),
        Some(2) => v2::parse_datagram(payload),
        _ => Err(Outcome::Irrelevant),
    }
}

impl Gtp {
    fn apply_message(
        &mut self,
        message: Box<Message>,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        let mut exchange = self.exchanges.pair_message(message.compute_key(datagram), message, datagram.time)?;
        self.updates.clear();
        create_updates(&mut exchange, context.table, self.default_bearers, &mut self.updates)?;
        let apply = |update: &SessionUpdate| {
            self.default_bearers |= 1 << parse_default_bearer(update.session_id());
            context.apply_update(update)
        };
        Ok(self.updates.iter().map(apply).min().unwrap_or(Outcome::UnknownSession))
    }

    fn apply_datagram(
        &mut self,
        mut message: Box<Message>,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        context.validate_source(datagram, false)?;
        let piggybacked = message.piggybacked.take();
        let outcome = self.apply_message(message, datagram, context);
        // The datagram is counted once, by its first message.
        piggybacked.into_iter().for_each(|second| _ = self.apply_message(second, datagram, context));
        outcome
    }
}

impl SignallingProtocol for Gtp {
    fn source(&self) -> Source {
        SOURCE
    }

    fn default_ports(&self) -> &'static [u16] {
        &[GTP_C_PORT, GTP_V0_PORT]
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        self.apply_datagram(parse_datagram(datagram.payload)?, datagram, context)
    }

    fn prepare(&mut self, datagram: &Datagram, _: &Settings, prefetcher: &mut Prefetcher) -> Option<usize> {
        let message = parse_datagram(datagram.payload).ok()?;
        if !message.is_response {
            self.exchanges.prefetch(&message.compute_key(datagram));
        }
        prefetch_message(&message, datagram, self.default_bearers, prefetcher);
        self.prepared.push(Some(message));
        Some(self.prepared.len() - 1)
    }

    fn handle_prepared(
        &mut self,
        index: usize,
        datagram: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        let message = self.prepared[index].take().expect("a prepared message is handled once");
        self.apply_datagram(message, datagram, context)
    }

    fn clear_prepared(&mut self) {
        self.prepared.clear();
    }

    fn register_restored(&mut self, update: &SessionUpdate) {
        self.default_bearers |= 1 << parse_default_bearer(update.session_id());
    }

    fn purge(&mut self, now: Timestamp) {
        self.exchanges.purge(now);
    }
}
