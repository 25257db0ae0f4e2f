//! `GET /api/subscriber` and `/api/subscribers/top`: usage, quality and sessions. No response has a host or a path.

use std::collections::HashMap;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use datafusion::prelude::{Expr, ident, lit};
use serde_json::{Map, Value, json};
use tapline_analytics_ingest::{RECORDS_TABLE, session_history};
use tapline_analytics_store::time::{DAY, HOUR, TimeRange};

use super::Executor;
use super::executor::{Report, ReportExecutor};
use super::parameters::Parameters;
use super::quality::format_merged_measures;
use super::windows::{create_calendar, format_calendar_window, open_covering_inputs, open_windows, parse_period};
use crate::access::Caller;
use crate::response::ApiError;

type Row = Map<String, Value>;

/// The rows that each window of `top_subscribers_*` keeps.
const TOP_SUBSCRIBER_COUNT: usize = 1000;
/// A session can be open without an event in the range, so the events of this long before it are read too.
const SESSION_LOOKBACK: i64 = DAY;
const MAX_SESSION_EVENTS: usize = 50_000;
const MAX_SESSION_COUNT: usize = 500;
const SESSION_COLUMNS: &str = "time, event, source, session_id, nas, cell, region, terminal, msisdn, imsi, mac, circuit_id, \
    addresses, octets_up, octets_down, end_reason, terminate_cause";

fn match_subscriber(name: &str) -> Expr {
    ident("subscriber").eq(lit(name))
}

pub(super) async fn get_subscriber(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Json<Value>, ApiError> {
    let name = parameters.require("subscriber")?;
    caller.audit_request("subscriber", Some(name)).await?;
    let time_range = parameters.parse_time_range()?;
    let (mut rows, sessions) =
        tokio::try_join!(fetch_windows(&executor, &parameters, name), fetch_sessions(&executor, name, time_range))?;
    let quality = rows.pop_if(|row| row["window_start"].is_null()).filter(|_| !rows.is_empty());
    Ok(Json(json!({"rows": rows, "quality": quality, "sessions": sessions})))
}

/// Returns a row for each window, and then one without `window_start` for all of them.
async fn fetch_windows(executor: &ReportExecutor, parameters: &Parameters, name: &str) -> Result<Vec<Row>, ApiError> {
    let (suffix, period) = parse_period(parameters)?;
    let (input, predicate, windows) = if suffix == "5m" {
        let input = executor.open_input(RECORDS_TABLE, parameters.parse_time_range()?).await?;
        let windows = format_flow_windows(&format_calendar_window(executor, "time", period).await?);
        (input, match_subscriber(name).and(ident("type").eq(lit("flow"))), windows)
    } else {
        (open_windows(executor, "subscribers", parameters).await?, match_subscriber(name), "input".into())
    };
    let sql = format!(
        "SELECT window_start, max(nas) AS nas, max(cell) AS cell, sum(bytes_up) AS bytes_up, sum(bytes_down) AS bytes_down,
            max(peak_bps_down) AS peak_bps_down, sum_by_merge(category_bytes) AS category_bytes, sum_by_merge(application_bytes) AS application_bytes, {}
        FROM {windows} GROUP BY ROLLUP (window_start) ORDER BY window_start NULLS LAST",
        format_merged_measures()
    );
    executor.fetch_rows(Report { inputs: vec![input], predicate, sql, limit: None }).await
}

/// Returns a subquery that makes the columns of `subscribers_1h` from `flow` records.
fn format_flow_windows(window_start: &str) -> String {
    let sums = [
        "bytes_up",
        "bytes_down",
        "retransmissions_up",
        "retransmissions_down",
        "sequence_gaps_up",
        "sequence_gaps_down",
    ]
    .map(|name| format!("coalesce(sum({name}), 0) AS {name}"));
    let packets = ["up", "down"]
        .map(|way| format!("coalesce(sum(packets_{way}) FILTER (WHERE protocol = 'tcp'), 0) AS tcp_packets_{way}"));
    let histograms = ["access", "remote"].map(|side| format!("histogram({side}_rtt_us) AS {side}_rtt_histogram"));
    let breakdowns = ["category", "application"].map(|name| {
        format!("sum_by(coalesce({name}, ''), coalesce(bytes_up, 0) + coalesce(bytes_down, 0)) AS {name}_bytes")
    });
    let columns = [&sums[..], &packets, &histograms, &breakdowns].concat().join(", ");
    format!(
        "(SELECT {window_start} AS window_start, latest(nas, time) AS nas, latest(cell, time) AS cell,
            max(peak_bps_down) AS peak_bps_down, {columns} FROM input GROUP BY 1)"
    )
}

