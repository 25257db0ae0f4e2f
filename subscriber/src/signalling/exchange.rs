//! Pairs requests with their responses.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use tapline_net::Datagram;
use tapline_record::Timestamp;

use crate::Outcome;
use crate::hash_index::HashIndex;

/// How long a request waits for its response, and a finished exchange for retransmissions.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a response waits for a request that took a slower path to the probe.
const REORDER_TIMEOUT: Duration = Duration::from_secs(1);
/// Twice the number that [`EXCHANGE_TIMEOUT`] keeps at 100,000 a second.
const MAX_EXCHANGE_COUNT: usize = 4_000_000;
/// Small, so that one corrupt timestamp costs little.
const PURGE_BATCH_SIZE: usize = 8;

/// A request or a response.
pub(super) trait ExchangeMessage: Clone {
    /// Equal for a request and its response.
    type Key: Copy + Eq + Hash;

    fn is_response(&self) -> bool;

    /// Equal for the message and its retransmissions. Never zero.
    fn fingerprint(&self) -> u32;

    /// Whether this request takes effect without its response.
    fn is_unconditional(&self) -> bool;

    /// Whether `response`, which has the key of this request, belongs to it.
    fn is_answered_by(&self, _response: &Self) -> bool {
        true
    }
}

/// The key of a protocol that numbers the requests between two addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SequenceKey {
    pub requester: IpAddr,
    pub responder: IpAddr,
    /// Tells apart the procedures that number their requests separately.
    kind: u16,
    sequence: u32,
}

impl SequenceKey {
    #[inline]
    pub fn new(datagram: &Datagram, is_response: bool, kind: u16, sequence: u32) -> Self {
        let (from, to) = (datagram.from.ip, datagram.to.ip);
        let (requester, responder) = if is_response { (to, from) } else { (from, to) };
        Self { requester, responder, kind, sequence }
    }
}

impl Hash for SequenceKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        for address in [&self.requester, &self.responder] {
            match address {
                IpAddr::V4(address) => state.write_u32(address.to_bits()),
                IpAddr::V6(address) => state.write_u128(address.to_bits()),
            }
        }
        state.write_u64(u64::from(self.kind) << 32 | u64::from(self.sequence));
    }
}

struct Entry<M: ExchangeMessage> {
    key: M::Key,
    hash: u32,
    time: Timestamp,
    /// Those of the request and the response, once observed.
    fingerprints: [u32; 2],
    pending: Option<Box<M>>,
}

pub(super) struct ExchangeTable<M: ExchangeMessage> {
    /// In order of arrival. They are numbered from `first_number` on.
    entries: VecDeque<Entry<M>>,
    first_number: u32,
    /// The number of the latest entry with each key.
    index: HashIndex,
    hasher: foldhash::quality::RandomState,
}

impl<M: ExchangeMessage> Default for ExchangeTable<M> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), first_number: 0, index: HashIndex::default(), hasher: Default::default() }
    }
}

/// A request and its response, or an unconditional request alone.
pub(super) struct Exchange<M: ExchangeMessage> {
    pub key: M::Key,
    pub request: Box<M>,
    pub response: Option<Box<M>>,
    pub request_time: Timestamp,
    pub response_time: Timestamp,
}

impl<M: ExchangeMessage> ExchangeTable<M> {
    #[inline]
    pub fn prefetch(&self, key: &M::Key) {
        self.index.prefetch(self.hasher.hash_one(key) as u32);
    }

    pub fn pair_message(&mut self, key: M::Key, message: Box<M>, time: Timestamp) -> Result<Exchange<M>, Outcome> {
        self.purge(time);
        if self.entries.len() >= MAX_EXCHANGE_COUNT {
            return Err(Outcome::TableFull);
        }
        let (is_response, hash) = (message.is_response(), self.hasher.hash_one(key) as u32);
        let get_position = |number: u32| number.wrapping_sub(self.first_number) as usize;
        let known = self.index.get(hash).find(|&number| self.entries[get_position(number)].key == key);
        if let Some(number) = known {
            let entry = &mut self.entries[get_position(number)];
            let fingerprint = &mut entry.fingerprints[usize::from(is_response)];
            if std::mem::replace(fingerprint, message.fingerprint()) == message.fingerprint() {
                return Err(Outcome::Repeated);
            }
            let complete = |request, response, request_time, response_time| {
                Ok(Exchange { key, request, response: Some(response), request_time, response_time })
            };
            match entry.pending.take().filter(|other| other.is_response() != is_response) {
                Some(request) if is_response && request.is_answered_by(&message) => {
                    return complete(request, message, entry.time, time);
                }
                Some(response)
                    if !is_response && time < entry.time + REORDER_TIMEOUT && message.is_answered_by(&response) =>
                {
                    return complete(message, response, time.min(entry.time), entry.time);
                }
                _ => self.index.remove(hash, number),
            }
        }
        let mut fingerprints = [0; 2];
        fingerprints[usize::from(is_response)] = message.fingerprint();
        let unconditional = (!is_response && message.is_unconditional()).then(|| message.clone());
        self.index.insert(hash, self.first_number.wrapping_add(self.entries.len() as u32));
        self.entries.push_back(Entry { key, hash, time, fingerprints, pending: Some(message) });
        let request = unconditional.ok_or(Outcome::FirstHalf)?;
        Ok(Exchange { key, request, response: None, request_time: time, response_time: time })
    }

    #[inline]
    pub fn purge(&mut self, now: Timestamp) {
        let is_stale = |time: Timestamp| time + EXCHANGE_TIMEOUT < now || now + EXCHANGE_TIMEOUT < time;
        for _ in 0..PURGE_BATCH_SIZE {
            let Some(entry) = self.entries.pop_front_if(|entry| is_stale(entry.time)) else { return };
            self.entries.get(2 * PURGE_BATCH_SIZE).into_iter().for_each(|later| self.index.prefetch(later.hash));
            self.index.remove(entry.hash, self.first_number);
            self.first_number = self.first_number.wrapping_add(1);
        }
    }
}
