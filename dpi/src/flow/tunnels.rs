//! A flow's tunnel headers as they are stored: one tunnel over IPv4 needs no allocation.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use tapline_net::{Endpoint, Side, TunnelHeader, TunnelKind, TunnelStacks};

/// The tunnels around one direction's packets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum TunnelStack {
    #[default]
    Empty,
    Ipv4 {
        addresses: [Ipv4Addr; 2],
        ports: Option<[u16; 2]>,
        teid: Option<u32>,
        kind: TunnelKind,
    },
    Other(Box<[TunnelHeader]>),
}

const _: () = assert!(size_of::<TunnelStack>() == 24);

impl TunnelStack {
    #[inline]
    pub fn new(headers: &[TunnelHeader]) -> Self {
        match *headers {
            [] => Self::Empty,
            [TunnelHeader { from, to, teid, kind }]
                if let (IpAddr::V4(source), IpAddr::V4(destination)) = (from.ip, to.ip) =>
            {
                Self::Ipv4 {
                    addresses: [source, destination],
                    ports: from.port.zip(to.port).map(Into::into),
                    teid,
                    kind,
                }
            }
            _ => Self::Other(headers.into()),
        }
    }

    /// Returns the headers, which may be written to `buffer`.
    #[inline]
    pub fn expand<'a>(&'a self, buffer: &'a mut Option<TunnelHeader>) -> &'a [TunnelHeader] {
        match *self {
            Self::Empty => &[],
            Self::Ipv4 { addresses, ports, teid, kind } => {
                let [from, to] =
                    [0, 1].map(|end| Endpoint { ip: addresses[end].into(), port: ports.map(|ports| ports[end]) });
                std::slice::from_ref(buffer.insert(TunnelHeader { from, to, teid, kind }))
            }
            Self::Other(ref headers) => headers,
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if let Self::Other(headers) = self { size_of_val(&headers[..]) * 9 / 8 } else { 0 }
    }
}

/// Space for [`FlowTunnels::expand`].
pub(crate) type TunnelBuffer = [Option<TunnelHeader>; 2];

/// The tunnels of each side's latest packet, and the PPPoE session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FlowTunnels {
    /// Indexed by side.
    pub stacks: [TunnelStack; 2],
    pub pppoe_session: Option<NonZeroU32>,
}

impl FlowTunnels {
    pub const NONE: Self = Self { stacks: [TunnelStack::Empty, TunnelStack::Empty], pppoe_session: None };

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self { stacks: [TunnelStack::Empty, TunnelStack::Empty], pppoe_session: None })
    }

    /// Returns the stacks of a connection whose client is the side `client`.
    #[inline]
    pub fn expand<'a>(&'a self, client: Side, buffer: &'a mut TunnelBuffer) -> TunnelStacks<'a> {
        let [client_buffer, server_buffer] = buffer;
        TunnelStacks {
            from_client: self.stacks[client as usize].expand(client_buffer),
            from_server: self.stacks[!client as usize].expand(server_buffer),
            pppoe_session: self.pppoe_session,
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.stacks[0].heap_bytes() + self.stacks[1].heap_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_stack_expands_to_its_headers() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let header_count = random.usize(..3);
            let generate_header = |_| {
                let (is_ipv6, has_ports) = (random.bool(), random.bool());
                let [from, to] = [(); 2].map(|()| Endpoint {
                    ip: if is_ipv6 {
                        random.u128(..).to_be_bytes().into()
                    } else {
                        random.u32(..).to_be_bytes().into()
                    },
                    port: has_ports.then(|| random.u16(..)),
                });
                TunnelHeader { from, to, teid: random.bool().then(|| random.u32(..)), kind: TunnelKind::GtpU }
            };
            let headers: Vec<_> = (0..header_count).map(generate_header).collect();
            assert_eq!(TunnelStack::new(&headers).expand(&mut None), headers);
        }
    }
}
