//! A real Kafka broker of a test's own.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{ProcessOutput, build_command, run_command, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services/kafka.sh");

/// Listens on loopback in the network namespace of the thread that starts it. Stopped when dropped.
pub struct Broker {
    directory: TempDir,
    address: String,
}

impl Broker {
    pub fn start() -> Self {
        let broker = Self::configure(&[]);
        broker.launch();
        broker
    }

    /// A broker that has an address but is not running. `options` are the script's.
    pub fn configure(options: &[&str]) -> Self {
        let mut broker = Self { directory: TempDir::new().unwrap(), address: String::new() };
        broker.address = broker.run_script("configure", options).assert_exit_code(0).stdout.trim().into();
        broker
    }

    pub fn launch(&self) {
        self.run_script("start", &[]).assert_exit_code(0);
    }

    pub fn crash(&self) {
        self.run_script("crash", &[]).assert_exit_code(0);
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The client settings of a `--secure` broker for `scram`, `plain` or `mtls`.
    pub fn properties(&self, name: &str) -> PathBuf {
        self.directory.path().join(name).with_extension("properties")
    }

    /// The password in those settings.
    pub fn password(&self) -> String {
        let settings = std::fs::read_to_string(self.properties("scram")).unwrap();
        settings.split_once("sasl.password=").unwrap().1.trim().into()
    }

    pub fn create_topic(&self, name: &str, settings: &[&str]) {
        self.run_script("topic", &[&[name], settings].concat()).assert_exit_code(0);
    }

    /// The topic's records, without those of repeated messages.
    #[track_caller]
    pub fn records(&self, topic: &str) -> Vec<Value> {
        // A topic has no leader for a moment after its creation or the broker's start.
        let decode = || run_command(&mut build_command(["decode", "--kafka", &self.address, "--topic", topic]));
        wait_for("a readable topic", || Some(decode()).filter(|run| !run.stderr.contains("LeaderNotAvailable")))
            .records()
    }

    fn run_script(&self, command: &str, options: &[&str]) -> ProcessOutput {
        run_command(Command::new(SCRIPT).arg(command).arg(self.directory.path()).args(options))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.run_script("stop", &[]);
    }
}
