//! The child process that runs one query of `POST /api/sql`.
//!
//! It reads a [`WorkerRequest`] from standard input, since every user of the host can read a command line. It writes
//! rows to standard output and, on failure, a [`WorkerError`] to standard error. It reads no flags or settings.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tapline_analytics_jobs::engine::Engine;
use tapline_analytics_jobs::sql_limits::SqlTooComplex;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::output::write_stream;
use tapline_analytics_store::{Location, Store};

use super::audit;
use super::reports::describe_type;
use super::response::ResponseFormat;

/// A program that serves HTTP must call [`run_sql_worker`] when this is its first argument.
pub const SQL_WORKER_ARGUMENT: &str = "--internal-sql-worker";

#[derive(Deserialize, Serialize)]
pub(super) struct WorkerRequest {
    pub store_url: String,
    pub memory_bytes: u64,
    pub format: ResponseFormat,
    pub uses_arrays: bool,
    pub can_read_audit_table: bool,
    pub sql: String,
}

#[derive(Deserialize, Serialize)]
pub(super) enum WorkerError {
    InvalidQuery(String),
    AuditTable,
    OutOfMemory,
    Internal(String),
}

impl<E: Into<anyhow::Error>> From<E> for WorkerError {
    fn from(error: E) -> Self {
        let error = error.into();
        use DataFusionError::{External, IoError, ObjectStore, ParquetError, ResourcesExhausted};
        let message = format_error(&error);
        match error.downcast_ref().map(DataFusionError::find_root) {
            Some(ResourcesExhausted(_)) => Self::OutOfMemory,
            Some(External(cause)) if cause.is::<regex::Error>() => Self::InvalidQuery(message),
            Some(External(_) | IoError(_) | ObjectStore(_) | ParquetError(_)) => Self::Internal(message),
            None if !error.is::<SqlTooComplex>() => Self::Internal(message),
            _ => Self::InvalidQuery(message),
        }
    }
}

pub async fn run_sql_worker() -> ExitCode {
    let Err(error) = execute_request().await else { return ExitCode::SUCCESS };
    let _ = serde_json::to_writer(io::stderr(), &error);
    ExitCode::FAILURE
}

async fn execute_request() -> Result<(), WorkerError> {
    let request: WorkerRequest = serde_json::from_reader(io::stdin())?;
    let store = Store::open(Location::parse(&request.store_url, false)?, request.memory_bytes as usize)?;
    let rows = match (Engine { store, cluster: None }).query(&request.sql).await {
        Err(_) if is_write_statement(&request.sql) => {
            return Err(WorkerError::InvalidQuery("SQL is read-only: use SELECT, SHOW, DESCRIBE or EXPLAIN".into()));
        }
        result => result?,
    };
    if !request.can_read_audit_table && reads_audit_table(rows.logical_plan())? {
        return Err(WorkerError::AuditTable);
    }
    let (output, batches) = (BufWriter::new(io::stdout()), rows.execute_stream().await?);
    if request.uses_arrays {
        return Ok(write_arrays(output, batches).await?);
    }
    Ok(write_stream(output, request.format.to_output_format(), batches).await?)
}

/// Only selects the error message: the engine is what refuses a write.
fn is_write_statement(sql: &str) -> bool {
    use Keyword::*;
    let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    let mut keywords =
        tokens.iter().filter_map(|token| if let Token::Word(word) = token { Some(word.keyword) } else { None });
    keywords.find(|keyword| !matches!(keyword, EXPLAIN | ANALYZE | VERBOSE)).is_some_and(|keyword| {
        matches!(
            keyword,
            INSERT | UPDATE | DELETE | MERGE | TRUNCATE | CREATE | ALTER | DROP | COPY | SET | RESET | GRANT
        )
    })
}

fn reads_audit_table(plan: &LogicalPlan) -> Result<bool> {
    let recursion = plan.apply_with_subqueries(|node| {
        let is_match = matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == audit::TABLE);
        Ok(if is_match { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(recursion == TreeNodeRecursion::Stop)
}

/// Writes `{"columns": [{"name": …, "kind": …}, …], "rows": [[…], …]}`.
async fn write_arrays(mut output: impl Write, mut batches: SendableRecordBatchStream) -> Result<()> {
    let (schema, options) = (batches.schema(), EncoderOptions::default().with_explicit_nulls(true));
    let columns =
        schema.fields().iter().map(|field| json!({"name": field.name(), "kind": describe_type(field.data_type())}));
    write!(output, r#"{{"columns":{},"rows":["#, serde_json::Value::from_iter(columns))?;
    let mut row_separator = "";
    while let Some(batch) = batches.try_next().await? {
        let columns = schema.fields().iter().zip(batch.columns());
        let mut encoders =
            columns.map(|(field, column)| make_encoder(field, column, &options)).collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let mut cells = Vec::new();
            for encoder in &mut encoders {
                if encoder.is_null(row) {
                    cells.extend(b"null")
                } else {
                    encoder.encode(row, &mut cells)
                }
                cells.push(b',');
            }
            cells.pop();
            write!(output, "{}[{}]", std::mem::replace(&mut row_separator, ","), str::from_utf8(&cells)?)?;
        }
    }
    output.write_all(b"]}")?;
    Ok(output.flush()?)
}
