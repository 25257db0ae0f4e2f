//! `GET /api/windows`: a requested time range as whole windows on the store's calendar, and how recent the data is.

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use tapline_analytics_ingest::RECORDS_TABLE;
use tapline_analytics_store::Store;
use tapline_analytics_store::calendar::{self, Calendar};
use tapline_analytics_store::time::{self, DAY, HOUR, MINUTE, Micros, TimeRange};

use super::Executor;
use super::executor::{Input, ReportExecutor};
use super::parameters::Parameters;
use super::tables::{format_window_start, get_required_role, quote_identifier};
use crate::access::Caller;
use crate::response::ApiError;

/// The suffixes of the built-in tables, from the finest.
pub(super) const PERIODS: [(&str, Micros); 3] = [("5m", 5 * MINUTE), ("1h", HOUR), ("1d", DAY)];
/// A leap year of five-minute windows.
pub(super) const MAX_WINDOW_COUNT: i64 = 366 * 288;
/// A relative range ends with the data if that ends this long before now.
const MAX_TRAILING_GAP: Micros = HOUR;

pub(super) async fn read_zone_name(store: &Store) -> anyhow::Result<String> {
    let Some(records) = store.get_table(RECORDS_TABLE).await? else { return Ok("UTC".into()) };
    Ok(records.get_cached_snapshot().await?.get_marker("timezone")?.unwrap_or("UTC".into()))
}

pub(super) async fn create_calendar(store: &Store, period: Micros) -> Result<Calendar, ApiError> {
    Calendar::new(period, calendar::parse_zone(&read_zone_name(store).await?)?).map_err(ApiError::bad_request)
}

/// Returns SQL for the start of the window of `period`, one of [`PERIODS`], that holds `time_column`.
pub(super) async fn format_calendar_window(
    executor: &ReportExecutor,
    time_column: &str,
    period: Micros,
) -> Result<String, ApiError> {
    if period == DAY {
        let zone = read_zone_name(&executor.store).await?.replace('\'', "''");
        return Ok(format!(
            "(date_trunc('day', {} AT TIME ZONE '{zone}') AT TIME ZONE 'UTC')",
            quote_identifier(time_column)
        ));
    }
    let origin = create_calendar(&executor.store, period).await?.window(time::now()).start % period;
    Ok(format_window_start(time_column, period, origin))
}

/// Opens the requested range of the table `{prefix}_{every}`.
pub(super) async fn open_windows(
    executor: &ReportExecutor,
    prefix: &str,
    parameters: &Parameters,
) -> Result<Input, ApiError> {
    executor.open_input(&format!("{prefix}_{}", parse_period(parameters)?.0), parameters.parse_time_range()?).await
}

/// Returns the element of [`PERIODS`] that `every` names.
pub(super) fn parse_period(parameters: &Parameters) -> Result<(&'static str, Micros), ApiError> {
    let names = PERIODS.map(|(name, _)| name);
    let requested = parameters.parse_choice("every", "1h", &names)?;
    Ok(PERIODS.into_iter().find(|&(name, _)| name == requested).expect("the name is one of the choices"))
}

/// Times are in milliseconds since 1970.
#[derive(Serialize)]
pub(super) struct Windows {
    /// The start of each window, and the end of the last.
    boundaries: Vec<i64>,
    now: i64,
    /// The time of the newest row.
    newest: Option<i64>,
}

