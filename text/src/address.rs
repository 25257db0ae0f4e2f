//! IP addresses, networks and ranges in their usual spellings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

/// Accepts any letter case, brackets around an IPv6 address, and IPv4 octets that are padded with zeros, which are
/// decimal. An IPv4-mapped address gives its IPv4 address.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let parse_other_spelling = || {
        let text = text.trim();
        if text.contains(':') {
            let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            return unbracketed.unwrap_or(text).parse().ok().map(IpAddr::V6);
        }
        let is_octet = |digits: &&str| digits.len() <= 3 && digits.bytes().all(|byte| byte.is_ascii_digit());
        let mut octets = text.split('.').map(|digits| Some(digits).filter(is_octet)?.parse::<u8>().ok());
        let address = Ipv4Addr::new(octets.next()??, octets.next()??, octets.next()??, octets.next()??);
        octets.next().is_none().then_some(address.into())
    };
    text.parse().ok().or_else(parse_other_spelling).map(|address: IpAddr| address.to_canonical())
}

/// Returns the addresses of the network that contains `address`, or `None` if `prefix_length` is too large.
pub fn get_network_range(address: IpAddr, prefix_length: u32) -> Option<RangeInclusive<IpAddr>> {
    match address {
        IpAddr::V4(address) if prefix_length <= 32 => {
            let host_mask = Ipv4Addr::from_bits(u32::MAX.unbounded_shr(prefix_length));
            Some((address & !host_mask).into()..=(address | host_mask).into())
        }
        IpAddr::V6(address) if prefix_length <= 128 => {
            let host_mask = Ipv6Addr::from_bits(u128::MAX.unbounded_shr(prefix_length));
            Some((address & !host_mask).into()..=(address | host_mask).into())
        }
        _ => None,
    }
}

/// Parses `ADDRESS`, `ADDRESS/LENGTH` or `FIRST-LAST`.
pub fn parse_address_range(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if let Some((address, prefix_length)) = text.split_once('/') {
        let (parsed, prefix_length) = (parse_address(address)?, prefix_length.trim().parse::<u32>().ok()?);
        let mapped_bits = if parsed.is_ipv4() && address.contains(':') { 96 } else { 0 };
        return get_network_range(parsed, prefix_length.checked_sub(mapped_bits)?);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (parse_address(first)?, parse_address(last)?);
    (first.is_ipv4() == last.is_ipv4() && first <= last).then_some(first..=last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_address() {
        for text in ["10.1.2.3", " 10.1.2.3 ", "010.001.002.003", "::ffff:10.1.2.3", "::FFFF:a01:203"] {
            assert_eq!(parse_address(text), "10.1.2.3".parse().ok(), "{text}");
        }
        for text in ["2001:DB8::1", "[2001:db8::1]", "2001:0db8:0000:0000:0000:0000:0000:0001"] {
            assert_eq!(parse_address(text), "2001:db8::1".parse().ok(), "{text}");
        }
        for text in ["", "10.1.2", "10.1.2.3.4", "10.1.2.256", "10.1.2.+3", "10.1.2.3:80", "[10.1.2.3]"] {
            assert_eq!(parse_address(text), None, "{text}");
        }
    }

    #[test]
    fn range_is_a_network_two_addresses_or_one() {
        let format_range = |text| parse_address_range(text).map(|range| format!("{} {}", range.start(), range.end()));
        for (text, expected) in [
            ("10.1.2.3/23", Some("10.1.2.0 10.1.3.255")),
            ("::ffff:10.1.2.3/120", Some("10.1.2.0 10.1.2.255")),
            ("0.0.0.0/0", Some("0.0.0.0 255.255.255.255")),
            ("2001:DB8::1/127", Some("2001:db8:: 2001:db8::1")),
            ("10.0.0.9 - 10.0.0.10", Some("10.0.0.9 10.0.0.10")),
            ("10.0.0.9", Some("10.0.0.9 10.0.0.9")),
            ("10.0.0.0/33", None),
            ("10.0.0.2-10.0.0.1", None),
            ("10.0.0.1-2001:db8::", None),
        ] {
            assert_eq!(format_range(text).as_deref(), expected, "{text}");
        }
    }
}
