//! What must hold for any signalling at all, sensible or not.

use std::collections::BTreeMap;

use fastrand::Rng;
use tapline_bench::message::gtp::Session;
use tapline_bench::message::pfcp::N4Session;

use super::addresses::add_port_block;
use super::mobile::{PGW, SGW, build_handset};
use super::*;

const ENDPOINTS: [&str; 5] = ["10.0.0.0", "10.0.0.1", "10.0.0.2", "203.0.113.1:1100", "203.0.113.1:2100"];

fn generate_request(rng: &mut Rng) -> Accounting {
    let status = [Status::Start, Status::Interim, Status::Interim, Status::Stop][rng.usize(..4)];
    let (status, id) = (if rng.u8(..60) == 0 { Status::On } else { status }, rng.u8(..6));
    let mut request = Accounting::new(status, ["one", "two"][usize::from(id % 2)], &id.to_string());
    for option in 0..8 {
        let first = 1024 * rng.u32(1..3);
        request = match option {
            0 => request.user(&format!("user{id}-{}", rng.u8(..20) / 19)),
            _ if rng.u8(..3) != 0 => request,
            1 => request.address(parse_ip(ENDPOINTS[rng.usize(..3)])),
            2 => request.attribute(22, "10.0.0.0/31"),
            3 => request.number(DELAY_TIME, rng.u32(..20)),
            4 => request.number(SESSION_TIME, rng.u32(..300)),
            5 => request.mobile(22, [129, 0, 0xf1, 0x10, 0, 0, 0, rng.u8(..2)]),
            6 if id < 2 => add_vrf(request, "corp"),
            _ => add_port_block(request, rng.u32(1..3), first, first + rng.u32(100..1500)),
        };
    }
    request
}

#[test]
fn result_is_valid_until_its_end_time_or_a_version_change() {
    for seed in 0..100 {
        let (mut rng, mut table, mut second) = (Rng::with_seed(seed), Fixture::default(), 100);
        let subscribers = table.sessions.subscribers();
        let mut cached = ENDPOINTS.map(|_| (0, Timestamp::ZERO, None));
        for _ in 0..200 {
            second += rng.u32(1..30);
            table.receive(second, generate_request(&mut rng));
            table.with_sink(|sessions, sink| sessions.maintain(Progress::at(to_time(second)), sink));
            let view = subscribers.view();
            for (ends, (version, until, id)) in ENDPOINTS.map(build_endpoints).iter().zip(&mut cached) {
                let (now, answer) = (
                    view.get_version(&crate::VersionSlots::new(ends, TunnelStacks::default())),
                    view.attribute(ends, TunnelStacks::default(), to_time(second)),
                );
                if now != *version || to_time(second) >= *until {
                    (*version, *until, *id) = (now, answer.until, answer.session.map(|subscriber| subscriber.id));
                }
                assert_eq!(answer.session.map(|subscriber| subscriber.id), *id, "seed {seed} at {second}");
            }
        }
        table.advance_to(1e6);
        let count = |event| table.log.iter().filter(|line| line.contains(event)).count();
        assert!(
            count(" start ") > 0
                && [" stop ", " timeout ", " displaced ", " nas_restart "].map(count).iter().sum::<usize>()
                    >= count(" start "),
            "seed {seed}"
        );
        assert_eq!((table.sessions.counts().open, table.export_all()), (0, Vec::new()), "seed {seed}");
    }
}

#[test]
fn follower_and_a_reloaded_table_name_only_the_subscriber_of_the_writer() {
    let (mut known, mut missed, mut past) = (0, 0, [0; 2]);
    for seed in 0..200 {
        let (mut rng, mut second) = (Rng::with_seed(seed), 100);
        let (mut writer, mut follower, mut store) = (Fixture::with_journal(), Fixture::default(), BTreeMap::new());
        for _ in 0..40 {
            second += rng.u32(..10);
            writer.receive(second, generate_request(&mut rng));
            writer.with_sink(|sessions, sink| sessions.finish(to_time(second), sink));
            let changes = writer.take_changes(second);
            follower.restore(second, &changes);
            store.extend(changes.into_iter().map(|change| (change.key.clone(), change)));
            let (mut reloaded, mut stored) = (Fixture::default(), store.values().cloned().collect::<Vec<_>>());
            rng.shuffle(&mut stored);
            reloaded.restore(second, &stored);
            for (location, (name, copy)) in
                ENDPOINTS.iter().flat_map(|it| [(it, ("follower", &follower)), (it, ("reloaded", &reloaded))])
            {
                let (truth, answer) =
                    (writer.lookup_identity(location, second), copy.lookup_identity(location, second));
                assert!(
                    answer == truth || answer.starts_with('-'),
                    "seed {seed}, {name}, {location} at {second}: {answer} for {truth}"
                );
                known += usize::from(!truth.starts_with('-'));
                missed += usize::from(answer != truth);
            }
        }
        for (location, second) in
            ENDPOINTS.iter().flat_map(|location| (100..second).map(move |second| (location, second)))
        {
            past[usize::from(
                writer.lookup_subscriber(location, second) != follower.lookup_subscriber(location, second),
            )] += 1;
        }
    }
    assert!(known > 10_000 && missed == 0, "{missed} of {known}");
    // Messages that contradict each other leave no single right history.
    assert!(past[1] * 100 < past[0], "{past:?}");
}

