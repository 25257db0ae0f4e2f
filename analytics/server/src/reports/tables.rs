//! `GET /api/jobs` and `/api/tables/…`: the rows of any table, and a chart of them.

use std::cmp::Reverse;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};
use tapline_analytics_jobs::{self as jobs, Status};
use tapline_analytics_store::output::write_batch;
use tapline_analytics_store::time::{Micros, SECOND, TimeRange, rfc3339};
use tapline_analytics_store::{Snapshot, calendar};

use super::Executor;
use super::executor::{Input, Report, ReportExecutor};
use super::filter::{Filter, build_predicate, describe_type, find_column};
use super::parameters::Parameters;
use super::windows::{MAX_WINDOW_COUNT, PERIODS};
use crate::access::{Caller, Role, audit};
use crate::response::ApiError;

/// With a period as their suffix, the built-in tables that name no subscriber.
const AGGREGATE_TABLE_PREFIXES: [&str; 4] = ["usage_", "quality_", "traffic_", "probes_"];
const MAX_SERIES_COUNT: usize = 8;

/// Returns the lowest role that may read all columns of the table `name`.
pub(super) fn get_required_role(name: &str, snapshot: &Snapshot) -> Role {
    let is_period = |suffix: &str| PERIODS.iter().any(|&(period, _)| period == suffix);
    let has_aggregate_name =
        AGGREGATE_TABLE_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(is_period);
    match name {
        audit::TABLE => Role::Admin,
        _ if has_aggregate_name && !has_custom_job(snapshot) => Role::Viewer,
        _ => Role::Analyst,
    }
}

/// A custom job can replace a built-in one, with any columns.
fn has_custom_job(snapshot: &Snapshot) -> bool {
    !snapshot
        .get_marker::<String>("job_definition")
        .is_ok_and(|definition| definition.is_none_or(|kind| kind == "BuiltIn"))
}

/// Authorizes and audits a read of the table `name`.
async fn open_table(
    executor: &ReportExecutor,
    caller: &Caller,
    name: &str,
    parameters: &Parameters,
) -> Result<Input, ApiError> {
    let input = executor.open_input(name, parameters.parse_time_range()?).await?;
    let role = get_required_role(name, &input.snapshot);
    caller.require_role(role).await?;
    if role > Role::Viewer {
        let subscriber = parameters.list("filter").find_map(|filter| filter.strip_prefix("subscriber="));
        caller.audit_request("table", subscriber).await?;
    }
    Ok(input)
}

pub(super) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Returns SQL for the start of the window of `period` that holds `time_column`, counted from `origin`.
pub(super) fn format_window_start(time_column: &str, period: Micros, origin: Micros) -> String {
    let (seconds, origin) = (period / SECOND, rfc3339(origin));
    format!("date_bin(INTERVAL '{seconds} seconds', {}, TIMESTAMP '{origin}')", quote_identifier(time_column))
}

pub(super) async fn get_rows(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    let (limit, filters) = (parameters.parse_limit(1000)?, Filter::parse_all(&parameters)?);
    let mut input = open_table(&executor, &caller, &name, &parameters).await?;
    if filters.is_empty() {
        input.time_range = narrow_to_newest_rows(&input.snapshot, input.time_range, limit as u64);
    }
    let predicate = build_predicate(&input.snapshot.layout.schema(), &filters)?;
    let sql = format!("SELECT * FROM input ORDER BY {} DESC", quote_identifier(&input.snapshot.layout.time));
    executor.build_response(Report { inputs: vec![input], predicate, sql, limit: Some(limit) }, parameters.format).await
}

/// Returns a suffix of `time_range` that holds its newest `row_count` rows, judged by file metadata.
fn narrow_to_newest_rows(snapshot: &Snapshot, time_range: TimeRange, row_count: u64) -> TimeRange {
    let mut files: Vec<_> = snapshot.files_in(time_range).filter(|file| time_range.covers(file.time_range)).collect();
    files.sort_by_key(|file| Reverse(file.time_range.start));
    let mut total_rows = 0;
    let oldest_needed = files.iter().find(|file| {
        total_rows += file.rows;
        total_rows >= row_count
    });
    TimeRange::new(oldest_needed.map_or(time_range.start, |file| file.time_range.start), time_range.end)
}

