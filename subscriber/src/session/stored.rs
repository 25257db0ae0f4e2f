//! The stored form of sessions and observation periods, for a state file or Redis.
//!
//! A state is a format version, a time as 8 bytes big-endian, and a postcard body, which encodes fields by position.
//! This module writes format 2, and reads formats 1 and 2.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::period::{FORMAT_1_PERIOD_ID, Heartbeat};
use super::timeout::compute_timeout_seconds;
use crate::assignment::{AddressAssignment, Lease};
use crate::identity::{ATTRIBUTE_COUNT, Attribute, Attributes};
use crate::policy::Source;
use crate::update::{Channel, EndReason, Event, NasName, OctetCount, PoolName, Replica, SessionUpdate, TunnelEndpoint};

const FORMAT: u8 = 2;
const PREFIX_LENGTH: usize = 9;
/// In a heartbeat's key, in place of a source's code.
const HEARTBEAT_KEY_TAG: u8 = u8::MAX;

/// A new state of a session or an observation period. A later change with the same key supersedes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Vec<u8>,
    /// The input of [`crate::Sessions::restore`]. A store keeps, of two states, the one with the later [`Self::parse_time`].
    pub state: Vec<u8>,
}

impl Change {
    /// Whether a state removes its key, which it does by ending after the time.
    pub fn is_removal(state: &[u8]) -> bool {
        state.len() == PREFIX_LENGTH
    }

    pub fn parse_time(state: &[u8]) -> Option<Timestamp> {
        Some(Timestamp::from_micros(u64::from_be_bytes(*state.get(1..)?.first_chunk()?)))
    }

    /// Whether losing this change could lose a session's update. Heartbeats and removals are repeated when needed.
    pub fn is_session_update(&self) -> bool {
        !Self::is_removal(&self.state) && self.key.first() != Some(&HEARTBEAT_KEY_TAG)
    }

    pub(super) fn new(key: Vec<u8>, time: Timestamp, body: Option<&StoredState>) -> Self {
        let mut state = Vec::with_capacity(body.map_or(PREFIX_LENGTH, |_| 192));
        state.push(FORMAT);
        state.extend(time.micros().to_be_bytes());
        body.into_iter().for_each(|body| append_postcard(body, &mut state));
        Self { key, state }
    }
}

fn append_postcard(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_extend(value, bytes).expect("serializing plain data to a vector cannot fail");
}

/// The key of a session without a sender is that of format 1, so that its new state replaces the old.
pub(super) fn encode_session_key(nas: &StoredNas, session_id: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(56);
    append_postcard(&(&nas.name, session_id), &mut key);
    if let Some(sender) = nas.sender {
        append_postcard(&(sender, nas.instance), &mut key);
    }
    key
}

pub(super) fn encode_heartbeat_key(period_id: u64) -> Vec<u8> {
    [&[HEARTBEAT_KEY_TAG][..], &period_id.to_be_bytes()].concat()
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredNasName<'a> {
    pub source_code: u8,
    pub address: Option<IpAddr>,
    pub identifier: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredNas<'a> {
    #[serde(borrow)]
    pub name: StoredNasName<'a>,
    pub sender: Option<IpAddr>,
    pub instance: u8,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredEnd<'a> {
    /// When the session's bindings ended.
    pub time: u64,
    pub reason: EndReason,
    pub terminate_cause: Option<&'a str>,
}

/// Each assignment, since when it is leased, and whether it is displaced.
type StoredLeases = SmallVec<(AddressAssignment, u64, bool), 3>;

/// Times are in microseconds.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredSession<'a> {
    #[serde(borrow)]
    pub nas: StoredNas<'a>,
    /// In the order of [`Attribute`].
    #[serde(borrow)]
    pub attributes: SmallVec<&'a str, ATTRIBUTE_COUNT>,
    pub pool_name: &'a str,
    pub is_address_space: bool,
    pub period_id: u64,
    #[serde(borrow)]
    pub end: Option<StoredEnd<'a>>,
    pub start_time: u64,
    pub timeout_seconds: u32,
    pub sequence: u16,
    pub fingerprint: u16,
    pub octets: [Option<u64>; 2],
    pub leases: StoredLeases,
    pub tunnels: Vec<TunnelEndpoint>,
    pub inside_address: Option<IpAddr>,
    pub access_link: u32,
    pub traffic_time: u64,
}

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it exists only while one state is encoded or decoded")]
pub(super) enum StoredState<'a> {
    #[serde(borrow)]
    Session(StoredSession<'a>),
    Heartbeat(Heartbeat),
}

#[derive(Deserialize)]
struct Format1Session<'a> {
    #[serde(borrow)]
    nas: StoredNasName<'a>,
    /// The interval in seconds of the NAS as a whole, and when it was learned.
    interval: (Option<u32>, u64),
    subscriber: &'a str,
    is_imsi: bool,
    msisdn: &'a str,
    imei: &'a str,
    cell: &'a str,
    session_id: &'a str,
    apn: &'a str,
    end_time: Option<u64>,
    start_time: u64,
    sequence: u16,
    fingerprint: u16,
    octets: [Option<u64>; 2],
    leases: StoredLeases,
    tunnels: Vec<TunnelEndpoint>,
}

