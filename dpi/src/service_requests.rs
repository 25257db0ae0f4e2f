//! The few HTTP requests between 5G core functions whose bodies name subscribers. No other body is read, and these go
//! only to the session table.

use serde::{Deserialize, Serialize};
use tapline_net::{Datagram, FiveTuple, Side, Transport, TunnelHeader, TunnelKind};
use tapline_record::{Field, Timestamp};
use tapline_subscriber::{Subscribers, is_service_request};

use crate::context::ParserContext;
use crate::fields::FieldBuffer;
use crate::limits::MAX_HEAD_BYTES;

/// The most that waits for the engine's driver, which takes it after each burst or epoch.
const MAX_QUEUED_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct ServiceRequest {
    time: Timestamp,
    /// With the sender first.
    tuple: FiveTuple,
    tunnels: Box<[TunnelHeader]>,
    /// The path, a newline and the body.
    payload: Vec<u8>,
}

impl ServiceRequest {
    pub fn as_datagram(&self) -> Datagram<'_> {
        Datagram {
            time: self.time,
            transport: Transport::Http,
            from: self.tuple.endpoint(0),
            to: self.tuple.endpoint(1),
            sequence: 0,
            tunnels: &self.tunnels,
            is_in_access_link: false,
            payload: &self.payload,
        }
    }

    /// Adds a part of the body. Returns false if the request has become too long.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> bool {
        self.payload.extend_from_slice(bytes);
        self.payload.len() <= MAX_HEAD_BYTES
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.payload.capacity()
    }
}

pub(crate) struct ServiceRequestQueue {
    subscribers: Subscribers,
    requests: Vec<ServiceRequest>,
    queued_bytes: usize,
}

impl ServiceRequestQueue {
    pub fn new(subscribers: Subscribers) -> Self {
        Self { subscribers, requests: Vec::new(), queued_bytes: 0 }
    }

    /// Queues a request whose body was complete at `time`.
    pub fn submit(&mut self, request: ServiceRequest, time: Timestamp) {
        if self.queued_bytes < MAX_QUEUED_BYTES {
            self.queued_bytes += request.memory_bytes();
            self.requests.push(ServiceRequest { time, ..request });
        }
    }

    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = ServiceRequest> {
        self.queued_bytes = 0;
        self.requests.drain(..)
    }
}

impl ParserContext<'_> {
    /// Returns a buffer for the body of the request with these `fields`, if it is a service request from a trusted sender.
    #[inline]
    pub fn begin_service_request(&self, client: Side, fields: &FieldBuffer) -> Option<Box<ServiceRequest>> {
        let path = fields.get(Field::Path).filter(|path| is_service_request(path))?;
        let (tuple, mut buffer) = (if client == Side::Client { *self.tuple } else { self.tuple.reversed() }, None);
        let tunnels = self.tunnels.stacks[client as usize].expand(&mut buffer);
        let is_in_access_link = self.tunnels.pppoe_session.is_some()
            || tunnels
                .iter()
                .any(|tunnel| matches!(tunnel.kind, TunnelKind::GtpU | TunnelKind::L2tp | TunnelKind::Capwap));
        (!is_in_access_link && self.service_requests.subscribers.is_trusted(tuple.endpoint(0).ip)).then(|| {
            Box::new(ServiceRequest {
                time: Timestamp::ZERO,
                tuple,
                tunnels: tunnels.into(),
                payload: [path, b"\n"].concat(),
            })
        })
    }
}
