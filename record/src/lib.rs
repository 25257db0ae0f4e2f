//! The record that probes export, and its protobuf and JSON encodings.
//!
//! Every field is declared once, in `schema.rs`, with its record types and its privacy class. The struct, both
//! encoders, the decoder and `tapline.proto` are derived from that table. A [`Record`] borrows its text, so creating
//! one does not allocate.

#![forbid(unsafe_code)]

mod encoder;
mod format;
mod framing;
mod host;
mod json;
mod protobuf;
mod schema;
mod time;
mod value;
mod wire;

pub use encoder::{Encoder, EncoderFactory};
pub use format::{Format, Framing};
pub use framing::{
    FrameStatus, MAX_RECORD_BYTES, Records, decode_records, detect_format, parse_frame_length, read_frame,
};
pub use host::{find_host_range, find_registrable_domain, normalize_host};
pub use json::JsonEncoder;
pub use protobuf::{DecodeError, generate_proto_file, visit_protobuf_fields};
pub use schema::{Field, Privacy, Record, SCHEMA_VERSION};
pub use time::Timestamp;
pub use value::{List, RecordType, RecordTypes, Type, Value};
