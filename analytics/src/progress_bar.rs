//! Showing the progress of `import` on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const BAR_WIDTH: usize = 20;
/// How often progress is logged if standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const ERASE_LINE: &str = "\x1b[K";

/// Erases itself when it is dropped.
pub struct ProgressBar {
    is_terminal: bool,
    last_log_time: Instant,
}

impl Default for ProgressBar {
    fn default() -> Self {
        Self { is_terminal: io::stderr().is_terminal(), last_log_time: Instant::now() }
    }
}

impl ProgressBar {
    /// `fraction` is from 0 to 1.
    pub fn show_progress(&mut self, task: &str, fraction: f64) {
        let (filled_width, percent) =
            ((fraction.min(1.0) * BAR_WIDTH as f64) as usize, (fraction.min(1.0) * 100.0) as u8);
        if self.is_terminal {
            // The cursor returns to the start of the line, so that a log line overwrites the bar.
            let line = format!("[{:<BAR_WIDTH$}] {percent:>3}% {task}{ERASE_LINE}\r", "#".repeat(filled_width));
            _ = io::stderr().write_all(line.as_bytes());
        } else if self.last_log_time.elapsed() >= LOG_INTERVAL {
            self.last_log_time = Instant::now();
            tracing::info!("{task}: {percent}%");
        }
    }

    pub fn erase(&self) {
        if self.is_terminal {
            _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        self.erase();
    }
}
