//! IPFIX sessions over TCP: sequence numbers, reconnection, and a collector that stops reading.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use tapline_exporter::{Format, IpfixConfig, LossCause, Mode, NullConfig};

use super::*;

/// Of a data record in the IPv4 template, with empty texts.
const DATA_RECORD_LEN: usize = 58;

fn create_collector() -> (TcpListener, IpfixConfig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let collector = format!("tcp://{}", listener.local_addr().unwrap()).parse().unwrap();
    (listener, IpfixConfig { collector, observation_domain: 1, enterprise: None, message_rate: None })
}

/// Every third flow has packets in one direction only.
fn write_flows(exporter: &Exporter, count: u64, host: Option<&str>) {
    let mut writer = exporter.create_writer();
    for index in 0..count {
        let record = Record::new(RecordType::Flow, Timestamp::from_secs(1_700_000_000));
        writer.write(&Record { packets_up: Some(1), packets_down: Some(index % 3), host, ..record });
    }
}

/// Reads a session's templates and then `expected_count` data records, checking each sequence number.
fn read_session(mut stream: TcpStream, expected_count: usize) {
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut read_message = || {
        let mut header = [0; 20];
        stream.read_exact(&mut header).unwrap();
        let get_number = |range: Range<usize>| header[range].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let mut records = vec![0; get_number(2..4) - header.len()];
        stream.read_exact(&mut records).unwrap();
        (get_number(8..12), get_number(16..18), records.len())
    };
    assert!(matches!(read_message(), (0, 2, _)));
    let mut count = 0;
    while count < expected_count {
        let (sequence_number, set_id, length) = read_message();
        assert_eq!((sequence_number, set_id, length % DATA_RECORD_LEN), (count, 256, 0));
        count += length / DATA_RECORD_LEN;
    }
    assert_eq!(count, expected_count);
}

#[test]
fn each_connection_starts_with_templates_and_counts_data_records_from_zero() {
    let (listener, config) = create_collector();
    let exporter = Exporter::start(Config::new(Mode::Live, config)).unwrap();
    for _ in 0..2 {
        let stream = listener.accept().unwrap().0;
        write_flows(&exporter, 3000, None);
        read_session(stream, 5000);
    }
    assert_eq!(finish_and_check(exporter).delivered, 6000);
}

#[test]
fn a_collector_that_stops_reading_loses_records_and_does_not_stall_a_replay() {
    let (_listener, config) = create_collector();
    let config = Config::new(Mode::Replay, NullConfig { format: Format::Protobuf }).with_sink(config);
    let exporter = Exporter::start(config).unwrap();
    // 30 MB, which no socket buffer holds. Each text is truncated inside a character.
    write_flows(&exporter, 60_000, Some(&"€".repeat(100)));
    assert_eq!(exporter.monitor().totals().accepted, 60_000);
    let totals = exporter.finish_all(None);
    assert_eq!(totals[0].delivered, 60_000);
    let lost_count = totals[1].lost[LossCause::SinkFailed];
    assert!(lost_count > 0 && totals[1].delivered + lost_count == 60_000, "{totals:?}");
}
