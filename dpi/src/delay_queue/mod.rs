//! The delay queue: records and flow events, held until the signalling that applies to them has had time to arrive.

mod flow_events;
mod pages;
mod records;

pub(crate) use flow_events::{ConnectionIdSource, Entry, FlowEvent, FlowEvents, Loss};
pub use pages::Epoch;
pub(crate) use pages::{DelayQueue, Page};
pub(crate) use records::{PendingRecords, RecordHeader, RecordReader, RecordWriter};
