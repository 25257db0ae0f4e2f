//! The result of one check, and its text form.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ok,
    /// Capture works, but could be faster or lose less.
    Warn,
    /// Capture would not start.
    Fail,
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    topic: &'static str,
    text: String,
    pub commands: Vec<String>,
}

pub fn report_ok(topic: &'static str, text: impl Into<String>) -> Finding {
    Finding { level: Level::Ok, topic, text: text.into(), commands: Vec::new() }
}

pub fn report_warning(topic: &'static str, text: impl Into<String>) -> Finding {
    Finding { level: Level::Warn, ..report_ok(topic, text) }
}

pub fn report_failure(topic: &'static str, text: impl Into<String>) -> Finding {
    Finding { level: Level::Fail, ..report_ok(topic, text) }
}

impl Finding {
    pub fn with_fix(self, command: impl Into<String>) -> Self {
        self.with_fixes([command.into()])
    }

    pub fn with_fixes(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.commands.extend(commands);
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Warn => "warn",
            Level::Fail => "FAIL",
        };
        writeln!(f, "  {level:<5} {:<14} {}", self.topic, self.text)?;
        self.commands.iter().try_for_each(|command| writeln!(f, "{:23}$ {command}", ""))
    }
}

/// Returns `text` quoted as one word of a shell command.
pub fn quote_shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
