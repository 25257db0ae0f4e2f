//! Loads and configures the program of `ebpf/program`, whose entry points, maps and globals are referred to by name.

use std::io::ErrorKind;

use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapError};
use aya::programs::{Program, ProgramError, SocketFilter, Xdp};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tapline_ebpf::mirror_format;
use tapline_net::{MirrorFormat, MirrorPort};

use super::signalling::SignallingFilter;
use crate::error::{Context, Error};
use crate::host::limits;

pub(super) const LOAD_ACTION: &str = "load the XDP program for";

/// The number of lines, from the end of the verifier's log, that an error message quotes.
const QUOTED_LOG_LINES: usize = 6;

pub(super) struct ProgramConfig<'a> {
    pub queue_count: u32,
    /// The number of bulk sockets on each queue.
    pub bulk_socket_count: u32,
    /// Present if each queue also has a signalling socket.
    pub signalling: Option<&'a SignallingFilter>,
    pub mirror_ports: &'a [MirrorPort],
    /// The capacity of the table of shunted flows, or zero to disable shunting.
    pub max_shunted_flows: u32,
    pub buffer_limits: Option<BufferLimits>,
}

/// Limits on the buffers that bulk packets may occupy.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct BufferLimits {
    pub per_queue: u32,
    pub per_socket: u32,
    /// A lower bound on the packet bytes that one buffer holds.
    pub buffer_capacity: u32,
}

impl ProgramConfig<'_> {
    /// Returns the index in the map `SOCKETS` of a queue's `slot`: a worker's index, or `bulk_socket_count` for the
    /// signalling socket.
    pub fn compute_socket_index(&self, queue: u32, slot: u32) -> u32 {
        queue * (self.bulk_socket_count + 1) + slot
    }

    pub fn count_slots(&self) -> u32 {
        self.compute_socket_index(self.queue_count, 0)
    }
}

/// Creates and fills the program's maps for the interface `name`.
pub(super) fn create_maps(name: &str, config: &ProgramConfig<'_>) -> Result<Ebpf, Error> {
    let limits = config.buffer_limits.unwrap_or_default();
    let globals = [
        ("BULK_SOCKET_COUNT", config.bulk_socket_count),
        ("HAS_SIGNALLING_SOCKET", config.signalling.is_some().into()),
        ("HAS_MIRROR_PORTS", (!config.mirror_ports.is_empty()).into()),
        ("IS_SHUNTING_ENABLED", (config.max_shunted_flows > 0).into()),
        ("QUEUE_BUFFER_LIMIT", limits.per_queue),
        ("SOCKET_BUFFER_LIMIT", limits.per_socket),
        ("BUFFER_CAPACITY", limits.buffer_capacity),
    ];
    let map_sizes = [
        ("SOCKETS", config.count_slots()),
        ("BUFFER_COUNTERS", config.count_slots()),
        ("MIRROR_PORTS", config.mirror_ports.len() as u32),
        ("SHUNTED_FLOWS", config.max_shunted_flows),
        ("TRUSTED_NETWORKS", config.signalling.map_or(0, |filter| filter.trusted_networks.len() as u32)),
    ];
    let mut loader = EbpfLoader::new();
    for (global, value) in &globals {
        loader.override_global(global, value, true);
    }
    for (map, size) in map_sizes {
        loader.map_max_entries(map, size.max(1));
    }
    let mut ebpf = loader.load(tapline_ebpf::get_object()).context(LOAD_ACTION, name)?;
    if let Some(filter) = config.signalling {
        store_filter(&mut ebpf, filter).context(LOAD_ACTION, name)?;
    }
    store_mirror_ports(&mut ebpf, config.mirror_ports).context(LOAD_ACTION, name)?;
    Ok(ebpf)
}

fn store_mirror_ports(ebpf: &mut Ebpf, ports: &[MirrorPort]) -> Result<(), MapError> {
    let mut formats = HashMap::try_from(get_map(ebpf, "MIRROR_PORTS"))?;
    // If a port is repeated, the decoder uses its first entry.
    ports.iter().rev().try_for_each(|mirror| {
        let format = match mirror.format {
            MirrorFormat::Juniper | MirrorFormat::Nokia => mirror_format::SHIM,
            MirrorFormat::HpErm => mirror_format::HP_ERM,
            MirrorFormat::Tzsp => mirror_format::TZSP,
        };
        formats.insert(&u32::from(mirror.port), &format, 0)
    })
}

