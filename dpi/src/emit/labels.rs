//! The name in a flow's records: `host`, or else `resolved_host`.

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use tapline_net::{Endpoint, Endpoints, FiveTuple, Side};
use tapline_record::{Record, RecordType, Timestamp};
use tapline_subscriber::{SessionMatch, View};

use super::meter::MeterTunnels;
use crate::dns_answers::{AnswerKey, DnsAnswer, DnsAnswers};
use crate::flow::TunnelBuffer;

#[derive(Default, Serialize, Deserialize)]
pub(super) enum FlowName {
    #[default]
    None,
    Host(CompactString),
    Resolved(Box<ResolvedHost>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct ResolvedHost {
    name: Arc<str>,
    /// Only this subscriber's records may have the name.
    owner: Option<Owner>,
}

/// What identifies a subscriber across updates of its session.
#[derive(PartialEq, Serialize, Deserialize)]
enum Owner {
    Named(Box<str>),
    Unnamed { session_id: u64 },
}

impl Owner {
    fn new(session: &SessionMatch<'_>) -> Self {
        let mut record = Record::new(RecordType::Flow, Timestamp::ZERO);
        session.fill(&mut record);
        let name = record.subscriber.or(record.unconfirmed_subscriber);
        name.map_or(Self::Unnamed { session_id: session.id }, |name| Self::Named(name.into()))
    }
}

/// A flow at the time of one of its records.
pub(super) struct ResolutionContext<'a> {
    pub answers: &'a DnsAnswers,
    pub view: &'a View<'a>,
    /// With the client first.
    pub tuple: &'a FiveTuple,
    /// The client's side in the flow table.
    pub client: Side,
    pub access: &'a MeterTunnels,
    pub time: Timestamp,
}

impl ResolutionContext<'_> {
    /// Whether the client that received `answer` is known to be the one that has `session` now.
    fn is_same_client(&self, answer: &DnsAnswer, session: Option<&SessionMatch<'_>>) -> bool {
        let Endpoints { client, server, protocol } = self.tuple.endpoints();
        let querier = Endpoint { port: Some(answer.client_port), ..client };
        let mut buffer = TunnelBuffer::default();
        let tunnels = self.access.tunnels.expand(self.client, &mut buffer);
        let attribution = self.view.attribute(&Endpoints { client: querier, server, protocol }, tunnels, answer.time);
        match (attribution.session.filter(|earlier| earlier.side == Side::Client), session) {
            // An address that is held but has no match is ambiguous.
            (None, None) => {
                attribution.until > self.time
                    && !self.view.is_held(&querier, answer.time)
                    && !self.view.is_held(&client, self.time)
            }
            (Some(earlier), Some(session)) if earlier.is_confirmed && session.is_confirmed => {
                earlier.id == session.id || Owner::new(&earlier) == Owner::new(session)
            }
            _ => false,
        }
    }
}

impl FlowName {
    #[inline]
    pub fn from_host(host: &[u8]) -> Self {
        Self::Host(str::from_utf8(host).map_or_else(|_| CompactString::from_utf8_lossy(host), CompactString::new))
    }

    /// Returns a copy, unless the name was resolved.
    pub fn clone_host(&self) -> Self {
        if let Self::Host(host) = self { Self::Host(host.clone()) } else { Self::None }
    }

    /// Session ids differ between processes, so a successor must resolve the name of an unnamed session again.
    pub fn discard_if_process_specific(&mut self) {
        if matches!(self, Self::Resolved(resolved) if matches!(resolved.owner, Some(Owner::Unnamed { .. }))) {
            *self = Self::None;
        }
    }

    /// Returns the `resolved_host` of a record that is attributed to `session`.
    pub fn resolve_host(
        &mut self,
        session: Option<&SessionMatch<'_>>,
        context: &ResolutionContext<'_>,
    ) -> Option<&str> {
        // The server's subscriber must not be given the client's query.
        if session.is_some_and(|session| session.side == Side::Server) {
            return None;
        }
        match self {
            Self::None => {
                let ([client, server], access) = (context.tuple.addresses, context.access);
                // This equals the flow table's `Flow::get_access_signature`.
                let access_signature =
                    access.signatures[context.client as usize] ^ access.tunnels.pppoe_session.map_or(0, |id| id.get());
                let key = AnswerKey { client, access_signature, server };
                let name =
                    context.answers.find_name(&key, context.time, |answer| context.is_same_client(answer, session))?;
                *self = Self::Resolved(Box::new(ResolvedHost { name, owner: session.map(Owner::new) }));
            }
            Self::Resolved(resolved) if resolved.owner == session.map(Owner::new) => {}
            _ => return None,
        }
        if let Self::Resolved(resolved) = self { Some(&resolved.name) } else { None }
    }
}
