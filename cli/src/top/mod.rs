//! `tapline top`: a live view of a probe's statistics.

mod history;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use history::ProbeHistory;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use crate::metrics::DEFAULT_ADDRESS;
use crate::values::parse_socket_address;

/// Half the interval between a probe's snapshots, so that none is missed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tapline top\n  tapline top probe7:9817\n  tapline top | head -3")]
pub struct TopArgs {
    /// Where the probe serves its metrics, as given to its --metrics
    #[arg(value_name = "ADDRESS:PORT", default_value_t = DEFAULT_ADDRESS, value_parser = parse_socket_address)]
    address: SocketAddr,
}

pub fn run(args: &TopArgs) -> Result<ExitCode> {
    let mut history = ProbeHistory::new(args.address);
    let explain_error = |error| {
        anyhow!("cannot read a probe at {}: {error}; give the address of a running `tapline capture`", args.address)
    };
    while !history.poll().map_err(explain_error)? {
        std::thread::sleep(POLL_INTERVAL);
    }
    if io::stdout().is_terminal() {
        let result = ratatui::try_init().and_then(|mut terminal| run_event_loop(&mut history, &mut terminal));
        ratatui::restore();
        result.context("cannot use the terminal")?;
    } else {
        while !history.poll().map_err(explain_error)?
            || writeln!(io::stdout(), "{}", history.get_latest_interval(1)).is_ok()
        {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn run_event_loop(history: &mut ProbeHistory, terminal: &mut DefaultTerminal) -> io::Result<()> {
    loop {
        terminal.draw(|frame| screen::draw_screen(frame, history))?;
        if !event::poll(POLL_INTERVAL)? {
            if let Err(error) = history.poll() {
                history.health_failures = vec![format!("no response, so these figures are stale: {error}")];
            }
        } else if let Event::Key(key) = event::read()?
            && (matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
                || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL))
        {
            return Ok(());
        }
    }
}
