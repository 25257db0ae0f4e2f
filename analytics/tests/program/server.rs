//! The program as an HTTP server, and a minimal client that sends exactly the given headers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

use crate::support::{ChildProcess, StoreFixture, check_equal, find_free_port, wait_until};

pub struct Server {
    _process: ChildProcess,
    pub port: u16,
}

impl Server {
    pub fn start(fixture: &StoreFixture, arguments: &[&str]) -> Self {
        Self::from_command(&mut fixture.command(arguments))
    }

    pub fn from_command(command: &mut Command) -> Self {
        let port = find_free_port();
        let server = Self { _process: ChildProcess::start(command.arg(format!("--listen=127.0.0.1:{port}"))), port };
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).map(drop).map_err(|error| error.to_string()));
        wait_until(|| check_equal(server.get("/health").0, 200));
        server
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.send_request(&format!("GET {path}"), "", b"")
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        self.send_request(&format!("POST {path}"), "", body.as_ref())
    }

    /// `header` is empty, or lines separated by CRLF.
    pub fn send_request(&self, request: &str, header: &str, body: &[u8]) -> (u16, String) {
        send_request(self.port, request, header, body).expect("the server responds")
    }

    pub fn get_rows(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["rows"].take()
    }

    /// Waits until a stream's metric has `value`.
    pub fn wait_for_metric(&self, name: &str, value: usize) {
        wait_until(|| {
            let page = self.get("/metrics").1;
            let line = page.lines().find(|line| line.starts_with(&format!("tapline_analytics_stream_{name}{{")));
            check_equal(line.and_then(|line| line.split(' ').next_back()?.parse().ok()), Some(value))
        });
    }
}

/// Returns the status and body, or `None` if the connection ends without a response.
pub fn send_request(port: u16, request: &str, header: &str, body: &[u8]) -> Option<(u16, String)> {
    let host = format!("Host: 127.0.0.1:{port}");
    let lines =
        [&*format!("{request} HTTP/1.0"), &format!("Content-Length: {}", body.len()), header, &host].map(|line| {
            if line.is_empty() || (line == host && header.starts_with("Host")) {
                String::new()
            } else {
                format!("{line}\r\n")
            }
        });
    let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
    socket.write_all(&[lines.concat().as_bytes(), b"\r\n", body].concat()).ok()?;
    let mut response = Vec::new();
    // An error response can reset the connection after its last byte.
    let _ = socket.read_to_end(&mut response);
    let response = String::from_utf8(response).ok()?;
    Some((response.get(9..12)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.into()))
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
