//! A view of a DHCPv6 message, and of the relay messages around it (RFC 8415 sections 8, 9 and 21).

use std::net::{IpAddr, Ipv6Addr};

use smallvec::SmallVec;

use crate::signalling::access_line::Line;
use crate::signalling::dhcp::lease::parse_virtual_subnet;
use crate::signalling::line::format_opaque_id;
use crate::signalling::tlv::{find_value, is_complete, iterate_values};
use crate::update::PoolName;
use crate::{AddressAssignment, AddressClass, Outcome};

const SOLICIT: u8 = 1;
const REQUEST: u8 = 3;
const RENEW: u8 = 5;
const REBIND: u8 = 6;
pub(super) const REPLY: u8 = 7;
pub(super) const RELEASE: u8 = 8;
pub(super) const DECLINE: u8 = 9;
const RELAY_FORWARD: u8 = 12;
const RELAY_REPLY: u8 = 13;

const CLIENT_ID: u16 = 1;
const IA_NA: u16 = 3;
const IA_TA: u16 = 4;
const IA_ADDRESS: u16 = 5;
const RELAY_MESSAGE: u16 = 9;
const STATUS_CODE: u16 = 13;
const INTERFACE_ID: u16 = 18;
const IA_PD: u16 = 25;
const IA_PREFIX: u16 = 26;
/// RFC 4649, RFC 4580, RFC 6607 and RFC 6939.
const REMOTE_ID: u16 = 37;
const SUBSCRIBER_ID: u16 = 38;
const VIRTUAL_SUBNET: u16 = 68;
const CLIENT_LINK_LAYER_ADDRESS: u16 = 79;

const LINK_ADDRESS_OFFSET: usize = 2;
const RELAY_HEADER_LENGTH: usize = 34;
/// The hop count limit of RFC 3315, which is higher than that of RFC 8415.
const MAX_RELAY_COUNT: usize = 32;
const MAX_DUID_LENGTH: usize = 130;
const MAX_ASSIGNMENT_COUNT: usize = 64;

/// What the relays on a message's path say about its client. The relay nearest to the client takes precedence.
#[derive(Clone, Default)]
pub(super) struct RelayInfo {
    pub line: Line,
    pub mac: Option<[u8; 6]>,
    pub pool: Option<PoolName>,
    pub link_address: Option<IpAddr>,
}

impl RelayInfo {
    pub fn parse(options: &[u8]) -> Self {
        const ENTERPRISE_NUMBER_LENGTH: usize = 4;
        const HARDWARE_TYPE_LENGTH: usize = 2;
        let find_after = |code, offset: usize| find_value(options, code)?.get(offset..);
        Self {
            line: Line {
                subscriber_id: find_value(options, SUBSCRIBER_ID).and_then(format_opaque_id),
                circuit_id: find_value(options, INTERFACE_ID).and_then(format_opaque_id),
                remote_id: find_after(REMOTE_ID, ENTERPRISE_NUMBER_LENGTH).and_then(format_opaque_id),
            },
            mac: find_after(CLIENT_LINK_LAYER_ADDRESS, HARDWARE_TYPE_LENGTH).and_then(|mac| mac.try_into().ok()),
            pool: find_value(options, VIRTUAL_SUBNET).and_then(parse_virtual_subnet),
            link_address: None,
        }
    }

    /// Takes from `other` what `self` lacks.
    pub fn or(self, other: Self) -> Self {
        Self {
            line: self.line.or(other.line),
            mac: self.mac.or(other.mac),
            pool: self.pool.or(other.pool),
            link_address: self.link_address.or(other.link_address),
        }
    }
}

