//! The key of a flow.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Endpoints};

/// Addresses, ports and IP protocol number. Index 0 is the sender of a packet, or the client of a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FiveTuple {
    /// IPv4 addresses are stored in IPv4-mapped form.
    pub addresses: [[u8; 16]; 2],
    /// Both zero if the protocol has no ports.
    pub ports: [u16; 2],
    pub protocol: u8,
    pub ipv6: bool,
}

impl FiveTuple {
    /// Returns the tuple of the opposite direction.
    #[inline]
    pub fn reversed(&self) -> Self {
        let ([source, destination], [source_port, destination_port]) = (self.addresses, self.ports);
        Self { addresses: [destination, source], ports: [destination_port, source_port], ..*self }
    }

    /// Returns the endpoint at `index`, which is 0 or 1.
    #[inline]
    pub fn endpoint(&self, index: usize) -> Endpoint {
        let octets @ [.., a, b, c, d] = self.addresses[index];
        let ip = if self.ipv6 { IpAddr::V6(Ipv6Addr::from(octets)) } else { IpAddr::V4(Ipv4Addr::new(a, b, c, d)) };
        Endpoint { ip, port: (self.ports != [0, 0]).then_some(self.ports[index]) }
    }

    /// Returns both endpoints, with index 0 as the client.
    #[inline]
    pub fn endpoints(&self) -> Endpoints {
        Endpoints { client: self.endpoint(0), server: self.endpoint(1), protocol: self.protocol }
    }
}
