//! The access servers and gateways that have reported sessions.
//!
//! A name does not identify a NAS: routers keep a factory default, and one NAS's messages arrive from it and from its
//! proxies. So there is one entry for each name and sender, and entries that have carried the same session are linked.

use std::hash::{BuildHasher, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use hashbrown::HashTable;
use smallvec::SmallVec;
use tapline_record::Timestamp;

use super::{RETRY_WINDOW, ROUNDING};
use crate::binding::{AddressPool, Nas, ObservationPeriod};
use crate::policy::Source;
use crate::update::{NasName, PoolName, SessionUpdate};

const MAX_NAS_COUNT: usize = 1 << 20;
/// How many entries of one name, and how many linked ones, are searched for a session.
pub(super) const MAX_RELATED_COUNT: usize = 16;

/// What identifies an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NasKey<'a> {
    pub source: Source,
    pub address: Option<IpAddr>,
    pub identifier: Option<&'a [u8]>,
    pub sender: Option<IpAddr>,
    pub instance: u8,
}

impl<'a> NasKey<'a> {
    #[inline]
    pub fn new(name: &'a NasName, sender: Option<IpAddr>, instance: u8) -> Self {
        let identifier = name.identifier.as_deref().map(str::as_bytes);
        Self { source: name.source, address: name.address, identifier, sender, instance }
    }

    #[inline]
    pub fn of_update(update: &'a SessionUpdate) -> Self {
        Self::new(&update.nas, update.sender, update.replica().map_or(0, |replica| replica.nas_instance))
    }

    #[inline]
    fn compute_hash(&self, state: &foldhash::fast::RandomState) -> u64 {
        let fold = |address| match address {
            None => 0,
            Some(IpAddr::V4(address)) => u64::from(address.to_bits()),
            Some(IpAddr::V6(address)) => state.hash_one(address.to_bits()),
        };
        let mut hasher = state.build_hasher();
        hasher.write(self.identifier.unwrap_or_default());
        hasher.write_u64(fold(self.address) ^ u64::from(self.source.code) << 32);
        hasher.write_u64(fold(self.sender) ^ u64::from(self.instance) << 32);
        hasher.finish()
    }
}

struct Restart {
    time: Timestamp,
    fingerprint: u16,
    /// `None` for the whole NAS.
    pool: Option<PoolName>,
}

impl Restart {
    fn covers(&self, pool: &PoolName) -> bool {
        self.pool.as_ref().is_none_or(|scope| scope.is_same_space(pool))
    }
}

pub(super) struct NasEntry {
    name_index: u32,
    /// `None` if the name is enough, or the sender was not stored.
    pub sender: Option<IpAddr>,
    /// Tells apart NASes that share a name and a sender, and so use the same session ids.
    pub instance: u8,
    shared: Arc<Nas>,
    linked: Vec<u32>,
    /// Those of the last [`RETRY_WINDOW`] before the latest.
    restarts: Vec<Restart>,
    /// Whether it has restarted since its sessions were last marked as due.
    is_restart_pending: bool,
    /// By name and observation period.
    pools: HashMap<(PoolName, u64), Arc<AddressPool>>,
    /// The last result of `intern_pool`.
    last_pool: Option<Arc<AddressPool>>,
}

impl NasEntry {
    pub fn intern_pool(&mut self, name: &PoolName, period: &Arc<ObservationPeriod>) -> Arc<AddressPool> {
        match &self.last_pool {
            Some(pool) if Arc::ptr_eq(&pool.period, period) && pool.name == *name => pool.clone(),
            _ => {
                let pool = self.find_or_create_pool(name, period);
                self.last_pool.insert(pool).clone()
            }
        }
    }

    fn find_or_create_pool(&mut self, name: &PoolName, period: &Arc<ObservationPeriod>) -> Arc<AddressPool> {
        let key = (name.clone(), period.id);
        if let Some(pool) = self.pools.get(&key) {
            return pool.clone();
        }
        if self.pools.len() == self.pools.capacity() {
            self.pools.retain(|_, pool| Arc::strong_count(pool) > 1);
            self.pools.reserve(self.pools.len());
        }
        let pool = Arc::new(AddressPool::new(self.shared.clone(), name.clone(), period.clone()));
        self.pools.insert(key, pool.clone());
        pool
    }

    pub fn has_pool(&self, name: &PoolName) -> bool {
        self.pools.keys().any(|(known, _)| known.name == name.name)
    }

