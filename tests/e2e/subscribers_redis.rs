//! `tapline aaa`, and the tables that follow it through a real Redis.

use std::fs;
use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tapline_aaa::{Config, Service, Store};
use tapline_bench::message::radius::{Accounting, SECRET, Status, response};
use tapline_net::{Datagram, Endpoint, Endpoints, TunnelStacks};
use tapline_record::{Record, RecordType};
use tapline_subscriber::{Sessions, Settings};
use tempfile::TempDir;

use crate::support::netns::run_in_namespace;
use crate::support::{ChildProcess, build_command, run_command, wait_for, wait_until};

/// A Redis on a Unix socket, with a secrets file beside it.
pub struct Redis {
    directory: TempDir,
    append_only: &'static str,
    process: Option<ChildProcess>,
}

impl Redis {
    pub fn start(append_only: &'static str) -> Self {
        let mut redis = Self { directory: tempfile::tempdir().unwrap(), append_only, process: None };
        fs::write(redis.secrets_path(), format!("127.0.0.0/8 {SECRET}\n")).unwrap();
        redis.launch();
        redis
    }

    pub fn launch(&mut self) {
        let mut server = Command::new("redis-server");
        server.args(["--port", "0", "--unixsocket", "socket", "--save", "", "--appendonly", self.append_only]);
        self.process = Some(ChildProcess::start(server.current_dir(&self.directory)));
        wait_until("Redis", || self.run_cli(&["PING"]) == "PONG");
    }

    /// As `kill -9` does.
    pub fn crash(&mut self) {
        self.process = None;
    }

    pub fn run_cli(&self, command: &[&str]) -> String {
        run_command(Command::new("redis-cli").args(["-s", "socket"]).args(command).current_dir(&self.directory))
            .stdout
            .trim()
            .into()
    }

    fn find_bucket(&self, user: &str) -> String {
        let script = "for _, key in ipairs(redis.call('KEYS', 'tapline:v1:sessions:*')) do \
                      if string.find(redis.call('GET', key), ARGV[1], 1, true) then return key end end";
        self.run_cli(&["EVAL", script, "0", user])
    }

    /// Runs commands that are in Redis's own protocol.
    pub fn pipe_commands(&self, commands: &[u8]) {
        fs::write(self.directory.path().join("commands"), commands).unwrap();
        run_command(
            Command::new("sh").args(["-c", "redis-cli -s socket --pipe <commands"]).current_dir(&self.directory),
        )
        .assert_exit_code(0);
    }

    pub fn url(&self) -> String {
        format!("unix://{}/socket", self.directory.path().display())
    }

    pub fn secrets_path(&self) -> PathBuf {
        self.directory.path().join("secrets")
    }

    fn build_aaa_command(&self, listen: &str) -> Command {
        let mut command = build_command(["aaa", "--aaa-listen", listen, "--redis", &self.url(), "--aaa-secrets"]);
        command.arg(self.secrets_path());
        command
    }

    /// Starts `tapline aaa`, and returns it with its address.
    pub fn start_aaa(&self, listen: &str) -> (ChildProcess, String) {
        let mut aaa = ChildProcess::start(&mut self.build_aaa_command(listen));
        let address = wait_for_listen_address(&mut aaa);
        (aaa, address)
    }
}

pub fn wait_for_listen_address(server: &mut ChildProcess) -> String {
    const PREFIX: &str = "listening for RADIUS accounting on ";
    server.wait_for_stderr(PREFIX);
    wait_for("the address", || Some(server.stderr().split_once(PREFIX)?.1.split_once('\n')?.0.into()))
}

/// Sends requests with FreeRADIUS's client, which checks the responses. Each is "STATUS USER ADDRESS".
#[track_caller]
pub fn run_radclient(server: &str, requests: &[&str]) {
    let attributes = |request: &&str| {
        let [status, user, address] = request.split(' ').collect::<Vec<_>>()[..] else { panic!("{request}") };
        format!(
            "Acct-Status-Type={status}, Acct-Session-Id={user}, User-Name={user}, Framed-IP-Address={address}, \
             NAS-IP-Address=192.0.2.1\n\n"
        )
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, requests.iter().map(attributes).collect::<String>()).unwrap();
    run_command(Command::new("radclient").args(["-r", "20", "-f"]).arg(file.path()).args([server, "acct", SECRET]))
        .assert_exit_code(0);
}

/// What a probe runs, without the capture.
fn start_follower(redis: &Redis) -> Service<()> {
    let store = Store::Redis(tapline_aaa::Redis::new(&redis.url(), false).unwrap());
    let config = Config { store, can_wait_for_redis: true, ..Config::default() };
    // The look-ups here are for the current time.
    let settings = Settings { attribution_delay: Duration::ZERO, ..Settings::default() };
    Service::start(Sessions::new(settings), config, ()).unwrap()
}

