//! Flows that move to a second engine must yield the records that one engine does.

use std::path::Path;

use serde_json::Value;
use tapline_bench::message::radius::Accounting;
use tapline_bench::message::{quic, tls};
use tapline_bench::{Family, Frame, Layer, Media, Profile, Tcp, TraceBuilder, TrafficConfig, Tunnel, Udp};
use tapline_net::LINKTYPE_ETHERNET;
use tapline_record::{JsonEncoder, Record};
use tapline_runtime::WorkerConfig;

use crate::fixture::*;

/// Sessions do not move with the flows, so signalling is ignored.
fn create_fixture() -> ReplayFixture {
    ReplayFixture::with_config(&WorkerConfig { signalling_ports: std::iter::empty().collect(), ..create_config() })
}

fn process_frames(fixture: &mut ReplayFixture, frames: &[Frame]) {
    frames.iter().for_each(|it| fixture.process_frame(it.time_ns, LINKTYPE_ETHERNET, &it.bytes, it.bytes.len()));
}

fn collect_into(records: &mut Vec<Value>) -> impl FnMut(&Record<'_>) {
    |record| {
        let mut json = Vec::new();
        JsonEncoder::default().encode(record, &mut json);
        records.push(serde_json::from_slice(&json).unwrap());
    }
}

fn replay_uninterrupted(frames: &[Frame]) -> Vec<Value> {
    let mut fixture = create_fixture();
    process_frames(&mut fixture, frames);
    fixture.finish().records
}

/// Exports flows during the second third of `frames`, and returns the records of both engines.
fn replay_with_migration(frames: &[Frame], includes_parser_state: bool) -> Vec<Value> {
    let (mut old, mut new, mut records) = (create_fixture(), create_fixture(), Vec::new());
    let (start, end) = (frames.len() / 3, frames.len() / 3 * 2);
    for (index, frame) in frames.iter().enumerate() {
        if index == start {
            old.engine().begin_export(0, includes_parser_state);
        }
        let (reader, other) = if index <= end { (&mut old, &mut new) } else { (&mut new, &mut old) };
        other.advance_clock(frame.time_ns);
        process_frames(reader, std::slice::from_ref(frame));
        if index % 50 == 0 {
            old.engine().export_batch(false, &mut collect_into(&mut records));
        }
        while index == end && old.engine().export_batch(true, &mut collect_into(&mut records)) {}
        if let Some(bytes) = old.engine().take_exported(0) {
            new.engine().import(&bytes, &mut collect_into(&mut records)).unwrap();
        }
    }
    let outputs = [old.finish(), new.finish()];
    assert_eq!(
        outputs.iter().map(|output| output.counters.received - output.counters.forwarded).sum::<u64>(),
        frames.len() as u64
    );
    outputs.into_iter().flat_map(|output| output.records).chain(records).collect()
}

#[track_caller]
fn assert_same_records(actual: &[Value], expected: &[Value]) {
    let [actual, expected] = [actual, expected].map(|records| {
        let mut lines: Vec<_> = records.iter().map(Value::to_string).collect();
        lines.sort();
        lines
    });
    let list_missing = |from: &[String], other: &[String]| {
        from.iter().filter(|line| other.binary_search(line).is_err()).take(4).cloned().collect::<Vec<_>>().join("\n")
    };
    let (missing, unexpected) = (list_missing(&expected, &actual), list_missing(&actual, &expected));
    assert!(actual == expected, "missing:\n{missing}\nunexpected:\n{unexpected}");
}

/// Returns 12 seconds of traffic.
fn generate_frames(profile: Profile) -> Vec<Frame> {
    let (mut frames, _) = TrafficConfig { profile, packets: 6000, seed: 3 }.generate_with_expected(Media::Kept);
    let start_ns = frames[0].time_ns;
    (0..).zip(&mut frames).for_each(|(index, frame)| frame.time_ns = start_ns + index * 2_000_000);
    frames
}

#[test]
fn migration_with_parser_state_changes_no_record() {
    for profile in [Profile::Requests, Profile::Mix, Profile::Mobile] {
        let frames = generate_frames(profile);
        assert_same_records(&replay_with_migration(&frames, true), &replay_uninterrupted(&frames));
    }
}

