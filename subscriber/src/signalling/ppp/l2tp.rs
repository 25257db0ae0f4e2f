//! Incoming calls of L2TP version 2 (RFC 2661).
//!
//! A header has the ids that its receiver assigned, so the two directions of a call are joined by its ICRQ and ICRP.
//! Those also show which side is the LNS. A session's NAS is its tunnel, and its id is the one that the LAC assigned.

use std::net::IpAddr;

use compact_str::{ToCompactString, format_compact};
use foldhash::HashMap;
use tapline_net::Datagram;
use tapline_record::Timestamp;

use super::SOURCE;
use super::handshake::{HANDSHAKE_TIMEOUT_SECONDS, HandshakeTable, Link};
use super::packet::Packet;
use crate::Outcome;
use crate::signalling::access_line::Line;
use crate::signalling::expiring_map::ExpiringMap;
use crate::signalling::protocol::Context;
use crate::update::{Event, NasName, SessionUpdate};

const IS_CONTROL: u16 = 0x8000;
const HAS_LENGTH: u16 = 0x4000;
const HAS_SEQUENCE: u16 = 0x0800;
const HAS_OFFSET: u16 = 0x0200;
const VERSION_MASK: u16 = 0x000f;

const STOP_CCN: u16 = 4;
const ICRQ: u16 = 10;
const ICRP: u16 = 11;
const ICCN: u16 = 12;
const CDN: u16 = 14;

const AVP_HEADER_LENGTH: usize = 6;
const AVP_IS_HIDDEN: u16 = 0x4000;
const AVP_LENGTH_MASK: u16 = 0x03ff;
const IETF: u16 = 0;
const MESSAGE_TYPE: u16 = 0;
const ASSIGNED_SESSION_ID: u16 = 14;
const PROXY_AUTHEN_NAME: u16 = 30;
/// The circuit and remote ids of RFC 5515 section 5.
const BROADBAND_FORUM: u16 = 3561;
const CIRCUIT_ID: u16 = 1;
const REMOTE_ID: u16 = 2;

/// How long an ICRQ waits for its ICRP. A LAC retransmits it within this time.
const CALL_TIMEOUT_SECONDS: u64 = 10;
const MAX_TUNNEL_END_COUNT: usize = 1 << 20;

#[derive(Default)]
struct Control<'a> {
    message_type: u16,
    assigned_session_id: Option<u16>,
    proxy_name: Option<&'a [u8]>,
    circuit_id: &'a [u8],
    remote_id: &'a [u8],
}

enum Content<'a> {
    Control(Control<'a>),
    Ppp(Packet<'a>),
}

pub(super) struct Message<'a> {
    tunnel_id: u16,
    session_id: u16,
    content: Content<'a>,
}

fn take_u16(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
}

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8], on_secret: &mut impl FnMut(&[u8])) -> Option<Self> {
        let flags = take_u16(&mut bytes).filter(|flags| flags & VERSION_MASK == 2)?;
        if flags & HAS_LENGTH != 0 {
            let length = usize::from(take_u16(&mut bytes)?).checked_sub(4)?;
            on_secret(bytes.split_off(length..)?);
        }
        let (tunnel_id, session_id) = (take_u16(&mut bytes)?, take_u16(&mut bytes)?);
        if flags & HAS_SEQUENCE != 0 {
            bytes.split_off(..4)?;
        }
        if flags & HAS_OFFSET != 0 {
            let padding_length = usize::from(take_u16(&mut bytes)?);
            bytes.split_off(..padding_length)?;
        }
        let content = if flags & IS_CONTROL == 0 {
            Content::Ppp(Packet::parse(bytes, on_secret)?)
        } else {
            Content::Control(Control::parse(bytes, on_secret)?)
        };
        Some(Self { tunnel_id, session_id, content })
    }
}

