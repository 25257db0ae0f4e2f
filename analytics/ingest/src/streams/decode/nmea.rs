//! NMEA 0183: the RMC and GGA sentences of any talker.
//!
//! Sentences do not identify their device. A tracker puts its name before the `$`, or alone on its first line.

use chrono::{NaiveDate, NaiveTime, Timelike};
use tapline_analytics_store::time::{DAY, HOUR, Micros, SECOND, floor, rfc3339};

use super::Cells;
use crate::streams::Stream;
use crate::streams::value::Rejection;

pub const FIELDS: [&str; 10] =
    ["device", "sentence", "time", "latitude", "longitude", "speed_kmh", "course", "altitude", "satellites", "hdop"];
const KMH_PER_KNOT: f64 = 1.852;
/// How far a fix may be before the previous one, or after its arrival.
const MAX_CLOCK_ERROR: Micros = HOUR;

#[derive(Default)]
pub struct NmeaDecoder {
    device: Option<String>,
    /// The time of the last fix, and that of its arrival.
    last_fix: Option<(Micros, Option<Micros>)>,
    /// `None` in a file.
    pub arrival_time: Option<Micros>,
}

/// The fields of one sentence. Those that its type lacks are empty.
#[derive(Default)]
struct Fix<'a> {
    time: Option<Micros>,
    /// The latitude, its hemisphere, the longitude and its hemisphere.
    position: [&'a str; 4],
    speed_knots: &'a str,
    course: &'a str,
    altitude: &'a str,
    satellites: &'a str,
    hdop: &'a str,
}

impl NmeaDecoder {
    /// Returns false for the tracker's name, and for other sentence types.
    pub fn decode_line(&mut self, stream: &Stream, line: &str, cells: &mut Cells) -> Result<bool, Rejection> {
        let Some((prefix, sentence)) = line.split_once('$') else {
            // A connection that opens in the middle of a sentence begins with its tail, which is not a name.
            if self.device.is_some() || line.contains(['*', ',']) {
                return Err(Rejection::from_unreadable("the line is not an NMEA sentence"));
            }
            self.device = Some(line.into());
            return Ok(false);
        };
        self.device.get_or_insert_default();
        let (body, checksum) = sentence
            .trim_end()
            .rsplit_once('*')
            .ok_or_else(|| Rejection::from_unreadable("the sentence has no checksum"))?;
        if u8::from_str_radix(checksum, 16) != Ok(body.bytes().fold(0, |sum, byte| sum ^ byte)) {
            return Err(Rejection::from_unreadable("the sentence has a wrong checksum"));
        }
        let mut parts = body.split(',');
        // An address that begins with `P` is proprietary.
        let sentence_type =
            parts.next().filter(|address| !address.starts_with('P')).and_then(|address| address.get(2..));
        let fields = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let (sentence_type, fix) = match sentence_type {
            Some(name @ "RMC") => (name, parse_rmc(fields)?),
            Some(name @ "GGA") => (name, self.parse_gga(fields)?),
            _ => return Ok(false),
        };
        let [latitude, north_south, longitude, east_west] = fix.position;
        let latitude = parse_degrees(latitude, north_south, ["N", "S"], 90.0);
        let latitude = latitude.ok_or_else(|| Rejection::from_unreadable("the latitude is malformed"))?;
        let longitude = parse_degrees(longitude, east_west, ["E", "W"], 180.0);
        let longitude = longitude.ok_or_else(|| Rejection::from_unreadable("the longitude is malformed"))?;
        self.last_fix = fix.time.map(|time| (time, self.arrival_time)).or(self.last_fix);

        let device = Some(prefix.trim_matches([',', ';', ':', '|', ' '])).filter(|name| !name.is_empty());
        for (index, column) in stream.columns.iter().enumerate().filter(|(_, column)| column.is_in_input) {
            match &*column.from {
                "device" => cells.set_text(index, device.or(self.device.as_deref()).unwrap_or_default()),
                "sentence" => cells.set_text(index, sentence_type),
                "time" => cells.set_text(index, &fix.time.map(rfc3339).unwrap_or_default()),
                "latitude" => cells.set_formatted(index, latitude),
                "longitude" => cells.set_formatted(index, longitude),
                "speed_kmh" => match fix.speed_knots.parse::<f64>() {
                    Ok(knots) => cells.set_formatted(index, knots * KMH_PER_KNOT),
                    Err(_) => cells.set_text(index, fix.speed_knots),
                },
                "course" => cells.set_text(index, fix.course),
                "altitude" => cells.set_text(index, fix.altitude),
                "satellites" => cells.set_text(index, fix.satellites),
                "hdop" => cells.set_text(index, fix.hdop),
                _ => {}
            }
        }
        Ok(true)
    }

