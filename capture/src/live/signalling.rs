//! The packets that get dedicated rings, and the report that some of them may have been lost.

use ipnet::IpNet;
use tapline_net::counter_enum;

pub use tapline_net::{SignallingPort, Transport};

/// Selects signalling: a packet matches if it has one of `ports`, its source is in `trusted_networks`, and it is not
/// inside a subscriber's access link (PPPoE, L2TP, CAPWAP or GTP-U).
///
/// The control messages of L2TP and PPPoE need no port, and a MAC address is trusted by its link-local address. DHCP and
/// PPP signalling from other senders matches up to a quota.
#[derive(Clone, Debug, Default)]
pub struct SignallingFilter {
    pub ports: Vec<SignallingPort>,
    pub trusted_networks: Vec<IpNet>,
}

impl SignallingFilter {
    /// Returns whether no packet can match, in which case no signalling ring is allocated.
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty() || self.trusted_networks.is_empty()
    }
}

counter_enum! {
    /// Why signalling may have been lost, in decreasing order of certainty.
    pub enum SignallingLossCause {
        /// Packets that matched the [`SignallingFilter`] were dropped, for example by a full signalling ring.
        Dropped = "dropped",
        /// A link was down during part of the interval.
        LinkDown = "link_down",
        /// Packets were dropped before classification: in the NIC, or on a port that has no signalling ring.
        UnclassifiedDrop = "unclassified_drop",
    }
}

/// An interval in which signalling may have been lost. Times are nanoseconds since the Unix epoch, as in frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignallingLoss {
    pub cause: SignallingLossCause,
    pub start_ns: u64,
    pub end_ns: u64,
}
