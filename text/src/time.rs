//! Dates and times as vendors, databases and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

use crate::ValueError;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The order of a date such as `03/04/2026`. A date with dots always has the day first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// Returns the order that the time `text` implies: `DayFirst` for `21/03/2026`, and `None` for `03/04/2026`.
    pub fn detect(text: &str) -> Option<Self> {
        let mut scanner = Scanner(text.as_bytes());
        match scanner.read_date()? {
            DateFields::YearLast { first: 13.., second: ..=12, .. } => Some(Self::DayFirst),
            DateFields::YearLast { first: ..=12, second: 13.., .. } => Some(Self::MonthFirst),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParsedTime {
    /// Unix time, or a time with an offset or a zone.
    Instant(Timestamp),
    /// A date and time of day in a zone that the caller must supply.
    Local(DateTime),
    Date(Date),
}

/// Parses RFC 3339, regional spellings with a four-digit year, compact digits, and Unix time from seconds to
/// nanoseconds. `date_order` applies only where `text` itself is ambiguous.
pub fn parse_time(text: &str, date_order: Option<DateOrder>) -> Result<ParsedTime, ValueError> {
    if let Some(time) = parse_iso_time(text).or_else(|| parse_digits(text)) {
        return Ok(time);
    }
    let mut scanner = Scanner(text.as_bytes());
    let (year, month, day) = match scanner.read_date().ok_or(ValueError::InvalidTime)? {
        DateFields::Known { year, month, day } => (year, month, day),
        DateFields::YearLast { first, second, year } if first > 12 || first == second => (year, second, first),
        DateFields::YearLast { first, second, year } if second > 12 => (year, first, second),
        DateFields::YearLast { first, second, year } => match date_order.ok_or(ValueError::AmbiguousDateOrder)? {
            DateOrder::DayFirst => (year, second, first),
            DateOrder::MonthFirst => (year, first, second),
        },
    };
    let date = Date::new(year, month, day).map_err(|_| ValueError::InvalidTime)?;
    scanner.read_time_on(date).ok_or(ValueError::InvalidTime)
}

/// A fast path for `YYYY-MM-DD hh:mm:ss`, with a space or `T`, followed by any fraction and zone.
#[inline]
fn parse_iso_time(text: &str) -> Option<ParsedTime> {
    let (prefix, suffix) = text.as_bytes().split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = prefix else { return None };
    let parse_pair = |offset: usize| {
        let [tens, ones] = [prefix[offset], prefix[offset + 1]].map(|byte| byte.wrapping_sub(b'0'));
        (tens <= 9 && ones <= 9).then(|| (tens * 10 + ones).cast_signed())
    };
    let year = i16::from(parse_pair(0)?) * 100 + i16::from(parse_pair(2)?);
    let (date, mut scanner) = (Date::new(year, parse_pair(5)?, parse_pair(8)?).ok()?, Scanner(suffix));
    let nanosecond = if suffix.is_empty() { 0 } else { scanner.read_fraction() };
    let local = date.to_datetime(Time::new(parse_pair(11)?, parse_pair(14)?, parse_pair(17)?, nanosecond).ok()?);
    if scanner.0.is_empty() { Some(ParsedTime::Local(local)) } else { scanner.read_instant(local) }
}

/// Parses `YYYYMMDD[hhmm[ss[mmm]]]` and Unix time, which the number of digits tells apart.
fn parse_digits(text: &str) -> Option<ParsedTime> {
    let mut scanner = Scanner(text.as_bytes());
    let digits = scanner.read_while(u8::is_ascii_digit);
    if !scanner.0.is_empty() {
        let nanosecond = (matches!(digits.len(), 9 | 10)).then(|| scanner.read_fraction())?;
        let timestamp = Timestamp::new(parse_decimal(digits)?, nanosecond).ok();
        return timestamp.filter(|_| scanner.0.is_empty()).map(ParsedTime::Instant);
    }
    let units_per_second: i128 = match digits.len() {
        8 | 12 if digits.starts_with(b"20") => return parse_compact(digits),
        14 | 17 => return parse_compact(digits),
        ..=10 => 1,
        11..=13 => 1000,
        15 | 16 => 1_000_000,
        _ => 1_000_000_000,
    };
    let nanoseconds = i128::from(parse_decimal::<i64>(digits)?) * (1_000_000_000 / units_per_second);
    let timestamp = Timestamp::new((nanoseconds / 1_000_000_000) as i64, (nanoseconds % 1_000_000_000) as i32);
    timestamp.ok().map(ParsedTime::Instant)
}

fn parse_compact(digits: &[u8]) -> Option<ParsedTime> {
    let parse_pair = |offset: usize| digits.get(offset..offset + 2).map_or(Some(0), parse_decimal);
    let date = Date::new(parse_decimal(&digits[..4])?, parse_pair(4)?, parse_pair(6)?).ok()?;
    if digits.len() == 8 {
        return Some(ParsedTime::Date(date));
    }
    let millisecond: i32 = digits.get(14..17).map_or(Some(0), parse_decimal)?;
    let time = Time::new(parse_pair(8)?, parse_pair(10)?, parse_pair(12)?, millisecond * 1_000_000).ok()?;
    Some(ParsedTime::Local(date.to_datetime(time)))
}

/// `digits` are ASCII digits. Returns `None` if there are none, or on overflow.
fn parse_decimal<T: TryFrom<u64>>(digits: &[u8]) -> Option<T> {
    let value = digits.iter().try_fold(0_u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    value.filter(|_| !digits.is_empty())?.try_into().ok()
}

/// Returns the index of the English name that `word` spells or abbreviates.
fn find_name(names: &[&str], word: &[u8]) -> Option<usize> {
    let is_match = |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|name| name.eq_ignore_ascii_case(word));
    (word.len() >= 3).then(|| names.iter().position(is_match))?
}

enum DateFields {
    Known { year: i16, month: i8, day: i8 },
    YearLast { first: i8, second: i8, year: i16 },
}

/// The bytes that have not been read.
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn read_while(&mut self, predicate: impl Fn(&u8) -> bool) -> &'a [u8] {
        let token;
        (token, self.0) = self.0.split_at(self.0.iter().take_while(|byte| predicate(byte)).count());
        token
    }

    fn skip_byte(&mut self, alternatives: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| alternatives.contains(byte)) && self.0.split_off_first().is_some()
    }

    /// Skips commas and spaces, including the no-break spaces that spreadsheets put before `PM`.
    fn skip_spaces(&mut self) {
        let spaces = [" ", ",", "\u{a0}", "\u{202f}"];
        while let Some(rest) = spaces.iter().find_map(|space| self.0.strip_prefix(space.as_bytes())) {
            self.0 = rest;
        }
    }

    /// Reads digits or a word, after any separators.
    fn read_date_token(&mut self) -> &'a [u8] {
        self.read_while(|byte| b"-/., ".contains(byte));
        match self.read_while(u8::is_ascii_digit) {
            [] => self.read_while(u8::is_ascii_alphabetic),
            digits => digits,
        }
    }

    fn read_date(&mut self) -> Option<DateFields> {
        let mut first = self.read_date_token();
        if find_name(&WEEKDAYS, first).is_some() {
            first = self.read_date_token();
        }
        let has_dots = self.0.starts_with(b".");
        let (second, third) = (self.read_date_token(), self.read_date_token());
        let is_number = |token: &[u8]| token.first().is_some_and(u8::is_ascii_digit);
        let parse_number = |token: &[u8]| (is_number(token) && token.len() <= 2).then(|| parse_decimal(token))?;
        let parse_year = |token: &[u8]| (is_number(token) && token.len() == 4).then(|| parse_decimal(token))?;
        let parse_month =
            |token: &[u8]| parse_number(token).or_else(|| find_name(&MONTHS, token).map(|index| index as i8 + 1));
        if let Some(year) = parse_year(first) {
            return Some(DateFields::Known { year, month: parse_month(second)?, day: parse_number(third)? });
        }
        let year = parse_year(third)?;
        Some(if !is_number(first) {
            DateFields::Known { year, month: parse_month(first)?, day: parse_number(second)? }
        } else if has_dots || !is_number(second) {
            DateFields::Known { year, month: parse_month(second)?, day: parse_number(first)? }
        } else {
            DateFields::YearLast { first: parse_number(first)?, second: parse_number(second)?, year }
        })
    }

    /// Reads the time of day and the zone that follow `date`, up to the end of the text.
    fn read_time_on(&mut self, date: Date) -> Option<ParsedTime> {
        self.skip_byte(b"Tt_");
        self.skip_spaces();
        if self.0.is_empty() {
            return Some(ParsedTime::Date(date));
        }
        let local = date.to_datetime(self.read_clock()?);
        self.skip_spaces();
        if self.0.is_empty() {
            return Some(ParsedTime::Local(local));
        }
        self.read_instant(local)
    }

    /// Reads the zone of `local`, up to the end of the text.
    fn read_instant(&mut self, local: DateTime) -> Option<ParsedTime> {
        self.read_zone()?.to_ambiguous_timestamp(local).unambiguous().ok().map(ParsedTime::Instant)
    }

    fn read_clock(&mut self) -> Option<Time> {
        let digits = self.read_while(u8::is_ascii_digit);
        let mut read_field = || self.skip_byte(b":.").then(|| parse_decimal(self.read_while(u8::is_ascii_digit)));
        let (mut hour, minute, second): (i8, i8, i8) = match digits.len() {
            6 => (parse_decimal(&digits[..2])?, parse_decimal(&digits[2..4])?, parse_decimal(&digits[4..])?),
            _ => (parse_decimal(digits)?, read_field()??, read_field().unwrap_or(Some(0))?),
        };
        let nanosecond = self.read_fraction();
        self.skip_spaces();
        if let [meridiem @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', rest @ ..] = self.0
            && matches!(rest, [] | [b' ', ..])
        {
            let offset_hours = if meridiem.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            (hour, self.0) = ((1..=12).contains(&hour).then(|| hour % 12 + offset_hours)?, rest);
        }
        // A leap second counts as the second before it.
        Time::new(hour, minute, if second == 60 { 59 } else { second }, nanosecond).ok()
    }

    /// Reads an optional fraction of a second, as nanoseconds.
    fn read_fraction(&mut self) -> i32 {
        let digits = if self.skip_byte(b".,") { self.read_while(u8::is_ascii_digit) } else { &[] };
        (0..9).fold(0, |sum, index| sum * 10 + digits.get(index).map_or(0, |digit| i32::from(digit - b'0')))
    }

    /// Reads `Z`, `UTC`, `GMT+1`, `+05:30` or `Europe/Berlin`, up to the end of the text.
    fn read_zone(&mut self) -> Option<TimeZone> {
        // An abbreviation such as `EST` is not accepted, since several zones share it.
        if self.0.contains(&b'/') {
            return TimeZone::get(str::from_utf8(self.0).ok()?).ok();
        }
        let name = self.read_while(u8::is_ascii_alphabetic);
        ["", "Z", "UTC", "GMT"].iter().find(|utc| utc.as_bytes().eq_ignore_ascii_case(name))?;
        let sign = match self.0.split_off_first() {
            None => return Some(TimeZone::UTC),
            Some(b'+') => 1,
            Some(b'-') => -1,
            Some(_) => return None,
        };
        let (hours, minutes) = match self.read_while(u8::is_ascii_digit) {
            digits @ [_, _, _, _] => digits.split_at(2),
            digits if self.skip_byte(b":") => (digits, self.read_while(u8::is_ascii_digit)),
            digits => (digits, &b"0"[..]),
        };
        let (hours @ ..24, minutes @ ..60) = (parse_decimal::<i32>(hours)?, parse_decimal::<i32>(minutes)?) else {
            return None;
        };
        let offset = Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()?;
        self.0.is_empty().then(|| TimeZone::fixed(offset))
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn local_spellings_give_the_same_time() {
        let spellings = "2026-03-21 14:05:00|2026-03-21T14:05|2026/3/21 14:05|21.03.2026 14:05:00|21.3.2026, 14.05|\
            3/21/2026 2:05 PM|3/21/2026 2:05:00\u{202f}pm|21/03/2026 14:05|21-03-2026 14:05|21-Mar-2026 14:05:00.000|\
            Sat, 21 March 2026 14:05|Mar 21, 2026 14:05|20260321140500|202603211405|20260321140500000";
        for text in spellings.split('|') {
            assert_eq!(parse_time(text, None), Ok(ParsedTime::Local(date(2026, 3, 21).at(14, 5, 0, 0))), "{text}");
        }
        for text in ["2026-03-21", "20260321", "21-Mar-2026"] {
            assert_eq!(parse_time(text, None), Ok(ParsedTime::Date(date(2026, 3, 21))), "{text}");
        }
    }

    #[test]
    fn spellings_with_a_zone_give_the_same_instant() {
        let spellings = "2026-03-21T06:05:00.5Z|2026-03-21 14:05:00.500+08|2026-03-21 11:35:00,5 +05:30|\
            2026-03-21T01:05:00.5-0500|2026-03-21 06:05:00.5 UTC|2026-03-21 07:05:00.5 Europe/Berlin|\
            1774073100.5|1774073100500|1774073100500000|1774073100500000000";
        let expected = ParsedTime::Instant(Timestamp::new(1_774_073_100, 500_000_000).unwrap());
        for text in spellings.split('|') {
            assert_eq!(parse_time(text, None), Ok(expected), "{text}");
        }
    }

    #[test]
    fn ambiguous_date_needs_an_order() {
        let orders = [None, Some(DateOrder::DayFirst), Some(DateOrder::MonthFirst)];
        let (april, march) = (ParsedTime::Date(date(2026, 4, 3)), ParsedTime::Date(date(2026, 3, 4)));
        let expected = [Err(ValueError::AmbiguousDateOrder), Ok(april), Ok(march)];
        assert_eq!(orders.map(|order| parse_time("03/04/2026", order)), expected);
        assert_eq!(["03/04/2026", "13/04/2026", "04/13/2026"].map(DateOrder::detect), orders);
    }

    #[test]
    fn invalid_times_are_rejected() {
        let texts = "|soon|14.11.23 23:13|45244.9|2026-02-30|2026-03-21 24:00|2026-03-21 14|2026-03-21 14:05 EST|\
            2026-03-21 14:05 PM|2026-03-21 14:05+99|99999999999999999999";
        for text in texts.split('|') {
            assert_eq!(parse_time(text, None), Err(ValueError::InvalidTime), "{text}");
        }
    }

    #[test]
    fn jiff_output_round_trips() {
        for step in 0..5000 {
            let timestamp = Timestamp::from_microsecond(step * 811_234_567_891).unwrap();
            let offset = Offset::from_seconds((step % 97 - 48) as i32 * 900).unwrap();
            let text = timestamp.display_with_offset(offset).to_string();
            assert_eq!(parse_time(&text, None), Ok(ParsedTime::Instant(timestamp)), "{text}");
        }
    }
}
