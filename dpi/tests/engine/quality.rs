//! Round trips, loss, duration, peak rate and flags in `flow` records.

use tapline_bench::message::quic::{self, Long, Version};
use tapline_bench::message::radius::Accounting;
use tapline_bench::message::tls::ClientHello;
use tapline_bench::{Packet, Side, Tcp, TraceBuilder, Udp};
use tapline_dpi::Limit;
use tapline_net::LINKTYPE_ETHERNET;

use crate::fixture::*;

const ROUND_TRIPS: &str = "access_rtt_us access_rtt_min_us remote_rtt_us remote_rtt_min_us";
const LOSS: &str = "retransmissions_up retransmissions_down sequence_gaps_up sequence_gaps_down";
const BASELINE: &str = "30000 30000 8000 8000";

/// Adds each packet a given time after the previous one.
#[derive(Default)]
struct Timeline(TraceBuilder);

impl Timeline {
    fn add_after(&mut self, millis: u64, packets: impl IntoIterator<Item = Packet>) -> &mut Self {
        let time_ns = self.0.now_ns() + millis * 1_000_000;
        for packet in packets {
            self.0.set_time(time_ns).add(packet);
        }
        self.0.set_time(time_ns);
        self
    }

    fn format_flows(&self, fields: &str) -> Vec<String> {
        let lines = replay_trace(&self.0).format_sorted("flow", &format!("server_port {fields}"));
        lines.iter().filter_map(|line| line.strip_prefix("443 ")).map(String::from).collect()
    }
}

/// A handshake at 30 ms from the client and 8 ms from the server. The server's sequence numbers soon wrap.
fn open_tcp(mut timeline: Timeline) -> (Timeline, Tcp) {
    let mut tcp = Tcp::new("10.0.0.1:40000", "192.0.2.1:443").starting_at(7, u32::MAX - 2000);
    for (millis, packet) in [0, 8, 30].into_iter().zip(tcp.connect()) {
        timeline.add_after(millis, packet);
    }
    (timeline, tcp)
}

/// Returns `count` segments from the server, and before each the client's acknowledgement of its predecessors.
fn build_download(tcp: &mut Tcp, count: usize) -> (Vec<Vec<Packet>>, Vec<Packet>) {
    let mut acks = vec![tcp.ack(Side::Client)];
    let mut segments = Vec::new();
    for _ in 0..count {
        segments.push(tcp.server([0xee; 1400]));
        acks.push(tcp.ack(Side::Client));
    }
    (segments, acks)
}

#[test]
fn loss_beyond_the_probe_is_a_retransmission_and_gives_no_sample() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    let (segments, acks) = build_download(&mut tcp, 3);
    timeline.add_after(8, segments.concat()).add_after(30, acks[0].clone()).add_after(8, segments[0].clone());
    timeline.add_after(30, acks[3].clone());
    assert_eq!(timeline.format_flows(&format!("{LOSS} {ROUND_TRIPS}")), [format!("0 1 0 0 {BASELINE}")]);
}

#[test]
fn loss_before_the_probe_is_one_gap_for_each_hole() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    let (segments, acks) = build_download(&mut tcp, 6);
    let select = |indices: [usize; 3]| indices.map(|index| segments[index].clone()).concat();
    timeline.add_after(8, select([0, 3, 5])).add_after(30, acks[1].clone()).add_after(8, select([1, 2, 4]));
    timeline.add_after(30, acks[6].clone());
    assert_eq!(timeline.format_flows(&format!("{LOSS} {ROUND_TRIPS}")), [format!("0 0 0 2 {BASELINE}")]);
}

#[test]
fn a_hole_that_is_never_filled_is_a_gap_only_if_the_receiver_reported_it() {
    for (ack_indices, expected) in [(&[1, 1][..], "0 0 0 1"), (&[1, 1, 3], "0 0 0 0"), (&[], "0 0 0 0")] {
        let (mut timeline, mut tcp) = open_tcp(Timeline::default());
        let (segments, acks) = build_download(&mut tcp, 3);
        timeline.add_after(8, segments[0].clone()).add_after(0, segments[2].clone()).add_after(28, []);
        ack_indices.iter().for_each(|&index| _ = timeline.add_after(2, acks[index].clone()));
        assert_eq!(timeline.format_flows(LOSS), [expected]);
    }
}