    fn parse_gga<'a>(&self, fields: [&'a str; 12]) -> Result<Fix<'a>, Rejection> {
        let [clock, latitude, north_south, longitude, east_west, quality, satellites, hdop, altitude, ..] = fields;
        check_fix(!matches!(quality, "" | "0"), matches!(quality, "7" | "8"))?;
        let time = parse_clock(clock).and_then(|clock| {
            let seconds = Micros::from(clock.num_seconds_from_midnight());
            self.infer_date(seconds * SECOND + Micros::from(clock.nanosecond() / 1000))
        });
        let position = [latitude, north_south, longitude, east_west];
        Ok(Fix { time, position, altitude, satellites, hdop, ..Fix::default() })
    }

    /// GGA has no date. Returns the first instant with `time_of_day` after the last fix or, if the connection has been
    /// silent since then, the last such instant before its arrival.
    fn infer_date(&self, time_of_day: Micros) -> Option<Micros> {
        let find_last_before = |limit: Micros| floor(limit - time_of_day, DAY) + time_of_day;
        let latest = self.arrival_time.map(|arrival| find_last_before(arrival + MAX_CLOCK_ERROR));
        match self.last_fix {
            Some((time, arrival)) if self.arrival_time <= arrival.map(|arrival| arrival + MAX_CLOCK_ERROR) => {
                let next = find_last_before(time - MAX_CLOCK_ERROR + DAY);
                Some(latest.map_or(next, |latest| latest.min(next)))
            }
            _ => latest,
        }
    }
}

fn parse_rmc(fields: [&str; 12]) -> Result<Fix<'_>, Rejection> {
    let [clock, status, latitude, north_south, longitude, east_west, speed_knots, course, date, _, _, mode] = fields;
    check_fix(status == "A" && mode != "N", matches!(mode, "M" | "S"))?;
    let time = NaiveDate::parse_from_str(date, "%d%m%y").ok().zip(parse_clock(clock));
    let time = time.map(|(date, clock)| date.and_time(clock).and_utc().timestamp_micros());
    Ok(Fix { time, position: [latitude, north_south, longitude, east_west], speed_knots, course, ..Fix::default() })
}

fn check_fix(is_valid: bool, is_simulated_or_manual: bool) -> Result<(), Rejection> {
    match (is_valid, is_simulated_or_manual) {
        (false, _) => Err(Rejection::from_failed_check("the receiver has no fix")),
        (_, true) => Err(Rejection::from_failed_check("the fix is simulated or entered by hand")),
        _ => Ok(()),
    }
}

fn parse_clock(text: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(text, "%H%M%S%.f").ok()
}

/// Parses `dddmm.mmmm`. `hemispheres` are the names of the positive and the negative one.
fn parse_degrees(text: &str, hemisphere: &str, hemispheres: [&str; 2], max_degrees: f64) -> Option<f64> {
    let sign = [1.0, -1.0][hemispheres.iter().position(|name| *name == hemisphere)?];
    let number: f64 = text.parse().ok()?;
    let minutes = number % 100.0;
    let degrees = (number / 100.0).trunc() + minutes / 60.0;
    ((0.0..60.0).contains(&minutes) && (0.0..=max_degrees).contains(&degrees)).then_some(sign * degrees)
}
