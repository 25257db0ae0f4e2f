//! Executing the API's reports within a memory budget that jobs cannot take.
//!
//! The budget is divided into equal slots, and a request queues for one. A report that outgrows its slot runs again
//! alone, with the whole budget and a plan that can spill to disk. So no report fails because of what else is running.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::response::Response;
use bytesize::ByteSize;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, Expr, SessionContext};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use tapline_analytics_jobs::engine::{SumOverflow, check_sums};
use tapline_analytics_jobs::functions;
use tapline_analytics_store::output::{Format, RowWriter};
use tapline_analytics_store::time::TimeRange;
use tapline_analytics_store::{Snapshot, Store, Table};
use tokio::sync::Semaphore;

use super::combiner::{Measure, combine_rows, is_combinable};
use crate::response::{ApiError, ResponseFormat};

const MIN_SLOT_BYTES: usize = 48 << 20;
const MAX_SLOTS: usize = 4;
const ROWS_PER_PARTITION: u64 = 250_000;
/// A spilling sort merges whole batches, so smaller batches lower the memory that it needs.
const SPILLING_BATCH_ROWS: usize = 1024;

/// The rows of one table in a time range.
#[derive(Clone)]
pub(super) struct Input {
    pub table: Arc<Table>,
    pub snapshot: Arc<Snapshot>,
    pub time_range: TimeRange,
    /// If any, SQL expressions that replace the table's columns.
    pub projection: Vec<String>,
}

impl Input {
    pub fn count_rows(&self) -> u64 {
        self.snapshot.files_in(self.time_range).map(|file| file.rows).sum()
    }

    fn read_rows(&self, session: &SessionContext) -> Result<DataFrame> {
        let Self { table, snapshot, time_range, projection } = self;
        let rows = table.scan(&snapshot.layout, snapshot.files_in(*time_range))?.read_range(session, *time_range)?;
        if projection.is_empty() {
            return Ok(rows);
        }
        Ok(rows.select_exprs(&Vec::from_iter(projection.iter().map(String::as_str)))?)
    }
}

/// A request's values go into `predicate` as literals, and never into `sql`.
pub(super) struct Report {
    /// At least one. Their rows that match `predicate` are the table `input`.
    pub inputs: Vec<Input>,
    pub predicate: Expr,
    pub sql: String,
    pub limit: Option<usize>,
}

impl Report {
    /// Returns the plan without the limit. `measures` are as in [`ReportExecutor::execute_report`].
    async fn build_plan(&self, session: &SessionContext, measures: &[Measure]) -> Result<DataFrame> {
        let mut inputs = self.inputs.iter().map(|input| input.read_rows(session));
        let first = inputs.next().context("a report has no input")??;
        let rows = inputs.try_fold(first, |rows, next| anyhow::Ok(rows.union_by_name(next?)?))?;
        let mut rows = rows.filter(self.predicate.clone())?;
        if is_combinable(rows.schema().as_arrow(), measures) {
            rows = combine_rows(session, rows, measures).await?;
        }
        session.register_table("input", rows.into_view())?;
        Ok(check_sums(session.sql(&self.sql).await?, SumOverflow::Saturate)?)
    }
}

pub(super) struct ReportExecutor {
    pub store: Arc<Store>,
    budget_bytes: usize,
    slot_count: usize,
    slots: Semaphore,
}

impl ReportExecutor {
    pub fn new(store: Arc<Store>) -> Self {
        let budget_bytes = store.resources.query_bytes / 2;
        let slot_count = (budget_bytes / MIN_SLOT_BYTES).clamp(1, MAX_SLOTS);
        Self { store, budget_bytes, slot_count, slots: Semaphore::new(slot_count) }
    }

    pub async fn open_input(&self, table_name: &str, time_range: TimeRange) -> Result<Input, ApiError> {
        let table = self.store.get_table(table_name).await?;
        let table =
            table.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no table {table_name}")))?;
        Ok(Input { snapshot: table.get_cached_snapshot().await?, table, time_range, projection: Vec::new() })
    }

    pub async fn build_response(&self, report: Report, format: ResponseFormat) -> Result<Response, ApiError> {
        Ok(format.build_response(self.execute_report(report, &[], format.to_output_format()).await?))
    }

    /// Returns the report's rows, for a handler that processes them further.
    pub async fn fetch_rows<T: DeserializeOwned>(&self, report: Report) -> Result<Vec<T>, ApiError> {
        parse_rows(&self.execute_report(report, &[], Format::Json).await?)
    }

    /// Unless `measures` is empty, the report's SQL groups by `value`, and reads no other column than through them.
    pub async fn execute_report(
        &self,
        report: Report,
        measures: &[Measure],
        format: Format,
    ) -> Result<Vec<u8>, ApiError> {
        let input_row_count: u64 = report.inputs.iter().map(Input::count_rows).sum();
        let slot = self.slots.acquire().await?;
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let partition_count = (input_row_count / ROWS_PER_PARTITION).clamp(1, core_count as u64) as usize;
        let session = self.create_session(partition_count, self.budget_bytes / self.slot_count)?;
        let result = async {
            encode_rows(report.build_plan(&session, measures).await?.limit(0, report.limit)?, None, format).await
        };
        match result.await {
            Err(error) if is_out_of_memory(&error) => drop(slot),
            result => return Ok(result?),
        }

        let _all_slots = self.slots.acquire_many(self.slot_count as u32).await?;
        let session = self.create_session(1, self.budget_bytes)?;
        session
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .set("datafusion.execution.batch_size", &SPILLING_BATCH_ROWS.to_string())?;
        // A sort with a limit in the plan becomes a top-k heap, which cannot spill. Nor can the combiner.
        match encode_rows(report.build_plan(&session, &[]).await?, report.limit, format).await {
            Err(error) if is_out_of_memory(&error) => Err(ApiError::limit_exceeded(format!(
                "the report needs more than {} of memory, its share of --memory",
                ByteSize(self.budget_bytes as u64)
            ))),
            result => Ok(result?),
        }
    }

    fn create_session(&self, partition_count: usize, memory_bytes: usize) -> Result<SessionContext> {
        let resources = &self.store.resources;
        let runtime = RuntimeEnvBuilder::from_runtime_env(&resources.runtime)
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
            .build_arc()?;
        let state = SessionStateBuilder::new_from_existing(resources.create_session(partition_count).state());
        let session = SessionContext::new_with_state(state.with_runtime_env(runtime).build());
        functions::register(&session);
        Ok(session)
    }
}

pub(super) fn parse_rows<T: DeserializeOwned>(json_lines: &[u8]) -> Result<Vec<T>, ApiError> {
    Ok(serde_json::Deserializer::from_slice(json_lines).into_iter().collect::<Result<_, _>>()?)
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref().map(DataFusionError::find_root), Some(DataFusionError::ResourcesExhausted(_)))
}

async fn encode_rows(rows: DataFrame, limit: Option<usize>, format: Format) -> Result<Vec<u8>> {
    let (mut batches, mut body) = (rows.execute_stream().await?, Vec::new());
    let mut writer = RowWriter::new(&mut body, format, &batches.schema());
    let mut remaining_rows = limit.unwrap_or(usize::MAX);
    while remaining_rows > 0
        && let Some(batch) = batches.try_next().await?
    {
        let row_count = batch.num_rows().min(remaining_rows);
        writer.write_batch(&batch.slice(0, row_count))?;
        remaining_rows -= row_count;
    }
    writer.finish()?;
    Ok(body)
}
