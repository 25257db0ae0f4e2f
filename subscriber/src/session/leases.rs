//! Turning a session's leases into bindings, and displacing those of other sessions.

use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::SessionTable;
use super::conflict::{Leaseholder, is_address_conflict};
use super::store::{PackedLeases, Slot};
use crate::assignment::{AddressAssignment, AddressClass, Lease};
use crate::binding::{Binding, SessionSnapshot};
use crate::update::{LeaseList, SessionUpdate};

/// The most addresses, networks and port blocks of one session.
pub(super) const MAX_LEASE_COUNT: usize = 512;

pub(super) type SlotList = SmallVec<Slot, 2>;

/// Yields the update's assignments that the session with this snapshot binds. A translator binds only port blocks.
pub(super) fn filter_assignments(
    update: &SessionUpdate,
    snapshot: &SessionSnapshot,
) -> impl Iterator<Item = AddressAssignment> + Clone {
    let is_translation = snapshot.inside_address().is_some();
    update.assignments.iter().copied().filter(move |assignment| !is_translation || assignment.is_port_block())
}

/// Whether `update` names no address, or exactly those of `leases`, and releases none.
#[inline]
pub(super) fn is_confirmation(leases: &[Lease], update: &SessionUpdate) -> bool {
    let is_same = || update.assignments.iter().eq(leases.iter().map(|lease| &lease.assignment));
    !update.is_replica()
        && update.released_assignments.is_empty()
        && update.released_ports.is_empty()
        && (update.assignments.is_empty() || is_same())
}

/// Returns the leases of a new session.
#[inline(always)]
pub(super) fn create_leases(update: &SessionUpdate, snapshot: &SessionSnapshot, since: Timestamp) -> LeaseList {
    let is_address = |assignment: &AddressAssignment| assignment.class < AddressClass::Route;
    let is_plain = !update.is_replica() && snapshot.inside_address().is_none();
    match &update.assignments[..] {
        [only] if is_plain && is_address(only) => LeaseList::inline([Lease::new(*only, since)]),
        [ipv4 @ AddressAssignment { class: AddressClass::Address, .. }, ipv6]
            if is_plain && is_address(ipv6) && ipv4.address.is_ipv4() && ipv6.address.is_ipv6() =>
        {
            LeaseList::inline([Lease::new(*ipv4, since), Lease::new(*ipv6, since)])
        }
        _ => merge_leases(&[], update, snapshot, since),
    }
}

/// Returns the leases of a session after `update`. New ones date from `since`.
pub(super) fn merge_leases(
    old: &[Lease],
    update: &SessionUpdate,
    snapshot: &SessionSnapshot,
    since: Timestamp,
) -> LeaseList {
    if let Some(replica) = update.replica() {
        return replica.leases.iter().copied().take(MAX_LEASE_COUNT).collect();
    }
    if is_confirmation(old, update) {
        return LeaseList::from(old);
    }
    let assignments = filter_assignments(update, snapshot);
    let is_retained = |old: AddressAssignment| {
        let is_replaced =
            assignments.clone().any(|new| if old.is_port_block() { new.overlaps(old) } else { new.class == old.class });
        let is_released = old.is_port_block()
            && update
                .released_ports
                .iter()
                .any(|(address, ports)| address.is_none_or(|it| it == old.address) && ports.overlaps(old.ports));
        !is_replaced && !is_released && !update.released_assignments.contains(&old)
    };
    let mut leases = LeaseList::new();
    old.iter().filter(|lease| is_retained(lease.assignment)).for_each(|&lease| leases.push(lease));
    for assignment in assignments {
        let is_equivalent = |lease: &&Lease| lease.assignment.is_equivalent(assignment);
        if leases.len() < MAX_LEASE_COUNT && !leases.iter().any(|lease| is_equivalent(&lease)) {
            // Port blocks are allocated on demand, so the age of their session says nothing of theirs.
            let new = Lease::new(assignment, if assignment.is_port_block() { update.time } else { since });
            leases.push(old.iter().find(is_equivalent).map_or(new, |known| Lease { assignment, ..*known }));
        }
    }
    leases.sort_by_key(|lease| lease.assignment.class);
    leases
}

