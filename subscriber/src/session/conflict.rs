//! Whether two sessions can have one address at the same time.

use std::time::Duration;

use tapline_record::Timestamp;

use super::RETENTION;
use crate::binding::SessionSnapshot;
use crate::identity::{Attribute, Attributes};
use crate::policy::{Source, TimeoutRule};

/// How far apart two sources may date the start of one session.
const SETUP_WINDOW: Duration = Duration::from_secs(10);
/// How many final digits of a phone number are compared, since it may come with or without its country code.
const MSISDN_SUFFIX_DIGITS: usize = 7;
/// An IMEI without its check digit or software version.
const IMEI_DIGITS: usize = 14;

pub(super) fn is_within_setup(first: Timestamp, second: Timestamp) -> bool {
    first.since(second).max(second.since(first)) <= SETUP_WINDOW
}

/// A session with a lease on the address in question.
#[derive(Clone, Copy)]
pub(super) struct Leaseholder<'a> {
    pub snapshot: &'a SessionSnapshot,
    pub since: Timestamp,
    pub last_update: Timestamp,
}

/// Returns the values by which the sessions of two sources are compared, most reliable first.
fn get_line_keys<'a>(attributes: &Attributes<'a>) -> [&'a str; 6] {
    let [msisdn, imei] = [Attribute::Msisdn, Attribute::Imei].map(|attribute| attributes.get(attribute));
    [
        attributes.get(Attribute::Imsi),
        msisdn.get(msisdn.len().saturating_sub(MSISDN_SUFFIX_DIGITS)..).unwrap_or(msisdn),
        imei.get(..IMEI_DIGITS).unwrap_or(imei),
        attributes.get(Attribute::Mac),
        attributes.get(Attribute::RemoteId),
        attributes.get(Attribute::CircuitId),
    ]
}

/// Whether `newer` displaces `older`.
pub(super) fn is_address_conflict(older: Leaseholder, newer: Leaseholder) -> bool {
    let [older_nas, newer_nas] = [older, newer].map(|holder| holder.snapshot.nas());
    let is_same_space = older.snapshot.pool().name.is_same_space(&newer.snapshot.pool().name);
    if !is_same_space || older_nas.source.is_fixed() || newer_nas.source.is_fixed() {
        return false;
    }
    if [older_nas.source, newer_nas.source].contains(&Source::NAT_CONNECTION) {
        return false;
    }
    let is_same_nas = older_nas.index == newer_nas.index;
    if older.snapshot.is_same_subscriber(newer.snapshot) {
        // Where every router has one name, a session of another line is not a parallel one.
        let is_other_line = older.snapshot.attributes().is_other_line(&newer.snapshot.attributes());
        return is_same_nas && (is_other_line || !older_nas.source.allows_parallel_sessions);
    }
    if older_nas.source == newer_nas.source {
        // A session may pass through several gateways, which need not know its name.
        let has_tunnels = [older, newer].iter().all(|holder| holder.snapshot.tunnels().next().is_some());
        if !is_same_nas && has_tunnels && !(older.snapshot.has_name() && newer.snapshot.has_name()) {
            return !(is_within_setup(older.since, newer.since)
                || older.snapshot.shares_uplink(newer.snapshot.tunnels()));
        }
        // An update this long after is not late: each NAS has a pool of its own, although neither names it.
        let is_other_pool =
            older_nas.source.timeout == TimeoutRule::Periodic && older.last_update > newer.since + RETENTION;
        return is_same_nas || !is_other_pool;
    }
    // One line shows in each protocol that sets it up.
    let [older_keys, newer_keys] = [older, newer].map(|holder| get_line_keys(&holder.snapshot.attributes()));
    let comparable =
        older_keys.into_iter().zip(newer_keys).find(|(older, newer)| !older.is_empty() && !newer.is_empty());
    comparable.map_or(newer.since > older.since + SETUP_WINDOW, |(older, newer)| older != newer)
}
