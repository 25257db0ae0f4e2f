//! `POST /api/streams/NAME`: batches of rows from apps.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use tapline_analytics_ingest::streams::collector::{Collector, MAX_REQUEST_BYTES, TooManyRows};
use tapline_analytics_store::error::format_error;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::listener::Peer;
use super::response::ApiError;

/// The memory of all requests in progress. A request that would exceed it waits.
const MEMORY_BUDGET_BYTES: usize = 16 * MAX_REQUEST_BYTES;
/// Estimated bytes of memory for each byte of a body, once it is decompressed and decoded.
const EXPANSION_FACTOR: usize = 16;
/// Applies to the wait for memory, and again to reading the body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

struct IngestState {
    collectors: Vec<Arc<Collector>>,
    /// One permit for each byte.
    memory_budget: Arc<Semaphore>,
}

pub(super) fn build_router(collectors: Vec<Arc<Collector>>) -> Router {
    let state = IngestState { collectors, memory_budget: Arc::new(Semaphore::new(MEMORY_BUDGET_BYTES)) };
    let handler = post(post_batch).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
    Router::new().route("/api/streams/{name}", handler).with_state(Arc::new(state))
}

async fn post_batch(
    State(state): State<Arc<IngestState>>,
    Path(name): Path<String>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
) -> Result<Response, ApiError> {
    let collector = state.collectors.iter().find(|collector| collector.stream.name == name).cloned();
    let collector = collector.ok_or(ApiError::new(StatusCode::NOT_FOUND, format!("there is no stream {name}")))?;
    let too_large = |reason: String| {
        let message = format!("{reason}; send batches of up to {} MiB", MAX_REQUEST_BYTES >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let idempotency_key = request.headers().get("idempotency-key").cloned();
    let content_length = request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
    let body_bytes: usize = content_length.unwrap_or(MAX_REQUEST_BYTES);
    if body_bytes > MAX_REQUEST_BYTES {
        return Err(too_large(format!("the body has {body_bytes} bytes")));
    }
    let memory_bytes = (body_bytes * EXPANSION_FACTOR).min(MAX_REQUEST_BYTES * 2);
    let memory_permit = timeout(REQUEST_TIMEOUT, state.memory_budget.clone().acquire_many_owned(memory_bytes as u32))
        .await
        .map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many batches are queued; retry later"))??;
    let body = timeout(REQUEST_TIMEOUT, Bytes::from_request(request, &()))
        .await
        .map_err(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {REQUEST_TIMEOUT:?}"))
        })?
        .map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;

    let (decoder, source) = (collector.clone(), format!("a request from {}", peer.address.ip()));
    let decode = move || decoder.decode_request(&body, &source, idempotency_key.as_ref().map(|key| key.as_bytes()));
    let batch = tokio::task::spawn_blocking(decode).await?.map_err(|error| {
        let exceeds_size_limit = error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::FileTooLarge);
        if exceeds_size_limit || error.is::<TooManyRows>() {
            too_large(format_error(&error))
        } else {
            ApiError::bad_request(format_error(&error))
        }
    })?;
    // The task holds the permit until the rows are committed, even if the client disconnects.
    let delivery = tokio::spawn(async move { (collector.commit_request(batch).await, memory_permit) });
    let acknowledgement = delivery.await?.0.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let is_all_rejected = acknowledgement.accepted == 0 && acknowledgement.set_aside > 0;
    let status = if is_all_rejected { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    Ok((status, Json(acknowledgement)).into_response())
}
