//! The addresses and tunnels in a session's packet detection and forwarding rules (TS 29.244 section 7.5).

use std::net::IpAddr;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::message::visit_elements;
use crate::signalling::wire::{read_uint, take_addresses};
use crate::signalling::{mobile, radius};
use crate::update::TunnelEndpoint;
use crate::{AddressAssignment, AddressClass};

const CREATE_PDR: u16 = 1;
const PDI: u16 = 2;
const CREATE_FAR: u16 = 3;
const FORWARDING_PARAMETERS: u16 = 4;
const CREATED_PDR: u16 = 8;
const UPDATE_PDR: u16 = 9;
const UPDATE_FAR: u16 = 10;
const UPDATE_FORWARDING_PARAMETERS: u16 = 11;
const REMOVE_PDR: u16 = 15;
const REMOVE_FAR: u16 = 16;
const SOURCE_INTERFACE: u16 = 20;
const F_TEID: u16 = 21;
const NETWORK_INSTANCE: u16 = 22;
const DESTINATION_INTERFACE: u16 = 42;
const APPLY_ACTION: u16 = 44;
const PDR_ID: u16 = 56;
const OUTER_HEADER_CREATION: u16 = 84;
const UE_IP_ADDRESS: u16 = 93;
const FAR_ID: u16 = 108;
const CREATE_TRAFFIC_ENDPOINT: u16 = 127;
const CREATED_TRAFFIC_ENDPOINT: u16 = 128;
const UPDATE_TRAFFIC_ENDPOINT: u16 = 129;
const TRAFFIC_ENDPOINT_ID: u16 = 131;
const FRAMED_ROUTE: u16 = 153;
const FRAMED_IPV6_ROUTE: u16 = 155;
const UPDATED_PDR: u16 = 256;

const FORWARD_FLAG: u8 = 0x02;
const MAX_TUNNEL_COUNT: usize = 64;
/// The most rules and addresses that are read from one message.
const MAX_RULE_COUNT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Interface {
    Access,
    Core,
    /// The CP function or an interception function, whose tunnels carry no subscriber's own traffic.
    Other,
}

impl Interface {
    fn parse(value: &[u8]) -> Self {
        match value[0] & 15 {
            0 => Self::Access,
            1 | 2 => Self::Core,
            _ => Self::Other,
        }
    }
}

/// A packet detection rule, a traffic endpoint, or a forwarding action rule.
#[derive(Clone, Debug, Default)]
struct Rule {
    id: Option<u32>,
    traffic_endpoint_id: Option<u8>,
    interface: Option<Interface>,
    network_instance: Option<CompactString>,
    tunnel: Option<(u32, [Option<IpAddr>; 2])>,
    /// The rule is removed, or its action is not to forward.
    is_inactive: bool,
}

impl Rule {
    fn list_endpoints(&self, bearer: u8, is_uplink: bool) -> impl Iterator<Item = TunnelEndpoint> {
        self.tunnel.into_iter().flat_map(move |(teid, addresses)| {
            let addresses = addresses.into_iter().flatten().filter(|address| !address.is_unspecified());
            addresses.map(move |address| TunnelEndpoint { address, teid, bearer, is_at_gateway: is_uplink })
        })
    }

    /// Returns the `bearer` of a detection rule's endpoints: from 16 to 63, or zero for a traffic endpoint.
    fn get_detection_tag(&self) -> u8 {
        self.id.map_or(0, |id| 16 + (id % 48) as u8)
    }

    /// Whether this rule of a request describes the same packets as `other`.
    fn describes(&self, other: &Self) -> bool {
        if other.id.is_some() { self.id == other.id } else { self.traffic_endpoint_id == other.traffic_endpoint_id }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    detection: Vec<Rule>,
    forwarding: Vec<Rule>,
    pub assignments: SmallVec<AddressAssignment, 2>,
}

impl Rules {
    pub fn add_element(&mut self, type_code: u16, value: &[u8]) -> Option<()> {
        let is_detection = match type_code {
            CREATE_PDR | CREATED_PDR | UPDATE_PDR | UPDATED_PDR | REMOVE_PDR => true,
            CREATE_TRAFFIC_ENDPOINT | CREATED_TRAFFIC_ENDPOINT | UPDATE_TRAFFIC_ENDPOINT => true,
            CREATE_FAR | UPDATE_FAR | REMOVE_FAR => false,
            _ => return Some(()),
        };
        let mut rule = Rule { is_inactive: matches!(type_code, REMOVE_FAR | REMOVE_PDR), ..Rule::default() };
        visit_elements(value, |type_code, value| match type_code {
            PDI | FORWARDING_PARAMETERS | UPDATE_FORWARDING_PARAMETERS => {
                visit_elements(value, |type_code, value| self.add_field(&mut rule, type_code, value))
            }
            FAR_ID if is_detection => Some(()),
            _ => self.add_field(&mut rule, type_code, value),
        })?;
        let rules = if is_detection { &mut self.detection } else { &mut self.forwarding };
        (rules.len() < MAX_RULE_COUNT).then(|| rules.push(rule))
    }

