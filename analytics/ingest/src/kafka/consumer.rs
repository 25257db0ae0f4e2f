//! The poll and commit loop of one consumer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tapline_analytics_store::Snapshot;
use tapline_analytics_store::time::{self, TimeRange};
use tapline_kafka::Settings;
use tokio::runtime::Handle;

use super::group::GroupMember;
use super::partition::{MessageAction, MessageMetadata, Partition};
use super::position::Topic;
use super::{Archiver, MessageHandler};
use crate::loss::estimate_gap;

const COMMIT_INTERVAL: Duration = Duration::from_secs(2);
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const BROKER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ConsumerLoop<'a> {
    archiver: &'a Archiver,
    consumer: &'a BaseConsumer<GroupMember>,
    handler: &'a mut dyn MessageHandler,
    runtime: &'a Handle,
    topic: &'a Topic,
    partitions: BTreeMap<i32, Partition>,
    /// Includes every commit of this consumer.
    snapshot: Arc<Snapshot>,
    last_commit_time: Instant,
}

impl<'a> ConsumerLoop<'a> {
    /// Consumes until the archiver is stopped.
    pub fn run(
        archiver: &'a Archiver,
        consumer: &'a BaseConsumer<GroupMember>,
        handler: &'a mut dyn MessageHandler,
        runtime: &'a Handle,
    ) -> Result<()> {
        let topic = fetch_topic(consumer, &archiver.settings)?;
        let topic = consumer.context().topic.get_or_init(|| topic);
        consumer.subscribe(&[archiver.settings.topic()])?;
        handler.reset();
        let snapshot = runtime.block_on(archiver.table_writer.table.get_cached_snapshot())?;
        let (partitions, last_commit_time) = (BTreeMap::new(), Instant::now());
        let mut state = Self { archiver, consumer, handler, runtime, topic, partitions, snapshot, last_commit_time };
        loop {
            let event = consumer.poll(POLL_TIMEOUT);
            state.apply_assignment()?;
            match event {
                Some(Ok(message)) => state.handle_message(&message)?,
                Some(Err(KafkaError::PartitionEOF(id))) => {
                    _ = state.partitions.entry(id).and_modify(Partition::mark_end)
                }
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error.into()),
                Some(Err(error)) => consumer.context().error(error.clone(), &error.to_string()),
                None => {}
            }
            let is_stopping = archiver.stop.is_cancelled();
            let is_full = state.handler.get_batch().memory_bytes >= archiver.table_writer.batch_bytes;
            if is_stopping || is_full || state.last_commit_time.elapsed() >= COMMIT_INTERVAL {
                state.last_commit_time = Instant::now();
                state.commit()?;
                state.snapshot = runtime.block_on(archiver.table_writer.table.get_cached_snapshot())?;
            }
            if is_stopping {
                return Ok(());
            }
        }
    }

    /// After a rebalance, discards the uncommitted rows. The new owners of their partitions read them again.
    fn apply_assignment(&mut self) -> Result<()> {
        let assignment = self.consumer.context().assignment.lock().expect("the lock is not poisoned").take();
        let Some((snapshot, positions)) = assignment.transpose()? else { return Ok(()) };
        let topic_name = self.archiver.settings.topic();
        if !positions.is_empty() {
            tracing::info!("reading the partitions {:?} of {topic_name}", positions.keys());
        }
        let create_partition = |(id, position)| {
            (id, Partition::new(format!("{topic_name}/{id}"), self.topic.format_marker_key(id), position))
        };
        self.partitions = positions.into_iter().map(create_partition).collect();
        (self.snapshot, self.last_commit_time) = (snapshot, Instant::now());
        self.handler.reset();
        Ok(())
    }

    fn handle_message(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        let (id, offset) = (message.partition(), message.offset());
        let partition = self.partitions.get_mut(&id).with_context(|| format!("partition {id} is not assigned"))?;
        let (previous, timestamp) = (partition.current, message.timestamp().to_millis());
        let metadata = MessageMetadata { offset, timestamp, payload_bytes: message.payload_len() };
        let follows_deletion = match partition.advance(metadata, time::now() / 1000) {
            MessageAction::Read => false,
            MessageAction::Reread if self.handler.is_idempotent() => false,
            MessageAction::Skip | MessageAction::Reread => return Ok(()),
            MessageAction::Rewind => {
                return Ok(self.consumer.seek(message.topic(), id, Offset::Beginning, BROKER_TIMEOUT)?);
            }
            // Transaction markers and compaction also leave gaps, but not at the start of the log.
            MessageAction::ReadAfterGap { expected_offset } => {
                let (log_start, _) = self.consumer.fetch_watermarks(message.topic(), id, BROKER_TIMEOUT)?;
                if log_start > expected_offset && previous.next_offset.is_some() {
                    log_deletion(&partition.name, offset - expected_offset);
                }
                log_start > expected_offset
            }
        };
        let reject_count = self.handler.get_batch().rejects.len();
        self.handler.add_message(&self.snapshot, &partition.marker_key, message)?;
        let (batch, position) = (self.handler.get_batch(), &mut partition.current);
        position.max_row_time = position.max_row_time.max(batch.get_watermark());
        let row_times = batch.time_range.take();
        position.last_row_times = row_times.or(previous.last_row_times);
        if follows_deletion || (row_times.is_none() && batch.rejects.len() > reject_count && batch.loss.is_empty()) {
            let watermark = self.snapshot.watermark.filter(|_| previous.next_offset.is_some());
            let before = previous.last_row_times.or(previous.max_row_time.or(watermark).map(to_instant));
            batch.loss.extend(estimate_gap(before, row_times).iter());
        }
        for reject in batch.rejects[reject_count..].iter_mut().filter(|reject| reject.origin.is_none()) {
            (reject.origin, reject.position) = (Some(format!("{}/{}", partition.marker_key, position.epoch)), offset);
            if reject.source.is_empty() {
                reject.source.clone_from(&partition.name);
            }
        }
        Ok(())
    }

    /// Detects deleted messages that no later message reveals, once each time that a partition becomes idle.
    fn check_idle_partitions(&mut self) {
        for (&id, partition) in &mut self.partitions {
            if !partition.current.is_idle || std::mem::replace(&mut partition.is_log_start_checked, true) {
                continue;
            }
            let watermarks = self.consumer.fetch_watermarks(self.archiver.settings.topic(), id, BROKER_TIMEOUT);
            let Ok((log_start, _)) = watermarks else {
                partition.is_log_start_checked = false;
                return;
            };
            let position = &mut partition.current;
            let next_offset = *position.next_offset.get_or_insert(log_start);
            if log_start > next_offset {
                log_deletion(&partition.name, log_start - next_offset);
                let before = position.last_row_times.or(position.max_row_time.map(to_instant));
                // The watermark trails the newest row, and the deleted messages followed that row.
                let after = self.snapshot.watermark.filter(|&watermark| Some(watermark) > position.max_row_time);
                let loss = estimate_gap(before, after.map(to_instant));
                self.handler.get_batch().loss.extend(loss.iter());
            }
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.partitions.values_mut().for_each(Partition::update_activity);
        self.check_idle_partitions();
        let is_unchanged = self.partitions.values().all(|partition| partition.current == partition.stored);
        if is_unchanged && self.handler.get_batch().is_empty() {
            return Ok(());
        }
        let batch = self.handler.take_batch();
        if let Some(first) = batch.rejects.first() {
            let (count, offset, source) = (batch.rejects.len(), first.position, &first.source);
            tracing::warn!("setting aside {count} rows, the first at {offset} of {source}: {}", first.reason);
        }
        let updates = self.partitions.iter().map(|(&id, partition)| (id, (partition.stored, partition.current)));
        let updates = updates.collect();
        let build_transaction = |latest: &Snapshot| {
            let mut transaction = self.topic.build_transaction(latest, &updates)?;
            self.handler.prepare_commit(latest, &mut transaction).map(|()| transaction)
        };
        self.runtime.block_on(self.archiver.table_writer.append(&[&batch], build_transaction))?;
        self.partitions.values_mut().for_each(|partition| partition.stored = partition.current);
        self.publish_offsets();
        self.handler.finish_commit()
    }

    /// Commits the offsets to the group, for lag monitors only.
    fn publish_offsets(&self) {
        let mut offsets = TopicPartitionList::new();
        for (&id, partition) in &self.partitions {
            if let Some(offset) = partition.stored.next_offset {
                let _ = offsets.add_partition_offset(self.archiver.settings.topic(), id, Offset::Offset(offset));
            }
        }
        let _ = self.consumer.commit(&offsets, CommitMode::Async);
    }
}

fn to_instant(time: time::Micros) -> TimeRange {
    TimeRange::containing(time, 1)
}

fn log_deletion(partition_name: &str, message_count: i64) {
    tracing::error!("the brokers deleted {message_count} messages of {partition_name} before they were read");
}

fn fetch_topic(consumer: &BaseConsumer<GroupMember>, settings: &Settings) -> Result<Topic> {
    let name = settings.topic();
    let metadata = consumer.fetch_metadata(Some(name), BROKER_TIMEOUT);
    // Serves the log queue, which has the reason for a broker's refusal.
    consumer.poll(Duration::ZERO);
    let metadata = metadata.with_context(|| format!("cannot reach Kafka at {}", settings.brokers()))?;
    let topic = metadata.topics().first().context("the brokers do not know the topic")?;
    if let Some(error) = topic.error() {
        bail!("waiting for the topic: {}", RDKafkaErrorCode::from(error));
    }
    let cluster_id = consumer.client().fetch_cluster_id(BROKER_TIMEOUT).context("the brokers give no cluster id")?;
    Ok(Topic { marker_prefix: format!("kafka/{cluster_id}/{name}"), partition_count: topic.partitions().len() as i32 })
}
