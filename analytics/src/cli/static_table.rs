//! `import --table`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tapline_analytics_ingest::archive::visit_members;
use tapline_analytics_ingest::static_table::{MAX_FILE_BYTES, StaticRows};
use tapline_analytics_store::{Store, calendar};

use super::UsageError;
use super::subscribers::get_zone;

#[derive(Args)]
pub struct StaticTableOptions {
    /// Replace this static table, which jobs can join whole, with the rows of one CSV file
    #[arg(long, value_name = "NAME", conflicts_with = "stream")]
    pub table: Option<String>,
    /// Keep these columns of --table as text, though they look like numbers or dates
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', requires = "table")]
    pub text_columns: Vec<String>,
}

fn read_content(path: &Path) -> Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut members = Vec::new();
    visit_members(input, "", MAX_FILE_BYTES, &mut |_, member| {
        let mut content = Vec::new();
        member.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        ensure!(members.is_empty(), "it holds more than one file");
        members.push(content);
        Ok(())
    })?;
    Ok(members.pop().unwrap_or_default())
}

/// If `options` name a table, loads it from the only one of `files` and removes that.
pub async fn import_static_table(
    store: &Store,
    options: StaticTableOptions,
    files: &mut Vec<PathBuf>,
    zone: Option<&str>,
) -> Result<()> {
    let Some(name) = options.table.map(|name| name.to_ascii_lowercase()) else { return Ok(()) };
    ensure!(files.len() == 1, anyhow!("name one file with --table").context(UsageError));
    // The built-in tables are made first, so that none of their names can be taken.
    tapline_analytics_ingest::records::open_writer(store).await?;
    let (path, zone) = (files.remove(0), calendar::parse_zone(&get_zone(store, zone).await?).context(UsageError)?);
    let rows = read_content(&path).and_then(|content| StaticRows::parse(&content, &options.text_columns, &zone));
    let rows = rows.with_context(|| format!("cannot import {}", path.display()))?;
    let outcome = if rows.replace_table(store, &name).await? { "now has" } else { "already has" };
    tracing::info!("{}: the table {name} {outcome} its {} rows", path.display(), rows.row_count());
    Ok(())
}
