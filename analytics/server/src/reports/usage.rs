//! `GET /api/usage` and `/api/top`: users, requests and bytes.

use axum::extract::State;
use axum::response::Response;
use datafusion::prelude::{Expr, ident, lit};
use serde::Deserialize;
use tapline_analytics_jobs as jobs;
use tapline_analytics_store::output::Format;

use super::Executor;
use super::combiner::Measure;
use super::executor::{Report, ReportExecutor, parse_rows};
use super::parameters::Parameters;
use super::windows::{open_covering_inputs, open_windows, parse_period};
use crate::response::ApiError;

/// A ranking that would read more rows first selects its candidates from coarser windows.
const MAX_UNFILTERED_ROWS: u64 = 500_000;
/// The longest `IN` list by which a scan skips pages.
const MAX_CANDIDATE_COUNT: usize = 20;

pub(super) async fn parse_dimension(
    executor: &ReportExecutor,
    parameters: &Parameters,
    default: &str,
) -> Result<String, ApiError> {
    Ok(parameters.parse_choice("dimension", default, &jobs::list_dimensions(&executor.store).await?)?.into())
}

pub(super) fn match_dimension(dimension: &str) -> Expr {
    ident("dimension").eq(lit(dimension))
}

/// Is true if `value` is one of the parameters `series`, or if there is none.
pub(super) fn match_series(value: Expr, parameters: &Parameters) -> Expr {
    parameters.list("series").map(|name| value.clone().eq(lit(name))).reduce(Expr::or).unwrap_or(lit(true))
}

/// Omits the row of the records without a value.
pub(super) fn match_named_values(dimension: &str) -> Expr {
    match_dimension(dimension).and(ident("value").not_eq(lit("")).or(lit(dimension == "all")))
}

/// Returns SQL for the measure that `by` names, which is one of `choices`.
pub(super) fn parse_ranking<'a>(parameters: &Parameters, choices: &'a [&str]) -> Result<&'a str, ApiError> {
    Ok(match parameters.parse_choice("by", "bytes", choices)? {
        // The sum of two BIGINT values can overflow.
        "bytes" => "CAST(bytes_up AS DECIMAL(20)) + bytes_down",
        "users" => "peak_users",
        column => column,
    })
}

pub(super) async fn get_usage(State(executor): Executor, parameters: Parameters) -> Result<Response, ApiError> {
    let dimension = parse_dimension(&executor, &parameters, "all").await?;
    let mut predicate = match_dimension(&dimension);
    match parameters.get("value") {
        Some(value) => predicate = predicate.and(ident("value").eq(lit(value))),
        None if dimension == "all" => {}
        None => {
            return Err(ApiError::bad_request(format!("dimension={dimension} needs a `value`; /api/top lists them")));
        }
    }
    // The columns are listed, since a custom job for this table may have others that name a subscriber.
    let sql =
        "SELECT window_start, users, domains, requests, bytes_up, bytes_down, loss, provisional FROM input ORDER BY 1"
            .into();
    let inputs = vec![open_windows(&executor, "usage", &parameters).await?];
    executor.build_response(Report { inputs, predicate, sql, limit: None }, parameters.format).await
}

pub(super) async fn get_top_values(State(executor): Executor, parameters: Parameters) -> Result<Response, ApiError> {
    let dimension = parse_dimension(&executor, &parameters, "domain").await?;
    let rank = parse_ranking(&parameters, &["bytes", "users", "requests", "bytes_up", "bytes_down"])?;
    // Distinct users do not add up over windows.
    let sql = format!(
        "SELECT * FROM (
            SELECT value, max(users) AS peak_users, sum(requests) AS requests,
                sum(bytes_up) AS bytes_up, sum(bytes_down) AS bytes_down
            FROM input GROUP BY value)
        ORDER BY {rank} DESC, value"
    );
    let (input, limit) = (open_windows(&executor, "usage", &parameters).await?, parameters.parse_limit(10)?);
    let (mut predicate, every) = (match_named_values(&dimension), parse_period(&parameters)?.0);
    if rank != "peak_users" && every != "1d" && limit <= MAX_CANDIDATE_COUNT && input.count_rows() > MAX_UNFILTERED_ROWS
    {
        #[derive(Deserialize)]
        struct Candidate {
            value: String,
        }
        let inputs = open_covering_inputs(&executor, "usage", every, input.time_range).await?;
        // Only the columns of the ranking are read.
        let columns = ["requests", "bytes_up", "bytes_down"].into_iter().filter(|column| rank.contains(column));
        let sums = Vec::from_iter(columns.clone().map(|column| format!("sum({column}) AS {column}"))).join(", ");
        let sql =
            format!("SELECT value FROM (SELECT value, {sums} FROM input GROUP BY value) ORDER BY {rank} DESC, value");
        let report = Report { inputs, predicate: predicate.clone(), sql, limit: Some(limit) };
        let measures = Vec::from_iter(columns.map(Measure::Sum));
        let candidates: Vec<Candidate> = parse_rows(&executor.execute_report(report, &measures, Format::Json).await?)?;
        predicate =
            predicate.and(ident("value").in_list(candidates.iter().map(|row| lit(&row.value)).collect(), false));
    }
    let (report, format) = (Report { inputs: vec![input], predicate, sql, limit: Some(limit) }, parameters.format);
    let measures =
        [Measure::Max("users"), Measure::Sum("requests"), Measure::Sum("bytes_up"), Measure::Sum("bytes_down")];
    Ok(format.build_response(executor.execute_report(report, &measures, format.to_output_format()).await?))
}
