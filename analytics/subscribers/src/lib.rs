//! What the archive knows about one address or one subscriber.
//!
//! `session` records are the history of bindings. [`lookup_address`] answers from that history, and [`Reconciler`]
//! corrects stored records by it. [`export_subscriber`] and [`erase_subscriber`] cover every table.

mod columns;
mod history;
mod lookup;
mod privacy;
mod reconcile;
mod search;

pub use self::lookup::{LookupRequest, LookupResult, LookupStatus, SessionEvidence, lookup_address};
pub use self::privacy::{Report, erase_subscriber, export_subscriber, plan_erasure};
pub use self::reconcile::{Reconciler, reconcile_records};
pub use self::search::{SubscriberMatch, search_subscribers};
