//! Flags from environment variables and from a TOML file, for every subcommand.
//!
//! A setting is converted to the flag that it stands for, so clap validates it like any other. The command line takes
//! precedence over the environment, and that over the file: a setting is ignored if one of higher precedence repeats it
//! or conflicts with it.
//!
//! Variables are named `PROGRAM_SUBCOMMAND_FLAG` and `PROGRAM_FLAG`, and the file is `--config` or `PROGRAM_CONFIG`.
//! A variable that a flag declares with clap's `env` ranks with the command line.

mod file;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory};

use crate::logging;

const CONFIG_FLAG: &str = "config";

/// A program's exceptions to the rule that each subcommand reads its own section and the shared settings.
#[derive(Default)]
pub struct Policy {
    /// Subcommands that ignore the shared settings, except `log`.
    pub isolated_commands: &'static [&'static str],
    /// Subcommands that read another's section and variables, as `(subcommand, section)`.
    pub section_aliases: &'static [(&'static str, &'static str)],
}

impl Policy {
    fn get_section<'a>(&self, command: &'a Command) -> &'a str {
        let alias = self.section_aliases.iter().find(|(name, _)| *name == command.get_name());
        alias.map_or(command.get_name(), |(_, section)| section)
    }

    fn accepts_shared_setting(&self, command: &Command, flag: &str) -> bool {
        find_flag(command, flag).is_some()
            && (flag == logging::FLAG || !self.isolated_commands.contains(&command.get_name()))
    }
}

/// A flag's values, and the variable or file line that they came from.
struct Setting {
    flag: String,
    values: Vec<OsString>,
    origin: String,
}

/// Returns the program's subcommands and flags, with `--config` and `--log`.
pub fn build_command<T: CommandFactory>() -> Command {
    let root = T::command();
    let help = format!(
        "Read flags from this TOML file; they also come from variables such as {}",
        format_variable_name(&[root.get_name(), logging::FLAG])
    );
    let config = Arg::new(CONFIG_FLAG).long(CONFIG_FLAG).value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    root.args([config.help(help), logging::build_flag()].map(|flag| flag.global(true).help_heading("Settings")))
}

/// Returns an error that makes the program print `message` and exit with status 2.
pub fn build_usage_error(message: impl std::fmt::Display) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n"))
}

pub(crate) fn parse_arguments<T: CommandFactory>(policy: &Policy) -> Result<ArgMatches, clap::Error> {
    merge_settings(build_command::<T>(), policy, std::env::args_os().collect(), &|name| std::env::var_os(name))
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

fn merge_settings(
    mut root: Command,
    policy: &Policy,
    mut arguments: Vec<OsString>,
    get_variable: Environment<'_>,
) -> Result<ArgMatches, clap::Error> {
    let explicit = match root.try_get_matches_from_mut(&arguments) {
        Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
            let lenient = root.clone().ignore_errors(true).mut_subcommands(|command| command.ignore_errors(true));
            lenient.try_get_matches_from(&arguments)
        }
        parsed => parsed,
    }?;
    let Some((command, matches)) =
        explicit.subcommand().and_then(|(name, matches)| Some((root.find_subcommand(name)?.clone(), matches)))
    else {
        return Ok(explicit);
    };

    let get_variable = &|name: &str| get_variable(name).filter(|value| !value.is_empty());
    let mut layers = Vec::from(read_environment(root.get_name(), &command, policy, get_variable));
    let path = matches.get_one::<PathBuf>(CONFIG_FLAG).cloned();
    let config_variable = format_variable_name(&[root.get_name(), CONFIG_FLAG]);
    if let Some(path) = path.or_else(|| get_variable(&config_variable).map(PathBuf::from)) {
        layers.extend(file::read_settings(&path, &root, &command, policy).map_err(build_usage_error)?);
    }

    let is_explicit = |flag: &&Arg| {
        matches!(
            matches.value_source(flag.get_id().as_str()),
            Some(ValueSource::CommandLine | ValueSource::EnvVariable)
        )
    };
    let mut resolved_flags: Vec<String> =
        list_flags(&command).filter(is_explicit).filter_map(Arg::get_long).map(String::from).collect();
    for layer in layers {
        let higher_precedence = arguments.clone();
        for setting in layer {
            if resolved_flags.contains(&setting.flag) {
                continue;
            }
            let build_error = |message: &str| build_usage_error(format_args!("{}: {message}", setting.origin));
            let added = convert_to_arguments(&command, &setting).map_err(build_error)?;
            let extended = insert_flags(&arguments, &added);
            match find_error(&mut root, &extended) {
                None => arguments = extended,
                Some(error)
                    if error.kind() == ErrorKind::ArgumentConflict
                        && find_error(&mut root, &insert_flags(&higher_precedence, &added)).is_some() => {}
                Some(error) => return Err(build_error(&summarize_error(&error))),
            }
            resolved_flags.push(setting.flag);
        }
    }
    root.try_get_matches_from(arguments)
}

