//! Command-line options.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use tapline_analytics_server::AccessOptions;
use tapline_analytics_store::calendar;
use tapline_analytics_store::output::Format;
use tapline_analytics_store::time::Micros;
use tapline_analytics_store::variables::{Variables, parse_definition};
use tapline_kafka::DEFAULT_TOPIC;
use tapline_program::manual::{CompletionsArgs, ManualArgs};

use super::static_table::StaticTableOptions;
use super::subscribers::{EraseOptions, LookupOptions};
use super::user::UserCommand;

/// Archives Tapline's records and keeps exact usage statistics current
#[derive(Parser)]
#[command(
    name = "tapline-analytics",
    version,
    after_help = "Examples:
  tapline-analytics demo
  tapline-analytics import --store archive records.json
  tapline-analytics run --store archive --kafka broker:9092"
)]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub store: StoreOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// A directory, s3://BUCKET/PATH or hdfs://HOST:PORT/PATH
    #[arg(long, global = true, env = "TAPLINE_STORE", value_name = "DIR_OR_URL", default_value = "tapline-store")]
    pub store: String,
    /// The memory to stay within; larger queries use the temporary directory
    #[arg(long, global = true, value_name = "SIZE", default_value = "2GiB", value_parser = parse_memory_size)]
    pub memory: u64,
    /// Run SQL on the cluster of this scheduler
    #[arg(long, global = true, env = "TAPLINE_CLUSTER", value_name = "HOST:PORT")]
    pub cluster: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Generate a day of records in a temporary store, and serve its dashboard
    Demo {
        #[command(flatten)]
        web: WebOptions,
    },
    /// Archive a Kafka topic and streams, keep jobs and sinks up to date, and serve the dashboard
    #[command(after_help = "Examples:
  tapline-analytics run --store archive --kafka broker:9092 --retain records=30d
  tapline-analytics run --store archive --streams meters.toml --jobs jobs")]
    Run {
        /// A stream's .toml file, or a directory of them
        #[arg(long, alias = "stream", env = "TAPLINE_STREAMS", value_name = "PATH")]
        streams: Option<PathBuf>,
        #[command(flatten)]
        kafka: KafkaOptions,
        #[command(flatten)]
        web: WebOptions,
        #[command(flatten)]
        pipeline: PipelineOptions,
    },
    /// Serve the dashboard and the API, and write only the audit table
    Serve {
        #[command(flatten)]
        web: WebOptions,
    },
    /// Take streams from devices, apps and directories, and send them to Kafka
    #[command(after_help = "Examples:\n  tapline-analytics collect --streams streams --kafka broker:9092")]
    Collect {
        /// A stream's .toml file, or a directory of them
        #[arg(long, alias = "stream", env = "TAPLINE_STREAMS", value_name = "PATH")]
        streams: PathBuf,
        #[command(flatten)]
        variables: VariableOptions,
        #[command(flatten)]
        kafka: KafkaOptions,
        #[command(flatten)]
        web: WebOptions,
    },
    /// Load files of records, bring every job up to date, and exit
    #[command(after_help = "Examples:
  tapline-analytics import --store archive records-*.json.zst
  tapline-analytics import --store archive --stream meters.toml march.tar.gz
  tapline-analytics import --dry-run --stream meters.toml sample.csv
  tapline-analytics import --store archive --table tariffs tariffs.csv")]
    Import {
        /// A probe's JSON lines or protobuf, or a stream's files; plain, gzip, zstd or tar; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Read the files as this stream declares
        #[arg(long, alias = "streams", value_name = "FILE.toml")]
        stream: Option<PathBuf>,
        /// Print the rows and rejections that the stream would give, and store nothing
        #[arg(long, requires = "stream")]
        dry_run: bool,
        /// Of the rows that --dry-run prints [default: table]
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<Format>,
        #[command(flatten)]
        static_table: StaticTableOptions,
        #[command(flatten)]
        pipeline: PipelineOptions,
    },
    /// Run read-only SQL, such as "SHOW TABLES" or "SELECT * FROM usage_1h"
    #[command(after_help = "Examples:
  tapline-analytics query --store archive 'DESCRIBE records'
  tapline-analytics query --store archive --format csv \"SELECT * FROM usage_1h WHERE dimension = 'all'\"")]
    Query {
        #[arg(long, value_enum, ignore_case = true, default_value = "table")]
        format: Format,
        /// One statement
        sql: String,
    },
    /// Show each job's progress, lag and last error
    Jobs {
        #[arg(long, value_enum, ignore_case = true, default_value = "table")]
        format: Format,
    },
    /// Manage the console's users and their roles
    #[command(after_help = "Examples:\n  tapline-analytics user add --store archive helpdesk-1 --role support")]
    User {
        #[command(subcommand)]
        command: UserCommand,
    },
    /// Show who had an address, or an address and port, at a time, with the evidence and any doubt
    #[command(after_help = "Examples:
  tapline-analytics lookup --store archive 100.64.0.29 2026-03-01T18:30:00Z
  tapline-analytics lookup --store archive 203.0.113.1:40000 '2026-03-01 19:30:00' --timezone Europe/Berlin")]
    Lookup(LookupOptions),
    /// Write all that the store holds on one subscriber, as JSON lines
    Export {
        /// The value of `subscriber` in the records
        #[arg(long, value_name = "NAME")]
        subscriber: String,
    },
    /// Remove all that the store and its sinks hold on one subscriber
    Erase(EraseOptions),
    /// Check every table's log and files against their checksums
    Verify,
    /// Restore or set aside damaged files, and mark their windows; stop the store's writers first
    Repair,
    /// Be a cluster's scheduler
    Scheduler {
        #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        /// The name by which the others reach this host [default: the address of --listen]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
    },
    /// Work for the scheduler that --cluster names
    #[command(
        after_help = "Examples:\n  tapline-analytics executor --store s3://bucket/archive --cluster 10.0.0.1:50050 --listen 10.0.0.2:50051"
    )]
    Executor {
        #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// The name by which the others reach this host [default: the address of --listen]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
    },
    /// Print a man page
    #[command(after_help = "Example:\n  tapline-analytics manual run | man -l -")]
    Manual(ManualArgs),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(tapline-analytics completions bash)")]
    Completions(CompletionsArgs),
}

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaOptions {
    /// The brokers, with commas between them
    #[arg(long, value_name = "BROKERS")]
    pub kafka: Option<String>,
    /// The probes' topic; a stream names its own
    #[arg(long, value_name = "NAME", default_value = DEFAULT_TOPIC)]
    pub topic: String,
    /// A librdkafka property
    #[arg(short = 'X', long = "kafka-property", value_name = "KEY=VALUE")]
    pub properties: Vec<String>,
    /// A file of librdkafka properties, one a line
    #[arg(short = 'F', long, value_name = "FILE")]
    pub kafka_config: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Dashboard and API")]
pub struct WebOptions {
    /// An address beyond loopback needs a user or a token [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub access: AccessOptions,
    /// How long SQL that is sent to the API may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub sql_time: Duration,
    /// The memory that it may use
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_memory_size)]
    pub sql_memory: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs, sinks and retention")]
