//! The Kafka sink: produces each batch, and spools it if no acknowledgement arrives within `SPOOL_TIMEOUT`.
//!
//! While a batch is late, later batches of its bucket go directly to the spool. The producer's idempotent retries cover
//! a short outage without duplicates. An unresponsive producer is replaced, because it may be waiting on a dead
//! connection or on stale metadata, for which librdkafka's timeouts are one and five minutes.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use tapline_kafka::{MessageHeaders, MessageId, Settings};
use tapline_record::{EncoderFactory, Format, Framing};

use super::bucket::{BUCKET_COUNT, select_bucket};
use super::client::DeliveryReport;
use super::producer::{ErrorScope, Producer, count_messages};
use crate::batch::{Batch, BatchLayout, BatchPool};
use crate::error::Error;
use crate::monitor::{LossCause, SinkMonitor};
use crate::sink::{Mode, Sink, SinkConfig, SinkContext};
use crate::spool::{EntryHandle, Spool, SpoolConfig};

/// An unacknowledged batch is late, and is written to the spool, after this time.
const SPOOL_TIMEOUT: Duration = Duration::from_secs(2);
/// An unresponsive producer is replaced after this time. It doubles with each replacement, so that a very slow broker
/// can respond.
const MIN_RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_TIMEOUT: Duration = Duration::from_secs(80);
/// The time before the shutdown deadline that is reserved for writing to the spool.
const SHUTDOWN_RESERVE: Duration = Duration::from_secs(1);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The maximum memory of in-flight batches under live capture.
const LIVE_WINDOW_BYTES: usize = 64 << 20;
/// The same limit for a replay, and for batches read from the spool.
const BACKLOG_WINDOW_BYTES: usize = 8 << 20;
const OUTAGE_LOG_INTERVAL: Duration = Duration::from_secs(30);
const DRAIN_TIME_SLICE: Duration = Duration::from_millis(10);

/// Produces records to a Kafka topic.
#[derive(Clone, Debug)]
pub struct KafkaConfig {
    pub settings: Settings,
    /// Used only in [`Mode::Live`].
    pub spool: Option<SpoolConfig>,
    pub format: Format,
}

impl SinkConfig for KafkaConfig {
    fn name(&self) -> &'static str {
        "kafka"
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>, Error> {
        Ok(Box::new(KafkaSink::new(self.clone(), context)?))
    }

    fn spool_capacity(&self) -> u64 {
        self.spool.as_ref().map_or(0, |spool| spool.max_bytes)
    }
}

struct InFlightBatch {
    headers: MessageHeaders,
    /// `bytes` is empty if the batch is in the spool or will never be resent.
    batch: Batch,
    spool_entry: Option<EntryHandle>,
    memory_bytes: usize,
    is_from_spool: bool,
    sent_at: Instant,
    is_late: bool,
    unreported: u32,
    failed_count: u32,
    error: Option<Code>,
}

struct KafkaSink {
    producer: Producer,
    spool: Option<Spool>,
    /// A spool that the predecessor is still using.
    locked_spool: Option<SpoolConfig>,
    format: Format,
    mode: Mode,
    pool: BatchPool,
    monitor: SinkMonitor,
    /// The ID of each bucket's next message.
    next_ids: [MessageId; BUCKET_COUNT],
    /// By batch ID, which increases in order of sending.
    in_flight: BTreeMap<usize, InFlightBatch>,
    next_batch_id: usize,
    /// Batches with lower IDs have been marked late.
    first_timely_id: usize,
    memory_bytes: usize,
    drained_memory_bytes: usize,
    /// The number of late batches in each bucket. Batches read from the spool are excluded, since live ones overtake
    /// them.
    late_counts: [u32; BUCKET_COUNT],
    response_timeout: Duration,
    /// After an error, nothing is sent until this time, when the producer is replaced.
    backoff_until: Option<Instant>,
    backoff: Duration,
    /// Why the broker rejects the topic, and why it rejected a single batch.
    topic_refusal: Option<String>,
    batch_refusal: Option<String>,
    /// When the current outage was last logged.
    outage_logged_at: Option<Instant>,
}

