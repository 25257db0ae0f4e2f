//! Replaces `chrono-tz`, whose rules are compiled in, so that SQL uses the same zoneinfo database as windows and streams.

#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;
use std::sync::{LazyLock, RwLock};

use chrono::{FixedOffset, LocalResult, NaiveDate, NaiveDateTime, NaiveTime};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

/// Arrow needs a zone to be `Copy`, so each distinct zone is allocated once and never freed.
static ZONES: LazyLock<RwLock<Vec<&'static TimeZone>>> = LazyLock::new(RwLock::default);
static UTC: TimeZone = TimeZone::UTC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tz(&'static TimeZone);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the system's tzdata has no such zone")]
pub struct ParseError;

impl FromStr for Tz {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        if name == "UTC" {
            return Ok(Self(&UTC));
        }
        let zone = TimeZone::get(name).map_err(|_| ParseError)?;
        let find_zone = |zones: &[&'static TimeZone]| zones.iter().copied().find(|known| **known == zone);
        if let Some(known) = find_zone(&ZONES.read().expect("the lock is not poisoned")) {
            return Ok(Self(known));
        }
        let mut zones = ZONES.write().expect("the lock is not poisoned");
        Ok(Self(find_zone(&zones).unwrap_or_else(|| *zones.push_mut(Box::leak(Box::new(zone.clone()))))))
    }
}

impl fmt::Display for Tz {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TzOffset {
    zone: Tz,
    offset: Offset,
}

impl chrono::Offset for TzOffset {
    fn fix(&self) -> FixedOffset {
        FixedOffset::east_opt(self.offset.seconds()).expect("no zone is a day from UTC")
    }
}

/// Interprets `time` as UTC. chrono's range of years is wider than jiff's.
fn to_timestamp(time: &NaiveDateTime) -> Timestamp {
    let seconds = time.and_utc().timestamp();
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

impl chrono::TimeZone for Tz {
    type Offset = TzOffset;

    fn from_offset(offset: &TzOffset) -> Self {
        offset.zone
    }

    fn offset_from_local_date(&self, local: &NaiveDate) -> LocalResult<TzOffset> {
        self.offset_from_local_datetime(&local.and_time(NaiveTime::MIN))
    }

    fn offset_from_local_datetime(&self, local: &NaiveDateTime) -> LocalResult<TzOffset> {
        let with_zone = |offset| TzOffset { zone: *self, offset };
        match self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(to_timestamp(local))).offset() {
            AmbiguousOffset::Unambiguous { offset } => LocalResult::Single(with_zone(offset)),
            AmbiguousOffset::Fold { before, after } => LocalResult::Ambiguous(with_zone(before), with_zone(after)),
            AmbiguousOffset::Gap { .. } => LocalResult::None,
        }
    }

    fn offset_from_utc_date(&self, utc: &NaiveDate) -> TzOffset {
        self.offset_from_utc_datetime(&utc.and_time(NaiveTime::MIN))
    }

    fn offset_from_utc_datetime(&self, utc: &NaiveDateTime) -> TzOffset {
        TzOffset { zone: *self, offset: self.0.to_offset(to_timestamp(utc)) }
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeZone as _;

    use super::*;

    #[test]
    fn converts_times_around_transitions() {
        let zone: Tz = "Europe/Berlin".parse().unwrap();
        let convert = |month, day| {
            zone.with_ymd_and_hms(2025, month, day, 2, 30, 0).map(|time| time.naive_utc().time().to_string())
        };
        assert_eq!(convert(1, 1), LocalResult::Single("01:30:00".into()));
        assert_eq!(convert(3, 30), LocalResult::None);
        assert_eq!(convert(10, 26), LocalResult::Ambiguous("00:30:00".into(), "01:30:00".into()));
        assert_eq!(zone.timestamp_opt(1_751_328_000, 0).unwrap().to_rfc3339(), "2025-07-01T02:00:00+02:00");
        assert_eq!((zone.to_string(), "Mars/Olympus".parse::<Tz>()), ("Europe/Berlin".into(), Err(ParseError)));
    }
}
