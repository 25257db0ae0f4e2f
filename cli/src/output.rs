//! The flags for the destination and format of records.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use tapline_exporter::{
    Collector, Config, FileConfig, Format, IpfixConfig, KafkaConfig, Mode, Rotation, SpoolConfig, StdoutConfig,
};
use tapline_kafka::{DEFAULT_TOPIC, Settings};
use tapline_program::settings::build_usage_error;
use tapline_record::{RecordType, RecordTypes};

use crate::values::{parse_duration, parse_size};

/// Which Kafka cluster and topic.
#[derive(Args, Clone)]
#[command(group(ArgGroup::new("cluster").args(["kafka", "kafka_config"]).multiple(true)))]
pub struct KafkaArgs {
    /// The brokers, as HOST:PORT with commas between them
    #[arg(help_heading = "Kafka", long, value_name = "BROKERS")]
    kafka: Option<String>,

    /// The topic
    #[arg(help_heading = "Kafka", long, value_name = "NAME", default_value = DEFAULT_TOPIC, requires = "cluster")]
    topic: String,

    /// A librdkafka property, as kcat takes it; may be repeated
    #[arg(
        help_heading = "Kafka",
        short = 'X',
        long = "kafka-property",
        value_name = "KEY=VALUE",
        requires = "cluster",
        hide_env_values = true
    )]
    kafka_property: Vec<String>,

    /// A file of such properties, one a line; use it for passwords
    #[arg(help_heading = "Kafka", short = 'F', long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
}

impl KafkaArgs {
    fn has_cluster(&self) -> bool {
        self.kafka.is_some() || self.kafka_config.is_some()
    }

    /// Returns `None` if no cluster is named.
    pub fn build_settings(&self) -> Result<Option<Settings>, clap::Error> {
        if !self.has_cluster() {
            return Ok(None);
        }
        let brokers = self.kafka.as_deref().unwrap_or_default();
        Settings::new(brokers, &self.topic, self.kafka_config.as_deref(), &self.kafka_property)
            .map(Some)
            .map_err(build_usage_error)
    }
}

/// Which IPFIX collector, and how to send to it.
#[derive(Args, Clone)]
struct IpfixArgs {
    /// Send `flow` records to this collector, over UDP or as tcp://HOST:PORT; alone, or beside --kafka or --output
    #[arg(help_heading = "IPFIX", long, value_name = "HOST:PORT")]
    ipfix: Option<Collector>,

    /// The observation domain, which tells the probes of one host apart
    #[arg(help_heading = "IPFIX", long, value_name = "ID", default_value_t = 1, requires = "ipfix")]
    ipfix_domain: u32,

    /// Also send the fields that have no standard element, such as round trips, under this Private Enterprise Number
    #[arg(help_heading = "IPFIX", long, value_name = "NUMBER", requires = "ipfix")]
    ipfix_enterprise: Option<NonZeroU32>,

    /// The maximum number of UDP messages a second [default: 10000, and 2000 in a replay]
    #[arg(help_heading = "IPFIX", long, value_name = "MESSAGES", requires = "ipfix")]
    ipfix_rate: Option<NonZeroU32>,
}

impl IpfixArgs {
    fn build_config(&self) -> Option<IpfixConfig> {
        Some(IpfixConfig {
            collector: self.ipfix.clone()?,
            observation_domain: self.ipfix_domain,
            enterprise: self.ipfix_enterprise.map(NonZeroU32::get),
            message_rate: self.ipfix_rate,
        })
    }
}

/// Where records go, and in which form.
#[derive(Args, Clone)]
pub struct OutputArgs {
    /// Append records to this file, compressed if its name ends in .zst [default: standard output, unless --ipfix is given]
    #[arg(help_heading = "Output", short, long, value_name = "FILE", conflicts_with = "cluster")]
    output: Option<PathBuf>,

    /// How records are encoded [default: protobuf for Kafka and for a file named .pb or .pb.zst, else json]
    #[arg(help_heading = "Output", long, ignore_case = true, value_parser = PossibleValuesParser::new(Format::ALL.map(Format::name))
        .try_map(|name| Format::from_name(&name).ok_or("no such format")))]
    format: Option<Format>,

    /// Start a new file before this one passes a size, such as 500MB or 1GiB
    #[arg(help_heading = "Output", long, value_name = "SIZE", value_parser = parse_size, requires = "output")]
    rotate_size: Option<u64>,

    /// Start a new file at each multiple of this time, such as 5m or 1h
    #[arg(help_heading = "Output", long, value_name = "TIME", value_parser = parse_duration, requires = "output")]
    rotate_every: Option<Duration>,

    #[command(flatten)]
    pub kafka: KafkaArgs,

    #[command(flatten)]
    ipfix: IpfixArgs,
}

impl OutputArgs {
    pub fn build_replay_config(&self) -> Result<Config, clap::Error> {
        self.build_config(Mode::Replay, None)
    }

    pub fn build_live_config(&self, spool: SpoolConfig) -> Result<Config, clap::Error> {
        self.build_config(Mode::Live, Some(spool))
    }

    /// Returns those of the `requested` types that have a destination.
    pub fn select_record_types(&self, requested: RecordTypes) -> Result<RecordTypes, clap::Error> {
        if self.ipfix.ipfix.is_some() && !requested.contains(RecordType::Flow) {
            return Err(build_usage_error("--ipfix sends `flow` records: add flow to --records"));
        }
        Ok(if self.is_ipfix_only() { RecordTypes::from_slice(&[RecordType::Flow]) } else { requested })
    }

    fn is_ipfix_only(&self) -> bool {
        self.ipfix.ipfix.is_some() && self.output.is_none() && !self.kafka.has_cluster()
    }

    fn build_config(&self, mode: Mode, spool: Option<SpoolConfig>) -> Result<Config, clap::Error> {
        match self.ipfix.build_config() {
            Some(ipfix) if self.is_ipfix_only() => Ok(Config::new(mode, ipfix)),
            Some(ipfix) => Ok(self.build_primary_config(mode, spool)?.with_sink(ipfix)),
            None => self.build_primary_config(mode, spool),
        }
    }

    fn build_primary_config(&self, mode: Mode, spool: Option<SpoolConfig>) -> Result<Config, clap::Error> {
        let rotation = Rotation { max_bytes: self.rotate_size, interval: self.rotate_every };
        match (self.kafka.build_settings()?, self.output.clone()) {
            (Some(settings), _) => {
                Ok(Config::new(mode, KafkaConfig { settings, spool, format: self.format.unwrap_or(Format::Protobuf) }))
            }
            (None, Some(path)) if path != Path::new("-") => {
                let name = path.to_string_lossy().to_ascii_lowercase();
                let is_protobuf = name.trim_end_matches(".zst").ends_with(".pb");
                let format = self.format.unwrap_or(if is_protobuf { Format::Protobuf } else { Format::Json });
                Ok(Config::new(mode, FileConfig { path, rotation, format }))
            }
            (None, _) if rotation != Rotation::default() => Err(build_usage_error("only a file can be rotated")),
            (None, _) if self.format == Some(Format::Protobuf) && io::stdout().is_terminal() => {
                Err(build_usage_error("protobuf is not for a terminal: use --output FILE or a pipe"))
            }
            (None, _) => Ok(Config::new(mode, StdoutConfig { format: self.format.unwrap_or(Format::Json) })),
        }
    }
}
