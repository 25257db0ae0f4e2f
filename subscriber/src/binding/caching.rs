//! What a worker needs to keep the result of a look-up beyond the view that made it.

use tapline_net::{Endpoints, Side, TunnelStacks};

use super::index::{ANY_CHANGE_SLOT, locate_version};
use super::lookup::{SessionMatch, View};
use super::snapshot::SessionSnapshot;
use crate::AddressAssignment;

/// Enough for both endpoints, and for the addresses and TEIDs of one GTP-U tunnel.
const MAX_SLOTS: usize = 6;

/// The version counters that cover one connection. See [`View::get_version`].
#[derive(Clone, Copy, Debug, Default)]
pub struct VersionSlots([u16; MAX_SLOTS]);

/// An owned reference to a session's attributes as they were at a look-up.
pub struct SessionHandle(SessionSnapshot);

impl SessionHandle {
    #[inline]
    pub fn new(session: &SessionMatch<'_>) -> Self {
        Self(session.snapshot.clone())
    }

    /// Returns the match that it was made from, given that match's other fields.
    #[inline]
    pub fn to_match(&self, side: Side, is_confirmed: bool) -> SessionMatch<'_> {
        SessionMatch::new(side, &self.0, is_confirmed)
    }

    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }
}

impl VersionSlots {
    #[inline]
    pub fn new(endpoints: &Endpoints, tunnels: TunnelStacks) -> Self {
        let mut slots = [locate_version(endpoints.client.ip.into()); MAX_SLOTS];
        slots[1] = locate_version(endpoints.server.ip.into());
        if !(tunnels.from_client.is_empty() && tunnels.from_server.is_empty()) {
            add_tunnel_slots(&mut slots, tunnels);
        }
        Self(slots)
    }
}

fn add_tunnel_slots(slots: &mut [u16; MAX_SLOTS], tunnels: TunnelStacks) {
    let mut used_count = 2;
    let mut add_slot = |slot: u16| {
        if !slots.contains(&slot) {
            slots[used_count.min(MAX_SLOTS - 1)] = if used_count < MAX_SLOTS { slot } else { ANY_CHANGE_SLOT };
            used_count += 1;
        }
    };
    for header in tunnels.from_client.iter().chain(tunnels.from_server) {
        add_slot(locate_version(header.from.ip.into()));
        add_slot(locate_version(header.to.ip.into()));
        // Whether any session is bound by its tunnel may change before the version is read, so it is not tested.
        if let Some(teid) = header.teid {
            add_slot(locate_version(AddressAssignment::from_tunnel(header.to.ip, teid).address.into()));
        }
    }
}

impl View<'_> {
    /// Returns a number that changes with every update that could change a result of [`Self::attribute`] for the
    /// connection of `slots`. Read it before the look-up.
    #[inline]
    pub fn get_version(&self, slots: &VersionSlots) -> u32 {
        let add_version = |sum: u32, &slot: &u16| sum.wrapping_add(self.index.get_version(slot));
        let (ends, tunnels) = slots.0.split_at(2);
        let sum = ends.iter().fold(self.index.get_global_version(), add_version);
        // An unused slot repeats the first.
        if tunnels[0] == ends[0] { sum } else { tunnels.iter().fold(sum, add_version) }
    }
}
