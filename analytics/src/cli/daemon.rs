//! The commands that run until they are stopped.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tapline_analytics_ingest::files::FileReader;
use tapline_analytics_ingest::kafka::Archiver;
use tapline_analytics_ingest::streams::collector::{Collector, Destination};
use tapline_analytics_ingest::streams::outbox::{self, Outbox};
use tapline_analytics_ingest::streams::{Stream, StreamFileReader, StreamWriter, directory, relay, tcp};
use tapline_analytics_ingest::{TableWriter, records};
use tapline_analytics_server::{self as server, AccessPolicy, ServerConfig, SqlLimits};
use tapline_analytics_store::Store;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time;
use tapline_analytics_store::variables::Variables;
use tapline_kafka::Settings;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::UsageError;
use super::options::{KafkaOptions, WebOptions};
use crate::demo;
use crate::pipeline::Pipeline;

/// How long writers may take to commit after a signal to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Daemon {
    signals: [Signal; 2],
    listener: TcpListener,
    server_config: ServerConfig,
    /// Aborted at shutdown.
    tasks: JoinSet<()>,
    /// Cancelled through `stop` at shutdown, and awaited.
    writers: JoinSet<Result<()>>,
    stop: CancellationToken,
    /// After a failed start, threads would otherwise outlive the runtime.
    _stop_on_drop: DropGuard,
}

impl Daemon {
    /// With a `store` it serves the dashboard.
    pub async fn new(options: WebOptions, store: Option<&Arc<Store>>) -> Result<Self> {
        let WebOptions { listen, access, sql_time, sql_memory } = options;
        let access_policy = AccessPolicy::new(listen.unwrap_or(server::DEFAULT_ADDRESS), access, store.cloned())
            .await
            .context(UsageError)?;
        let server_config = ServerConfig {
            access_policy,
            collectors: Vec::new(),
            store: store.cloned(),
            is_store_writer: true,
            sql_limits: SqlLimits { timeout: sql_time, memory_bytes: sql_memory },
            sinks: Vec::new(),
        };
        let signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        let ((tasks, writers), stop) = (Default::default(), CancellationToken::new());
        let _stop_on_drop = stop.clone().drop_guard();
        Ok(Self {
            signals,
            listener: server::bind_listener(listen).await?,
            server_config,
            tasks,
            writers,
            stop,
            _stop_on_drop,
        })
    }

    /// Accepts a stream's HTTP requests and TCP connections.
    fn start_collector(&mut self, stream: &Arc<Stream>, destination: Destination) -> Result<()> {
        let (collector, sending) = Collector::new(stream.clone(), destination, self.stop.clone());
        if let Some(address) = stream.listen {
            self.tasks.spawn(tcp::serve(tcp::bind(address)?, collector.clone()));
        }
        self.writers.spawn(async move {
            sending.await;
            Ok(())
        });
        self.server_config.collectors.push(collector);
        Ok(())
    }

    fn spawn_thread(&mut self, task: impl FnOnce(&Handle, CancellationToken) -> Result<()> + Send + 'static) {
        let (runtime, stop) = (Handle::current(), self.stop.clone());
        self.writers.spawn_blocking(move || task(&runtime, stop));
    }

    pub async fn run(
        mut self,
        pipeline: Pipeline,
        stream_writers: Vec<StreamWriter>,
        kafka: &KafkaOptions,
    ) -> Result<()> {
        self.server_config.sinks = pipeline.get_sink_targets().into();
        // Until the group has assigned the partitions, and while Kafka is unreachable, every instance is a leader.
        let (pipeline, leader) = (Arc::new(pipeline), Arc::new(AtomicBool::new(true)));
        self.start_sources(&pipeline, stream_writers, kafka, leader.clone()).await?;
        pipeline.spawn(&leader, &mut self.tasks).await?;
        self.serve().await
    }

