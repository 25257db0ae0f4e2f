//! Seeded property and mutation tests.

use fastrand::Rng;
use tapline_bench::{Layer, Media, Packet, Profile, Side, TraceBuilder, TrafficConfig};

use crate::fixture::*;

const FIELDS: &str =
    "client_ip client_port method host path query status content_type user_agent request_bytes response_bytes";

/// With `has_decoys`, some bodies look like messages.
fn add_body(random: &mut Rng, head: String, has_decoys: bool) -> String {
    let bodies = ["z".repeat(random.usize(1..3000)), build_get("/fake"), build_response(500, "x")];
    let body = &bodies[if has_decoys { random.usize(..3) } else { 0 }];
    if random.bool() {
        return format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
    }
    let (first, second) = body.split_at(body.len().div_ceil(2));
    let chunks = [first, second]
        .map(|part| if part.is_empty() { String::new() } else { format!("{:x};e\r\n{part}\r\n", part.len()) });
    format!("{head}Transfer-Encoding: chunked\r\n\r\n{}0\r\nTrailer: t\r\n\r\n", chunks.concat())
}

/// Returns the text that each side sends, in order, and the number of requests.
fn generate_conversation(random: &mut Rng, pipeline: usize, has_decoys: bool) -> (Vec<(Side, String)>, usize) {
    let (mut turns, mut count) = (Vec::new(), 0);
    for _ in 0..random.usize(1..4) {
        let (mut requests, mut responses) = (String::new(), String::new());
        for _ in 0..random.usize(1..=pipeline) {
            count += 1;
            let method = ["GET", "HEAD", "POST", "PROPFIND"][random.usize(..4)];
            let head =
                format!("{method} /{count}?q HTTP/1.1\r\nHost: h{count}.example\r\nUser-Agent: a\r\n folded\r\n");
            requests += &if method.starts_with('P') { add_body(random, head, has_decoys) } else { head + "\r\n" };
            responses += ["", "HTTP/1.1 100 Continue\r\n\r\n"][random.usize(..2)];
            let head = format!("HTTP/1.1 {} X\nContent-Type: t/{count}\r\n", 210 + count);
            responses += &if method == "HEAD" {
                head + "Content-Length: 77\r\n\r\n"
            } else {
                add_body(random, head, has_decoys)
            };
        }
        turns.extend([(Side::Client, requests), (Side::Server, responses)]);
    }
    if random.bool() {
        turns.extend([
            (Side::Client, build_get("/last")),
            (Side::Server, "HTTP/1.0 200 OK\r\n\r\nuntil the close".into()),
        ]);
        count += 1;
    }
    (turns, count)
}

fn build_packets(turns: &[(Side, String)], first: u32, mut cuts: impl FnMut(usize) -> Vec<usize>) -> Vec<Packet> {
    let mut web = create_connection().starting_at(first, !first);
    let mut packets = web.connect();
    for (side, text) in turns {
        packets.extend(web.send(*side, text.as_bytes(), &cuts(text.len())));
    }
    packets.extend(web.close());
    packets
}

fn replay_packets(packets: Vec<Packet>) -> Vec<String> {
    let mut trace = TraceBuilder::new();
    trace.add(packets);
    replay_trace(&trace).format_fields("http", FIELDS)
}

#[test]
fn segmentation_duplication_and_reordering_change_no_record() {
    for seed in 0..800 {
        let mut random = Rng::with_seed(seed);
        let (turns, count) = generate_conversation(&mut random, 3, true);
        let first = if random.bool() { random.u32(..) } else { u32::MAX - random.u32(..500) };
        let expected = replay_packets(build_packets(&turns, first, |_| Vec::new()));
        assert_eq!(expected.len(), count, "seed {seed}");

        let mut cut = || {
            build_packets(&turns, first, |length| {
                let mut cuts: Vec<_> = (0..random.usize(..12)).map(|_| random.usize(1..length)).collect();
                cuts.sort_unstable();
                cuts.dedup();
                cuts
            })
        };
        // A second segmentation gives retransmissions that overlap the first at other offsets.
        let (main, other) = (cut(), cut());
        let spread = [0.0, 0.05, 0.3, 5.0][random.usize(..4)];
        let mut placed = Vec::new();
        for (list, share) in [(&main, 1.0), (&main, 0.2), (&other, 0.3)] {
            for (index, packet) in list.iter().enumerate() {
                if random.f64() < share {
                    placed.push((index as f64 / list.len() as f64 + random.f64() * spread, packet.clone()));
                }
            }
        }
        placed.sort_by(|a, b| a.0.total_cmp(&b.0));
        assert_eq!(replay_packets(placed.into_iter().map(|(_, packet)| packet).collect()), expected, "seed {seed}");
    }
}

#[test]
fn one_lost_packet_never_mismatches_a_response() {
    let (mut records, mut answered) = (0, 0);
    for seed in 0..800 {
        let mut random = Rng::with_seed(seed);
        // Both at once leave nothing to tell a decoy from the next message of the pipeline.
        let (turns, _) = if seed % 2 == 0 {
            generate_conversation(&mut random, 3, false)
        } else {
            generate_conversation(&mut random, 1, true)
        };
        let mut packets = build_packets(&turns, random.u32(..), |length| vec![random.usize(1..length)]);
        packets.remove(random.usize(..packets.len()));
        let mut trace = TraceBuilder::new();
        trace.add(packets);
        for record in replay_trace(&trace).filter_by_type("http") {
            assert!(record["path"] != "/fake", "seed {seed}");
            let (Ok(number), status) =
                (record["path"].as_str().unwrap()[1..].parse::<u64>(), record["status"].as_u64())
            else {
                continue;
            };
            assert!(status.is_none_or(|status| status == 210 + number), "seed {seed}: {record}");
            (records, answered) = (records + 1, answered + usize::from(status.is_some()));
        }
    }
    assert!(answered * 100 > records * 80, "{answered} of {records}");
}

#[test]
fn damaged_packets_are_all_accounted_for() {
    let (mut frames, _) =
        TrafficConfig { profile: Profile::Mobile, packets: 1500, seed: 1 }.generate_with_expected(Media::Kept);
    frames.extend(
        TrafficConfig { profile: Profile::Requests, packets: 1500, seed: 2 }.generate_with_expected(Media::Kept).0,
    );
    for seed in 0..40 {
        let mut trace = TraceBuilder::with_layers(Layer::random_stack(seed, 3));
        trace.add(create_connection().client(build_post("/", &"x".repeat(900))).remove(0).fragments(256));
        frames.extend_from_slice(trace.frames());
    }
    for seed in 0..25 {
        let (mut random, mut probe) = (Rng::with_seed(seed), ReplayFixture::new());
        for (index, frame) in frames.iter().enumerate() {
            let mut bytes = frame.bytes.clone();
            for _ in 0..random.usize(..6).saturating_sub(3) {
                let reach = if random.bool() { bytes.len() } else { bytes.len().min(120) };
                bytes[random.usize(..reach)] = [random.u8(..), 0, 0xff, b'\n'][random.usize(..4)];
            }
            let captured = if random.u8(..20) == 0 { random.usize(..bytes.len()) } else { bytes.len() };
            let link = if random.u8(..50) == 0 { [0, 9, 101, 104, 113, 239, 276][random.usize(..7)] } else { 1 };
            probe.process_frame(index as u64 * seed * 1_000_000, link, &bytes[..captured], bytes.len());
        }
        let output = probe.finish();
        assert_eq!(output.counters.received, frames.len() as u64);
        assert!(output.filter_by_type("http").count() > 20, "seed {seed}");
    }
}
