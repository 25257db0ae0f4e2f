//! PPP's control packets (RFC 1661), and PPPoE (RFC 2516) and L2TP (RFC 2661) around them.

use std::net::Ipv4Addr;

use super::prefix_length;
use crate::packet::to_u16;

pub const PADR: u8 = 0x19;
pub const PADS: u8 = 0x65;
pub const PADT: u8 = 0xa7;
/// The code of a PPPoE packet that carries PPP.
pub const SESSION_DATA: u8 = 0;

pub const L2TP_PORT: u16 = 1701;
pub const STOP_CCN: u16 = 4;
pub const ICRQ: u16 = 10;
pub const ICRP: u16 = 11;
pub const ICCN: u16 = 12;
pub const CDN: u16 = 14;
pub const ASSIGNED_SESSION_ID: u16 = 14;

/// The password, and the response to every challenge.
pub const SECRET: &[u8; 16] = b"secret-0123-4567";

#[derive(Clone, Copy, Debug)]
pub enum Control<'a> {
    ConfigureRequest,
    TerminateRequest,
    EchoRequest,
    PapRequest(&'a str),
    PapAck,
    PapNak,
    ChapChallenge,
    ChapResponse(&'a str),
    ChapSuccess,
    IpcpNak(Ipv4Addr),
    IpcpAck(Ipv4Addr),
}

impl Control<'_> {
    /// Returns the packet after its protocol number.
    pub fn encode(self) -> Vec<u8> {
        const IPCP: u16 = 0x8021;
        const LCP: u16 = 0xc021;
        const PAP: u16 = 0xc023;
        const CHAP: u16 = 0xc223;
        let encode_address = |address: Ipv4Addr| [&[3, 6], &address.octets()[..]].concat();
        let secret = prefix_length(1, SECRET);
        let (protocol, code, data) = match self {
            Self::ConfigureRequest => (LCP, 1, Vec::new()),
            Self::TerminateRequest => (LCP, 5, Vec::new()),
            Self::EchoRequest => (LCP, 9, vec![0; 4]),
            Self::PapRequest(name) => (PAP, 1, [prefix_length(1, name.as_bytes()), secret].concat()),
            Self::PapAck => (PAP, 2, vec![0]),
            Self::PapNak => (PAP, 3, vec![0]),
            Self::ChapChallenge => (CHAP, 1, secret),
            Self::ChapResponse(name) => (CHAP, 2, [&secret, name.as_bytes()].concat()),
            Self::ChapSuccess => (CHAP, 3, Vec::new()),
            Self::IpcpNak(address) => (IPCP, 3, encode_address(address)),
            Self::IpcpAck(address) => (IPCP, 2, encode_address(address)),
        };
        [&protocol.to_be_bytes()[..], &[code, 1], &to_u16(4 + data.len()).to_be_bytes(), &data].concat()
    }
}

pub fn encode_pppoe(code: u8, session_id: u16, payload: &[u8]) -> Vec<u8> {
    [&[0x11, code], &session_id.to_be_bytes(), &prefix_length(2, payload)[..]].concat()
}

/// Puts a PPPoE packet in an Ethernet frame.
pub fn encode_pppoe_frame([source, destination]: [[u8; 6]; 2], packet: &[u8]) -> Vec<u8> {
    let ether_type: u16 = if packet[1] == SESSION_DATA { 0x8864 } else { 0x8863 };
    [&destination[..], &source, &ether_type.to_be_bytes(), packet].concat()
}

/// `ids` are the receiver's tunnel and session ids.
pub fn encode_l2tp_data(ids: [u16; 2], ppp_packet: &[u8]) -> Vec<u8> {
    [[2, ids[0], ids[1], 0xff03].map(u16::to_be_bytes).as_flattened(), ppp_packet].concat()
}

/// `ids` are the receiver's tunnel and session ids, and `attributes` have a type and a value.
pub fn encode_l2tp_control(ids: [u16; 2], message_type: u16, attributes: &[(u16, &[u8])]) -> Vec<u8> {
    const IS_MANDATORY: u16 = 0x8000;
    let mut body = Vec::new();
    for (attribute_type, value) in [(0, &message_type.to_be_bytes()[..])].iter().chain(attributes) {
        body.extend([IS_MANDATORY | to_u16(6 + value.len()), 0, *attribute_type].map(u16::to_be_bytes).as_flattened());
        body.extend(*value);
    }
    [[0xc802, to_u16(12 + body.len()), ids[0], ids[1], 0, 0].map(u16::to_be_bytes).as_flattened(), &body].concat()
}
