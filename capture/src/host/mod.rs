//! Queries about this host's interfaces and CPUs.

mod cpus;
pub mod descriptors;
pub mod ethtool;
mod interface;
pub mod limits;
mod netlink;
pub(crate) mod sys;
mod usage;

pub use cpus::{CpuRanking, parse_cpu_list};
pub use interface::Interface;
pub use netlink::XdpFeatures;
