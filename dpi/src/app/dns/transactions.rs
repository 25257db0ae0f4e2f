//! Matches the DNS responses of one flow to its queries.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_net::Side;
use tapline_record::{Field, RecordType, Timestamp};

use super::message::{Message, PORT};
use crate::clock::{Tick, Ticks};
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::dns_answers::{AnswerKey, DnsAnswer, map_to_octets};
use crate::fields::FieldBuffer;
use crate::limits::{DNS_TIMEOUT, MAX_PENDING_REQUESTS, REORDER_WINDOW};

/// The maximum number of responses buffered for reordered queries.
const MAX_EARLY_RESPONSES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Query {
    id: u16,
    client: Side,
    tick: Tick,
    time: Timestamp,
    fields: FieldBuffer,
}

/// A response that was captured before its query.
#[derive(Serialize, Deserialize)]
struct EarlyResponse {
    client: Side,
    tick: Tick,
    time: Timestamp,
    bytes: Box<[u8]>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DnsTransactions {
    queries: SmallVec<Query, 2>,
    early: Vec<EarlyResponse>,
    /// The heap memory of the queries' fields and the early responses.
    text_bytes: usize,
}

impl Query {
    fn is_answered_by(&self, response: &Message<'_>, client: Side, scratch: &mut Vec<u8>) -> bool {
        self.id == response.id
            && self.client == client
            && self.fields.get(Field::Host).is_none_or(|host| response.has_question_for(host, scratch))
    }

    /// Stores the addresses in `response` for the `resolved_host` of the client's next flows.
    fn store_addresses(&self, response: &Message<'_>, time: Timestamp, context: &ParserContext<'_>) {
        let Some(host) = self.fields.get(Field::Host) else { return };
        let (index, mut name) = (self.client as usize, None::<Arc<str>>);
        let (client, client_port) = (context.tuple.addresses[index], context.tuple.ports[index]);
        for address in response.list_addresses() {
            let name = name.get_or_insert_with(|| String::from_utf8_lossy(host).into()).clone();
            let key = AnswerKey {
                client,
                access_signature: context.access_signatures[index],
                server: map_to_octets(address),
            };
            context.dns_answers.insert(&key, DnsAnswer { time, name, client_port });
        }
    }

    fn emit_record(self, response: Option<(&Message<'_>, Timestamp)>, context: &mut ParserContext<'_>) {
        if let Some((response, time)) = response.filter(|_| context.queue.is_enabled(RecordType::Flow)) {
            self.store_addresses(response, time, context);
        }
        let response = response.map(|(response, time)| (response.build_response_fields(context.buffers), time));
        if let Some(mut record) = context.begin_record(RecordType::Dns, self.time, self.client) {
            record.add_text_fields(&self.fields);
            if let Some((fields, time)) = &response {
                record.add_text_fields(fields);
                record.add_number(Field::LatencyUs, time.micros().saturating_sub(self.time.micros()));
            }
        }
        if let Some((fields, _)) = response {
            context.buffers.release(fields.text);
        }
        context.buffers.release(self.fields.text);
    }
}

impl DnsTransactions {
    pub fn add_message(&mut self, sender: Side, bytes: &[u8], time: Timestamp, context: &mut ParserContext<'_>) {
        let Some(message) = Message::parse(bytes) else { return };
        let client = if message.is_response { !sender } else { sender };
        if context.tuple.ports[!client as usize] != PORT {
            return;
        }
        if !message.is_response {
            self.add_query(&message, client, time, context);
        } else if let Some(index) =
            self.queries.iter().position(|other| other.is_answered_by(&message, client, context.scratch))
        {
            self.remove(index).emit_record(Some((&message, time)), context);
        } else if self.early.len() < MAX_EARLY_RESPONSES {
            self.text_bytes += bytes.len();
            self.early.push(EarlyResponse { client, tick: context.now, time, bytes: bytes.into() });
        }
    }

    fn add_query(&mut self, message: &Message<'_>, client: Side, time: Timestamp, context: &mut ParserContext<'_>) {
        let Some(fields) = message.build_query_fields(context.buffers) else { return };
        let query = Query { id: message.id, client, tick: context.now, time, fields };
        let is_retransmission =
            |other: &Query, text: &[u8]| (other.id, other.client) == (message.id, client) && other.fields.text == text;
        if self.queries.iter().any(|other| is_retransmission(other, &query.fields.text)) {
            return context.buffers.release(query.fields.text);
        }
        self.expire_early(context.now);
        for (index, early) in self.early.iter().enumerate() {
            if let Some(response) = Message::parse(&early.bytes)
                && query.is_answered_by(&response, early.client, context.scratch)
            {
                query.emit_record(Some((&response, early.time)), context);
                self.text_bytes -= self.early.remove(index).bytes.len();
                return;
            }
        }
        if self.queries.len() == MAX_PENDING_REQUESTS {
            context.counters.limits[Limit::PendingRequests] += 1;
            let oldest = (0..MAX_PENDING_REQUESTS).min_by_key(|&index| self.queries[index].time).unwrap_or(0);
            self.remove(oldest).emit_record(None, context);
        }
        self.text_bytes += query.fields.text.capacity();
        self.queries.push(query);
    }

    /// Applies the timeouts.
    pub fn expire_pending(&mut self, context: &mut ParserContext<'_>) {
        self.emit_older_than(Some(DNS_TIMEOUT), context);
        self.expire_early(context.now);
    }

    pub fn flush(&mut self, context: &mut ParserContext<'_>) {
        self.emit_older_than(None, context);
    }

    pub fn is_empty(&self) -> bool {
        self.queries.is_empty() && self.early.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        let spilled = if self.queries.spilled() { self.queries.capacity() * size_of::<Query>() } else { 0 };
        self.text_bytes + spilled + self.early.capacity() * size_of::<EarlyResponse>()
    }

    fn emit_older_than(&mut self, age: Option<Ticks>, context: &mut ParserContext<'_>) {
        for index in (0..self.queries.len()).rev() {
            if Some(context.now.since(self.queries[index].tick)) > age {
                self.remove(index).emit_record(None, context);
            }
        }
    }

    fn expire_early(&mut self, now: Tick) {
        let stale = self.early.iter().take_while(|early| now.since(early.tick) > REORDER_WINDOW).count();
        self.text_bytes -= self.early.drain(..stale).map(|early| early.bytes.len()).sum::<usize>();
    }

    fn remove(&mut self, index: usize) -> Query {
        let query = self.queries.swap_remove(index);
        self.text_bytes -= query.fields.text.capacity();
        query
    }
}
