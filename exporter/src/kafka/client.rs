//! librdkafka's callbacks, and the check that a broker responds.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, Partitioner, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::bucket::BUCKET_COUNT;
use crate::error::Error;
use crate::monitor::lock;
use tapline_kafka::Settings;

/// The time allowed for brokers that refuse connections. A name with several addresses needs several attempts.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// The outcome of `message_count` messages of the batch `batch_id`.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeliveryReport {
    pub batch_id: usize,
    pub message_count: u32,
    pub error: Option<RDKafkaErrorCode>,
}

#[derive(Default)]
pub(super) struct ClientState {
    /// Incremented by every callback.
    pub event_count: u64,
    pub reports: Vec<DeliveryReport>,
    /// For each partition, the number of messages that await a delivery report.
    pub unreported: [u32; BUCKET_COUNT],
    /// No broker could be reached, and none has acknowledged anything since.
    pub are_all_brokers_down: bool,
    /// How many times all brokers were reported down since the last warning.
    pub connect_failures: u32,
    /// The most recent connection error.
    pub connection_error: Option<String>,
}

impl ClientState {
    /// `opaque` is `batch_id * BUCKET_COUNT + partition`.
    pub fn add_report(&mut self, opaque: usize, error: Option<RDKafkaErrorCode>) {
        let batch_id = opaque / BUCKET_COUNT;
        self.unreported[opaque % BUCKET_COUNT] -= 1;
        match self.reports.last_mut() {
            Some(last) if (last.batch_id, last.error) == (batch_id, error) => last.message_count += 1,
            _ => self.reports.push(DeliveryReport { batch_id, message_count: 1, error }),
        }
    }

    pub fn describe_error(&self) -> String {
        self.connection_error.clone().unwrap_or_else(|| "it is slow or does not respond".into())
    }
}

pub(super) struct CallbackContext {
    pub settings: Settings,
    pub partitioner: BucketPartitioner,
    state: Mutex<ClientState>,
}

impl CallbackContext {
    pub fn lock_state(&self) -> MutexGuard<'_, ClientState> {
        lock(&self.state)
    }

    pub fn build_unreachable_error(&self) -> Error {
        Error::Unreachable { brokers: self.settings.brokers().into(), reason: self.lock_state().describe_error() }
    }
}

pub(super) fn create_client<T: FromClientConfigAndContext<CallbackContext>>(
    settings: &Settings,
    config: &mut ClientConfig,
) -> Result<T, Error> {
    if config.get("debug").is_some() {
        config.set_log_level(RDKafkaLogLevel::Debug);
    }
    let context = CallbackContext {
        settings: settings.clone(),
        partitioner: BucketPartitioner::default(),
        state: Mutex::default(),
    };
    config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientCreation(reason) => Error::KafkaSettings(settings.redact(&reason)),
        other => Error::KafkaSettings(settings.redact(&other.to_string())),
    })
}

/// Returns the topic's metadata, or fails within 11 s. `poll` runs the client's callbacks.
pub(super) fn fetch_metadata(client: &Client<CallbackContext>, mut poll: impl FnMut()) -> Result<Metadata, Error> {
    let (context, start) = (client.context(), Instant::now());
    for timeout in [500, 1000, 2000, 7000].map(Duration::from_millis) {
        if let Ok(metadata) = client.fetch_metadata(Some(context.settings.topic()), timeout) {
            return Ok(metadata);
        }
        poll();
        if context.lock_state().are_all_brokers_down && start.elapsed() >= CONNECT_TIMEOUT {
            break;
        }
    }
    Err(context.build_unreachable_error())
}

impl ClientContext for CallbackContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.lock_state().event_count += 1;
        // Errors also come through `error`, and the rest only if the user has set `debug`.
        if level as u8 > RDKafkaLogLevel::Error as u8 {
            tracing::info!("kafka: {facility} {}", self.settings.redact(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut state = self.lock_state();
        state.event_count += 1;
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => {
                (state.are_all_brokers_down, state.connect_failures) = (true, state.connect_failures + 1)
            }
            Some(RDKafkaErrorCode::PartitionEOF) => {}
            _ => {
                // Remove the broker's name from the start and the connection's history from the end.
                let reason = reason.split(" (after ").next().unwrap_or(reason);
                let reason = reason.split_once("/bootstrap: ").map_or(reason, |(_, reason)| reason);
                state.connection_error = Some(self.settings.redact(reason));
            }
        }
    }
}

impl ConsumerContext for CallbackContext {}

impl ProducerContext<BucketPartitioner> for CallbackContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: usize) {
        let error =
            result.as_ref().err().map(|(error, _)| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail));
        let mut state = self.lock_state();
        state.event_count += 1;
        if error.is_none() {
            (state.are_all_brokers_down, state.connect_failures, state.connection_error) = (false, 0, None);
        }
        state.add_report(opaque, error);
    }

    fn get_custom_partitioner(&self) -> Option<&BucketPartitioner> {
        Some(&self.partitioner)
    }
}

/// A key is a bucket's number in two digits. A hash of so few keys would load the partitions unevenly.
#[derive(Default)]
pub(super) struct BucketPartitioner {
    partitions: AtomicUsize,
}

impl BucketPartitioner {
    /// The topic's partition count when a message was last partitioned, or 0 before the first.
    pub fn partitions(&self) -> usize {
        self.partitions.load(Relaxed)
    }

    pub fn encode_key(bucket: u8) -> [u8; 2] {
        [b'0' + bucket / 10, b'0' + bucket % 10]
    }
}

impl Partitioner for BucketPartitioner {
    fn partition(&self, _: &str, key: Option<&[u8]>, partitions: i32, _: impl Fn(i32) -> bool) -> i32 {
        self.partitions.store(partitions as usize, Relaxed);
        key.unwrap_or_default().iter().fold(0, |bucket, digit| bucket * 10 + i32::from(digit - b'0')) % partitions
    }
}
