//! The `tracing` subscriber: one line for each event on standard error, with a timestamp and a level.

mod rate_limit;

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use clap::Arg;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use rate_limit::RateLimiter;

pub(crate) const FLAG: &str = "log";

/// The prefix of the target of every event in this workspace.
const WORKSPACE_TARGET: &str = "tapline";

/// The value of `--log`: a level for this workspace's crates, and `TARGET=LEVEL` directives. Dependencies log only
/// errors unless a directive names them.
#[derive(Clone, Debug)]
pub struct LogFilter(Targets);

impl Default for LogFilter {
    fn default() -> Self {
        let targets = Targets::new().with_default(LevelFilter::ERROR).with_target(WORKSPACE_TARGET, LevelFilter::INFO);
        // This module logs a harmless error for every stage of a query.
        Self(targets.with_target("ballista_scheduler::display", LevelFilter::OFF))
    }
}

impl FromStr for LogFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').try_fold(Self::default(), |Self(targets), directive| {
            let (target, level) = directive.split_once('=').unwrap_or((WORKSPACE_TARGET, directive));
            let level = match level.trim().to_ascii_lowercase().as_str() {
                "" => None,
                "warning" => Some(LevelFilter::WARN),
                name => name.parse().ok(),
            };
            let level = level.ok_or("expected off, error, warn, info, debug or trace, or TARGET=LEVEL")?;
            Ok(Self(targets.with_target(target.trim().replace('-', "_"), level)))
        })
    }
}

pub(crate) fn build_flag() -> Arg {
    Arg::new(FLAG)
        .long(FLAG)
        .value_name("FILTER")
        .value_parser(LogFilter::from_str)
        .help("The log level (error, warn, info or debug), and TARGET=LEVEL for single modules [default: info]")
}

/// Sets the process's subscriber, unless it already has one.
pub fn install_logger(LogFilter(targets): LogFilter) {
    _ = tracing_subscriber::registry().with(LineLayer::new(std::io::stderr)).with(targets).try_init();
}

/// Replaces control characters and bidirectional overrides with escapes, so that untrusted text can neither forge a
/// log line nor control a terminal.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if needs_escape(character) { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped.into()
}

/// Writes a command's own output, such as a summary or a fatal error, to standard error: unfiltered, without a
/// timestamp, and with its line breaks. A closed standard error is ignored.
pub fn print_to_stderr(text: impl fmt::Display) {
    let text: String =
        text.to_string().split('\n').map(|line| format!("{}\n", escape_control_characters(line))).collect();
    _ = std::io::stderr().write_all(text.as_bytes());
}

struct LineLayer<F> {
    open_output: F,
    rate_limiter: Mutex<RateLimiter>,
}

impl<F> LineLayer<F> {
    fn new(open_output: F) -> Self {
        Self { open_output, rate_limiter: Mutex::default() }
    }
}

impl<S: Subscriber, W: Write, F: Fn() -> W + 'static> Layer<S> for LineLayer<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut visitor = EventVisitor::default();
        event.metadata().callsite().hash(&mut visitor.call_site);
        event.record(&mut visitor);
        let mut rate_limiter = self.rate_limiter.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(suppressed_count) = rate_limiter.admit(visitor.call_site.finish(), level, Instant::now()) else {
            return;
        };
        drop(rate_limiter);

        let mut text = visitor.message + &visitor.fields;
        if suppressed_count > 0 {
            _ = write!(text, " ({suppressed_count} similar messages suppressed)");
        }
        let timestamp = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let line = format!("{timestamp} {}: {}\n", get_level_name(level), escape_control_characters(&text));
        _ = (self.open_output)().write_all(line.as_bytes());
    }
}

fn get_level_name(level: Level) -> &'static str {
    match level {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        Level::DEBUG => "debug",
        _ => "trace",
    }
}

#[derive(Default)]
struct EventVisitor {
    message: String,
    fields: String,
    call_site: DefaultHasher,
}

impl Visit for EventVisitor {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => _ = write!(self.message, "{value:?}"),
            // Events bridged from the `log` crate share one call site, and carry their own in these fields.
            name if name.starts_with("log.") => format!("{value:?}").hash(&mut self.call_site),
            name => _ = write!(self.fields, " {name}={value:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the logged lines without their timestamps.
    fn capture_log(filter: &str, emit_events: impl FnOnce()) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let output = file.reopen().unwrap();
        let layer = LineLayer::new(move || output.try_clone().unwrap());
        let subscriber = tracing_subscriber::registry().with(layer).with(filter.parse::<LogFilter>().unwrap().0);
        tracing::subscriber::with_default(subscriber, emit_events);
        let strip_timestamp = |line: &str| {
            let (timestamp, rest) = line.split_once(' ').unwrap();
            humantime::parse_rfc3339(timestamp).unwrap();
            rest.to_owned()
        };
        std::fs::read_to_string(file).unwrap().lines().map(strip_timestamp).collect()
    }

    #[test]
    fn untrusted_text_stays_on_one_line() {
        let lines = capture_log("info", || tracing::warn!(port = 53, "user {}", "zo\u{eb}\n\x1b[2J\u{202e}"));
        assert_eq!(lines, ["warning: user zo\u{eb}\\n\\u{1b}[2J\\u{202e} port=53"]);
    }

    #[test]
    fn filter_selects_by_level_and_target() {
        let emit_events = || {
            tracing::info!("a");
            tracing::warn!("b");
            tracing::debug!(target: "tapline_aaa::redis", "c");
            tracing::warn!(target: "dependency", "d");
        };
        assert_eq!(capture_log("info", emit_events), ["info: a", "warning: b"]);
        assert_eq!(capture_log("WARNING, tapline-aaa=debug", emit_events), ["warning: b", "debug: c"]);
        assert_eq!(capture_log("off,dependency=warn", emit_events), ["warning: d"]);
        assert!("verbose".parse::<LogFilter>().is_err());
    }

    #[test]
    fn flood_from_one_call_site_does_not_suppress_another() {
        let lines = capture_log("info", || {
            (0..1000).for_each(|index| tracing::warn!("flood {index}"));
            tracing::warn!("other");
        });
        assert!(lines.len() < 100 && lines.last().unwrap() == "warning: other", "{lines:?}");
    }
}