impl Sink for KafkaSink {
    fn encoder_factory(&self) -> EncoderFactory {
        self.format.encoder_factory()
    }

    fn batch_layout(&self) -> BatchLayout {
        BatchLayout { max_bytes: self.producer.batch_bytes(), bucket_count: BUCKET_COUNT, select_bucket }
    }

    fn write(&mut self, batch: &mut Batch) {
        self.send_or_spool(std::mem::take(batch));
    }

    fn is_ready(&self) -> bool {
        if self.locked_spool.is_some() && !self.is_deadline_near() {
            // A batch that would be spooled waits in the queue.
            return self.may_send() && self.memory_bytes < LIVE_WINDOW_BYTES && self.late_counts == [0; BUCKET_COUNT];
        }
        self.mode == Mode::Live || self.memory_bytes < BACKLOG_WINDOW_BYTES || !self.may_send()
    }

    fn poll(&mut self) {
        self.open_spool_if_released();
        self.process_reports();
        self.spool_late_batches();
        self.replace_producer_if_due();
        self.drain_spool();
        if self.may_send() {
            self.producer.dispatch();
        }
    }

    /// librdkafka cannot wake a thread that is blocked on the batch queue, so poll often while a report is due.
    fn poll_interval(&self) -> Duration {
        let is_report_due = self.in_flight.range(self.first_timely_id..).next().is_some();
        Duration::from_millis(if is_report_due { 4 } else { 50 })
    }

    fn is_finished(&self, input_ended_at: Instant) -> bool {
        let is_drained = self.in_flight.is_empty() && !self.spool.as_ref().is_some_and(Spool::has_pending);
        let is_unavailable = self.topic_refusal.is_some()
            || self.producer.lock_state().are_all_brokers_down && input_ended_at.elapsed() >= SPOOL_TIMEOUT;
        let is_spooled = || self.in_flight.values().all(|pending| pending.spool_entry.is_some());
        is_drained || is_unavailable && is_spooled() || self.is_deadline_near() || self.monitor.failure().is_some()
    }

    fn close(mut self: Box<Self>) {
        self.complete_all_batches();
        self.spool.iter_mut().for_each(Spool::sync);
        if let Some(reason) = self.topic_refusal.take().or(self.batch_refusal.take()) {
            self.monitor.set_failure(self.build_refusal_error(reason));
        }
        close_in_background(self.producer);
    }
}

impl KafkaSink {
    fn new(config: KafkaConfig, context: SinkContext) -> Result<Self, Error> {
        let KafkaConfig { settings, spool, format } = config;
        let SinkContext { mode, monitor, pool, is_predecessor_running } = context;
        let spool_config = spool.filter(|_| mode == Mode::Live);
        let (spool, locked_spool) = match spool_config.clone().map(|spool| Spool::open(spool, monitor.clone())) {
            Some(Err(Error::SpoolInUse(_))) if is_predecessor_running.is_some() => (None, spool_config),
            result => (result.transpose()?, None),
        };
        let producer = Producer::new(&settings, mode)?;
        if mode == Mode::Replay {
            producer.check_reachable()?;
        }
        let run_id = getrandom::u64().map_err(|error| Error::Start(std::io::Error::other(error.to_string())))?;
        let mode_flag = match mode {
            Mode::Live => MessageId::LIVE_FLAG,
            Mode::Replay => MessageId::REPLAY_FLAG,
        };
        Ok(Self {
            producer,
            spool,
            locked_spool,
            format,
            mode,
            pool,
            monitor,
            next_ids: std::array::from_fn(|bucket| MessageId {
                stream: run_id << 8 | mode_flag | bucket as u64,
                sequence: 0,
            }),
            in_flight: BTreeMap::new(),
            next_batch_id: 0,
            first_timely_id: 0,
            memory_bytes: 0,
            drained_memory_bytes: 0,
            late_counts: [0; BUCKET_COUNT],
            response_timeout: MIN_RESPONSE_TIMEOUT,
            backoff_until: None,
            backoff: MIN_BACKOFF,
            topic_refusal: None,
            batch_refusal: None,
            outage_logged_at: None,
        })
    }

