//! Turns an Accounting-Request into a session update.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use arrayvec::ArrayVec;
use compact_str::{CompactString, ToCompactString};
use tapline_record::Timestamp;

use super::addresses::{PortBlock, parse_prefix, parse_route};
use super::packet::{
    MAX_PACKET_LENGTH, MESSAGE_AUTHENTICATOR, PROXY_STATE, Packet, parse_integer, parse_ipv4, parse_ipv6, parse_text,
};
use super::vendors::VendorAttributes;
use crate::policy::{Policy, Source, TimeoutRule};
use crate::signalling::{line, mobile};
use crate::update::{Event, PoolName, SenderRole, SessionUpdate};
use crate::{AddressAssignment, AddressClass, Attribute, Naming, Outcome};

pub(crate) const SOURCE: Source = Source(&Policy {
    name: "radius",
    code: 0,
    timeout: TimeoutRule::Periodic,
    is_start_unique: false,
    allows_parallel_sessions: true,
    name_priority: 30,
});

/// Some access servers put the time of day in Acct-Delay-Time.
const MAX_DELAY_SECONDS: u32 = 30 * 86_400;

const USER_NAME: u8 = 1;
const NAS_IP_ADDRESS: u8 = 4;
const FRAMED_PROTOCOL: u8 = 7;
const FRAMED_IP_ADDRESS: u8 = 8;
const FRAMED_ROUTE: u8 = 22;
const CLASS: u8 = 25;
const VENDOR_SPECIFIC: u8 = 26;
const CALLED_STATION_ID: u8 = 30;
const CALLING_STATION_ID: u8 = 31;
const NAS_IDENTIFIER: u8 = 32;
const ACCT_STATUS_TYPE: u8 = 40;
const ACCT_DELAY_TIME: u8 = 41;
const ACCT_INPUT_OCTETS: u8 = 42;
const ACCT_OUTPUT_OCTETS: u8 = 43;
const ACCT_SESSION_ID: u8 = 44;
const ACCT_SESSION_TIME: u8 = 46;
const ACCT_TERMINATE_CAUSE: u8 = 49;
const ACCT_MULTI_SESSION_ID: u8 = 50;
const ACCT_INPUT_GIGAWORDS: u8 = 52;
const ACCT_OUTPUT_GIGAWORDS: u8 = 53;
const NAS_PORT_TYPE: u8 = 61;
const ACCT_INTERIM_INTERVAL: u8 = 85;
const NAS_PORT_ID: u8 = 87;
const NAS_IPV6_ADDRESS: u8 = 95;
const FRAMED_IPV6_PREFIX: u8 = 97;
const FRAMED_IPV6_ROUTE: u8 = 99;
const DELEGATED_IPV6_PREFIX: u8 = 123;
const FRAMED_IPV6_ADDRESS: u8 = 168;
const EXTENDED_TYPE_1: u8 = 241;
const IP_PORT_RANGE: u8 = 6;

const STATUS_START: u32 = 1;
const STATUS_STOP: u32 = 2;
const STATUS_INTERIM_UPDATE: u32 = 3;
const STATUS_ACCOUNTING_ON: u32 = 7;
const STATUS_ACCOUNTING_OFF: u32 = 8;

const FRAMED_PROTOCOL_GPRS: u32 = 7;
/// Wireless-Other, CDMA2000, UMTS and 1X-EV.
const CELLULAR_PORT_TYPES: [u32; 4] = [18, 22, 23, 24];

/// The values of Acct-Terminate-Cause from 1 on (RFC 2866 section 5.10, RFC 3580 section 2.1).
const TERMINATE_CAUSES: [&str; 22] = [
    "User-Request",
    "Lost-Carrier",
    "Lost-Service",
    "Idle-Timeout",
    "Session-Timeout",
    "Admin-Reset",
    "Admin-Reboot",
    "Port-Error",
    "NAS-Error",
    "NAS-Request",
    "NAS-Reboot",
    "Port-Unneeded",
    "Port-Preempted",
    "Port-Suspended",
    "Service-Unavailable",
    "Callback",
    "User-Error",
    "Host-Request",
    "Supplicant-Restart",
    "Reauthentication-Failure",
    "Port-Reinit",
    "Port-Disabled",
];

