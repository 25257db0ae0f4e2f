//! DNS over UDP and TCP: one `dns` record for each query.

mod message;
mod parser;
mod transactions;

pub(crate) use parser::DnsParser;
