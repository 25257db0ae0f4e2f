//! Who can read and write through the program's listeners.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::server::Server;
use crate::support::{ChildProcess, StoreFixture, build_request, find_free_port, wait_until};

const READ_TOKEN: &str = "0123456789abcdef";
const POST_TOKEN: &str = "fedcba9876543210";
const ROOT_UID: u32 = 0;
const OWNER_UID: u32 = 60_001;
const OTHER_UID: u32 = 60_002;
const STREAM: &str = "format = 'delimited'\ncolumns = [{ name = 'time', type = 'time' }]\n";
const BATCH: &str = "time\n2026-03-01T00:00:00Z\n";

/// Returns the HTTP status that curl gets as the user `uid`, or 0 without a response.
fn fetch_status_as(uid: u32, url: &str, options: &[&str]) -> u16 {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-gs", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url]).args(options);
    String::from_utf8(curl.current_dir("/").uid(uid).output().unwrap().stdout).unwrap().parse().unwrap()
}

/// Starts a command that listens on `host`, and returns it with its port.
fn start_listener(fixture: &StoreFixture, host: &str, arguments: &[&str]) -> (ChildProcess, u16) {
    let port = find_free_port();
    let address = format!("{host}:{port}");
    let process =
        ChildProcess::start(fixture.command(arguments).args(["--listen", &address]).env("TMPDIR", fixture.path("")));
    wait_until(|| TcpStream::connect(&address).map(drop).map_err(|error| error.to_string()));
    (process, port)
}

#[test]
#[ignore = "system tier: needs root and curl"]
fn default_listener_serves_rows_only_to_the_store_owner_and_root() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "a")]);
    fixture.write("events.toml", STREAM);
    std::os::unix::fs::chown(fixture.path("store"), Some(OWNER_UID), None).unwrap();
    let mapped = "[::ffff:127.0.0.1]";
    for (listen_host, client_hosts) in
        [("127.0.0.1", &["127.0.0.1", mapped][..]), ("[::1]", &["[::1]"]), (mapped, &["127.0.0.1"])]
    {
        let (_process, port) = start_listener(&fixture, listen_host, &["run", "--streams", "events.toml"]);
        for host in client_hosts {
            for (path, options, other_user_status) in [
                ("api/tables/records", &[][..], 403),
                ("api/top", &[], 403),
                ("api/sql", &["-d", "SELECT 1"], 403),
                ("api/streams/events", &["--data-binary", BATCH], 403),
                ("metrics", &[], 200),
                ("health", &[], 200),
            ] {
                let url = format!("http://{host}:{port}/{path}");
                let statuses = [ROOT_UID, OWNER_UID, OTHER_UID].map(|uid| fetch_status_as(uid, &url, options));
                assert_eq!(statuses, [200, 200, other_user_status], "{url} on {listen_host}");
            }
        }
    }
    let server = Server::start(&fixture, &["serve", "--token", READ_TOKEN]);
    let (url, header) =
        (format!("http://127.0.0.1:{}/api/top", server.port), format!("Authorization: Bearer {READ_TOKEN}"));
    assert_eq!([fetch_status_as(OTHER_UID, &url, &["-H", &header]), fetch_status_as(ROOT_UID, &url, &[])], [200, 401]);
}

#[test]
#[ignore = "system tier: needs root and curl"]
fn cluster_listeners_refuse_other_local_users() {
    let fixture = StoreFixture::new(&[]);
    fixture.import(&[build_request(0, "a")]);
    let (_scheduler, scheduler_port) = start_listener(&fixture, "127.0.0.1", &["scheduler"]);
    let cluster = format!("--cluster=127.0.0.1:{scheduler_port}");
    let (_executor, executor_port) = start_listener(&fixture, "127.0.0.1", &["executor", &cluster]);
    for port in [scheduler_port, executor_port] {
        let url = format!("http://127.0.0.1:{port}/");
        let statuses = [ROOT_UID, OTHER_UID].map(|uid| fetch_status_as(uid, &url, &["--http2-prior-knowledge"]));
        assert_eq!(statuses, [200, 0], "{url}");
    }
    let sql = "SELECT subscriber, count(*) AS n FROM records GROUP BY 1";
    assert_eq!(fixture.get_stdout(&["query", &cluster, "--format=csv", sql]), "subscriber,n\na,1\n");
    let sql = "SELECT count(*) AS n FROM records WHERE ip_in_network(coalesce(client_ip, '10.0.0.10'), '10.0.0.0/8')
        OR client_ip > '10.0.0.9'";
    assert_eq!(fixture.get_stdout(&["query", &cluster, "--format=csv", sql]), "n\n1\n");
}

#[test]
fn cross_origin_requests_and_unprotected_public_addresses_are_rejected() {
    let fixture = StoreFixture::new(&[]);
    assert!(fixture.run_with_status(2, &["run", "--listen", "192.0.2.1:8470"]).contains("TAPLINE_TOKEN"));
    let server = Server::start(&fixture, &["run"]);
    for header in [
        "Host: evil.example",
        "Origin: http://evil.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "X-Forwarded-For: 192.0.2.1",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(server.send_request("POST /api/sql", header, b"SELECT 1").0, 403, "{header}");
    }
}

#[test]
fn read_token_cannot_write_and_post_token_cannot_read() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("events.toml", STREAM);
    let read_only_arguments = ["run", "--streams", "events.toml", "--token", READ_TOKEN];
    let get_statuses = |server: &Server, request: &str| {
        let body = if request.starts_with("POST") { BATCH } else { "" };
        [READ_TOKEN, POST_TOKEN, "0123456789abcdeX", ""]
            .map(|token| server.send_request(request, &format!("Authorization: Bearer {token}"), body.as_bytes()).0)
    };
    let server = Server::start(&fixture, &read_only_arguments);
    assert_eq!(get_statuses(&server, "POST /api/streams/events"), [403, 401, 401, 401]);
    let server = Server::start(&fixture, &[&read_only_arguments[..], &["--post-token", POST_TOKEN]].concat());
    assert_eq!(get_statuses(&server, "POST /api/streams/events"), [403, 200, 401, 401]);
    for request in ["GET /api/tables/events", "GET /metrics"] {
        assert_eq!(get_statuses(&server, request), [200, 401, 401, 401], "{request}");
    }
    assert_eq!(fixture.query_csv("SELECT count(*) FROM events"), "1");
    assert!(
        fixture.run_with_status(2, &["run", "--token", READ_TOKEN, "--post-token", READ_TOKEN]).contains("must differ")
    );
}