/// Nokia's NAT names each session by its kind and inside address.
const TRANSLATOR_NAME_PREFIXES: [&str; 3] = ["LSN44@", "DSLITE@", "NAT64@"];

/// Attributes whose meaning depends on others.
#[derive(Default)]
struct DeferredAttributes<'a> {
    status_type: Option<u32>,
    delay_seconds: Option<u32>,
    session_seconds: Option<u32>,
    calling_station_id: Option<&'a [u8]>,
    called_station_id: Option<&'a [u8]>,
    class: Option<&'a [u8]>,
    is_cellular: bool,
    /// Whether it has an attribute that only the server of an access line would know.
    describes_line: bool,
    has_volatile_attribute: bool,
    /// Whether bytes remain after the last complete attribute.
    is_truncated: bool,
    vendors: VendorAttributes,
}

/// Fills a default `update`, which is too large to return.
pub(super) fn parse_update(
    request: Packet,
    sender: IpAddr,
    arrival: Timestamp,
    naming: &Naming,
    update: &mut SessionUpdate,
) -> Result<(), Outcome> {
    (update.arrival, update.sender, update.request_id) = (arrival, Some(sender), request.identifier());
    update.nas.source = SOURCE;
    let mut deferred = DeferredAttributes::default();
    parse_attributes(request, naming, update, &mut deferred);
    update.event = match deferred.status_type.ok_or(Outcome::Malformed)? {
        _ if deferred.is_truncated => return Err(Outcome::Malformed),
        _ if deferred.vendors.is_service => return Err(Outcome::Irrelevant),
        STATUS_START => Event::Start,
        STATUS_STOP => Event::Stop,
        STATUS_INTERIM_UPDATE => Event::Interim,
        STATUS_ACCOUNTING_ON | STATUS_ACCOUNTING_OFF => Event::Restart,
        _ => return Err(Outcome::Irrelevant),
    };
    if update.session_id().is_empty() && update.event != Event::Restart {
        return Err(Outcome::Malformed);
    }
    update.time =
        arrival - to_duration(deferred.delay_seconds.filter(|&delay| delay <= MAX_DELAY_SECONDS).unwrap_or(0));
    if matches!(update.event, Event::Start | Event::Restart) {
        update.fingerprint = compute_fingerprint(request, deferred.has_volatile_attribute);
    } else {
        update.start_time = deferred.session_seconds.map(|seconds| update.time - to_duration(seconds));
        update.session_seconds = deferred.session_seconds.map(|seconds| seconds as u16);
    }
    if update.nas.address.is_none() && update.nas.identifier.is_none() {
        update.nas.address = Some(sender);
    }

    let is_mobile = deferred.vendors.is_mobile || deferred.is_cellular;
    if update.pool.is_none() {
        update.pool = deferred
            .called_station_id
            .and_then(parse_text)
            .and_then(|called| parse_called_station_id(&called, is_mobile));
    }
    update.role = find_sender_role(update, &deferred);
    deferred.vendors.port_blocks.iter().for_each(|block| block.add_to(update));
    Ok(())
}

/// Returns the identities and assignments of an Access-Request or Access-Accept.
pub(super) fn parse_access_message(packet: Packet, naming: &Naming) -> SessionUpdate {
    let mut update = SessionUpdate::default();
    parse_attributes(packet, naming, &mut update, &mut DeferredAttributes::default());
    update
}

