//! Gives a store's `records` the file list of a year at ten billion records a day, for benchmarks of opening it.
//!
//! The 365 days before the store's first are listed, and their files do not exist. Only the later rows can be read.

use anyhow::{Context, Result};
use clap::Parser;
use tapline_analytics_store::time::{DAY, TimeRange, date_time, floor};
use tapline_analytics_store::{DataFile, Location, Store, Transaction};

const RECORDS_PER_DAY: u64 = 10_000_000_000;
const BYTES_PER_RECORD: u64 = 30;

#[derive(Parser)]
struct Options {
    /// A store that has some records
    store: String,
    /// The number of files of each day
    file_count: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { store, file_count } = Options::parse();
    let store = Store::open(Location::parse(&store, false)?, 2 << 30)?;
    let table = store.get_table("records").await?.context("the store has no records")?;
    let files = table.list_data_files(&*table.load_snapshot().await?, TimeRange::ALL).await?;
    let template = files.first().context("the store has no records")?;
    let (rows, duration) = (RECORDS_PER_DAY / file_count, DAY / file_count as i64);
    for day in (1..=365).rev().map(|age| floor(template.time_range.start, DAY) - age * DAY) {
        let describe_file = |index: i64| {
            let (mut file, start) = (template.clone(), day + index * duration);
            file.path = format!("{}-{:032x}.parquet", date_time(start).format("%F/%H%M"), fastrand::u128(..));
            file.time_range = TimeRange::new(start, start + duration);
            (file.rows, file.bytes) = (rows, rows * BYTES_PER_RECORD);
            file
        };
        let add: Vec<DataFile> = (0..file_count as i64).map(describe_file).collect();
        table.commit(|_| Ok(Transaction { add: add.clone(), ..Transaction::default() })).await?;
        table.compact().await?;
    }
    table.write_checkpoint().await
}
