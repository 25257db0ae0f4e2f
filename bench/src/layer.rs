//! The encapsulations that subscriber traffic arrives in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::packet::{IPV4, IPV6, to_u16};
use crate::{Packet, Side};

// EtherTypes.
const MPLS: u16 = 0x8847;
const PPPOE_SESSION: u16 = 0x8864;
const ETHERNET: u16 = 0x6558;
const PPP: u16 = 0x880b;
const ERSPAN_2: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;

// IP protocol numbers.
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;

const L2TP_PORT: u16 = 1701;
const GTP_U_PORT: u16 = 2152;
const GRE_UDP_PORT: u16 = 4754;
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;

// The first 16 bits of a GRE header (RFC 2890, RFC 2637).
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const GRE_ACKNOWLEDGEMENT: u16 = 0x0080;
const GRE_VERSION_1: u16 = 1;

// GTP-U flags and types (3GPP TS 29.281, 5.1).
const GTP_VERSION_1: u8 = 0x30;
const GTP_EXTENSION: u8 = 0x04;
const GTP_SEQUENCE: u8 = 0x02;
const GTP_G_PDU: u8 = 0xff;
const GTP_PDU_SESSION_CONTAINER: u8 = 0x85;

const PPP_IPV4: u8 = 0x21;
const PPP_IPV6: u8 = 0x57;

/// An IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// One encapsulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// A tag with this protocol identifier: 0x8100, 0x88a8 or 0x9100.
    Vlan(u16),
    Pppoe,
    /// Two labels.
    Mpls,
    /// Ethernet over MPLS, with a control word (RFC 4448).
    Pseudowire,
    PseudowireWithoutControlWord,
    /// A tunnel between two fixed addresses of this family.
    Tunnel(Family, Tunnel),
    /// A tunnel between these addresses: the client's end, then the server's.
    Between([IpAddr; 2], Tunnel),
}

/// The headers between an outer IP header and the inner packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tunnel {
    IpInIp,
    Gre,
    /// With a key and a sequence number.
    GreEthernet,
    /// Version 1, as PPTP uses it.
    GrePpp,
    GreOverUdp,
    Erspan1,
    Erspan2,
    Erspan3,
    Vxlan,
    /// With an option.
    Geneve,
    L2tp,
    GtpU,
    GtpUWithSequence,
    /// With a PDU session container.
    GtpU5g,
    /// With these TEIDs: the one that the client's packets carry, then the server's.
    GtpUWithTeids([u32; 2]),
}

impl Layer {
    /// Every kind of layer.
    pub fn all() -> Vec<Self> {
        use Tunnel::*;
        let links = [Self::Pppoe, Self::Mpls, Self::Pseudowire, Self::PseudowireWithoutControlWord];
        let tunnels = [
            IpInIp,
            Gre,
            GreEthernet,
            GrePpp,
            GreOverUdp,
            Erspan1,
            Erspan2,
            Erspan3,
            Vxlan,
            Geneve,
            L2tp,
            GtpU,
            GtpUWithSequence,
            GtpU5g,
        ];
        let tunnels =
            tunnels.into_iter().flat_map(|tunnel| [Family::V4, Family::V6].map(|ip| Self::Tunnel(ip, tunnel)));
        [0x8100, 0x88a8, 0x9100].map(Self::Vlan).into_iter().chain(links).chain(tunnels).collect()
    }

    /// `depth` layers in a random order that is possible on a wire, outermost first.
    pub fn random_stack(seed: u64, depth: usize) -> Vec<Self> {
        let (mut random, all) = (fastrand::Rng::with_seed(seed), Self::all());
        let mut stack: Vec<Self> = Vec::new();
        while stack.len() < depth {
            let layer = all[random.usize(..all.len())];
            if stack.last().is_none_or(|outer| outer.can_carry(layer)) {
                stack.push(layer);
            }
        }
        stack
    }

    /// Whether this layer can directly carry `inner`.
    pub fn can_carry(self, inner: Self) -> bool {
        use Tunnel::*;
        match (self, inner) {
            (_, Self::Tunnel(..) | Self::Between(..)) => true,
            (Self::Tunnel(_, tunnel) | Self::Between(_, tunnel), _) => {
                matches!(tunnel, GreEthernet | Erspan1 | Erspan2 | Erspan3 | Vxlan | Geneve)
                    || (tunnel, inner) == (Gre, Self::Mpls)
            }
            (outer, _) => !matches!(outer, Self::Pppoe | Self::Mpls),
        }
    }

    pub(crate) fn wrap(self, inner: Packet) -> Packet {
        let labels = [0x00, 0x01, 0x00, 64, 0x00, 0x3e, 0x81, 64];
        let (ether_type, bytes) = match self {
            Self::Vlan(tag) => (tag, [&[0, 100], &inner.ether_type.to_be_bytes(), &inner.bytes[..]].concat()),
            Self::Pppoe => {
                let length = to_u16(2 + inner.bytes.len()).to_be_bytes();
                (PPPOE_SESSION, [&[0x11, 0, 0, 7], &length[..], &encode_ppp(&inner)[2..]].concat())
            }
            Self::Mpls => (MPLS, [&labels, &inner.bytes[..]].concat()),
            Self::Pseudowire => (MPLS, [&labels, &[0; 4][..], &inner.frame()].concat()),
            Self::PseudowireWithoutControlWord => (MPLS, [&labels, &inner.frame()[..]].concat()),
            Self::Tunnel(family, tunnel) => return tunnel.wrap(family.tunnel_ends(), &inner),
            Self::Between(ends, tunnel) => return tunnel.wrap(ends, &inner),
        };
        Packet { ether_type, bytes, ..inner }
    }
}