/// Returns the subscribers, confirmed or not, of 10.0.0.1, .2 and .3.
fn lookup_subscribers(probe: &Service<()>) -> String {
    let subscribers = probe.subscribers();
    let (view, now) = (subscribers.view(), tapline_aaa::read_clock());
    let lookup_subscriber = |host| {
        let (end, mut record) =
            (Endpoint { ip: [10, 0, 0, host].into(), port: None }, Record::new(RecordType::Flow, now));
        let attribution =
            view.attribute(&Endpoints { client: end, server: end, protocol: 6 }, TunnelStacks::default(), now);
        attribution.session.inspect(|session| session.fill(&mut record));
        record.subscriber.or(record.unconfirmed_subscriber).unwrap_or("-")
    };
    [1, 2, 3].map(lookup_subscriber).join(" ")
}

#[track_caller]
fn wait_for_subscribers(probe: &Service<()>, expected: &str) {
    wait_until(expected, || lookup_subscribers(probe) == expected);
}

fn submit_request(probe: &Service<()>, request: &Accounting) {
    let [from, to] = [5000, 1813].map(|port| Endpoint { ip: [192, 0, 2, 1].into(), port: Some(port) });
    let (time, payload) = (tapline_aaa::read_clock(), &request.request(1));
    probe.queue().submit(&Datagram::new(time, from, to, payload));
}

