//! One look-up: which of the bindings of a connection's addresses and tunnels applies.

use std::net::IpAddr;
use std::time::Duration;

use smallvec::SmallVec;
use tapline_net::{Endpoint, Endpoints, Side, TunnelHeader, TunnelKind, TunnelStacks};
use tapline_record::Timestamp;

use super::index::{AddressBits, Binding, BindingIndex, PORT_BLOCK_LEVEL, get_keys, get_port_bucket};
use super::rcu_multi_map::Guard;
use super::snapshot::SessionSnapshot;
use super::translation::{MAX_EVENT_LAG, TranslationState, choose_mapping};
use crate::assignment::{AddressAssignment, is_private};
use crate::identity::Attribute;
use crate::policy::{Source, TimeoutRule};

/// How long a result through a translator may be cached. Versions do not cover the inside address.
const TRANSLATION_CACHE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum SearchResult<'a> {
    NotFound,
    Found(&'a SessionSnapshot),
    /// The address is a subscriber's, but the evidence does not show which.
    Ambiguous,
}

impl<'a> SearchResult<'a> {
    #[inline]
    pub fn snapshot(self) -> Option<&'a SessionSnapshot> {
        match self {
            Self::Found(snapshot) => Some(snapshot),
            _ => None,
        }
    }
}

/// How a connection's GTP-U headers compare with a session's signalled tunnels, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TunnelMatch {
    /// They go to its gateway, with a TEID that is not its own.
    Mismatch,
    Unknown,
    /// One has the TEID of its radio side, which may have been reused since a handover.
    AccessSide,
    GatewaySide,
}

#[inline]
fn match_tunnels(snapshot: &SessionSnapshot, tunnels: TunnelStacks) -> TunnelMatch {
    let mut best = None;
    for header in tunnels.from_client.iter().chain(tunnels.from_server).filter(|header| header.teid.is_some()) {
        for endpoint in snapshot.tunnels().filter(|endpoint| endpoint.address == header.to.ip) {
            best = best.max(match (header.teid == Some(endpoint.teid), endpoint.is_at_gateway) {
                (true, true) => Some(TunnelMatch::GatewaySide),
                (true, false) => Some(TunnelMatch::AccessSide),
                (false, true) => Some(TunnelMatch::Mismatch),
                (false, false) => None,
            });
        }
    }
    best.unwrap_or(TunnelMatch::Unknown)
}

/// Returns a digest of the PPPoE session or uplink GTP-U tunnel of the subscriber at `side`, or zero if there is none.
/// It is stored with sessions, so it is unseeded.
#[inline]
fn digest_access_link(tunnels: TunnelStacks, side: Side) -> u32 {
    if let Some(session) = tunnels.pppoe_session {
        return session.get();
    }
    let uplink = if side == Side::Client { tunnels.from_client } else { tunnels.from_server };
    let Some((gateway, teid)) = uplink.iter().find_map(|header| Some((header.to.ip, header.teid?))) else { return 0 };
    let gateway = match gateway {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            (0..4).fold(0, |sum: u32, word| sum.rotate_left(7) ^ (address.to_bits() >> (32 * word)) as u32)
        }
    };
    (gateway.wrapping_mul(0x9e37_79b1) ^ teid).max(1)
}

/// Whether signalling set up this tunnel, with both of its ends, for the session.
fn is_signalled_bearer(snapshot: &SessionSnapshot, header: &TunnelHeader) -> bool {
    snapshot.tunnels().any(|endpoint| endpoint.address == header.to.ip && Some(endpoint.teid) == header.teid)
        && snapshot.tunnels().any(|endpoint| endpoint.address == header.from.ip)
}

/// Whether two sessions that are bound to one address at once describe the same line.
fn is_same_line(first: &SessionSnapshot, second: &SessionSnapshot) -> bool {
    let sources = [first.nas().source, second.nas().source];
    // Sessions of two sources in one pool that were not the same line would have displaced each other.
    let is_joined = sources[0] != sources[1]
        && !sources.iter().any(|source| source.is_fixed())
        && first.pool().name.is_same_space(&second.pool().name);
    is_joined || first.is_same_subscriber(second)
}

/// The tunnel at one depth of a connection's stacks, with the headers of both directions.
#[derive(Clone, Copy)]
struct TunnelLayer<'t> {
    header: &'t TunnelHeader,
    is_bidirectional: bool,
}

