//! The `/api/…` routes that the console reads, with the role that each requires.

mod combiner;
mod executor;
mod filter;
mod identity;
mod parameters;
mod probes;
mod quality;
mod subscriber;
mod tables;
mod traffic;
mod usage;
mod windows;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use tapline_analytics_jobs as jobs;
use tapline_analytics_sinks::Target;
use tapline_analytics_store::Store;

use self::executor::ReportExecutor;
pub(crate) use self::filter::describe_type;
use crate::access::{Caller, Role};
use crate::response::ApiError;

type Executor = State<Arc<ReportExecutor>>;

/// A route's role is its minimum: a handler requires a higher one for a table or filter that needs it.
pub(super) fn build_routers(store: Arc<Store>, sinks: Vec<Target>) -> Vec<(Role, Router)> {
    let executor = Arc::new(ReportExecutor::new(store.clone()));
    // Opens every table, which the first page would otherwise wait for. A request reports any error.
    tokio::spawn(async move { jobs::get_status(&store).await.map(drop) });
    let viewer_routes = Router::new()
        .route("/api/me", get(get_caller))
        .route("/api/windows", get(windows::get_windows))
        .route("/api/usage", get(usage::get_usage))
        .route("/api/top", get(usage::get_top_values))
        .route("/api/dimensions", get(traffic::list_used_dimensions))
        .route("/api/traffic", get(traffic::get_traffic))
        .route("/api/traffic/top", get(traffic::get_top_values))
        .route("/api/quality", get(quality::get_quality))
        .route("/api/quality/top", get(quality::get_worst_values))
        .route("/api/probes", get(probes::list_probes))
        .route("/api/probes/series", get(probes::get_probe_series))
        .route("/api/jobs", get(tables::get_job_statuses))
        .route("/api/tables", get(tables::list_tables))
        .route("/api/tables/{name}", get(tables::get_rows))
        .route("/api/tables/{name}/series", get(tables::get_series));
    let support_routes = Router::new()
        .route("/api/subscribers", get(identity::search_subscribers))
        .route("/api/lookup", get(identity::lookup_address))
        .route("/api/subscribers/top", get(subscriber::get_heavy_users))
        .route("/api/subscriber", get(subscriber::get_subscriber));
    let admin_routes = Router::new()
        .route("/api/export", get(identity::export_subscriber))
        .route("/api/erase", post(identity::erase_subscriber).layer(Extension(Arc::<[Target]>::from(sinks))));
    [(Role::Viewer, viewer_routes), (Role::Support, support_routes), (Role::Admin, admin_routes)]
        .map(|(role, routes)| (role, routes.with_state(executor.clone())))
        .into()
}

async fn get_caller(State(executor): Executor, Extension(caller): Extension<Caller>) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({
        "user": caller.identity.name,
        "role": caller.identity.role,
        "timezone": windows::read_zone_name(&executor.store).await?,
        "dimensions": jobs::list_dimensions(&executor.store).await?,
    })))
}
