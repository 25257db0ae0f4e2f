//! The interface through which an application parser accesses its flow and writes records.

use tapline_net::{FiveTuple, Side};
use tapline_record::{RecordType, Timestamp};

use crate::application::Application;
use crate::clock::Tick;
use crate::counters::Counters;
use crate::delay_queue::{DelayQueue, FlowEvent, RecordWriter};
use crate::dns_answers::DnsAnswers;
use crate::fields::BufferPool;
use crate::flow::{FlowId, FlowTunnels};
use crate::service_requests::ServiceRequestQueue;

pub(crate) struct ParserContext<'a> {
    pub queue: &'a mut DelayQueue,
    pub flow: FlowId,
    pub tuple: &'a FiveTuple,
    pub tunnels: &'a FlowTunnels,
    /// `Flow::get_access_signature` of each side.
    pub access_signatures: [u32; 2],
    pub dns_answers: &'a DnsAnswers,
    /// Whether the flow has its `host`.
    pub has_host: bool,
    pub now: Tick,
    pub keep_query: bool,
    pub buffers: &'a mut BufferPool,
    pub scratch: &'a mut Vec<u8>,
    pub service_requests: &'a mut ServiceRequestQueue,
    pub counters: &'a mut Counters,
}

impl ParserContext<'_> {
    /// Starts a record whose client is the flow's side `client`. Returns `None` if `record_type` is disabled.
    #[inline]
    pub fn begin_record(&mut self, record_type: RecordType, time: Timestamp, client: Side) -> Option<RecordWriter<'_>> {
        if !self.queue.is_enabled(record_type) {
            return None;
        }
        if let Some(events) = self.queue.flow_events() {
            events.push_event(self.flow, FlowEvent::Record);
        }
        let tuple = if client == Side::Client { *self.tuple } else { self.tuple.reversed() };
        Some(self.queue.page.records.begin(record_type, time, tuple, self.tunnels, client))
    }

    /// Sets the client side, `application` and `host` of the flow's `flow` records, unless it already has a host.
    #[inline]
    pub fn describe_flow(&mut self, client: Side, application: Application, host: Option<&[u8]>) {
        if !self.has_host
            && let Some(events) = self.queue.flow_events()
        {
            events.push_description(self.flow, client, Some(application), host.unwrap_or_default());
        }
        self.has_host |= host.is_some();
    }
}
