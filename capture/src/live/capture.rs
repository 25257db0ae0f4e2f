//! Opens the interfaces with the configured driver, and monitors their links and drops.

use std::time::Duration;

use super::config::{Config, Driver};
use super::drops::DropCounts;
use super::port::{LinkState, Port, PortControl, PortDrops};
use super::ring_set::RxRingSet;
use super::signalling::{SignallingLoss, SignallingLossCause};
use super::{clock, packet, xdp};
use crate::error::Error;
use crate::host::{CpuRanking, Interface, limits};

/// The time for packets that are already inside the kernel to reach a ring, and for AF_PACKET to retire its last block.
pub const DETACH_DELAY: Duration = Duration::from_millis(50);

/// The main thread's handle on all interfaces. Dropping it, or the process's exit, reverts everything that [`open`] did.
pub struct Capture {
    pub(super) ports: Vec<MonitoredPort>,
    /// The time of the last [`Self::poll_signalling_loss`].
    pub(super) last_loss_poll_ns: u64,
}

pub(super) struct MonitoredPort {
    name: String,
    description: String,
    pub control: Box<dyn PortControl>,
    /// The state at the last [`Capture::poll_links`].
    logged_link: LinkState,
    /// The states at the last [`Capture::poll_signalling_loss`].
    polled_link: LinkState,
    /// A port that never had a link, such as a tap's spare, carried no signalling that could be missed.
    has_had_link: bool,
    polled_drops: PortDrops,
}

/// Reports the errors that are detectable without changing an interface, so that a caller can fail before it creates
/// any file.
pub fn validate(config: &Config) -> Result<(), Error> {
    let names = &config.interfaces;
    if let Some(index) = (0..names.len()).find(|&index| names[..index].contains(&names[index])) {
        return Err(Error::DuplicateInterface(names[index].clone()));
    }
    match config.driver {
        Driver::Xdp => names.iter().try_for_each(|name| xdp::validate(&Interface::find_enabled(name)?, config)),
        Driver::Packet => names.iter().try_for_each(|name| Interface::find_enabled(name).map(drop)),
        Driver::Dpdk if cfg!(feature = "dpdk") => Ok(()),
        Driver::Dpdk => Err(Error::NoDpdk),
    }
}

/// Starts the capture. Packets accumulate in the rings from now on.
pub fn open(config: &Config) -> Result<(Capture, Vec<RxRingSet>), Error> {
    validate(config)?;
    limits::raise_limits();
    let ports = run_with_memory_node(config, || match config.driver {
        Driver::Xdp => xdp::open_ports(config),
        Driver::Packet => packet::open_ports(config),
        Driver::Dpdk => cfg_select! {
            feature = "dpdk" => super::dpdk::open_ports(config),
            _ => Err(Error::NoDpdk),
        },
    })?;
    Capture::from_ports(ports, config)
}

/// Runs `allocate` with a memory policy that prefers the NIC's NUMA node, unless the user has set one, as numactl does.
pub(super) fn run_with_memory_node<T>(config: &Config, allocate: impl FnOnce() -> T) -> T {
    run_with_preferred_node(CpuRanking::for_interfaces(&config.interfaces).node, allocate)
}

fn run_with_preferred_node<T>(node: Option<usize>, allocate: impl FnOnce() -> T) -> T {
    let node = node.filter(|&node| node < u64::BITS as usize && read_memory_policy() == libc::MPOL_DEFAULT);
    let Some(node) = node else { return allocate() };
    set_memory_policy(libc::MPOL_PREFERRED, 1 << node);
    let result = allocate();
    set_memory_policy(libc::MPOL_DEFAULT, 0);
    result
}

fn read_memory_policy() -> i32 {
    let mut policy = libc::MPOL_DEFAULT;
    // SAFETY: the kernel writes one integer, and is given no mask or address.
    unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, 0usize, 0usize, 0usize, 0usize) };
    policy
}

/// Sets the policy of this thread, and of those that it starts.
fn set_memory_policy(policy: i32, node_mask: u64) {
    // SAFETY: the kernel reads the 64 bits of `node_mask`. After a failure, memory is only allocated on another node.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, policy, &raw const node_mask, u64::from(u64::BITS) + 1) };
}