fn parse_attributes<'a>(
    packet: Packet<'a>,
    naming: &Naming,
    update: &mut SessionUpdate,
    deferred: &mut DeferredAttributes<'a>,
) {
    let mut attributes = packet.attributes();
    attributes.by_ref().for_each(|(attribute_type, value)| parse_attribute(attribute_type, value, update, deferred));
    deferred.is_truncated = !attributes.0.is_empty();
    let (identity, calling) = (&mut update.identity, deferred.calling_station_id);
    if let Some(calling) = calling {
        // Calling-Station-Id is a phone number in a mobile network, and else a MAC address or the name of a line.
        if deferred.vendors.is_mobile {
            identity[Attribute::Msisdn] = mobile::parse_digits(calling);
        }
        if identity[Attribute::Mac].is_none() {
            identity[Attribute::Mac] = line::parse_mac(calling);
        }
    }
    // There are millions of sessions, so they keep only the attributes that a record can show.
    if naming.uses(Attribute::CallingStationId) || identity[Attribute::UserName].is_none() {
        identity[Attribute::CallingStationId] = calling.and_then(parse_text);
    }
    if naming.uses(Attribute::Class) {
        identity[Attribute::Class] = deferred.class.and_then(line::format_opaque_id);
    }
    if identity[Attribute::Imsi].is_some() && !naming.uses(Attribute::UserName) {
        identity[Attribute::UserName] = None;
    }
}

#[inline]
fn parse_attribute<'a>(
    attribute_type: u8,
    value: &'a [u8],
    update: &mut SessionUpdate,
    deferred: &mut DeferredAttributes<'a>,
) {
    match attribute_type {
        USER_NAME => update.identity[Attribute::UserName] = parse_text(value),
        ACCT_SESSION_ID => update.identity[Attribute::SessionId] = parse_text(value),
        ACCT_MULTI_SESSION_ID => update.identity[Attribute::MultiSessionId] = parse_text(value),
        NAS_PORT_ID => (update.identity[Attribute::NasPortId], deferred.describes_line) = (parse_text(value), true),
        CLASS => deferred.class = deferred.class.or(Some(value)),
        NAS_IDENTIFIER => update.nas.identifier = parse_text(value),
        NAS_IP_ADDRESS => {
            update.nas.address =
                parse_ipv4(value).filter(|it| !it.is_unspecified()).map(Into::into).or(update.nas.address)
        }
        NAS_IPV6_ADDRESS => {
            update.nas.address = update.nas.address.or(parse_ipv6(value).filter(|it| !it.is_unspecified()))
        }
        PROXY_STATE => (update.is_proxied, deferred.has_volatile_attribute) = (true, true),
        MESSAGE_AUTHENTICATOR => deferred.has_volatile_attribute = true,
        ACCT_STATUS_TYPE => deferred.status_type = parse_integer(value),
        ACCT_DELAY_TIME => (deferred.delay_seconds, deferred.has_volatile_attribute) = (parse_integer(value), true),
        ACCT_SESSION_TIME => deferred.session_seconds = parse_integer(value),
        ACCT_INTERIM_INTERVAL => {
            update.interval = parse_integer(value).filter(|&seconds| seconds != 0).map(to_duration)
        }
        ACCT_TERMINATE_CAUSE => update.terminate_cause = parse_integer(value).map(format_terminate_cause),
        ACCT_INPUT_OCTETS => update.octets[0].low = parse_integer(value),
        ACCT_OUTPUT_OCTETS => update.octets[1].low = parse_integer(value),
        ACCT_INPUT_GIGAWORDS => update.octets[0].high = parse_integer(value),
        ACCT_OUTPUT_GIGAWORDS => update.octets[1].high = parse_integer(value),
        CALLING_STATION_ID => (deferred.calling_station_id, deferred.describes_line) = (Some(value), true),
        CALLED_STATION_ID => deferred.called_station_id = Some(value),
        FRAMED_PROTOCOL => {
            deferred.describes_line = true;
            deferred.is_cellular |= parse_integer(value) == Some(FRAMED_PROTOCOL_GPRS)
        }
        NAS_PORT_TYPE => {
            deferred.is_cellular |= parse_integer(value).is_some_and(|it| CELLULAR_PORT_TYPES.contains(&it))
        }
        FRAMED_IP_ADDRESS => {
            if let Some(assignment) = parse_ipv4(value).and_then(AddressAssignment::from_ipv4) {
                update.assignments.push(assignment);
            }
        }
        FRAMED_IPV6_ADDRESS => {
            update.assignments.extend(
                parse_ipv6(value).and_then(|it| AddressAssignment::from_prefix(AddressClass::Ipv6Address, it, 128)),
            );
        }
        FRAMED_IPV6_PREFIX => update.assignments.extend(parse_prefix(AddressClass::Ipv6Prefix, value)),
        DELEGATED_IPV6_PREFIX => update.assignments.extend(parse_prefix(AddressClass::DelegatedPrefix, value)),
        FRAMED_ROUTE => update.assignments.extend(parse_route(AddressClass::Route, value)),
        FRAMED_IPV6_ROUTE => update.assignments.extend(parse_route(AddressClass::Ipv6Route, value)),
        EXTENDED_TYPE_1 => {
            deferred.vendors.port_blocks.extend(value.strip_prefix(&[IP_PORT_RANGE]).and_then(PortBlock::parse_rfc8045))
        }
        VENDOR_SPECIFIC => deferred.vendors.parse(value, update),
        _ => {}
    }
}