pub(super) async fn get_windows(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Json<Windows>, ApiError> {
    let parse_duration = |name, default| calendar::parse_duration(parameters.get(name).unwrap_or(default));
    let calendar =
        create_calendar(&executor.store, parse_duration("every", "1h").map_err(ApiError::bad_request)?).await?;
    let newest = match parameters.get("table") {
        Some(name) => {
            let input = executor.open_input(name, TimeRange::ALL).await?;
            caller.require_role(get_required_role(name, &input.snapshot)).await?;
            get_newest_time(&input)
        }
        // Retention may have removed the records.
        None => match get_newest_time(&executor.open_input(RECORDS_TABLE, TimeRange::ALL).await?) {
            None => executor.open_input("usage_5m", TimeRange::ALL).await.ok().as_ref().and_then(get_newest_time),
            newest => newest,
        },
    };

    let now = time::now();
    let is_recent = |time: Micros| time <= now + MINUTE && calendar.window(time).end >= now - MAX_TRAILING_GAP;
    let (start, end) = (parameters.parse_time("from")?, parameters.parse_time("to")?);
    let last_time = match (start, end) {
        (_, Some(end)) => end - 1,
        (Some(_), None) => now,
        (None, None) => newest.filter(|&newest| !is_recent(newest)).unwrap_or(now),
    };
    let duration = match start {
        Some(start) => last_time + 1 - start,
        None => parse_duration("range", "24h").map_err(ApiError::bad_request)?,
    };
    if duration <= 0 {
        return Err(ApiError::bad_request("`from` must be before `to`"));
    }
    let window_count = (duration - 1) / calendar.period() + 1;
    if window_count > MAX_WINDOW_COUNT || !(0..253_370_764_800_000_000).contains(&last_time) {
        let message = format!("a range has up to {MAX_WINDOW_COUNT} windows, and ends between the years 1970 and 9998");
        return Err(ApiError::bad_request(message));
    }
    let last = calendar.window(last_time);
    // Counting windows keeps a day of 23 hours from including the day before.
    let first = start.map_or_else(|| calendar.step(last, 1 - window_count), |start| calendar.window(start));
    let windows =
        std::iter::successors(Some(first), |window| (window.end < last.end).then(|| calendar.window(window.end)));
    let boundaries = windows.map(|window| window.start).chain([last.end]).map(to_milliseconds).collect();
    Ok(Json(Windows { boundaries, now: to_milliseconds(now), newest: newest.map(to_milliseconds) }))
}

pub(super) fn to_milliseconds(time: Micros) -> i64 {
    time.div_euclid(1000)
}

fn get_newest_time(input: &Input) -> Option<Micros> {
    input.snapshot.max_plausible_time().or(input.snapshot.max_time())
}

/// Covers `time_range` with the fewest windows of the tables `{prefix}_{period}`, for sums over all of it. `every`
/// names the finest period to use. A coarser window is used only if it has closed and lies within `time_range`.
pub(super) async fn open_covering_inputs(
    executor: &ReportExecutor,
    prefix: &str,
    every: &str,
    time_range: TimeRange,
) -> Result<Vec<Input>, ApiError> {
    let (mut inputs, mut uncovered) = (Vec::new(), vec![time_range]);
    for (suffix, period) in PERIODS.into_iter().rev() {
        let table = executor.open_input(&format!("{prefix}_{suffix}"), time_range).await?;
        if suffix == every {
            inputs.extend(uncovered.into_iter().map(|time_range| Input { time_range, ..table.clone() }));
            break;
        }
        let calendar = create_calendar(&executor.store, period).await?;
        // Retention may have removed this table's older windows and kept the finer ones.
        let first_time = table.snapshot.files.values().map(|file| file.time_range.start).min();
        let Some(closed) = first_time.zip(table.snapshot.watermark).map(|(start, end)| TimeRange::new(start, end))
        else {
            continue;
        };
        for part in std::mem::take(&mut uncovered) {
            let aligned = part.intersect(closed).map(|part| align_inwards(&calendar, part));
            let Some(aligned) = aligned.filter(|aligned| aligned.start < aligned.end) else {
                uncovered.push(part);
                continue;
            };
            inputs.push(Input { time_range: aligned, ..table.clone() });
            let ends = [TimeRange::new(part.start, aligned.start), TimeRange::new(aligned.end, part.end)];
            uncovered.extend(ends.into_iter().filter(|end| end.start < end.end));
        }
    }
    Ok(inputs)
}

/// Returns the windows that `time_range` contains, as a range that is empty or reversed if there are none.
fn align_inwards(calendar: &Calendar, time_range: TimeRange) -> TimeRange {
    TimeRange::new(calendar.window(time_range.start - 1).end, calendar.window(time_range.end).start)
}
