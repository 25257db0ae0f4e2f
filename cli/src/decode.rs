//! `tapline decode`: protobuf records as JSON lines.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use tapline_exporter::kafka::{TopicEvent, TopicReader};
use tapline_exporter::{Format, read_spool_segment};
use tapline_kafka::Settings;
use tapline_kafka::rdkafka::Message;
use tapline_record::{
    DecodeError, FrameStatus, JsonEncoder, decode_records, detect_format, parse_frame_length, read_frame,
};
use tapline_text::Compression;

use crate::output::KafkaArgs;

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Args)]
#[command(after_help = "Examples:
  tapline decode records.pb records-*.pb.zst
  tapline decode /var/lib/tapline/spool
  tapline decode --kafka broker:9092 --follow")]
pub struct DecodeArgs {
    /// Files written with --format protobuf, plain or zstd, or a spool directory; - is standard input
    #[arg(value_name = "FILE", required_unless_present = "cluster", conflicts_with = "cluster")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    kafka: KafkaArgs,

    /// At the end of the topic, wait for more
    #[arg(long, requires = "cluster")]
    follow: bool,
}

/// Prints all that can be read, and fails if anything could not be.
pub fn run(args: &DecodeArgs) -> Result<ExitCode> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?);
    let mut printer = Printer { stdout, lines: Vec::new(), json: JsonEncoder::default(), error: None };
    let mut complete = true;
    let mut report = |outcome: Result<()>| {
        if let Err(error) = outcome {
            tracing::error!("{error:#}");
            complete = false;
        }
    };
    if let Some(settings) = args.kafka.build_settings()? {
        report(decode_topic(&settings, args.follow, &mut printer));
    }
    for path in args.files.iter().flat_map(|path| list_files(path)) {
        report(decode_file(&path, &mut printer).with_context(|| format!("cannot decode {}", path.display())));
    }
    printer.flush();
    match printer.error {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the records"),
        _ => Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

/// The files in the directory `path`, sorted by name, or else `path` itself.
fn list_files(path: &Path) -> BTreeSet<PathBuf> {
    path.read_dir().map_or_else(|_| [path.into()].into(), |files| files.flatten().map(|file| file.path()).collect())
}

fn decode_file(path: &Path, printer: &mut Printer) -> Result<()> {
    let mut result = Ok(());
    match read_spool_segment(path, |format, batch| result = result.and(printer.print_batch(format, batch)))? {
        None => decode_stream(path, printer),
        Some(0) => result.context("skipped some of its records"),
        Some(_) => bail!("parts of it are partially written or damaged, and were skipped"),
    }
}

fn decode_stream(path: &Path, printer: &mut Printer) -> Result<()> {
    let mut input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut head = Vec::new();
    input.by_ref().take(Compression::MAGIC_BYTES as u64).read_to_end(&mut head)?;
    let mut input: Box<dyn Read> = Box::new(head.as_slice().chain(input));
    if Compression::detect(&head) == Some(Compression::Zstd) {
        input = Box::new(zstd::Decoder::new(input)?);
    }
    let mut input = BufReader::with_capacity(BLOCK_BYTES, input);
    let (mut frame, mut decoded_count, mut skipped_count, mut first_error) = (Vec::new(), 0u64, 0u64, None);
    while printer.error.is_none() {
        // The next read may block on a pipe.
        if !parse_frame_length(input.buffer()).is_ok_and(|length| length <= input.buffer().len()) {
            printer.flush();
        }
        let result = match read_frame(&mut input, &mut frame)? {
            FrameStatus::Complete => printer.print_protobuf(&frame),
            FrameStatus::End => break,
            FrameStatus::Truncated if decoded_count == 0 => {
                bail!("{}, or it was not written with --format protobuf", DecodeError::Truncated)
            }
            FrameStatus::Truncated => bail!("after {decoded_count} records: {}", DecodeError::Truncated),
            FrameStatus::Malformed if decoded_count + skipped_count == 0 => Err(DecodeError::Malformed),
            FrameStatus::Malformed => bail!("after {decoded_count} records: {}", DecodeError::Malformed),
        };
        match result {
            Ok(()) => decoded_count += 1,
            Err(_) if decoded_count + skipped_count == 0 && detect_format(&frame) != Format::Protobuf => {
                bail!("it does not hold protobuf records; write it with --format protobuf")
            }
            Err(error) => (skipped_count, first_error) = (skipped_count + 1, first_error.or(Some(error))),
        }
    }
    match first_error {
        Some(error) => bail!("skipped {skipped_count} of its records; the first because {error}"),
        None => Ok(()),
    }
}

fn decode_topic(settings: &Settings, follow: bool, printer: &mut Printer) -> Result<()> {
    let mut reader = TopicReader::open(settings, follow)?;
    let mut unreadable = 0;
    while printer.error.is_none()
        && let Some(item) = reader.read()?
    {
        let (message, error) = match &item {
            TopicEvent::Idle => {
                printer.flush();
                continue;
            }
            TopicEvent::Unreadable(error, message) => (message, Some(error.to_string())),
            TopicEvent::Message(headers, message) => {
                (message, printer.print_batch(headers.format, item.payload()).err().map(|error| error.to_string()))
            }
        };
        if let Some(error) = error {
            unreadable += 1;
            if unreadable == 1 {
                tracing::warn!("partition {}, offset {}: {error}", message.partition(), message.offset());
            }
        }
    }
    if reader.duplicate_count() > 0 {
        tracing::info!("skipped {} duplicate messages", reader.duplicate_count());
    }
    if unreadable > 0 {
        bail!("{unreadable} messages in the topic {} could not be read", settings.topic());
    }
    Ok(())
}

struct Printer {
    stdout: File,
    lines: Vec<u8>,
    json: JsonEncoder,
    /// After it, nothing more is printed.
    error: Option<io::Error>,
}

impl Printer {
    /// Prints every valid record in `bytes`, and returns the first error.
    fn print_protobuf(&mut self, bytes: &[u8]) -> Result<(), DecodeError> {
        let mut result = Ok(());
        for record in decode_records(bytes) {
            result = result.and(record.map(|record| {
                self.json.encode(&record, &mut self.lines);
                self.end_line();
            }));
        }
        result
    }

    /// Like [`Self::print_protobuf`], for either format.
    fn print_batch(&mut self, format: Format, bytes: &[u8]) -> Result<(), DecodeError> {
        if format == Format::Protobuf {
            return self.print_protobuf(bytes);
        }
        let text = str::from_utf8(bytes).map_err(|_| DecodeError::Malformed)?;
        text.lines().try_for_each(|line| {
            // A probe escapes control characters; a message that has them must not reach a terminal.
            let printable = line.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
            let is_json = line.starts_with('{') && (printable || !line.contains(char::is_control));
            if is_json {
                self.lines.extend_from_slice(line.as_bytes());
                self.end_line();
            }
            if is_json { Ok(()) } else { Err(DecodeError::Malformed) }
        })
    }

    fn end_line(&mut self) {
        self.lines.push(b'\n');
        if self.lines.len() >= 4 * BLOCK_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.stdout.write_all(&self.lines).err();
        }
        self.lines.clear();
    }
}