#[test]
fn reordering_keep_alives_and_late_mirror_copies_are_not_loss() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    let (segments, acks) = build_download(&mut tcp, 4);
    timeline.add_after(8, segments[1].clone()).add_after(5, segments[0].clone()).add_after(30, acks[2].clone());
    timeline.add_after(8, segments[2..].concat()).add_after(4, segments[2..].concat());
    let mut routed_copy = segments[2][0].clone();
    routed_copy.bytes[8] -= 1;
    timeline.add_after(26, acks[4].clone()).add_after(50, routed_copy);

    let mut before_last_byte = tcp.clone();
    timeline.add_after(0, tcp.client([0])).add_after(8, tcp.ack(Side::Server));
    timeline.add_after(1000, before_last_byte.ack(Side::Client)).add_after(8, tcp.ack(Side::Server));
    timeline.add_after(1000, before_last_byte.client([0])).add_after(8, tcp.ack(Side::Server));
    assert_eq!(timeline.format_flows(&format!("{LOSS} {ROUND_TRIPS}")), [format!("0 0 0 0 {BASELINE}")]);
}

#[test]
fn a_retransmitted_syn_counts_and_is_not_timed() {
    let (mut timeline, mut tcp) = (Timeline::default(), Tcp::new("10.0.0.1:40000", "192.0.2.1:443"));
    let handshake = tcp.connect();
    for (millis, index) in [(0, 0), (1000, 0), (8, 1), (30, 2)] {
        timeline.add_after(millis, handshake[index].clone());
    }
    assert_eq!(timeline.format_flows(&format!("{LOSS} {ROUND_TRIPS}")), ["1 0 0 0 30000 30000 - -"]);
}

#[test]
fn a_slow_application_and_delayed_acknowledgements_are_not_round_trips() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    timeline.add_after(100, tcp.client("request")).add_after(8 + 25, tcp.server("response"));
    timeline.add_after(30 + 41, tcp.ack(Side::Client));
    timeline.add_after(0, tcp.fin(Side::Client)).add_after(8 + 15, tcp.ack(Side::Server));
    assert_eq!(timeline.format_flows(ROUND_TRIPS), [BASELINE]);
}

#[test]
fn each_minute_has_its_own_round_trips() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    for (pause_millis, round_trip_millis) in [(1000, 50), (60_000, 90), (1000, 110)] {
        timeline.add_after(pause_millis, tcp.server([0xee; 2800])).add_after(round_trip_millis, tcp.ack(Side::Client));
    }
    assert_eq!(timeline.format_flows(ROUND_TRIPS), ["100000 90000 - -", "40000 30000 8000 8000"]);
}

#[test]
fn a_full_window_is_sampled_when_every_second_segment_is_acknowledged() {
    const WINDOW: usize = 20;
    let (mut timeline, mut tcp) = (Timeline::default(), Tcp::new("10.0.0.1:40000", "192.0.2.1:443"));
    let (segments, acks) = build_download(&mut tcp, 400);
    for (index, segment) in segments.into_iter().enumerate() {
        timeline.add_after(1, segment);
        if index >= WINDOW && index % 2 == 1 {
            timeline.add_after(0, acks[index + 1 - WINDOW].clone());
        }
    }
    assert_eq!(timeline.format_flows(ROUND_TRIPS), ["20000 20000 - -"]);
}

#[test]
fn two_subscribers_each_get_their_own_side() {
    let mut timeline = Timeline::default();
    send_accounting(&mut timeline.0, Accounting::start("ann", "10.0.0.1"));
    send_accounting(&mut timeline.0, Accounting::start("bob", "192.0.2.1"));
    let (mut timeline, mut tcp) = open_tcp(timeline);
    let segment = tcp.server([0xee; 100]);
    timeline.add_after(0, segment.clone()).add_after(300, segment);
    assert_eq!(
        timeline.format_flows(&format!("subscriber inbound access_rtt_us remote_rtt_us peak_bps_up {LOSS}")),
        ["ann - 30000 8000 704 0 1 0 0", "bob true 8000 30000 2624 1 0 0 0"]
    );
}

#[test]
fn duration_peak_rate_and_flags_cover_the_record() {
    let (mut timeline, mut tcp) = open_tcp(Timeline::default());
    for length in [460, 960, 960, 460] {
        timeline.add_after(600, tcp.server(vec![0xee; length]));
    }
    timeline.add_after(60_000, tcp.reset(Side::Client));
    assert_eq!(
        timeline.format_flows("duration_us peak_bps_up peak_bps_down tcp_flags"),
        ["0 320 0 20", "2438000 704 16000 26"]
    );
}

