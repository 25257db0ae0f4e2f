//! Case-insensitive maps from texts, wildcard patterns and networks to integers.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use ipnet::IpNet;

use super::networks::{self, Networks};
use super::patterns::{Pattern, Patterns};

/// Collects the keys of a [`Matcher`]. A key keeps the first value that it is given, which each `add` returns.
#[derive(Default)]
pub(super) struct MatcherBuilder {
    exact: TextMap,
    patterns: Vec<Pattern>,
    networks: HashMap<IpNet, u32>,
}

impl MatcherBuilder {
    pub fn with_capacity(texts: usize) -> Self {
        let exact = TextMap { slots: HashTable::with_capacity(texts), ..TextMap::default() };
        Self { exact, ..Self::default() }
    }

    /// Adds a text, a pattern, or a network for texts that are addresses.
    pub fn add(&mut self, key: &str, value: u32) -> u32 {
        // Nearly every key of a long table is plain, and one pass without branches shows that.
        if key.bytes().fold(true, |plain, byte| plain & !matches!(byte, b'/' | b':' | b'*' | b'A'..=b'Z')) {
            return self.exact.add(key, value);
        }
        match networks::parse(key) {
            Some(network) => self.add_network(network, value),
            None => {
                let count = self.exact.slots.len();
                let kept = self.exact.add(&key.to_ascii_lowercase(), value);
                if self.exact.slots.len() > count {
                    self.patterns.extend(Pattern::new(key, value));
                }
                kept
            }
        }
    }

    pub fn add_network(&mut self, network: IpNet, value: u32) -> u32 {
        *self.networks.entry(network).or_insert(value)
    }

    pub fn is_empty(&self) -> bool {
        self.exact.slots.is_empty() && self.networks.is_empty()
    }

    pub fn build(mut self) -> Matcher {
        self.exact.slots.shrink_to_fit(|slot| slot.hash);
        Matcher { exact: self.exact, patterns: Patterns::new(self.patterns), networks: Networks::new(self.networks) }
    }
}

pub(super) struct Matcher {
    exact: TextMap,
    patterns: Patterns,
    networks: Networks,
}

impl Matcher {
    /// An exact key wins, then the first pattern, then the narrowest network. `scratch` saves an allocation.
    pub fn get(&self, text: &str, scratch: &mut String) -> Option<u32> {
        let text = to_lower_case(text, scratch);
        self.get_exact(text).or_else(|| self.get_inexact(text))
    }

    #[inline]
    pub fn get_exact(&self, lower_case: &str) -> Option<u32> {
        self.exact.get(lower_case)
    }

    pub fn get_inexact(&self, lower_case: &str) -> Option<u32> {
        match self.patterns.get(lower_case) {
            None if !self.networks.is_empty() => self.get_address(networks::parse_leading_address(lower_case)?),
            value => value,
        }
    }

    #[inline]
    pub fn get_address(&self, address: IpAddr) -> Option<u32> {
        self.networks.get(address)
    }
}

/// Returns `text` in ASCII lower case, which is copied to `scratch` only if it differs.
#[inline]
pub(super) fn to_lower_case<'a>(text: &'a str, scratch: &'a mut String) -> &'a str {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets bit 7 of each byte from `A` to `Z`, and of some bytes that are not ASCII.
    let find_upper_case = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word) & (ONES * 0x7f);
        (word + ONES * u64::from(0x80 - b'A')) & !(word + ONES * u64::from(0x7f - b'Z')) & (ONES * 0x80)
    };
    let bytes = text.as_bytes();
    let has_upper_case = match bytes.last_chunk() {
        Some(last) => {
            bytes.as_chunks().0.iter().fold(find_upper_case(last), |any, word| any | find_upper_case(word)) != 0
        }
        None => bytes.iter().any(u8::is_ascii_uppercase),
    };
    if !has_upper_case {
        return text;
    }
    scratch.clear();
    scratch.push_str(text);
    scratch.make_ascii_lowercase();
    scratch
}

/// Stores 96 bits of randomly seeded hashes instead of each key, so that a look-up in a large table has one cache miss
/// and not two. With a million keys, a false match is expected once in 10^22 look-ups.
#[derive(Default)]
pub(super) struct TextMap {
    slots: HashTable<Slot>,
    hashers: [RandomState; 2],
}

struct Slot {
    hash: u64,
    check: u32,
    value: u32,
}

impl TextMap {
    pub fn add(&mut self, key: &str, value: u32) -> u32 {
        let (hash, check) = (self.hashers[0].hash_one(key), self.hashers[1].hash_one(key) as u32);
        let entry = self.slots.entry(hash, |slot| (slot.hash, slot.check) == (hash, check), |slot| slot.hash);
        entry.or_insert(Slot { hash, check, value }).get().value
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<u32> {
        if self.slots.is_empty() {
            return None;
        }
        let hash = self.hashers[0].hash_one(key);
        let slot =
            self.slots.find(hash, |slot| slot.hash == hash && slot.check == self.hashers[1].hash_one(key) as u32);
        slot.map(|slot| slot.value)
    }
}
