//! The addresses that clients' DNS queries resolved to, shared by all workers.
//!
//! A client's DNS flow and its next connection usually belong to different workers. An answer is inserted when its
//! packet is parsed, and looked up only after the attribution delay, by which time every worker has parsed all earlier
//! packets. A look-up ignores later answers, so its result depends on thread scheduling only in a full table.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tapline_record::Timestamp;

use crate::hash::Seed;
use crate::limits::Budget;

/// Applications reuse an address beyond its TTL, so that is ignored. The session table must still have the bindings of
/// this long before a record, and it keeps them for ten minutes.
const MAX_AGE: Duration = Duration::from_secs(480);
const SHARDS_PER_WORKER: usize = 16;
/// The most answers visited in one insertion or look-up.
const MAX_CHAIN_STEPS: usize = 256;
/// An entry and its index slot, with the unused capacity of both and the allocation of a name.
const BYTES_PER_ENTRY: usize = 2 * (size_of::<Entry>() + 17) + 32;

/// A client and an address that it resolved.
pub(crate) struct AnswerKey {
    /// IPv4 addresses are IPv4-mapped.
    pub client: [u8; 16],
    /// A digest of the tunnels and PPPoE session that the client sends through. Private addresses repeat between them.
    pub access_signature: u32,
    pub server: [u8; 16],
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DnsAnswer {
    pub time: Timestamp,
    /// The name in the question.
    pub name: Arc<str>,
    /// The query's source port, which identifies the subscriber where several share an address.
    pub client_port: u16,
}

struct Entry {
    key: u64,
    answer: DnsAnswer,
    /// The sequence number of the key's next older answer, or zero.
    older: u64,
}

/// A first-in, first-out queue, in which the answers of each key are linked from the newest.
#[derive(Default)]
struct Shard {
    entries: VecDeque<Entry>,
    /// The entries have consecutive sequence numbers, from this count plus one.
    evicted_count: u64,
    newest: HashMap<u64, u64, FixedState>,
    memory_bytes: usize,
}

impl Shard {
    fn get(&self, sequence: u64) -> Option<&Entry> {
        self.entries.get(sequence.checked_sub(self.evicted_count + 1)? as usize)
    }

    /// Returns the key's entries with their sequence numbers, newest first.
    fn list_entries(&self, key: u64) -> impl Iterator<Item = (u64, &Entry)> {
        let follow = |sequence: u64| Some((sequence, self.get(sequence)?));
        let first = self.newest.get(&key).copied().and_then(follow);
        std::iter::successors(first, move |(_, entry)| follow(entry.older)).take(MAX_CHAIN_STEPS)
    }

    fn insert(&mut self, key: u64, answer: DnsAnswer, max_memory_bytes: usize) {
        let sequence = self.evicted_count + self.entries.len() as u64 + 1;
        // Workers insert out of order.
        let newer =
            self.list_entries(key).take_while(|(_, entry)| entry.answer > answer).last().map(|(newer, _)| newer);
        let link = match newer {
            Some(newer) => &mut self.entries[(newer - self.evicted_count - 1) as usize].older,
            None => self.newest.entry(key).or_default(),
        };
        let older = std::mem::replace(link, sequence);
        self.memory_bytes += BYTES_PER_ENTRY + answer.name.len();
        self.entries.push_back(Entry { key, answer, older });
        while let Some(entry) = self.entries.pop_front_if(|_| self.memory_bytes > max_memory_bytes) {
            self.evicted_count += 1;
            self.memory_bytes -= BYTES_PER_ENTRY + entry.answer.name.len();
            if self.newest.get(&entry.key) == Some(&self.evicted_count) {
                self.newest.remove(&entry.key);
            }
        }
    }
}

/// The source of `resolved_host`. When it is full, the oldest answers are evicted.
pub struct DnsAnswers {
    shards: Box<[Mutex<Shard>]>,
    max_shard_bytes: usize,
    seed: Seed,
}

impl DnsAnswers {
    /// Returns a table for `worker_count` engines, each of which contributes a share of its `budget`.
    pub fn new(budget: Budget, seed: Seed, worker_count: usize) -> Arc<Self> {
        let shards = (0..SHARDS_PER_WORKER * worker_count).map(|_| Mutex::default()).collect();
        Arc::new(Self { shards, max_shard_bytes: budget.dns_answer_bytes() / SHARDS_PER_WORKER, seed })
    }

