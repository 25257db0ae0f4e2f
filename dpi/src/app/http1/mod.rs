//! HTTP/1.x: one `http` record for each request.

mod headers;
mod message;
mod pairing;
mod parser;
mod syntax;
mod transactions;
mod uri;

pub(super) use headers::Headers;
pub(crate) use parser::Http1Parser;
