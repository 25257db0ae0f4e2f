//! Passes batches to librdkafka, and classifies its errors.

use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use tapline_record::{Format, Framing};

use super::bucket::BUCKET_COUNT;
use super::client::{self, BucketPartitioner, CallbackContext, ClientState};
use super::send_queue::{QueuedBatch, SendQueue};
use crate::batch::{Batch, BatchLayout};
use crate::error::Error;
use crate::sink::Mode;
use tapline_kafka::{MessageHeaders, Settings};

/// A little under librdkafka's `batch.size`.
const REQUEST_BYTES: usize = 950_000;

/// One failure may concern only the first address of a name.
const MAX_CONNECT_FAILURES: u32 = 4;

const DEFAULTS: [(&str, &str); 7] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("compression.type", "zstd"),
    ("compression.level", "1"),
    // Long enough to enqueue a complete request.
    ("linger.ms", "3"),
    // The sink limits the bytes in flight.
    ("queue.buffering.max.messages", "0"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

/// What a delivery error applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorScope {
    /// A retry may succeed.
    Transient,
    /// Every batch is rejected until the cluster's configuration changes.
    Topic,
    /// Only this batch is rejected, permanently.
    Batch,
}

impl ErrorScope {
    /// Returns the scope of `code`, and a message for the user.
    pub fn classify(code: Code) -> (Self, String) {
        let (scope, advice) = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize => (
                Self::Batch,
                "a message is too large; raise the topic's max.message.bytes, or give its value as -X message.max.bytes",
            ),
            Code::InvalidRecord | Code::InvalidTimestamp => {
                (Self::Batch, "a message is invalid for it; check the topic's settings and this host's clock")
            }
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition | Code::InvalidTopic => {
                (Self::Topic, "there is no such topic; create it, or name another with --topic")
            }
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                (Self::Topic, "not authorised; grant this client Write on the topic and IdempotentWrite on the cluster")
            }
            Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat | Code::UnsupportedFeature => {
                (Self::Topic, "the broker or topic is too old for these settings; check -X compression.type")
            }
            _ => return (Self::Transient, code.to_string()),
        };
        (scope, advice.into())
    }
}

pub(super) struct Producer {
    client: BaseProducer<CallbackContext, BucketPartitioner>,
    send_queue: SendQueue,
    /// When each partition's messages were last passed to librdkafka.
    produced_at: [Instant; BUCKET_COUNT],
    request_bytes: usize,
}

impl Producer {
    pub fn new(settings: &Settings, mode: Mode) -> Result<Self, Error> {
        // Under live capture the sink abandons a batch itself, after it is in the spool.
        let timeout = ("message.timeout.ms", if mode == Mode::Live { "0" } else { "60000" });
        let mut config = settings.client_config(&[&DEFAULTS[..], &[timeout]].concat());
        let limit = config.get("message.max.bytes").and_then(|limit| limit.parse().ok());
        let request_bytes = limit.unwrap_or(usize::MAX).min(REQUEST_BYTES);
        let client = client::create_client(settings, &mut config)?;
        Ok(Self {
            client,
            send_queue: SendQueue::default(),
            produced_at: [Instant::now(); BUCKET_COUNT],
            request_bytes,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.client.context().settings
    }

    /// The maximum batch size, which allows for Kafka's framing within `message.max.bytes`.
    pub fn batch_bytes(&self) -> usize {
        BatchLayout::DEFAULT_MAX_BYTES.min(self.request_bytes / 2)
    }

    pub fn check_reachable(&self) -> Result<(), Error> {
        client::fetch_metadata(self.client.client(), || self.poll()).map(drop)
    }

    pub fn build_unreachable_error(&self) -> Error {
        self.client.context().build_unreachable_error()
    }

    /// Whether connecting has failed repeatedly. If so, resets the count.
    pub fn take_repeated_failures(&self) -> bool {
        let mut state = self.lock_state();
        state.connect_failures >= MAX_CONNECT_FAILURES && std::mem::take(&mut state.connect_failures) > 0
    }

    /// Queues a batch as messages numbered from `headers` on. Each gets a report.
    pub fn send(&mut self, batch_id: usize, headers: MessageHeaders, batch: &Batch, is_from_spool: bool) {
        let (bucket, message_count) = (batch.bucket, count_messages(headers.format, batch));
        self.send_queue.push(QueuedBatch {
            batch_id,
            headers,
            bucket,
            message_count,
            is_from_spool,
            bytes: batch.bytes.clone(),
        });
    }

    /// Whether librdkafka has held some messages for this long without a report.
    pub fn is_unresponsive_for(&self, duration: Duration) -> bool {
        let unreported = self.lock_state().unreported;
        unreported
            .iter()
            .zip(&self.produced_at)
            .any(|(&message_count, produced_at)| message_count > 0 && produced_at.elapsed() >= duration)
    }

    /// Passes librdkafka the batches that it can send immediately.
    pub fn dispatch(&mut self) {
        let (client, unreported) = (&self.client, self.lock_state().unreported);
        let (partition_count, is_busy) =
            (client.context().partitioner.partitions(), |partition: usize| unreported[partition] > 0);
        self.send_queue.release(partition_count, is_busy, self.request_bytes, |partition, queued| {
            self.produced_at[partition] = Instant::now();
            produce(client, partition, queued);
        });
    }

    /// Serves all callbacks that are due.
    pub fn poll(&self) {
        loop {
            let before = self.lock_state().event_count;
            self.client.poll(Duration::ZERO);
            if self.lock_state().event_count == before {
                return;
            }
        }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, ClientState> {
        self.client.context().lock_state()
    }

    /// The error that has made this producer unusable, if any. A new producer may succeed.
    pub fn fatal_error(&self) -> Option<Code> {
        self.client.client().fatal_error().map(|(code, _)| code)
    }
}

fn produce(client: &BaseProducer<CallbackContext, BucketPartitioner>, partition: usize, queued: &QueuedBatch) {
    let (context, key, opaque) =
        (client.context(), BucketPartitioner::encode_key(queued.bucket), queued.batch_id * BUCKET_COUNT + partition);
    context.lock_state().unreported[partition] += queued.message_count;
    let mut headers = queued.headers;
    let mut send = |payload: &[u8]| {
        let record = BaseRecord::with_opaque_to(context.settings.topic(), opaque);
        if let Err((error, _)) = client.send(record.key(&key).payload(payload).headers(headers.encode())) {
            context.lock_state().add_report(opaque, Some(error.rdkafka_error_code().unwrap_or(Code::Fail)));
        }
        headers.id.sequence += 1;
    };
    match queued.headers.format.framing() {
        Framing::LengthDelimited => send(&queued.bytes),
        Framing::Lines => {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &queued.bytes) {
                send(&queued.bytes[start..end]);
                start = end + 1;
            }
        }
    }
}

/// How many messages a batch makes.
pub(super) fn count_messages(format: Format, batch: &Batch) -> u32 {
    match format.framing() {
        Framing::Lines => batch.record_count,
        Framing::LengthDelimited => 1,
    }
}
