//! Packet traces, and the records that they must yield.

mod attribution;
mod dns;
mod duplicates;
mod encapsulations;
mod fixture;
mod flows;
mod handshake;
mod hello;
mod http;
mod http2;
mod labels;
mod limits;
mod loss;
mod migration;
mod quality;
mod random;
mod tunnels;