    fn open_spool_if_released(&mut self) {
        match self.locked_spool.clone().map(|config| Spool::open(config, self.monitor.clone())) {
            None | Some(Err(Error::SpoolInUse(_))) => return,
            Some(Ok(spool)) => self.spool = Some(spool),
            Some(Err(error)) => self.monitor.set_failure(error),
        }
        self.locked_spool = None;
    }

    fn is_deadline_near(&self) -> bool {
        self.monitor.deadline().is_some_and(|deadline| Instant::now() + SHUTDOWN_RESERVE >= deadline)
    }

    fn may_send(&self) -> bool {
        self.backoff_until.is_none() && self.monitor.failure().is_none() && !self.is_deadline_near()
    }

    /// Sends or spools a new batch. A lost batch consumes no sequence numbers.
    fn send_or_spool(&mut self, batch: Batch) {
        let bucket = usize::from(batch.bucket);
        let headers = MessageHeaders { format: self.format, id: self.next_ids[bucket] };
        let has_capacity = self.may_send() && self.memory_bytes < LIVE_WINDOW_BYTES;
        let is_spooled = !(has_capacity && self.late_counts[bucket] == 0) && self.enqueue_in_spool(headers, &batch);
        if is_spooled || has_capacity {
            self.next_ids[bucket].sequence += u64::from(count_messages(self.format, &batch));
        } else {
            self.count_loss(batch.record_count);
        }
        if has_capacity && !is_spooled { self.send(headers, batch, None) } else { self.pool.release(batch) }
    }

    fn enqueue_in_spool(&mut self, headers: MessageHeaders, batch: &Batch) -> bool {
        let Some(spool) = &mut self.spool else { return false };
        spool.store(headers, batch).map(|spool_entry| spool.requeue(spool_entry)).is_some()
    }

    fn count_loss(&mut self, record_count: u32) {
        let cause = match &self.spool {
            Some(_) => LossCause::SpoolFull,
            None if self.is_deadline_near() => LossCause::Shutdown,
            None => LossCause::SinkFailed,
        };
        self.monitor.count_lost(cause, record_count);
        let lost = self.monitor.totals().lost.total();
        if self.mode == Mode::Live {
            tracing::warn!("{lost} records lost so far: neither Kafka nor the spool could accept them");
        }
    }

    fn send(&mut self, headers: MessageHeaders, mut batch: Batch, spool_entry: Option<EntryHandle>) {
        self.producer.send(self.next_batch_id, headers, &batch, spool_entry.is_some());
        let (memory_bytes, unreported) = (batch.memory_bytes(), count_messages(headers.format, &batch));
        if spool_entry.is_some() {
            batch.bytes = Vec::new();
        } else if self.spool.is_none() && self.locked_spool.is_none() {
            self.pool.release(Batch { bytes: std::mem::take(&mut batch.bytes), ..Batch::default() });
        }
        let (sent_at, is_from_spool) = (Instant::now(), spool_entry.is_some());
        let pending = InFlightBatch {
            headers,
            batch,
            spool_entry,
            memory_bytes,
            is_from_spool,
            sent_at,
            is_late: false,
            unreported,
            failed_count: 0,
            error: None,
        };
        self.in_flight.insert(self.next_batch_id, pending);
        self.next_batch_id += 1;
        self.memory_bytes += memory_bytes;
        self.drained_memory_bytes += if is_from_spool { memory_bytes } else { 0 };
    }

    fn process_reports(&mut self) {
        self.producer.poll();
        let reports = std::mem::take(&mut self.producer.lock_state().reports);
        for DeliveryReport { batch_id, message_count, error } in reports {
            let Some(pending) = self.in_flight.get_mut(&batch_id) else { continue };
            pending.unreported -= message_count;
            pending.failed_count += if error.is_some() { message_count } else { 0 };
            pending.error = pending.error.or(error);
            if pending.unreported == 0 {
                self.complete_batch(batch_id);
            }
        }
    }

