//! Repeated, missing and skewed Kafka messages, against librdkafka's mock brokers.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use serde_json::Value;
use tapline_kafka::{DEFAULT_TOPIC, MessageHeaders, MessageId};
use tapline_record::Format;

use crate::support::{ChildProcess, StoreFixture, build_request, check_equal, wait_until};

const COUNT_RECORDS: &str = "SELECT count(*) FROM records";
const SELECT_LOSS: &str = "SELECT loss FROM usage_5m WHERE dimension = 'all' ORDER BY window_start";
const LIVE_STREAM: u64 = 0x100 | MessageId::LIVE_FLAG;

struct KafkaFixture {
    store: StoreFixture,
    producer: BaseProducer,
    brokers: MockCluster<'static, DefaultProducerContext>,
}

impl KafkaFixture {
    fn new(partition_count: i32) -> Self {
        let (store, brokers) = (StoreFixture::new(&[]), MockCluster::new(1).unwrap());
        brokers.create_topic(DEFAULT_TOPIC, partition_count, 1).unwrap();
        let producer = ClientConfig::new().set("bootstrap.servers", brokers.bootstrap_servers()).create().unwrap();
        store.import(&[]);
        Self { store, producer, brokers }
    }

    fn start_archiver(&self) -> ChildProcess {
        ChildProcess::start(&mut self.store.command(&["run", "--kafka", &self.brokers.bootstrap_servers()]))
    }

    /// `id` is the stream and the sequence number, or `None` for a message without Tapline's headers.
    fn send_record(&self, partition: i32, id: Option<(u64, u64)>, record: &Value) {
        let payload = record.to_string();
        let mut message = BaseRecord::<(), _>::to(DEFAULT_TOPIC).partition(partition).payload(&payload);
        let id = id.map(|(stream, sequence)| MessageId { stream, sequence });
        message.headers = id.map(|id| MessageHeaders { format: Format::Json, id }.encode());
        self.producer.send(message).map_err(|(error, _)| error).unwrap();
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn wait_for_result(&self, sql: &str, expected: &str) {
        wait_until(|| check_equal(&*self.store.query_csv(sql), expected));
    }
}

#[test]
fn record_counts_once_across_replays_producers_and_files() {
    let (kafka, records) = (KafkaFixture::new(1), ["a", "a", "b", "c"].map(|subscriber| build_request(0, subscriber)));
    kafka.store.import(&records[2..3]);
    let _archiver = kafka.start_archiver();
    let streams = [LIVE_STREAM, 0x200 | MessageId::REPLAY_FLAG, 0x300 | MessageId::REPLAY_FLAG, 0x400];
    for (index, stream) in streams.into_iter().enumerate() {
        (0..).zip(&records).for_each(|(sequence, record)| kafka.send_record(0, Some((stream, sequence)), record));
        kafka.send_record(0, None, &records[3]);
        kafka.send_record(0, None, &build_request(1, &index.to_string()));
        kafka.wait_for_result(&format!("{COUNT_RECORDS} WHERE subscriber = '{index}'"), "1");
        assert_eq!(kafka.store.query_csv(COUNT_RECORDS), (5 + index).to_string());
    }
    assert!(kafka.store.import(&records).contains("0 rows added; 4 were imported before"));
}

#[test]
fn sequence_gap_marks_loss_until_it_is_filled() {
    let kafka = KafkaFixture::new(1);
    for (sequence, seconds) in [(0, 10), (1, 310), (3, 610), (4, 910)] {
        kafka.send_record(0, Some((LIVE_STREAM, sequence)), &build_request(seconds, "a"));
    }
    let _archiver = kafka.start_archiver();
    kafka.wait_for_result(SELECT_LOSS, "false true true false");
    kafka.send_record(0, Some((LIVE_STREAM, 2)), &build_request(400, "a"));
    kafka.wait_for_result(SELECT_LOSS, "false false false false");
}

#[test]
fn messages_deleted_ahead_of_a_running_consumer_mark_loss() {
    let kafka = KafkaFixture::new(1);
    kafka.send_record(0, None, &build_request(10, "a"));
    kafka.send_record(0, None, &build_request(310, "a"));
    let archiver = kafka.start_archiver();
    kafka.wait_for_result(COUNT_RECORDS, "2");
    // The mock brokers retain 5 MiB in each partition.
    archiver.send_signal(libc::SIGSTOP);
    for index in 0..40 {
        let mut record = build_request(610, &index.to_string());
        record["padding"] = "x".repeat(500_000).into();
        kafka.send_record(0, None, &record);
    }
    kafka.send_record(0, None, &build_request(910, "a"));
    archiver.send_signal(libc::SIGCONT);
    kafka.wait_for_result(SELECT_LOSS, "false true true false");
}

#[test]
fn active_partition_hours_behind_does_not_hold_windows_open() {
    let (kafka, mut sequence) = (KafkaFixture::new(2), 0);
    kafka.send_record(0, Some((LIVE_STREAM, 0)), &build_request(36_000, "a"));
    kafka.send_record(0, Some((LIVE_STREAM, 1)), &build_request(36_400, "a"));
    let _archiver = kafka.start_archiver();
    let (store, sql) = (&kafka.store, "SELECT provisional FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            wait_until(|| check_equal(&*store.query_csv(sql), "false false true"));
        });
        while !waiter.is_finished() {
            kafka.send_record(1, Some((LIVE_STREAM + 1, sequence)), &build_request(0, "slow"));
            sequence += 1;
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}
