//! Capture from network interfaces.
//!
//! [`open`] returns an [`RxRingSet`] for each worker and a [`Capture`] for the main thread. After [`Capture::detach`],
//! once the rings are drained, every packet that reached an interface has been delivered exactly once or is counted
//! in [`Capture::read_drops`].

mod capture;
mod clock;
mod config;
#[cfg(feature = "dpdk")]
mod dpdk;
mod drops;
mod nic;
mod nic_counters;
mod packet;
mod port;
mod program;
mod ring;
mod ring_group;
mod ring_set;
mod signalling;
mod takeover;
#[cfg(test)]
mod tests;
mod xdp;

pub use capture::{Capture, DETACH_DELAY, open, validate};
pub use config::{Config, Driver, XdpMode, is_virtual_device};
pub use drops::{DropCause, DropCounts};
pub use ring::MAX_BURST;
pub use ring_set::RxRingSet;
pub use signalling::{SignallingFilter, SignallingLoss, SignallingLossCause, SignallingPort, Transport};
pub use takeover::{CapturePosition, CaptureSetup, InheritedCapture};
pub use xdp::{Sender, Shunt, compute_locked_bytes, try_loading_programs};

pub use crate::error::Error;
