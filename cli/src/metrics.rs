//! The flags for the metrics server and the status line.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};
use tapline_runtime::metrics::MetricsPublisher;

use crate::values::{parse_duration, parse_socket_address};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9817);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MetricsArgs {
    /// Where to serve /metrics and /health; a port alone is on loopback, and `off` disables them
    /// [default: 127.0.0.1:9817]
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse_listen_address)]
    metrics: Option<ListenAddress>,

    /// The time between status lines on standard error, or `off`
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_status_interval)]
    status_every: Duration,
}

#[derive(Clone, Copy)]
enum ListenAddress {
    Off,
    On(SocketAddr),
}

fn parse_listen_address(text: &str) -> Result<ListenAddress, String> {
    if text.eq_ignore_ascii_case("off") {
        Ok(ListenAddress::Off)
    } else {
        parse_socket_address(text).map(ListenAddress::On)
    }
}

fn parse_status_interval(text: &str) -> Result<Duration, String> {
    if text.eq_ignore_ascii_case("off") {
        Ok(Duration::MAX)
    } else {
        parse_duration(text).map_err(|error| format!("{error}, or off"))
    }
}

impl MetricsArgs {
    /// Binds the address, unless the `inherited` listener of a predecessor has it.
    pub fn create_publisher(
        &self,
        spool_capacity_bytes: u64,
        inherited: Option<TcpListener>,
    ) -> Result<MetricsPublisher> {
        let mut publisher = MetricsPublisher::new(spool_capacity_bytes, self.status_every);
        let bind = |address| {
            let inherited = inherited.filter(|listener| listener.local_addr().is_ok_and(|local| local == address));
            let result = inherited.map_or_else(|| TcpListener::bind(address), Ok);
            let result = result.map(|listener| publisher.set_listener(listener));
            result.with_context(|| format!("cannot serve metrics on {address}; choose another address with --metrics"))
        };
        match self.metrics {
            Some(ListenAddress::Off) => {}
            Some(ListenAddress::On(address)) => bind(address)?,
            // A second probe on the host must not fail because of a port that it did not request.
            None => bind(DEFAULT_ADDRESS).unwrap_or_else(|error| tracing::warn!("{error:#}")),
        }
        Ok(publisher)
    }
}
