//! Assigned numbers, and readers for big-endian fields.

#[inline]
pub(super) fn read_u16(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[inline]
pub(super) fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The `LINKTYPE_` values of pcap.
pub(super) mod link_type {
    pub const NULL: u16 = 0;
    pub const PPP: u16 = 9;
    pub const RAW_LEGACY: u16 = 12;
    pub const RAW_OPENBSD: u16 = 14;
    pub const PPP_HDLC: u16 = 50;
    pub const PPP_ETHER: u16 = 51;
    pub const RAW: u16 = 101;
    pub const C_HDLC: u16 = 104;
    pub const LOOP: u16 = 108;
    pub const LINUX_SLL: u16 = 113;
    pub const PPP_WITH_DIR: u16 = 204;
    pub const IPV4: u16 = 228;
    pub const IPV6: u16 = 229;
    pub const NFLOG: u16 = 239;
    pub const LINUX_SLL2: u16 = 276;
}

/// EtherTypes, which are also the protocol types of GRE and Geneve.
pub(super) mod ether_type {
    pub const MAX_IEEE_802_3_LENGTH: u16 = 1500;
    pub const IPV4: u16 = 0x0800;
    pub const ERSPAN_3: u16 = 0x22eb;
    pub const TRANSPARENT_ETHERNET: u16 = 0x6558;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86dd;
    pub const PPP: u16 = 0x880b;
    pub const WCCP: u16 = 0x883e;
    pub const MPLS: u16 = 0x8847;
    pub const MPLS_MULTICAST: u16 = 0x8848;
    pub const PPPOE_DISCOVERY: u16 = 0x8863;
    pub const PPPOE_SESSION: u16 = 0x8864;
    pub const PROVIDER_VLAN: u16 = 0x88a8;
    pub const ERSPAN_1_AND_2: u16 = 0x88be;
    pub const BACKBONE_SERVICE: u16 = 0x88e7;
    pub const FABRICPATH: u16 = 0x8903;
    pub const CISCO_METADATA: u16 = 0x8909;
    pub const VN_TAG: u16 = 0x8926;
    pub const E_TAG: u16 = 0x893f;
    pub const NSH: u16 = 0x894f;
    pub const CISCO_TIMESTAMP: u16 = 0x8988;
    pub const QINQ: u16 = 0x9100;
    pub const QINQ_ALTERNATE: u16 = 0x9200;
    pub const ARISTA: u16 = 0xd28b;

    /// Link control protocols, which carry no subscriber traffic: ARP, MOP, RARP, MAC control, slow protocols, EAPOL,
    /// LLDP, PTP, CFM and loopback.
    pub const LINK_CONTROL: [u16; 10] =
        [0x0806, 0x6002, 0x8035, 0x8808, 0x8809, 0x888e, 0x88cc, 0x88f7, 0x8902, 0x9000];
}

pub(super) mod ppp_protocol {
    pub const IPV4: u16 = 0x21;
    pub const IPV6: u16 = 0x57;
    pub const MPLS: u16 = 0x281;
    pub const MPLS_MULTICAST: u16 = 0x283;
}

pub(super) mod ip_protocol {
    pub const IPV4: u8 = 4;
    pub const IPV6: u8 = 41;
    pub const GRE: u8 = 47;
    pub const L2TP: u8 = 115;
    pub const MPLS: u8 = 137;
    pub const ETHERNET: u8 = 143;
    pub const NSH: u8 = 145;
}

pub(super) mod udp_port {
    pub const L2TP: u16 = 1701;
    pub const GTP_U: u16 = 2152;
    pub const GRE: u16 = 4754;
    pub const VXLAN: u16 = 4789;
    pub const VXLAN_GPE: u16 = 4790;
    pub const CAPWAP_DATA: u16 = 5247;
    pub const GENEVE: u16 = 6081;
    pub const NSH: u16 = 6633;
    pub const MPLS: u16 = 6635;
    pub const HP_ERM: u16 = 7932;
    pub const VXLAN_LINUX: u16 = 8472;
    pub const TZSP: u16 = 37008;
}