impl Capture {
    /// Also returns the rings of `ports`, by worker.
    pub(super) fn from_ports(ports: Vec<Port>, config: &Config) -> Result<(Self, Vec<RxRingSet>), Error> {
        clock::update_offset();
        let mut ring_sets: Vec<_> =
            (0..config.worker_count).map(|_| RxRingSet::new(config.burst_size, config.busy_poll)).collect();
        let mut capture = Self { ports: Vec::new(), last_loss_poll_ns: clock::now_ns() };
        for mut port in ports {
            port.bulk_rings.into_iter().for_each(|(worker, ring)| ring_sets[worker].add_bulk_ring(ring));
            port.signalling_rings.into_iter().for_each(|(worker, ring)| ring_sets[worker].add_signalling_ring(ring));
            if let Some(table) = &port.shunt_table {
                ring_sets
                    .iter_mut()
                    .try_for_each(|set| set.shunt.get_or_insert_default().add_table(table, &port.name))?;
            }
            let link = port.control.read_link_state()?;
            if !link.is_up {
                tracing::warn!("{} has no link; capture begins when it comes up", port.name);
            }
            capture.ports.push(MonitoredPort {
                name: port.name,
                description: port.description,
                control: port.control,
                logged_link: link,
                polled_link: link,
                has_had_link: link.is_up,
                polled_drops: PortDrops::default(),
            });
        }
        Ok((capture, ring_sets))
    }

    /// Returns a description of each interface, such as `eth1 (XDP, native mode, zero-copy, 8 queues)`.
    pub fn description(&self) -> Vec<String> {
        self.ports.iter().map(|port| format!("{} ({})", port.name, port.description)).collect()
    }

    /// Stops the capture. When it returns, no further frame enters a ring, and the rings can be drained.
    pub fn detach(&mut self) {
        self.ports.iter_mut().for_each(|port| port.control.detach());
        std::thread::sleep(DETACH_DELAY);
    }

    /// Logs link changes, and applies steps of the wall clock. Call it about once a second.
    ///
    /// Fails if an interface was removed. Capture resumes by itself after a link was down.
    pub fn poll_links(&mut self) -> Result<(), Error> {
        clock::update_offset();
        for MonitoredPort { name, control, logged_link, .. } in &mut self.ports {
            let link = control.read_link_state()?;
            match (logged_link.is_up, link.is_up) {
                (true, false) => tracing::warn!("the link of {name} is down"),
                (false, true) => tracing::info!("the link of {name} is up"),
                (true, true) if link != *logged_link => tracing::warn!("the link of {name} went down and is up again"),
                _ => {}
            }
            *logged_link = link;
        }
        Ok(())
    }

    /// Returns the interval since the previous call if signalling may have been lost in it, with the most certain cause.
    pub fn poll_signalling_loss(&mut self) -> Option<SignallingLoss> {
        let cause = self.ports.iter_mut().filter_map(MonitoredPort::poll_loss_cause).min();
        let end_ns = clock::now_ns();
        let start_ns = std::mem::replace(&mut self.last_loss_poll_ns, end_ns).min(end_ns);
        cause.map(|cause| SignallingLoss { cause, start_ns, end_ns })
    }

    /// Returns the drops of all interfaces since the start.
    pub fn read_drops(&mut self) -> DropCounts {
        self.ports.iter_mut().map(|port| port.control.read_drops().by_cause).sum()
    }
}

impl MonitoredPort {
    fn poll_loss_cause(&mut self) -> Option<SignallingLossCause> {
        let link = self.control.read_link_state().unwrap_or(LinkState { is_up: false, ..self.polled_link });
        let drops = self.control.read_drops();
        let previous_link = std::mem::replace(&mut self.polled_link, link);
        let previous_drops = std::mem::replace(&mut self.polled_drops, drops);
        self.has_had_link |= link.is_up;
        if drops.signalling_count > previous_drops.signalling_count {
            Some(SignallingLossCause::Dropped)
        } else if (!link.is_up && self.has_had_link) || link != previous_link {
            Some(SignallingLossCause::LinkDown)
        } else {
            (drops.unclassified_count > previous_drops.unclassified_count)
                .then_some(SignallingLossCause::UnclassifiedDrop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_policy_of_the_user_is_kept() {
        let check_policies = || {
            set_memory_policy(libc::MPOL_BIND, 1);
            // A kernel without NUMA support has only the default policy.
            let expected = read_memory_policy();
            assert_eq!([run_with_preferred_node(Some(0), read_memory_policy), read_memory_policy()], [expected; 2]);
        };
        std::thread::spawn(check_policies).join().unwrap();
    }
}
