//! Opens a path or a stream, and decompresses it.

use std::fs::File;
use std::io::{self, BufReader, Cursor, IsTerminal, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flate2::bufread::MultiGzDecoder;
use tapline_text::Compression;

use super::error::{Error, ErrorKind};

const STANDARD_INPUT: &str = "standard input";
const PIPE_BYTES: libc::c_int = 1 << 20;
const PIPE_TIMEOUT_MS: libc::c_int = 100;

type Stream = Box<dyn Read + Send>;

/// The number of bytes read so far, before decompression.
#[derive(Clone, Debug)]
pub struct Progress {
    read_bytes: Arc<AtomicU64>,
    total: Option<u64>,
}

impl Progress {
    pub(super) fn new(total: Option<u64>) -> Self {
        Self { read_bytes: Arc::default(), total }
    }

    pub fn bytes_read(&self) -> u64 {
        self.read_bytes.load(Relaxed)
    }

    /// The size of all the files, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total
    }
}

/// A named file or stream.
pub(super) struct InputSource {
    name: String,
    location: Location,
}

enum Location {
    Regular {
        path: PathBuf,
        size: u64,
    },
    /// A named pipe or a device. Opening it can block, so it is opened after the other paths are checked.
    Special(PathBuf),
    Open(Stream),
}

impl InputSource {
    pub fn from_path(path: &Path) -> Result<Self, Error> {
        let name = if path == "-" { STANDARD_INPUT.to_owned() } else { path.display().to_string() };
        match Location::from_path(path) {
            Ok(location) => Ok(Self { name, location }),
            Err(kind) => Err(Error { file: name, kind }),
        }
    }

    pub fn from_stream(name: &str, stream: Stream) -> Self {
        Self { name: name.to_owned(), location: Location::Open(stream) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_standard_input(&self) -> bool {
        matches!(self.location, Location::Open(_)) && self.name == STANDARD_INPUT
    }

    /// Returns the size of a regular file, which is the only type of input that can be reopened.
    pub fn size(&self) -> Option<u64> {
        if let Location::Regular { size, .. } = self.location { Some(size) } else { None }
    }

    pub fn build_error(&self, kind: ErrorKind) -> Error {
        Error { file: self.name.clone(), kind }
    }

    /// Unless `keep_open` is set, a regular file has a descriptor only during each read.
    pub fn open(&mut self, progress: &Progress, keep_open: bool, chunk_size: usize) -> Result<Input, ErrorKind> {
        let inner: Stream = match &mut self.location {
            Location::Regular { path, .. } if keep_open => Box::new(File::open(path)?),
            Location::Regular { path, .. } => Box::new(ReopeningReader { path: path.clone(), offset: 0 }),
            Location::Special(path) => Box::new(Pipe::new(File::open(path)?)?),
            Location::Open(stream) => std::mem::replace(stream, Box::new(io::empty())),
        };
        Input::new(CountingReader { inner, progress: progress.clone() }, chunk_size)
    }
}

impl Location {
    fn from_path(path: &Path) -> Result<Self, ErrorKind> {
        if path == "-" {
            return Ok(Self::Open(Box::new(Pipe::new(io::stdin().as_fd().try_clone_to_owned()?.into())?)));
        }
        match path.metadata()? {
            metadata if metadata.is_dir() => Err(ErrorKind::Directory),
            metadata if metadata.is_file() => Ok(Self::Regular { path: path.to_owned(), size: metadata.len() }),
            _ => Ok(Self::Special(path.to_owned())),
        }
    }
}

/// The bytes of a capture, decompressed if necessary.
pub(super) struct Input {
    stream: Stream,
    compression: Option<Compression>,
}

/// The result of one read.
pub(super) enum ReadStatus {
    Bytes(usize),
    TimedOut,
    End,
    /// The compressed stream ends prematurely.
    Truncated,
}

impl Input {
    fn new(mut inner: CountingReader, chunk_size: usize) -> Result<Self, ErrorKind> {
        let mut magic = Vec::new();
        while let Err(error) =
            inner.by_ref().take((Compression::MAGIC_BYTES - magic.len()) as u64).read_to_end(&mut magic)
        {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error.into());
            }
        }
        let rewound = Cursor::new(magic.clone()).chain(inner);
        let compression = Compression::detect(&magic);
        let stream: Stream = match compression {
            None => Box::new(rewound),
            Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(BufReader::with_capacity(chunk_size, rewound))),
            Some(Compression::Zstd) => {
                Box::new(zstd::Decoder::with_buffer(BufReader::with_capacity(chunk_size, rewound))?)
            }
            Some(Compression::Zip) => return Err(ErrorKind::ZipArchive),
            Some(other) => return Err(ErrorKind::UnsupportedCompression(other.name())),
        };
        Ok(Self { stream, compression })
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<ReadStatus, ErrorKind> {
        match self.stream.read(buffer) {
            Ok(0) => Ok(ReadStatus::End),
            Ok(length) => Ok(ReadStatus::Bytes(length)),
            Err(cause) => match (cause.kind(), self.compression.map(Compression::name)) {
                (io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted, _) => Ok(ReadStatus::TimedOut),
                (io::ErrorKind::UnexpectedEof, _) => Ok(ReadStatus::Truncated),
                (_, Some(tool)) if cause.raw_os_error().is_none() => Err(ErrorKind::Compression { tool, cause }),
                _ => Err(cause.into()),
            },
        }
    }
}

struct CountingReader {
    inner: Stream,
    progress: Progress,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.progress.read_bytes.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}

struct ReopeningReader {
    path: PathBuf,
    offset: u64,
}

impl Read for ReopeningReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = File::open(&self.path)?.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// Reads with a timeout, so that the caller can flush its records and handle a signal.
struct Pipe(File);

impl Pipe {
    fn new(file: File) -> Result<Self, ErrorKind> {
        if file.is_terminal() {
            return Err(ErrorKind::Terminal);
        }
        // SAFETY: the descriptor is open, and the command takes a plain integer. A failure costs only speed.
        unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) };
        Ok(Self(file))
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut descriptor = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        match unsafe { libc::poll(&mut descriptor, 1, PIPE_TIMEOUT_MS) } {
            1 => self.0.read(buffer),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}
