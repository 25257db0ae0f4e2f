use super::*;

const A: &str = "10.0.0.1";
const B: &str = "10.0.0.2";
const FIRST: &str = "192.0.2.1";
const SECOND: &str = "192.0.2.3";
const PROXY: &str = "192.0.2.9";
const PROXY_STATE: u8 = 33;

/// A request of a router with its factory identity, which numbers its sessions as all such routers do.
fn build_default(status: Status, user: &str, address: &str) -> Accounting {
    Accounting::new(status, "router", "81000001").attribute(4, [192, 168, 88, 1]).user(user).address(parse_ip(address))
}

fn build_on() -> Accounting {
    Accounting::new(Status::On, "router", "0").attribute(4, [192, 168, 88, 1])
}

fn lookup_both(table: &Fixture, second: u32) -> String {
    [A, B].map(|address| table.lookup_subscriber(address, second)).join(" ")
}

#[test]
fn routers_with_one_identity_are_told_apart_by_their_sender() {
    for second_user in ["bob", "ann"] {
        let mut table = Fixture::default();
        table.receive_from(0, FIRST, build_default(Status::Start, "ann", A));
        table.receive_from(1, SECOND, build_on());
        table.receive_from(10, SECOND, build_default(Status::Start, second_user, B));
        assert_eq!(lookup_both(&table, 11), format!("ann {second_user}"));
        table.receive_from(100, SECOND, build_on());
        assert_eq!(lookup_both(&table, 101), "ann -");
    }
}

#[test]
fn routers_with_one_identity_are_told_apart_behind_one_proxy() {
    let mut table = Fixture::default();
    for (second, status, user, address) in [
        (0, Status::Start, "ann", A),
        (10, Status::Start, "bob", B),
        (20, Status::Stop, "ann", A),
        (30, Status::Stop, "bob", B),
    ] {
        table.receive_from(second, PROXY, build_default(status, user, address).attribute(PROXY_STATE, "1"));
    }
    assert_eq!([15, 25, 35].map(|second| lookup_both(&table, second)), ["ann bob", "- bob", "- -"]);
}

#[test]
fn both_legs_of_a_proxy_are_one_session_with_the_full_name() {
    let mut table = Fixture::default();
    for (second, status) in [(0, Status::Start), (300, Status::Interim), (400, Status::Stop)] {
        assert_eq!(table.receive_from(second, FIRST, build_default(status, "ann@isp", A)), Outcome::Applied);
        assert_eq!(
            table.receive_from(f64::from(second) + 0.01, PROXY, build_default(status, "ann", A)),
            Outcome::Repeated
        );
    }
    assert_eq!(table.log, ["0 start ann@isp 10.0.0.1", "300 update ann@isp 10.0.0.1", "400 stop ann@isp 10.0.0.1"]);
}

#[test]
fn proxied_restart_ends_only_the_sessions_of_its_router() {
    let mut table = Fixture::default();
    for (sender, user, address) in [(FIRST, "ann", A), (SECOND, "bob", B)] {
        table.receive_from(0, sender, build_default(Status::Start, user, address));
        table.receive_from(0.01, PROXY, build_default(Status::Start, user, address).attribute(PROXY_STATE, "1"));
    }
    table.receive_from(100, SECOND, build_on());
    table.receive_from(100.01, PROXY, build_on().attribute(55, [1; 4]));
    assert_eq!(lookup_both(&table, 101), "ann -");
}

#[test]
fn session_that_outlives_a_restart_is_reopened_by_its_interim() {
    let mut table = Fixture::default();
    table.receive(0, build_default(Status::Start, "ann", A));
    table.receive(100, build_on());
    table.receive(300, build_default(Status::Interim, "ann", A).number(SESSION_TIME, 300));
    table.advance_to(301);
    assert_eq!(table.lookup_history(A, [99, 100, 305]), "ann - ann");
    assert_eq!(table.log[1..], ["100 nas_restart ann 10.0.0.1", "300 start ann 10.0.0.1"]);
}

#[test]
fn restart_of_a_virtual_router_ends_only_its_sessions() {
    for (vrf, expected) in
        [(Some("red"), "- bob"), (Some("default"), "ann -"), (Some("blue"), "ann bob"), (None, "- -")]
    {
        let mut table = Fixture::default();
        table.receive(0, add_vrf(Accounting::start("ann", A), "red"));
        table.receive(0, Accounting::start("bob", B));
        table.receive(10, vrf.into_iter().fold(Accounting::new(Status::On, "nas-1", "0"), add_vrf));
        assert_eq!(lookup_both(&table, 11), expected, "{vrf:?}");
        table.advance_to(12);
        assert_eq!(lookup_both(&table, 20), expected, "{vrf:?}");
    }
}

#[test]
fn restart_takes_effect_at_once_and_closes_its_sessions_in_batches() {
    const SESSION_COUNT: u32 = 10_000;
    let mut table = Fixture::default();
    for index in 0..SESSION_COUNT {
        table.receive(
            0,
            Accounting::start(&index.to_string(), &std::net::Ipv4Addr::from_bits(0x0a00_0001 + index).to_string()),
        );
    }
    table.log.clear();
    table.receive(10, Accounting::new(Status::On, "nas-1", "0"));
    assert_eq!((lookup_both(&table, 10), table.log.len()), ("- -".into(), 0));
    let mut batch_count = 0;
    while table.sessions.has_backlog() {
        table.with_sink(|sessions, sink| sessions.maintain(Progress::at(to_time(10)), sink));
        batch_count += 1;
    }
    assert!(batch_count > 1 && table.log.iter().all(|line| line.starts_with("10 nas_restart")));
    assert_eq!((table.log.len(), table.sessions.counts().open), (SESSION_COUNT as usize, 0));
}