/// A NAT that does not know its subscribers leaves the name out, or makes it from the inside address.
fn find_sender_role(update: &SessionUpdate, deferred: &DeferredAttributes) -> SenderRole {
    let name = update.identity[Attribute::UserName].as_deref().unwrap_or_default();
    let is_named_by_address =
        || update.assignments.iter().any(|it| name.ends_with(it.address.to_compact_string().as_str()));
    if TRANSLATOR_NAME_PREFIXES
        .iter()
        .any(|prefix| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)))
    {
        SenderRole::Translator
    } else if deferred.vendors.port_blocks.is_empty()
        || deferred.describes_line
        || update.identity[Attribute::Imsi].is_some()
    {
        SenderRole::AccessServer
    } else if !name.is_empty() && is_named_by_address() {
        SenderRole::Translator
    } else {
        SenderRole::Undetermined
    }
}

/// Hashes all but the volatile attributes, which a NAS or proxy changes in a retransmission. The result is never zero.
fn compute_fingerprint(request: Packet, has_volatile_attribute: bool) -> u16 {
    let hash = |bytes: &[u8]| foldhash::quality::FixedState::default().hash_one(bytes) as u16 | 1;
    let mut attributes = request.attributes();
    if !has_volatile_attribute {
        return hash(attributes.0);
    }
    let (mut stable, mut run) = (ArrayVec::<u8, MAX_PACKET_LENGTH>::new(), attributes.0);
    while let (rest, Some((attribute_type, _))) = (attributes.0, attributes.next()) {
        if matches!(attribute_type, ACCT_DELAY_TIME | PROXY_STATE | MESSAGE_AUTHENTICATOR) {
            _ = stable.try_extend_from_slice(&run[..run.len() - rest.len()]);
            run = attributes.0;
        }
    }
    _ = stable.try_extend_from_slice(run);
    hash(&stable)
}

/// Called-Station-Id names an address space only as an APN. On a fixed line it is a service or interface name, and for
/// the MAC address of an access point or a dialled number the result is `None`.
pub(crate) fn parse_called_station_id(called: &str, is_mobile: bool) -> Option<PoolName> {
    const MAC_DIGITS: usize = 12;
    let is_separator = |character: char| matches!(character, '-' | ':' | '.' | '+' | ' ');
    let hex_digit_count = called.chars().filter(|&it| !is_separator(it)).take_while(char::is_ascii_hexdigit).count();
    let is_number = called.chars().all(|it| it.is_ascii_digit() || is_separator(it));
    let is_address_space = is_mobile || called.ends_with(".gprs");
    (hex_digit_count < MAC_DIGITS && !is_number)
        .then(|| PoolName { name: mobile::normalize_apn(called), is_address_space })
}

fn format_terminate_cause(cause: u32) -> CompactString {
    TERMINATE_CAUSES.get(cause.wrapping_sub(1) as usize).map_or_else(|| cause.to_compact_string(), |&name| name.into())
}

fn to_duration(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}
