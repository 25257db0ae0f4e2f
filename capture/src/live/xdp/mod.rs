//! AF_XDP: each queue of an interface has one buffer pool, a bulk socket for each worker, and a signalling socket.
//!
//! In generic mode a queue has one bulk socket, whose worker hands packets off. Several CPUs can then feed a queue at
//! once, and before Linux 6.15 the kernel locks only the socket, so sockets that share a pool would corrupt it.

mod admission;
mod control;
mod descriptor_ring;
mod layout;
mod link;
mod port;
mod queue;
mod ring;
mod sender;
mod shunt;
mod socket;
mod takeover;

pub use layout::compute_locked_bytes;
pub use port::try_loading_programs;
pub(super) use port::{XdpSetup, open_ports, validate};
pub use sender::Sender;
pub use shunt::Shunt;
pub(super) use takeover::{UnboundPort, inherit_port};
