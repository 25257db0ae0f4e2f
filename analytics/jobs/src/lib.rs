//! SQL jobs over time windows.
//!
//! Every commit records the time ranges that it modified. A job marks the windows that read those ranges as stale, runs
//! them, and replaces their rows in one commit, which in turn makes windows of the downstream jobs stale.

mod built_in;
pub mod cluster;
mod definition;
mod dimension;
pub mod engine;
mod fingerprint;
pub mod functions;
mod health;
mod ids;
mod input;
mod job;
mod members;
mod merging;
pub mod peer;
mod progress;
mod restoration;
mod run_queue;
mod runner;
mod selection;
pub mod sql_limits;
mod status;
mod window;
mod working_tables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tapline_analytics_store::calendar;
use tapline_analytics_store::variables::Variables;
use tapline_analytics_store::{Layout, Snapshot, Store, Table, Transaction};

use self::definition::{Definition, StoredDefinition};
pub use self::dimension::{Dimension, list_dimensions, load_dimensions};
pub use self::health::{HealthGapDetector, ProbeMinutes};
pub use self::job::Job;
use self::job::{ValidatedJob, WINDOW_START};
use self::progress::Progress;
pub use self::progress::invalidate_windows;
pub use self::run_queue::RunQueue;
pub use self::runner::{RefreshPolicy, Runner};
pub use self::status::{Status, get_status};
pub use self::working_tables::{expire_working_tables, is_working_table};

const RECORDS_TABLE: &str = "records";
/// A marker of [`RECORDS_TABLE`].
const ZONE_MARKER: &str = "timezone";

/// For each `None`, the store keeps what it last ran with.
#[derive(Debug, Default)]
pub struct Settings {
    /// The directory of custom jobs.
    pub directory: Option<PathBuf>,
    /// For the files of `directory`.
    pub variables: Variables,
    pub timezone: Option<String>,
    /// The dimensions beyond the built-in ones.
    pub dimensions: Option<Vec<Dimension>>,
}

async fn open_records(store: &Store) -> Result<Arc<Table>> {
    store.get_table(RECORDS_TABLE).await?.with_context(|| format!("the store has no table {RECORDS_TABLE}"))
}

fn get_zone(records: &Snapshot) -> Result<String> {
    Ok(records.get_marker(ZONE_MARKER)?.unwrap_or("UTC".into()))
}

/// Validates all jobs, and only then creates their tables. Each job comes after those whose output it reads.
///
/// `required_tables` are those that other settings name, so that they must be stored although they could be views.
pub async fn prepare(store: &Store, settings: &Settings, required_tables: &[&str]) -> Result<Vec<Arc<Job>>> {
    let (stored, records) = (load_stored_definitions(store).await?, open_records(store).await?);
    let snapshot = records.get_cached_snapshot().await?;
    let (stored_zone, stored_dimensions) = (get_zone(&snapshot)?, dimension::get_custom_dimensions(&snapshot)?);
    let zone = settings.timezone.as_ref().unwrap_or(&stored_zone);
    calendar::parse_zone(zone)?;
    let custom_dimensions = settings.dimensions.as_ref().unwrap_or(&stored_dimensions);
    dimension::validate_dimensions(store, &snapshot.layout, custom_dimensions).await?;

    let mut definitions = match &settings.directory {
        Some(directory) => Definition::read_directory(directory, &settings.variables)?,
        None => {
            let parse = |(name, (file, sql)): (&String, &(String, String))| Definition::parse(file, name, sql);
            stored.iter().map(parse).collect::<Result<_>>()?
        }
    };
    let tables = store.list_tables().await?;
    let required_tables: Vec<_> = tables.iter().map(String::as_str).chain(required_tables.iter().copied()).collect();
    built_in::add_jobs(&mut definitions, &dimension::add_built_in(custom_dimensions), &required_tables)?;
    let mut validated = Vec::<ValidatedJob>::new();
    for definition in sort_topologically(definitions)? {
        if settings.directory.is_none() && definition.is_built_in {
            check_not_customised(store, &definition.output, &stored_zone).await?;
        }
        let file = definition.file.clone();
        let job = validate_job(store, definition, zone, &validated).await;
        validated.push(job.context(file)?);
    }

    let mut jobs = Vec::new();
    for job in validated {
        let job = Job::open(store, job, &jobs).await?;
        job.register(store).await.context(job.definition.file.clone())?;
        jobs.push(Arc::new(job));
    }
    for (name, (file, _)) in &stored {
        match jobs.iter().find(|job| job.name() == name) {
            Some(job) if !job.definition.is_built_in => {}
            Some(_) => tracing::warn!("--jobs no longer has {file}, so the built-in job recomputes {name}"),
            None => retire_job(store, name).await?,
        }
    }
    let build = |_: &Snapshot| {
        let mut transaction = Transaction::default();
        if *zone != stored_zone {
            transaction.set_marker(ZONE_MARKER, zone);
        }
        if *custom_dimensions != stored_dimensions {
            transaction.set_marker(dimension::MARKER, custom_dimensions);
        }
        Ok(transaction)
    };
    records.commit(build).await?;
    Ok(jobs)
}

