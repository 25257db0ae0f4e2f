//! Probe, Kafka and `run`, with crashes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;
use tapline_kafka::{DEFAULT_TOPIC, MessageHeaders, MessageId};
use tapline_record::Format;

use crate::support::{
    ChildProcess, Service, StoreFixture, build_request, check_equal, find_free_port, parse_json_lines, run_command,
    wait_until,
};
use crate::usage::{check_usage, generate_traffic};

struct Topic {
    broker: Service,
    producer: BaseProducer,
}

impl Topic {
    fn start() -> Self {
        Self::connect(Service::start("kafka"))
    }

    fn connect(broker: Service) -> Self {
        let producer = ClientConfig::new().set("bootstrap.servers", &broker.address).create().unwrap();
        Self { broker, producer }
    }

    /// Sends each record as a message of `stream`, numbered from `first`.
    fn send(&self, stream: u64, first: usize, records: &[Value]) {
        for (sequence, record) in (first as u64..).zip(records) {
            let (headers, text) =
                (MessageHeaders { format: Format::Json, id: MessageId { stream, sequence } }, record.to_string());
            let message = BaseRecord::<(), _>::to(DEFAULT_TOPIC).partition(stream as i32).headers(headers.encode());
            self.producer.send(message.payload(&text)).map_err(|(error, _)| error).unwrap();
        }
        self.producer.flush(Duration::from_secs(120)).unwrap();
    }

    fn start_archiver(&self, fixture: &StoreFixture) -> ChildProcess {
        ChildProcess::start(&mut fixture.command(&["run", "--kafka", &self.broker.address]))
    }
}

/// `cargo test --workspace` builds the probe beside this program.
fn run_probe(fixture: &StoreFixture, arguments: &[&str]) -> Vec<u8> {
    let sibling = Path::new(env!("CARGO_BIN_EXE_tapline-analytics")).with_file_name("tapline");
    let program = std::env::var_os("TAPLINE").map_or(sibling, PathBuf::from);
    run_command(0, Command::new(program).current_dir(fixture.path("")).args(arguments)).stdout
}

/// Two instances archive a probe's records, and repeated and late ones, while they are killed at random.
fn assert_exact_through_crashes(fixture: &StoreFixture, seed: u64) {
    let topic = Topic::start();
    run_probe(fixture, &["generate", "--profile", "mobile", "--packets", "20000", "--output", "traffic.pcap"]);
    let mut records = parse_json_lines(&run_probe(fixture, &["replay", "traffic.pcap"]));
    assert!(records.iter().any(|record| record["subscriber"].is_string()));
    let mut instances = [topic.start_archiver(fixture), topic.start_archiver(fixture)];
    // The second replay has new message ids and the same records.
    for _ in 0..2 {
        run_probe(fixture, &["replay", "traffic.pcap", "--kafka", &topic.broker.address]);
    }

    let mut random = fastrand::Rng::with_seed(seed);
    let streams = [0, 1, 2].map(|stream| generate_traffic(seed + stream, 600, 3300..3900));
    let mut rounds = [0, 100, 200, 300, 400, 500];
    random.shuffle(&mut rounds);
    for (round, first) in rounds.into_iter().enumerate() {
        for (stream, all) in (0..).zip(&streams) {
            topic.send(stream, first, &all[first..first + 100]);
            let repeated = rounds[random.usize(..=round)];
            topic.send(stream, repeated, &all[repeated..repeated + 50]);
        }
        topic.send(3, round, &[Value::from("not a record")]);
        // Every other kill falls soon after a commit; the others fall anywhere.
        if round % 2 == 1 {
            wait_until(|| check_equal(fixture.path("store/usage_1d").exists(), true));
            wait_until(|| check_equal(fixture.query_csv("SELECT count(*) FROM set_aside"), (round + 1).to_string()));
        }
        std::thread::sleep(Duration::from_millis(random.u64(..2500)));
        instances[random.usize(..2)] = topic.start_archiver(fixture);
    }
    records.extend(streams.concat());
    wait_until(|| check_usage(fixture, &records, 0));
    assert_eq!(fixture.query_csv("SELECT count(*) FROM set_aside"), "6");
}

#[test]
#[ignore = "system tier: needs Kafka, and the probe built beside this program"]
fn usage_stays_exact_through_crashes_and_late_and_repeated_messages() {
    assert_exact_through_crashes(&StoreFixture::new(&[]), 1);
}

#[test]
#[ignore = "system tier: needs Kafka, and the probe built beside this program"]
fn usage_stays_exact_on_a_scheduler_with_two_executors() {
    let address = || format!("127.0.0.1:{}", find_free_port());
    let scheduler = address();
    let fixture = StoreFixture::new(&["--cluster", &scheduler]);
    let start = |arguments: &[&str]| ChildProcess::start(fixture.command(arguments).env("TMPDIR", fixture.path("")));
    let _scheduler = start(&["scheduler", "--listen", &scheduler]);
    let _executors = [(); 2].map(|()| start(&["executor", "--cluster", &scheduler, "--listen", &address()]));
    assert_exact_through_crashes(&fixture, 2);
    for total in ["", "UNION ALL SELECT host, count(*) FROM records WHERE host = 'none' GROUP BY 1"] {
        let sql = format!("SELECT type, count(*) FROM records GROUP BY 1 {total} ORDER BY 1");
        assert_eq!(fixture.get_stdout(&["query", "--cluster", &scheduler, &sql]), fixture.get_stdout(&["query", &sql]));
    }
}

#[test]
#[ignore = "system tier: needs Kafka"]
fn a_window_closes_by_its_records_although_partitions_are_idle() {
    let (topic, fixture) = (Topic::start(), StoreFixture::new(&[]));
    fixture.import(&[]);
    let query_windows =
        || fixture.query_csv("SELECT users, provisional FROM usage_5m WHERE dimension = 'all' ORDER BY window_start");
    let archiver = topic.start_archiver(&fixture);
    topic.send(0, 0, &[build_request(0, "a")]);
    wait_until(|| check_equal(query_windows().as_str(), "1,true"));
    topic.send(1, 0, &[build_request(1, "b"), build_request(330, "b")]);
    wait_until(|| check_equal(query_windows().as_str(), "2,false 1,true"));

    // A topic that is recreated, and has passed the stored offsets by the time that it is read.
    drop(archiver);
    let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", &topic.broker.address).create().unwrap();
    futures::executor::block_on(admin.delete_topics(&[DEFAULT_TOPIC], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    let new_topics = [NewTopic::new(DEFAULT_TOPIC, 4, TopicReplication::Fixed(1))];
    wait_until(|| {
        let result = futures::executor::block_on(admin.create_topics(&new_topics, &AdminOptions::new()));
        result.unwrap().remove(0).map(drop).map_err(|error| format!("{error:?}"))
    });
    let topic = Topic::connect(topic.broker);
    topic.send(1, 2, &["c", "d", "e"].map(|subscriber| build_request(2, subscriber)));
    let _archiver = topic.start_archiver(&fixture);
    wait_until(|| check_equal(query_windows().as_str(), "5,false 1,true"));
}
