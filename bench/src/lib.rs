//! Synthetic traffic: a builder for tests, and a seeded generator whose records are known in advance.
//!
//! A test builds a capture with a [`TraceBuilder`]. A conversation returns the packets of each step, and the test
//! chooses which to add: an omitted packet is lost, and one added twice is a duplicate.
//!
//! ```
//! use tapline_bench::{Family, Layer, TraceBuilder, Tcp, Tunnel};
//!
//! let mut trace = TraceBuilder::with_layers([Layer::Vlan(0x8100), Layer::Tunnel(Family::V4, Tunnel::GtpU)]);
//! let mut web = Tcp::new("10.0.0.1:40000", "192.0.2.1:80");
//! trace.add(web.connect());
//! let mut pieces = web.client_split("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n", &[5, 20]);
//! pieces.swap(0, 2);
//! trace.add(pieces);
//! let _lost = web.server("HTTP/1.1 204 No Content\r\n\r\n");
//! trace.add(web.close());
//! assert_eq!(trace.frames().len(), 9);
//! ```
//!
//! The builders take constants from tests, and panic on invalid input.

#![forbid(unsafe_code)]

mod conversation;
mod expected;
mod layer;
pub mod message;
mod packet;
pub mod pcap;
mod side;
mod trace;
mod traffic;

pub use conversation::{Address, Tcp, Udp};
pub use expected::{ExpectedRecords, Mismatch};
pub use layer::{Family, Layer, Tunnel};
pub use packet::Packet;
pub use pcap::Frame;
pub use side::Side;
pub use trace::TraceBuilder;
pub use traffic::{Media, Profile, Traffic, TrafficConfig};
