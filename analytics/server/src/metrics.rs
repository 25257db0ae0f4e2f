//! `GET /metrics`: Prometheus metrics, collected at each scrape.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tapline_analytics_ingest::Counters;
use tapline_analytics_ingest::streams::collector::Collector;
use tapline_analytics_jobs as jobs;
use tapline_analytics_store::Store;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::SECOND;

use super::health::HealthChecker;
use super::response::ApiError;

type Labels = [(&'static str, String); 1];

struct MetricsState {
    store: Option<Arc<Store>>,
    collectors: Vec<Arc<Collector>>,
    health_checker: Arc<HealthChecker>,
}

pub(super) fn build_router(
    store: Option<Arc<Store>>,
    collectors: Vec<Arc<Collector>>,
    health_checker: Arc<HealthChecker>,
) -> Router {
    let state = Arc::new(MetricsState { store, collectors, health_checker });
    Router::new().route("/metrics", get(get_metrics)).with_state(state)
}

async fn get_metrics(State(state): State<Arc<MetricsState>>) -> Result<Response, ApiError> {
    let mut registry = Registry::with_prefix("tapline_analytics");
    let health_results = state.health_checker.get_results().await;
    let failing = health_results.iter().map(|result| (result.name, i64::from(result.is_failing)));
    register_gauge(&mut registry, "health_check_failing", "1 if this check of /health fails", "check", failing);
    register_stream_metrics(&mut registry, &state.collectors);
    if let Some(store) = &state.store {
        // An unreadable store fails the `read` health check, and must not hide that metric.
        for result in
            [register_table_metrics(&mut registry, store).await, register_job_metrics(&mut registry, store).await]
        {
            if let Err(error) = result {
                tracing::warn!("cannot collect the store's metrics: {}", format_error(&error));
            }
        }
    }
    let mut body = String::new();
    prometheus_text::encode(&mut body, &registry)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body).into_response())
}

/// Each sample is a value of `label`, and the gauge's value there.
fn register_gauge<'a>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    samples: impl Iterator<Item = (&'a str, i64)>,
) {
    let family = Family::<Labels, Gauge>::default();
    for (label_value, value) in samples {
        family.get_or_create(&[(label, label_value.into())]).set(value);
    }
    registry.register(name, help, family);
}

fn register_stream_metrics(registry: &mut Registry, collectors: &[Arc<Collector>]) {
    let load_samples = |select: fn(&Counters) -> &AtomicU64| {
        let streams = collectors.iter().map(|collector| &*collector.stream);
        streams.map(move |stream| (stream.name.as_str(), select(&stream.counters).load(Ordering::Relaxed)))
    };
    // The encoder appends `_total` to each name.
    let mut register_counter = |name: &str, help: &str, select: fn(&Counters) -> &AtomicU64| {
        let family = Family::<Labels, Counter>::default();
        for (stream_name, value) in load_samples(select) {
            family.get_or_create(&[("stream", stream_name.into())]).inc_by(value);
        }
        registry.register(name, help, family);
    };
    register_counter("stream_rows", "Rows committed to the store or acknowledged by Kafka", |counters| &counters.rows);
    register_counter("stream_set_aside", "Rows that failed validation", |counters| &counters.set_aside);
    register_counter("stream_filtered", "Rows that the media filter or a rule dropped", |counters| &counters.filtered);
    register_counter("stream_files", "Files read from the watched directory", |counters| &counters.files);
    register_counter("stream_files_failed", "Files that could not be read", |counters| &counters.files_failed);
    register_counter("stream_connections_refused", "Device connections refused or closed on an error", |counters| {
        &counters.connections_refused
    });
    let connections = load_samples(|counters| &counters.connections).map(|(name, count)| (name, count as i64));
    register_gauge(registry, "stream_connections", "Open device connections", "stream", connections);
}

/// The label is `output` because Prometheus sets a `job` label of its own.
async fn register_job_metrics(registry: &mut Registry, store: &Store) -> Result<()> {
    let statuses = jobs::get_status(store).await?;
    let lags = statuses.iter().map(|status| (status.job.as_str(), status.lag / SECOND));
    register_gauge(
        registry,
        "job_lag_seconds",
        "Duration of closed input that the job has not processed",
        "output",
        lags,
    );
    let failing = statuses.iter().map(|status| (status.job.as_str(), i64::from(status.state == "failing")));
    register_gauge(registry, "job_failing", "1 if the job's last run failed", "output", failing);
    Ok(())
}

async fn register_table_metrics(registry: &mut Registry, store: &Store) -> Result<()> {
    let mut snapshots = Vec::new();
    for name in store.list_tables().await? {
        if let Some(table) = store.get_table(&name).await? {
            snapshots.push((name, table.get_cached_snapshot().await?));
        }
    }
    let row_counts = snapshots.iter().map(|(name, snapshot)| (name.as_str(), snapshot.row_count() as i64));
    register_gauge(registry, "table_rows", "Rows in the table", "table", row_counts);
    let sizes = snapshots
        .iter()
        .map(|(name, snapshot)| (name.as_str(), snapshot.files.values().map(|file| file.bytes as i64).sum()));
    register_gauge(registry, "table_bytes", "Size of the table's files", "table", sizes);
    let times =
        snapshots.iter().filter_map(|(name, snapshot)| Some((name.as_str(), snapshot.max_plausible_time()? / SECOND)));
    let help = "Time of the table's newest row that is not dated in the future";
    register_gauge(registry, "table_newest_timestamp_seconds", help, "table", times);
    Ok(())
}
