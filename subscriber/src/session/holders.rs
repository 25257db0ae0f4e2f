//! Finds sessions by address, for messages that carry no session id.

use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::SessionTable;
use super::store::State;
use crate::AddressAssignment;
use crate::binding::SessionSnapshot;
use crate::policy::Source;
use crate::update::{Event, LeaseList, NasName, SessionUpdate};

/// A copy of what the table knows about an open session.
pub(crate) struct OpenSession {
    pub nas: NasName,
    pub snapshot: SessionSnapshot,
    pub leases: LeaseList,
    pub start_time: Timestamp,
    pub last_update: Timestamp,
}

impl OpenSession {
    pub fn create_update(&self, event: Event, time: Timestamp) -> SessionUpdate {
        SessionUpdate::for_session(event, self.nas.clone(), self.snapshot.session_id(), time)
    }
}

impl SessionTable {
    /// Returns the sessions of `source` that have any of `assignments` at `time`, in any pool.
    pub fn find_open_sessions(
        &self,
        source: Source,
        assignments: &[AddressAssignment],
        time: Timestamp,
    ) -> SmallVec<OpenSession, 1> {
        let mut found = SmallVec::<OpenSession, 1>::new();
        let bindings = assignments.iter().flat_map(|&assignment| self.bindings.find_overlapping(assignment));
        let current = bindings.filter(|binding| binding.snapshot.nas().source == source && time < binding.end());
        for session in current.filter_map(|binding| self.store.find_owner(&binding.snapshot)).map(|it| &self.store[it])
        {
            let is_found = found.iter().any(|other| other.snapshot.serial() == session.snapshot.serial());
            if session.state == State::Open && time < session.snapshot.expiry() && !is_found {
                found.push(OpenSession {
                    nas: self.nas_table.get_name(session.snapshot.nas().index).clone(),
                    snapshot: session.snapshot.clone(),
                    leases: session.leases.unpack(),
                    start_time: session.start_time(),
                    last_update: session.last_update,
                });
            }
        }
        found
    }
}