    async fn start_sources(
        &mut self,
        pipeline: &Pipeline,
        stream_writers: Vec<StreamWriter>,
        kafka: &KafkaOptions,
        leader: Arc<AtomicBool>,
    ) -> Result<()> {
        if let Some(settings) = load_kafka_settings(kafka, &kafka.topic)? {
            let table_writer = pipeline.records.clone();
            self.spawn_thread(|runtime, stop| {
                Archiver { table_writer, settings, leader, stop }
                    .run(&mut records::RecordMessageHandler::default(), runtime)
            });
        }
        for stream_writer in stream_writers {
            self.start_collector(&stream_writer.stream, Destination::Store(stream_writer.clone()))?;
            if let Some(path) = &stream_writer.stream.directory {
                self.check_watched_directory(&stream_writer, path).await.context(UsageError)?;
                match &stream_writer.stream.topic {
                    Some(topic) => {
                        self.forward_directory(&stream_writer.stream, path, create_producer(kafka, topic)?).await?
                    }
                    None => self.watch_directory(
                        stream_writer.clone(),
                        Arc::new(StreamFileReader(stream_writer.stream.clone())),
                        path,
                    ),
                }
            }
            if let Some(settings) =
                stream_writer.stream.topic.as_ref().map_or(Ok(None), |topic| load_kafka_settings(kafka, topic))?
            {
                self.spawn_thread(|runtime, stop| {
                    let archiver = Archiver {
                        table_writer: stream_writer.table_writer.clone(),
                        settings,
                        leader: Arc::default(),
                        stop,
                    };
                    archiver.run(&mut relay::StreamMessageHandler::new(stream_writer, runtime.clone()), runtime)
                });
            }
        }
        Ok(())
    }

    /// The store and an outbox each keep their own receipts, so a directory's files must all have one destination.
    async fn check_watched_directory(&self, stream_writer: &StreamWriter, path: &Path) -> Result<()> {
        let (name, has_outbox) = (path.display(), path.join(outbox::STATE_DIRECTORY).exists());
        std::fs::create_dir_all(path).with_context(|| format!("cannot create {name}"))?;
        let store = self.server_config.store.as_ref().and_then(|store| store.location.url.to_file_path().ok());
        let canonical_path = path.canonicalize()?;
        ensure!(
            !store.is_some_and(|store| store.starts_with(&canonical_path)),
            "the watched directory {name} holds the store"
        );
        if stream_writer.stream.topic.is_none() {
            ensure!(
                !has_outbox,
                "the files in {name} have gone to Kafka: set the stream's `topic`, or watch another directory"
            );
        } else if !has_outbox {
            let (stream_writer, reader) =
                (stream_writer.clone(), Arc::new(StreamFileReader(stream_writer.stream.clone())));
            let stored = tokio::task::spawn_blocking(move || {
                directory::has_imported(&stream_writer, reader, &canonical_path, &Handle::current())
            });
            ensure!(
                !stored.await??,
                "{name} has files that are in the store already: move them away before its files go to Kafka"
            );
        }
        Ok(())
    }

    fn watch_directory(&mut self, stream_writer: StreamWriter, reader: Arc<dyn FileReader>, path: &Path) {
        let path = path.to_owned();
        self.spawn_thread(move |runtime, stop| {
            directory::watch(&stream_writer, reader, &path, runtime, &stop);
            Ok(())
        });
    }

    /// Sends the files of a watched directory to Kafka.
    async fn forward_directory(&mut self, stream: &Arc<Stream>, path: &Path, producer: relay::Producer) -> Result<()> {
        let outbox = Outbox::open(stream.clone(), path).await.context(UsageError)?;
        self.watch_directory(outbox.stream_writer.clone(), outbox.create_reader(), path);
        self.tasks.spawn(outbox.send(producer));
        Ok(())
    }

