//! The result of a flow's last subscriber look-up, kept for its later packets and its records.

use tapline_net::{FiveTuple, Side, TunnelStacks};
use tapline_record::Timestamp;
use tapline_subscriber::{Attribution, SessionHandle, SessionMatch, VersionSlots, View};

/// It applies from a start time that its owner keeps: that of the flow's counters.
#[derive(Default)]
pub(super) struct AttributionCache {
    session: Option<SessionHandle>,
    /// How long after the start it applies, unless the version has changed.
    valid_micros: u32,
    version: u32,
    slots: VersionSlots,
    side: Side,
    is_confirmed: bool,
    /// The look-up had more than is cached: a session at the other end too, or foreign addresses.
    pub is_partial: bool,
    /// The flow runs in a tunnel or a PPPoE session, so each look-up is evidence that its session is alive.
    pub has_access_link: bool,
}

/// A look-up, with the version that preceded it.
pub(super) struct Lookup<'v> {
    pub attribution: Attribution<'v>,
    version: u32,
    slots: VersionSlots,
    has_access_link: bool,
}

impl<'v> Lookup<'v> {
    /// `tuple` has the client first.
    #[inline]
    pub fn new(view: &'v View<'_>, tuple: &FiveTuple, tunnels: TunnelStacks<'_>, time: Timestamp) -> Self {
        let endpoints = tuple.endpoints();
        let slots = VersionSlots::new(&endpoints, tunnels);
        let version = view.get_version(&slots);
        let has_access_link =
            tunnels.pppoe_session.is_some() || !tunnels.from_client.is_empty() || !tunnels.from_server.is_empty();
        Self { attribution: view.attribute(&endpoints, tunnels, time), version, slots, has_access_link }
    }

    /// Whether both have the same sessions with the same confirmation. Counters are split where that changes.
    pub fn has_same_sessions(&self, other: &Self) -> bool {
        let get_ids = |Attribution { session, peer, .. }: &Attribution<'_>| {
            [session, peer].map(|session| session.map(|session| (session.id, session.is_confirmed)))
        };
        get_ids(&self.attribution) == get_ids(&other.attribution)
    }
}

impl AttributionCache {
    /// Whether it applies to all the time from `start` to `time`.
    #[inline(always)]
    pub fn covers(&self, start: Timestamp, time: Timestamp, view: &View<'_>) -> bool {
        time.micros().wrapping_sub(start.micros()) < self.valid_micros.into()
            && view.get_version(&self.slots) == self.version
    }

    #[inline]
    pub fn get_session(&self) -> Option<SessionMatch<'_>> {
        Some(self.session.as_ref()?.to_match(self.side, self.is_confirmed))
    }

    /// Returns the time at which it stops applying, if its version is current.
    #[inline]
    pub fn get_end(&self, start: Timestamp) -> Timestamp {
        Timestamp::from_micros(start.micros() + u64::from(self.valid_micros))
    }

    #[inline]
    pub fn store(&mut self, start: Timestamp, lookup: &Lookup<'_>) {
        let Attribution { session, peer, until, has_foreign_addresses } = &lookup.attribution;
        *self = Self {
            session: session.as_ref().map(SessionHandle::new),
            valid_micros: until.micros().saturating_sub(start.micros()).try_into().unwrap_or(u32::MAX),
            version: lookup.version,
            slots: lookup.slots,
            side: session.map_or(Side::Client, |session| session.side),
            is_confirmed: session.is_some_and(|session| session.is_confirmed),
            is_partial: peer.is_some() || *has_foreign_addresses,
            has_access_link: lookup.has_access_link,
        };
    }

    /// Moves the start from `start` to `time`, which it must cover.
    #[inline]
    pub fn advance(&mut self, start: Timestamp, time: Timestamp) {
        self.valid_micros -= (time.micros() - start.micros()) as u32;
    }

    #[inline]
    pub fn invalidate(&mut self) {
        self.valid_micros = 0;
    }

    #[inline]
    pub fn prefetch_session(&self) {
        self.session.iter().for_each(SessionHandle::prefetch);
    }
}
