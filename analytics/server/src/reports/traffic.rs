//! `GET /api/traffic…` and `/api/dimensions`: bytes by any dimension, with filters on others.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::{Expr, ident, lit};
use serde::Deserialize;
use serde_json::{Value, json};
use tapline_analytics_ingest::RECORDS_TABLE;
use tapline_analytics_jobs::{self as jobs, Dimension};

use super::Executor;
use super::combiner::Measure;
use super::executor::{Input, Report, ReportExecutor};
use super::filter::{Filter, build_predicate};
use super::parameters::Parameters;
use super::tables::quote_identifier;
use super::usage::{match_dimension, match_series, parse_dimension, parse_ranking};
use super::windows::{format_calendar_window, open_covering_inputs, open_windows, parse_period};
use crate::access::{Caller, Role};
use crate::response::ApiError;

/// The columns by which the tables `traffic_*` are grouped.
const COMBINED_DIMENSIONS: [&str; 5] = ["nas", "region", "category", "application", "ip_version"];
const BYTE_SUMS: &str = "coalesce(sum(bytes_up), 0) AS bytes_up, coalesce(sum(bytes_down), 0) AS bytes_down";

/// The rows that match a request, in the smallest table that has all of its dimensions.
struct Source {
    inputs: Vec<Input>,
    predicate: Expr,
    /// SQL for a row's value of the requested dimension.
    value: String,
    /// SQL for the start of a row's window.
    window_start: String,
}

impl Source {
    /// `is_total` allows windows that are coarser than `every`.
    async fn open(
        executor: &ReportExecutor,
        caller: &Caller,
        parameters: &Parameters,
        is_total: bool,
    ) -> Result<Self, ApiError> {
        let (dimension, filters) =
            (parse_dimension(executor, parameters, "all").await?, Filter::parse_all(parameters)?);
        let dimension = Some(dimension.as_str()).filter(|&dimension| dimension != "all");
        let names: BTreeSet<&str> = filters.iter().map(|filter| filter.column).chain(dimension).collect();
        let mut dimensions = jobs::load_dimensions(&executor.store).await?;
        dimensions.retain(|dimension| names.contains(dimension.name.as_str()));
        if let Some(name) = names.iter().find(|&&name| dimensions.iter().all(|dimension| dimension.name != name)) {
            return Err(ApiError::bad_request(format!("there is no dimension {name:?} to filter by")));
        }
        let ((every, period), time_range) = (parse_period(parameters)?, parameters.parse_time_range()?);
        let (mut window_start, mut projection) = ("window_start".to_owned(), Vec::new());

        let mut inputs = if names.len() <= 1 || names.iter().all(|name| COMBINED_DIMENSIONS.contains(name)) {
            let prefix = if names.len() <= 1 { "usage" } else { "traffic" };
            if is_total {
                open_covering_inputs(executor, prefix, every, time_range).await?
            } else {
                vec![open_windows(executor, prefix, parameters).await?]
            }
        } else {
            // A combination such as cell, terminal and domain can single out one subscriber.
            let context =
                format!("combining {} reads the records", Vec::from_iter(names.iter().copied()).join(" and "));
            caller.require_role(Role::Analyst).await.map_err(|error| error.add_context(&context))?;
            caller.audit_request("traffic", None).await?;
            window_start = format_calendar_window(executor, "time", period).await?;
            let bytes =
                ["bytes_up", "bytes_down"].map(|name| format!("CASE WHEN type = 'flow' THEN {name} END AS {name}"));
            let values = dimensions.iter().map(|Dimension { name, expression }| {
                format!("CAST(({expression}) AS VARCHAR) AS {}", quote_identifier(name))
            });
            projection = bytes.into_iter().chain(values).chain(["time".into()]).collect();
            vec![executor.open_input(RECORDS_TABLE, time_range).await?]
        };
        inputs[0].projection = projection;

        // `usage_*` has one dimension in each row, and the others a text column for each dimension.
        let get_column = |name| if names.len() <= 1 { "value" } else { name };
        let schema =
            Schema::new(Vec::from_iter(names.iter().map(|name| Field::new(get_column(name), DataType::Utf8, true))));
        let filters = Vec::from_iter(filters.iter().map(|filter| filter.with_column(get_column(filter.column))));
        let mut predicate = build_predicate(&schema, &filters)?;
        if names.len() <= 1 {
            predicate = match_dimension(names.first().unwrap_or(&"all")).and(predicate);
        }
        let Some(column) = dimension.map(get_column) else {
            return Ok(Self { inputs, predicate, value: "''".into(), window_start });
        };
        if names.len() <= 1 {
            let predicate = predicate.and(match_series(ident(column), parameters));
            return Ok(Self { inputs, predicate, value: column.into(), window_start });
        }
        let includes_null = lit(parameters.list("series").any(str::is_empty));
        let predicate =
            predicate.and(match_series(ident(column), parameters).or(includes_null.and(ident(column).is_null())));
        Ok(Self { inputs, predicate, value: format!("coalesce({}, '')", quote_identifier(column)), window_start })
    }
}

