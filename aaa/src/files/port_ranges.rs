//! The rows of the fixed addresses that share an address by port: port ranges, and deterministic NAT (RFC 7422).

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use tapline_net::Transport;
use tapline_subscriber::AddressAssignment;

/// The size of 100.64.0.0/10.
const MAX_INSIDE_ADDRESSES_PER_ROW: u32 = 1 << 22;

#[derive(Clone, Debug)]
pub(super) struct PortBlock {
    pub address: Ipv4Addr,
    pub ports: RangeInclusive<u16>,
    /// `None` for all.
    pub transport: Option<Transport>,
}

impl PortBlock {
    pub fn to_assignment(&self) -> Result<AddressAssignment, String> {
        AddressAssignment::from_ports(self.address, self.ports.clone(), self.transport)
            .ok_or_else(|| format!("{} is reserved, so no subscriber can hold its ports", self.address))
    }
}

/// Splits "first-last", which a word processor may have written with an en dash. One value is both.
fn split_range(text: &str) -> [&str; 2] {
    <[&str; 2]>::from(text.split_once(['-', '–']).unwrap_or((text, text))).map(str::trim)
}

pub(super) fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    match split_range(text).map(str::parse) {
        [Ok(first), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err(format!("{text:?} is not a range of ports such as 1024-2047")),
    }
}

pub(super) fn parse_transport(text: Option<&str>) -> Result<Option<Transport>, String> {
    let Some(text) = text.filter(|text| !["all", "any"].iter().any(|word| word.eq_ignore_ascii_case(text))) else {
        return Ok(None);
    };
    let is_match = |transport: &Transport| {
        transport.to_string().eq_ignore_ascii_case(text) || text.parse() == Ok(*transport as u8)
    };
    Transport::ALL
        .into_iter()
        .find(is_match)
        .map(Some)
        .ok_or_else(|| format!("the protocol {text:?} is not tcp, udp, sctp or all"))
}

/// Parses an IPv4 address or a range of them, as numbers.
pub(super) fn parse_address_range(text: &str) -> Result<RangeInclusive<u32>, String> {
    match (split_range(text).map(str::parse::<Ipv4Addr>), text.parse::<Ipv4Net>()) {
        ([Ok(first), Ok(last)], _) if first <= last => Ok(first.to_bits()..=last.to_bits()),
        (_, Ok(host)) if host.prefix_len() == 32 => Ok(host.addr().to_bits()..=host.addr().to_bits()),
        (_, Ok(network)) => Err(format!(
            "some NATs skip the first and last address of {network}, which shifts every block; write the range that \
             yours uses, such as {}-{}",
            network.network(),
            network.broadcast()
        )),
        _ => Err(format!("{text:?} is not an IPv4 address or a range such as 192.0.2.1-192.0.2.14")),
    }
}

/// Gives each inside address the next `block_size` ports, and fills each outside address before the next. This is the
/// sequential algorithm of RFC 7422 section 2.
pub(super) fn map_deterministically(
    inside: &str,
    outside: RangeInclusive<u32>,
    ports: RangeInclusive<u16>,
    block_size: Option<&str>,
) -> Result<Vec<(IpAddr, Ipv4Addr, RangeInclusive<u16>)>, String> {
    let port_count = ports.len() as u32;
    let inside: Vec<IpAddr> = match inside.parse() {
        Ok(address) => vec![address],
        Err(_) => match parse_address_range(inside)? {
            range if range.end() - range.start() < MAX_INSIDE_ADDRESSES_PER_ROW => {
                range.map(|bits| Ipv4Addr::from_bits(bits).into()).collect()
            }
            _ => return Err(format!("{inside} has more than {MAX_INSIDE_ADDRESSES_PER_ROW} addresses")),
        },
    };
    let block_size = match block_size {
        Some(text) => text.parse().ok().filter(|size| (1..=port_count).contains(size)).ok_or_else(|| {
            format!("the block_size {text:?} is not a number from 1 to {port_count}, the size of the row's ports")
        })?,
        None if inside.len() == 1 => port_count,
        None => return Err("a range of inside addresses needs block_size, the number of ports of each".into()),
    };
    let blocks_per_address = port_count / block_size;
    let block_count = (u64::from(outside.end() - outside.start()) + 1) * u64::from(blocks_per_address);
    if block_count < inside.len() as u64 {
        return Err(format!(
            "the row has {block_count} blocks of {block_size} ports for {} inside addresses",
            inside.len()
        ));
    }
    let map_address = |(index, inside): (u32, IpAddr)| {
        let first = u32::from(*ports.start()) + index % blocks_per_address * block_size;
        (
            inside,
            Ipv4Addr::from_bits(outside.start() + index / blocks_per_address),
            first as u16..=(first + block_size - 1) as u16,
        )
    };
    Ok((0..).zip(inside).map(map_address).collect())
}

struct Owner {
    last_port: u16,
    transport: Option<Transport>,
    line: usize,
    name: Box<str>,
}

/// The blocks so far, by address, protocol (zero for all) and first port.
#[derive(Default)]
pub(super) struct BlockOwners(BTreeMap<(Ipv4Addr, u8, u16), Owner>);

impl BlockOwners {
    /// Fails if an earlier row has some of the ports, unless it is the same block with the same owner.
    pub fn insert(&mut self, block: &PortBlock, name: &str, line: usize) -> Result<(), String> {
        let (address, first, last) = (block.address, *block.ports.start(), *block.ports.end());
        let protocol = block.transport.map_or(0, |transport| transport as u8);
        let protocols = Transport::ALL.into_iter().map(|transport| transport as u8).chain([0]);
        for other in protocols.filter(|&other| protocol == 0 || other == 0 || other == protocol) {
            let nearest = self.0.range((address, other, 0)..=(address, other, last)).next_back();
            let Some((key, owner)) = nearest.filter(|(_, owner)| owner.last_port >= first) else { continue };
            if (key.2, owner.last_port, owner.transport, &*owner.name) != (first, last, block.transport, name) {
                return Err(format!(
                    "line {} has some of the ports {address}:{first}-{last}; correct one of the two",
                    owner.line
                ));
            }
        }
        self.0.insert(
            (address, protocol, first),
            Owner { last_port: last, transport: block.transport, line, name: name.into() },
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deterministic_mapping_matches_the_example_of_rfc_7422() {
        let outside = parse_address_range("192.0.2.1").unwrap();
        let blocks = map_deterministically("198.51.100.1-198.51.100.14", outside, 1024..=65_535, Some("4032")).unwrap();
        let format_block = |index: usize| format!("{} {}:{:?}", blocks[index].0, blocks[index].1, blocks[index].2);
        assert_eq!(
            [0, 13].map(format_block),
            ["198.51.100.1 192.0.2.1:1024..=5055", "198.51.100.14 192.0.2.1:53440..=57471"]
        );
    }
}
