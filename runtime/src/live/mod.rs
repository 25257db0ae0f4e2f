//! The live driver: one pinned worker for each core, a thread for the session table, and a supervisor.

mod gaps;
mod handoff;
mod health_records;
mod probe;
mod scheduler;
mod shedding;
mod source;
mod supervisor;
mod takeover;
#[cfg(test)]
mod tests;
mod worker;

pub use probe::{LiveProbe, SessionRecordWriter};
pub use source::LiveSource;
pub use supervisor::{CaptureOutcome, SHUTDOWN_TIMEOUT, Supervisor};
pub use takeover::{Inheritance, Predecessor, TakeoverEndpoint, TakeoverError, TakeoverEvent};
pub use worker::LiveWorker;