async fn fetch_sessions(executor: &ReportExecutor, name: &str, time_range: TimeRange) -> Result<Vec<Row>, ApiError> {
    // `serve` can open a store that no writer has given this table yet.
    if executor.store.get_table(session_history::TABLE).await?.is_none() {
        return Ok(Vec::new());
    }
    let read_range = TimeRange::new(time_range.start.saturating_sub(SESSION_LOOKBACK), time_range.end);
    let inputs = vec![executor.open_input(session_history::TABLE, read_range).await?];
    let predicate = match_subscriber(name).and(ident(session_history::ADDRESS_INDEX_COLUMN).eq(lit(0)));
    // At equal times, the events sort as they occur: stop before the next start, and that before an update.
    let sql = format!(
        "SELECT {SESSION_COLUMNS}, arrow_cast(time, 'Int64') >= {} AS is_in_range FROM input
        ORDER BY time DESC, event = 'stop', event DESC",
        time_range.start.max(0)
    );
    let mut events: Vec<Row> =
        executor.fetch_rows(Report { inputs, predicate, sql, limit: Some(MAX_SESSION_EVENTS) }).await?;
    events.reverse();
    let mut sessions = merge_events(events);
    sessions.retain(|session| session["end"].is_null() || session["is_in_range"] == true);
    Ok(sessions.into_iter().rev().take(MAX_SESSION_COUNT).collect())
}

/// Makes one row of each session's `events`, which are in time order. Each column has its last non-null value.
fn merge_events(events: Vec<Row>) -> Vec<Row> {
    let (mut sessions, mut open_indexes) = (Vec::<Row>::new(), HashMap::new());
    for event in events {
        let (key, time) = (["source", "nas", "session_id"].map(|name| event[name].clone()), event["time"].clone());
        let index = *open_indexes.entry(key.clone()).or_insert_with(|| {
            let start = if event["event"] == "start" { time.clone() } else { Value::Null };
            sessions.push(event.clone());
            let session = sessions.last_mut().expect("it was just added");
            session.extend([("start".into(), start), ("first_seen".into(), time.clone()), ("end".into(), Value::Null)]);
            sessions.len() - 1
        });
        let session = &mut sessions[index];
        if event["event"] == "stop" {
            session.insert("end".into(), time.clone());
            open_indexes.remove(&key);
        }
        session.extend(event.into_iter().filter(|(_, value)| !value.is_null()));
        session.retain(|name, _| !matches!(name.as_str(), "time" | "event"));
        session.insert("last_seen".into(), time);
    }
    sessions
}

/// `is_complete` is false if a subscriber's sums omit windows whose list was full without it.
pub(super) async fn get_heavy_users(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    caller.audit_request("heavy_users", None).await?;
    let mut time_range = parameters.parse_time_range()?;
    time_range.start = create_calendar(&executor.store, HOUR).await?.window(time_range.start.max(0)).start;
    let inputs = open_covering_inputs(&executor, "top_subscribers", "1h", time_range).await?;
    let sql = format!(
        "WITH windows AS (SELECT window_start, count(*) >= {TOP_SUBSCRIBER_COUNT} AS is_full FROM input GROUP BY 1),
        totals AS (
            SELECT subscriber, latest(nas, window_start) AS nas, latest(cell, window_start) AS cell,
                sum(bytes_up) AS bytes_up, sum(bytes_down) AS bytes_down, count(*) FILTER (WHERE is_full) AS full_count
            FROM input JOIN windows USING (window_start) GROUP BY subscriber)
        SELECT subscriber, nas, cell, bytes_up, bytes_down, full_count = (SELECT count(*) FROM windows WHERE is_full) AS is_complete
        FROM totals ORDER BY CAST(bytes_up AS DECIMAL(20)) + bytes_down DESC, subscriber"
    );
    let limit = Some(parameters.parse_limit(15)?);
    executor.build_response(Report { inputs, predicate: lit(true), sql, limit }, parameters.format).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_session_id_starts_a_new_session_and_updates_keep_earlier_values() {
        let build_event = |time: u32, event: &str, mac: Option<&str>| {
            serde_json::from_value(
                json!({"time": time, "event": event, "source": "dhcp", "nas": null, "session_id": "1", "mac": mac}),
            )
            .unwrap()
        };
        let events =
            vec![build_event(1, "update", Some("a")), build_event(2, "stop", None), build_event(3, "start", Some("b"))];
        let summarize =
            |session: &Row| Value::from_iter(["start", "first_seen", "end", "mac"].map(|name| session[name].clone()));
        assert_eq!(
            Value::from_iter(merge_events(events).iter().map(summarize)),
            json!([[null, 1, 2, "a"], [3, 3, null, "b"]])
        );
    }
}