impl TunnelLayer<'_> {
    /// Whether the tunnel runs in the operator's transport network, although `outer` has one of its addresses in an
    /// APN or VRF. A subscriber could pass as another through such a tunnel, so one sign of overlap is not enough.
    fn is_in_transport_network(self, outer: &SessionSnapshot, inner: SearchResult) -> bool {
        let ends = [self.header.from.ip, self.header.to.ip];
        let is_gateway =
            |session: &SessionSnapshot| session.nas().address.is_some_and(|address| ends.contains(&address));
        let is_other_pool = inner.snapshot().is_none_or(|inner| !inner.pool().name.is_same_space(&outer.pool().name));
        let is_overlap = ends.into_iter().all(is_private) && (self.is_bidirectional || is_other_pool);
        matches!(self.header.kind, TunnelKind::GtpU | TunnelKind::Mirror | TunnelKind::L2tp)
            && (outer.pool().name.is_address_space || outer.attributes().has_imsi())
            && (is_overlap || is_gateway(outer) || inner.snapshot().is_some_and(is_gateway))
    }
}

pub(super) struct Search<'a, 't> {
    index: &'a BindingIndex,
    guard: &'a Guard,
    tunnels: TunnelStacks<'t>,
    time: Timestamp,
    /// The IP protocol of the connection, if there is one.
    protocol: Option<u8>,
    translation: TranslationState<'a, 't>,
    /// The earliest later time at which a visited binding starts or ends.
    pub until: Timestamp,
    /// Set by [`Self::find_connection`] if a tunnel overruled the innermost addresses.
    pub has_foreign_addresses: bool,
}

impl<'a, 't> Search<'a, 't> {
    #[inline]
    pub fn new(index: &'a BindingIndex, guard: &'a Guard, tunnels: TunnelStacks<'t>, time: Timestamp) -> Self {
        Self {
            index,
            guard,
            tunnels,
            time,
            protocol: None,
            translation: TranslationState::default(),
            until: Timestamp::MAX,
            has_foreign_addresses: false,
        }
    }

    /// Visits the bindings of `endpoint` that apply at the search's time, longest match first, with their levels.
    #[inline]
    pub fn visit_bindings(&mut self, endpoint: &Endpoint, side: Side, mut visit: impl FnMut(u8, &'a Binding)) {
        let address = AddressBits::from(endpoint.ip);
        let mut levels = self.index.get_levels(address);
        while levels != 0 {
            let level = 128 - levels.leading_zeros() as u8;
            levels ^= 1 << (level - 1);
            let port = match endpoint.port {
                _ if address.is_ipv6 || level < PORT_BLOCK_LEVEL => 0,
                Some(port) => port,
                None => continue,
            };
            let key = address.to_key(level, get_port_bucket(level, port));
            for binding in self.index.find_bindings(key, self.index.bindings.read(self.guard)) {
                let ports = binding.ports();
                let is_protocol_match =
                    ports.protocol == 0 || self.protocol.is_none_or(|protocol| protocol == ports.protocol);
                if (ports.first..=ports.last).contains(&port) && is_protocol_match && self.is_applicable(binding, side)
                {
                    visit(level, binding);
                }
            }
        }
    }

    #[inline(always)]
    fn is_applicable(&mut self, binding: &'a Binding, side: Side) -> bool {
        // The stored end is checked first, since it needs no access to the session.
        if binding.end.load() <= self.time {
            return false;
        }
        if !self.has_passed(binding.start()) {
            self.record_if_imminent(binding);
            return false;
        }
        !self.has_passed(binding.end())
            && (!self.has_passed(binding.snapshot.expiry()) || self.outlives_expiry(&binding.snapshot, side))
    }

    #[cold]
    fn record_if_imminent(&mut self, binding: &'a Binding) {
        let is_imminent = binding.start() < binding.end.load() && binding.start() <= self.time + MAX_EVENT_LAG;
        if is_imminent && binding.snapshot.inside_address().is_some() {
            self.translation.imminent = Some(&binding.snapshot);
        }
    }

    #[cold]
    fn outlives_expiry(&self, snapshot: &SessionSnapshot, side: Side) -> bool {
        snapshot.nas().source.timeout != TimeoutRule::Lifetime && self.is_own_link(snapshot, side)
    }

    /// Whether `time` is no later than the search's time. If it is later, the result is valid only until then.
    #[inline]
    fn has_passed(&mut self, time: Timestamp) -> bool {
        if time > self.time {
            self.until = self.until.min(time);
        }
        time <= self.time
    }

    /// Whether the connection runs in the session's own tunnel or PPPoE session.
    #[inline]
    fn is_own_link(&self, snapshot: &SessionSnapshot, side: Side) -> bool {
        let link = digest_access_link(self.tunnels, side);
        (link != 0 && link == snapshot.access_link()) || match_tunnels(snapshot, self.tunnels) > TunnelMatch::Unknown
    }

    /// Returns whether the session is confirmed for this connection, and records the evidence of its access link.
    #[inline]
    pub fn confirm(&mut self, snapshot: &SessionSnapshot, side: Side, can_learn_link: bool) -> bool {
        if self.translation.is_unconfirmed[side as usize] {
            return false;
        }
        let is_observed = !self.has_passed(snapshot.pool().period.confirmed_until.load());
        if self.tunnels == TunnelStacks::default() {
            return is_observed;
        }
        if self.is_own_link(snapshot, side) {
            if snapshot.is_traffic_time_stale(self.time) {
                snapshot.merge_traffic(0, self.time);
                if !is_observed || snapshot.expiry() <= self.time {
                    self.index.traffic_events.push(snapshot.clone());
                }
            }
            return true;
        }
        let link = digest_access_link(self.tunnels, side);
        let is_unknown = snapshot.access_link() == 0 && snapshot.tunnels().next().is_none();
        if is_observed && can_learn_link && link != 0 && is_unknown && !snapshot.nas().source.is_fixed() {
            snapshot.merge_traffic(link, self.time);
            self.index.traffic_events.push(snapshot.clone());
        }
        is_observed
    }

    #[inline(always)]
    pub fn find(&mut self, endpoint: &Endpoint, side: Side) -> SearchResult<'a> {
        // One end of most connections is in no pool.
        if self.index.get_levels(endpoint.ip.into()) == 0 {
            SearchResult::NotFound
        } else {
            self.find_in_pool(endpoint, side)
        }
    }

