//! The writer's sessions: packed, indexed by NAS and session id, and each with a deadline.

use std::hash::{BuildHasher, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use tapline_net::cache::prefetch;
use tapline_record::Timestamp;

use crate::assignment::{AddressAssignment, AddressClass, Lease, PortRange};
use crate::binding::SessionSnapshot;
use crate::hash_index::HashIndex;
use crate::update::{EndReason, LeaseList};

pub(super) type Slot = u32;
/// Sessions are allocated this many at a time, so that growth copies nothing.
const PAGE_SIZE: usize = 65_536;
/// How many slots share one lower bound of their deadlines.
const DEADLINE_BLOCK_SIZE: usize = 1024;
const NO_DEADLINE: u32 = u32::MAX;
const UNKNOWN_OCTETS: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// Newer sessions have taken all of its leases. It is kept so that its late messages are recognised.
    Displaced,
    /// It timed out. A message, or traffic in its own link, reopens it.
    Expired,
    Stopped(EndReason),
}

impl State {
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped(_))
    }

    pub fn has_ended(self) -> bool {
        self == Self::Expired || self.is_stopped()
    }
}

/// Where a session's latest state came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Local,
    Replicated,
    /// The shared store is being reloaded, and has not yielded this session yet.
    AwaitingReload,
}

/// A session's leases, without an allocation for the usual cases: an IPv4 address, an IPv6 prefix, or both.
pub(super) enum PackedLeases {
    Address {
        address: Ipv4Addr,
        since: Timestamp,
        is_displaced: bool,
    },
    Prefix {
        since: Timestamp,
        class: AddressClass,
        prefix_length: u8,
        prefix: u64,
    },
    DualStack {
        address: Ipv4Addr,
        since: Timestamp,
        class: AddressClass,
        prefix_length: u8,
        prefix: u64,
    },
    /// The key of each tunnel, and since when.
    Tunnels(Box<[(Ipv6Addr, Timestamp)]>),
    Other(Box<[Lease]>),
}

impl PackedLeases {
    pub fn new(leases: &[Lease]) -> Self {
        let Some((&Lease { assignment, since, is_displaced }, rest)) = leases.split_first() else {
            return Self::Other(Box::new([]));
        };
        if let AddressAssignment { class, address: IpAddr::V6(prefix), prefix_length: prefix_length @ ..=64, .. } =
            assignment
            && rest.is_empty()
            && !is_displaced
        {
            return Self::Prefix { since, class, prefix_length, prefix: (prefix.to_bits() >> 64) as u64 };
        }
        let pack_tunnel = |lease: &Lease| match lease.assignment.address {
            IpAddr::V6(key) if lease.assignment.is_tunnel() && !lease.is_displaced => Some((key, lease.since)),
            _ => None,
        };
        if leases.iter().all(|lease| pack_tunnel(lease).is_some()) {
            let mut tunnels = Vec::with_capacity(leases.len());
            tunnels.extend(leases.iter().filter_map(pack_tunnel));
            return Self::Tunnels(tunnels.into());
        }
        let AddressAssignment { class: AddressClass::Address, address: IpAddr::V4(address), prefix_length: 32, .. } =
            assignment
        else {
            return Self::Other(leases.into());
        };
        match *rest {
            [] => Self::Address { address, since, is_displaced },
            [second] if !is_displaced && !second.is_displaced && second.since == since => match second.assignment {
                AddressAssignment {
                    class, address: IpAddr::V6(prefix), prefix_length: prefix_length @ ..=64, ..
                } => Self::DualStack { address, since, class, prefix_length, prefix: (prefix.to_bits() >> 64) as u64 },
                _ => Self::Other(leases.into()),
            },
            _ => Self::Other(leases.into()),
        }
    }

    #[inline]
    pub fn unpack(&self) -> LeaseList {
        let assign =
            |class, address, prefix_length| AddressAssignment { class, address, prefix_length, ports: PortRange::ALL };
        match *self {
            Self::Address { address, since, is_displaced } => SmallVec::inline([Lease {
                assignment: assign(AddressClass::Address, address.into(), 32),
                since,
                is_displaced,
            }]),
            Self::Prefix { since, class, prefix_length, prefix } => {
                let prefix = Ipv6Addr::from_bits(u128::from(prefix) << 64);
                SmallVec::inline([Lease::new(assign(class, prefix.into(), prefix_length), since)])
            }
            Self::DualStack { address, since, class, prefix_length, prefix } => {
                let prefix = Ipv6Addr::from_bits(u128::from(prefix) << 64);
                let assignments =
                    [assign(AddressClass::Address, address.into(), 32), assign(class, prefix.into(), prefix_length)];
                SmallVec::inline(assignments.map(|assignment| Lease::new(assignment, since)))
            }
            Self::Tunnels(ref tunnels) => tunnels
                .iter()
                .map(|&(key, since)| Lease::new(assign(AddressClass::Tunnel, key.into(), 128), since))
                .collect(),
            Self::Other(ref leases) => SmallVec::from(&leases[..]),
        }
    }
}

