//! The accounting server's handling of a request.

use std::net::IpAddr;

use tapline_record::Timestamp;

use super::attributes::parse_update;
use super::packet::{ACCOUNTING_REQUEST, Packet, STATUS_SERVER};
use crate::session::{RecordSink, SessionTable};
use crate::update::{Channel, Event, SessionUpdate};
use crate::{Outcome, Settings};

/// The payload of a response, by the condition for sending it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerResponse {
    /// Send it once the changes so far are stored.
    Accounting(Vec<u8>),
    /// The same, once [`crate::Sessions::has_backlog`] is false, since a restart changes its sessions incrementally.
    Restart(Vec<u8>),
    /// Send it only if the store is healthy (RFC 5997).
    Status(Vec<u8>),
}

pub(crate) fn serve_request(
    client: IpAddr,
    payload: &[u8],
    now: Timestamp,
    settings: &Settings,
    table: &mut SessionTable,
    sink: RecordSink,
) -> (Outcome, Option<ServerResponse>) {
    let authenticated = Packet::parse(payload, &[ACCOUNTING_REQUEST, STATUS_SERVER]).and_then(|request| {
        let secret =
            settings.secrets.as_ref().and_then(|secrets| secrets.find_secret(client)).ok_or(Outcome::Untrusted)?;
        request
            .is_authentic(secret)
            .then(|| (request, request.create_accounting_response(secret)))
            .ok_or(Outcome::BadAuthenticator)
    });
    let (request, response) = match authenticated {
        Ok((request, response)) if request.code() == STATUS_SERVER => {
            return (Outcome::Irrelevant, Some(ServerResponse::Status(response)));
        }
        Ok(authenticated) => authenticated,
        Err(refusal) => return (refusal, None),
    };
    let mut update = SessionUpdate { channel: Channel::Server, ..SessionUpdate::default() };
    let result = parse_update(request, client, now, &settings.naming, &mut update);
    let outcome = result.map_or_else(|refusal| refusal, |()| table.apply_update(&update, sink));
    match (outcome, result.map(|()| update.event)) {
        // RFC 2866 section 2: a request that could not be recorded gets no response.
        (Outcome::Malformed | Outcome::TableFull, _) => (outcome, None),
        (_, Ok(Event::Restart)) => (outcome, Some(ServerResponse::Restart(response))),
        _ => (outcome, Some(ServerResponse::Accounting(response))),
    }
}
