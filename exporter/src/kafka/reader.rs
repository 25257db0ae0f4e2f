//! Reading a topic from its beginning, each message once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::metadata::Metadata;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, CallbackContext};
use crate::error::Error;
use tapline_kafka::{HeaderError, MessageHeaders, SequenceSet, Settings};

/// The maximum time without a response before the end of the topic is reached.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

const DEFAULTS: [(&str, &str); 8] = [
    // librdkafka needs a name, though no group is joined and no offset committed.
    ("group.id", "tapline-decode"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("fetch.wait.max.ms", "50"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "16384"),
    ("check.crcs", "true"),
];

/// The result of [`TopicReader::read`].
pub enum TopicEvent<'a> {
    /// A message whose ID is new.
    Message(MessageHeaders, BorrowedMessage<'a>),
    /// A message that this version cannot read.
    Unreadable(HeaderError, BorrowedMessage<'a>),
    /// No message arrived within the poll timeout.
    Idle,
}

pub struct TopicReader {
    consumer: BaseConsumer<CallbackContext>,
    /// The partitions whose end has not been reached.
    unfinished: BTreeSet<i32>,
    follow: bool,
    seen: SequenceSet,
    duplicate_count: u64,
}

impl TopicReader {
    /// With `follow` it waits for more at the end of the topic.
    pub fn open(settings: &Settings, follow: bool) -> Result<Self, Error> {
        let (consumer, metadata) = connect(settings)?;
        let mut assignment = TopicPartitionList::new();
        let mut unfinished = BTreeSet::new();
        for topic in metadata.topics() {
            if let Some(error) = topic.error() {
                return Err(build_read_error(settings, error.into()));
            }
            for partition in topic.partitions() {
                unfinished.insert(partition.id());
                assignment.add_partition(topic.name(), partition.id());
            }
        }
        let assigned = assignment.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&assignment));
        assigned.map_err(|error| Error::KafkaSettings(error.to_string()))?;
        Ok(Self { consumer, unfinished, follow, seen: SequenceSet::default(), duplicate_count: 0 })
    }

    /// How many messages were dropped because they had been read before.
    pub fn duplicate_count(&self) -> u64 {
        self.duplicate_count
    }

    /// Returns nothing once every partition has been read to its end.
    pub fn read(&mut self) -> Result<Option<TopicEvent<'_>>, Error> {
        let (start, context) = (Instant::now(), self.consumer.context());
        while self.follow || !self.unfinished.is_empty() {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => match MessageHeaders::from_message(&message) {
                    Ok(headers) if self.seen.insert(headers.id) => {
                        return Ok(Some(TopicEvent::Message(headers, message)));
                    }
                    Ok(_) => self.duplicate_count += 1,
                    Err(error) => return Ok(Some(TopicEvent::Unreadable(error, message))),
                },
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(self.unfinished.remove(&partition)),
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    return Err(build_read_error(&context.settings, code));
                }
                Some(Err(KafkaError::MessageConsumption(
                    code @ (RDKafkaErrorCode::TopicAuthorizationFailed
                    | RDKafkaErrorCode::UnknownTopicOrPartition
                    | RDKafkaErrorCode::BadMessage
                    | RDKafkaErrorCode::BadCompression),
                ))) => return Err(build_read_error(&context.settings, code)),
                _ if self.follow => return Ok(Some(TopicEvent::Idle)),
                _ if start.elapsed() >= RESPONSE_TIMEOUT => return Err(context.build_unreachable_error()),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl TopicEvent<'_> {
    /// The message's records: length-delimited protobuf, or one JSON object.
    pub fn payload(&self) -> &[u8] {
        match self {
            Self::Message(_, message) => message.payload().unwrap_or_default(),
            _ => &[],
        }
    }
}

/// How many brokers the cluster has, and how many partitions the topic if it exists. Creates nothing.
pub fn count_brokers_and_partitions(settings: &Settings) -> Result<(usize, Option<usize>), Error> {
    let (_, metadata) = connect(settings)?;
    let partitions = match metadata.topics().first().map(|topic| (topic.error().map(Into::into), topic)) {
        Some((None, topic)) => Some(topic.partitions().len()),
        Some((Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed), _)) => {
            return Err(build_read_error(settings, code));
        }
        _ => None,
    };
    Ok((metadata.brokers().len(), partitions))
}

fn connect(settings: &Settings) -> Result<(BaseConsumer<CallbackContext>, Metadata), Error> {
    let consumer: BaseConsumer<CallbackContext> =
        client::create_client(settings, &mut settings.client_config(&DEFAULTS))?;
    let poll = || while consumer.poll(Duration::from_millis(10)).is_some() {};
    let metadata = client::fetch_metadata(consumer.client(), poll)?;
    Ok((consumer, metadata))
}

fn build_read_error(settings: &Settings, code: RDKafkaErrorCode) -> Error {
    let reason = match code {
        RDKafkaErrorCode::UnknownTopicOrPartition => "there is no such topic; name another with --topic".into(),
        RDKafkaErrorCode::TopicAuthorizationFailed => "not authorised; grant this client Read on the topic".into(),
        other => other.to_string(),
    };
    Error::Unreadable { topic: settings.topic().into(), reason }
}
