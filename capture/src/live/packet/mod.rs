//! AF_PACKET: one fan-out group with a bulk socket for each worker, and then a signalling socket. The group gives each
//! packet to exactly one member, and the kernel's stack still receives the traffic.

mod filter;
mod offload;
mod ring;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::drops::DropCause;
use super::nic::Nic;
use super::port::{AssignedRings, LinkState, Port, PortControl, PortDrops};
use super::program::{self, ProgramConfig};
use super::signalling::SignallingFilter;
use super::takeover::{INHERIT_ACTION, PortSetup, SocketDrops};
use crate::error::{Context, Error};
use crate::host::{Interface, sys};
use offload::OffloadGuard;
use ring::PacketRing;

const DEFAULT_RING_SIZE: u32 = 16_384;

/// The kernel's default limit on the members of a fan-out group.
const MAX_GROUP_SIZE: usize = 256;

/// How an interface is set up. A successor adopts it together with the sockets.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PacketSetup {
    /// The size of each socket's ring.
    block_counts: Vec<usize>,
    has_signalling_socket: bool,
    /// `None` if there is only one socket.
    fan_out: Option<FanOut>,
    disabled_features: Vec<String>,
}

struct PacketControl {
    name: String,
    setup: PacketSetup,
    nic: Nic,
    /// Empty once they have been handed over.
    sockets: Vec<OwnedFd>,
    drop_counts: Vec<u64>,
    /// `None` until an inherited port is activated.
    offload_guard: Option<OffloadGuard>,
    /// Replaces the predecessor's program when an inherited port is activated.
    pending_selector: Option<Selector>,
}

/// The program with which the fan-out group selects a socket.
enum Selector {
    Extended(OwnedFd),
    Classic { worker_count: u32, signalling: SignallingFilter },
}

/// How the fan-out group selects a socket.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum FanOut {
    /// With eBPF, by the innermost headers.
    Extended,
    /// With classic BPF, by the outermost IP header.
    Classic,
}

pub(super) fn open_ports(config: &Config) -> Result<Vec<Port>, Error> {
    config.interfaces.iter().map(|name| open_port(&Interface::find_enabled(name)?, config)).collect()
}

fn open_port(interface: &Interface, config: &Config) -> Result<Port, Error> {
    let (name, worker_count) = (&interface.name, config.worker_count);
    let nic = Nic::open(name, false)?;
    let offload_guard = OffloadGuard::new(interface)?;
    let has_signalling_socket = !config.signalling.is_empty() && worker_count < MAX_GROUP_SIZE;
    let ring_size = config.ring_size.unwrap_or(DEFAULT_RING_SIZE);
    let mut block_counts = vec![ring::count_blocks(ring_size); worker_count];
    block_counts.extend(has_signalling_socket.then(|| ring::count_blocks(ring_size.max(DEFAULT_RING_SIZE))));
    let opened = block_counts.iter().map(|&block_count| open_socket(interface, block_count));
    let (sockets, rings): (Vec<_>, Vec<_>) = opened.collect::<Result<_, _>>()?;

    let selector = (sockets.len() > 1).then(|| Selector::load(interface, config, has_signalling_socket, true));
    if let Some(selector) = &selector {
        create_fan_out_group(&sockets, selector).context("distribute the packets of", name)?;
    }
    sockets.iter().try_for_each(|socket| filter::accept_packets(socket, interface)).context("capture on", name)?;
    let (fan_out, disabled_features) =
        (selector.as_ref().map(Selector::get_type), offload_guard.disabled_features.clone());
    let setup = PacketSetup { block_counts, has_signalling_socket, fan_out, disabled_features };
    if !setup.is_signalling_separated() && !config.signalling.is_empty() {
        tracing::info!(
            "only plain signalling has its own ring on {name}, so any dropped packet makes subscribers unconfirmed; \
             separating all of it needs CAP_BPF, CAP_PERFMON and an Ethernet interface"
        );
    }
    let control = PacketControl { offload_guard: Some(offload_guard), ..PacketControl::new(name, setup, nic, sockets) };
    Ok(build_port(control, rings, worker_count))
}

