//! Packet sources: AF_XDP, AF_PACKET, DPDK and capture files, behind one [`Source`] trait.

mod error;
pub mod file;
pub mod host;
pub mod live;
mod source;

pub use source::{Burst, Frame, Source};