    fn remove_in_flight(&mut self, batch_id: usize) -> InFlightBatch {
        let pending = self.in_flight.remove(&batch_id).expect("the batch is in flight");
        self.memory_bytes -= pending.memory_bytes;
        self.drained_memory_bytes -= if pending.is_from_spool { pending.memory_bytes } else { 0 };
        self.late_counts[usize::from(pending.batch.bucket) % BUCKET_COUNT] -=
            u32::from(pending.is_late && !pending.is_from_spool);
        pending
    }

    /// Removes an in-flight batch and records its outcome. Messages without a delivery report count as unsent.
    fn complete_batch(&mut self, batch_id: usize) {
        let mut pending = self.remove_in_flight(batch_id);
        let unsent = pending.failed_count + pending.unreported;
        if unsent == 0 {
            self.handle_acknowledgement(&mut pending);
        } else {
            let scope = pending.error.map(|code| self.handle_error(code));
            let spool_entry =
                pending.spool_entry.or_else(|| self.spool.as_mut()?.store(pending.headers, &pending.batch));
            match (spool_entry, &mut self.spool) {
                (Some(_), _) if scope == Some(ErrorScope::Batch) => {}
                (Some(spool_entry), Some(spool)) => spool.requeue(spool_entry),
                _ => {
                    let lost = if pending.headers.format.framing() == Framing::Lines {
                        unsent
                    } else {
                        pending.batch.record_count
                    };
                    self.monitor.count_delivered(pending.batch.record_count - lost, &[]);
                    self.count_loss(lost);
                }
            }
        }
        self.pool.release(pending.batch);
    }

    fn handle_acknowledgement(&mut self, pending: &mut InFlightBatch) {
        match (pending.spool_entry.take(), &mut self.spool) {
            (Some(spool_entry), Some(spool)) => spool.mark_delivered(spool_entry),
            _ => self.monitor.count_delivered(pending.batch.record_count, &[]),
        }
        self.monitor.record_latency(&pending.batch.packet_times);
        self.backoff = MIN_BACKOFF;
        let is_healthy = !pending.is_late
            && self.late_counts == [0; BUCKET_COUNT]
            && !self.producer.is_unresponsive_for(SPOOL_TIMEOUT);
        if is_healthy {
            self.response_timeout = MIN_RESPONSE_TIMEOUT;
        }
        let was_refused = self.topic_refusal.take().is_some();
        if was_refused || is_healthy && self.outage_logged_at.take().is_some() {
            tracing::info!("Kafka at {} is accepting records again", self.producer.settings().brokers());
        }
    }

    /// Logs a delivery error. It ends a replay; live capture backs off unless the error concerns only one batch.
    fn handle_error(&mut self, code: Code) -> ErrorScope {
        let (scope, reason) = ErrorScope::classify(self.producer.fatal_error().unwrap_or(code));
        if self.mode == Mode::Replay {
            let timed_out = code == Code::MessageTimedOut;
            self.monitor.set_failure(if timed_out {
                self.producer.build_unreachable_error()
            } else {
                self.build_refusal_error(reason)
            });
            return scope;
        }
        let spool_note = if self.spool.is_some() { "; the records are kept in the spool" } else { "" };
        tracing::warn!("{}{spool_note}", self.build_refusal_error(reason.clone()));
        match scope {
            ErrorScope::Batch => self.batch_refusal = Some(reason),
            _ if self.backoff_until.is_some() => {}
            ErrorScope::Transient => self.backoff_until = Some(Instant::now() + MIN_BACKOFF),
            ErrorScope::Topic => {
                self.topic_refusal = Some(reason);
                self.backoff_until = Some(Instant::now() + self.backoff);
                self.backoff = MAX_BACKOFF.min(2 * self.backoff);
            }
        }
        scope
    }

    fn build_refusal_error(&self, reason: String) -> Error {
        Error::Refused { topic: self.producer.settings().topic().into(), reason }
    }

