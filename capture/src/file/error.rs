//! Errors and warnings about capture files.

use std::io;

/// A file that could not be read to its end.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {kind}")]
pub struct Error {
    pub file: String,
    pub kind: ErrorKind,
}

/// Why a file could not be read. Each message names a remedy.
#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    #[error("no such file; check the path")]
    NotFound,
    #[error("permission denied; make the file readable, or run as its owner")]
    PermissionDenied,
    #[error("this is a directory; name the capture files in it, for example with DIRECTORY/*.pcap")]
    Directory,
    #[error("this is a terminal; pipe a capture in, or name a file")]
    Terminal,
    #[error("`-` is named twice; it can be read only once")]
    DuplicateStdin,
    #[error("it is empty; check the program that wrote it")]
    Empty,
    #[error("not a pcap or pcapng capture; if it is a capture in another format, convert it with `editcap -F pcapng`")]
    NotACapture,
    #[error("this is a zip archive; use `unzip -p FILE | tapline replay -`")]
    ZipArchive,
    #[error("compressed with {0}, not gzip or zstd; use `{0} -dc FILE | tapline replay -`")]
    UnsupportedCompression(&'static str),
    #[error(
        "corrupt after {packet_count} packets ({reason}); the rest was not read: copy the file again, or try `pcapfix`"
    )]
    Corrupt { packet_count: u64, reason: &'static str },
    #[error("cannot be decompressed ({cause}); test the file with `{tool} -t`")]
    Compression { tool: &'static str, cause: io::Error },
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

impl From<io::Error> for ErrorKind {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Io(error),
        }
    }
}

/// A condition to report that does not by itself fail the replay.
#[derive(Debug, thiserror::Error)]
pub enum Warning {
    #[error("{file} is truncated after {packet_count} complete packets, which were all read")]
    Truncated { file: String, packet_count: u64 },
    #[error("{file} is empty, and was skipped")]
    Empty { file: String },
    /// A further failure, after the one that ends the replay.
    #[error(transparent)]
    AdditionalError(Error),
}
