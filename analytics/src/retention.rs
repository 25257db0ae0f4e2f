//! `--retain`: how long each table keeps its rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use tapline_analytics_ingest::{RECORDS_TABLE, session_history};
use tapline_analytics_jobs::{Job, is_working_table};
use tapline_analytics_sinks::Target;
use tapline_analytics_store::calendar;
use tapline_analytics_store::time::{self, Micros, TimeRange, rfc3339};
use tapline_analytics_store::{RETENTION_MARKER, SLOT, Snapshot, Store, Table, Transaction};

const SUBSCRIBER_TABLES: [&str; 7] = [
    session_history::TABLE,
    "billing_parts",
    "billing_audit",
    "subscribers_1h",
    "subscribers_1d",
    "top_subscribers_1h",
    "top_subscribers_1d",
];
/// A day's rows are dated by its start, so they are a day old when they become final.
const MIN_INHERITED_AGE: Micros = 2 * time::DAY;

/// Parses `TABLE=TIME`.
pub fn parse_rule(text: &str) -> Result<(String, Micros)> {
    let (table, age) = text.split_once('=').context("write TABLE=TIME, as in records=30d")?;
    let mut units = age.split(|character: char| !character.is_alphabetic());
    ensure!(
        !units.any(|unit| unit.eq_ignore_ascii_case("m")),
        "the unit m could mean minutes or months: write min or months, as in records=6months"
    );
    Ok((table.trim().to_ascii_lowercase(), calendar::parse_duration(age)?))
}

fn format_age(age: Micros) -> String {
    format_duration(Duration::from_micros(age as u64)).to_string()
}

fn compute_cutoff(max_age: Micros) -> Micros {
    time::floor(time::now() - max_age, SLOT)
}

/// The maximum age of each table's rows. A table without one keeps all of them.
#[derive(Debug, Default)]
pub struct Retention(pub BTreeMap<String, Micros>);

impl Retention {
    /// Tables of subscribers' sessions and usage that `rules` omits follow `records`, so that limiting it leaves no identities behind.
    pub fn new(rules: impl IntoIterator<Item = (String, Micros)>) -> Self {
        let mut max_ages = BTreeMap::from_iter(rules);
        if let Some(&max_age) = max_ages.get(RECORDS_TABLE) {
            for table in SUBSCRIBER_TABLES {
                max_ages.entry(table.into()).or_insert(max_age.max(MIN_INHERITED_AGE));
            }
        }
        Self(max_ages)
    }

    /// Validates the rules, and logs what each new or shortened one will delete.
    pub async fn prepare(&self, store: &Store, jobs: &[Arc<Job>]) -> Result<()> {
        let mut tables = Vec::new();
        for (name, &max_age) in &self.0 {
            ensure!(!is_working_table(name), "{name} is a working table, which expires with records");
            tables.push(store.get_table(name).await?.with_context(|| format!("there is no table {name} to retain"))?);
            for job in jobs {
                let (duration, job) = (job.get_input_duration(name), job.name());
                ensure!(
                    max_age >= duration,
                    "{name} must be retained for at least {}, which {job} reads",
                    format_age(duration)
                );
            }
        }
        for (table, &max_age) in tables.iter().zip(self.0.values()) {
            let snapshot = table.get_cached_snapshot().await?;
            let stored: Option<Micros> = snapshot.get_marker(RETENTION_MARKER)?;
            if stored.is_none_or(|stored| max_age < stored) {
                let cutoff = compute_cutoff(max_age);
                tracing::warn!(
                    "the new retention of {} for {} will delete {} of its {} rows, those before {}",
                    format_age(max_age),
                    table.name(),
                    count_rows_before(table, &snapshot, cutoff).await?,
                    snapshot.row_count(),
                    rfc3339(cutoff)
                );
            }
            if stored != Some(max_age) {
                let build = |_: &Snapshot| {
                    let mut transaction = Transaction::default();
                    transaction.set_marker(RETENTION_MARKER, max_age);
                    Ok(transaction)
                };
                table.commit(build).await?;
            }
        }
        Ok(())
    }

    /// The time before which the rows of `table` have expired.
    pub fn get_cutoff(&self, table: &str) -> Option<Micros> {
        self.0.get(table).copied().map(compute_cutoff)
    }

    /// Removes the expired rows of `snapshot`, except those that a job or a sink has yet to read, and returns their number.
    pub async fn apply(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        jobs: &[Arc<Job>],
        sinks: &[Target],
        include_open_windows: bool,
    ) -> Result<u64> {
        let Some(mut cutoff) = self.get_cutoff(table.name()) else { return Ok(0) };
        for job in jobs {
            cutoff =
                cutoff.min(job.get_earliest_required_time(table.name(), include_open_windows).await?.unwrap_or(cutoff));
        }
        for sink in sinks.iter().filter(|sink| sink.table == table.name()) {
            let first_unsent = sink.get_unsent_ranges(snapshot)?.first_after(Micros::MIN);
            cutoff = cutoff.min(first_unsent.map_or(cutoff, |time| time::floor(time, SLOT)));
        }
        table.expire(snapshot, cutoff).await
    }
}

async fn count_rows_before(table: &Table, snapshot: &Snapshot, cutoff: Micros) -> Result<u64> {
    let expired = TimeRange::new(Micros::MIN, cutoff);
    let (covered, partial): (Vec<_>, Vec<_>) =
        snapshot.files_in(expired).partition(|file| expired.covers(file.time_range));
    let partial_count = table.read_files(&snapshot.layout, partial, expired)?.count().await?;
    Ok(covered.iter().map(|file| file.rows).sum::<u64>() + partial_count as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tapline_analytics_store::time::{DAY, MINUTE};

    #[test]
    fn the_ambiguous_unit_is_refused_in_every_spelling() {
        for age in ["6m", "6M", " 6 m", "1y6m", "6m 2d"] {
            assert!(
                parse_rule(&format!("records={age}")).unwrap_err().to_string().contains("minutes or months"),
                "{age}"
            );
        }
        assert_eq!(parse_rule("Records=6min").unwrap(), ("records".into(), 6 * MINUTE));
        assert_eq!(parse_rule("records=6months").unwrap().1 / DAY, 182);
    }
}
