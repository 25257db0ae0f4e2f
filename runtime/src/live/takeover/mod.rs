//! Replaces a running probe, the predecessor, with a new process, its successor.
//!
//! 1. The successor connects to a socket in the state directory. It gets the descriptors of the rings and listeners,
//!    and a copy of the session table. Everything that can refuse the takeover happens in this step.
//! 2. Each of the predecessor's workers moves its flows to the successor's, and forwards their packets.
//! 3. The successor continues in the same rings, and becomes the owner of the sessions.
//! 4. The predecessor emits its delayed records and exits, which frees the output, the spool and the metrics port.

mod endpoint;
mod predecessor;
mod protocol;
mod restart;
mod streams;
mod successor;

pub use endpoint::{TakeoverEndpoint, TakeoverEvent};
pub(super) use predecessor::ExitingPredecessor;
pub use predecessor::{Inheritance, Predecessor};
pub use protocol::TakeoverError;
pub(super) use restart::take_restart_loss;
pub(super) use streams::{PredecessorStream, StreamFrame, SuccessorStream};
pub(super) use successor::{Offerings, Successor};
