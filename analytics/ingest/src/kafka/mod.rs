//! Archiving a topic.
//!
//! The consumer group only distributes the partitions. Offsets are in the store, and a commit is refused if they have
//! changed, so an instance that has lost a partition without noticing cannot store a record twice.

mod consumer;
mod group;
mod logger;
mod partition;
mod position;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::BaseConsumer;
use rdkafka::message::BorrowedMessage;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::{Conflict, Snapshot, Transaction};
use tapline_kafka::Settings;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::consumer::ConsumerLoop;
use self::group::GroupMember;
pub use self::logger::{ClientLogger, create_client};
use super::{TableWriter, WriteBatch};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Decodes a topic's messages into rows, dropping repeated messages.
pub trait MessageHandler {
    /// Returns whether adding a stored message again can never duplicate its rows.
    fn is_idempotent(&self) -> bool;

    /// Adds the rows of `message` to the batch, whose `time_range` is `None` before the call.
    /// `snapshot` includes every commit of this consumer, and `partition_key` is a prefix for markers.
    /// A reject without an origin is given the message's partition and offset.
    fn add_message(&mut self, snapshot: &Snapshot, partition_key: &str, message: &BorrowedMessage<'_>) -> Result<()>;

    fn get_batch(&mut self) -> &mut WriteBatch;

    fn take_batch(&mut self) -> WriteBatch;

    /// Adds the markers that identify repeats of the batch's messages.
    fn prepare_commit(&self, latest: &Snapshot, transaction: &mut Transaction) -> Result<()>;

    fn finish_commit(&mut self) -> Result<()>;

    /// Discards everything added since the last commit.
    fn reset(&mut self);
}

pub struct Archiver {
    pub table_writer: TableWriter,
    pub settings: Settings,
    /// Set if the last assignment gave this instance partition 0.
    pub leader: Arc<AtomicBool>,
    pub stop: CancellationToken,
}

impl Archiver {
    /// Blocks until `stop` is cancelled. Retries after broker and store errors, and fails only on invalid settings.
    pub fn run(&self, handler: &mut dyn MessageHandler, runtime: &Handle) -> Result<()> {
        let topic = self.settings.topic();
        while !self.stop.is_cancelled() {
            let consumer = self.create_consumer(runtime)?;
            match ConsumerLoop::run(self, &consumer, handler, runtime) {
                Ok(()) => {}
                Err(error) if error.is::<Conflict>() => {
                    tracing::info!("another writer has stored messages of {topic}; rejoining the consumer group");
                }
                Err(error) => {
                    tracing::warn!("archiving {topic}: {}; retrying", self.settings.redact(&format_error(&error)));
                    std::thread::sleep(RETRY_DELAY);
                }
            }
        }
        Ok(())
    }

    fn create_consumer(&self, runtime: &Handle) -> Result<BaseConsumer<GroupMember>> {
        // Each store needs the whole topic, so each has its own group.
        let table = self.table_writer.table.clone();
        let table_id = runtime.block_on(table.get_cached_snapshot())?.id.clone();
        let group_id = format!("tapline-analytics-{}-{table_id}", self.settings.topic());
        let queue_kilobytes = (self.table_writer.batch_bytes / 2048).max(1024).to_string();
        let mut config = self.settings.client_config(&[
            ("group.id", &group_id),
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "1000"),
            ("queued.max.messages.kbytes", &queue_kilobytes),
            ("fetch.queue.backoff.ms", "20"),
            ("fetch.wait.max.ms", "200"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ]);
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.set("enable.partition.eof", "true").set("partition.assignment.strategy", "range");
        let member = GroupMember {
            is_leader: self.leader.clone(),
            table,
            runtime: runtime.clone(),
            logger: ClientLogger::new(self.settings.clone()),
            topic: Default::default(),
            assignment: Default::default(),
        };
        create_client(&self.settings, &mut config, member)
    }
}
