//! A NAT event, in the form that flow export and syslog share.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tapline_net::Endpoint;
use tapline_record::Timestamp;

/// A message that arrives later than this after its own timestamp shows a wrong clock rather than a slow path.
const MAX_TRANSIT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    /// The mapping exists, and may have been reported before.
    Refresh,
    Delete,
}

/// The outside ports of a mapping: `first`, `first + step`, and so on up to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OutsidePorts {
    pub first: u16,
    pub last: u16,
    pub step: u16,
}

impl OutsidePorts {
    pub fn from_range(first: u16, last: u16) -> Option<Self> {
        (first <= last).then_some(Self { first, last, step: 1 })
    }

    pub fn from_count(first: u16, count: u16, step: u16) -> Option<Self> {
        Some(Self { first, last: first.checked_add(count.checked_sub(1)?.checked_mul(step)?)?, step })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The inside address has the ports to itself: a port block, or an entry of the binding information base (BIB).
    Exclusive,
    /// One connection, with its remote end if the NAT logs that. Other connections may use the same port.
    Connection(Option<Endpoint>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NatEvent {
    pub action: Action,
    /// On the probe's clock.
    pub time: Timestamp,
    pub inside: IpAddr,
    pub outside: Ipv4Addr,
    pub ports: OutsidePorts,
    /// The IP protocol, or zero for all.
    pub protocol: u8,
    pub scope: Scope,
}

/// Whether a message stamped `sent` by its sender, and received at `arrival`, shows that both clocks agree.
pub(super) fn is_clock_synchronized(sent: Timestamp, arrival: Timestamp) -> bool {
    (sent..sent + MAX_TRANSIT_TIME).contains(&arrival)
}