/// Each window has random loss on both sides, capture drops and reordering. Its bulk is truncated, as by shunting.
#[test]
fn random_faults_are_each_counted_on_their_side() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut timeline, mut tcp) = open_tcp(Timeline::default());
        let (mut retransmission_count, mut gap_count) = (0, 0);
        for _ in 0..20 {
            let (segments, acks) = build_download(&mut tcp, 13);
            let (mut first_pass, mut second_pass) = (segments[0].clone(), Vec::new());
            for [faulty, next] in segments[1..].as_chunks().0 {
                let fault = random.u8(..8);
                first_pass.extend(match fault {
                    0 | 1 => next.clone(),
                    2 => [next.clone(), faulty.clone()].concat(),
                    _ => [faulty.clone(), next.clone()].concat(),
                });
                second_pass.extend(faulty.iter().filter(|_| fault == 0 || fault == 3).cloned());
                gap_count += u32::from(fault == 0);
                retransmission_count += u32::from(fault == 3);
            }
            timeline.add_after(8, first_pass);
            if !second_pass.is_empty() {
                timeline.add_after(38, second_pass);
            }
            timeline.add_after(30, acks[13].clone());
        }
        let mut fixture = ReplayFixture::new();
        for frame in timeline.0.frames() {
            let captured = &frame.bytes[..frame.bytes.len().min(86)];
            fixture.process_frame(frame.time_ns, LINKTYPE_ETHERNET, captured, frame.bytes.len());
        }
        assert_eq!(
            fixture.finish().format_fields("flow", &format!("{LOSS} {ROUND_TRIPS}")),
            [format!("0 {retransmission_count} 0 {gap_count} {BASELINE}")],
            "seed {seed}"
        );
    }
}

#[test]
fn holes_beyond_the_memory_limit_are_counted_and_their_fills_are_not_retransmissions() {
    let (mut timeline, mut fills) = (Timeline::default(), Vec::new());
    for port in 0..2000 {
        let mut tcp = Tcp::new(format!("10.0.0.1:{}", 40000 + port).as_str(), "192.0.2.1:443");
        timeline.add_after(0, tcp.server([0xee; 10]));
        fills.extend(tcp.server([0xee; 10]));
        timeline.add_after(0, tcp.server([0xee; 10]));
    }
    let output = replay_trace(&timeline.add_after(100, fills).0);
    let sum_field = |name: &str| output.filter_by_type("flow").map(|flow| flow[name].as_u64().unwrap()).sum::<u64>();
    let untracked_count = output.counters.limits[Limit::SequenceHoles];
    assert!(untracked_count > 0);
    assert_eq!((sum_field("sequence_gaps_down") + untracked_count, sum_field("retransmissions_down")), (2000, 0));
}

/// A handshake at 30 ms from the client and 8 ms from the server, whose first Initial is sent `initial_count` times.
fn open_quic(initial_count: usize) -> (Timeline, Udp) {
    let (mut timeline, mut udp) = (Timeline::default(), Udp::new("10.0.0.1:40000", "192.0.2.1:443"));
    let mut client = quic::Sender::client(Version::V1, &[1; 8]);
    let mut server = client.server(&[2; 8]);
    for _ in 0..initial_count {
        let hello = client.hello(&ClientHello::to("example.com").record()[5..]);
        timeline.add_after(300, hello.iter().map(|datagram| udp.client(datagram)));
    }
    timeline.add_after(8, udp.server(server.initial(&quic::ACK)));
    timeline.add_after(1, udp.client(client.opaque(Long::ZeroRtt, &[0; 100])));
    timeline.add_after(50, udp.server(server.opaque(Long::Handshake, &[0; 1200])));
    timeline.add_after(30, udp.client(client.opaque(Long::Handshake, &[0; 60])));
    (timeline, udp)
}

fn build_short_header(spin_bit: bool, length: usize) -> Vec<u8> {
    vec![0x40 | u8::from(spin_bit) << 5; length]
}

#[test]
fn quic_handshake_gives_both_round_trips_unless_it_is_retransmitted() {
    assert_eq!(open_quic(1).0.format_flows(&format!("{ROUND_TRIPS} {LOSS}")), [format!("{BASELINE} - - - -")]);
    assert_eq!(open_quic(2).0.format_flows(ROUND_TRIPS), ["30000 30000 - -"]);
}

#[test]
fn quic_spin_bit_gives_round_trips_without_idle_periods() {
    let (mut timeline, mut udp) = open_quic(1);
    timeline.add_after(60_000, []);
    for turn in 0..20 {
        // A request, its response, and an acknowledgement whose edge the server reflects only with its next response.
        let spin_bit = turn % 2 == 0;
        timeline.add_after(70, udp.client(build_short_header(spin_bit, if spin_bit { 300 } else { 40 })));
        timeline.add_after(if spin_bit { 20 } else { 900 }, udp.server(build_short_header(spin_bit, 1200)));
    }
    assert_eq!(timeline.format_flows(ROUND_TRIPS), [BASELINE, "70000 70000 20000 20000"]);
}

#[test]
fn random_spin_bits_give_no_sample() {
    let ((mut timeline, mut udp), mut random) = (open_quic(1), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let side = if random.bool() { Side::Client } else { Side::Server };
        timeline.add_after(2, udp.send(side, &build_short_header(random.bool(), 1200)));
    }
    assert_eq!(timeline.format_flows(ROUND_TRIPS), [BASELINE]);
}
