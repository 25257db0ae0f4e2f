//! The `lookup`, `export` and `erase` commands.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde_json::Value;
use tapline_analytics_ingest::RECORDS_TABLE;
use tapline_analytics_server::audit::AuditEntry;
use tapline_analytics_store::Store;
use tapline_analytics_store::output::escape_for_terminal;
use tapline_analytics_subscribers::{self as subscribers, LookupRequest, LookupResult, Report};

use super::UsageError;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LookupFormat {
    Text,
    /// One object
    Json,
}

#[derive(Args)]
pub struct LookupOptions {
    /// An IP address, with a port if it is a NAT's: 192.0.2.1, 192.0.2.1:40000 or [2001:db8::1]:443
    address: String,
    /// Such as 2026-03-01T18:30:00Z
    time: String,
    /// The port, if the address has none
    #[arg(long)]
    port: Option<u16>,
    /// tcp, udp or sctp, where a NAT gives out ports by protocol
    #[arg(long, value_name = "NAME")]
    protocol: Option<String>,
    /// The APN or VRF, where pools overlap
    #[arg(long, value_name = "NAME")]
    apn: Option<String>,
    /// The zone of a time without a UTC offset [default: the store's]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: LookupFormat,
}

#[derive(Args)]
pub struct EraseOptions {
    /// The value of `subscriber` in the records
    #[arg(long, value_name = "NAME")]
    subscriber: String,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// The sinks to erase in too, as given to `run`
    #[arg(long, env = "TAPLINE_SINKS", hide_env_values = true, value_name = "TABLE=URL", value_delimiter = ' ')]
    sink: Vec<String>,
}

/// Returns `requested`, else the store's time zone.
pub async fn get_zone(store: &Store, requested: Option<&str>) -> Result<String> {
    let records = store.get_table(RECORDS_TABLE).await?.context("the store has no records")?;
    let stored: Option<String> = records.get_cached_snapshot().await?.get_marker("timezone")?;
    Ok(requested.map(Into::into).or(stored).unwrap_or("UTC".into()))
}

fn escape_line(text: &str) -> String {
    escape_for_terminal(text).replace('\n', "\\n")
}

fn print_lookup(output: &mut impl Write, result: &LookupResult) -> Result<()> {
    let mut print_field = |name: &str, value: &str| writeln!(output, "{name:<18}{}", escape_line(value));
    let object = serde_json::to_value(result)?;
    print_field("subscriber", result.subscriber.as_deref().unwrap_or("(none)"))?;
    print_field("status", object["status"].as_str().unwrap_or_default())?;
    print_field("time", &result.time)?;
    result.doubts.iter().try_for_each(|doubt| print_field("doubt", doubt))?;
    for session in object["sessions"].as_array().into_iter().flatten() {
        print_field("session", session["role"].as_str().unwrap_or_default())?;
        for name in [
            "subscriber",
            "msisdn",
            "imsi",
            "mac",
            "binding",
            "protocol",
            "inside_address",
            "apn",
            "source",
            "nas",
            "session_id",
            "first_seen",
            "last_seen",
            "end",
            "end_reason",
        ] {
            if let Value::String(value) = &session[name] {
                print_field(&format!("  {name}"), value)?;
            }
        }
    }
    Ok(())
}

pub async fn run_lookup(store: &Store, options: LookupOptions) -> Result<()> {
    let LookupOptions { address, time, port, protocol, apn, timezone, format } = options;
    let zone = get_zone(store, timezone.as_deref()).await?;
    let request = LookupRequest::parse(&address, port, protocol.as_deref(), &time, &zone).context(UsageError)?;
    let result = subscribers::lookup_address(store, &LookupRequest { apn, ..request }).await?;
    let detail = format!("{address} at {}", result.time);
    AuditEntry::for_command("lookup", result.subscriber.as_deref(), detail).append(store).await?;
    match format {
        LookupFormat::Text => print_lookup(&mut io::stdout(), &result),
        LookupFormat::Json => Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&result)?)?),
    }
}

fn print_report(output: &mut impl Write, verb: &str, report: &Report) -> io::Result<()> {
    writeln!(output, "identities: {}", escape_line(&report.identities.join(", ")))?;
    report.tables.iter().try_for_each(|(table, row_count)| writeln!(output, "{table}: {row_count} rows {verb}"))?;
    if report.tables.is_empty() {
        writeln!(output, "no table has a row of this subscriber")?;
    }
    report.warnings.iter().try_for_each(|warning| writeln!(output, "warning: {}", escape_line(warning)))
}

pub async fn run_export(store: &Store, subscriber: &str) -> Result<()> {
    AuditEntry::for_command("export", Some(subscriber), String::new()).append(store).await?;
    let report = subscribers::export_subscriber(store, subscriber, &mut BufWriter::new(io::stdout())).await?;
    Ok(print_report(&mut io::stderr(), "exported", &report)?)
}

pub async fn run_erase(store: &Store, options: EraseOptions) -> Result<()> {
    let EraseOptions { subscriber, yes, sink } = options;
    let targets = super::parse_sinks(&sink)?;
    if !yes {
        print_report(&mut io::stderr(), "to erase", &subscribers::plan_erasure(store, &subscriber).await?)?;
        write!(io::stderr(), "This cannot be undone. Erase {}? [y/N] ", escape_line(&subscriber))?;
        let mut response = String::new();
        io::stdin().read_line(&mut response)?;
        if !["y", "yes"].contains(&response.trim().to_ascii_lowercase().as_str()) {
            bail!("nothing was erased: answer y, or pass --yes");
        }
    }
    AuditEntry::for_command("erase", None, String::new()).append(store).await?;
    let report = subscribers::erase_subscriber(store, &subscriber, &targets).await?;
    Ok(print_report(&mut io::stdout(), "erased", &report)?)
}
