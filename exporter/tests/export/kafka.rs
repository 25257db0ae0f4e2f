use std::collections::BTreeMap;

use tapline_exporter::kafka::{MockBroker, TopicEvent, TopicReader, count_brokers_and_partitions};
use tapline_exporter::{Error, Format, KafkaConfig, Mode, SpoolConfig};
use tapline_kafka::rdkafka::Message;
use tapline_kafka::rdkafka::mocking::MockCluster;
use tapline_kafka::rdkafka::producer::DefaultProducerContext;
use tapline_kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tapline_kafka::{SequenceSet, Settings};
use tempfile::TempDir;

use super::*;

struct KafkaFixture {
    cluster: MockCluster<'static, DefaultProducerContext>,
    spool: TempDir,
}

impl KafkaFixture {
    fn new() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("records", 4, 1).unwrap();
        Self { cluster, spool: TempDir::new().unwrap() }
    }

    fn settings(&self) -> Settings {
        Settings::new(&self.cluster.bootstrap_servers(), "records", None, &[]).unwrap()
    }

    fn build_config(&self, format: Format, mode: Mode, max_bytes: u64) -> Config {
        let spool = Some(SpoolConfig { directory: self.spool.path().into(), max_bytes });
        Config::new(mode, KafkaConfig { settings: self.settings(), spool, format })
    }

    fn build_live_config(&self, format: Format) -> Config {
        self.build_config(format, Mode::Live, 1 << 30)
    }

    fn reject_next_request(&self, error: RDKafkaRespErr) {
        self.cluster.request_errors(RDKafkaApiKey::Produce, &[error]);
    }

    /// The topic's record numbers in order. Checks that streams have no gaps, and that subscribers keep to a partition.
    fn read_numbers(&self) -> Vec<u64> {
        let mut reader = TopicReader::open(&self.settings(), false).unwrap();
        let (mut all, mut seen, mut partitions) = (Vec::new(), SequenceSet::default(), BTreeMap::new());
        while let Some(item) = reader.read().unwrap() {
            let TopicEvent::Message(headers, message) = &item else { panic!("a foreign message") };
            seen.insert(headers.id);
            let numbers = match (headers.format, str::from_utf8(item.payload())) {
                (Format::Json, Ok(object)) => vec![object.rsplit([':', '}']).nth(1).unwrap().parse().unwrap()],
                _ => decode_numbers(item.payload()),
            };
            for number in numbers {
                assert_eq!(*partitions.entry(number % 100).or_insert(message.partition()), message.partition());
                all.push(number);
            }
        }
        assert!(seen.ranges().all(|(_, run)| run.start == 0), "{seen:?}");
        all.sort_unstable();
        all
    }
}

#[test]
fn the_mock_broker_returns_the_records_of_two_writers() {
    let kafka = MockBroker::start().unwrap();
    let sink = KafkaConfig { settings: kafka.settings(), spool: None, format: Format::Protobuf };
    let exporter = Exporter::start(Config::new(Mode::Replay, sink)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| write_records(&exporter, 0..100_000));
        write_records(&exporter, 100_000..200_000);
    });
    assert_eq!(exporter.finish(None).delivered, 200_000);
    let mut sum = 0;
    assert_eq!(kafka.read_records(|record| sum += record.request_bytes.unwrap()).unwrap(), 200_000);
    assert_eq!(sum, (0..200_000).sum::<u64>());
    assert_eq!(count_brokers_and_partitions(&kafka.settings()).unwrap(), (1, Some(32)));
}

#[test]
fn records_are_spooled_during_an_outage_and_delivered_after_it() {
    for format in Format::ALL {
        let fixture = KafkaFixture::new();
        let exporter = Exporter::start(fixture.build_live_config(format)).unwrap();
        let monitor = exporter.monitor();
        write_records(&exporter, 0..1000);
        wait_until(&monitor, |totals| totals.delivered == 1000);
        fixture.cluster.broker_down(1).unwrap();
        for end in [2000, 3000] {
            write_records(&exporter, end - 1000..end);
            wait_until(&monitor, |totals| totals.spooled == end - 1000);
        }
        fixture.cluster.broker_up(1).unwrap();
        wait_until(&monitor, |totals| totals.delivered == 3000);
        assert_eq!(finish_and_check(exporter).spool_bytes, 0);
        assert_eq!(fixture.read_numbers(), Vec::from_iter(0..3000));
    }
}

