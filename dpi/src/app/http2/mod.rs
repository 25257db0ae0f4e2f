//! Cleartext HTTP/2 (RFC 9113), by prior knowledge or upgrade: one `http` record for each request.

mod frame;
mod hpack;
mod parser;
mod streams;

pub(crate) use parser::Http2Parser;
