//! The replay driver. Every decision follows from the packets and their timestamps, so the records depend neither on
//! the number of workers, nor on their speed, nor on pauses in the input.

mod driver;
mod pipeline;
#[cfg(feature = "io")]
mod pool;
mod scheduler;
mod service_requests;
#[cfg(feature = "io")]
mod session_thread;
mod signalling;
#[cfg(feature = "io")]
mod source;

pub use driver::Replay;
pub use pipeline::InlinePipeline;
#[cfg(feature = "io")]
pub use source::{ReplayOutcome, replay_source};
