//! The record emitter: adds the subscriber, applies the rules, and counts.

use std::ops::AddAssign;
use std::sync::Arc;

use tapline_net::{Endpoint, FiveTuple};
use tapline_record::{Record, RecordType, RecordTypes};
use tapline_rules::{FilterCause, Policy, Rules};
use tapline_subscriber::{SessionMatch, View};

use crate::delay_queue::{PendingRecords, RecordHeader, RecordReader};
use crate::flow::TunnelBuffer;

/// The number of records whose sessions are prefetched together.
const PREFETCH_BATCH_SIZE: usize = 16;

/// The total of `made` is that of `filtered` plus the number of records emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts {
    /// In the order of [`RecordType::ALL`].
    pub made: [u64; RecordType::ALL.len()],
    /// In the order of [`FilterCause::ALL`].
    pub filtered: [u64; FilterCause::ALL.len()],
    /// Records of traffic that have `subscriber`.
    pub attributed: u64,
    /// Records that have `unconfirmed_subscriber`.
    pub unconfirmed: u64,
    /// The sum of `bytes_up` and `bytes_down` over all `flow` records.
    pub bytes: u64,
    /// The part of `bytes` in records that have `subscriber`.
    pub attributed_bytes: u64,
    /// The part of `bytes` in records that have `unconfirmed_subscriber`.
    pub unconfirmed_bytes: u64,
}

impl AddAssign for RecordCounts {
    fn add_assign(&mut self, other: Self) {
        let counts = self.made.iter_mut().zip(other.made).chain(self.filtered.iter_mut().zip(other.filtered));
        counts.for_each(|(sum, count)| *sum += count);
        self.attributed += other.attributed;
        self.unconfirmed += other.unconfirmed;
        self.bytes += other.bytes;
        self.attributed_bytes += other.attributed_bytes;
        self.unconfirmed_bytes += other.unconfirmed_bytes;
    }
}

/// How much of the signalling that applies to a delay queue page the subscriber table has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignallingState {
    /// The attribution delay has elapsed.
    Complete,
    /// The page overflowed the queue early, so late signalling may yet change its subscribers.
    Partial,
    /// The page overflowed within its own epoch, whose signalling may not have been applied at all.
    Missing,
}

impl SignallingState {
    /// Returns `session`, downgraded as far as this state requires.
    #[inline]
    pub fn qualify(self, session: Option<SessionMatch<'_>>) -> Option<SessionMatch<'_>> {
        let mut session = session.filter(|_| self != Self::Missing)?;
        session.is_confirmed &= self == Self::Complete;
        Some(session)
    }
}

/// The single exit for records of every type.
pub struct RecordEmitter {
    policy: Policy,
    record_types: RecordTypes,
    counts: RecordCounts,
}

impl RecordEmitter {
    pub fn new(rules: Arc<Rules>, record_types: RecordTypes) -> Self {
        Self { policy: Policy::new(rules), record_types, counts: RecordCounts::default() }
    }

    pub fn set_rules(&mut self, rules: Arc<Rules>) {
        self.policy = Policy::new(rules);
    }

    pub fn counts(&self) -> &RecordCounts {
        &self.counts
    }

    /// Emits a record that is not about traffic: `session` or `health`.
    pub fn emit(&mut self, record: &Record<'_>, out: &mut impl FnMut(&Record<'_>)) {
        if self.record_types.contains(record.record_type) {
            self.apply_rules(&mut record.clone(), None, None, out);
        }
    }

    /// Emits a record about the traffic of `tuple`, which has the client first.
    #[inline]
    pub(crate) fn emit_traffic<'a>(
        &'a mut self,
        record: &mut Record<'a>,
        tuple: &FiveTuple,
        session: Option<&SessionMatch<'a>>,
        view: &View<'_>,
        out: &mut impl FnMut(&Record<'_>),
    ) {
        let endpoints = tuple.endpoints();
        (record.client_ip, record.client_port) = (Some(endpoints.client.ip), endpoints.client.port);
        (record.server_ip, record.server_port) = (Some(endpoints.server.ip), endpoints.server.port);
        if let Some(session) = session {
            session.fill(record);
        }
        let bytes = record.bytes_up.unwrap_or(0) + record.bytes_down.unwrap_or(0);
        self.counts.bytes += bytes;
        if record.subscriber.is_some() {
            self.counts.attributed += 1;
            self.counts.attributed_bytes += bytes;
        } else if record.unconfirmed_subscriber.is_some() {
            self.counts.unconfirmed += 1;
            self.counts.unconfirmed_bytes += bytes;
        }
        self.apply_rules(record, session, Some(view), out);
    }

    #[inline]
    fn apply_rules<'a>(
        &'a mut self,
        record: &mut Record<'a>,
        session: Option<&SessionMatch<'a>>,
        view: Option<&View<'_>>,
        out: &mut impl FnMut(&Record<'_>),
    ) {
        self.counts.made[record.record_type as usize - 1] += 1;
        let time = record.time;
        let is_bound = |ip| view.is_some_and(|view| view.is_held(&Endpoint { ip, port: None }, time));
        match self.policy.apply(record, session.map(|session| session.side), is_bound) {
            Ok(()) => out(record),
            Err(cause) => self.counts.filtered[cause as usize] += 1,
        }
    }

    #[inline]
    pub(crate) fn prefetch_host(&self, host: &[u8]) {
        self.policy.prefetch_host(host);
    }

    /// Emits the records of a delay queue page that has no flow events.
    pub(crate) fn emit_page(
        &mut self,
        page: &PendingRecords,
        view: &View<'_>,
        signalling: SignallingState,
        out: &mut impl FnMut(&Record<'_>),
    ) {
        let mut reader = RecordReader::new(page);
        for batch in reader.headers.chunks(PREFETCH_BATCH_SIZE) {
            view.prefetch(batch.iter().map(|header| header.tuple.endpoint(0).ip));
            batch.iter().for_each(|_| self.emit_next(&mut reader, |_| None, view, signalling, out));
        }
    }

    /// Emits the next record of `reader`. Its session is looked up unless `find_cached` returns the result.
    #[inline]
    pub(crate) fn emit_next<'s>(
        &mut self,
        reader: &mut RecordReader<'_>,
        find_cached: impl FnOnce(&RecordHeader) -> Option<Option<SessionMatch<'s>>>,
        view: &'s View<'_>,
        signalling: SignallingState,
        out: &mut impl FnMut(&Record<'_>),
    ) {
        let Some(header) = reader.headers.split_off_first() else { return };
        if let Some(ahead) = reader.headers.get(1) {
            self.prefetch_host(reader.get_host(ahead));
        }
        let mut repaired = Vec::new();
        let mut record = Record::new(header.record_type, header.time);
        let tunnels = reader.read_fields(header, &mut record, &mut repaired);
        let session = find_cached(header).unwrap_or_else(|| {
            let mut buffer = TunnelBuffer::default();
            let stacks = tunnels.expand(header.tunnel_client.unwrap_or_default(), &mut buffer);
            let attribution = view.attribute(&header.tuple.endpoints(), stacks, header.time);
            record.foreign_addresses = attribution.has_foreign_addresses.then_some(true);
            attribution.session
        });
        self.emit_traffic(&mut record, &header.tuple, signalling.qualify(session).as_ref(), view, out);
    }
}