pub(super) struct Message<'a> {
    pub message_type: u8,
    pub transaction_id: [u8; 3],
    pub duid: &'a [u8],
    pub relay: Option<RelayInfo>,
    options: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Outcome> {
        let mut relay: Option<RelayInfo> = None;
        for _ in 0..=MAX_RELAY_COUNT {
            let (&[message_type, transaction_id @ ..], options) =
                bytes.split_first_chunk::<4>().ok_or(Outcome::Malformed)?;
            if matches!(message_type, SOLICIT | REQUEST | RENEW | REBIND | REPLY | RELEASE | DECLINE) {
                if !is_complete(options) {
                    return Err(Outcome::Malformed);
                }
                // The Reply to an Information-request may have no DUID.
                let duid = find_value(options, CLIENT_ID).filter(|duid| (1..=MAX_DUID_LENGTH).contains(&duid.len()));
                return Ok(Self {
                    message_type,
                    transaction_id,
                    duid: duid.ok_or(Outcome::Irrelevant)?,
                    relay,
                    options,
                });
            } else if !matches!(message_type, RELAY_FORWARD | RELAY_REPLY) {
                return Err(Outcome::Irrelevant);
            }
            let options = bytes.get(RELAY_HEADER_LENGTH..).filter(|it| is_complete(it)).ok_or(Outcome::Malformed)?;
            let link_address = bytes[LINK_ADDRESS_OFFSET..].first_chunk().map(|&octets| Ipv6Addr::from_octets(octets));
            let link_address = link_address.filter(|address| !address.is_unspecified()).map(Into::into);
            relay = Some(RelayInfo { link_address, ..RelayInfo::parse(options) }.or(relay.unwrap_or_default()));
            bytes = find_value(options, RELAY_MESSAGE).ok_or(Outcome::Malformed)?;
        }
        Err(Outcome::Malformed)
    }

    /// Whether the message as a whole has no error status.
    pub fn is_successful(&self) -> bool {
        is_successful(self.options)
    }

    /// Yields each address and prefix with its valid lifetime in seconds.
    pub fn iterate_leases(&self) -> impl Iterator<Item = (AddressAssignment, u32)> {
        let associations = iterate_values(self.options).filter_map(|(code, value)| match code {
            // An id, and except in IA_TA the times T1 and T2.
            IA_NA | IA_PD => value.get(12..),
            IA_TA => value.get(4..),
            _ => None,
        });
        let options = associations.filter(|options| is_successful(options)).flat_map(iterate_values);
        options.filter_map(|(code, value)| parse_lease(code, value)).take(MAX_ASSIGNMENT_COUNT)
    }

    /// Returns the addresses and prefixes whose valid lifetime in seconds `is_selected`.
    pub fn select_assignments(&self, is_selected: impl Fn(u32) -> bool) -> SmallVec<AddressAssignment, 3> {
        self.iterate_leases().filter(|&(_, seconds)| is_selected(seconds)).map(|(assignment, _)| assignment).collect()
    }
}

fn is_successful(options: &[u8]) -> bool {
    const SUCCESS: [u8; 2] = [0, 0];
    find_value(options, STATUS_CODE).is_none_or(|status| status.starts_with(&SUCCESS))
}

/// RFC 8415 sections 21.6 and 21.22.
fn parse_lease(code: u16, value: &[u8]) -> Option<(AddressAssignment, u32)> {
    let (class, address_offset, lifetime_offset, prefix_length, options_offset) = match code {
        IA_ADDRESS => (AddressClass::Ipv6Address, 0, 20, 128, 24),
        IA_PREFIX => (AddressClass::DelegatedPrefix, 9, 4, *value.get(8)?, 25),
        _ => return None,
    };
    value.get(options_offset..).filter(|options| is_successful(options))?;
    let address = Ipv6Addr::from_octets(*value[address_offset..].first_chunk()?);
    let lifetime_seconds = u32::from_be_bytes(*value[lifetime_offset..].first_chunk()?);
    Some((AddressAssignment::from_prefix(class, address.into(), prefix_length)?, lifetime_seconds))
}

/// Returns the MAC address in a DUID-LLT or DUID-LL (RFC 8415 sections 11.2 and 11.4).
pub(super) fn find_mac(duid: &[u8]) -> Option<[u8; 6]> {
    let ([0, 1, _, _, _, _, _, _, mac @ ..] | [0, 3, _, _, mac @ ..]) = duid else { return None };
    mac.try_into().ok().filter(|mac| *mac != [0; 6])
}
