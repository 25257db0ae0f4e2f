//! The main thread's handle on an interface under XDP, and the sum of its drop counters.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use aya::maps::{MapData, PerCpuArray};
use tapline_ebpf::ProgramDrop;

use super::link;
use super::port::XdpSetup;
use super::queue::QueueSet;
use crate::error::Error;
use crate::host::sys;
use crate::live::drops::DropCause;
use crate::live::nic::Nic;
use crate::live::port::{LinkState, PortControl, PortDrops};
use crate::live::takeover::{PortSetup, SocketDrops};

pub(super) struct XdpControl {
    setup: XdpSetup,
    program: OwnedFd,
    link: Option<OwnedFd>,
    nic: Nic,
    /// `None` once the sockets have been handed over.
    queues: Option<Arc<QueueSet>>,
    /// The sockets' cumulative counters: when they were inherited, and at the last reading.
    initial_socket_drops: SocketDrops,
    socket_drops: SocketDrops,
    program_drops: PerCpuArray<MapData, u64>,
    /// The program's drops before the last socket was bound, and how many of them a takeover caused.
    initial_program_drops: [u64; ProgramDrop::COUNT as usize],
    takeover_drop_count: u64,
    takeover_signalling_count: u64,
}

impl XdpControl {
    pub fn new(
        setup: XdpSetup,
        program: OwnedFd,
        link: OwnedFd,
        nic: Nic,
        queues: Arc<QueueSet>,
        program_drops: PerCpuArray<MapData, u64>,
    ) -> Self {
        Self {
            setup,
            program,
            link: Some(link),
            nic,
            queues: Some(queues),
            initial_socket_drops: SocketDrops::default(),
            socket_drops: SocketDrops::default(),
            program_drops,
            initial_program_drops: Default::default(),
            takeover_drop_count: 0,
            takeover_signalling_count: 0,
        }
    }

    fn read_program_counter(&self, index: u32) -> u64 {
        self.program_drops.get(&index, 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    fn count_program_drops(&self, cause: ProgramDrop) -> u64 {
        self.read_program_counter(cause as u32).saturating_sub(self.initial_program_drops[cause as usize])
    }

    fn update_socket_drops(&mut self) {
        let Some(set) = &self.queues else { return };
        self.socket_drops = SocketDrops::default();
        for (slot, socket) in set.queues.iter().flat_map(|queue| (0..).zip(&queue.sockets)) {
            // `rx_fill_ring_empty_descs` counts attempts, not packets.
            if let Ok(libc::xdp_statistics { rx_dropped, rx_ring_full, .. }) =
                sys::get_option(&socket.descriptor, libc::SOL_XDP, libc::XDP_STATISTICS)
            {
                self.socket_drops.ring_full += rx_ring_full;
                self.socket_drops.no_buffer += rx_dropped;
                if slot == self.setup.bulk_socket_count {
                    self.socket_drops.signalling += rx_ring_full + rx_dropped;
                }
            }
        }
    }
}

impl PortControl for XdpControl {
    fn detach(&mut self) {
        self.nic.close();
        self.link = None;
    }

    fn read_drops(&mut self) -> PortDrops {
        self.update_socket_drops();
        let (current, initial) = (self.socket_drops, self.initial_socket_drops);
        let unread_signalling_count = self.count_program_drops(ProgramDrop::UnreadSignalling);
        let mut drops = self.nic.read_drops();
        drops[DropCause::UnreadQueue] = unread_signalling_count + self.count_program_drops(ProgramDrop::UnreadBulk);
        drops[DropCause::RingFull] =
            self.count_program_drops(ProgramDrop::SocketLimit) + current.ring_full.saturating_sub(initial.ring_full);
        drops[DropCause::NoBuffer] =
            self.count_program_drops(ProgramDrop::QueueLimit) + current.no_buffer.saturating_sub(initial.no_buffer);
        drops[DropCause::Takeover] = self.takeover_drop_count;
        if !self.setup.has_signalling_socket {
            return PortDrops::unclassified(drops);
        }
        let in_sockets = current.signalling.saturating_sub(initial.signalling);
        PortDrops::classified(drops, unread_signalling_count + self.takeover_signalling_count + in_sockets)
    }

    fn read_link_state(&mut self) -> Result<LinkState, Error> {
        self.nic.read_link_state()
    }

    fn exclude_startup_drops(&mut self) {
        self.initial_program_drops = std::array::from_fn(|index| self.read_program_counter(index as u32));
    }

    fn export(&self) -> Option<(PortSetup, Vec<BorrowedFd<'_>>)> {
        let descriptors = [self.link.as_ref()?.as_fd()].into_iter().chain(self.queues.as_ref()?.list_descriptors());
        Some((PortSetup::Xdp(self.setup), descriptors.collect()))
    }

    /// The program's own counters stay readable, since it runs until the successor replaces it.
    fn hand_over(&mut self) -> SocketDrops {
        self.update_socket_drops();
        self.detach();
        self.queues = None;
        self.socket_drops
    }

    fn activate(&mut self, inherited_drops: Option<SocketDrops>) -> io::Result<()> {
        self.nic.reset_drops();
        if let Some(drops) = inherited_drops {
            self.initial_socket_drops = drops;
            return self.link.iter().try_for_each(|link| link::replace_program(link, self.program.as_fd()));
        }
        // The program has been running without sockets.
        self.exclude_startup_drops();
        self.takeover_drop_count = self.initial_program_drops.iter().sum();
        self.takeover_signalling_count = self.initial_program_drops[ProgramDrop::UnreadSignalling as usize];
        Ok(())
    }
}