/// Returns the flags of `command` that a setting can stand for.
fn list_flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_settable = |name: &str| !["help", "version", CONFIG_FLAG].contains(&name);
    command.get_arguments().filter(move |flag| flag.get_long().is_some_and(is_settable))
}

fn find_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    list_flags(command).find(|flag| flag.get_long() == Some(name))
}

fn is_repeatable(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn format_variable_name(parts: &[&str]) -> String {
    parts.join("_").to_uppercase().replace('-', "_")
}

/// Returns the settings from the variables of `command`, then those from the shared variables.
fn read_environment(
    program: &str,
    command: &Command,
    policy: &Policy,
    get_variable: Environment<'_>,
) -> [Vec<Setting>; 2] {
    let read_layer = |prefix: &str| -> Vec<Setting> {
        let read_setting = |flag: &Arg| {
            let origin = format_variable_name(&[prefix, flag.get_long()?]);
            let value = get_variable(&origin)?;
            let values = match value.to_str() {
                Some(text) if is_repeatable(flag) => text.split_whitespace().map(OsString::from).collect(),
                _ => vec![value],
            };
            Some(Setting { flag: flag.get_long()?.into(), values, origin })
        };
        list_flags(command).filter_map(read_setting).collect()
    };
    let mut shared = read_layer(program);
    shared.retain(|setting| policy.accepts_shared_setting(command, &setting.flag));
    [read_layer(&format!("{program}_{}", policy.get_section(command))), shared]
}

/// Returns the command-line arguments that are equivalent to `setting`.
fn convert_to_arguments(command: &Command, setting: &Setting) -> Result<Vec<OsString>, &'static str> {
    let flag = find_flag(command, &setting.flag).expect("settings are collected by the command's flags");
    match setting.values.as_slice() {
        values if values.len() != 1 && !is_repeatable(flag) => Err("expected one value, not a list"),
        [value] if !flag.get_action().takes_values() => match value.to_ascii_lowercase().to_str().map(str::trim) {
            Some("true" | "yes" | "on" | "1") => Ok(vec![format!("--{}", setting.flag).into()]),
            Some("false" | "no" | "off" | "0") => Ok(Vec::new()),
            _ => Err("expected true or false"),
        },
        values => {
            let prefix = OsString::from(format!("--{}=", setting.flag));
            Ok(values.iter().map(|value| OsString::from_iter([&*prefix, value])).collect())
        }
    }
}

/// Returns `arguments` with `added` at the end, but before any `--`.
fn insert_flags(arguments: &[OsString], added: &[OsString]) -> Vec<OsString> {
    let separator_index = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    let (flags, operands) = arguments.split_at(separator_index);
    [flags, added, operands].concat()
}

/// Returns clap's error for `arguments`, unless a later setting could supply what is missing.
fn find_error(root: &mut Command, arguments: &[OsString]) -> Option<clap::Error> {
    root.try_get_matches_from_mut(arguments).err().filter(|error| error.kind() != ErrorKind::MissingRequiredArgument)
}

/// Returns clap's message without its usage text.
fn summarize_error(error: &clap::Error) -> String {
    let text = error.to_string();
    let first_line = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    match error.get(ContextKind::ValidValue).map(ToString::to_string).filter(|values| !values.is_empty()) {
        Some(values) => format!("{first_line}: expected one of {values}"),
        None => first_line.into(),
    }
}
