//! The open QUIC flows by the server's connection id, which a client keeps when a NAT changes its port
//! (RFC 9000 section 9). Both flows have the same addresses, and so the same worker.

use std::num::NonZeroU64;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use tapline_net::FiveTuple;

use crate::chunked_vec::ChunkedVec;
use crate::flow::FlowId;
use crate::hash::Seed;

/// A shorter id could match another connection's by chance.
const MIN_CONNECTION_ID_LEN: usize = 4;

pub(super) struct ConnectionIds {
    flows: HashMap<NonZeroU64, FlowId, FixedState>,
    /// Indexed by flow.
    keys: ChunkedVec<Option<NonZeroU64>>,
    /// Bit `n` is set once an id of `n` bytes was added. A short header does not state the length.
    lengths: u32,
    seed: Seed,
}

impl ConnectionIds {
    pub fn new(seed: Seed) -> Self {
        Self { flows: HashMap::default(), keys: ChunkedVec::default(), lengths: 0, seed }
    }

    fn compute_key(&self, tuple: &FiveTuple, id: &[u8]) -> Option<NonZeroU64> {
        // The sum is the same whichever end sent the new flow's first packet.
        let addresses =
            tuple.addresses.iter().fold(0, |sum: u64, address| sum.wrapping_add(self.seed.hash_block(0, address)));
        NonZeroU64::new(self.seed.hash_bytes(addresses, id))
    }

    /// Replaces the connection id of `flow`.
    pub fn add(&mut self, flow: FlowId, tuple: &FiveTuple, id: &[u8]) {
        self.remove(flow);
        if id.len() >= MIN_CONNECTION_ID_LEN {
            let key = self.compute_key(tuple, id);
            *self.keys.get_or_allocate(flow.index()) = key;
            self.flows.extend(key.map(|key| (key, flow)));
            self.lengths |= 1 << id.len();
        }
    }

    #[inline]
    pub fn remove(&mut self, flow: FlowId) {
        if let Some(key) = self.keys.get_mut(flow.index()).and_then(Option::take)
            && self.flows.get(&key) == Some(&flow)
        {
            self.flows.remove(&key);
        }
    }

    /// Removes the id of `flow`, and returns the arguments of [`Self::restore`] for a table with the same seed.
    pub fn take(&mut self, flow: FlowId) -> Option<(NonZeroU64, u32)> {
        let key = (*self.keys.get(flow.index())?)?;
        self.remove(flow);
        Some((key, self.lengths))
    }

    pub fn restore(&mut self, flow: FlowId, key: NonZeroU64, lengths: u32) {
        *self.keys.get_or_allocate(flow.index()) = Some(key);
        self.flows.insert(key, flow);
        self.lengths |= lengths;
    }

    /// Returns the known id that `header` begins with, and its flow.
    pub fn find<'h>(&self, tuple: &FiveTuple, header: &'h [u8]) -> Option<(&'h [u8], FlowId)> {
        let mut ids = (0..=header.len()).filter(|len| self.lengths >> len & 1 != 0).map(|len| &header[..len]);
        ids.find_map(|id| Some((id, *self.flows.get(&self.compute_key(tuple, id)?)?)))
    }
}
