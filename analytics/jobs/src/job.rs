//! A job that has been validated against its inputs, and its query.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::prelude::{DataFrame, Expr, SessionContext, cast, ident, lit};
use tapline_analytics_store::calendar::{Calendar, parse_zone};
use tapline_analytics_store::time::{DAY, Micros, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Layout, Scan, Snapshot, Store, Table, timestamp, timestamp_type, to_storage_type};

use super::definition::{Definition, PREVIOUS};
use crate::engine::{self, Engine, SumOverflow};
use crate::fingerprint::compute_fingerprint;
use crate::functions::windows::find_window_start;
use crate::ids::{IdTable, SummaryEncoder};

/// The first and the last column of every output.
pub const WINDOW_START: &str = "window_start";
pub const PROVISIONAL: &str = "provisional";
/// An optional boolean column, which is set to true in windows whose input is known to be incomplete.
pub const LOSS: &str = "loss";

/// How often subscribers have been erased from a table. Rows that were computed before an erasure must not be stored.
pub fn get_erasure_count(snapshot: &Snapshot) -> Result<u64> {
    Ok(snapshot.get_marker("erasure")?.unwrap_or(0))
}

/// The windows that overlap `time_ranges`.
pub fn align_to_windows(calendar: &Calendar, time_ranges: &TimeRangeSet) -> TimeRangeSet {
    time_ranges.iter().map(|range| calendar.window(range.start).hull(calendar.window(range.end - 1))).collect()
}

/// A job whose SQL has been planned. Nothing has been written for it.
#[derive(Debug)]
pub struct ValidatedJob {
    pub definition: Definition,
    pub layout: Layout,
    calendar: Calendar,
    zone: String,
    previous_schema: Option<SchemaRef>,
    /// Whether the query returns a result of `summarize`.
    has_summary: bool,
}

impl ValidatedJob {
    /// `inputs` are in the definition's order.
    pub async fn new(store: &Store, definition: Definition, zone: &str, inputs: &[Layout]) -> Result<Self> {
        let calendar = Calendar::new(definition.period, parse_zone(zone)?)?;
        let session = Engine::create_local_session(store, 1);
        for (input, layout) in definition.inputs.iter().zip(inputs) {
            let mut rows =
                session.read_table(Scan::new(store.location.origin()?, layout.clone(), Vec::new()).provider(true))?;
            if definition.is_batched && !crate::input::is_static_table(store, &input.table).await? {
                rows = add_window_start(rows, layout, &definition, zone)?;
            }
            session.register_table(&input.alias, rows.into_view())?;
        }
        let mut previous_schema = None;
        if let Some(columns) = &definition.previous {
            session.sql(&format!("CREATE TABLE {PREVIOUS} ({columns})")).await.context("in `previous`")?;
            previous_schema = Some(session.table_provider(PREVIOUS).await?.schema());
        }
        let rows = plan_query(&session, &definition, calendar.window(0), None).await?;
        // Optimising is the slow part of planning. It finds errors and final types, which built-in SQL does not need.
        let planned_schema = if definition.is_built_in {
            rows.schema().inner().clone()
        } else {
            rows.clone().create_physical_plan().await?.schema()
        };
        let encoded_schema = SummaryEncoder::get_encoded_schema(&planned_schema).filter(|_| definition.is_built_in);
        let to_stored_field = |field: &Arc<Field>| {
            let name = field.name();
            let data_type = to_storage_type(field.data_type()).with_context(|| format!("in the column {name}"))?;
            let is_plain = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
            ensure!(is_plain, "give the column `{name}` a plain name with AS");
            Ok(Field::new(name, data_type, true))
        };
        let fields = encoded_schema.as_ref().unwrap_or(&planned_schema).fields();
        let schema = Schema::new(fields.iter().map(to_stored_field).collect::<Result<Vec<_>>>()?);
        for name in previous_schema.iter().flat_map(|previous| previous.fields()).map(|field| field.name()) {
            ensure!(schema.index_of(name).is_ok(), "`previous` has {name}, which the job does not output");
        }
        let address_columns = engine::address::list_address_columns(rows.logical_plan());
        let layout = Layout::new(&schema, WINDOW_START, None)?
            .with_address_columns(address_columns)
            .indexed_by(&definition.index)?;
        Ok(Self {
            definition,
            layout,
            calendar,
            zone: zone.into(),
            previous_schema,
            has_summary: encoded_schema.is_some(),
        })
    }
}

/// Sets `window_start` to the job's window of each row of an input that has `layout`.
pub fn add_window_start(rows: DataFrame, layout: &Layout, definition: &Definition, zone: &str) -> Result<DataFrame> {
    Ok(rows.with_column(WINDOW_START, find_window_start(ident(&layout.time), definition.period, zone))?)
}

/// Whether the window that starts at `window_start` is still open.
pub fn is_open(window_start: Expr, closed_until: Option<Micros>) -> Expr {
    window_start.gt_eq(lit(timestamp(closed_until.unwrap_or(Micros::MIN))))
}

