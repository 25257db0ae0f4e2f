//! Running read-only SQL over the store, in this process or on a cluster.

pub(crate) mod address;
mod overflow;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use tapline_analytics_store::threads::count_cores;
use tapline_analytics_store::{Scan, Store};

pub use self::overflow::{SumOverflow, check_sums};
use crate::definition::Definition;
use crate::fingerprint::list_tokens;
use crate::{cluster, functions, members};

#[derive(Clone, Debug)]
pub struct Engine {
    pub store: Arc<Store>,
    /// A scheduler's `HOST:PORT`.
    pub cluster: Option<String>,
}

impl Engine {
    /// A session with Tapline's functions and no tables.
    pub(crate) fn create_local_session(store: &Store, partition_count: usize) -> SessionContext {
        let session = store.resources.create_session(partition_count);
        functions::register(&session);
        session
    }

    /// How many rows one query of a job should read, to stay within this process's share of memory.
    pub(crate) fn get_max_query_rows(&self) -> u64 {
        self.store.resources.query_bytes as u64 / BYTES_PER_ROW
    }

    /// How many queries a job runs at once if its input can be divided among them.
    pub(crate) fn get_query_concurrency(&self) -> usize {
        if self.cluster.is_some() { MAX_QUERY_CONCURRENCY } else { (count_cores() / 4).clamp(1, MAX_QUERY_CONCURRENCY) }
    }

    /// A session for a job's query of `row_count` rows.
    pub(crate) async fn create_job_session(&self, definition: &Definition, row_count: u64) -> Result<SessionContext> {
        if let Some(scheduler) = self.cluster.as_ref().filter(|_| !has_union(&definition.sql)) {
            let partition_count = (row_count / ROWS_PER_CLUSTER_PARTITION).clamp(1, MAX_CLUSTER_PARTITIONS);
            return cluster::create_session(&self.store, scheduler, partition_count as usize).await;
        }
        // Each partition needs memory of its own, so input that may not fit gets only one.
        let partition_count = if row_count <= self.get_max_query_rows() { row_count / ROWS_PER_PARTITION } else { 1 };
        let session = Self::create_local_session(&self.store, (partition_count as usize).clamp(1, count_cores()));
        // Ranks with a heap for each window instead of a sort. Ballista cannot serialise that operator.
        session.state_ref().write().config_mut().options_mut().optimizer.enable_window_topn = definition.is_built_in;
        Ok(session)
    }

    /// Plans a query over the newest version of every table.
    pub async fn query(&self, sql: &str) -> Result<DataFrame> {
        let mut names = self.store.list_tables().await?;
        names.extend(members::TABLES.map(|(name, _)| name.to_owned()));
        names.sort();
        names.dedup();
        let session = match &self.cluster {
            Some(scheduler) => cluster::create_session(&self.store, scheduler, QUERY_CLUSTER_PARTITIONS).await?,
            None => Self::create_local_session(&self.store, count_cores()),
        };
        let views = Scan::uses_string_views(&session);
        let tables = Arc::new(Tables { store: self.store.clone(), names, views });
        session.catalog("datafusion").context("the session has no catalog")?.register_schema("public", tables)?;
        Ok(check_sums(plan(&session, sql).await?, SumOverflow::Fail)?)
    }
}

/// Partitioning fewer rows than this costs more than it gains.
const ROWS_PER_PARTITION: u64 = 2_000_000;
/// An executor gives each task a fixed share of its memory, so a cluster's partitions are smaller.
const ROWS_PER_CLUSTER_PARTITION: u64 = 500_000;
const MAX_CLUSTER_PARTITIONS: u64 = 256;
const QUERY_CLUSTER_PARTITIONS: usize = 16;
const MAX_QUERY_CONCURRENCY: usize = 4;
/// The memory that is allowed for each input row of a job. Records need about a third of it in `summarize`.
const BYTES_PER_ROW: u64 = 384;

/// Whether [`cluster`] would leave the query to this process.
fn has_union(sql: &str) -> bool {
    list_tokens(sql).iter().any(|token| token == "union")
}

/// Refuses whatever would write, change a setting or name a file.
pub async fn plan(session: &SessionContext, sql: &str) -> Result<DataFrame> {
    crate::sql_limits::check_complexity(sql)?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    Ok(address::rewrite_address_comparisons(session.sql_with_options(sql, read_only).await?)?)
}

/// Opens only the tables that a query names.
#[derive(Debug)]
struct Tables {
    store: Arc<Store>,
    names: Vec<String>,
    views: bool,
}

impl Tables {
    async fn open(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(table) = self.store.get_table(name).await? else {
            return members::create_view(&self.store, name, self.views).await;
        };
        let snapshot = table.get_cached_snapshot().await?;
        Ok(Some(table.scan(&snapshot.layout, snapshot.files.values())?.provider(self.views)))
    }
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.names.clone()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        self.open(name).await.map_err(|error| DataFusionError::External(format!("{error:#}").into()))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }
}
