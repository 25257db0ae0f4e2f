//! The TOML file that `--config` names.

use std::ffi::OsString;
use std::path::Path;

use clap::Command;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Policy, Setting, find_flag};

/// Returns the settings in the section of `command`, then the top-level ones. The keys of every section are validated.
pub fn read_settings(
    path: &Path,
    root: &Command,
    command: &Command,
    policy: &Policy,
) -> Result<[Vec<Setting>; 2], String> {
    let (program, name) = (root.get_name(), path.display());
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read the settings file {name}: {error}"))?;
    let text = tapline_text::decode_text(&bytes).map_err(|error| format!("{name}, {error}"))?;
    let format_origin =
        |offset: usize| format!("{name}, line {}", text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1);
    let document = DeTable::parse(&text).map_err(|error| {
        format!("{}: {}", format_origin(error.span().map_or(0, |span| span.start)), error.message())
    })?;

    let parse_setting = |key: &Spanned<DeString<'_>>, value: &Spanned<DeValue<'_>>| {
        let origin = format_origin(key.span().start);
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        match items.iter().map(|item| convert_value(item.get_ref())).collect() {
            Some(values) => Ok(Setting { flag: normalize_key(key), values, origin }),
            None => Err(format!("{origin}: expected a quoted string, a number, true or false, or a list of these")),
        }
    };

    let (mut command_settings, mut shared_settings) = (Vec::new(), Vec::new());
    for (key, value) in document.get_ref() {
        let origin = format_origin(key.span().start);
        if let Some(table) = value.get_ref().as_table() {
            let Some(owner) = root.find_subcommand(normalize_key(key)) else {
                return Err(format!("{origin}: [{key}] is not a command; see `{program} --help`"));
            };
            if policy.get_section(owner) != owner.get_name() {
                return Err(format!("{origin}: `{program} {owner}` reads [{}]", policy.get_section(owner)));
            }
            for (key, value) in table {
                let setting = parse_setting(key, value)?;
                if find_flag(owner, &setting.flag).is_none() {
                    return Err(format!("{}: `{program} {owner}` has no flag --{}", setting.origin, setting.flag));
                }
                command_settings.extend((owner.get_name() == policy.get_section(command)).then_some(setting));
            }
        } else {
            let setting = parse_setting(key, value)?;
            let flag = &setting.flag;
            if !root.get_subcommands().any(|command| policy.accepts_shared_setting(command, flag)) {
                return Err(format!(
                    "{origin}: --{flag} is not a flag that commands share; check its spelling and [section]"
                ));
            }
            shared_settings.extend(policy.accepts_shared_setting(command, flag).then_some(setting));
        }
    }
    for layer in [&command_settings, &shared_settings] {
        for (index, setting) in layer.iter().enumerate() {
            if layer[..index].iter().any(|earlier| earlier.flag == setting.flag) {
                return Err(format!("{}: {} is given twice", setting.origin, setting.flag));
            }
        }
    }
    Ok([command_settings, shared_settings])
}

fn normalize_key(key: &Spanned<DeString<'_>>) -> String {
    key.get_ref().trim_start_matches('-').to_lowercase().replace('_', "-")
}

fn convert_value(value: &DeValue<'_>) -> Option<OsString> {
    match value {
        DeValue::String(text) => Some(text.as_ref().into()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok().map(|number| number.to_string().into())
        }
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(flag) => Some(flag.to_string().into()),
        _ => None,
    }
}