/// Responds with `window_start`, `series` and `value`: an aggregate of all matching rows in each window, for the
/// largest values of the column `split`. Without `every`, each distinct time is a window.
pub(super) async fn get_series(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    let input = open_table(&executor, &caller, &name, &parameters).await?;
    let (schema, time_column) = (input.snapshot.layout.schema(), &input.snapshot.layout.time);
    let window_start = match parameters.get("every") {
        None => quote_identifier(time_column),
        Some(every) => {
            let period = calendar::parse_duration(every).map_err(ApiError::bad_request)?;
            format_window_start(time_column, period.max(SECOND), parameters.parse_time("from")?.unwrap_or(0))
        }
    };
    let aggregate = match parameters.parse_choice("aggregate", "count", &["count", "sum", "avg", "min", "max"])? {
        "count" => "count(*)".into(),
        function => {
            let column = find_column(&schema, parameters.require("measure")?)?;
            if !column.data_type().is_numeric() {
                return Err(ApiError::bad_request(format!("the column {} is not a number", column.name())));
            }
            format!("{function}({})", quote_identifier(column.name()))
        }
    };
    let sql = match parameters.get("split") {
        None => format!(
            "SELECT {window_start} AS window_start, '' AS series, {aggregate} AS value FROM input GROUP BY 1 ORDER BY 1"
        ),
        Some(split) => {
            let series =
                format!("coalesce(CAST({} AS VARCHAR), '')", quote_identifier(find_column(&schema, split)?.name()));
            format!(
                "WITH largest AS (
                    SELECT {series} AS series FROM input GROUP BY 1
                    ORDER BY abs({aggregate}) DESC NULLS LAST, 1 LIMIT {MAX_SERIES_COUNT})
                SELECT {window_start} AS window_start, {series} AS series, {aggregate} AS value
                FROM input WHERE {series} IN (SELECT series FROM largest) GROUP BY 1, 2 ORDER BY 1, 2"
            )
        }
    };
    let predicate = build_predicate(&schema, &Filter::parse_all(&parameters)?)?;
    let limit = Some((MAX_WINDOW_COUNT as usize + 1) * MAX_SERIES_COUNT);
    executor.build_response(Report { inputs: vec![input], predicate, sql, limit }, parameters.format).await
}

pub(super) async fn get_job_statuses(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    let (mut statuses, mut body) = (jobs::get_status(&executor.store).await?, Vec::new());
    if caller.identity.role < Role::Analyst {
        // An error message can quote a record's values.
        for error in statuses.iter_mut().filter_map(|status| status.last_error.as_mut()) {
            *error = "visible to the role analyst".into();
        }
    }
    write_batch(&mut body, parameters.format.to_output_format(), &Status::to_record_batch(&statuses)?)?;
    Ok(parameters.format.build_response(body))
}

/// Lists the tables that the caller may read.
pub(super) async fn list_tables(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Value>, ApiError> {
    let (statuses, mut rows) = (jobs::get_status(&executor.store).await?, Vec::new());
    for name in executor.store.list_tables().await? {
        let Some(table) = executor.store.get_table(&name).await? else { continue };
        let snapshot = table.get_cached_snapshot().await?;
        let role = get_required_role(&name, &snapshot);
        if role > caller.identity.role || jobs::is_working_table(&name) {
            continue;
        }
        let schema = snapshot.layout.schema();
        let columns =
            schema.fields().iter().map(|field| json!({"name": field.name(), "kind": describe_type(field.data_type())}));
        rows.push(json!({
            "name": name,
            "rows": snapshot.row_count(),
            "time": snapshot.layout.time,
            "newest": snapshot.max_time().map(rfc3339),
            "columns": Value::from_iter(columns),
            "period_seconds": statuses.iter().find(|status| status.job == name).map(|status| status.period / SECOND),
            "role": role,
        }));
    }
    Ok(Json(json!({"rows": rows})))
}