    fn add_field(&mut self, rule: &mut Rule, type_code: u16, value: &[u8]) -> Option<()> {
        match type_code {
            PDR_ID | FAR_ID => rule.id = Some(read_uint(value) as u32),
            TRAFFIC_ENDPOINT_ID => rule.traffic_endpoint_id = Some(value[0]),
            SOURCE_INTERFACE | DESTINATION_INTERFACE => rule.interface = Some(Interface::parse(value)),
            NETWORK_INSTANCE => rule.network_instance = Some(mobile::decode_apn(value)),
            APPLY_ACTION => rule.is_inactive = value[0] & FORWARD_FLAG == 0,
            // With the CHOOSE flag, the value is in the response (section 8.2.3).
            F_TEID if value[0] & 4 == 0 => rule.tunnel = Some(parse_tunnel(value[0], &value[1..])?),
            // The first two flags stand for GTP-U over IPv4 and over IPv6 (section 8.2.56).
            OUTER_HEADER_CREATION if value[0] & 3 != 0 => rule.tunnel = Some(parse_tunnel(value[0], value.get(2..)?)?),
            UE_IP_ADDRESS => parse_ue_address(value).into_iter().flatten().for_each(|it| self.add_assignment(it)),
            FRAMED_ROUTE => self.add_assignment(radius::parse_route(AddressClass::Route, value)),
            FRAMED_IPV6_ROUTE => self.add_assignment(radius::parse_route(AddressClass::Ipv6Route, value)),
            _ => {}
        }
        Some(())
    }

    fn add_assignment(&mut self, assignment: Option<AddressAssignment>) {
        let is_new = |new: &_| self.assignments.len() < MAX_RULE_COUNT && !self.assignments.contains(new);
        self.assignments.extend(assignment.filter(is_new));
    }

    /// Returns the network instance of the data network, which is the address space of the UE's addresses.
    pub fn find_network_instance(&self) -> Option<CompactString> {
        let rules = self.detection.iter().chain(&self.forwarding);
        rules.filter(|rule| rule.interface == Some(Interface::Core)).find_map(|rule| rule.network_instance.clone())
    }

    /// Applies these rules of a request, and those of its response, to a session's tunnels.
    ///
    /// An endpoint's `bearer` is derived from its PDR ID if the UP function receives on it, and else from its FAR ID.
    /// So a tunnel that several rules share is listed for each, and lasts until the last is removed.
    pub fn update_tunnels(&self, response: &Self, tunnels: &mut Vec<TunnelEndpoint>) {
        let mut added = SmallVec::<TunnelEndpoint, 4>::new();
        for rule in
            self.detection.iter().chain(&response.detection).filter(|rule| rule.tunnel.is_some() || rule.is_inactive)
        {
            let tag = rule.get_detection_tag();
            tunnels.retain(|old| tag == 0 || old.bearer != tag);
            let find_interface = || self.detection.iter().filter(|it| it.describes(rule)).find_map(|it| it.interface);
            match rule.interface.or_else(find_interface) {
                Some(Interface::Other) => {}
                interface => added.extend(rule.list_endpoints(tag, interface != Some(Interface::Core))),
            }
        }
        for rule in self.forwarding.iter().filter(|rule| rule.tunnel.is_some() || rule.is_inactive) {
            let bearer = 1 + (rule.id.unwrap_or(0) % 15) as u8;
            let was_uplink = tunnels.iter().any(|old| old.bearer == bearer && old.is_at_gateway);
            // A base station reuses the TEID of a UE that has moved or is idle.
            tunnels.retain(|old| old.bearer != bearer);
            match rule.interface {
                Some(Interface::Other) => {}
                _ if rule.is_inactive && rule.tunnel.is_none() => {}
                interface => {
                    added.extend(rule.list_endpoints(bearer, interface.map_or(was_uplink, |it| it == Interface::Core)))
                }
            }
        }
        for endpoint in added {
            if !tunnels.contains(&endpoint) {
                tunnels.push(endpoint);
            }
        }
        tunnels.drain(..tunnels.len().saturating_sub(MAX_TUNNEL_COUNT));
    }
}

fn parse_tunnel(flags: u8, bytes: &[u8]) -> Option<(u32, [Option<IpAddr>; 2])> {
    let (teid, mut rest) = bytes.split_first_chunk()?;
    Some((u32::from_be_bytes(*teid), take_addresses(&mut rest, flags & 1 != 0, flags & 2 != 0)?))
}

/// Section 8.2.62. An address that the UP function is to choose is absent.
fn parse_ue_address(value: &[u8]) -> Option<[Option<AddressAssignment>; 2]> {
    const IPV6: u8 = 0x01;
    const IPV4: u8 = 0x02;
    const DELEGATION_BITS: u8 = 0x08;
    const CHOOSE_IPV4: u8 = 0x10;
    const CHOOSE_IPV6: u8 = 0x20;
    const PREFIX_LENGTH: u8 = 0x40;
    let (flags, mut rest) = (value[0], &value[1..]);
    let [ipv4, ipv6] =
        take_addresses(&mut rest, flags & (IPV4 | CHOOSE_IPV4) == IPV4, flags & (IPV6 | CHOOSE_IPV6) == IPV6)?;
    let mut prefix_length = 64_u8;
    if flags & DELEGATION_BITS != 0 {
        prefix_length = prefix_length.saturating_sub(*rest.split_off_first()?);
    }
    if flags & PREFIX_LENGTH != 0 {
        prefix_length = *rest.first()?;
    }
    Some([ipv4.and_then(mobile::assign_address), ipv6.and_then(|ipv6| mobile::assign_prefix(ipv6, prefix_length))])
}
