//! Seeded hashing, so that a sender cannot force collisions.

use serde::{Deserialize, Serialize};
use tapline_net::FiveTuple;

/// A hash key. The caller supplies the randomness, because this crate makes no system calls.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seed([u64; 4]);

impl Seed {
    pub fn new(random: u64) -> Self {
        Self([1u64, 2, 3, 4].map(|n| fold(random ^ n.wrapping_mul(0x9e37_79b9_7f4a_7c15), 0xbf58_476d_1ce4_e5b9) | 1))
    }

    #[inline]
    pub(crate) fn hash_block(&self, state: u64, block: &[u8; 16]) -> u64 {
        let block = u128::from_le_bytes(*block);
        fold(block as u64 ^ self.0[0], (block >> 64) as u64 ^ self.0[1] ^ state)
    }

    #[inline]
    pub(crate) fn hash_word(&self, state: u64, word: u64) -> u64 {
        fold(state ^ self.0[2], word ^ self.0[3])
    }

    #[inline]
    pub(crate) fn hash_bytes(&self, state: u64, bytes: &[u8]) -> u64 {
        let state = self.hash_word(state, bytes.len() as u64);
        let Some(last) = bytes.last_chunk::<16>() else {
            return bytes.iter().fold(state, |state, &byte| self.hash_word(state, byte.into()));
        };
        let blocks = bytes[..bytes.len() - 1].as_chunks::<16>().0;
        self.hash_block(blocks.iter().fold(state, |state, block| self.hash_block(state, block)), last)
    }

    /// Returns the same hash for both directions of a connection.
    #[inline]
    pub(crate) fn hash_tuple(&self, tuple: &FiveTuple) -> u32 {
        let hash_endpoint = |index: usize| self.hash_block(tuple.ports[index].into(), &tuple.addresses[index]);
        (self.hash_word(hash_endpoint(0).wrapping_add(hash_endpoint(1)), tuple.protocol.into()) >> 32) as u32
    }
}

#[inline]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
