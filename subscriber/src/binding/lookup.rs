//! The workers' interface to the bindings.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::Arc;

use arrayvec::ArrayVec;
use tapline_net::{Endpoint, Endpoints, Side, TunnelStacks};
use tapline_record::{Record, Timestamp};

use super::index::{AddressBits, BindingIndex};
use super::rcu_multi_map::Guard;
use super::search::{Search, SearchResult};
use super::snapshot::SessionSnapshot;

/// A handle for reading the bindings from any thread, without a lock.
#[derive(Clone)]
pub struct Subscribers(pub(super) Arc<BindingIndex>);

impl Subscribers {
    /// Returns a view for one batch of look-ups. It sees updates as they are applied, and nothing is freed while it lives.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View { index: &self.0, guard: Guard::new(), latest_lookup: Cell::default() }
    }

    /// Returns false if no subscriber has ever had `address`. It needs no view.
    #[inline]
    pub(crate) fn may_have_binding(&self, address: IpAddr) -> bool {
        self.0.get_levels(address.into()) != 0
    }

    /// Whether `sender` is in a network whose signalling is accepted.
    pub fn is_trusted(&self, sender: IpAddr) -> bool {
        self.0.trust.contains(sender)
    }
}

pub struct View<'a> {
    pub(super) index: &'a BindingIndex,
    guard: Guard,
    latest_lookup: Cell<Timestamp>,
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if self.latest_lookup.get() != Timestamp::ZERO {
            self.index.latest_lookup.store_max(self.latest_lookup.get());
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attribution<'a> {
    /// The session of the client, else that of the server.
    pub session: Option<SessionMatch<'a>>,
    /// The server's session, if `session` is the client's and the server is another subscriber.
    pub peer: Option<SessionMatch<'a>>,
    /// The earliest later time at which the result may differ, given the current bindings.
    pub until: Timestamp,
    /// A tunnel shows that the connection's addresses do not identify the subscriber, whoever has them.
    pub has_foreign_addresses: bool,
}

/// The session that a connection belongs to.
#[derive(Clone, Copy)]
pub struct SessionMatch<'a> {
    /// Which end is the subscriber.
    pub side: Side,
    /// Equal only for the same session with the same attributes and the same `is_confirmed`. Never zero.
    pub id: u64,
    /// False if signalling may have been missed since the session's last evidence.
    pub is_confirmed: bool,
    pub(super) snapshot: &'a SessionSnapshot,
}

impl<'a> SessionMatch<'a> {
    #[inline]
    pub(super) fn new(side: Side, snapshot: &'a SessionSnapshot, is_confirmed: bool) -> Self {
        Self { side, id: snapshot.id() << 1 | u64::from(is_confirmed), is_confirmed, snapshot }
    }

    /// Whether the session has a name for `subscriber` or `unconfirmed_subscriber`.
    #[inline]
    pub fn has_name(&self) -> bool {
        self.snapshot.has_name()
    }

    /// Sets the record's `subscriber` and the session's other identities.
    ///
    /// An unconfirmed session sets `unconfirmed_subscriber` instead, without `cell` and `nas`. It still sets `msisdn`,
    /// `imsi` and `imei`, because rules and pseudonyms need them; the rules remove them.
    #[inline]
    pub fn fill(&self, record: &mut Record<'a>) {
        self.snapshot.fill_record(record);
        if !self.is_confirmed {
            (record.unconfirmed_subscriber, record.cell, record.nas) = (record.subscriber.take(), None, None);
        }
    }
}

impl View<'_> {
    #[inline]
    fn search<'a>(&'a self, tunnels: TunnelStacks<'a>, time: Timestamp) -> Search<'a, 'a> {
        Search::new(self.index, &self.guard, tunnels, time)
    }

    /// Whether any subscriber, in any pool, had this address (or this port of it) at `time`.
    #[inline]
    pub fn is_held(&self, endpoint: &Endpoint, time: Timestamp) -> bool {
        self.has_binding(endpoint, time, |_, _| true)
    }

    /// Whether `predicate` accepts the prefix length and the session of a binding of `endpoint` at `time`.
    #[inline]
    pub(crate) fn has_binding(
        &self,
        endpoint: &Endpoint,
        time: Timestamp,
        predicate: impl Fn(u8, &SessionSnapshot) -> bool,
    ) -> bool {
        let mut is_found = false;
        let mut search = self.search(TunnelStacks::default(), time);
        search.visit_bindings(endpoint, Side::Client, |level, binding| is_found |= predicate(level, &binding.snapshot));
        is_found
    }

    /// Returns the one session that had `address` at `time`.
    pub(crate) fn find_session(&self, address: IpAddr, time: Timestamp) -> Option<&SessionSnapshot> {
        self.search(TunnelStacks::default(), time).find(&Endpoint { ip: address, port: None }, Side::Client).snapshot()
    }

    /// Prefetches the sessions that most likely have these addresses. A look-up alone waits for three cache misses.
    #[inline]
    pub fn prefetch(&self, addresses: impl Iterator<Item = IpAddr>) {
        let read = || self.index.bindings.read(&self.guard);
        let mut hashes = ArrayVec::<u64, 64>::new();
        for address in addresses.map(AddressBits::from) {
            let Some(bit) = self.index.get_levels(address).checked_ilog2() else { continue };
            let hash = self.index.hash_key(address.to_key(bit as u8 + 1, 0));
            read().prefetch_slot(hash);
            _ = hashes.try_push(hash);
        }
        hashes.iter().for_each(|&hash| read().prefetch_item(hash));
        hashes.iter().filter_map(|&hash| read().get(hash).next()).for_each(|binding| binding.snapshot.prefetch());
    }

    /// Returns the sessions of a connection at `time`, and records its traffic as evidence that they are alive.
    #[inline]
    pub fn attribute(&self, endpoints: &Endpoints, tunnels: TunnelStacks, time: Timestamp) -> Attribution<'_> {
        self.latest_lookup.set(self.latest_lookup.get().max(time));
        let mut search = Search::new(self.index, &self.guard, tunnels, time);
        let (side, result, peer) = search.find_connection(endpoints);
        let has_foreign_addresses = search.has_foreign_addresses;
        let SearchResult::Found(snapshot) = result else {
            return Attribution { session: None, peer: None, until: search.until, has_foreign_addresses };
        };
        let peer = peer.map(|peer| SessionMatch::new(Side::Server, peer, search.confirm(peer, Side::Server, false)));
        // Between two subscribers, the access link could be that of either.
        let session = SessionMatch::new(side, snapshot, search.confirm(snapshot, side, peer.is_none()));
        Attribution { session: Some(session), peer, until: search.until, has_foreign_addresses }
    }
}
