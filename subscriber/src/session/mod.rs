//! The session state machine, which is the one writer of the bindings. It names no protocol: sources differ only in
//! their [`crate::policy::Policy`].

mod apply;
mod classify;
mod conflict;
mod ending;
mod holders;
mod join;
mod leases;
mod maintenance;
mod matching;
mod nas;
mod opening;
mod period;
mod prefetch;
mod records;
mod replication;
mod store;
mod stored;
mod timeout;

use std::time::Duration;

use tapline_record::{Record, Timestamp};

pub(crate) use self::holders::OpenSession;
use self::join::PendingReports;
pub use self::maintenance::Progress;
pub(crate) use self::matching::KnownSession;
pub(crate) use self::nas::NasKey;
use self::nas::NasTable;
use self::period::PeriodTable;
pub(crate) use self::prefetch::{Effect, PREFETCH_BATCH_SIZE, Prefetcher};
pub use self::replication::Cursor;
use self::store::SessionStore;
pub use self::stored::Change;
use crate::binding::BindingTable;
use crate::{Counts, Settings, Subscribers};

/// The receiver of `session` records. There is none while stored sessions are loaded.
pub(crate) type RecordSink<'a, 'b> = &'a mut Option<&'b mut dyn FnMut(&Record)>;

/// How long a NAS retransmits, and so how late a message can be without saying so.
const RETRY_WINDOW: Duration = Duration::from_secs(60);
/// The error of two times that a source gives in whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);
/// How long an ended binding or a stopped session is kept at least, so that its late messages are recognised.
const RETENTION: Duration = Duration::from_secs(600);

pub(crate) struct SessionTable {
    bindings: BindingTable,
    store: SessionStore,
    nas_table: NasTable,
    periods: PeriodTable,
    pending_reports: PendingReports,
    /// Whether a source is in use whose sessions may have no name.
    has_unnamed_sessions: bool,
    /// `--session-age`.
    max_age: Duration,
    naming: crate::Naming,
    /// The serial number of the newest session.
    serial: u64,
    /// The `now` of the last call of `maintain`.
    last_maintenance: Timestamp,
    /// Whether that call left due sessions unprocessed.
    has_backlog: bool,
    /// Changes that have not been taken for the store, if changes are tracked.
    changes: Option<Vec<Change>>,
    pub counts: Counts,
    /// A reused buffer for a record's `addresses`.
    address_text: String,
}

impl SessionTable {
    pub fn new(settings: &Settings) -> Self {
        Self {
            bindings: BindingTable::new(settings.trust.clone()),
            store: SessionStore::default(),
            nas_table: NasTable::default(),
            periods: PeriodTable::new(settings),
            max_age: settings.age,
            naming: settings.naming.clone(),
            pending_reports: PendingReports::default(),
            has_unnamed_sessions: false,
            serial: 0,
            last_maintenance: Timestamp::ZERO,
            has_backlog: false,
            changes: None,
            counts: Counts::default(),
            address_text: String::new(),
        }
    }

    pub fn create_reader(&self) -> Subscribers {
        self.bindings.create_reader()
    }

    pub fn max_age(&self) -> Duration {
        self.max_age
    }
}