impl<'a> Format1Session<'a> {
    fn migrate(self, last_update: Timestamp, now: Timestamp) -> StoredSession<'a> {
        let mut attributes = Attributes::default();
        attributes.set(if self.is_imsi { Attribute::Imsi } else { Attribute::UserName }, self.subscriber);
        attributes.set(Attribute::Msisdn, self.msisdn);
        attributes.set(Attribute::Imei, self.imei);
        attributes.set(Attribute::Cell, self.cell);
        attributes.set(Attribute::SessionId, self.session_id);
        // A session that had timed out by its NAS's interval stays so. Any other learns its own.
        let timeout_seconds = self.interval.0.map(compute_timeout_seconds);
        let timeout_seconds =
            timeout_seconds.filter(|&seconds| last_update + Duration::from_secs(seconds.into()) <= now);
        StoredSession {
            nas: StoredNas { name: self.nas, sender: None, instance: 0 },
            attributes: attributes.0.into_iter().collect(),
            pool_name: self.apn,
            is_address_space: !self.apn.is_empty(),
            period_id: FORMAT_1_PERIOD_ID,
            end: self.end_time.map(|time| StoredEnd { time, reason: EndReason::Stop, terminate_cause: None }),
            start_time: self.start_time,
            timeout_seconds: timeout_seconds.unwrap_or(0),
            sequence: self.sequence,
            fingerprint: self.fingerprint,
            octets: self.octets,
            leases: self.leases,
            tunnels: self.tunnels,
            inside_address: None,
            access_link: 0,
            traffic_time: 0,
        }
    }
}

pub(super) struct DecodedState<'a> {
    pub time: Timestamp,
    pub is_format_1: bool,
    pub body: StoredState<'a>,
}

/// Returns `None` if `bytes` are damaged or of a later format.
pub(super) fn decode_state(bytes: &[u8], now: Timestamp) -> Option<DecodedState<'_>> {
    let (time, body) = (Change::parse_time(bytes)?, &bytes[PREFIX_LENGTH..]);
    let body = match bytes[0] {
        1 => StoredState::Session(postcard::from_bytes::<Format1Session>(body).ok()?.migrate(time, now)),
        FORMAT => postcard::from_bytes(body).ok()?,
        _ => return None,
    };
    Some(DecodedState { time, is_format_1: bytes[0] == 1, body })
}

impl StoredSession<'_> {
    /// Returns `None` if an assignment is invalid, or the source is not among `sources`.
    pub fn into_update(
        self,
        time: Timestamp,
        now: Timestamp,
        is_streamed: bool,
        sources: &[Source],
    ) -> Option<SessionUpdate> {
        let source = *sources.iter().find(|source| source.code == self.nas.name.source_code)?;
        let to_lease = |&(assignment, since, is_displaced): &(AddressAssignment, u64, bool)| {
            let is_valid = assignment.is_valid() && (self.inside_address.is_none() || assignment.is_port_block());
            is_valid.then_some(Lease { assignment, since: Timestamp::from_micros(since), is_displaced })
        };
        let mut attributes = Attributes::default();
        attributes.0.iter_mut().zip(&self.attributes).for_each(|(attribute, value)| *attribute = value);
        let replica = Replica {
            leases: self.leases.iter().map(to_lease).collect::<Option<_>>()?,
            end_time: self.end.as_ref().map(|end| Timestamp::from_micros(end.time)),
            end_reason: self.end.as_ref().map_or(EndReason::Stop, |end| end.reason),
            nas_instance: self.nas.instance,
            period_id: self.period_id,
            timeout_seconds: self.timeout_seconds,
            access_link: self.access_link,
            traffic_time: Timestamp::from_micros(self.traffic_time),
            inside_address: self.inside_address,
            is_streamed,
        };
        attributes.0.iter().all(|value| value.len() <= crate::identity::MAX_ATTRIBUTE_BYTES).then(|| SessionUpdate {
            event: if self.end.is_some() { Event::Stop } else { Event::Interim },
            time,
            arrival: now,
            start_time: Some(Timestamp::from_micros(self.start_time)),
            session_seconds: Some(self.sequence),
            fingerprint: self.fingerprint,
            terminate_cause: self.end.and_then(|end| end.terminate_cause).map(Into::into),
            nas: NasName {
                source,
                address: self.nas.name.address,
                identifier: self.nas.name.identifier.map(Into::into),
            },
            sender: self.nas.sender,
            identity: attributes.to_identity(),
            pool: Some(PoolName { name: self.pool_name.into(), is_address_space: self.is_address_space }),
            octets: self.octets.map(OctetCount::from_total),
            tunnels: Some(self.tunnels),
            channel: Channel::Replica(Box::new(replica)),
            ..SessionUpdate::default()
        })
    }
}