pub(super) struct Session {
    pub snapshot: SessionSnapshot,
    pub leases: PackedLeases,
    /// Up, then down.
    octets: [u64; 2],
    /// The event time of its latest message.
    pub last_update: Timestamp,
    start_seconds: u32,
    /// Zero while no interval is known.
    pub timeout_seconds: u32,
    /// The last gap between two periodic updates, or zero.
    pub last_gap_seconds: u16,
    /// The latest update's `session_seconds` or, for an Interim without them, its `request_id`.
    pub sequence: u16,
    /// That of its Start, or zero if none was observed.
    pub fingerprint: u16,
    pub state: State,
    pub origin: Origin,
}

const _: () = assert!(size_of::<Option<Session>>() <= 72, "there are millions of sessions");

fn to_seconds(time: Timestamp) -> u32 {
    (time.micros() / 1_000_000).try_into().unwrap_or(u32::MAX)
}

impl Session {
    /// Returns a session that has no lease and is not open.
    pub fn new(snapshot: SessionSnapshot, time: Timestamp) -> Self {
        Self {
            snapshot,
            leases: PackedLeases::Other(Box::new([])),
            octets: [UNKNOWN_OCTETS; 2],
            last_update: time,
            start_seconds: to_seconds(time),
            timeout_seconds: 0,
            last_gap_seconds: 0,
            sequence: 0,
            fingerprint: 0,
            state: State::Expired,
            origin: Origin::Replicated,
        }
    }

    /// Rounded down to a second.
    pub fn start_time(&self) -> Timestamp {
        Timestamp::from_secs(self.start_seconds.into())
    }

    pub fn set_start_time(&mut self, time: Timestamp) {
        self.start_seconds = to_seconds(time);
    }

    pub fn octets(&self) -> [Option<u64>; 2] {
        self.octets.map(|count| (count != UNKNOWN_OCTETS).then_some(count))
    }

    pub fn set_octets(&mut self, octets: [Option<u64>; 2]) {
        self.octets = octets.map(|count| count.unwrap_or(UNKNOWN_OCTETS));
    }
}

#[derive(Default)]
pub(super) struct SessionStore {
    pages: Vec<Vec<Option<Session>>>,
    free_slots: Vec<Slot>,
    /// The slots, by the hash of NAS and session id.
    index: HashIndex,
    hasher: foldhash::quality::RandomState,
    /// By slot: the second in which maintenance must visit the session. A dense array is scanned faster than a timer
    /// heap is updated.
    deadlines: Vec<u32>,
    /// By block of slots: a lower bound of their deadlines.
    block_deadlines: Vec<u32>,
    /// By slot, so that a restart finds its sessions without reading the others.
    nas_indexes: Vec<u32>,
}

impl SessionStore {
    #[inline]
    fn hash_key(&self, nas: u32, session_id: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(session_id);
        hasher.write_u32(nas);
        hasher.finish() as u32
    }

    pub fn len(&self) -> usize {
        self.deadlines.len() - self.free_slots.len()
    }

    /// One more than the highest slot ever used.
    pub fn slot_count(&self) -> Slot {
        self.deadlines.len() as Slot
    }

    pub fn get(&self, slot: Slot) -> Option<&Session> {
        self.pages.get(slot as usize / PAGE_SIZE)?.get(slot as usize % PAGE_SIZE)?.as_ref()
    }

    fn get_entry(&mut self, slot: Slot) -> &mut Option<Session> {
        &mut self.pages[slot as usize / PAGE_SIZE][slot as usize % PAGE_SIZE]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.pages.iter_mut().flatten().flatten()
    }

    pub fn find(&self, nas: u32, session_id: &str) -> Option<Slot> {
        self.index.get(self.hash_key(nas, session_id.as_bytes())).find(|&slot| {
            let snapshot = &self[slot].snapshot;
            snapshot.nas().index == nas && snapshot.session_id() == session_id
        })
    }

    /// Prefetches a session's entry in the index, and returns the hash for [`Self::prefetch_session`].
    #[inline]
    pub fn prefetch_index(&self, nas: u32, session_id: &[u8]) -> u32 {
        let hash = self.hash_key(nas, session_id);
        self.index.prefetch(hash);
        hash
    }

