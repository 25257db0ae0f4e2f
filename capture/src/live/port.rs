//! What every driver provides for one open interface.

use std::io;
use std::os::fd::BorrowedFd;

use aya::maps::MapData;

use super::drops::{DropCause, DropCounts};
use super::ring::Ring;
use super::takeover::{PortSetup, SocketDrops};
use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkState {
    pub is_up: bool,
    /// The number of times that the link has gone up or down, or zero if the driver does not count them.
    pub change_count: u32,
}

/// A port's drops since it was opened.
#[derive(Clone, Copy, Default)]
pub(super) struct PortDrops {
    pub by_cause: DropCounts,
    /// The part of the total that was classified as signalling.
    pub signalling_count: u64,
    /// The part of the total that was never classified.
    pub unclassified_count: u64,
}

impl PortDrops {
    /// For a port that cannot separate all signalling from bulk traffic.
    pub fn unclassified(by_cause: DropCounts) -> Self {
        Self { by_cause, signalling_count: 0, unclassified_count: by_cause.total() }
    }

    /// For a port that classifies every packet that its NIC delivers.
    pub fn classified(by_cause: DropCounts, signalling_count: u64) -> Self {
        let unclassified_count = by_cause[DropCause::NicMissed] + by_cause[DropCause::NicError];
        Self { by_cause, signalling_count, unclassified_count }
    }
}

/// The main thread's handle on one interface.
pub(super) trait PortControl: Send {
    /// Stops filling the rings.
    fn detach(&mut self);

    fn read_drops(&mut self) -> PortDrops;

    fn read_link_state(&mut self) -> Result<LinkState, Error>;

    /// Does not count the packets that were dropped before capture began.
    fn exclude_startup_drops(&mut self) {}

    /// Returns what a successor needs to read the same rings, or `None` if the driver cannot share them.
    fn export(&self) -> Option<(PortSetup, Vec<BorrowedFd<'_>>)> {
        None
    }

    /// Closes this process's descriptors without reverting the interface, and freezes the counters that a successor
    /// continues.
    fn hand_over(&mut self) -> SocketDrops {
        SocketDrops::default()
    }

    /// Makes an inherited port this process's. `inherited_drops` is `None` if its sockets are new.
    fn activate(&mut self, _inherited_drops: Option<SocketDrops>) -> io::Result<()> {
        Ok(())
    }
}

/// Rings, each with the index of the worker that reads it.
pub(super) type AssignedRings = Vec<(usize, Box<dyn Ring>)>;

/// An open interface.
pub(super) struct Port {
    pub name: String,
    /// The driver, its mode and its queues, for the log.
    pub description: String,
    pub control: Box<dyn PortControl>,
    pub bulk_rings: AssignedRings,
    pub signalling_rings: AssignedRings,
    /// The XDP program's table of shunted flows.
    pub shunt_table: Option<MapData>,
}
