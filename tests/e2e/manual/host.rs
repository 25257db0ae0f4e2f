//! A host like the manual's, in isolated namespaces: `eth1` is a mirror port, and `broker:9092` a broker.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::pages::{Page, split_commands, split_invocations};
use crate::support::kafka::Broker;
use crate::support::netns::{run_ip, run_tool, unshare_mounts};
use crate::support::{ChildProcess, TAPLINE, run_command, wait_until};

/// Substitutions applied to the manual's commands.
const SUBSTITUTIONS: [(&str, &str); 10] = [
    ("sudo ", ""),
    // A store that has a user refuses the requests of the other pages, which have no token.
    ("user add --store archive", "user add --store staff"),
    ("user list --store archive", "user list --store staff"),
    ("cargo run --release -- ", "tapline "),
    ("/var/", "var/"),
    ("s3://bucket/archive", "archive"),
    // The generator's access servers.
    ("10.20.0.0/24", "172.16.0.0/12"),
    (" ... ", " "),
    ("tcpdump -U -w - -i eth1", "cat mirror.pcap"),
    ("man -l -", "cat"),
];

/// A command is run if it has no programs but these. The rest build, install or change the host.
const PROGRAMS: [&str; 8] = ["tapline", "tapline-analytics", "kcat", "curl", "cat", "xz", "source", "export"];

/// Nor is it run if it names a PCI device, or a service or address that is not here.
const UNAVAILABLE: [&str; 7] = ["--driver dpdk", "s3://", "hdfs://", "postgres://", "mysql://", "redis://", "/etc/"];

/// These make every command quick, and keep its state in the directory.
const SETTINGS: [(&str, &str); 7] = [
    ("TAPLINE_GENERATE_PACKETS", "2000"),
    ("TAPLINE_DEMO_PACKETS", "2000"),
    ("TAPLINE_BENCH_PACKETS", "2000"),
    ("TAPLINE_BENCH_LOOPS", "1"),
    ("TAPLINE_CAPTURE_WORKERS", "2"),
    ("TAPLINE_STATE_DIR", "state"),
    ("TAPLINE_CAPTURE_REPORT", "report.json"),
];

/// The files that the manual's reader has.
const SETUP_SCRIPT: &str = "
    mkdir -p var/capture var/log/tapline jobs streams
    tapline generate --profile mobile --output mirror.pcap
    for name in traffic.pcap monday.pcap.zst var/capture/0.pcapng; do cp mirror.pcap $name; done
    xz -0 <mirror.pcap >old.pcap.xz
    for name in records.pb records-0.pb.zst; do tapline replay mirror.pcap --output $name; done
    tapline-analytics import --store staff records.pb
    head -c 32 /dev/urandom | od -An -tx1 | tr -d ' \n' >pseudonym.key
    printf 'Read at,meter,kwh\n2026-03-21 14:05,12345678,1.5\n' >readings.csv
    printf 'subscriber,plan\n001010000000001,basic\n' >tariffs.csv
    tar -czf march.tar.gz readings.csv
    { echo 'topic = \"meters\"'; cat meters.toml; } >streams/meters.toml";

const DASHBOARD: &str = "http://127.0.0.1:8470";

pub struct HostFixture {
    /// The one server on the dashboard's port, and the others.
    dashboard: Option<ChildProcess>,
    servers: Vec<ChildProcess>,
    /// The `export` lines of the current block.
    exports: String,
    broker: Broker,
    directory: TempDir,
}

impl HostFixture {
    pub fn new(pages: &[Page]) -> Self {
        let (directory, broker) = (TempDir::new().unwrap(), Broker::configure(&["--port", "9092"]));
        // Names come from this file alone, since a resolver's socket would lead out of the namespace.
        unshare_mounts();
        run_tool("mount", "-t tmpfs empty /run");
        for (name, text) in
            [("hosts", "127.0.0.1 localhost broker broker1 broker2\n"), ("nsswitch.conf", "hosts: files\n")]
        {
            fs::write(directory.path().join(name), text).unwrap();
            run_tool("mount", &format!("--bind {}/{name} /etc/{name}", directory.path().display()));
        }
        for (port, peer) in [("eth1", "wire1"), ("eth2", "wire2"), ("test0", "wire0")] {
            run_ip(&format!("link add {port} mtu 3000 up type veth peer name {peer} mtu 3000"));
            run_ip(&format!("link set {peer} up"));
        }
        // The hosts of a cluster.
        ["10.0.0.1", "10.0.0.2"].iter().for_each(|address| drop(run_ip(&format!("address add {address}/32 dev lo"))));
        broker.launch();

        for block in pages.iter().flat_map(|page| page.list_blocks("toml")) {
            if let Some(name) = block.lines().next().and_then(|line| line.strip_prefix("# ")?.strip_suffix(".toml")) {
                fs::write(directory.path().join(name).with_extension("toml"), block).unwrap();
            }
        }
        for (fixture, name) in [("asn.mmdb", "GeoLite2-ASN.mmdb"), ("country.mmdb", "GeoLite2-Country.mmdb")] {
            let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/asn");
            fs::copy(fixtures.join(fixture), directory.path().join(name)).unwrap();
        }
        let host = Self { dashboard: None, servers: Vec::new(), exports: String::new(), broker, directory };
        run_command(&mut host.build_shell_command(SETUP_SCRIPT)).assert_exit_code(0);
        host
    }

