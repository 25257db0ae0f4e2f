//! `GET /api/quality…`: round trips and loss by any dimension.

use axum::extract::State;
use axum::response::Response;
use datafusion::prelude::ident;

use super::Executor;
use super::executor::Report;
use super::parameters::Parameters;
use super::usage::{match_dimension, match_named_values, match_series, parse_dimension};
use super::windows::{open_covering_inputs, open_windows, parse_period};
use crate::response::ApiError;

const COUNTERS: [&str; 6] = [
    "tcp_packets_up",
    "tcp_packets_down",
    "retransmissions_up",
    "retransmissions_down",
    "sequence_gaps_up",
    "sequence_gaps_down",
];
const RANKINGS: [&str; 8] = [
    "access",
    "remote",
    "access_rtt_p50_us",
    "access_rtt_p95_us",
    "access_loss",
    "remote_rtt_p50_us",
    "remote_rtt_p95_us",
    "remote_loss",
];
/// The thresholds of `quality.ts`, by which a ranking weighs round trips against loss.
const LOSS_THRESHOLD: f64 = 0.01;
const ACCESS_RTT_THRESHOLD_US: f64 = 200e3;
const REMOTE_RTT_THRESHOLD_US: f64 = 300e3;
/// A direction with fewer packets has no loss rate.
const MIN_PACKET_COUNT: u32 = 200;
/// The round trips of a value with fewer samples do not rank it among the worst.
const MIN_SAMPLE_COUNT: u32 = 20;

/// Returns the aggregates that combine rows with the columns of a quality table, as SQL.
pub(super) fn format_merged_measures() -> String {
    let sums = COUNTERS.map(|name| format!("sum({name}) AS {name}"));
    let percentiles =
        ["access", "remote"].map(|side| format_percentiles(side, &format!("histogram_merge({side}_rtt_histogram)")));
    [&sums[..], &percentiles].concat().join(", ")
}

/// Returns the median and the 95th percentile of `histogram`, as SQL.
fn format_percentiles(side: &str, histogram: &str) -> String {
    format!(
        "histogram_percentile({histogram}, 0.5) AS {side}_rtt_p50_us, histogram_percentile({histogram}, 0.95) AS {side}_rtt_p95_us"
    )
}

/// Returns the higher of two directions' loss rates, as SQL.
fn format_loss(lost_down: &str, lost_up: &str) -> String {
    let format_rate = |lost, packets| {
        format!("CASE WHEN {packets} >= {MIN_PACKET_COUNT} THEN CAST({lost} AS DOUBLE) / {packets} END")
    };
    format!("greatest({}, {})", format_rate(lost_down, "tcp_packets_down"), format_rate(lost_up, "tcp_packets_up"))
}

pub(super) async fn get_quality(State(executor): Executor, parameters: Parameters) -> Result<Response, ApiError> {
    let dimension = parse_dimension(&executor, &parameters, "all").await?;
    if dimension != "all" {
        parameters.require("series")?;
    }
    let predicate = match_dimension(&dimension).and(match_series(ident("value"), &parameters));
    let sql = format!(
        "SELECT window_start, value, {}, access_rtt_p50_us, access_rtt_p95_us, remote_rtt_p50_us, remote_rtt_p95_us,
            histogram_percentile(access_rtt_histogram, 0.75) AS access_rtt_p75_us,
            histogram_percentile(remote_rtt_histogram, 0.75) AS remote_rtt_p75_us
        FROM input ORDER BY 1, 2",
        COUNTERS.join(", ")
    );
    let inputs = vec![open_windows(&executor, "quality", &parameters).await?];
    executor.build_response(Report { inputs, predicate, sql, limit: None }, parameters.format).await
}

pub(super) async fn get_worst_values(State(executor): Executor, parameters: Parameters) -> Result<Response, ApiError> {
    let dimension = parse_dimension(&executor, &parameters, "nas").await?;
    let format_severity = |side: &str, rtt_threshold: f64| {
        let round_trip = format!(
            "CASE WHEN {side}_rtt_samples >= {MIN_SAMPLE_COUNT} THEN {side}_rtt_p95_us / {rtt_threshold:.1} END"
        );
        format!("greatest({side}_loss / {LOSS_THRESHOLD}, {round_trip})")
    };
    let rank = match parameters.parse_choice("by", "access", &RANKINGS)? {
        "access" => format_severity("access", ACCESS_RTT_THRESHOLD_US),
        "remote" => format_severity("remote", REMOTE_RTT_THRESHOLD_US),
        column => column.into(),
    };
    let sql = format!(
        "SELECT * FROM (
            SELECT *, {} AS access_loss, {} AS remote_loss FROM (
                SELECT value, {},
                    histogram_count(histogram_merge(access_rtt_histogram)) AS access_rtt_samples,
                    histogram_count(histogram_merge(remote_rtt_histogram)) AS remote_rtt_samples
                FROM input GROUP BY value))
        ORDER BY {rank} DESC NULLS LAST, value",
        format_loss("retransmissions_down", "sequence_gaps_up"),
        format_loss("sequence_gaps_down", "retransmissions_up"),
        format_merged_measures(),
    );
    let predicate = match_named_values(&dimension).and(match_series(ident("value"), &parameters));
    let inputs =
        open_covering_inputs(&executor, "quality", parse_period(&parameters)?.0, parameters.parse_time_range()?)
            .await?;
    let limit = Some(parameters.parse_limit(10)?);
    executor.build_response(Report { inputs, predicate, sql, limit }, parameters.format).await
}
