//! What many sessions share: their NAS, their address pool, and the period in which they were observed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tapline_record::Timestamp;

use crate::policy::Source;
use crate::update::PoolName;

/// A timestamp that the writer changes while workers read it.
#[derive(Default)]
pub(crate) struct AtomicTimestamp(AtomicU64);

impl AtomicTimestamp {
    pub fn new(time: Timestamp) -> Self {
        Self(time.micros().into())
    }

    #[inline]
    pub fn load(&self) -> Timestamp {
        Timestamp::from_micros(self.0.load(Acquire))
    }

    pub fn store(&self, time: Timestamp) {
        self.0.store(time.micros(), Release);
    }

    pub fn store_max(&self, time: Timestamp) {
        self.0.fetch_max(time.micros(), Release);
    }
}

pub(crate) struct Nas {
    /// The index in the writer's NAS table.
    pub index: u32,
    pub source: Source,
    pub address: Option<IpAddr>,
    /// The value of a record's `nas`.
    pub label: Box<str>,
}

/// An interval in which one process observed signalling without a gap.
///
/// A session belongs to the period of its last evidence, and is unconfirmed once that has ended. So a gap costs one
/// store, however many sessions there are.
#[derive(Default)]
pub(crate) struct ObservationPeriod {
    /// Unique among the processes that share a store.
    pub id: u64,
    /// Signalling for the period's sessions may have been missed from this time on.
    pub confirmed_until: AtomicTimestamp,
    /// When signalling could be observed again. Timeouts that had not passed at `confirmed_until` restart here.
    pub resume_time: AtomicTimestamp,
    /// Open sessions. Only the writer uses it.
    pub session_count: AtomicU64,
}

/// What the sessions of one NAS, pool name and observation period have in common.
pub(crate) struct AddressPool {
    pub nas: Arc<Nas>,
    pub name: PoolName,
    pub period: Arc<ObservationPeriod>,
    restart_time: AtomicTimestamp,
    /// The serial number of the newest session at the time of the last restart.
    restart_serial: AtomicU64,
}

impl AddressPool {
    pub fn new(nas: Arc<Nas>, name: PoolName, period: Arc<ObservationPeriod>) -> Self {
        Self { nas, name, period, restart_time: AtomicTimestamp::default(), restart_serial: AtomicU64::new(0) }
    }

    /// Ends, for readers, the bindings of all sessions up to `serial`. The writer closes these sessions incrementally.
    pub fn set_restart(&self, time: Timestamp, serial: u64) {
        self.restart_time.store(time);
        self.restart_serial.store(serial, Release);
    }

    /// Returns the time of a restart that was reported after the session with this serial number was opened.
    #[inline]
    pub fn find_restart(&self, serial: u64) -> Option<Timestamp> {
        (serial <= self.restart_serial.load(Acquire)).then(|| self.restart_time.load())
    }

    pub fn count_open_session(&self, was_open: bool, is_open: bool) {
        let count = &self.period.session_count;
        count.store(count.load(Relaxed) + u64::from(is_open) - u64::from(was_open), Relaxed);
    }
}
