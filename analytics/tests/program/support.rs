//! A store in a temporary directory, and the processes around it.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

/// 2026-03-01T00:00:00Z.
pub const START: i64 = 1_772_323_200;

pub fn format_time(seconds: i64) -> String {
    tapline_analytics_store::time::rfc3339((START + seconds) * 1_000_000)
}

pub fn build_request(seconds: i64, subscriber: &str) -> Value {
    json!({"type": "http", "time": format_time(seconds), "subscriber": subscriber, "domain": "example.com"})
}

pub fn to_json_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

pub fn parse_json_lines(text: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
}

pub struct StoreFixture {
    directory: TempDir,
    /// Given to every `import` and `run`.
    pub flags: Vec<String>,
}

impl StoreFixture {
    pub fn new(flags: &[&str]) -> Self {
        Self { directory: TempDir::new().unwrap(), flags: flags.iter().map(|&flag| flag.into()).collect() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tapline-analytics"));
        command.current_dir(&self.directory).args(arguments).args(["--store", "store"]).env("RUST_BACKTRACE", "0");
        if matches!(arguments[0], "import" | "run") {
            command.args(&self.flags);
        }
        command
    }

    /// Runs a command that must end with `status`, and returns its standard error.
    pub fn run_with_status(&self, status: i32, arguments: &[&str]) -> String {
        String::from_utf8(run_command(status, &mut self.command(arguments)).stderr).unwrap()
    }

    pub fn import_bytes(&self, content: impl AsRef<[u8]>) -> String {
        self.write("input", content);
        self.run_with_status(0, &["import", "input"])
    }

    pub fn import(&self, records: &[Value]) -> String {
        self.import_bytes(to_json_lines(records))
    }

    pub fn get_stdout(&self, arguments: &[&str]) -> String {
        String::from_utf8(run_command(0, &mut self.command(arguments)).stdout).unwrap()
    }

    pub fn query(&self, sql: &str) -> Vec<Value> {
        parse_json_lines(self.get_stdout(&["query", "--format", "json", sql]).as_bytes())
    }

    /// The rows as CSV, without the header, with a space between them.
    pub fn query_csv(&self, sql: &str) -> String {
        self.get_stdout(&["query", "--format", "csv", sql]).lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    pub fn get_job_status(&self, name: &str) -> Value {
        let jobs = parse_json_lines(self.get_stdout(&["jobs", "--format", "json"]).as_bytes());
        jobs.into_iter().find(|job| job["job"] == name).unwrap()
    }

    pub fn list_parquet_files(&self, table: &str) -> Vec<PathBuf> {
        let list =
            |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        let days = list(&self.path("store").join(table));
        let days = days.iter().filter(|day| !day.file_name().unwrap().to_string_lossy().starts_with('_'));
        days.flat_map(|day| list(day)).collect()
    }
}

pub fn run_command(status: i32, command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert_eq!(output.status.code(), Some(status), "{command:?} printed: {}", String::from_utf8_lossy(&output.stderr));
    output
}

/// Is killed with SIGKILL when it is dropped.
pub struct ChildProcess(Child);

impl ChildProcess {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn send_signal(&self, signal: libc::c_int) {
        // SAFETY: the call takes integers. The child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, signal) }, 0);
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server that a script in `scripts/services` starts and stops.
pub struct Service {
    script: PathBuf,
    directory: TempDir,
    pub address: String,
}

impl Service {
    pub fn start(name: &str) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../scripts/services/{name}.sh"));
        let mut service = Self { script, directory: TempDir::new().unwrap(), address: String::new() };
        service.address = service.run_script("start");
        service
    }

    pub fn run_script(&self, action: &str) -> String {
        let output = run_command(0, Command::new(&self.script).arg(action).arg(self.directory.path()));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = Command::new(&self.script).arg("stop").arg(self.directory.path()).status();
    }
}

/// A free port whose successor is free too, below the range that the kernel hands to clients.
pub fn find_free_port() -> u16 {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).find(|&port| is_free(port) && is_free(port + 1)).unwrap()
}

/// Waits until `check` passes, and fails with its last message.
pub fn wait_until(mut check: impl FnMut() -> Result<(), String>) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while let Err(message) = check() {
        assert!(Instant::now() < deadline, "{message}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

pub fn check_equal<T: PartialEq + std::fmt::Debug>(actual: T, expected: T) -> Result<(), String> {
    if actual == expected { Ok(()) } else { Err(format!("got {actual:?}, expected {expected:?}")) }
}