    fn spool_late_batches(&mut self) {
        let mut is_failing = self.producer.take_repeated_failures();
        while let Some((&batch_id, pending)) = self.in_flight.range_mut(self.first_timely_id..).next()
            && pending.sent_at.elapsed() >= SPOOL_TIMEOUT
        {
            self.first_timely_id = batch_id + 1;
            pending.is_late = true;
            self.late_counts[usize::from(pending.batch.bucket) % BUCKET_COUNT] += u32::from(!pending.is_from_spool);
            if pending.spool_entry.is_none() {
                pending.spool_entry =
                    self.spool.as_mut().and_then(|spool| spool.store(pending.headers, &pending.batch));
            }
            if pending.spool_entry.is_some() {
                pending.batch.bytes = Vec::new();
            }
            is_failing = true;
        }
        if is_failing && self.outage_logged_at.is_none_or(|logged_at| logged_at.elapsed() >= OUTAGE_LOG_INTERVAL) {
            self.outage_logged_at = Some(Instant::now());
            let action = if self.spool.is_some() { "records go to the spool" } else { "still waiting" };
            let is_only_slow = self.producer.lock_state().connection_error.is_none();
            let state = match is_only_slow {
                true => format!("Kafka at {} is slow to respond", self.producer.settings().brokers()),
                false => self.producer.build_unreachable_error().to_string(),
            };
            tracing::warn!("{state}; {action}");
        }
        self.spool.iter_mut().for_each(Spool::sync_if_due);
    }

    /// Replacing the producer resets its connections, its fatal error and its cached topic metadata.
    fn replace_producer_if_due(&mut self) {
        match self.backoff_until {
            Some(until) if Instant::now() >= until => {}
            None if self.spool.is_some() && self.producer.is_unresponsive_for(self.response_timeout) => {
                self.response_timeout = MAX_RESPONSE_TIMEOUT.min(2 * self.response_timeout);
            }
            _ => return,
        }
        match Producer::new(self.producer.settings(), self.mode) {
            Ok(producer) => {
                let in_memory = self.in_flight.iter().filter(|(_, pending)| !pending.batch.bytes.is_empty());
                let batch_ids: Vec<_> = in_memory.map(|(&batch_id, _)| batch_id).collect();
                let in_memory: Vec<_> = batch_ids.into_iter().map(|batch_id| self.remove_in_flight(batch_id)).collect();
                self.complete_all_batches();
                close_in_background(std::mem::replace(&mut self.producer, producer));
                self.backoff_until = None;
                for InFlightBatch { headers, batch, .. } in in_memory {
                    match self.enqueue_in_spool(headers, &batch) {
                        true => self.pool.release(batch),
                        false => self.send(headers, batch, None),
                    }
                }
            }
            Err(error) => {
                tracing::warn!("{error}");
                self.backoff_until = Some(Instant::now() + MIN_BACKOFF);
            }
        }
    }

    /// Sends the oldest spooled batches for at most `DRAIN_TIME_SLICE`, so that live batches are not delayed.
    fn drain_spool(&mut self) {
        let start = Instant::now();
        while self.may_send()
            && self.drained_memory_bytes < BACKLOG_WINDOW_BYTES
            && self.memory_bytes < LIVE_WINDOW_BYTES / 2
            && start.elapsed() < DRAIN_TIME_SLICE
        {
            // While the topic is rejected or the brokers are down, one batch is enough to detect recovery.
            if !self.in_flight.is_empty()
                && (self.topic_refusal.is_some() || self.producer.lock_state().are_all_brokers_down)
            {
                return;
            }
            let mut batch = Batch::default();
            let Some((spool_entry, headers)) = self.spool.as_mut().and_then(|spool| spool.take(&mut batch)) else {
                return;
            };
            self.send(headers, batch, Some(spool_entry));
        }
    }

    fn complete_all_batches(&mut self) {
        while let Some(&batch_id) = self.in_flight.keys().next() {
            self.complete_batch(batch_id);
        }
    }
}

/// Dropping a producer joins its threads, which may be blocked in name resolution.
fn close_in_background(producer: Producer) {
    // If the thread cannot be spawned, the producer is dropped here.
    let _ = thread::Builder::new().name("export-close".into()).spawn(move || drop(producer));
}