impl SessionTable {
    /// Returns the session of a binding as a party to a conflict, and its slot if the binding is of its current lease.
    fn get_leaseholder<'a>(
        &'a self,
        binding: &'a Binding,
        assignment: AddressAssignment,
    ) -> (Leaseholder<'a>, Option<Slot>) {
        let mut holder =
            Leaseholder { snapshot: &binding.snapshot, since: binding.start(), last_update: binding.start() };
        let Some(slot) = self.store.find_owner(&binding.snapshot) else { return (holder, None) };
        let session = &self.store[slot];
        (holder.snapshot, holder.last_update) = (&session.snapshot, session.last_update);
        // A binding may be left from a lease that its session has since released or renewed.
        let leases = session.leases.unpack();
        let lease =
            leases.iter().find(|lease| lease.assignment.is_equivalent(assignment) && lease.since <= binding.start());
        holder.since = lease.map_or(holder.since, |lease| lease.since);
        (holder, lease.map(|_| slot))
    }

    /// Binds `lease` to the session in `slot` from `start` on, and ends the bindings of older leases. Returns false if a
    /// newer lease has won. A lease that is already displaced is bound only until that newer one, if it is known.
    pub(super) fn acquire_lease(
        &mut self,
        slot: Slot,
        lease: Lease,
        start: Timestamp,
        displaced: &mut SlotList,
    ) -> bool {
        let session = &self.store[slot];
        if !lease.is_displaced && self.bindings.insert_if_unused(lease.assignment, &session.snapshot, start) {
            return true;
        }
        let ours = Leaseholder { snapshot: &session.snapshot, since: lease.since, last_update: session.last_update };
        let (mut end, mut losers) = (Timestamp::MAX, SmallVec::<_, 2>::new());
        for binding in self.bindings.find_overlapping(lease.assignment) {
            if binding.start().max(binding.end()) <= lease.since || binding.snapshot.serial() == ours.snapshot.serial()
            {
                continue;
            }
            let assignment = AddressAssignment { ports: binding.ports(), ..lease.assignment };
            let (theirs, owner) = self.get_leaseholder(binding, assignment);
            let is_newer = theirs.since > lease.since || (theirs.since == lease.since && lease.is_displaced);
            if is_newer && is_address_conflict(ours, theirs) {
                end = end.min(theirs.since);
            } else if !is_newer && is_address_conflict(theirs, ours) {
                losers.push((owner, binding.snapshot.serial(), binding.start(), assignment));
            }
        }
        if lease.is_displaced && end == Timestamp::MAX {
            return false;
        }
        for (owner, serial, binding_start, assignment) in losers {
            let is_lost = |binding: &Binding| {
                binding.snapshot.serial() == serial && (owner.is_some() || binding.start() == binding_start)
            };
            self.bindings.end_bindings_where(assignment, lease.since, is_lost);
            let Some(owner) = owner else { continue };
            let mut leases = self.store[owner].leases.unpack();
            if let Some(lost) =
                leases.iter_mut().find(|lease| lease.assignment.is_equivalent(assignment) && !lease.is_displaced)
            {
                lost.is_displaced = true;
                self.store[owner].leases = PackedLeases::new(&leases);
                if !displaced.contains(&owner) {
                    displaced.push(owner);
                }
            }
        }
        if start < end {
            self.bindings.insert(lease.assignment, &self.store[slot].snapshot, start, end);
        }
        end == Timestamp::MAX
    }

    /// Renews a displaced lease if every session that displaced it has ended, and the session in `slot` was still alive
    /// after the last of them began. `sent_after` is the earliest time at which its update can have been generated.
    pub(super) fn reclaim_lease(&self, slot: Slot, lease: Lease, sent_after: Timestamp) -> Option<Lease> {
        let session = &self.store[slot];
        let ours = Leaseholder { snapshot: &session.snapshot, since: lease.since, last_update: session.last_update };
        let mut since = lease.since;
        for binding in self.bindings.find_overlapping(lease.assignment) {
            let (theirs, _) =
                self.get_leaseholder(binding, AddressAssignment { ports: binding.ports(), ..lease.assignment });
            if theirs.snapshot.serial() == ours.snapshot.serial()
                || theirs.since < lease.since
                || !is_address_conflict(ours, theirs)
            {
                continue;
            }
            let end = binding.end().min(binding.snapshot.expiry()).max(binding.start());
            if end > session.last_update || sent_after <= theirs.since {
                return None;
            }
            since = since.max(end);
        }
        Some(Lease::new(lease.assignment, since))
    }

    /// Yields the bindings of other sessions on the addresses of the one in `slot`.
    fn find_other_bindings(&self, slot: Slot) -> impl Iterator<Item = &Binding> {
        let session = &self.store[slot];
        let bindings =
            session.leases.unpack().into_iter().flat_map(|lease| self.bindings.find_overlapping(lease.assignment));
        bindings.filter(|binding| binding.snapshot.serial() != session.snapshot.serial())
    }

    /// Whether an earlier session with the same id had one of this session's addresses by `time`.
    pub(super) fn had_predecessor(&self, slot: Slot, time: Timestamp) -> bool {
        let ours = &self.store[slot].snapshot;
        self.find_other_bindings(slot).any(|other| {
            other.start() <= time
                && other.snapshot.nas().index == ours.nas().index
                && other.snapshot.session_id() == ours.session_id()
        })
    }

    /// Returns the subscriber's other sessions on this NAS and address that began no later, and have not ended.
    pub(super) fn find_parallel_sessions(&self, slot: Slot) -> SlotList {
        let session = &self.store[slot];
        let ours = &session.snapshot;
        let is_parallel = |other: &&SessionSnapshot| {
            other.nas().index == ours.nas().index
                && other.pool().name.is_same_space(&ours.pool().name)
                && other.is_same_subscriber(ours)
        };
        let snapshots = self.find_other_bindings(slot).map(|binding| &binding.snapshot).filter(is_parallel);
        let mut slots: SlotList = snapshots.filter_map(|other| self.store.find_owner(other)).collect();
        slots.retain(|&other| {
            !self.store[other].state.has_ended() && self.store[other].start_time() <= session.start_time()
        });
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// Whether another NAS has bound `assignment` at the update's time, without a translation of its own.
    pub(super) fn is_served_elsewhere(&self, assignment: AddressAssignment, nas: u32, time: Timestamp) -> bool {
        self.bindings.find_overlapping(assignment).any(|binding| {
            let has_port_blocks =
                |slot| self.store[slot].leases.unpack().iter().any(|lease: &Lease| lease.assignment.is_port_block());
            binding.is_active(time)
                && self.nas_table.get_name(binding.snapshot.nas().index) != self.nas_table.get_name(nas)
                && !self.store.find_owner(&binding.snapshot).is_some_and(has_port_blocks)
        })
    }

    /// Ends all bindings of a session.
    pub(super) fn release_leases(&mut self, slot: Slot, time: Timestamp) {
        let session = &self.store[slot];
        for lease in &session.leases.unpack() {
            self.bindings.end_binding(lease.assignment, session.snapshot.serial(), time);
        }
    }
}