    fn build_shell_command(&self, script: &str) -> Command {
        let path = format!("{}:{}", Path::new(TAPLINE).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c", &format!("{}{script}", self.exports)]).stdin(Stdio::null());
        bash.current_dir(&self.directory)
            .env_clear()
            .env("PATH", path)
            .env("TMPDIR", self.directory.path())
            .envs(SETTINGS);
        bash
    }

    /// Runs those commands of a block that can be run here.
    pub fn run_block(&mut self, block: &str) {
        self.exports.clear();
        for command in split_commands(block) {
            let command = SUBSTITUTIONS.iter().fold(command, |command, (from, to)| command.replace(from, to));
            let calls = split_invocations(&command);
            let can_run = calls.iter().all(|call| PROGRAMS.contains(&call[0].as_str()))
                && !UNAVAILABLE.iter().any(|absent| command.contains(absent));
            let Some(first) = calls.first().filter(|_| can_run) else { continue };
            println!("$ {command}");
            let start_process = || ChildProcess::start(&mut self.build_shell_command(&format!("exec {command}")));
            match Vec::from_iter(first.iter().map(String::as_str))[..] {
                ["export", ..] => self.exports += &format!("{command}\n"),
                ["tapline", "capture", ..] => self.run_capture(start_process()),
                ["tapline", "decode", ..] if command.contains("--follow") => {
                    let follower = start_process();
                    wait_until("records", || !follower.stdout().is_empty());
                }
                ["tapline-analytics", "scheduler" | "executor", ..] => {
                    let mut server = start_process();
                    server.wait_for_stderr(" on 10.0.0.");
                    self.servers.push(server);
                }
                ["tapline-analytics", "run" | "serve" | "demo" | "collect", ..] => self.start_dashboard(&command),
                ["curl", ..] => drop(
                    run_command(&mut self.build_shell_command(&command.replacen("curl", "curl --fail", 1)))
                        .assert_exit_code(0),
                ),
                _ => drop(run_command(&mut self.build_shell_command(&command)).assert_exit_code(0)),
            }
        }
    }

    fn run_capture(&self, mut probe: ChildProcess) {
        probe.wait_for_stderr("capturing on");
        run_command(&mut self.build_shell_command("tapline generate --profile mobile --interface wire1"))
            .assert_exit_code(0);
        probe.interrupt().assert_exit_code(0);
        let report: Value =
            serde_json::from_slice(&fs::read(self.directory.path().join("report.json")).unwrap()).unwrap();
        assert!(report["records"]["delivered"].as_u64() > Some(0) && report["records"]["spooled"] == 0, "{report}");
    }

    fn start_dashboard(&mut self, command: &str) {
        if let Some(last) = self.dashboard.take() {
            last.interrupt().assert_exit_code(0);
        }
        let mut server = ChildProcess::start(&mut self.build_shell_command(&format!("exec {command}")));
        server.wait_for_stderr(DASHBOARD);
        self.dashboard = Some(server);
    }

    /// What the probe has sent to Kafka must become the figures that the dashboard draws.
    pub fn assert_traffic_on_dashboard(&self) {
        let fetch = |request: &str| {
            run_command(&mut self.build_shell_command(&format!("curl --silent {DASHBOARD}/{request}"))).stdout
        };
        assert!(fetch("").contains("Tapline"));
        let records = self.broker.records("tapline.v1");
        assert!(records.iter().any(|record| record["type"] == "tls" && record["subscriber"].is_string()));
        let sum_bytes_down = |rows: &[Value]| rows.iter().filter_map(|row| row["bytes_down"].as_u64()).sum::<u64>();
        wait_until("the usage figures", || {
            let usage: Value = serde_json::from_str(&fetch("api/usage?every=5m")).unwrap();
            usage["rows"].as_array().is_some_and(|rows| sum_bytes_down(rows) == sum_bytes_down(&records))
        });
    }

    pub fn stop_servers(&mut self) {
        if let Some(dashboard) = self.dashboard.take() {
            dashboard.interrupt().assert_exit_code(0);
        }
        self.servers.clear();
    }
}
