//! `tapline demo`: generated traffic through the workers into a mock Kafka broker, and back.

use std::io::Cursor;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::value_parser;
use serde_json::Value;
use tapline_bench::{ExpectedRecords, Media, Profile, Traffic, TrafficConfig, pcap};
use tapline_capture::file::Files;
use tapline_exporter::kafka::MockBroker;
use tapline_exporter::{Config, Exporter, Format, KafkaConfig, Mode};
use tapline_record::{JsonEncoder, RecordType};
use tapline_runtime::replay::replay_source;
use tapline_runtime::stats::Report;
use tapline_subscriber::Sessions;

use crate::probe::ProbeArgs;
use tapline_program::console::{print_to_stderr, print_to_stdout};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tapline demo
  tapline demo --profile mobile --workers 4")]
pub struct DemoArgs {
    /// The kind of traffic
    #[arg(long, value_enum, default_value = "mix", ignore_case = true)]
    profile: Profile,

    /// About this many packets, up to the million whose records the mock broker can hold
    #[arg(long, value_name = "N", default_value_t = 250_000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    packets: u64,

    /// Worker threads
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=64))]
    workers: u16,
}

pub fn run(args: &DemoArgs) -> Result<ExitCode> {
    print_to_stderr("Generating subscribers and their traffic...");
    let mut traffic = Traffic::with_expected_records(
        TrafficConfig { profile: args.profile, packets: args.packets, seed: 1 },
        Media::Filtered,
    );
    let capture = pcap::encode_file(traffic.by_ref());
    let expected = ExpectedRecords::from_json_lines(&traffic.take_expected_records())?;

    print_to_stderr(format_args!(
        "Replaying it with --workers {} into a mock Kafka broker inside this process...",
        args.workers
    ));
    let kafka = MockBroker::start()?;
    let report = replay_capture(capture, args.workers.into(), &kafka)?;

    let (mut lines, mut encoder) = (Vec::new(), JsonEncoder::default());
    kafka.read_records(|record| {
        lines.push(Vec::new());
        encoder.encode(record, lines.last_mut().expect("just pushed"));
    })?;
    let records: Vec<Value> = lines.iter().map(|line| serde_json::from_slice(line)).collect::<Result<_, _>>()?;
    print_to_stderr("\nOne record of each type, read back from the topic:\n");
    for record_type in RecordType::ALL {
        let matching = records.iter().zip(&lines).filter(|(record, _)| record["type"] == record_type.name());
        if let Some((_, line)) = matching.max_by_key(|(record, _)| record.as_object().map(|fields| fields.len())) {
            print_to_stdout(&[line, &b"\n"[..]].concat())?;
        }
    }

    let seconds = report.elapsed.as_secs_f64();
    print_to_stderr(format_args!("\n{}", report.format_summary()));
    print_to_stderr(format_args!(
        "rate:    {:.2} million packets/s, {:.1} Gbit/s, {:.0} records/s; `tapline bench` measures it more precisely",
        report.packets_received() as f64 / seconds / 1e6,
        report.packets.received_bytes as f64 * 8e-9 / seconds,
        report.records_made() as f64 / seconds,
    ));
    expected.check(&records).context("the records are not those that the traffic must give; please report this")?;
    print_to_stderr(format_args!("\nAll {} records are exactly those that the traffic must give.", records.len()));
    print_to_stderr(
        "Next: `tapline replay FILE` for a capture of your own, or `tapline doctor -i IFACE` before a live one.",
    );
    Ok(ExitCode::SUCCESS)
}

fn replay_capture(capture: Vec<u8>, worker_count: usize, kafka: &MockBroker) -> Result<Report> {
    let args = ProbeArgs { memory: Some(ByteSize::gib(2)), ..ProbeArgs::default() };
    let config = args.build_config(worker_count, &args.rules.load()?)?;
    let mut files = Files::from_reader("the generated capture", Cursor::new(capture))?;
    let sink = KafkaConfig { settings: kafka.settings(), spool: None, format: Format::Protobuf };
    let exporter = Exporter::start(Config::new(Mode::Replay, sink))?;

    let started_at = Instant::now();
    let outcome = replay_source(&mut files, &config, Sessions::default(), &exporter, || true);
    let elapsed = started_at.elapsed();
    outcome.read_result?;
    Ok(Report { export: exporter.finish(None), elapsed, ..outcome.report })
}
