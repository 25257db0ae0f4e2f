//! Opens an interface: loads the XDP program, attaches it, and gives it the sockets of the queues.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use aya::Ebpf;
use aya::maps::{Map, XskMap};
use aya::util::KernelVersion;
use serde::{Deserialize, Serialize};

use super::admission::{CounterTable, ReleaseReporter};
use super::control::XdpControl;
use super::layout::Layout;
use super::link;
use super::queue::QueueSet;
use super::ring::{DriverWakeup, XdpRing};
use super::shunt::MAX_SHUNTED_FLOWS;
use super::socket::ZeroCopy;
use crate::error::{Context, Error};
use crate::host::Interface;
use crate::live::config::{Config, XdpMode};
use crate::live::nic::Nic;
use crate::live::port::{AssignedRings, Port};
use crate::live::program::{self, LOAD_ACTION, ProgramConfig};

/// The first kernel whose generic mode locks the pool, so that a queue can have several sockets.
const GENERIC_POOL_LOCK_VERSION: KernelVersion = KernelVersion::new(6, 15, 0);

pub(super) const ATTACH_ACTION: &str = "attach the XDP program to";

/// How an interface is set up. A successor adopts it together with the sockets.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::live) struct XdpSetup {
    pub(super) layout: Layout,
    /// Until the sockets are bound, the fastest mode that is still possible.
    pub(super) mode: XdpMode,
    pub(super) bulk_socket_count: u32,
    pub(super) has_signalling_socket: bool,
    has_huge_pages: bool,
}

/// The program for one interface, and its maps.
pub(super) struct LoadedProgram {
    ebpf: Ebpf,
    pub descriptor: OwnedFd,
}

impl XdpSetup {
    fn new(layout: Layout, mode: XdpMode, config: &Config) -> Self {
        let is_generic = mode == XdpMode::Generic;
        let can_share_pool =
            !is_generic || KernelVersion::current().is_ok_and(|version| version >= GENERIC_POOL_LOCK_VERSION);
        Self {
            layout: Layout { buffer_limits: layout.buffer_limits.filter(|_| !is_generic), ..layout },
            mode,
            bulk_socket_count: if is_generic { 1 } else { config.worker_count as u32 },
            has_signalling_socket: can_share_pool && !config.signalling.is_empty(),
            has_huge_pages: false,
        }
    }

    /// Returns the ring size of each socket of a queue.
    pub(super) fn list_ring_sizes(&self) -> Vec<u32> {
        let bulk_sizes = (0..self.bulk_socket_count).map(|_| self.layout.bulk_ring_size);
        bulk_sizes.chain(self.has_signalling_socket.then_some(self.layout.signalling_ring_size)).collect()
    }

