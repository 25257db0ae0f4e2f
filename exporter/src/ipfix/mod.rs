//! Exports `flow` records to an IPFIX collector (RFC 7011), as one data record for each direction.

mod collector;
mod encoder;
mod message;
mod session;
mod sink;
mod template;

pub use collector::Collector;
pub use sink::IpfixConfig;
