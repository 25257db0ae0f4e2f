//! Signalling as the packet path sees it: the ports that carry it, and the payload of one packet.

use std::fmt;

use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

use crate::{Endpoint, FiveTuple, TunnelHeader};

/// What carries a signalling message. The value is its IP protocol number, or that of Ethernet for PPPoE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(u8)]
pub enum Transport {
    Tcp = 6,
    #[default]
    Udp = 17,
    Sctp = 132,
    /// A request that an HTTP parser extracted from TCP: its path, a newline and its body. No packet has this value.
    Http = 80,
    /// An L2TP message over UDP, which the decoder has selected and redacted.
    L2tp = 115,
    /// A PPPoE packet, likewise. Its MAC addresses are given as link-local addresses.
    Pppoe = 143,
}

impl Transport {
    pub const ALL: [Self; 5] = [Self::Tcp, Self::Udp, Self::Sctp, Self::L2tp, Self::Pppoe];

    #[inline]
    pub fn from_protocol(protocol: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&transport| transport as u8 == protocol)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
            Self::Http => "HTTP",
            Self::L2tp => "L2TP",
            Self::Pppoe => "PPPoE",
        })
    }
}

/// A port on which a signalling server listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignallingPort {
    pub transport: Transport,
    pub port: u16,
}

/// The set of signalling ports, which every packet is tested against.
#[derive(Clone)]
pub struct PortSet {
    ports: Vec<SignallingPort>,
    /// By the low bits of a port, whether it may be in the set. Most packets need no more than this.
    filter: Box<[bool; Self::FILTER_SIZE]>,
}

impl PortSet {
    const FILTER_SIZE: usize = 2048;

    pub fn iter(&self) -> impl Iterator<Item = SignallingPort> {
        self.ports.iter().copied()
    }

    /// Whether either port of `tuple` is in the set.
    #[inline(always)]
    pub fn matches(&self, tuple: &FiveTuple) -> bool {
        let [source, destination] = tuple.ports.map(|port| self.filter[usize::from(port) % Self::FILTER_SIZE]);
        (source | destination) && self.contains_either(tuple)
    }

    #[inline(never)]
    fn contains_either(&self, tuple: &FiveTuple) -> bool {
        self.ports.iter().any(|entry| entry.transport as u8 == tuple.protocol && tuple.ports.contains(&entry.port))
    }
}

impl FromIterator<SignallingPort> for PortSet {
    fn from_iter<I: IntoIterator<Item = SignallingPort>>(ports: I) -> Self {
        let mut set = Self { ports: Vec::new(), filter: Box::new([false; Self::FILTER_SIZE]) };
        for entry in ports {
            set.filter[usize::from(entry.port) % Self::FILTER_SIZE] = true;
            if !set.ports.contains(&entry) {
                set.ports.push(entry);
            }
        }
        set
    }
}

/// The transport payload of one packet that may be signalling: a UDP datagram, a TCP segment or SCTP chunks.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub time: Timestamp,
    pub from: Endpoint,
    pub to: Endpoint,
    pub transport: Transport,
    /// For TCP, the sequence number of the payload's first byte.
    pub sequence: u32,
    /// The tunnels around it, outermost first.
    pub tunnels: &'a [TunnelHeader],
    /// Whether it was inside PPPoE, L2TP, CAPWAP or GTP-U, where only subscribers send.
    pub is_in_access_link: bool,
    pub payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// Returns a UDP datagram outside any tunnel.
    pub fn new(time: Timestamp, from: Endpoint, to: Endpoint, payload: &'a [u8]) -> Self {
        Self { time, from, to, transport: Transport::Udp, sequence: 0, tunnels: &[], is_in_access_link: false, payload }
    }

    /// Returns a copy that borrows other tunnels and another payload.
    pub fn with_content<'b>(&self, tunnels: &'b [TunnelHeader], payload: &'b [u8]) -> Datagram<'b> {
        let Self { time, from, to, transport, sequence, is_in_access_link, .. } = *self;
        Datagram { time, from, to, transport, sequence, tunnels, is_in_access_link, payload }
    }
}