    #[inline]
    fn find_in_pool(&mut self, endpoint: &Endpoint, side: Side) -> SearchResult<'a> {
        let (mut last, mut count) = (None, 0);
        self.translation.imminent = None;
        self.visit_bindings(endpoint, side, |_, binding| (last, count) = (Some(&binding.snapshot), count + 1));
        let result = match last.or(self.translation.imminent) {
            None => return SearchResult::NotFound,
            Some(_) if count > 1 => self.choose_binding(endpoint, side),
            Some(only) if match_tunnels(only, self.tunnels) == TunnelMatch::Mismatch => SearchResult::Ambiguous,
            Some(only) => SearchResult::Found(only),
        };
        match result.snapshot().and_then(|snapshot| Some((snapshot, snapshot.inside_address()?))) {
            Some((translation, inside_address)) => self.follow_translation(translation, inside_address, side),
            None => result,
        }
    }

    #[inline(never)]
    fn follow_translation(
        &mut self,
        translation: &SessionSnapshot,
        inside_address: IpAddr,
        side: Side,
    ) -> SearchResult<'a> {
        self.until = self.until.min(self.time + TRANSLATION_CACHE_TIME);
        self.translation.is_unconfirmed[side as usize] =
            self.has_passed(translation.pool().period.confirmed_until.load());
        // A translator binds only port blocks, so an address without a port cannot lead to another.
        self.find(&Endpoint { ip: inside_address, port: None }, side)
            .snapshot()
            .map_or(SearchResult::Ambiguous, SearchResult::Found)
    }

    /// Chooses among several bindings: by tunnel, then by the longest match within one pool.
    #[cold]
    fn choose_binding(&mut self, endpoint: &Endpoint, side: Side) -> SearchResult<'a> {
        let (mut candidates, tunnels, time) = (SmallVec::<_, 8>::new(), self.tunnels, self.time);
        self.visit_bindings(endpoint, side, |level, binding| {
            let (snapshot, attributes) = (&binding.snapshot, binding.snapshot.attributes());
            let rank = (match_tunnels(snapshot, tunnels), level, !snapshot.nas().source.is_fixed());
            // Of several sessions of one line, the confirmed one with the most detail, then the latest.
            let is_confirmed = time < snapshot.pool().period.confirmed_until.load();
            let has_cell = !attributes.get(Attribute::Cell).is_empty();
            let detail = (
                snapshot.has_name(),
                is_confirmed,
                attributes.has_imsi(),
                has_cell,
                snapshot.nas().source.name_priority,
                attributes.subscriber().len(),
                binding.start(),
            );
            candidates.push((rank, detail, snapshot));
        });
        candidates.iter().for_each(|(.., snapshot)| _ = self.has_passed(snapshot.pool().period.confirmed_until.load()));
        let Some(&((best_match, best_level, is_best_signalled), _, best)) =
            candidates.iter().max_by_key(|(rank, detail, _)| (*rank, *detail))
        else {
            return SearchResult::NotFound;
        };
        if best.nas().source == Source::NAT_CONNECTION {
            let mappings =
                candidates.iter().filter(|((_, level, _), ..)| *level == best_level).map(|&(.., mapping)| mapping);
            return choose_mapping(mappings, self.translation.get_remote_end(side))
                .map_or(SearchResult::Ambiguous, SearchResult::Found);
        }
        let is_contested = candidates.iter().any(|&((other_match, level, is_signalled), _, other)| {
            if is_same_line(other, best) {
                return (other_match, best_match) == (TunnelMatch::Mismatch, TunnelMatch::Unknown);
            }
            let is_tied = level == best_level || !other.pool().name.is_same_space(&best.pool().name);
            // A tunnel of each shows that two subscribers' packets have been taken for one connection.
            other_match > TunnelMatch::Unknown
                || (other_match == best_match && is_signalled && is_best_signalled && is_tied)
        });
        if is_contested || best_match == TunnelMatch::Mismatch {
            SearchResult::Ambiguous
        } else if best.has_name() && !best.attributes().get(Attribute::Cell).is_empty() {
            SearchResult::Found(best)
        } else {
            // The session that knows the tunnel may know less about the subscriber than another of its line.
            let line = candidates.iter().filter(|&&((tunnel_match, level, _), _, other)| {
                tunnel_match != TunnelMatch::Mismatch && level == best_level && is_same_line(other, best)
            });
            let detailed = line.max_by_key(|(rank, detail, snapshot)| {
                (snapshot.has_name(), !snapshot.attributes().get(Attribute::Cell).is_empty(), *rank, *detail)
            });
            let is_named = |other: &&SessionSnapshot| !best.has_name() || other.is_same_subscriber(best);
            SearchResult::Found(detailed.map(|candidate| candidate.2).filter(is_named).unwrap_or(best))
        }
    }

    /// Returns the session without an address whose GTP-U tunnel carries the connection, its side, and whether the
    /// tunnel is its uplink.
    #[inline(never)]
    fn find_by_tunnel(&mut self) -> Option<(Side, &'a SessionSnapshot, bool)> {
        let (mut best, TunnelStacks { from_client, from_server, .. }) = (None, self.tunnels);
        for (sender, headers) in [(Side::Client, from_client), (Side::Server, from_server)] {
            let Some((address, teid)) = headers.iter().find_map(|it| Some((it.to.ip, it.teid?))) else { continue };
            let keys = get_keys(AddressAssignment::from_tunnel(address, teid));
            let (index, guard) = (self.index, self.guard);
            let mut bindings = keys.flat_map(|key| index.find_bindings(key, index.bindings.read(guard)));
            let Some(binding) = bindings.find(|binding| self.is_applicable(binding, sender)) else { continue };
            let is_uplink =
                binding.snapshot.tunnels().any(|it| (it.address, it.teid, it.is_at_gateway) == (address, teid, true));
            if is_uplink || best.is_none() {
                best = Some((if is_uplink { sender } else { !sender }, &binding.snapshot, is_uplink));
            }
        }
        best
    }

    #[inline]
    fn find_either(&mut self, client: &Endpoint, server: &Endpoint) -> (Side, SearchResult<'a>) {
        match self.find(client, Side::Client) {
            SearchResult::NotFound => (Side::Server, self.find(server, Side::Server)),
            result => (Side::Client, result),
        }
    }

    /// Returns the subscriber's side and session, and the server's session if the server is another subscriber.
    #[inline]
    pub fn find_connection(
        &mut self,
        endpoints: &'t Endpoints,
    ) -> (Side, SearchResult<'a>, Option<&'a SessionSnapshot>) {
        self.protocol = Some(endpoints.protocol);
        self.translation.endpoints = Some(endpoints);
        let (side, inner) = self.find_either(&endpoints.client, &endpoints.server);
        if !(self.tunnels.from_client.is_empty() && self.tunnels.from_server.is_empty()) {
            let inner_address = if side == Side::Client { endpoints.client.ip } else { endpoints.server.ip };
            if let Some((outer_side, outer)) = self.find_tunnel_owner(inner_address, inner) {
                self.has_foreign_addresses = true;
                return (outer_side, outer, None);
            }
            let mut headers = self.tunnels.from_client.iter().chain(self.tunnels.from_server);
            self.has_foreign_addresses =
                matches!(inner, SearchResult::Ambiguous) && headers.any(|header| header.teid.is_some());
            if let Some((tunnel_side, session, is_uplink)) =
                self.index.has_tunnel_keys().then(|| self.find_by_tunnel()).flatten()
            {
                // The addresses inside such a tunnel are the subscriber's own choice, and may equal another's.
                let is_decisive = match inner {
                    SearchResult::NotFound => true,
                    SearchResult::Ambiguous => is_uplink && session.has_name(),
                    SearchResult::Found(other) => is_uplink && session.has_name() && !other.is_same_subscriber(session),
                };
                if is_decisive {
                    self.has_foreign_addresses = true;
                    return (tunnel_side, SearchResult::Found(session), None);
                }
            }
        }
        let peer = inner.snapshot().filter(|_| side == Side::Client).and_then(|client| {
            // The client's tunnel says nothing about the server's session.
            let tunnels = std::mem::take(&mut self.tunnels);
            let server = self.find(&endpoints.server, Side::Server).snapshot();
            self.tunnels = tunnels;
            server.filter(|server| {
                let is_reachable =
                    !is_private(endpoints.server.ip) || server.pool().name.is_same_space(&client.pool().name);
                is_reachable && !server.is_same_subscriber(client)
            })
        });
        (side, inner, peer)
    }

    /// Whether a tunnel whose addresses are not bound may still be a customer's, with private addresses of its own.
    fn may_be_customer_tunnel(&self, header: &TunnelHeader, inner_address: IpAddr) -> bool {
        let is_softwire = matches!(header.kind, TunnelKind::IpInIp | TunnelKind::Gre)
            && header.to.ip.is_ipv6()
            && inner_address.is_ipv4();
        let is_in_pool = [header.from.ip, header.to.ip].into_iter().any(|end| self.index.is_in_pool_network(end));
        !matches!(header.kind, TunnelKind::GtpU | TunnelKind::Mirror)
            && is_private(inner_address)
            && (is_softwire || is_in_pool)
    }

    /// Returns the session of the outermost tunnel that is a subscriber's, or `None` if all are the operator's.
    fn find_tunnel_owner(
        &mut self,
        inner_address: IpAddr,
        inner: SearchResult<'a>,
    ) -> Option<(Side, SearchResult<'a>)> {
        let TunnelStacks { from_client, from_server, .. } = self.tunnels;
        let (mut is_in_access_link, mut is_ambiguous) = (false, false);
        for depth in 0..from_client.len().max(from_server.len()) {
            let (up, down) = (from_client.get(depth), from_server.get(depth));
            if inner
                .snapshot()
                .is_some_and(|session| up.iter().chain(&down).any(|header| is_signalled_bearer(session, header)))
            {
                continue;
            }
            // A mirror in plain GRE carries both directions of a connection the same way.
            let is_mirror = up.zip(down).is_some_and(|(up, down)| (up.from.ip, up.to.ip) == (down.from.ip, down.to.ip));
            let is_bidirectional = up.is_some() && down.is_some();
            if let Some(header) = up.or(down) {
                is_ambiguous |= is_in_access_link || (!is_mirror && self.may_be_customer_tunnel(header, inner_address));
            }
            let up = up.map(|header| (header, &header.from, &header.to));
            let down = down.map(|header| (header, &header.to, &header.from));
            for (header, client, server) in
                up.into_iter().chain(down.filter(|down| up.is_none_or(|up| (up.1, up.2) != (down.1, down.2))))
            {
                let layer = TunnelLayer { header, is_bidirectional };
                let mut is_owned = false;
                for (endpoint, side) in [(client, Side::Client), (server, Side::Server)] {
                    self.visit_bindings(endpoint, side, |_, binding| {
                        is_owned |= is_in_access_link || !layer.is_in_transport_network(&binding.snapshot, inner);
                    });
                }
                if is_owned {
                    return Some(self.find_either(client, server));
                }
            }
            is_in_access_link |= up.or(down).is_some_and(|(header, ..)| {
                matches!(header.kind, TunnelKind::GtpU | TunnelKind::L2tp | TunnelKind::Capwap)
            });
        }
        is_ambiguous.then_some((Side::Client, SearchResult::Ambiguous))
    }
}
