use tapline_bench::message::radius::SECRET;

use super::mobile::{PGW, SGW, build_handset};
use super::*;

const A: &str = "10.0.0.1";
const B: &str = "10.0.0.2";

fn create_server() -> Fixture {
    let mut secrets = Secrets::default();
    secrets.insert("0.0.0.0/0".parse().unwrap(), SECRET.as_bytes());
    let mut table = Fixture::new(Settings { secrets: Some(secrets), ..Settings::default() });
    table.sessions.track_changes(1000);
    table
}

fn serve_request(table: &mut Fixture, second: u32, request: Accounting) {
    table.sessions.serve(parse_ip("192.0.2.1"), &request.request(1), to_time(second), &mut |_| {}).unwrap();
}

/// Returns the table of a probe that starts at `second` with the store of one that crashed at `crash_second`.
fn restart_probe(crashed: &mut Fixture, crash_second: u32, second: u32) -> Fixture {
    let (mut table, changes) = (Fixture::default(), crashed.take_changes(crash_second));
    table.sessions.restore(changes.iter().map(|change| &change.state[..]), to_time(second), None);
    table.sessions.report_downtime(to_time(crash_second)..to_time(second), true);
    table.sessions.finish_loading(to_time(second));
    table
}

#[test]
fn sessions_are_unconfirmed_from_a_gap_until_their_next_message_after_it() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.sessions.report_gap(to_time(10)..to_time(20));
    table.receive(15, Accounting::start("bob", B));
    table.receive(16, build_interim("ann", A));
    table.receive(21, Accounting::start("cat", "10.0.0.3"));
    table.advance_to(22);
    assert_eq!((table.sessions.counts().unconfirmed, table.sessions.counts().gaps), (2, 1));
    assert_eq!(table.lookup_identity(A, 25), "- - - - - -");
    table.receive(30, build_interim("ann", A));
    table.advance_to(31);
    assert_eq!(table.lookup_history(A, [9, 10, 29, 30]), "ann ann? ann? ann");
    assert_eq!([table.lookup_subscriber(B, 40), table.lookup_subscriber("10.0.0.3", 40)], ["bob?", "cat"]);
    assert_eq!(table.sessions.counts().unconfirmed, 1);
}

#[test]
fn gap_does_not_affect_acknowledged_sessions_but_a_clock_step_does() {
    let mut table = create_server();
    serve_request(&mut table, 100, Accounting::start("ann", A));
    table.receive(101, build_interim("ann", A));
    table.sessions.report_gap(to_time(110)..to_time(120));
    assert_eq!(table.lookup_subscriber(A, 130), "ann");
    table.sessions.report_clock_step(to_time(5000), to_time(140));
    assert_eq!(table.lookup_subscriber(A, 141), "ann?");
    table.receive(150, build_interim("ann", A));
    assert_eq!(table.lookup_subscriber(A, 151), "ann");
}

#[test]
fn backlog_of_signalling_leaves_later_traffic_unconfirmed() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.sessions.set_applied_until(to_time(10));
    assert_eq!(table.lookup_history(A, [9, 11]), "ann ann?");
    table.sessions.set_applied_until(to_time(20));
    assert_eq!(table.lookup_subscriber(A, 11), "ann");
}

#[test]
fn own_pppoe_session_confirms_a_binding_after_a_crash() {
    let mut crashed = Fixture::with_journal();
    crashed.receive(0, Accounting::start("ann", A));
    crashed.receive(0, Accounting::start("bob", B));
    assert_eq!([crashed.lookup_via(A, build_pppoe(7), 1), crashed.lookup_via(B, build_pppoe(8), 1)], ["ann", "bob"]);
    let mut table = restart_probe(&mut crashed, 10, 100);
    assert_eq!(table.lookup_subscriber(A, 101), "ann?");
    assert_eq!([table.lookup_via(A, build_pppoe(7), 102), table.lookup_via(B, build_pppoe(9), 102)], ["ann", "bob?"]);
    table.advance_to(103);
    assert_eq!([table.lookup_subscriber(A, 104), table.lookup_via(B, build_pppoe(9), 104)], ["ann", "bob?"]);
    assert_eq!(table.sessions.counts().unconfirmed, 1);
}

#[test]
fn own_tunnel_confirms_a_binding_after_a_crash() {
    let (mut crashed, handset) = (Fixture::with_journal(), build_handset(1, "internet"));
    crashed.receive_exchange(0, handset.create(1));
    let mut table = restart_probe(&mut crashed, 10, 100);
    let uplink = [build_header(SGW, PGW, Some(0x201))];
    assert_eq!(table.lookup_subscriber(A, 101), format!("{}?", handset.imsi));
    assert_eq!(
        table.lookup_via(A, TunnelStacks { from_client: &uplink, ..TunnelStacks::default() }, 102),
        handset.imsi
    );
    table.receive_exchange(110, handset.delete(2));
    assert_eq!(table.lookup_subscriber(A, 111), "-");
}

#[test]
fn timeout_that_had_not_passed_restarts_after_downtime() {
    let mut crashed = Fixture::with_journal();
    crashed.receive(0, Accounting::start("ann", A).number(85, 60));
    crashed.receive(400, Accounting::start("bob", B).number(85, 60));
    let table = restart_probe(&mut crashed, 500, 4000);
    assert_eq!([table.lookup_subscriber(A, 4001), table.lookup_history(B, [4185, 4186])], ["-", "bob? -"]);
}

#[test]
fn follower_confirms_sessions_only_while_their_observer_sends_heartbeats() {
    let (mut observer, mut follower) = (create_server(), Fixture::default());
    observer.receive(0, Accounting::start("ann", A));
    serve_request(&mut observer, 0, Accounting::start("bob", B));
    follower.restore(10, &observer.take_changes(10));
    assert_eq!(
        [follower.lookup_history(A, [10, 11]), follower.lookup_history(B, [300, 311])],
        ["ann ann?", "bob bob?"]
    );
    follower.restore(20, &observer.take_changes(20));
    assert_eq!(follower.lookup_subscriber(A, 20), "ann");
    observer.sessions.report_gap(to_time(18)..to_time(25));
    follower.restore(30, &observer.take_changes(30));
    assert_eq!([follower.lookup_history(A, [17, 18]), follower.lookup_subscriber(B, 30)], ["ann ann?", "bob"]);
}
