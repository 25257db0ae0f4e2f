//! `GET /health`: whether this process can read its store and write what it receives.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tapline_analytics_ingest::streams::outbox;
use tapline_analytics_store::Store;
use tapline_analytics_store::error::format_error;
use tokio::sync::Mutex;

use super::ServerConfig;

/// `/health` needs no token, so requests within this interval share one round of checks.
const CACHE_DURATION: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const TEST_FILE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct CheckResult {
    pub name: &'static str,
    pub is_failing: bool,
}

pub(super) struct HealthChecker {
    store: Option<Arc<Store>>,
    is_store_writer: bool,
    /// The local directories that this process writes rows to.
    output_directories: Vec<PathBuf>,
    cached_results: Mutex<Option<(Instant, Vec<CheckResult>)>>,
}

impl HealthChecker {
    pub fn new(config: &ServerConfig) -> Self {
        let store_url = config.store.as_ref().map(|store| &store.location.url);
        let store_directory = store_url.filter(|url| config.is_store_writer && url.scheme() == "file");
        let forwarded_streams =
            config.collectors.iter().map(|collector| &collector.stream).filter(|stream| stream.topic.is_some());
        let outboxes =
            forwarded_streams.filter_map(|stream| Some(stream.directory.as_ref()?.join(outbox::STATE_DIRECTORY)));
        Self {
            store: config.store.clone(),
            is_store_writer: config.is_store_writer,
            output_directories: outboxes.chain(store_directory.and_then(|url| url.to_file_path().ok())).collect(),
            cached_results: Mutex::default(),
        }
    }

    pub async fn get_results(&self) -> Vec<CheckResult> {
        let mut cached_results = self.cached_results.lock().await;
        if let Some((_, results)) = cached_results.as_ref().filter(|(time, _)| time.elapsed() < CACHE_DURATION) {
            return results.clone();
        }
        let results = <[_; 2]>::from(tokio::join!(
            run_check("read", self.check_reads()),
            run_check("write", self.check_writes())
        ));
        *cached_results = Some((Instant::now(), results.into()));
        results.into()
    }

    async fn check_reads(&self) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        for name in store.list_tables().await? {
            if let Some(table) = store.get_table(&name).await? {
                table.get_cached_snapshot().await?;
            }
        }
        Ok(())
    }

    /// A test file reveals a full disk while no rows arrive. The last real write covers remote stores and larger files.
    async fn check_writes(&self) -> Result<()> {
        let written_store = self.store.as_ref().filter(|_| self.is_store_writer);
        if let Some(error) = written_store.and_then(|store| store.location.get_write_error()) {
            bail!("the last write to the store failed: {error}");
        }
        for directory in self.output_directories.clone() {
            let context = format!("cannot write to {}", directory.display());
            tokio::task::spawn_blocking(move || write_test_file(&directory)).await?.context(context)?;
        }
        Ok(())
    }
}

fn write_test_file(directory: &Path) -> io::Result<()> {
    tempfile::tempfile_in(directory)?.write_all(&vec![1; TEST_FILE_BYTES])
}

/// The cause of a failure goes to the log only, since it can name paths and hosts.
async fn run_check(name: &'static str, check: impl Future<Output = Result<()>>) -> CheckResult {
    let result = tokio::time::timeout(CHECK_TIMEOUT, check).await;
    let result = result.unwrap_or_else(|_| Err(io::Error::from(ErrorKind::TimedOut).into()));
    if let Err(error) = &result {
        tracing::warn!("the {name} health check failed: {}", format_error(error));
    }
    CheckResult { name, is_failing: result.is_err() }
}

pub(super) fn build_router(checker: Arc<HealthChecker>) -> Router {
    Router::new().route("/health", get(get_health)).with_state(checker)
}

async fn get_health(State(checker): State<Arc<HealthChecker>>) -> (StatusCode, String) {
    let failures = checker.get_results().await.into_iter().filter(|result| result.is_failing);
    let body: String =
        failures.map(|result| format!("cannot {} the store; the log has the cause\n", result.name)).collect();
    if body.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, body) }
}
