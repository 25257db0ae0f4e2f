use tapline_analytics_store::time::TimeRange;

use super::*;

fn observe(id: u64, subscriber: u64, time: Micros, event: Event, scope: &str) -> Observation {
    let session = Session { id, subscriber, ..Session::default() };
    Observation { session, time, since: time, event, scope: Scope::parse(scope, 0) }
}

fn find_subscriber(history: &History, address: &str, port: Option<u16>, time: Micros) -> Option<u64> {
    let (mut index, mut matches) = (AddressIndex::default(), Vec::new());
    let endpoint = Endpoint { address: Address::parse(address).unwrap(), port, protocol: 0 };
    history.locate_address(endpoint.address, &mut index);
    history.find_matches(&index, endpoint, time, &mut matches);
    select_holder(&matches).map(|holder| holder.subscriber)
}

#[test]
fn longest_match_wins_and_an_unaligned_block_has_exactly_its_ports() {
    let scopes = ["192.0.2.0/24", "192.0.2.1", "192.0.2.1:1024-3039", "192.0.2.1:3040-5055", "::/0"];
    let mut observations = (1..).zip(scopes).map(|(id, scope)| observe(id, id, 0, Event::Start, scope)).collect();
    let history = History::build(&mut observations, DAY);
    for (address, port, expected) in [
        ("192.0.2.2", Some(2000), Some(1)),
        ("192.0.2.1", Some(1023), Some(2)),
        ("192.0.2.1", Some(3039), Some(3)),
        ("192.0.2.1", Some(3040), Some(4)),
        ("192.0.2.1", Some(5056), Some(2)),
        ("192.0.3.1", None, None),
        ("2001:db8::1", None, Some(5)),
    ] {
        assert_eq!(find_subscriber(&history, address, port, 1), expected, "{address} {port:?}");
    }
}

#[test]
fn history_agrees_with_a_simulated_pool_in_any_order_and_after_collapsing() {
    for seed in 0..50 {
        let (mut random, mut observations) = (fastrand::Rng::with_seed(seed), Vec::new());
        let (mut holders, mut expected) = ([None::<(u64, u64)>; 4], Vec::new());
        for time in 0..200 {
            let slot = random.usize(..holders.len());
            let address = format!("10.0.0.{slot}");
            let mut report =
                |(id, subscriber), event| observations.push(observe(id, subscriber, time, event, &address));
            holders[slot] = match (holders[slot], random.u8(..4)) {
                (Some(session), 0) => {
                    report(session, Event::Stop);
                    None
                }
                (Some(session), 1 | 2) => {
                    report(session, Event::Update);
                    Some(session)
                }
                // If the address has a holder, its Stop is lost.
                _ => {
                    let session = (time as u64 + 1, time as u64 + 1000);
                    report(session, Event::Start);
                    Some(session)
                }
            };
            expected.push(holders.map(|holder| holder.map(|(_, subscriber)| subscriber)));
        }
        observations.extend_from_within(..100);
        random.shuffle(&mut observations);
        let time_range = TimeRange::new(random.i64(0..100), random.i64(100..200));
        if seed % 2 == 0 {
            let rest = observations.split_off(150);
            collapse_observations(&mut observations, time_range);
            observations.extend(rest);
            collapse_observations(&mut observations, time_range);
        }
        let history = History::build(&mut observations, DAY);
        for time in time_range.start..time_range.end {
            let actual = [0, 1, 2, 3].map(|slot| find_subscriber(&history, &format!("10.0.0.{slot}"), None, time));
            assert_eq!(actual, expected[time as usize], "seed {seed}, time {time}");
        }
    }
}
