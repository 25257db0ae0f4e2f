//! Both encodings of the record, against independent readers.

use std::io::{BufReader, Write};
use std::net::{IpAddr, Ipv6Addr};
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::json;
use tapline_record::{
    DecodeError, Field, Format, FrameStatus, JsonEncoder, List, Record, RecordType, Timestamp, Type, Value,
    decode_records, detect_format, read_frame,
};

const TEXTS: [&str; 6] =
    ["", "plain", "a \"quoted\" \\ text that is longer than a block", "é\u{1b}[2J\u{9b}\u{2028}", "1234567\0", "a\nb"];

fn generate_record<'a>(random: &mut Rng, long_text: &'a str) -> Record<'a> {
    let time = Timestamp::from_micros(random.u64(..=Timestamp::MAX.micros()));
    let (mut record, density) = (Record::new(RecordType::ALL[random.usize(..7)], time), random.f32());
    for &field in Field::ALL {
        let text =
            if random.u8(..40) == 0 { &long_text[..random.usize(..long_text.len())] } else { TEXTS[random.usize(..6)] };
        let value = match field.value_type() {
            Type::RecordType | Type::Time => continue,
            Type::Address if random.bool() => Value::Address(random.u32(..).to_be_bytes().into()),
            Type::Address => {
                let groups = [(); 8].map(|()| [0, 0, 0xffff, random.u16(..) >> random.u8(..16)][random.usize(..4)]);
                Value::Address(IpAddr::V6(Ipv6Addr::from(groups)))
            }
            Type::U16 => Value::U16(random.u16(..)),
            Type::U64 => Value::U64(random.u64(..) >> random.u8(..64)),
            Type::Bool => Value::Bool(random.bool()),
            Type::Text => Value::Text(text),
            Type::List => Value::List(List::from_lines(if text.is_empty() { "one" } else { text })),
        };
        if random.f32() < density {
            assert!(record.set(field, value));
        }
    }
    record
}

#[test]
fn json_matches_the_record_and_has_no_control_character() {
    let (mut random, mut encoder, long_text) = (Rng::with_seed(1), JsonEncoder::default(), "x".repeat(20_000));
    for _ in 0..3000 {
        let (record, mut out) = (generate_record(&mut random, &long_text), Vec::new());
        encoder.encode(&record, &mut out);
        let expected = Field::ALL.iter().filter_map(|&field| {
            let value = match record.get(field)? {
                Value::RecordType(record_type) => json!(record_type.name()),
                Value::Time(time) => {
                    json!(format!("{:.6}", jiff::Timestamp::from_microsecond(time.micros() as i64).unwrap()))
                }
                Value::Address(address) => json!(address.to_string()),
                Value::U16(number) => json!(number),
                Value::U64(number) => json!(number),
                Value::Bool(flag) => json!(flag),
                Value::Text(text) => json!(text),
                Value::List(list) => json!(list.iter().collect::<Vec<_>>()),
            };
            Some((field.name().to_owned(), value))
        });
        assert_eq!(serde_json::from_slice::<serde_json::Map<_, _>>(&out).unwrap(), expected.collect());
        assert!(
            !str::from_utf8(&out)
                .unwrap()
                .contains(|character: char| character.is_control() || character == '\u{2028}')
        );
    }
}

#[test]
fn protobuf_round_trips_and_truncation_is_detected() {
    let (mut random, long_text, mut bytes) = (Rng::with_seed(2), "x".repeat(20_000), Vec::new());
    let written: Vec<_> = (0..2000).map(|_| generate_record(&mut random, &long_text)).collect();
    written.iter().for_each(|record| record.encode_protobuf(&mut bytes));
    assert_eq!(decode_records(&bytes).collect::<Result<Vec<_>, _>>().unwrap(), written);
    let truncated: Vec<_> = decode_records(&bytes[..bytes.len() - 1]).collect();
    assert_eq!((truncated.len(), truncated.last()), (written.len(), Some(&Err(DecodeError::Truncated))));
}

