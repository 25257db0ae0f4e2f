use super::mobile::{PGW, SGW, build_handset};
use super::*;

const A: &str = "10.0.0.1";
const INTERIM_INTERVAL: u8 = 85;

fn create_with_age(seconds: u64) -> Fixture {
    Fixture::new(Settings { age: Duration::from_secs(seconds), ..Settings::default() })
}

fn receive_interims(table: &mut Fixture, user: &str, seconds: &[u32]) {
    seconds.iter().for_each(|&second| {
        _ = table.receive(second, build_request(Status::Interim, user).number(SESSION_TIME, second))
    });
}

#[test]
fn session_times_out_by_its_own_interval_and_not_by_that_of_others() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", A));
    table.receive(0, Accounting::start("bob", "10.0.0.2"));
    table.receive(0, Accounting::start("cat", "10.0.0.3").number(INTERIM_INTERVAL, 600));
    receive_interims(&mut table, "ann", &[300, 600]);
    assert_eq!(table.lookup_history(A, [1529, 1530]), "ann -", "a look-up needs no maintenance");
    assert_eq!(table.lookup_history("10.0.0.2", [86_399, 86_400]), "bob -");
    assert_eq!(table.lookup_history("10.0.0.3", [1859, 1860]), "cat -");
    table.advance_to(1600);
    assert_eq!(table.log.last().unwrap(), "1530 timeout ann 10.0.0.1");
    receive_interims(&mut table, "ann", &[2400]);
    assert_eq!(table.lookup_history(A, [2399, 2400, 4200]), "- ann ann", "the interval has grown");
    assert_eq!(table.sessions.counts().expired, 1);
}

#[test]
fn one_gap_or_irregular_gaps_show_no_interval() {
    for interims in [&[70][..], &[70, 3670], &[3, 200, 260, 900]] {
        let mut table = Fixture::default();
        table.receive(0, Accounting::start("ann", A));
        receive_interims(&mut table, "ann", interims);
        assert_eq!(table.lookup_subscriber(A, 80_000), "ann", "{interims:?}");
    }
}

#[test]
fn interims_that_report_a_change_show_no_interval() {
    let mut table = create_with_age(5000);
    table.receive(0, Accounting::start("ann", A));
    for cell in 1..10 {
        table.receive(u32::from(cell) * 60, build_interim("ann", A).mobile(22, [129, 0, 0xf1, 0x10, 0, 0, 0, cell]));
    }
    assert_eq!(table.lookup_history(A, [5500, 5600]), "ann -");
}

#[test]
fn short_interval_is_learned_but_not_from_retransmissions() {
    for (octet_step, expected) in [(1, "-"), (0, "ann")] {
        let mut table = Fixture::default();
        for round in 0..5_u32 {
            table.receive(round * 10, build_interim("ann", A).octets(u64::from(round) * octet_step, 0));
        }
        assert_eq!(table.lookup_subscriber(A, 80), expected);
    }
}

#[test]
fn traffic_in_its_own_pppoe_session_keeps_a_session_alive() {
    let mut table = create_with_age(1000);
    table.receive(0, Accounting::start("ann", A));
    for second in (10..3000).step_by(50) {
        assert_eq!(table.lookup_via(A, build_pppoe(7), second), "ann");
        table.advance_to(second);
    }
    assert_eq!(table.log, ["0 start ann 10.0.0.1"]);
    assert_eq!([table.lookup_via(A, build_pppoe(8), 4000), table.lookup_subscriber(A, 4000)], ["-", "-"]);
    table.advance_to(4000);
    assert_eq!(table.lookup_via(A, build_pppoe(7), 4010), "ann");
    table.advance_to(4010);
    assert_eq!(table.log[1..], ["3960 timeout ann 10.0.0.1", "4010 start ann 10.0.0.1"]);
}

#[test]
fn traffic_in_its_own_tunnel_outlasts_the_session_age() {
    let (mut table, handset) = (create_with_age(1000), build_handset(1, "internet"));
    table.receive_exchange(0, handset.create(1));
    let lookup = |teid| {
        table.lookup_via(
            A,
            TunnelStacks { from_client: &[build_header(SGW, PGW, Some(teid))], ..TunnelStacks::default() },
            2000,
        )
    };
    assert_eq!([lookup(0x999), lookup(0x201)], ["-", &handset.imsi]);
}
