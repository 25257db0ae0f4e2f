use super::*;

const A: &str = "10.0.0.1";
const B: &str = "10.0.0.2";

#[test]
fn session_holds_its_address_from_start_to_stop() {
    let mut table = Fixture::default();
    table.receive(10, Accounting::start("ann", A));
    table.receive(20, Accounting::stop("ann"));
    assert_eq!(table.lookup_history(A, [9, 10, 19, 20]), "- ann ann -");
    assert_eq!(table.log, ["10 start ann 10.0.0.1", "20 stop ann 10.0.0.1"]);
    assert_eq!(table.lookup_identity(A, 15), "ann - - - - nas-1");
}

#[test]
fn interim_opens_a_session_from_its_own_time() {
    let mut table = Fixture::default();
    table.receive(100, build_interim("ann", A).number(SESSION_TIME, 50));
    assert_eq!(table.lookup_history(A, [99, 100]), "- ann");
}

#[test]
fn absent_attributes_are_unchanged_and_gigawords_count() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    assert_eq!(table.octets, [None, None]);
    table.receive(5, Accounting::new(Status::Interim, "nas-1", "ann").octets(3 << 32 | 7, 9));
    table.receive(8, Accounting::new(Status::Interim, "nas-1", "ann").number(42, 8));
    assert_eq!((table.octets, table.lookup_subscriber(A, 9)), ([Some(3 << 32 | 8), Some(9)], "ann".into()));
    table.receive(10, build_interim("ann", B));
    assert_eq!((table.lookup_history(A, [9, 10]), table.lookup_history(B, [9, 10])), ("ann -".into(), "- ann".into()));
}

#[test]
fn displaced_session_late_message_change_nothing() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(100, Accounting::start("bob", A));
    assert_eq!(table.receive(101, Accounting::start("ann", A)), Outcome::Repeated);
    assert_eq!(table.receive(102, build_interim("ann", A)), Outcome::Late);
    table.advance_to(4000);
    table.receive(4000, build_interim("ann", A));
    table.receive(4001, Accounting::stop("ann").address(parse_ip(A)));
    assert_eq!(table.lookup_history(A, [101, 103, 4002]), "bob bob bob");
    assert_eq!(table.log, ["0 start ann 10.0.0.1", "100 displaced ann 10.0.0.1", "100 start bob 10.0.0.1"]);
}

#[test]
fn interim_that_may_be_delayed_does_not_reclaim_an_address() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(10, Accounting::start("bob", A));
    table.receive(20, Accounting::stop("bob"));
    table.receive(21, build_interim("ann", A));
    assert_eq!(table.lookup_history(A, [5, 15, 25]), "ann bob -");
}

#[test]
fn session_time_tells_which_of_two_unknown_sessions_is_newer() {
    for order in [[("ann", 900), ("bob", 30)], [("bob", 30), ("ann", 900)]] {
        let mut table = Fixture::default();
        for (second, (user, elapsed)) in (1000..).zip(order) {
            table.receive(second, build_interim(user, A).number(SESSION_TIME, elapsed));
        }
        assert_eq!(table.lookup_subscriber(A, 1005), "bob");
    }
}

#[test]
fn nothing_that_trails_a_stop_reopens_the_session() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(100, Accounting::stop("ann"));
    table.receive(101, build_interim("ann", A).number(SESSION_TIME, 90));
    table.receive(102, Accounting::start("ann", A));
    assert_eq!(table.receive(103, Accounting::stop("ann")), Outcome::Repeated);
    table.receive(300, Accounting::start("ann", A).number(DELAY_TIME, 300));
    table.receive(310, Accounting::stop("bob"));
    table.receive(311, Accounting::start("bob", B));
    assert_eq!((table.lookup_history(A, [104, 301]), table.lookup_subscriber(B, 312)), ("- -".into(), "-".into()));
}

#[test]
fn id_that_is_used_again_is_a_new_session() {
    let start = |user, address| Accounting::new(Status::Start, "nas-1", "1").user(user).address(parse_ip(address));
    let mut table = Fixture::default();
    table.receive(0, start("ann", A));
    table.receive(10, start("bob", B));
    table.receive(11, Accounting::new(Status::Stop, "nas-1", "1").user("ann"));
    assert_eq!((table.lookup_subscriber(A, 12), table.lookup_subscriber(B, 12)), ("-".into(), "bob".into()));
    table.receive(20, Accounting::new(Status::Stop, "nas-1", "1"));
    table.receive(21, start("bob", A));
    assert_eq!((table.lookup_subscriber(A, 22), table.lookup_subscriber(B, 22)), ("bob".into(), "-".into()));
}

