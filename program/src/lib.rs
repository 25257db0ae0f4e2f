//! Start-up code shared by `tapline` and `tapline-analytics`: settings, logging, man pages and completions.
//!
//! A program calls [`initialize`] first. Libraries depend on `tracing` alone, and call its macros.

#![forbid(unsafe_code)]

pub mod console;
pub mod logging;
pub mod manual;
pub mod settings;

use clap::Parser;

/// Parses the command line, the environment and `--config`, and installs the logger. Exits on a usage error.
pub fn initialize<T: Parser>(policy: &settings::Policy) -> T {
    let matches = settings::parse_arguments::<T>(policy).unwrap_or_else(|error| error.exit());
    logging::install_logger(matches.get_one(logging::FLAG).cloned().unwrap_or_default());
    T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}
