//! Messages of NetFlow v9 (RFC 3954) and IPFIX (RFC 7011), and the templates of each exporter.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use tapline_net::Endpoint;
use tapline_record::Timestamp;

use super::template::{DataRecord, Template, Version, read_u16, read_u32};
use crate::Outcome;

const SET_HEADER_LENGTH: usize = 4;
const MIN_DATA_SET_ID: u16 = 256;
const MAX_TEMPLATE_COUNT: usize = 1 << 16;
/// In a full table, a template that has not been repeated for this long is evicted. Exporters repeat theirs at least
/// every 30 minutes by default.
const TEMPLATE_TIMEOUT: Duration = Duration::from_hours(1);
const MIN_EVICTION_INTERVAL: Duration = Duration::from_secs(60);
/// The limits on data sets that wait for their template, as after a restart of the probe. The oldest is dropped first.
const MAX_PENDING_COUNT: usize = 1 << 14;
const MAX_PENDING_BYTES: usize = 16 << 20;

/// What the times in a message's records are relative to.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExportClock {
    /// On the exporter's clock, rounded down to a second.
    pub export_time: Timestamp,
    /// The exporter's uptime at the export, which only NetFlow v9 states.
    pub uptime_millis: Option<u32>,
    /// On the probe's clock.
    pub arrival: Timestamp,
}

/// A message whose sets fill it exactly.
pub(super) struct Message<'a> {
    version: Version,
    domain: u32,
    clock: ExportClock,
    sets: &'a [u8],
}

/// Consumes a set, and returns its id and body.
fn read_set<'a>(bytes: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let mut rest = *bytes;
    let (id, length) = (read_u16(&mut rest)?, read_u16(&mut rest)?);
    let body = rest.split_off(..usize::from(length).checked_sub(SET_HEADER_LENGTH)?)?;
    *bytes = rest;
    Some((id, body))
}

impl<'a> Message<'a> {
    pub fn parse(payload: &'a [u8], arrival: Timestamp) -> Result<Self, Outcome> {
        let version = match payload {
            [0, 9, ..] => Version::NetflowV9,
            [0, 10, ..] => Version::Ipfix,
            _ => return Err(Outcome::Irrelevant),
        };
        Self::parse_version(payload, version, arrival).ok_or(Outcome::Malformed)
    }

    fn parse_version(payload: &'a [u8], version: Version, arrival: Timestamp) -> Option<Self> {
        let mut sets = payload.get(2..)?;
        // In NetFlow v9 this is a count of records, which exporters do not agree on.
        let length = read_u16(&mut sets)?;
        let uptime_millis = match version {
            Version::NetflowV9 => Some(read_u32(&mut sets)?),
            Version::Ipfix => {
                sets = payload.get(4..length.into())?;
                None
            }
        };
        let (export_seconds, _sequence, domain) = (read_u32(&mut sets)?, read_u32(&mut sets)?, read_u32(&mut sets)?);
        let mut rest = sets;
        while read_set(&mut rest).is_some() {}
        let clock = ExportClock { export_time: Timestamp::from_secs(export_seconds.into()), uptime_millis, arrival };
        // Some exporters pad a datagram with zeros.
        rest.iter().all(|&byte| byte == 0).then_some(Self { version, domain, clock, sets })
    }

