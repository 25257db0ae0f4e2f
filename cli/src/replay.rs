//! `tapline replay`: capture files through the same worker as live traffic.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use tapline_capture::file::{Files, Progress};
use tapline_dpi::DropCause;
use tapline_exporter::Exporter;
use tapline_runtime::WorkerConfig;
use tapline_runtime::replay::{ReplayOutcome, replay_source};
use tapline_runtime::stats::Report;

use crate::output::OutputArgs;
use crate::probe::ProbeArgs;
use crate::report::{ReportFile, check_export, is_output_closed};
use crate::signals::install_signal_handlers;
use crate::sources::CpuArgs;
use crate::subscribers::SubscriberArgs;
use tapline_program::console::print_to_stderr;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tapline replay mirror.pcap
  tapline replay day/*.pcap.zst --records http,tls,quic --output records.json
  tapline replay mirror.pcapng --workers 4 --kafka broker:9092")]
pub struct ReplayArgs {
    /// pcap or pcapng files, plain, gzip or zstd, read as one capture; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    cpus: CpuArgs,
    #[command(flatten)]
    probe: ProbeArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    subscribers: SubscriberArgs,
}

pub fn run(args: &ReplayArgs) -> Result<ExitCode> {
    let started_at = Instant::now();
    let export_config = args.output.build_replay_config()?;
    let cpus = if args.cpus.cpus.is_some() { args.cpus.assign_cpus(&[])? } else { Vec::new() };
    let (worker_count, rules) = (args.cpus.workers.map_or(cpus.len().max(1), usize::from), args.probe.rules.load()?);
    let attribution_delay = args.subscribers.attribution_delay();
    let mut config = WorkerConfig { cpus, attribution_delay, ..args.probe.build_config(worker_count, &rules)? };
    config.signalling_ports = args.subscribers.list_signalling_ports();
    config.engine.record_types = args.output.select_record_types(config.engine.record_types)?;
    let mut files = Files::open(&args.files)?;
    let sessions = args.subscribers.for_replay()?;
    let report_file = ReportFile::create(args.probe.report.as_deref())?;
    let exporter = Exporter::start(export_config)?;
    let export = exporter.monitor();
    let stop = install_signal_handlers(rules, export.clone())?;

    let mut progress_line = ProgressLine::new(files.progress());
    let ReplayOutcome { mut report, sessions, unknown_link_type, read_result } =
        replay_source(&mut files, &config, sessions, &exporter, || {
            progress_line.update();
            !stop.load(Ordering::Relaxed) && export.failure().is_none()
        });
    drop(progress_line);
    // Freeing millions of sessions one by one would take seconds.
    std::mem::forget(sessions);
    report.finish_export(exporter);
    report.elapsed = started_at.elapsed();
    report_file.write(&report)?;
    if is_output_closed(&export) {
        return Ok(ExitCode::SUCCESS);
    }

    files.take_warnings().into_iter().for_each(|warning| tracing::warn!("{warning}"));
    report.log_warnings(&Report::default());
    if let Some(link_type) = unknown_link_type {
        let skipped_count = report.packets.dropped[DropCause::UnknownLink];
        if skipped_count == report.packets_received() {
            bail!(
                "the capture has link type {link_type}, which Tapline cannot decode; \
                 capture on an Ethernet or IP interface"
            );
        }
        tracing::warn!("{skipped_count} packets of link type {link_type} were skipped");
    }
    print_to_stderr(report.format_summary());
    read_result?;
    check_export(&export, &report)
}

/// On a terminal, shows the progress of a long replay.
struct ProgressLine {
    progress: Option<Progress>,
    next_update_at: Instant,
    is_visible: bool,
}

impl ProgressLine {
    fn new(progress: Progress) -> Self {
        let progress = std::io::stderr().is_terminal().then_some(progress);
        Self { progress, next_update_at: Instant::now() + Duration::from_secs(1), is_visible: false }
    }

    fn update(&mut self) {
        let Some(progress) = self.progress.as_ref().filter(|_| Instant::now() > self.next_update_at) else { return };
        let bytes_read = progress.bytes_read();
        let percent = progress.total_bytes().map(|total| format!(", {}%", 100 * bytes_read / total.max(1)));
        eprint!("\x1b[K{} read{}\r", ByteSize::b(bytes_read), percent.unwrap_or_default());
        (self.next_update_at, self.is_visible) = (Instant::now() + Duration::from_millis(250), true);
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.is_visible {
            eprint!("\x1b[K");
        }
    }
}
