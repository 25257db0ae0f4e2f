//! DHCPv4 (RFC 2131) and DHCPv6 (RFC 8415).

use std::net::{Ipv4Addr, Ipv6Addr};

use super::prefix_length;

pub const V4_SERVER_PORT: u16 = 67;
pub const V6_SERVER_PORT: u16 = 547;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum V4Type {
    Offer = 2,
    Request = 3,
    Decline = 4,
    Ack = 5,
    Release = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum V6Type {
    Advertise = 2,
    Request = 3,
    Renew = 5,
    Reply = 7,
    Release = 8,
    Decline = 9,
}

/// A client, its line and its addresses. An empty id and an unspecified address are left out of messages.
#[derive(Clone, Debug)]
pub struct Lease {
    pub mac: [u8; 6],
    pub circuit_id: String,
    pub remote_id: String,
    pub relay: Ipv4Addr,
    pub server: Ipv4Addr,
    pub address: Ipv4Addr,
    pub ipv6_address: Ipv6Addr,
    /// With its length.
    pub prefix: (Ipv6Addr, u8),
    pub lifetime_seconds: u32,
}

fn encode_v4_option(code: u8, value: &[u8]) -> Vec<u8> {
    if value.is_empty() { Vec::new() } else { [&[code], &prefix_length(1, value)[..]].concat() }
}

/// Returns nothing for an empty `value`.
pub fn encode_v6_option(code: u16, value: &[u8]) -> Vec<u8> {
    if value.is_empty() { Vec::new() } else { [&code.to_be_bytes(), &prefix_length(2, value)[..]].concat() }
}

impl Lease {
    /// Returns a lease of one hour without a relay or IPv6, for a MAC address that ends with `client_number`.
    pub fn new(client_number: u32, address: Ipv4Addr) -> Self {
        let [a, b, c, d] = client_number.to_be_bytes();
        Self {
            mac: [2, 1, a, b, c, d],
            circuit_id: String::new(),
            remote_id: String::new(),
            relay: Ipv4Addr::UNSPECIFIED,
            server: Ipv4Addr::new(192, 0, 2, 67),
            address,
            ipv6_address: Ipv6Addr::UNSPECIFIED,
            prefix: (Ipv6Addr::UNSPECIFIED, 0),
            lifetime_seconds: 3600,
        }
    }

    pub fn encode_v4(&self, message_type: V4Type, transaction_id: u32) -> Vec<u8> {
        let is_reply = matches!(message_type, V4Type::Offer | V4Type::Ack);
        let address_if = |is_present: bool| if is_present { self.address.octets() } else { [0; 4] };
        let mut message = vec![1 + u8::from(is_reply), 1, 6, u8::from(!self.relay.is_unspecified())];
        message.extend([transaction_id.to_be_bytes(), [0; 4]].as_flattened());
        message.extend([address_if(message_type == V4Type::Release), address_if(is_reply), [0; 4]].as_flattened());
        message.extend(self.relay.octets().into_iter().chain(self.mac));
        message.resize(236, 0);
        message.extend([99, 130, 83, 99]);
        message.extend(encode_v4_option(53, &[message_type as u8]));
        message.extend(encode_v4_option(54, &self.server.octets()));
        match message_type {
            V4Type::Offer | V4Type::Ack => message.extend(encode_v4_option(51, &self.lifetime_seconds.to_be_bytes())),
            V4Type::Request | V4Type::Decline => message.extend(encode_v4_option(50, &self.address.octets())),
            V4Type::Release => {}
        }
        let line = [encode_v4_option(1, self.circuit_id.as_bytes()), encode_v4_option(2, self.remote_id.as_bytes())];
        message.extend(encode_v4_option(82, &line.concat()));
        message.push(255);
        message
    }

    /// Returns the message as it is on the client's link.
    pub fn encode_v6(&self, message_type: V6Type, transaction_id: u32) -> Vec<u8> {
        let lifetimes = [self.lifetime_seconds.to_be_bytes(); 2].concat();
        let encode_association = |code, lease: Vec<u8>| encode_v6_option(code, &[&[0; 12], &lease[..]].concat());
        let mut message = (u32::from(message_type as u8) << 24 | transaction_id & 0xff_ffff).to_be_bytes().to_vec();
        message.extend(encode_v6_option(1, &[&[0, 3, 0, 1], &self.mac[..]].concat()));
        message.extend(encode_v6_option(2, &[0, 3, 0, 1, 2, 0, 0, 0, 0, 2]));
        if !self.ipv6_address.is_unspecified() {
            let address = [&self.ipv6_address.octets(), &lifetimes[..]].concat();
            message.extend(encode_association(3, encode_v6_option(5, &address)));
        }
        if let (prefix, length @ 1..) = self.prefix {
            let prefix = [&lifetimes[..], &[length], &prefix.octets()].concat();
            message.extend(encode_association(25, encode_v6_option(26, &prefix)));
        }
        message
    }

    /// Returns the message as it is between relay and server. The server returns the interface id alone.
    pub fn encode_relayed_v6(&self, message_type: V6Type, transaction_id: u32, link_address: Ipv6Addr) -> Vec<u8> {
        const BROADBAND_FORUM: [u8; 4] = 3561u32.to_be_bytes();
        let is_reply = matches!(message_type, V6Type::Advertise | V6Type::Reply);
        let peer_address = tapline_net::convert_mac_to_link_local(self.mac);
        let mut message = [&[12 + u8::from(is_reply), 0][..], &link_address.octets(), &peer_address.octets()].concat();
        message.extend(encode_v6_option(18, self.circuit_id.as_bytes()));
        if !is_reply && !self.remote_id.is_empty() {
            message.extend(encode_v6_option(37, &[&BROADBAND_FORUM, self.remote_id.as_bytes()].concat()));
        }
        message.extend(encode_v6_option(9, &self.encode_v6(message_type, transaction_id)));
        message
    }
}
