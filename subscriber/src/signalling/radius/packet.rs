//! The RADIUS packet format and its authenticators (RFC 2865 section 3).

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use compact_str::CompactString;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};

use crate::Outcome;
use crate::signalling::protocol::Framing;

pub(super) const ACCESS_REQUEST: u8 = 1;
pub(super) const ACCESS_ACCEPT: u8 = 2;
const ACCESS_REJECT: u8 = 3;
pub(super) const ACCOUNTING_REQUEST: u8 = 4;
const ACCOUNTING_RESPONSE: u8 = 5;
const ACCESS_CHALLENGE: u8 = 11;
pub(super) const STATUS_SERVER: u8 = 12;

pub(super) const PROXY_STATE: u8 = 33;
pub(super) const MESSAGE_AUTHENTICATOR: u8 = 80;

const CODE: usize = 0;
const IDENTIFIER: usize = 1;
const AUTHENTICATOR: Range<usize> = 4..20;
pub(super) const MAX_PACKET_LENGTH: usize = 4096;
const ATTRIBUTE_HEADER_LENGTH: usize = 2;

/// Yields attributes of type, length and value. It ends early, with bytes left, at one that does not fit.
pub(super) struct AttributeIter<'a>(pub &'a [u8]);

impl<'a> Iterator for AttributeIter<'a> {
    type Item = (u8, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let &[attribute_type, length] = self.0.first_chunk()?;
        let value = self.0.get(ATTRIBUTE_HEADER_LENGTH..length.into())?;
        self.0 = &self.0[length.into()..];
        Some((attribute_type, value))
    }
}

/// A packet with a complete header, and without any padding.
#[derive(Clone, Copy)]
pub(super) struct Packet<'a>(&'a [u8]);

impl<'a> Packet<'a> {
    /// A packet with a code that is not among `codes` is irrelevant.
    pub fn parse(payload: &'a [u8], codes: &[u8]) -> Result<Self, Outcome> {
        let packet = Self::parse_header(payload, codes)?;
        let mut attributes = packet.attributes();
        attributes.by_ref().for_each(drop);
        if attributes.0.is_empty() { Ok(packet) } else { Err(Outcome::Malformed) }
    }

    /// Leaves it to the caller to check that the attributes fill the packet.
    #[inline]
    pub fn parse_header(payload: &'a [u8], codes: &[u8]) -> Result<Self, Outcome> {
        let header = payload.first_chunk().filter(|header| codes.contains(&header[CODE]));
        let &[_, _, high, low] = header.ok_or(Outcome::Irrelevant)?;
        let length = usize::from(u16::from_be_bytes([high, low]));
        let bytes = payload.get(..length).filter(|_| (AUTHENTICATOR.end..=MAX_PACKET_LENGTH).contains(&length));
        bytes.map(Self).ok_or(Outcome::Malformed)
    }

    pub fn code(self) -> u8 {
        self.0[CODE]
    }

    pub fn identifier(self) -> u8 {
        self.0[IDENTIFIER]
    }

