//! A subcommand's own output, as opposed to its log.

use std::io::{self, Write};

use anyhow::{Context, Result};

pub use crate::logging::print_to_stderr;

/// A closed pipe is not an error: its reader needs no more.
pub fn print_to_stdout(text: &[u8]) -> Result<()> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
