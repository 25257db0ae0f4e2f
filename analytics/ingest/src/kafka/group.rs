//! Consumer group membership. Each assigned partition starts at its last stored message.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tapline_analytics_store::{Snapshot, Table};
use tokio::runtime::Handle;

use super::ClientLogger;
use super::position::{Position, Topic};

/// The stored positions of the assigned partitions, and the version that they were read from.
type Assignment = (Arc<Snapshot>, BTreeMap<i32, Position>);

pub struct GroupMember {
    pub is_leader: Arc<AtomicBool>,
    pub table: Arc<Table>,
    pub runtime: Handle,
    pub logger: ClientLogger,
    pub topic: OnceLock<Topic>,
    /// The result of the last rebalance, until the consumer loop takes it.
    pub assignment: Mutex<Option<Result<Assignment>>>,
}

impl GroupMember {
    fn assign_offsets(&self, partitions: Option<&TopicPartitionList>) -> Result<Assignment> {
        let topic = self.topic.get().context("the topic's metadata is not known yet")?;
        let snapshot = self.runtime.block_on(self.table.load_snapshot())?;
        let mut positions = BTreeMap::new();
        for mut partition in partitions.into_iter().flat_map(TopicPartitionList::elements) {
            let position = topic.get_position(&snapshot, partition.partition())?;
            let last_offset = position.next_offset.filter(|&next| next > 0).map(|next| next - 1);
            partition.set_offset(last_offset.map_or(Offset::Beginning, Offset::Offset))?;
            positions.insert(partition.partition(), position);
        }
        Ok((snapshot, positions))
    }
}

impl ClientContext for GroupMember {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for GroupMember {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let partitions = if let Rebalance::Assign(partitions) = rebalance { Some(*partitions) } else { None };
        // A revocation does not change the leader, so that the jobs continue while Kafka is unreachable.
        if let Some(partitions) = partitions {
            let has_first_partition = partitions.elements().iter().any(|assigned| assigned.partition() == 0);
            self.is_leader.store(has_first_partition, Ordering::Relaxed);
        }
        *self.assignment.lock().expect("the lock is not poisoned") = Some(self.assign_offsets(partitions));
    }
}
