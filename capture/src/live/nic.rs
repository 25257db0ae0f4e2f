//! What the AF_XDP and AF_PACKET drivers share: promiscuous mode, link state and the NIC's drop counters.

use std::os::fd::OwnedFd;

use super::drops::DropCounts;
use super::nic_counters::NicCounters;
use super::port::LinkState;
use crate::error::{Context, Error};
use crate::host::{Interface, sys};

/// An interface during capture.
pub(super) struct Nic {
    interface: Interface,
    /// Promiscuous mode belongs to this socket, so the kernel ends it however the process exits.
    promiscuous_socket: Option<OwnedFd>,
    counters: NicCounters,
    drops: DropCounts,
}

impl Nic {
    /// Enables promiscuous mode, and starts to count drops. See [`NicCounters::new`] for `includes_rx_dropped`.
    pub fn open(name: &str, includes_rx_dropped: bool) -> Result<Self, Error> {
        let interface = Interface::find_by_name(name)?;
        let socket = sys::open_socket(libc::AF_PACKET, libc::SOCK_RAW, 0).context("capture on", name)?;
        let membership = libc::packet_mreq {
            mr_ifindex: interface.index as i32,
            mr_type: libc::PACKET_MR_PROMISC as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        sys::set_option(&socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)
            .context("enable promiscuous mode on", name)?;
        let counters = NicCounters::new(&interface, includes_rx_dropped);
        Ok(Self { interface, promiscuous_socket: Some(socket), counters, drops: DropCounts::default() })
    }

    /// Ends promiscuous mode, and freezes the counters and the link state: detaching XDP resets many links.
    pub fn close(&mut self) {
        self.read_drops();
        self.promiscuous_socket = None;
    }

    fn refresh(&mut self) -> Result<(), Error> {
        if self.promiscuous_socket.is_none() {
            return Ok(());
        }
        self.interface = self.interface.reload()?;
        Ok(())
    }

    pub fn read_link_state(&mut self) -> Result<LinkState, Error> {
        self.refresh()?;
        Ok(LinkState { is_up: self.interface.has_link(), change_count: self.interface.carrier_change_count })
    }

    pub fn read_drops(&mut self) -> DropCounts {
        // A removed interface keeps its last counts, and `read_link_state` reports the error.
        if self.promiscuous_socket.is_some() && self.refresh().is_ok() {
            self.drops += self.counters.read_increase(&self.interface);
        }
        self.drops
    }

    /// Counts only the drops from now on.
    pub fn reset_drops(&mut self) {
        self.read_drops();
        self.drops = DropCounts::default();
    }
}
