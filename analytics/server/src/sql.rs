//! `POST /api/sql`. Each query runs in a child process, because DataFusion can be neither cancelled nor held to a memory
//! limit everywhere: not during planning, and not inside a function such as `repeat`.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};
use bytesize::ByteSize;
use tapline_analytics_store::Store;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use super::access::{Caller, Role};
use super::response::{ApiError, ResponseFormat, build_json_response};
use super::sql_worker::{SQL_WORKER_ARGUMENT, WorkerError, WorkerRequest};

const MAX_SQL_BYTES: usize = 64 << 10;
const MAX_RESULT_BYTES: u64 = 32 << 20;
const MAX_CONCURRENT_QUERIES: usize = 2;
const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct SqlLimits {
    /// Includes the wait for a worker.
    pub timeout: Duration,
    pub memory_bytes: u64,
}

struct SqlExecutor {
    store_url: String,
    limits: SqlLimits,
    worker_permits: Semaphore,
}

pub(super) fn build_router(store: &Store, limits: SqlLimits) -> Router {
    let worker_permits = Semaphore::new(MAX_CONCURRENT_QUERIES);
    let executor = SqlExecutor { store_url: store.location.url.to_string(), limits, worker_permits };
    let handler = post(post_sql).layer(DefaultBodyLimit::max(MAX_SQL_BYTES));
    Router::new().route("/api/sql", handler).with_state(Arc::new(executor))
}

#[derive(serde::Deserialize)]
struct QueryParameters {
    #[serde(default)]
    format: ResponseFormat,
    /// Whether JSON rows are arrays, which keep the order of columns and their duplicate names.
    #[serde(default)]
    arrays: bool,
}

async fn post_sql(
    State(executor): State<Arc<SqlExecutor>>,
    Extension(caller): Extension<Caller>,
    parameters: Result<Query<QueryParameters>, QueryRejection>,
    sql: String,
) -> Result<Response, ApiError> {
    let Query(QueryParameters { format, arrays }) = parameters.map_err(ApiError::bad_request)?;
    caller.audit_sql(&sql).await?;
    let SqlLimits { timeout, memory_bytes } = executor.limits;
    let request = WorkerRequest {
        store_url: executor.store_url.clone(),
        memory_bytes,
        format,
        uses_arrays: arrays && format == ResponseFormat::Json,
        can_read_audit_table: caller.identity.role == Role::Admin,
        sql,
    };
    let result = tokio::time::timeout(timeout, executor.execute_query(&request)).await.map_err(|_| {
        ApiError::limit_exceeded(format!("the query takes longer than {}", humantime::format_duration(timeout)))
    })?;
    if result.as_ref().is_err_and(|error| error.status == StatusCode::FORBIDDEN) {
        caller.require_role(Role::Admin).await?;
    }
    let body = result?;
    Ok(if request.uses_arrays { build_json_response(body) } else { format.build_response(body) })
}

impl SqlExecutor {
    async fn execute_query(&self, request: &WorkerRequest) -> Result<Vec<u8>, ApiError> {
        let _permit = self.worker_permits.acquire().await?;
        let mut command = Command::new("/proc/self/exe");
        command.arg(SQL_WORKER_ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let alarm_seconds = u32::try_from(self.limits.timeout.as_secs() + 2).unwrap_or(u32::MAX);
        // SAFETY: `alarm` is async-signal-safe, so it may be called between fork and exec. It terminates the worker even
        // if this process is killed.
        unsafe { command.pre_exec(move || Ok(_ = libc::alarm(alarm_seconds))) };
        let worker = command.kill_on_drop(true).spawn()?;
        let (process_id, memory_bytes) = (worker.id().unwrap_or_default(), self.limits.memory_bytes);
        tokio::select! {
            result = self.run_worker(worker, request) => result,
            () = wait_until_memory_exceeds(process_id, memory_bytes) => Err(self.build_memory_error()),
        }
    }

    async fn run_worker(&self, mut worker: Child, request: &WorkerRequest) -> Result<Vec<u8>, ApiError> {
        worker.stdin.take().expect("stdin is piped").write_all(&serde_json::to_vec(request)?).await?;
        let (stdout, stderr) = (worker.stdout.take(), worker.stderr.take());
        let (rows, error_json) = tokio::try_join!(read_output(stdout), read_output(stderr))?;
        let status = worker.wait().await?;
        if status.success() {
            return Ok(rows);
        }
        Err(match serde_json::from_slice(&error_json) {
            Ok(WorkerError::InvalidQuery(message)) => ApiError::bad_request(message),
            Ok(WorkerError::AuditTable) => ApiError::new(StatusCode::FORBIDDEN, "the query reads the audit table"),
            Ok(WorkerError::OutOfMemory) => self.build_memory_error(),
            Ok(WorkerError::Internal(message)) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            Err(_) => ApiError::limit_exceeded(format!("the query's process terminated ({status})")),
        })
    }

    fn build_memory_error(&self) -> ApiError {
        ApiError::limit_exceeded(format!("the query needs more than {} of memory", ByteSize(self.limits.memory_bytes)))
    }
}

async fn read_output(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, ApiError> {
    let mut output = Vec::new();
    if pipe.expect("the output is piped").take(MAX_RESULT_BYTES).read_to_end(&mut output).await? as u64
        == MAX_RESULT_BYTES
    {
        return Err(ApiError::limit_exceeded(format!("the result is larger than {}", ByteSize(MAX_RESULT_BYTES))));
    }
    Ok(output)
}

/// Returns once the process's anonymous resident memory exceeds `limit_bytes`.
async fn wait_until_memory_exceeds(process_id: u32, limit_bytes: u64) {
    let read_resident_kibibytes = || {
        let status = std::fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
        status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    while read_resident_kibibytes().is_none_or(|kibibytes| kibibytes << 10 <= limit_bytes) {
        tokio::time::sleep(MEMORY_POLL_INTERVAL).await;
    }
}
