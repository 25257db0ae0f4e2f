//! Finding a subscriber by an identity or an address, and exporting or erasing one.

use std::io::{BufWriter, Seek};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tapline_analytics_sinks::Target;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::{self, rfc3339};
use tapline_analytics_subscribers::{self as subscribers, LookupRequest, LookupResult};
use tokio_util::io::ReaderStream;

use super::Executor;
use super::parameters::Parameters;
use crate::access::Caller;
use crate::response::ApiError;

pub(super) async fn search_subscribers(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Json<Value>, ApiError> {
    let (text, time_range) = (parameters.require("search")?, parameters.parse_time_range()?);
    caller.audit_request("search", None).await?;
    Ok(Json(json!({"rows": subscribers::search_subscribers(&executor.store, text, time_range).await?})))
}

pub(super) async fn lookup_address(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Json<LookupResult>, ApiError> {
    let port = parameters.get("port").map(str::parse).transpose();
    let port = port.map_err(|_| ApiError::bad_request("`port` must be from 0 to 65535"))?;
    let (address, now) = (parameters.require("address")?, rfc3339(time::now()));
    let request =
        LookupRequest::parse(address, port, parameters.get("protocol"), parameters.get("time").unwrap_or(&now), "UTC");
    let request = request.map_err(|error| ApiError::bad_request(format_error(&error)))?;
    // The audit row names whom the look-up revealed, so it follows the look-up, and precedes the response.
    let result = subscribers::lookup_address(&executor.store, &request).await?;
    caller.audit_request("lookup", result.subscriber.as_deref()).await?;
    Ok(Json(result))
}

pub(super) async fn export_subscriber(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    parameters: Parameters,
) -> Result<Response, ApiError> {
    let name = check_name(parameters.require("subscriber")?)?;
    caller.audit_request("export", Some(name)).await?;
    // An unlinked file bounds the memory, and lets a failure be an error instead of a truncated export.
    let mut output = BufWriter::new(tempfile::tempfile()?);
    subscribers::export_subscriber(&executor.store, name, &mut output).await?;
    let mut file = output.into_inner()?;
    file.rewind()?;
    let body = Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)));
    Ok(([("content-type", "application/jsonl"), ("content-disposition", "attachment")], body).into_response())
}

pub(super) async fn erase_subscriber(
    State(executor): Executor,
    Extension(caller): Extension<Caller>,
    Extension(sinks): Extension<Arc<[Target]>>,
    body: Bytes,
) -> Result<Json<subscribers::Report>, ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct ErasureRequest {
        subscriber: String,
    }
    let ErasureRequest { subscriber } = serde_json::from_slice(&body)
        .map_err(|error| ApiError::bad_request(format!(r#"the body must be {{"subscriber": "NAME"}}: {error}"#)))?;
    check_name(&subscriber)?;
    // The name would outlive the erasure in this row.
    caller.audit_request("erase", None).await?;
    // The task completes the erasure even if the client disconnects.
    let erasure =
        tokio::spawn(async move { subscribers::erase_subscriber(&executor.store, &subscriber, &sinks).await });
    Ok(Json(erasure.await??))
}

fn check_name(name: &str) -> Result<&str, ApiError> {
    if name.trim().is_empty() { Err(ApiError::bad_request("`subscriber` is empty")) } else { Ok(name) }
}
