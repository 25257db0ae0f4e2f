//! A sink's address, and its progress, which the mirrored table's markers hold.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tapline_analytics_store::time::{MINUTE, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Snapshot, Transaction};
use twox_hash::XxHash3_128;
use url::Url;

/// The prefixes of a sink's markers, which its id follows.
pub(super) const VERSION_PREFIX: &str = "sink/";
const BACKLOG_PREFIX: &str = "sink_backlog/";
pub(super) const RESEND_PREFIX: &str = "sink_resend/";

#[derive(Clone, Copy)]
pub(super) enum Backend {
    Sql(super::sql::Dialect),
    Redis(super::redis::KeyTtl),
    OpenSearch,
}

/// `TABLE=URL`. `Debug` and `Display` omit the credentials and the query.
#[derive(Clone)]
pub struct Target {
    pub table: String,
    pub(super) url: Url,
    pub(super) backend: Backend,
}

/// The sink has every change up to the table's `version`, except for `unsent_ranges`.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    pub version: u64,
    pub unsent_ranges: TimeRangeSet,
}

/// The marker of an unfinished catch-up. The version has a marker of its own, which is a plain number in format 1.
#[derive(Deserialize, Serialize)]
struct Backlog {
    unsent_ranges: TimeRangeSet,
}

impl Progress {
    /// Adds the changes up to `snapshot` to `unsent_ranges`.
    pub fn advance_to(mut self, snapshot: &Snapshot) -> Self {
        self.unsent_ranges.extend(snapshot.get_modified_since(self.version).iter());
        self.remove_expired(snapshot);
        Self { version: snapshot.last_modified_version().max(self.version), ..self }
    }

    /// Replacing a minute that retention has expired would delete rows that only the sink still has.
    pub fn remove_expired(&mut self, snapshot: &Snapshot) {
        for expired in snapshot.expired.iter() {
            let [first, last] = [expired.start, expired.end - 1].map(|time| TimeRange::containing(time, MINUTE));
            self.unsent_ranges.remove(first.hull(last));
        }
    }
}

impl Target {
    /// The time ranges of `snapshot` that the sink has not received. Retention keeps their rows.
    pub fn get_unsent_ranges(&self, snapshot: &Snapshot) -> Result<TimeRangeSet> {
        let mut progress = self.read_progress(snapshot)?;
        progress.unsent_ranges.extend(self.read_scheduled_ranges(snapshot)?.iter());
        Ok(progress.advance_to(snapshot).unsent_ranges)
    }

    pub(super) fn compute_id(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(self.to_string().as_bytes()))
    }

    /// The time ranges that an erasure has changed.
    pub(super) fn read_scheduled_ranges(&self, snapshot: &Snapshot) -> Result<TimeRangeSet> {
        Ok(snapshot.get_marker(&format!("{RESEND_PREFIX}{}", self.compute_id()))?.unwrap_or_default())
    }

    /// The keys of the version marker and of the backlog marker.
    fn get_marker_keys(&self) -> [String; 2] {
        [VERSION_PREFIX, BACKLOG_PREFIX].map(|prefix| format!("{prefix}{}", self.compute_id()))
    }

    pub(super) fn read_progress(&self, snapshot: &Snapshot) -> Result<Progress> {
        let [version_key, backlog_key] = self.get_marker_keys();
        let backlog: Option<Backlog> = snapshot.get_marker(&backlog_key)?;
        Ok(Progress {
            version: snapshot.get_marker(&version_key)?.unwrap_or(0),
            unsent_ranges: backlog.map(|backlog| backlog.unsent_ranges).unwrap_or_default(),
        })
    }

    /// Returns the transaction that stores `progress`, which is empty if `snapshot` has it already.
    pub(super) fn write_progress(&self, snapshot: &Snapshot, progress: &Progress) -> Result<Transaction> {
        let ([version_key, backlog_key], mut transaction) = (self.get_marker_keys(), Transaction::default());
        if self.read_progress(snapshot)? != *progress {
            transaction.set_marker(version_key, progress.version);
            if progress.unsent_ranges.is_empty() {
                transaction.remove_marker(&backlog_key);
            } else {
                transaction.set_marker(backlog_key, Backlog { unsent_ranges: progress.unsent_ranges.clone() });
            }
        }
        Ok(transaction)
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (table, url) =
            text.split_once('=').filter(|(table, _)| !table.contains(':')).context("write a sink as TABLE=URL")?;
        let url = Url::parse(url.trim()).with_context(|| format!("the sink of {table} has an invalid URL"))?;
        let backend = match url.scheme() {
            "mysql" | "mariadb" => Backend::Sql(super::sql::Dialect::MySql),
            "postgres" | "postgresql" => Backend::Sql(super::sql::Dialect::Postgres),
            "redis" | "rediss" => Backend::Redis(super::redis::KeyTtl::from_url(&url)?),
            "http" | "https" => Backend::OpenSearch,
            scheme => bail!(
                "{scheme}:// is not a supported sink: use mysql://, postgres://, redis://, or http(s):// for OpenSearch"
            ),
        };
        Ok(Self { table: table.trim().to_ascii_lowercase(), url, backend })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host_and_path = &self.url[url::Position::BeforeHost..url::Position::AfterPath];
        write!(formatter, "{}={}://{host_and_path}", self.table, self.url.scheme())
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
