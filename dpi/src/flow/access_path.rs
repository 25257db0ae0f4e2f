//! A flow's tunnels, with the history that shows when its PPPoE session has changed.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use super::tunnels::FlowTunnels;

/// PPPoE sessions are stored as digests. A flow between two subscribers is in both their sessions at once, so a second
/// session is not always a change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct AccessPath {
    pub tunnels: FlowTunnels,
    previous_session: Option<NonZeroU32>,
    last_session_by_side: [Option<NonZeroU32>; 2],
}

impl AccessPath {
    /// The value that is XORed into the flow entry's signature for `side`.
    #[inline]
    pub fn get_signature_mask(&self, side: Side) -> u32 {
        self.last_session_by_side[side as usize].map_or(0, NonZeroU32::get)
    }

    /// Whether a packet from `side` in `session` changes the flow's current session.
    pub fn is_session_changed_by(&self, side: Side, session: NonZeroU32) -> bool {
        let current = self.tunnels.pppoe_session;
        let is_new = ![current, self.previous_session].contains(&Some(session));
        current.is_none() || is_new && self.last_session_by_side[side as usize].is_some_and(|last| last != session)
    }

    pub fn update_session(&mut self, side: Side, session: NonZeroU32) {
        if self.is_session_changed_by(side, session) {
            self.previous_session = self.tunnels.pppoe_session.replace(session);
        }
        self.last_session_by_side[side as usize] = Some(session);
    }
}