/// The job's SQL over the tables of `session`, with the columns that every output has. A batched job ignores `window`.
pub async fn plan_query(
    session: &SessionContext,
    definition: &Definition,
    window: TimeRange,
    closed_until: Option<Micros>,
) -> Result<DataFrame> {
    // One absurd record must not stop the usage statistics, so the built-in jobs saturate and set `loss`.
    let overflow = if definition.is_built_in { SumOverflow::Saturate } else { SumOverflow::Fail };
    let mut rows = engine::plan(session, &definition.sql).await?;
    let window_start = if definition.is_batched {
        let has_parameters = !rows.logical_plan().get_parameter_names()?.is_empty();
        ensure!(
            rows.schema().has_column_with_unqualified_name(WINDOW_START) && !has_parameters,
            "with `batch`, the query selects and groups by the column {WINDOW_START}, and has no $ parameters"
        );
        ident(WINDOW_START)
    } else {
        let bounds = vec![(WINDOW_START, timestamp(window.start)), ("window_end", timestamp(window.end))];
        rows = rows.with_param_values(bounds)?;
        lit(timestamp(window.start))
    };
    let window_start = cast(window_start, timestamp_type());
    let rows = engine::check_sums(rows, overflow)?;

    let counters = rows.schema().fields().iter().filter(|field| *field.data_type() == DataType::Int64);
    let is_saturated = counters.map(|field| ident(field.name()).eq(lit(i64::MAX)).is_true()).reduce(Expr::or);
    let mut columns = vec![window_start.clone().alias(WINDOW_START)];
    for column in rows.schema().columns() {
        match (column.name.as_str(), &is_saturated) {
            (WINDOW_START | PROVISIONAL, _) => {}
            (LOSS, Some(is_saturated)) if definition.is_built_in => {
                columns.push(Expr::Column(column).or(is_saturated.clone()).alias(LOSS));
            }
            _ => columns.push(Expr::Column(column)),
        }
    }
    columns.push(is_open(window_start, closed_until).alias(PROVISIONAL));
    Ok(rows.select(columns)?)
}

#[derive(Debug)]
pub struct Job {
    pub definition: Definition,
    pub calendar: Calendar,
    pub output: Arc<Table>,
    /// In the definition's order.
    pub inputs: Vec<Arc<Table>>,
    /// The jobs that write some of `inputs`.
    pub(super) producers: Vec<Arc<Job>>,
    pub fingerprint: String,
    /// The columns that the SQL returns. The table may have more, from an earlier definition.
    pub layout: Layout,
    pub(super) zone: String,
    /// The ids in the output's bitmaps, if this job assigns them.
    pub(super) ids: Option<IdTable>,
    pub(super) is_restoring: AtomicBool,
    pub(super) previous_schema: Option<SchemaRef>,
}

/// A snapshot of each of a job's tables.
pub struct View {
    pub output: Arc<Snapshot>,
    pub inputs: Vec<Arc<Snapshot>>,
}

impl Job {
    /// Creates the output table if it does not exist. `upstream` has the jobs that write the input tables.
    pub async fn open(store: &Store, validated: ValidatedJob, upstream: &[Arc<Self>]) -> Result<Self> {
        let ValidatedJob { definition, layout, calendar, zone, previous_schema, has_summary } = validated;
        let output = store.get_or_create_table(&definition.output, &layout).await?;
        let (mut ids, mut context) = (None, String::new());
        if has_summary {
            let table = &ids.insert(IdTable::open(store, Calendar::new(DAY, parse_zone(&zone)?)?).await?).table;
            context = format!("{} {zone}", table.get_cached_snapshot().await?.id);
        }
        let fingerprint = compute_fingerprint(store, &definition, &zone, &context).await?;
        let fingerprint = fingerprint.context("an input table was deleted")?;
        let mut inputs = Vec::new();
        for input in &definition.inputs {
            inputs.extend(store.get_table(&input.table).await?);
        }
        let is_read = |job: &&Arc<Self>| definition.inputs.iter().any(|input| input.table == job.name());
        let (producers, is_restoring) = (upstream.iter().filter(is_read).cloned().collect(), AtomicBool::new(false));
        Ok(Self {
            definition,
            calendar,
            output,
            inputs,
            producers,
            fingerprint,
            layout,
            zone,
            ids,
            is_restoring,
            previous_schema,
        })
    }

    pub fn name(&self) -> &str {
        &self.definition.output
    }

    pub fn reads_itself(&self) -> bool {
        self.previous_schema.is_some()
    }

    /// A working table has no `loss` column, and its rows are not rewritten to update `provisional`.
    pub(super) fn is_working(&self) -> bool {
        crate::is_working_table(self.name())
    }

    pub fn has_loss_column(&self) -> bool {
        self.layout.schema().field_with_name(LOSS).is_ok_and(|field| *field.data_type() == DataType::Boolean)
    }

    pub async fn load_view(&self) -> Result<View> {
        // The output first, so that no input is older than the version that the job's progress names.
        let output = self.output.get_cached_snapshot().await?;
        let (progress, mut inputs) = (super::Progress::read(&output)?.unwrap_or_default(), Vec::new());
        for input in &self.inputs {
            let cached = input.get_cached_snapshot().await?;
            let is_outdated = progress.inputs.get(input.name()).is_some_and(|&seen| seen > cached.version);
            inputs.push(if is_outdated { input.load_snapshot().await? } else { cached });
        }
        Ok(View { output, inputs })
    }
}
