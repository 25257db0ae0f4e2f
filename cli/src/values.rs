//! Parsers for the flag values that several subcommands share.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;

/// With the 300 s response timeout, this stays within the ten minutes for which live capture keeps ended bindings.
const MAX_ATTRIBUTION_DELAY: Duration = Duration::from_mins(4);

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.trim().parse().ok().map(|size: ByteSize| size.as_u64());
    bytes.filter(|&bytes| bytes >= 1000).ok_or("expected 1kB or more, such as 500MB or 1GiB")
}

fn parse_any_duration(text: &str) -> Option<Duration> {
    // In lower case, because humantime reads `5M` as five months.
    humantime::parse_duration(&text.to_ascii_lowercase()).ok()
}

/// Accepts a positive, whole number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_any_duration(text).filter(|duration| duration.as_secs() > 0 && duration.subsec_nanos() == 0);
    duration.ok_or("expected whole seconds with a unit, such as 30s, 5m, 1h or 1d")
}

pub fn parse_attribution_delay(text: &str) -> Result<Duration, &'static str> {
    let delay = parse_any_duration(text).filter(|&delay| delay <= MAX_ATTRIBUTION_DELAY);
    delay.ok_or("expected a time from 0s to 4m with its unit, such as 10s")
}

/// Accepts `HOST:PORT`, or a port on loopback.
pub fn parse_socket_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; expected ADDRESS:PORT or PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name resolves to no address".into())
}
