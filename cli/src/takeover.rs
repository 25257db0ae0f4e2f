//! Starts a successor on SIGUSR2, and keeps systemd informed of which process is the service.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use signal_hook::consts::SIGUSR2;
use signal_hook::iterator::Signals;
use tapline_runtime::live::{TakeoverEndpoint, TakeoverEvent};

/// packaging/debian/postinst reads these from the service's status.
const AVAILABLE_STATUS: &str = "SIGUSR2 starts a takeover";
const FAILED_STATUS: &str = "failed to take over";

#[derive(Default)]
struct State {
    is_available: AtomicBool,
    /// The id of the process that the last signal started.
    child_id: AtomicU32,
}

/// Sends `message` as sd_notify(3) does, if systemd has asked for notifications.
fn notify_systemd(message: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address))
    {
        tracing::warn!("cannot notify systemd at {}: {error}", name.display());
    }
}

/// Installs the handler of SIGUSR2, and returns the endpoint for successors in `state_directory`.
pub fn create_endpoint(state_directory: PathBuf) -> Result<TakeoverEndpoint> {
    let mut signals = Signals::new([SIGUSR2]).context("cannot install signal handlers")?;
    let state = Arc::new(State::default());
    let handler_state = state.clone();
    let handle_signals = move || {
        while signals.forever().next().is_some() {
            if let Err(error) = run_successor(&handler_state) {
                tracing::warn!("{error:#}");
            }
            // Signals that arrived during the attempt were for the same upgrade.
            signals.pending().for_each(drop);
        }
    };
    std::thread::Builder::new().name("upgrade".into()).spawn(handle_signals)?;
    Ok(TakeoverEndpoint::new(state_directory, move |event| {
        state.is_available.store(event == TakeoverEvent::Available, SeqCst);
        match event {
            TakeoverEvent::Available => notify_systemd(&format!("STATUS={AVAILABLE_STATUS}")),
            // Any other process is outside the service.
            TakeoverEvent::Committed { process_id } if process_id == state.child_id.load(SeqCst) => {
                notify_systemd(&format!("STATUS=process {} is handing over\nMAINPID={process_id}", std::process::id()));
            }
            TakeoverEvent::Committed { .. } => {}
        }
    }))
}

/// Runs this process's command line again as a successor, and returns when that exits.
fn run_successor(state: &State) -> Result<()> {
    anyhow::ensure!(
        state.is_available.load(SeqCst),
        "ignoring SIGUSR2: this probe is starting, is part of a takeover, or has a --driver that cannot be handed over"
    );
    // Unlike the path of the running executable, this finds the file or link that has replaced it.
    let mut arguments = std::env::args_os();
    let program = arguments.next().context("the command line is empty")?;
    let report_failure = |cause: String| notify_systemd(&format!("STATUS={AVAILABLE_STATUS}; {cause} {FAILED_STATUS}"));
    let spawned = Command::new(&program).args(arguments).env("TAPLINE_CAPTURE_TAKE_OVER", "true").spawn();
    let mut child = spawned
        .inspect_err(|_| report_failure(program.display().to_string()))
        .with_context(|| format!("cannot start {} to take over", program.display()))?;
    state.child_id.store(child.id(), SeqCst);
    // A successor that has become the service must be reaped by systemd, which then learns how it ended.
    while waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).err()
        == Some(rustix::io::Errno::INTR)
    {}
    if state.is_available.load(SeqCst) {
        let status = child.wait()?;
        report_failure(format!("process {}", child.id()));
        anyhow::bail!("process {} {FAILED_STATUS} ({status}); this probe keeps running", child.id());
    }
    Ok(())
}
