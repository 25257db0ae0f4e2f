//! Time zones, from the system's zoneinfo database, and windows on a zone's calendar.

use anyhow::{Context, Result, ensure};
use jiff::civil::Date;
pub use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::time::{DAY, MINUTE, Micros, TimeRange, floor};

/// Parses `UTC`, a name such as `Europe/Berlin`, or an offset such as `+05:30`.
pub fn parse_zone(name: &str) -> Result<TimeZone> {
    if name.eq_ignore_ascii_case("utc") {
        return Ok(TimeZone::UTC);
    }
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).ok().with_context(|| {
        format!(
            "{name:?} is not a time zone: write UTC, +05:30, or a name from the system's tzdata such as Europe/Berlin"
        )
    })
}

/// Parses a duration such as `5m`, `1h` or `30d`.
pub fn parse_duration(text: &str) -> Result<Micros> {
    let duration = humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok();
    let micros = duration.and_then(|duration| Micros::try_from(duration.as_micros()).ok());
    let micros = micros.filter(|&micros| micros <= 36_525 * DAY);
    micros.with_context(|| format!("{text:?} is not a duration of up to 100 years: write 5m, 1h or 30d"))
}

/// Divides each local day into windows of one period, counted from its midnight.
#[derive(Clone, Debug)]
pub struct Calendar {
    period: Micros,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(period: Micros, zone: TimeZone) -> Result<Self> {
        ensure!(
            period > 0 && period % MINUTE == 0 && DAY % period == 0,
            "a period must be whole minutes that divide a day, such as 5m, 1h or 1d"
        );
        Ok(Self { period, zone })
    }

    pub fn period(&self) -> Micros {
        self.period
    }

    /// Returns the window that contains `time`.
    pub fn window(&self, time: Micros) -> TimeRange {
        let date = self.zone.to_datetime(Timestamp::from_microsecond(time).unwrap_or_default()).date();
        let get_midnight = |day_offset: i64| self.get_start_of_day(date.saturating_add(day_offset.days()));
        // Where clocks go back across midnight, the next day has begun although the local date is unchanged.
        let day_offset = i64::from(get_midnight(1) <= time);
        let day = TimeRange::new(get_midnight(day_offset), get_midnight(day_offset + 1));
        if self.period == DAY {
            return day;
        }
        let start = day.start + floor(time - day.start, self.period);
        TimeRange::new(start, day.end.min(start + self.period))
    }

    /// Returns the window `count` windows after `window`, or before it if `count` is negative.
    pub fn step(&self, window: TimeRange, count: i64) -> TimeRange {
        (0..count.abs()).fold(window, |window, _| self.window(if count < 0 { window.start - 1 } else { window.end }))
    }

    /// Returns the first instant of `date`, which is after 00:00 where a transition skips midnight.
    fn get_start_of_day(&self, date: Date) -> Micros {
        self.zone.to_timestamp(date.into()).unwrap_or(Timestamp::MAX).as_microsecond()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, rfc3339};

    fn find_window(period: Micros, name: &str, time: &str) -> (String, Micros) {
        let time = chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp_micros();
        let window = Calendar::new(period, parse_zone(name).unwrap()).unwrap().window(time);
        (rfc3339(window.start), (window.end - window.start) / HOUR)
    }

    #[test]
    fn hours_and_days_follow_the_zone() {
        assert_eq!(find_window(HOUR, "+05:30", "2026-01-01T00:10:00Z"), ("2025-12-31T23:30:00Z".into(), 1));
        assert_eq!(find_window(DAY, "Europe/Berlin", "2026-03-29T12:00:00Z"), ("2026-03-28T23:00:00Z".into(), 23));
        assert_eq!(find_window(DAY, "Europe/Berlin", "2026-10-25T22:30:00Z"), ("2026-10-24T22:00:00Z".into(), 25));
        assert_eq!(find_window(DAY, "America/Santiago", "2025-09-07T12:00:00Z"), ("2025-09-07T04:00:00Z".into(), 23));
    }

    #[test]
    fn windows_tile_a_year_in_zones_with_unusual_transitions() {
        for name in ["Australia/Lord_Howe", "America/St_Johns", "America/Havana", "Pacific/Apia"] {
            let calendar = Calendar::new(6 * HOUR, parse_zone(name).unwrap()).unwrap();
            let mut window = calendar.window(1_288_000_000_000_000);
            for _ in 0..4 * 450 {
                let next = calendar.step(window, 1);
                assert_eq!((next.start, calendar.step(next, -1)), (window.end, window), "{name}");
                window = next;
            }
        }
    }
}