/// The reports of sessions that follow each other on one address, some lost, delayed or repeated, by arrival.
fn generate_history(rng: &mut Rng, length: u32) -> Vec<(u32, Accounting)> {
    let (mut reports, mut began) = (Vec::new(), 100);
    while began < length {
        let end = began + [rng.u32(1..30), rng.u32(30..300)][rng.usize(..2)];
        let interims = (began + 60..end).step_by(60).map(|time| (time, Status::Interim));
        for (time, status) in [(began, Status::Start)].into_iter().chain(interims).chain([(end, Status::Stop)]) {
            for _ in 0..rng.u8(..3) {
                let delay = if rng.bool() { 0 } else { rng.u32(..200) };
                let request =
                    build_request(status, &began.to_string()).address(parse_ip(ENDPOINTS[1])).number(DELAY_TIME, delay);
                reports.push((time + delay, request.number(SESSION_TIME, time - began)));
            }
        }
        began = end + [0, rng.u32(..100)][rng.usize(..2)];
    }
    reports.sort_by_key(|report| report.0);
    reports
}

#[test]
fn follower_has_the_writer_past_whatever_is_lost_or_late() {
    let (mut known, mut missed) = (0, 0);
    for seed in 0..300 {
        let (mut writer, mut follower) = (Fixture::with_journal(), Fixture::default());
        for (second, request) in generate_history(&mut Rng::with_seed(seed), 700) {
            writer.receive(second, request);
            follower.restore(second, &writer.take_changes(second));
        }
        follower.restore(1000, &writer.take_changes(1000));
        for second in (100..1000).step_by(2) {
            let (truth, answer) =
                (writer.lookup_subscriber(ENDPOINTS[1], second), follower.lookup_subscriber(ENDPOINTS[1], second));
            assert!(answer == truth || answer == "-", "seed {seed} at {second}: {answer} for {truth}");
            known += usize::from(truth != "-");
            missed += usize::from(answer != truth);
        }
    }
    assert!(known > 50_000 && missed * 1000 < known, "{missed} of {known}");
}

fn damage(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.usize(..4) {
        let location = rng.usize(..bytes.len());
        bytes[location] = if rng.bool() { rng.u8(..) } else { rng.u8(..0x40) };
    }
    bytes.truncate(if rng.u8(..8) == 0 { rng.usize(..bytes.len()) } else { usize::MAX });
    bytes
}

#[test]
fn batch_gives_the_same_records_and_counts_as_single_datagrams() {
    let (mut rng, mut messages) = (Rng::with_seed(1), Vec::new());
    for round in 0..500 {
        let handset = build_handset(rng.u32(1..4), "internet");
        let [request, response] = [Session::create, Session::modify, Session::delete][rng.usize(..3)](&handset, round);
        let n4 = N4Session { has_user_id: true, ..N4Session::new(&handset, [192, 0, 2, 10].into()) };
        let [n4_request, n4_response] =
            [N4Session::establish, N4Session::modify, N4Session::delete][rng.usize(..3)](&n4, round);
        let (smf, upf) = ("192.0.2.10:8805", "192.0.2.20:8805");
        let sender = [NAS, "10.0.0.1:5000"][rng.usize(..20) / 19];
        for (from, to, bytes) in [
            (sender, AAA, generate_request(&mut rng).request(1)),
            (SGW, PGW, request),
            (PGW, SGW, response),
            (smf, upf, n4_request),
            (upf, smf, n4_response),
        ] {
            messages.push((round, from, to, if rng.u8(..4) == 0 { damage(&mut rng, bytes) } else { bytes }));
        }
    }
    let datagrams = Vec::from_iter(
        messages.iter().map(|(round, from, to, bytes)| build_datagram(to_time(*round), from, to, bytes)),
    );
    let (mut single, mut batched) = (Fixture::default(), Fixture::default());
    datagrams.iter().for_each(|datagram| _ = single.observe(datagram));
    batched.with_sink(|sessions, sink| sessions.observe_all(&datagrams, sink, |_, _, _| {}));
    assert!(single.log.len() > 500);
    assert_eq!((batched.log, batched.sessions.counts()), (single.log, single.sessions.counts()));
}

#[test]
fn damaged_messages_are_counted() {
    let (mut rng, mut table, ue) = (Rng::with_seed(1), Fixture::with_journal(), build_handset(1, "internet"));
    let mut uncounted_count = 0;
    for round in 0..10_000 {
        let [request, response] = [Session::create, Session::modify, Session::delete][rng.usize(..3)](&ue, round);
        for (from, to, bytes) in
            [(NAS, AAA, generate_request(&mut rng).request(1)), (SGW, PGW, request), (PGW, SGW, response)]
        {
            let bytes = damage(&mut rng, bytes);
            let outcome = table.observe(&build_datagram(to_time(round), from, to, &bytes));
            // The damaged code is that of an Access-Accept without a request, an Access-Reject, an Accounting-Response
            // or an Access-Challenge. These are routine on the port, and say nothing of a session.
            let is_response = to == AAA && matches!(bytes.first(), Some(2 | 3 | 5 | 11));
            uncounted_count += u64::from(outcome == Outcome::Irrelevant && is_response);
        }
        if let Some(change) = table.sessions.take_changes().pop() {
            table.sessions.restore([&damage(&mut rng, change.state)[..]], to_time(round), None);
        }
        table.with_sink(|sessions, sink| sessions.maintain(Progress::at(to_time(round)), sink));
    }
    let counts = table.sessions.counts();
    assert_eq!((counts.messages.total(), uncounted_count), (29_991, 9));
    assert!(counts.messages[Outcome::Applied] > 1000 && counts.messages[Outcome::Malformed] > 1000);
}
