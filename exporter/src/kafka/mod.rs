//! The Kafka sink, and a reader for its topic.

mod bucket;
mod client;
mod mock_broker;
mod producer;
mod reader;
mod send_queue;
mod sink;

pub use mock_broker::MockBroker;
pub use reader::{TopicEvent, TopicReader, count_brokers_and_partitions};
pub use sink::KafkaConfig;
