//! Sessions from signalling, and look-up of subscribers by address and packet time. This crate does no I/O.
//!
//! ```text
//! datagram → signalling (one parser a protocol) → SessionUpdate → session (one state machine) → binding ← workers
//! ```
//!
//! One thread owns [`Sessions`] and gives it signalling, or the stored sessions of another process. Workers read the
//! resulting bindings through [`Subscribers`], without a lock. Where the evidence is ambiguous, a look-up finds no session.

mod assignment;
mod binding;
mod hash_index;
mod identity;
mod naming;
mod outcome;
mod policy;
mod session;
mod sessions;
mod settings;
mod signalling;
#[cfg(test)]
mod tests;
mod text;
mod update;

pub use assignment::{AddressAssignment, AddressClass};
pub use binding::{Attribution, SessionHandle, SessionMatch, Subscribers, VersionSlots, View};
pub use identity::{Attribute, Identity};
pub use naming::Naming;
pub use outcome::{Counts, Outcome};
pub use session::{Change, Cursor, Progress};
pub use sessions::{AccountingRow, LeaseRow, Sessions};
pub use settings::{Secrets, Settings, Trust};
pub use signalling::{
    ExtraPort, IPFIX_PORT, NatPattern, ObservedSignalling, ServerResponse, Survey, find_dhcpv6_message,
    is_service_request, list_signalling_ports, parse_mac_address, redact_ppp_message,
};
