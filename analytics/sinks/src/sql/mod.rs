//! MySQL, MariaDB and PostgreSQL. A time range is replaced in one transaction.
//!
//! Statements are built at run time, hence `AssertSqlSafe`: every identifier in them is quoted, and every value is bound.

mod dialect;
mod schema;

use anyhow::Result;
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};
use tapline_analytics_store::time::{TimeRange, date_time};
use tapline_analytics_store::{Layout, timestamp_type};
use url::Url;

pub use self::dialect::Dialect;
use self::dialect::TIME_FORMAT;
use super::{Connection, CopyState, Deletion, Owner, with_timeout};

/// Both protocols take at most 65,535 values in a statement.
const VALUES_PER_STATEMENT: usize = 8192;

pub struct SqlConnection {
    connection: AnyConnection,
    dialect: Dialect,
    table_name: String,
    quoted_table: String,
}

impl SqlConnection {
    pub async fn connect(url: &Url, table_name: &str, dialect: Dialect) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let mut connection = AnyConnection::connect(url.as_str()).await?;
        if dialect == Dialect::Postgres {
            execute_statement(&mut connection, "SET TIME ZONE 'UTC'".into(), Vec::new()).await?;
        }
        Ok(Self {
            connection,
            dialect,
            table_name: table_name.into(),
            quoted_table: dialect.quote_identifier(table_name),
        })
    }
}

async fn execute_statement(connection: &mut AnyConnection, sql: String, values: Vec<Option<String>>) -> Result<()> {
    let query = values.into_iter().fold(sqlx::query(AssertSqlSafe(sql)).persistent(false), sqlx::query::Query::bind);
    with_timeout(query.execute(connection)).await.map(drop)
}

/// A condition that is true in `time_range`, and the values of its two placeholders, which must be the first.
fn format_range_condition(dialect: Dialect, layout: &Layout, time_range: TimeRange) -> (String, [Option<String>; 2]) {
    let time = dialect.quote_identifier(&layout.time);
    let [start, end] = [1, 2].map(|position| dialect.format_placeholder(position, &timestamp_type()));
    let bounds = [time_range.start, time_range.end].map(|time| Some(date_time(time).format(TIME_FORMAT).to_string()));
    (format!("{time} >= {start} AND {time} < {end}"), bounds)
}

async fn insert_batch(
    connection: &mut AnyConnection,
    dialect: Dialect,
    table: &str,
    batch: &RecordBatch,
) -> Result<()> {
    let fields = batch.schema_ref().fields();
    let column_list = fields.iter().map(|field| dialect.quote_identifier(field.name())).collect::<Vec<_>>().join(",");
    let mut columns = batch.columns().iter().map(|column| dialect.format_values(column)).collect::<Result<Vec<_>>>()?;
    let (mut values, mut tuples) = (Vec::new(), Vec::new());
    for row_index in 0..batch.num_rows() {
        let placeholders = fields.iter().zip(&mut columns).map(|(field, column)| {
            values.push(column[row_index].take());
            dialect.format_placeholder(values.len(), field.data_type())
        });
        tuples.push(format!("({})", placeholders.collect::<Vec<_>>().join(",")));
        if values.len() >= VALUES_PER_STATEMENT || row_index + 1 == batch.num_rows() {
            let sql = format!("INSERT INTO {table} ({column_list}) VALUES {}", std::mem::take(&mut tuples).join(","));
            execute_statement(connection, sql, std::mem::take(&mut values)).await?;
        }
    }
    Ok(())
}

#[async_trait]
impl Connection for SqlConnection {
    async fn prepare_copy(&mut self, layout: &Layout, owner: &Owner<'_>) -> Result<CopyState> {
        self.prepare_table(layout, owner).await?;
        let query = sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {} LIMIT 1", self.quoted_table)));
        let first_row = with_timeout(query.fetch_optional(&mut self.connection)).await?;
        Ok(if first_row.is_some() { CopyState::Populated } else { CopyState::Empty })
    }

    async fn replace_range(
        &mut self,
        layout: &Layout,
        time_range: TimeRange,
        mut rows: SendableRecordBatchStream,
    ) -> Result<()> {
        let (dialect, table) = (self.dialect, &self.quoted_table);
        let (in_range, bounds) = format_range_condition(dialect, layout, time_range);
        let mut transaction = with_timeout(self.connection.begin()).await?;
        if dialect == Dialect::Postgres {
            // Two instances that both act as the leader would otherwise each insert the rows. Readers are not blocked.
            execute_statement(&mut transaction, format!("LOCK TABLE {table} IN EXCLUSIVE MODE"), Vec::new()).await?;
        }
        let delete = format!("DELETE FROM {table} WHERE {in_range}");
        execute_statement(&mut transaction, delete, bounds.into()).await?;
        while let Some(batch) = rows.try_next().await? {
            insert_batch(&mut transaction, dialect, table, &batch).await?;
        }
        with_timeout(transaction.commit()).await
    }

    async fn delete_rows(&mut self, layout: &Layout, time_range: TimeRange, deletion: &Deletion<'_>) -> Result<()> {
        let (dialect, table) = (self.dialect, &self.quoted_table);
        let (in_range, bounds) = format_range_condition(dialect, layout, time_range);
        for (column, values, null_columns) in deletion.list_conditions() {
            let is_null = |column: &String| format!(" AND {} IS NULL", dialect.quote_identifier(column));
            let (column, are_null) =
                (dialect.quote_identifier(column), null_columns.iter().map(is_null).collect::<String>());
            for values in values.chunks(VALUES_PER_STATEMENT) {
                let positions = (bounds.len() + 1..).take(values.len());
                let list = positions
                    .map(|position| dialect.format_placeholder(position, &DataType::Utf8))
                    .collect::<Vec<_>>()
                    .join(",");
                let sql = format!("DELETE FROM {table} WHERE {in_range} AND {column} IN ({list}){are_null}");
                let values = bounds.iter().cloned().chain(values.iter().map(|&value| Some(value.into())));
                execute_statement(&mut self.connection, sql, values.collect()).await?;
            }
        }
        Ok(())
    }
}