/// Takes the port's descriptors from `descriptors`. The predecessor is not affected.
pub(super) fn inherit_port(
    interface: &Interface,
    config: &Config,
    setup: PacketSetup,
    descriptors: &mut impl Iterator<Item = OwnedFd>,
) -> Result<Port, Error> {
    let (name, sockets) = (&interface.name, Vec::from_iter(descriptors.take(setup.block_counts.len())));
    let rings =
        sockets.iter().zip(&setup.block_counts).map(|(socket, &count)| PacketRing::map(socket, interface, count));
    let rings = rings.collect::<io::Result<_>>().context(INHERIT_ACTION, name)?;
    let load_selector =
        |fan_out| Selector::load(interface, config, setup.has_signalling_socket, fan_out == FanOut::Extended);
    let pending_selector = setup.fan_out.map(load_selector);
    if pending_selector.as_ref().map(Selector::get_type) != setup.fan_out {
        return Err(io::Error::from_raw_os_error(libc::EPERM)).context("distribute the packets of", name);
    }
    let control =
        PacketControl { pending_selector, ..PacketControl::new(name, setup, Nic::open(name, false)?, sockets) };
    Ok(build_port(control, rings, config.worker_count))
}

fn build_port(control: PacketControl, rings: Vec<PacketRing>, worker_count: usize) -> Port {
    let description = match control.setup.fan_out.filter(|_| worker_count > 1) {
        Some(FanOut::Extended) => "AF_PACKET, fan-out by owner",
        Some(FanOut::Classic) => "AF_PACKET, fan-out by outer addresses",
        None => "AF_PACKET",
    };
    let mut bulk_rings: AssignedRings = (0..).zip(rings).map(|(worker, ring)| (worker, Box::new(ring) as _)).collect();
    // One worker reads the signalling of all interfaces, so that it is merged in order of arrival.
    let signalling_rings = bulk_rings.drain(worker_count..).map(|(_, ring)| (0, ring)).collect();
    Port {
        name: control.name.clone(),
        description: description.into(),
        control: Box::new(control),
        bulk_rings,
        signalling_rings,
        shunt_table: None,
    }
}

/// Returns a bound socket that rejects all packets: until it joins the group, it would get a copy of each.
fn open_socket(interface: &Interface, block_count: usize) -> Result<(OwnedFd, PacketRing), Error> {
    let name = &interface.name;
    let socket_type = if interface.is_ethernet() { libc::SOCK_RAW } else { libc::SOCK_DGRAM };
    let socket = sys::open_socket(libc::AF_PACKET, socket_type, 0).context("capture on", name)?;
    let ring = PacketRing::create(&socket, interface, block_count).context("allocate packet buffers for", name)?;
    filter::reject_all_packets(&socket).and_then(|()| bind_socket(&socket, interface)).context("capture on", name)?;
    Ok((socket, ring))
}

fn bind_socket(socket: &OwnedFd, interface: &Interface) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: interface.index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    sys::bind_socket(socket, &address)
}

fn create_fan_out_group(sockets: &[OwnedFd], selector: &Selector) -> io::Result<()> {
    const GROUP_ID_MASK: u32 = 0xffff;
    let mode = match selector.get_type() {
        FanOut::Extended => libc::PACKET_FANOUT_EBPF,
        FanOut::Classic => libc::PACKET_FANOUT_CBPF,
    };
    let join_group =
        |socket, mode: u32, id: u32| sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_FANOUT, &(mode << 16 | id));
    join_group(&sockets[0], mode | libc::PACKET_FANOUT_FLAG_UNIQUEID, 0)?;
    let group_id = sys::get_option::<u32>(&sockets[0], libc::SOL_PACKET, libc::PACKET_FANOUT)? & GROUP_ID_MASK;
    sockets[1..].iter().try_for_each(|socket| join_group(socket, mode, group_id))?;
    selector.install(&sockets[0])
}

