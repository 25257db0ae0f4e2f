//! Which senders are trusted, and how long sessions and records wait.

use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use ipnet::IpNet;

use crate::{ExtraPort, Naming, NatPattern};

#[derive(Clone)]
pub struct Settings {
    pub trust: Trust,
    /// If given, RADIUS requests must be signed with their sender's secret.
    pub secrets: Option<Secrets>,
    /// The timeout of a session that has no known Interim interval.
    pub age: Duration,
    /// How long records wait for signalling before they get their subscriber.
    pub attribution_delay: Duration,
    pub naming: Naming,
    pub extra_ports: Vec<ExtraPort>,
    /// The operator's patterns of port blocks in syslog messages.
    pub nat_patterns: Vec<NatPattern>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            trust: Trust::All,
            secrets: None,
            age: Duration::from_hours(24),
            attribution_delay: Duration::from_secs(6),
            naming: Naming::default(),
            extra_ports: Vec::new(),
            nat_patterns: Vec::new(),
        }
    }
}

/// The senders whose signalling is accepted from the traffic. A subscriber's never is.
#[derive(Clone, Debug)]
pub enum Trust {
    All,
    Networks(Vec<IpNet>),
}

impl Trust {
    #[inline]
    pub fn contains(&self, sender: IpAddr) -> bool {
        self.find_prefix_length(sender).is_some()
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Networks(networks) if networks.is_empty())
    }

    /// Returns the prefix length of the most specific trusted network that contains `sender`.
    #[inline]
    pub(crate) fn find_prefix_length(&self, sender: IpAddr) -> Option<u8> {
        match self {
            Self::All => Some(0),
            Self::Networks(networks) => {
                networks.iter().filter(|network| network.contains(&sender)).map(IpNet::prefix_len).max()
            }
        }
    }
}

/// RADIUS shared secrets by client network. It has no `Debug`, so that no secret can reach a log.
#[derive(Clone, Default)]
pub struct Secrets {
    by_network: HashMap<IpNet, Box<[u8]>>,
    /// The prefix lengths in use, longest first.
    prefix_lengths: Vec<u8>,
}

impl Secrets {
    /// Returns false, and changes nothing, if `network` already has another secret.
    pub fn insert(&mut self, network: IpNet, secret: &[u8]) -> bool {
        if let Err(index) = self.prefix_lengths.binary_search_by(|length| network.prefix_len().cmp(length)) {
            self.prefix_lengths.insert(index, network.prefix_len());
        }
        **self.by_network.entry(network.trunc()).or_insert_with(|| secret.into()) == *secret
    }

    pub(crate) fn find_secret(&self, client: IpAddr) -> Option<&[u8]> {
        let find_by_length = |&length: &u8| self.by_network.get(&IpNet::new(client, length).ok()?.trunc());
        self.prefix_lengths.iter().find_map(find_by_length).map(|secret| &**secret)
    }
}
