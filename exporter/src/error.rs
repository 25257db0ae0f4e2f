//! Errors that prevent an export from starting or continuing.

use std::io;
use std::path::PathBuf;

use tapline_record::Format;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Not reported to the user: the reader has closed the pipe.
    #[error("the output was closed by its reader")]
    Closed,
    #[error("cannot write to {name}: {error}; check the directory, its permissions and its free space")]
    Output { name: String, error: io::Error },
    #[error("{} holds something other than {} records; name another file", path.display(), format.name())]
    OtherContent { path: PathBuf, format: Format },
    #[error("another process is writing to {}; name another file", .0.display())]
    OutputInUse(PathBuf),
    #[error("cannot keep a spool in {}: {error}; name a writable directory with --state-dir", directory.display())]
    Spool { directory: PathBuf, error: io::Error },
    #[error("another probe is using {}; give each probe its own --state-dir", .0.display())]
    SpoolInUse(PathBuf),
    #[error("the spool file {} is from another version of Tapline; drain it with that version, or remove it", .0.display())]
    SpoolVersion(PathBuf),
    #[error("cannot use the Kafka settings: {0}")]
    KafkaSettings(String),
    #[error("cannot reach Kafka at {brokers}: {reason}; check the address, the broker and the security settings")]
    Unreachable { brokers: String, reason: String },
    #[error("Kafka refuses records for the topic {topic}: {reason}")]
    Refused { topic: String, reason: String },
    #[error("cannot read the Kafka topic {topic}: {reason}")]
    Unreadable { topic: String, reason: String },
    #[error("cannot start the exporter: {0}")]
    Start(io::Error),
}
