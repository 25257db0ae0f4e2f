//! The `verify` and `repair` commands. Each returns false if damage remains.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use tapline_analytics_jobs as jobs;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::rfc3339;
use tapline_analytics_store::{Damage, Store};

async fn list_tables(store: &Store) -> Result<Vec<String>> {
    let names = store.list_tables().await?;
    ensure!(!names.is_empty(), "there is no store at {}", store.location.url);
    Ok(names)
}

fn print_damage(table: &str, damage: &[Damage]) -> io::Result<()> {
    damage
        .iter()
        .try_for_each(|Damage { path, reason }| writeln!(io::stdout(), "{table}: /{path}: {}", reason.escape_debug()))
}

pub async fn verify_store(store: &Store) -> Result<bool> {
    let mut is_intact = true;
    for name in list_tables(store).await? {
        match store.verify_table(&name).await {
            Ok(damage) if damage.is_empty() => writeln!(io::stdout(), "{name}: intact")?,
            Ok(damage) => {
                print_damage(&name, &damage)?;
                tracing::error!("the table {name} is damaged: stop its writers and run `tapline-analytics repair`");
                is_intact = false;
            }
            Err(error) => {
                tracing::error!("cannot verify the table {name}: {}", format_error(&error));
                is_intact = false;
            }
        }
    }
    Ok(is_intact)
}

pub async fn repair_store(store: &Store) -> Result<bool> {
    let mut is_repaired = true;
    for name in list_tables(store).await? {
        if let Err(error) = repair_table(store, &name).await {
            tracing::error!("cannot repair the table {name}: {}", format_error(&error));
            is_repaired = false;
        }
    }
    Ok(is_repaired)
}

async fn repair_table(store: &Store, name: &str) -> Result<()> {
    let report = store.repair_table(name).await?;
    if let Some(table) = store.get_table(name).await? {
        jobs::invalidate_windows(&table, &report.lost.iter().chain(report.suspect.iter()).collect()).await?;
    }
    print_damage(name, &report.damage)?;
    for lost in report.lost.iter() {
        writeln!(io::stdout(), "{name}: rows are lost from {} to {}", rfc3339(lost.start), rfc3339(lost.end - 1))?;
    }
    Ok(writeln!(io::stdout(), "{name}: {}", if report.damage.is_empty() { "intact" } else { "repaired" })?)
}
