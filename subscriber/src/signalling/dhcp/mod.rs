//! DHCPv4 (RFC 2131): a server's ACK opens or renews a session, and its client's Release or Decline stops it.

pub(super) mod lease;
mod message;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tapline_net::Datagram;

use self::lease::{ClientDigest, GrantedLease, parse_virtual_subnet, release_assignments};
use self::message::{ASSIGNED_ADDRESS, CLIENT_ADDRESS, Message, RELAY_ADDRESS, option};
use super::access_line::{Line, find_sub_option};
use super::protocol::{Context, SignallingProtocol};
use crate::policy::{Policy, Source, TimeoutRule};
use crate::update::SessionUpdate;
use crate::{AddressAssignment, LeaseRow, Outcome};

const SOURCE: Source = Source(&Policy {
    name: "dhcp",
    code: 6,
    timeout: TimeoutRule::Lifetime,
    is_start_unique: true,
    allows_parallel_sessions: false,
    name_priority: 10,
});

const SERVER_PORT: u16 = 67;

const DECLINE: u8 = 4;
const ACK: u8 = 5;
const NAK: u8 = 6;
const RELEASE: u8 = 7;

/// The sub-option of RFC 6607 section 3.2.
const VIRTUAL_SUBNET: u8 = 151;
/// How long after its ACK a client may still be probing the address (RFC 5227 section 1.1).
const PROBE_DURATION: Duration = Duration::from_secs(15);

pub(super) struct Dhcp;

impl SignallingProtocol for Dhcp {
    fn source(&self) -> Source {
        SOURCE
    }

    fn default_ports(&self) -> &'static [u16] {
        &[SERVER_PORT]
    }

    fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let message = Message::parse(datagram.payload)?;
        match (message.find_fixed_option(option::MESSAGE_TYPE), message.is_reply()) {
            (Some([ACK]), true) => handle_ack(message, datagram, context),
            // It names no address. The client's lease ends when it expires, or when another client gets the address.
            (Some([NAK]), true) => context.validate_source(datagram, false).map(|()| Outcome::Rejected),
            (Some([RELEASE]), false) => handle_release(message, false, datagram, context),
            (Some([DECLINE]), false) => handle_release(message, true, datagram, context),
            _ => Err(Outcome::Irrelevant),
        }
    }
}

fn find_client_id(message: Message) -> Result<Vec<u8>, Outcome> {
    let hardware_address = message.hardware_address().map(Into::into);
    hardware_address.or_else(|| message.find_option(option::CLIENT_ID).map(Into::into)).ok_or(Outcome::Malformed)
}

fn handle_ack(message: Message, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
    // The response to an Inform has neither.
    let assignment = message.get_address(ASSIGNED_ADDRESS).and_then(AddressAssignment::from_ipv4);
    let lifetime_seconds = message.find_fixed_option(option::LEASE_TIME).map(u32::from_be_bytes);
    let (assignment, lifetime_seconds) =
        assignment.zip(lifetime_seconds.filter(|&seconds| seconds != 0)).ok_or(Outcome::Irrelevant)?;
    context.validate_source(datagram, false)?;
    let relay_options = message.find_option(option::RELAY_AGENT_INFORMATION).unwrap_or_default();
    let own_subnet = message.find_option(option::VIRTUAL_SUBNET);
    let server = || message.find_fixed_option(option::SERVER_ID).map(Ipv4Addr::from_octets);
    let lease = GrantedLease {
        source: SOURCE,
        time: datagram.time,
        nas: Some(message.get_address(RELAY_ADDRESS).or_else(server).map_or(datagram.from.ip, Into::into)),
        client_id: &find_client_id(message)?,
        transaction_id: message.transaction_id(),
        mac: message.hardware_address().and_then(|address| address.try_into().ok()),
        line: Line::from_sub_options(&relay_options),
        pool: find_sub_option(&relay_options, VIRTUAL_SUBNET).or(own_subnet.as_deref()).and_then(parse_virtual_subnet),
        assignments: [assignment].into_iter().collect(),
        lifetime_seconds,
    };
    Ok(lease.apply(context))
}

/// No server confirms a Release or a Decline, so the message itself must show that the lease's own client sent it.
fn handle_release(
    message: Message,
    is_decline: bool,
    datagram: &Datagram,
    context: &mut Context,
) -> Result<Outcome, Outcome> {
    let requested = message.find_fixed_option(option::REQUESTED_ADDRESS).map(Ipv4Addr::from_octets);
    let address = requested.filter(|_| is_decline).or(message.get_address(CLIENT_ADDRESS)).ok_or(Outcome::Malformed)?;
    let (sender, time) = (datagram.from.ip, datagram.time);
    if sender.is_unspecified() || sender == IpAddr::V4(address) {
        context.validate_path(datagram)?;
    } else {
        context.validate_source(datagram, false)?;
    }
    let assignments = [AddressAssignment::from_ipv4(address).ok_or(Outcome::Malformed)?];
    let line = Line::from_sub_options(&message.find_option(option::RELAY_AGENT_INFORMATION).unwrap_or_default());
    let client = ClientDigest::new(&find_client_id(message)?);
    let mut sessions = client.find_sessions(SOURCE, &assignments, time, context.table);
    let is_known = !sessions.is_empty();
    sessions.retain(|session| {
        let attributes = session.snapshot.attributes();
        let is_own_line = !line.is_empty() && line.is_part_of(&attributes);
        let is_probing = is_decline && time < session.start_time + PROBE_DURATION;
        !line.contradicts(&attributes) && (!sender.is_unspecified() || is_own_line || is_probing)
    });
    if is_known && sessions.is_empty() {
        return Err(Outcome::FromSubscriber);
    }
    Ok(release_assignments(&sessions, &assignments, if is_decline { "Decline" } else { "Release" }, time, context))
}

/// Returns the Start of a lease in a server's database.
pub(crate) fn convert_row(row: &LeaseRow) -> SessionUpdate {
    let relay_options = row.relay_options.first().map_or(&[][..], Vec::as_slice);
    let lease = GrantedLease {
        source: SOURCE,
        time: row.renewal_time,
        nas: None,
        client_id: row.mac.as_ref().map_or(&row.client_id[..], |mac| mac),
        transaction_id: &[],
        mac: row.mac,
        line: Line::from_sub_options(relay_options),
        pool: find_sub_option(relay_options, VIRTUAL_SUBNET).and_then(parse_virtual_subnet),
        assignments: row.assignments.iter().copied().collect(),
        lifetime_seconds: row.lifetime_seconds,
    };
    lease.create_start()
}