pub struct PipelineOptions {
    /// A directory of .sql jobs, to run beside the built-in ones [default: the jobs that the store last ran]
    #[arg(long, env = "TAPLINE_JOBS", value_name = "DIR")]
    pub jobs: Option<PathBuf>,
    /// The zone of hours and days, such as Europe/Berlin or +05:30 [default: the store's, at first UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<String>,
    /// A further dimension of the usage and quality tables: a column of records, or NAME=SQL; none removes them [default: the store's]
    #[arg(long, value_name = "NAME[=SQL]")]
    pub dimension: Vec<String>,
    /// Remove a table's rows once they are this old, as in records=30d
    #[arg(long, value_name = "TABLE=TIME", value_delimiter = ',', value_parser = crate::retention::parse_rule)]
    pub retain: Vec<(String, Micros)>,
    /// Mirror a table to mysql://, postgres://, redis://, or OpenSearch at http(s)://
    #[arg(long, env = "TAPLINE_SINKS", hide_env_values = true, value_name = "TABLE=URL", value_delimiter = ' ')]
    pub sink: Vec<String>,
    /// How long replaced files stay, for queries that are still reading them
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = calendar::parse_duration)]
    pub keep_replaced: Micros,
    #[command(flatten)]
    pub variables: VariableOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Variables")]
pub struct VariableOptions {
    /// Give ${NAME} in streams and jobs this value, in place of the environment's; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_definition)]
    define: Vec<(String, String)>,
}

impl VariableOptions {
    pub fn to_variables(&self) -> Variables {
        self.define.iter().cloned().collect()
    }
}

fn parse_memory_size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().ok().context("write a size such as 512MiB or 4GiB")?;
    ensure!(size >= ByteSize::mb(256), "the minimum is 256MB");
    Ok(size.as_u64())
}
