//! Kafka client settings, message headers and sequence sets, shared by the probe's producer and its consumers.

#![forbid(unsafe_code)]

mod headers;
mod sequence_set;
mod settings;

pub use headers::{HeaderError, MessageHeaders, MessageId};
pub use rdkafka;
pub use sequence_set::SequenceSet;
pub use settings::{DEFAULT_TOPIC, Settings, SettingsError};