#[test]
fn an_unresponsive_connection_is_replaced_without_loss_even_with_a_full_spool() {
    let fixture = KafkaFixture::new();
    // Longer than the test's timeout, so that the sink and not librdkafka closes the connection.
    let settings =
        Settings::new(fixture.settings().brokers(), "records", None, &["socket.timeout.ms=300000".into()]).unwrap();
    let spool = Some(SpoolConfig { directory: fixture.spool.path().into(), max_bytes: 20_000 });
    let exporter =
        Exporter::start(Config::new(Mode::Live, KafkaConfig { settings, spool, format: Format::Protobuf })).unwrap();
    let monitor = exporter.monitor();
    write_records(&exporter, 0..1000);
    wait_until(&monitor, |totals| totals.delivered == 1000);
    fixture.cluster.broker_round_trip_time(1, Duration::from_secs(1000)).unwrap();
    write_records(&exporter, 1000..6000);
    wait_until(&monitor, |totals| totals.spooled > 0);
    fixture.cluster.broker_round_trip_time(1, Duration::ZERO).unwrap();
    wait_until(&monitor, |totals| totals.delivered == 6000);
    assert!(finish_and_check(exporter).ever_spooled < 5000);
    assert_eq!(fixture.read_numbers(), Vec::from_iter(0..6000));
}

#[test]
fn the_next_run_drains_the_spool_and_a_message_sent_twice_is_read_once() {
    let fixture = KafkaFixture::new();
    fixture.cluster.broker_down(1).unwrap();
    assert_eq!(export_records(fixture.build_live_config(Format::Json), 0..1000).spooled, 1000);
    let segment = std::fs::read_dir(&fixture.spool).unwrap().next().unwrap().unwrap().path();
    let copy = std::fs::read(&segment).unwrap();
    fixture.cluster.broker_up(1).unwrap();
    for numbers in [1000..1500, 1500..2000] {
        let totals = export_records(fixture.build_live_config(Format::Protobuf), numbers);
        assert_eq!((totals.delivered, totals.drained, totals.spool_bytes), (500, 1000, 0));
        std::fs::write(&segment, &copy).unwrap();
    }
    assert_eq!(fixture.read_numbers(), Vec::from_iter(0..2000));
}

#[test]
fn records_are_counted_as_lost_when_kafka_is_down_and_the_spool_is_full() {
    let fixture = KafkaFixture::new();
    fixture.cluster.broker_down(1).unwrap();
    let exporter = Exporter::start(fixture.build_config(Format::Protobuf, Mode::Live, 20_000)).unwrap();
    write_records(&exporter, 0..5000);
    wait_until(&exporter.monitor(), |totals| totals.spooled > 0);
    let totals = exporter.finish(Some(Instant::now() + Duration::from_millis(1500)));
    assert!(totals.has_loss() && totals.spool_bytes <= 20_000, "{totals:?}");
    assert_eq!(totals.spooled + totals.lost.total(), 5000);
}

#[test]
fn sending_resumes_after_a_refusal_or_a_fatal_error() {
    use RDKafkaRespErr::*;
    for error in [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
    ] {
        let fixture = KafkaFixture::new();
        fixture.reject_next_request(error);
        let exporter = Exporter::start(fixture.build_live_config(Format::Protobuf)).unwrap();
        let monitor = exporter.monitor();
        write_records(&exporter, 0..1000);
        wait_until(&monitor, |totals| totals.delivered == 1000);
        finish_and_check(exporter);
        assert!(monitor.failure().is_none());
        assert_eq!(fixture.read_numbers(), Vec::from_iter(0..1000));
    }
}

#[test]
fn a_batch_that_is_too_large_is_kept_for_the_next_run() {
    let fixture = KafkaFixture::new();
    fixture.reject_next_request(RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE);
    let exporter = Exporter::start(fixture.build_live_config(Format::Protobuf)).unwrap();
    let monitor = exporter.monitor();
    write_records(&exporter, 0..1000);
    let totals = finish_and_check(exporter);
    assert!(totals.spooled > 0 && totals.delivered > 0 && !totals.has_loss(), "{totals:?}");
    assert!(monitor.failure().unwrap().to_string().contains("too large"));
    assert_eq!(export_records(fixture.build_live_config(Format::Protobuf), 0..0).drained, totals.spooled);
    assert_eq!(fixture.read_numbers(), Vec::from_iter(0..1000));
}

#[test]
fn a_replay_needs_its_broker_and_stops_at_a_refusal() {
    let fixture = KafkaFixture::new();
    let replay = || Exporter::start(fixture.build_config(Format::Protobuf, Mode::Replay, 0));
    fixture.cluster.broker_down(1).unwrap();
    assert!(matches!(replay(), Err(Error::Unreachable { .. })));
    fixture.cluster.broker_up(1).unwrap();
    fixture.reject_next_request(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    let exporter = replay().unwrap();
    let monitor = exporter.monitor();
    write_records(&exporter, 0..1000);
    assert!(finish_and_check(exporter).has_loss());
    assert!(monitor.failure().unwrap().to_string().contains("not authorised"));
}