    fn build_program_config<'a>(&self, config: &'a Config) -> ProgramConfig<'a> {
        ProgramConfig {
            queue_count: self.layout.queue_count,
            bulk_socket_count: self.bulk_socket_count,
            signalling: self.has_signalling_socket.then_some(&config.signalling),
            mirror_ports: &config.mirror_ports,
            max_shunted_flows: if config.shunt { MAX_SHUNTED_FLOWS } else { 0 },
            buffer_limits: self.layout.buffer_limits,
        }
    }

    pub(super) fn load_program(&self, name: &str, config: &Config) -> Result<LoadedProgram, Error> {
        let load = || {
            let mut ebpf = program::create_maps(name, &self.build_program_config(config))?;
            let descriptor = program::load_xdp(&mut ebpf, name)?.fd().context(LOAD_ACTION, name)?;
            let descriptor = descriptor.as_fd().try_clone_to_owned().context(LOAD_ACTION, name)?;
            Ok(LoadedProgram { ebpf, descriptor })
        };
        load().map_err(program::detect_locked_memory_error)
    }

    /// Binds every queue's sockets, and lowers the mode if the driver does not support zero-copy.
    pub(super) fn open_queues(&mut self, interface: &Interface, config: &Config) -> Result<QueueSet, Error> {
        let zero_copy = match (self.mode, config.xdp_mode) {
            (XdpMode::ZeroCopy, Some(_)) => ZeroCopy::Required,
            (XdpMode::ZeroCopy, None) => ZeroCopy::Preferred,
            _ => ZeroCopy::Disabled,
        };
        let (queues, features) = QueueSet::open(interface, &self.layout, &self.list_ring_sizes(), zero_copy)?;
        if self.mode == XdpMode::ZeroCopy && !features.is_zero_copy {
            self.mode = XdpMode::Native;
        }
        self.has_huge_pages = features.has_huge_pages;
        Ok(queues)
    }

    fn describe(&self, config: &Config) -> String {
        format!(
            "XDP, {}, {} queue{}{}{}",
            match self.mode {
                XdpMode::ZeroCopy => "native mode, zero-copy",
                XdpMode::Native => "native mode, copying",
                XdpMode::Generic => "generic mode, copying",
            },
            self.layout.queue_count,
            if self.layout.queue_count == 1 { "" } else { "s" },
            if self.has_huge_pages { ", huge pages" } else { "" },
            if config.shunt { ", shunting" } else { "" },
        )
    }
}

pub(in crate::live) fn validate(interface: &Interface, config: &Config) -> Result<(), Error> {
    let name = interface.name.clone();
    if !interface.is_ethernet() {
        return Err(Error::NotEthernet(name));
    }
    if let Some(reason) = interface.find_host_use()?.filter(|_| !config.force) {
        return Err(Error::HostTraffic { name, reason });
    }
    match (interface.xdp_program, config.queue_count, interface.read_queue_count()) {
        (Some(program), ..) => Err(Error::ProgramAttached { name, program }),
        (_, Some(requested_count), queue_count) if requested_count > queue_count => {
            Err(Error::NoSuchQueue { name, queue_count, requested_queue: requested_count - 1 })
        }
        _ => Ok(()),
    }
}

/// Loads the programs of all interfaces as capture would, and unloads them without attaching any.
pub fn try_loading_programs(config: &Config) -> Result<(), Error> {
    let load = |name: &String| {
        let layout = Layout::for_interface(&Interface::find_by_name(name)?, config);
        XdpSetup::new(layout, XdpMode::Native, config).load_program(name, config)
    };
    config.interfaces.iter().map(load).collect::<Result<Vec<_>, _>>().map(drop)
}

pub(in crate::live) fn open_ports(config: &Config) -> Result<Vec<Port>, Error> {
    config.interfaces.iter().map(|name| open_port(&Interface::find_enabled(name)?, config)).collect()
}

fn open_port(interface: &Interface, config: &Config) -> Result<Port, Error> {
    let (mut setup, program, link) = attach_program(interface, config)?;
    let queues = setup.open_queues(interface, config)?;
    if !setup.has_signalling_socket && !config.signalling.is_empty() {
        tracing::warn!(
            "{} has no signalling ring in generic mode before Linux 6.15, so any dropped packet makes subscribers \
             unconfirmed; use --driver packet",
            interface.name
        );
    }
    let mut port = build_port(interface, config, setup, program, link, queues)?;
    port.control.exclude_startup_drops();
    Ok(port)
}