impl Packet {
    /// Wraps it in `layers`, outermost first.
    #[must_use]
    pub fn encapsulate(self, layers: &[Layer]) -> Self {
        layers.iter().rfold(self, |packet, layer| layer.wrap(packet))
    }
}

impl Family {
    fn tunnel_ends(self) -> [IpAddr; 2] {
        [1, 2].map(|host| match self {
            Self::V4 => Ipv4Addr::new(172, 31, 0, host).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, host.into()).into(),
        })
    }
}

impl Tunnel {
    fn wrap(self, ends: [IpAddr; 2], inner: &Packet) -> Packet {
        let Packet { from, id, ether_type, ref bytes } = *inner;
        let [source, target] = from.orient(ends);
        let ip = |protocol, parts: &[&[u8]]| Packet::ip(from, id, [source, target], protocol, parts);
        let udp_from = |source_port, port, parts: &[&[u8]]| {
            Packet::udp(
                from,
                id,
                [SocketAddr::new(source, source_port), SocketAddr::new(target, port)],
                &parts.concat(),
            )
        };
        // These tunnels put entropy in the source port, and send to the well-known port in both directions.
        let udp = |port, parts: &[&[u8]]| udp_from(if from == Side::Client { 50_001 } else { 60_002 }, port, parts);
        let gtp = |flags, teids: [u32; 2], options: &[u8]| {
            let length = to_u16(options.len() + bytes.len()).to_be_bytes();
            udp_from(
                GTP_U_PORT,
                GTP_U_PORT,
                &[&[flags, GTP_G_PDU], &length, &teids[from as usize].to_be_bytes(), options, bytes],
            )
        };
        let (sequence, [id_high, id_low]) = (u32::from(id).to_be_bytes(), id.to_be_bytes());
        let (ethernet, teids) = (ETHERNET.to_be_bytes(), [0x1001, 0x2002]);
        match self {
            Self::IpInIp => ip(if ether_type == IPV4 { IPV4_IN_IP } else { IPV6_IN_IP }, &[bytes]),
            Self::Gre => ip(GRE, &[&encode_gre(0, ether_type), bytes]),
            Self::GreEthernet => {
                ip(GRE, &[&encode_gre(GRE_KEY | GRE_SEQUENCE, ETHERNET), &[0, 0, 0, 42], &sequence, &inner.frame()])
            }
            Self::GrePpp => {
                let length = to_u16(4 + bytes.len()).to_be_bytes();
                ip(
                    GRE,
                    &[
                        &encode_gre(GRE_KEY | GRE_SEQUENCE | GRE_ACKNOWLEDGEMENT | GRE_VERSION_1, PPP),
                        &length,
                        &[0, 9],
                        &sequence,
                        &sequence,
                        &encode_ppp(inner),
                    ],
                )
            }
            Self::GreOverUdp => udp(GRE_UDP_PORT, &[&encode_gre(0, ether_type), bytes]),
            Self::Erspan1 => ip(GRE, &[&encode_gre(0, ERSPAN_2), &inner.frame()]),
            Self::Erspan2 => {
                ip(GRE, &[&encode_gre(GRE_SEQUENCE, ERSPAN_2), &sequence, &[0x10, 0, 0, 1, 0, 0, 0, 0], &inner.frame()])
            }
            Self::Erspan3 => {
                let header_with_platform_part = [0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0x0c, 0, 0, 0, 0, 0, 0, 0];
                ip(GRE, &[&encode_gre(GRE_SEQUENCE, ERSPAN_3), &sequence, &header_with_platform_part, &inner.frame()])
            }
            Self::Vxlan => udp(VXLAN_PORT, &[&[8, 0, 0, 0, 0, 0, 42, 0], &inner.frame()]),
            Self::Geneve => {
                udp(GENEVE_PORT, &[&[2, 0], &ethernet, &[0, 0, 42, 0, 0xff, 0, 1, 1, 0, 0, 0, 0], &inner.frame()])
            }
            Self::L2tp => udp_from(
                L2TP_PORT,
                L2TP_PORT,
                &[&[0x40, 2], &to_u16(12 + bytes.len()).to_be_bytes(), &[0, 3, 0, 5], &encode_ppp(inner)],
            ),
            Self::GtpU => gtp(GTP_VERSION_1, teids, &[]),
            Self::GtpUWithSequence => gtp(GTP_VERSION_1 | GTP_SEQUENCE, teids, &[id_high, id_low, 0, 0]),
            Self::GtpU5g => gtp(
                GTP_VERSION_1 | GTP_EXTENSION,
                teids,
                &[0, 0, 0, GTP_PDU_SESSION_CONTAINER, 1, if from == Side::Client { 0x10 } else { 0 }, 9, 0],
            ),
            Self::GtpUWithTeids(teids) => gtp(GTP_VERSION_1, teids, &[]),
        }
    }
}

fn encode_gre(flags: u16, protocol: u16) -> [u8; 4] {
    (u32::from(flags) << 16 | u32::from(protocol)).to_be_bytes()
}

/// A PPP frame with its address and control bytes.
fn encode_ppp(inner: &Packet) -> Vec<u8> {
    let protocol = match inner.ether_type {
        IPV4 => PPP_IPV4,
        IPV6 => PPP_IPV6,
        other => panic!("PPP cannot carry EtherType {other:#06x}"),
    };
    [&[0xff, 3, 0, protocol], &inner.bytes[..]].concat()
}
