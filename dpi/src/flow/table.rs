//! One worker's flow table: look-up, aging and eviction.

mod transfer;

use std::collections::VecDeque;
use std::num::NonZeroU32;

use tapline_net::cache::{prefetch, prefetch_lines};
use tapline_net::{FiveTuple, Side, TunnelHeader};

use super::access_path::AccessPath;
use super::entry::{Flow, FlowFlag, FlowId};
use super::index::FlowIndex;
use super::tunnels::{FlowTunnels, TunnelStack};
use crate::chunked_vec::ChunkedVec;
use crate::clock::{Tick, Ticks};
use crate::hash::Seed;
use crate::limits::{AGING_INTERVAL, CLOSED_IDLE_TIMEOUT};
use crate::packet::{PacketMetadata, TCP};
pub(crate) use transfer::ExportedFlow;

/// A flow's index entry, its entries in the other lists with their unused capacity, and a long host name.
const OVERHEAD_BYTES_PER_FLOW: usize = FlowIndex::BYTES_PER_FLOW + 32 + 32;
/// Tunnels are stored twice: here and by the meters.
const TUNNEL_COPY_COUNT: usize = 2;

/// The two are adjacent, so that a packet costs one miss in the TLB.
#[repr(C, align(128))]
struct Slot<T> {
    flow: Flow,
    extension: T,
}

/// `T` is further state that each packet may access, in one cache line.
pub(crate) struct FlowTable<T> {
    slots: Vec<Slot<T>>,
    /// Indexed by flow. The fast path never reads it, because its digests are in `Flow::signatures`.
    access_paths: ChunkedVec<AccessPath>,
    index: FlowIndex,
    free: Vec<FlowId>,
    /// Every flow once, with the time of its last timeout check, oldest first.
    aging_queue: VecDeque<(FlowId, Tick)>,
    seed: Seed,
    tunnel_heap_bytes: usize,
    bytes_per_flow: usize,
    limit: usize,
}

/// A packet's flow, and which side sent it.
#[derive(Clone, Copy)]
pub(crate) struct FlowMatch {
    pub id: FlowId,
    pub side: Side,
    /// The packet's tunnels differ from those stored for its side.
    pub has_new_tunnels: bool,
}

impl<T: Default> FlowTable<T> {
    /// `limit` is in bytes, and includes `extra_bytes_per_flow` that the caller stores elsewhere. The index is sized
    /// for `expected_count` flows.
    pub fn new(limit: usize, extra_bytes_per_flow: usize, expected_count: usize, seed: Seed) -> Self {
        const { assert!(size_of::<Slot<T>>() == 128) };
        let bytes_per_flow = size_of::<Slot<T>>() + OVERHEAD_BYTES_PER_FLOW + extra_bytes_per_flow;
        let limit = limit.min(((1 << FlowId::BITS) - 1) * bytes_per_flow);
        let capacity = limit / bytes_per_flow;
        Self {
            // Untouched pages cost no memory, whereas reallocation would briefly need two copies.
            slots: Vec::with_capacity(capacity + 1),
            access_paths: ChunkedVec::default(),
            index: FlowIndex::new(expected_count.min(capacity)),
            free: Vec::new(),
            aging_queue: VecDeque::new(),
            seed,
            tunnel_heap_bytes: 0,
            bytes_per_flow,
            limit,
        }
    }

    pub fn capacity(&self) -> usize {
        self.limit / self.bytes_per_flow
    }

    /// The part of the memory limit that the table has never used.
    #[inline]
    pub fn unused_bytes(&self) -> usize {
        self.limit.saturating_sub(self.slots.len() * self.bytes_per_flow + self.get_tunnel_bytes())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.aging_queue.len() * self.bytes_per_flow + self.get_tunnel_bytes() >= self.limit
    }

    #[inline]
    fn get_tunnel_bytes(&self) -> usize {
        TUNNEL_COPY_COUNT * (self.access_paths.allocated_len() * size_of::<AccessPath>() + self.tunnel_heap_bytes)
    }

    #[inline]
    pub fn hash(&self, tuple: &FiveTuple) -> u32 {
        self.seed.hash_tuple(tuple)
    }

