//! GTPv2-C session signalling (3GPP TS 29.274), as a serving gateway and a packet gateway exchange it.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::encode_labels;

pub const PORT: u16 = 2123;
/// MCC 001 and MNC 01, the test network.
const NETWORK: [u8; 3] = [0x00, 0xf1, 0x10];

// Message types. Each response has the next number.
const CREATE_SESSION_REQUEST: u8 = 32;
const CREATE_SESSION_RESPONSE: u8 = 33;
const MODIFY_BEARER_REQUEST: u8 = 34;
const DELETE_SESSION_REQUEST: u8 = 36;

// Information element types.
const IMSI: u8 = 1;
const CAUSE: u8 = 2;
const APN: u8 = 71;
const EPS_BEARER_ID: u8 = 73;
const MEI: u8 = 75;
const MSISDN: u8 = 76;
const PDN_ADDRESS: u8 = 79;
const RAT_TYPE: u8 = 82;
const SERVING_NETWORK: u8 = 83;
const USER_LOCATION: u8 = 86;
const F_TEID: u8 = 87;
const BEARER_CONTEXT: u8 = 93;
const PDN_TYPE: u8 = 99;

// F-TEID interface types.
const S5_SGW_USER: u8 = 4;
const S5_PGW_USER: u8 = 5;
const S5_SGW_CONTROL: u8 = 6;
const S5_PGW_CONTROL: u8 = 7;

const VERSION_2_WITH_TEID: u8 = 0x48;
const REQUEST_ACCEPTED: u8 = 16;
const RAT_EUTRAN: u8 = 6;

/// One end of a tunnel.
#[derive(Clone, Copy, Debug)]
pub struct TunnelEnd {
    pub address: Ipv4Addr,
    pub teid: u32,
}

/// A subscriber's PDN connection. Each exchange gives the request and its response.
#[derive(Clone, Debug)]
pub struct Session {
    pub imsi: String,
    pub msisdn: String,
    pub imei: String,
    pub apn: &'static str,
    /// The 28-bit E-UTRAN cell identity.
    pub cell: u32,
    pub address: Ipv4Addr,
    /// A /64.
    pub prefix: Ipv6Addr,
    /// The serving gateway, for both signalling and user traffic.
    pub access: TunnelEnd,
    /// The packet gateway, likewise.
    pub core: TunnelEnd,
}

impl Session {
    pub fn create(&self, sequence: u32) -> [Vec<u8>; 2] {
        const DUAL_STACK: u8 = 3;
        let request = [
            encode_element(IMSI, 0, &encode_tbcd(&self.imsi)),
            encode_element(MSISDN, 0, &encode_tbcd(&self.msisdn)),
            encode_element(MEI, 0, &encode_tbcd(&self.imei)),
            self.encode_location(),
            encode_element(SERVING_NETWORK, 0, &NETWORK),
            encode_element(RAT_TYPE, 0, &[RAT_EUTRAN]),
            self.access.encode_f_teid(0, S5_SGW_CONTROL),
            encode_element(APN, 0, &encode_labels(self.apn)),
            encode_element(PDN_TYPE, 0, &[DUAL_STACK]),
            encode_element(PDN_ADDRESS, 0, &[&[DUAL_STACK][..], &[0; 21]].concat()),
            encode_element(
                BEARER_CONTEXT,
                0,
                &[encode_bearer_id(), self.access.encode_f_teid(2, S5_SGW_USER)].concat(),
            ),
        ];
        let response = [
            encode_accepted_cause(),
            self.core.encode_f_teid(1, S5_PGW_CONTROL),
            encode_element(
                PDN_ADDRESS,
                0,
                &[&[DUAL_STACK, 64][..], &self.prefix.octets(), &self.address.octets()].concat(),
            ),
            encode_element(
                BEARER_CONTEXT,
                0,
                &[encode_bearer_id(), encode_accepted_cause(), self.core.encode_f_teid(2, S5_PGW_USER)].concat(),
            ),
        ];
        [
            encode_message(CREATE_SESSION_REQUEST, 0, sequence, &request),
            encode_message(CREATE_SESSION_RESPONSE, self.access.teid, sequence, &response),
        ]
    }

    /// Reports the present `cell`.
    pub fn modify(&self, sequence: u32) -> [Vec<u8>; 2] {
        self.encode_exchange(MODIFY_BEARER_REQUEST, sequence, &[self.encode_location()])
    }

    pub fn delete(&self, sequence: u32) -> [Vec<u8>; 2] {
        self.encode_exchange(DELETE_SESSION_REQUEST, sequence, &[encode_bearer_id()])
    }

    fn encode_exchange(&self, message_type: u8, sequence: u32, elements: &[Vec<u8>]) -> [Vec<u8>; 2] {
        [
            encode_message(message_type, self.core.teid, sequence, elements),
            encode_message(message_type + 1, self.access.teid, sequence, &[encode_accepted_cause()]),
        ]
    }

    /// A tracking area and an ECGI.
    fn encode_location(&self) -> Vec<u8> {
        encode_element(USER_LOCATION, 0, &[&[0x18][..], &NETWORK, &[0, 1], &NETWORK, &self.cell.to_be_bytes()].concat())
    }
}

impl TunnelEnd {
    /// An F-TEID.
    fn encode_f_teid(self, instance: u8, interface: u8) -> Vec<u8> {
        encode_element(
            F_TEID,
            instance,
            &[&[0x80 | interface][..], &self.teid.to_be_bytes(), &self.address.octets()].concat(),
        )
    }
}

fn encode_bearer_id() -> Vec<u8> {
    encode_element(EPS_BEARER_ID, 0, &[5])
}

fn encode_accepted_cause() -> Vec<u8> {
    encode_element(CAUSE, 0, &[REQUEST_ACCEPTED, 0])
}

fn encode_message(message_type: u8, teid: u32, sequence: u32, elements: &[Vec<u8>]) -> Vec<u8> {
    let body = [&teid.to_be_bytes()[..], &(sequence << 8).to_be_bytes(), &elements.concat()].concat();
    [&[VERSION_2_WITH_TEID, message_type][..], &(body.len() as u16).to_be_bytes(), &body].concat()
}

fn encode_element(element_type: u8, instance: u8, value: &[u8]) -> Vec<u8> {
    [&[element_type][..], &(value.len() as u16).to_be_bytes(), &[instance], value].concat()
}

/// Two digits a byte, the first in the low half.
pub(super) fn encode_tbcd(text: &str) -> Vec<u8> {
    text.as_bytes().chunks(2).map(|pair| pair.get(1).map_or(0xf0, |second| second << 4) | pair[0] & 0x0f).collect()
}
