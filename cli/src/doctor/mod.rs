//! `tapline doctor`: reports what would stop or slow a capture, and the command that fixes it. It changes nothing.

mod finding;
mod host;
mod nic;
mod placement;
mod sample;
mod traffic;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tapline_capture::host::Interface;
use tapline_capture::live::{self, Driver};
use tapline_exporter::kafka;
use tapline_kafka::Settings;

use crate::capture::CaptureArgs;
use finding::{Finding, Level, report_failure, report_ok, report_warning};
use tapline_program::console::print_to_stdout;

#[derive(clap::Args)]
#[command(mut_args(hide_if_unchecked))]
#[command(mut_arg("interface", |flag| flag.required(false).required_unless_present("files")))]
#[command(
    after_help = "It takes all the flags and settings of `tapline capture`; those that it checks are listed here.

Examples:
  tapline doctor -i eth1
  tapline doctor -i eth1 --sample 30s
  tapline doctor mirror.pcap
  tapline doctor -i eth1 -i eth2 --cpus 2-9 --kafka broker:9092
  tapline doctor --config /etc/tapline/tapline.toml"
)]
pub struct DoctorArgs {
    /// Report what these capture files hold, instead of checking the host
    #[arg(help_heading = "Sample", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the traffic for this long, and report its encapsulations, its signalling and the flags to use
    #[arg(help_heading = "Sample", long, value_name = "TIME", value_parser = crate::values::parse_duration)]
    sample: Option<Duration>,
    #[command(flatten)]
    capture: CaptureArgs,
}

fn hide_if_unchecked(flag: clap::Arg) -> clap::Arg {
    let is_checked = matches!(flag.get_help_heading(), Some("Sample" | "Capture" | "Workers" | "Kafka"));
    flag.hide(!is_checked)
}

fn format_section(title: &str, findings: &[Finding]) -> String {
    findings.iter().fold(format!("{title}\n"), |text, finding| text + &finding.to_string())
}

fn report_files(args: &CaptureArgs, paths: &[PathBuf], duration: Option<Duration>) -> Result<ExitCode> {
    let words: Vec<_> = paths.iter().map(|path| finding::quote_shell_word(&path.to_string_lossy())).collect();
    let (sample, command) =
        (sample::sample_files(args, paths, duration)?, format!("tapline replay {}", words.join(" ")));
    let findings = traffic::check_sample(&sample, args.subscribers.trusted_networks(), &command);
    print_to_stdout(format_section("Sample", &findings).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn check_live_sample(args: &CaptureArgs, config: &live::Config, duration: Duration) -> Vec<Finding> {
    let flags: Vec<_> =
        config.interfaces.iter().map(|name| format!("-i {}", finding::quote_shell_word(name))).collect();
    let command = format!("tapline capture {}", flags.join(" "));
    match sample::sample_interfaces(args, config, duration) {
        Ok(sample) => traffic::check_sample(&sample, args.subscribers.trusted_networks(), &command),
        Err(error) => vec![report_failure("packets", format!("{error:#}"))],
    }
}

pub fn run(DoctorArgs { files, sample, capture: args }: &DoctorArgs) -> Result<ExitCode> {
    if !files.is_empty() {
        return report_files(args, files, *sample);
    }
    let cpus = args.cpus.assign_cpus(&args.source.interface)?;
    let config = args.source.build_config(cpus.len(), args.subscribers.trusted_networks());
    let (mut sections, mut buffer_bytes) = (Vec::new(), 0);
    for name in &config.interfaces {
        let mut findings = if config.driver == Driver::Dpdk {
            nic::check_dpdk_device(name)
        } else {
            let interface = Interface::find_by_name(name)?;
            buffer_bytes +=
                if config.driver == Driver::Xdp { live::compute_locked_bytes(&interface, &config) } else { 0 };
            let mut findings = nic::check_interface(&interface, &config)?;
            findings.push(placement::check_interrupts(&interface, &cpus, config.busy_poll));
            findings
        };
        findings.push(placement::check_numa(name, &cpus));
        sections.push((name.as_str(), findings));
    }
    sections.insert(0, ("Host", host::check_host(&config, buffer_bytes)));
    sections.extend(args.output.kafka.build_settings()?.map(|settings| ("Kafka", check_kafka(&settings))));

    sections.extend(sample.map(|duration| ("Sample", check_live_sample(args, &config, duration))));

    let count_findings =
        |level| sections.iter().flat_map(|(_, findings)| findings).filter(|f| f.level == level).count();
    let (failure_count, warning_count) = (count_findings(Level::Fail), count_findings(Level::Warn));
    let mut text: String = sections.iter().map(|(title, findings)| format_section(title, findings)).collect();
    let conclusion = if failure_count == 0 { "Ready to capture" } else { "Not ready to capture" };
    writeln!(
        text,
        "\n{conclusion}: {failure_count} to fix, {warning_count} to consider. Nothing was changed; run the commands as root."
    )?;
    print_to_stdout(text.as_bytes())?;
    Ok(if failure_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_kafka(settings: &Settings) -> Vec<Finding> {
    let topic = settings.topic();
    match kafka::count_brokers_and_partitions(settings) {
        Err(error) => vec![report_failure("brokers", error.to_string())],
        Ok((brokers, partitions)) => vec![
            report_ok("brokers", format!("{brokers} in the cluster")),
            match partitions {
                Some(partitions) => report_ok("topic", format!("{topic}, partitions {partitions}")),
                None => report_warning("topic", format!("{topic} does not exist, and brokers may refuse to create it")).with_fix(format!(
                    "kafka-topics.sh --bootstrap-server {} --create --topic {} --partitions 16 --replication-factor {}",
                    finding::quote_shell_word(settings.brokers()),
                    finding::quote_shell_word(topic),
                    brokers.min(3)
                )),
            },
        ],
    }
}
