//! A bounded map for the state of exchanges that may never complete.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use tapline_record::Timestamp;

/// The most entries of one generation. A flood beyond it shortens the life of the older entries, and refuses none.
const MAX_GENERATION_SIZE: usize = 1 << 19;

/// Keeps an entry for one to two times `SECONDS` after its last insertion.
pub(super) struct ExpiringMap<K, V, const SECONDS: u64> {
    current: HashMap<K, V>,
    previous: HashMap<K, V>,
    rotation_time: Timestamp,
}

impl<K, V, const SECONDS: u64> Default for ExpiringMap<K, V, SECONDS> {
    fn default() -> Self {
        Self { current: HashMap::default(), previous: HashMap::default(), rotation_time: Timestamp::ZERO }
    }
}

impl<K: Hash + Eq, V, const SECONDS: u64> ExpiringMap<K, V, SECONDS> {
    pub fn insert(&mut self, key: K, value: V, now: Timestamp) {
        self.purge(now);
        if self.current.len() >= MAX_GENERATION_SIZE {
            self.rotate(now);
        }
        self.previous.remove(&key);
        self.current.insert(key, value);
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.current.get(key).or_else(|| self.previous.get(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.current.remove(key).or_else(|| self.previous.remove(key))
    }

    pub fn purge(&mut self, now: Timestamp) {
        // The clock may also have stepped back.
        let age = now.since(self.rotation_time).max(self.rotation_time.since(now));
        if age >= Duration::from_secs(SECONDS) {
            self.rotate(now);
        }
    }

    fn rotate(&mut self, now: Timestamp) {
        (self.previous, self.rotation_time) = (std::mem::take(&mut self.current), now);
    }
}
