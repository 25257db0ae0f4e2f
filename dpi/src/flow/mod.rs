//! Flows: the state of every connection, and the table that finds it.

mod access_path;
mod entry;
mod index;

mod table;
mod tunnels;

pub(crate) use entry::{Flow, FlowFlag, FlowId, InspectionId};
pub(crate) use table::{ExportedFlow, FlowMatch, FlowTable};
pub(crate) use tunnels::{FlowTunnels, TunnelBuffer, TunnelStack};
