//! Inherits an interface from a running probe.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::link;
use super::port::{ATTACH_ACTION, LoadedProgram, XdpSetup, build_port};
use super::queue::QueueSet;
use crate::error::{Context, Error};
use crate::host::Interface;
use crate::live::config::Config;
use crate::live::nic::Nic;
use crate::live::port::Port;
use crate::live::takeover::{INHERIT_ACTION, InheritedPort};

/// An interface whose sockets must be bound again, because the kernel does not let this process map their rings.
pub(in crate::live) struct UnboundPort {
    interface: Interface,
    setup: XdpSetup,
    program: LoadedProgram,
    link: OwnedFd,
    /// Keeps the interface promiscuous after the predecessor has released it.
    _nic: Nic,
}

/// Takes the port's descriptors from `descriptors`. The predecessor is not affected.
pub(in crate::live) fn inherit_port(
    interface: Interface,
    config: &Config,
    setup: XdpSetup,
    descriptors: &mut impl Iterator<Item = OwnedFd>,
    may_map_rings: bool,
) -> Result<InheritedPort, Error> {
    let name = &interface.name;
    let link = descriptors.next().ok_or(io::Error::from(io::ErrorKind::InvalidData)).context(INHERIT_ACTION, name)?;
    let program = setup.load_program(name, config)?;
    match QueueSet::inherit(descriptors, &setup.layout, &setup.list_ring_sizes()) {
        Ok(queues) if may_map_rings => {
            build_port(&interface, config, setup, program, link, queues).map(InheritedPort::Mapped)
        }
        Err(error) if error.raw_os_error() != Some(libc::EBUSY) => Err(error).context(INHERIT_ACTION, name),
        _ => {
            let _nic = Nic::open(name, false)?;
            Ok(InheritedPort::Unbound(UnboundPort { interface, setup, program, link, _nic }))
        }
    }
}

impl UnboundPort {
    /// From now on this process's program drops and counts the packets, so the predecessor can drain its rings.
    pub fn divert_packets(&self) -> Result<(), Error> {
        link::replace_program(&self.link, self.program.descriptor.as_fd()).context(ATTACH_ACTION, &self.interface.name)
    }

    pub fn bind(mut self, config: &Config) -> Result<Port, Error> {
        let queues = self.setup.open_queues(&self.interface, config)?;
        build_port(&self.interface, config, self.setup, self.program, self.link, queues)
    }
}
