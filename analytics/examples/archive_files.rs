//! Imports a probe's files and merges the result as `import` does, without running jobs, for benchmarks of the archive.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use tapline_analytics_ingest::files::Importer;
use tapline_analytics_ingest::records::{RecordFileReader, open_writer};
use tapline_analytics_ingest::session_history;
use tapline_analytics_store::{Location, Store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    files: Vec<PathBuf>,
    #[arg(long)]
    store: String,
}

fn main() -> Result<()> {
    let (options, runtime) = (Options::parse(), tokio::runtime::Runtime::new()?);
    let store = Store::open(Location::parse(&options.store, true)?, 2 << 30)?;
    let writer = runtime.block_on(open_writer(&store))?;
    for summary in Importer::open(&writer, Arc::new(RecordFileReader), runtime.handle())?.import(&options.files)? {
        summary?;
    }
    runtime.block_on(async {
        for table in store.get_table(session_history::TABLE).await?.iter().chain([&writer.table]) {
            table.compact().await?;
            table.vacuum(0).await?;
            table.checkpoint().await?;
        }
        Ok(())
    })
}
