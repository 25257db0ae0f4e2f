//! Man pages and shell completions, generated from the flag definitions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::console::print_to_stdout;
use crate::settings::{build_command, build_usage_error};

#[derive(Args)]
pub struct ManualArgs {
    /// The command whose page to print [default: the page of the program itself]
    command: Option<String>,
    /// Write every page to this directory instead
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    pages_dir: Option<PathBuf>,
}

impl ManualArgs {
    pub fn run<T: CommandFactory>(&self) -> Result<()> {
        let mut root = build_command::<T>().disable_help_subcommand(true);
        root.build();
        let program = root.get_name();
        let source = format!("{program} {}", env!("CARGO_PKG_VERSION"));
        if let Some(directory) = &self.pages_dir {
            let written = std::fs::create_dir_all(directory).and_then(|()| write_pages(&root, &source, directory));
            return written.with_context(|| format!("cannot write the man pages to {}", directory.display()));
        }
        let command = match &self.command {
            None => &root,
            Some(name) => root.find_subcommand(name).ok_or_else(|| {
                build_usage_error(format_args!("there is no command {name:?}; see `{program} --help`"))
            })?,
        };
        let mut text = Vec::new();
        Man::new(command.clone()).source(source).render(&mut text)?;
        print_to_stdout(&text)
    }
}

/// Writes the pages of `command` and, recursively, of its subcommands.
fn write_pages(command: &Command, source: &str, directory: &Path) -> std::io::Result<()> {
    Man::new(command.clone()).source(source).generate_to(directory)?;
    command.get_subcommands().try_for_each(|subcommand| write_pages(subcommand, source, directory))
}

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell to write them for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run<T: CommandFactory>(&self) -> Result<()> {
        let (mut root, mut text) = (build_command::<T>(), Vec::new());
        let program = root.get_name().to_owned();
        clap_complete::generate(self.shell, &mut root, program, &mut text);
        print_to_stdout(&text)
    }
}