    fn lock_shard(&self, key: &AnswerKey) -> (u64, MutexGuard<'_, Shard>) {
        let client_digest = self.seed.hash_block(key.access_signature.into(), &key.client);
        let digest = self.seed.hash_block(self.seed.hash_word(client_digest, 0), &key.server);
        (digest, self.lock_shard_of(digest))
    }

    fn lock_shard_of(&self, digest: u64) -> MutexGuard<'_, Shard> {
        self.shards[((digest >> 32) as usize * self.shards.len()) >> 32].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the indexes of the shards that a worker exports.
    pub(crate) fn get_worker_shards(&self, worker_index: usize) -> Range<usize> {
        worker_index * SHARDS_PER_WORKER..((worker_index + 1) * SHARDS_PER_WORKER).min(self.shards.len())
    }

    /// Visits up to `max_count` of a shard's answers after the sequence number `cursor`, each with its key's digest.
    pub(crate) fn export_shard(
        &self,
        index: usize,
        cursor: &mut u64,
        max_count: usize,
        mut visit: impl FnMut(u64, &DnsAnswer),
    ) {
        let shard = self.shards[index].lock().unwrap_or_else(PoisonError::into_inner);
        *cursor = shard.evicted_count.max(*cursor);
        for entry in shard.entries.range((*cursor - shard.evicted_count) as usize..).take(max_count) {
            visit(entry.key, &entry.answer);
            *cursor += 1;
        }
    }

    /// Inserts an answer that a table with the same seed exported.
    pub(crate) fn insert_by_digest(&self, digest: u64, answer: DnsAnswer) {
        self.lock_shard_of(digest).insert(digest, answer, self.max_shard_bytes);
    }

    pub(crate) fn insert(&self, key: &AnswerKey, answer: DnsAnswer) {
        let (digest, mut shard) = self.lock_shard(key);
        shard.insert(digest, answer, self.max_shard_bytes);
    }

    /// Returns the name of the latest answer up to `time` that `accept` accepts.
    pub(crate) fn find_name(
        &self,
        key: &AnswerKey,
        time: Timestamp,
        mut accept: impl FnMut(&DnsAnswer) -> bool,
    ) -> Option<Arc<str>> {
        let (digest, shard) = self.lock_shard(key);
        let earlier =
            shard.list_entries(digest).map(|(_, entry)| &entry.answer).skip_while(|answer| answer.time > time);
        let mut recent = earlier.take_while(|answer| time.since(answer.time) <= MAX_AGE);
        recent.find(|answer| accept(answer)).map(|answer| answer.name.clone())
    }
}

/// Returns `address` in the form of [`AnswerKey`].
pub(crate) fn map_to_octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
    .octets()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_key(client_index: u32) -> AnswerKey {
        AnswerKey { client: u128::from(client_index).to_be_bytes(), access_signature: 0, server: [1; 16] }
    }

    fn build_answer(seconds: u64) -> DnsAnswer {
        DnsAnswer { time: Timestamp::from_secs(seconds), name: seconds.to_string().into(), client_port: 0 }
    }

    #[test]
    fn lookup_finds_the_latest_earlier_answer_in_any_insertion_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (table, mut times) = (DnsAnswers::new(Budget(Budget::MIN), Seed::new(1), 2), [100, 200, 300, 1000]);
            random.shuffle(&mut times);
            times.into_iter().for_each(|seconds| table.insert(&build_key(1), build_answer(seconds)));
            let find = |client, seconds| table.find_name(&build_key(client), Timestamp::from_secs(seconds), |_| true);
            let names = [99, 100, 299, 780, 781, 1001].map(|seconds| find(1, seconds));
            assert_eq!(
                names,
                [None, Some("100"), Some("200"), Some("300"), None, Some("1000")].map(|name| name.map(Arc::from))
            );
            assert_eq!(find(2, 300), None);
        }
    }

    #[test]
    fn full_table_evicts_the_oldest_answers() {
        let (budget, answer_count) = (Budget(Budget::MIN), 50_000);
        let table = DnsAnswers::new(budget, Seed::new(1), 1);
        (0..answer_count).for_each(|index| table.insert(&build_key(index), build_answer(5)));
        let is_stored = |index| table.find_name(&build_key(index), Timestamp::from_secs(6), |_| true).is_some();
        assert!(!is_stored(0) && (answer_count - 1000..answer_count).all(is_stored));
        let key_count: usize = table.shards.iter().map(|shard| shard.lock().unwrap().newest.len()).sum();
        assert!(key_count * BYTES_PER_ENTRY <= budget.dns_answer_bytes());
    }
}
