//! `tapline bench`: the workers of live capture, fed from memory at their maximum rate.

mod queues;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use queues::{Hashing, PacketStore};
use rustix::time::{ClockId, clock_gettime};
use table::{ResultFormat, Row};
use tapline_aaa::Service;
use tapline_bench::Traffic;
use tapline_capture::file::Files;
use tapline_exporter::{Config, Exporter, Format, Histogram, Mode, NullConfig};
use tapline_runtime::WorkerConfig;
use tapline_runtime::live::LiveProbe;
use tapline_runtime::stats::Report;
use tapline_subscriber::Sessions;

use crate::generate::TrafficArgs;
use crate::probe::ProbeArgs;
use crate::report::ReportFile;
use crate::sources::{CpuArgs, CpuList};
use tapline_program::console::print_to_stderr;

const PACKETS_PER_RUN: usize = 10_000_000;
const MAX_LOOPS: usize = 50_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tapline bench
  tapline bench --profile requests --workers 1,2,4,8
  tapline bench mirror.pcap --records http,tls,quic --format json")]
pub struct BenchArgs {
    /// Captures to load into memory, in place of generated traffic
    #[arg(value_name = "FILE", conflicts_with = "TrafficArgs")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    traffic: TrafficArgs,

    /// How often each run plays the packets, with new client ports each time [default: enough for 10 million]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    loops: Option<u32>,

    /// The numbers of workers to try [default: 1, 2, 4 and so on, up to the CPUs]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = value_parser!(u16).range(1..=256))]
    workers: Vec<u16>,

    /// The CPUs to pin the workers to, such as 2-5,8
    #[arg(long, value_name = "LIST", value_parser = CpuList::parse)]
    cpus: Option<CpuList>,

    /// How the results are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: ResultFormat,

    #[command(flatten)]
    probe: ProbeArgs,
}

impl BenchArgs {
    /// Returns a configuration for each number of workers.
    fn build_configs(&self) -> Result<Vec<WorkerConfig>> {
        let cpu_count = self.cpus.as_ref().map_or(std::thread::available_parallelism()?.get(), |list| list.0.len());
        let powers_of_two = (0..=8).map(|power| 1 << power).filter(|&count| usize::from(count) <= cpu_count);
        let worker_counts = if self.workers.is_empty() { powers_of_two.collect() } else { self.workers.clone() };
        let rules = self.probe.rules.load()?;
        let build_config = |worker_count| {
            let cpus = CpuArgs { workers: Some(worker_count), cpus: self.cpus.clone() }.assign_cpus(&[])?;
            Ok(WorkerConfig { cpus, ..self.probe.build_config(worker_count.into(), &rules)? })
        };
        worker_counts.into_iter().map(build_config).collect()
    }

    fn load_packets(&self) -> Result<PacketStore> {
        if self.files.is_empty() {
            return PacketStore::from_traffic(Traffic::new(self.traffic.build_config()));
        }
        let mut files = Files::open(&self.files)?;
        let store = PacketStore::from_files(&mut files)?;
        files.take_warnings().into_iter().for_each(|warning| tracing::warn!("{warning}"));
        ensure!(store.packet_count() > 0, "there are no packets to play; name a capture that has some");
        Ok(store)
    }
}

pub fn run(args: &BenchArgs) -> Result<ExitCode> {
    let configs = args.build_configs()?;
    let report_file = ReportFile::create(args.probe.report.as_deref())?;
    let mut store = args.load_packets()?;
    let packet_count = store.packet_count();
    let loops = args.loops.unwrap_or(PACKETS_PER_RUN.div_ceil(packet_count).min(MAX_LOOPS) as u32);
    let profile = args.traffic.profile.to_possible_value().filter(|_| args.files.is_empty());
    let name = profile.as_ref().map_or("the capture", |profile| profile.get_name());
    print_to_stderr(format_args!(
        "{name}: {packet_count} packets, played {loops} times; protobuf records are discarded"
    ));

    let mut last_report = Report::default();
    let mut print_result = args.format.print_header();
    for config in &configs {
        for &hashing in &[Hashing::Symmetric, Hashing::Arbitrary][..config.worker_count.min(2)] {
            if print_result.is_err() {
                return Ok(ExitCode::SUCCESS);
            }
            let row = measure_run(&mut store, loops, config, hashing)?;
            print_result = args.format.print_row(&row);
            row.report.log_warnings(&Report::default());
            last_report = row.report;
        }
    }
    report_file.write(&last_report)?;
    Ok(ExitCode::SUCCESS)
}

/// Measures from the first packet until the last record has been encoded.
fn measure_run(store: &mut PacketStore, loops: u32, config: &WorkerConfig, hashing: Hashing) -> Result<Row> {
    let mut queues = store.distribute_packets(config, hashing, loops);
    let memory_before = read_resident_bytes()?;
    let exporter = Exporter::start(Config::new(Mode::Replay, NullConfig { format: Format::Protobuf }))?;
    let service_config = tapline_aaa::Config::default();
    let mut probe =
        LiveProbe::start(config, &exporter, |output| Service::start(Sessions::default(), service_config, output))?;
    let stats = probe.stats.clone();

    let (started_at, cpu_time_before) = (Instant::now(), read_cpu_time());
    let Ok(()) = probe.run_workers(&mut queues, |_| Ok(()));
    let (workers, store_result) = probe.finish();
    store_result?;
    let (elapsed, cpu_time) = (started_at.elapsed(), read_cpu_time() - cpu_time_before);
    let memory_bytes = read_resident_bytes()?.saturating_sub(memory_before);

    drop(workers);
    let report = Report { elapsed, export: exporter.finish(None), ..stats.build_report() };
    let mut burst_nanos = Histogram::new(3)?;
    queues.iter().try_for_each(|queue| burst_nanos.add(&queue.burst_nanos))?;
    Ok(Row { worker_count: config.worker_count, hashing, report, cpu_time, burst_nanos, memory_bytes })
}

fn read_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Returns the resident set size, after the allocator has released what earlier runs freed.
fn read_resident_bytes() -> Result<u64> {
    // SAFETY: this is the signature in mimalloc.h, and the call is sound at any time and on any thread.
    unsafe extern "C" {
        safe fn mi_collect(force: bool);
    }
    mi_collect(true);
    queues::read_proc_bytes("/proc/self/status", "VmRSS:").context("cannot read this process's memory from /proc")
}
