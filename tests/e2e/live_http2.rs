//! Cleartext HTTP/2 between nghttp2's client and server.

use std::net::TcpStream;
use std::process::Command;

use crate::support::netns::{run_in_namespace, run_tool};
use crate::support::{ChildProcess, build_command, wait_until};

#[test]
#[ignore = "system tier: needs root"]
fn each_request_of_a_real_client_has_one_record() {
    run_in_namespace(|| {
        let directory = tempfile::tempdir().unwrap();
        for (name, size) in [("index.html", 10), ("large.txt", 60_000), ("pushed.txt", 10)] {
            std::fs::write(directory.path().join(name), vec![b'x'; size]).unwrap();
        }
        let mut server = Command::new("nghttpd");
        server.args([
            "--no-tls",
            "--address=127.0.0.1",
            "--padding=20",
            "--push=/index.html=/pushed.txt",
            "8080",
            "-d",
        ]);
        let _server = ChildProcess::start(server.arg(directory.path()));
        wait_until("nghttpd to listen", || TcpStream::connect("127.0.0.1:8080").is_ok());
        let mut probe =
            ChildProcess::start(&mut build_command(["capture", "-i", "lo", "--driver", "packet", "--workers", "1"]));
        probe.wait_for_stderr("capturing on");

        let urls = ["index.html", "large.txt", "missing?token=1"].map(|path| format!("http://127.0.0.1:8080/{path}"));
        // The second round of requests refers to the dynamic table.
        run_tool("nghttp", &format!("--null-out --multiply=2 --continuation {}", urls.join(" ")));
        wait_until("six records", || probe.stdout().matches(r#""type":"http""#).count() >= 6);

        let records = probe.interrupt().records();
        let requests = || records.iter().filter(|record| record["type"] == "http");
        let mut actual =
            Vec::from_iter(requests().map(|it| format!("{} {}", it["path"].as_str().unwrap(), it["status"])));
        actual.sort();
        assert_eq!(actual, ["/index.html 200", "/large.txt 200", "/missing 404"].map(|line| [line; 2]).concat());
        assert!(requests().all(|record| record["user_agent"].as_str().unwrap().starts_with("nghttp2/")));
        assert!(requests().any(|record| record["response_bytes"].as_u64() > Some(60_000)));
    });
}
