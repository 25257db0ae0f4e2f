//! The HTTP server: the dashboard, its JSON API, metrics, the health check, and the endpoint for streams.

mod access;
mod health;
mod listener;
mod metrics;
mod reports;
mod response;
mod sql;
mod sql_worker;
mod streams;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use tapline_analytics_ingest::streams::collector::Collector;
use tapline_analytics_jobs::peer::TrustedUsers;
use tapline_analytics_sinks::Target;
use tapline_analytics_store::Store;
use tokio::net::TcpListener;

use self::access::Permission;
pub use self::access::{AccessOptions, AccessPolicy, Role, audit, users};
pub use self::listener::{DEFAULT_ADDRESS, bind_listener};
use self::listener::{Peer, PeerListener};
use self::response::ApiError;
pub use self::sql::SqlLimits;
pub use self::sql_worker::{SQL_WORKER_ARGUMENT, run_sql_worker};

/// Path, content type and content. `npm run build` in `analytics/console` writes the directory `assets`.
const ASSETS: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/app.css", "text/css; charset=utf-8", include_str!("assets/app.css")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("/openapi.json", "application/json", include_str!("openapi.json")),
];

pub struct ServerConfig {
    pub access_policy: AccessPolicy,
    pub collectors: Vec<Arc<Collector>>,
    /// `None` for a stateless collector, which serves no dashboard.
    pub store: Option<Arc<Store>>,
    /// Whether this process writes to `store`, so that its health depends on being able to.
    pub is_store_writer: bool,
    pub sql_limits: SqlLimits,
    /// The mirrors that an erasure also covers.
    pub sinks: Vec<Target>,
}

/// Serves until the future is dropped.
pub async fn serve_http(listener: TcpListener, config: ServerConfig) {
    tracing::info!("serving http://{}/", listener.local_addr().expect("the listener is bound"));
    let trusted_users = (!config.access_policy.has_tokens()).then(|| TrustedUsers::new(config.store.as_deref()));
    let service = build_router(config).into_make_service_with_connect_info::<Peer>();
    let _ = axum::serve(PeerListener { listener, trusted_users }, service).await;
}

fn build_router(config: ServerConfig) -> Router {
    let health_checker = Arc::new(health::HealthChecker::new(&config));
    let ServerConfig { access_policy, collectors, store, sql_limits, sinks, .. } = config;
    let access_policy = Arc::new(access_policy);
    let require = |permission, routes: Router| {
        routes.layer(middleware::from_fn_with_state((access_policy.clone(), permission), access::authorize_request))
    };

    let mut public_routes = health::build_router(health_checker.clone())
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such path; see /openapi.json"));
    let metrics_routes = metrics::build_router(store.clone(), collectors.clone(), health_checker);
    let mut router = Router::new()
        .merge(require(Permission::ReadMetrics, metrics_routes))
        .merge(require(Permission::WriteStreams, streams::build_router(collectors)));
    if let Some(store) = store {
        router = router.merge(require(Permission::Role(Role::Analyst), sql::build_router(&store, sql_limits)));
        for (role, routes) in reports::build_routers(store, sinks) {
            router = router.merge(require(Permission::Role(role), routes));
        }
        for (path, content_type, content) in ASSETS {
            public_routes =
                public_routes.route(path, get(move || async move { ([(CONTENT_TYPE, content_type)], content) }));
        }
    }
    router.merge(require(Permission::Public, public_routes))
}