#[test]
fn aaa_reports_missing_and_invalid_settings() {
    run_command(&mut build_command(["aaa"]))
        .assert_exit_code(2)
        .assert_stderr_contains("--redis")
        .assert_stderr_contains("--aaa-secrets");
    let directory = tempfile::tempdir().unwrap();
    let secrets = directory.path().join("secrets");
    let aaa = |url: &str| {
        run_command(
            build_command(["aaa", "--aaa-listen", "127.0.0.1:0", "--redis", url, "--aaa-secrets"]).arg(&secrets),
        )
    };
    let missing_socket = format!("unix://{}/nothing?pass=hush", directory.path().display());
    aaa(&missing_socket).assert_exit_code(1).assert_stderr_contains("cannot read");
    fs::write(&secrets, SECRET).unwrap();
    aaa("localhost").assert_exit_code(1).assert_stderr_contains("write redis://");
    assert!(
        !aaa(&missing_socket).assert_exit_code(1).assert_stderr_contains("cannot use Redis at").stderr.contains("hush")
    );
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn a_redis_without_an_append_only_file_is_refused_unless_allowed() {
    let redis = Redis::start("no");
    run_command(&mut redis.build_aaa_command("127.0.0.1:0"))
        .assert_exit_code(1)
        .assert_stderr_contains("appendonly yes");
    let mut aaa = ChildProcess::start(redis.build_aaa_command("127.0.0.1:0").arg("--allow-volatile-redis"));
    wait_for_listen_address(&mut aaa);
    aaa.interrupt().assert_exit_code(0);
}

#[test]
#[ignore = "system tier: needs root, redis-server and openssl"]
fn a_redis_behind_tls_is_used_if_its_certificate_is_trusted() {
    run_in_namespace(|| {
        let redis = Redis::start("yes");
        let request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=redis \
                       -addext subjectAltName=IP:127.0.0.1";
        run_command(Command::new("openssl").args(request.split_whitespace()).current_dir(&redis.directory))
            .assert_exit_code(0);
        let settings = "CONFIG SET tls-cert-file certificate tls-key-file key tls-auth-clients no tls-port 6380";
        assert_eq!(redis.run_cli(&settings.split(' ').collect::<Vec<_>>()), "OK");
        let mut aaa = build_command(["aaa", "--aaa-listen", "127.0.0.1:0", "--redis", "rediss://127.0.0.1:6380"]);
        aaa.arg("--aaa-secrets").arg(redis.secrets_path());
        run_command(&mut aaa).assert_exit_code(1).assert_stderr_contains("certificate verify failed");
        let mut aaa = ChildProcess::start(aaa.env("SSL_CERT_FILE", redis.directory.path().join("certificate")));
        run_radclient(&wait_for_listen_address(&mut aaa), &["Start ann 10.0.0.1"]);
        assert_eq!(lookup_subscribers(&start_follower(&redis)), "ann - -");
    });
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn nothing_is_acknowledged_until_redis_has_it() {
    let mut redis = Redis::start("yes");
    let (mut aaa, address) = redis.start_aaa("127.0.0.1:0");
    let nas = UdpSocket::bind("127.0.0.1:0").unwrap();
    nas.connect(address).unwrap();
    let (request, mut reply) = (Accounting::start("ann", "10.0.0.1").request(1), [0; 64]);
    let mut forged = Accounting::start("eve", "10.0.0.2").request(2);
    forged[4] ^= 1;
    nas.send(&forged).unwrap();
    aaa.wait_for_stderr("not answering 127.0.0.1: it does not use the secret");

    redis.crash();
    nas.send(&request).unwrap();
    aaa.wait_for_stderr("not acknowledged");
    nas.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    assert!(nas.recv(&mut reply).is_err());
    redis.launch();
    let length = wait_for("the response", || nas.recv(&mut reply).ok());
    assert_eq!(reply[..length], response(&request));
    aaa.interrupt()
        .assert_exit_code(0)
        .assert_stderr_contains("1 sessions open; 2 requests, 1 applied, 1 bad_authenticator");
    redis.crash();
    redis.launch();
    assert_eq!(lookup_subscribers(&start_follower(&redis)), "ann - -");
}

#[test]
#[ignore = "system tier: needs redis-server and radclient"]
fn a_restarted_server_recognises_late_messages_and_refills_an_emptied_redis() {
    let redis = Redis::start("yes");
    let (aaa, address) = redis.start_aaa("127.0.0.1:0");
    run_radclient(&address, &["Start ann 10.0.0.1", "Start bob 10.0.0.1", "Start cat 10.0.0.2", "Stop cat 10.0.0.2"]);
    drop(aaa);
    let (_aaa, address) = redis.start_aaa("127.0.0.1:0");
    run_radclient(&address, &["Interim-Update ann 10.0.0.1", "Interim-Update cat 10.0.0.2", "Start dan 10.0.0.3"]);
    assert_eq!(lookup_subscribers(&start_follower(&redis)), "bob - dan");
    redis.run_cli(&["FLUSHALL"]);
    wait_for_subscribers(&start_follower(&redis), "bob - dan");
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn probes_share_what_they_observe_also_through_an_outage() {
    let mut redis = Redis::start("yes");
    let (one, two) = (start_follower(&redis), start_follower(&redis));
    submit_request(&one, &Accounting::start("ann", "10.0.0.1"));
    wait_for_subscribers(&two, "ann - -");
    redis.crash();
    let three = start_follower(&redis);
    submit_request(&one, &Accounting::new(Status::Interim, "nas-1", "ann").octets(1, 1));
    submit_request(&one, &Accounting::start("bob", "10.0.0.2"));
    wait_for_subscribers(&one, "ann bob -");
    submit_request(&two, &Accounting::stop("ann"));
    redis.launch();
    [one, two, three].iter().for_each(|probe| wait_for_subscribers(probe, "- bob -"));
    assert_eq!(lookup_subscribers(&start_follower(&redis)), "- bob -");
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn a_bucket_is_compacted_as_its_sessions_change() {
    let redis = Redis::start("no");
    let writer = start_follower(&redis);
    submit_request(&writer, &Accounting::start("ann", "10.0.0.1"));
    (0..500)
        .for_each(|count| submit_request(&writer, &Accounting::new(Status::Interim, "nas-1", "ann").octets(count, 0)));
    submit_request(&writer, &Accounting::start("ann", "10.0.0.2"));
    writer.stop().1.unwrap();
    let size: usize = redis.run_cli(&["STRLEN", &redis.find_bucket("ann")]).parse().unwrap();
    assert!((50..2000).contains(&size), "{size}");
    assert_eq!(lookup_subscribers(&start_follower(&redis)), "- ann -");
}

#[test]
#[ignore = "system tier: needs redis-server"]
fn a_probe_that_fell_behind_the_stream_reloads_all_sessions() {
    let redis = Redis::start("no");
    let (probe, writer) = (start_follower(&redis), start_follower(&redis));
    submit_request(&writer, &Accounting::start("ann", "10.0.0.1"));
    wait_for_subscribers(&probe, "ann - -");
    let bucket = redis.find_bucket("ann");
    submit_request(&writer, &Accounting::start("bob", "10.0.0.2"));
    writer.stop().1.unwrap();
    wait_for_subscribers(&probe, "ann bob -");
    // In one step, as the probe would find it after a long absence: a session purged, and the stream moved on.
    let script = "redis.call('DEL', ARGV[1]) \
                  for _ = 1, 10000 do redis.call('XADD', 'tapline:v1:changes', 'MAXLEN', 10000, '*', 'other', '') end";
    redis.run_cli(&["EVAL", script, "0", &bucket]);
    wait_for_subscribers(&probe, "- bob -");
}
