//! An export of FreeRADIUS's `radacct` table, whose open rows seed a cold start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use tapline_record::Timestamp;
use tapline_subscriber::{AccountingRow, AddressAssignment, AddressClass, Attribute, Identity, Sessions};
use tapline_text::{Column, CsvReader, ParsedTime, Row, TextError, ValueError};

use super::{MAX_TABLE_BYTES, get_name, get_value, parse_network};
use crate::Error;

const CLOCK_SKEW: Duration = Duration::from_secs(300);

const ID: &[&str] = &["acctsessionid"];
const USER: &[&str] = &["username"];
const NAS: &[&str] = &["nasipaddress"];
const START: &[&str] = &["acctstarttime"];
const ADDRESS_COLUMNS: [(&str, AddressClass); 4] = [
    ("framedipaddress", AddressClass::Address),
    ("framedipv6address", AddressClass::Ipv6Address),
    ("framedipv6prefix", AddressClass::Ipv6Prefix),
    ("delegatedipv6prefix", AddressClass::DelegatedPrefix),
];

/// The open sessions of an export.
pub struct Radacct {
    pub(super) path: PathBuf,
    rows: Vec<AccountingRow>,
}

impl Radacct {
    /// Times without an offset are in this host's time zone.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let rows = super::parse_file(path, MAX_TABLE_BYTES, |bytes| {
            parse_content(bytes, &TimeZone::system(), crate::read_clock())
        })?;
        Ok(Self { path: path.into(), rows })
    }

    pub fn apply(self, sessions: &mut Sessions) {
        let before = sessions.counts().open;
        self.rows.into_iter().for_each(|row| sessions.add_accounting_row(row));
        let (count, zone) = (sessions.counts().open.saturating_sub(before), TimeZone::system());
        tracing::info!(
            "seeded {count} sessions from {}, taking times without an offset to be in {}; set TZ if they are not",
            self.path.display(),
            zone.iana_name().unwrap_or("this host's time zone"),
        );
    }

    /// Removes the sessions that would have timed out by `now`.
    pub(super) fn remove_silent(&mut self, max_age: Duration, now: Timestamp) {
        let silent_count = self.rows.extract_if(.., |row| row.update_time + max_age <= now).count();
        if silent_count > 0 {
            tracing::warn!(
                "leaving out {silent_count} sessions of {} that have been silent for longer than --session-age",
                self.path.display()
            );
        }
    }
}

fn parse_content(bytes: &[u8], zone: &TimeZone, now: Timestamp) -> Result<Vec<AccountingRow>, TextError> {
    let mut table = CsvReader::new(bytes, &[ID, USER, NAS, START, &ADDRESS_COLUMNS.map(|(name, _)| name)])?;
    let [id, user, nas, start] = [ID, USER, NAS, START].map(|names| table.find_column(names));
    let [update, stop, called, imsi] =
        ["acctupdatetime", "acctstoptime", "calledstationid", "imsi"].map(|name| table.find_column(&[name]));
    let address_columns = ADDRESS_COLUMNS.map(|(name, class)| (table.find_column(&[name]), class));
    let mut rows = Vec::new();
    while let Some(row) = table.next_row()? {
        if get_time_cell(row, stop).is_some() {
            continue;
        }
        let missing = |column: &[&str]| row.error(format!("the row has no {}", column[0]));
        let time = |column| {
            let Some(text) = get_time_cell(row, column) else { return Ok(None) };
            match parse_time(text, zone) {
                Ok(time) if time <= now + CLOCK_SKEW => Ok(Some(time)),
                Ok(_) => Err(row.error(format!("{text} is in the future; set TZ to the time zone of the database"))),
                Err(message) => Err(row.error(format!("{text:?} {message}; write times as 2026-12-31 23:59:00"))),
            }
        };
        let mut assignments = Vec::new();
        for (text, class) in
            address_columns.iter().filter_map(|&(column, class)| Some((get_value(row, column)?, class)))
        {
            assignments
                .extend(AddressAssignment::new(class, parse_network(text).map_err(|message| row.error(message))?));
        }
        let updated = time(update)?;
        let start_time = time(start)?.or(updated).ok_or_else(|| missing(START))?;
        let nas =
            parse_network(get_value(row, nas).ok_or_else(|| missing(NAS))?).map_err(|message| row.error(message))?;
        let identity = Identity::default()
            .with(Attribute::SessionId, Some(get_name(row, id)?.ok_or_else(|| missing(ID))?))
            .with(Attribute::UserName, get_name(row, user)?)
            .with(Attribute::Imsi, get_name(row, imsi)?);
        rows.push(AccountingRow {
            nas: nas.addr(),
            identity,
            called_station_id: get_value(row, called).map(Into::into),
            assignments,
            start_time,
            update_time: updated.unwrap_or(start_time),
        });
    }
    Ok(rows)
}

/// Older schemas write a zero time for none.
fn get_time_cell<'a>(row: Row<'a>, column: Option<Column>) -> Option<&'a str> {
    get_value(row, column).filter(|text| text.bytes().any(|byte| matches!(byte, b'1'..=b'9')))
}

/// A time as a database exports it, or as a spreadsheet saves it where day and month cannot be confused.
pub(super) fn parse_time(text: &str, zone: &TimeZone) -> Result<Timestamp, &'static str> {
    const NO_TIME: &str = "is not a date with a time of day";
    let instant = match tapline_text::parse_time(text, None) {
        Ok(ParsedTime::Instant(instant)) => instant,
        Ok(ParsedTime::Local(local)) => zone.to_timestamp(local).map_err(|_| NO_TIME)?,
        Err(ValueError::AmbiguousDateOrder) => return Err("could have the day or the month first"),
        Ok(ParsedTime::Date(_)) | Err(_) => return Err(NO_TIME),
    };
    // A smaller number is a spreadsheet's day count rather than Unix time.
    if text.parse::<u64>().is_ok_and(|number| number < 1_000_000_000) {
        return Err(NO_TIME);
    }
    instant.as_microsecond().try_into().map(Timestamp::from_micros).map_err(|_| NO_TIME)
}