fn store_filter(ebpf: &mut Ebpf, filter: &SignallingFilter) -> Result<(), MapError> {
    const IPV4_MAPPED_PREFIX_LENGTH: u8 = 96;
    let mut bitmap = Array::<_, u64>::try_from(get_map(ebpf, "SIGNALLING_PORTS"))?;
    for port in &filter.ports {
        let (index, mask) =
            tapline_ebpf::locate_port_bit(port.transport as u32, port.port).expect("every transport has ports");
        bitmap.set(index, &(bitmap.get(&index, 0)? | mask), 0)?;
    }
    let mut trie = LpmTrie::try_from(get_map(ebpf, "TRUSTED_NETWORKS"))?;
    filter.trusted_networks.iter().try_for_each(|network| {
        let (address, prefix_length) = match network {
            IpNet::V4(network) => {
                (network.network().to_ipv6_mapped(), IPV4_MAPPED_PREFIX_LENGTH + network.prefix_len())
            }
            IpNet::V6(network) => (network.network(), network.prefix_len()),
        };
        trie.insert(&Key::new(prefix_length.into(), address.octets()), &0u8, 0)
    })
}

fn get_map<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Map {
    ebpf.map_mut(name).expect("the object has this map")
}

pub(super) fn take_map(ebpf: &mut Ebpf, name: &str) -> Map {
    ebpf.take_map(name).expect("the object has this map")
}

fn get_entry_point<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Program {
    ebpf.program_mut(name).expect("the object has this entry point")
}

/// Loads the multi-buffer XDP entry point or, if the kernel rejects it, the single-buffer one.
pub(super) fn load_xdp<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Xdp, Error> {
    const MULTI_BUFFER: &str = "steer_multi_buffer";
    if <&mut Xdp>::try_from(get_entry_point(ebpf, MULTI_BUFFER)).and_then(Xdp::load).is_ok() {
        return get_entry_point(ebpf, MULTI_BUFFER).try_into().context(LOAD_ACTION, name);
    }
    let program: &mut Xdp = get_entry_point(ebpf, "steer_single_buffer").try_into().context(LOAD_ACTION, name)?;
    match program.load() {
        Err(ProgramError::LoadError { io_error, verifier_log }) if io_error.kind() != ErrorKind::PermissionDenied => {
            let log = verifier_log.to_string();
            let lines: Vec<_> = log.lines().collect();
            Err(Error::ProgramRejected(lines[lines.len().saturating_sub(QUOTED_LOG_LINES)..].join(" / ")))
        }
        result => result.context(LOAD_ACTION, name).map(|()| program),
    }
}

/// Before Linux 5.11, exceeding the limit on locked memory gives the same `EPERM` as a missing capability.
pub(super) fn detect_locked_memory_error(error: Error) -> Error {
    match (error, limits::read_locked_memory_limit()) {
        (Error::Kernel { name, cause, .. }, Some(limit))
            if cause.raw_os_error() == Some(libc::EPERM)
                && KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(5, 11, 0))
                && [limits::CAP_BPF, limits::CAP_PERFMON, limits::CAP_NET_ADMIN]
                    .into_iter()
                    .all(limits::has_capability) =>
        {
            Error::ProgramMemoryLimit { name, limit_kib: limit >> 10 }
        }
        (error, _) => error,
    }
}

/// Loads the entry point for AF_PACKET's fan-out.
pub(super) fn load_fan_out(ebpf: &mut Ebpf) -> Option<&mut SocketFilter> {
    let program: &mut SocketFilter = get_entry_point(ebpf, "select_fan_out_socket").try_into().ok()?;
    program.load().ok().map(|()| program)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::signalling::{SignallingPort, Transport};

    /// The fallbacks would otherwise hide a rejected entry point.
    #[test]
    #[ignore = "system tier: needs root"]
    fn verifier_accepts_every_entry_point_with_all_features_enabled() {
        let ports = vec![SignallingPort { transport: Transport::Udp, port: 1813 }];
        let filter = SignallingFilter { ports, trusted_networks: vec!["192.0.2.0/24".parse().unwrap()] };
        let config = ProgramConfig {
            queue_count: 2,
            bulk_socket_count: 5,
            signalling: Some(&filter),
            mirror_ports: &[MirrorPort { format: MirrorFormat::Juniper, port: 30_030 }],
            max_shunted_flows: 16,
            buffer_limits: Some(BufferLimits { per_queue: 3000, per_socket: 1000, buffer_capacity: 1536 }),
        };
        for (name, program) in create_maps("test", &config).unwrap().programs_mut() {
            let result = match program {
                Program::Xdp(program) => program.load(),
                Program::SocketFilter(program) => program.load(),
                _ => panic!("{name} has an unexpected type"),
            };
            result.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}
