//! Logging of a Kafka client's events, with secrets redacted.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tapline_kafka::Settings;

/// librdkafka reports each failed connection attempt, many times a second while the brokers are down.
const ERROR_REPEAT_INTERVAL: Duration = Duration::from_secs(30);

pub struct ClientLogger {
    settings: Settings,
    /// The errors that were logged within the last `ERROR_REPEAT_INTERVAL`.
    recent_errors: Mutex<Vec<(Option<RDKafkaErrorCode>, Instant)>>,
}

impl ClientLogger {
    pub fn new(settings: Settings) -> Self {
        Self { settings, recent_errors: Mutex::default() }
    }
}

/// Creates a client whose `context` is a [`ClientLogger`] or delegates to one.
pub fn create_client<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &Settings,
    config: &mut ClientConfig,
    context: C,
) -> Result<T> {
    let client = config.set_log_level(RDKafkaLogLevel::Warning).create_with_context(context);
    client.map_err(|error| anyhow!("cannot use the Kafka settings: {}", settings.redact(&error.to_string())))
}

impl ClientContext for ClientLogger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // A failed connection is also reported as an error.
        if facility != "FAIL" {
            tracing::warn!("Kafka: {}", self.settings.redact(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut recent_errors) = (error.rdkafka_error_code(), self.recent_errors.lock().unwrap());
        recent_errors.retain(|(_, time)| time.elapsed() < ERROR_REPEAT_INTERVAL);
        if code != Some(RDKafkaErrorCode::PartitionEOF) && recent_errors.iter().all(|&(recent, _)| recent != code) {
            recent_errors.push((code, Instant::now()));
            tracing::warn!("Kafka: {}; retrying", self.settings.redact(reason));
        }
    }
}
