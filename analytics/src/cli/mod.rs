//! The commands. Wiring only.

mod daemon;
mod dry_run;
mod import;
mod integrity;
mod options;
mod static_table;
mod store_owner;
mod subscribers;
mod user;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tapline_analytics_ingest::records;
use tapline_analytics_ingest::streams::{Stream, StreamFileReader, StreamWriter};
use tapline_analytics_jobs::cluster;
use tapline_analytics_jobs::engine::Engine;
use tapline_analytics_jobs::sql_limits::STACK_BYTES;
use tapline_analytics_jobs::{self as jobs, Status};
use tapline_analytics_server as server;
use tapline_analytics_server::audit::AuditEntry;
use tapline_analytics_sinks::Target;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::output;
use tapline_analytics_store::time;
use tapline_analytics_store::{Damage, Location, Store};
use tapline_program::settings::Policy;

use self::daemon::Daemon;
use self::import::import_files;
use self::options::{Command, Options, PipelineOptions};
use crate::pipeline::{Pipeline, Settings};
use crate::retention::Retention;

/// Marks an error as the user's, for the exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("cannot start")]
struct UsageError;

/// A shared `listen` is meant for the dashboard, and must not move the cluster's unauthenticated ports.
const SETTINGS_POLICY: Policy = Policy { isolated_commands: &["scheduler", "executor"], section_aliases: &[] };

pub fn main() -> ExitCode {
    // Plans are traversed recursively, and the main thread's stack is too small for the deepest.
    let thread = std::thread::Builder::new().name("main".into()).stack_size(STACK_BYTES).spawn(run_program);
    thread.expect("cannot start a thread").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run_async<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.expect("cannot start the async runtime");
    let output = runtime.block_on(future);
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    output
}

fn run_program() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == server::SQL_WORKER_ARGUMENT) {
        return run_async(server::run_sql_worker());
    }
    let options: Options = tapline_program::initialize(&SETTINGS_POLICY);
    let result = match &options.command {
        Command::Manual(args) => args.run::<Options>().map(|()| true),
        Command::Completions(args) => args.run::<Options>().map(|()| true),
        Command::Demo { .. } | Command::Collect { .. } => run_async(execute(options)),
        _ => store_owner::adopt_store_owner(&options.store.store).and_then(|()| run_async(execute(options))),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(usage_error) = error.downcast_ref::<clap::Error>() {
                usage_error.exit();
            }
            tapline_program::logging::print_to_stderr(format!("error: {}", format_error(&error)));
            ExitCode::from(if error.is::<UsageError>() && !error.is::<Damage>() { 2 } else { 1 })
        }
    }
}

