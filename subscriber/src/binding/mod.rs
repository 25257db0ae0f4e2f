//! Bindings: each ties an address to a session for an interval. One thread writes them, and all workers read them.

mod arena;
mod caching;
mod index;
mod lookup;
mod pool;
mod rcu_multi_map;
mod search;
mod snapshot;
mod table;
mod translation;

pub use caching::{SessionHandle, VersionSlots};
pub(crate) use index::Binding;
pub use lookup::{Attribution, SessionMatch, Subscribers, View};
pub(crate) use pool::{AddressPool, Nas, ObservationPeriod};
pub(crate) use snapshot::{SessionSnapshot, SnapshotContent};
pub(crate) use table::BindingTable;
pub(crate) use translation::digest_remote_end;
