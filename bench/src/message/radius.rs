//! RADIUS accounting (RFC 2866).

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use md5::{Digest, Md5};

/// The secret that [`Accounting::request`] signs with.
pub const SECRET: &str = "tapline-test";
/// The last field of the header.
const AUTHENTICATOR: Range<usize> = 4..20;
const VENDOR_3GPP: u32 = 10415;

// Packet codes.
const ACCOUNTING_REQUEST: u8 = 4;
const ACCOUNTING_RESPONSE: u8 = 5;

// Attribute types.
const USER_NAME: u8 = 1;
const FRAMED_IP_ADDRESS: u8 = 8;
const VENDOR_SPECIFIC: u8 = 26;
const NAS_IDENTIFIER: u8 = 32;
const ACCT_STATUS_TYPE: u8 = 40;
const ACCT_INPUT_OCTETS: u8 = 42;
const ACCT_OUTPUT_OCTETS: u8 = 43;
const ACCT_SESSION_ID: u8 = 44;
const ACCT_INPUT_GIGAWORDS: u8 = 52;
const ACCT_OUTPUT_GIGAWORDS: u8 = 53;
const FRAMED_IPV6_PREFIX: u8 = 97;
const FRAMED_IPV6_ADDRESS: u8 = 168;

/// Acct-Status-Type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Start = 1,
    Stop = 2,
    Interim = 3,
    On = 7,
    Off = 8,
}

/// An Accounting-Request, built an attribute at a time.
#[derive(Clone, Debug)]
#[must_use]
pub struct Accounting(Vec<u8>);

impl Accounting {
    /// A request from the NAS of this name.
    pub fn new(status: Status, nas: &str, session_id: &str) -> Self {
        Self(Vec::new())
            .number(ACCT_STATUS_TYPE, status as u32)
            .attribute(NAS_IDENTIFIER, nas)
            .attribute(ACCT_SESSION_ID, session_id)
    }

    /// The usual Start, in one call.
    pub fn start(user: &str, address: &str) -> Self {
        Self::new(Status::Start, "nas-1", user).user(user).address(address.parse().expect("an IP address"))
    }

    /// The Stop that ends [`Accounting::start`].
    pub fn stop(user: &str) -> Self {
        Self::new(Status::Stop, "nas-1", user).user(user)
    }

    pub fn user(self, name: &str) -> Self {
        self.attribute(USER_NAME, name)
    }

    /// Framed-IP-Address or Framed-IPv6-Address.
    pub fn address(self, address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => self.attribute(FRAMED_IP_ADDRESS, address.octets()),
            IpAddr::V6(address) => self.attribute(FRAMED_IPV6_ADDRESS, address.octets()),
        }
    }

    /// Framed-IPv6-Prefix.
    pub fn prefix(self, network: Ipv6Addr, length: u8) -> Self {
        self.attribute(FRAMED_IPV6_PREFIX, [&[0, length], &network.octets()[..length.div_ceil(8).into()]].concat())
    }

    /// The octet counters, with their Gigawords.
    pub fn octets(self, up: u64, down: u64) -> Self {
        self.number(ACCT_INPUT_OCTETS, up as u32)
            .number(ACCT_INPUT_GIGAWORDS, (up >> 32) as u32)
            .number(ACCT_OUTPUT_OCTETS, down as u32)
            .number(ACCT_OUTPUT_GIGAWORDS, (down >> 32) as u32)
    }

    /// A 3GPP attribute (TS 29.061), such as 1 for the IMSI.
    pub fn mobile(self, attribute_type: u8, value: impl AsRef<[u8]>) -> Self {
        self.attribute(
            VENDOR_SPECIFIC,
            [&VENDOR_3GPP.to_be_bytes()[..], &Self(Vec::new()).attribute(attribute_type, value).0].concat(),
        )
    }

    pub fn number(self, attribute_type: u8, value: u32) -> Self {
        self.attribute(attribute_type, value.to_be_bytes())
    }

    pub fn attribute(mut self, attribute_type: u8, value: impl AsRef<[u8]>) -> Self {
        self.0.extend([
            attribute_type,
            u8::try_from(value.as_ref().len() + 2).expect("an attribute holds 253 bytes at most"),
        ]);
        self.0.extend(value.as_ref());
        self
    }

    /// The message, with this identifier.
    pub fn request(&self, identifier: u8) -> Vec<u8> {
        encode_signed(ACCOUNTING_REQUEST, identifier, &[0; 16], &self.0)
    }
}

/// The Accounting-Response to `request`.
pub fn response(request: &[u8]) -> Vec<u8> {
    encode_signed(ACCOUNTING_RESPONSE, request[1], &request[AUTHENTICATOR], &[])
}

fn encode_signed(code: u8, identifier: u8, authenticator: &[u8], attributes: &[u8]) -> Vec<u8> {
    let length = (AUTHENTICATOR.end as u16 + attributes.len() as u16).to_be_bytes();
    let mut message = [&[code, identifier], &length, authenticator, attributes].concat();
    let digest = Md5::new().chain_update(&message).chain_update(SECRET).finalize();
    message[AUTHENTICATOR].copy_from_slice(&digest);
    message
}