/// Returns the result of decoding each frame of `bytes`, read through a buffer of `capacity`, and the final status.
fn stream_records(bytes: &[u8], capacity: usize) -> (Vec<Result<Timestamp, DecodeError>>, FrameStatus) {
    let (mut input, mut frame, mut times) = (BufReader::with_capacity(capacity, bytes), Vec::new(), Vec::new());
    loop {
        match read_frame(&mut input, &mut frame).unwrap() {
            FrameStatus::Complete => times.extend(decode_records(&frame).map(|record| Ok(record?.time))),
            status => return (times, status),
        }
    }
}

#[test]
fn readers_skip_an_oversized_record_and_stop_at_a_corrupt_prefix() {
    // The prefixes have 3 and 4 bytes.
    for path_length in [1 << 20, 3 << 20] {
        let (path, mut bytes) = ("x".repeat(path_length), Vec::new());
        for (second, path) in [(1, &*path), (2, "/"), (3, &path), (4, "/")] {
            let record = Record::new(RecordType::Http, Timestamp::from_secs(second));
            Record { path: Some(path), ..record }.encode_protobuf(&mut bytes);
        }
        assert_eq!(detect_format(&bytes), Format::Protobuf);
        let times: Vec<_> = decode_records(&bytes).map(|record| Ok(record?.time)).collect();
        assert!(matches!(times[..], [Err(DecodeError::Oversized(_)), Ok(_), Err(DecodeError::Oversized(_)), Ok(_)]));
        assert_eq!(times[3], Ok(Timestamp::from_secs(4)));
        for capacity in [2, 4096, 8 << 20] {
            assert_eq!(stream_records(&bytes, capacity), (times.clone(), FrameStatus::End));
            assert_eq!(stream_records(&bytes[..bytes.len() - 1], capacity).1, FrameStatus::Truncated);
            assert_eq!(stream_records(&bytes[..1000], capacity), (vec![], FrameStatus::Truncated));
        }
    }
    assert_eq!(stream_records(b"\xff\xff\x7f corrupt", 64), (vec![], FrameStatus::Malformed));
    assert_eq!(detect_format(br#"{"type":"http"}"#), Format::Json);
}

#[test]
fn truncate_fields_keeps_complete_characters_and_items() {
    let mut record = Record::new(RecordType::Dns, Timestamp::ZERO);
    (record.host, record.rcode, record.answers) =
        (Some("ééééé"), Some("NOERROR"), Some(List::from_lines("ab\ncd\nef")));
    let mut bytes = Vec::new();
    record.encode_protobuf(&mut bytes);
    for mut record in [record, decode_records(&bytes).next().unwrap().unwrap()] {
        record.truncate_fields(7);
        assert_eq!((record.host, record.rcode), (Some("ééé"), Some("NOERROR")));
        assert_eq!(record.answers, Some(List::from_lines("ab\ncd")));
    }
}

#[test]
fn a_field_from_a_later_release_is_skipped() {
    let message = [0x08, 2, 0xfa, 0x7f, 2, b'h', b'i', 0x11, 1, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(Record::decode_protobuf(&message), Ok(Record::new(RecordType::Tls, Timestamp::from_micros(1))));
    assert_eq!(Record::decode_protobuf(&message[..7]), Err(DecodeError::InvalidField(Field::Time)));
}

#[test]
fn the_proto_file_is_current() {
    let stale = "run: cargo run -p tapline-record --example proto > record/tapline.proto";
    assert!(include_str!("../tapline.proto") == tapline_record::generate_proto_file(), "{stale}");
}

#[test]
#[ignore = "system tier: needs protoc"]
fn protoc_reads_a_record_with_the_proto_file() {
    let mut record = Record::new(RecordType::Dns, Timestamp::from_secs(2));
    (record.client_ip, record.latency_us) = (Some([65, 66, 67, 68].into()), Some(0));
    record.answers = Some(List::from_lines("a\nb"));
    let mut bytes = Vec::new();
    record.encode_protobuf(&mut bytes);
    let mut protoc = Command::new("protoc");
    protoc.args(["--decode=tapline.v1.Record", "tapline.proto"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child = protoc.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("protoc is installed");
    child.stdin.take().unwrap().write_all(&bytes[1..]).unwrap();
    let text = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(text, "type: dns\ntime: 2000000\nclient_ip: \"ABCD\"\nlatency_us: 0\nanswers: \"a\"\nanswers: \"b\"\n");
}