    #[inline(always)]
    pub fn prefetch_index(&self, hash: u32) {
        self.index.prefetch(hash);
    }

    /// Returns the most likely flow for `hash`. The id may be invalid.
    #[inline(always)]
    pub fn predict(&self, hash: u32) -> FlowId {
        self.index.predict(hash)
    }

    /// Whether any flow has had a tunnel or a PPPoE session.
    #[inline(always)]
    pub fn has_tunnels(&self) -> bool {
        self.access_paths.allocated_len() != 0
    }

    /// For an invalid id, it prefetches the first unused slot.
    #[inline(always)]
    pub fn prefetch_slot(&self, predicted: FlowId, with_extension: bool) {
        let slot = self.slots.as_ptr().wrapping_add(predicted.index().min(self.slots.len()));
        prefetch_lines(slot, if with_extension { 2 } else { 1 });
    }

    /// `predicted` may be invalid.
    #[inline(always)]
    pub fn get(&self, predicted: FlowId) -> Option<&Flow> {
        Some(&self.slots.get(predicted.index())?.flow)
    }

    #[inline(always)]
    pub fn prefetch_tunnels(&self, id: FlowId) {
        if let Some(path) = self.access_paths.get(id.index()) {
            prefetch(path);
        }
    }

    /// Returns the packet's sender, if it continues the `predicted` flow and needs no further check.
    #[inline(always)]
    pub fn confirm(&self, predicted: FlowId, metadata: &PacketMetadata, now: Tick) -> Option<Side> {
        let flow = self.get(predicted)?;
        let side = find_sender(&flow.tuple, &metadata.tuple)?;
        let is_active = now.since(flow.last_seen) <= CLOSED_IDLE_TIMEOUT && !flow.is_closed();
        let signature =
            metadata.encapsulation.signature ^ metadata.encapsulation.pppoe_session.map_or(0, NonZeroU32::get);
        (flow.signatures[side as usize] == signature && is_active && !metadata.flags.syn()).then_some(side)
    }

    #[inline]
    pub fn get_mut(&mut self, id: FlowId) -> &mut Flow {
        &mut self.slots[id.index()].flow
    }

    #[inline]
    pub fn get_extension(&self, id: FlowId) -> &T {
        &self.slots[id.index()].extension
    }

    #[inline]
    pub fn get_with_extension(&mut self, id: FlowId) -> (&mut Flow, &mut T) {
        let Slot { flow, extension } = &mut self.slots[id.index()];
        (flow, extension)
    }

    #[inline]
    pub fn get_with_tunnels(&mut self, id: FlowId) -> (&mut Flow, &FlowTunnels) {
        let flow = &mut self.slots[id.index()].flow;
        let path = self.access_paths.get(id.index()).filter(|_| flow.signatures != [0, 0]);
        (flow, path.map_or(const { &FlowTunnels::NONE }, |path| &path.tunnels))
    }

    /// Returns the `Encapsulation::signature` of the last packet from `side`.
    #[inline]
    fn get_tunnel_signature(&self, id: FlowId, side: Side) -> u32 {
        self.slots[id.index()].flow.signatures[side as usize] ^ self.get_pppoe_mask(id, side)
    }

    #[inline]
    fn get_pppoe_mask(&self, id: FlowId, side: Side) -> u32 {
        let has_access_path = self.slots[id.index()].flow.signatures != [0, 0];
        self.access_paths.get(id.index()).filter(|_| has_access_path).map_or(0, |path| path.get_signature_mask(side))
    }

    /// Whether a packet from `side` in `session` gives the flow its first or a new PPPoE session.
    pub fn is_new_pppoe_session(&self, id: FlowId, side: Side, session: NonZeroU32) -> bool {
        self.access_paths.get(id.index()).is_none_or(|path| path.is_session_changed_by(side, session))
    }

    pub fn set_pppoe_session(&mut self, id: FlowId, side: Side, session: NonZeroU32) {
        let tunnel_signature = self.get_tunnel_signature(id, side);
        self.access_paths.get_or_allocate(id.index()).update_session(side, session);
        self.slots[id.index()].flow.signatures[side as usize] = tunnel_signature ^ session.get();
    }

