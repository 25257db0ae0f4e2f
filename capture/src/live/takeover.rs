//! Passes open interfaces from a running probe, the predecessor, to its successor.
//!
//! The successor maps the same rings and continues at the predecessor's positions, so packets only wait. Before Linux
//! 6.4 the ring of a bound AF_XDP socket cannot be mapped: the successor then binds new sockets, and its program counts
//! the packets in between.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::capture::{Capture, run_with_memory_node};
use super::config::Config;
use super::packet::{self, PacketSetup};
use super::port::Port;
use super::ring::RingPosition;
use super::ring_set::RxRingSet;
use super::xdp::{self, UnboundPort, XdpSetup};
use crate::error::{Context, Error};
use crate::host::{Interface, limits};

pub(super) const INHERIT_ACTION: &str = "take over";

#[derive(Serialize, Deserialize)]
pub(super) enum PortSetup {
    Xdp(XdpSetup),
    Packet(PacketSetup),
}

/// The cumulative drop counters of a port's AF_XDP sockets.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct SocketDrops {
    pub ring_full: u64,
    pub no_buffer: u64,
    /// The part of both that was signalling.
    pub signalling: u64,
}

/// How a running capture is set up. It describes the descriptors that accompany it.
#[derive(Serialize, Deserialize)]
pub struct CaptureSetup {
    settings: BTreeMap<String, String>,
    ports: Vec<PortSetup>,
}

/// Where a predecessor stopped reading and counting.
#[derive(Serialize, Deserialize)]
pub struct CapturePosition {
    /// By worker.
    rings: Vec<Vec<RingPosition>>,
    /// By port.
    socket_drops: Vec<SocketDrops>,
    /// A loss of signalling that the successor detects can have begun at this time.
    last_loss_poll_ns: u64,
}

#[allow(clippy::large_enum_variant, reason = "one value exists for each interface")]
pub(super) enum InheritedPort {
    Mapped(Port),
    Unbound(UnboundPort),
}

/// Interfaces that the predecessor is still reading. Dropping this does not affect it.
pub struct InheritedCapture {
    config: Config,
    ports: Vec<InheritedPort>,
}

/// Returns the settings that determine the sockets, by their flags.
fn list_fixed_settings(config: &Config) -> BTreeMap<String, String> {
    let format_option = |value: Option<u32>| value.map_or("unset".into(), |value| value.to_string());
    let settings = [
        ("--interface", config.interfaces.join(",")),
        ("--driver", config.driver.name().into()),
        ("--workers", config.worker_count.to_string()),
        ("--ring-size", format_option(config.ring_size)),
        ("--queues", format_option(config.queue_count)),
        ("--xdp-mode", config.xdp_mode.map_or("unset", |mode| mode.name()).into()),
        ("--aaa-from", if config.signalling.is_empty() { "unset" } else { "set" }.into()),
    ];
    settings.into_iter().map(|(flag, value)| (flag.into(), value)).collect()
}

impl Capture {
    /// Returns what a successor needs for [`InheritedCapture::new`], or `None` if the driver cannot be handed over.
    pub fn export(&self, config: &Config) -> Option<(CaptureSetup, Vec<BorrowedFd<'_>>)> {
        let (ports, descriptors): (_, Vec<_>) =
            self.ports.iter().map(|port| port.control.export()).collect::<Option<_>>()?;
        Some((CaptureSetup { settings: list_fixed_settings(config), ports }, descriptors.concat()))
    }

    /// Releases the interfaces without reverting them, and leaves `ring_sets`, which must be flushed, without rings.
    pub fn hand_over(&mut self, ring_sets: &mut [RxRingSet]) -> CapturePosition {
        CapturePosition {
            rings: ring_sets.iter_mut().map(RxRingSet::suspend).collect(),
            socket_drops: self.ports.iter_mut().map(|port| port.control.hand_over()).collect(),
            last_loss_poll_ns: self.last_loss_poll_ns,
        }
    }
}

impl InheritedCapture {
    /// Raise the limit on open files with [`limits::raise_limits`] before receiving `descriptors`.
    pub fn new(config: &Config, setup: CaptureSetup, descriptors: Vec<OwnedFd>) -> Result<Self, Error> {
        Self::with_mapping(config, setup, descriptors, true)
    }

    pub(super) fn with_mapping(
        config: &Config,
        setup: CaptureSetup,
        descriptors: Vec<OwnedFd>,
        may_map_rings: bool,
    ) -> Result<Self, Error> {
        for (flag, requested) in list_fixed_settings(config) {
            if let Some(running) = setup.settings.get(&flag).filter(|&running| *running != requested) {
                return Err(Error::SettingChanged { flag, running: running.clone(), requested });
            }
        }
        limits::raise_limits();
        let mut descriptors = descriptors.into_iter();
        let inherit_port = |(name, setup): (&String, PortSetup)| {
            let interface = Interface::find_by_name(name)?;
            match setup {
                PortSetup::Xdp(setup) => xdp::inherit_port(interface, config, setup, &mut descriptors, may_map_rings),
                PortSetup::Packet(setup) => {
                    packet::inherit_port(&interface, config, setup, &mut descriptors).map(InheritedPort::Mapped)
                }
            }
        };
        let ports = config.interfaces.iter().zip(setup.ports).map(inherit_port).collect::<Result<_, _>>()?;
        Ok(Self { config: config.clone(), ports })
    }

    /// Call it when the predecessor is ready to stop reading. Returns true if packets no longer reach its rings, which
    /// it must then drain.
    pub fn divert_packets(&self) -> Result<bool, Error> {
        self.ports.iter().try_fold(false, |is_diverted, port| match port {
            InheritedPort::Mapped(_) => Ok(is_diverted),
            InheritedPort::Unbound(port) => port.divert_packets().map(|()| true),
        })
    }

    /// Continues the capture after the predecessor's [`Capture::hand_over`].
    pub fn activate(self, position: CapturePosition) -> Result<(Capture, Vec<RxRingSet>), Error> {
        let config = &self.config;
        let activate_port = |(port, socket_drops)| {
            let (mut port, inherited_drops) = match port {
                InheritedPort::Mapped(port) => (port, Some(socket_drops)),
                InheritedPort::Unbound(port) => (run_with_memory_node(config, || port.bind(config))?, None),
            };
            port.control.activate(inherited_drops).context(INHERIT_ACTION, &port.name)?;
            Ok(port)
        };
        let ports = self.ports.into_iter().zip(position.socket_drops).map(activate_port);
        let (mut capture, mut ring_sets) = Capture::from_ports(ports.collect::<Result<_, Error>>()?, config)?;
        capture.last_loss_poll_ns = position.last_loss_poll_ns;
        ring_sets.iter_mut().zip(&position.rings).for_each(|(set, positions)| set.resume(positions));
        Ok((capture, ring_sets))
    }
}
