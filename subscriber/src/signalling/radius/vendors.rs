//! Vendor-Specific attributes (RFC 2865 section 5.26). The numbers are those of FreeRADIUS's dictionaries.

use std::net::Ipv4Addr;

use compact_str::CompactString;

use super::addresses::{PortBlock, parse_prefix};
use super::packet::{AttributeIter, parse_integer, parse_ipv4, parse_ipv6, parse_text};
use crate::assignment::PortRange;
use crate::signalling::{line, mobile};
use crate::update::{PoolName, SessionUpdate};
use crate::{AddressAssignment, AddressClass, Attribute};

const CISCO: u32 = 9;
const CISCO_AV_PAIR: (u32, u8) = (CISCO, 1);

const HUAWEI: u32 = 2011;
const HUAWEI_VPN_INSTANCE: (u32, u8) = (HUAWEI, 94);
const HUAWEI_NAT_PUBLIC_ADDRESS: (u32, u8) = (HUAWEI, 161);
const HUAWEI_NAT_START_PORT: (u32, u8) = (HUAWEI, 162);
const HUAWEI_NAT_END_PORT: (u32, u8) = (HUAWEI, 163);

const HUAWEI_NAT_PORT_RANGE_UPDATE: (u32, u8) = (HUAWEI, 165);
const HUAWEI_USER_MAC: (u32, u8) = (HUAWEI, 153);
const HUAWEI_FRAMED_IPV6_ADDRESS: (u32, u8) = (HUAWEI, 158);
/// The value of Huawei-NAT-Port-Range-Update for a block that was deleted.
const HUAWEI_PORT_RANGE_DELETED: u32 = 1;
/// Its value when the public address or ports have changed, so that the session's earlier blocks no longer apply.
const HUAWEI_PORT_RANGE_CHANGED: u32 = 3;

/// RFC 4679.
const DSL_FORUM_AGENT_CIRCUIT_ID: (u32, u8) = (3561, 1);
const DSL_FORUM_AGENT_REMOTE_ID: (u32, u8) = (3561, 2);

const REDBACK_AGENT_REMOTE_ID: (u32, u8) = (2352, 96);
const REDBACK_AGENT_CIRCUIT_ID: (u32, u8) = (2352, 97);
const REDBACK_MAC_ADDR: (u32, u8) = (2352, 145);
const REDBACK_CONTEXT_NAME: (u32, u8) = (2352, 4);

const JUNIPER: u32 = 4874;
const JUNIPER_VIRTUAL_ROUTER_NAME: (u32, u8) = (JUNIPER, 1);
const JUNIPER_SERVICE_SESSION: (u32, u8) = (JUNIPER, 83);

const JUNIPER_DHCP_MAC_ADDR: (u32, u8) = (JUNIPER, 56);
const JUNIPER_IPV6_NDRA_PREFIX: (u32, u8) = (JUNIPER, 129);

const NOKIA_CLIENT_HARDWARE_ADDR: (u32, u8) = (6527, 27);
const NOKIA_IPV6_ADDRESS: (u32, u8) = (6527, 99);
const NOKIA_NAT_PORT_RANGE: (u32, u8) = (6527, 121);

/// TS 29.061 section 16.4.7.
const THREE_GPP: u32 = 10415;
const THREE_GPP_IMSI: (u32, u8) = (THREE_GPP, 1);
const THREE_GPP_SESSION_STOP_INDICATOR: (u32, u8) = (THREE_GPP, 11);
const THREE_GPP_IMEISV: (u32, u8) = (THREE_GPP, 20);
const THREE_GPP_USER_LOCATION_INFO: (u32, u8) = (THREE_GPP, 22);

/// The vendors' names for the global routing table, which is the address space of sessions without a VRF.
const DEFAULT_VRF_NAMES: &[&str] = &["default", "default:default", "local", "_public_", "base"];

/// What vendors' attributes say that depends on other attributes.
#[derive(Default)]
pub(super) struct VendorAttributes {
    pub is_mobile: bool,
    /// The request accounts for a service within a session, under an id of its own.
    pub is_service: bool,
    pub port_blocks: Vec<PortBlock>,
    huawei_public_address: Option<Ipv4Addr>,
    huawei_start_port: Option<u16>,
    is_huawei_release: bool,
}

impl VendorAttributes {
    pub fn parse(&mut self, value: &[u8], update: &mut SessionUpdate) {
        let Some((vendor, attributes)) = value.split_first_chunk() else { return };
        let vendor = u32::from_be_bytes(*vendor);
        self.is_mobile |= vendor == THREE_GPP;
        AttributeIter(attributes)
            .for_each(|(vendor_type, value)| self.parse_attribute((vendor, vendor_type), value, update));
    }