    pub fn attributes(self) -> AttributeIter<'a> {
        AttributeIter(&self.0[AUTHENTICATOR.end..])
    }

    /// Whether the request was signed with `secret`.
    pub fn is_authentic(self, secret: &[u8]) -> bool {
        if self.code() == STATUS_SERVER {
            return self.has_valid_message_authenticator(secret);
        }
        // RFC 2866 section 3.
        self.is_signed_with(&[0; 16], secret)
    }

    pub fn authenticator(self) -> [u8; 16] {
        self.0[AUTHENTICATOR].try_into().expect("the range has 16 bytes")
    }

    /// The comparison takes constant time.
    pub fn is_signed_with(self, request_authenticator: &[u8; 16], secret: &[u8]) -> bool {
        let expected = compute_authenticator(self.0, request_authenticator, secret);
        expected.iter().zip(&self.0[AUTHENTICATOR]).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
    }

    /// RFC 3579 section 3.2: an HMAC of the packet, with the attribute's own value as zeros.
    fn has_valid_message_authenticator(self, secret: &[u8]) -> bool {
        let mut attributes = self.attributes();
        let Some((_, signature)) = attributes.find(|&(attribute_type, _)| attribute_type == MESSAGE_AUTHENTICATOR)
        else {
            return false;
        };
        let mut hmac = Hmac::<Md5>::new_from_slice(secret).expect("HMAC takes a key of any length");
        hmac.update(&self.0[..self.0.len() - attributes.0.len() - signature.len()]);
        hmac.update(&[0; 16]);
        hmac.update(attributes.0);
        hmac.verify_slice(signature).is_ok()
    }

    pub fn create_accounting_response(self, secret: &[u8]) -> Vec<u8> {
        let mut response = vec![0; AUTHENTICATOR.end];
        // RFC 2865 section 5.33: a proxy's state is returned, in order.
        for (_, value) in self.attributes().filter(|&(attribute_type, _)| attribute_type == PROXY_STATE) {
            response.extend([PROXY_STATE, (value.len() + ATTRIBUTE_HEADER_LENGTH) as u8]);
            response.extend(value);
        }
        let [high, low] = (response.len() as u16).to_be_bytes();
        response[..AUTHENTICATOR.start].copy_from_slice(&[ACCOUNTING_RESPONSE, self.identifier(), high, low]);
        let authenticator = compute_authenticator(&response, &self.0[AUTHENTICATOR], secret);
        response[AUTHENTICATOR].copy_from_slice(&authenticator);
        response
    }
}

pub(super) fn is_response_or_authentication(payload: &[u8]) -> bool {
    matches!(
        payload.first(),
        Some(&(ACCESS_REQUEST | ACCESS_ACCEPT | ACCESS_REJECT | ACCOUNTING_RESPONSE | ACCESS_CHALLENGE))
    )
}

pub(super) fn measure_packet(bytes: &[u8]) -> Framing {
    let Some(&[code, _, high, low]) = bytes.first_chunk() else { return Framing::Incomplete };
    let length = usize::from(u16::from_be_bytes([high, low]));
    let is_known = is_response_or_authentication(bytes) || matches!(code, ACCOUNTING_REQUEST | STATUS_SERVER);
    if is_known && (AUTHENTICATOR.end..=MAX_PACKET_LENGTH).contains(&length) {
        Framing::Length(length)
    } else {
        Framing::Invalid
    }
}

fn compute_authenticator(packet: &[u8], request_authenticator: &[u8], secret: &[u8]) -> [u8; 16] {
    let parts = [&packet[..AUTHENTICATOR.start], request_authenticator, &packet[AUTHENTICATOR.end..], secret];
    parts.iter().fold(Md5::new(), Digest::chain_update).finalize().into()
}

/// Bytes that are not UTF-8 become `\xNN`, so that two names never become one.
#[inline(always)]
pub(crate) fn parse_text(mut value: &[u8]) -> Option<CompactString> {
    while let [rest @ .., 0] = value {
        value = rest;
    }
    match crate::text::decode_ascii(value) {
        Some("") => None,
        Some(text) => Some(text.into()),
        None => Some(escape_text(value)),
    }
}

#[cold]
fn escape_text(value: &[u8]) -> CompactString {
    let mut text = CompactString::default();
    for chunk in value.utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

pub(super) fn parse_integer(value: &[u8]) -> Option<u32> {
    value.try_into().ok().map(u32::from_be_bytes)
}

pub(super) fn parse_ipv4(value: &[u8]) -> Option<Ipv4Addr> {
    parse_integer(value).map(Ipv4Addr::from_bits)
}

pub(super) fn parse_ipv6(value: &[u8]) -> Option<IpAddr> {
    <[u8; 16]>::try_from(value).ok().map(IpAddr::from)
}