#[test]
fn delay_time_puts_a_message_at_its_event_time() {
    let mut table = Fixture::default();
    table.receive(50, Accounting::start("bob", A));
    table.receive(55, Accounting::start("ann", A).number(DELAY_TIME, 15));
    table.receive(70, Accounting::stop("bob").number(DELAY_TIME, 10));
    assert_eq!(table.lookup_history(A, [39, 40, 49, 50, 59, 60]), "- ann ann bob bob -");
}

#[test]
fn overtaken_message_does_not_undo_a_newer_one() {
    let mut table = Fixture::default();
    table.receive(20, build_interim("ann", B).number(SESSION_TIME, 20));
    table.receive(21, build_interim("ann", A).number(SESSION_TIME, 10));
    table.receive(22, Accounting::start("ann", A).attribute(22, "203.0.113.0/24"));
    assert_eq!([A, B, "203.0.113.9"].map(|address| table.lookup_subscriber(address, 23)), ["-", "ann", "ann"]);
}

#[test]
fn restart_ends_the_sessions_of_that_nas_alone() {
    for status in [Status::On, Status::Off] {
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", A).attribute(4, [192, 0, 2, 1]));
        table.receive(0, Accounting::new(Status::Start, "nas-2", "ann").user("bob").address(parse_ip(B)));
        table.receive(10, Accounting::new(status, "nas-1", "0"));
        table.receive(11, build_interim("ann", A));
        table.receive(12, Accounting::start("cat", "10.0.0.3"));
        assert_eq!(table.receive(13, Accounting::new(status, "nas-1", "0")), Outcome::Repeated);
        assert_eq!([A, B, "10.0.0.3"].map(|address| table.lookup_subscriber(address, 14)), ["-", "bob", "cat"]);
        table.receive(15, Accounting::start("ann", A).attribute(4, [192, 0, 2, 1]));
        assert_eq!(table.lookup_subscriber(A, 16), "ann");
    }
}

#[test]
fn access_servers_with_one_factory_name_are_kept_apart() {
    let from = |status, nas: u8| Accounting::new(status, "router", "1").attribute(4, [192, 0, 2, nas]);
    let mut table = Fixture::default();
    table.receive(0, from(Status::Start, 1).user("ann").address(parse_ip(A)));
    table.receive(0, from(Status::Start, 2).user("bob").address(parse_ip(B)));
    table.receive(5, from(Status::On, 1));
    assert_eq!(
        (table.lookup_subscriber(A, 6), table.lookup_identity(B, 6)),
        ("-".into(), "bob - - - - 192.0.2.2".into())
    );
}

#[test]
fn corrupt_timestamp_has_no_lasting_effect() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(0, Accounting::start("bob", B));
    table.advance_to(1);
    for _ in 0..3 {
        table.with_sink(|sessions, sink| sessions.maintain(Progress::at(to_time(1e9)), sink));
    }
    table.receive(1e9, build_interim("bob", B));
    table.advance_to(10);
    table.receive(20, Accounting::stop("bob"));
    assert_eq!((table.lookup_subscriber(A, 30), table.lookup_history(B, [15, 30])), ("ann".into(), "bob -".into()));
}

#[test]
fn ended_sessions_and_bindings_are_purged() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(10, Accounting::stop("ann"));
    table.advance_to(500);
    assert_eq!(table.lookup_subscriber(A, 5), "ann");
    table.advance_to(700);
    assert_eq!(table.lookup_subscriber(A, 5), "-");
    assert_eq!(table.sessions.export(&mut Cursor::default(), 10, false), Some(Vec::new()));
}

#[test]
fn names_that_are_not_utf8_stay_distinct() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::new(Status::Start, "nas-1", "1").attribute(1, b"j\xf6rg\0").address(parse_ip(A)));
    assert_eq!(table.lookup_subscriber(A, 1), "j\\xf6rg");
}

#[test]
fn stop_counts_although_the_name_changed_or_it_seems_older_than_the_start() {
    let mut table = Fixture::default();
    table.receive(10, Accounting::start("ann", A));
    table.receive(10, Accounting::start("bob", B));
    table.receive(12, Accounting::stop("ann").number(DELAY_TIME, 8));
    table.receive(50, Accounting::new(Status::Stop, "nas-1", "bob").user("bob@portal").number(SESSION_TIME, 40));
    assert_eq!([table.lookup_subscriber(A, 13), table.lookup_subscriber(B, 51)], ["-"; 2]);
}

#[test]
fn stop_or_restart_ends_a_session_however_long_its_message_were_delayed() {
    let mut table = Fixture::default();
    table.receive(1000, Accounting::start("ann", A));
    table.receive(
        1010,
        Accounting::stop("ann").address(parse_ip(A)).address(parse_ip("2001:db8::1")).number(DELAY_TIME, 500),
    );
    table.receive(1020, Accounting::start("bob", B));
    table.receive(1100, build_interim("bob", B));
    table.receive(1110, Accounting::new(Status::On, "nas-1", "0").number(DELAY_TIME, 30));
    assert_eq!(
        (table.lookup_history(A, [1005, 1011]), table.lookup_history(B, [1079, 1080])),
        ("- -".into(), "bob -".into())
    );
    table.advance_to(1111);
    assert_eq!((&*table.log[1], table.sessions.counts().open), ("1000 stop ann 10.0.0.1,2001:db8::1", 0));
}

