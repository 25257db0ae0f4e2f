//! Application protocols, one directory each, behind the [`Parser`] trait.
//!
//! To add one, implement [`Parser`] in a new directory, declare its module here, and add its line to the list below.

mod cursor;
mod host;
mod parser;
mod registry;
mod scan;

mod dns;
mod http1;
mod http2;
mod proxy;
mod quic;
mod tls;

pub(crate) use parser::{Detection, Parser, ParserStatus, StreamPosition, StreamState};
pub(crate) use quic::{LongHeaderPacket, find_short_header_id, parse_long_header_packets};

// Where two protocols accept the same bytes, the first takes precedence.
registry::register_protocols! {
    Quic(quic::QuicParser),
    Dns(dns::DnsParser),
    Tls(tls::TlsParser),
    Proxy(proxy::ProxyParser),
    Http2(http2::Http2Parser),
    Http1(http1::Http1Parser),
}

impl Protocol {
    /// Parses TCP connections on all other ports. It finds message boundaries, and hands off to other parsers there.
    pub const DEFAULT: Self = Self::Http1;

    /// Returns the protocol that is assigned to one of `ports`.
    #[inline]
    pub fn find_by_port(ports: [u16; 2]) -> Option<Self> {
        Self::ALL.iter().copied().find(|protocol| protocol.port().is_some_and(|port| ports.contains(&port)))
    }

    /// Returns the first protocol, other than the default, that recognises `bytes`.
    #[inline]
    pub fn detect_other(bytes: &[u8], position: StreamPosition) -> Option<(Self, Detection)> {
        let mut others = Self::ALL.iter().filter(|&&protocol| protocol != Self::DEFAULT);
        others.find_map(|&protocol| Some((protocol, protocol.detect(bytes, position)?)))
    }
}
