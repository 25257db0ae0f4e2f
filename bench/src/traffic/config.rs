//! The parameters of generated traffic.

/// A kind of workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// Short HTTP connections: 1 to 3 requests, 40% media, 20,000 open at once, 5,000 RADIUS subscribers
    Requests,
    /// Mostly TLS and QUIC, some HTTP and DNS; the mean frame is about 850 bytes
    Mix,
    /// The mix inside GTP-U, with sessions that come, move and go over GTP-C
    Mobile,
    /// The mix inside GTP-U, with PFCP sessions that HTTP/2 policy requests name
    #[value(name = "5g")]
    FiveG,
    /// The mix outside a carrier-grade NAT, which logs port blocks in IPFIX, NetFlow v9 and syslog
    Cgnat,
    /// The mix on IPoE lines, whose leases come and go over relayed DHCPv4 and DHCPv6
    Ipoe,
    /// 64-byte frames, a million flows open at once
    Small,
    /// The same with ten million flows
    #[value(name = "small-10m")]
    SmallTenMillion,
    /// TLS with 64-byte payloads: 300,000 RADIUS subscribers, 200,000 flows open at once, 50,000 domains
    Operator,
    /// The same inside GTP-U
    OperatorGtp,
    /// The same without GTP-U, with 2,000 subscribers and 1,000 open flows, which fit in the cache
    OperatorSmall,
}

impl Profile {
    pub(super) fn is_operator(self) -> bool {
        matches!(self, Self::Operator | Self::OperatorGtp | Self::OperatorSmall)
    }

    /// The packet count that reaches the profile's numbers of flows and subscribers. With fewer, those scale down.
    pub fn full_size(self) -> u64 {
        match self {
            Self::Requests => 1_000_000,
            Self::Mix | Self::Mobile | Self::Cgnat | Self::FiveG | Self::Ipoe => 1_250_000,
            Self::Small | Self::OperatorSmall => 5_000_000,
            // Five million packets of traffic, and the subscribers' Starts with their responses.
            Self::Operator | Self::OperatorGtp => 5_600_000,
            Self::SmallTenMillion => 50_000_000,
        }
    }
}

/// Whether the expected records are for a probe with the media filter, as by default, or with `--keep-media`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Media {
    Filtered,
    Kept,
}

/// What to generate. The same configuration always produces the same bytes.
#[derive(Clone, Copy, Debug)]
pub struct TrafficConfig {
    pub profile: Profile,
    /// The approximate packet count. Every connection that starts is completed.
    pub packets: u64,
    pub seed: u64,
}

impl TrafficConfig {
    /// Scales `number`, a count at the profile's full size, in proportion to `packets`.
    pub(super) fn scale(self, number: u64) -> usize {
        let full = self.profile.full_size();
        (number * self.packets.min(full) / full) as usize
    }
}
