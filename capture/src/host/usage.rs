//! Detects whether the host's own traffic depends on an interface.

use std::io;
use std::net::IpAddr;

use netlink_packet_route::address::AddressAttribute;
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteType};

use super::interface::Interface;
use super::netlink;
use crate::error::{Context, Error};

impl Interface {
    /// If the host uses this interface, directly or through an upper device, returns a phrase that says how, such as
    /// "has the address 192.0.2.1".
    pub fn find_host_use(&self) -> Result<Option<String>, Error> {
        let interfaces = Self::list_all().context("look up", &self.name)?;
        let (mut devices, mut index) = (vec![self], 0);
        while let Some(&device) = devices.get(index) {
            if let Some(usage) = find_direct_use(device).context("read the addresses and routes of", &device.name)? {
                let kind = device.kind.as_deref().unwrap_or("device");
                return Ok(Some(if index == 0 {
                    usage
                } else {
                    format!("feeds {kind} {}, which {usage}", device.name)
                }));
            }
            for other in &interfaces {
                let is_upper = device.controller_index == Some(other.index) || other.lower_index == Some(device.index);
                if is_upper && devices.iter().all(|visited| visited.index != other.index) {
                    devices.push(other);
                }
            }
            index += 1;
        }
        Ok(None)
    }
}

fn find_direct_use(interface: &Interface) -> io::Result<Option<String>> {
    if interface.kind.as_deref() == Some("openvswitch") {
        return Ok(Some("switches for the host".into()));
    }
    match find_address(interface.index)? {
        Some(address) => Ok(Some(format!("has the address {address}"))),
        None => describe_route(interface.index),
    }
}

/// Returns an address of the interface with `index` that is not link-local.
fn find_address(index: u32) -> io::Result<Option<IpAddr>> {
    let addresses = netlink::select_addresses(|header, attributes| {
        // On a point-to-point link, `Address` is the peer's and precedes `Local`.
        let address = attributes.iter().rev().find_map(|attribute| match attribute {
            AddressAttribute::Local(address) | AddressAttribute::Address(address) => Some(*address),
            _ => None,
        });
        address.filter(|address| header.index == index && !is_link_local(address))
    })?;
    Ok(addresses.first().copied())
}

/// Describes a unicast route through the interface with `index` whose destination is not link-local.
fn describe_route(index: u32) -> io::Result<Option<String>> {
    let mut descriptions = netlink::select_routes(|header, attributes| {
        let (mut uses_interface, mut destination) = (false, None::<IpAddr>);
        for attribute in attributes {
            match attribute {
                RouteAttribute::Oif(output_index) => uses_interface |= *output_index == index,
                RouteAttribute::MultiPath(hops) => {
                    uses_interface |= hops.iter().any(|hop| hop.interface_index == index)
                }
                RouteAttribute::Destination(RouteAddress::Inet(address)) => destination = Some((*address).into()),
                RouteAttribute::Destination(RouteAddress::Inet6(address)) => destination = Some((*address).into()),
                _ => {}
            }
        }
        match destination {
            _ if !uses_interface || header.kind != RouteType::Unicast => None,
            Some(address) if is_link_local(&address) || address.is_multicast() => None,
            Some(address) => Some(format!("has a route to {address}/{}", header.destination_prefix_length)),
            None => Some("has a default route".into()),
        }
    })?;
    Ok(descriptions.pop())
}

fn is_link_local(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
