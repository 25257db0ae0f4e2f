//! What a session can be assigned: an address, a network, or a block of ports on a shared address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tapline_net::Transport;
use tapline_record::Timestamp;

use crate::text::AsciiBuffer;

/// The attribute that made an assignment. An update that has an attribute replaces all earlier assignments of its class.
/// Stored sessions encode it by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AddressClass {
    Address,
    Ipv6Address,
    Ipv6Prefix,
    DelegatedPrefix,
    Route,
    Ipv6Route,
    /// Blocks accumulate instead, until they are deallocated (RFC 8045 section 3.1.2).
    PortBlock,
    /// A GTP-U tunnel endpoint, for a session that has no address. Its `address` is only a key.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PortRange {
    pub first: u16,
    pub last: u16,
    /// The IP protocol, or zero for all.
    pub protocol: u8,
}

impl PortRange {
    pub const ALL: Self = Self { first: 0, last: u16::MAX, protocol: 0 };

    /// Returns the value of a record's `protocol`, if the ports are for only one.
    pub fn get_protocol_name(self) -> Option<&'static str> {
        let names = [(Transport::Tcp, "tcp"), (Transport::Udp, "udp"), (Transport::Sctp, "sctp")];
        names.into_iter().find(|&(transport, _)| transport as u8 == self.protocol).map(|(_, name)| name)
    }

    pub fn overlaps(self, other: Self) -> bool {
        let is_same_protocol = self.protocol == other.protocol || self.protocol == 0 || other.protocol == 0;
        is_same_protocol && self.first <= other.last && other.first <= self.last
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressAssignment {
    pub(crate) class: AddressClass,
    pub(crate) address: IpAddr,
    pub(crate) prefix_length: u8,
    pub(crate) ports: PortRange,
}

impl AddressAssignment {
    /// Returns `None` for what cannot belong to one subscriber: a default route, the unspecified address, or the values
    /// with which RFC 2865 section 5.8 asks the NAS to choose.
    pub fn new(class: AddressClass, network: IpNet) -> Option<Self> {
        Self::from_network(class, network.network(), network.prefix_len())
    }

    /// `address` must have no bit set beyond `prefix_length`.
    #[inline]
    fn from_network(class: AddressClass, address: IpAddr, prefix_length: u8) -> Option<Self> {
        let is_assignable = match address {
            IpAddr::V4(address) => prefix_length >= 8 && !matches!(address.octets()[0], 0 | 255),
            IpAddr::V6(address) => {
                prefix_length >= 16 && address.segments()[0] != 0 && !address.is_unicast_link_local()
            }
        };
        (is_assignable && !address.is_multicast()).then_some(Self {
            class,
            address,
            prefix_length,
            ports: PortRange::ALL,
        })
    }

    pub(crate) fn from_prefix(class: AddressClass, address: IpAddr, prefix_length: u8) -> Option<Self> {
        Self::new(class, IpNet::new(address, prefix_length).ok()?)
    }

    pub(crate) fn from_ipv4(address: Ipv4Addr) -> Option<Self> {
        Self::from_network(AddressClass::Address, address.into(), 32)
    }

    pub(crate) fn from_port_block(address: Ipv4Addr, ports: PortRange) -> Option<Self> {
        let host = Self::from_ipv4(address).filter(|_| ports.first <= ports.last)?;
        Some(Self { class: AddressClass::PortBlock, ports, ..host })
    }

    pub(crate) fn from_tunnel(address: IpAddr, teid: u32) -> Self {
        let key = Ipv6Addr::from_bits(compute_tunnel_key(address, teid));
        Self { class: AddressClass::Tunnel, address: key.into(), prefix_length: 128, ports: PortRange::ALL }
    }

    pub(crate) fn is_tunnel(self) -> bool {
        self.class == AddressClass::Tunnel
    }

    /// Returns a block of ports, for all protocols unless `transport` is given.
    pub fn from_ports(address: Ipv4Addr, ports: RangeInclusive<u16>, transport: Option<Transport>) -> Option<Self> {
        let protocol = transport.map_or(0, |transport| transport as u8);
        Self::from_port_block(address, PortRange { first: *ports.start(), last: *ports.end(), protocol })
    }

    /// Whether a constructor could have returned this value. Deserialized values need the check.
    pub(crate) fn is_valid(self) -> bool {
        let rebuilt = match self.address {
            IpAddr::V4(address) if self.is_port_block() => Self::from_port_block(address, self.ports),
            IpAddr::V6(_) if self.is_tunnel() => Some(Self { prefix_length: 128, ports: PortRange::ALL, ..self }),
            _ if self.is_port_block() || self.is_tunnel() => None,
            address => Self::from_prefix(self.class, address, self.prefix_length),
        };
        rebuilt == Some(self)
    }

    pub(crate) fn is_port_block(self) -> bool {
        self.class == AddressClass::PortBlock
    }

    /// Appends the form that a record's `addresses` has.
    #[inline]
    pub(crate) fn append_to(&self, output: &mut String) {
        let mut text = AsciiBuffer::new();
        text.push_address(self.address);
        if self.is_port_block() {
            text.push(b':').push_decimal(self.ports.first.into()).push(b'-').push_decimal(self.ports.last.into());
        } else if self.prefix_length != if self.address.is_ipv4() { 32 } else { 128 } {
            text.push(b'/').push_decimal(self.prefix_length.into());
        }
        output.push_str(text.as_str());
    }

    /// Whether both cover the same packets, whatever their class.
    pub(crate) fn is_equivalent(self, other: Self) -> bool {
        self.ports == other.ports && self.overlaps(other)
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        (self.address, self.prefix_length, self.is_port_block())
            == (other.address, other.prefix_length, other.is_port_block())
            && self.ports.overlaps(other.ports)
    }
}

impl fmt::Display for AddressAssignment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.append_to(&mut text);
        formatter.write_str(&text)
    }
}

/// The TEID is in the first bits, which select the version counter. Stored sessions contain the result.
#[inline]
fn compute_tunnel_key(address: IpAddr, teid: u32) -> u128 {
    let bits = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    bits ^ u128::from(teid) << 96
}

/// Whether any number of networks may use this address (RFC 1918, 4193, 6333 and 6598).
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            address.is_private() || matches!(address.octets(), [100, 64..128, ..] | [192, 0, 0, ..8])
        }
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

/// An assignment of one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub assignment: AddressAssignment,
    /// When the session got it. Of two conflicting leases, the later wins.
    pub since: Timestamp,
    /// Whether a later lease has won.
    pub is_displaced: bool,
}

impl Lease {
    pub fn new(assignment: AddressAssignment, since: Timestamp) -> Self {
        Self { assignment, since, is_displaced: false }
    }
}