    pub fn find(&self, hash: u32, metadata: &PacketMetadata, tunnels: &[TunnelHeader]) -> Option<FlowMatch> {
        let (mut best, mut is_tie) = ((0, None), false);
        for id in self.index.find_all(hash) {
            let flow = &self.slots[id.index()].flow;
            let Some(side) = find_sender(&flow.tuple, &metadata.tuple) else { continue };
            if self.get_tunnel_signature(id, side) == metadata.encapsulation.signature {
                return Some(FlowMatch { id, side, has_new_tunnels: false });
            }
            let score = self.score_tunnel_match(id, side, metadata, tunnels);
            if score > best.0 {
                (best, is_tie) = ((score, Some(FlowMatch { id, side, has_new_tunnels: true })), false);
            } else {
                is_tie |= score == best.0;
            }
        }
        // A packet that matches two flows equally well starts a new one.
        best.1.filter(|_| !is_tie)
    }

    /// Scores how well a packet matches a flow with the same 5-tuple but other tunnels; zero for no match.
    ///
    /// Private addresses repeat between tunnels. But the two directions of one connection have different tunnels, and a
    /// handover changes them.
    fn score_tunnel_match(&self, id: FlowId, side: Side, metadata: &PacketMetadata, tunnels: &[TunnelHeader]) -> u8 {
        let flow = &self.slots[id.index()].flow;
        let is_tcp = metadata.tuple.protocol == TCP;
        if is_tcp && metadata.encapsulation.allows_handover && !flow.fits_sequence_space(side, metadata) {
            return 0;
        }
        if flow.has_side_flag(side, FlowFlag::Sent) {
            let continues = if is_tcp { !metadata.flags.syn() } else { side == Side::Server };
            return u8::from(
                metadata.encapsulation.allows_handover && continues && self.get_tunnel_signature(id, side) != 0,
            );
        }
        let (path, mut buffer) = (self.access_paths.get(id.index()), None);
        let opposite = path.map_or(&[][..], |path| path.tunnels.stacks[!side as usize].expand(&mut buffer));
        let (up, down) = if side == Side::Client { (tunnels, opposite) } else { (opposite, tunnels) };
        let same_gateway = up.len() == down.len() && up.iter().zip(down).all(|(up, down)| up.to.ip == down.from.ip);
        let same_ends = same_gateway && up.iter().zip(down).all(|(up, down)| up.from.ip == down.to.ip);
        let acknowledges =
            is_tcp && metadata.flags.ack() && metadata.ack.wrapping_sub(flow.start[!side as usize]) < 1 << 16;
        let may_differ = metadata.encapsulation.allows_handover || tunnels.is_empty() || opposite.is_empty();
        match (same_ends, acknowledges) {
            (true, true) => 5,
            (true, false) => 4,
            // A packet from the same gateway to another tunnel endpoint belongs to another customer.
            (false, true) => 3 * u8::from(may_differ || !same_gateway),
            (false, false) => 2 * u8::from(may_differ),
        }
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, tuple: FiveTuple, now: Tick) -> FlowId {
        let id = self.free.pop().unwrap_or(FlowId(self.slots.len() as u32));
        match self.slots.get_mut(id.index()) {
            Some(slot) => *slot = create_slot(tuple, now),
            None => self.slots.push(create_slot(tuple, now)),
        }
        // The slot of a flow that opens soon.
        if let Some(&next) = self.free.iter().nth_back(2) {
            self.prefetch_slot(next, true);
            self.prefetch_tunnels(next);
        }
        self.index.insert(hash, id);
        self.aging_queue.push_back((id, now));
        id
    }

    /// Reuses a flow's slot for a new connection with the same 5-tuple.
    pub fn reuse(&mut self, id: FlowId, tuple: FiveTuple, now: Tick) {
        self.clear_tunnels(id);
        self.slots[id.index()] = create_slot(tuple, now);
    }