    fn parse_attribute(&mut self, attribute: (u32, u8), value: &[u8], update: &mut SessionUpdate) {
        let parse_port = || u16::try_from(parse_integer(value)?).ok();
        match attribute {
            THREE_GPP_IMSI => update.identity[Attribute::Imsi] = mobile::parse_digits(value),
            THREE_GPP_IMEISV => update.identity[Attribute::Imei] = parse_imei(value),
            THREE_GPP_USER_LOCATION_INFO => update.identity[Attribute::Cell] = Some(mobile::decode_location(value)),
            // A gateway accounts for each bearer under an id of its own, and marks the Stop of the last (section 16.4.4).
            THREE_GPP_SESSION_STOP_INDICATOR => update.ends_parallel_sessions = true,
            CISCO_AV_PAIR => {
                self.is_service |= value.starts_with(b"parent-session-id=");
                let vrf = value.strip_prefix(b"ip:").unwrap_or(value).strip_prefix(b"vrf-id=");
                update.pool = vrf.and_then(parse_vrf).or(update.pool.take());
                for (key, attribute) in
                    [(&b"circuit-id-tag="[..], Attribute::CircuitId), (b"remote-id-tag=", Attribute::RemoteId)]
                {
                    update.identity[attribute] =
                        update.identity[attribute].take().or_else(|| line::format_opaque_id(value.strip_prefix(key)?));
                }
                let mac = value.strip_prefix(b"client-mac-address=").and_then(line::parse_mac);
                update.identity[Attribute::Mac] = mac.or(update.identity[Attribute::Mac].take());
            }
            HUAWEI_VPN_INSTANCE | REDBACK_CONTEXT_NAME | JUNIPER_VIRTUAL_ROUTER_NAME => {
                update.pool = parse_vrf(value).or(update.pool.take())
            }
            DSL_FORUM_AGENT_CIRCUIT_ID | REDBACK_AGENT_CIRCUIT_ID => {
                update.identity[Attribute::CircuitId] = line::format_opaque_id(value)
            }
            DSL_FORUM_AGENT_REMOTE_ID | REDBACK_AGENT_REMOTE_ID => {
                update.identity[Attribute::RemoteId] = line::format_opaque_id(value)
            }
            HUAWEI_USER_MAC | JUNIPER_DHCP_MAC_ADDR | NOKIA_CLIENT_HARDWARE_ADDR | REDBACK_MAC_ADDR => {
                update.identity[Attribute::Mac] = line::parse_mac(value)
            }
            HUAWEI_FRAMED_IPV6_ADDRESS | NOKIA_IPV6_ADDRESS => update.assignments.extend(
                parse_ipv6(value).and_then(|it| AddressAssignment::from_prefix(AddressClass::Ipv6Address, it, 128)),
            ),
            JUNIPER_IPV6_NDRA_PREFIX => update.assignments.extend(parse_prefix(AddressClass::Ipv6Prefix, value)),
            HUAWEI_NAT_PORT_RANGE_UPDATE => {
                if parse_integer(value) == Some(HUAWEI_PORT_RANGE_CHANGED) {
                    update.released_ports.push((None, PortRange::ALL));
                }
                self.is_huawei_release = parse_integer(value) == Some(HUAWEI_PORT_RANGE_DELETED);
                self.port_blocks.iter_mut().for_each(|block| block.is_release = self.is_huawei_release);
            }
            JUNIPER_SERVICE_SESSION => self.is_service = true,
            HUAWEI_NAT_PUBLIC_ADDRESS => self.huawei_public_address = parse_ipv4(value),
            HUAWEI_NAT_START_PORT => self.huawei_start_port = parse_port(),
            HUAWEI_NAT_END_PORT => {
                let ports = self.huawei_start_port.zip(parse_port()).map(|(first, last)| PortRange {
                    first,
                    last,
                    protocol: 0,
                });
                self.port_blocks.extend(ports.map(|ports| PortBlock {
                    address: self.huawei_public_address,
                    ports,
                    is_release: self.is_huawei_release,
                }));
            }
            NOKIA_NAT_PORT_RANGE => self.port_blocks.extend(parse_nokia_port_ranges(value).into_iter().flatten()),
            _ => {}
        }
    }
}

fn parse_vrf(value: &[u8]) -> Option<PoolName> {
    let name = parse_text(value)?.to_lowercase();
    Some(if DEFAULT_VRF_NAMES.contains(&name.as_str()) { PoolName::default() } else { PoolName::address_space(name) })
}

/// Some gateways copy the IMEI from GTP without decoding it.
fn parse_imei(value: &[u8]) -> Option<CompactString> {
    mobile::parse_digits(value).or_else(|| mobile::decode_tbcd(value).filter(|_| value.len() == 8))
}

/// "198.51.100.1 2048-3071 router base", with any number of ranges after the address.
fn parse_nokia_port_ranges(value: &[u8]) -> Option<impl Iterator<Item = PortBlock>> {
    let mut words = str::from_utf8(value).ok()?.split([' ', ',']).filter(|word| !word.is_empty());
    let address = Some(words.next()?.parse().ok()?);
    Some(words.map_while(move |range| {
        let (first, last) = range.split_once('-')?;
        let ports = PortRange { first: first.parse().ok()?, last: last.parse().ok()?, protocol: 0 };
        Some(PortBlock { address, ports, is_release: false })
    }))
}
