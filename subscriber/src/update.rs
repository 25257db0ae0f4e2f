//! The one form into which every source's messages are parsed.

use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_record::Timestamp;

use crate::assignment::{AddressAssignment, Lease, PortRange};
use crate::identity::{Attribute, Identity};
use crate::policy::Source;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Event {
    Start,
    #[default]
    Interim,
    Stop,
    /// The NAS has no sessions, or none in the update's pool if it names one.
    Restart,
}

/// Stored sessions encode it by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EndReason {
    #[default]
    Stop,
    Timeout,
    Displaced,
    NasRestart,
}

impl EndReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Timeout => "timeout",
            Self::Displaced => "displaced",
            Self::NasRestart => "nas_restart",
        }
    }
}

/// How an access server or gateway names itself. Several may use one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NasName {
    pub source: Source,
    pub address: Option<IpAddr>,
    pub identifier: Option<CompactString>,
}

/// The name of the pool that a session's addresses are from, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PoolName {
    pub name: CompactString,
    /// Whether it is known to be an APN or a VRF. If not, it only matches an APN or VRF of the same name.
    pub is_address_space: bool,
}

impl PoolName {
    pub fn address_space(name: CompactString) -> Self {
        Self { is_address_space: !name.is_empty(), name }
    }

    /// Whether equal addresses in the two pools are the same address.
    pub fn is_same_space(&self, other: &Self) -> bool {
        self.name == other.name || !(self.is_address_space || other.is_address_space)
    }
}

/// The receiving end of one of a session's GTP-U tunnels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TunnelEndpoint {
    pub address: IpAddr,
    pub teid: u32,
    /// The EPS bearer id or NSAPI, or another number below 64 by which its source refers to it.
    pub bearer: u8,
    /// Whether it is at the gateway, where it does not change in a handover.
    pub is_at_gateway: bool,
}

/// A 64-bit counter in two halves, either of which may be absent (RFC 2869 section 5.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OctetCount {
    pub low: Option<u32>,
    pub high: Option<u32>,
}

impl OctetCount {
    pub fn from_total(total: Option<u64>) -> Self {
        Self { low: total.map(|total| total as u32), high: total.map(|total| (total >> 32) as u32) }
    }

    /// Returns the total, with any absent half taken from `previous`.
    pub fn merge(self, previous: Option<u64>) -> Option<u64> {
        let known = previous.or(self.low.or(self.high).map(|_| 0))?;
        Some(u64::from(self.high.unwrap_or((known >> 32) as u32)) << 32 | u64::from(self.low.unwrap_or(known as u32)))
    }
}

/// Whether the sender of an update serves the subscriber's line, or only translates its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SenderRole {
    #[default]
    AccessServer,
    /// It reports a translation and a name. It is a translator if another NAS serves the inside address.
    Undetermined,
    /// The session's port blocks belong to whichever subscriber has its inside address.
    Translator,
}

/// Says who is being given an address or a tunnel, in a session that another source reports.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdentityReport {
    pub identity: Identity,
    pub pool: PoolName,
    pub assignments: SmallVec<AddressAssignment, 2>,
}

/// The other process's bookkeeping in a stored session.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replica {
    /// All leases of the session, in place of the update's `assignments`.
    pub leases: LeaseList,
    /// When a stopped session's bindings ended, which may be before its last update.
    pub end_time: Option<Timestamp>,
    pub end_reason: EndReason,
    /// Tells apart NASes that share a name and a sender.
    pub nas_instance: u8,
    pub period_id: u64,
    pub timeout_seconds: u32,
    pub access_link: u32,
    pub traffic_time: Timestamp,
    pub inside_address: Option<IpAddr>,
    /// Whether it arrives as the session changes, rather than while a store is loaded.
    pub is_streamed: bool,
}

/// How an update reached this process.
#[derive(Clone, Debug, Default)]
pub(crate) enum Channel {
    /// It was observed in the traffic, where a message can be missed.
    #[default]
    Mirror,
    /// It was sent to this host, by a NAS that retransmits until it has a response.
    Server,
    /// It is the whole state of a session in another process.
    Replica(Box<Replica>),
}

