//! The history of bindings: which session had which address, network or port block, and when.

mod build;
mod scope;
mod source;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use hashbrown::{HashMap, HashSet};
use tapline_analytics_store::time::{DAY, Micros, SECOND};

pub use self::build::collapse_observations;
pub use self::scope::{ADDRESS_LEVEL, Address, Key, Scope, parse_protocol};
pub use self::source::{Event, HistorySource, MAX_FILTER_VALUES, Observation, Selection, Session, SessionRecord};

/// The probe's default `--session-age`: a session that is silent for longer has timed out, unless it has traffic.
pub const MAX_SILENCE: Micros = DAY;
/// Bounds the searches among the bindings of one key that are adjacent in time.
const MAX_NEIGHBOURS: usize = 64;
/// Sessions of different sources that have no identifier in common are of one line if they start this close together.
const MAX_START_DIFFERENCE: Micros = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Open,
    Stop,
    Timeout,
    Displaced,
    NasRestart,
    /// A later record of the session lacks the address.
    Released,
    /// It has no stop record, and another subscriber's session has started on the address.
    Superseded,
}

impl Ending {
    fn from_event(event: Event) -> Self {
        match event {
            Event::Stop => Self::Stop,
            Event::Timeout => Self::Timeout,
            Event::Displaced => Self::Displaced,
            Event::NasRestart => Self::NasRestart,
            Event::Start | Event::Update => Self::Released,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Binding {
    pub session: Session,
    pub scope: Scope,
    pub start: Micros,
    /// The time of its last `start` record. A probe that has lost its state repeats that record.
    pub last_start: Micros,
    /// The last time at which the session's source showed that it had the address.
    pub last_seen: Micros,
    pub end: Micros,
    pub ending: Ending,
}

impl Binding {
    /// Whether both sessions are of one subscriber or, as reported by different sources, of one line.
    fn is_same_holder(&self, other: &Self) -> bool {
        let (first, second) = (&self.session, &other.session);
        if first.get_inside_address().is_some() && second.get_inside_address().is_some() {
            return first.inside_address == second.inside_address;
        }
        if first.subscriber == second.subscriber && first.subscriber != 0 {
            return true;
        }
        let common_identifier = first.line.iter().zip(second.line).find(|&(&first, second)| first != 0 && second != 0);
        first.source != second.source
            && first.pool == second.pool
            && match common_identifier {
                Some((&first, second)) => first == second,
                None => (self.start - other.start).abs() <= MAX_START_DIFFERENCE,
            }
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    pub port: Option<u16>,
    /// 0 if unknown.
    pub protocol: u8,
}

/// A binding that covers an endpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Match<'a> {
    pub binding: &'a Binding,
    /// The binding that names the subscriber: that of a NAT's inside address if it has one, else `binding`.
    pub holder: &'a Binding,
    /// 0 if the session has no name.
    pub subscriber: u64,
}

impl Match<'_> {
    /// The last time up to which records show that the subscriber had the endpoint.
    pub fn get_last_seen(&self) -> Micros {
        self.binding.last_seen.min(self.holder.last_seen)
    }
}

/// Returns the match that names the subscriber, unless `matches` disagree or have no name.
pub fn select_holder<'a>(matches: &[Match<'a>]) -> Option<Match<'a>> {
    let named = matches.iter().filter(|candidate| candidate.subscriber != 0);
    let best = *named.min_by_key(|candidate| (candidate.holder.session.source, -candidate.get_last_seen()))?;
    let agrees = |other: &Match<'_>| other.subscriber == best.subscriber || other.holder.is_same_holder(best.holder);
    matches.iter().all(agrees).then_some(best)
}

/// The ranges of a [`History`]'s bindings whose networks contain one address, the longest prefix first.
#[derive(Clone, Debug, Default)]
pub struct AddressIndex {
    ranges: Vec<(u32, u32)>,
    has_port_blocks: bool,
}

impl AddressIndex {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && !self.has_port_blocks
    }
}

pub struct History {
    /// Sorted by key and start.
    bindings: Vec<Binding>,
    /// For each binding, the latest end among it and the earlier ones of its key.
    max_ends: Vec<Micros>,
    ranges: HashMap<Key, (u32, u32)>,
    /// In descending order.
    prefix_levels: Vec<u8>,
    port_levels: Vec<u8>,
    /// The addresses that have port blocks.
    shared_addresses: HashSet<Address>,
}

impl History {
    /// A binding without an end is taken to last for `open_duration` after its last record.
    pub fn build(observations: &mut Vec<Observation>, open_duration: Micros) -> Self {
        let bindings = build::build_bindings(observations, open_duration);
        let (ranges, mut max_ends) = (build::index_bindings(&bindings), Vec::with_capacity(bindings.len()));
        for group in bindings.chunk_by(|first, second| first.scope.key == second.scope.key) {
            max_ends.extend(group.iter().scan(Micros::MIN, |max_end, binding| {
                *max_end = binding.end.max(*max_end);
                Some(*max_end)
            }));
        }
        let mut is_used = [false; 256];
        ranges.keys().for_each(|key| is_used[usize::from(key.level)] = true);
        let levels = (0..=u8::MAX).rev().filter(|&level| is_used[usize::from(level)]);
        let (prefix_levels, port_levels) = levels.partition(|&level| level <= ADDRESS_LEVEL);
        let shared_addresses = ranges.keys().filter(|key| key.is_port_block()).map(|key| key.address).collect();
        Self { bindings, max_ends, ranges, prefix_levels, port_levels, shared_addresses }
    }

    pub fn get_memory_size(&self) -> usize {
        let Self { bindings, max_ends, ranges, shared_addresses, .. } = self;
        size_of_val(&bindings[..])
            + size_of_val(&max_ends[..])
            + ranges.allocation_size()
            + shared_addresses.allocation_size()
    }

