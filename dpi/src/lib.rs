//! Packets in, records out.
//!
//! This crate opens no file or socket, reads no clock and starts no thread: time arrives with the packet.
//! A [`PacketDecoder`] decodes frames to their innermost packets. An [`Engine`] assigns these to flows, runs the
//! application parsers, and holds the results in a delay queue until signalling has had time to arrive. A
//! [`RecordEmitter`] then adds the subscriber and applies the rules.
//!
//! The modules are listed in layers, and none imports from a later layer.

#![deny(unsafe_code)]

// Shared definitions.
mod application;
mod chunked_vec;
mod clock;
mod counters;
mod diagnosis;
mod fields;
mod hash;
mod limits;
mod packet;

// Packets and flows.
mod dns_answers;
mod duplicates;
mod flow;

// From frames to packets, and the queue of results.
mod decode;
mod delay_queue;

// The two ends of the queue.
mod context;
mod emit;

// Stream reassembly.
mod service_requests;
mod tcp;

// Application parsers, and the detectors of `application`.
mod app;
mod classify;

// Parser selection and state, and the measurement of round trips and loss.
mod inspection;
mod quality;

// The pipeline.
mod engine;

pub use clock::{Clock, Now, Tick, Ticks};
pub use counters::{Counters, DropCause, Limit};
pub use decode::{PacketDecoder, PacketSink};
pub use delay_queue::Epoch;
pub use diagnosis::{CapturedDirections, Diagnosis, UnreadCounts, UnreadKind};
pub use dns_answers::DnsAnswers;
pub use emit::{RecordCounts, RecordEmitter};
pub use engine::{Engine, ImportError, PARSER_STATE_VERSION, Settings, ShuntCandidate};
pub use hash::Seed;
pub use limits::Budget;
pub use packet::{Packet, PacketBatch};
pub use service_requests::ServiceRequest;
