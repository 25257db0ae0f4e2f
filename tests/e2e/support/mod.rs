//! Runs the program as a user does, and reads its output.

#![allow(dead_code, reason = "which helpers are used depends on the cargo features")]

pub mod kafka;
pub mod metrics;
pub mod netns;

use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

pub const TAPLINE: &str = env!("CARGO_BIN_EXE_tapline");

/// Generous, because the tests share a loaded machine and a debug build.
const TIMEOUT: Duration = Duration::from_secs(90);

/// `tapline` with these arguments, and none of the caller's `TAPLINE_*` settings.
pub fn build_command(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(TAPLINE);
    command.args(args).stdin(Stdio::null());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TAPLINE_")) {
        command.env_remove(name);
    }
    command
}

/// The result of a process. `code` is `None` if a signal terminated it.
#[derive(Debug)]
pub struct ProcessOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "standard error:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in standard error:\n{}", self.stderr);
        self
    }

    /// The JSON lines on standard output of a run that succeeded.
    #[track_caller]
    pub fn records(self) -> Vec<Value> {
        parse_json_lines(&self.assert_exit_code(0).stdout)
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run_command(command: &mut Command) -> ProcessOutput {
    ChildProcess::start(command).finish()
}

/// A process in the background, killed when dropped.
pub struct ChildProcess {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl ChildProcess {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        match command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn() {
            Ok(child) => Self { child, stdout, stderr },
            Err(error) => panic!("cannot start {command:?}: {error}; run scripts/setup.sh --tests"),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    /// Waits for `text` on standard error, and fails at once if the process ends without it.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        poll(|| (self.stderr().contains(text) || self.child.try_wait().unwrap().is_some()).then_some(()));
        assert!(self.stderr().contains(text), "no {text:?} in standard error:\n{}", self.stderr());
    }

    /// Sends a signal by its name, such as `INT` or `HUP`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        run_command(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())])).assert_exit_code(0);
    }

    /// Ends the process as Ctrl-C does.
    #[track_caller]
    pub fn interrupt(self) -> ProcessOutput {
        self.signal("INT");
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> ProcessOutput {
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("still running after {TIMEOUT:?}; standard error:\n{}", self.stderr());
        };
        ProcessOutput { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// Parses each complete line, and ignores a last line that is still being written.
pub fn parse_json_lines(text: &str) -> Vec<Value> {
    let complete = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    complete.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(value) = attempt() {
            return Some(value);
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    None
}

/// Repeats `attempt` until it gives a value.
#[track_caller]
pub fn wait_for<T>(description: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(attempt) else { panic!("waited {TIMEOUT:?} for {description}") };
    value
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

/// A loopback TCP port that was free a moment ago.
pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