/// Returns false if something failed that has been reported.
async fn execute(Options { command, store: mut options }: Options) -> Result<bool> {
    if let Command::Collect { streams, kafka, web, variables } = command {
        return Daemon::new(web, None).await?.collect(&streams, &variables.to_variables(), &kafka).await.map(|()| true);
    }
    if let Command::Import { files, stream: Some(stream), dry_run: true, format, pipeline, .. } = &command {
        return dry_run::preview_files(stream, &pipeline.variables.to_variables(), files, *format);
    }
    // Synthetic records never go into a real store.
    let temporary_directory = matches!(command, Command::Demo { .. }).then(tempfile::tempdir).transpose()?;
    if let Some(temporary_directory) = &temporary_directory {
        (options.store, options.cluster) = (temporary_directory.path().display().to_string(), None);
    }
    let creates_store = !matches!(
        command,
        Command::Query { .. }
            | Command::Jobs { .. }
            | Command::Serve { .. }
            | Command::User { .. }
            | Command::Verify
            | Command::Repair
            | Command::Lookup(_)
            | Command::Export { .. }
            | Command::Erase(_)
    );
    let describe_missing_store =
        || format!("there is no store at {}: name one with --store, or fill one with `import` or `run`", options.store);
    ensure!(
        creates_store || options.store.contains("://") || Path::new(&options.store).exists(),
        describe_missing_store()
    );
    let location = Location::parse(&options.store, creates_store)
        .with_context(|| format!("cannot open the store {}", options.store))?;
    let store = Store::open(location, options.memory as usize)?;
    // These two must work while `records` cannot be opened.
    if !creates_store && !matches!(command, Command::Verify | Command::Repair) {
        let exists = store.get_table(records::TABLE).await?.is_some();
        ensure!(exists, describe_missing_store());
    }
    let engine = Engine { store: store.clone(), cluster: options.cluster.clone() };
    let open_stdout = || io::BufWriter::new(io::stdout());
    match command {
        Command::Demo { web } => {
            let daemon = Daemon::new(web, Some(&store)).await?;
            let settings = Settings { keep_replaced: time::MINUTE, ..Settings::default() };
            daemon.demo(Pipeline::prepare(engine, records::open_writer(&store).await?, settings).await?).await?;
        }
        Command::Run { streams, kafka, web, pipeline } => {
            let daemon = Daemon::new(web, Some(&store)).await?;
            let stream_writers = open_stream_writers(&store, streams.as_deref(), &pipeline).await?;
            let pipeline = prepare_pipeline(engine, pipeline).await?;

            daemon.run(pipeline, stream_writers, &kafka).await?;
        }
        Command::Serve { web } => Daemon::new(web, Some(&store)).await?.serve_read_only().await?,
        Command::Collect { .. } | Command::Manual(_) | Command::Completions(_) => unreachable!("it needs no store"),
        Command::Import { mut files, stream, static_table, pipeline, .. } => {
            static_table::import_static_table(&store, static_table, &mut files, pipeline.timezone.as_deref()).await?;
            let mut stream_writers = open_stream_writers(&store, stream.as_deref(), &pipeline).await?;
            ensure!(
                stream_writers.len() <= 1,
                anyhow::anyhow!("name one .toml file with --stream").context(UsageError)
            );
            let pipeline = prepare_pipeline(engine, pipeline).await?;
            let results = match stream_writers.pop() {
                Some(stream_writer) => {
                    import_files(
                        &stream_writer.table_writer,
                        Arc::new(StreamFileReader(stream_writer.stream)),
                        files.clone(),
                    )
                    .await?
                }
                None => import_files(&pipeline.records, Arc::new(records::RecordFileReader), files.clone()).await?,
            };
            for (path, result) in files.iter().zip(&results) {
                match result {
                    Ok(summary) => tracing::info!("{}: {summary}", path.display()),
                    Err(error) => tracing::error!("cannot import {}: {}", path.display(), format_error(error)),
                }
            }
            return Ok(pipeline.run_once().await?
                && results.iter().all(|result| result.as_ref().is_ok_and(|summary| summary.unreadable == 0)));
        }
        Command::Query { format, sql } => {
            // A store that is read-only or full stays readable.
            if let Err(error) = AuditEntry::for_command("sql", None, sql.clone()).append(&store).await {
                tracing::warn!("cannot audit the query: {}", format_error(&error));
            }
            output::write_stream(open_stdout(), format, engine.query(&sql).await?.execute_stream().await?).await?;
        }
        Command::Jobs { format } => {
            output::write_batch(open_stdout(), format, &Status::to_record_batch(&jobs::get_status(&store).await?)?)?;
        }
        Command::User { command } => user::run_user_command(&store, command).await?,
        Command::Lookup(options) => subscribers::run_lookup(&store, options).await?,
        Command::Export { subscriber } => subscribers::run_export(&store, &subscriber).await?,
        Command::Erase(options) => subscribers::run_erase(&store, options).await?,
        Command::Verify => return integrity::verify_store(&store).await,
        Command::Repair => return integrity::repair_store(&store).await,
        Command::Scheduler { listen, advertise } => {
            cluster::run_scheduler(&store, listen, get_advertised_host(listen, advertise)?).await?
        }
        Command::Executor { listen, advertise } => {
            let scheduler = options.cluster.context("name the scheduler with --cluster").context(UsageError)?;
            cluster::run_executor(&store, &scheduler, listen, get_advertised_host(listen, advertise)?, options.memory)
                .await?;
        }
    }
    Ok(true)
}

fn get_advertised_host(listen: SocketAddr, advertise: Option<String>) -> Result<String> {
    let listen_address = (!listen.ip().is_unspecified()).then(|| listen.ip().to_string());
    advertise.or(listen_address).context("name this host for the other processes with --advertise").context(UsageError)
}

async fn open_stream_writers(
    store: &Store,
    streams: Option<&Path>,
    options: &PipelineOptions,
) -> Result<Vec<StreamWriter>> {
    let mut stream_writers = Vec::new();
    for stream in streams
        .map_or(Ok(Vec::new()), |path| Stream::load(path, &options.variables.to_variables()))
        .context(UsageError)?
    {
        stream_writers.push(StreamWriter::open(store, stream).await.context(UsageError)?);
    }
    Ok(stream_writers)
}

fn parse_sinks(sinks: &[String]) -> Result<Vec<Target>> {
    sinks.iter().filter(|sink| !sink.is_empty()).map(|sink| sink.parse()).collect::<Result<_>>().context(UsageError)
}

async fn prepare_pipeline(engine: Engine, options: PipelineOptions) -> Result<Pipeline> {
    let PipelineOptions { jobs, timezone, dimension, retain, sink, keep_replaced, variables } = options;
    let sinks = parse_sinks(&sink)?;
    let declared = dimension.iter().filter(|text| !text.trim().eq_ignore_ascii_case("none")).map(|text| text.parse());
    let dimensions = (!dimension.is_empty()).then(|| declared.collect()).transpose().context(UsageError)?;
    let jobs = jobs::Settings { directory: jobs, variables: variables.to_variables(), timezone, dimensions };
    let settings = Settings { jobs, retention: Retention::new(retain), keep_replaced, sinks };
    let records = records::open_writer(&engine.store).await?;
    Pipeline::prepare(engine, records, settings).await.context(UsageError)
}
