//! RADIUS accounting (RFC 2866), in the traffic or sent to this host, over UDP or TCP (RFC 6613).

mod addresses;
mod attributes;
mod authorization;
mod packet;
mod server;
mod vendors;

use tapline_net::{Datagram, Transport};
use tapline_record::Timestamp;

pub(super) use self::addresses::{parse_prefix, parse_route};
pub(crate) use self::attributes::{SOURCE, parse_called_station_id};
use self::authorization::AuthorizationTable;
pub(super) use self::packet::parse_text;
use self::packet::{ACCESS_ACCEPT, ACCESS_REQUEST, ACCOUNTING_REQUEST, Packet};
pub use self::server::ServerResponse;
pub(crate) use self::server::serve_request;
use super::protocol::{Context, Framing, SignallingProtocol};
use crate::policy::Source;
use crate::session::Prefetcher;
use crate::update::SessionUpdate;
use crate::{Outcome, Settings};

#[derive(Default)]
pub(super) struct Radius {
    authorizations: AuthorizationTable,
    prepared: Vec<SessionUpdate>,
}

fn validate_request(message: &Datagram, context: &mut Context) -> Result<(), Outcome> {
    let is_signed = context.settings.secrets.as_ref().map(|secrets| {
        let request = Packet::parse_header(message.payload, &[ACCOUNTING_REQUEST]).ok();
        request.zip(secrets.find_secret(message.from.ip)).is_some_and(|(request, secret)| request.is_authentic(secret))
    });
    context.validate_source(message, is_signed == Some(true))?;
    if is_signed == Some(false) { Err(Outcome::BadAuthenticator) } else { Ok(()) }
}

impl SignallingProtocol for Radius {
    fn source(&self) -> Source {
        SOURCE
    }

    fn transports(&self) -> &'static [Transport] {
        &[Transport::Udp, Transport::Tcp]
    }

    /// Accounting, authentication, and their ports from before RFC 2865.
    fn default_ports(&self) -> &'static [u16] {
        &[1813, 1812, 1646, 1645]
    }

    fn measure_message(&self, bytes: &[u8]) -> Framing {
        packet::measure_packet(bytes)
    }

    fn counts_irrelevant(&self, message: &Datagram) -> bool {
        !packet::is_response_or_authentication(message.payload)
    }

    fn handle_message(&mut self, message: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let packet = Packet::parse(message.payload, &[ACCOUNTING_REQUEST, ACCESS_REQUEST, ACCESS_ACCEPT])?;
        let (settings, client) =
            (context.settings, if packet.code() == ACCESS_ACCEPT { message.to.ip } else { message.from.ip });
        let secret = settings.secrets.as_ref().map(|secrets| secrets.find_secret(client));
        if packet.code() != ACCOUNTING_REQUEST {
            // Authentication is optional evidence, so the operator need not trust its senders.
            context.check_source(message).map_err(|_| Outcome::Irrelevant)?;
            return Ok(match packet.code() {
                ACCESS_REQUEST => self.authorizations.add_request(packet, message, &settings.naming),
                _ => self.authorizations.add_accept(
                    packet,
                    message,
                    secret.map(Option::unwrap_or_default),
                    &settings.naming,
                ),
            });
        }
        validate_request(message, context)?;
        let mut update = SessionUpdate::default();
        attributes::parse_update(packet, client, message.time, &settings.naming, &mut update)?;
        self.authorizations.complete_update(&mut update, client);
        Ok(context.apply_update(&update))
    }

    fn prepare(&mut self, datagram: &Datagram, settings: &Settings, prefetcher: &mut Prefetcher) -> Option<usize> {
        let request = Packet::parse_header(datagram.payload, &[ACCOUNTING_REQUEST]).ok()?;
        let index = self.prepared.len();
        // Unlike `push`, it builds the update in place.
        self.prepared.resize_with(index + 1, SessionUpdate::default);
        let update = &mut self.prepared[index];
        attributes::parse_update(request, datagram.from.ip, datagram.time, &settings.naming, update).ok()?;
        prefetcher.add_update(update);
        Some(index)
    }

    fn handle_prepared(&mut self, index: usize, message: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        validate_request(message, context)?;
        self.authorizations.complete_update(&mut self.prepared[index], message.from.ip);
        Ok(context.apply_update(&self.prepared[index]))
    }

    fn clear_prepared(&mut self) {
        self.prepared.clear();
    }

    fn purge(&mut self, now: Timestamp) {
        self.authorizations.purge(now);
    }
}