    /// Prefetches the first session with `hash`, and returns its slot.
    #[inline]
    pub fn prefetch_session(&self, hash: u32) -> Option<Slot> {
        let slot = self.index.get(hash).next()? as usize;
        prefetch(&self.pages[slot / PAGE_SIZE][slot % PAGE_SIZE]);
        prefetch(&self.deadlines[slot]);
        Some(slot as Slot)
    }

    /// Returns the session that a current or earlier snapshot belongs to.
    pub fn find_owner(&self, snapshot: &SessionSnapshot) -> Option<Slot> {
        let slot = self.find(snapshot.nas().index, snapshot.session_id())?;
        (self[slot].snapshot.serial() == snapshot.serial()).then_some(slot)
    }

    #[inline(always)]
    pub fn insert(&mut self, nas: u32, session: Session) -> Slot {
        let slot = self.free_slots.pop().unwrap_or_else(|| self.append_slot());
        self.index.insert(self.hash_key(nas, session.snapshot.session_id().as_bytes()), slot);
        self.nas_indexes[slot as usize] = nas;
        *self.get_entry(slot) = Some(session);
        slot
    }

    fn append_slot(&mut self) -> Slot {
        let slot = self.deadlines.len();
        if slot.is_multiple_of(PAGE_SIZE) {
            self.pages.push(Vec::with_capacity(if slot == 0 { 0 } else { PAGE_SIZE }));
        }
        self.pages[slot / PAGE_SIZE].push(None);
        self.deadlines.push(NO_DEADLINE);
        if slot.is_multiple_of(DEADLINE_BLOCK_SIZE) {
            self.block_deadlines.push(NO_DEADLINE);
        }
        self.nas_indexes.push(0);
        slot as Slot
    }

    pub fn remove(&mut self, slot: Slot) {
        self.index
            .remove(self.hash_key(self.nas_indexes[slot as usize], self[slot].snapshot.session_id().as_bytes()), slot);
        *self.get_entry(slot) = None;
        self.deadlines[slot as usize] = NO_DEADLINE;
        self.free_slots.push(slot);
    }

    /// Makes [`Self::take_due`] return the session once the second of `time` has begun.
    pub fn set_deadline(&mut self, slot: Slot, time: Timestamp) {
        let block_deadline = &mut self.block_deadlines[slot as usize / DEADLINE_BLOCK_SIZE];
        self.deadlines[slot as usize] = to_seconds(time);
        *block_deadline = to_seconds(time).min(*block_deadline);
    }

    /// Yields the sessions of one NAS. It takes time in proportion to the size of the table.
    pub fn iter_nas(&self, nas: u32) -> impl Iterator<Item = &Session> {
        let slots = (0..).zip(&self.nas_indexes).filter(move |&(_, &other)| other == nas);
        slots.filter_map(|(slot, _)| self.get(slot))
    }

    /// Makes the sessions of the selected NASes due at once.
    pub fn mark_due(&mut self, is_selected: impl Fn(u32) -> bool) {
        for slot in 0..self.slot_count() {
            if is_selected(self.nas_indexes[slot as usize]) && self.get(slot).is_some() {
                self.set_deadline(slot, Timestamp::ZERO);
            }
        }
    }

    /// Returns due sessions and clears their deadlines. It stops after the block in which it reaches `max_count`.
    pub fn take_due(&mut self, now: Timestamp, max_count: usize) -> Vec<Slot> {
        let (mut slots, now) = (Vec::new(), to_seconds(now).min(NO_DEADLINE - 1));
        let blocks = self.deadlines.chunks_mut(DEADLINE_BLOCK_SIZE).zip(&mut self.block_deadlines).enumerate();
        for (block, (deadlines, block_deadline)) in blocks.filter(|(_, (_, deadline))| **deadline <= now) {
            for (offset, deadline) in deadlines.iter_mut().enumerate().filter(|(_, deadline)| **deadline <= now) {
                *deadline = NO_DEADLINE;
                slots.push((block * DEADLINE_BLOCK_SIZE + offset) as Slot);
            }
            *block_deadline = deadlines.iter().copied().min().unwrap_or(NO_DEADLINE);
            if slots.len() >= max_count {
                break;
            }
        }
        slots
    }
}

impl Index<Slot> for SessionStore {
    type Output = Session;

    fn index(&self, slot: Slot) -> &Session {
        self.get(slot).expect("a slot is used only while its session exists")
    }
}

impl IndexMut<Slot> for SessionStore {
    fn index_mut(&mut self, slot: Slot) -> &mut Session {
        self.get_entry(slot).as_mut().expect("a slot is used only while its session exists")
    }
}