#[test]
fn migration_without_parser_state_keeps_names_and_counts() {
    let mut trace = TraceBuilder::new();
    let (mut video, mut web) = (Tcp::new("10.0.0.1:40001", "192.0.2.1:443"), create_connection());
    trace.add(video.connect()).add(video.client(tls::ClientHello::to("video.example").record()));
    trace.add(video.server(tls::server_hello(1))).add(web.connect());
    for index in 0..300 {
        trace.advance_time(std::time::Duration::from_millis(40)).add(video.server([0xee; 1200]));
        match index % 60 {
            30 => trace.add(web.client(build_get(&format!("/{index}")))),
            59 => trace.add(web.server(build_response(200, "x"))),
            _ => &mut trace,
        };
    }
    let select_fields = |records: Vec<Value>| -> Vec<Value> {
        let names = ["type", "host", "application", "path", "status", "bytes_up", "bytes_down", "packets_down"];
        records.iter().map(|record| names.map(|name| record[name].clone()).to_vec().into()).collect()
    };
    let (actual, expected) = (replay_with_migration(trace.frames(), false), replay_uninterrupted(trace.frames()));
    assert_same_records(&select_fields(actual), &select_fields(expected));
}

#[test]
fn counters_of_an_ended_session_keep_their_subscriber() {
    let (mut trace, second) = (TraceBuilder::new(), std::time::Duration::from_secs(1));
    send_accounting(&mut trace, Accounting::start("ann", "10.0.0.1"));
    trace.advance_time(second).add(create_connection().connect()).advance_time(second);
    send_accounting(&mut trace, Accounting::stop("ann"));
    let mut old = ReplayFixture::new();
    old.process_trace(&trace).advance_clock(trace.advance_time(second * 3).now_ns());
    old.engine().begin_export(0, true);
    while old.engine().export_batch(true, &mut |_| {}) {}
    assert_eq!(old.finish().format_fields("flow", "client_ip subscriber"), ["10.0.0.1 ann"]);
}

/// If this fails, an upgrade from the last release cannot read its flows. Increase `PARSER_STATE_VERSION` for a change
/// to a parser or tracker, or else the takeover's `PROTOCOL_VERSION`, and run it with `REWRITE_FIXTURES=1`.
#[test]
fn stored_export_stream_can_be_imported() {
    let mut trace = TraceBuilder::with_layers([Layer::Tunnel(Family::V4, Tunnel::GtpU)]);
    let hello = tls::ClientHello::to("video.example");
    let (mut web, mut udp) = (create_connection(), Udp::new("10.0.0.1:40003", "192.0.2.1:443"));
    let [mut named, mut unnamed] = ["10.0.0.1:40001", "10.0.0.1:40002"].map(|client| Tcp::new(client, "192.0.2.1:443"));
    trace.add(web.connect()).add(web.client(build_get("/pending")));
    trace.add(named.connect()).add(named.client(hello.record())).add(named.server(tls::server_hello(1)));
    trace.add(unnamed.connect()).add(unnamed.client(&hello.record()[..40]));
    for datagram in quic::Sender::client(quic::Version::V1, b"12345678").hello(&hello.handshake()) {
        trace.add([udp.client(datagram)]);
    }
    let export_index = trace.frames().len();
    trace.add(web.server(build_response(200, "x"))).add(unnamed.client(&hello.record()[40..]));
    trace.add(named.server([0xee; 1200])).add([udp.server([0x40; 1200])]);
    let (before, after) = trace.frames().split_at(export_index);

    let (mut old, mut new, mut records) = (create_fixture(), create_fixture(), Vec::new());
    process_frames(&mut old, before);
    old.engine().begin_export(0, true);
    while old.engine().export_batch(true, &mut collect_into(&mut records)) {}
    records.extend(old.finish().records);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/engine/exported-flows.bin");
    if std::env::var_os("REWRITE_FIXTURES").is_some() {
        std::fs::write(&path, old.engine().take_exported(0).unwrap()).unwrap();
    }
    before.iter().for_each(|frame| new.advance_clock(frame.time_ns));
    new.engine().import(&std::fs::read(path).unwrap(), &mut collect_into(&mut records)).unwrap();
    process_frames(&mut new, after);
    records.extend(new.finish().records);
    assert_same_records(&records, &replay_uninterrupted(trace.frames()));
}
