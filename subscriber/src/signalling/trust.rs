//! Refuses signalling that a subscriber could have sent, or that is from a network not known to send any.

use std::net::IpAddr;

use foldhash::HashSet;
use tapline_net::{Datagram, Endpoint};
use tapline_record::Timestamp;

use crate::assignment::is_private;
use crate::{Outcome, Subscribers, Trust};

const MAX_UNTRUSTED_SENDERS: usize = 16;
const MAX_KNOWN_SENDERS: usize = 1 << 20;

/// Yields the sender of each tunnel around a message, then its own.
fn list_senders(message: &Datagram) -> impl Iterator<Item = Endpoint> {
    message.tunnels.iter().map(|header| header.from).chain([message.from])
}

pub(super) struct SenderValidator {
    subscribers: Subscribers,
    /// Addresses that sent accepted signalling while no subscriber had them.
    known_senders: HashSet<IpAddr>,
    /// Some of `known_senders`, by their low bits, so that most messages need no insertion.
    recent_senders: [Option<IpAddr>; 256],
    untrusted_senders: Vec<IpAddr>,
}

impl SenderValidator {
    pub fn new(subscribers: Subscribers) -> Self {
        Self {
            subscribers,
            known_senders: HashSet::default(),
            recent_senders: [None; _],
            untrusted_senders: Vec::new(),
        }
    }

    pub fn is_known_sender(&self, sender: IpAddr) -> bool {
        self.known_senders.contains(&sender)
    }

    pub fn untrusted_senders(&self) -> &[IpAddr] {
        &self.untrusted_senders
    }

    pub fn check(&self, message: &Datagram, trust: &Trust, is_authenticated: bool) -> Result<(), Outcome> {
        let is_subscriber = |sender: Endpoint| self.is_subscriber_address(sender, message.time, trust);
        if message.is_in_access_link || (!is_authenticated && list_senders(message).any(is_subscriber)) {
            return Err(Outcome::FromSubscriber);
        }
        if trust.contains(message.from.ip) { Ok(()) } else { Err(Outcome::Untrusted) }
    }

    pub fn check_path(&self, message: &Datagram, trust: &Trust) -> Result<(), Outcome> {
        let is_tunnelled =
            message.tunnels.iter().any(|header| self.is_subscriber_address(header.from, message.time, trust));
        if message.is_in_access_link || is_tunnelled { Err(Outcome::FromSubscriber) } else { Ok(()) }
    }

    /// Checks the sender, and records it as known or as untrusted.
    pub fn validate(&mut self, message: &Datagram, trust: &Trust, is_authenticated: bool) -> Result<(), Outcome> {
        let result = self.check(message, trust, is_authenticated);
        match result {
            Ok(()) if self.known_senders.len() < MAX_KNOWN_SENDERS => {
                message.tunnels.iter().for_each(|header| self.add_known_sender(&header.from.ip));
                self.add_known_sender(&message.from.ip);
            }
            Err(Outcome::Untrusted)
                if self.untrusted_senders.len() < MAX_UNTRUSTED_SENDERS
                    && !self.untrusted_senders.contains(&message.from.ip) =>
            {
                self.untrusted_senders.push(message.from.ip)
            }
            _ => {}
        }
        result
    }

    #[inline]
    fn add_known_sender(&mut self, sender: &IpAddr) {
        let low_byte = match sender {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[15],
        };
        let recent = &mut self.recent_senders[usize::from(low_byte)];
        if recent.as_ref() != Some(sender) {
            *recent = Some(*sender);
            self.known_senders.insert(*sender);
        }
    }

    /// Whether a subscriber has `sender`, and not merely the same address in another address space.
    fn is_subscriber_address(&self, sender: Endpoint, time: Timestamp, trust: &Trust) -> bool {
        if !self.subscribers.may_have_binding(sender.ip) {
            return false;
        }
        let (host_length, subnet_length) = if sender.ip.is_ipv4() { (32, 24) } else { (128, 64) };
        self.subscribers.view().has_binding(&sender, time, |bound_length, session| {
            let trusted_length = trust.find_prefix_length(sender.ip).unwrap_or(0);
            let is_named_space = session.pool().name.is_address_space;
            // The operator has named the sender more exactly than the binding covers it.
            let is_listed = trusted_length == host_length || trusted_length > bound_length;
            let is_routed = is_private(sender.ip) && bound_length < host_length;
            let is_in_other_space = is_named_space && (is_routed || trusted_length >= subnet_length);
            let was_sender_first = (is_named_space || is_private(sender.ip)) && self.known_senders.contains(&sender.ip);
            !(is_listed || is_in_other_space || was_sender_first)
        })
    }
}
