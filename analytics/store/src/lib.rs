//! Time-partitioned Delta Lake tables in one directory.
//!
//! A writer first stages Parquet files, then commits a [`Transaction`] that names them. A transaction also carries
//! *markers*, such as a source's position, so that rows and the record of their ingestion are stored atomically.
//! Any number of processes may write: each version of a table can be committed only once.

pub mod calendar;
mod checksum;
mod compaction;
mod data_file;
mod delta;
mod encoder;
mod envelope;
pub mod error;
mod history;
pub mod interner;
mod layout;
mod location;
mod log;
mod maintenance;
mod manifest;
mod merge;
pub mod output;
mod pool;
mod repair;
mod scan;
mod sequential;
mod snapshot;
mod sort;
mod table;
pub mod threads;
pub mod time;
mod update;
pub mod variables;
pub mod varint;
mod verify;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use datafusion::execution::memory_pool::MemoryConsumer;
pub use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::sync::{Mutex, watch};

pub use self::checksum::FileChecksum;
use self::checksum::VerifyingStore;
pub use self::data_file::DataFile;
pub use self::layout::Layout;
pub use self::location::Location;
use self::log::Log;
pub use self::repair::{REPAIR_LOSS_SOURCE, REPAIR_MARKER, RepairReport};
pub use self::scan::{Scan, timestamp};
pub use self::snapshot::{ListingChange, MAX_CLOCK_SKEW, RETENTION_MARKER, Snapshot, Transaction};
pub use self::table::{Conflict, Table};
pub use self::verify::Damage;
pub use self::writer::{
    DataFileWriter, SLOT, StagedFiles, get_memory_size, get_null_array, timestamp_type, to_storage_type,
};

/// What all tables of a store share in this process.
#[derive(Debug)]
pub struct Resources {
    pub runtime: Arc<RuntimeEnv>,
    /// How many bytes of rows a writer buffers.
    pub batch_bytes: usize,
    /// The size up to which files are merged. A merge holds twice as much in memory.
    pub file_bytes: usize,
    /// The memory that queries share.
    pub query_bytes: usize,
    commits: watch::Sender<()>,
}

impl Resources {
    /// For memory that cannot spill. Queries use that much less while it is reserved.
    pub fn create_reservation(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&self.runtime.memory_pool)
    }

    /// A session in this process, with no tables, that spreads a query over `partitions` cores.
    pub fn create_session(&self, partitions: usize) -> SessionContext {
        let config = SessionConfig::new().with_target_partitions(partitions).with_information_schema(true);
        SessionContext::new_with_config_rt(config, self.runtime.clone())
    }
}

#[derive(Debug)]
pub struct Store {
    pub location: Location,
    pub resources: Arc<Resources>,
    tables: Mutex<BTreeMap<String, Arc<Table>>>,
}

/// Whether `name` is a valid table name here, in SQL without quotes, and in every sink.
pub fn is_table_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.len() <= 48
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

impl Store {
    /// `memory` is the budget of the whole process, in bytes. Queries that need more than their share use the disk.
    pub fn open(location: Location, memory: usize) -> Result<Arc<Self>> {
        let query_bytes = memory / 5 * 2;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool::Pool::new(query_bytes)))
            .with_max_temp_directory_size(u64::MAX)
            .build_arc()?;
        runtime.register_object_store(
            location.origin()?.as_ref(),
            Arc::new(VerifyingStore::new(location.objects.clone())),
        );
        let [batch_bytes, file_bytes] = [memory / 24, memory / 8].map(|bytes| bytes.min(256 << 20));
        let resources =
            Arc::new(Resources { runtime, batch_bytes, file_bytes, query_bytes, commits: watch::Sender::new(()) });
        Ok(Arc::new(Self { location, resources, tables: Mutex::default() }))
    }

    /// Changes whenever this process commits to any table.
    pub fn subscribe_to_commits(&self) -> watch::Receiver<()> {
        self.resources.commits.subscribe()
    }

    /// The names of the directories that may be tables.
    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let listing = self.location.objects.list_with_delimiter(Some(&self.location.root)).await?;
        let names = listing.common_prefixes.iter().filter_map(|directory| directory.filename());
        let mut names: Vec<String> = names.filter(|name| is_table_name(name)).map(Into::into).collect();
        names.sort();
        Ok(names)
    }

    pub async fn get_table(&self, name: &str) -> Result<Option<Arc<Table>>> {
        let mut tables = self.tables.lock().await;
        if !tables.contains_key(name) && is_table_name(name) {
            let log = self.create_log(name);
            if let Some(snapshot) = log.load().await.with_context(|| format!("cannot open the table {name}"))? {
                tables.insert(name.into(), Arc::new(Table::new(log, self.resources.clone(), snapshot)));
            }
        }
        Ok(tables.get(name).cloned())
    }

    /// The table `name`, which is created with `layout` if it does not exist.
    pub async fn get_or_create_table(&self, name: &str, layout: &Layout) -> Result<Arc<Table>> {
        ensure!(is_table_name(name), "{name:?} cannot name a table: use up to 48 of a-z, 0-9 and _, a letter first");
        if let Some(table) = self.get_table(name).await? {
            return Ok(table);
        }
        self.create_log(name).create(layout).await.with_context(|| format!("cannot create the table {name}"))?;
        self.get_table(name).await?.with_context(|| format!("the table {name} was deleted"))
    }

    /// The table `name`, with at least the columns of `layout`. Older rows are null in a new column, and newer rows are
    /// null in a stored column that `layout` lacks.
    pub async fn declare_table(&self, name: &str, layout: &Layout) -> Result<Arc<Table>> {
        let table = self.get_or_create_table(name, layout).await?;
        let build = |snapshot: &Snapshot| {
            let stored = &snapshot.layout;
            if let Some(column) = stored.find_retyped_column(layout) {
                bail!("the column {column} of {name} has another type in the store");
            }
            ensure!(
                stored.time == layout.time || snapshot.files.is_empty(),
                "the stored rows of {name} have their time in the column {}, not {}: keep that name",
                stored.time,
                layout.time
            );
            let merged = layout.merge_stored_columns(stored)?;
            Ok(Transaction { layout: (merged != *stored).then_some(merged), ..Transaction::default() })
        };
        table.commit(build).await?;
        Ok(table)
    }

    fn create_log(&self, name: &str) -> Log {
        Log { location: self.location.clone(), table: name.into() }
    }
}
