//! `GET /api/probes…`: each probe's outages, and the sums of its `health` records.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use datafusion::prelude::lit;
use serde_json::{Value, json};
use tapline_analytics_ingest::RECORDS_TABLE;
use tapline_analytics_jobs::ProbeMinutes;
use tapline_analytics_store::time::rfc3339;

use super::Executor;
use super::executor::Report;
use super::parameters::Parameters;
use super::windows::{format_calendar_window, parse_period};
use crate::response::ApiError;

const COUNTERS: [&str; 7] = [
    "minutes",
    "packets_received",
    "packets_lost",
    "records_made",
    "records_lost",
    "flow_bytes",
    "flow_bytes_attributed",
];

pub(super) async fn list_probes(State(executor): Executor, parameters: Parameters) -> Result<Json<Value>, ApiError> {
    let records = executor.open_input(RECORDS_TABLE, parameters.parse_time_range()?).await?;
    let describe_probe = |(probe, minutes): (String, ProbeMinutes)| {
        let outages = minutes.list_outages().into_iter().filter(|outage| outage.overlaps(records.time_range)).map(|outage| {
            json!({"start": rfc3339(outage.start), "end": rfc3339(outage.end), "is_restart": minutes.reported.overlaps(outage)})
        });
        let reported_until = minutes.reported.last().map(|last| rfc3339(last.end));
        json!({"probe": probe, "reported_until": reported_until, "outages": Value::from_iter(outages)})
    };
    Ok(Json(
        json!({"rows": Value::from_iter(ProbeMinutes::load_all(&records.snapshot)?.into_iter().map(describe_probe))}),
    ))
}

pub(super) async fn get_probe_series(State(executor): Executor, parameters: Parameters) -> Result<Response, ApiError> {
    let window_start = format_calendar_window(&executor, "window_start", parse_period(&parameters)?.1).await?;
    let sums = COUNTERS.map(|name| format!("sum({name}) AS {name}")).join(", ");
    let sql = format!(
        "SELECT * FROM (SELECT {window_start} AS window_start, probe, {sums} FROM input GROUP BY 1, 2) ORDER BY 1, 2"
    );
    let inputs = vec![executor.open_input("probes_5m", parameters.parse_time_range()?).await?];
    executor.build_response(Report { inputs, predicate: lit(true), sql, limit: None }, parameters.format).await
}
