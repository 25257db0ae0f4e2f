//! TLS: one `tls` record for the ClientHello of a connection.

mod client_hello;
mod parser;
mod record_layer;

pub(super) use client_hello::{ClientHello, Completeness, check_completeness};
pub(crate) use parser::TlsParser;
