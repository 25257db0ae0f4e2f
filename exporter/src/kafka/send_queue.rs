//! Queues batches until their partition has no unacknowledged message.
//!
//! An idempotent librdkafka producer sends nothing to a partition that has five messages in flight, and its thread
//! spins while more are queued, so a slow broker would consume a core. It therefore receives one request's batches at a
//! time.

use std::collections::VecDeque;

use super::bucket::BUCKET_COUNT;
use tapline_kafka::MessageHeaders;

/// The maximum size of a message's key, headers and length fields.
const FRAMING_BYTES: usize = 100;

pub(super) struct QueuedBatch {
    pub batch_id: usize,
    pub headers: MessageHeaders,
    pub bucket: u8,
    pub message_count: u32,
    /// Spooled batches are sent after all live ones.
    pub is_from_spool: bool,
    pub bytes: Vec<u8>,
}

/// Batches not yet passed to librdkafka. Until the partition count is known, all count as partition 0.
#[derive(Default)]
pub(super) struct SendQueue {
    live: VecDeque<QueuedBatch>,
    spooled: VecDeque<QueuedBatch>,
}

impl SendQueue {
    pub fn push(&mut self, queued: QueuedBatch) {
        if queued.is_from_spool { &mut self.spooled } else { &mut self.live }.push_back(queued);
    }

    /// For each partition that is not busy, calls `send` with its next batches: up to `request_bytes`, and at least
    /// one.
    pub fn release(
        &mut self,
        partition_count: usize,
        is_busy: impl Fn(usize) -> bool,
        request_bytes: usize,
        mut send: impl FnMut(usize, &QueuedBatch),
    ) {
        let mut filled: [_; BUCKET_COUNT] = std::array::from_fn(|partition| (!is_busy(partition)).then_some(0));
        let mut keep = |queued: &QueuedBatch| {
            let partition = usize::from(queued.bucket) % partition_count.clamp(1, BUCKET_COUNT);
            let bytes = queued.bytes.len() + FRAMING_BYTES * queued.message_count as usize;
            filled[partition] = filled[partition]
                .filter(|&filled_bytes| filled_bytes == 0 || filled_bytes + bytes <= request_bytes)
                .map(|filled_bytes| filled_bytes + bytes);
            filled[partition].inspect(|_| send(partition, queued)).is_none()
        };
        self.live.retain(&mut keep);
        self.spooled.retain(&mut keep);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tapline_record::Format;

    #[test]
    fn an_idle_partition_gets_one_request_with_live_batches_first_and_a_busy_one_blocks_no_other() {
        let mut send_queue = SendQueue::default();
        let headers = MessageHeaders { format: Format::Protobuf, id: Default::default() };
        for (batch_id, (bucket, size)) in [(0, 300), (1, 5000), (2, 300), (0, 300), (2, 1)].into_iter().enumerate() {
            send_queue.push(QueuedBatch {
                batch_id,
                headers,
                bucket,
                message_count: 1,
                is_from_spool: batch_id == 0,
                bytes: vec![0; size],
            });
        }
        let mut release = |busy_partition| {
            let mut batch_ids = Vec::new();
            send_queue.release(
                2,
                |partition| partition == busy_partition,
                1000,
                |_, queued| batch_ids.push(queued.batch_id),
            );
            batch_ids
        };
        assert_eq!([release(1), release(0), release(1), release(9)], [vec![2, 3, 4], vec![1], vec![0], vec![]]);
    }
}
