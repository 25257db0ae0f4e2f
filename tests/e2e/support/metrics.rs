//! The monitoring endpoints of a probe in the caller's network namespace.

use std::io::{self, Write};
use std::net::TcpStream;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9817";

/// Returns the status code and the body.
pub fn fetch_endpoint(path: &str) -> Option<(u16, String)> {
    let mut server = TcpStream::connect(DEFAULT_ADDRESS).ok()?;
    write!(server, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let response = io::read_to_string(server).ok()?;
    Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.into()))
}

/// Sums every series whose name and labels start with `tapline_{series}`.
pub fn sum_samples(page: &str, series: &str) -> f64 {
    let samples = page.lines().filter(|line| line.starts_with(&format!("tapline_{series}")));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