/// The file name and the SQL of each custom job, by its output table.
async fn load_stored_definitions(store: &Store) -> Result<BTreeMap<String, (String, String)>> {
    let mut definitions = BTreeMap::new();
    for name in store.list_tables().await? {
        if let Some(table) = store.get_table(&name).await?
            && let Some(StoredDefinition::Custom { file, sql }) =
                table.get_cached_snapshot().await?.get_marker(StoredDefinition::MARKER)?
        {
            definitions.insert(name, (file, sql));
        }
    }
    Ok(definitions)
}

async fn retire_job(store: &Store, name: &str) -> Result<()> {
    let build = |_: &Snapshot| {
        let mut transaction = Transaction::default();
        transaction.set_marker(StoredDefinition::MARKER, StoredDefinition::Retired);
        Ok(transaction)
    };
    tracing::info!("--jobs no longer has the job for {name}; the table keeps its rows");
    store.get_table(name).await?.with_context(|| format!("the table {name} was deleted"))?.commit(build).await
}

/// A table of format 1 has no stored definition, so only its fingerprint shows that custom SQL computed it.
async fn check_not_customised(store: &Store, name: &str, stored_zone: &str) -> Result<()> {
    let Some(table) = store.get_table(name).await? else { return Ok(()) };
    let output = table.get_cached_snapshot().await?;
    if let (None, Some(progress)) =
        (output.get_marker::<StoredDefinition>(StoredDefinition::MARKER)?, Progress::read(&output)?)
    {
        let expected = match built_in::find_format_1_job(name)? {
            Some(definition) => fingerprint::compute_format_1_fingerprint(store, &definition, stored_zone).await?,
            None => None,
        };
        ensure!(
            expected == Some(progress.fingerprint),
            "the table {name} was not computed by the built-in SQL: name its job's directory with --jobs once, \
             or an empty directory to recompute it with the built-in SQL"
        );
    }
    Ok(())
}

/// Whether a job may write to a table: it is a job's output, or was created for one.
fn is_job_output(snapshot: &Snapshot) -> Result<bool> {
    let schema = snapshot.layout.schema();
    let has_job_columns = snapshot.layout.time == WINDOW_START && schema.index_of(job::PROVISIONAL).is_ok();
    Ok(Progress::read(snapshot)?.is_some() || (has_job_columns && snapshot.files.is_empty()))
}

async fn validate_job(
    store: &Store,
    definition: Definition,
    zone: &str,
    upstream: &[ValidatedJob],
) -> Result<ValidatedJob> {
    if let Some(table) = store.get_table(&definition.output).await? {
        let is_writable = is_job_output(&*table.get_cached_snapshot().await?)?;
        ensure!(is_writable, "the table {} is not a job's output; choose another name", definition.output);
    }
    let mut layouts = Vec::<Layout>::new();
    for name in definition.inputs.iter().map(|input| &input.table) {
        if let Some(producer) = upstream.iter().find(|job| job.definition.output == *name) {
            let is_multiple = definition.period % producer.definition.period == 0;
            ensure!(is_multiple, "its period must be a multiple of that of its input {name}");
            layouts.push(producer.layout.clone());
        } else {
            let table = store.get_table(name).await?;
            let table = table.with_context(|| format!("its input {name} is no table and no job's output"))?;
            layouts.push(table.get_cached_snapshot().await?.layout.clone());
        }
    }
    ValidatedJob::new(store, definition, zone, &layouts).await
}

/// Orders by priority where dependencies allow it. A job inherits the priority of the jobs that read its output.
fn sort_topologically(mut unsorted: Vec<Definition>) -> Result<Vec<Definition>> {
    let mut files = BTreeMap::new();
    for job in &unsorted {
        if let Some(other) = files.insert(job.output.clone(), job.file.clone()) {
            bail!("{other} and {} both write the table {}", job.file, job.output);
        }
    }
    unsorted.sort_by_key(|job| std::cmp::Reverse(job.priority));
    let mut sorted = Vec::<Definition>::new();
    while !unsorted.is_empty() {
        let find_dependency = |index: usize| {
            let mut inputs = unsorted[index].inputs.iter();
            inputs.find_map(|input| unsorted.iter().position(|other| other.output == input.table))
        };
        let (mut next, mut visited) = (0, BTreeSet::new());
        while let Some(dependency) = find_dependency(next) {
            if !visited.insert(next) {
                let cycle =
                    std::iter::successors(Some(dependency), |&job| find_dependency(job).filter(|_| job != next));
                let files = cycle.map(|job| unsorted[job].file.as_str()).collect::<Vec<_>>().join(", ");
                bail!("these jobs form a cycle: {files}; to read its own last window, a job sets `previous`");
            }
            next = dependency;
        }
        sorted.push(unsorted.remove(next));
    }
    for index in (0..sorted.len()).rev() {
        let readers = sorted.iter().filter(|job| job.inputs.iter().any(|input| input.table == sorted[index].output));
        sorted[index].priority = readers.map(|job| job.priority).fold(sorted[index].priority, i32::max);
    }
    Ok(sorted)
}
