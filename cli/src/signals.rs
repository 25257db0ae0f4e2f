//! The signals that a running probe handles.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tapline_exporter::Monitor;
use tapline_runtime::live::SHUTDOWN_TIMEOUT;

use crate::rules::RulesLoader;

/// SIGHUP reloads `rules`. SIGINT and SIGTERM set the returned flag and the deadline of `export`, and unpark the caller.
pub fn install_signal_handlers(rules: RulesLoader, export: Monitor) -> Result<Arc<AtomicBool>> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot install signal handlers")?;
    let (stop, caller) = (Arc::new(AtomicBool::new(false)), std::thread::current());
    let stop_for_handler = stop.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                rules.reload();
            } else {
                export.set_deadline(Instant::now() + SHUTDOWN_TIMEOUT);
                stop_for_handler.store(true, Ordering::Relaxed);
                caller.unpark();
            }
        }
    })?;
    Ok(stop)
}
