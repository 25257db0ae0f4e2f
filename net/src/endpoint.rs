//! The endpoints of a connection or datagram.

use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

/// One end of a connection. As a direction, it names the sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    #[default]
    Client = 0,
    Server = 1,
}

impl Not for Side {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// An address, and its port where the protocol has ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub ip: IpAddr,
    pub port: Option<u16>,
}

/// Both ends of a connection, from the innermost IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub client: Endpoint,
    pub server: Endpoint,
    /// The IP protocol number.
    pub protocol: u8,
}