    /// Whether `update` is from before a restart that arrived ahead of it.
    pub fn is_before_restart(&self, update: &SessionUpdate) -> bool {
        self.restarts.iter().any(|restart| {
            let is_recent = restart.time <= update.arrival && update.time < restart.time + RETRY_WINDOW;
            let is_older =
                update.time < restart.time || update.start_time.is_some_and(|start| start + ROUNDING < restart.time);
            is_recent && is_older && restart.covers(update.pool.as_ref().unwrap_or(&PoolName::default()))
        })
    }

    /// Whether `update` is a retransmission or a proxy's copy of a restart that has been applied to this entry.
    fn has_restart(&self, update: &SessionUpdate) -> bool {
        self.restarts.iter().filter(|restart| restart.pool == update.pool && restart.time <= update.arrival).any(
            |restart| {
                update.time
                    < restart.time + if restart.fingerprint == update.fingerprint { RETRY_WINDOW } else { ROUNDING }
            },
        )
    }

    fn add_restart(&mut self, update: &SessionUpdate, serial: u64) {
        let restart = Restart { time: update.time, fingerprint: update.fingerprint, pool: update.pool.clone() };
        self.pools
            .values()
            .filter(|pool| restart.covers(&pool.name))
            .for_each(|pool| pool.set_restart(update.time, serial));
        self.restarts.retain(|old| old.pool != restart.pool && restart.time < old.time + RETRY_WINDOW);
        self.restarts.push(restart);
        self.is_restart_pending = true;
    }
}

struct NameEntry {
    name: NasName,
    entries: SmallVec<u32, 1>,
    /// The names that have only its address or only its identifier, or the names of which it is such a part.
    aliases: SmallVec<u32, 2>,
    /// Whether it has several entries, or an alias has one. If not, its entry has no related one.
    is_shared: bool,
}

#[derive(Default)]
pub(super) struct NasTable {
    entries: Vec<NasEntry>,
    names: Vec<NameEntry>,
    name_indexes: HashMap<NasName, u32>,
    /// Each entry's index, with the hash of its [`NasKey`].
    entry_indexes: HashTable<(u64, u32)>,
    hasher: foldhash::fast::RandomState,
    has_pending_restart: bool,
}

/// Returns the two partial forms of a name that has both an address and an identifier.
fn split_name(name: &NasName) -> Option<[NasName; 2]> {
    let by_address = NasName { source: name.source, address: Some(name.address?), identifier: None };
    Some([by_address, NasName { source: name.source, address: None, identifier: Some(name.identifier.clone()?) }])
}

impl NasTable {
    pub fn get(&self, index: u32) -> &NasEntry {
        &self.entries[index as usize]
    }

    pub fn get_mut(&mut self, index: u32) -> &mut NasEntry {
        &mut self.entries[index as usize]
    }

    pub fn get_name(&self, index: u32) -> &NasName {
        &self.names[self.get(index).name_index as usize].name
    }

    /// Returns the entry of a NAS that its name alone identifies.
    pub fn find(&self, name: &NasName) -> Option<u32> {
        self.find_entry(&NasKey::new(name, None, 0))
    }

    #[inline]
    pub fn find_entry(&self, key: &NasKey) -> Option<u32> {
        let is_match = |&(_, index): &(u64, u32)| {
            NasKey::new(self.get_name(index), self.get(index).sender, self.get(index).instance) == *key
        };
        self.entry_indexes.find(key.compute_hash(&self.hasher), is_match).map(|&(_, index)| index)
    }

    /// Yields the entries of a name, one for each sender.
    pub fn find_entries(&self, name: &NasName) -> impl Iterator<Item = u32> {
        self.name_indexes.get(name).into_iter().flat_map(|&index| &self.names[index as usize].entries).copied()
    }

    fn intern_name(&mut self, name: &NasName) -> u32 {
        if let Some(&index) = self.name_indexes.get(name) {
            return index;
        }
        let aliases: SmallVec<u32, 2> = split_name(name).iter().flatten().map(|part| self.intern_name(part)).collect();
        let index = self.names.len() as u32;
        aliases.iter().for_each(|&part| self.names[part as usize].aliases.push(index));
        self.names.push(NameEntry { name: name.clone(), entries: SmallVec::new(), aliases, is_shared: false });
        self.name_indexes.insert(name.clone(), index);
        index
    }

    /// Returns `None` if the table is full.
    pub fn intern(&mut self, name: &NasName, sender: Option<IpAddr>, instance: u8) -> Option<u32> {
        self.find_entry(&NasKey::new(name, sender, instance)).or_else(|| self.add_entry(name, sender, instance))
    }

