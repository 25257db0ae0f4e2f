//! Builds test frames, in each of the encapsulations that the XDP program parses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SOURCE_PORT: u16 = 50_000;
/// The port of Nokia's mirror shim.
pub const SHIM_PORT: u16 = 30_030;

/// The bytes of a header and its payload, with the EtherType that identifies them.
#[derive(Clone)]
pub struct Layer {
    ether_type: u16,
    bytes: Vec<u8>,
}

/// A source and a destination address of one family.
#[derive(Clone, Copy)]
pub struct AddressPair(IpAddr, IpAddr);

const OUTER_V4: AddressPair =
    AddressPair(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)));
const OUTER_V6: AddressPair = AddressPair(
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2)),
);

const G_PDU_HEADER: [u8; 8] = [0x30, 0xff, 0, 0, 0, 0, 0, 1];
const NSH_HEADER: [u8; 8] = [0x0f, 0xc2, 2, 3, 0, 0, 1, 255];
const VXLAN_HEADER: [u8; 8] = [8, 0, 0, 0, 0, 0, 1, 0];

impl AddressPair {
    pub fn parse(source: &str, destination: &str) -> Self {
        Self(source.parse().unwrap(), destination.parse().unwrap())
    }

    /// Returns a subscriber and a server: IPv4 for an even `index`, IPv6 for an odd one.
    pub fn from_index(index: u32) -> Self {
        match index % 2 {
            0 => Self(Ipv4Addr::from(0x6440_0000 + index * 259).into(), Ipv4Addr::new(198, 51, 100, 7).into()),
            _ => Self(
                Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(index) << 72 | 9).into(),
                Ipv6Addr::from(0x3fff << 112 | 80).into(),
            ),
        }
    }

    pub fn reversed(self) -> Self {
        Self(self.1, self.0)
    }

    pub fn compute_owner(self, worker_count: u32) -> usize {
        let [source, destination] = self.octets();
        tapline_ebpf::compute_owner(&source, &destination, worker_count) as usize
    }

    pub fn octets(self) -> [[u8; 16]; 2] {
        [self.0, self.1].map(|address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }

    pub fn build_tcp(self, port: u16, sequence: u32, flags: u8, payload: &[u8]) -> Layer {
        let ports = [SOURCE_PORT, port].map(u16::to_be_bytes).concat();
        self.build_ip(TCP, &[&ports, &sequence.to_be_bytes()[..], &[0; 4], &[0x50, flags], &[0; 6]].concat(), payload)
    }

    /// Returns a UDP datagram to port 443.
    pub fn build_bulk(self, payload_length: usize) -> Layer {
        self.build_udp(443, &(0..payload_length).map(|index| (index % 251) as u8).collect::<Vec<_>>(), &[])
    }

    pub fn build_ip(self, protocol: u8, header: &[u8], payload: &[u8]) -> Layer {
        let length = (header.len() + payload.len()) as u16;
        match self {
            Self(IpAddr::V4(source), IpAddr::V4(destination)) => {
                let [high, low] = (20 + length).to_be_bytes();
                let fields = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0];
                prepend(0x0800, &[&fields[..], &source.octets(), &destination.octets(), header].concat(), payload)
            }
            Self(IpAddr::V6(source), IpAddr::V6(destination)) => {
                let [high, low] = length.to_be_bytes();
                let fields = [0x60, 0, 0, 0, high, low, protocol, 64];
                prepend(0x86dd, &[&fields[..], &source.octets(), &destination.octets(), header].concat(), payload)
            }
            _ => unreachable!("both addresses are of one family"),
        }
    }

    pub fn build_udp(self, port: u16, header: &[u8], payload: &[u8]) -> Layer {
        self.build_ip(UDP, &[], &encode_udp([SOURCE_PORT, port], &[header, payload].concat()))
    }

    /// Splits `payload`, of IP `protocol`, into fragments of 64 bytes with the identification `id`.
    pub fn build_fragments(self, protocol: u8, id: u16, payload: &[u8]) -> Vec<Layer> {
        let build_fragment = |(index, chunk): (usize, &[u8])| {
            let (offset, has_more) = (64 * index as u16, u16::from(64 * (index + 1) < payload.len()));
            if self.0.is_ipv6() {
                let header = [u16::from(protocol) << 8, offset | has_more, 0, id].map(u16::to_be_bytes).concat();
                return self.build_ip(44, &header, chunk);
            }
            let mut fragment = self.build_ip(protocol, &[], chunk);
            fragment.bytes[4..8].copy_from_slice(&[id, has_more << 13 | offset >> 3].map(u16::to_be_bytes).concat());
            fragment
        };
        payload.chunks(64).enumerate().map(build_fragment).collect()
    }
}

