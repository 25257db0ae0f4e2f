//! The last stage, after the delay queue: records get their subscriber and pass the rules.

mod attribution_cache;
mod connection_ids;
mod emitter;
mod flow_counters;
mod labels;
mod meter;
mod meters;
mod path_counters;

pub(crate) use emitter::SignallingState;
pub use emitter::{RecordCounts, RecordEmitter};
pub(crate) use meter::MeterOutput;
pub(crate) use meters::{ExportedMeter, Meters};
