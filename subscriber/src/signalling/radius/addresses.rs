//! The attributes that assign prefixes, routes and port blocks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::packet::{AttributeIter, parse_integer};
use crate::assignment::{AddressAssignment, AddressClass, PortRange, is_private};
use crate::update::SessionUpdate;

/// RFC 3162 section 2.3.
pub(crate) fn parse_prefix(class: AddressClass, value: &[u8]) -> Option<AddressAssignment> {
    let [_reserved, length, bytes @ ..] = value else { return None };
    let mut address = [0; 16];
    address.get_mut(..bytes.len())?.copy_from_slice(bytes);
    AddressAssignment::from_prefix(class, Ipv6Addr::from(address).into(), *length)
        .filter(|_| bytes.len() * 8 >= usize::from(*length))
}

/// "192.0.2.0/24 0.0.0.0 1" (RFC 2865 section 5.22), or with a netmask in place of the length.
pub(crate) fn parse_route(class: AddressClass, value: &[u8]) -> Option<AddressAssignment> {
    let mut words = str::from_utf8(value).ok()?.trim_end_matches('\0').split_ascii_whitespace();
    let destination = words.next()?;
    if destination.contains('/') {
        return AddressAssignment::new(class, destination.parse().ok()?);
    }
    let address: Ipv4Addr = destination.parse().ok()?;
    let mask = words.next().and_then(|word| word.parse().ok()).filter(|mask: &Ipv4Addr| mask.octets()[0] == 255);
    let classful_length = match address.octets()[0] {
        0..128 => 8,
        128..192 => 16,
        _ => 24,
    };
    let length = match mask {
        Some(mask) => ipnet::ipv4_mask_to_prefix(mask).ok()?,
        // Host bits show that the classful network is not meant.
        None if address.to_bits() << classful_length != 0 => 32,
        None => classful_length,
    };
    AddressAssignment::from_prefix(class, address.into(), length)
}

/// An allocation or deallocation of ports, from any vendor's attributes.
#[derive(Clone, Copy)]
pub(super) struct PortBlock {
    /// `None` for the framed address or, in a deallocation, for any.
    pub address: Option<Ipv4Addr>,
    pub ports: PortRange,
    pub is_release: bool,
}

impl PortBlock {
    /// IP-Port-Range (RFC 8045 section 3.1.2).
    pub fn parse_rfc8045(value: &[u8]) -> Option<Self> {
        const TYPE: u8 = 1;
        const EXTERNAL_ADDRESS: u8 = 3;
        const ALLOC: u8 = 8;
        const RANGE_START: u8 = 9;
        const RANGE_END: u8 = 10;
        const DEALLOCATION: u32 = 2;
        let find_integer = |expected| {
            AttributeIter(value).find(|&(tlv_type, _)| tlv_type == expected).and_then(|(_, value)| parse_integer(value))
        };
        let find_port = |expected| u16::try_from(find_integer(expected)?).ok();
        let is_release = find_integer(ALLOC) == Some(DEALLOCATION);
        // Records have the ports of TCP and UDP alone, which a block of ICMP identifiers must not match.
        let protocol = Some(find_integer(TYPE).unwrap_or(0)).filter(|protocol| matches!(protocol, 0 | 6 | 17))? as u8;
        let ports = match (find_port(RANGE_START), find_port(RANGE_END)) {
            (Some(first), Some(last)) => PortRange { first, last, protocol },
            (None, None) if is_release => PortRange { protocol, ..PortRange::ALL },
            _ => return None,
        };
        Some(Self { address: find_integer(EXTERNAL_ADDRESS).map(Ipv4Addr::from_bits), ports, is_release })
    }

    /// Adds the block to an update that has all of its other assignments.
    pub fn add_to(self, update: &mut SessionUpdate) {
        let framed = update.assignments.iter().find_map(|assignment| match assignment.address {
            IpAddr::V4(framed) if assignment.class != AddressClass::Route && !is_private(framed.into()) => Some(framed),
            _ => None,
        });
        let address = self.address.or(framed.filter(|_| !self.is_release));
        // Where the framed address is itself the shared one, the session has only its ports of it.
        update.assignments.retain(|assignment| Some(*assignment) != address.and_then(AddressAssignment::from_ipv4));
        if self.is_release {
            update.released_ports.push((address.map(Into::into), self.ports));
        } else {
            update
                .assignments
                .extend(address.and_then(|address| AddressAssignment::from_port_block(address, self.ports)));
        }
    }
}