#[test]
fn known_predecessor_stop_leaves_the_session_with_its_id_alone() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(10, Accounting::stop("ann"));
    table.receive(100, Accounting::start("ann", A));
    assert_eq!(table.receive(120, Accounting::stop("ann").number(DELAY_TIME, 110)), Outcome::Late);
    assert_eq!(table.lookup_subscriber(A, 121), "ann");
}

#[test]
fn stop_seen_alone_shows_that_an_earlier_holder_has_gone() {
    let stop = Accounting::stop("bob").address(parse_ip(A));
    for (second, stop, subscribers) in [
        (1300, stop.clone().number(SESSION_TIME, 100), "ann - ann"),
        (1300, stop.clone(), "ann - ann"),
        (1300, stop.clone().number(SESSION_TIME, 900), "ann ann ann"),
        (1300, stop.clone().number(SESSION_TIME, 0), "ann ann ann"),
        (1030, stop.clone(), "ann ann ann"),
    ] {
        let mut table = Fixture::default();
        table.receive(1000, Accounting::start("ann", A));
        table.receive(second, stop.clone());
        table.receive(1310, build_interim("ann", A));
        assert_eq!(table.lookup_history(A, [1150, 1250, 1350]), subscribers, "{stop:?}");
    }
}

#[test]
fn update_for_a_time_already_attributed_is_overdue() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(0, Accounting::start("bob", B));
    assert_eq!(table.lookup_subscriber(A, 100), "ann");
    let outcomes = [("ann", 50), ("bob", 70)]
        .map(|(user, delay)| table.receive(160, Accounting::stop(user).number(DELAY_TIME, delay)));
    assert_eq!((outcomes, table.lookup_subscriber(B, 95)), ([Outcome::Applied, Outcome::Overdue], "-".into()));
}

#[test]
fn service_within_a_session_leaves_its_address_alone() {
    let juniper_service = b"\0\0\x13\x0a\x53\x07turbo";
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    for status in [Status::Start, Status::Stop] {
        table.receive(
            5,
            Accounting::new(status, "nas-1", "ann:1").user("ann").address(parse_ip(A)).attribute(26, juniper_service),
        );
    }
    assert_eq!(table.lookup_subscriber(A, 6), "ann");
}

#[test]
fn address_stays_with_a_user_until_the_last_of_their_sessions_ends() {
    let build_second = |status, user| {
        Accounting::new(status, "nas-1", "second").user(user).address(parse_ip(A)).attribute(50, "bundle")
    };
    for (second_user, first_stop, second_stop) in [("ann", 30, 20), ("ann", 20, 30), ("ann-link2", 30, 20)] {
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", A).attribute(50, "bundle"));
        table.receive(10, build_second(Status::Start, second_user));
        let mut stops = [(first_stop, Accounting::stop("ann")), (second_stop, build_second(Status::Stop, second_user))];
        stops.sort_by_key(|stop| stop.0);
        stops.into_iter().for_each(|(second, stop)| _ = table.receive(second, stop));
        assert_eq!(table.lookup_history(A, [25, 30]), "ann -");
        assert!(table.log.iter().all(|line| !line.contains("displaced")), "{:?}", table.log);
    }
}

#[test]
fn fresh_interim_reclaims_an_address_that_no_session_has() {
    for (second, session_time, expected) in [(300, None, "- ann"), (25, Some(25), "- ann"), (25, Some(5), "- -")] {
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", A));
        table.receive(10, Accounting::start("bob", A));
        table.receive(20, Accounting::stop("bob"));
        let interim = build_request(Status::Interim, "ann");
        table.receive(second, session_time.into_iter().fold(interim, |request, age| request.number(SESSION_TIME, age)));
        assert_eq!(table.lookup_history(A, [5, 15, second - 1, second]), format!("ann bob {expected}"));
    }
}

#[test]
fn stop_record_has_the_terminate_cause() {
    let (mut sessions, mut causes) = (Sessions::default(), Vec::new());
    for request in [Accounting::start("ann", A), Accounting::stop("ann").number(49, 2)] {
        let mut sink = |record: &Record| causes.push(format!("{:?} {:?}", record.end_reason, record.terminate_cause));
        sessions.observe(&build_datagram(to_time(0), NAS, AAA, &request.request(1)), &mut sink);
    }
    assert_eq!(causes, ["None None", r#"Some("stop") Some("Lost-Carrier")"#]);
}
