//! The sink for a file, a pipe or standard output.

mod content;
mod rotating;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use content::ContentType;
use rotating::RotatingFile;
pub use rotating::Rotation;
use tapline_record::{EncoderFactory, Format};

use crate::batch::{Batch, BatchLayout};
use crate::error::Error;
use crate::monitor::LossCause;
use crate::sink::{Mode, Sink, SinkConfig, SinkContext};

const ZSTD_LEVEL: i32 = 1;
const COMPRESSED_BATCH_BYTES: usize = 4 * BatchLayout::DEFAULT_MAX_BYTES;
/// Bounds the writes that a power failure can lose.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Appends records to `path`, compressed if its name ends in `.zst`.
#[derive(Clone, Debug)]
pub struct FileConfig {
    pub path: PathBuf,
    pub rotation: Rotation,
    pub format: Format,
}

impl SinkConfig for FileConfig {
    fn name(&self) -> &'static str {
        "file"
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        let Self { path, rotation, format } = self.clone();
        let name = path.display().to_string();
        let is_compressed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zst"));
        let target = if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let stream = File::options().append(true).open(&path);
            Target::Stream(stream.map_err(|error| Error::Output { name: name.clone(), error })?)
        } else {
            let content_type = ContentType { format, is_compressed };
            match RotatingFile::open(path.clone(), content_type, rotation, context.mode) {
                Err(Error::OutputInUse(_)) if context.is_predecessor_running.is_some() => {
                    let has_same_content = File::open(&path).and_then(|file| content_type.matches_start(&file));
                    if !has_same_content.map_err(|error| Error::Output { name: name.clone(), error })? {
                        return Err(Error::OtherContent { path, format });
                    }
                    Target::Locked { path, content_type, rotation }
                }
                result => Target::File(result?),
            }
        };
        let compressor = is_compressed.then(FrameCompressor::new).transpose().map_err(Error::Start)?;
        Ok(Box::new(FileSink { target, name, format, compressor, context, synced_at: Instant::now() }))
    }
}

/// Writes records to standard output.
#[derive(Clone, Copy, Debug)]
pub struct StdoutConfig {
    pub format: Format,
}

impl SinkConfig for StdoutConfig {
    fn name(&self) -> &'static str {
        "stdout"
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        // `io::Stdout` is line-buffered: it would search each batch for its last newline and copy the remainder.
        let stdout = io::stdout().as_fd().try_clone_to_owned().map_err(Error::Start)?;
        let (target, name) = (Target::Stream(stdout.into()), "standard output".into());
        Ok(Box::new(FileSink {
            target,
            name,
            format: self.format,
            compressor: None,
            context,
            synced_at: Instant::now(),
        }))
    }
}

enum Target {
    /// Standard output, a pipe or a device.
    Stream(File),
    File(RotatingFile),
    /// A file that the predecessor is still writing.
    Locked {
        path: PathBuf,
        content_type: ContentType,
        rotation: Rotation,
    },
}

struct FileSink {
    target: Target,
    name: String,
    format: Format,
    compressor: Option<FrameCompressor>,
    context: SinkContext,
    synced_at: Instant,
}

impl Sink for FileSink {
    fn encoder_factory(&self) -> EncoderFactory {
        self.format.encoder_factory()
    }

    fn batch_layout(&self) -> BatchLayout {
        let max_bytes = if self.compressor.is_some() { COMPRESSED_BATCH_BYTES } else { BatchLayout::DEFAULT_MAX_BYTES };
        BatchLayout::sequential(match &self.target {
            Target::File(file) => file.max_bytes().min(max_bytes as u64) as usize,
            Target::Locked { rotation, .. } => rotation.max_bytes.unwrap_or(u64::MAX).min(max_bytes as u64) as usize,
            Target::Stream(_) => max_bytes,
        })
    }

    fn write(&mut self, batch: &mut Batch) {
        if self.context.monitor.failure().is_none() {
            match self.append(&batch.bytes) {
                Ok(()) => return self.context.monitor.count_delivered(batch.record_count, &batch.packet_times),
                Err(error) => self.handle_error(error),
            }
        }
        self.context.monitor.count_lost(LossCause::SinkFailed, batch.record_count);
    }

    fn is_inline(&self) -> bool {
        true
    }

    /// Two processes that wrote to one stream would interleave their batches.
    fn is_ready(&self) -> bool {
        match self.target {
            Target::Stream(_) => !self.context.has_running_predecessor(),
            Target::File(_) => true,
            Target::Locked { .. } => self.context.monitor.failure().is_some(),
        }
    }

    fn poll(&mut self) {
        if let Target::Locked { path, content_type, rotation } = &self.target {
            match RotatingFile::open(path.clone(), *content_type, *rotation, self.context.mode) {
                Ok(file) => self.target = Target::File(file),
                Err(Error::OutputInUse(_)) => {}
                Err(error) => self.context.monitor.set_failure(error),
            }
        }
        if self.synced_at.elapsed() >= SYNC_INTERVAL {
            self.sync_and_rotate();
        }
    }

    fn close(mut self: Box<Self>) {
        self.sync_and_rotate();
    }
}

impl FileSink {
    fn append<'a>(&'a mut self, mut bytes: &'a [u8]) -> io::Result<()> {
        if let Some(compressor) = &mut self.compressor {
            bytes = compressor.compress(bytes)?;
        }
        match &mut self.target {
            Target::Stream(stream) => stream.write_all(bytes),
            Target::File(file) => file.append(bytes),
            Target::Locked { .. } => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn sync_and_rotate(&mut self) {
        self.synced_at = Instant::now();
        if let Target::File(file) = &mut self.target
            && let Err(error) = file.sync().and_then(|()| file.rotate_if_due(0))
        {
            self.handle_error(error);
        }
    }

    /// Live capture continues with a file, since disk space may be freed. A stream may contain a partial batch, so
    /// its errors are permanent.
    fn handle_error(&self, error: io::Error) {
        let error = match error.kind() {
            io::ErrorKind::BrokenPipe => Error::Closed,
            _ => Error::Output { name: self.name.clone(), error },
        };
        match (&self.target, self.context.mode) {
            (Target::File(_), Mode::Live) => tracing::warn!("records are being lost: {error}"),
            _ => self.context.monitor.set_failure(error),
        }
    }
}

/// Compresses each batch as one zstd frame, so that a crash truncates at most one batch.
struct FrameCompressor {
    zstd: zstd::bulk::Compressor<'static>,
    frame: Vec<u8>,
}

impl FrameCompressor {
    fn new() -> io::Result<Self> {
        let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        zstd.include_checksum(true)?;
        Ok(Self { zstd, frame: Vec::new() })
    }

    fn compress(&mut self, bytes: &[u8]) -> io::Result<&[u8]> {
        self.frame.clear();
        self.frame.reserve(zstd::compress_bound(bytes.len()));
        self.zstd.compress_to_buffer(bytes, &mut self.frame)?;
        Ok(&self.frame)
    }
}
