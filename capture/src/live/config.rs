//! The settings of live capture.

use serde::{Deserialize, Serialize};
use tapline_net::MirrorPort;

use super::signalling::SignallingFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    /// AF_XDP, which diverts packets from the kernel's stack.
    #[default]
    Xdp,
    /// AF_PACKET, which copies them.
    Packet,
    Dpdk,
}

impl Driver {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Xdp => "xdp",
            Self::Packet => "packet",
            Self::Dpdk => "dpdk",
        }
    }
}

/// Where the XDP program runs and how packets reach their socket, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum XdpMode {
    ZeroCopy,
    Native,
    Generic,
}

impl XdpMode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::ZeroCopy => "zero-copy",
            Self::Native => "native",
            Self::Generic => "generic",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// Names of interfaces or, for DPDK, PCI addresses or virtual devices with their arguments.
    pub interfaces: Vec<String>,
    pub driver: Driver,
    pub worker_count: usize,
    /// The capacity of each bulk ring in packets, a power of two.
    pub ring_size: Option<u32>,
    /// The maximum number of bulk frames in a burst, up to [`MAX_BURST`](super::MAX_BURST).
    pub burst_size: usize,
    /// The number of queues to read on each interface.
    pub queue_count: Option<u32>,
    /// The required mode. By default the fastest supported mode is selected.
    pub xdp_mode: Option<XdpMode>,
    /// Never sleep, and under XDP run the NIC's driver on the workers' threads.
    pub busy_poll: bool,
    /// Attach XDP even to an interface that the host uses.
    pub force: bool,
    /// Under XDP, give each worker a [`Shunt`](super::Shunt).
    pub shunt: bool,
    /// Arguments for DPDK's environment abstraction layer.
    pub eal_arguments: Vec<String>,
    /// The packets that get dedicated rings.
    pub signalling: SignallingFilter,
    /// Further UDP ports whose payload is a mirrored packet.
    pub mirror_ports: Vec<MirrorPort>,
}

impl Config {
    pub fn new(interfaces: Vec<String>, driver: Driver, worker_count: usize) -> Self {
        Self {
            interfaces,
            driver,
            worker_count,
            ring_size: None,
            burst_size: 64,
            queue_count: None,
            xdp_mode: None,
            busy_poll: false,
            force: false,
            shunt: false,
            eal_arguments: Vec::new(),
            signalling: SignallingFilter::default(),
            mirror_ports: Vec::new(),
        }
    }
}

/// Returns whether `name` is a DPDK virtual device, which is named after its driver, as in `net_pcap0,rx_pcap=FILE`.
pub fn is_virtual_device(name: &str) -> bool {
    ["net_", "eth_", "virtio_user"].iter().any(|prefix| name.starts_with(prefix))
}
