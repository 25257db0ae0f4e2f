//! Copies a flow's entry out of one table and into another.

use serde::{Deserialize, Serialize};
use tapline_net::{FiveTuple, Side};

use super::FlowTable;
use crate::clock::Tick;
use crate::flow::access_path::AccessPath;
use crate::flow::{FlowId, FlowTunnels};

/// The fields of [`crate::flow::Flow`] without its parser state, and its tunnels.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExportedFlow {
    pub tuple: FiveTuple,
    flags: u16,
    last_seen: Tick,
    start: [u32; 2],
    signatures: [u32; 2],
    access_path: Option<AccessPath>,
}

impl<T: Default> FlowTable<T> {
    pub fn flow_count(&self) -> usize {
        self.aging_queue.len()
    }

    pub fn export(&self, id: FlowId) -> ExportedFlow {
        let flow = &self.slots[id.index()].flow;
        ExportedFlow {
            tuple: flow.tuple,
            flags: flow.flags,
            last_seen: flow.last_seen,
            start: flow.start,
            signatures: flow.signatures,
            access_path: self.access_paths.get(id.index()).filter(|_| flow.signatures != [0, 0]).cloned(),
        }
    }

    /// Inserts a flow that a table with the same seed and clock exported.
    pub fn import(&mut self, exported: ExportedFlow, now: Tick) -> FlowId {
        let ExportedFlow { tuple, flags, last_seen, start, signatures, access_path } = exported;
        let id = self.insert(self.seed.hash_tuple(&tuple), tuple, now);
        let flow = self.get_mut(id);
        (flow.flags, flow.last_seen, flow.start, flow.signatures) = (flags, last_seen, start, signatures);
        if let Some(path) = access_path {
            self.tunnel_heap_bytes += path.tunnels.heap_bytes();
            *self.access_paths.get_or_allocate(id.index()) = path;
        }
        id
    }

    /// Returns a flow's tunnels, if it has any, with each side's `Encapsulation::signature`.
    pub fn get_signed_tunnels(&self, id: FlowId) -> Option<(&FlowTunnels, [u32; 2])> {
        let tunnels = &self.access_paths.get(id.index())?.tunnels;
        let signatures = [Side::Client, Side::Server].map(|side| self.get_tunnel_signature(id, side));
        (!tunnels.is_empty()).then_some((tunnels, signatures))
    }
}
