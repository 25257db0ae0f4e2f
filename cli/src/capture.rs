//! `tapline capture`: records from live interfaces.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tapline_capture::live;
use tapline_exporter::Exporter;
use tapline_runtime::WorkerConfig;
use tapline_runtime::live::{LiveProbe, Predecessor, Supervisor};

use crate::metrics::MetricsArgs;
use crate::output::OutputArgs;
use crate::probe::ProbeArgs;
use crate::report::{ReportFile, check_export, is_output_closed};
use crate::signals::install_signal_handlers;
use crate::sources::{CpuArgs, SourceArgs};
use crate::state::StateArgs;
use crate::subscribers::{ListenerArgs, SubscriberArgs};
use crate::takeover::create_endpoint;
use tapline_program::console::print_to_stderr;

/// Allocated for each worker at the start, so that it does not stall to grow its flow table.
const PREALLOCATED_FLOWS: usize = 250_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tapline capture -i eth1
  tapline capture -i eth1 --aaa-from 10.20.0.0/24 --kafka broker:9092
  tapline capture -i eth1 -i eth2 --driver packet --output records.json")]
pub struct CaptureArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub cpus: CpuArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Replace the probe that is running with this --state-dir, if there is one, without losing packets, flows or
    /// sessions
    #[arg(help_heading = "State", long)]
    take_over: bool,
    /// The name in `health` records [default: HOST/INTERFACES]
    #[arg(help_heading = "Monitoring", long, value_name = "NAME")]
    probe_name: Option<String>,
    #[command(flatten)]
    pub probe: ProbeArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub subscribers: SubscriberArgs,
    #[command(flatten)]
    listener: ListenerArgs,
    #[command(flatten)]
    metrics: MetricsArgs,
}

impl CaptureArgs {
    /// Returns the interfaces, sorted, as one name that is safe in a path.
    fn format_label(&self) -> String {
        let names = self.source.interface.iter().map(|name| name.split(',').next().unwrap_or(name).replace('/', "_"));
        Vec::from_iter(BTreeSet::from_iter(names)).join("+")
    }

    fn resolve_probe_name(&self) -> String {
        let format_default =
            || format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), self.format_label());
        self.probe_name.clone().unwrap_or_else(format_default)
    }
}

pub fn run(args: &CaptureArgs) -> Result<ExitCode> {
    let state_directory = args.state.resolve_directory(&args.format_label())?;
    let mut export_config = args.output.build_live_config(args.state.build_spool_config(&state_directory))?;
    let cpus = args.cpus.assign_cpus(&args.source.interface)?;
    let mut capture_config = args.source.build_config(cpus.len(), args.subscribers.trusted_networks());
    capture_config.mirror_ports.clone_from(&args.probe.mirror_port);
    capture_config.signalling.ports = args.subscribers.list_signalling_ports().iter().collect();
    let connected = args.take_over.then(|| Predecessor::connect(&state_directory, &capture_config));
    let (predecessor, inheritance) = connected.transpose().context("cannot take over")?.flatten().unzip();
    if predecessor.is_none() {
        live::validate(&capture_config)?;
    }
    args.source.list_ignored_flags().for_each(|flag| tracing::warn!("{flag} has no effect with this --driver"));
    let (rules, attribution_delay) = (args.probe.rules.load()?, args.subscribers.attribution_delay());
    let mut config =
        WorkerConfig { cpus, attribution_delay, ..args.probe.build_config(capture_config.worker_count, &rules)? };
    config.signalling_ports = args.subscribers.list_signalling_ports();
    config.engine.record_types = args.output.select_record_types(config.engine.record_types)?;
    config.engine.expected_flows = PREALLOCATED_FLOWS;
    let report_file = ReportFile::create(args.probe.report.as_deref())?;
    let (mut inherited_sessions, mut metrics_listener) = (None, None);
    if let Some(inheritance) = inheritance {
        config.engine.seed = inheritance.seed;
        export_config = export_config.with_predecessor(inheritance.is_predecessor_running);
        (inherited_sessions, metrics_listener) = (Some(inheritance.sessions), inheritance.metrics_listener);
    }
    let mut metrics = args.metrics.create_publisher(export_config.spool_capacity(), metrics_listener)?;
    if predecessor.is_none() {
        metrics.start_server().context("cannot serve metrics")?;
    }
    let exporter = Exporter::start(export_config)?;
    for directory in args.state.find_orphaned_spools(&state_directory) {
        let directory = directory.display();
        tracing::warn!(
            "records of an earlier run wait in {directory}; send them with --kafka and --state-dir {directory}"
        );
    }
    let export = exporter.monitor();
    let stop = install_signal_handlers(rules, export.clone())?;
    let takeover = create_endpoint(state_directory.clone())?;

    let start_sessions =
        |output| args.subscribers.start_live(&args.listener, Some(&state_directory), inherited_sessions, output);
    let probe = LiveProbe::start(&config, &exporter, start_sessions)?;
    let supervisor = Supervisor {
        capture_config: &capture_config,
        probe_name: args.resolve_probe_name(),
        metrics,
        takeover,
        stop: &stop,
    };
    let outcome = supervisor.run(probe, exporter, predecessor)?;

    report_file.write(&outcome.report)?;
    if is_output_closed(&export) {
        return Ok(ExitCode::SUCCESS);
    }
    outcome.report.log_warnings(&outcome.warning_baseline);
    print_to_stderr(outcome.report.format_summary());
    outcome.capture_result?;
    outcome.store_result?;
    check_export(&export, &outcome.report)
}
