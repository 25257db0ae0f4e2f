//! The bounded queue from the writers to one sink's thread.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::batch::Batch;
use crate::sink::{Mode, Sink, SinkContext};

const MAX_PACING_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 256 << 20;
const FULL_RETRY_INTERVAL: Duration = Duration::from_millis(1);

enum QueueItem {
    Batch(Batch),
    /// No batch follows.
    End,
}

pub(crate) struct BatchQueue {
    sender: Sender<QueueItem>,
    receiver: Receiver<QueueItem>,
    memory_bytes: AtomicUsize,
    context: SinkContext,
}

impl BatchQueue {
    pub fn new(context: SinkContext) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver, memory_bytes: 0.into(), context }
    }

    /// Queues the contents of `batch`, or counts them as lost.
    pub fn push(&self, batch: &mut Batch) {
        // A replay runs at the pace of its primary sink. A long queue keeps a slow secondary sink from setting it.
        let sets_pace = self.context.mode == Mode::Replay && self.context.monitor.is_primary();
        let max_bytes = if sets_pace { MAX_PACING_BYTES } else { MAX_BYTES };
        while self.memory_bytes.load(Relaxed) >= max_bytes {
            if !self.may_block() {
                return self.context.monitor.count_queue_full(batch.record_count);
            }
            thread::sleep(FULL_RETRY_INTERVAL);
        }
        self.memory_bytes.fetch_add(batch.memory_bytes(), Relaxed);
        self.send(QueueItem::Batch(std::mem::replace(batch, self.context.pool.acquire())));
    }

    /// Live writers block only during shutdown, so that the final burst of records is not dropped, and only for the
    /// primary sink, so that a stalled secondary sink cannot use up its time.
    fn may_block(&self) -> bool {
        let SinkContext { mode, monitor, .. } = &self.context;
        let may_block = match monitor.deadline() {
            Some(deadline) => Instant::now() < deadline && (*mode == Mode::Replay || monitor.is_primary()),
            None => *mode == Mode::Replay,
        };
        may_block && monitor.failure().is_none()
    }

    pub fn close(&self) {
        self.send(QueueItem::End);
    }

    fn send(&self, item: QueueItem) {
        self.sender.send(item).expect("the queue holds its own receiver");
    }

    /// The body of a sink's thread: passes batches to `sink` until the queue is closed and the sink is finished.
    pub fn run_sink(&self, mut sink: Box<dyn Sink>) {
        let mut input_ended_at = None;
        while !input_ended_at.is_some_and(|ended_at| sink.is_finished(ended_at)) {
            if sink.is_ready() {
                match self.receiver.recv_timeout(sink.poll_interval()) {
                    Ok(QueueItem::Batch(mut batch)) => {
                        self.memory_bytes.fetch_sub(batch.memory_bytes(), Relaxed);
                        sink.write(&mut batch);
                        self.context.pool.release(batch);
                    }
                    Ok(QueueItem::End) => _ = input_ended_at.get_or_insert_with(Instant::now),
                    Err(_timeout) => {}
                }
            } else {
                thread::sleep(sink.poll_interval());
            }
            sink.poll();
            self.context.monitor.log_writer_warnings();
        }
        sink.close();
    }
}
