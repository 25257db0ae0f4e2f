//! What an update means for the session that already has its NAS and id.
//!
//! Messages are lost, repeated and reordered, and a NAS reuses its ids after a restart.

use std::time::Duration;

use super::store::{Session, State};
use super::{RETRY_WINDOW, ROUNDING};
use crate::identity::Attribute;
use crate::update::{EndReason, Event, SessionUpdate};

/// How long a Start that is identical to the session's own is taken for a retransmission.
const START_WINDOW: Duration = Duration::from_secs(600);
/// The most by which `session_seconds` can be behind and not have wrapped around.
const MAX_REORDER_SECONDS: u16 = 7200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UpdateAction {
    Apply,
    /// It is the session's Start, after a later message: it can only add what is still unknown.
    FillIn,
    /// It is of a new session with the same id.
    Replace,
    Repeat,
    Late,
}

/// `is_copy` is true if the update has another sender than the session's first message.
/// `had_predecessor` tells whether an earlier session with this id is known to have been open by the update's time.
pub(super) fn classify_update(
    session: &Session,
    update: &SessionUpdate,
    is_copy: bool,
    had_predecessor: impl Fn() -> bool,
) -> UpdateAction {
    if update.is_replica() {
        return classify_replica(session, update);
    }
    let is_other_subscriber = session.snapshot.conflicts_with(&update.identity);
    if is_ahead_of_clock(session, update) {
        return if update.event == Event::Stop { UpdateAction::Apply } else { UpdateAction::Replace };
    }
    if update.event == Event::Stop {
        return match session.state {
            _ if stops_predecessor(session, update, is_other_subscriber, had_predecessor) => UpdateAction::Late,
            State::Stopped(_) => UpdateAction::Repeat,
            _ => UpdateAction::Apply,
        };
    }
    if is_other_subscriber {
        let is_older = update.start_time.map_or(update.time, |start| start + ROUNDING) < session.start_time();
        return if is_older { UpdateAction::Late } else { UpdateAction::Replace };
    }
    match (session.state, update.event) {
        (State::Stopped(reason), _) => classify_after_stop(session, update, reason, is_copy),
        (_, Event::Start) => classify_second_start(session, update),
        (State::Expired, _) if update.time <= session.last_update => UpdateAction::Late,
        _ if update.time + ROUNDING < session.last_update || is_superseded(session, update) => UpdateAction::Late,
        _ => UpdateAction::Apply,
    }
}

/// Whether a Stop is that of an earlier session with the same id. In doubt it is not, since a session that wrongly
/// stays open gives its name to the next user of its address.
fn stops_predecessor(
    session: &Session,
    stop: &SessionUpdate,
    is_other_subscriber: bool,
    had_predecessor: impl Fn() -> bool,
) -> bool {
    let start = session.start_time();
    if is_other_subscriber {
        // The name can change within a session, as at a captive portal.
        return stop.start_time.is_none_or(|other| other + ROUNDING < start) || session.has_other_addresses(stop);
    }
    // Its time alone proves nothing: the Start may have been delayed without saying so.
    session.fingerprint != 0 && stop.time + ROUNDING < start && (session.has_other_addresses(stop) || had_predecessor())
}

/// Whether `session_seconds` shows an Interim to be older than one that arrived just before it.
fn is_superseded(session: &Session, update: &SessionUpdate) -> bool {
    let seconds_behind =
        update.session_seconds.filter(|_| session.sequence != 0).map_or(0, |age| session.sequence.wrapping_sub(age));
    (1..=MAX_REORDER_SECONDS).contains(&seconds_behind) && update.time < session.last_update + RETRY_WINDOW
}

/// The clock has stepped back, or an earlier packet had a corrupt timestamp.
pub(super) fn is_ahead_of_clock(session: &Session, update: &SessionUpdate) -> bool {
    !update.is_replica() && session.last_update > update.arrival + RETRY_WINDOW
}

/// Another process has classified the messages already, so the later state wins. Only a Stop outranks what follows it.
fn classify_replica(session: &Session, replica: &SessionUpdate) -> UpdateAction {
    let (last_update, attributes) = (session.last_update, session.snapshot.attributes());
    let start = replica.start_time.unwrap_or(replica.time);
    let is_same_start = start == session.start_time() && replica.fingerprint == session.fingerprint;
    let has_imsi = replica.identity[Attribute::Imsi].as_deref().is_some_and(|imsi| !imsi.is_empty());
    let has_changed_kind = attributes.has_imsi() != has_imsi && !(has_imsi && start == session.start_time());
    let has_lost_name = !has_imsi
        && !attributes.get(Attribute::UserName).is_empty()
        && replica.identity[Attribute::UserName].as_deref().is_none_or(str::is_empty);
    let is_other_subscriber = session.snapshot.has_name()
        && (attributes.conflicts_with(&replica.identity) || has_changed_kind || has_lost_name);
    let is_other_subscriber = is_other_subscriber
        || replica.replica().is_some_and(|it| it.inside_address != session.snapshot.inside_address());
    match (session.state, replica.event) {
        _ if is_other_subscriber && replica.time >= last_update => UpdateAction::Replace,
        _ if is_other_subscriber => UpdateAction::Late,
        (_, Event::Stop) if replica.time < session.start_time() => UpdateAction::Late,
        (State::Stopped(_), Event::Stop) if replica.time <= last_update + ROUNDING => UpdateAction::Repeat,
        (_, Event::Stop) => UpdateAction::Apply,
        _ if replica.time < last_update => UpdateAction::Late,
        (State::Stopped(_), _) if replica.time > last_update + RETRY_WINDOW => UpdateAction::Replace,
        (State::Stopped(_), _) if !is_same_start && start + ROUNDING > last_update => UpdateAction::Replace,
        (State::Stopped(_), _) => UpdateAction::Late,
        (State::Expired, _) if replica.time == last_update => UpdateAction::Repeat,
        _ => UpdateAction::Apply,
    }
}

fn classify_after_stop(session: &Session, update: &SessionUpdate, reason: EndReason, is_copy: bool) -> UpdateAction {
    let stop_time = session.last_update;
    let is_past_retries = update.time > stop_time + RETRY_WINDOW;
    let is_new = if update.event == Event::Start {
        let is_other_start = update.fingerprint != session.fingerprint && session.fingerprint != 0 && !is_copy;
        // A NAS does not retransmit what it sent before a restart.
        is_other_start || reason == EndReason::NasRestart || update.nas.source.is_start_unique || is_past_retries
    } else {
        // A delayed Interim seems to be of a session that began later than it did. And a restart may have been that of
        // another NAS of the same name.
        update.start_time.is_some_and(|start| start > stop_time + RETRY_WINDOW)
            || (reason == EndReason::NasRestart && is_past_retries)
    };
    if is_new && update.time >= stop_time { UpdateAction::Replace } else { UpdateAction::Late }
}

fn classify_second_start(session: &Session, update: &SessionUpdate) -> UpdateAction {
    let age = update.time.since(session.start_time());
    if update.fingerprint == session.fingerprint && age < START_WINDOW {
        UpdateAction::Repeat
    } else if update.nas.source.is_start_unique || (age > RETRY_WINDOW && update.time > session.last_update) {
        UpdateAction::Replace
    } else if session.fingerprint == 0 {
        UpdateAction::FillIn
    } else if update.time < session.last_update {
        UpdateAction::Late
    } else {
        // Some access servers send a Start for each address family.
        UpdateAction::Apply
    }
}