    #[inline]
    pub fn set_tunnels(&mut self, id: FlowId, side: Side, signature: u32, tunnels: TunnelStack) {
        let path = self.access_paths.get_or_allocate(id.index());
        self.tunnel_heap_bytes += tunnels.heap_bytes();
        self.tunnel_heap_bytes -= std::mem::replace(&mut path.tunnels.stacks[side as usize], tunnels).heap_bytes();
        self.slots[id.index()].flow.signatures[side as usize] = signature ^ path.get_signature_mask(side);
    }

    /// Pops the next flow whose timeout check is due. The caller must requeue or remove it.
    #[inline]
    pub fn pop_due(&mut self, now: Tick) -> Option<FlowId> {
        self.pop_older_than(now, AGING_INTERVAL)
    }

    /// Like [`Self::pop_due`], whether or not the check is due.
    pub fn pop_oldest(&mut self, now: Tick) -> Option<FlowId> {
        self.pop_older_than(now, Ticks(0))
    }

    #[inline]
    fn pop_older_than(&mut self, now: Tick, duration: Ticks) -> Option<FlowId> {
        if let Some((ahead, _)) = self.aging_queue.get(16) {
            prefetch(&self.slots[ahead.index()].flow);
        }
        self.aging_queue.pop_front_if(|&mut (_, visited)| now.since(visited) >= duration).map(|(id, _)| id)
    }

    /// Pops the flow with the lowest eviction priority among the next few. The caller must remove it.
    pub fn pop_eviction_victim(&mut self, now: Tick) -> Option<FlowId> {
        let get_priority = |table: &Self, id: FlowId| table.slots[id.index()].flow.eviction_priority();
        let mut victim = self.pop_oldest(now)?;
        for _ in 0..32 {
            let Some(other) = (get_priority(self, victim) > 0).then(|| self.pop_oldest(now)).flatten() else { break };
            let survivor = if get_priority(self, other) < get_priority(self, victim) {
                std::mem::replace(&mut victim, other)
            } else {
                other
            };
            self.requeue(survivor, now);
        }
        Some(victim)
    }

    #[inline]
    pub fn requeue(&mut self, id: FlowId, now: Tick) {
        self.aging_queue.push_back((id, now));
    }

    pub fn remove(&mut self, id: FlowId) {
        self.clear_tunnels(id);
        let tuple = &mut self.slots[id.index()].flow.tuple;
        self.index.remove(self.seed.hash_tuple(tuple), id);
        // No IPv4 packet has these addresses, so no prediction of this slot can be confirmed.
        *tuple = FiveTuple::default();
        self.free.push(id);
    }

    /// Frees all slots. Every flow must have been popped.
    pub fn clear(&mut self) {
        (self.slots, self.access_paths, self.free, self.aging_queue) = Default::default();
        (self.index, self.tunnel_heap_bytes) = (FlowIndex::new(0), 0);
    }

    fn clear_tunnels(&mut self, id: FlowId) {
        if let Some(path) = self.access_paths.get_mut(id.index()) {
            self.tunnel_heap_bytes -= std::mem::take(path).tunnels.heap_bytes();
        }
    }
}

#[inline]
fn create_slot<T: Default>(tuple: FiveTuple, now: Tick) -> Slot<T> {
    let flow = Flow { tuple, flags: 0, last_seen: now, start: [0; 2], signatures: [0; 2], inspection: None };
    Slot { flow, extension: T::default() }
}

/// Which side of `flow` sent a packet with the tuple `packet`.
#[inline(always)]
fn find_sender(flow: &FiveTuple, packet: &FiveTuple) -> Option<Side> {
    // The direction is unpredictable, so it is computed without a branch if the ports differ.
    let [from, to] = packet.ports;
    let forward = if from == to { flow.addresses[0] == packet.addresses[0] } else { flow.ports[0] == from };
    let side = std::hint::select_unpredictable(forward, Side::Client, Side::Server);
    let is_equal = |flow_side: Side, packet_index: usize| {
        flow.ports[flow_side as usize] == packet.ports[packet_index]
            && flow.addresses[flow_side as usize] == packet.addresses[packet_index]
    };
    (is_equal(side, 0) && is_equal(!side, 1) && (flow.protocol, flow.ipv6) == (packet.protocol, packet.ipv6))
        .then_some(side)
}