pub fn encode_udp([source_port, destination_port]: [u16; 2], payload: &[u8]) -> Vec<u8> {
    [&[source_port, destination_port, 8 + payload.len() as u16, 1].map(u16::to_be_bytes).concat(), payload].concat()
}

/// Returns the UDP datagram of a GTP-U tunnel that carries `inner`.
pub fn encode_gtp_u(inner: &Layer) -> Vec<u8> {
    encode_udp([2152, 2152], &[&G_PDU_HEADER, &inner.bytes[..]].concat())
}

pub fn encode_ethernet(Layer { ether_type, bytes }: Layer) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2], &ether_type.to_be_bytes()[..], &bytes].concat()
}

fn prepend(ether_type: u16, header: &[u8], payload: &[u8]) -> Layer {
    Layer { ether_type, bytes: [header, payload].concat() }
}

/// Prepends `fields`, followed by the EtherType of `inner`.
fn add_tag(ether_type: u16, fields: &[u8], inner: &Layer) -> Layer {
    prepend(ether_type, &[fields, &inner.ether_type.to_be_bytes()].concat(), &inner.bytes)
}

fn add_vlan(ether_type: u16, inner: &Layer) -> Layer {
    add_tag(ether_type, &[0, 7], inner)
}

pub type NamedFrames = Vec<(&'static str, Vec<u8>)>;

fn encode_all<const N: usize>(layers: [(&'static str, Layer); N]) -> NamedFrames {
    layers.into_iter().map(|(name, layer)| (name, encode_ethernet(layer))).collect()
}

/// Returns the IP packet `inner` in each transport and mirror encapsulation.
pub fn encapsulate_in_transport(inner: &Layer) -> NamedFrames {
    let (packet, frame) = (&inner.bytes, &encode_ethernet(inner.clone()));
    let [high, low] = inner.ether_type.to_be_bytes();
    let ip_protocol = if inner.ether_type == 0x0800 { 4 } else { 41 };
    let erspan_3 = [&[0, 0, 0x22, 0xeb, 0x20][..], &[0; 10], &[1], &[0; 8]].concat();
    let segment_routing = [&[143, 2, 4, 0, 0, 0, 0, 0][..], &[0xfd; 16]].concat();
    encode_all([
        ("plain", inner.clone()),
        ("QinQ", add_vlan(0x88a8, &add_vlan(0x8100, inner))),
        ("VN-Tag", add_tag(0x8926, &[0; 4], &add_vlan(0x8100, inner))),
        ("E-Tag", add_tag(0x893f, &[0; 6], inner)),
        ("802.1ah", prepend(0x88e7, &[0; 4], frame)),
        ("SNAP", add_tag(100, &[0xaa, 0xaa, 3, 0, 0, 0], inner)),
        ("Cisco timestamp tag", add_tag(0x8905, &[9; 6], inner)),
        ("Cisco MetaData", add_tag(0x8909, &[1, 1, 0, 1, 0, 5], inner)),
        ("FabricPath", prepend(0x8903, &[0, 0x60], frame)),
        ("Arista, 64 bits", add_tag(0xd28b, &[0, 1, 0, 0x10, 9, 9, 9, 9, 9, 9, 9, 9], inner)),
        ("Arista, 48 bits", add_tag(0xd28b, &[0, 1, 1, 0x20, 9, 9, 9, 9, 9, 9], inner)),
        ("NSH", prepend(0x894f, &NSH_HEADER, frame)),
        ("MPLS", prepend(0x8847, &[0, 1, 0, 64, 0, 2, 1, 64], packet)),
        ("pseudowire", prepend(0x8847, &[0, 2, 1, 64, 0, 0, 0, 0], frame)),
        ("IP in IPv4", OUTER_V4.build_ip(ip_protocol, &[], packet)),
        ("IP in IPv6, after options", OUTER_V6.build_ip(60, &[ip_protocol, 0, 1, 4, 0, 0, 0, 0], packet)),
        ("Ethernet in SRv6", OUTER_V6.build_ip(43, &segment_routing, frame)),
        ("GRE with a key", OUTER_V4.build_ip(47, &[0x20, 0, high, low, 0, 0, 0, 1], packet)),
        ("GRE with WCCP", OUTER_V4.build_ip(47, &[0, 0, 0x88, 0x3e, 0, 0, 0, 1], packet)),
        ("GRE with MetaData", OUTER_V4.build_ip(47, &[0, 0, 0x89, 0x09, high, low, 1, 1, 0, 1, 0, 5], packet)),
        ("GRE over UDP", OUTER_V6.build_udp(4754, &[0, 0, 0x65, 0x58], frame)),
        ("ERSPAN I", OUTER_V4.build_ip(47, &[0, 0, 0x88, 0xbe], frame)),
        ("ERSPAN II", OUTER_V4.build_ip(47, &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 0, 0, 0, 0, 0], frame)),
        ("ERSPAN III", OUTER_V4.build_ip(47, &erspan_3, frame)),
        ("VXLAN", OUTER_V4.build_udp(4789, &VXLAN_HEADER, frame)),
        ("Geneve with an option", OUTER_V6.build_udp(6081, &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 1, 2, 3, 0], frame)),
        ("TZSP", OUTER_V4.build_udp(37_008, &[1, 0, 0, 1, 1], frame)),
        ("TZSP with a tag", OUTER_V4.build_udp(37_008, &[1, 0, 0, 1, 40, 4, 0, 0, 0, 9, 1], frame)),
        ("TZSP with raw IP", OUTER_V4.build_udp(37_008, &[1, 0, 0, 7, 1], packet)),
        ("NSH in IP", OUTER_V4.build_ip(145, &NSH_HEADER, frame)),
        ("NSH in UDP", OUTER_V4.build_udp(6633, &NSH_HEADER, frame)),
        ("NSH in VXLAN-GPE", OUTER_V4.build_udp(4790, &[[0x0c, 0, 0, 4, 0, 0, 1, 0], NSH_HEADER].concat(), frame)),
        ("pseudowire, MAC like a control word", prepend(0x8847, &[0, 2, 1, 64], frame)),
        ("pseudowire, MAC like IPv4", prepend(0x8847, &[0, 2, 1, 64, 0x44], &frame[1..])),
        ("shim with Ethernet", OUTER_V4.build_udp(SHIM_PORT, &[0x10, 0, 0, 1, 0, 0, 0, 2], frame)),
        ("shim with IP", OUTER_V4.build_udp(SHIM_PORT, &[0, 0, 0, 1, 0, 0, 0, 2], packet)),
        ("sampled shim with Ethernet", OUTER_V4.build_udp(SHIM_PORT, &[0x10, 0, 0, 1], frame)),
        ("sampled shim with IP", OUTER_V4.build_udp(SHIM_PORT, &[0x10, 0, 0, 1], packet)),
        ("HP ERM", OUTER_V4.build_udp(7932, &[0; 12], frame)),
    ])
}

/// Returns the IP packet `inner` in each encapsulation of a subscriber's access link.
pub fn encapsulate_in_access_link(inner: &Layer) -> NamedFrames {
    let (packet, ppp) = (&inner.bytes, if inner.ether_type == 0x0800 { 0x21 } else { 0x57 });
    let gtp_u = OUTER_V4.build_ip(UDP, &[], &encode_gtp_u(inner));
    encode_all([
        ("PPPoE in a VLAN", add_vlan(0x9100, &prepend(0x8864, &[0x11, 0, 0, 1, 0, 0, 0, ppp], packet))),
        ("PPTP", OUTER_V4.build_ip(47, &[0x30, 0x81, 0x88, 0x0b, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, ppp], packet)),
        ("L2TP", OUTER_V4.build_udp(1701, &[0x42, 2, 0, 0, 0, 1, 0, 1, 0, 2, 0, 0, 0xff, 3, 0, ppp], packet)),
        ("GTP-U", gtp_u.clone()),
        ("GTP-U with a sequence", OUTER_V6.build_udp(2152, &[0x32, 0xff, 0, 0, 0, 0, 0, 1, 0, 1, 0, 9], packet)),
        ("5G", OUTER_V4.build_udp(2152, &[0x34, 0xff, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0x10, 9, 0], packet)),
        ("GTP-U in VXLAN", OUTER_V6.build_udp(4789, &VXLAN_HEADER, &encode_ethernet(add_vlan(0x8100, &gtp_u)))),
    ])
}

/// Returns frames that all belong to the owner of `pair`.
pub fn build_owned_frames(pair: AddressPair, payload_length: usize) -> NamedFrames {
    let inner = pair.build_bulk(payload_length);
    let fragments = pair.build_fragments(UDP, 1, &encode_gtp_u(&OUTER_V4.build_bulk(40)));
    let others = encode_all([
        ("a tunnel's first fragment", fragments[0].clone()),
        ("a tunnel's last fragment", fragments[1].clone()),
        ("only a tunnel's port", pair.build_udp(2152, b"not GTP at all", &[])),
    ]);
    [encapsulate_in_transport(&inner), encapsulate_in_access_link(&inner), others].concat()
}
