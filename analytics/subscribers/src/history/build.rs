//! Turning observations, in any order and with duplicates, into bindings.

use hashbrown::HashMap;
use tapline_analytics_store::time::{Micros, TimeRange};

use super::scope::Scope;
use super::source::{Event, Observation, Session};
use super::{Binding, Ending, MAX_NEIGHBOURS, MAX_SILENCE};

fn sort_observations(observations: &mut Vec<Observation>) {
    observations.sort_unstable_by_key(|observation| {
        let Observation { session, time, event, scope, since } = *observation;
        (session.id, time, event, session.subscriber, scope, since)
    });
    observations.dedup_by(|later, earlier| Observation { since: earlier.since, ..*later } == *earlier);
}

/// Keeps of each session only the observations that decide its bindings in `time_range`: those in it, and those of the
/// nearest record on either side.
pub fn collapse_observations(observations: &mut Vec<Observation>, time_range: TimeRange) {
    sort_observations(observations);
    let (mut kept_count, mut start) = (0, 0);
    while start < observations.len() {
        let id = observations[start].session.id;
        let length = observations[start..].iter().take_while(|other| other.session.id == id).count();
        let group = &observations[start..start + length];
        let (before, rest) = group.split_at(group.partition_point(|other| other.time < time_range.start));
        let first_time = before.last().map_or(Micros::MIN, |latest| latest.time);
        let last_time = rest.iter().map(|other| other.time).find(|&time| time >= time_range.end).unwrap_or(Micros::MAX);
        let current_run = before.iter().rev().take_while(|other| other.time == first_time || !other.event.is_end());
        let since = current_run.map(|other| other.since).min().unwrap_or(first_time);
        for index in start..start + length {
            let observation = observations[index];
            if (first_time..=last_time).contains(&observation.time) {
                let since = if observation.time == first_time { since } else { observation.since };
                observations[kept_count] = Observation { since, ..observation };
                kept_count += 1;
            }
        }
        start += length;
    }
    observations.truncate(kept_count);
}

/// Two access servers with one name can use one session id, so a record does not apply to another subscriber's session.
fn is_same_session(first: &Session, second: &Session) -> bool {
    first.subscriber == second.subscriber
        || first.subscriber == 0
        || second.subscriber == 0
        || first.get_inside_address().is_some()
}

/// Applies one record, given as its observations, to the open bindings of its session.
fn apply_record(record: &[Observation], open: &mut Vec<Binding>, closed: &mut Vec<Binding>) {
    let Observation { session, time, since, event, .. } = record[0];
    let mut is_bound = vec![false; record.len()];
    let find_scope = |scope: Scope| record.binary_search_by_key(&Some(scope), |observation| observation.scope).ok();
    open.retain_mut(|binding| {
        if !is_same_session(&binding.session, &session) {
            return true;
        }
        let index = find_scope(binding.scope);
        index.into_iter().for_each(|index| is_bound[index] = true);
        if binding.session.subscriber == 0 {
            binding.session = session;
        }
        if event == Event::Stop || (index.is_some() && !event.is_end()) {
            binding.last_seen = time;
        }
        if event == Event::Start {
            binding.last_start = time;
        }
        let is_ended = event.is_end() || index.is_none();
        if is_ended {
            closed.push(Binding { end: time, ending: Ending::from_event(event), ..*binding });
        }
        !is_ended
    });
    for (observation, _) in record.iter().zip(is_bound).filter(|&(_, is_bound)| !is_bound) {
        let Some(scope) = observation.scope else { continue };
        let (last_start, ending) = (if event == Event::Start { time } else { since }, Ending::Open);
        let binding = Binding { session, scope, start: since, last_start, last_seen: time, end: Micros::MAX, ending };
        if event.is_end() {
            let last_seen = if event == Event::Stop { time } else { since };
            closed.push(Binding { last_seen, end: time, ending: Ending::from_event(event), ..binding });
        } else {
            open.push(binding);
        }
    }
}

/// Ends each binding without a stop record at the start of a conflicting one that appeared after its last record.
///
/// A probe that knows both sessions reports the displacement itself. Sessions of different access servers may be in
/// overlapping pools that have no names, so there the older one must also have been silent for [`MAX_SILENCE`].
fn infer_displacements(bindings: &mut [Binding]) {
    for index in 0..bindings.len() {
        let binding = bindings[index];
        if binding.ending != Ending::Open {
            continue;
        }
        let later = &bindings[bindings.partition_point(|other| other.start <= binding.last_seen)..];
        let conflicts = later.iter().take(MAX_NEIGHBOURS).filter(|other| {
            let Scope { first_port, last_port, protocol, .. } = other.scope;
            other.session.pool == binding.session.pool
                && other.start < other.end
                && first_port <= binding.scope.last_port
                && binding.scope.has_port(Some(first_port.max(binding.scope.first_port).min(last_port)), protocol)
                && !binding.is_same_holder(other)
        });
        let get_end = |conflict: &Binding| match conflict.session.nas == binding.session.nas {
            true => conflict.start,
            false => conflict.start.max(binding.last_seen + MAX_SILENCE),
        };
        if let Some(end) = conflicts.map(get_end).min() {
            bindings[index] = Binding { end, ending: Ending::Superseded, ..binding };
        }
    }
}

/// Returns the bindings, sorted by key and start. One without an end ends `open_duration` after its last record.
pub fn build_bindings(observations: &mut Vec<Observation>, open_duration: Micros) -> Vec<Binding> {
    sort_observations(observations);
    let (mut bindings, mut open) = (Vec::new(), Vec::new());
    let get_record_key =
        |observation: &Observation| (observation.time, observation.event, observation.session.subscriber);
    for session in observations.chunk_by(|first, second| first.session.id == second.session.id) {
        for record in session.chunk_by(|first, second| get_record_key(first) == get_record_key(second)) {
            apply_record(record, &mut open, &mut bindings);
            // Only sessions that share an id leave more open than one record has addresses.
            let excess_count = open.len().saturating_sub(record.len() + 16 * MAX_NEIGHBOURS);
            bindings.extend(open.drain(..excess_count));
        }
        bindings.append(&mut open);
    }
    bindings.sort_unstable_by_key(|binding| (binding.scope.key, binding.start, binding.session.id));
    bindings.chunk_by_mut(|first, second| first.scope.key == second.scope.key).for_each(infer_displacements);
    for binding in bindings.iter_mut().filter(|binding| matches!(binding.ending, Ending::Open | Ending::Superseded)) {
        binding.end = binding.end.min(binding.last_seen.saturating_add(open_duration));
    }
    bindings
}

/// The range of `bindings` that has each key.
pub fn index_bindings(bindings: &[Binding]) -> HashMap<super::Key, (u32, u32)> {
    let (mut ranges, mut start) = (HashMap::new(), 0);
    for group in bindings.chunk_by(|first, second| first.scope.key == second.scope.key) {
        ranges.insert(group[0].scope.key, (start, start + group.len() as u32));
        start += group.len() as u32;
    }
    ranges
}
