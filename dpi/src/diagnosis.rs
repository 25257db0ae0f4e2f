//! Statistics that reveal a misconfigured mirror: encapsulations that are not decoded, and a missing direction.

use std::fmt;
use std::ops::AddAssign;

use tapline_net::counter_enum;

const MAX_UNREAD_KINDS: usize = 8;

/// The header at which decoding stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnreadKind {
    /// An unknown EtherType, in a frame or inside a tunnel. Link control protocols such as ARP are excluded.
    EtherType(u16),
    /// The destination port of UDP packets that contain an IP packet behind an unknown header.
    UdpPort(u16),
}

impl fmt::Display for UnreadKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EtherType(ether_type) => write!(formatter, "EtherType {ether_type:#06x}"),
            Self::UdpPort(port) => write!(formatter, "UDP port {port}"),
        }
    }
}

/// Lower bounds on the packet counts of the most frequent [`UnreadKind`]s, in constant memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnreadCounts([Option<(UnreadKind, u64)>; MAX_UNREAD_KINDS]);

impl UnreadCounts {
    /// If all entries are in use, `count` is subtracted from the smallest, so that a frequent kind displaces it.
    pub(crate) fn add(&mut self, kind: UnreadKind, count: u64) {
        if let Some((_, sum)) = self.0.iter_mut().flatten().find(|(other, _)| *other == kind) {
            *sum += count;
        } else if let Some(smallest) = self.0.iter_mut().min_by_key(|entry| entry.map(|(_, sum)| sum)) {
            match smallest {
                Some((_, sum)) if *sum > count => *sum -= count,
                _ => *smallest = Some((kind, count)),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (UnreadKind, u64)> + use<> {
        self.0.into_iter().flatten()
    }

    pub fn get(&self, kind: UnreadKind) -> u64 {
        self.iter().find(|&(other, _)| other == kind).map_or(0, |(_, count)| count)
    }
}

impl AddAssign for UnreadCounts {
    fn add_assign(&mut self, other: Self) {
        other.iter().for_each(|(kind, count)| self.add(kind, count));
    }
}

counter_enum! {
    /// The directions that were captured of an established TCP connection.
    pub enum CapturedDirections {
        Both = "both",
        ClientOnly = "client_only",
        ServerOnly = "server_only",
    }
}

/// A likely fault of the mirror. It is displayed as a warning that names the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    Unread { kind: UnreadKind, packet_count: u64, received_count: u64 },
    OneWay { client_only_count: u64, server_only_count: u64, connection_count: u64 },
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unread { kind, packet_count, received_count } => {
                write!(formatter, "{packet_count} of {received_count} packets were not decoded beyond {kind}; ")?;
                match kind {
                    UnreadKind::UdpPort(port) => write!(formatter, "for a mirror, pass --mirror-port FORMAT={port}"),
                    UnreadKind::EtherType(_) => write!(formatter, "docs/traffic.md lists the supported encapsulations"),
                }
            }
            Self::OneWay { client_only_count, server_only_count, connection_count } => write!(
                formatter,
                "one direction is missing from {} of {connection_count} TCP connections (server to client: \
                 {client_only_count}, client to server: {server_only_count}); mirror both directions to this probe",
                client_only_count + server_only_count
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_kind_displaces_rare_ones() {
        let mut counts = UnreadCounts::default();
        for rare in 0..1000 {
            counts.add(UnreadKind::EtherType(rare), 1);
            (0..3).filter(|_| rare >= 500).for_each(|_| counts.add(UnreadKind::UdpPort(9), 1));
        }
        assert!((1490..=1500).contains(&counts.get(UnreadKind::UdpPort(9))), "{counts:?}");
    }
}
