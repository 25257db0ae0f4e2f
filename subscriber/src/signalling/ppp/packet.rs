//! The PPP packets that concern a session (RFC 1661, RFC 1332, RFC 1334 and RFC 1994).

use std::net::Ipv4Addr;

const ADDRESS_AND_CONTROL: [u8; 2] = [0xff, 0x03];

const IPV6: u16 = 0x0057;
const IPCP: u16 = 0x8021;
const LCP: u16 = 0xc021;
const PAP: u16 = 0xc023;
const CHAP: u16 = 0xc223;

const CONFIGURE_REQUEST: u8 = 1;
const CONFIGURE_ACK: u8 = 2;
const CONFIGURE_NAK: u8 = 3;
const TERMINATE_REQUEST: u8 = 5;
const TERMINATE_ACK: u8 = 6;
const PAP_REQUEST: u8 = 1;
const PAP_ACK: u8 = 2;
const PAP_NAK: u8 = 3;
const CHAP_RESPONSE: u8 = 2;
const CHAP_SUCCESS: u8 = 3;
const CHAP_FAILURE: u8 = 4;

const HEADER_LENGTH: usize = 4;
const IP_ADDRESS_OPTION: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet<'a> {
    /// The sender negotiates the link anew, which ends any earlier authentication.
    Configure,
    Terminate,
    /// The sender authenticates under this name.
    Name(&'a [u8]),
    Accept,
    Reject,
    /// The sender tells the receiver which address to request.
    AddressProposal,
    /// The sender agrees to the receiver's address.
    Address(Ipv4Addr),
    /// A DHCPv6 message to the client.
    Dhcpv6(&'a [u8]),
}

impl<'a> Packet<'a> {
    /// Passes the parts of `frame` that may hold a password or a challenge's response to `on_secret`.
    pub fn parse(frame: &'a [u8], on_secret: &mut impl FnMut(&[u8])) -> Option<Self> {
        let (protocol, information) = match frame.strip_prefix(&ADDRESS_AND_CONTROL).unwrap_or(frame) {
            [only, rest @ ..] if only & 1 == 1 => (u16::from(*only), rest),
            [high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        if protocol == IPV6 {
            return find_dhcpv6_message(information).map(Self::Dhcpv6);
        }
        let &[code, _identifier, length_high, length_low] = information.first_chunk()?;
        let length = usize::from(u16::from_be_bytes([length_high, length_low]));
        let data = information.get(HEADER_LENGTH..length)?;
        on_secret(&information[length..]);
        let split_first_field = || data.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()));
        let (packet, secret) = match (protocol, code) {
            (LCP, CONFIGURE_REQUEST) => (Self::Configure, data),
            (LCP, TERMINATE_REQUEST | TERMINATE_ACK) => (Self::Terminate, data),
            (PAP, PAP_REQUEST) => split_first_field().map(|(name, password)| (Self::Name(name), password))?,
            (CHAP, CHAP_RESPONSE) => split_first_field().map(|(response, name)| (Self::Name(name), response))?,
            // MS-CHAPv2 puts the authenticator's own response here.
            (PAP, PAP_ACK) | (CHAP, CHAP_SUCCESS) => (Self::Accept, data),
            (PAP, PAP_NAK) | (CHAP, CHAP_FAILURE) => (Self::Reject, data),
            (IPCP, CONFIGURE_NAK) => return find_address(data).map(|_| Self::AddressProposal),
            (IPCP, CONFIGURE_ACK) => return find_address(data).map(Self::Address),
            _ => return None,
        };
        on_secret(secret);
        Some(packet)
    }
}

fn find_address(mut options: &[u8]) -> Option<Ipv4Addr> {
    loop {
        let &[option_type, length] = options.first_chunk()?;
        let (option, rest) = options.split_at_checked(length.max(2).into())?;
        if let (IP_ADDRESS_OPTION, &[_, _, a, b, c, d]) = (option_type, option) {
            return Some(Ipv4Addr::new(a, b, c, d));
        }
        options = rest;
    }
}

/// Returns the payload of a UDP datagram to the DHCPv6 client port. Both addresses must be link-local: the concentrator
/// forwards other packets from anywhere.
#[inline]
pub fn find_dhcpv6_message(ipv6_packet: &[u8]) -> Option<&[u8]> {
    const NEXT_HEADER: usize = 6;
    const SOURCE: usize = 8;
    const DESTINATION: usize = 24;
    const DESTINATION_PORT: usize = 42;
    const UDP_LENGTH: usize = 44;
    const UDP: u8 = 17;
    const CLIENT_PORT: u16 = 546;
    const LINK_LOCAL_PREFIX: u16 = 0xfe80;
    let (headers, payload) = ipv6_packet.split_first_chunk::<48>()?;
    let read_u16 = |offset: usize| u16::from_be_bytes([headers[offset], headers[offset + 1]]);
    let is_link_local = [SOURCE, DESTINATION].iter().all(|&offset| read_u16(offset) == LINK_LOCAL_PREFIX);
    if !is_link_local || headers[NEXT_HEADER] != UDP || read_u16(DESTINATION_PORT) != CLIENT_PORT {
        return None;
    }
    payload.get(..usize::from(read_u16(UDP_LENGTH)).checked_sub(8)?)
}