impl Selector {
    /// Returns the eBPF program if `prefers_extended` and the process may load it.
    fn load(interface: &Interface, config: &Config, has_signalling_socket: bool, prefers_extended: bool) -> Self {
        let (worker_count, signalling) =
            (config.worker_count as u32, has_signalling_socket.then_some(&config.signalling));
        let config = ProgramConfig {
            queue_count: 1,
            bulk_socket_count: worker_count,
            signalling,
            mirror_ports: &config.mirror_ports,
            max_shunted_flows: 0,
            buffer_limits: None,
        };
        let load_extended = || {
            let mut ebpf = program::create_maps(&interface.name, &config).ok()?;
            program::load_fan_out(&mut ebpf)?.fd().ok()?.as_fd().try_clone_to_owned().ok()
        };
        match (prefers_extended && interface.is_ethernet()).then(load_extended).flatten() {
            Some(program) => Self::Extended(program),
            None => Self::Classic { worker_count, signalling: signalling.cloned().unwrap_or_default() },
        }
    }

    fn get_type(&self) -> FanOut {
        match self {
            Self::Extended(_) => FanOut::Extended,
            Self::Classic { .. } => FanOut::Classic,
        }
    }

    /// Replaces the program of the group of `socket` atomically.
    fn install(&self, socket: &OwnedFd) -> io::Result<()> {
        match self {
            Self::Extended(program) => {
                sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_FANOUT_DATA, &program.as_raw_fd())
            }
            Self::Classic { worker_count, signalling } => filter::install_fan_out(socket, *worker_count, signalling),
        }
    }
}

impl PacketSetup {
    /// Whether the last socket gets all signalling. Classic BPF recognises only plain packets.
    fn is_signalling_separated(&self) -> bool {
        self.has_signalling_socket && self.fan_out == Some(FanOut::Extended)
    }
}

impl PacketControl {
    fn new(name: &str, setup: PacketSetup, nic: Nic, sockets: Vec<OwnedFd>) -> Self {
        let drop_counts = vec![0; sockets.len()];
        Self { name: name.into(), setup, nic, sockets, drop_counts, offload_guard: None, pending_selector: None }
    }
}

impl PortControl for PacketControl {
    fn detach(&mut self) {
        // After a failure, the socket only continues to fill a ring that is about to be closed.
        self.sockets.iter().for_each(|socket| drop(filter::reject_all_packets(socket)));
        self.nic.close();
        self.offload_guard = None;
    }

    fn read_drops(&mut self) -> PortDrops {
        for (socket, drop_count) in self.sockets.iter().zip(&mut self.drop_counts) {
            // Reading resets the kernel's counters.
            let statistics = sys::get_option(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS);
            *drop_count += statistics.map_or(0, |statistics: libc::tpacket_stats_v3| u64::from(statistics.tp_drops));
        }
        let mut drops = self.nic.read_drops();
        drops[DropCause::RingFull] = self.drop_counts.iter().sum();
        match self.drop_counts.last() {
            Some(&drop_count) if self.setup.is_signalling_separated() => PortDrops::classified(drops, drop_count),
            _ => PortDrops::unclassified(drops),
        }
    }

    fn read_link_state(&mut self) -> Result<LinkState, Error> {
        self.nic.read_link_state()
    }

    fn export(&self) -> Option<(PortSetup, Vec<BorrowedFd<'_>>)> {
        Some((PortSetup::Packet(self.setup.clone()), self.sockets.iter().map(AsFd::as_fd).collect()))
    }

    /// The successor's first reading of the sockets includes the drops since this process's last.
    fn hand_over(&mut self) -> SocketDrops {
        self.sockets.clear();
        self.offload_guard.iter_mut().for_each(|guard| guard.disabled_features.clear());
        self.detach();
        SocketDrops::default()
    }

    fn activate(&mut self, _: Option<SocketDrops>) -> io::Result<()> {
        self.nic.reset_drops();
        self.offload_guard = Some(OffloadGuard::inherit(&self.name, self.setup.disabled_features.clone()));
        self.pending_selector.take().map_or(Ok(()), |selector| selector.install(&self.sockets[0]))
    }
}
