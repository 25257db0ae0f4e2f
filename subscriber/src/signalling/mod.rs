//! One parser for each signalling protocol, behind one trait.
//!
//! To add a protocol, implement [`SignallingProtocol`] in a directory of its own, declare the module, and add it to
//! [`create_protocols`].

mod access_line;
pub(crate) mod dhcp;
pub(crate) mod dhcpv6;
mod diameter;
mod dispatch;
mod exchange;
mod expiring_map;
mod gtp;
mod line;
mod link_roles;
mod mobile;
mod nat;
mod pfcp;
mod ports;
mod ppp;
mod protocol;
pub(crate) mod radius;
mod restart;
mod sbi;
mod survey;
mod tlv;
mod transport;
mod trust;
mod wire;

pub(crate) use dispatch::Dispatcher;
pub use line::parse_mac_address;
pub use nat::{IPFIX_PORT, NatPattern};
pub use ports::{ExtraPort, list_signalling_ports};
pub use ppp::{find_dhcpv6_message, redact_ppp_message};
use protocol::SignallingProtocol;
pub use radius::ServerResponse;
pub use sbi::is_service_request;
pub use survey::{ObservedSignalling, Survey};

fn create_protocols() -> Vec<Box<dyn SignallingProtocol>> {
    vec![
        // One protocol on each line.
        Box::new(radius::Radius::default()),
        Box::new(gtp::Gtp::default()),
        Box::new(nat::Nat::default()),
        Box::new(pfcp::Pfcp::default()),
        Box::new(diameter::Diameter::default()),
        Box::new(dhcp::Dhcp),
        Box::new(dhcpv6::Dhcpv6::default()),
        Box::new(ppp::Ppp::default()),
    ]
}
