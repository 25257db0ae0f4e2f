//! PPPoE (RFC 2516). A frame's MAC addresses arrive as link-local addresses, so that one list of senders serves all
//! protocols.

use std::net::IpAddr;

use compact_str::format_compact;
use tapline_net::{Datagram, convert_link_local_to_mac, digest_pppoe_session};
use tapline_record::Timestamp;

use super::SOURCE;
use super::handshake::{HandshakeTable, Link};
use super::packet::Packet;
use crate::Outcome;
use crate::signalling::access_line::{Line, format_hex};
use crate::signalling::expiring_map::ExpiringMap;
use crate::signalling::line::format_mac;
use crate::signalling::link_roles::{LinkRoles, Role};
use crate::signalling::protocol::Context;
use crate::signalling::tlv::iterate_values;
use crate::update::NasName;

const VERSION_AND_TYPE: u8 = 0x11;
const SESSION_DATA: u8 = 0x00;
const PADR: u8 = 0x19;
const PADS: u8 = 0x65;
const PADT: u8 = 0xa7;

const VENDOR_SPECIFIC_TAG: u16 = 0x0105;
const BROADBAND_FORUM: [u8; 4] = 3561u32.to_be_bytes();
/// How long a PADR waits for its PADS.
const DISCOVERY_TIMEOUT_SECONDS: u64 = 10;

#[derive(Clone, Copy)]
enum Content<'a> {
    /// With the tags.
    Request(&'a [u8]),
    Confirmation(&'a [u8]),
    Terminate,
    Ppp(Packet<'a>),
}

pub(super) struct Frame<'a> {
    session_id: u16,
    content: Content<'a>,
}

impl<'a> Frame<'a> {
    pub fn parse(bytes: &'a [u8], on_secret: &mut impl FnMut(&[u8])) -> Option<Self> {
        let (&[VERSION_AND_TYPE, code, id_high, id_low, length_high, length_low], rest) = bytes.split_first_chunk()?
        else {
            return None;
        };
        let (payload, padding) = rest.split_at_checked(u16::from_be_bytes([length_high, length_low]).into())?;
        on_secret(padding);
        let content = match code {
            SESSION_DATA => Content::Ppp(Packet::parse(payload, on_secret)?),
            PADR => Content::Request(payload),
            PADS => Content::Confirmation(payload),
            PADT => Content::Terminate,
            _ => return None,
        };
        Some(Self { session_id: u16::from_be_bytes([id_high, id_low]), content })
    }
}

/// Returns the line that an intermediate agent has added (Broadband Forum TR-101 section 3.9.2).
fn parse_line(tags: &[u8]) -> Line {
    let vendor_tags = iterate_values(tags).filter(|&(tag_type, _)| tag_type == VENDOR_SPECIFIC_TAG);
    // The agent appends its tag to any that the subscriber sent.
    let sub_options = vendor_tags.filter_map(|(_, value)| value.strip_prefix(&BROADBAND_FORUM)).last();
    Line { subscriber_id: None, ..Line::from_sub_options(sub_options.unwrap_or_default()) }
}

fn create_link(concentrator: IpAddr, peer: IpAddr, session_id: u16) -> Link {
    let mac_addresses @ [concentrator_mac, peer_mac] =
        [concentrator, peer].map(|address| convert_link_local_to_mac(address).unwrap_or_default());
    Link {
        key: (concentrator, peer, session_id.into()),
        nas: NasName { source: SOURCE, address: None, identifier: Some(format_mac(concentrator_mac)) },
        session_id: format_compact!("{}-{session_id:04x}", format_hex(&peer_mac)),
        mac: Some(peer_mac),
        access_link: Some(digest_pppoe_session(session_id, mac_addresses)),
    }
}

#[derive(Default)]
pub(super) struct Pppoe {
    handshakes: HandshakeTable,
    /// The line of each PADR, by concentrator and peer.
    requested_lines: ExpiringMap<(IpAddr, IpAddr), Line, DISCOVERY_TIMEOUT_SECONDS>,
    roles: LinkRoles,
}

impl Pppoe {
    pub fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let Frame { session_id, content } = Frame::parse(datagram.payload, &mut |_| {}).ok_or(Outcome::Irrelevant)?;
        context.validate_path(datagram)?;
        let (from, to, time, trust) = (datagram.from.ip, datagram.to.ip, datagram.time, &context.settings.trust);
        let (sender_role, receiver_role) = (self.roles.find_role(from, trust), self.roles.find_role(to, trust));
        let may_be_from_concentrator = sender_role.map_or(receiver_role != Some(Role::Server), |it| it == Role::Server);
        let (upstream, downstream) = (|| create_link(to, from, session_id), || create_link(from, to, session_id));
        Ok(match content {
            Content::Request(tags) => {
                self.roles.learn_role(from, Role::Client, trust);
                if trust.contains(to) {
                    self.requested_lines.insert((to, from), parse_line(tags), time);
                }
                Outcome::FirstHalf
            }
            Content::Confirmation(tags) => {
                context.validate_source(datagram, false)?;
                if !may_be_from_concentrator {
                    return Err(Outcome::FromSubscriber);
                } else if session_id == 0 {
                    return Err(Outcome::Rejected);
                }
                self.roles.learn_role(from, Role::Server, trust);
                let line = self.requested_lines.get(&(from, to)).cloned().unwrap_or_default().or(parse_line(tags));
                self.handshakes.begin_link(&downstream(), line, time, context)
            }
            // The ids name the session of one of the two senders at most.
            Content::Terminate | Content::Ppp(Packet::Terminate) => {
                let cause = if matches!(content, Content::Terminate) { "PADT" } else { "LCP-Terminate" };
                let outcome = self.handshakes.end_link(&upstream(), cause, time, context);
                outcome.min(self.handshakes.end_link(&downstream(), cause, time, context))
            }
            Content::Ppp(name @ Packet::Name(_)) if receiver_role != Some(Role::Client) => {
                self.handshakes.handle_from_peer(&upstream(), name, time, context)
            }
            Content::Ppp(packet) if may_be_from_concentrator => {
                let (link, is_role_known) = (downstream(), sender_role.is_some());
                // After mutual authentication, both sides acknowledge an address. Only the concentrator proposes one.
                if matches!(packet, Packet::Address(_) | Packet::Dhcpv6(_))
                    && !is_role_known
                    && self.handshakes.is_accepted(&upstream().key)
                    && !self.handshakes.has_proposed_address(&link.key)
                {
                    return Err(Outcome::Irrelevant);
                }
                let outcome = self.handshakes.handle_from_concentrator(&link, packet, time, context);
                if matches!(outcome, Outcome::Applied | Outcome::Overdue) {
                    // Its discovery may have been missed, which would have recorded the sender.
                    context.validate_source(datagram, false)?;
                    self.roles.learn_role(from, Role::Server, trust);
                }
                outcome
            }
            Content::Ppp(_) => Outcome::Irrelevant,
        })
    }

    pub fn purge(&mut self, now: Timestamp) {
        self.handshakes.purge(now);
        self.requested_lines.purge(now);
    }
}
