//! The address of a collector.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

/// Parsed from `HOST:PORT`, `udp://HOST:PORT` or `tcp://HOST:PORT`. The host is resolved for each session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collector {
    pub(super) transport: Transport,
    pub(super) address: String,
}

impl FromStr for Collector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, address) = text.trim().split_once("://").unwrap_or(("udp", text.trim()));
        let transport = match scheme.to_ascii_lowercase().as_str() {
            "udp" => Transport::Udp,
            "tcp" => Transport::Tcp,
            _ => return Err("the transport must be udp:// or tcp://"),
        };
        let is_host = |host: &str| match host.strip_circumfix('[', ']') {
            Some(ipv6) => ipv6.parse::<Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)),
        };
        match address.rsplit_once(':') {
            Some((host, port)) if is_host(host) && port.parse::<NonZeroU16>().is_ok() => {
                Ok(Self { transport, address: address.into() })
            }
            _ => Err("expected HOST:PORT, such as 192.0.2.1:4739, [2001:db8::1]:4739 or tcp://collector:4739"),
        }
    }
}

impl Display for Collector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", if self.transport == Transport::Udp { "udp" } else { "tcp" }, self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn udp_is_the_default_and_incomplete_addresses_are_rejected() {
        let normalize = |text: &str| text.parse::<Collector>().map(|collector| collector.to_string()).ok();
        assert_eq!(normalize(" collector:4739").unwrap(), "udp://collector:4739");
        assert_eq!(normalize("TCP://[::1]:4739").unwrap(), "tcp://[::1]:4739");
        for invalid in ["collector", "4739", ":4739", "collector:0", "::1:4739", "sctp://collector:4739", "a:1,b:2"] {
            assert_eq!(normalize(invalid), None, "{invalid}");
        }
    }
}