impl<'a> Control<'a> {
    /// Every value that is not read counts as secret.
    fn parse(mut bytes: &'a [u8], on_secret: &mut impl FnMut(&[u8])) -> Option<Self> {
        let mut control = Self::default();
        while !bytes.is_empty() {
            let (flags, vendor, avp_type) = (take_u16(&mut bytes)?, take_u16(&mut bytes)?, take_u16(&mut bytes)?);
            let mut value = bytes.split_off(..usize::from(flags & AVP_LENGTH_MASK).checked_sub(AVP_HEADER_LENGTH)?)?;
            match (vendor, avp_type) {
                _ if flags & AVP_IS_HIDDEN != 0 => on_secret(value),
                (IETF, MESSAGE_TYPE) => control.message_type = take_u16(&mut value)?,
                (IETF, ASSIGNED_SESSION_ID) => control.assigned_session_id = take_u16(&mut value),
                (IETF, PROXY_AUTHEN_NAME) => control.proxy_name = Some(value),
                (BROADBAND_FORUM, CIRCUIT_ID) => control.circuit_id = value,
                (BROADBAND_FORUM, REMOTE_ID) => control.remote_id = value,
                _ => on_secret(value),
            }
        }
        matches!(control.message_type, STOP_CCN | ICRQ | ICRP | ICCN | CDN).then_some(control)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tunnel {
    lac: IpAddr,
    lns: IpAddr,
    lac_id: u16,
    lns_id: u16,
}

impl Tunnel {
    fn to_name(self) -> NasName {
        let identifier = format_compact!("{} {} {}", self.lac, self.lac_id, self.lns_id);
        NasName { source: SOURCE, address: Some(self.lns), identifier: Some(identifier) }
    }

    fn from_name(name: &NasName) -> Option<Self> {
        let mut parts = name.identifier.as_ref()?.split(' ');
        let (lac, lac_id, lns_id) = (parts.next()?, parts.next()?, parts.next()?);
        Some(Self {
            lac: lac.parse().ok()?,
            lns: name.address?,
            lac_id: lac_id.parse().ok()?,
            lns_id: lns_id.parse().ok()?,
        })
    }

    fn create_link(self, lac_session_id: u16) -> Link {
        Link {
            key: (self.lns, self.lac, u32::from(self.lac_id) << 16 | u32::from(lac_session_id)),
            nas: self.to_name(),
            session_id: lac_session_id.to_compact_string(),
            mac: None,
            access_link: None,
        }
    }
}

#[derive(Default)]
pub(super) struct L2tp {
    handshakes: HandshakeTable,
    /// By sender, receiver, and the receiver's tunnel id.
    tunnels: HashMap<(IpAddr, IpAddr, u16), Tunnel>,
    /// The LNS's tunnel id and the line of each ICRQ, by LAC, LNS and the LAC's session id. The id is `None` if two
    /// tunnels have such a request, since an ICRP could then answer either.
    requests: ExpiringMap<(IpAddr, IpAddr, u16), (Option<u16>, Line), CALL_TIMEOUT_SECONDS>,
    /// The LAC's session id of each recent call, by the LNS's.
    lac_session_ids: ExpiringMap<(Tunnel, u16), u16, HANDSHAKE_TIMEOUT_SECONDS>,
}

impl L2tp {
    pub fn handle_message(&mut self, datagram: &Datagram, context: &mut Context) -> Result<Outcome, Outcome> {
        let Message { tunnel_id, session_id, content } =
            Message::parse(datagram.payload, &mut |_| {}).ok_or(Outcome::Irrelevant)?;
        context.validate_source(datagram, false)?;
        let (from, to, time) = (datagram.from.ip, datagram.to.ip, datagram.time);
        match content {
            Content::Control(request) if request.message_type == ICRQ => {
                let key = (from, to, request.assigned_session_id.ok_or(Outcome::Malformed)?);
                let is_unique = self.requests.get(&key).is_none_or(|(other, _)| *other == Some(tunnel_id));
                let line = Line::from_ids(request.circuit_id, request.remote_id);
                self.requests.insert(key, (is_unique.then_some(tunnel_id), line), time);
                return Ok(Outcome::FirstHalf);
            }
            Content::Control(reply) if reply.message_type == ICRP => {
                let lns_session_id = reply.assigned_session_id.ok_or(Outcome::Malformed)?;
                let key = (to, from, session_id);
                let Some(&(Some(lns_id), _)) = self.requests.get(&key) else { return Err(Outcome::UnknownSession) };
                let line = self.requests.remove(&key).map(|(_, line)| line).unwrap_or_default();
                let tunnel = Tunnel { lac: to, lns: from, lac_id: tunnel_id, lns_id };
                self.register_tunnel(tunnel);
                self.lac_session_ids.insert((tunnel, lns_session_id), session_id, time);
                return Ok(self.handshakes.begin_link(&tunnel.create_link(session_id), line, time, context));
            }
            _ => {}
        }
        let tunnel = *self.tunnels.get(&(from, to, tunnel_id)).ok_or(Outcome::UnknownSession)?;
        let is_from_lns = from == tunnel.lns;
        let lac_session_id = match &content {
            _ if is_from_lns => Some(session_id),
            Content::Control(Control { message_type: CDN, assigned_session_id: Some(id), .. }) => Some(*id),
            _ => self.lac_session_ids.get(&(tunnel, session_id)).copied(),
        };
        let find_link = || lac_session_id.map(|id| tunnel.create_link(id)).ok_or(Outcome::UnknownSession);
        Ok(match content {
            Content::Control(Control { message_type: STOP_CCN, .. }) => {
                self.tunnels.remove(&(tunnel.lac, tunnel.lns, tunnel.lns_id));
                self.tunnels.remove(&(tunnel.lns, tunnel.lac, tunnel.lac_id));
                context.apply_update(&SessionUpdate {
                    event: Event::Restart,
                    ..SessionUpdate::new_start(tunnel.to_name(), time)
                })
            }
            Content::Control(Control { message_type: CDN, .. }) => {
                self.handshakes.end_link(&find_link()?, "CDN", time, context)
            }
            // The LAC has started the authentication, and the LNS will answer it (RFC 2661 section 4.4.5).
            Content::Control(Control { proxy_name: Some(name), .. }) if !is_from_lns => {
                self.handshakes.handle_from_peer(&find_link()?, Packet::Name(name), time, context)
            }
            Content::Control(_) => Outcome::Irrelevant,
            Content::Ppp(packet) if is_from_lns => {
                self.handshakes.handle_from_concentrator(&find_link()?, packet, time, context)
            }
            Content::Ppp(packet) => self.handshakes.handle_from_peer(&find_link()?, packet, time, context),
        })
    }

    pub fn register_restored(&mut self, nas: &NasName) {
        Tunnel::from_name(nas).into_iter().for_each(|tunnel| self.register_tunnel(tunnel));
    }

    fn register_tunnel(&mut self, tunnel: Tunnel) {
        if self.tunnels.len() < MAX_TUNNEL_END_COUNT {
            self.tunnels.insert((tunnel.lac, tunnel.lns, tunnel.lns_id), tunnel);
            self.tunnels.insert((tunnel.lns, tunnel.lac, tunnel.lac_id), tunnel);
        }
    }

    pub fn purge(&mut self, now: Timestamp) {
        self.handshakes.purge(now);
        self.requests.purge(now);
        self.lac_session_ids.purge(now);
    }
}