    pub async fn collect(mut self, streams: &Path, variables: &Variables, kafka: &KafkaOptions) -> Result<()> {
        for stream in Stream::load(streams, variables).context(UsageError)? {
            if let Some(topic) = &stream.topic {
                self.start_collector(&stream, Destination::Kafka(create_producer(kafka, topic)?))?;
                if let Some(path) = &stream.directory {
                    self.forward_directory(&stream, path, create_producer(kafka, topic)?).await?;
                }
            }
        }
        let has_collectors = !self.server_config.collectors.is_empty();
        ensure!(
            has_collectors,
            anyhow!("no stream in {} has a `topic` to send it to", streams.display()).context(UsageError)
        );
        self.serve().await
    }

    /// The console fills as the jobs work through the past day. The simulation then continues in real time.
    pub async fn demo(mut self, pipeline: Pipeline) -> Result<()> {
        let (mut simulation, table_writer) = (demo::Simulation::new(time::now()), pipeline.records.clone());
        let record_count = import_simulated_records(&mut simulation, &table_writer).await?;
        tracing::info!("generated {record_count} records of the last 24 hours; they are removed when you press Ctrl-C");
        tracing::info!("{}", simulation.describe_faults());
        self.tasks.spawn(async move {
            loop {
                tokio::time::sleep(demo::get_delay_until_next_minute(time::now())).await;
                if let Err(error) = import_simulated_records(&mut simulation, &table_writer).await {
                    tracing::warn!("cannot store the demo's records: {}", format_error(&error));
                }
            }
        });
        Arc::new(pipeline).spawn(&Arc::new(AtomicBool::new(true)), &mut self.tasks).await?;
        self.serve().await
    }

    pub async fn serve_read_only(mut self) -> Result<()> {
        self.server_config.is_store_writer = false;
        self.serve().await
    }

    async fn serve(self) -> Result<()> {
        let Self {
            signals: [mut interrupt, mut terminate], listener, server_config, mut tasks, mut writers, stop, ..
        } = self;
        if let Some(store) = &server_config.store {
            tracing::info!("the store is {}", store.location.url);
        }
        tasks.spawn(server::serve_http(listener, server_config));
        let mut result = tokio::select! {
            Some(joined) = writers.join_next() => joined.unwrap_or_else(|panic| Err(panic.into())),
            Some(Err(panic)) = tasks.join_next() => Err(panic.into()),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        tasks.shutdown().await;
        stop.cancel();
        let message =
            format!("a writer did not commit within {SHUTDOWN_TIMEOUT:?} of shutdown; buffered TCP rows may be lost");
        while let Some(joined) =
            tokio::time::timeout(SHUTDOWN_TIMEOUT, writers.join_next()).await.ok().with_context(|| message.clone())?
        {
            result = result.and(joined?);
        }
        result
    }
}

/// Stores the minutes that have ended since the last call, and returns the number of their records.
async fn import_simulated_records(simulation: &mut demo::Simulation, table_writer: &TableWriter) -> Result<usize> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, simulation.advance_to(time::now()))?;
    let results =
        super::import_files(table_writer, Arc::new(records::RecordFileReader), vec![file.path().into()]).await?;
    results.into_iter().map(|result| Ok(result?.added)).sum()
}

fn create_producer(options: &KafkaOptions, topic: &str) -> Result<relay::Producer> {
    let missing = || format!("name the brokers of the topic {topic} with --kafka");
    relay::Producer::new(load_kafka_settings(options, topic)?.with_context(missing).context(UsageError)?)
        .context(UsageError)
}

/// `None` if no Kafka flag is set.
fn load_kafka_settings(options: &KafkaOptions, topic: &str) -> Result<Option<Settings>> {
    let KafkaOptions { kafka: brokers, properties, kafka_config, .. } = options;
    (brokers.is_some() || kafka_config.is_some() || !properties.is_empty())
        .then(|| Settings::new(brokers.as_deref().unwrap_or_default(), topic, kafka_config.as_deref(), properties))
        .transpose()
        .context(UsageError)
}