pub(crate) type LeaseList = SmallVec<Lease, 3>;

#[derive(Clone, Debug, Default)]
pub(crate) struct SessionUpdate {
    pub event: Event,
    /// When the event happened: `arrival` less any delay that the message states.
    pub time: Timestamp,
    pub arrival: Timestamp,
    /// When the session began, if the message says.
    pub start_time: Option<Timestamp>,
    /// The low bits of the session's age in seconds, which order its updates.
    pub session_seconds: Option<u16>,
    /// Equal for a Start or Restart and its retransmissions. Zero if no Start is known.
    pub fingerprint: u16,
    /// Equal for a message and its retransmissions, where the source has such a number.
    pub request_id: u8,
    /// The declared time between periodic updates.
    pub interval: Option<Duration>,
    /// Under [`crate::policy::TimeoutRule::Lifetime`], how long after `time` the session ends. `None` is `--session-age`.
    pub lifetime: Option<Duration>,
    /// The digest of the PPPoE session that carries the session's traffic, if the source knows it.
    pub access_link: Option<std::num::NonZeroU32>,
    /// Whether a Stop also ends the subscriber's earlier sessions on the same NAS and address.
    pub ends_parallel_sessions: bool,
    /// The source's own reason for a Stop.
    pub terminate_cause: Option<CompactString>,
    pub nas: NasName,
    /// The index in the NAS table for `nas` and `sender`, if it has been looked up.
    pub nas_index: Option<u32>,
    /// The source address of the message, where several NASes may share a name.
    pub sender: Option<IpAddr>,
    /// Whether `sender` is a proxy, behind which there may be several NASes of one name.
    pub is_proxied: bool,
    pub role: SenderRole,
    pub identity: Identity,
    /// `None` means unchanged.
    pub pool: Option<PoolName>,
    pub assignments: SmallVec<AddressAssignment, 3>,
    /// Addresses and networks that the session no longer has.
    pub released_assignments: Vec<AddressAssignment>,
    /// Deallocated ports, on one address or on any.
    pub released_ports: Vec<(Option<IpAddr>, PortRange)>,
    /// Up, then down.
    pub octets: [OctetCount; 2],
    /// All of the session's tunnels, if any changed.
    pub tunnels: Option<Vec<TunnelEndpoint>>,
    pub channel: Channel,
}

impl SessionUpdate {
    /// Returns a Start for a source that recognises retransmissions itself.
    pub fn new_start(nas: NasName, time: Timestamp) -> Self {
        let fingerprint = (time.micros() % u64::from(u16::MAX)) as u16 + 1;
        Self { event: Event::Start, time, arrival: time, fingerprint, nas, ..Self::default() }
    }

    /// Returns an update that only names its session.
    pub fn for_session(event: Event, nas: NasName, session_id: &str, time: Timestamp) -> Self {
        let identity = Identity::default().with(Attribute::SessionId, Some(session_id));
        Self { event, time, arrival: time, nas, identity, ..Self::default() }
    }

    pub fn session_id(&self) -> &str {
        self.identity[Attribute::SessionId].as_deref().unwrap_or_default()
    }

    pub fn replica(&self) -> Option<&Replica> {
        match &self.channel {
            Channel::Replica(replica) => Some(replica),
            _ => None,
        }
    }

    pub fn is_replica(&self) -> bool {
        self.replica().is_some()
    }

    pub fn is_streamed_replica(&self) -> bool {
        self.replica().is_some_and(|replica| replica.is_streamed)
    }

    /// Yields what the update assigns, in either form.
    pub fn all_assignments(&self) -> impl Iterator<Item = AddressAssignment> {
        let leases = self.replica().into_iter().flat_map(|replica| &replica.leases);
        self.assignments.iter().copied().chain(leases.map(|lease| lease.assignment))
    }
}
