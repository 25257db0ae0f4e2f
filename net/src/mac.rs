//! MAC addresses in the form of IPv6 link-local addresses (RFC 4291 appendix A).

use std::net::{IpAddr, Ipv6Addr};

const UNIVERSAL_BIT: u8 = 0x02;

pub fn convert_mac_to_link_local([a, b, c, d, e, f]: [u8; 6]) -> Ipv6Addr {
    Ipv6Addr::from_octets([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ UNIVERSAL_BIT, b, c, 0xff, 0xfe, d, e, f])
}

/// The inverse of [`convert_mac_to_link_local`].
pub fn convert_link_local_to_mac(address: IpAddr) -> Option<[u8; 6]> {
    let IpAddr::V6(address) = address else { return None };
    let [.., a, b, c, _, _, d, e, f] = address.octets();
    Some([a ^ UNIVERSAL_BIT, b, c, d, e, f]).filter(|&mac| convert_mac_to_link_local(mac) == address)
}
