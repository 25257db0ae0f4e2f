//! The jobs that every store runs, from the templates in `sql/`.

use anyhow::{Result, bail};

use crate::definition::Definition;
use crate::{Dimension, is_working_table, members};

const SUMMARY_SQL: &str = include_str!("../sql/summary.sql");
const ALL_PERIODS: &[&str] = &["5m", "1h", "1d"];
const LONG_PERIODS: &[&str] = &["1h", "1d"];

/// Each job's output, its SQL, and the periods that `{period}` takes in both, if it has that placeholder.
const TEMPLATES: &[(&str, &str, &[&str])] = &[
    ("summary_parts", include_str!("../sql/summary_parts.sql"), &[]),
    ("summary_{period}", SUMMARY_SQL, LONG_PERIODS),
    ("usage_{period}", include_str!("../sql/usage.sql"), ALL_PERIODS),
    ("quality_{period}", include_str!("../sql/quality.sql"), ALL_PERIODS),
    ("subscriber_parts", include_str!("../sql/subscriber_parts.sql"), &[]),
    ("subscribers_{period}", include_str!("../sql/subscribers.sql"), LONG_PERIODS),
    ("top_subscribers_{period}", include_str!("../sql/top_subscribers.sql"), LONG_PERIODS),
    ("traffic_5m", include_str!("../sql/traffic_5m.sql"), &[]),
    ("traffic_{period}", include_str!("../sql/traffic.sql"), LONG_PERIODS),
    ("probes_5m", include_str!("../sql/probes_5m.sql"), &[]),
    ("billing_parts", include_str!("../sql/billing_parts.sql"), &[]),
    ("billing_audit", include_str!("../sql/billing_audit.sql"), &[]),
];

fn fill_template(template: &str, period: &str, dimensions: &[Dimension]) -> String {
    let summary_query = &SUMMARY_SQL[SUMMARY_SQL.find("SELECT").unwrap_or_default()..];
    // Five minutes have few parts, so merging them again costs less than storing the result.
    let (summary_table, summary) = match period {
        "5m" => ("summary_parts", format!("({summary_query})")),
        _ => ("summary_{period}", "summary_{period}".into()),
    };
    let fields = dimensions.iter().map(|Dimension { name, expression }| format!("'{name}', ({expression})"));
    template
        .replace("{summary_table}", summary_table)
        .replace("{summary}", &summary)
        .replace("{merge_refresh}", if period == "1d" { "5m" } else { "1m" })
        .replace("{period}", period)
        .replace("{dimensions}", &fields.collect::<Vec<_>>().join(", "))
}

/// Adds the built-in jobs to `jobs`, except those whose output one of them has. The `members_*` jobs are added only
/// if a job reads their output or `required_tables` has it.
pub fn add_jobs(jobs: &mut Vec<Definition>, dimensions: &[Dimension], required_tables: &[&str]) -> Result<()> {
    if let Some(job) = jobs.iter().find(|job| is_working_table(&job.output)) {
        bail!("{}: {} is a working table of the built-in jobs; choose another name", job.file, job.output);
    }
    for &(name, template, periods) in TEMPLATES {
        for period in if periods.is_empty() { &[""] } else { periods } {
            let name = name.replace("{period}", period);
            if jobs.iter().all(|job| job.output != name) {
                jobs.push(Definition::parse_built_in(&name, &fill_template(template, period, dimensions))?);
            }
        }
    }
    // Each reads the one before it.
    for (name, _) in members::TABLES.into_iter().rev() {
        let is_read = jobs.iter().flat_map(|job| &job.inputs).any(|input| input.table == name);
        if (is_read || required_tables.contains(&name)) && jobs.iter().all(|job| job.output != name) {
            jobs.extend(members::find_job(name)?);
        }
    }
    Ok(())
}

/// The built-in job that wrote the table `name` in a store of format 1.
pub fn find_format_1_job(name: &str) -> Result<Option<Definition>> {
    match name.strip_prefix("usage_") {
        Some(period) => {
            let sql = include_str!("../sql/usage_format_1.sql").replace("{period}", period);
            Definition::parse_built_in(name, &sql).map(Some)
        }
        None => members::find_job(name),
    }
}
