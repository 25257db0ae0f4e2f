//! How much a stream of accounting slows a worker down.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use tapline_aaa::{Service, SignallingQueue, read_clock};
use tapline_bench::message::gtp::Session;
use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Profile, Traffic, TrafficConfig};
use tapline_dpi::{Budget, Packet, PacketSink, Seed, Settings};
use tapline_net::{Frame, PortSet, TunnelHeader};
use tapline_record::{JsonEncoder, Record, RecordTypes, Timestamp};
use tapline_runtime::replay::Replay;
use tapline_runtime::{SharedRules, Worker, WorkerConfig};
use tapline_subscriber::{Outcome, Sessions};

use crate::{build_accounting, build_datagram, build_handset, measure_time, permute_index};

/// A little more is offered than the table is meant for.
const RATE: f64 = 105_000.0;
const ROUNDS: usize = 7;
/// How often the worker goes through the traffic for one figure.
const PASSES: usize = 4;
/// For how long each round has updates ready, so that making them takes no time from the table.
const READY_SECONDS: f64 = 3.0;
/// Longer than the delay in which signalling is reordered.
const REORDER_DELAY: Duration = Duration::from_millis(500);

fn create_config() -> WorkerConfig {
    let (budget, seed) = (Budget(2 << 30), Seed::new(1));
    let settings = Settings { record_types: RecordTypes::ALL, keep_query: false, budget, seed, expected_flows: 0 };
    let attribution_delay = Some(tapline_subscriber::Settings::default().attribution_delay);
    WorkerConfig { attribution_delay, ..WorkerConfig::new(settings, SharedRules::new(Default::default())) }
}

/// Submits the signalling in the traffic, and discards the rest.
struct SignallingExtractor<'a>(&'a SignallingQueue, PortSet);

impl PacketSink for SignallingExtractor<'_> {
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        packet.to_signalling(&self.1, tunnels).inspect(|datagram| self.0.submit(datagram));
        true
    }

    fn process(&mut self, _: &[Packet<'_>], _: &[TunnelHeader]) {}
}

/// Turns frames into JSON records, with the service's sessions. Returns how many records had a subscriber.
fn process_frames(service: &Service<()>, frames: &[Frame]) -> u64 {
    let config = WorkerConfig { signalling_ports: std::iter::empty().collect(), ..create_config() };
    let (mut encoder, mut text) = (JsonEncoder::default(), Vec::new());
    let worker = Worker::new(&config, service.subscribers(), |record: &Record| {
        text.clear();
        encoder.encode(record, &mut text);
    });
    let mut replay = Replay::with_worker(&config, worker, Sessions::default(), |_: &Record| {});
    frames.chunks(64).for_each(|burst| replay.process_frames(burst));
    replay.finish().records.attributed
}

/// A request, and in GTP-C its response.
type Update = Vec<Vec<u8>>;

/// Of every ten, one stops a session, one starts the next on its address, and eight bring counters or, in GTP-C, a cell.
fn generate_updates(kind: &str, count: u32) -> impl Iterator<Item = Update> {
    (0..).flat_map(move |step| {
        let (number, pass) = (permute_index(step % count, count), step / count);
        let report = |status, generation| build_accounting(kind, status, number, generation);
        let radius = |request: Accounting| vec![request.request(1)];
        match (kind, step % count % 9) {
            ("gtp", 0) => {
                vec![
                    build_handset(number, pass).delete(step).into(),
                    build_handset(number, pass + 1).create(step).into(),
                ]
            }
            ("gtp", _) => vec![Session { cell: step, ..build_handset(number, 0) }.modify(step).into()],
            (_, 0) => vec![radius(report(Status::Stop, pass)), radius(report(Status::Start, pass + 1))],
            _ => vec![radius(report(Status::Interim, 0).octets(step.into(), 1))],
        }
    })
}

fn submit_update(queue: &SignallingQueue, update: &Update) {
    let port = if update.len() == 1 { 1813 } else { 2123 };
    for (message, (from, to)) in update.iter().zip([(1, 2), (2, 1)]) {
        queue.submit(&build_datagram(from, to, port, message));
    }
}

fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn measure(service: &Service<()>, kind: &str, count: u32) {
    let traffic: Vec<_> =
        Traffic::new(TrafficConfig { profile: Profile::Requests, packets: 1_000_000, seed: 1 }).collect();
    let (first, start) = (Timestamp::from_nanos(traffic[0].time_ns), read_clock());
    let frame = |time_ns, bytes| Frame {
        time_ns: (start + Timestamp::from_nanos(time_ns).since(first)).micros() * 1000,
        link: 1,
        bytes,
        wire_len: 0,
    };
    let frames: Vec<_> = traffic
        .iter()
        .map(|it| Frame { wire_len: it.bytes.len() as u32, ..frame(it.time_ns, &it.bytes[..]) })
        .collect();
    let queue = service.queue();
    let config = create_config();
    config
        .create_decoder()
        .decode_frames(frames.iter().copied(), &mut SignallingExtractor(&queue, config.signalling_ports.clone()));

    let (mut updates, mut ready) = (generate_updates(kind, count), Vec::new());
    let passes = || (0..PASSES).map(|_| process_frames(service, &frames)).sum::<u64>() / PASSES as u64;
    let (mut ratios, mut rates, mut attributed) = (Vec::new(), Vec::new(), 0);
    let applied =
        || [Outcome::Applied, Outcome::Overdue].map(|outcome| queue.counts().messages[outcome]).iter().sum::<u64>();
    for _ in 0..ROUNDS {
        ready.extend(updates.by_ref().take((RATE * READY_SECONDS) as usize - ready.len()));
        thread::sleep(REORDER_DELAY);
        let (_, _, quiet) = measure_time(passes);
        let done = AtomicBool::new(false);
        let sent = thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let (start, mut sent) = (Instant::now(), 0);
                while !done.load(Relaxed) {
                    thread::sleep(Duration::from_millis(2));
                    let due = ready.len().min((start.elapsed().as_secs_f64() * RATE) as usize);
                    ready[sent..due].iter().for_each(|update| submit_update(&queue, update));
                    sent = due;
                }
                sent
            });
            thread::sleep(REORDER_DELAY);
            let before = applied();
            let (records, wall, busy) = measure_time(passes);
            rates.push((applied() - before) as f64 / wall);
            done.store(true, Relaxed);
            ratios.push(quiet / busy);
            attributed = records;
            sender.join().unwrap()
        });
        ready.drain(..sent);
    }
    println!("updates dropped: {}", queue.counts().messages[Outcome::QueueFull]);
    let (share, rate) = (compute_median(ratios) * 100.0, compute_median(rates));
    println!(
        "with {rate:.0} updates a second, a worker keeps {share:.0}% of its rate ({attributed} records attributed)"
    );
}
