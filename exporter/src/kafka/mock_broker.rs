//! A Kafka cluster inside this process, for the demo.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use tapline_record::{Record, decode_records};

use tapline_kafka::{DEFAULT_TOPIC, Settings};

use super::bucket::BUCKET_COUNT;
use super::reader::TopicReader;
use crate::error::Error;

/// librdkafka's mock broker on a loopback port. It keeps only the last 5 MiB of each of its 32 partitions:
/// about a million records in all.
pub struct MockBroker {
    _cluster: MockCluster<'static, DefaultProducerContext>,
    settings: Settings,
}

impl MockBroker {
    pub fn start() -> Result<Self, Error> {
        fn convert_error(error: impl ToString) -> Error {
            Error::Start(std::io::Error::other(error.to_string()))
        }
        let cluster = MockCluster::new(1).map_err(convert_error)?;
        cluster.create_topic(DEFAULT_TOPIC, BUCKET_COUNT as i32, 1).map_err(convert_error)?;
        let settings = Settings::new(&cluster.bootstrap_servers(), DEFAULT_TOPIC, None, &[]).map_err(convert_error)?;
        Ok(Self { _cluster: cluster, settings })
    }

    pub fn settings(&self) -> Settings {
        self.settings.clone()
    }

    /// Calls `visit` for every protobuf record in the topic, and returns their count.
    pub fn read_records(&self, mut visit: impl FnMut(&Record<'_>)) -> Result<u64, Error> {
        let (mut reader, mut count) = (TopicReader::open(&self.settings, false)?, 0);
        while let Some(item) = reader.read()? {
            for record in decode_records(item.payload()) {
                let topic = || self.settings.topic().into();
                visit(&record.map_err(|error| Error::Unreadable { topic: topic(), reason: error.to_string() })?);
                count += 1;
            }
        }
        Ok(count)
    }
}
