//! The time and memory that opening sessions takes, and the time in which a restart ends them.

use tapline_aaa::read_clock;
use tapline_bench::message::radius::{Accounting, Status};
use tapline_net::Datagram;
use tapline_record::{Format, Record, Timestamp};
use tapline_subscriber::{Progress, Sessions};

use crate::{NAS_COUNT, build_datagram, measure_time, read_resident_bytes};

/// The sessions whose messages are generated between two timed runs.
const STEPS_PER_RUN: u32 = 1000;

/// Returns a sink that encodes each record as protobuf.
fn create_sink() -> impl FnMut(&Record) {
    let (mut encoder, mut bytes) = (Format::Protobuf.encoder_factory()(), Vec::new());
    move |record| {
        bytes.clear();
        encoder.encode(record, &mut bytes);
    }
}

/// `generate` gives the datagrams that open the session of each step.
pub fn open_sessions(
    kind: &str,
    count: u32,
    sessions: &mut Sessions,
    mut generate: impl FnMut(u32, &mut dyn FnMut(Datagram)),
) {
    let (before, open_count) = (read_resident_bytes(), sessions.counts().open);
    let (mut sink, mut cpu_seconds) = (create_sink(), 0.0);
    for first in (0..count).step_by(STEPS_PER_RUN as usize) {
        let mut messages = Vec::new();
        for step in first..count.min(first + STEPS_PER_RUN) {
            generate(step, &mut |datagram| messages.push((datagram.with_content(&[], &[]), datagram.payload.to_vec())));
        }
        let datagrams = Vec::from_iter(messages.iter().map(|(header, payload)| header.with_content(&[], payload)));
        let now = datagrams.last().map_or(Timestamp::ZERO, |datagram| datagram.time);
        let ((), _, cpu) = measure_time(|| {
            sessions.observe_all(&datagrams, &mut sink, |_, _, _| {});
            sessions.maintain(Progress::at(now), &mut sink);
        });
        cpu_seconds += cpu;
    }
    assert_eq!(sessions.counts().open, open_count + u64::from(count));
    let [bytes, nanoseconds] =
        [read_resident_bytes() - before, cpu_seconds * 1e9].map(|total| total / f64::from(count));
    println!("{kind}: {bytes:.0} bytes a session, opened in {nanoseconds:.0} ns");
}

/// Sends an Accounting-On from every NAS.
pub fn restart_nases(sessions: &mut Sessions) {
    let (mut sink, count) = (create_sink(), sessions.counts().open);
    let requests =
        Vec::from_iter((0..NAS_COUNT).map(|nas| Accounting::new(Status::On, &format!("bng-{nas}"), "0").request(1)));
    let ((), unbound_seconds, _) = measure_time(|| {
        requests.iter().for_each(|request| _ = sessions.observe(&build_datagram(1, 2, 1813, request), &mut sink))
    });
    let ((), _, closed_seconds) = measure_time(|| {
        while sessions.has_backlog() {
            sessions.maintain(Progress::at(read_clock()), &mut sink);
        }
    });
    assert_eq!(sessions.counts().open, 0);
    println!(
        "Accounting-On: {count} sessions unbound in {:.2} ms, closed in {closed_seconds:.2} s",
        unbound_seconds * 1e3
    );
}
