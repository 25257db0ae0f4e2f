//! Takes a snapshot each second, and serves the latest as `/metrics`, `/health` and `/status`.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus_client::encoding::prometheus_text;
use serde::{Deserialize, Serialize};

use super::exposition::encode_metrics;
use super::http::{self, Response, StatusCode};
use crate::stats::{Interval, SharedStats, Snapshot};
use crate::sync::lock;

/// How far back the health check and the ratios look.
const WINDOW_SECONDS: f64 = 60.0;
/// With the supervisor's poll interval, this gives a snapshot about once a second.
const MIN_AGE: Duration = Duration::from_millis(900);
/// An older snapshot means that the supervisor is stalled.
const MAX_AGE: Duration = Duration::from_secs(10);

/// The body of `/status`, which is for `tapline top` of the same version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProbeStatus {
    /// `None` while the probe is starting.
    pub snapshot: Option<Snapshot>,
    /// Empty if the probe is healthy.
    pub health_failures: Vec<String>,
}

pub fn fetch_status(address: SocketAddr, timeout: Duration) -> io::Result<ProbeStatus> {
    let body = http::fetch_body(address, "/status", timeout)?;
    serde_json::from_str(&body).map_err(|_| {
        let start: String = body.chars().take(60).collect();
        io::Error::new(io::ErrorKind::InvalidData, format!("the response is not this version's status: {start:?}"))
    })
}

#[derive(Clone)]
struct Publication {
    published_at: Instant,
    window_start: Snapshot,
    latest: Snapshot,
}

pub struct MetricsPublisher {
    spool_capacity_bytes: u64,
    /// The snapshots of the last minute, oldest first; never empty.
    window: VecDeque<Snapshot>,
    status_interval: Duration,
    /// The snapshot at the last status line.
    last_logged: Snapshot,
    publication: Arc<Mutex<Option<Publication>>>,
    listener: Option<TcpListener>,
    is_serving: bool,
}

impl MetricsPublisher {
    pub fn new(spool_capacity_bytes: u64, status_interval: Duration) -> Self {
        let (window, last_logged) = ([Snapshot::default()].into(), Snapshot::default());
        Self {
            spool_capacity_bytes,
            window,
            status_interval,
            last_logged,
            publication: Arc::default(),
            listener: None,
            is_serving: false,
        }
    }

    pub fn set_listener(&mut self, listener: TcpListener) {
        self.listener = Some(listener);
    }

    pub(crate) fn get_listener(&self) -> Option<&TcpListener> {
        self.listener.as_ref()
    }

    /// Serves on the listener, if there is one, from another thread until the process ends. A second call has no effect.
    pub fn start_server(&mut self) -> io::Result<()> {
        let Some(listener) = self.listener.as_ref().filter(|_| !self.is_serving) else { return Ok(()) };
        let (listener, publication) = (listener.try_clone()?, self.publication.clone());
        self.is_serving = true;
        tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
        http::start_server(listener, move |path| {
            let publication = lock(&publication).clone();
            build_response(publication.as_ref(), path)
        })
    }

    /// Renews the snapshot if it is [`MIN_AGE`] old, and logs the status line when it is due.
    pub(crate) fn publish(&mut self, stats: &SharedStats) {
        if lock(&self.publication).as_ref().is_some_and(|publication| publication.published_at.elapsed() < MIN_AGE) {
            return;
        }
        let latest = Snapshot::read_stats(stats, self.spool_capacity_bytes);
        while self.window.get(1).is_some_and(|second| latest.uptime_seconds - second.uptime_seconds >= WINDOW_SECONDS) {
            self.window.pop_front();
        }
        *lock(&self.publication) = Some(Publication {
            published_at: Instant::now(),
            window_start: self.window[0].clone(),
            latest: latest.clone(),
        });

        let since_logged = Interval { start: &self.last_logged, end: &latest };
        if since_logged.seconds().round() >= self.status_interval.as_secs_f64() {
            tracing::info!("{since_logged}");
            self.last_logged = latest.clone();
        }
        self.window.push_back(latest);
    }
}

fn build_response(publication: Option<&Publication>, path: &str) -> Response {
    let window = match publication {
        None => Err("starting".into()),
        Some(Publication { published_at, .. }) if published_at.elapsed() > MAX_AGE => {
            Err(format!("the statistics have not been updated for {} s", published_at.elapsed().as_secs()))
        }
        Some(Publication { window_start, latest, .. }) => Ok(Interval { start: window_start, end: latest }),
    };
    let health_failures = window.clone().map_or_else(|reason| vec![reason], Interval::list_health_failures);
    match (path, window) {
        ("/metrics", Ok(window)) => Response {
            status: StatusCode::Ok,
            content_type: prometheus_text::CONTENT_TYPE,
            body: encode_metrics(window),
        },
        ("/health", _) if health_failures.is_empty() => Response::from_text(StatusCode::Ok, "ok"),
        ("/metrics" | "/health", _) => Response::from_text(StatusCode::Unavailable, &health_failures.join("\n")),
        ("/status", _) => {
            let status =
                ProbeStatus { snapshot: publication.map(|publication| publication.latest.clone()), health_failures };
            let body = serde_json::to_string(&status).expect("a snapshot has only numbers and strings");
            Response { status: StatusCode::Ok, content_type: "application/json", body }
        }
        _ => Response::from_text(StatusCode::NotFound, "see /metrics and /health"),
    }
}
