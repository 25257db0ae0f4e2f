//! The flags for the interfaces to capture on, and for the workers' CPUs.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use ipnet::IpNet;
use tapline_capture::host::{CpuRanking, parse_cpu_list};
use tapline_capture::live::{self, Config, MAX_BURST, SignallingFilter};

#[derive(Args, Clone)]
#[command(next_help_heading = "Capture")]
pub struct SourceArgs {
    /// An interface to capture on; repeat it for a tap with a port for each direction.
    /// For DPDK, a PCI address or a virtual device with its arguments
    #[arg(short, long = "interface", value_name = "IFACE", required = true)]
    pub interface: Vec<String>,

    /// How packets are read
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    driver: Driver,

    /// Require one XDP mode [default: the fastest that the NIC has]
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true)]
    xdp_mode: Option<XdpMode>,

    /// Packets that can wait in each ring, a power of two [default: 2048 to 16384, by driver and queues]
    #[arg(long, value_name = "PACKETS", value_parser = parse_ring_size)]
    ring_size: Option<u32>,

    /// Packets that a worker takes at once
    #[arg(long, value_name = "PACKETS", default_value_t = 64, value_parser = value_parser!(u16).range(1..=MAX_BURST as i64))]
    burst: u16,

    /// Receive queues to read on each interface [default: all under XDP, one for each worker under DPDK]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    queues: Option<u32>,

    /// Keep the workers spinning, and under XDP let them run the NIC's driver
    #[arg(long)]
    busy_poll: bool,

    /// Let XDP pass on only the headers of large TLS and QUIC flows; the records are the same
    #[arg(long)]
    shunt: bool,

    /// Use XDP even on an interface that carries this host's own traffic, which the host then loses
    #[arg(long)]
    force: bool,

    /// Arguments for DPDK's environment, such as '--socket-mem 1024,1024'
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    eal: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Driver {
    /// AF_XDP: takes the interface's packets away from the kernel
    #[default]
    Xdp,
    /// AF_PACKET: slower, but safe on any interface
    Packet,
    /// DPDK, in a build with that feature
    Dpdk,
}

#[derive(Clone, Copy, ValueEnum)]
enum XdpMode {
    /// The NIC writes into the workers' memory
    ZeroCopy,
    /// The driver runs the program and copies
    Native,
    /// The kernel's stack runs the program; works on any NIC
    Generic,
}

fn parse_ring_size(text: &str) -> Result<u32, &'static str> {
    let is_valid = |size: &u32| size.is_power_of_two() && (64..=1 << 18).contains(size);
    text.parse().ok().filter(is_valid).ok_or("expected a power of two from 64 to 262144")
}

impl SourceArgs {
    /// Returns the given flags that apply only to another driver.
    pub fn list_ignored_flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--xdp-mode", self.xdp_mode.is_some() && self.driver != Driver::Xdp),
            ("--shunt", self.shunt && self.driver != Driver::Xdp),
            ("--queues", self.queues.is_some() && self.driver == Driver::Packet),
            ("--eal", !self.eal.is_empty() && self.driver != Driver::Dpdk),
        ];
        flags.into_iter().filter_map(|(flag, is_ignored)| is_ignored.then_some(flag))
    }

    pub fn build_config(&self, worker_count: usize, trusted_networks: &[IpNet]) -> Config {
        Config {
            interfaces: self.interface.clone(),
            driver: match self.driver {
                Driver::Xdp => live::Driver::Xdp,
                Driver::Packet => live::Driver::Packet,
                Driver::Dpdk => live::Driver::Dpdk,
            },
            worker_count,
            ring_size: self.ring_size,
            burst_size: self.burst.into(),
            queue_count: self.queues,
            xdp_mode: self.xdp_mode.map(|mode| match mode {
                XdpMode::ZeroCopy => live::XdpMode::ZeroCopy,
                XdpMode::Native => live::XdpMode::Native,
                XdpMode::Generic => live::XdpMode::Generic,
            }),
            busy_poll: self.busy_poll,
            force: self.force,
            shunt: self.shunt,
            mirror_ports: Vec::new(),
            signalling: SignallingFilter { ports: Vec::new(), trusted_networks: trusted_networks.into() },
            eal_arguments: self.eal.iter().flat_map(|value| value.split_whitespace()).map(String::from).collect(),
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Workers")]
pub struct CpuArgs {
    /// Worker threads [default: one for each of --cpus, else the cores near the NIC less one, at most 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,

    /// The CPUs to pin the workers to, such as 2-5,8 [default: whole cores on the NIC's NUMA node]
    #[arg(long, value_name = "LIST", value_parser = CpuList::parse)]
    pub cpus: Option<CpuList>,
}

#[derive(Clone)]
pub struct CpuList(pub Vec<usize>);

impl CpuList {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        parse_cpu_list(text).map(Self).ok_or("expected a list such as 2-5,8")
    }
}

impl CpuArgs {
    /// Returns the CPU of each worker. Workers share CPUs if there are more workers than CPUs.
    pub fn assign_cpus(&self, interfaces: &[String]) -> Result<Vec<usize>> {
        let host = CpuRanking::for_interfaces(interfaces);
        let (cpus, default_count) =
            self.cpus.as_ref().map_or((&host.ranked, host.default_worker_count), |list| (&list.0, list.0.len()));
        if let Some(cpu) = cpus.iter().find(|cpu| !host.ranked.contains(cpu)) {
            bail!("CPU {cpu} is not one that this process may use; see `taskset -cp $$` and change --cpus");
        }
        Ok(cpus.iter().copied().cycle().take(self.workers.map_or(default_count, usize::from)).collect())
    }
}
