//! `tapline generate`: synthetic traffic with its expected records, to a file or an interface.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::{ArgGroup, Args, value_parser};
use tapline_bench::{Frame, Media, Profile, Traffic, TrafficConfig, pcap};
use tapline_capture::host::Interface;
use tapline_capture::live::Sender;

use tapline_program::console::print_to_stderr;

const WRITE_BUFFER_BYTES: usize = 1 << 18;
/// After a stall the sender catches up by at most this much, so that it does not flood the receiver.
const MAX_CATCH_UP: Duration = Duration::from_millis(2);
/// A shorter delay is skipped, since a sleep would overshoot it.
const MIN_SLEEP: Duration = Duration::from_micros(200);

#[derive(Args)]
#[command(after_help = "Examples:
  tapline generate --profile requests --output requests.pcap --answers requests.json
  tapline generate --packets 10000 --output - | tapline replay -
  tapline generate --profile mobile --interface test0 --rate 200000")]
#[command(group(ArgGroup::new("destination").args(["output", "interface"]).required(true)))]
pub struct GenerateArgs {
    #[command(flatten)]
    traffic: TrafficArgs,

    /// Write a pcap file; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Send on an interface through AF_XDP
    #[arg(short, long, value_name = "IFACE")]
    interface: Option<String>,

    /// Packets a second, or 0 for as many as the interface takes
    #[arg(long, value_name = "PPS", default_value_t = 100_000, conflicts_with = "output")]
    rate: u32,

    /// Also write the records that the traffic must give, as JSON lines
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,

    /// Keep media requests in --answers, for a probe that runs with --keep-media
    #[arg(long, requires = "answers")]
    keep_media: bool,

    /// Replace files that exist, or send on an interface that carries this host's own traffic
    #[arg(long)]
    force: bool,
}

/// The traffic to generate.
#[derive(Args)]
pub struct TrafficArgs {
    /// The kind of traffic
    #[arg(long, value_enum, default_value = "mix", ignore_case = true)]
    pub profile: Profile,

    /// About this many packets; with fewer than the default, flows and subscribers shrink in step
    /// [default: 1 to 50 million, by profile]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub packets: Option<u64>,

    /// The same seed gives the same bytes
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl TrafficArgs {
    pub fn build_config(&self) -> TrafficConfig {
        TrafficConfig {
            profile: self.profile,
            packets: self.packets.unwrap_or(self.profile.full_size()),
            seed: self.seed,
        }
    }
}

pub fn run(args: &GenerateArgs) -> Result<ExitCode> {
    match generate_traffic(args) {
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) => {}
        result => result?,
    }
    Ok(ExitCode::SUCCESS)
}

fn generate_traffic(args: &GenerateArgs) -> Result<()> {
    ensure!(args.answers.is_none() || args.answers != args.output, "give --output and --answers different files");
    for path in [&args.output, &args.answers].into_iter().flatten().filter(|path| *path != "-" && !args.force) {
        let has_content = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        ensure!(!has_content, "{} exists; choose another name, or replace it with --force", path.display());
    }
    match (&args.output, &args.interface) {
        (Some(path), _) => write_file(args, path),
        (_, Some(name)) => send_frames(args, name),
        _ => unreachable!("clap requires a destination"),
    }
}

fn write_file(args: &GenerateArgs, path: &Path) -> Result<()> {
    let stream = create_file(path)?;
    ensure!(!stream.get_ref().is_terminal(), "a capture is not for a terminal; pipe it on, or name a file");
    let mut writer = pcap::Writer::new(stream).with_context(|| format_write_error(path))?;
    let (packets, bytes) = deliver_frames(args, |frame| writer.write(frame).with_context(|| format_write_error(path)))?;
    writer.finish().with_context(|| format_write_error(path))?;
    print_to_stderr(format_args!("wrote {packets} packets, {}", ByteSize(bytes).display().si()));
    Ok(())
}

fn send_frames(args: &GenerateArgs, name: &str) -> Result<()> {
    if !args.force
        && let Some(reason) = Interface::find_by_name(name)?.find_host_use()?
    {
        bail!("{name} {reason}, so synthetic traffic would reach a real network; use a test link, or --force");
    }
    let mut sender = Sender::open(name, 0)?;
    let frame_interval = Duration::from_secs(1).checked_div(args.rate);
    let started_at = Instant::now();
    let mut next_frame_at = started_at;
    let (packets, bytes) = deliver_frames(args, |frame| {
        if let Some(frame_interval) = frame_interval {
            let now = Instant::now();
            if next_frame_at > now + MIN_SLEEP {
                sender.flush()?;
                std::thread::sleep(next_frame_at.saturating_duration_since(Instant::now()));
            }
            next_frame_at = next_frame_at.max(now - MAX_CATCH_UP) + frame_interval;
        }
        Ok(sender.send(&frame.bytes)?)
    })?;
    sender.flush()?;
    let seconds = started_at.elapsed().as_secs_f64();
    let (rate, gigabits) = (packets as f64 / seconds, bytes as f64 * 8e-9 / seconds);
    print_to_stderr(format_args!(
        "sent {packets} packets in {seconds:.2} s: {rate:.0} packets/s, {gigabits:.2} Gbit/s"
    ));
    ensure!(sender.dropped() == 0, "{name} discarded {} of them; check its link, or lower --rate", sender.dropped());
    Ok(())
}

/// Passes every frame to `deliver`, writes the expected records, and returns the packet and byte counts.
fn deliver_frames(args: &GenerateArgs, mut deliver: impl FnMut(&Frame) -> Result<()>) -> Result<(u64, u64)> {
    let mut expected_output =
        args.answers.as_deref().map(|path| create_file(path).map(|file| (file, path))).transpose()?;
    let mut traffic = match expected_output {
        Some(_) => Traffic::with_expected_records(
            args.traffic.build_config(),
            if args.keep_media { Media::Kept } else { Media::Filtered },
        ),
        None => Traffic::new(args.traffic.build_config()),
    };
    let (mut packets, mut bytes) = (0, 0);
    while let Some(frame) = traffic.next() {
        deliver(&frame)?;
        (packets, bytes) = (packets + 1, bytes + frame.bytes.len() as u64);
        if let Some((file, path)) = &mut expected_output {
            file.write_all(&traffic.take_expected_records()).with_context(|| format_write_error(path))?;
        }
    }
    if let Some((mut file, path)) = expected_output {
        file.flush().with_context(|| format_write_error(path))?;
    }
    Ok((packets, bytes))
}

fn create_file(path: &Path) -> Result<BufWriter<File>> {
    let file = match path == "-" {
        true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        false => OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path),
    };
    Ok(BufWriter::with_capacity(WRITE_BUFFER_BYTES, file.with_context(|| format_write_error(path))?))
}

fn format_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
