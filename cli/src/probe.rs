//! The flags that `capture`, `replay` and `bench` share.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tapline_dpi::{Budget, Seed, Settings};
use tapline_net::MirrorPort;
use tapline_program::settings::build_usage_error;
use tapline_record::{RecordType, RecordTypes};
use tapline_runtime::WorkerConfig;

use crate::rules::{RulesArgs, RulesLoader};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Records")]
pub struct ProbeArgs {
    /// The types of record to make [default: all]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', ignore_case = true, value_parser = build_type_parser())]
    pub records: Vec<RecordType>,
    /// Export the rest of each HTTP target as `query`; it often holds personal data
    #[arg(long)]
    pub keep_query: bool,
    /// Decode the mirrored packets sent to this UDP port; FORMAT is juniper, nokia, hp-erm or tzsp
    #[arg(long, value_name = "FORMAT=PORT,...", value_delimiter = ',')]
    pub mirror_port: Vec<MirrorPort>,
    /// The memory for flows, reassembly and delayed records, shared among the workers [default: 1GiB for each, and
    /// 2GiB for one]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// At exit, write the counts of packets and records to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub rules: RulesArgs,
}

fn build_type_parser() -> impl TypedValueParser<Value = RecordType> {
    PossibleValuesParser::new(RecordType::ALL.map(RecordType::name))
        .try_map(|name| RecordType::from_name(&name).ok_or("no such type"))
}

impl ProbeArgs {
    /// Returns the configuration of `worker_count` unpinned workers with the default attribution delay.
    pub fn build_config(&self, worker_count: usize, rules: &RulesLoader) -> Result<WorkerConfig> {
        let memory = self.memory.unwrap_or(ByteSize::gib(worker_count.max(2) as u64));
        let bytes_per_worker = usize::try_from(memory.as_u64())? / worker_count;
        if !(Budget::MIN..=1 << 40).contains(&bytes_per_worker) {
            let min = ByteSize::b(Budget::MIN as u64);
            let message = format!("--memory {memory} must give each worker from {min} to 1 TiB; write it as in 4GiB");
            return Err(build_usage_error(message).into());
        }
        let engine = Settings {
            record_types: if self.records.is_empty() {
                RecordTypes::ALL
            } else {
                self.records.iter().copied().collect()
            },
            keep_query: self.keep_query,
            budget: Budget(bytes_per_worker),
            seed: Seed::new(RandomState::new().hash_one(())),
            expected_flows: 0,
        };
        Ok(WorkerConfig {
            worker_count,
            mirror_ports: self.mirror_port.clone(),
            ..WorkerConfig::new(engine, rules.current.clone())
        })
    }
}
