//! A minimal HTTP/1.1 server and client for the monitoring endpoints.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 32;
const MAX_HEADERS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_RESPONSE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum StatusCode {
    Ok,
    BadRequest,
    NotFound,
    Unavailable,
}

pub struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn from_text(status: StatusCode, text: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{text}\n") }
    }

    fn encode(&self, includes_body: bool) -> String {
        let status = match self.status {
            StatusCode::Ok => "200 OK",
            StatusCode::BadRequest => "400 Bad Request",
            StatusCode::NotFound => "404 Not Found",
            StatusCode::Unavailable => "503 Service Unavailable",
        };
        let (content_type, length) = (self.content_type, self.body.len());
        let body = if includes_body { &self.body } else { "" };
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }
}

/// Responds to GET and HEAD with the result of `handler` for the path, until the process ends.
pub fn start_server(
    listener: TcpListener,
    handler: impl Fn(&str) -> Response + Send + Sync + 'static,
) -> io::Result<()> {
    let handler = Arc::new(handler);
    let accept_clients = move || {
        for client in listener.incoming() {
            match client {
                // Each client's thread holds one reference to `handler`.
                Ok(client) if Arc::strong_count(&handler) <= MAX_CLIENTS => {
                    let handler = Arc::clone(&handler);
                    _ = thread::Builder::new().spawn(move || handle_client(client, &*handler));
                }
                Ok(_) => {}
                // Out of file descriptors, so an immediate retry would fail too.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().name("metrics".into()).spawn(accept_clients).map(drop)
}

fn handle_client(mut client: TcpStream, handler: &dyn Fn(&str) -> Response) -> io::Result<()> {
    let (deadline, mut buffer, mut length) = (Instant::now() + TIMEOUT, vec![0; MAX_REQUEST_BYTES], 0);
    let response = loop {
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let read_count = client.read(&mut buffer[length..])?;
        length += read_count;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&buffer[..length]), request.method, request.path) {
            (Ok(httparse::Status::Partial), ..) if read_count > 0 => {}
            (Ok(httparse::Status::Complete(_)), Some(method @ ("GET" | "HEAD")), Some(target)) => {
                break handler(target.split('?').next().unwrap_or(target)).encode(method == "GET");
            }
            _ => break Response::from_text(StatusCode::BadRequest, "send GET /metrics or GET /health").encode(true),
        }
    };
    client.set_write_timeout(Some(TIMEOUT))?;
    client.write_all(response.as_bytes())
}

/// Returns the body of the response to a GET, whatever its status.
pub fn fetch_body(address: SocketAddr, path: &str, timeout: Duration) -> io::Result<String> {
    let mut server = TcpStream::connect_timeout(&address, timeout)?;
    server.set_read_timeout(Some(timeout))?;
    server.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let response = io::read_to_string(server.take(MAX_RESPONSE_BYTES))?;
    let (_, body) = response.split_once("\r\n\r\n").ok_or_else(|| io::Error::other("the response is not HTTP"))?;
    Ok(body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_or_malformed_client_does_not_block_the_next() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        start_server(listener, |path| Response::from_text(StatusCode::Ok, path)).unwrap();

        let _idle = TcpStream::connect(address).unwrap();
        let mut malformed = TcpStream::connect(address).unwrap();
        malformed.write_all(b"\x16\x03\x01").unwrap();
        assert!(io::read_to_string(malformed).unwrap().starts_with("HTTP/1.1 400 "));
        assert_eq!(fetch_body(address, "/metrics?a=b", Duration::from_secs(60)).unwrap(), "/metrics\n");
    }
}
