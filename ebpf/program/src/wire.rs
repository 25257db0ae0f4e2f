//! Protocol numbers, header lengths and field offsets.

/// The type of the next header: an IP protocol number, an EtherType, or a private code in the range between them.
pub mod header {
    pub const HOP_BY_HOP: u32 = 0;
    pub const IPV4_IN_IP: u32 = 4;
    pub const TCP: u32 = 6;
    pub const UDP: u32 = 17;
    pub const IPV6_IN_IP: u32 = 41;
    pub const ROUTING: u32 = 43;
    pub const FRAGMENT: u32 = 44;
    pub const GRE: u32 = 47;
    pub const AUTHENTICATION: u32 = 51;
    pub const DESTINATION_OPTIONS: u32 = 60;
    pub const SCTP: u32 = 132;
    pub const MPLS_IN_IP: u32 = 137;
    pub const ETHERNET_IN_IP: u32 = 143;
    pub const NSH_IN_IP: u32 = 145;

    pub const NONE: u32 = 0x100;
    pub const GTP_EXTENSION: u32 = 0x101;
    pub const METADATA_IN_GRE: u32 = 0x102;
    pub const SNAP: u32 = 0x103;
    pub const TZSP_TAG: u32 = 0x104;
    pub const ETHERNET_OR_IP: u32 = 0x105;
    /// LCP other than an echo, PAP, CHAP or IPCP.
    pub const PPP_CONTROL: u32 = 0x106;

    /// Lower values of the field are 802.3 lengths.
    pub const MIN_ETHER_TYPE: u32 = 0x0600;
    /// The parser reads the IP version from the header, so this also stands for either version.
    pub const IPV4: u32 = 0x0800;
    pub const ERSPAN_3: u32 = 0x22eb;
    pub const ETHERNET: u32 = 0x6558;
    pub const VLAN: u32 = 0x8100;
    pub const IPV6: u32 = 0x86dd;
    pub const PPP: u32 = 0x880b;
    pub const WCCP: u32 = 0x883e;
    pub const MPLS: u32 = 0x8847;
    pub const MPLS_MULTICAST: u32 = 0x8848;
    pub const PPPOE_DISCOVERY: u32 = 0x8863;
    pub const PPPOE: u32 = 0x8864;
    pub const SERVICE_VLAN: u32 = 0x88a8;
    pub const ERSPAN_2: u32 = 0x88be;
    pub const PROVIDER_BACKBONE: u32 = 0x88e7;
    pub const FABRIC_PATH: u32 = 0x8903;
    pub const CISCO_TIMESTAMP: u32 = 0x8905;
    pub const CISCO_METADATA: u32 = 0x8909;
    pub const VN_TAG: u32 = 0x8926;
    pub const E_TAG: u32 = 0x893f;
    pub const NSH: u32 = 0x894f;
    pub const LEGACY_VLAN_1: u32 = 0x9100;
    pub const LEGACY_VLAN_2: u32 = 0x9200;
    pub const ARISTA: u32 = 0xd28b;
}

pub mod port {
    pub const DHCP: u32 = 67;
    pub const DHCPV6: u32 = 547;
    pub const L2TP: u32 = 1701;
    pub const GTP_U: u32 = 2152;
    pub const GRE: u32 = 4754;
    pub const VXLAN: u32 = 4789;
    pub const VXLAN_GPE: u32 = 4790;
    pub const GENEVE: u32 = 6081;
    pub const NSH: u32 = 6633;
    pub const MPLS: u32 = 6635;
    pub const HP_ERM: u32 = 7932;
    pub const LINUX_VXLAN: u32 = 8472;
    pub const TZSP: u32 = 37008;
}

pub mod ethernet {
    pub const SOURCE: u32 = 6;
    pub const TYPE: u32 = 12;
    pub const LENGTH: u32 = 14;
}

pub mod ipv4 {
    /// The word with the identification, the flags and the fragment offset.
    pub const FRAGMENTATION: u32 = 4;
    pub const PROTOCOL: u32 = 9;
    pub const SOURCE: u32 = 12;
    pub const DESTINATION: u32 = 16;
    pub const MORE_FRAGMENTS: u32 = 0x2000;
    pub const FRAGMENT_OFFSET_MASK: u32 = 0x1fff;
}

pub mod ipv6 {
    pub const NEXT_HEADER: u32 = 6;
    pub const SOURCE: u32 = 8;
    pub const DESTINATION: u32 = 24;
    pub const LENGTH: u32 = 40;
    /// The offset of the identification in the Fragment header. The two masks apply to the word before it.
    pub const FRAGMENT_ID: u32 = 4;
    pub const MORE_FRAGMENTS: u32 = 1;
    pub const FRAGMENT_OFFSET_MASK: u32 = 0xfff8;
    pub const FRAGMENT_HEADER_LENGTH: u32 = 8;
}

pub mod tcp {
    pub const SEQUENCE: u32 = 4;
    /// The word with the data offset, the flags and the window.
    pub const OFFSET_AND_FLAGS: u32 = 12;
    pub const SYN: u32 = 0x2_0000;
    pub const MIN_HEADER_WORDS: u32 = 5;
}

pub mod udp {
    pub const CHECKSUM: u32 = 6;
    pub const LENGTH: u32 = 8;
}
