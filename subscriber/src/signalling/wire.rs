//! Field encodings that several protocols share.

use std::hash::BuildHasher;
use std::net::IpAddr;

/// Equal for a message and its retransmissions. Always odd.
pub(super) fn compute_fingerprint(message: &[u8]) -> u32 {
    foldhash::quality::FixedState::default().hash_one(message) as u32 | 1
}

pub(super) fn read_uint(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

pub(super) fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Removes an IPv4 and then an IPv6 address from the front of `bytes`, each if it is flagged as present.
pub(super) fn take_addresses(bytes: &mut &[u8], has_ipv4: bool, has_ipv6: bool) -> Option<[Option<IpAddr>; 2]> {
    let ipv4 = bytes.split_off(..if has_ipv4 { 4 } else { 0 })?;
    let ipv6 = bytes.split_off(..if has_ipv6 { 16 } else { 0 })?;
    Some([parse_address(ipv4), parse_address(ipv6)])
}
