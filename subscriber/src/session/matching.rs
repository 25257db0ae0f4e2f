//! Finds the session that an update belongs to.

use std::net::IpAddr;

use tapline_record::Timestamp;

use super::nas::{MAX_RELATED_COUNT, NasKey};
use super::store::{Session, Slot, State};
use super::{RETRY_WINDOW, ROUNDING, SessionTable};
use crate::binding::SessionSnapshot;
use crate::update::{Event, NasName, SessionUpdate};

pub(super) enum Target {
    Existing(Slot),
    /// A session to open under this NAS entry.
    New(u32),
}

/// The result of [`SessionTable::find_by_name`].
pub(crate) struct KnownSession<'a> {
    pub snapshot: &'a SessionSnapshot,
    /// The sender of its first message.
    pub sender: Option<IpAddr>,
    pub is_stopped: bool,
    /// Whether it has leases, and none of them is a tunnel.
    pub is_bound_by_address: bool,
}

impl Session {
    /// Whether the update and the session both have assignments of some class, and none in common.
    pub(super) fn has_other_addresses(&self, update: &SessionUpdate) -> bool {
        let leases = self.leases.unpack();
        let pairs = || update.all_assignments().flat_map(|new| leases.iter().map(move |lease| (new, lease.assignment)));
        pairs().any(|(new, old)| new.class == old.class) && !pairs().any(|(new, old)| new.is_equivalent(old))
    }

    /// Whether an update with this session's NAS name, sender and id, but another subscriber, is from another NAS.
    /// If not, the NAS has reused the id.
    fn is_of_other_nas(&self, update: &SessionUpdate) -> bool {
        let is_older_and_alive = update.time > self.start_time() + RETRY_WINDOW
            && update.start_time.is_some_and(|start| start + ROUNDING < self.start_time());
        self.state == State::Open
            && update.event != Event::Stop
            && (update.is_proxied || is_older_and_alive)
            && self.has_other_addresses(update)
    }
}

impl SessionTable {
    /// `nas` is the entry of the update's own name and sender. Returns `None` if the NAS table is full.
    pub(super) fn find_target(&mut self, nas: u32, update: &SessionUpdate) -> Option<Target> {
        let has_same_name = |slot: Slot| !self.store[slot].snapshot.conflicts_with(&update.identity);
        let own = self.store.find(nas, update.session_id());
        if let Some(slot) = own.filter(|&slot| update.is_replica() || has_same_name(slot)) {
            return Some(Target::Existing(slot));
        }
        if own.is_none() && !self.nas_table.may_have_related(nas) {
            return Some(Target::New(nas));
        }
        let (mut same_id, mut same_session) = (own, None);
        for other in self.nas_table.find_related(nas) {
            let Some(slot) = self.store.find(other, update.session_id()) else { continue };
            let is_same_sender = self.nas_table.may_share_sender(nas, other);
            if has_same_name(slot) && (is_same_sender || !self.store[slot].has_other_addresses(update)) {
                same_session = Some((other, slot));
                break;
            }
            if is_same_sender && self.nas_table.get(other).instance == self.nas_table.get(nas).instance {
                same_id.get_or_insert(slot);
            }
        }
        if let Some((other, slot)) = same_session {
            self.nas_table.link(nas, other);
            return Some(Target::Existing(slot));
        }
        match same_id {
            Some(slot) if !update.is_replica() && self.store[slot].is_of_other_nas(update) => {
                self.add_instance(nas, update)
            }
            Some(slot) => Some(Target::Existing(slot)),
            None => Some(Target::New(nas)),
        }
    }

    fn add_instance(&mut self, nas: u32, update: &SessionUpdate) -> Option<Target> {
        for instance in 1..=MAX_RELATED_COUNT as u8 {
            let other = self.nas_table.intern(&update.nas, update.sender, instance)?;
            self.nas_table.link(nas, other);
            match self.store.find(other, update.session_id()) {
                None => return Some(Target::New(other)),
                Some(slot) if self.store[slot].state.has_ended() => return Some(Target::Existing(slot)),
                Some(_) => {}
            }
        }
        None
    }

    /// Returns a session of a NAS with any sender, and one that has not stopped if there are several.
    pub fn find_by_name(&self, nas: &NasName, session_id: &str) -> Option<KnownSession<'_>> {
        let slots = self.nas_table.find_entries(nas).filter_map(|nas| self.store.find(nas, session_id));
        let session = slots.map(|slot| &self.store[slot]).max_by_key(|it| (!it.state.is_stopped(), it.last_update))?;
        Some(KnownSession {
            snapshot: &session.snapshot,
            sender: self.nas_table.get(session.snapshot.nas().index).sender,
            is_stopped: session.state.is_stopped(),
            is_bound_by_address: session.leases.unpack().last().is_some_and(|lease| !lease.assignment.is_tunnel()),
        })
    }

    /// Yields the sessions of one NAS and sender that have not stopped. It scans the whole table.
    pub fn list_sessions(&self, nas: &NasName, sender: IpAddr) -> impl Iterator<Item = &SessionSnapshot> {
        let sessions = self
            .nas_table
            .find_entry(&NasKey::new(nas, Some(sender), 0))
            .into_iter()
            .flat_map(|nas| self.store.iter_nas(nas));
        sessions.filter(|session| !session.state.is_stopped()).map(|session| &session.snapshot)
    }

    /// Whether a session of a NAS that its name alone identifies is open at `time`.
    pub fn is_open(&self, nas: &NasName, session_id: &str, time: Timestamp) -> bool {
        let slot = self.nas_table.find(nas).and_then(|nas| self.store.find(nas, session_id));
        slot.is_some_and(|slot| self.store[slot].state == State::Open && time < self.store[slot].snapshot.expiry())
    }

    /// Returns a session of a NAS that its name alone identifies, and whether the session has stopped.
    pub fn find_by_id(&self, nas: &NasName, session_id: &str) -> Option<(&SessionSnapshot, bool)> {
        let session = &self.store[self.store.find(self.nas_table.find(nas)?, session_id)?];
        Some((&session.snapshot, session.state.is_stopped()))
    }
}