/// Attaches the program in the driver or, unless `config` requires another mode, falls back to generic mode.
fn attach_program(interface: &Interface, config: &Config) -> Result<(XdpSetup, LoadedProgram, OwnedFd), Error> {
    let (name, layout) = (&interface.name, Layout::for_interface(interface, config));
    let try_attach = |mode| {
        let setup = XdpSetup::new(layout, mode, config);
        let program = setup.load_program(name, config)?;
        let link = link::attach_program(program.descriptor.as_fd(), interface.index, mode == XdpMode::Generic);
        Ok(link.map(|link| (setup, program, link)))
    };
    if config.xdp_mode != Some(XdpMode::Generic) {
        let cause = match try_attach(config.xdp_mode.unwrap_or(XdpMode::ZeroCopy))? {
            Ok(attached) => return Ok(attached),
            Err(error) => error,
        };
        match cause.raw_os_error() {
            Some(libc::EPERM | libc::EBUSY) => return Err(cause).context(ATTACH_ACTION, name),
            _ if config.xdp_mode.is_some() => {
                return Err(Error::UnsupportedMode { name: name.clone(), mode: "native", cause });
            }
            _ => tracing::warn!(
                "the driver of {name} rejected XDP ({cause}), so the slow generic mode is used; see `tapline doctor -i {name}`"
            ),
        }
    }
    try_attach(XdpMode::Generic)?.context(ATTACH_ACTION, name)
}

/// Stores the sockets in the program's map, and assigns their rings to the workers.
pub(super) fn build_port(
    interface: &Interface,
    config: &Config,
    setup: XdpSetup,
    LoadedProgram { mut ebpf, descriptor }: LoadedProgram,
    link: OwnedFd,
    queues: QueueSet,
) -> Result<Port, Error> {
    let (name, queues, program_config) = (&interface.name, Arc::new(queues), setup.build_program_config(config));
    let nic = Nic::open(name, interface.kind.is_none() && setup.mode != XdpMode::Generic)?;
    let counter_table = match program::take_map(&mut ebpf, "BUFFER_COUNTERS") {
        Map::Array(map) if setup.layout.buffer_limits.is_some() => {
            Some(Arc::new(CounterTable::new(&map, program_config.count_slots()).context(LOAD_ACTION, name)?))
        }
        _ => None,
    };
    let mut socket_map = XskMap::try_from(program::take_map(&mut ebpf, "SOCKETS")).context(LOAD_ACTION, name)?;
    let (mut bulk_rings, mut signalling_rings) = (AssignedRings::new(), AssignedRings::new());
    for (queue_index, queue) in (0..).zip(&queues.queues) {
        for (slot, socket) in (0..).zip(&queue.sockets) {
            let socket_index = program_config.compute_socket_index(queue_index, slot);
            socket_map.set(socket_index, socket.descriptor.as_raw_fd(), 0).context(LOAD_ACTION, name)?;
            let mut ring = Box::new(XdpRing::new(Arc::clone(&queues), queue_index as usize, slot as usize));
            if slot == setup.bulk_socket_count {
                signalling_rings.push((queue_index as usize % config.worker_count, ring));
                continue;
            }
            // One worker wakes each queue's driver: the one that gets its packets under symmetric RSS.
            if slot == queue_index % setup.bulk_socket_count {
                if config.busy_poll {
                    ring.enable_busy_poll(config.burst_size).context("busy-poll", name)?;
                } else if setup.mode == XdpMode::ZeroCopy {
                    ring.wakeup = DriverWakeup::Periodic;
                }
            }
            let total_index = program_config.compute_socket_index(queue_index, setup.bulk_socket_count);
            ring.release_reporter =
                counter_table.clone().map(|table| ReleaseReporter { table, socket_index, total_index });
            bulk_rings.push((bulk_rings.len() % config.worker_count, ring));
        }
    }
    let program_drops = program::take_map(&mut ebpf, "DROP_COUNTS").try_into().context(LOAD_ACTION, name)?;
    let shunt_table = match program::take_map(&mut ebpf, "SHUNTED_FLOWS") {
        Map::LruHashMap(table) if config.shunt => Some(table),
        _ => None,
    };
    let control = Box::new(XdpControl::new(setup, descriptor, link, nic, queues, program_drops));
    Ok(Port {
        name: name.clone(),
        description: setup.describe(config),
        control,
        bulk_rings,
        signalling_rings,
        shunt_table,
    })
}