    fn read_sets(&self) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        let mut sets = self.sets;
        std::iter::from_fn(move || read_set(&mut sets))
    }

    /// Yields each template that a set defines, with its id. `None` is a malformed one, and is the last item.
    fn read_templates(&self, set_id: u16, mut body: &[u8]) -> impl Iterator<Item = Option<(u16, Template)>> {
        let version = self.version;
        let is_options = match (version, set_id) {
            (Version::NetflowV9, 0) | (Version::Ipfix, 2) => Some(false),
            (Version::NetflowV9, 1) | (Version::Ipfix, 3) => Some(true),
            _ => None,
        };
        std::iter::from_fn(move || {
            let (is_options, id, count) = (is_options?, read_u16(&mut body)?, read_u16(&mut body)?);
            let template = match (is_options, version) {
                _ if id < MIN_DATA_SET_ID => return None,
                (false, _) => Template::parse(&mut body, count, version),
                // `count` is the byte length of the scope fields, and that of the other fields follows.
                (true, Version::NetflowV9) => read_u16(&mut body)
                    .and_then(|length| body.split_off(..usize::from(count) + usize::from(length)))
                    .map(|_| Template::default()),
                (true, Version::Ipfix) => body
                    .split_off(..if count == 0 { 0 } else { 2 })
                    .and_then(|_scope_count| Template::parse(&mut body, count, version))
                    .map(|_| Template::default()),
            };
            body = if template.is_some() { body } else { &[] };
            Some(template.map(|template| (id, template)))
        })
    }

    /// Whether it defines a template with a translated address, which shows its sender to be a NAT.
    pub fn has_nat_template(&self) -> bool {
        let mut templates = self.read_sets().flat_map(|(id, body)| self.read_templates(id, body)).flatten();
        templates.any(|(_, template)| template.has_translation())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TemplateKey {
    /// Each source port has templates of its own (RFC 7011 section 8.4).
    exporter: Endpoint,
    version: Version,
    domain: u32,
    id: u16,
}

impl TemplateKey {
    /// The key of the address's latest definition, for an exporter that changes its port between messages.
    fn without_port(self) -> Self {
        Self { exporter: Endpoint { port: None, ..self.exporter }, ..self }
    }
}

struct PendingSet {
    key: TemplateKey,
    clock: ExportClock,
    body: Box<[u8]>,
}

/// What a message held besides the records that were visited.
#[derive(Default)]
pub(super) struct DecodeSummary {
    pub has_nat_template: bool,
    pub has_pending_set: bool,
    /// `Malformed` or `TableFull`.
    pub error: Option<Outcome>,
}

#[derive(Default)]
pub(super) struct Collector {
    /// Each with the time of its last definition.
    templates: HashMap<TemplateKey, (Template, Timestamp)>,
    last_eviction: Timestamp,
    pending: VecDeque<PendingSet>,
    pending_bytes: usize,
}

impl Collector {
    /// Learns the message's templates, and visits each record that has a translated address.
    pub fn decode_message(
        &mut self,
        exporter: Endpoint,
        message: &Message,
        mut visit: impl FnMut(&DataRecord, ExportClock),
    ) -> DecodeSummary {
        let (mut summary, clock) = (DecodeSummary::default(), message.clock);
        let create_key = |id| TemplateKey { exporter, version: message.version, domain: message.domain, id };
        for (set_id, body) in message.read_sets() {
            if set_id >= MIN_DATA_SET_ID {
                self.decode_set(create_key(set_id), body, clock, &mut summary, &mut visit);
                continue;
            }
            let mut has_new_template = false;
            for definition in message.read_templates(set_id, body) {
                let stored = definition.ok_or(Outcome::Malformed).and_then(|(id, template)| {
                    summary.has_nat_template |= template.has_translation();
                    let is_new = self.insert_template(create_key(id).without_port(), template.clone(), clock.arrival);
                    // In a full table, the port's data uses the address's template.
                    _ = self.insert_template(create_key(id), template, clock.arrival);
                    is_new
                });
                has_new_template |= stored == Ok(true);
                summary.error = summary.error.or(stored.err());
            }
            if has_new_template {
                for set in self.take_decodable_sets(clock.arrival) {
                    self.decode_set(set.key, &set.body, set.clock, &mut summary, &mut visit);
                }
            }
        }
        summary
    }

    /// Returns for each template its exporter, the time of its last definition, and a message that defines it.
    pub fn encode_templates(&self) -> impl Iterator<Item = (Endpoint, Timestamp, Vec<u8>)> {
        let mut templates = Vec::from_iter(&self.templates);
        // Each message also replaces its address's latest definition.
        templates.sort_by_key(|(key, _)| key.exporter.port.is_none());
        templates.into_iter().map(|(key, (template, time))| {
            let definition: Vec<u16> = [key.id].into_iter().chain(template.encode()).collect();
            let set_length = (SET_HEADER_LENGTH + 2 * definition.len()) as u16;
            // The counts, times and sequence number are not needed for a template.
            let (header, set_id) = match key.version {
                Version::NetflowV9 => (&[9, 1, 0, 0, 0, 0, 0, 0][..], 0),
                Version::Ipfix => (&[10, super::IPFIX_HEADER_LENGTH as u16 + set_length, 0, 0, 0, 0][..], 2),
            };
            let words =
                [header, &[(key.domain >> 16) as u16, key.domain as u16, set_id, set_length], &definition].concat();
            (key.exporter, *time, words.into_iter().flat_map(u16::to_be_bytes).collect())
        })
    }

    fn decode_set(
        &mut self,
        key: TemplateKey,
        body: &[u8],
        clock: ExportClock,
        summary: &mut DecodeSummary,
        visit: &mut impl FnMut(&DataRecord, ExportClock),
    ) {
        let Some((template, _)) = self.templates.get(&key).or_else(|| self.templates.get(&key.without_port())) else {
            summary.has_pending_set = true;
            return self.push_pending(PendingSet { key, clock, body: body.into() });
        };
        for record in template.read_records(body) {
            match record {
                Some(record) => visit(&record, clock),
                None => summary.error = Some(Outcome::Malformed),
            }
        }
    }

    /// Returns whether the key is new.
    fn insert_template(&mut self, key: TemplateKey, template: Template, now: Timestamp) -> Result<bool, Outcome> {
        if self.templates.len() >= MAX_TEMPLATE_COUNT && now > self.last_eviction + MIN_EVICTION_INTERVAL {
            self.last_eviction = now;
            self.templates.retain(|_, (_, time)| now < *time + TEMPLATE_TIMEOUT);
        }
        if self.templates.len() >= MAX_TEMPLATE_COUNT && !self.templates.contains_key(&key) {
            return Err(Outcome::TableFull);
        }
        Ok(self.templates.insert(key, (template, now)).is_none())
    }

    fn push_pending(&mut self, set: PendingSet) {
        self.pending_bytes += set.body.len();
        self.pending.push_back(set);
        while self.pending.len() > MAX_PENDING_COUNT || self.pending_bytes > MAX_PENDING_BYTES {
            self.pending_bytes -= self.pending.pop_front().map_or(0, |dropped| dropped.body.len());
        }
    }

    fn take_decodable_sets(&mut self, now: Timestamp) -> VecDeque<PendingSet> {
        let recent = self.pending.drain(..).filter(|set| now < set.clock.arrival + TEMPLATE_TIMEOUT);
        let (decodable, pending): (VecDeque<_>, _) =
            recent.partition(|set| self.templates.contains_key(&set.key.without_port()));
        self.pending_bytes = pending.iter().map(|set| set.body.len()).sum();
        self.pending = pending;
        decodable
    }
}
