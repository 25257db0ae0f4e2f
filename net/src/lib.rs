//! Packet and address types that several crates share.

#![deny(unsafe_code)]

pub mod cache;
mod counters;
mod endpoint;
mod five_tuple;
mod frame;
mod mac;
mod mirror;
mod signalling;
mod tunnel;

pub use counters::{CounterArray, CounterKey};
pub use endpoint::{Endpoint, Endpoints, Side};
pub use five_tuple::FiveTuple;
pub use frame::{Frame, LINKTYPE_ETHERNET};
pub use mac::{convert_link_local_to_mac, convert_mac_to_link_local};
pub use mirror::{MirrorFormat, MirrorPort, MirrorPortError};
pub use signalling::{Datagram, PortSet, SignallingPort, Transport};
pub use tunnel::{TunnelHeader, TunnelKind, TunnelStacks, digest_pppoe_session};