pub(super) async fn get_traffic(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    if parameters.get("dimension").is_some_and(|dimension| dimension != "all") {
        parameters.require("series")?;
    }
    let Source { inputs, predicate, value, window_start } =
        Source::open(&executor, &caller, &parameters, false).await?;
    let sql = format!(
        "SELECT {window_start} AS window_start, {value} AS value, {BYTE_SUMS} FROM input GROUP BY 1, 2 ORDER BY 1, 2"
    );
    executor.build_response(Report { inputs, predicate, sql, limit: None }, parameters.format).await
}

/// The bytes without a value come first, so that no limit omits them.
pub(super) async fn get_top_values(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    let (rank, limit) =
        (parse_ranking(&parameters, &["bytes", "bytes_up", "bytes_down"])?, parameters.parse_limit(10)?);
    let Source { inputs, predicate, value, .. } = Source::open(&executor, &caller, &parameters, true).await?;
    let sql = format!(
        "SELECT * FROM (SELECT {value} AS value, {BYTE_SUMS} FROM input GROUP BY 1) ORDER BY value <> '', {rank} DESC, value"
    );
    let measures = if value == "value" { &[Measure::Sum("bytes_up"), Measure::Sum("bytes_down")][..] } else { &[] };
    let (report, format) = (Report { inputs, predicate, sql, limit: Some(limit) }, parameters.format);
    Ok(format.build_response(executor.execute_report(report, measures, format.to_output_format()).await?))
}

/// Lists the dimensions for which any bytes or requests in the range have a value.
pub(super) async fn list_used_dimensions(
    State(executor): Executor,
    parameters: Parameters,
) -> Result<Json<Value>, ApiError> {
    #[derive(Deserialize)]
    struct Totals {
        dimension: String,
        bytes_up: i64,
        bytes_down: i64,
        requests: i64,
    }
    let inputs =
        open_covering_inputs(&executor, "usage", parse_period(&parameters)?.0, parameters.parse_time_range()?).await?;
    let sql = format!("SELECT dimension, {BYTE_SUMS}, sum(requests) AS requests FROM input GROUP BY dimension");
    // `all` has an empty value too, and reading only these rows skips the long lists.
    let rows: Vec<Totals> =
        executor.fetch_rows(Report { inputs, predicate: ident("value").eq(lit("")), sql, limit: None }).await?;
    let get_unclassified = |dimension: &str| {
        let row = rows.iter().find(|row| row.dimension == dimension);
        row.map_or([0; 3], |row| [row.bytes_up, row.bytes_down, row.requests])
    };
    let mut dimensions = jobs::list_dimensions(&executor.store).await?;
    dimensions.retain(|dimension| get_unclassified(dimension) != get_unclassified("all"));
    Ok(Json(json!({"rows": Value::from_iter(dimensions.iter().map(|dimension| json!({"dimension": dimension})))})))
}