    pub fn list_bindings(&self) -> &[Binding] {
        &self.bindings
    }

    /// The other names in the sessions that shared an address and a line with one of `subscriber`. With
    /// `Ordering::Less` their source is one that a probe prefers, and with `Ordering::Greater` the reverse.
    pub fn list_joined_subscribers(&self, subscriber: u64, source_order: Ordering) -> impl Iterator<Item = u64> {
        let is_direct = |binding: &&Binding| binding.session.get_inside_address().is_none();
        let own =
            self.bindings.iter().filter(move |binding| binding.session.subscriber == subscriber).filter(is_direct);
        let joined = own.flat_map(move |own| {
            let indices = self.list_started(self.ranges[&own.scope.key], own.end.saturating_sub(1));
            let overlapping =
                indices.take_while(|&index| self.max_ends[index] > own.start).map(|index| &self.bindings[index]);
            overlapping.filter(is_direct).filter(move |other| {
                other.end > own.start
                    && other.session.source.cmp(&own.session.source) == source_order
                    && own.is_same_holder(other)
            })
        });
        joined.map(|other| other.session.subscriber).filter(move |&other| other != subscriber)
    }

    /// Whether a recent binding of `key` is only inferred to have ended, which a later record can contradict.
    pub fn has_superseded(&self, key: Key) -> bool {
        let indices = self.ranges.get(&key).into_iter().flat_map(|&range| self.list_started(range, Micros::MAX));
        indices.take(MAX_NEIGHBOURS).any(|index| self.bindings[index].ending == Ending::Superseded)
    }

    /// The networks that contain `address`, at each prefix length that any binding has.
    pub fn list_networks(&self, address: Address) -> impl Iterator<Item = Key> {
        let levels = self.prefix_levels.iter().take_while(move |&&level| level >= address.get_min_level());
        levels.map(move |&level| Key::new(address, 0, level))
    }

    /// Overwrites `index`, so that its buffer serves many rows.
    pub fn locate_address(&self, address: Address, index: &mut AddressIndex) {
        index.ranges.clear();
        index.ranges.extend(self.list_networks(address).filter_map(|key| self.ranges.get(&key)));
        index.has_port_blocks = self.shared_addresses.contains(&address);
    }

    fn list_port_ranges(&self, index: &AddressIndex, endpoint: Endpoint) -> impl Iterator<Item = (u32, u32)> {
        let port = endpoint.port.filter(|_| index.has_port_blocks);
        let levels = port.into_iter().flat_map(|port| self.port_levels.iter().map(move |&level| (port, level)));
        levels.filter_map(move |(port, level)| self.ranges.get(&Key::new(endpoint.address, port, level)).copied())
    }

    /// The indices in `range` of the bindings that start by `time`, the latest first.
    #[inline]
    fn list_started(&self, (start, end): (u32, u32), time: Micros) -> impl Iterator<Item = usize> {
        let (start, end) = (start as usize, end as usize);
        (start..start + self.bindings[start..end].partition_point(|binding| binding.start <= time)).rev()
    }

    #[inline]
    fn list_active(&self, range: (u32, u32), time: Micros) -> impl Iterator<Item = &Binding> {
        let indices = self.list_started(range, time).take_while(move |&index| self.max_ends[index] > time);
        indices.map(|index| &self.bindings[index]).filter(move |binding| binding.end > time)
    }

    /// Overwrites `matches` with the bindings of the longest match at `time`. A port block is longer than an address.
    pub fn find_matches<'a>(
        &'a self,
        index: &AddressIndex,
        endpoint: Endpoint,
        time: Micros,
        matches: &mut Vec<Match<'a>>,
    ) {
        matches.clear();
        for range in self.list_port_ranges(index, endpoint) {
            let active = self.list_active(range, time);
            for binding in active.filter(|binding| binding.scope.has_port(endpoint.port, endpoint.protocol)) {
                self.push_matches(binding, time, matches);
            }
        }
        for &range in &index.ranges {
            if matches.is_empty() {
                self.list_active(range, time).for_each(|binding| self.push_matches(binding, time, matches));
            }
        }
    }

    /// A NAT's record names the subscriber whom the probe knew then, so the inside address's own history comes first.
    #[inline]
    fn push_matches<'a>(&'a self, binding: &'a Binding, time: Micros, matches: &mut Vec<Match<'a>>) {
        let mut subscriber = binding.session.subscriber;
        if let Some(inside_address) = binding.session.get_inside_address() {
            let count = matches.len();
            for &range in self.list_networks(inside_address).filter_map(|key| self.ranges.get(&key)) {
                let to_match = |holder: &'a Binding| Match { binding, holder, subscriber: holder.session.subscriber };
                matches.extend(self.list_active(range, time).map(to_match));
                if matches.len() > count {
                    return;
                }
                if self.list_started(range, time).next().is_some() {
                    subscriber = 0;
                }
            }
        }
        matches.push(Match { binding, holder: binding, subscriber });
    }

    /// The binding of `subscriber` on `endpoint`, of any length, that starts by `time` and ends last.
    pub fn find_binding_of(
        &self,
        subscriber: u64,
        index: &AddressIndex,
        endpoint: Endpoint,
        time: Micros,
    ) -> Option<&Binding> {
        let ranges = self.list_port_ranges(index, endpoint).chain(index.ranges.iter().copied());
        let indices = ranges.flat_map(|range| self.list_started(range, time).take(MAX_NEIGHBOURS));
        let bindings = indices.map(|index| &self.bindings[index]).filter(|binding| {
            binding.session.subscriber == subscriber && binding.scope.has_port(endpoint.port, endpoint.protocol)
        });
        bindings.max_by_key(|binding| binding.end)
    }
}
