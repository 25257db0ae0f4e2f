//! The `tapline` program.

mod aaa;
mod asn_database;
mod bench;
mod capture;
mod decode;
mod demo;
mod doctor;
mod generate;
mod metrics;
mod output;
mod probe;
mod replay;
mod report;
mod rules;
mod signals;
mod sources;
mod state;
mod subscribers;
mod takeover;
mod top;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tapline_program::settings::Policy;
use tapline_program::{console, manual};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SETTINGS_POLICY: Policy = Policy {
    // These generate traffic, so they must never inherit a probe's interface, output or broker.
    isolated_commands: &["bench", "demo", "generate"],
    // `doctor` checks what `capture` would do.
    section_aliases: &[("doctor", "capture")],
};

/// Turns mirrored traffic into subscriber-attributed records.
#[derive(Parser)]
#[command(
    name = "tapline",
    version,
    after_help = "Examples:
  tapline demo
  tapline replay mirror.pcap
  tapline doctor -i eth1
  tapline capture -i eth1 --aaa-from 10.20.0.0/24 --kafka broker:9092"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "only one value exists")]
enum Command {
    /// Make records from a mirror port or a tap
    Capture(capture::CaptureArgs),
    /// Make records from capture files
    Replay(replay::ReplayArgs),
    /// Receive RADIUS accounting, and keep the sessions in Redis for the probes
    Aaa(aaa::AaaArgs),
    /// Check that this host is ready to capture and what the mirror holds, and print the fixes and flags
    Doctor(doctor::DoctorArgs),
    /// Print protobuf records from files or Kafka as JSON lines
    Decode(decode::DecodeArgs),
    /// Generate seeded traffic with its expected records, in a file or on an interface
    Generate(generate::GenerateArgs),
    /// Watch a running probe
    Top(top::TopArgs),
    /// Print a man page
    #[command(after_help = "Example:\n  tapline manual capture | man -l -")]
    Manual(manual::ManualArgs),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(tapline completions bash)")]
    Completions(manual::CompletionsArgs),
    /// Run generated traffic through the whole probe; needs no NIC, root or broker
    Demo(demo::DemoArgs),
    /// Measure the workers' speed on this machine, with packets from memory
    Bench(bench::BenchArgs),
}

fn main() -> ExitCode {
    // Abort on any panic, so that a probe with a dead thread cannot appear healthy.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        std::process::abort();
    }));
    let result = match tapline_program::initialize::<Cli>(&SETTINGS_POLICY).command {
        Command::Doctor(args) => doctor::run(&args),
        Command::Capture(args) => capture::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Aaa(args) => aaa::run(&args),
        Command::Decode(args) => decode::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Generate(args) => generate::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Manual(args) => args.run::<Cli>().map(|()| ExitCode::SUCCESS),
        Command::Completions(args) => args.run::<Cli>().map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage_error) => usage_error.exit(),
        Err(error) => {
            console::print_to_stderr(format_args!("tapline: {error:#}"));
            ExitCode::FAILURE
        }
    })
}