    #[cold]
    fn add_entry(&mut self, name: &NasName, sender: Option<IpAddr>, instance: u8) -> Option<u32> {
        if self.entries.len() >= MAX_NAS_COUNT {
            return None;
        }
        let (index, name_index) = (self.entries.len() as u32, self.intern_name(name));
        let label = name.address.map(|address| address.to_string()).or(name.identifier.as_deref().map(Into::into));
        let shared = Nas { index, source: name.source, address: name.address, label: label.unwrap_or_default().into() };
        self.entries.push(NasEntry {
            name_index,
            sender,
            instance,
            shared: Arc::new(shared),
            linked: Vec::new(),
            restarts: Vec::new(),
            is_restart_pending: false,
            pools: HashMap::default(),
            last_pool: None,
        });
        self.names[name_index as usize].entries.push(index);
        self.mark_shared_names(name_index as usize);
        let hash = NasKey::new(name, sender, instance).compute_hash(&self.hasher);
        self.entry_indexes.insert_unique(hash, (hash, index), |&(hash, _)| hash);
        Some(index)
    }

    /// Updates `is_shared` after the name at `name_index` has gained an entry.
    fn mark_shared_names(&mut self, name_index: usize) {
        if self.names[name_index].entries.len() > 1 {
            return self.names[name_index].is_shared = true;
        }
        for alias in self.names[name_index].aliases.clone() {
            if !self.names[alias as usize].entries.is_empty() {
                self.names[alias as usize].is_shared = true;
                self.names[name_index].is_shared = true;
            }
        }
    }

    /// Returns false if [`Self::find_related`] yields nothing.
    #[inline]
    pub fn may_have_related(&self, index: u32) -> bool {
        self.names[self.get(index).name_index as usize].is_shared
    }

    /// Yields the other entries with the same name, in full or in part. A part that several names share, such as a
    /// factory default, stands for none of them.
    fn find_namesakes(&self, index: u32) -> impl Iterator<Item = u32> {
        let name = &self.names[self.get(index).name_index as usize];
        let is_full = name.name.address.is_some() && name.name.identifier.is_some();
        let aliases = name.aliases.iter().take(2).map(|&alias| &self.names[alias as usize]);
        let aliases =
            aliases.filter(move |alias| if is_full { alias.aliases.len() == 1 } else { name.aliases.len() == 1 });
        std::iter::once(name)
            .chain(aliases)
            .flat_map(|name| &name.entries)
            .copied()
            .filter(move |&other| other != index)
    }

    /// Yields the other entries under which a session of this one may have been opened.
    pub fn find_related(&self, index: u32) -> impl Iterator<Item = u32> {
        let linked = &self.get(index).linked;
        linked
            .iter()
            .copied()
            .chain(self.find_namesakes(index).take(MAX_RELATED_COUNT).filter(|other| !linked.contains(other)))
    }

    /// Whether the two entries are not known to have different senders.
    pub fn may_share_sender(&self, first: u32, second: u32) -> bool {
        self.get(first).sender.zip(self.get(second).sender).is_none_or(|(first, second)| first == second)
    }

    pub fn link(&mut self, first: u32, second: u32) {
        for (index, other) in [(first, second), (second, first)] {
            let linked = &mut self.get_mut(index).linked;
            if !linked.contains(&other) && linked.len() < MAX_RELATED_COUNT {
                linked.push(other);
            }
        }
    }

    /// Ends the bindings of the restarted NAS's sessions up to `serial`. Returns false for a repeated message.
    pub fn apply_restart(&mut self, index: u32, update: &SessionUpdate, serial: u64) -> bool {
        if self.get(index).has_restart(update) {
            return false;
        }
        // A proxy's copy says nothing about the other NASes behind that proxy.
        let is_copy = self.find_namesakes(index).any(|other| self.get(other).has_restart(update));
        let is_affected =
            |&other: &u32| self.may_share_sender(index, other) || (!is_copy && self.get(index).linked.contains(&other));
        for affected in self.find_namesakes(index).filter(is_affected).chain([index]).collect::<Vec<_>>() {
            self.get_mut(affected).add_restart(update, serial);
        }
        self.has_pending_restart = true;
        true
    }

    pub fn has_pending_restart(&self) -> bool {
        self.has_pending_restart
    }

    /// Returns, by index, whether each entry has restarted since the last call. `None` if none has.
    pub fn take_restarted(&mut self) -> Option<Vec<bool>> {
        std::mem::take(&mut self.has_pending_restart)
            .then(|| self.entries.iter_mut().map(|entry| std::mem::take(&mut entry.is_restart_pending)).collect())
    }
}
